// The planned layers. Axes, weight order and output sizes are PyTorch's and ONNX's.
#pragma once

#include "stemk/ops/plan.hpp"
#include "stemk/ops/weight_view.hpp"

namespace stemk::inline STEMK_ABI {

namespace detail {

inline ConvTransposeOptions widened(const ConvOptions& o) {
  return {o.stride,    o.padding,    o.dilation, o.groups,   {},
          o.precision, o.activation, o.scale,    o.realtime, o.input_activation};
}

inline ConvTransposeOptions widened(const LinearOptions& o) {
  return {{}, {}, {}, 1, {}, o.precision, o.activation, o.scale, o.realtime, o.input_activation};
}

/// A `Linear`'s weights as a convolution's.
inline View<const float> with_one_tap(const View<const float>& weights) {
  return weights.reshape({weights.shape()[0], weights.shape()[1], 1});
}

}

/// A convolution of `[N, C, spatial...]` with weights `[out, C / groups, kernel...]`.
class Conv : public Plan {
 public:
  Conv(const Context& context, const Layout& input, const WeightView& weights,
       const WeightView& bias = {}, const ConvOptions& options = {})
      : Conv({}, context, input, LayerWeights{weights, bias, options.scale},
             detail::widened(options)) {}

  template <EpKind Kind>
  Conv(On<Kind> /*provider*/, const Context& context, const Layout& input,
       const WeightView& weights, const WeightView& bias = {}, const ConvOptions& options = {})
      : Conv(Kind, context, input, LayerWeights{weights, bias, options.scale},
             detail::widened(options)) {}

 private:
  Conv(detail::Pick pick, const Context& context, const Layout& input, const LayerWeights& weights,
       const ConvTransposeOptions& options)
      : Plan(pick, context, input, detail::validate_layer(Operation::Conv, input, weights, options),
             weights) {}
};

/// A transposed convolution of `[N, C, spatial...]` with weights `[C, out / groups, kernel...]`.
class ConvTranspose : public Plan {
 public:
  ConvTranspose(const Context& context, const Layout& input, const WeightView& weights,
                const WeightView& bias = {}, const ConvTransposeOptions& options = {})
      : ConvTranspose({}, context, input, LayerWeights{weights, bias, options.scale}, options) {}

  template <EpKind Kind>
  ConvTranspose(On<Kind> /*provider*/, const Context& context, const Layout& input,
                const WeightView& weights, const WeightView& bias = {},
                const ConvTransposeOptions& options = {})
      : ConvTranspose(Kind, context, input, LayerWeights{weights, bias, options.scale}, options) {}

 private:
  ConvTranspose(detail::Pick pick, const Context& context, const Layout& input,
                const LayerWeights& weights, const ConvTransposeOptions& options)
      : Plan(pick, context, input,
             detail::validate_layer(Operation::ConvTranspose, input, weights, options), weights) {}
};

/// `[..., in]` times weights `[out, in]`. A run takes any leading axes, up to the planned rows.
class Linear : public Plan {
 public:
  Linear(const Context& context, const Layout& input, const WeightView& weights,
         const WeightView& bias = {}, const LinearOptions& options = {})
      : Linear({}, context, input, checked(input, weights, bias, options), options) {}

  template <EpKind Kind>
  Linear(On<Kind> /*provider*/, const Context& context, const Layout& input,
         const WeightView& weights, const WeightView& bias = {}, const LinearOptions& options = {})
      : Linear(Kind, context, input, checked(input, weights, bias, options), options) {}

 private:
  static LayerWeights checked(const Layout& input, const WeightView& weights,
                              const WeightView& bias, const LinearOptions& options) {
    detail::check_linear(input, weights);
    return {detail::with_one_tap(weights), bias, options.scale};
  }

  Linear(detail::Pick pick, const Context& context, const Layout& input,
         const LayerWeights& weights, const LinearOptions& options)
      : Plan(pick, context, input,
             detail::validate_layer(Operation::Linear, detail::linear_as_conv(input), weights,
                                    detail::widened(options)),
             weights) {}
};

}
