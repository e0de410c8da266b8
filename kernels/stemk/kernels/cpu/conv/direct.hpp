// Direct convolution: one product for each group and each set of phases, with a tap for each of the
// kernel's. With lanes along positions the weights are broadcast; along channels, the input is.
#pragma once

#include <vector>

#include "stemk/core/half.hpp"
#include "stemk/kernels/cpu/conv/direct_tiling.hpp"
#include "stemk/kernels/cpu/conv/phases.hpp"
#include "stemk/kernels/cpu/conv/weight_signs.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Direct final : public Method {
 public:
  static Tiling tile(Lanes lanes, Format format, const Geometry& geometry, const Machine& machine,
                     int threads) {
    return lanes == Lanes::Positions ? tile_positions(geometry, machine, threads)
                                     : tile_channels(format, geometry, machine, threads);
  }

  Direct(Lanes lanes, Tiling chosen, const Geometry& geometry, const LayerWeights& constants,
         const Machine& machine)
      : isa_(machine.isa),
        locate_(geometry, chosen),
        format_(chosen.format),
        inputs_(geometry.problem.in_per_group()),
        depth_(steps_for(inputs_, format_, isa_)),
        staged_{chosen.input.channel, chosen.input.pitches(), false} {
    const LayerProblem& problem = geometry.problem;
    name = lanes == Lanes::Positions ? "direct along positions" : "direct along channels";
    name += describe(format_);
    tiling = std::move(chosen);
    density = real(depth_ * geometry.taps());
    takes_addend = (is_integer(format_) ? depth_ * geometry.taps() / geometry.phase_count
                                        : geometry.reduction()) <= tiling.sum_block;
    reads_in_place_ =
        lanes == Lanes::Channels || reads_positions_in_place(geometry, tiling, machine);
    if (lanes == Lanes::Channels)
      work_size = 2 * volume(tiling.tile) * Index{sizeof(Index) / sizeof(float)};
    if (is_integer(format_)) {
      blocks_ = {isa_.quantiser(format_), inputs_};
      reads_in_place_ = geometry.taps() == 1;
      integers_ = round_up(work_size + 1, line_floats);
      work_size = integers_ + tiling.input.size;
      far_integers_ = volume(tiling.tile) * depth_ > machine.caches.second / 4;
    }

    const WeightReader weights{geometry, constants};
    sets_ = phase_sets(geometry, weights, problem.groups == 1);
    lay_out_parts(problem);
    for (const PhaseSet& set : sets_) {
      list_taps(set, &Location::staged, geometry);
      list_taps(set, &Location::in_place, geometry);
    }
    for (std::size_t block = 0; block < tiling.blocks.size(); ++block) {
      for (std::size_t part = first_part_[block]; part < first_part_[block + 1]; ++part)
        pack(parts_[part], tiling.blocks[block], weights);
    }
  }

  [[nodiscard]] bool can_read(const TensorLayout& input) const override {
    return reads_in_place_ && locate_.has_lanes(input);
  }

  bool bind(Tile& tile) const override {
    tile.lines = bind_product(tile, parts_[0], tile.product);
    tile.is_one_product = volume(tile.lines) == 1 && !needs_row_tables(tile);
    return needs_row_tables(tile) || is_integer(format_);
  }

  void prepare(const Task& task, Slice slice) const override {
    if (needs_row_tables(*task.tile)) list_rows(*task.tile, task.work);
    if (is_integer(format_)) task.work[integers_ - 1] = quantise_input(task, slice.count) ? 1 : 0;
  }

  bool compute(const Task& task) const override {
    const Tile& tile = *task.tile;
    const Part* const end = parts_.data() + first_part_[task.block + 1];
    for (const Part* part = parts_.data() + first_part_[task.block]; part != end; ++part) {
      if (part->is_usual && tile.is_one_product) [[likely]] {
        tile.product.run(isa_, operands_of(task, *part), task.ahead);
      } else {
        multiply_lines(task, *part);
      }
      if (is_integer(format_) && task.work[integers_ - 1] == 0) [[unlikely]]
        add_non_finite(task, *part);
    }
    return true;
  }

 private:
  /// One product: the channels of a block that share a group, in the phases of a set.
  struct Part {
    std::size_t set;
    Index channel;  ///< This and `input` count from the block's first.
    Index channels;
    Index input;
    Index output;   ///< Its first filter among the block's, which are `[phase][channel]`.
    Index filters;  ///< Rows or lanes of the product.
    Index weights;  ///< Offsets in `packed_`.
    Index bias;
    bool is_usual;  ///< Its product is the one that a tile keeps bound.
  };

  void lay_out_parts(const LayerProblem& problem) {
    const Index group = problem.out_per_group();
    Index widest = 0;
    for (const ChannelBlock& block : tiling.blocks) {
      first_part_.push_back(parts_.size());
      for (Index begin = 0, end = 0; begin < block.count; begin = end) {
        end = std::min(block.count, round_up(block.first + begin + 1, group) - block.first);
        const Index input =
            (block.first + begin) / problem.out_per_group() * inputs_ - block.first_input;
        for (std::size_t set = 0; set < sets_.size(); ++set) {
          const Index filters = (sets_[set].count - 1) * tiling.block + end - begin;
          parts_.push_back({set, begin, end - begin, input, sets_[set].first * tiling.block + begin,
                            filters, 0, 0,
                            set == 0 && (parts_.empty() || filters == parts_[0].filters)});
          widest = std::max(widest, filters);
        }
      }
    }
    first_part_.push_back(parts_.size());

    if (tiling.lanes == Lanes::Positions) {
      panel_ =
          std::min(widest, widest % isa_.rows == 0 || widest > most_tile_rows ? isa_.rows : widest);
    } else if (format_ == Format::Fp32Pairs) {
      panel_ = std::min(isa_.width, round_up(widest, isa_.width / 2));
    } else if (is_integer(format_)) {
      panel_ = isa_.quantiser(format_).panel();
    } else if (is_half(format_)) {
      panel_ = isa_.panel;
    } else {
      panel_ = isa_.panel_for(widest);
    }
    step_size_ = format_ == Format::Fp32Pairs ? 2 * panel_ : is_half(format_) ? panel_ / 2 : panel_;
    Index size = 0;
    for (Part& part : parts_) {
      part.bias = size;
      part.weights =
          part.bias + round_up(part.filters, tiling.lanes == Lanes::Channels ? isa_.width : 1);
      size = part.weights + ceil_div(part.filters, panel_) * panel_size(part.set);
    }
    packed_ = FloatBuffer(size);
    for (std::size_t set = 0; set < sets_.size() && tiling.lanes == Lanes::Positions; ++set) {
      std::vector<Index>& rows = filter_rows_.emplace_back();
      for (Index row = 0; row < sets_[set].count * tiling.block; ++row)
        rows.push_back(row / panel_ * panel_size(set) + row % panel_);
    }
  }

  [[nodiscard]] Index panel_size(std::size_t set) const {
    return std::ssize(sets_[set].offsets) * depth_ * step_size_;
  }

  void list_taps(const PhaseSet& set, Index Location::* where, const Geometry& geometry) {
    std::vector<Index> inputs;
    inputs.reserve(set.offsets.size());
    for (const Coord& offset : set.offsets) inputs.push_back(locate_(offset).*where);
    // One channel's taps can be any even steps. Those of several must continue their channels.
    std::optional<Index> spacing;
    if (inputs_ == 1 && inputs.size() > 1) {
      spacing = inputs[1] - inputs[0];
    } else if (tiling.lanes == Lanes::Channels && !is_integer(format_) &&
               geometry.reduction() <= tiling.sum_block) {
      spacing = inputs_;
    } else if (tiling.unfolds && geometry.reduction() <= tiling.sum_block) {
      spacing = inputs_ * tiling.input.channel;
    }
    taps_.emplace_back(inputs, tiling.lanes == Lanes::Positions ? &Tap::b : &Tap::a,
                       depth_ * step_size_, spacing, tiling.sum_block);
  }

  /// `[panel][tap][step][filter]`, where filters are `[phase][output channel]`.
  void pack(const Part& part, const ChannelBlock& block, const WeightReader& weights) {
    const PhaseSet& set = sets_[part.set];
    const Index taps = std::ssize(set.offsets);
    if (is_integer(format_)) signs_.emplace_back(taps * inputs_, part.filters);
    std::vector<float> values(to_size(inputs_ + depth_));
    for (Index phase = 0; phase < set.count; ++phase) {
      for (Index channel = 0; channel < part.channels; ++channel) {
        const Index filter = phase * tiling.block + channel;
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
      } else if (format_ == Format::Fp32Pairs) {
        std::copy_n(values + 2 * step, 2, panel + 2 * lane);
      } else {
        panel[lane] = values[step];
      }
    }
  }

  /// Where the products read a tile's input. Its integers lie as a staged tile would.
  [[nodiscard]] const Patch& operand(const Tile& tile) const {
    return is_integer(format_) ? staged_ : tile.input;
  }

  /// Returns false if any of it is not finite.
  [[nodiscard]] bool quantise_input(const Task& task, Index channels) const {
    const Tile& tile = *task.tile;
    const Index pitch = tiling.input.windows[x_axis].band_pitch;
    Coord lines = tile.input.in_place ? tile.extent : Coord{1, 1, 1, 1};
    const Index rows = tile.input.in_place ? std::exchange(lines[x_axis], 1)
                                           : (tiling.input.span(tile.extent) - 1) / pitch + 1;
    bool is_finite = true;
    Coord line{};
    do {
      for (Index first = 0; first < channels; first += inputs_) {
        is_finite &= blocks_.quantise(
            Side::Left, rows,
            {task.input + offset_of(line, tile.input.pitch) + first,
             tile.input.in_place ? tile.input.pitch[x_axis] : pitch},
            {task.work + integers_ + offset_of(line, staged_.pitch) + first, pitch});
      }
    } while (next_place(line, lines));
    return is_finite;
  }

  /// Adds what the integers left out.
  STEMK_COLD void add_non_finite(const Task& task, const Part& part) const {
    const Tile& tile = *task.tile;
    const WeightSigns& signs = signs_[to_size(&part - parts_.data())];
    const std::vector<Tap>& taps = taps_[2 * part.set + (tile.input.in_place ? 1 : 0)].taps;
    Coord place{};
    do {
      const float* input = task.input + part.input + offset_of(place, tile.input.pitch);
      float* const sums = task.output + part.output + offset_of(place, tile.output.pitch);
      for (Index tap = 0; tap < std::ssize(taps); ++tap)
        signs.add_non_finite(input + taps[to_size(tap)].a, inputs_, tap * inputs_, sums);
    } while (next_place(place, tile.extent));
  }

  [[nodiscard]] bool needs_row_tables(const Tile& tile) const {
    return tiling.lanes == Lanes::Channels && tile.product.product().c_row == 0 &&
           tile.product.product().rows > 1;
  }

  /// Lists each position's offset in the input, and then each one's in the output.
  void list_rows(const Tile& tile, float* work) const {
    const Index rows = volume(tile.extent);
    const Coord input_pitch = operand(tile).pitch;  // Copies, which the table cannot alias.
    const Coord output_pitch = tile.output.pitch;
    auto* table = new (work) Index[to_size(2 * rows)];
    Coord lines = tile.extent;
    const Index length = std::exchange(lines[x_axis], 1);
    Coord line{};
    do {
      const Index input = offset_of(line, input_pitch);
      const Index output = offset_of(line, output_pitch);
      for (Index i = 0; i < length; ++i, ++table) {
        table[0] = input + i * input_pitch[x_axis];
        table[rows] = output + i * output_pitch[x_axis];
      }
    } while (next_place(line, lines));
  }

  /// Returns the box of positions that each need a product of their own.
  Coord bind_product(const Tile& tile, const Part& part, BoundProduct& bound) const {
    Coord lines{1, 1, 1, 1};
    const Patch& input = operand(tile);
    const TapList& list = taps_[2 * part.set + (input.in_place ? 1 : 0)];
    const Index channels_a_step = format_ == Format::Fp32Pairs ? 2 : 1;
    const Index input_step =
        list.run > 1 && inputs_ == 1 ? list.step : tile.input.channel * channels_a_step;
    Product p{.depth = depth_ * list.run,
              .taps = list.taps.data(),
              .tap_count = std::ssize(list.taps),
              .sum_block = tiling.sum_block,
              .block = is_integer(format_) ? blocks_.block_words() : 1,
              .addend_row = tile.addend_pitch.value_or(0),
              .format = format_,
              .fetch_c = tile.output_lead > 0,
              .c_ahead = tile.output_lead};
    if (tiling.lanes == Lanes::Positions) {
      p.rows = part.filters;
      p.a_step = panel_;
      p.b_step = input_step;
      p.c_row = tile.output.channel;
      // Lanes run on through as many axes as are contiguous in both the input and the output.
      p.lanes = 1;
      lines = tile.extent;
      for (std::size_t a = axis_count; a-- > 0;) {
        if (lines[a] == 1) continue;
        const Index pitch = tile.input.pitch[a];
        const bool joins = tiling.joins_lines && a == y_axis && pitch < 3 * p.lanes;
        if (tile.output.pitch[a] != pitch || (pitch != p.lanes && !joins)) break;
        p.lanes += (std::exchange(lines[a], 1) - 1) * pitch;
      }
    } else {
      p.lanes = part.filters;
      p.a_step = input_step;
      p.b_step = step_size_;
      p.panel = panel_;
      p.b_panel = panel_size(part.set);
      p.fetch_a = far_integers_ || (tile.prefetches && input.in_place && inputs_ > 1);
      p.rows = volume(tile.extent);
      const std::optional<Index> a_row = input.even_spacing(tile.extent);
      const std::optional<Index> c_row = tile.output.even_spacing(tile.extent);
      if (a_row && c_row) {
        std::tie(p.a_row, p.c_row) = std::pair{*a_row, *c_row};
      } else if (tile.extent[x_axis] >= 64 && density <= 64) {
        // Listing each position would take a good part of the time of such short sums.
        lines = tile.extent;
        p.rows = std::exchange(lines[x_axis], 1);
        std::tie(p.a_row, p.c_row) = std::pair{input.pitch[x_axis], tile.output.pitch[x_axis]};
      }
    }
    bound.bind(isa_, p);
    return lines;
  }

  /// For the first line of a tile, and without its row tables.
  [[nodiscard]] STEMK_INLINE Operands operands_of(const Task& task, const Part& part) const {
    const Tile& tile = *task.tile;
    const float* const weights = packed_.data() + part.weights;
    const float* const bias = packed_.data() + part.bias;
    const float* const input = (is_integer(format_) ? task.work + integers_ : task.input) +
                               part.input * tile.input.channel;
    float* const output = task.output + part.output * tile.output.channel;
    const bool along_channels = tiling.lanes == Lanes::Channels;
    const float* const addend =
        task.addend != nullptr
            ? task.addend + part.channel * (along_channels ? 1 : *tile.addend_pitch)
            : nullptr;
    if (along_channels) return {input, weights, output, addend, nullptr, bias};
    return {weights, input, output, addend, bias, nullptr, filter_rows_[part.set].data()};
  }

  STEMK_NOINLINE void multiply_lines(const Task& task, const Part& part) const {
    const Tile& tile = *task.tile;
    BoundProduct own;
    if (!part.is_usual) bind_product(tile, part, own);
    const BoundProduct& bound = part.is_usual ? tile.product : own;
    const bool along_channels = tiling.lanes == Lanes::Channels;
    Operands first = operands_of(task, part);
    if (needs_row_tables(tile)) {
      first.a_rows = std::launder(reinterpret_cast<const Index*>(task.work));
      first.c_rows = first.a_rows + bound.product().rows;
    }
    Coord line{};
    do {
      Operands x = first;
      (along_channels ? x.a : x.b) += offset_of(line, operand(tile).pitch);
      x.c += offset_of(line, tile.output.pitch);
      if (x.addend != nullptr)
        x.addend +=
            offset_of(line, tiling.position_stride) * (along_channels ? *tile.addend_pitch : 1);
      bound.run(isa_, x, task.ahead);
    } while (next_place(line, tile.lines));
  }

  Isa isa_;
  Locator locate_;
  Format format_;
  Index inputs_;
  Index depth_;          // Steps in a tap.
  Index panel_ = 0;      // Filters in a panel of packed weights.
  Index step_size_ = 0;  // Their floats in one step.
  Patch staged_;
  bool reads_in_place_ = false;
  std::vector<PhaseSet> sets_;
  std::vector<Part> parts_;
  std::vector<std::size_t> first_part_;          // For each block, and one more.
  std::vector<TapList> taps_;                    // For each set: staged, and then in place.
  std::vector<std::vector<Index>> filter_rows_;  // For each set, where filters are rows.
  FloatBuffer packed_;

  // For the integer formats.
  Blocks blocks_;
  Index integers_ = 0;  // The input's, in the work area. The float before tells if it was finite.
  bool far_integers_ = false;       // They do not stay in the cache beside the weights.
  std::vector<WeightSigns> signs_;  // For each part.
};

}
