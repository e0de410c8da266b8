// A layer with random data, and the check of its result.
#pragma once

#include <functional>
#include <stemk/core/buffer.hpp>
#include <stemk/core/half.hpp>

#include "arithmetic.hpp"
#include "layer_list.hpp"

namespace bench {

class Workload {
 public:
  Workload(const Layer& source, bool last);

  /// Gives the weights values that a checkpoint of this type could hold.
  template <class Half>
  void store_weights_as() const {
    for (float& value : std::span{weight.data(), weight.shape().elements()})
      value = static_cast<float>(stemk::detail::truncated<Half>(value));
  }

  /// Runs once on an output of NaN, and returns the relative error of a sample of the outputs,
  /// over their size before the activation.
  double error_of(const std::function<void()>& run) const;

  Layer layer;
  bool channels_last;
  Activation activation;  ///< A `gemm` has none.
  stemk::View<float> input;
  stemk::View<float> weight;
  stemk::View<float> bias;
  stemk::View<float> output;

 private:
  stemk::View<float> allocate(const stemk::Layout& layout);

  std::vector<stemk::detail::FloatBuffer> buffers_;
};

/// The layer as stemk plans it, with a linear layer as a convolution over `[1, k, m]`.
struct PlannedForm {
  explicit PlannedForm(const Workload& workload);

  stemk::View<float> input;
  stemk::View<float> output;
  stemk::LayerWeights weights;
  stemk::LayerProblem problem;
};

}
