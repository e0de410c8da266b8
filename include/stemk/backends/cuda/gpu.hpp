// One GPU: its memory, its stream, and the elementwise pass.
#pragma once

#include <cstring>
#include <mutex>
#include <vector>

#include "stemk/backends/backend.hpp"
#include "stemk/backends/cuda/libraries.hpp"
#include "stemk/core/process.hpp"
#include "stemk/kernels/cpu/dense_copy.hpp"
#include "stemk/kernels/cuda/describe_pass.hpp"

namespace stemk::inline STEMK_ABI::cuda {

using namespace detail;  // NOLINT(google-build-using-namespace)

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

class Gpu final : public Accelerator {
 public:
  class Turn;

  Gpu(const BackendSetup& setup, const cpu::Isa& isa)
      : isa_(isa),
        device_(Device::cuda(setup.gpu)),
        stream_(static_cast<CUstream>(setup.cuda_stream)) {
    if (driver_.count_gpus() == 0) throw std::runtime_error("there is no NVIDIA GPU");
    driver_.check(driver_.cuDeviceGet(&handle_, setup.gpu));
    driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, handle_));
    primary_ = owned(context_,
                     [this](CUcontext /*context*/) { driver_.cuDevicePrimaryCtxRelease(handle_); });
    const std::string code = Compiler{}.compile(
        pass_program(), 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    const Current current{*this};
    CUmodule module = nullptr;
    driver_.check(driver_.cuModuleLoadData(&module, code.data()));
    module_ = owned(module, driver_.cuModuleUnload);
    driver_.check(driver_.cuModuleGetFunction(&pass_, module, "pass"));
  }

  /// The card by its name and UUID, which unlike its index stay with it.
  [[nodiscard]] BackendInfo info() const {
    char name[256] = {};
    CUuuid uuid{};
    int version = 0;
    driver_.check(driver_.cuDeviceGetName(name, sizeof name - 1, handle_));
    driver_.check(driver_.cuDeviceGetUuid(&uuid, handle_));
    driver_.check(driver_.cuDriverGetVersion(&version));
    BackendInfo info{.device = concat(name, " "),
                     .driver = concat("CUDA ", version / 1000, ".", version % 1000 / 10)};
    for (const char byte : uuid.bytes)
      info.device += {"0123456789abcdef"[byte >> 4 & 15], "0123456789abcdef"[byte & 15]};
    return info;
  }

  /// Ties an object of this GPU to its release. A forked child must leave it alone.
  template <class T, class Release>
  std::shared_ptr<T> owned(T* object, Release release) {
    return {object, [this, release](T* released) {
              if (process_id() != process_) return;
              CUcontext popped = nullptr;
              const bool pushes = static_cast<void*>(released) != context_ &&
                                  driver_.cuCtxPushCurrent(context_) == CUDA_SUCCESS;
              release(released);
              if (pushes) driver_.cuCtxPopCurrent(&popped);
            }};
  }

  [[nodiscard]] CUstream stream() const { return stream_; }
  [[nodiscard]] Device device() const override { return device_; }
  std::shared_ptr<float> allocate(Index count) override;
  void copy(const View<const float>& from, const View<float>& to) override;
  void apply(const ApplyCall& call) override;
  void synchronize() override;

 private:
  /// Makes the GPU's primary context this thread's, and later restores the caller's.
  class Current {
   public:
    explicit Current(const Gpu& gpu) : driver_(gpu.driver_) {
      if (process_id() != gpu.process_)
        throw Error(ErrorCode::Unsupported, "CUDA does not survive fork");
      driver_.check(driver_.cuCtxPushCurrent(gpu.context_));
    }
    ~Current() {
      CUcontext popped = nullptr;
      driver_.cuCtxPopCurrent(&popped);
    }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

   private:
    const Driver& driver_;
  };

  struct Block {
    float* data = nullptr;
    Index size = 0;
  };

  [[nodiscard]] int attribute(CUdevice_attribute which) const {
    int value = 0;
    driver_.check(driver_.cuDeviceGetAttribute(&value, which, handle_));
    return value;
  }

  Driver driver_;
  cpu::Isa isa_;
  Device device_;
  CUstream stream_;
  Index process_ = process_id();
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  std::shared_ptr<void> primary_;  // Before all else that is owned, so that it is released last.
  std::shared_ptr<void> module_;
  CUfunction pass_ = nullptr;

  std::mutex mutex_;
  std::shared_ptr<float> pinned_;
  std::vector<Block> scratch_;
  std::vector<std::shared_ptr<float>> blocks_;  // Outgrown ones too: a captured graph may use them.
};

/// One caller's use of the GPU. All work is on one stream, so the next turn may reuse its scratch.
class Gpu::Turn {
 public:
  explicit Turn(Gpu& gpu) : gpu_(gpu), driver_(gpu.driver_), current_(gpu), lock_(gpu.mutex_) {}

  std::shared_ptr<float> allocate(Index count) {
    CUdeviceptr address = 0;
    driver_.check(driver_.cuMemAlloc(&address, to_size(std::max<Index>(count, 1)) * sizeof(float)));
    return gpu_.owned(reinterpret_cast<float*>(address),
                      [free = driver_.cuMemFree](float* data) { free(address_of(data)); });
  }

