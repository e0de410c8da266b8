// One of ONNX Runtime's execution providers: finding it, asking it for fp32, and adding it to a
// session.
#pragma once

#include <map>
#include <span>

#include "stemk/backends/ort/library.hpp"

namespace stemk::inline STEMK_ABI::detail::ort {

/// "webgpu" for "WebGpuExecutionProvider".
inline std::string short_name(std::string_view full) {
  const std::string name = folded(full);
  return name.substr(0, name.rfind("executionprovider"));
}

/// What keeps a provider from narrower arithmetic, as far as it can be asked.
inline std::map<std::string, std::string> fp32_options(const std::string& name) {
  // The Neural Engine has only fp16, and the older format leaves the precision to Core ML.
  if (name == "coreml") {
    return {{"ModelFormat", "MLProgram"},
            {"MLComputeUnits", "CPUAndGPU"},
            {"AllowLowPrecisionAccumulationOnGPU", "0"}};
  }
  if (name == "cuda") return {{"use_tf32", "0"}};
  if (name == "tensorrt") return {{"trt_fp16_enable", "0"}};
  if (name == "openvino") return {{"precision", "ACCURACY"}};
  if (name == "qnn") return {{"enable_htp_fp16_precision", "0"}};
  return {};
}

class ExecutionProvider {
 public:
  /// `request` is `NAME;key=value;...`. The key `plugin` names a library that has the provider, and
  /// the others are the provider's own.
  ExecutionProvider(const Library& library, std::string_view request) : library_(library) {
    const std::vector<std::string_view> parts = split(request, ';');
    name_ = short_name(parts[0]);
    options_ = fp32_options(name_);
    for (const std::string_view part : std::span{parts}.subspan(1)) {
      const std::size_t equals = part.find('=');
      options_[std::string{trimmed(part.substr(0, equals))}] = trimmed(part.substr(equals + 1));
    }
    for (const auto& [key, value] : options_) add_word(description_, concat(key, "=", value));
    const auto plugin = options_.extract("plugin");
    if (!plugin && find_built_in()) return;
    if (find_device()) return;
    if (plugin) load(plugin.mapped());
    if (device_ == nullptr) fail_for_lack(static_cast<bool>(plugin));
  }

  [[nodiscard]] bool is_cpu() const { return name_ == "cpu"; }
  /// As ONNX Runtime spells it.
  [[nodiscard]] const std::string& full_name() const { return full_name_; }
  [[nodiscard]] std::string options() const {
    return description_.empty() ? "no options" : description_;
  }

  void add_to(OrtSessionOptions* session) const {
    const Library& api = library_;
    std::vector<const char*> keys;
    std::vector<const char*> values;
    for (const auto& [key, value] : options_) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
    // These two take their options only in objects of their own.
    const auto add_with = [&](auto release, auto create, auto update, auto append) {
      const auto options = api.make(release, create);
      api.check(update(options.get(), keys.data(), values.data(), keys.size()));
      api.check(append(session, options.get()));
    };
    if (device_ != nullptr) {
      api.check(api->SessionOptionsAppendExecutionProvider_V2(
          session, api.environment(), &device_, 1, keys.data(), values.data(), keys.size()));
    } else if (name_ == "cuda") {
      add_with(api->ReleaseCUDAProviderOptions, api->CreateCUDAProviderOptions,
               api->UpdateCUDAProviderOptions, api->SessionOptionsAppendExecutionProvider_CUDA_V2);
    } else if (name_ == "tensorrt") {
      add_with(api->ReleaseTensorRTProviderOptions, api->CreateTensorRTProviderOptions,
               api->UpdateTensorRTProviderOptions,
               api->SessionOptionsAppendExecutionProvider_TensorRT_V2);
    } else if (!is_cpu()) {
      api.check(api->SessionOptionsAppendExecutionProvider(session, full_name_.c_str(), keys.data(),
                                                           values.data(), keys.size()));
    }
  }

 private:
  [[nodiscard]] std::vector<std::string> built_in() const {
    char** names = nullptr;
    int count = 0;
    library_.check(library_->GetAvailableProviders(&names, &count));
    std::vector<std::string> copies(names, names + count);
    library_.check(library_->ReleaseAvailableProviders(names, count));
    return copies;
  }

  bool find_built_in() {
    for (const std::string& name : built_in()) {
      if (short_name(name) == name_) full_name_ = name;
    }
    return !full_name_.empty();
  }

  /// The first of a plug-in's.
  bool find_device() {
    const OrtEpDevice* const* devices = nullptr;
    std::size_t count = 0;
    library_.check(library_->GetEpDevices(library_.environment(), &devices, &count));
    for (const OrtEpDevice* device : std::span{devices, count}) {
      if (short_name(library_->EpDevice_EpName(device)) != name_) continue;
      device_ = device;
      full_name_ = library_->EpDevice_EpName(device);
      return true;
    }
    return false;
  }

  /// It stays for as long as the process's environment.
  void load(const std::string& file) {
    OrtStatus* const failure = library_->RegisterExecutionProviderLibrary(
        library_.environment(), name_.c_str(), utf8_path(file).c_str());
    // Another context may have registered it meanwhile.
    find_device() ? library_->ReleaseStatus(failure) : library_.check(failure);
  }

  [[noreturn]] void fail_for_lack(bool has_plugin) const {
    if (has_plugin)
      throw std::runtime_error(concat("the plug-in has no device for a provider named ", name_));
    std::string names;
    for (const std::string& name : built_in()) add_word(names, short_name(name));
    throw std::runtime_error(concat(
        "ONNX Runtime ", library_.version(), " has no provider named ", name_, " (it has: ", names,
        "); install ",
        name_ == "dml" ? "its DirectML package"
        : name_ == "coreml"
            ? "its release for macOS"
            : "a build that has it, or add ';plugin=FILE' to its name in STEMK_ORT_PROVIDERS"));
  }

  const Library& library_;
  std::string name_;
  std::string full_name_;
  std::map<std::string, std::string> options_;
  std::string description_;
  const OrtEpDevice* device_ = nullptr;
};

}
