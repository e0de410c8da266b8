// Winograd convolution along one or both of the two innermost axes, with lanes along channels.
//
// Every layer is first made a short stride-1 one. A stride's phases and the pieces of a long kernel
// join the reduction as further input channels, a transposed layer's phases are further output
// channels, and a dilated layer is interleaved plain ones.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/method.hpp"
#include "stemk/kernels/cpu/winograd_points.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// F(outputs, taps) along one axis. F(1, 1) leaves the axis as it is.
struct Scheme {
  int outputs = 1;
  int taps = 1;

  [[nodiscard]] int points() const { return outputs + taps - 1; }
  [[nodiscard]] bool transforms() const { return taps > 1; }
};

using Schemes = std::array<Scheme, axis_count>;

/// How a scheme lies on an axis.
struct Lattice : Scheme {
  Index interleaved = 1;  ///< The dilation: independent rows, whose outputs alternate.
  Index spacing = 1;      ///< Between the input positions of one piece.
  Index bands = 1;
  Index pieces_a_band = 1;
  Index last_tap_pieces = 0;  ///< The leading pieces that use their last tap.

  Lattice() = default;
  Lattice(const Axis& axis, Scheme scheme) : Scheme(scheme) {
    const Index offsets = axis.transposed ? axis.last_offset() + 1 : axis.kernel;
    if (transforms()) {
      interleaved = axis.dilation;
      bands = std::min(axis.step(), offsets);
    }
    spacing = transforms() ? axis.dilation * axis.step() : axis.dilation;
    pieces_a_band = ceil_div(ceil_div(offsets, bands), taps);
    const Index before_last_taps = (pieces_a_band * taps - 1) * bands;
    last_tap_pieces = pieces() - bands + std::clamp<Index>(offsets - before_last_taps, 0, bands);
  }

  [[nodiscard]] Index pieces() const { return pieces_a_band * bands; }
  [[nodiscard]] Index granule() const { return outputs * interleaved; }
  [[nodiscard]] Index offset(Index piece, int tap = 0) const {
    return piece % bands + (piece / bands * taps + tap) * spacing;
  }
  [[nodiscard]] Index rows(Index extent) const { return ceil_div(extent, granule()) * interleaved; }
  /// The first output of a row.
  [[nodiscard]] Index position(Index row) const {
    return row / interleaved * granule() + row % interleaved;
  }
};

class Winograd final : public Method {
 public:
  /// The schemes that keep the numerical contract on this layer.
  static std::vector<Schemes> candidates(const Geometry& geometry) {
    std::vector<Schemes> all;
    const auto dilated_phases = [](const Axis& axis) {
      return axis.transposed && axis.dilation > 1;
    };
    if (geometry.problem.groups > 1 ||
        std::any_of(geometry.axes.begin(), geometry.axes.end(), dilated_phases))
      return all;
    for (const Scheme y : schemes_for(geometry.axes[y_axis])) {
      for (const Scheme x : schemes_for(geometry.axes[x_axis])) {
        // The two axes' errors multiply: two of 6 points are as inexact as one of 8.
        const bool both = y.transforms() && x.transforms();
        if (both ? std::max(y.points(), x.points()) <= 6 : y.transforms() || x.transforms())
          all.push_back({{{}, {}, y, x}});
      }
    }
    return all;
  }

  static double estimate(const Schemes& schemes, const Geometry& geometry, const Machine& machine) {
    const Sizes sizes{schemes, geometry};
    const Isa& isa = machine.isa;
    const Index lanes = geometry.problem.out_channels * volume(geometry.phases);
    const double rows = real(sizes.rows(geometry.planned));
    const double passes = sizes.y().transforms() && sizes.x().transforms() ? 1.7 : 1;
    const double vectors = real(volume(sizes.pieces)) * real(ceil_div(sizes.channels, isa.width)) +
                           real(ceil_div(lanes, isa.width));
    const double weights =
        (real(sizes.points - 1) * real(sizes.depth) + real(sizes.last_depth)) * real(lanes);
    const double products =
        machine.cycles_for(std::max(rows, 4.0) * (weights + 4 * real(sizes.points * lanes))) *
        lane_waste(isa, lanes);
    // Weights that outgrow the cache are fetched again for each tile.
    const double fetches = weights > real(machine.caches.second) / 2
                               ? std::max(1.0, rows / real(least_rows(sizes, lanes, machine)))
                               : 0;
    return products + rows * real(sizes.points) * vectors * passes * 2.5 +
           fetches * weights * (weights > real(machine.caches.last) / 2 ? 0.6 : 0.15) +
           transfer_cycles(geometry, isa, Lanes::Channels,
                           input_elements(geometry) + output_elements(geometry));
  }

