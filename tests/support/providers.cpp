#include "providers.hpp"

#include <random>
#include <stemk/core/system.hpp>
#include <stemk/kernels/cpu/micro/isa.hpp>

namespace test {

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() /
            ("stemk-test-" + std::to_string(std::random_device{}()))) {
  std::filesystem::create_directories(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string variable(const char* name) {
  return stemk::detail::environment_variable(name).value_or("");
}

bool is_brief() { return !variable("STEMK_TEST_BRIEF").empty(); }

int seeds(int count) { return is_brief() ? (count + 7) / 8 : count; }

stemk::Options isolated(stemk::Options options) {
  static const TemporaryFolder cache;
  options.read_environment = false;
  if (options.cache_dir.empty()) options.cache_dir = cache.path().string();
  if (options.ort_library.empty()) options.ort_library = variable("STEMK_TEST_ORT_LIBRARY");
  return options;
}

std::vector<std::string> runnable_isas() {
  std::vector<std::string> names;
  for (const stemk::cpu::Isa& isa : stemk::detail::Engine::isas()) names.emplace_back(isa.name);
  return names;
}

void for_each_isa(const std::function<void(const stemk::Context&)>& body) {
  for (const std::string& isa : runnable_isas()) {
    const stemk::Context context{isolated({.threads = 2, .force_cpu = true, .max_isa = isa})};
    INFO("ISA ", isa);
    REQUIRE(context.isa() == isa);
    body(context);
  }
}

std::string why_unavailable(stemk::EpKind kind) {
  stemk::Options options = isolated();
  for (const stemk::EpKind other : stemk::known_providers()) {
    if (other != kind && other != stemk::EpKind::Cpu) options.disable.emplace_back(other);
  }
  const stemk::Context context{options};
  static_cast<void>(context.chain());
  for (const stemk::ProviderStatus& provider : context.report().providers) {
    if (provider.kind == kind && provider.state == stemk::ProviderState::Unavailable)
      return provider.reason;
  }
  return {};
}

const std::string& why_no_gpu() {
  static const std::string reason = why_unavailable(stemk::EpKind::Cuda);
  return reason;
}

bool is_absent(stemk::EpKind kind) {
  using enum stemk::EpKind;
  if (kind == Cuda) return !why_no_gpu().empty();
  // The others are linked, so it is a fault if they cannot be created.
  const bool is_opened = kind == Blas || kind == CoreML || kind == DirectML;
  return !is_built_in(kind) || (is_opened && !why_unavailable(kind).empty());
}

void for_each_provider(const std::function<void(const stemk::Context&)>& body) {
  if (const std::string entry = variable("STEMK_TEST_ORT_PROVIDER"); !entry.empty()) {
    const std::string name = "ort:" + entry.substr(0, entry.find(';'));
    INFO("provider ", name);
    return body(stemk::Context{isolated({.threads = 2, .force = name, .ort_providers = entry})});
  }
  const bool only_cuda = !variable("STEMK_TEST_SIMULATED_GPU").empty();
  if (!only_cuda) for_each_isa(body);
  for (const stemk::EpKind kind : stemk::provider_order(stemk::Target::current())) {
    INFO("provider ", std::string(name(kind)));
    if (kind == stemk::EpKind::Cpu || (only_cuda && kind != stemk::EpKind::Cuda) || is_absent(kind))
      continue;
    body(stemk::Context{isolated({.threads = 2, .force = kind})});
  }
}

void for_each_case(int count, const std::function<void(const stemk::Context&, int)>& body) {
  for_each_provider([&](const stemk::Context& context) {
    int declined = 0;
    for (int seed = 0; seed < seeds(count); ++seed) {
      INFO("seed ", seed);
      try {
        body(context, seed);
      } catch (const stemk::Error& error) {
        if (error.code() != stemk::ErrorCode::Unsupported) throw;
        CHECK(context.chain() != std::vector<std::string>{"cpu"});
        ++declined;
      }
    }
    CHECK(declined <= seeds(count) / 2);
  });
}

std::string failure_of(const std::function<void()>& action) {
  const std::array codes{"InvalidShape", "InvalidArgument", "TooLarge",    "Overlap",
                         "OutOfMemory",  "InvalidSetting",  "Unsupported", "ProviderFailed"};
  try {
    action();
  } catch (const stemk::Error& error) {
    return std::string(codes.at(static_cast<std::size_t>(error.code()))) + ": " + error.what();
  }
  return "no error";
}

}
