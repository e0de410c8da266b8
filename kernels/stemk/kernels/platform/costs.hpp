// What the planner's estimates count, and the cycles that each unit takes.
#pragma once

#include <array>

#include "stemk/core/index.hpp"

namespace stemk::inline STEMK_ABI::cpu {

enum Unit : std::size_t {
  // Cycles that follow from the core's rates. Their costs correct for what that leaves out.
  kernel_cycles,          ///< Of the register tiles' inner loops.
  split_load_cycles,      ///< Of their loads that straddle cache lines.
  far_lanes_cycles,       ///< To load lanes that the first cache level cannot hold.
  far_panel_cycles,       ///< Likewise, if they are packed.
  last_cache_cycles,      ///< To move data that the second level cannot hold.
  memory_cycles,          ///< To move data that no cache can hold.
  far_transposed_cycles,  ///< What a change of layout adds to those two.
  far_weights_cycles,     ///< To fetch weights from beyond the second level, with prefetching.
  cold_weights_cycles,    ///< Likewise, without.
  stalled_cycles,         ///< By which fetching weights outlasts the arithmetic.
  spilled_cycles,         ///< To move the planes of a tile that outgrows the second level.
  // Vectors of the core's own width.
  written_vectors,     ///< Of sums.
  copied_vectors,      ///< To or from a tile in scratch.
  transposed_vectors,  ///< Likewise.
  quad_vectors,        ///< Likewise, where rows are too short for the widest blocks.
  winograd_vectors,    ///< That a transform reads or writes.
  fourier_vectors,
  depthwise_products,
  depthwise_loads,
  depthwise_results,
  square_products,
  square_loads,
  // Scalar work.
  register_tiles,
  tap_runs,
  kernel_calls,
  task_starts,
  copied_boxes,
  copied_planes,
  copied_floats,  ///< One at a time.
  edge_floats,    ///< At the padded ends of lines.
  transform_calls,
  depthwise_runs,
  partial_lines,  ///< Cache lines of which a copy takes only some channels.
  unit_count
};

/// Cycles of overlap-save's parts, fitted to timings with 8 and 16 lanes on a Zen 5.
struct LongFftCosts {
  double task = 250;
  double transform = 44;
  // For each vector.
  double level = 0.73;
  double product = 1.24;
  // For each float. The arrays add to that for each cache level that the data outgrows.
  double far_frame[2] = {0.09, 0.13};
  double far_spectra[3] = {0.07, 0.08, 0.4};
  double plain_copy = 0.36;
  double woven_copy = 0.5;
  double scalar_copy = 1.1;
};

/// What products of integers take beyond their arithmetic, in cycles, from timings on a Zen 3.
struct IntegerCosts {
  /// A step's time over its floor. It needs nearly all of a core's issue slots, so it suffers more
  /// than fp32 from the core's other thread.
  double crowding = 1.3;
  double block = 100;  ///< To quantise one, apart from its vectors.
  double vector = 6;
  double scaled_sum = 3;  ///< To turn a vector of sums into floats.
};

/// To add up the lanes of a vector of sums, from timings on a Zen 3.
constexpr double folding_cycles = 4;

/// A larger error is worth only a clear gain in speed, and so is much more memory.
constexpr double least_gain = 1.1;

/// An amount of each unit.
using Work = std::array<double, unit_count>;

/// Cycles for each unit, as bench/fit_cpu_costs.py finds them on a Zen 5.
constexpr Work fitted_costs() {
  return {1,    0.726, 0.103, 1.18, 0.261, 0.411, 0.228, 0.171, 0.485, 0.342, 0.325,
          0,    4.09,  4.19,  5.06, 3.17,  4.09,  0,     0.779, 2.2,   0.32,  0.74,
          24.4, 2.68,  6.78,  65.6, 76.6,  13.7,  0.808, 1.12,  33.3,  9.69,  0.788};
}

/// The same on a Zen 3, for the kernels of AVX2.
constexpr Work avx2_costs() {
  return {1,    0.351, 0.00241, 0,    0.364, 0.825, 0.18,  0.307, 0.325, 0.289, 0.151,
          0,    2.92,  3.02,    2.65, 2.75,  3.87,  0.259, 0.493, 2.34,  0.516, 0.713,
          19.7, 2.13,  28.7,    89.1, 94.7,  11.6,  0.316, 1.8,   37.2,  3.82,  0.84};
}

/// WebAssembly cannot prefetch. The hardware still follows a packed panel, but not scattered rows.
constexpr Work costs_without_prefetch() {
  Work costs = fitted_costs();
  costs[far_lanes_cycles] = 0.9;
  costs[far_panel_cycles] = 0.2;
  return costs;
}

}
