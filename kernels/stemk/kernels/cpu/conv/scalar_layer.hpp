// One output at a time, for the layers that tiles cannot serve: those with no input channels, with
// strides so large that a tile would be all padding, or with a NaN or infinite weight, which must
// not meet a padded zero.
#pragma once

#include "stemk/core/kernel.hpp"
#include "stemk/core/reference.hpp"
#include "stemk/kernels/cpu/copy/dense_copy.hpp"
#include "stemk/kernels/cpu/epilogue.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class ScalarLayer final : public LayerKernel {
 public:
  ScalarLayer(const LayerProblem& problem, const LayerWeights& constants, const Machine& machine)
      : problem_(problem),
        machine_(machine),
        terms_(problem, constants.scale),
        constants_(machine.isa, constants) {}

  [[nodiscard]] std::string algorithm() const override { return "scalar"; }

  void run(const LayerCall& call, float* /*scratch*/, Workers& workers) const override {
    const StepList steps = terms_.steps(machine_.isa, problem_.activation, call);
    const Index outputs = call.output.layout().elements();
    const double cycles = real(problem_.taps()) * (100 + 4 * real(problem_.in_per_group()));
    share_out(workers, machine_.threads_for(cycles * real(outputs)), outputs,
              [&](int /*worker*/, Index begin, Index end) {
                for (Index i = begin; i < end; ++i) compute(call, steps, i);
              });
  }

 private:
  STEMK_COLD void compute(const LayerCall& call, const StepList& steps, Index number) const {
    const auto activated = [&](float value, Index channel) {
      if (problem_.input_activation.kind != Activation::Kind::None)
        activate_input(machine_.isa, problem_.input_activation, channel, true, {1, 1}, {&value, 0},
                       {&value, 0});
      return value;
    };
    Shape places[2] = {unravel(number, call.output.shape())};
    places[1] = places[0];
    places[1][1] += call.output.shape()[1];
    float sums[2] = {};
    for (int half = 0; half < (steps.gated() ? 2 : 1); ++half) {
      sums[half] = static_cast<float>(
          exact_output(problem_, constants_.views(), call.input, places[half], activated).value);
    }
    steps.run(0, {1, 1}, {{sums, 0}, {sums, 0}}, {{sums + 1, 0}, {sums + 1, 0}}, {sums, 0},
              [&](Term term, bool is_gate, bool /*is_second*/) -> Plane<const float> {
                return {&element(*terms_.view(term, call), places[is_gate ? 1 : 0]), 0};
              });
    element(call.output, places[0]) = sums[0];
  }

  LayerProblem problem_;
  Machine machine_;
  ChannelTerms terms_;
  OwnedWeights constants_;
};

}
