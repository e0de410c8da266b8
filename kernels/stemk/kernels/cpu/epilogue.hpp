// What follows a layer's sums and bias: the addend, the activation or gate, the scale, the residual.
#pragma once

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/copy.hpp"
#include "stemk/kernels/cpu/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Runs of scratch memory. Each is padded to whole vectors, which may hold anything.
struct Runs {
  Index count;
  Index pitch;
  Index length;
};

/// The views are null where absent, and otherwise have the full shape.
struct Epilogue {
  Activation activation;
  const View<const float>* addend;
  const View<const float>* scale;
  const View<const float>* residual;

  [[nodiscard]] bool needs_operands() const { return addend != nullptr || scale != nullptr || residual != nullptr; }
  [[nodiscard]] bool empty() const { return activation.kind == Activation::Kind::None && !needs_operands(); }

  /// Finishes `values` in place. `fetch(view, is_gate)` returns the matching part of a view, laid
  /// out as the values are.
  template <class Fetch>
  void finish(const Isa& isa, const Runs& runs, float* values, float* gates, Fetch fetch) const {
    const auto combine = [&](auto operation, float* target, const View<const float>* view, bool is_gate) {
      if (view == nullptr) return;
      const float* operand = fetch(*view, is_gate);
      for (Index i = 0; i < runs.count; ++i) operation(target + i * runs.pitch, operand + i * runs.pitch, runs.length);
    };
    combine(isa.add, values, addend, false);
    if (activation.is_gate()) combine(isa.add, gates, addend, true);
    for (Index i = 0; i < runs.count; ++i) {
      isa.activate(activation, values + i * runs.pitch, (activation.is_gate() ? gates : values) + i * runs.pitch, runs.length);
    }
    combine(isa.scale, values, scale, false);
    combine(isa.add, values, residual, false);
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
