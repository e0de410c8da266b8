// Where a network's values lie.
#pragma once

#include "stemk/core/buffer.hpp"
#include "stemk/core/thin_sum.hpp"
#include "stemk/core/validate/views.hpp"

namespace stemk::inline STEMK_ABI::detail {

struct Place : Anchor {
  Layout layout;

  [[nodiscard]] const Shape& shape() const { return layout.shape(); }
  /// Absent if the place is.
  [[nodiscard]] View<float> view() const { return {data(), layout}; }

  /// `count` indices of `axis` from `first` on, which may lie outside the shape.
  [[nodiscard]] Place part(int axis, Index first, Index count, Index step = 1) const {
    Shape sizes = shape();
    Shape strides = layout.strides();
    sizes[axis] = count;
    const Index skipped = count > 0 && layout.elements() > 0 ? first * strides[axis] : 0;
    if (count > 1) strides[axis] *= step;
    return {{base, offset + skipped}, {sizes, strides}};
  }
};

/// An odd number of cache lines, so that rows fall in different sets of the cache.
constexpr Index skewed_pitch(Index floats) { return round_up(floats, line_floats) | line_floats; }

/// The axes in their order, except that `innermost` is contiguous. With `skews`, a gap follows each
/// run of a kilobyte or more. A smaller shape never takes more memory.
inline Layout ordered_layout(const Shape& shape, int innermost, bool skews) {
  Shape strides = shape;
  if (shape.empty()) return shape;
  strides[innermost] = 1;
  Index stride = std::max<Index>(shape[innermost], 1);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (axis == innermost) continue;
    // The lines of an image stay together, as do its pixels if the channels are last.
    if (skews && axis == 1 && innermost > 1 && stride >= 256) stride = skewed_pitch(stride);
    strides[axis] = stride;
    stride = capped_product(stride, std::max<Index>(shape[axis], 1));
  }
  return {shape, strides};
}

/// A dense copy of a caller's tensor, which its own copies share.
class OwnedTensor {
 public:
  OwnedTensor() = default;
  explicit OwnedTensor(const Shape& shape)
      : values_(to_shared(new FloatBuffer(Layout(shape).elements()))), shape_(shape) {}

  /// Absent if the view is.
  OwnedTensor(Argument argument, const View<const float>& view) {
    if (view.absent()) return;
    check_view(argument, view);
    check_host(argument, view);
    *this = OwnedTensor{view.shape()};
    if (view.layout().elements() == 0) return;
    if (lies_as(view.layout(), shape_)) {
      std::copy_n(view.data(), values_->size(), values_->data());
    } else {
      // Several indices of the first axis at a time, so that a transposed view is read in lines.
      const Index rows = shape_[0];
      const Index pitch = values_->size() / rows;
      for (Index row = 0; row < rows; row += line_floats) {
        gather(view, 1, view.data() + row * view.strides()[0], values_->data() + row * pitch,
               std::min(line_floats, rows - row), pitch);
      }
    }
  }

  [[nodiscard]] float* data() const { return values_ ? values_->data() : nullptr; }
  [[nodiscard]] View<float> view() const { return {data(), shape_}; }

 private:
  static float* gather(const View<const float>& view, int axis, const float* from, float* to,
                       Index rows, Index pitch) {
    if (axis == view.rank()) {
      for (Index row = 0; row < rows; ++row) to[row * pitch] = from[row * view.strides()[0]];
      return to + 1;
    }
    for (Index i = 0; i < view.shape()[axis]; ++i)
      to = gather(view, axis + 1, from + i * view.strides()[axis], to, rows, pitch);
    return to;
  }

  std::shared_ptr<FloatBuffer> values_;
  Shape shape_;
};

}
