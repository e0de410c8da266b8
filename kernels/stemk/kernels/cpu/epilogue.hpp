// What follows a layer's sums and bias: the addend, the activation or gate, the scale, the residual.
#pragma once

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/copy.hpp"
#include "stemk/kernels/cpu/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// The views are null where absent, and otherwise have the full shape.
struct Epilogue {
  Activation activation;
  const View<const float>* addend;
  const View<const float>* scale;
  const View<const float>* residual;

  [[nodiscard]] bool needs_operands() const { return addend != nullptr || scale != nullptr || residual != nullptr; }
  [[nodiscard]] bool empty() const { return activation.kind == Activation::Kind::None && !needs_operands(); }

  /// Works in place on `values` and `gates`, and the last step writes to `output`. `fetch(view,
  /// is_gate)` returns the matching plane of a view.
  template <class Fetch>
  void finish(const Isa& isa, Extent extent, Plane<float> values, Plane<float> gates, Plane<float> output, Fetch fetch) const {
    const bool activates = activation.kind != Activation::Kind::None;
    const Plane<float> scaled = residual != nullptr ? values : output;
    const Plane<float> activated = scale != nullptr ? values : scaled;
    if (addend != nullptr) isa.add({extent, values, fetch(*addend, false), activates ? values : activated});
    if (addend != nullptr && activation.is_gate()) isa.add({extent, gates, fetch(*addend, true), gates});
    if (activates) {
      const Plane<float> second = activation.is_gate() ? gates : values;
      isa.activate(activation, {extent, values, {second.data, second.pitch}, activated});
    }
    if (scale != nullptr) isa.scale({extent, values, fetch(*scale, false), scaled});
    if (residual != nullptr) isa.add({extent, values, fetch(*residual, false), output});
  }
};

/// A plan's own copy of its factors, one an output channel.
class ChannelScale {
 public:
  ChannelScale(const View<const float>& scale, const Shape& output) {
    if (scale.absent()) return;
    factors_ = FloatBuffer(scale.shape()[0]);
    for (Index i = 0; i < factors_.size(); ++i) factors_.data()[i] = scale(i);
    Shape strides = Shape::filled(output.rank(), 0);
    strides[1] = 1;
    view_ = {factors_.data(), output, strides};
  }

  /// Broadcast to the planned output, or null.
  [[nodiscard]] const View<const float>* view() const { return view_.absent() ? nullptr : &view_; }

 private:
  FloatBuffer factors_;
  View<const float> view_;
};

}
