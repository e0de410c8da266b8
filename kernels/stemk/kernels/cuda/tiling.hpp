// How the tensor-core kernel cuts a product into blocks.
#pragma once

#include <array>
#include <numeric>

#include "stemk/kernels/cuda/cheapest.hpp"
#include "stemk/kernels/cuda/device/hopper.hpp"
#include "stemk/kernels/cuda/lowering.hpp"

namespace stemk::inline STEMK_ABI::cuda {

struct Tiling {
  int columns;
  int warpgroups;
  int slices;  ///< Of the reduction.
};

/// Calls `visit(tiling)` for each that makes sense for this size.
template <class Visit>
void for_each_tiling(const GemmSize& size, Visit visit) {
  for (const int columns : {16, 32, 48, 64, 96, 128}) {
    for (int warpgroups = 1; warpgroups <= TileWidth{columns}.most_warpgroups(); ++warpgroups) {
      for (const int slices : {1, 2, 3, 4, 6, 8}) {
        if (slices <= size.chunks) visit(Tiling{columns, warpgroups, slices});
      }
    }
    if (columns >= size.columns) break;
  }
}

/// The counts of which a launch's time is a weighted sum.
inline std::array<double, 11> cost_terms(const GemmSize& size, const Tiling& tiling,
                                         int multiprocessors) {
  const Index blocks = size.groups *
                       ceil_div(size.rows, Index{tiling.warpgroups} * warpgroup_rows) *
                       ceil_div(size.columns, tiling.columns) * tiling.slices;
  const int resident = TileWidth{tiling.columns}.resident_warpgroups() / tiling.warpgroups;
  // A cluster must lie within one group of 16 or 18 multiprocessors, so larger ones leave some
  // idle.
  const bool packs = tiling.slices <= 2;
  const int usable = packs ? multiprocessors : multiprocessors * 10 / 11;
  const int at_once = usable * (16 * resident / tiling.slices * tiling.slices) / 16;
  const Index rounds = ceil_div(blocks, std::max(at_once, 1));
  const Index busiest = std::max(ceil_div(blocks, usable), (rounds - 1) * resident + 1);

  const auto real = [](Index count) { return static_cast<double>(count); };
  const double waves = real(rounds);
  const double chunks = real(ceil_div(size.chunks, tiling.slices));
  const double columns = tiling.columns;
  const double warpgroups = real(busiest * tiling.warpgroups);
  return {1,
          // Latency, once for each wave of blocks.
          waves, waves * chunks, waves * columns,
          // The work of the busiest multiprocessor.
          warpgroups, warpgroups * chunks, warpgroups * chunks * columns,
          tiling.slices > 1 ? warpgroups : 0,
          // Traffic: inputs, weights and outputs.
          real(blocks * tiling.warpgroups) * chunks, real(blocks) * chunks * columns,
          real(size.groups) * real(size.rows) * real(size.columns)};
}

inline double estimated_microseconds(const GemmSize& size, const Tiling& tiling,
                                     int multiprocessors) {
  // From bench/fit_gpu_costs.py on an H100, but for the constant, which is from an H200.
  constexpr std::array<double, 11> weights{0.7,     0.833, 0.384,    0.0174,   0.209,  0.00694,
                                           0.00162, 0.53,  0.000343, 1.01e-05, 8.5e-07};
  const auto terms = cost_terms(size, tiling, multiprocessors);
  return std::inner_product(terms.begin(), terms.end(), weights.begin(), 0.0);
}

inline Tiling best_tiling(const GemmSize& size, int multiprocessors) {
  Cheapest<Tiling> best;
  for_each_tiling(size, [&](const Tiling& tiling) {
    best.offer(tiling, estimated_microseconds(size, tiling, multiprocessors));
  });
  return best.choice;
}

inline void choose_store_order(ImplicitGemm& gemm, const Tiling& tiling) {
  const auto stride = [&](int axis) { return magnitude(gemm.strides[output_term][axis]); };
  int nearest = 0;
  while (nearest + 1 < gemm.rank && gemm.axes[nearest].outputs == 1) ++nearest;
  const bool channels_first = stride(nearest) < stride(channel_of_group);
  const int halves = gemm.epilogue.gated ? 2 : 1;
  const int outputs = tiling.columns / halves;
  const int phases =
      gemm.axes[0].phases.value * gemm.axes[1].phases.value * gemm.axes[2].phases.value;
  // Where channels are contiguous, neighbouring threads must at least fill a sector.
  const auto channels_for = [&](Index length) {
    return std::max(ceil_div(outputs, phases * length), Index{channels_first ? 1 : 8});
  };
  // Longer strips cost less for each output, if they are fewer and still leave no thread idle.
  Index length = strip_length;
  while (length < longest_strip && channels_for(2 * length) < channels_for(length) &&
         channels_for(2 * length) * phases * warpgroup_rows >=
             Index{tiling.slices} * warpgroup_threads)
    length *= 2;
  const Index channels = channels_for(length);
  const int strips = counted(std::min<Index>(channels * phases, outputs));
  gemm.order = {
      strips,
      divisor(channels_first ? std::gcd(gemm.axes[nearest].phases.value, strips) : strips),
      strips * halves,
      {}};
  for (int term = 0; term < term_count; ++term)
    gemm.order.steps[term] = channels * gemm.strides[term][channel_of_group];
  gemm.form.stores_along_rows = channels_first;
  gemm.form.strip = counted(length);
}

/// Completes the kernel's arguments.
inline Grid cut_into_tiles(ImplicitGemm& gemm, Index groups, const Tiling& tiling, int parts) {
  const TileWidth width{tiling.columns};
  choose_store_order(gemm, tiling);
  gemm.form.is_sliced = tiling.slices > 1;
  gemm.tile_rows = tiling.warpgroups * warpgroup_rows;
  gemm.tile_columns = tiling.columns;
  const Index column_tiles = ceil_div(gemm.columns, tiling.columns);
  gemm.slices = divisor(tiling.slices);
  gemm.band = divisor(even_piece(column_tiles, 16));
  gemm.row_tiles = divisor(ceil_div(gemm.rows, gemm.tile_rows));
  gemm.bands = divisor(ceil_div(column_tiles, gemm.band.value));

  // The ring takes what the blocks that share a multiprocessor leave, short of the first-level
  // cache, through which the inputs come.
  constexpr int shared_floats = 160 * 1024 / 4;
  const int stage = parts * tiling.columns * chunk_depth;
  const int room = shared_floats / (width.resident_warpgroups() / tiling.warpgroups) / stage;
  gemm.stages = std::min(std::clamp(room, 3, 4), counted(ceil_div(gemm.chunks, tiling.slices)));
  gemm.places_offset = std::max(gemm.stages * stage, tiling.warpgroups * width.cell_count());
  const std::size_t bytes = to_size(gemm.places_offset) * sizeof(float) +
                            to_size(gemm.tile_rows + tiling.columns) * sizeof(Place) +
                            to_size(gemm.stages) * 2 * sizeof(std::uint64_t);
  return {groups * gemm.row_tiles.value * gemm.band.value * gemm.bands.value * tiling.slices,
          tiling.warpgroups * warpgroup_threads, tiling.slices, static_cast<int>(bytes)};
}

}
