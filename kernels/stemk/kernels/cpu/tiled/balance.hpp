// Makes a layer's tasks smaller where they are too few to keep all threads evenly busy.
#pragma once

#include "stemk/kernels/cpu/tiled/tiling.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// The busiest thread's time, in units of one output channel at one position.
inline double longest_share(const Geometry& geometry, const TileRules& rules, const Coord& tile,
                            Index block, const Isa& isa, int threads) {
  const LayerProblem& problem = geometry.problem;
  const Index group = problem.out_per_group();
  const Index blocks = block < group ? problem.groups * ceil_div(group, block)
                                     : ceil_div(problem.output.shape()[1], block);
  const Index rounds = ceil_div(capped_product(tile_count(geometry, tile), blocks), threads);
  double positions = 1;
  for (std::size_t a = 0; a < axis_count; ++a)
    positions *= real(std::min(tile[a], geometry.planned[a]));
  // Each tile fetches the weights again, and each thread that shares a tile stages its input again.
  // A transform makes both dearer.
  const double fetching =
      rules.lanes == Lanes::Positions ? real(isa.width) / 2 : 2 * real(volume(rules.granule));
  const double staging = rules.whole_vectors ? 10 : 2;
  const double narrowness =
      rules.lanes == Lanes::Channels && block * geometry.phase_count <= isa.width ? 1.2 : 1;
  // Threads that write parts of one row prefetch each other's cache lines.
  const bool shares_rows =
      rules.lanes == Lanes::Positions &&
      positions * real(problem.output.shape()[0]) < real(volume(geometry.planned));
  const double contention =
      shares_rows ? 256 * real(isa.width) / real(std::max<Index>(geometry.reduction(), 1)) : 0;
  return real(rounds * block) * (positions + fetching + contention) * narrowness +
         real(ceil_div(rounds, blocks)) * positions * staging / real(geometry.phase_count);
}

STEMK_COLD inline Tiling balanced(Tiling tiling, const Geometry& geometry, const Isa& isa,
                                  int threads) {
  const Index tiles = tile_count(geometry, tiling.tile);
  if (threads == 1 || capped_product(tiles, std::ssize(tiling.blocks)) >= Index{16} * threads)
    return tiling;
  const Index group = geometry.problem.out_per_group();
  const Index lanes = tiling.lanes == Lanes::Channels ? isa.width : isa.rows;
  const Index granule = lanes / std::gcd(lanes, geometry.phase_count);
  Coord best_tile = tiling.tile;
  Index best_block = tiling.block;
  // A change must clearly gain, since the method knows best what fits the caches.
  double best = 0.97 * longest_share(geometry, tiling, best_tile, best_block, isa, threads);
  for (Index pieces = tiles; pieces <= tiles + Index{4} * threads; pieces += 1 + pieces / 64) {
    const Index positions =
        std::min(ceil_div(volume(geometry.planned), pieces), volume(tiling.tile));
    TileRules any_size = tiling;
    if (tiling.lanes == Lanes::Channels) any_size.multiple = 1;
    const Coord tile = tile_of(geometry, any_size, positions + volume(tiling.granule) - 1);
    if (volume(tile) > volume(tiling.tile)) continue;
    for (Index block = tiling.block; block > 0;) {
      if (const double share = longest_share(geometry, tiling, tile, block, isa, threads);
          share < best) {
        best = share;
        best_tile = tile;
        best_block = block;
      }
      const Index unit = block > group ? std::lcm(group, group == 1 ? granule : 1) : granule;
      block = (block - 1 - block / 8) / unit * unit;
    }
  }
  return make_tiling(geometry, tiling, best_tile, best_block, isa);
}

}
