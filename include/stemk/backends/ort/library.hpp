// ONNX Runtime's C interface, opened at run time, with its errors and objects in C++'s terms.
#pragma once

#include <onnxruntime_c_api.h>

#include <functional>

#include "stemk/backends/shared_library.hpp"

#if ORT_API_VERSION < 24
#error "stemk needs the headers of ONNX Runtime 1.24 or later"
#endif

namespace stemk::inline STEMK_ABI::detail::ort {

template <class T>
using Owned = std::unique_ptr<T, std::function<void(T*)>>;

class Library {
 public:
  /// An empty `file` means the one on the loader's path.
  explicit Library(const std::string& file) {
    const SharedLibrary library{
        "ONNX Runtime",
        {file.empty() ? usual_name() : file},
        "; install ONNX Runtime 1.24 or later, or name its library in STEMK_ORT_LIBRARY"};
    const OrtApiBase& base = *library.find<decltype(&OrtGetApiBase)>("OrtGetApiBase")();
    version_ = base.GetVersionString();
    // Asking an older one for this interface would make it print a complaint.
    const std::vector<std::string_view> parts = split(version_, '.');
    const bool is_old = parts.size() > 1 && parts[0] == "1" && whole_number(parts[1]) < oldest;
    api_ = is_old ? nullptr : base.GetApi(oldest);
    if (api_ == nullptr)
      throw std::runtime_error(
          concat("ONNX Runtime ", version_, " is too old; install 1.24 or later"));
    // The process has one, which ONNX Runtime counts references to.
    environment_ = make(api_->ReleaseEnv, api_->CreateEnv, ORT_LOGGING_LEVEL_ERROR, "stemk");
    check(api_->DisableTelemetryEvents(environment()));
    note_statics();
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  const OrtApi* operator->() const { return api_; }
  [[nodiscard]] OrtEnv* environment() const { return environment_.get(); }
  [[nodiscard]] const std::string& version() const { return version_; }

  void check(OrtStatus* failure) const {
    if (failure == nullptr) return;
    const std::unique_ptr<OrtStatus, decltype(api_->ReleaseStatus)> status{failure,
                                                                           api_->ReleaseStatus};
    const std::string_view message = trimmed(api_->GetErrorMessage(failure));
    // Mostly the wording alone tells a shortage or a refusal from a fault.
    const auto says = [lower = folded(message)](const char* words) {
      return lower.find(words) != std::string::npos;
    };
    if (says("bad_alloc") || says("bad allocation") || says("failed to allocate") ||
        says("pthread_create failed"))
      throw std::bad_alloc();
    const bool is_refusal = api_->GetErrorCode(failure) == ORT_NOT_IMPLEMENTED ||
                            says("not support") || says("unsupported");
    fail(is_refusal ? ErrorCode::Unsupported : ErrorCode::ProviderFailed,
         "ONNX Runtime: ", message);
  }

  /// Calls `create(arguments..., &object)`. The result must not outlive this library.
  template <class T, class Create, class... Arguments>
  Owned<T> make(void(ORT_API_CALL* release)(T*), Create create, Arguments... arguments) const {
    T* object = nullptr;
    check(create(arguments..., &object));
    return {object, [this, release](T* owned) {
              // A forked child would wait for threads that it does not have.
              if (process_id() == process_ && !exiting_) release(owned);
            }};
  }

  /// To be called after a step that may have made more of ONNX Runtime's statics.
  void note_statics() const { watch_(); }

 private:
  /// The first release that tells where it placed a node.
  enum : std::uint32_t { oldest = 24 };

  static const char* usual_name() {
#if defined(_WIN32)
    return "onnxruntime.dll";
#elif defined(__APPLE__)
    return "libonnxruntime.dylib";
#elif defined(__ANDROID__)
    return "libonnxruntime.so";
#else
    return "libonnxruntime.so.1";
#endif
  }

  Index process_ = process_id();
  // Each file has its own copy of that function, and so of its flag.
  decltype(&watch_for_exit) watch_ = watch_for_exit;
  const std::atomic<bool>& exiting_ = watch_();
  const OrtApi* api_ = nullptr;
  std::string version_;
  Owned<OrtEnv> environment_;
};

}
