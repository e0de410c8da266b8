// An ONNX Runtime that claims to have the providers of other machines, and notes what they are
// asked. The real one's CPU provider does their work.
#include <onnxruntime_c_api.h>

#include <stemk/backends/shared_library.hpp>

namespace {

const char* version = "1.24.0";
std::string provider;
std::string request;
bool takes_nodes = true;

const OrtApi* pretend(std::uint32_t number) noexcept {
  const stemk::detail::SharedLibrary real{
      "ONNX Runtime", {*stemk::detail::environment_variable("STEMK_TEST_ORT_LIBRARY")}};
  static OrtApi api = *real.find<decltype(&OrtGetApiBase)>("OrtGetApiBase")()->GetApi(number);
  api.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static const char* all[] = {"CoreMLExecutionProvider", "DmlExecutionProvider",
                                "OpenVINOExecutionProvider", "QNNExecutionProvider"};
    *names = const_cast<char**>(all);
    *count = std::size(all);
    return nullptr;
  };
  api.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
  api.SessionOptionsAppendExecutionProvider = [](OrtSessionOptions*, const char* name,
                                                 const char* const* keys, const char* const* values,
                                                 std::size_t count) noexcept -> OrtStatus* {
    request = provider = name;
    for (std::size_t i = 0; i < count; ++i)
      request += stemk::detail::concat(" ", keys[i], "=", values[i]);
    return nullptr;
  };
  api.EpAssignedSubgraph_GetEpName = [](const OrtEpAssignedSubgraph*,
                                        const char** name) noexcept -> OrtStatus* {
    *name = takes_nodes ? provider.c_str() : "CPUExecutionProvider";
    return nullptr;
  };
  return &api;
}

}

extern "C" {

const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApiBase base{pretend, []() noexcept { return version; }};
  return &base;
}

const char* last_request() { return request.c_str(); }
void set_version(const char* text) { version = text; }
void set_takes_nodes(bool takes) { takes_nodes = takes; }
}
