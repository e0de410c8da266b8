// Times GPU work with CUDA events, on the default stream.
#pragma once

#include <functional>
#include <stemk/stemk.hpp>

#if STEMK_WITH_CUDA
#include <stemk/backends/cuda/libraries.hpp>

namespace bench {

class GpuTimer : stemk::cuda::Driver {
 public:
  explicit GpuTimer(stemk::Device gpu) {
    check(cuDeviceGet(&device_, gpu.index()));
    CUcontext context = nullptr;
    check(cuDevicePrimaryCtxRetain(&context, device_));
    check(cuCtxPushCurrent(context));
    for (CUevent& event : events_) check(cuEventCreate(&event, CU_EVENT_DEFAULT));
  }

  ~GpuTimer() {
    for (CUevent event : events_) cuEventDestroy(event);
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
    cuDevicePrimaryCtxRelease(device_);
  }

  GpuTimer(const GpuTimer&) = delete;
  GpuTimer& operator=(const GpuTimer&) = delete;

  /// The mean of several runs in a row, as a network would queue them.
  double seconds_of(const std::function<void()>& run) const {
    constexpr int runs = 8;
    check(cuEventRecord(events_[0], nullptr));
    for (int i = 0; i < runs; ++i) run();
    check(cuEventRecord(events_[1], nullptr));
    check(cuEventSynchronize(events_[1]));
    float milliseconds = 0;
    check(cuEventElapsedTime(&milliseconds, events_[0], events_[1]));
    return 1e-3 * milliseconds / runs;
  }

 private:
  STEMK_IMPORT(cuEventCreate);
  STEMK_IMPORT(cuEventDestroy);
  STEMK_IMPORT(cuEventRecord);
  STEMK_IMPORT(cuEventSynchronize);
  STEMK_IMPORT(cuEventElapsedTime);

  CUdevice device_ = 0;
  CUevent events_[2] = {};
};

}
#endif
