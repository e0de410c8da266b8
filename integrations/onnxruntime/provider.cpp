#include "provider.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <memory>

#include "partition.hpp"

namespace stemk_ep {
namespace {

[[noreturn]] void refuse(std::string_view key, std::string_view value, std::string_view valid) {
  throw Ort::Exception(std::format("stemk: {}: expected {}, got '{}'", key, valid, value),
                       ORT_INVALID_ARGUMENT);
}

/// ONNX Runtime keeps a provider's options among the session's, after a prefix.
std::map<std::string, std::string> own_options(const OrtSessionOptions* options) {
  constexpr std::string_view prefix = "ep.stemkexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &entries));
  std::map<std::string, std::string> own;
  for (const auto& [key, value] : Ort::KeyValuePairs{entries}.GetKeyValuePairs()) {
    if (key.starts_with(prefix)) own[key.substr(prefix.size())] = value;
  }
  return own;
}

stemk::Precision precision_of(std::string_view value) {
  if (value == "exact") return stemk::Precision::exact;
  if (value == "reduced") return stemk::Precision::reduced;
  if (value == "int8") return stemk::Precision::int8;
  if (value != "fp32") refuse("precision", value, "exact, fp32, reduced or int8");
  return stemk::Precision::fp32;
}

int threads_of(std::string_view value) {
  int count = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
  if (error != std::errc{} || end != value.data() + value.size())
    refuse("threads", value, "a number");
  return count;
}

std::size_t least_id(const std::vector<Ort::ConstNode>& nodes) {
  return std::ranges::min(nodes, {}, &Ort::ConstNode::GetId).GetId();
}

/// A part, as ONNX Runtime calls it.
struct Kernel : OrtNodeComputeInfo {
  Kernel(PartSettings settings, std::vector<Recipe> recipes, const Ort::ConstGraph& graph,
         const Ort::ConstNode& fused, Constants& copies)
      : OrtNodeComputeInfo{}, part(std::move(settings), std::move(recipes), graph, fused, copies) {
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
      return as_status([&] { static_cast<Kernel*>(self)->part.run(call); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  Part part;
};

}

Provider::Provider(const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{}, logger_(logger) {
  stemk::Options settings{
      .force_cpu = true,
      .debug = logger_.GetLoggingSeverityLevel() == ORT_LOGGING_LEVEL_VERBOSE,
      .log = [this](std::string_view line) { log(ORT_LOGGING_LEVEL_VERBOSE, line); },
      .read_environment = false,
      .parallel_for = on_session_threads};
  for (const auto& [key, value] : own_options(options)) {
    if (key == "precision") {
      precision_ = precision_of(value);
    } else if (key == "threads") {
      settings.threads = threads_of(value);
    } else if (key == "max_isa") {
      settings.max_isa = value;
    } else if (key == "take") {
      if (value != "all" && value != "faster") refuse(key, value, "faster or all");
      takes_all_ = value == "all";
    } else {
      refuse("option", key, "precision, threads, max_isa or take");
    }
  }
  context_.emplace(settings);

  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return provider_name; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return as_status([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph{graph}, support); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** /*contexts*/) noexcept {
    return as_status([&] {
      for (std::size_t i = 0; i < count; ++i)
        kernels[i] = static_cast<Provider*>(self)->compile(Ort::ConstGraph{graphs[i]},
                                                           Ort::ConstNode{fused[i]});
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
    for (std::size_t i = 0; i < count; ++i) delete static_cast<Kernel*>(kernels[i]);
  };
}

void Provider::claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* support) {
  if (graph.GetParentNode() != nullptr)
    return log(ORT_LOGGING_LEVEL_INFO, "leaves the body of a branch or a loop");
  const Model model{graph};
  const auto [parts, reasons] = partition(model, takes_all_);
  const bool ranks_can_change = model.ranks_can_change();
  claims_.clear();
  for (const std::vector<Operation>& part : parts) {
    std::vector<Ort::ConstNode> nodes;
    for (const Operation& operation : part) {
      for (const Node* node : operation.nodes) nodes.push_back(node->source);
    }
    claims_[least_id(nodes)] = {{part.begin(), part.end()}, ranks_can_change};
    const std::vector<const OrtNode*> pointers(nodes.begin(), nodes.end());
    const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                      .drop_constant_initializers = true};
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, pointers.data(),
                                                                        pointers.size(), &fusion));
  }
  if (logger_.GetLoggingSeverityLevel() > ORT_LOGGING_LEVEL_INFO) return;
  log(ORT_LOGGING_LEVEL_INFO,
      std::format("divides {} nodes, and has {} part(s)", reasons.size(), parts.size()));
  for (const Node& node : model.nodes()) {
    const std::string& reason = reasons[node.index];
    log(ORT_LOGGING_LEVEL_INFO,
        std::format("{} {} {:?}{}{}", reason.empty() ? "takes" : "leaves", node.type,
                    node.source.GetName(), reason.empty() ? "" : ": ", reason));
  }
}

OrtNodeComputeInfo* Provider::compile(const Ort::ConstGraph& graph, const Ort::ConstNode& fused) {
  Claim claim = std::move(claims_.at(least_id(graph.GetNodes())));
  PartSettings settings{*context_, precision_, claim.ranks_can_change, {}};
  if (logger_.GetLoggingSeverityLevel() == ORT_LOGGING_LEVEL_VERBOSE)
    settings.log = [this](std::string_view text) { log(ORT_LOGGING_LEVEL_VERBOSE, text); };
  return new Kernel{std::move(settings), std::move(claim.recipes), graph, fused, copies_};
}

void Provider::log(OrtLoggingLevel level, std::string_view message) const {
  ORT_CXX_LOG_NOEXCEPT(logger_, level, std::format("stemk {}", message).c_str());
}

}
