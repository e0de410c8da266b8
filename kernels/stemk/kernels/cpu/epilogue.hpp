// The epilogue: the list of steps that follows a layer's sums and bias.
#pragma once

#include <array>

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/copy/copy.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// The tensors that steps read, as indices, in the order of the steps.
enum Term : std::uint8_t {
  centre_term,  ///< This and the next are a normalisation's statistics.
  spread_term,
  gain_term,
  addend_term,
  first_term,  ///< This and the next are an activation's parameters for each channel.
  second_term,
  scale_term,
  residual_term,
  term_count,
  no_term = term_count
};

/// Whether each term is there.
using TermSet = std::array<bool, term_count>;

/// One pass over the values, with up to two terms.
struct Step {
  PassKernel kernel = nullptr;
  Term b = no_term;
  Term c = no_term;
};

class StepList {
 public:
  StepList() = default;
  /// `standardise` is the step that reads the statistics, if there are any.
  StepList(const Isa& isa, const Activation& activation, const TermSet& has,
           PassKernel standardise = nullptr)
      : first_(activation.first), second_(activation.second) {
    if (standardise != nullptr) push({standardise, centre_term, spread_term});
    if (has[gain_term]) {
      push(has[addend_term] ? Step{isa.multiply_add, gain_term, addend_term}
                            : Step{isa.multiply, gain_term});
    } else if (has[addend_term]) {
      push({isa.add, addend_term});
    }
    if (activation.is_gate()) gate_ = count_;
    if (activation.kind != Activation::Kind::None) {
      push({isa.activation(activation.kind), has[first_term] ? first_term : no_term,
            has[second_term] ? second_term : no_term});
    }
    if (has[scale_term]) push({isa.multiply, scale_term});
    if (has[residual_term]) push({isa.add, residual_term});
  }

  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] bool gated() const { return gate_ != no_gate; }
  const Step& operator[](std::size_t index) const { return steps_[index]; }

  /// The values of a pass, and a gate's second half of them.
  struct Halves {
    Plane<const float> source;
    Plane<float> work;  ///< It may be the source.
  };

  /// Runs the steps from `first` on. The first reads the source, the last writes `output`, and
  /// those between them use the work plane. `fetch(term, is_gate, is_second)` returns a term's
  /// matching plane.
  template <class Fetch>
  STEMK_INLINE void run(std::size_t first, Extent extent, Halves values, Halves gates,
                        Plane<float> output, Fetch fetch) const {
    Pass pass{.extent = extent, .first = first_, .second = second_};
    for (std::size_t i = first; i < count_; ++i) {
      const Step& step = steps_[i];
      for (int half = i < gate_ && gated() ? 1 : 0; half >= 0; --half) {
        Halves& part = half == 1 ? gates : values;
        pass.a = part.source;
        if (i == gate_) pass.b = gates.source;
        if (step.b != no_term) pass.b = fetch(step.b, half == 1, false);
        if (step.c != no_term) pass.c = fetch(step.c, half == 1, true);
        pass.to = i + 1 == count_ ? output : part.work;
        step.kernel(pass);
        part.source = part.work.read_only();
      }
    }
  }

 private:
  static constexpr std::uint8_t no_gate = 255;

  void push(const Step& step) { steps_[count_++] = step; }

  std::uint8_t count_ = 0;
  std::uint8_t gate_ = no_gate;  // Its step.
  float first_ = 0;
  float second_ = 0;
  std::array<Step, 5> steps_{};
};

/// The stride of an activation's parameter, which may be one value for all channels.
inline Index stride_of(std::span<const float> parameter) { return parameter.size() > 1 ? 1 : 0; }

/// The terms of a layer's epilogue that are fixed for each channel.
class ChannelTerms {
 public:
  /// It copies `scale`. The activation's parameters must outlive it.
  ChannelTerms(const LayerProblem& problem, const View<const float>& scale) {
    const Shape& shape = problem.output.shape();
    for (const std::size_t i : {0U, 1U}) {
      const std::span<const float> parameter = problem.activation.by_channel[i];
      if (!parameter.empty())
        views_[i] = {parameter.data(), varying_along(1, shape, stride_of(parameter))};
    }
    if (scale.absent()) return;
    factors_ = FloatBuffer(scale.shape()[0]);
    for (Index i = 0; i < factors_.size(); ++i) factors_.data()[i] = scale(i);
    views_[2] = {factors_.data(), varying_along(1, shape)};
  }

  /// Any term of a call, broadcast to the planned output if it is one of these. Null if absent.
  [[nodiscard]] const View<const float>* view(Term term, const LayerCall& call) const {
    if (term == addend_term) return call.addend;
    if (term == residual_term) return call.residual;
    return term < first_term || views_[term - first_term].absent() ? nullptr
                                                                   : &views_[term - first_term];
  }
  [[nodiscard]] const float* data(Term term, const LayerData& data) const {
    return term == addend_term     ? data.addend
           : term == residual_term ? data.residual
                                   : views_[term - first_term].data();
  }
  [[nodiscard]] StepList steps(const Isa& isa, const Activation& activation,
                               const LayerCall& call) const {
    TermSet has{};
    for (std::size_t term = 0; term < term_count; ++term)
      has[term] = view(static_cast<Term>(term), call) != nullptr;
    return {isa, activation, has};
  }

 private:
  FloatBuffer factors_;
  View<const float> views_[3];  // From `first_term` on.
};

/// Applies a layer's input activation to values from `channel` on. Their channels are
/// either the rows of the plane or its lanes.
inline void activate_input(const Isa& isa, const Activation& activation, Index channel,
                           bool rows_are_channels, Extent extent, Plane<const float> from,
                           Plane<float> to) {
  const auto parameter = [&](std::span<const float> all) -> Plane<const float> {
    const Index stride = stride_of(all);
    return {all.data() + channel * stride, rows_are_channels ? stride : 0,
            rows_are_channels || stride == 0};
  };
  isa.activation(activation.kind)({extent, from, parameter(activation.by_channel[0]),
                                   parameter(activation.by_channel[1]), to, activation.first,
                                   activation.second});
}

}
