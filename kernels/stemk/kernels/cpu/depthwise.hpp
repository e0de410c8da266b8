// Depthwise convolution, where a tile's rows share one channel's weights: several positions with
// lanes along channels, or several lines with lanes along positions.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/phases.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Depthwise final : public Method {
 public:
  static bool suits(Lanes lanes, const Geometry& geometry) {
    const LayerProblem& problem = geometry.problem;
    const bool has_lines = volume(geometry.planned) >= 4 * geometry.planned[x_axis];
    return problem.groups > 1 && problem.in_per_group() == 1 && problem.out_per_group() == 1 &&
           problem.taps() <= depth_block && (lanes == Lanes::Channels || has_lines);
  }

  static double estimate(Lanes lanes, const Geometry& geometry, const Machine& machine) {
    const Isa& isa = machine.isa;
    const Index length =
        lanes == Lanes::Channels ? geometry.problem.out_channels : geometry.planned[x_axis];
    const double vectors =
        output_elements(geometry) / real(length) * real(ceil_div(length, isa.width));
    const double taps = real(geometry.problem.taps()) / real(volume(geometry.phases));
    // Along positions, loads straddle cache lines, and each row of each channel is a copy of its
    // own.
    const double rows =
        input_elements(geometry) / real(geometry.planned[x_axis] * geometry.axes[x_axis].step());
    const bool strided = geometry.axes[x_axis].step() > 1;
    const double cycles = lanes == Lanes::Channels
                              ? vectors * (0.75 * taps + 2)
                              : vectors * (taps + 2) + rows * (strided ? 50 : 12) +
                                    real(geometry.problem.groups) * 150;
    return cycles + transfer_cycles(geometry, isa, lanes,
                                    input_elements(geometry) + output_elements(geometry));
  }

  static Tiling tile(Lanes lanes, const Geometry& geometry, const Machine& machine, int threads) {
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const TileRules rules{lanes};
    const auto footprint = [&](const Coord& t, Index channels) {
      return input_frame(geometry, rules, t, channels, isa).size +
             output_frame(geometry, rules, t, channels).size;
    };
    // Few channels leave room for tall tiles, which stage less halo.
    const Index granule = lanes == Lanes::Positions ? 1 : isa.width;
    const Index least = lanes == Lanes::Positions
                            ? 1
                            : std::min(geometry.problem.groups,
                                       geometry.problem.channels_last ? 256 : 4 * isa.width);
    const Index budget = lanes == Lanes::Positions ? cache / 16 : cache / 2;
    const Index share =
        geometry.problem.channels_last ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Coord tile = largest_tile(geometry, rules, 4 * isa.panel, std::min(share, cache / 16),
                                    [&](const Coord& t) { return footprint(t, least) <= budget; });
    const Index most = std::max(least, least * (cache / 16) / footprint(tile, least));
    return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, granule, threads),
                       isa);
  }

  Depthwise(Lanes lanes, Tiling chosen, const Geometry& geometry, const LayerWeights& constants,
            const Machine& machine)
      : isa_(machine.isa), copies_(lanes == Lanes::Positions ? isa_.width : 1) {
    const LayerProblem& problem = geometry.problem;
    name = lanes == Lanes::Positions ? "depthwise along positions" : "depthwise along channels";
    tiling = std::move(chosen);
    reads_in_place = true;
    work_size = RowTables::size(volume(tiling.tile));

    // For each channel or for all: the bias, then each tap, as a vector or as a row of channels.
    const Index tap_size =
        lanes == Lanes::Positions ? isa_.width : spread_pitch(problem.groups + isa_.width);
    channel_size_ = lanes == Lanes::Positions ? (1 + problem.taps()) * tap_size : 1;
    packed_ = FloatBuffer((1 + problem.taps()) * tap_size *
                          (lanes == Lanes::Positions ? problem.groups : 1));
    const WeightReader weights{geometry, constants};
    Index offset = 0;
    const auto pack = [&](auto value_of) {
      for (Index channel = 0; channel < problem.groups; ++channel) {
        std::fill_n(packed_.data() + offset + channel * channel_size_, copies_, value_of(channel));
      }
      offset += tap_size;
    };
    pack([&](Index channel) { return weights.bias(channel); });
    for (const PhaseSet& set : phase_sets(geometry, weights, false)) {
      phases_.push_back({offset, {set, geometry, tiling.input, &Tap::a, tap_size, false}});
      for (const Index tap : set.weights)
        pack([&](Index channel) { return weights.filter(channel)[tap]; });
    }
  }

  void compute(const Task& task) const override {
    const ChannelBlock& block = tiling.blocks[task.block];
    const bool along_channels = tiling.lanes == Lanes::Channels;
    Coord rows = task.extent;
    if (!along_channels) rows[x_axis] = 1;
    const RowTables tables{task, rows};
    Product p{.rows = volume(rows),
              .lanes = along_channels ? block.count : task.extent[x_axis],
              .a_rows = tables.input,
              .b_step = along_channels ? 1 : 0,
              .c_rows = tables.output};
    for (Index channel = 0; channel < (along_channels ? 1 : block.count); ++channel) {
      p.a = task.input.data + channel * task.input.channel;
      p.lane_bias = packed_.data() + (block.first + channel) * channel_size_;
      for (std::size_t phase = 0; phase < phases_.size(); ++phase) {
        phases_[phase].taps.describe(p, task.input, 1);
        p.b = p.lane_bias + phases_[phase].weights;
        p.c = task.output.data +
              (static_cast<Index>(phase) * tiling.block + channel) * task.output.channel;
        isa_.multiply_lanewise(p);
      }
    }
  }

 private:
  struct Phase {
    Index weights;
    TapTable taps;
  };

  Isa isa_;
  Index copies_;  // Of each weight.
  Index channel_size_ = 0;
  std::vector<Phase> phases_;
  FloatBuffer packed_;
};

}
