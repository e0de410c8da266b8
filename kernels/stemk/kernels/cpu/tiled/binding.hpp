// Binding: all that follows from a call's shapes and strides, worked out before any arithmetic.
#pragma once

#include <memory>

#include "stemk/kernels/cpu/epilogue.hpp"
#include "stemk/kernels/cpu/tiled/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// What planning fixes.
struct TiledPlan {
  Geometry geometry;
  Machine machine;
  std::unique_ptr<const Method> method;
  ChannelTerms terms;
  double cycles_a_position;
  int threads;
  Index weights;
  Index blocks;  ///< Not counting those of gates.
  Index scratch_size;
};

/// A tile's part of a tensor of the output's shape.
struct TilePart {
  Index offset;
  /// Whether the part is a `Plane` that matches the tile in scratch, and if so, how it lies.
  bool is_plane;
  bool repeats;
  Index pitch;
};

struct BoundTile : Tile {
  Region target;  ///< What it writes of the output.
  Index input_offset;
  TilePart output_part;
  std::array<TilePart, term_count> term_parts;
  std::size_t first_step;  ///< The method does any step before this one.
  Index positions;         ///< In scratch, with the gaps between lines.
  bool needs_scratch;
};

/// A box of indices of a view.
struct Bounds {
  Shape begin;
  Shape end;
};

/// Plain data, which allocates nothing.
class Binding {
 public:
  /// Only the layouts of the call's views matter.
  void bind(const TiledPlan& plan, const LayerCall& call) {
    plan_ = &plan;
    const Geometry& geometry = plan.geometry;
    input = geometry.layout(call.input.layout());
    output = geometry.layout(call.output.layout());
    for (std::size_t term = addend_term; term < term_count; ++term) {
      if (const auto* view = plan.terms.view(static_cast<Term>(term), call))
        terms[term] = geometry.layout(view->layout());
      terms[term].size = output.size;  // A term for each channel has the planned shape.
    }
    steps = plan.terms.steps(plan.machine.isa, geometry.problem.activation, call);
    sweep = geometry.sweep(call.input.shape(), call.output.shape());
    channels = {0, call.output.shape()[1]};
    outputs_ = call.output.layout().elements();
    // The last cache level is shared, so a part of it is all that a run can count on.
    const Index parts = tiling().whole_vectors ? 8 : tiling().by_strip() ? 4 : 2;
    prefetches_ =
        plan.method->density > 0 &&
        call.input.layout().elements() + outputs_ + plan.weights > plan.machine.caches.last / parts;
    reads_in_place_ = !geometry.problem.activates_input() && plan.method->can_read(input);
    first_block = 0;
    blocks = plan.blocks;
    finish();
  }

