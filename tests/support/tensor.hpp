// Test data in memory that notices any access outside its view.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <stemk/core/half.hpp>
#include <stemk/core/view.hpp>
#include <vector>

namespace test {

using stemk::Index;
using stemk::Layout;
using stemk::Shape;
using stemk::View;

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(int seed) : engine_(static_cast<std::uint64_t>(seed)) {}

  Index between(Index low, Index high) {
    return low + static_cast<Index>(engine_() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool one_in(Index n) { return between(1, n) == 1; }
  /// Uniform in [-1, 1).
  float value() { return static_cast<float>(engine_() >> 40) * 0x1p-23F - 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

enum class Order {
  Dense,
  ChannelsLast,
  Scrambled,  ///< Axes in any order, with gaps, and some of them reversed.
};

Layout make_layout(const Shape& shape, Order order, Random& random);

/// Calls `visit(place)` for each element of a shape, in row-major order.
template <class Visit>
void for_each_place(const Shape& shape, Visit visit) {
  Shape place = Shape::filled(shape.rank(), 0);
  for (std::size_t left = shape.elements(); left > 0; --left) {
    visit(std::as_const(place));
    for (int axis = shape.rank() - 1; axis >= 0 && ++place[axis] == shape[axis]; --axis)
      place[axis] = 0;
  }
}

template <class T>
T& at(const View<T>& view, const Shape& place) {
  Index offset = 0;
  for (int axis = 0; axis < view.rank(); ++axis) offset += place[axis] * view.strides()[axis];
  return view.data()[offset];
}

/// Lies between two unmapped pages, and touches one of them. It begins as NaN, gaps included.
class Tensor : public View<float> {
 public:
  Tensor() = default;
  Tensor(const Layout& layout, Random& random);

  /// One with random values.
  static Tensor of(const Shape& shape, Order order, Random& random);

  [[nodiscard]] std::vector<float> values() const;
  /// Whether everything outside the view is as it began.
  [[nodiscard]] bool gaps_intact() const;

 private:
  std::shared_ptr<float> pages_;
  Index floats_ = 0;
};

/// Makes every value one that `Half` holds.
template <class Half>
void truncate_to(const View<float>& view) {
  for_each_place(view.shape(), [&](const Shape& place) {
    at(view, place) = static_cast<float>(stemk::detail::truncated<Half>(at(view, place)));
  });
}

/// With all NaNs alike, since which of two survives is the processor's choice.
std::vector<float> comparable_values(const Tensor& tensor);

bool same_bits(const std::vector<float>& a, const std::vector<float>& b);

}
