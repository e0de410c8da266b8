// The weights of a direct convolution, cut into products and packed in panels of their format.
#pragma once

#include <span>
#include <vector>

#include "stemk/core/half.hpp"
#include "stemk/kernels/cpu/conv/direct_tiling.hpp"
#include "stemk/kernels/cpu/conv/phases.hpp"
#include "stemk/kernels/cpu/conv/weight_signs.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class DirectWeights {
 public:
  /// One product: the channels of a block that share a group, in the phases of a set.
  struct Part {
    std::size_t set;
    Index channel;  ///< This and `input` count from the block's first.
    Index channels;
    Index input;
    Index output;   ///< Its first filter among the block's, which are `[phase][channel]`.
    Index filters;  ///< Rows or lanes of the product.
    Index weights;  ///< Offsets from `data`.
    Index bias;
    bool is_usual;  ///< Its product is the one that a tile keeps bound.
  };

  /// `isa` must outlive it.
  DirectWeights(const Tiling& tiling, const Geometry& geometry, const LayerWeights& constants,
                const Isa& isa)
      : format_(tiling.format),
        inputs_(geometry.problem.in_per_group()),
        depth_(steps_for(inputs_, format_, isa)),
        group_(floats_a_step(format_, isa.width)),
        block_(tiling.block) {
    if (is_integer(format_)) blocks_ = {isa.quantiser(format_), inputs_};
    const WeightReader weights{geometry, constants};
    sets_ = phase_sets(geometry, weights, geometry.problem.groups == 1);
    const Index widest = cut_into_parts(tiling, geometry.problem.out_per_group());
    panel_ = panel_for(widest, tiling, isa);
    step_size_ = is_half(format_) ? panel_ / 2 : panel_ * group_;
    lay_out(tiling.lanes, isa);
    for (std::size_t block = 0; block < tiling.blocks.size(); ++block) {
      for (std::size_t part = first_part_[block]; part < first_part_[block + 1]; ++part)
        pack(parts_[part], tiling.blocks[block], weights);
    }
  }

  [[nodiscard]] const std::vector<PhaseSet>& sets() const { return sets_; }
  [[nodiscard]] std::span<const Part> parts_of(std::size_t block) const {
    return {parts_.data() + first_part_[block], parts_.data() + first_part_[block + 1]};
  }
  [[nodiscard]] const float* data() const { return packed_.data(); }
  [[nodiscard]] Index size() const { return packed_.size(); }
  /// All of a block's weights, or nothing after the last block.
  [[nodiscard]] MemoryBox box_of(std::size_t block) const {
    const auto start = [&](std::size_t at) {
      return at + 1 < first_part_.size() ? parts_[first_part_[at]].bias : size();
    };
    return MemoryBox{data() + start(block)}.repeat(start(block + 1) - start(block), 1);
  }

  /// The steps in a tap.
  [[nodiscard]] Index depth() const { return depth_; }
  /// The filters in a panel.
  [[nodiscard]] Index panel() const { return panel_; }
  /// Their floats in one step.
  [[nodiscard]] Index step_size() const { return step_size_; }
  [[nodiscard]] Index panel_size(std::size_t set) const {
    return std::ssize(sets_[set].offsets) * depth_ * step_size_;
  }

  /// Each filter's offset, where filters are a product's rows.
  [[nodiscard]] const Index* filter_rows(std::size_t set) const { return filter_rows_[set].data(); }

  // For the integer formats.
  [[nodiscard]] const Blocks& blocks() const { return blocks_; }
  [[nodiscard]] const WeightSigns& signs(const Part& part) const {
    return signs_[to_size(&part - parts_.data())];
  }

 private:
  /// Returns the most filters in a part.
  Index cut_into_parts(const Tiling& tiling, Index group) {
    Index widest = 0;
    for (const ChannelBlock& block : tiling.blocks) {
      first_part_.push_back(parts_.size());
      for (Index begin = 0, end = 0; begin < block.count; begin = end) {
        end = std::min(block.count, round_up(block.first + begin + 1, group) - block.first);
        const Index input = (block.first + begin) / group * inputs_ - block.first_input;
        for (std::size_t set = 0; set < sets_.size(); ++set) {
          const Index filters = (sets_[set].count - 1) * block_ + end - begin;
          parts_.push_back({set, begin, end - begin, input, sets_[set].first * block_ + begin,
                            filters, 0, 0,
                            set == 0 && (parts_.empty() || filters == parts_[0].filters)});
          widest = std::max(widest, filters);
        }
      }
    }
    first_part_.push_back(parts_.size());
    return widest;
  }

  [[nodiscard]] Index panel_for(Index filters, const Tiling& tiling, const Isa& isa) const {
    if (tiling.lanes == Lanes::Positions)
      return filters % isa.rows == 0 || filters > most_tile_rows ? isa.rows : filters;
    return isa.panel_for(format_, filters, volume(tiling.tile));
  }

  void lay_out(Lanes lanes, const Isa& isa) {
    Index size = 0;
    for (Part& part : parts_) {
      part.bias = size;
      part.weights = part.bias + round_up(part.filters, lanes == Lanes::Channels ? isa.width : 1);
      size = part.weights + ceil_div(part.filters, panel_) * panel_size(part.set);
    }
    packed_ = FloatBuffer(size);
    for (std::size_t set = 0; set < sets_.size() && lanes == Lanes::Positions; ++set) {
      std::vector<Index>& rows = filter_rows_.emplace_back();
      for (Index row = 0; row < sets_[set].count * block_; ++row)
        rows.push_back(row / panel_ * panel_size(set) + row % panel_);
    }
  }

  /// `[panel][tap][step][filter]`, where filters are `[phase][output channel]`.
  void pack(const Part& part, const ChannelBlock& block, const WeightReader& weights) {
    const PhaseSet& set = sets_[part.set];
    const Index taps = std::ssize(set.offsets);
    if (is_integer(format_)) signs_.emplace_back(taps * inputs_, part.filters);
    std::vector<float> values(to_size(inputs_ + depth_));
    for (Index phase = 0; phase < set.count; ++phase) {
      for (Index channel = 0; channel < part.channels; ++channel) {
        const Index filter = phase * block_ + channel;
        const Index out = block.first + part.channel + channel;
        packed_.data()[part.bias + filter] = weights.bias(out);
        float* panel = packed_.data() + part.weights + filter / panel_ * panel_size(part.set);
        for (Index tap = 0; tap < taps; ++tap, panel += depth_ * step_size_) {
          const float* from = weights.filter(out) + set.weights[to_size(phase * taps + tap)];
          for (Index in = 0; in < inputs_; ++in)
            values[to_size(in)] = from[in * weights.channel_stride()];
          for (Index in = 0; in < inputs_ && is_integer(format_); ++in)
            signs_.back().keep(tap * inputs_ + in, filter, values[to_size(in)]);
          pack_tap(values.data(), panel, filter % panel_);
        }
      }
    }
  }

  /// Writes one filter's weights to its lane. `values` has room after them for a word each step.
  void pack_tap(float* values, float* panel, Index lane) const {
    if (is_integer(format_)) {
      static_cast<void>(blocks_.quantise(Side::Right, 1, {values, 0}, {values + inputs_, 0}));
      values += inputs_;
    }
    for (Index step = 0; step < depth_; ++step, panel += step_size_) {
      if (is_half(format_)) {
        const std::uint16_t bits = format_ == Format::Fp16 ? truncated<Float16>(values[step]).bits
                                                           : truncated<BFloat16>(values[step]).bits;
        std::memcpy(reinterpret_cast<char*>(panel) + 2 * lane, &bits, 2);
      } else if (group_ > 1) {
        std::copy_n(values + group_ * step, group_, panel + group_ * lane);
      } else {
        panel[lane] = values[step];
      }
    }
  }

  Format format_;
  Index inputs_;
  Index depth_;
  Index group_;  // The channels in a step, if not of integers.
  Index block_;
  Index panel_ = 0;
  Index step_size_ = 0;
  std::vector<PhaseSet> sets_;
  std::vector<Part> parts_;
  std::vector<std::size_t> first_part_;          // For each block, and one more.
  std::vector<std::vector<Index>> filter_rows_;  // For each set.
  FloatBuffer packed_;
  Blocks blocks_;
  std::vector<WeightSigns> signs_;  // For each part.
};

}
