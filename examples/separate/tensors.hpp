// Eigen's side of stemk's views, and the statistics that normalisation needs.
#pragma once

#include <algorithm>
#include <cmath>
#include <stemk/stemk.hpp>
#include <vector>

#include "../audio/eigen.hpp"

namespace separate {

using stemk::Buffer;
using stemk::Context;
using stemk::Index;
using stemk::Shape;
using Input = stemk::View<const float>;
using Output = stemk::View<float>;

using Table = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Array<float, 1, Eigen::Dynamic>;

/// A view of contiguous rows. Its leading axes must be evenly spaced, and are joined.
template <class T>
auto table(const stemk::View<T>& view) {
  using Mapped = std::conditional_t<std::is_const_v<T>, const Table, Table>;
  const stemk::View<T> rows = view.reshape({-1, view.shape().back()});
  return Eigen::Map<Mapped, 0, Eigen::OuterStride<>>{rows.data(), rows.shape()[0], rows.shape()[1],
                                                     Eigen::OuterStride<>{rows.strides()[0]}};
}

/// Calls `visit(row)` for each row below `rows`, on all threads.
template <class Visit>
void for_each_row(const Context& context, Index rows, const Visit& visit) {
  const Index tasks = std::min<Index>(rows, Index{8} * context.threads());
  context.parallel_for(tasks, [&](Index task) {
    for (Index row = rows * task / tasks; row < rows * (task + 1) / tasks; ++row) visit(row);
  });
}

/// A mean and a spread. They merge without the cancellation that a sum of squares suffers.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  ///< Of the distances from the mean.

  template <class Values>
  static Moments of(const Eigen::ArrayBase<Values>& values) {
    const auto mean = values.mean();
    return {static_cast<double>(values.size()), mean, (values - mean).square().sum()};
  }

  void operator+=(const Moments& other) {
    const double shift = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + shift * shift * count * share;
    mean += shift * share;
    count += other.count;
  }

  [[nodiscard]] float centre() const { return static_cast<float>(mean); }
  /// As `torch.std` gives it.
  [[nodiscard]] float deviation() const {
    return static_cast<float>(std::sqrt(squares / std::max(count - 1, 1.0)));
  }
};

/// Gives the values a mean of 0 and a deviation of 1, and returns those that they had.
inline Moments standardise(const Context& context, const Output& view) {
  auto rows = table(view);
  std::vector<Moments> parts(static_cast<std::size_t>(rows.rows()));
  for_each_row(context, rows.rows(), [&](Index row) {
    parts[static_cast<std::size_t>(row)] = Moments::of(rows.row(row));
  });
  Moments all;
  for (const Moments& part : parts) all += part;
  const float centre = all.centre();
  const float gain = 1 / (1e-5F + all.deviation());
  for_each_row(context, rows.rows(),
               [&](Index row) { rows.row(row) = (rows.row(row) - centre) * gain; });
  return all;
}

}
