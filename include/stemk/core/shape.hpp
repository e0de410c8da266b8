#pragma once

#include <array>
#include <concepts>
#include <span>

#include "stemk/core/error.hpp"
#include "stemk/core/index.hpp"

namespace stemk::inline STEMK_ABI {

/// Up to eight integers, one an axis: sizes, strides or a per-axis option.
class Shape {
 public:
  using value_type = Index;
  using iterator = const Index*;
  using const_iterator = const Index*;
  static constexpr int capacity = 8;

  constexpr Shape() = default;

  /// From a braced list of any integers: `{1, channels, samples.size()}`.
  template <std::integral First, std::integral... Rest>
  constexpr Shape(First first, Rest... rest) {
    push_back(static_cast<Index>(first));
    (push_back(static_cast<Index>(rest)), ...);
  }

  /// From a span, vector or array of `std::int64_t`.
  template <std::convertible_to<std::span<const Index>> Range>
  constexpr Shape(const Range& values) {
    for (const Index value : std::span<const Index>(values)) push_back(value);
  }

  /// `rank` copies of `value`.
  static constexpr Shape filled(int rank, Index value) {
    Shape shape;
    for (int axis = 0; axis < rank; ++axis) shape.push_back(value);
    return shape;
  }

  constexpr void push_back(Index value) {
    if (rank_ == capacity) {
      detail::reject(ErrorCode::TooLarge, {"Shape", "values"}, "at most 8 axes, got more");
    }
    (*this)[rank_++] = value;
  }

  [[nodiscard]] constexpr int rank() const { return rank_; }
  [[nodiscard]] constexpr std::size_t size() const { return detail::to_size(rank_); }
  [[nodiscard]] constexpr bool empty() const { return rank_ == 0; }
  [[nodiscard]] constexpr const Index* data() const { return values_.data(); }
  [[nodiscard]] constexpr const Index* begin() const { return data(); }
  [[nodiscard]] constexpr const Index* end() const { return data() + rank_; }
  [[nodiscard]] constexpr Index front() const { return (*this)[0]; }
  [[nodiscard]] constexpr Index back() const { return (*this)[rank_ - 1]; }

  constexpr Index& operator[](std::integral auto axis) {
    return values_[static_cast<std::size_t>(axis)];
  }
  constexpr Index operator[](std::integral auto axis) const {
    return values_[static_cast<std::size_t>(axis)];
  }

  /// The product of the sizes. Throws if one is negative or the product is past the limit.
  [[nodiscard]] constexpr std::size_t elements() const {
    Index product = 1;
    for (const Index size : *this) {
      if (size < 0) {
        detail::reject(ErrorCode::InvalidShape, {"Shape", "elements"}, "sizes of 0 or more, got ",
                       *this);
      }
      product = detail::capped_product(product, size);
    }
    if (product >= detail::index_limit) {
      detail::reject(ErrorCode::TooLarge, {"Shape", "elements"}, "fewer than ", detail::index_limit,
                     ", got ", *this);
    }
    return detail::to_size(product);
  }

  friend constexpr bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a[axis] != b[axis]) return false;
    }
    return true;
  }

 private:
  std::array<Index, capacity> values_{};
  int rank_ = 0;
};

/// The shape as `[1, 2, 343980]`.
inline std::string to_string(const Shape& shape) { return detail::concat(shape); }

}
