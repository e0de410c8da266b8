// What the tests of data on a GPU share.
#pragma once

#include <cstdlib>

#include "support/layer_case.hpp"

namespace test {

/// Empty unless the GPU is the simulated one.
inline std::string_view simulation() {
  const char* mode = std::getenv("STEMK_TEST_SIMULATED_GPU");
  return mode != nullptr ? mode : "";
}

/// A copy of a tensor on the GPU, with the same strides.
inline stemk::Buffer uploaded(const stemk::Context& context, const View<const float>& view) {
  if (view.absent()) return {};
  stemk::Buffer buffer{context, view.layout().on(context.gpu())};
  buffer.copy_from(view);
  return buffer;
}

inline Tensor downloaded(const stemk::Buffer& buffer, Random& random) {
  Tensor tensor{make_layout(buffer.view().shape(), any_order(random), random), random};
  buffer.copy_to(tensor);
  return tensor;
}

inline stemk::Plan plan_on(const stemk::Context& context, const LayerCase& layer,
                           const Layout& input, const View<const float>& weights) {
  if (layer.transposed)
    return stemk::ConvTranspose{context, input, weights, layer.bias, layer.options};
  return stemk::Conv{context, input, weights, layer.bias, layer.conv_options()};
}

}
