// NVIDIA's libraries, opened at run time, so that a program starts without them.
#pragma once

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <vector>

#include "stemk/backends/ep_kind.hpp"
#include "stemk/backends/shared_library.hpp"

// The headers rename functions to versioned symbols by macros, which must expand first.
#define STEMK_QUOTED(name) #name
#define STEMK_IMPORT(name) decltype(&::name) name = find<decltype(&::name)>(STEMK_QUOTED(name))

namespace stemk::inline STEMK_ABI::cuda {

using detail::concat;
using detail::watch_for_exit;

struct Library : detail::SharedLibrary {
  Library(const char* what, const std::string& posix_name, const std::string& windows_name)
      : SharedLibrary(what, {Target::current().system == Target::System::Windows ? windows_name
                                                                                 : posix_name}) {}
};

struct Driver : Library {
  Driver() : Library("the NVIDIA driver", "libcuda.so.1", "nvcuda.dll") { check(cuInit(0)); }

  void check(CUresult result) const {
    if (result == CUDA_SUCCESS) return;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
    const char* text = nullptr;
    cuGetErrorString(result, &text);
    throw std::runtime_error(
        concat("CUDA error ", static_cast<int>(result), ": ", text != nullptr ? text : "unknown"));
  }

  [[nodiscard]] int count_gpus() const {
    int count = 0;
    check(cuDeviceGetCount(&count));
    return count;
  }

  STEMK_IMPORT(cuInit);
  STEMK_IMPORT(cuGetErrorString);
  STEMK_IMPORT(cuDriverGetVersion);
  STEMK_IMPORT(cuDeviceGetCount);
  STEMK_IMPORT(cuDeviceGet);
  STEMK_IMPORT(cuDeviceGetName);
  STEMK_IMPORT(cuDeviceGetUuid);
  STEMK_IMPORT(cuDeviceGetAttribute);
  STEMK_IMPORT(cuDevicePrimaryCtxRetain);
  STEMK_IMPORT(cuDevicePrimaryCtxRelease);
  STEMK_IMPORT(cuCtxPushCurrent);
  STEMK_IMPORT(cuCtxPopCurrent);
  STEMK_IMPORT(cuMemAlloc);
  STEMK_IMPORT(cuMemFree);
  STEMK_IMPORT(cuMemsetD32Async);
  STEMK_IMPORT(cuMemcpyHtoDAsync);
  STEMK_IMPORT(cuMemcpyDtoHAsync);
  STEMK_IMPORT(cuStreamSynchronize);
  STEMK_IMPORT(cuModuleLoadData);
  STEMK_IMPORT(cuModuleUnload);
  STEMK_IMPORT(cuModuleGetFunction);
  STEMK_IMPORT(cuFuncSetAttribute);
  STEMK_IMPORT(cuLaunchKernelEx);
};

struct Compiler : Library {
  static constexpr int major = CUDA_VERSION / 1000;

  Compiler()
      : Library("NVRTC", concat("libnvrtc.so.", major), concat("nvrtc64_", major, "0_0.dll")) {}

  /// Machine code, since PTX that is newer than the driver does not load. A GPU that is newer than
  /// NVRTC has a newer driver too, and gets PTX.
  [[nodiscard]] std::string compile(const std::string& source, int architecture) const {
    const int newest = newest_architecture();
    const bool as_ptx = architecture > newest;
    // The "a" admits the instructions that only Hopper has.
    const std::string target =
        concat("--gpu-architecture=", as_ptx ? "compute_" : "sm_", std::min(architecture, newest),
               architecture == 90 ? "a" : "");
    const char* const options[] = {target.c_str(), "--std=c++17",
                                   "--device-as-default-execution-space"};
    nvrtcProgram program = nullptr;
    nvrtcResult result = nvrtcCreateProgram(&program, source.c_str(), "stemk", 0, nullptr, nullptr);
    if (result == NVRTC_SUCCESS) result = nvrtcCompileProgram(program, 3, options);
    const auto text = [&](auto get_size, auto get) {
      std::size_t size = 0;
      get_size(program, &size);
      std::string all(size, '\0');
      get(program, all.data());
      return all;
    };
    std::string output = result != NVRTC_SUCCESS ? text(nvrtcGetProgramLogSize, nvrtcGetProgramLog)
                         : as_ptx                ? text(nvrtcGetPTXSize, nvrtcGetPTX)
                                                 : text(nvrtcGetCUBINSize, nvrtcGetCUBIN);
    nvrtcDestroyProgram(&program);
    if (result == NVRTC_SUCCESS) return output;
    throw std::runtime_error(concat("NVRTC cannot compile for sm_", architecture, ": ",
                                    nvrtcGetErrorString(result), ": ",
                                    output.substr(0, 400).c_str()));
  }

  [[nodiscard]] int newest_architecture() const {
    int count = 0;
    nvrtcGetNumSupportedArchs(&count);
    std::vector<int> rising(static_cast<std::size_t>(std::max(count, 1)));
    nvrtcGetSupportedArchs(rising.data());
    return rising.back();
  }

  STEMK_IMPORT(nvrtcGetNumSupportedArchs);
  STEMK_IMPORT(nvrtcGetSupportedArchs);
  STEMK_IMPORT(nvrtcGetProgramLogSize);
  STEMK_IMPORT(nvrtcGetProgramLog);
  STEMK_IMPORT(nvrtcGetPTXSize);
  STEMK_IMPORT(nvrtcGetPTX);
  STEMK_IMPORT(nvrtcGetErrorString);
  STEMK_IMPORT(nvrtcCreateProgram);
  STEMK_IMPORT(nvrtcDestroyProgram);
  STEMK_IMPORT(nvrtcCompileProgram);
  STEMK_IMPORT(nvrtcGetCUBINSize);
  STEMK_IMPORT(nvrtcGetCUBIN);
};

}
