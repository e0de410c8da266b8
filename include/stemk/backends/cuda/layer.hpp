// A planned layer on the GPU: a library's bare sums, and then one pass for all that follows them.
#pragma once

#include "stemk/backends/cuda/convolutions.hpp"
#include "stemk/backends/cuda/products.hpp"

namespace stemk::inline STEMK_ABI::cuda {

class Layer final : public LayerKernel {
 public:
  /// Whether the layer is one matrix product for each batch item, and so needs no cuDNN.
  static bool is_product(const LayerProblem& problem) {
    const AxisGeometry& axis = problem.axis(0);
    return problem.spatial_rank() == 1 && !problem.transposed() && problem.groups == 1 &&
           axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  }

  /// `convolutions` may be null for a product.
  Layer(Gpu& gpu, const Products& products, const Convolutions* convolutions,
        const LayerProblem& problem, const LayerWeights& constants)
      : gpu_(gpu), products_(products), convolutions_(convolutions), problem_(problem) {
    // Few of cuDNN's 3-D kernels take channels last.
    problem_.channels_last = problem.channels_last && problem.spatial_rank() < 3;
    weights_ = keep(constants.weights, problem_.dense(constants.weights.shape()));
    bias_ = keep(constants.bias, constants.bias.shape());
    scale_ = keep(constants.scale, constants.scale.shape());
  }

  [[nodiscard]] std::string algorithm() const override {
    return is_product(problem_) ? "cuBLAS" : "cuDNN";
  }

  void run(const LayerCall& call, float* /*scratch*/, Workers& /*workers*/) const override {
    Gpu::Turn turn{gpu_};
    Shape shape = call.output.shape();
    shape[1] = problem_.out_channels;
    const Layout dense = problem_.dense(shape).on(gpu_.device());
    const bool in_place = call.residual == nullptr && Gpu::Turn::suits(call.output, dense);
    const View<float> sums =
        in_place ? View<float>{call.output.data(), dense} : turn.temporary(dense);
    if (call.input.layout().elements() == 0) {
      turn.fill(sums.data(), dense.elements(), 0);
    } else if (is_product(problem_)) {
      multiply(turn, call.input, sums);
    } else {
      convolve(turn, call.input, sums);
    }

    const Layout by_channel = varying_along(1, shape);
    const View<const float> bias{bias_.data(), by_channel};
    const View<const float> scale{scale_.data(), by_channel};
    const bool to_host = call.output.device().is_host();
    const bool has_steps = !bias_.absent() || !scale_.absent() || call.addend != nullptr ||
                           problem_.activation.kind != Kind::None;
    if (has_steps || (!in_place && !to_host)) {
      turn.pass({{sums, to_host ? sums : call.output, call.addend, call.residual},
                 problem_.activation,
                 scale_.absent() ? nullptr : &scale,
                 1},
                bias_.absent() ? nullptr : &bias);
    }
    if (to_host) turn.copy(sums, call.output);
  }

 private:
  View<float> keep(const View<const float>& view, const Layout& dense) {
    if (view.absent()) return {};
    const View<float> kept{memory_.emplace_back(gpu_.allocate(dense.elements())).get(),
                           dense.on(gpu_.device())};
    gpu_.copy(view, kept);
    // The caller may free its own weights as soon as planning ends.
    gpu_.synchronize();
    return kept;
  }

  void multiply(Gpu::Turn& turn, const View<const float>& input, const View<float>& sums) const {
    const Shape& shape = sums.shape();
    products_.gemm(turn, {weights_.reshape({shape[1], problem_.in_channels()}),
                          input,
                          sums,
                          {.precision = problem_.precision},
                          shape[0],
                          shape[1],
                          shape[2],
                          problem_.in_channels()});
  }

  /// cuDNN pads both ends alike. Where that gives another length, a copy does the padding.
  void convolve(Gpu::Turn& turn, const View<const float>& input, const View<float>& sums) const {
    const bool transposed = problem_.transposed();
    const Shape& longer = transposed ? sums.shape() : input.shape();
    const Shape& shorter = transposed ? input.shape() : sums.shape();
    Shape begins;
    Shape unpadded = longer;
    bool is_even = true;
    for (int i = 0; i < problem_.spatial_rank(); ++i) {
      const AxisGeometry& axis = problem_.axis(i);
      begins.push_back(problem_.padding_of(i, input.shape()[2 + i])[0]);
      const Index room = longer[2 + i] + 2 * begins[i] - axis.span();
      is_even = is_even && room >= 0 && room / axis.stride + 1 == shorter[2 + i];
      unpadded[2 + i] = (shorter[2 + i] - 1) * axis.stride + axis.span();
    }
    const auto dense_input = [&] { return turn.staged(input, problem_.dense(input.shape())); };
    if (is_even) return convolutions_->run(turn, problem_, begins, weights_, dense_input(), sums);

    const View<float> whole = turn.temporary(problem_.dense(unpadded));
    const Shape none = Shape::filled(begins.rank(), 0);
    if (transposed) {
      convolutions_->run(turn, problem_, none, weights_, dense_input(), whole);
      turn.fill(sums.data(), sums.layout().elements(), 0);
      const View<float> kept = part_from(whole, begins, longer);
      turn.copy(kept, part_from(sums, none, kept.shape()));
    } else {
      turn.fill(whole.data(), whole.layout().elements(), 0);
      const View<float> filled = part_from(whole, begins, longer);
      turn.copy(part_from(input, none, filled.shape()), filled);
      convolutions_->run(turn, problem_, none, weights_, whole, sums);
    }
  }

  /// As much as the view has of a box of `shape`, which begins at `begins` on the spatial axes.
  template <class T>
  static View<T> part_from(View<T> view, const Shape& begins, const Shape& shape) {
    for (int axis = 2; axis < view.rank(); ++axis) {
      const Index size = view.shape()[axis];
      view = view.slice(axis, std::min(begins[axis - 2], size),
                        std::min(begins[axis - 2] + shape[axis], size));
    }
    return view;
  }

  Gpu& gpu_;
  const Products& products_;
  const Convolutions* convolutions_;
  LayerProblem problem_;
  std::vector<std::shared_ptr<float>> memory_;
  View<float> weights_;
  View<float> bias_;
  View<float> scale_;
};

}
