#include "workload.hpp"

#include <algorithm>
#include <limits>
#include <random>
#include <stemk/core/reference.hpp>
#include <stemk/core/validate/layers.hpp>
#include <stemk/core/validate/products.hpp>

namespace bench {

using namespace stemk;  // NOLINT(google-build-using-namespace)

Workload::Workload(const Layer& source, bool last)
    : layer(source), channels_last(last && !source.is_product()) {
  const auto activations = [&](const Shape& shape) {
    return allocate(channels_last ? Layout::channels_last(shape) : Layout(shape));
  };
  input = activations(layer.input);
  output = activations(layer.output);
  const Shape& w = layer.weight;
  weight = layer.trans_b ? allocate({w[0], w[2], w[1]}).transposed() : allocate(w);
  if (layer.bias) bias = allocate({layer.output[1]});

  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same data on every run.
  for (const View<float>& view : {input, weight, bias}) {
    if (view.absent()) continue;
    std::generate_n(view.data(), view.layout().elements(),
                    [&] { return static_cast<float>(random()) * 0x1p-30F - 1; });
  }
}

View<float> Workload::allocate(const Layout& layout) {
  constexpr Index slack = 32;  // XNNPACK reads past the end.
  return {buffers_.emplace_back(layout.elements() + slack).data(), layout};
}

double Workload::error_of(const std::function<void()>& run) const {
  const Index size = output.layout().elements();
  std::fill_n(output.data(), size, std::numeric_limits<float>::quiet_NaN());
  run();
  if (!std::all_of(output.data(), output.data() + size, detail::is_finite))
    return std::numeric_limits<double>::infinity();

  const auto sample = [&](const View<float>& result, auto exact) {
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed)
    double error = 0;
    double norm = std::numeric_limits<double>::min();
    for (Index i = 0; i < 512; ++i) {
      const Shape place = detail::unravel(
          i < 2 ? i * (size - 1) : static_cast<Index>(random()) % size, result.shape());
      const double expected = exact(place).value;
      error += std::pow(detail::element(result, place) - activation.exact(expected), 2);
      norm += expected * expected;
    }
    return std::sqrt(error / norm);
  };
  if (layer.operation == Operation::Gemm) {
    const View<const float> a = input;
    const View<const float> b = weight;
    const GemmCall call = detail::validate_gemm(a, b, output, {});
    return sample(output, [&](const Shape& place) {
      return detail::exact_product(call, place[0], place[1], place[2]);
    });
  }
  const PlannedForm form{*this};
  return sample(form.output, [&](const Shape& place) {
    return detail::exact_output(form.problem, form.weights, form.input, place);
  });
}

PlannedForm::PlannedForm(const Workload& workload)
    : input(workload.input), output(workload.output), weights{workload.weight, workload.bias, {}} {
  const Layer& layer = workload.layer;
  if (layer.operation == Operation::Linear) {
    input = input.reshape({1, layer.input[0], -1}).transposed();
    output = output.reshape({1, layer.input[0], -1}).transposed();
    weights.weights = weights.weights.reshape({layer.weight[0], -1, 1});
  }
  problem = detail::validate_layer(layer.operation, input.layout(), weights, layer.options());
}

}