  /// For a dense layout. It allocates only when a call needs more than any before it.
  View<float> temporary(const Layout& layout) {
    if (used_ == gpu_.scratch_.size()) gpu_.scratch_.emplace_back();
    Block& block = gpu_.scratch_[used_++];
    if (block.data == nullptr || block.size < layout.elements()) {
      const Index size = std::max(layout.elements(), block.size + block.size / 2);
      block = {gpu_.blocks_.emplace_back(allocate(size)).get(), size};
    }
    return {block.data, layout.on(gpu_.device_)};
  }

  /// The view as `dense` lays it out on the GPU, copied unless it already lies so.
  View<const float> staged(const View<const float>& view, const Layout& dense) {
    if (suits(view, dense)) return {view.data(), dense.on(gpu_.device_)};
    const View<float> staged = temporary(dense);
    copy(view, staged);
    return staged;
  }

  /// Whether the libraries can take a view as it is. Some of their kernels load 16 bytes at a time.
  static bool suits(const View<const float>& view, const Layout& dense) {
    return !view.device().is_host() && lies_as(view.layout(), dense) &&
           address_of(view.data()) % 16 == 0;
  }

  void fill(float* data, Index count, float value) {
    if (count > 0)
      driver_.check(driver_.cuMemsetD32Async(address_of(data), std::bit_cast<unsigned>(value),
                                             to_size(count), gpu_.stream_));
  }

  void pass(const ApplyCall& call, const View<const float>* bias = nullptr) {
    constexpr unsigned threads = 256;
    Pass pass = describe_pass(call, bias);
    if (pass.count == 0) return;
    void* arguments[] = {&pass};
    const auto blocks =
        static_cast<unsigned>(std::min<Index>(ceil_div(pass.count, threads), 1 << 20));
    driver_.check(driver_.cuLaunchKernel(gpu_.pass_, blocks, 1, 1, threads, 1, 1, 0, gpu_.stream_,
                                         arguments, nullptr));
  }

  /// Between any two views of one shape, of which at most one is on the host.
  void copy(const View<const float>& from, const View<float>& to) {
    const Index count = to.layout().elements();
    if (count == 0) return;
    if (from.device() == to.device()) return pass({{from, to}, {}, nullptr, 0});
    if (lies_as(from.layout(), to.layout()) && to.layout().highest() == count - 1 &&
        to.layout().lowest() == 0)
      return transfer(from.data(), to.data(), count, from.device().is_host());
    FloatBuffer memory(count);
    const View<float> on_host{memory.data(), to.shape()};
    const View<float> on_gpu = temporary(to.shape());
    if (from.device().is_host()) {
      cpu::copy_view(gpu_.isa_, from, on_host);
      transfer(on_host.data(), on_gpu.data(), count, true);
      pass({{on_gpu, to}, {}, nullptr, 0});
    } else {
      pass({{from, on_gpu}, {}, nullptr, 0});
      transfer(on_gpu.data(), on_host.data(), count, false);
      cpu::copy_view(gpu_.isa_, on_host, to);
    }
  }

  void synchronize() { driver_.check(driver_.cuStreamSynchronize(gpu_.stream_)); }

 private:
  void transfer(const float* from, float* to, Index count, bool to_gpu) {
    constexpr Index piece = Index{1} << 20;
    if (!gpu_.pinned_) {
      void* memory = nullptr;
      driver_.check(driver_.cuMemAllocHost(&memory, piece * sizeof(float)));
      gpu_.pinned_ = gpu_.owned(static_cast<float*>(memory), driver_.cuMemFreeHost);
    }
    float* pinned = gpu_.pinned_.get();
    for (Index first = 0; first < count; first += piece) {
      const std::size_t bytes = to_size(std::min(piece, count - first)) * sizeof(float);
      if (to_gpu) std::memcpy(pinned, from + first, bytes);
      driver_.check(
          to_gpu
              ? driver_.cuMemcpyHtoDAsync(address_of(to + first), pinned, bytes, gpu_.stream_)
              : driver_.cuMemcpyDtoHAsync(pinned, address_of(from + first), bytes, gpu_.stream_));
      synchronize();
      if (!to_gpu) std::memcpy(to + first, pinned, bytes);
    }
  }

  Gpu& gpu_;
  const Driver& driver_;
  Current current_;
  std::lock_guard<std::mutex> lock_;
  std::size_t used_ = 0;
};

inline std::shared_ptr<float> Gpu::allocate(Index count) {
  Turn turn{*this};
  std::shared_ptr<float> memory = turn.allocate(count);
  turn.fill(memory.get(), count, 0);
  turn.synchronize();
  return memory;
}

inline void Gpu::copy(const View<const float>& from, const View<float>& to) {
  Turn{*this}.copy(from, to);
}
inline void Gpu::apply(const ApplyCall& call) { Turn{*this}.pass(call); }
inline void Gpu::synchronize() { Turn{*this}.synchronize(); }

}
