// The CUDA provider: stemk's own kernels, cuBLAS and cuDNN on one GPU.
#pragma once

#include "stemk/backends/cuda/cudnn_method.hpp"
#include "stemk/backends/cuda/layer.hpp"
#include "stemk/backends/cuda/planner.hpp"

namespace stemk::inline STEMK_ABI::detail {

class CudaBackend {
 public:
  CudaBackend(const BackendSetup& setup, const cpu::Machine& machine)
      : gpu_(setup, machine.isa), cublas_(gpu_) {
    if (gpu_.architecture() == 90) tensor_cores_.emplace(gpu_);
    try {
      cudnn_.emplace(gpu_);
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
    info.version = concat("cuBLAS ", cublas_.version(), ", ",
                          cudnn_ ? concat("cuDNN ", cudnn_->cudnnGetVersion()) : why_no_cudnn_);
    return info;
  }

  Accelerator* accelerator() { return &gpu_; }

  static const char* declines(const GemmCall& /*call*/) { return nullptr; }

  [[nodiscard]] const char* declines(const LayerProblem& problem) const {
    return algorithms_for(problem).empty() ? "a padded axis has 2^30 positions or more" : nullptr;
  }

  void gemm(const GemmCall& call, ScratchPool& /*scratch*/, Workers& /*workers*/) {
    gemm(call, {});
  }

  /// Takes the first algorithm that accepts the layer.
  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& constants) {
    const HostWeights weights{gpu_, constants};
    const std::vector<cuda::Algorithm> order =
        algorithms_for(problem, {all_finite(weights.views.weights), !constants.bias.absent()});
    for (const cuda::Algorithm algorithm : order) {
      try {
        return plan(problem, weights.views, algorithm);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::Unsupported || algorithm == order.back()) throw;
      }
    }
    throw Error(ErrorCode::Unsupported, "no algorithm takes this layer");
  }

  // The rest also serves tests and benchmarks, which choose for themselves.

  [[nodiscard]] std::vector<cuda::Algorithm> algorithms_for(const LayerProblem& problem,
                                                            cuda::WeightFacts weights = {}) const {
    return cuda::algorithms_for(problem, weights,
                                {tensor_cores_ ? &*tensor_cores_ : nullptr, cudnn_.has_value()});
  }

  /// Null unless the GPU is a Hopper.
  cuda::TensorCores* tensor_cores() { return tensor_cores_ ? &*tensor_cores_ : nullptr; }

  cuda::Divider division_for = cuda::best_division;  ///< For the direct kernel.

  /// On tensor cores if they suit, or on cuBLAS. With no algorithm, on the faster.
  void gemm(const GemmCall& call, std::optional<cuda::Algorithm> algorithm) {
    cuda::Gpu::Turn turn{gpu_};
    cuda::with_matrices(turn, call, [&](const cuda::Matrices& product) {
      if (tensor_cores_ && cuda::suits_tensor_cores(product) &&
          (algorithm ? algorithm == cuda::Algorithm::tensor_cores
                     : cuda::prefers_tensor_cores(*tensor_cores_, product)))
        return tensor_cores_->multiply(turn, product);
      cublas_.multiply(turn, product);
    });
  }

  /// The weights are dense, and on the host.
  std::unique_ptr<LayerKernel> plan(LayerProblem problem, const LayerWeights& constants,
                                    cuda::Algorithm algorithm) {
    // Few of cuDNN's 3-D kernels take channels last.
    if (algorithm == cuda::Algorithm::cudnn && problem.spatial_rank() == 3)
      problem.channels_last = false;
    cuda::Gpu::Turn turn{gpu_};
    const bool is_empty = problem.input.elements() == 0 || problem.output.elements() == 0;
    return std::make_unique<cuda::Layer>(
        gpu_, turn, problem, constants,
        is_empty ? nullptr : method(turn, problem, constants.weights, algorithm), name(algorithm));
  }

 private:
  /// The constants, with the weights dense and on the host, where planning reads them.
  struct HostWeights {
    HostWeights(cuda::Gpu& gpu, const LayerWeights& given)
        : memory(given.weights.layout().elements()), views(given) {
      const View<float> dense{memory.data(), given.weights.shape()};
      if (given.weights.device().is_host()) {
        cpu::copy_view(gpu.isa(), given.weights, dense);
      } else {
        gpu.copy(given.weights, dense);
      }
      views.weights = dense;
    }

    FloatBuffer memory;
    LayerWeights views;
  };

  std::unique_ptr<cuda::Method> method(cuda::Gpu::Turn& turn, const LayerProblem& problem,
                                       const View<const float>& weights,
                                       cuda::Algorithm algorithm) {
    using namespace cuda;  // NOLINT(google-build-using-namespace)
    switch (algorithm) {
      case Algorithm::tensor_cores:
        return std::make_unique<TensorCoreMethod>(turn, *tensor_cores_, problem, weights);
      case Algorithm::product:
        return std::make_unique<ProductMethod>(turn, cublas_, problem, weights);
      case Algorithm::gather:
        return std::make_unique<GatherMethod>(turn, cublas_, problem, weights);
      case Algorithm::cudnn:
        return std::make_unique<CudnnMethod>(gpu_, turn, *cudnn_, problem, weights);
      case Algorithm::direct: break;
    }
    return std::make_unique<DirectMethod>(turn, division_for, problem, weights);
  }

  cuda::Gpu gpu_;
  cuda::Cublas cublas_;
  std::optional<cuda::TensorCores> tensor_cores_;
  std::optional<cuda::Cudnn> cudnn_;
  std::string why_no_cudnn_;
};

static_assert(Backend<CudaBackend>);

}
