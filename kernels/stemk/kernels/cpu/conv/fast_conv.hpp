// Fast convolution, by Winograd's or Fourier's transforms along one or both of the two innermost
// axes. Inputs and weights are transformed into planes, each pair of planes makes one product, and
// the sums are transformed back. Lanes run along channels.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/conv/repair.hpp"
#include "stemk/kernels/cpu/conv/transformed_weights.hpp"
#include "stemk/kernels/cpu/tiled/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class FastConv final : public Method {
 public:
  STEMK_COLD static Tiling tile(const Schemes& schemes, const Geometry& geometry,
                                const Machine& machine, int threads) {
    const FastSizes sizes{schemes, geometry};
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const Index phases = geometry.phase_count;
    const Index channels = geometry.problem.out_per_group();
    TileRules rules{Lanes::Channels};
    rules.whole_vectors = true;
    if (!geometry.problem.channels_last) rules.input_slice = 2 * line_floats;
    rules.multiple = isa.rows / std::gcd(isa.rows, sizes.x().interleaved);
    for (const std::size_t a : {y_axis, x_axis}) {
      const Lattice& lattice = sizes.lattices[a];
      rules.granule[a] = lattice.granule();
      if (lattice.transforms())
        rules.padded_last_offset[a] = lattice.offset(lattice.pieces() - 1, lattice.taps - 1);
    }
    const Index outputs = Index{sizes.y().outputs} * sizes.x().outputs;
    const bool streams = streams_in_place(sizes, geometry, machine);
    const Index least = least_rows(sizes, geometry, machine, streams);
    const Index room =
        cache * 7 / 8 - (streams ? 2 * static_cast<Index>(weights_of(sizes, geometry)) : 0);
    const Index share = threads > 1 ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Index granule = isa.panel / std::gcd(isa.panel, phases);
    const auto footprint = [&](const Coord& t, Index block) {
      return sizes.rows(t) * sizes.points * block * phases +
             output_layout(geometry, rules, t, block).size;
    };
    const Coord tile = largest_tile(
        geometry, rules, least * outputs, std::min(share, 192 * outputs), [&](const Coord& t) {
          return input_layout(geometry, rules, t, sizes.channels, isa).size +
                     sizes.rows(t) * sizes.products * sizes.depth +
                     footprint(t, std::min(channels, 2 * granule)) <=
                 room;
        });
    Index most = granule;
    // Distant weights are prefetched in order, and only a block of one panel reads them so.
    while (most < channels && !are_weights_far(sizes, geometry, machine) &&
           footprint(tile, most + granule) <= (sizes.points > most_points ? 3 : 1) * cache / 2)
      most += granule;
    // A block is one product, so it stays within a group.
    const Index block = block_size(geometry, tile, most, granule, threads);
    return make_tiling(geometry, rules, tile, std::min(block, channels), isa);
  }

  STEMK_COLD FastConv(const Schemes& schemes, Tiling chosen, const Geometry& geometry,
                      const LayerWeights& constants, const Machine& machine)
      : sizes_(schemes, geometry),
        isa_(machine.isa),
        locate_(geometry, chosen),
        phases_(geometry.phase_count),
        weights_(sizes_, chosen, geometry, constants, isa_),
        repair_(sizes_, chosen, geometry, weights_, isa_) {
    name = sizes_.products > sizes_.points ? "fft" : "winograd";
    for (const Scheme& scheme : schemes) {
      if (scheme.transforms()) name += concat(" F(", scheme.outputs, ",", scheme.taps, ")");
    }
    tiling = std::move(chosen);

    Coord piece{};
    do {
      Coord offset{};
      for (std::size_t a = 0; a < axis_count; ++a) offset[a] = sizes_.lattices[a].offset(piece[a]);
      pieces_.push_back(locate_(offset));
    } while (next_place(piece, sizes_.pieces));
    x_band_ = locate_({0, 0, 0, sizes_.x().bands > 1 ? 1 : 0});

    const Index rows = sizes_.rows(tiling.tile);
    lanes_ = round_up(phases_ * tiling.block, isa_.width);
    // The last piece's last vector may run past the end of a row.
    input_row_ =
        spread_pitch(sizes_.depth + (sizes_.channels % isa_.width != 0 ? isa_.width - 1 : 0));
    input_plane_ = spread_pitch(rows * input_row_);
    // Where no other block needs the input, sums overwrite the planes that are used up, which
    // spares the cache. A product's sum is at most one plane further on than its input.
    const bool overwrites = tiling.blocks.size() == 1 && lanes_ <= input_row_;
    output_plane_ = overwrites ? input_plane_ : spread_pitch(rows * lanes_);
    const Index line = std::max(tiling.input.windows[x_axis].elements(tiling.tile[x_axis]) *
                                    round_up(sizes_.channels, isa_.width),
                                tiling.tile[x_axis] * lanes_);
    line_ = sizes_.y().transforms() && sizes_.x().transforms() ? spread_pitch(line) : 0;
    inputs_ = (overwrites ? 2 : sizes_.points) * output_plane_;
    line_buffer_ = inputs_ + sizes_.products * input_plane_;
    work_size = line_buffer_ + std::max(sizes_.y().points() * line_, repair_.buffer_size());
    density = real(sizes_.products * sizes_.depth * phases_) /
              real(Index{sizes_.y().outputs} * sizes_.x().outputs);
    weights_size = weights_.size();
    has_far_weights = are_weights_far(sizes_, geometry, machine);
    weights_lead_ = lanes_ > weights_.panel() ? index_limit : machine.caches.second / 16;
  }

  [[nodiscard]] bool can_read(const TensorLayout& input) const override {
    return sizes_.channels % isa_.width == 0 && locate_.has_lanes(input);
  }

  void prepare(const Task& task, Slice slice) const override {
    const Lattice& y = sizes_.y();
    const Lattice& x = sizes_.x();
    const Patch& input = task.tile->input;
    const Coord& extent = task.tile->extent;
    const Index channels = slice.count;
    const Index padded = round_up(channels, isa_.width);
    float* const between = task.work + line_buffer_;
    for_each_line(extent, input.pitch, [&](Index offset, Index row) {
      for (Index piece = 0, count = 1; piece < std::ssize(pieces_); piece += count) {
        count = adjacent_pieces(piece, input, slice);
        const float* from = task.input + offset + pieces_[to_size(piece)].in(input);
        float* to = task.work + inputs_ + row * input_row_ + piece * sizes_.channels + slice.first;
        Transform down{.points = y.points(),
                       .from = from,
                       .to = to,
                       .from_point = y.interleaved * input.pitch[y_axis],
                       .to_point = input_plane_,
                       .outer = {extent[x_axis], input.pitch[x_axis], input_row_},
                       .inner = {1, 0, 0},
                       .lanes = count * channels};
        if (!x.transforms()) {
          isa_.transform_input(down);
          continue;
        }
        Index pitch = input.pitch[x_axis];
        if (y.transforms()) {
          // One pass down the whole line serves all of its pieces along x.
          const Index along = piece % x.pieces();
          pitch = x.bands * padded;
          down.to = between;
          down.to_point = line_;
          down.outer = {round_up(extent[x_axis], x.granule()) + tiling.input.windows[x_axis].halo,
                        input.pitch[x_axis], pitch};
          down.inner = {x.bands, x_band_.in(input), padded};
          if (along == 0) isa_.transform_input(down);
          from =
              between + along % x.bands * padded + along / x.bands * x.taps * x.interleaved * pitch;
        }
        for (Index point = 0; point < y.points(); ++point) {
          isa_.transform_input({.points = x.points(),
                                .from = from + point * line_,
                                .to = to + point * x.points() * input_plane_,
                                .from_point = x.interleaved * pitch,
                                .to_point = input_plane_,
                                .outer = {ceil_div(extent[x_axis], x.granule()),
                                          x.granule() * pitch, x.interleaved * input_row_},
                                .inner = {x.interleaved, pitch, input_row_},
                                .lanes = count * channels});
        }
      }
    });
  }

  bool compute(const Task& task) const override {
    const Index lanes =
        round_up((phases_ - 1) * tiling.block + tiling.blocks[task.block].count, isa_.width);
    float* const sums = task.work;
    BoundProduct bound;
    Product p{.rows = sizes_.rows(task.tile->extent),
              .lanes = lanes,
              .depth = sizes_.depth,
              .sum_block = tiling.sum_block,
              .a_row = input_row_,
              .b_step = weights_.panel(),
              .panel = weights_.panel(),
              .b_panel = sizes_.depth * weights_.panel(),
              .c_row = lanes_,
              .addend_row = lanes_};
    bound.bind(isa_, p);
    const bool is_fourier = sizes_.products > sizes_.points;
    const auto operands = [&](Index index) -> Operands {
      const auto product = static_cast<int>(index);
      const int sum = is_fourier ? FourierPoints::sum_of(product) : product;
      const int addend = is_fourier ? FourierPoints::addend_of(product) : -1;
      return {task.work + inputs_ + product * input_plane_, weights_.at(task.block, product),
              sums + sum * output_plane_, addend < 0 ? nullptr : sums + addend * output_plane_};
    };
    const Index whole = sizes_.products - (sizes_.last_depth < p.depth ? 1 : 0);
    bound.run_each(isa_, whole, operands, task.ahead);
    if (whole < sizes_.products) {
      p.depth = sizes_.last_depth;
      multiply(isa_, p, operands(whole), task.ahead);
    }
    return transform_sums(task, sums, lanes, weights_.bias(task.block));
  }

  void repair(const Task& task, Slice slice) const override {
    repair_.run(task, slice, tiling.blocks[task.block].count, task.work, task.work + line_buffer_);
  }

  [[nodiscard]] MemoryBox weights_ahead(std::size_t block) const override {
    return weights_.ahead_of(block, weights_lead_);
  }

 private:
  static double weights_of(const FastSizes& sizes, const Geometry& geometry) {
    return real(sizes.products) * real(sizes.depth) *
           real(geometry.problem.out_channels * geometry.phase_count);
  }
  static bool are_weights_far(const FastSizes& sizes, const Geometry& geometry,
                              const Machine& machine) {
    return weights_of(sizes, geometry) > real(machine.caches.last) / 8;
  }

  /// Whether the transforms themselves read and write long lines that no near cache holds. What is
  /// prefetched for them must then outlast a tile's planes and weights, so tiles are kept small.
  static bool streams_in_place(const FastSizes& sizes, const Geometry& geometry,
                               const Machine& machine) {
    const LayerProblem& problem = geometry.problem;
    return machine.isa.is_narrow() && problem.channels_last && !sizes.y().transforms() &&
           !are_weights_far(sizes, geometry, machine) &&
           problem.input.elements() / 2 + problem.output.elements() / 2 > machine.caches.second;
  }

  /// Enough rows in a tile to repay fetching the weights, from wherever they fit, and to read long
  /// runs of each channel if those come first in memory.
  static Index least_rows(const FastSizes& sizes, const Geometry& geometry, const Machine& machine,
                          bool streams) {
    const double weights = weights_of(sizes, geometry);
    const bool has_short_runs = !geometry.problem.channels_last && sizes.y().transforms();
    const Index wanted = streams ? 3 * machine.isa.rows
                         : has_short_runs || weights > real(machine.caches.last) / 4 ? 168
                         : weights > real(machine.caches.second) / 2                 ? 48
                                                                                     : 24;
    const Index affordable = (Index{3} << 20) / sizes.products / sizes.depth;
    return std::clamp<Index>(affordable, machine.isa.rows, wanted);
  }

  /// How many pieces from this one on are a single run of lanes. That fills the vectors of a layer
  /// with few channels.
  [[nodiscard]] Index adjacent_pieces(Index first, const Patch& input, Slice slice) const {
    if (slice.count < sizes_.channels || (sizes_.y().transforms() && sizes_.x().transforms()))
      return 1;
    const Index start = pieces_[to_size(first)].in(input);
    Index count = 1;
    while (first + count < std::ssize(pieces_) &&
           pieces_[to_size(first + count)].in(input) == start + count * slice.count)
      ++count;
    return count;
  }

  /// Calls `visit(offset, row)` for each line along x, with the products' first row for that line.
  template <class Visit>
  void for_each_line(const Coord& extent, const Coord& pitch, Visit visit) const {
    const Coord lines{extent[0], extent[1], sizes_.y().rows(extent[y_axis]), 1};
    const Index length = sizes_.x().rows(extent[x_axis]);
    Coord line{};
    Index row = 0;
    do {
      visit(offset_of({line[0], line[1], sizes_.y().position(line[y_axis]), 0}, pitch), row);
      row += length;
    } while (next_place(line, lines));
  }

  /// Returns false if any output is not finite.
  bool transform_sums(const Task& task, const float* sums, Index lanes, const float* bias) const {
    const Lattice& y = sizes_.y();
    const Lattice& x = sizes_.x();
    const Patch& output = task.tile->output;
    const Coord& extent = task.tile->extent;
    float* const between = task.work + line_buffer_;
    bool finite = true;
    const auto transform = [&](const Transform& t) {
      finite &= is_finite(isa_.transform_output(t));
    };
    for_each_line(extent, output.pitch, [&](Index offset, Index row) {
      const float* from = sums + row * lanes_;
      float* to = task.output + offset;
      const Index pitch = y.transforms() ? lanes_ : output.pitch[x_axis];
      for (Index point = 0; x.transforms() && point < y.points(); ++point) {
        transform(
            {x.points(),
             x.outputs,
             from + point * x.points() * output_plane_,
             y.transforms() ? between + point * line_ : to,
             output_plane_,
             x.interleaved * pitch,
             {ceil_div(extent[x_axis], x.granule()), x.interleaved * lanes_, x.granule() * pitch},
             {x.interleaved, lanes_, pitch},
             lanes,
             y.transforms() ? nullptr : bias});
      }
      if (!y.transforms()) return;
      transform({y.points(),
                 y.outputs,
                 x.transforms() ? between : from,
                 to,
                 x.transforms() ? line_ : output_plane_,
                 y.interleaved * output.pitch[y_axis],
                 {extent[x_axis], lanes_, output.pitch[x_axis]},
                 {1, 0, 0},
                 lanes,
                 bias});
    });
    return finite;
  }

  FastSizes sizes_;
  Isa isa_;
  Locator locate_;
  Index phases_;
  TransformedWeights weights_;
  Repair repair_;
  std::vector<Location> pieces_;
  Location x_band_;
  // Strides of the transformed input and of the sums, both `[point][row][channel]`, in the work
  // area.
  Index input_row_ = 0;
  Index input_plane_ = 0;
  Index lanes_ = 0;
  Index output_plane_ = 0;
  Index inputs_ = 0;  // Where they begin. The sums come first.
  Index line_buffer_ = 0;
  Index line_ = 0;  // Between two points of a line that is transformed along one axis of two.
  Index weights_lead_ = 0;  // How far ahead to prefetch the weights, at most.
};

}
