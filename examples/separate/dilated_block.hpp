// One step of Demucs's "DConv" residual branch, on each row of `[1, channels, rows, frames]`:
//
//     x += scale * glu(norm(expand(gelu(norm(squeeze(x))))))
//
// The expanded tensor is 16 times the squeezed one. But `expand` is linear, so its results and the
// vector of ones span few dimensions. A rotation into so many channels keeps distances and takes
// ones to ones, so the second norm can be done there, and all after it is one fused layer.
#pragma once

#include "model_graph.hpp"

// After model_graph.hpp, which chooses the type of its indices.
#include <Eigen/QR>

namespace separate {

/// Orthonormal columns that span those of `matrix`. The first lies along its first.
inline Eigen::MatrixXd basis_of(const Eigen::MatrixXd& matrix, Index columns) {
  Eigen::MatrixXd basis =
      matrix.householderQr().householderQ() * Eigen::MatrixXd::Identity(matrix.rows(), columns);
  if (basis.col(0).dot(matrix.col(0)) < 0) basis.col(0) *= -1;
  return basis;
}

inline Value dilated_block(ModelGraph& graph, const Value& x, const std::string& name,
                           Index dilation) {
  const Shape by_row{3, 1};
  const Index narrow = graph.filters(name + "0");
  const Index wide = 2 * x.shape()[1];
  Value hidden = graph.named_conv(x, name + "0", narrow, {1, 3},
                                  {.padding = {0, dilation}, .dilation = {1, dilation}});
  hidden = graph.apply(graph.named_norm(hidden, name + "1", by_row), Activation::gelu());

  Checkpoint& checkpoint = graph.checkpoint;
  Table span(wide, narrow + 2);
  span << Table::Ones(wide, 1), checkpoint.read_row(name + "3.bias", wide).transpose(),
      table(checkpoint.read(name + "3.weight", {wide, narrow, 1}).view().reshape({wide, narrow}));
  const Index few = std::min(wide, narrow + 2);
  const double ratio = static_cast<double>(wide) / static_cast<double>(few);
  const Eigen::MatrixXd expand = span.cast<double>();
  const Eigen::MatrixXd rotation =
      basis_of(expand, few) * basis_of(Eigen::MatrixXd::Ones(few, 1), few).transpose();
  const Table into = rotation.transpose().lazyProduct(expand).cast<float>();
  const Table back = (rotation * std::sqrt(ratio)).cast<float>().array().colwise() *
                     checkpoint.read_row(name + "4.weight", wide).transpose();

  const Input first{into.data(), {few, narrow + 2, 1, 1}};
  hidden = graph.conv(hidden, first.slice(1, 2, narrow + 2), first.slice(1, 1, 2).reshape({few}));
  hidden = graph.layer_norm(hidden, {.epsilon = static_cast<float>(1e-5 * ratio), .axes = by_row});
  return x + graph.conv(hidden, {back.data(), {wide, few, 1, 1}},
                        checkpoint.read(name + "4.bias", {wide}).view(),
                        {.activation = Activation::glu(),
                         .scale = checkpoint.read(name + "6.scale", {wide / 2}).view()});
}

}
