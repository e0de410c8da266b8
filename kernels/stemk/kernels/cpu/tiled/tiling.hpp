// How a layer is cut into tasks: tiles of positions, and blocks of output channels.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/tiled/window.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// What the lanes of a vector hold. That is the innermost axis of a tile in scratch, whatever the
/// order of the caller's memory.
enum class Lanes { Positions, Channels };

/// Output channels that are computed together, and the input channels that they read.
struct ChannelBlock {
  Index first;
  Index count;
  Index first_input;
  Index inputs;
};

/// What an algorithm asks of its tiles.
struct TileRules {
  Lanes lanes = Lanes::Positions;
  Coord granule{1, 1, 1, 1};  ///< Tiles are multiples of this.
  Index multiple = 1;         ///< The number of granules that fills whole register tiles.
  /// Where not 0, the axis is computed in whole granules and its input reaches this far.
  Coord padded_last_offset{};
  /// Lanes run on through the halo from one line to the next, and the output has gaps to match.
  bool joins_lines = false;
  /// The input is staged as im2col does, with a row for each channel of each tap.
  bool unfolds = false;
  /// Each tap is a product of its own, over the positions where it meets no padding.
  bool skips_padding = false;
  bool whole_vectors = false;       ///< Lanes are read and written in whole vectors.
  Index input_slice = index_limit;  ///< The most input channels that are staged at a time.
  Index sum_block = depth_block;    ///< As in `Product`.
  Format format = Format::Fp32;

  /// Products walk through the caller's memory in order, and fetch it for themselves.
  [[nodiscard]] bool by_strip() const { return lanes == Lanes::Channels && !whole_vectors; }
};

struct Tiling : TileRules {
  Coord tile{};
  Index block = 0;  ///< The most channels in a block.
  TileLayout input;
  TileLayout output;
  /// With a gate, the second half of the list holds the gates of the first.
  std::vector<ChannelBlock> blocks;
  Coord position_stride{};  ///< Of the staged output, in positions.
  bool writes_in_place =
      false;  ///< Whether sums may go straight to an output that has their lanes.
};

/// A tile of about `positions`, which fills the innermost axes first.
inline Coord tile_of(const Geometry& geometry, const TileRules& rules, Index positions) {
  Coord tile{};
  Index granules = std::max<Index>(1, positions / volume(rules.granule));
  Index multiple = rules.multiple;
  for (std::size_t a = axis_count; a-- > 0;) {
    const Index granule = rules.granule[a];
    const Index all = ceil_div(geometry.planned[a], granule);
    Index count = even_piece(all, granules, all > granules && granules >= multiple ? multiple : 1);
    // Whole register tiles are not worth a sliver of a last tile, which leaves a thread idle.
    if (a != x_axis && 4 * count > 5 * even_piece(all, granules)) count = even_piece(all, granules);
    multiple /= std::gcd(multiple, count);
    tile[a] = count * granule;
    granules = tile[a] < geometry.planned[a] ? 1 : granules / count;
  }
  return tile;
}

inline Index tile_count(const Geometry& geometry, const Coord& tile) {
  Coord counts{};
  for (std::size_t a = 0; a < axis_count; ++a) counts[a] = ceil_div(geometry.planned[a], tile[a]);
  return volume(counts);
}

/// Gives each axis its stride, from the innermost out, and returns the size of them all.
template <class Field, class Count>
Index stack(TileLayout& staged, Index size, Field field, Count count) {
  for (std::size_t a = axis_count; a-- > 0;) {
    staged.windows[a].*field = size;
    size = std::min(capped_product(size, count(a)), Index{index_limit});
  }
  return size;
}

inline Window input_window(const Axis& axis, Index extent, Index padded_last_offset) {
  const Window by_phase = Window::by_phase(axis, std::max(padded_last_offset, axis.last_offset()));
  const Window by_tap = Window::by_tap(axis);
  return padded_last_offset == 0 && by_tap.elements(extent) < by_phase.elements(extent) ? by_tap
                                                                                        : by_phase;
}

/// `[channel][bands][positions]`, or unfolded `[bands][channel][positions]`, or
/// `[positions and their bands][channel]`.
inline TileLayout input_layout(const Geometry& geometry, const TileRules& rules, const Coord& tile,
                               Index channels, const Isa& isa) {
  TileLayout staged;
  channels = std::min(channels, rules.input_slice);
  for (std::size_t a = 0; a < axis_count; ++a) {
    const Axis& axis = geometry.axes[a];
    staged.windows[a] = rules.unfolds ? Window::by_tap(axis)
                                      : input_window(axis, tile[a], rules.padded_last_offset[a]);
  }
  const auto length = [&](std::size_t a) { return tile[a] + staged.windows[a].halo; };
  const auto bands = [&](std::size_t a) { return staged.windows[a].bands; };
  if (rules.lanes == Lanes::Positions || rules.unfolds) {
    const Index plane = spread_pitch(stack(staged, 1, &Window::pitch, length));
    if (rules.unfolds) {
      staged.channel = plane;
      staged.size = stack(staged, capped_product(plane, channels), &Window::band_pitch, bands);
      return staged;
    }
    staged.channel = spread_pitch(stack(staged, plane, &Window::band_pitch, bands));
    staged.size = capped_product(staged.channel, channels);
    return staged;
  }
  staged.channel = 1;
  staged.size = channels < 4 * line_floats ? channels : spread_pitch(channels);
  for (std::size_t a = axis_count; a-- > 0;) {
    Window& window = staged.windows[a];
    window.band_pitch = staged.size;
    window.pitch = capped_product(staged.size, bands(a));
    staged.size = capped_product(window.pitch, length(a));
  }
  staged.size = round_up(staged.size + isa.width, line_floats);
  return staged;
}

