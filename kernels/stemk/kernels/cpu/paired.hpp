// One-tap layers by the inner-product algorithm that balance.hpp explains.
#pragma once

#include "stemk/kernels/cpu/balance.hpp"
#include "stemk/kernels/cpu/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

inline bool suits_pairing(Lanes lanes, const Geometry& geometry, const Machine& machine) {
  const LayerProblem& problem = geometry.problem;
  const Index depth = problem.in_channels();
  if (!machine.has_spare_adders || problem.taps() > 1 || problem.groups > 1 ||
      problem.transposed() || depth < 48)
    return false;
  return lanes == Lanes::Channels
             ? depth % (2 * machine.isa.width) == 0
             : depth % 2 == 0 && geometry.planned[x_axis] >= 4 * machine.isa.paired_panel;
}

inline double paired_estimate(Lanes lanes, const Geometry& geometry, const Machine& machine) {
  const Isa& isa = machine.isa;
  const bool along_channels = lanes == Lanes::Channels;
  const Index length = along_channels ? volume(geometry.planned) : geometry.planned[x_axis];
  const double positions = real(volume(geometry.planned)) / real(length) *
                           real(round_up(length, along_channels ? isa.paired_rows : isa.width));
  const double filters =
      real(round_up(geometry.problem.out_channels, along_channels ? isa.width : isa.paired_rows));
  const double depth = real(geometry.problem.in_channels());
  return machine.cycles_for(positions * filters * (0.76 * depth + 8)) +
         positions *
             (along_channels ? depth * 4 / real(isa.width) + 60 : depth * 2.5 / real(isa.width)) +
         transfer_cycles(geometry, isa, lanes,
                         input_elements(geometry) + output_elements(geometry));
}

/// Positions are the rows of the product, and each is paired or plain by itself.
class PairedChannels final : public Method {
 public:
  static Tiling tile(const BalancedWeights& /*weights*/, const Geometry& geometry,
                     const Machine& machine, int threads) {
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const Index depth = geometry.problem.in_channels();
    TileRules rules{Lanes::Channels};
    rules.multiple = isa.paired_rows;
    rules.whole_vectors = true;
    // Weights that do not stay in the cache need a larger tile to repay fetching them.
    const bool heavy = geometry.problem.out_channels * depth > cache / 2;
    const Index rows = heavy ? std::min<Index>(385, (Index{1} << 19) / depth) : cache / 8 / depth;
    const Index share = heavy ? rows : ceil_div(volume(geometry.planned), threads);
    const Coord tile = tile_of(geometry, rules, std::max(std::min(rows, share), isa.paired_rows));
    const Index most = cache / 2 / std::min(depth, Index{depth_block});
    return make_tiling(geometry, rules, tile,
                       block_size(geometry, tile, most, isa.paired_panel, threads), isa);
  }

  PairedChannels(const BalancedWeights& weights, Tiling chosen, const Geometry& geometry,
                 const LayerWeights& /*constants*/, const Machine& machine)
      : isa_(machine.isa),
        depth_(geometry.problem.in_channels()),
        pitch_(spread_pitch(depth_)),
        rows_(volume(chosen.tile)),
        channel_scales_(weights.channel_scales),
        lanes_(round_up(chosen.block, isa_.paired_panel)),
        block_size_(lanes_ * (3 + depth_)),
        packed_(block_size_ * std::ssize(chosen.blocks)) {
    name = "paired along channels";
    tiling = std::move(chosen);
    density = real(depth_);
    reads_in_place = true;
    work_size = tables_size() + rows_ * pitch_;

    const Index panel = isa_.paired_panel;
    float* to = packed_.data();
    for (const ChannelBlock& block : tiling.blocks) {
      for (Index lane = 0; lane < block.count; ++lane) {
        const RowBalance balance =
            weights.pack(block.first + lane,
                         to + 3 * lanes_ + lane / panel * panel * depth_ + lane % panel, panel);
        to[lane] = weights.bias(block.first + lane);
        to[lanes_ + lane] = balance.scale;
        to[2 * lanes_ + lane] = balance.pair_products;
      }
      to += block_size_;
    }
  }

  /// Balances the rows, and lists those that can be paired before the others.
  void prepare(const Task& task) const override {
    Rows& rows = *new (task.work) Rows{*this, task};
    Index plain = volume(task.extent);
    Coord place{};
    Index row = 0;
    do {
      const RowBalance balance =
          isa_.balance_row(task.input.data + offset_of(place, task.input.pitch),
                           channel_scales_.data(), rows.values + row * pitch_, depth_);
      const Index slot = balance.is_even ? rows.paired++ : --plain;
      rows.balances[slot] = balance;
      rows.inputs[slot] = row++ * pitch_;
      rows.places[slot] = place;
    } while (next_place(place, task.extent));
  }

  void compute(const Task& task) const override {
    const float* block = packed_.data() + static_cast<Index>(task.block) * block_size_;
    const Rows& rows = *std::launder(reinterpret_cast<Rows*>(task.work));
    const Index count = volume(task.extent);
    for (Index i = 0; i < count; ++i)
      rows.outputs[i] = offset_of(rows.places[i], task.output.pitch);
    for (const bool paired : {true, false}) {
      const Index first = paired ? 0 : rows.paired;
      const Balance balance{paired, rows.balances + first, block + lanes_, block + 2 * lanes_};
      const Tap only_tap;
      multiply(isa_, {.rows = paired ? rows.paired : count - first,
                      .lanes = round_up(tiling.blocks[task.block].count, isa_.width),
                      .depth = depth_,
                      .taps = &only_tap,
                      .tap_count = 1,
                      .a = rows.values,
                      .a_step = 1,
                      .a_rows = rows.inputs + first,
                      .b = block + 3 * lanes_,
                      .b_step = isa_.paired_panel,
                      .b_panel = depth_ * isa_.paired_panel,
                      .c = task.output.data,
                      .c_rows = rows.outputs + first,
                      .lane_bias = block,
                      .balance = &balance,
                      .ahead = task.ahead});
    }
  }

