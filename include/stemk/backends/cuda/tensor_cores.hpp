// Products and layers on stemk's own tensor-core kernel.
#pragma once

#include <functional>

#include "stemk/backends/cuda/matrices.hpp"
#include "stemk/backends/cuda/method.hpp"
#include "stemk/kernels/cuda/tiling.hpp"

namespace stemk::inline STEMK_ABI::cuda {

class TensorCores {
 public:
  explicit TensorCores(const Gpu& gpu)
      : multiprocessors_(gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) {
    tiling_for = [count = multiprocessors_](const GemmSize& size) {
      return best_tiling(size, count);
    };
  }

  /// Whether the kernels' 32-bit counts hold it.
  static bool can_count(const GemmSize& size) {
    const Index blocks = capped_product(ceil_div(size.rows, 8), ceil_div(size.columns, 16));
    return size.rows < count_limit && packed_floats(size) < count_limit &&
           capped_product(size.groups, blocks) < count_limit;
  }

  static GemmSize size_of(const Matrices& product) {
    const Shape& shape = product.c.shape();
    return {shape[0], shape[1], shape[2], ceil_div(product.a.shape()[2], chunk_depth)};
  }

  static Index packed_floats(const GemmSize& size) {
    return capped_product(capped_product(size.groups, size.chunks),
                          capped_product(round_up(size.columns, 8), Index{2} * chunk_depth));
  }

  /// `weights` is `[group, column, reduction]`.
  static void pack(Gpu::Turn& turn, const View<const float>& weights, float* packed) {
    const Shape& shape = weights.shape();
    const Index columns = round_up(shape[1], 8);
    const Index chunks = ceil_div(shape[2], chunk_depth);
    const Pack pack{weights.data(),
                    packed,
                    reinterpret_cast<unsigned*>(packed + columns * chunk_depth),
                    weights.strides()[0],
                    weights.strides()[1],
                    weights.strides()[2],
                    counted(shape[1]),
                    counted(shape[2]),
                    divisor(columns),
                    divisor(chunks),
                    counted(shape[0] * chunks * columns * run_length)};
    turn.launch(pack_kernel(), Grid::of_threads(pack.threads), &pack);
  }

  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }

  struct Launch {
    Kernel kernel;
    Grid grid;
  };

  /// Completes the kernel's arguments, but for its weights.
  static Launch tiled(ImplicitGemm& gemm, Index groups, const Tiling& tiling, Precision precision) {
    const int parts = precision >= Precision::reduced ? 1 : 2;
    const Grid grid = cut_into_tiles(gemm, groups, tiling, parts);
    return {HopperVariant{tiling.columns, parts, gemm.form}.kernel(), grid};
  }

  /// `packed` holds the weights of each group, or with `is_shared` those of all.
  void launch(Gpu::Turn& turn, ImplicitGemm gemm, Index groups, const float* packed, bool is_shared,
              Precision precision) const {
    gemm.weights = packed;
    gemm.padded_columns = counted(round_up(gemm.columns, 8));
    gemm.weights_group_stride = is_shared ? 0 : packed_floats({1, 0, gemm.columns, gemm.chunks});
    const Tiling tiling = tiling_for({groups, gemm.rows, gemm.columns, gemm.chunks});
    const auto [kernel, grid] = tiled(gemm, groups, tiling, precision);
    turn.launch(kernel, grid, &gemm);
  }

  void multiply(Gpu::Turn& turn, const Matrices& product) const {
    GemmSize size = size_of(product);
    const bool is_shared = product.b.strides()[0] == 0;
    const Index groups = std::exchange(size.groups, is_shared ? 1 : size.groups);
    float* packed = turn.temporary(Shape{packed_floats(size)}).data();
    pack(turn, product.b.slice(0, 0, size.groups).transposed(), packed);

    const View<const float> before = product.c;
    const Destination to{.output = product.c,
                         .residual = product.options.beta != 0 ? &before : nullptr,
                         .alpha = product.options.alpha,
                         .beta = product.options.beta};
    launch(turn, describe_product(product.a, to), groups, packed, is_shared,
           product.options.precision);
  }

  /// Tests and benchmarks replace it, to reach every tiling.
  std::function<Tiling(const GemmSize&)> tiling_for;

 private:
  int multiprocessors_;
};

class TensorCoreMethod final : public Method {
 public:
  /// The weights are dense, and on the host.
  TensorCoreMethod(Gpu::Turn& turn, const TensorCores& cores, const LayerProblem& problem,
                   const View<const float>& weights)
      : cores_(cores), problem_(problem), lowering_(problem) {
    const GemmSize size = lowering_.size();
    const std::vector<float> matrices = lowering_.matrices(weights);
    const Shape shape{size.groups, size.columns, size.chunks * chunk_depth};
    const std::shared_ptr<float> unpacked = turn.upload({matrices, shape}, shape);
    packed_ = turn.allocate(TensorCores::packed_floats(size));
    TensorCores::pack(turn, {unpacked.get(), shape}, packed_.get());
    const Destination to{.output = {packed_.get(), problem.output},
                         .activation = lowering_.fuses_gate() ? problem.activation : Activation{}};
    ImplicitGemm gemm = lowering_.describe({packed_.get(), problem.input}, to);
    turn.load(
        TensorCores::tiled(gemm, size.groups, cores.tiling_for(size), problem.precision).kernel);
    turn.synchronize();
  }

  [[nodiscard]] bool fuses(const Destination& to) const override {
    return !to.activation.is_gate() || lowering_.fuses_gate();
  }

  void run(Gpu::Turn& turn, const View<const float>& input, const Destination& to) const override {
    const View<const float> usable = has_short_strides(input.layout())
                                         ? input
                                         : staged(turn, input, problem_.dense(input.shape()));
    cores_.launch(turn, lowering_.describe(usable, to), problem_.groups, packed_.get(), false,
                  problem_.precision);
  }

 private:
  const TensorCores& cores_;
  LayerProblem problem_;
  Lowering lowering_;
  std::shared_ptr<float> packed_;
};

}
