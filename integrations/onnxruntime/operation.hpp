// One or more ONNX nodes, as calls of a `stemk::Graph`.
#pragma once

#include <functional>
#include <limits>

#include "model.hpp"

namespace stemk_ep {

using stemk::Value;
using Values = std::vector<Value>;

/// An operation's inputs, once a run has shown their shapes.
struct Operands {
  stemk::Graph& graph;
  stemk::Precision precision;
  std::function<Value(std::size_t)> value;
  /// Absent unless that input is a constant.
  std::function<stemk::View<const float>(std::size_t)> constant;

  Value operator[](std::size_t i) const { return value(i); }
  [[nodiscard]] int rank(std::size_t i) const { return value(i).shape().rank(); }
};

/// Adds an operation to a graph, and gives a value for each output of its last node. It must serve
/// any sizes that ONNX allows, since by then it is too late to decline.
using Emit = std::function<Values(const Operands&)>;

struct Operation {
  std::vector<const Node*> nodes;  ///< The last comes first. Only its outputs are read elsewhere.
  std::vector<const Tensor*> inputs;  ///< Those of float32 that `emit` uses, or null.
  Emit emit;
  /// Its multiply-adds if it is a layer, which is where stemk gains. They are infinite if the sizes
  /// can vary.
  double work = 0;
};

/// For a layer that sums so many terms for each value of this tensor.
inline double work_of(const Tensor& tensor, Index terms) {
  if (!tensor.has_fixed_shape()) return std::numeric_limits<double>::infinity();
  auto work = static_cast<double>(terms);
  for (const std::int64_t size : *tensor.sizes) work *= static_cast<double>(size);
  return work;
}

// These throw `Declined`.
Operation convolution(const Node& node);
Operation matrix_product(const Node& node);
Operation recurrent_layer(const Node& node);
Operation single_node(const Node& node);

/// The activation, normalisation or attention that exporters spell as several nodes ending in this.
std::optional<Operation> pattern_ending_in(const Node& node);

}
