// A graph whose layers take their weights from a checkpoint, by name.
#pragma once

#include "checkpoint.hpp"

namespace separate {

using stemk::Activation;
using stemk::Value;

class ModelGraph : public stemk::Graph {
 public:
  ModelGraph(Checkpoint& from, stemk::Precision of_products)
      : checkpoint(from), precision(of_products) {}

  /// The size of the first axis of a layer's weights.
  [[nodiscard]] Index filters(const std::string& name) const {
    return checkpoint.shape(name + ".weight")[0];
  }

  /// A checkpoint leaves out a 1-D kernel's axis of rows, which `shape` has.
  Buffer kernels(const std::string& name, const Shape& shape) {
    const bool is_flat = shape[2] == 1 && checkpoint.shape(name + ".weight").rank() == 3;
    return checkpoint.read(name + ".weight", is_flat ? Shape{shape[0], shape[1], shape[3]} : shape);
  }

  Value named_conv(const Value& x, const std::string& name, Index outputs, const Shape& kernel,
                   stemk::ConvOptions options) {
    options.precision = precision;
    const Shape shape{outputs, x.shape()[1], kernel[0], kernel[1]};
    return conv(x, kernels(name, shape).view().reshape(shape),
                checkpoint.read(name + ".bias", {outputs}).view(), options);
  }

  Value named_linear(const Value& x, const std::string& name, Index outputs) {
    return linear(x, checkpoint.read(name + ".weight", {outputs, x.shape().back()}).view(),
                  checkpoint.read(name + ".bias", {outputs}).view(), {.precision = precision});
  }

  /// The last of `axes` holds the channels.
  Value named_norm(const Value& x, const std::string& name, const Shape& axes = {1}) {
    const Shape channels{x.shape()[axes.back()]};
    return layer_norm(x, {.scale = checkpoint.read(name + ".weight", channels).view(),
                          .shift = checkpoint.read(name + ".bias", channels).view(),
                          .axes = axes});
  }

  Checkpoint& checkpoint;
  stemk::Precision precision;
};

}
