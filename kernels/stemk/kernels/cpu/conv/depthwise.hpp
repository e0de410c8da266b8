// Depthwise convolution. The kernels walk down rows that share one channel's weights: the positions
// of a line if lanes hold channels, or the lines of a plane if they hold positions.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/conv/phases.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Depthwise final : public Method {
 public:
  static bool suits(Lanes lanes, const Geometry& geometry, Index sum_block) {
    const LayerProblem& problem = geometry.problem;
    return problem.groups > 1 && problem.in_per_group() == 1 && problem.out_per_group() == 1 &&
           geometry.taps() <= sum_block &&
           (lanes == Lanes::Channels || geometry.planned[y_axis] >= 4 || by_lines(lanes, geometry));
  }

  /// Lines that share no input are computed one by one, unless they are short and many.
  static bool by_lines(Lanes lanes, const Geometry& geometry) {
    return lanes == Lanes::Positions && geometry.kernel[y_axis] == 1 &&
           (geometry.planned[y_axis] < 4 || geometry.planned[x_axis] >= 64);
  }

  /// The side of the taps, if they are a square that `Lanewise` takes as one, or else 0.
  static Index square_side(Lanes lanes, const Geometry& geometry, const Machine& machine) {
    const Axis& x = geometry.axes[x_axis];
    const Axis& y = geometry.axes[y_axis];
    const bool is_square = !x.transposed && y.kernel == x.kernel && y.stride == x.stride &&
                           geometry.taps() == x.kernel * y.kernel;
    const bool can_move = x.dilation == 1 && y.dilation == 1
                              ? x.stride <= 2
                              : lanes == Lanes::Channels && x.stride == 1 &&
                                    std::max(x.span(), y.span()) <= 80 &&
                                    geometry.planned[y_axis] > y.dilation;
    const bool has_kernel =
        x.kernel % 2 == 1 && x.kernel > 1 && x.kernel <= machine.isa.largest_side;
    return is_square && can_move && has_kernel ? x.kernel : 0;
  }

  /// Whether squares of this side are computed in boxes of outputs, and not by a moving square.
  static bool by_boxes(Lanes lanes, Index side) { return lanes == Lanes::Channels && side == 3; }

  STEMK_COLD static Tiling tile(Lanes lanes, const Geometry& geometry, const Machine& machine,
                                int threads) {
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const bool along_channels = lanes == Lanes::Channels;
    const bool channels_last = geometry.problem.channels_last;
    const Index side = square_side(lanes, geometry, machine);
    const bool is_square = side > 0;
    TileRules rules{lanes};
    // A square needs evenly spaced rows and columns. This rules out a band for each tap.
    for (std::size_t a = y_axis; a < axis_count && is_square; ++a)
      rules.padded_last_offset[a] = geometry.axes[a].last_offset();
    const auto footprint = [&](const Coord& t, Index channels) {
      return input_layout(geometry, rules, t, channels, isa).size +
             output_layout(geometry, rules, t, channels).size;
    };
    // Whole rows of channels are read in order. Few channels leave room for tall tiles.
    const Index granule = along_channels ? isa.width : 1;
    const Index least = along_channels ? std::min(round_up(geometry.problem.groups, granule),
                                                  channels_last ? 1024 : 4 * isa.width)
                                       : 1;
    // A single line is read only once, and the hardware prefetcher does best on a long one.
    const Index budget = cache / (along_channels ? 2 : by_lines(lanes, geometry) ? 4 : 32);
    const Index share = channels_last ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Coord interleaved = interleaving(geometry);
    // Each plain layer should have a whole strip of rows.
    const Index strip =
        along_channels ? lanewise_rows * interleaved[x_axis]
        : interleaved[y_axis] > 1
            ? capped_product(lanewise_rows * interleaved[y_axis], geometry.planned[x_axis])
            : 0;
    Coord tile =
        largest_tile(geometry, rules,
                     std::max(4 * isa.panel, std::min({strip, share, (Index{1} << 19) / least})),
                     std::min(share, along_channels ? cache / 16 : budget),
                     [&](const Coord& t) { return footprint(t, least) <= budget; });
    if (by_boxes(lanes, side))  // A box has two lines.
      tile[y_axis] =
          std::min(round_up(tile[y_axis], 2 * interleaved[y_axis]), geometry.planned[y_axis]);

    const auto channels_in = [&](Index floats) { return least * floats / footprint(tile, least); };
    // A tile that is transposed on its way in and out is best kept small.
    const Index wanted = channels_in(along_channels == channels_last ? cache / 2 : cache / 16);
    // Whole rows of channels give way only to the halo of a widely dilated square.
    const Index fewest = is_square ? std::clamp(channels_in(3 << 19), granule, least) : least;
    const Index most = std::max(wanted, fewest);
    return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, granule, threads),
                       isa);
  }

  STEMK_COLD Depthwise(Lanes lanes, Tiling chosen, const Geometry& geometry,
                       const LayerWeights& constants, const Machine& machine)
      : isa_(machine.isa),
        row_axis_(lanes == Lanes::Channels ? x_axis : y_axis),
        interleaved_(interleaving(geometry)),
        filter_size_(1 + geometry.taps()),
        side_(square_side(lanes, geometry, machine)),
        by_lines_(by_lines(lanes, geometry)),
        is_far_(geometry.problem.input.elements() > 3 * machine.caches.second) {
    name = lanes == Lanes::Positions ? "depthwise along positions" : "depthwise along channels";
    tiling = std::move(chosen);
    pads_itself = true;
    // A square reads a staged plane as it is, and not split into the phases of its stride.
    Index pitch = 1;
    for (std::size_t a = axis_count; side_ > 0 && lanes == Lanes::Positions && a-- > 0;) {
      Window& window = tiling.input.windows[a];
      window.band_pitch = pitch;
      window.pitch = pitch * window.bands;
      pitch *= window.elements(tiling.tile[a]);
    }
    if (side_ == 0) work_size = geometry.taps() * Index{sizeof(TapRun) / sizeof(float)};
    // A moving square comes back to each channel's filter, or to its plane, for each column.
    const Index cache = machine.caches.first;
    channels_a_call_ = lanes == Lanes::Positions ? ceil_div(cache / 12, tiling.input.channel)
                       : by_boxes(lanes, side_)
                           ? tiling.block
                           : round_up(ceil_div(cache / 4, filter_size_), isa_.width);

    const Index together = lanes == Lanes::Positions ? 1 : isa_.width;
    block_floats_ = round_up(tiling.block, together) * filter_size_;
    zeros_ = std::ssize(tiling.blocks) * block_floats_;
    packed_ = FloatBuffer(zeros_ + (by_boxes(lanes, side_) ? round_up(tiling.block, together) : 0));
    const WeightReader weights{geometry, constants};
    Index entry = 0;
    const auto pack = [&](auto value_of) {
      float* to = packed_.data() + entry++ * together;
      for (const ChannelBlock& block : tiling.blocks) {
        for (Index i = 0; i < block.count; i += together) {
          for (Index lane = 0; lane < together; ++lane)
            to[i * filter_size_ + lane] =
                i + lane < block.count ? value_of(block.first + i + lane) : 0;
        }
        if (&block != &tiling.blocks.back()) to += block_floats_;
      }
    };
    pack([&](Index channel) { return weights.bias(channel); });
    for (const PhaseSet& set : phase_sets(geometry, weights, false)) {
      std::vector<Run>& runs = phases_.emplace_back();
      Coord next{-1};  // The offset that would continue the last run.
      for (const std::size_t tap : in_order_of_sum(set, geometry)) {
        const Coord& at = set.offsets[tap];
        const bool slides = at == next && tiling.input.windows[row_axis_].halo > 0;
        if (!slides || runs.back().taps == longest_run)
          runs.push_back({at, tiling.input.locate(at), entry, 0});
        ++runs.back().taps;
        pack([&, i = set.weights[tap]](Index channel) { return weights.filter(channel)[i]; });
        next = at;
        next[row_axis_] += geometry.axes[row_axis_].step() * interleaved_[row_axis_];
      }
    }
  }

  [[nodiscard]] bool can_read(const TensorLayout& input) const override {
    // Vast strides could overflow the offsets of padding, though that is never read.
    const auto is_modest = [&](std::size_t a) {
      return capped_product(magnitude(input.stride[a]),
                            tiling.input.windows[a].reach(tiling.tile[a])) < index_limit / 64;
    };
    return is_modest(y_axis) && is_modest(x_axis) &&
           (tiling.lanes == Lanes::Channels
                ? input.channel == 1
                : input.stride[x_axis] == 1 &&
                      tiling.input.windows[x_axis].step <= (side_ > 0 ? 2 : 1));
  }

  bool compute(const Task& task) const override {
    const Tile& tile = *task.tile;
    const ChannelBlock& block = tiling.blocks[task.block];
    Lanewise p{.lanes_are_channels = tiling.lanes == Lanes::Channels,
               .channels = {block.count, tile.input.channel, tile.output.channel},
               .rows = {0, interleaved_[row_axis_] * tile.input.pitch[row_axis_],
                        interleaved_[row_axis_] * tile.output.pitch[row_axis_]},
               .columns = {tile.extent[x_axis], 1, 1},
               .input = task.input,
               .output = task.output,
               .filters = packed_.data() + static_cast<Index>(task.block) * block_floats_,
               .filter_size = filter_size_};
    side_ > 0 ? compute_squares(task, p) : compute_runs(task, p);
    return true;
  }

 private:
  struct Run {
    Coord offset;
    Index staged;
    Index weights;
    Index taps;
  };

  /// Along each axis, a dilated layer is this many plain ones, whose positions alternate.
  static Coord interleaving(const Geometry& geometry) {
    Coord layers{};
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Axis& axis = geometry.axes[a];
      layers[a] = axis.stride == 1 && axis.kernel > 1 ? axis.dilation : 1;
    }
    return layers;
  }

  /// How many of the next `count` positions belong to the same plain layer as the first.
  [[nodiscard]] Index own(std::size_t axis, Index count) const {
    return count <= 0 ? 0 : interleaved_[axis] == 1 ? count : ceil_div(count, interleaved_[axis]);
  }

  /// Padding is left out even where it is staged.
  void compute_squares(const Task& task, Lanewise& p) const {
    const Tile& tile = *task.tile;
    const auto& windows = tiling.input.windows;
    const Coord& size = task.tensor->size;
    Coord stride = task.tensor->stride;
    for (std::size_t a = 0; a < axis_count && !tile.input.in_place; ++a)
      stride[a] = windows[a].band_pitch;
    p.side = side_;
    p.zeros = packed_.data() + zeros_;
    p.step = windows[x_axis].step;
    const Index channels = p.channels.size;
    p.prefetches =
        is_far_ && tile.input.in_place && interleaved_[x_axis] * stride[x_axis] == channels;
    const float* const filters = p.filters;
    Coord planes = tile.extent;
    for (const std::size_t a : {y_axis, x_axis}) planes[a] = std::min(interleaved_[a], planes[a]);
    Coord plane{};
    do {
      Coord at = tile.source.start;
      for (std::size_t a = 0; a < axis_count; ++a) at[a] += plane[a] * windows[a].step;
      const auto walk = [&](std::size_t a, Index& first, Index& end) {
        const Index count = own(a, tile.extent[a] - plane[a]);
        first = own(a, -at[a]);
        end = std::max(first, std::min(own(a, size[a] - at[a]), (count - 1) * p.step + side_));
        return Loop{count, interleaved_[a] * stride[a], interleaved_[a] * tile.output.pitch[a]};
      };
      p.rows = walk(row_axis_, p.real.first_row, p.real.end_row);
      p.columns = walk(x_axis + y_axis - row_axis_, p.real.first_column, p.real.end_column);
      if (at[0] < 0 || at[0] >= size[0] || at[1] < 0 || at[1] >= size[1]) {
        p.real = {};
        at = {};
      }
      const float* const input = task.input + offset_of(tile.input.in_place ? at : plane, stride);
      for (Index channel = 0; channel < channels; channel += channels_a_call_) {
        p.channels.size = std::min(channels_a_call_, channels - channel);
        p.filters = filters + channel * filter_size_;
        p.input = input + channel * p.channels.from;
        p.output = task.output + offset_of(plane, tile.output.pitch) + channel * p.channels.to;
        isa_.multiply_lanewise(p);
      }
    } while (next_place(plane, planes));
  }

  void compute_runs(const Task& task, Lanewise& p) const {
    const Tile& tile = *task.tile;
    p.runs = new (task.work) TapRun[to_size(work_size) * sizeof(float) / sizeof(TapRun)];
    Coord lines = tile.extent;
    lines[x_axis] = 1;
    p.is_line = by_lines_;
    if (!by_lines_) lines[row_axis_] = std::min(interleaved_[row_axis_], tile.extent[row_axis_]);
    Coord line{};
    do {
      p.rows.size = by_lines_ ? 1 : own(row_axis_, tile.extent[row_axis_] - line[row_axis_]);
      p.output = task.output + offset_of(line, tile.output.pitch);
      for (const std::vector<Run>& runs : phases_) {
        p.runs_end = p.runs;
        for (const Run& run : runs) place(run, task, line, p);
        isa_.multiply_lanewise(p);
        if (&runs != &phases_.back()) p.output += tiling.block * tile.output.channel;
      }
    } while (next_place(line, lines));
  }

  /// Adds a run to those of a line, with the part of it that is not padding.
  void place(const Run& run, const Task& task, const Coord& line, Lanewise& p) const {
    const Tile& tile = *task.tile;
    Unpadded real{0, p.rows.size + run.taps - 1, 0, p.columns.size};
    Index input = tile.input.in_place ? 0 : run.staged + offset_of(line, tile.input.pitch);
    for (std::size_t a = 0; a < axis_count && tile.input.in_place; ++a) {
      const Index step = tiling.input.windows[a].step;
      const Index size = task.tensor->size[a];
      const Index at = tile.source.start[a] + line[a] * step + run.offset[a];
      if (a == row_axis_) {
        const Index row = step * interleaved_[a];
        if (at < 0) real.first_row = ceil_div(-at, row);
        if (at + (real.end_row - 1) * row >= size) real.end_row = ceil_div(size - at, row);
        if (real.first_row >= real.end_row) return;
      } else if (a == x_axis) {
        real.first_column = -at;
        real.end_column = std::min(real.end_column, size - at);
        if (std::max<Index>(real.first_column, 0) >= real.end_column) return;
      } else if (at < 0 || at >= size) {
        return;
      }
      input += at * task.tensor->stride[a];
    }
    *p.runs_end++ = {input, run.weights, run.taps, real, 0, 0};
  }

  /// A square's taps row by row, or others with those that can share a run as neighbours. The tile
  /// has no say in this.
  [[nodiscard]] std::vector<std::size_t> in_order_of_sum(const PhaseSet& set,
                                                         const Geometry& geometry) const {
    const auto key = [&](std::size_t tap) {
      Coord band = set.offsets[tap];
      if (side_ > 0) return std::pair{Coord{band[row_axis_]}, Index{0}};
      band[row_axis_] %= geometry.axes[row_axis_].step();
      return std::pair{band, set.offsets[tap][row_axis_]};
    };
    std::vector<std::size_t> order;
    for (std::size_t tap = 0; tap < set.offsets.size(); ++tap) {
      order.push_back(tap);
      for (std::size_t i = tap; i > 0 && key(tap) < key(order[i - 1]); --i)
        std::swap(order[i], order[i - 1]);
    }
    return order;
  }

  Isa isa_;
  std::size_t row_axis_;
  Coord interleaved_;
  Index filter_size_;
  Index side_;
  bool by_lines_;
  bool is_far_;                // The input is well beyond the second cache level.
  Index block_floats_ = 0;     // Of a block's filters.
  Index zeros_ = 0;            // In `packed_`, after the filters.
  Index channels_a_call_ = 0;  // Of the square kernel.
  std::vector<std::vector<Run>> phases_;
  FloatBuffer packed_;
};

}
