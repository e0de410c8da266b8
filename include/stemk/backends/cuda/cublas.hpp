// Matrix products on cuBLAS.
#pragma once

#include <cublas_v2.h>

#include "stemk/backends/cuda/matrices.hpp"

namespace stemk::inline STEMK_ABI::cuda {

class Cublas : Library {
 public:
  explicit Cublas(Gpu& gpu)
      : Library("cuBLAS", concat("libcublas.so.", CUBLAS_VER_MAJOR),
                concat("cublas64_", CUBLAS_VER_MAJOR, ".dll")) {
    constexpr Index workspace_floats = Index{8} << 20;  // What NVIDIA advises for Hopper.
    Gpu::Turn turn{gpu};
    workspace_ = turn.allocate(workspace_floats);
    cublasHandle_t handle = nullptr;
    check(cublasCreate(&handle));
    handle_ = gpu.owned(handle, cublasDestroy);
    turn.note_statics();
    // In this order, since setting the stream discards the workspace. With one of its own, cuBLAS
    // repeats its results and allocates nothing in a graph.
    check(cublasSetStream(handle, gpu.stream()));
    check(cublasSetWorkspace(handle, workspace_.get(), workspace_floats * sizeof(float)));
    check(cublasGetVersion(handle, &version_));
  }

  [[nodiscard]] int version() const { return version_; }

  /// cuBLAS is column-major, so to it a row-major `c` is the transpose, `b' * a'`.
  void multiply(Gpu::Turn& turn, const Matrices& product) const {
    const bool by_rows = is_by_rows(product.c);
    const View<const float>& left = by_rows ? product.b : product.a;
    const View<const float>& right = by_rows ? product.a : product.b;
    const auto operation = [&](const View<const float>& view) {
      return is_by_rows(view) == by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    };
    const auto pitch = [](const View<const float>& view) {
      return view.strides()[is_by_rows(view) ? 1 : 2];
    };
    // The pedantic type is fp32 whatever the environment says.
    const cublasComputeType_t type = product.options.precision >= Precision::reduced
                                         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                         : CUBLAS_COMPUTE_32F_PEDANTIC;
    const Shape& shape = product.c.shape();
    check(cublasGemmStridedBatchedEx_64(
        handle_.get(), operation(left), operation(right), shape[by_rows ? 2 : 1],
        shape[by_rows ? 1 : 2], product.a.shape()[2], &product.options.alpha, left.data(),
        CUDA_R_32F, pitch(left), left.strides()[0], right.data(), CUDA_R_32F, pitch(right),
        right.strides()[0], &product.options.beta, product.c.data(), CUDA_R_32F, pitch(product.c),
        product.c.strides()[0], shape[0], type, CUBLAS_GEMM_DEFAULT));
    if (!std::exchange(has_run_, true)) turn.note_statics();
  }

  /// Takes any views, on the host or on the GPU.
  void gemm(Gpu::Turn& turn, const GemmCall& call) const {
    with_matrices(turn, call, [&](const Matrices& product) { multiply(turn, product); });
  }

 private:
  static bool is_by_rows(const View<const float>& view) {
    return view.strides()[2] == 1 && view.strides()[1] >= view.shape()[2];
  }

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

  std::shared_ptr<float> workspace_;
  std::shared_ptr<cublasContext> handle_;
  int version_ = 0;
  mutable bool has_run_ = false;  // Guarded by the turn.
};

}
