// The CUDA provider: cuBLAS and cuDNN on one GPU.
#pragma once

#include "stemk/backends/adapter_support.hpp"
#include "stemk/backends/cuda/layer.hpp"

namespace stemk::inline STEMK_ABI::detail {

class CudaBackend {
 public:
  CudaBackend(const BackendSetup& setup, const cpu::Machine& machine)
      : gpu_(setup, machine.isa), products_(gpu_) {
    try {
      convolutions_.emplace(gpu_);
    } catch (const std::runtime_error& error) {
      why_no_cudnn_ = error.what();
    }
  }

  /// It starts the driver, which is slow.
  static int count_gpus() try {
    return cuda::Driver{}.count_gpus();
  } catch (const std::exception&) {
    return 0;
  }

  [[nodiscard]] BackendInfo info() const {
    BackendInfo info = gpu_.info();
    info.version =
        concat("cuBLAS ", products_.version(), ", ",
               convolutions_ ? concat("cuDNN ", convolutions_->version()) : why_no_cudnn_);
    return info;
  }

  Accelerator* accelerator() { return &gpu_; }

  static const char* declines(const GemmCall& /*call*/) { return nullptr; }

  [[nodiscard]] const char* declines(const LayerProblem& problem) const {
    if (cuda::Layer::is_product(problem)) return nullptr;
    return convolutions_ ? exceeds_32_bits(problem) : why_no_cudnn_.c_str();
  }

  void gemm(const GemmCall& call, ScratchPool& /*scratch*/, Workers& /*workers*/) {
    cuda::Gpu::Turn turn{gpu_};
    products_.gemm(turn, call);
  }

  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& weights) {
    if (problem.input.device().is_host()) require_finite(weights);
    return std::make_unique<cuda::Layer>(gpu_, products_, convolutions_ ? &*convolutions_ : nullptr,
                                         problem, weights);
  }

 private:
  cuda::Gpu gpu_;
  cuda::Products products_;
  std::optional<cuda::Convolutions> convolutions_;
  std::string why_no_cudnn_;
};

static_assert(Backend<CudaBackend>);

}
