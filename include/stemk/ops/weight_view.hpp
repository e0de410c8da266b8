#pragma once

#include <cstring>
#include <memory>

#include "stemk/core/buffer.hpp"
#include "stemk/core/half.hpp"
#include "stemk/core/validate/layers.hpp"

namespace stemk::inline STEMK_ABI {

/// A layer's weights or bias as an argument: a view of `float`, `Float16` or `BFloat16`, or the
/// braced arguments of one. It widens 16-bit values into memory of its own. A plan finds again that
/// they fit in 16 bits, and keeps them so where that is faster.
class WeightView : public View<const float> {
 public:
  WeightView() = default;

  template <std::convertible_to<View<const float>> Floats>
    requires(!std::same_as<std::remove_cvref_t<Floats>, WeightView>)
  WeightView(Floats&& floats) : View(std::forward<Floats>(floats)) {}

  template <detail::HalfFloat Half>
  WeightView(const View<Half>& halves) {
    const detail::Argument argument{"WeightView", "view"};
    detail::check_view(argument, halves);
    detail::check_device(argument, halves, {});
    const Layout dense{halves.shape()};
    if (dense.elements() > detail::weight_limit) {
      detail::reject(ErrorCode::TooLarge, argument, "at most ", detail::weight_limit,
                     " elements, got ", halves.shape());
    }
    if (halves.absent()) return;
    detail::reporting_memory("WeightView", [&] {
      wide_ = detail::to_shared(new detail::FloatBuffer{dense.elements()});
    });
    if (dense.elements() > 0) widen(halves, halves.data(), 0, wide_->data());
    static_cast<View&>(*this) = {wide_->data(), dense};
  }

  template <class Source>
  WeightView(Source&& source, const Shape& shape)
      : WeightView(View<Element<Source>>{std::forward<Source>(source), shape}) {}

  template <class Source>
  WeightView(Source&& source, const Shape& shape, const Shape& strides)
      : WeightView(View<Element<Source>>{std::forward<Source>(source), shape, strides}) {}

  template <class Source, std::same_as<Layout> L>
  WeightView(Source&& source, const L& layout)
      : WeightView(View<Element<Source>>{std::forward<Source>(source), layout}) {}

 private:
  template <class Source, class T>
  static constexpr bool holds =
      detail::Address<Source, const T> || detail::Storage<Source, const T>;
  template <class Source>
  using Element =
      const std::conditional_t<holds<Source, float>, float,
                               std::conditional_t<holds<Source, BFloat16>, BFloat16, Float16>>;

  /// Returns the end of what it wrote.
  template <class Half>
  static float* widen(const View<Half>& halves, Half* from, int axis, float* to) {
    if (axis == halves.rank()) {
      std::remove_const_t<Half> half{};
      std::memcpy(&half, from, sizeof half);  // The caller's own type may be another.
      *to = static_cast<float>(half);
      return to + 1;
    }
    for (Index i = 0; i < halves.shape()[axis]; ++i)
      to = widen(halves, from + i * halves.strides()[axis], axis + 1, to);
    return to;
  }

  std::shared_ptr<detail::FloatBuffer> wide_;
};

}
