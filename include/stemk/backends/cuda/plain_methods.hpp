// The layers that need neither cuDNN nor tensor cores. Their weights come dense, and on the host.
#pragma once

#include "stemk/backends/cuda/cublas.hpp"
#include "stemk/backends/cuda/method.hpp"
#include "stemk/core/finite.hpp"
#include "stemk/kernels/cuda/describe_direct.hpp"

namespace stemk::inline STEMK_ABI::cuda {

inline void launch(Gpu::Turn& turn, const Direct& direct) {
  turn.launch(direct_kernel(direct.form), Grid::of_threads(direct.threads), &direct);
}

/// Compiles the variant that the planned size takes.
inline void load_direct(Gpu::Turn& turn, const LayerProblem& problem, const StridedWeights& weights,
                        const Divider& divide) {
  turn.load(direct_kernel(direct_form(problem, weights, divide({problem, problem.output}))));
}

/// Any layer, on the direct kernel.
class DirectMethod final : public Method {
 public:
  /// `divide` must outlive it.
  DirectMethod(Gpu::Turn& turn, const Divider& divide, const LayerProblem& problem,
               const View<const float>& weights)
      : divide_(divide), problem_(problem) {
    const bool out_innermost = DirectSize{problem, problem.output}.interleaves_filters();
    const View<const float> filters =  // [groups, out / groups, taps, in / groups]
        weights.reshape({problem.groups, -1, weights.shape()[1], problem.taps()})
            .permute(problem.transposed() ? Shape{0, 2, 3, 1} : Shape{0, 1, 3, 2});
    const View<const float> ordered = out_innermost ? filters.permute({2, 3, 0, 1}) : filters;
    memory_ = turn.upload(ordered, ordered.shape());
    Shape shape = weights.shape();
    shape[0] = problem.out_channels;
    shape[1] = problem.in_per_group();
    weights_ = {memory_.get(), Layout::channels_last(shape).strides(), all_finite(weights)};
    if (out_innermost) {
      for (int axis = 1; axis < shape.rank(); ++axis)
        weights_.strides[axis] *= problem.out_channels;
      weights_.strides[0] = 1;
    }
    std::swap(weights_.strides[0], weights_.strides[1]);
    load_direct(turn, problem, weights_, divide);
  }

  [[nodiscard]] bool fuses(const Destination& to) const override {
    return !to.activation.is_gate();
  }

  void run(Gpu::Turn& turn, const View<const float>& input, const Destination& to) const override {
    launch(turn, describe_direct(problem_, input, weights_, to, divide_));
  }

 private:
  const Divider& divide_;
  LayerProblem problem_;
  std::shared_ptr<float> memory_;
  StridedWeights weights_{};
};

/// The view as `[batch, channels, positions]`, copied if its positions are not evenly spaced.
inline View<const float> flattened(Gpu::Turn& turn, const LayerProblem& problem,
                                   const View<const float>& view) {
  const Shape& shape = view.shape();
  if (view.rank() == 3) return view;
  return staged(turn, view, problem.dense(shape)).reshape({shape[0], shape[1], -1});
}

/// A layer with one tap, as a product on cuBLAS.
class ProductMethod final : public Method {
 public:
  static bool suits(const LayerProblem& problem) {
    const auto is_pointwise = [](const AxisGeometry& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
    };
    return !problem.transposed() && problem.groups == 1 &&
           std::all_of(problem.axes.begin(), problem.axes.end(), is_pointwise);
  }

  ProductMethod(Gpu::Turn& turn, const Cublas& cublas, const LayerProblem& problem,
                const View<const float>& weights)
      : cublas_(cublas), problem_(problem), weights_(turn.upload(weights, weights.shape())) {}

  void run(Gpu::Turn& turn, const View<const float>& input, const Destination& to) const override {
    const View<const float> weights{
        weights_.get(), Layout{problem_.out_channels, problem_.in_channels()}.on(input.device())};
    const View<const float> columns = flattened(turn, problem_, input);
    const View<float> sums = to.output.reshape({input.shape()[0], problem_.out_channels, -1});
    cublas_.gemm(turn, {weights,
                        columns,
                        sums,
                        {.precision = problem_.precision},
                        sums.shape()[0],
                        sums.shape()[1],
                        sums.shape()[2],
                        problem_.in_channels()});
  }

 private:
  const Cublas& cublas_;
  LayerProblem problem_;
  std::shared_ptr<float> weights_;
};

/// The gather is a depthwise layer on the products, whose weights are all 1.
inline LayerProblem gather_of(LayerProblem problem) {
  Shape shape = problem.input.shape();
  shape[1] = problem.groups = problem.out_channels;
  problem.input = shape;
  return problem;
}

/// A transposed layer. cuBLAS multiplies every input by every tap, and each output then gathers the
/// products that land on it, so the sums have a fixed order.
class GatherMethod final : public Method {
 public:
  GatherMethod(Gpu::Turn& turn, const Cublas& cublas, const LayerProblem& problem,
               const View<const float>& weights)
      : cublas_(cublas),
        problem_(problem),
        kernel_(weights.shape()),
        weights_(turn.upload(weights, weights.shape())),
        one_(turn.allocate(1)),
        gather_(gather_of(problem)) {
    turn.fill(one_.get(), 1, 1);
    turn.synchronize();
    load_direct(turn, gather_, {}, best_division);
  }

  [[nodiscard]] bool fuses(const Destination& to) const override {
    return !to.activation.is_gate();
  }

  void run(Gpu::Turn& turn, const View<const float>& input, const Destination& to) const override {
    const Index items = input.shape()[0];
    const Index groups = problem_.groups;
    const Index depth = problem_.in_per_group();
    const Index rows = problem_.out_per_group() * problem_.taps();
    const View<const float> weights =
        View<const float>{weights_.get(), Layout{groups, depth, rows}.on(input.device())}
            .transposed();
    const View<const float> columns =
        flattened(turn, problem_, input).reshape({items, groups, depth, -1});
    const Index positions = columns.shape().back();
    const View<float> products = turn.temporary(Shape{items, groups, rows, positions});
    cublas_.gemm(turn, {weights,
                        columns,
                        products,
                        {.precision = problem_.precision},
                        items * groups,
                        rows,
                        positions,
                        depth});

    Shape shape = input.shape();
    shape[1] = problem_.out_channels;
    Shape strides = Layout(shape).strides();
    strides[0] *= problem_.taps();
    strides[1] *= problem_.taps();
    StridedWeights ones{one_.get(), Shape::filled(shape.rank(), 0)};
    for (int i = 0; i < problem_.spatial_rank(); ++i)
      ones.gather_strides[i] = Layout(kernel_).strides()[2 + i] * positions;
    launch(turn,
           describe_direct(gather_, {products.data(), shape, strides}, ones, to, best_division));
  }

 private:
  const Cublas& cublas_;
  LayerProblem problem_;
  Shape kernel_;
  std::shared_ptr<float> weights_;
  std::shared_ptr<float> one_;
  LayerProblem gather_;
};

}
