// Estimates of rounding error, which decide how long a sum may run and which fast schemes keep
// the numerical contract.
//
// An addition errs in proportion to the sum so far. Terms of mixed signs keep that sum near the
// output's level. Weights that lean to one sign do not: on input that is alike in all channels the
// sum grows with every term, and its error remains when another tap cancels it.
#pragma once

#include "stemk/core/half.hpp"
#include "stemk/kernels/cpu/conv/schemes.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// What the planner needs to know of a layer's weights.
///
/// A DC gain here is `sum(w)^2 / sum(w^2)`, for the filter where that is largest. It is about 1 for
/// zero-mean weights, and `n` for `n` equal ones.
struct WeightStatistics {
  bool finite = true;
  bool near_overflow = false;  ///< A transform of them might not be finite.
  /// Some filter is all but constant, as in a mean or a fixed transform. Equal terms all round the
  /// same way, so their errors add up and do not average out.
  bool constant = false;
  bool fit_fp16 = true;  ///< Whether that type holds each of them exactly.
  bool fit_bf16 = true;
  double filter_gain = 0;
  double tap_gain = 0;  ///< With each tap's channels summed and squared by themselves.

  WeightStatistics(const Geometry& geometry, const LayerWeights& constants) {
    const WeightReader weights{geometry, constants};
    const Index channels = geometry.problem.in_per_group();
    for (Index out = 0; out < geometry.problem.out_channels && channels > 0; out += together)
      add_filters(geometry, weights, out);
    const auto nears = [](double gain, Index most) {
      return most >= 12 && gain > 0.9 * real(most);
    };
    constant = nears(tap_gain, channels) || nears(filter_gain, geometry.reduction());
  }

 private:
  /// Filters whose sums are taken side by side, so that no addition waits for the one before.
  static constexpr int together = 4;

  void add_filters(const Geometry& geometry, const WeightReader& weights, Index first) {
    const Index stride = weights.channel_stride();
    const Index channels = geometry.problem.in_per_group();
    const float* filters[together];
    for (int i = 0; i < together; ++i)
      filters[i] = weights.filter(std::min(first + i, geometry.problem.out_channels - 1));
    double totals[together] = {};
    double squared_taps[together] = {};
    double energies[together] = {};
    Coord tap{};
    do {
      const Index offset = weights.tap_offset(tap);
      double sums[together] = {};
      for (Index in = 0; in < channels; ++in) {
        STEMK_UNROLL
        for (int i = 0; i < together; ++i) {
          const double weight = filters[i][offset + in * stride];
          sums[i] += weight;
          energies[i] += weight * weight;
        }
      }
      for (int i = 0; i < together; ++i) {
        totals[i] += sums[i];
        squared_taps[i] += sums[i] * sums[i];
        for (Index in = 0; in < channels && (fit_fp16 || fit_bf16); ++in) {
          const float weight = filters[i][offset + in * stride];
          fit_fp16 = fit_fp16 && fits_in<Float16>(weight);
          fit_bf16 = fit_bf16 && fits_in<BFloat16>(weight);
        }
      }
    } while (next_place(tap, geometry.kernel));

    for (int i = 0; i < together; ++i) {
      // No sum of squared floats overflows a double, so this one tells of each weight.
      const auto size = std::bit_cast<std::uint64_t>(energies[i]);
      finite = finite && size < std::bit_cast<std::uint64_t>(0x1p1000);
      near_overflow = near_overflow || size > std::bit_cast<std::uint64_t>(0x1p200);
      if (size == 0) continue;
      // Each phase of a transposed layer sums only its own share of the taps.
      filter_gain =
          std::max(filter_gain, totals[i] * totals[i] / energies[i] / real(geometry.phase_count));
      tap_gain = std::max(tap_gain, squared_taps[i] / energies[i]);
    }
  }
};

/// The `Product::sum_block` for plain multiply-adds: a sum of 512 equal terms can lose 7e-6. Blocks
/// grow with the reduction, since their own sums are added in turn.
inline Index direct_sum_block(const Geometry& geometry, const WeightStatistics& weights) {
  if (std::max(weights.filter_gain, weights.tap_gain) <= 48) return depth_block;
  const Index terms = geometry.reduction();
  return terms <= 2048 ? 64 : terms <= 4096 ? 128 : 256;
}

/// The longest `Product::sum_block` with which a fast scheme keeps the contract, or 0 if there is
/// none.
///
/// The hardest ordinary input is a tone, alike in all channels, that a filter rejects. The factors
/// are fitted to the errors on such tones, which algorithm_test.cpp measures.
inline Index fast_sum_block(const FastSizes& sizes, const WeightStatistics& weights) {
  if (weights.constant || weights.near_overflow) return 0;
  constexpr double budget = 4.2e-6;  // The contract's 5e-6, less the scatter round the fit.
  constexpr double variance_a_step = 5e-16;
  // How much the transforms along one axis multiply the error's variance.
  const auto growth = [](const Scheme& scheme) {
    constexpr double by_points[] = {1, 2.5, 5, 14, 25};
    if (scheme.is_fourier()) return 4.0;
    return scheme.transforms() ? by_points[scheme.points() - fewest_points] * (scheme.taps + 1) : 1;
  };
  const bool both_axes = sizes.y().transforms() && sizes.x().transforms();
  const double step_variance =
      variance_a_step * growth(sizes.y()) * growth(sizes.x()) * (both_axes ? 0.4 : 1);
  // A scheme sums over the pieces of a long kernel as well as over the channels.
  const double gain =
      std::max({1.0, weights.tap_gain, weights.filter_gain / (sizes.y().taps * sizes.x().taps)});
  for (Index block = 256; block >= 32; block /= 2) {
    const double steps = real(even_piece(sizes.depth, block));
    const double blocks = real(ceil_div(sizes.depth, block));
    // Each is the error within blocks, between them, and in the transforms themselves.
    const double mixed_signs = steps + blocks + 16;
    const double one_sign = (both_axes ? 0.8 : 0.4) * (gain - 1) * (steps / blocks + blocks + 6);
    if (step_variance * (mixed_signs + one_sign) <= budget * budget) return block;
  }
  return 0;
}

}
