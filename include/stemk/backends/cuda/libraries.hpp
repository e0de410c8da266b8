// NVIDIA's libraries, opened at run time, so that a program starts without them.
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "stemk/core/error.hpp"

// The headers rename functions to versioned symbols by macros, which must expand first.
#define STEMK_QUOTED(name) #name
#define STEMK_IMPORT(name) decltype(&::name) name = find<decltype(&::name)>(STEMK_QUOTED(name))

namespace stemk::inline STEMK_ABI::cuda {

using detail::concat;

/// It is never closed: NVIDIA's libraries have threads and exit handlers of their own.
class Library {
 public:
  Library(const char* what, [[maybe_unused]] const std::string& posix_name,
          [[maybe_unused]] const std::string& windows_name)
      : what_(what) {
#ifdef _WIN32
    handle_ = LoadLibraryA(windows_name.c_str());
    if (handle_ == nullptr)
      throw std::runtime_error(concat(what, " is missing: cannot load ", windows_name));
#else
    handle_ = dlopen(posix_name.c_str(), RTLD_NOW);
    if (handle_ == nullptr) throw std::runtime_error(concat(what, " is missing: ", dlerror()));
#endif
  }

 protected:
  template <class Function>
  Function find(const char* symbol) const {
#ifdef _WIN32
    void* address = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
#else
    void* address = dlsym(handle_, symbol);
#endif
    if (address == nullptr)
      throw std::runtime_error(concat(what_, " is too old: it has no ", symbol));
    return reinterpret_cast<Function>(address);
  }

 private:
  const char* what_;
  void* handle_;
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
  STEMK_IMPORT(cuMemAllocHost);
  STEMK_IMPORT(cuMemFreeHost);
  STEMK_IMPORT(cuMemsetD32Async);
  STEMK_IMPORT(cuMemcpyHtoDAsync);
  STEMK_IMPORT(cuMemcpyDtoHAsync);
  STEMK_IMPORT(cuStreamSynchronize);
  STEMK_IMPORT(cuModuleLoadData);
  STEMK_IMPORT(cuModuleUnload);
  STEMK_IMPORT(cuModuleGetFunction);
  STEMK_IMPORT(cuLaunchKernel);
};

struct Compiler : Library {
  static constexpr int major = CUDA_VERSION / 1000;

  Compiler()
      : Library("NVRTC", concat("libnvrtc.so.", major), concat("nvrtc64_", major, "0_0.dll")) {}

  /// Machine code, since PTX that is newer than the driver does not load.
  [[nodiscard]] std::string compile(const std::string& source, int architecture) const {
    nvrtcProgram program = nullptr;
    const std::string target = concat("--gpu-architecture=sm_", architecture);
    const char* const options[] = {target.c_str(), "--std=c++17",
                                   "--device-as-default-execution-space"};
    std::size_t size = 0;
    nvrtcResult result = nvrtcCreateProgram(&program, source.c_str(), "stemk", 0, nullptr, nullptr);
    if (result == NVRTC_SUCCESS) result = nvrtcCompileProgram(program, 3, options);
    if (result == NVRTC_SUCCESS) result = nvrtcGetCUBINSize(program, &size);
    std::string code(size, '\0');
    if (result == NVRTC_SUCCESS) result = nvrtcGetCUBIN(program, code.data());
    nvrtcDestroyProgram(&program);
    if (result != NVRTC_SUCCESS)
      throw std::runtime_error(
          concat("NVRTC cannot compile for sm_", architecture, ": ", nvrtcGetErrorString(result)));
    return code;
  }

  STEMK_IMPORT(nvrtcGetErrorString);
  STEMK_IMPORT(nvrtcCreateProgram);
  STEMK_IMPORT(nvrtcDestroyProgram);
  STEMK_IMPORT(nvrtcCompileProgram);
  STEMK_IMPORT(nvrtcGetCUBINSize);
  STEMK_IMPORT(nvrtcGetCUBIN);
};

struct Cublas : Library {
  Cublas()
      : Library("cuBLAS", concat("libcublas.so.", CUBLAS_VER_MAJOR),
                concat("cublas64_", CUBLAS_VER_MAJOR, ".dll")) {}

  void check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
    throw Error(
        status == CUBLAS_STATUS_NOT_SUPPORTED ? ErrorCode::Unsupported : ErrorCode::ProviderFailed,
        concat("cuBLAS: ", cublasGetStatusString(status)));
  }

  STEMK_IMPORT(cublasGetStatusString);
  STEMK_IMPORT(cublasCreate);
  STEMK_IMPORT(cublasDestroy);
  STEMK_IMPORT(cublasGetVersion);
  STEMK_IMPORT(cublasSetStream);
  STEMK_IMPORT(cublasSetWorkspace);
  STEMK_IMPORT(cublasGemmStridedBatchedEx_64);
};

}
