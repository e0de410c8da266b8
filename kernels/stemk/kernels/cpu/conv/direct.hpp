// Direct convolution: one product for each group and each set of phases, with a tap for each of the
// kernel's. With lanes along positions the weights are broadcast; along channels, the input is.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/conv/direct_weights.hpp"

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
        weights_(chosen, geometry, constants, isa_),
        staged_{chosen.input.channel, chosen.input.pitches(), false} {
    const Index depth = weights_.depth();
    name = lanes == Lanes::Positions ? "direct along positions" : "direct along channels";
    name += describe(format_);
    tiling = std::move(chosen);
    density =
        real(depth * geometry.taps()) * (tiling.skips_padding ? geometry.unpadded_share() : 1);
    weights_size = weights_.size();
    takes_addend = !tiling.skips_padding &&
                   (is_integer(format_) ? depth * geometry.taps() / geometry.phase_count
                                        : geometry.reduction()) <= tiling.sum_block;
    reads_in_place_ = lanes == Lanes::Channels
                          ? !tiling.unfolds
                          : reads_positions_in_place(geometry, tiling, machine);
    if (lanes == Lanes::Channels)
      work_size = 2 * volume(tiling.tile) * Index{sizeof(Index) / sizeof(float)};
    if (is_integer(format_)) {
      reads_in_place_ = geometry.taps() == 1;
      integers_ = round_up(work_size + 1, line_floats);
      work_size = integers_ + tiling.input.size;
      far_integers_ = volume(tiling.tile) * depth > machine.caches.second / 4;
    }

    for (const PhaseSet& set : weights_.sets()) {
      list_taps(set, &Location::staged, geometry);
      list_taps(set, &Location::in_place, geometry);
    }
  }

  [[nodiscard]] bool can_read(const TensorLayout& input) const override {
    return reads_in_place_ && locate_.has_lanes(input);
  }

  bool bind(Tile& tile) const override {
    tile.lines = bind_product(tile, weights_.parts_of(0)[0], tile.product);
    tile.is_one_product = volume(tile.lines) == 1 && !needs_row_tables(tile);
    return needs_row_tables(tile) || is_integer(format_);
  }

  void prepare(const Task& task, Slice slice) const override {
    const Tile& tile = *task.tile;
    if (needs_row_tables(tile)) list_rows(tile, {{}, tile.extent}, task.work);
    if (is_integer(format_)) task.work[integers_ - 1] = quantise_input(task, slice.count) ? 1 : 0;
  }

  bool compute(const Task& task) const override {
    const Tile& tile = *task.tile;
    for (const Part& part : weights_.parts_of(task.block)) {
      if (part.is_usual && tile.is_one_product) [[likely]] {
        tile.product.run(isa_, operands_of(task, part), task.ahead);
      } else {
        multiply_lines(task, part);
      }
      if (is_integer(format_) && task.work[integers_ - 1] == 0) [[unlikely]]
        add_non_finite(task, part);
    }
    return true;
  }

  [[nodiscard]] MemoryBox weights_ahead(std::size_t block) const override {
    return weights_.box_of(block + 1);
  }

 private:
  using Part = DirectWeights::Part;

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
                       weights_.depth() * weights_.step_size(), spacing,
                       tiling.skips_padding ? 1 : tiling.sum_block);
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
        is_finite &= weights_.blocks().quantise(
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
    const WeightSigns& signs = weights_.signs(part);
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
    const Product& p = tile.product.product();
    return tiling.skips_padding || (tiling.lanes == Lanes::Channels && p.c_row == 0 && p.rows > 1);
  }

  /// Lists the offset in the input of each position in a box of a tile, and then in the output.
  void list_rows(const Tile& tile, const Region& box, float* work) const {
    const Index rows = volume(box.extent);
    const Coord input_pitch = operand(tile).pitch;  // Copies, which the table cannot alias.
    const Coord output_pitch = tile.output.pitch;
    auto* table = new (work) Index[to_size(2 * rows)];
    Coord lines = box.extent;
    const Index length = std::exchange(lines[x_axis], 1);
    Coord line{};
    do {
      const Index input = offset_of(box.start, input_pitch) + offset_of(line, input_pitch);
      const Index output = offset_of(box.start, output_pitch) + offset_of(line, output_pitch);
      for (Index i = 0; i < length; ++i, ++table) {
        table[0] = input + i * input_pitch[x_axis];
        table[rows] = output + i * output_pitch[x_axis];
      }
    } while (next_place(line, lines));
  }

  static void use_row_tables(const float* work, Index rows, Operands& x) {
    x.a_rows = std::launder(reinterpret_cast<const Index*>(work));
    x.c_rows = x.a_rows + rows;
  }

  /// Returns the box of positions that each need a product of their own.
  Coord bind_product(const Tile& tile, const Part& part, BoundProduct& bound) const {
    Coord lines{1, 1, 1, 1};
    const Patch& input = operand(tile);
    const TapList& list = taps_[2 * part.set + (input.in_place ? 1 : 0)];
    const Index channels_a_step = floats_a_step(format_, isa_.width);
    const Index input_step =
        list.run > 1 && inputs_ == 1 ? list.step : tile.input.channel * channels_a_step;
    Product p{.depth = weights_.depth() * list.run,
              .taps = list.taps.data(),
              .tap_count = std::ssize(list.taps),
              .sum_block = tiling.sum_block,
              .block = is_integer(format_) ? weights_.blocks().block_words() : 1,
              .addend_row = tile.addend_pitch.value_or(0),
              .format = format_,
              .fetch_c = tile.output_lead > 0,
              .c_ahead = tile.output_lead};
    if (tiling.lanes == Lanes::Positions) {
      p.rows = part.filters;
      p.a_step = weights_.panel();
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
      p.b_step = weights_.step_size();
      p.panel = weights_.panel();
      p.b_panel = weights_.panel_size(part.set);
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
    const float* const weights = weights_.data() + part.weights;
    const float* const bias = weights_.data() + part.bias;
    const float* const input = (is_integer(format_) ? task.work + integers_ : task.input) +
                               part.input * tile.input.channel;
    float* const output = task.output + part.output * tile.output.channel;
    const bool along_channels = tiling.lanes == Lanes::Channels;
    const float* const addend =
        task.addend != nullptr
            ? task.addend + part.channel * (along_channels ? 1 : *tile.addend_pitch)
            : nullptr;
    if (along_channels) return {input, weights, output, addend, nullptr, bias};
    return {weights, input, output, addend, bias, nullptr, weights_.filter_rows(part.set)};
  }

  STEMK_NOINLINE void multiply_lines(const Task& task, const Part& part) const {
    const Tile& tile = *task.tile;
    BoundProduct own;
    if (!part.is_usual) bind_product(tile, part, own);
    const BoundProduct& bound = part.is_usual ? tile.product : own;
    if (tiling.skips_padding) return multiply_tap_by_tap(task, part, bound.product());
    const bool along_channels = tiling.lanes == Lanes::Channels;
    Operands first = operands_of(task, part);
    if (needs_row_tables(tile)) use_row_tables(task.work, bound.product().rows, first);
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

  /// Starts all sums with the bias, and adds each tap to those for which it meets no padding.
  STEMK_NOINLINE void multiply_tap_by_tap(const Task& task, const Part& part, Product p) const {
    const Tile& tile = *task.tile;
    p.a_row = p.c_row = p.tap_count = 0;
    Operands x = operands_of(task, part);
    const auto multiply_box = [&](const Region& box, Lookaheads* ahead) {
      p.rows = volume(box.extent);
      if (p.rows == 0) return;
      list_rows(tile, box, task.work);
      use_row_tables(task.work, p.rows, x);
      multiply(isa_, p, x, ahead);
    };
    multiply_box({{}, tile.extent}, nullptr);
    x.lane_bias = nullptr;
    x.addend = x.c;
    p.tap_count = 1;
    for (const Coord& offset : weights_.sets()[part.set].offsets) {
      Region box{};
      for (std::size_t a = 0; a < axis_count; ++a) {
        const auto [first, end] =
            unpadded_range(tile.source.start[a] + offset[a], tiling.input.windows[a].step,
                           tile.extent[a], task.tensor->size[a]);
        box.start[a] = first;
        box.extent[a] = end - first;
      }
      multiply_box(box, task.ahead);
      ++p.taps;
    }
  }

  Isa isa_;
  Locator locate_;
  Format format_;
  Index inputs_;
  DirectWeights weights_;
  Patch staged_;
  bool reads_in_place_ = false;
  std::vector<TapList> taps_;  // For each set: staged, and then in place.

  // For the integer formats.
  Index integers_ = 0;  // The input's, in the work area. The float before tells if it was finite.
  bool far_integers_ = false;  // They do not stay in the cache beside the weights.
};

}
