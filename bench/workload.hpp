// A layer with random data, and the check of its result.
#pragma once

#include <functional>
#include <stemk/core/buffer.hpp>

#include "layer_list.hpp"

namespace bench {

class Workload {
 public:
  Workload(const Layer& source, bool last);

  /// Runs once on an output of NaN, and returns the relative error of a sample of the outputs.
  double error_of(const std::function<void()>& run) const;

  Layer layer;
  bool channels_last;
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
