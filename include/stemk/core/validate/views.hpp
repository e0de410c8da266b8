// Checks of views that all operations share. Validation precedes any write, and providers see only
// what has passed it.
#pragma once

#include <cstdint>

#include "stemk/core/overlap.hpp"

namespace stemk::inline STEMK_ABI::detail {

template <class T>
STEMK_INLINE void check_pointer(Argument argument, const View<T>& view) {
  if (view.data() == nullptr && view.layout().elements() > 0) {
    reject(ErrorCode::InvalidArgument, argument, "data for shape ", view.shape(),
           ", got a null pointer");
  }
  if (reinterpret_cast<std::uintptr_t>(view.data()) % alignof(T) != 0) {
    reject(ErrorCode::InvalidArgument, argument, "a pointer aligned to ", Index{alignof(T)},
           " bytes, got one that is not");
  }
}

template <class T>
void check_view(Argument argument, const View<T>& view) {
  check_layout(argument, view.layout());
  check_pointer(argument, view);
}

[[noreturn]] STEMK_COLD inline void reject_device(Argument argument, Device got, Device expected) {
  reject(ErrorCode::InvalidArgument, argument, "memory on ", expected.name(), ", got memory on ",
         got.name());
}

template <class T>
STEMK_INLINE void check_device(Argument argument, const View<T>& view, Device expected) {
  if (view.device() != expected && !view.absent()) reject_device(argument, view.device(), expected);
}

inline void check_shape(Argument argument, const Shape& shape, const Shape& expected) {
  if (shape != expected)
    reject(ErrorCode::InvalidShape, argument, "shape ", expected, ", got ", shape);
}

[[noreturn]] STEMK_COLD inline void reject_overlap(Argument output, const char* other,
                                                   const Layout& layout, Overlap verdict) {
  reject(ErrorCode::Overlap, output, "no overlap with ", other, ", got shape ", layout.shape(),
         " with strides ", layout.strides(),
         verdict == Overlap::Yes ? ", which overlaps it" : ", too intricate to rule it out");
}

inline void check_writable(Argument argument, const Layout& layout) {
  check_layout(argument, layout);
  if (layout.descending() || layout.elements() == 0) return;
  const Overlap verdict = self_overlap(layout);
  if (verdict != Overlap::No) reject_overlap(argument, "itself", layout, verdict);
}

inline void check_output(Argument argument, const View<float>& output) {
  check_writable(argument, output.layout());
  check_pointer(argument, output);
}

inline void check_apart(Argument argument, const View<float>& output, const char* input_name,
                        const View<const float>& input) {
  const Overlap verdict = overlap(output, input);
  if (verdict != Overlap::No) reject_overlap(argument, input_name, output.layout(), verdict);
}

/// Whether each index names the same element in both views.
inline bool same_elements(const View<float>& a, const View<const float>& b) {
  return a.data() == b.data() && lies_as(a.layout(), b.layout());
}

/// `layout` stretched to `shape`, where it has axes of size 1 or lacks leading ones.
inline Layout broadcast(Argument argument, const Layout& layout, const Shape& shape) {
  const int missing = shape.rank() - layout.rank();
  Shape strides = Shape::filled(shape.rank(), 0);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Index size = layout.shape()[axis];
    if (missing < 0 || (size != 1 && size != shape[missing + axis])) {
      reject(ErrorCode::InvalidShape, argument, "a shape that broadcasts to ", shape, ", got ",
             layout.shape());
    }
    if (size != 1) strides[missing + axis] = layout.strides()[axis];
  }
  return Layout{shape, strides}.on(layout.device());
}

inline View<const float> broadcast(Argument argument, const View<const float>& view,
                                   const Shape& shape) {
  check_view(argument, view);
  if (view.shape() == shape) return view;
  return {view.data(), broadcast(argument, view.layout(), shape)};
}

/// The shape that both `a` and `b` broadcast to. `argument` is `b`.
inline Shape common_shape(const Shape& a, const Shape& b, Argument argument) {
  Shape shape = a.rank() >= b.rank() ? a : b;
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const Index left = a[a.rank() - back];
    const Index right = b[b.rank() - back];
    if (left != right && left != 1 && right != 1)
      reject(ErrorCode::InvalidShape, argument, "a shape that broadcasts with ", a, ", got ", b);
    shape[shape.rank() - back] = left == 1 ? right : left;
  }
  return shape;
}

/// For the operations that have no GPU kernel.
template <class T>
void check_host(Argument argument, const View<T>& view) {
  if (view.device().is_host()) return;
  reject(ErrorCode::Unsupported, argument, "memory on the host, where alone this operation runs, ",
         "got memory on ", view.device().name());
}

}
