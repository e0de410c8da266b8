// The operand format and the tiles of a direct convolution.
#pragma once

#include "stemk/kernels/cpu/tiled/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// How much longer `lanes` lanes take than their share of full register tiles would.
inline double lane_waste(const Isa& isa, Index lanes) {
  const Index rest = round_up(lanes % isa.panel, isa.width);
  const double narrow_tile = rest == isa.width ? 1.2 : 1;  // Too few sums to hide the latency.
  return (real(lanes - lanes % isa.panel) + real(rest) * narrow_tile) / real(lanes);
}

/// The best format for fp32 weights.
inline Format plain_format(Lanes lanes, const Geometry& geometry, const Isa& isa) {
  const LayerProblem& problem = geometry.problem;
  if (lanes == Lanes::Positions || geometry.phase_count > 1 || volume(geometry.planned) < 32)
    return Format::Fp32;
  // Sums must be long enough to repay adding up their lanes.
  const auto suits = [&](Format format, Index most_filters) {
    const Index floats = floats_a_step(format, isa.width);
    return isa.kernels.has(format) && problem.out_per_group() <= most_filters &&
           problem.in_per_group() % floats == 0 && geometry.reduction() >= 4 * floats;
  };
  if (suits(Format::Fp32Vectors, std::min<Index>(3, isa.width / 2 - 1))) return Format::Fp32Vectors;
  return suits(Format::Fp32Pairs, isa.width * 3 / 2) ? Format::Fp32Pairs : Format::Fp32;
}

/// The steps of a product for so many input channels.
inline Index steps_for(Index channels, Format format, const Isa& isa) {
  return is_integer(format) ? Blocks{isa.quantiser(format), channels}.words()
                            : channels / floats_a_step(format, isa.width);
}

/// Short lines leave lanes empty, and thin ones cost more to begin than to compute.
inline bool joins_lines(const Geometry& geometry, const Isa& isa) {
  const Index halo = geometry.axes[x_axis].last_offset() / geometry.axes[x_axis].step();
  const Index length = geometry.planned[x_axis];
  const bool thin = geometry.problem.out_per_group() <= 2 && length < 32 * isa.panel;
  return halo > 0 && halo <= length && geometry.planned[y_axis] > 1 &&
         (thin || lane_waste(isa, length) > 1.05 + real(halo) / real(length));
}

/// With few input channels, each tap's sum costs more to begin than to compute. Unfolding makes one
/// sum of them all, and pays where many filters share the larger copy.
inline bool unfolds(Lanes lanes, const Geometry& geometry) {
  const LayerProblem& problem = geometry.problem;
  const Axis& x = geometry.axes[x_axis];
  if (geometry.phase_count > 1 || geometry.taps() == 1 || problem.activates_input()) return false;
  // Along channels, a line of taps is one sum already, and more channels are slow to take apart.
  if (lanes == Lanes::Channels) {
    return x.kernel > 1 && x.kernel < geometry.taps() && geometry.taps() <= most_short_steps &&
           problem.in_per_group() == 1 && problem.groups <= 2 && problem.out_per_group() >= 16;
  }
  const bool is_one_sum =
      problem.in_channels() == 1 && x.step() == 1 && x.kernel == geometry.taps();
  return problem.groups == 1 && !is_one_sum && geometry.reduction() <= 160 &&
         problem.in_channels() <= 4 && 8 * problem.in_channels() <= problem.out_channels;
}

/// Wide dilations and small images leave much of the work in padding. Skipping that costs a product
/// for each tap, and a pass over its sums.
inline bool skips_padding(const Geometry& geometry) {
  if (geometry.taps() == 1) return false;
  const double steps = real(geometry.problem.in_per_group());
  const double filters = real(std::max<Index>(geometry.problem.out_per_group(), 8));
  const double rows = real(volume(geometry.planned));
  // In multiply-adds. One row takes as long as two.
  const double skipping =
      4000 + std::max(rows * geometry.unpadded_share(), 2.0) * (steps + 8) * filters;
  return skipping < 0.85 * rows * steps * filters;
}

/// With lanes along positions, whether a tile that needs no padding is best read where it lies.
inline bool reads_positions_in_place(const Geometry& geometry, const TileRules& rules,
                                     const Machine& machine) {
  const LayerProblem& problem = geometry.problem;
  // Rows a multiple of 4 KiB apart share a few sets of the first cache level, and each tap would
  // miss.
  const Index sets = 1024 / std::gcd(problem.input.strides()[1] % 1024, Index{1024});
  const bool crowded = problem.in_per_group() > 8 * sets;
  if (rules.joins_lines || rules.unfolds || (crowded && geometry.taps() > 1)) return false;
  // Staging repays its copy where many strips of weights pass over a large tile.
  // It also aligns the rows, without which a narrow register tile reads twice the cache lines.
  const bool straddles = machine.isa.is_narrow() && problem.input.strides()[1] % line_floats != 0;
  return problem.out_per_group() <= (geometry.taps() > 1 || crowded || straddles ? 32 : 192) ||
         problem.input.elements() <= machine.caches.second / 4;
}

