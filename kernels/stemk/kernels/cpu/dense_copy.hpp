// Owned, dense copies of views.
#pragma once

#include "stemk/core/buffer.hpp"
#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/copy.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Copies between two views of one shape, on this thread.
inline void copy_view(const Isa& isa, const View<const float>& from, const View<float>& to) {
  if (to.layout().elements() == 0) return;
  Loops loops;
  for (int axis = 0; axis < to.rank(); ++axis) loops.add({to.shape()[axis], from.strides()[axis], to.strides()[axis]});
  loops.copy(isa, from.data(), to.data());
}

class DenseCopy {
 public:
  DenseCopy(const Isa& isa, const View<const float>& source) {
    if (source.absent()) return;
    values_ = FloatBuffer(source.layout().elements());
    view_ = {values_.data(), source.shape()};
    copy_view(isa, source, {values_.data(), source.shape()});
  }

  [[nodiscard]] const View<const float>& view() const { return view_; }

 private:
  FloatBuffer values_;
  View<const float> view_;
};

/// A layer's constants as the caller gave them, kept after planning.
class OwnedWeights {
 public:
  OwnedWeights(const Isa& isa, const LayerWeights& source)
      : weights_(isa, source.weights), bias_(isa, source.bias), scale_(isa, source.scale) {}

  [[nodiscard]] LayerWeights views() const { return {weights_.view(), bias_.view(), scale_.view()}; }

 private:
  DenseCopy weights_;
  DenseCopy bias_;
  DenseCopy scale_;
};

}
