// Compares a provider's outputs with the definition: all of them in a probe, and a few in a run.
#pragma once

#include "stemk/core/finite.hpp"
#include "stemk/core/function_ref.hpp"
#include "stemk/core/reference.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Values in [-1, 1) that use all 24 bits, so that narrower arithmetic shows.
inline void fill_with_noise(float* data, Index count, std::uint32_t seed) {
  for (Index i = 0; i < count; ++i) {
    seed = seed * 1664525U + 1013904223U;
    data[i] = static_cast<float>(seed >> 7) * 0x1p-24F - 1;
  }
}

enum class Coverage { Sample, Everything };

/// Checks a dense result against `exact(place)`, and throws if it is wrong. Returns false if the
/// data proves nothing: it is silent, near overflow, or not finite.
inline bool check_outputs(const View<float>& result, Coverage coverage, Index reduction,
                          Precision precision, std::initializer_list<View<const float>> operands,
                          FunctionRef<ExactSum(const Shape&)> exact) {
  // The caller's data may lose the most that any order of fp32 additions can, which is the second
  // term. A probe's noise does not.
  const double rounding =
      5e-6 + (coverage == Coverage::Sample ? static_cast<double>(reduction) * 6e-8 : 0);
  const double tolerance = rounding + (precision == Precision::int8      ? 1e-1
                                       : precision == Precision::reduced ? 1e-2
                                                                         : 0);
  const Index size = result.layout().elements();
  const Index count = coverage == Coverage::Sample ? std::min<Index>(size, 24) : size;
  bool proven = false;
  for (Index i = 0; i < count; ++i) {
    // A sample has the first and last outputs. The rest are spaced by the golden ratio, so that
    // they do not all fall in one row or column.
    const double fraction = std::fmod(static_cast<double>(i) * 0.6180339887498949, 1.0);
    const Index number = count == size ? i
                         : i == 1 ? size - 1
                                  : static_cast<Index>(fraction * static_cast<double>(size - 1));
    const Shape place = unravel(number, result.shape());
    const ExactSum sum = exact(place);
    const float value = element(result, place);
    if (!is_finite(static_cast<float>(4 * sum.magnitude))) return false;
    proven = proven || sum.has_signal;
    if (is_finite(value) && std::abs(value - sum.value) <= tolerance * sum.magnitude + 1e-30)
      continue;
    if (!std::all_of(operands.begin(), operands.end(),
                     [](const auto& view) { return all_finite(view); }))
      return false;
    fail(ErrorCode::ProviderFailed, "output ", place, " of ", result.shape(), " is ", double{value},
         ", expected ", sum.value);
  }
  return proven;
}

inline bool check_outputs(const GemmCall& call, Coverage coverage) {
  return check_outputs(
      call.c, coverage, call.k, call.options.precision, {call.a, call.b},
      [&](const Shape& place) { return exact_product(call, place[0], place[1], place[2]); });
}

inline bool check_outputs(const LayerProblem& problem, const LayerWeights& weights,
                          const LayerCall& call, Coverage coverage) {
  return check_outputs(call.output, coverage, problem.in_per_group() * problem.taps(),
                       problem.precision, {call.input}, [&](const Shape& place) {
                         return exact_output(problem, weights, call.input, place);
                       });
}

}
