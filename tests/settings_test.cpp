// The resolver's rules, for every platform, as functions of strings.
#include <map>
#include <stemk/dispatch/health/cache_entry.hpp>
#include <stemk/dispatch/settings/resolver.hpp>

#include "support/providers.hpp"
#include "support/tensor.hpp"

namespace test {
namespace {

using stemk::EpKind;
using stemk::Target;
using System = stemk::Target::System;
using Variables = std::map<std::string, std::string>;
namespace detail = stemk::detail;

detail::Environment environment_of(const Variables& variables) {
  return [variables](const char* name) {
    return variables.contains(name) ? std::optional{variables.at(name)} : std::nullopt;
  };
}

detail::Settings settings_of(const Variables& variables, const stemk::Options& options = {}) {
  return detail::read_settings(options, environment_of(variables));
}

/// The chain when everything is built in and healthy, or the error's message.
std::string chain_of(const Variables& variables, const stemk::Options& options = {},
                     Target target = {System::Linux}) try {
  std::string names;
  for (const auto& provider : detail::resolve(
           settings_of(variables, options), options.backends, target, [](EpKind) { return true; },
           [] { return 2; })) {
    if (provider.state == stemk::ProviderState::Untried) names += " " + provider.name;
  }
  return names.substr(1);
} catch (const stemk::Error& error) {
  return error.what();
}

std::string order_of(Target target) {
  std::string text;
  for (const EpKind kind : provider_order(target)) text += std::string(label(kind)) + " ";
  return text;
}

stemk::NamedBackend named(const char* name) {
  return {name, [](const stemk::BackendSetup&) { return nullptr; }};
}

TEST_CASE("each target has its order") {
  CHECK(order_of({System::Linux, false}) == "CUDA oneDNN XNNPACK BLAS Eigen CPU ");
  CHECK(order_of({System::Linux, true}) == "CUDA XNNPACK BLAS Eigen CPU ");
  CHECK(order_of({System::Windows, false}) == "CUDA DirectML oneDNN XNNPACK BLAS Eigen CPU ");
  CHECK(order_of({System::MacOS, true}) == "CoreML XNNPACK BLAS Eigen CPU ");
  CHECK(order_of({System::MacOS, false}) == "XNNPACK BLAS Eigen CPU ");
  CHECK(order_of({System::Other, false}) == "XNNPACK oneDNN BLAS Eigen CPU ");
  CHECK(chain_of({}, {}, {System::MacOS, true}) == "coreml xnnpack blas eigen cpu");
  CHECK(chain_of({}, {.backends = {named("Mine"), named("b")}}) ==
        "mine b cuda onednn xnnpack blas eigen cpu");
  static_assert(stemk::backend_traits<EpKind::Cpu>::available &&
                stemk::backend_traits<EpKind::CoreML>::built_in == (STEMK_WITH_ORT != 0));
  static_assert(stemk::backend_traits<EpKind::OneDNN>::built_in == (STEMK_WITH_ONEDNN != 0));
}

TEST_CASE("providers are forced and disabled by either spelling") {
  CHECK(chain_of({{"STEMK_EP_FORCE", " One-DNN "}}) == "onednn");
  CHECK(chain_of({{"STEMMER_EP_FORCE", "xnn"}}) == "xnnpack");
  CHECK(chain_of({{"STEMK_EP_FORCE", "dnnl"}, {"STEMMER_EP_FORCE", "xnn"}}) == "onednn");
  CHECK(chain_of({{"STEMK_EP_FORCE", "  "}, {"STEMMER_EP_FORCE", "eigen"}}) == "eigen");
  CHECK(chain_of({{"STEMMER_EP_DISABLE", "cuda,, one_dnn ,CUDA"}}) == "xnnpack blas eigen cpu");
  CHECK(chain_of({{"STEMMER_FORCE_CPU", ""},
                  {"STEMK_EP_FORCE", "cuda"},
                  {"STEMK_DEVICE_FILTER", "gpu"}}) == "cpu");
  CHECK(chain_of({{"STEMK_EP_FORCE", "mine"}}, {.backends = {named("mine")}}) == "mine");
  for (const char* off : {"0", "false", " No", "OFF"}) {
    CHECK(chain_of({{"STEMK_FORCE_CPU", off}, {"STEMMER_FORCE_CPU", "1"}}) ==
          "cuda onednn xnnpack blas eigen cpu");
  }
}

TEST_CASE("a bad setting names the variable that was set") {
  const std::string valid = " (valid: cpu, cuda, coreml, directml, onednn, xnnpack, eigen, blas)";
  CHECK(chain_of({{"STEMMER_EP_DISABLE", "gpu"}, {"STEMK_FORCE_CPU", "1"}}) ==
        "Unknown execution provider 'gpu' in STEMMER_EP_DISABLE" + valid);
  CHECK(chain_of({{"STEMK_EP_FORCE", "gpu"}}) ==
        "Unknown execution provider 'gpu' in STEMK_EP_FORCE" + valid);
  CHECK(chain_of({{"STEMMER_EP_DISABLE", "xnn,CPU"}}) ==
        "'cpu' is not valid in STEMMER_EP_DISABLE");
  CHECK(chain_of({{"STEMMER_EP_FORCE", "xnn"}, {"STEMMER_EP_DISABLE", "xnnpack"}}) ==
        "STEMMER_EP_FORCE=xnnpack conflicts with STEMMER_EP_DISABLE");
  CHECK(chain_of({{"STEMMER_EP_FORCE", "coreml"}}) ==
        "Failed to activate forced execution provider 'coreml': not supported on this platform");
  CHECK(chain_of({}, {.force = EpKind::OneDNN}, {System::Linux, true}) ==
        "Failed to activate forced execution provider 'onednn': not supported on this platform");
  CHECK(chain_of({{"STEMK_POLICY", "best"}}) ==
        "Unknown policy 'best' in STEMK_POLICY (valid: fastest, measure, ordered)");
  CHECK(
      chain_of({{"STEMK_MAX_ISA", "sse"}}) ==
      "Unknown instruction set 'sse' in STEMK_MAX_ISA (valid: generic, wasm, neon, avx2, avx512)");
  CHECK(chain_of({{"STEMMER_ORT_INTRA_THREADS", "2.5"}}) ==
        "Invalid thread count '2.5' in STEMMER_ORT_INTRA_THREADS (expected 1 to 4096, or 0 for the "
        "default)");
  CHECK(chain_of({}, {.threads = -1}) ==
        "Invalid thread count '-1' in Options::threads (expected 1 to 4096, or 0 for the default)");
  for (const char* name : {"", "xnn", "host", "a,b", "7"})
    CHECK(chain_of({}, {.backends = {named(name)}}).starts_with("Invalid backend"));
}

TEST_CASE("ONNX Runtime's providers follow the caller's backends, and are named like any other") {
  const auto with = [](const char* variable, const char* value) {
    return chain_of({{"STEMK_ORT_PROVIDERS", " WebGPU;plugin=/a:b.so, ,cpu"}, {variable, value}},
                    {.backends = {named("mine")}}, {System::MacOS});
  };
  CHECK(with("STEMK_EP_DISABLE", "xnn") == "mine ort:webgpu ort:cpu blas eigen cpu");
  CHECK(with("STEMK_EP_DISABLE", "ORT:cpu,ort:qnn") == "mine ort:webgpu xnnpack blas eigen cpu");
  CHECK(with("STEMK_EP_FORCE", "ort:webgpu") == "ort:webgpu");
  CHECK(with("STEMK_EP_FORCE", " ort:QNN") == "ort:qnn");
  CHECK(with("STEMK_EP_FORCE", "ort:").starts_with("Unknown execution provider 'ort:'"));
  CHECK(with("STEMK_DEVICE_FILTER", "accelerator") == "ort:webgpu");
  CHECK(with("STEMK_DEVICE_FILTER", "ort:cpu:cpu:0") == "ort:cpu");
  CHECK(with("STEMK_DEVICE_FILTER", "ort:qnn").contains("'ort:qnn' is not a backend"));
  CHECK(chain_of({{"STEMK_DEVICE_FILTER", "gpu"}}, {}, {System::Windows}) == "cuda directml");
  for (const char* list : {"qnn,QNN", "qnn;fast", ";a=b", "ort:qnn"}) {
    const std::string error = chain_of({}, {.ort_providers = list});
    CHECK((error.starts_with("Invalid entry '") && error.contains("' in Options::ort_providers")));
  }
  CHECK(failure_of([] {
          detail::resolve(
              settings_of({}, {.force = "ort:qnn"}), {}, {}, [](EpKind) { return false; }, nullptr);
        }).ends_with("'ort:qnn': not built into this program"));
}

TEST_CASE("options win over variables") {
  const Variables all{{"STEMK_FORCE_CPU", "1"},
                      {"STEMK_EP_FORCE", "bad"},
                      {"STEMK_EP_DISABLE", "bad"},
                      {"STEMK_DEVICE_FILTER", "bad"},
                      {"STEMK_THREADS", " 3 "},
                      {"STEMK_POLICY", "Measure"},
                      {"DEBUG_STEMS", "1"},
                      {"STEMMER_PERF", "1"},
                      {"STEMK_CACHE_DIR", "/a"},
                      {"STEMMER_EP_CACHE_BYPASS", "1"},
                      {"STEMMER_EP_CACHE_RESET", "yes"}};
  CHECK(chain_of(all, {.force = "eigen"}) == "eigen");
  CHECK(chain_of(all, {.disable = {EpKind::Cuda, "xnn"}}) == "onednn blas eigen cpu");
  CHECK(chain_of(all, {.device_filter = "onednn"}) == "onednn");
  const detail::Settings read = settings_of(all, {.force_cpu = true});
  CHECK((read.threads == 3 && read.policy == stemk::Policy::measure && read.debug && read.perf &&
         read.cache_dir == "/a" && read.cache_bypass && read.cache_reset));
  const detail::Settings set = settings_of(all, {.threads = 5,
                                                 .force_cpu = true,
                                                 .policy = stemk::Policy::fastest,
                                                 .cache_dir = "/b",
                                                 .debug = false});
  CHECK((set.threads == 5 && set.policy == stemk::Policy::fastest && !set.debug &&
         set.cache_dir == "/b"));
  CHECK(settings_of(all, {.read_environment = false}).in_force.empty());
}

TEST_CASE("the device filter keeps matching devices, in the usual order") {
  const auto filtered = [](const char* filter) {
    return chain_of({{"STEMK_DEVICE_FILTER", filter}, {"STEMK_EP_DISABLE", "cuda"}});
  };
  CHECK(filtered("host") == "cpu");
  CHECK(filtered("host:cpu:0, 0:CPU:xnn") == "xnnpack cpu");
  CHECK(filtered("cpu") == "onednn xnnpack blas eigen cpu");
  CHECK(filtered("eigen::0,opencl:gpu,level_zero,hip") == "eigen");
  CHECK(filtered("eigen:1") ==
        "No enabled device matches 'eigen:1' in STEMK_DEVICE_FILTER (devices: "
        "onednn:cpu:0, xnnpack:cpu:0, blas:cpu:0, eigen:cpu:0, host:cpu:0)");
  CHECK(chain_of({{"STEMK_DEVICE_FILTER", "gpu:1,host"}}) == "cuda cpu");
  CHECK(chain_of({{"STEMK_DEVICE_FILTER", "2"}}) == "onednn");
  CHECK(chain_of({{"STEMK_DEVICE_FILTER", "cuda:2"}})
            .contains("(devices: cuda:gpu:0, cuda:gpu:1, onednn"));
  const auto why = [&](const char* filter) {
    return filtered(filter).substr(
        detail::concat("Invalid device filter '", filter, "' in STEMK_DEVICE_FILTER: ").size());
  };
  CHECK(why("host:cuda") == "'host' cannot go with another backend");
  CHECK(why("cuda:eigen") == "it gives two backends");
  CHECK(why("cpu:gpu") == "it gives two device types");
  CHECK(why("0:1") == "it gives two numbers");
  CHECK(why("cuda:gpu:0:") == "expected at most three parts, as in backend:type:number");
  CHECK(why("-1") == "'-1' is not a backend, a device type or a number");
  CHECK(why(":") == "an entry has no parts");
  CHECK(why(",") == "it names nothing");
}

TEST_CASE("a filter's number counts among the devices that match its other parts") {
  const std::vector<detail::ListedDevice> devices{
      {"cuda", "gpu"}, {"cuda", "gpu"}, {"onednn", "cpu"}, {"cpu", "cpu"}};
  const auto selected = [&](const std::string& text) {
    const detail::DeviceFilter filter{text, "test", detail::provider_names({})};
    std::string found;
    for (std::size_t i = 0; i < devices.size(); ++i)
      found += filter.matches(devices, i) ? std::to_string(i) : "";
    return found;
  };
  CHECK(selected("gpu") == "01");
  CHECK(selected("2") == "2");
  CHECK(selected("cpu:1") == "3");
  CHECK(selected("accelerator").empty());
  for (std::size_t i = 0; i < devices.size(); ++i)
    CHECK(selected(detail::DeviceFilter::name_of(devices, i)) == std::to_string(i));
}

TEST_CASE("the cache is in the platform's folder, if there is one") {
  const auto folder = [](System system, const Variables& variables) {
    return detail::default_cache_dir({system}, environment_of(variables));
  };
  CHECK(folder(System::Linux, {{"XDG_CACHE_HOME", "/x"}, {"HOME", "/h"}}) == "/x/stemk");
  CHECK(folder(System::Linux, {{"XDG_CACHE_HOME", "relative"}, {"HOME", "/h"}}) ==
        "/h/.cache/stemk");
  CHECK(folder(System::MacOS, {{"HOME", "/h"}}) == "/h/Library/Caches/stemk");
  CHECK(folder(System::Windows, {{"LOCALAPPDATA", "C:\\u"}}) == "C:\\u\\stemk");
  CHECK(folder(System::Linux, {}).empty());
}

TEST_CASE("fuzz: any settings give a chain or an error that says which setting is wrong") {
  Random random{1};
  const auto any_text = [&] {
    std::string text;
    for (Index words = random.between(0, 6); words > 0; --words) {
      text += random.one_in(8) ? std::string(1, static_cast<char>(random.between(1, 255)))
                               : random.pick({"cpu", "host", "gpu", "xnn", "Eigen", "0", "1",
                                              "99999999999999999999", ",", ",", ":", ":", " "});
    }
    return text;
  };
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    const std::string variable =
        random.pick({"STEMK_EP_FORCE", "STEMMER_EP_DISABLE", "STEMK_DEVICE_FILTER",
                     "STEMK_DEVICE_FILTER", "STEMK_THREADS", "STEMK_POLICY"});
    const std::string result = chain_of({{variable, any_text()}});
    const bool is_chain =
        result.find_first_not_of("abcdefghijklmnopqrstuvwxyz ") == std::string::npos &&
        !result.empty();
    accepted += is_chain ? 1 : 0;
    if (!is_chain && !result.contains(variable)) FAIL(result);
  }
  CHECK(accepted > 2000);
}

TEST_CASE("fuzz: a damaged cache entry is a miss, and never another entry") {
  Random random{2};
  const std::string whole = detail::format_entry("key", {"unhealthy", "two\nlines", 1234});
  CHECK(detail::parse_entry("key", whole).value().detail == "two lines");
  CHECK(!detail::parse_entry("other key", whole));
  for (int round = 0; round < 20000; ++round) {
    std::string text = whole;
    const auto place = static_cast<std::size_t>(random.between(0, std::ssize(text) - 1));
    const std::string junk(
        random.pick<std::size_t>({0, 1, 1, 30}),
        random.pick({'\n', '7', '\0', static_cast<char>(random.between(0, 255))}));
    text.replace(place, random.pick<std::size_t>({0, 1, 1, 1000}), junk);
    if (detail::parse_entry("key", text).has_value() != (text == whole)) FAIL(text);
  }
}

}
}