/// `[phases][channel][positions]`, or `[positions][phases][channel]`.
inline TileLayout output_layout(const Geometry& geometry, const TileRules& rules, const Coord& tile,
                                Index channels) {
  TileLayout staged;
  for (std::size_t a = 0; a < axis_count; ++a)
    staged.windows[a] = {geometry.phases[a], 1, geometry.phases[a]};
  const auto length = [&](std::size_t a) {
    return tile[a] +
           (rules.joins_lines && a == x_axis ? input_window(geometry.axes[a], tile[a], 0).halo : 0);
  };
  const auto phases = [&](std::size_t a) { return geometry.phases[a]; };
  if (rules.lanes == Lanes::Positions) {
    staged.channel = spread_pitch(stack(staged, 1, &Window::pitch, length));
    staged.size =
        stack(staged, capped_product(staged.channel, channels), &Window::band_pitch, phases);
  } else {
    staged.channel = 1;
    // Phases and positions stay evenly spaced, so that a copy can treat them as one axis.
    const Index filters = stack(staged, channels, &Window::band_pitch, phases);
    staged.size =
        stack(staged, filters == channels ? spread_pitch(filters) : round_up(filters, line_floats),
              &Window::pitch, length);
  }
  return staged;
}

/// The largest tile of at most `most` positions for which `fits` holds, or else one of `least`.
template <class Fits>
Coord largest_tile(const Geometry& geometry, const TileRules& rules, Index least, Index most,
                   Fits fits) {
  Index positions = std::max(least, most);
  while (positions > least && !fits(tile_of(geometry, rules, positions))) {
    positions =
        std::max(least, std::min(positions, volume(tile_of(geometry, rules, positions))) * 7 / 8);
  }
  return tile_of(geometry, rules, positions);
}

/// A block size of about `most` channels, in multiples of `granule` or of whole groups. Where the
/// tiles are too few to keep `threads` evenly busy, the blocks make up for it.
inline Index block_size(const Geometry& geometry, const Coord& tile, Index most, Index granule,
                        int threads) {
  const Index channels = geometry.problem.output.shape()[1];
  const Index group = geometry.problem.out_per_group();
  const Index tiles = tile_count(geometry, tile);
  const Index multiple =
      tiles >= Index{8} * threads ? 1 : threads / std::gcd(tiles, Index{threads});
  if (geometry.problem.groups > 1 && most >= group)
    granule = std::lcm(group, group == 1 ? granule : 1);
  const Index whole = geometry.problem.groups > 1 && most < group ? group : channels;
  const Index pieces =
      round_up(ceil_div(whole, std::max(most / granule, Index{1}) * granule), multiple);
  Index size = std::min(whole, round_up(ceil_div(whole, pieces), granule));
  // A short last block still computes all the lanes between its phases.
  while (geometry.phase_count > 1 && size > granule && round_up(whole, size) - whole > whole / 8)
    size = (size - 1) / granule * granule;
  return size;
}

inline Tiling make_tiling(const Geometry& geometry, const TileRules& rules, const Coord& tile,
                          Index block, const Isa& isa) {
  const LayerProblem& problem = geometry.problem;
  const Index channels = problem.output.shape()[1];
  const Index group = problem.out_per_group();
  Tiling tiling{rules, tile, block, {}, output_layout(geometry, rules, tile, block), {}};
  tiling.writes_in_place = !rules.joins_lines && geometry.phase_count == 1;
  Index most_inputs = 0;
  for (Index half = 0; half < problem.out_channels; half += channels) {
    for (Index begin = 0, end = 0; begin < channels; begin = end) {
      end = std::min(
          {begin + block, channels, block < group ? round_up(begin + 1, group) : channels});
      const Index first_group = (half + begin) / group;
      const Index inputs = (ceil_div(half + end, group) - first_group) * problem.in_per_group();
      tiling.blocks.push_back(
          {half + begin, end - begin, first_group * problem.in_per_group(), inputs});
      most_inputs = std::max(most_inputs, inputs);
      if (rules.whole_vectors && (end - begin) % isa.width != 0) tiling.writes_in_place = false;
    }
  }
  tiling.input = input_layout(geometry, rules, tile, most_inputs, isa);
  for (std::size_t a = 0; a < axis_count; ++a)
    tiling.position_stride[a] =
        tiling.output.windows[a].pitch / tiling.output.windows[x_axis].pitch;
  return tiling;
}

}
