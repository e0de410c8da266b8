// How the direct kernel shares out a layer among its threads.
#pragma once

#include <array>
#include <functional>
#include <numeric>

#include "stemk/kernels/cuda/cheapest.hpp"
#include "stemk/kernels/cuda/destination.hpp"

namespace stemk::inline STEMK_ABI::cuda {

struct Division {
  int strip;    ///< The outputs of a thread.
  int batch;    ///< The terms of their reduction that it loads at once.
  int sharers;  ///< The threads of a warp that share that reduction.
};

/// What the choice of a division depends on.
struct DirectSize {
  DirectSize(const LayerProblem& problem, const Layout& output)
      : rank(problem.spatial_rank()), channels(problem.in_per_group()) {
    const Shape& shape = output.shape();
    strip_axis =
        static_cast<int>(std::max_element(shape.begin() + 2, shape.end()) - shape.begin()) - 2;
    length = shape[2 + strip_axis];
    lines = capped_product(output.elements() / std::max<Index>(length * shape[1], 1),
                           problem.out_channels);
    for (int i = 0; i < rank; ++i) terms = capped_product(terms, taps_on(problem, i));
    taps = taps_on(problem, strip_axis);
    terms = capped_product(terms, channels);
    is_channels_last = problem.channels_last;
    group_outputs = problem.out_per_group();
    stride = problem.transposed() ? 1 : problem.axis(rank - 1).stride;
    floats = problem.input.elements() + output.elements() +
             capped_product(problem.out_channels, channels * problem.taps());
    period = problem.transposed() ? problem.axis(strip_axis).stride : 1;
  }

  /// Between the taps that reach one output.
  static Index tap_step(const LayerProblem& problem, int i) {
    const AxisGeometry& axis = problem.axis(i);
    return problem.transposed() ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
  }

  static Index taps_on(const LayerProblem& problem, int i) {
    return ceil_div(problem.axis(i).kernel, tap_step(problem, i));
  }

  /// Neighbouring threads share a filter, unless they have neighbouring channels and short filters.
  [[nodiscard]] bool interleaves_filters() const { return is_channels_last && channels < 8; }
  [[nodiscard]] bool batches_channels() const { return channels > taps; }
  /// The terms that lie along the axis of the batches.
  [[nodiscard]] Index batched() const { return std::max(channels, taps); }
  [[nodiscard]] Index batches(const Division& division) const {
    return terms / batched() * ceil_div(batched(), division.batch);
  }
  /// Between the outputs of a strip.
  [[nodiscard]] Index pitch(const Division& division) const {
    return round_up(strip_pitch(length, division.strip), period);
  }
  [[nodiscard]] Index threads(const Division& division) const {
    return capped_product(lines, std::min(pitch(division), length) * division.sharers);
  }

  int rank;
  int strip_axis;
  Index length;     ///< Of the output along that axis,
  Index lines;      ///< and how many such lines it has.
  Index period;     ///< Outputs this far apart meet the same taps.
  Index channels;   ///< Of one output's reduction,
  Index taps;       ///< its taps along that axis,
  Index terms = 1;  ///< and all its terms.
  bool is_channels_last;
  Index group_outputs;
  Index stride;  ///< Between the inputs of neighbouring outputs.
  Index floats;  ///< That the layer reads and writes.
};

/// Calls `visit(division)` for each that makes sense for this size.
template <class Visit>
void for_each_division(const DirectSize& size, Visit visit) {
  for (const int strip : {1, 2, 4, 8}) {
    if (strip > size.length) break;
    for (const int batch : {1, 2, 3, 4, 8, 16}) {
      if (strip * batch > 32) break;
      for (int sharers = 1; sharers <= 32; sharers *= 2) {
        const Division division{strip, batch, sharers};
        if (sharers < 2 * size.batches(division)) visit(division);
      }
      if (batch >= size.batched()) break;
    }
  }
}

/// About how many cache lines a warp touches in one load of inputs, and in one of weights.
inline std::array<Index, 2> lines_in_a_load(const DirectSize& size, const Division& division) {
  const Index sharers = division.sharers;
  const Index outputs = 32 / sharers;
  if (size.is_channels_last) {
    return {ceil_div(ceil_div(outputs, size.group_outputs) * size.channels, 32) *
                (size.batches_channels() ? 1 : sharers),
            size.interleaves_filters() ? sharers : std::min(outputs, size.group_outputs)};
  }
  return {ceil_div(outputs * size.stride, 32) * (size.channels > 1 ? sharers : 1),
          size.rank == 1 ? ceil_div(outputs, size.pitch(division)) : 1};
}

/// The counts of which a launch's time is a weighted sum.
inline std::array<double, 10> cost_terms(const DirectSize& size, const Division& division) {
  const auto real = [](Index count) { return static_cast<double>(count); };
  const double rounds = real(ceil_div(size.batches(division), division.sharers));
  const double threads = real(size.threads(division));
  const double strip = division.strip;
  const double weights = threads * rounds * division.batch;
  const auto [input_lines, weight_lines] = lines_in_a_load(size, division);
  return {1,
          // One thread's latency.
          rounds, rounds * division.batch * strip,
          rounds * division.batch * strip * real(input_lines),
          strip * std::countr_zero(to_size(division.sharers)),
          // The instructions of all.
          threads * size.rank, weights * strip,
          // Traffic, in the first cache level and in memory.
          weights * strip * real(input_lines), weights * real(weight_lines), real(size.floats)};
}

inline double estimated_microseconds(const DirectSize& size, const Division& division) {
  // Fitted to timings on an H200. bench/fit_gpu_costs.py fits them again.
  constexpr std::array<double, 10> weights{0.855,    0.214,    0.00258, 0.0005, 0.00362,
                                           4.94e-06, 4.98e-07, 8e-10,   4e-09,  6.07e-07};
  const auto terms = cost_terms(size, division);
  return std::inner_product(terms.begin(), terms.end(), weights.begin(), 0.0);
}

inline Division best_division(const DirectSize& size) {
  Cheapest<Division> best;
  for_each_division(size, [&](const Division& division) {
    best.offer(division, estimated_microseconds(size, division));
  });
  return best.choice;
}

/// `best_division`, unless a test or a benchmark chooses for itself.
using Divider = std::function<Division(const DirectSize&)>;

}
