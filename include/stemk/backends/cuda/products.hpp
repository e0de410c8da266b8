// Matrix products on cuBLAS.
#pragma once

#include <optional>

#include "stemk/backends/cuda/gpu.hpp"
#include "stemk/core/validate.hpp"

namespace stemk::inline STEMK_ABI::cuda {

class Products {
 public:
  explicit Products(Gpu& gpu) {
    constexpr Index workspace_floats = Index{8} << 20;  // What NVIDIA advises for Hopper.
    Gpu::Turn turn{gpu};
    workspace_ = turn.allocate(workspace_floats);
    cublasHandle_t handle = nullptr;
    cublas_.check(cublas_.cublasCreate(&handle));
    handle_ = gpu.owned(handle, cublas_.cublasDestroy);
    // In this order, since setting the stream discards the workspace. With one of its own, cuBLAS
    // repeats its results and allocates nothing in a graph.
    cublas_.check(cublas_.cublasSetStream(handle, gpu.stream()));
    cublas_.check(
        cublas_.cublasSetWorkspace(handle, workspace_.get(), workspace_floats * sizeof(float)));
    cublas_.check(cublas_.cublasGetVersion(handle, &version_));
  }

  [[nodiscard]] int version() const { return version_; }

  /// Takes any views, on the host or on the GPU.
  void gemm(Gpu::Turn& turn, const GemmCall& call) const {
    if (call.k == 0) return scale(turn, call.c, call.options.beta);
    const Shape& shape = call.c.shape();
    const Batch a = operand(turn, call.a, shape);
    const Batch b = operand(turn, call.b, shape);
    if (const std::optional<Batch> c = batch_of(call.c, shape)) return multiply(call, a, b, *c);
    const View<float> c = turn.temporary(shape);
    if (call.options.beta != 0) turn.copy(call.c, c);
    multiply(call, a, b, dense_batch(c));
    turn.copy(c, call.c);
  }

 private:
  /// Evenly spaced matrices, whose rows or columns are contiguous.
  struct Batch {
    const float* data;
    Index item;
    Index pitch;
    bool by_rows;
  };

  static void scale(Gpu::Turn& turn, const View<float>& c, float beta) {
    const Shape everywhere = Shape::filled(c.rank(), 0);
    const View<float> one = turn.temporary(Shape{1});
    turn.fill(one.data(), 1, beta);
    const View<const float> factor{one.data(), Layout{c.shape(), everywhere}.on(one.device())};
    if (beta == 0) return turn.copy(factor, c);
    turn.pass({{c, c}, {}, &factor, 0});
  }

  static Batch dense_batch(const View<const float>& view) {
    const Index columns = view.shape().back();
    const Index size = view.shape()[view.rank() - 2] * columns;
    return {view.data(), view.layout().elements() == size ? 0 : size, columns, true};
  }

  /// The view with the batch axes of `result`.
  static View<const float> stretched(const View<const float>& view, Shape result) {
    result[result.rank() - 2] = view.shape()[view.rank() - 2];
    result[result.rank() - 1] = view.shape().back();
    return broadcast({"gemm", "operand"}, view, result);
  }

  static std::optional<Batch> batch_of(const View<const float>& given, const Shape& result) {
    const View<const float> view = stretched(given, result);
    const int last = view.rank() - 1;
    if (view.device().is_host() || view.layout().lowest() < 0) return {};
    Batch batch{view.data(), 0, 0, true};
    Index items = 1;
    for (int axis = last - 2; axis >= 0; items *= view.shape()[axis--]) {
      if (view.shape()[axis] == 1) continue;
      if (items == 1) batch.item = view.strides()[axis];
      if (view.strides()[axis] != batch.item * items) return {};
    }
    for (const int inner : {last, last - 1}) {
      const int outer = 2 * last - 1 - inner;
      const Index length = view.shape()[inner];
      batch.by_rows = inner == last;
      batch.pitch = view.shape()[outer] == 1 ? length : view.strides()[outer];
      if ((length == 1 || view.strides()[inner] == 1) && batch.pitch >= length) return batch;
    }
    return {};
  }

  static Batch operand(Gpu::Turn& turn, const View<const float>& view, const Shape& result) {
    if (const std::optional<Batch> batch = batch_of(view, result)) return *batch;
    const bool is_shared = dense_batch(view).item == 0;
    const View<const float> whole = is_shared ? view : stretched(view, result);
    if (whole.strides()[whole.rank() - 2] != 1)
      return dense_batch(turn.staged(whole, whole.shape()));
    Batch batch = dense_batch(turn.staged(whole.transposed(), whole.transposed().shape()));
    batch.by_rows = false;
    return batch;
  }

  /// cuBLAS is column-major, so to it a row-major `c` is the transpose, `b' * a'`.
  void multiply(const GemmCall& call, const Batch& a, const Batch& b, const Batch& c) const {
    const Batch& left = c.by_rows ? b : a;
    const Batch& right = c.by_rows ? a : b;
    const auto operation = [&](const Batch& batch) {
      return batch.by_rows == c.by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    };
    // The pedantic type is fp32 whatever the environment says.
    const cublasComputeType_t type = call.options.precision == Precision::reduced
                                         ? CUBLAS_COMPUTE_32F_FAST_TF32
                                         : CUBLAS_COMPUTE_32F_PEDANTIC;
    cublas_.check(cublas_.cublasGemmStridedBatchedEx_64(
        handle_.get(), operation(left), operation(right), c.by_rows ? call.n : call.m,
        c.by_rows ? call.m : call.n, call.k, &call.options.alpha, left.data, CUDA_R_32F, left.pitch,
        left.item, right.data, CUDA_R_32F, right.pitch, right.item, &call.options.beta,
        const_cast<float*>(c.data), CUDA_R_32F, c.pitch, c.item, call.batches, type,
        CUBLAS_GEMM_DEFAULT));
  }

  Cublas cublas_;
  std::shared_ptr<float> workspace_;
  std::shared_ptr<cublasContext> handle_;
  int version_ = 0;
};

}