 private:
  /// A tile's rows, in its work area.
  struct Rows {
    Coord* places;
    Index* inputs;
    Index* outputs;
    RowBalance* balances;
    float* values;
    Index paired = 0;

    Rows(const PairedChannels& method, const Task& task)
        : places(new (this + 1) Coord[to_size(method.rows_)]),
          inputs(new (places + method.rows_) Index[to_size(2 * method.rows_)]),
          outputs(inputs + method.rows_),
          balances(new (outputs + method.rows_) RowBalance[to_size(method.rows_)]),
          values(task.work + method.tables_size()) {}
  };

  [[nodiscard]] Index tables_size() const {
    constexpr Index row_bytes = sizeof(Coord) + 2 * sizeof(Index) + sizeof(RowBalance);
    return round_up((Index{sizeof(Rows)} + rows_ * row_bytes) / Index{sizeof(float)}, line_floats);
  }

  Isa isa_;
  Index depth_;
  Index pitch_;
  Index rows_;  // The most in a tile.
  std::vector<float> channel_scales_;
  Index lanes_;
  Index block_size_;
  // For each block: the bias, scales and pair products, then `[panel][input channel][filter]`.
  FloatBuffer packed_;
};

/// Positions are the lanes, and a whole panel of them is paired or plain. A tile is whole panels of
/// one line, so that the panels, and with them the bits, do not depend on the threads.
class PairedPositions final : public Method {
 public:
  static Tiling tile(const BalancedWeights& /*weights*/, const Geometry& geometry,
                     const Machine& machine, int threads) {
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const Index length = geometry.planned[x_axis];
    TileRules rules{Lanes::Positions};
    rules.whole_vectors = true;
    const Index longest = std::min(cache / 4 / geometry.problem.in_channels(),
                                   ceil_div(volume(geometry.planned), threads));
    const Coord tile{1, 1, 1,
                     even_piece(length, std::max(longest, 2 * isa.paired_panel), isa.paired_panel)};
    return make_tiling(
        geometry, rules, tile,
        block_size(geometry, tile, cache / 8 / tile[x_axis], isa.paired_rows, threads), isa);
  }

  PairedPositions(const BalancedWeights& weights, Tiling chosen, const Geometry& geometry,
                  const LayerWeights& /*constants*/, const Machine& machine)
      : isa_(machine.isa),
        depth_(geometry.problem.in_channels()),
        lanes_(round_up(chosen.tile[x_axis], isa_.paired_panel)),
        channel_scales_(weights.channel_scales),
        packed_(geometry.problem.out_channels * spread_pitch(depth_)) {
    name = "paired along positions";
    tiling = std::move(chosen);
    density = real(depth_);
    reads_in_place = true;
    work_size = lanes_ * (depth_ + 3);
    for (Index filter = 0; filter < geometry.problem.out_channels; ++filter) {
      rows_.push_back(filter * spread_pitch(depth_));
      balances_.push_back(weights.pack(filter, packed_.data() + rows_.back(), 1));
      bias_.push_back(weights.bias(filter));
    }
  }

  void prepare(const Task& task) const override {
    for (Index lane = 0; lane < task.extent[x_axis]; lane += isa_.paired_panel) {
      const Extent extent{depth_, std::min(isa_.paired_panel, task.extent[x_axis] - lane)};
      const bool is_even = isa_.balance_panel(extent, {task.input.data + lane, task.input.channel},
                                              channel_scales_.data(), task.work + lane * depth_,
                                              scales(task) + lane, pair_products(task) + lane);
      verdicts(task)[lane] = is_even ? 1 : 0;
    }
  }

  void compute(const Task& task) const override {
    const ChannelBlock& block = tiling.blocks[task.block];
    const Index lanes = round_up(task.extent[x_axis], isa_.width);
    for (Index lane = 0, end = 0; lane < lanes; lane = end) {
      while (end < lanes && verdicts(task)[end] == verdicts(task)[lane]) end += isa_.paired_panel;
      const Balance balance{verdicts(task)[lane] != 0, balances_.data() + block.first,
                            scales(task) + lane, pair_products(task) + lane};
      const Tap only_tap;
      multiply(isa_, {.rows = block.count,
                      .lanes = std::min(end, lanes) - lane,
                      .depth = depth_,
                      .taps = &only_tap,
                      .tap_count = 1,
                      .a = packed_.data(),
                      .a_step = 1,
                      .a_rows = rows_.data() + block.first,
                      .b = task.work + lane * depth_,
                      .b_step = isa_.paired_panel,
                      .b_panel = depth_ * isa_.paired_panel,
                      .c = task.output.data + lane,
                      .c_row = task.output.channel,
                      .row_bias = bias_.data() + block.first,
                      .balance = &balance,
                      .ahead = task.ahead});
    }
  }

 private:
  // The work area is `[panel][input channel][position]`, and then these, by position.
  [[nodiscard]] float* scales(const Task& task) const { return task.work + lanes_ * depth_; }
  [[nodiscard]] float* pair_products(const Task& task) const { return scales(task) + lanes_; }
  [[nodiscard]] float* verdicts(const Task& task) const { return scales(task) + 2 * lanes_; }

  Isa isa_;
  Index depth_;
  Index lanes_;
  std::vector<float> channel_scales_;
  FloatBuffer packed_;
  // For each filter.
  std::vector<Index> rows_;
  std::vector<RowBalance> balances_;
  std::vector<float> bias_;
};

}
