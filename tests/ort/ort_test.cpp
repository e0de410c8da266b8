// The adapter of ONNX Runtime's providers. Its arithmetic is tested by the main suite, with
// STEMK_TEST_ORT_PROVIDER.
#include <cmath>
#include <stemk/backends/shared_library.hpp>

#include "support/layer_case.hpp"
#include "support/process.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::EpKind;

doctest::skip needs_library() { return doctest::skip(variable("STEMK_TEST_ORT_LIBRARY").empty()); }

std::string failure_with(const stemk::Options& options) {
  return failure_of([&] { stemk::Context{isolated(options)}; });
}

struct Work {
  template <EpKind Kind>
  void run_on(const stemk::Options& options) const {
    const stemk::Conv conv{stemk::on<Kind>, stemk::Context{isolated(options)}, layer.input.layout(),
                           layer.weights};
    CHECK(conv.provider() == Kind);
    check_result(run(conv, layer.input), layer.expected());
  }

  Random random{1};
  LayerCase layer = LayerCase::of(false, {1, 8, 50}, {6, 8, 3}).fill(Order::Dense, random);
};

struct Pretended : Work {
  [[nodiscard]] std::string last_request() const {
    return library.find<const char* (*)()>("last_request")();
  }

  stemk::detail::SharedLibrary library{"the pretender", {STEMK_TEST_PRETENDER}};
};

TEST_CASE("without ONNX Runtime, the chain goes on and the reason says what to install") {
  const stemk::Context context{
      isolated({.device_filter = "ort:cpu,host", .ort_library = "absent", .ort_providers = "cpu"})};
  CHECK(context.chain() == std::vector<std::string>{"cpu"});
  const std::string reason = context.report().providers[0].reason;
  CHECK(reason.starts_with("ONNX Runtime is missing: absent"));
  CHECK(reason.ends_with(
      "; install ONNX Runtime 1.24 or later, or name its library in STEMK_ORT_LIBRARY"));
}

TEST_CASE_FIXTURE(Pretended, "an old ONNX Runtime is refused") {
  const auto set_version = library.find<void (*)(const char*)>("set_version");
  set_version("1.23.2");
  CHECK(failure_with({.force = "ort:qnn", .ort_library = STEMK_TEST_PRETENDER})
            .ends_with("ONNX Runtime 1.23.2 is too old; install 1.24 or later"));
  set_version("1.24.0");
}

TEST_CASE_FIXTURE(Work,
                  "a provider that ONNX Runtime lacks says what to install" * needs_library()) {
  CHECK(
      failure_of([&] { run_on<EpKind::DirectML>({}); }).ends_with("install its DirectML package"));
  const std::string unknown = failure_with({.force = "ort:abacus"});
  CHECK((unknown.contains("has no provider named abacus (it has: ") &&
         unknown.contains("';plugin=FILE'")));
  CHECK(failure_with({.force = "ort:abacus", .ort_providers = "abacus;plugin=/absent.so"})
            .contains("/absent.so"));
}

// The packages have this provider, which takes no node of ONNX's own.
TEST_CASE("a provider whose nodes go to the CPU provider is unavailable" * needs_library()) {
  CHECK(failure_with({.force = "ort:azure"})
            .ends_with("put the node on CPUExecutionProvider, and not on AzureExecutionProvider"));
}

TEST_CASE_FIXTURE(Pretended,
                  "a layer that the provider leaves goes to the next" * needs_library()) {
  const stemk::Context context{
      isolated({.ort_library = STEMK_TEST_PRETENDER, .ort_providers = "qnn"})};
  CHECK(layer.plan(context).provider_name() == "ort:qnn");
  const auto set_takes_nodes = library.find<void (*)(bool)>("set_takes_nodes");
  set_takes_nodes(false);
  CHECK(layer.plan(context).provider_name() == "cpu");
  set_takes_nodes(true);
  CHECK(context.report().providers[0].state == stemk::ProviderState::Healthy);
}

TEST_CASE_FIXTURE(Pretended, "each provider is asked for fp32, and gets the user's options" *
                                 needs_library()) {
  run_on<EpKind::CoreML>({.ort_library = STEMK_TEST_PRETENDER});
  CHECK(last_request() ==
        "CoreMLExecutionProvider AllowLowPrecisionAccumulationOnGPU=0 MLComputeUnits=CPUAndGPU "
        "ModelFormat=MLProgram");
  run_on<EpKind::DirectML>({.ort_library = STEMK_TEST_PRETENDER});
  CHECK(last_request() == "DmlExecutionProvider");
  const auto request_for = [&](const char* entry) {
    static_cast<void>(layer.plan(
        stemk::Context{isolated({.ort_library = STEMK_TEST_PRETENDER, .ort_providers = entry})}));
    return last_request();
  };
  CHECK(request_for("QNN") == "QNNExecutionProvider enable_htp_fp16_precision=0");
  CHECK(request_for("openvino; device_type = GPU") ==
        "OpenVINOExecutionProvider device_type=GPU precision=ACCURACY");
}

TEST_CASE_FIXTURE(Work, "a listed provider is probed, comes first, and hands a NaN to cpu" *
                            needs_library()) {
  LogText log;
  const stemk::Context context{
      isolated({.cache_bypass = true, .log = log.sink(), .ort_providers = "cpu"})};
  const stemk::Plan plan = layer.plan(context);
  CHECK(log.has("ort:cpu is healthy: passed its probe"));
  layer.input(0, 0, 0) = NAN;
  const Tensor output = run(plan, layer.input);
  CHECK((std::isnan(output(0, 3, 0)) && !std::isnan(output(0, 3, 1))));
  CHECK(log.has("ort:cpu hands a call to cpu"));
  CHECK(plan.algorithm() == "CPUExecutionProvider");
}

TEST_CASE_FIXTURE(Work,
                  "a forked child moves on from it, and can free its plans" * needs_library()) {
  std::optional<stemk::Plan> plan =
      layer.plan(stemk::Context{isolated({.threads = 2, .ort_providers = "cpu"})});
  CHECK(plan->provider_name() == "ort:cpu");
  CHECK(in_child([&] {
          const bool is_right = relative_error(run(*plan, layer.input), layer.expected()) < 5e-6 &&
                                plan->provider_name() == "cpu";
          plan.reset();
          return is_right;
        }) == 0);
}

// It is destroyed after ONNX Runtime's own statics, so a fault shows in the program's exit status.
std::optional<stemk::Plan> global_plan;

TEST_CASE_FIXTURE(Work, "a plan may be a global" * needs_library()) {
  global_plan = layer.plan(stemk::Context{isolated({.threads = 2, .force = "ort:cpu"})});
  check_result(run(*global_plan, layer.input), layer.expected());
}

}
}