  /// Narrows a whole binding to a part of the output, which is not empty. The outputs in it get the
  /// bits that they would in the whole, and no others are written.
  void narrow(const Bounds& part) {
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Axis& axis = plan_->geometry.axes[a];
      if (axis.source < 0) continue;
      const Index begin = part.begin[axis.source];
      const Index granule = tiling().granule[a];
      const Index first = (begin - sweep.output_origin[a]) / axis.phases() / granule * granule;
      const Index end = ceil_div(part.end[axis.source] - sweep.output_origin[a], axis.phases());
      sweep.count[a] = end - first;
      sweep.input_origin[a] += first * axis.step();
      sweep.output_origin[a] += first * axis.phases() - begin;
      output.crop(a, begin, part.end[axis.source]);
      for (TensorLayout& term : terms) term.crop(a, begin, part.end[axis.source]);
    }
    channels = {part.begin[1], part.end[1] - part.begin[1]};
    const std::vector<ChannelBlock>& all = tiling().blocks;
    while (all[to_size(first_block)].first + all[to_size(first_block)].count <= part.begin[1])
      ++first_block;
    while (all[to_size(blocks - 1)].first >= part.end[1]) --blocks;
    blocks -= first_block;
    finish();
  }

  /// The part of the input that a run reads, with all channels.
  [[nodiscard]] Bounds reach() const {
    const Shape& planned = plan_->geometry.problem.input.shape();
    Bounds bounds{Shape::filled(planned.rank(), 0), planned};
    for (std::size_t a = 0; a < axis_count; ++a) {
      const int source = plan_->geometry.axes[a].source;
      if (source < 0) continue;
      const Index span =
          tiling().input.windows[a].reach(round_up(sweep.count[a], tiling().granule[a]));
      bounds.begin[source] = std::clamp<Index>(sweep.input_origin[a], 0, input.size[a]);
      bounds.end[source] = std::clamp<Index>(sweep.input_origin[a] + span, 0, input.size[a]);
    }
    return bounds;
  }

  void bind_tile(const Coord& place, BoundTile& tile) const {
    const Tiling& tiling = this->tiling();
    const Method& method = *plan_->method;
    bool output_is_whole = channels.count == plan_->geometry.problem.output.shape()[1];
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Index first = place[a] * tiling.tile[a];
      const Index extent = std::min(tiling.tile[a], sweep.count[a] - first);
      tile.extent[a] = tile.target.extent[a] = extent;
      tile.source.extent[a] =
          tiling.padded_last_offset[a] > 0 ? round_up(extent, tiling.granule[a]) : extent;
      tile.source.start[a] = sweep.input_origin[a] + first * tiling.input.windows[a].step;
      tile.target.start[a] = sweep.output_origin[a] + first * tiling.output.windows[a].step;
      output_is_whole =
          output_is_whole && tile.source.extent[a] == extent && tile.target.start[a] >= 0;
    }
    bind_input(tile);
    bind_output(tile, output_is_whole);
    tile.prefetches = prefetches_;
    tile.output_lead = prefetches_ && tile.output.in_place ? output_lead(tile.extent[x_axis]) : 0;
    const bool works = method.bind(tile);
    tile.needs_scratch = tile.needs_scratch || works || !tile.input.in_place;
  }

  [[nodiscard]] const TiledPlan& plan() const { return *plan_; }
  [[nodiscard]] const Tiling& tiling() const { return plan_->method->tiling; }

  TensorLayout input;
  TensorLayout output;
  std::array<TensorLayout, term_count> terms{};
  StepList steps;
  Sweep sweep;
  Slice channels;
  Coord tiles;
  Index first_block;
  Index blocks;
  Index tasks;
  /// A thread prefetches the weights of so many blocks. After that they are in its caches.
  Index cold_blocks;
  int threads;
  Index scratch_size;
  BoundTile first_tile;

 private:
  void finish() {
    const Coord& tile = tiling().tile;
    for (std::size_t a = 0; a < axis_count; ++a)
      tiles[a] = sweep.count[a] <= tile[a] ? 1 : ceil_div(sweep.count[a], tile[a]);
    tasks = volume(tiles) * blocks;
    threads = plan_->threads == 1
                  ? 1
                  : std::min(plan_->threads, plan_->machine.threads_for(plan_->cycles_a_position *
                                                                        real(volume(sweep.count))));
    cold_blocks = count_cold_blocks();
    bind_tile({}, first_tile);
    scratch_size = tasks > blocks || first_tile.needs_scratch ? plan_->scratch_size : 0;
  }

  [[nodiscard]] Index count_cold_blocks() const {
    const Method& method = *plan_->method;
    if (method.has_far_weights) return index_limit;
    const double work =
        method.density * real(volume(sweep.count)) * real(plan_->geometry.problem.out_channels);
    const bool pays = repays_prefetching(real(method.weights_size), work, plan_->machine);
    return pays ? std::ssize(tiling().blocks) : 0;
  }

  void bind_input(BoundTile& tile) const {
    const TileLayout& staged = tiling().input;
    tile.input = {staged.channel, staged.pitches(), false};
    const bool pads = plan_->method->pads_itself;
    if (!reads_in_place_ || !(pads || is_inside(staged, tile.source, input.size))) return;
    tile.input_offset = pads ? 0 : offset_of(tile.source.start, input.stride);
    tile.input = {input.channel, {}, true};
    for (std::size_t a = 0; a < axis_count; ++a) {
      // Otherwise the pitch is never used, and could overflow.
      if (staged.windows[a].step < input.size[a] || (pads && a >= y_axis && tile.extent[a] > 1))
        tile.input.pitch[a] = input.stride[a] * staged.windows[a].step;
    }
  }

  void bind_output(BoundTile& tile, bool is_whole) const {
    const Tiling& tiling = this->tiling();
    const TileLayout& staged = tiling.output;
    tile.output = {staged.channel, staged.pitches(), false};
    const bool is_even = steps.size() > 0 && plan_->geometry.phase_count == 1 &&
                         tile.output.even_spacing(tile.extent).has_value();
    tile.output_part = part_of(output, tile, is_even);
    tile.output_part.is_plane = tile.output_part.is_plane && !tile.output_part.repeats;
    tile.addend_pitch.reset();
    tile.first_step = 0;
    bool gathers = false;
    // The residual may be the output, so the sums must not be written there before it is read.
    bool awaits_residual = false;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const Term term : {steps[i].b, steps[i].c}) {
        if (term == no_term) continue;
        const TilePart& part = tile.term_parts[term] = part_of(terms[term], tile, is_even);
        gathers = gathers || !part.is_plane;
        if (i == 0 && (term == addend_term || term == residual_term) &&
            plan_->method->takes_addend && part.is_plane && !part.repeats) {
          tile.addend_pitch = part.pitch;
          tile.first_step = 1;
        } else if (term == residual_term) {
          awaits_residual = true;
        }
      }
    }
    const Coord& size = tile.extent;
    tile.positions = 1;
    for (std::size_t a = 0; a < axis_count && steps.size() > 0; ++a) {
      if (size[a] > 1) tile.positions += (size[a] - 1) * tiling.position_stride[a];
    }

    const bool has_lanes =
        tiling.lanes == Lanes::Channels ? output.channel == 1 : output.stride[x_axis] == 1;
    if (tiling.writes_in_place && is_whole && has_lanes && !steps.gated() && !awaits_residual &&
        (steps.size() == 0 || tile.output_part.is_plane))
      tile.output = {output.channel, output.stride, true};
    tile.needs_scratch = !tile.output.in_place || gathers;
  }

  /// For a tile with lines of this length that is written in place.
  [[nodiscard]] Index output_lead(Index length) const {
    const Machine& machine = plan_->machine;
    // The hardware prefetcher follows long rows, but only as far as the last cache level.
    if (!tiling().by_strip())
      return length > 512 && outputs_ > machine.caches.last / 2 ? 4 * segment_floats : 0;
    // Short sums write a wide, dense output too fast for a queue of prefetches to keep pace.
    const Index pitch = output.stride[x_axis];
    const bool is_wide = 2 * pitch > machine.isa.panel && pitch == tiling().block &&
                         plan_->geometry.problem.groups == 1;
    return is_wide && plan_->method->density <= 96 ? round_up(machine.caches.first / 4, pitch) : 0;
  }

  /// `is_even` means that the tile's positions are evenly spaced in scratch.
  [[nodiscard]] TilePart part_of(const TensorLayout& tensor, const BoundTile& tile,
                                 bool is_even) const {
    TilePart part{tensor.offset + offset_of(tile.target.start, tensor.stride), is_even, false, 0};
    const Index position = tensor.stride[x_axis];
    Index inner = 1;
    for (std::size_t a = axis_count; a-- > 0 && part.is_plane; inner *= tile.extent[a]) {
      part.is_plane = tile.target.start[a] >= 0 &&
                      (tile.extent[a] == 1 || (tensor.stride[a] == inner * position &&
                                               tiling().position_stride[a] == inner));
    }
    const bool along_positions = tiling().lanes == Lanes::Positions;
    const Index lane = along_positions ? position : tensor.channel;
    part.is_plane = part.is_plane && (lane == 1 || lane == 0);
    part.repeats = lane == 0;
    part.pitch = along_positions ? tensor.channel : position;
    return part;
  }

  const TiledPlan* plan_ = nullptr;
  Index outputs_;
  bool prefetches_;
  bool reads_in_place_;
};

}