inline Tiling tile_positions(const Geometry& geometry, const Machine& machine, int threads) {
  const LayerProblem& problem = geometry.problem;
  const Isa& isa = machine.isa;
  const Index cache = machine.caches.second;
  TileRules rules{Lanes::Positions};
  rules.multiple = isa.panel;
  rules.unfolds = unfolds(Lanes::Positions, geometry);
  rules.joins_lines = !rules.unfolds && joins_lines(geometry, isa);
  const Index least_block =
      std::min<Index>(problem.out_per_group(), ceil_div(isa.rows, geometry.phase_count));
  // Threads that write parts of the same rows prefetch each other's cache lines. So where the
  // output is the larger side, they share out its channels and not its positions.
  const bool by_filters =
      problem.out_channels >= std::max(problem.in_channels(), 4 * isa.rows * threads);
  const Index share = threads > 1 && problem.groups == 1 && !by_filters
                          ? ceil_div(volume(geometry.planned), threads)
                          : index_limit;
  // A long line is enough. Beyond it, a tile would take a few channels from each of many batch
  // items.
  const bool by_item = geometry.axes[y_axis].source == 0 && geometry.planned[x_axis] >= 256;
  // A few filters use each input so briefly that fetching it is what takes the time. They go
  // through many channels in slices, which the cache can hold with longer rows.
  const bool is_sliced = isa.is_narrow() && problem.in_per_group() > 2 * short_depth(isa) &&
                         problem.out_per_group() * geometry.phase_count <= most_tile_rows &&
                         geometry.axes[x_axis].step() == 1 && !problem.channels_last &&
                         reads_positions_in_place(geometry, rules, machine);
  const Index inputs = problem.in_per_group() / (is_sliced ? 4 : 1);
  const Coord tile =
      largest_tile(geometry, rules, 4 * isa.panel,
                   std::min({cache / 32, share, by_item ? geometry.planned[x_axis] : share}),
                   [&](const Coord& t) {
                     return input_layout(geometry, rules, t, inputs, isa).size <= cache / 3 &&
                            output_layout(geometry, rules, t, least_block).size <= cache / 3;
                   });
  Index most = cache / 8 / output_layout(geometry, rules, tile, 1).size;
  if (problem.groups > 1) {
    const Index group_size = input_layout(geometry, rules, tile, problem.in_per_group(), isa).size;
    most = std::min(most, std::max<Index>(1, cache / 16 / group_size) * problem.out_per_group());
  }
  if (is_sliced) rules.sum_block = short_depth(isa);
  return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, least_block, threads),
                     isa);
}

/// Nothing prefetches the first block's weights, so with few positions the blocks are small.
inline Index largest_cold_block(Index steps, Index granule, const Geometry& geometry,
                                const Machine& machine) {
  if (volume(geometry.planned) > 384 ||
      !repays_prefetching(real(geometry.weights()), geometry.multiply_adds(), machine))
    return index_limit;
  const Index filters = machine.caches.second / 8 / std::max<Index>(steps, 1);
  return std::max(round_up(filters / geometry.phase_count, granule), 2 * granule);
}

inline Tiling tile_channels(Format format, const Geometry& geometry, const Machine& machine,
                            int threads) {
  const LayerProblem& problem = geometry.problem;
  const Isa& isa = machine.isa;
  const Index cache = machine.caches.second;
  TileRules rules{Lanes::Channels};
  rules.multiple = problem.out_per_group() < isa.panel ? most_tile_rows : isa.rows;
  const Index phases = geometry.phase_count;
  rules.format = format;
  rules.unfolds = unfolds(Lanes::Channels, geometry);
  rules.skips_padding = !rules.unfolds && skips_padding(geometry);
  Index steps = geometry.reduction();
  Index panel = isa.panel;
  if (format == Format::Fp32)
    panel =
        std::max(panel, isa.panel_for(problem.out_per_group() * phases, volume(geometry.planned)));
  if (is_integer(format)) {
    steps /= isa.quantiser(format).kind.values;
    panel = isa.quantiser(format).panel();
    rules.multiple = isa.quantiser(format).kind.rows;
    rules.sum_block = Quantiser::most_words;
  }
  const Index reduction = std::clamp<Index>(steps, 64, depth_block);
  const Index granule = panel / std::gcd(panel, problem.groups == 1 ? phases : 1);
  // Each block reads the input again, which integer products are too quick to hide.
  const Index largest =
      is_integer(format) ? index_limit : largest_cold_block(steps, granule, geometry, machine);
  const Index most = std::clamp(cache / 2 / reduction / phases, granule, largest);
  const Index widest = std::min(most, problem.out_channels);
  const Index inputs = ceil_div(widest, problem.out_per_group()) * problem.in_per_group();
  // Weights that do not stay in the cache need a larger tile to repay fetching them.
  const bool heavy = problem.out_channels * problem.in_per_group() * geometry.taps() > cache / 2;
  const Index share =
      threads > 1 && !heavy ? ceil_div(volume(geometry.planned), threads) : index_limit;
  const Coord tile = largest_tile(geometry, rules, Index{4} * isa.rows,
                                  std::min<Index>(share, heavy ? 384 : 1536), [&](const Coord& t) {
                                    return input_layout(geometry, rules, t, inputs, isa).size +
                                               output_layout(geometry, rules, t, widest).size <=
                                           (heavy ? 4 * cache : cache / 2);
                                  });
  return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, granule, threads),
                     isa);
}

}