  static Tiling tile(const Schemes& schemes, const Geometry& geometry, const Machine& machine,
                     int threads) {
    const Sizes sizes{schemes, geometry};
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const Index phases = volume(geometry.phases);
    const Index channels = geometry.problem.out_channels;
    TileRules rules{Lanes::Channels};
    rules.whole_vectors = true;
    rules.multiple = tile_rows / std::gcd(Index{tile_rows}, sizes.x().interleaved);
    for (const std::size_t a : {y_axis, x_axis}) {
      const Lattice& lattice = sizes.lattices[a];
      rules.granule[a] = lattice.granule();
      if (lattice.transforms())
        rules.padded_last_offset[a] = lattice.offset(lattice.pieces() - 1, lattice.taps - 1);
    }
    const Index outputs = Index{sizes.y().outputs} * sizes.x().outputs;
    const Index least = least_rows(sizes, channels * phases, machine);
    const Index share = threads > 1 ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Index granule = isa.panel / std::gcd(isa.panel, phases);
    const auto footprint = [&](const Coord& t, Index block) {
      return sizes.rows(t) * sizes.points * block * phases +
             output_frame(geometry, rules, t, block).size;
    };
    const Coord tile = largest_tile(
        geometry, rules, least * outputs, std::min(share, 192 * outputs), [&](const Coord& t) {
          return input_frame(geometry, rules, t, sizes.channels, isa).size +
                     sizes.rows(t) * sizes.points * sizes.depth +
                     footprint(t, std::min(channels, 2 * granule)) <=
                 cache * 3 / 4;
        });
    Index most = granule;
    while (most < channels &&
           footprint(tile, most + granule) <= (sizes.points > most_points ? 3 : 1) * cache / 2)
      most += granule;
    return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, granule, threads),
                       isa);
  }

  Winograd(const Schemes& schemes, Tiling chosen, const Geometry& geometry,
           const LayerWeights& constants, const Machine& machine)
      : sizes_(schemes, geometry), isa_(machine.isa), phases_(volume(geometry.phases)) {
    name = "winograd";
    for (const Scheme& scheme : schemes) {
      if (scheme.transforms()) name += concat(" F(", scheme.outputs, ",", scheme.taps, ")");
    }
    tiling = std::move(chosen);
    reads_in_place = sizes_.channels % isa_.width == 0;

    Coord piece{};
    do {
      Coord offset{};
      for (std::size_t a = 0; a < axis_count; ++a) offset[a] = sizes_.lattices[a].offset(piece[a]);
      pieces_.push_back(locate(geometry, tiling.input, offset));
    } while (next_place(piece, sizes_.pieces));
    x_band_ = locate(geometry, tiling.input, {0, 0, 0, sizes_.x().bands > 1 ? 1 : 0});

    const Index rows = sizes_.rows(tiling.tile);
    lanes_ = round_up(phases_ * tiling.block, isa_.width);
    input_row_ = spread_pitch(round_up(
        sizes_.depth - sizes_.channels + round_up(sizes_.channels, isa_.width), isa_.width));
    input_plane_ = spread_pitch(rows * input_row_);
    for (Index row = 0; row < rows; ++row) {
      input_rows_.push_back(row * input_row_);
      sum_rows_.push_back(row * lanes_);
    }
    output_plane_ = spread_pitch(rows * lanes_);
    const Index line = std::max(tiling.input.windows[x_axis].elements(tiling.tile[x_axis]) *
                                    round_up(sizes_.channels, isa_.width),
                                tiling.tile[x_axis] * lanes_);
    line_ = sizes_.y().transforms() && sizes_.x().transforms() ? spread_pitch(line) : 0;
    work_size = sizes_.points * (input_plane_ + output_plane_) + sizes_.y().points() * line_;
    pack(geometry, WeightReader{geometry, constants});
    density = real(sizes_.points * sizes_.depth * phases_) /
              real(Index{sizes_.y().outputs} * sizes_.x().outputs);
    far_weights_ = packed_.size() > machine.caches.last / 8;
  }

  void prepare(const Task& task) const override {
    const Lattice& y = sizes_.y();
    const Lattice& x = sizes_.x();
    const Patch<const float>& input = task.input;
    const Index channels = sizes_.channels;
    const Index padded = round_up(channels, isa_.width);
    float* const between = line_buffer(task);
    for_each_line(task, input.pitch, [&](Index offset, Index row) {
      for (Index piece = 0; piece < std::ssize(pieces_); ++piece) {
        const float* from = input.data + offset + pieces_[to_size(piece)].in(input);
        float* to = task.work + row * input_row_ + piece * channels;
        Transform down{.points = y.points(),
                       .from = from,
                       .to = to,
                       .from_point = y.interleaved * input.pitch[y_axis],
                       .to_point = input_plane_,
                       .outer = {task.extent[x_axis], input.pitch[x_axis], input_row_},
                       .inner = {1, 0, 0},
                       .lanes = channels};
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
          down.outer = {
              round_up(task.extent[x_axis], x.granule()) + tiling.input.windows[x_axis].halo,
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
                                .outer = {ceil_div(task.extent[x_axis], x.granule()),
                                          x.granule() * pitch, x.interleaved * input_row_},
                                .inner = {x.interleaved, pitch, input_row_},
                                .lanes = channels});
        }
      }
    });
  }

  void compute(const Task& task) const override {
    const Index lanes =
        round_up((phases_ - 1) * tiling.block + tiling.blocks[task.block].count, isa_.width);
    const float* bias = packed_.data() + static_cast<Index>(task.block) * block_size_;
    float* const sums = task.work + sizes_.points * input_plane_;
    const Tap only_tap;
    Product p{.rows = sizes_.rows(task.extent),
              .lanes = lanes,
              .taps = &only_tap,
              .tap_count = 1,
              .a_step = 1,
              .a_rows = input_rows_.data(),
              .b_step = panel_,
              .b_panel = sizes_.depth * panel_,
              .c_rows = sum_rows_.data(),
              .ahead = task.ahead};
    if (far_weights_ && task.ahead != nullptr) {
      const Index rest = packed_.data() + packed_.size() - (bias + point_size_);
      task.ahead->weights.aim(
          Lookahead::Box{bias + point_size_}.repeat(std::min(block_size_, rest), 1),
          real(p.rows * lanes * sizes_.depth * sizes_.points));
    }
    for (Index point = 0; point < sizes_.points; ++point) {
      p.depth = point == sizes_.points - 1 ? sizes_.last_depth : sizes_.depth;
      p.a = task.work + point * input_plane_;
      p.b = bias + lanes_ + point * point_size_;
      p.c = sums + point * output_plane_;
      multiply(isa_, p);
    }
    transform_sums(task, sums, lanes, bias);
  }

 private:
  /// The sizes of the products that a choice of schemes leads to.
  struct Sizes {
    std::array<Lattice, axis_count> lattices{};
    Coord pieces{};
    Index channels;
    Index points;
    Index depth;
    Index last_depth;  ///< At infinity, which sees only each piece's last tap.

    Sizes(const Schemes& schemes, const Geometry& geometry)
        : channels(geometry.problem.in_channels()) {
      for (std::size_t a = 0; a < axis_count; ++a) {
        lattices[a] = {geometry.axes[a], schemes[a]};
        pieces[a] = lattices[a].pieces();
      }
      points = Index{y().points()} * x().points();
      depth = volume(pieces) * channels;
      const Lattice& only = x().transforms() ? x() : y();
      last_depth = points == only.points() && volume(pieces) == only.pieces()
                       ? only.last_tap_pieces * channels
                       : depth;
    }

    [[nodiscard]] const Lattice& y() const { return lattices[y_axis]; }
    [[nodiscard]] const Lattice& x() const { return lattices[x_axis]; }
    [[nodiscard]] Index rows(const Coord& extent) const {
      return volume({extent[0], extent[1], y().rows(extent[y_axis]), x().rows(extent[x_axis])});
    }
  };

  static std::vector<Scheme> schemes_for(const Axis& axis) {
    std::vector<Scheme> schemes{{}};
    const Index taps = ceil_div(axis.kernel, axis.stride);
    if (axis.stride > 1 && axis.dilation > 1) return schemes;
    for (int piece = 2; piece <= std::min<Index>(taps, 5); ++piece) {
      for (int points = std::max(fewest_points, piece + 1); points <= most_points; ++points) {
        schemes.push_back({points - piece + 1, piece});
      }
    }
    return schemes;
  }

  /// Enough rows in a tile to repay fetching the weights, from wherever they fit.
  static Index least_rows(const Sizes& sizes, Index lanes, const Machine& machine) {
    const double weights = real(sizes.points) * real(sizes.depth) * real(lanes);
    const Index wanted = weights <= real(machine.caches.second) / 2 ? 12
                         : weights <= real(machine.caches.last) / 4 ? 48
                                                                    : 96;
    const Index affordable = (Index{2} << 20) / sizes.points / sizes.depth;
    return std::clamp<Index>(affordable, tile_rows, wanted);
  }

  [[nodiscard]] float* line_buffer(const Task& task) const {
    return task.work + sizes_.points * (input_plane_ + output_plane_);
  }

  /// Calls `visit(offset, row)` for each line along x, with the products' first row for that line.
  template <class Visit>
  void for_each_line(const Task& task, const Coord& pitch, Visit visit) const {
    const Coord lines{task.extent[0], task.extent[1], sizes_.y().rows(task.extent[y_axis]), 1};
    const Index length = sizes_.x().rows(task.extent[x_axis]);
    Coord line{};
    Index row = 0;
    do {
      visit(offset_of({line[0], line[1], sizes_.y().position(line[y_axis]), 0}, pitch), row);
      row += length;
    } while (next_place(line, lines));
  }

  void transform_sums(const Task& task, const float* sums, Index lanes, const float* bias) const {
    const Lattice& y = sizes_.y();
    const Lattice& x = sizes_.x();
    const Patch<float>& output = task.output;
    float* const between = line_buffer(task);
    for_each_line(task, output.pitch, [&](Index offset, Index row) {
      const float* from = sums + row * lanes_;
      float* to = output.data + offset;
      const Index pitch = y.transforms() ? lanes_ : output.pitch[x_axis];
      for (Index point = 0; x.transforms() && point < y.points(); ++point) {
        isa_.transform_output({x.points(),
                               x.outputs,
                               from + point * x.points() * output_plane_,
                               y.transforms() ? between + point * line_ : to,
                               output_plane_,
                               x.interleaved * pitch,
                               {ceil_div(task.extent[x_axis], x.granule()), x.interleaved * lanes_,
                                x.granule() * pitch},
                               {x.interleaved, lanes_, pitch},
                               lanes,
                               y.transforms() ? nullptr : bias});
      }
      if (!y.transforms()) return;
      isa_.transform_output({y.points(),
                             y.outputs,
                             x.transforms() ? between : from,
                             to,
                             x.transforms() ? line_ : output_plane_,
                             y.interleaved * output.pitch[y_axis],
                             {task.extent[x_axis], lanes_, output.pitch[x_axis]},
                             {1, 0, 0},
                             lanes,
                             bias});
    });
  }

  /// For each block: the bias, then `[point][panel][piece][input channel][phase and output
  /// channel]`.
  void pack(const Geometry& geometry, const WeightReader& weights) {
    panel_ = std::min(isa_.panel, lanes_);
    point_size_ = round_up(lanes_, panel_) * sizes_.depth;
    block_size_ = lanes_ + sizes_.points * point_size_;
    packed_ = FloatBuffer(capped_product(block_size_, std::ssize(tiling.blocks)));
    const std::vector<double> factors = weight_factors();
    const std::size_t taps = factors.size() / to_size(sizes_.points);
    std::vector<double> values(taps * to_size(panel_));  // `[tap][lane]`, as is `sources`.
    std::vector<double> sums(to_size(panel_));

    float* block_data = packed_.data();
    for (const ChannelBlock& block : tiling.blocks) {
      for (Index lane = 0; lane < phases_ * tiling.block; ++lane) {
        if (lane % tiling.block < block.count)
          block_data[lane] = weights.bias(block.first + lane % tiling.block);
      }
      float* to = block_data + lanes_;
      for (Index first_lane = 0; first_lane < lanes_; first_lane += panel_) {
        Coord piece{};
        do {
          const std::vector<const float*> sources =
              find_weights(geometry, weights, block, first_lane, piece);
          for (Index in = 0; in < sizes_.channels; ++in, to += panel_) {
            const Index offset = in * weights.channel_stride();
            for (std::size_t i = 0; i < sources.size(); ++i)
              values[i] = sources[i] != nullptr ? sources[i][offset] : 0;
            for (Index point = 0; point < sizes_.points; ++point) {
              std::fill(sums.begin(), sums.end(), 0);
              for (std::size_t tap = 0; tap < taps; ++tap) {
                const double factor = factors[to_size(point) * taps + tap];
                for (std::size_t i = 0; i < sums.size() && factor != 0; ++i)
                  sums[i] += factor * values[tap * sums.size() + i];
              }
              std::transform(sums.begin(), sums.end(), to + point * point_size_,
                             [](double sum) { return static_cast<float>(sum); });
            }
          }
        } while (next_place(piece, sizes_.pieces));
      }
      block_data += block_size_;
    }
  }

  /// `[point][tap]`, where both run over y and then x.
  [[nodiscard]] std::vector<double> weight_factors() const {
    const auto factor = [](const Lattice& lattice, Index point, int tap) {
      return lattice.transforms() ? Points{lattice.points()}.weight_factor(static_cast<int>(point),
                                                                           tap, lattice.taps)
                                  : 1;
    };
    const Lattice& x = sizes_.x();
    std::vector<double> factors;
    for (Index point = 0; point < sizes_.points; ++point) {
      for (int tap = 0; tap < sizes_.y().taps * x.taps; ++tap) {
        factors.push_back(factor(sizes_.y(), point / x.points(), tap / x.taps) *
                          factor(x, point % x.points(), tap % x.taps));
      }
    }
    return factors;
  }

  /// `[tap][lane]`: one piece's weights for the first input channel, or null where there is none.
  [[nodiscard]] std::vector<const float*> find_weights(const Geometry& geometry,
                                                       const WeightReader& weights,
                                                       const ChannelBlock& block, Index first_lane,
                                                       const Coord& piece) const {
    std::vector<const float*> sources;
    const Coord taps{1, 1, sizes_.y().taps, sizes_.x().taps};
    Coord tap{};
    do {
      for (Index lane = first_lane; lane < first_lane + panel_; ++lane) {
        const Coord phase = place_at(lane / tiling.block, geometry.phases);
        bool exists = lane / tiling.block < phases_ && lane % tiling.block < block.count;
        Coord kernel{};
        for (std::size_t a = 0; a < axis_count; ++a) {
          kernel[a] = geometry.axes[a].tap_at(
              phase[a], sizes_.lattices[a].offset(piece[a], static_cast<int>(tap[a])));
          exists = exists && kernel[a] >= 0;
        }
        sources.push_back(exists ? weights.filter(block.first + lane % tiling.block) +
                                       weights.tap_offset(kernel)
                                 : nullptr);
      }
    } while (next_place(tap, taps));
    return sources;
  }

  Sizes sizes_;
  Isa isa_;
  Index phases_;
  std::vector<Location> pieces_;
  Location x_band_;
  // Strides of the transformed input and of the sums, both `[point][row][channel]`, in the work
  // area.
  Index input_row_ = 0;
  Index input_plane_ = 0;
  Index lanes_ = 0;
  Index output_plane_ = 0;
  std::vector<Index> input_rows_;
  std::vector<Index> sum_rows_;
  Index line_ = 0;  // Between two points of a line that is transformed along one axis of two.
  // Strides of the packed weights.
  Index panel_ = 0;
  Index point_size_ = 0;
  Index block_size_ = 0;
  FloatBuffer packed_;
  bool far_weights_ = false;  // Too large to stay in a cache.
};

}
