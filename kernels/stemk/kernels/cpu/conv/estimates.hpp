// Counts the work of each algorithm on a layer, tile by tile. The costs of the units are in
// platform/costs.hpp.
#pragma once

#include "stemk/core/function_ref.hpp"
#include "stemk/kernels/cpu/conv/depthwise.hpp"
#include "stemk/kernels/cpu/conv/direct_tiling.hpp"
#include "stemk/kernels/cpu/conv/schemes.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Estimate {
 public:
  Estimate(const Geometry& geometry, const Tiling& tiling, const Machine& machine)
      : geometry_(geometry),
        problem_(geometry.problem),
        tiling_(tiling),
        machine_(machine),
        isa_(machine.isa),
        turns_(machine.turns()),
        blocks_(real(std::ssize(tiling.blocks))),
        block_(ceil_div(problem_.out_channels, std::ssize(tiling.blocks))),
        along_channels_(tiling.lanes == Lanes::Channels),
        input_(geometry.layout(problem_.input)),
        output_(geometry.layout(problem_.output)),
        transposes_(!has_lanes(input_)) {}

  STEMK_COLD Work direct() {
    const Format format = tiling_.format;
    const Index channels = std::min(block_, problem_.out_per_group());
    const Index phases = problem_.groups == 1 ? geometry_.phase_count : 1;
    const double parts =
        real(problem_.out_channels * geometry_.phase_count) / real(channels * phases);
    const Index depth = steps_for(problem_.in_per_group(), format, isa_);
    const Index taps = ceil_div(geometry_.taps(), geometry_.phase_count);
    // Taps along x are one run where they continue each other's channels.
    const Axis& x = geometry_.axes[x_axis];
    const bool joins = is_integer(format) ? false
                       : along_channels_
                           ? depth == 1 || (problem_.groups == 1 && x.dilation == 1 &&
                                            geometry_.reduction() <= tiling_.sum_block)
                           : depth == 1 && x.step() == 1;
    const bool stages = transposes_ || tiling_.unfolds ||
                        (is_integer(format) && geometry_.taps() > 1) ||
                        (!along_channels_ &&
                         (x.step() > 1 || !reads_positions_in_place(geometry_, tiling_, machine_)));
    const bool in_place = add_copies(stages, false) > 0.5;
    const Coord input = in_place ? input_.stride : tiling_.input.pitches();
    const Coord output = writes_in_place() ? output_.stride : tiling_.output.pitches();
    const Index run = tiling_.unfolds ? taps : joins ? std::gcd(taps, geometry_.kernel[x_axis]) : 1;
    const double products = parts * real(tiling_.skips_padding ? taps : 1);
    for_each_tile([&](const Coord& extent, double count) {
      Product p{.rows = volume(extent),
                .lanes = channels * phases,
                .depth = depth * run,
                .tap_count = taps / run,
                .format = format};
      if (tiling_.skips_padding) {
        // One more than the mean, since uneven boxes leave thin register tiles.
        p.rows = std::lround(real(p.rows) * geometry_.unpadded_share()) + 1;
        p.depth = depth;
        p.tap_count = 1;
        work_[task_starts] += count * products;
      }
      if (!along_channels_) {
        // Lanes run on through the axes that are contiguous in both the input and the output.
        Index line = 1;
        for (std::size_t a = axis_count; a-- > 0;) {
          const Index pitch = input[a];
          if (extent[a] == 1) continue;
          if (pitch != output[a] || (pitch != line && !(tiling_.joins_lines && a == y_axis))) break;
          line += (extent[a] - 1) * pitch;
          p.rows /= extent[a];
        }
        count *= real(p.rows);
        p.rows = std::exchange(p.lanes, line);
      } else if (format != Format::Fp32) {
        p.panel = isa_.panel_for(format, p.lanes, volume(tiling_.tile));
        if (is_integer(format)) add_integer_work(p, extent, count, products);
      }
      add_products(p, count * products);
    });
    const double weight_size = is_integer(format) ? real(depth) / real(problem_.in_per_group())
                               : is_half(format)  ? 0.5
                                                  : 1;
    add_traffic(real(geometry_.weights()) * weight_size,
                along_channels_ ? far_weights_cycles : cold_weights_cycles);
    return work_;
  }

  STEMK_COLD Work depthwise() {
    const std::size_t row_axis = along_channels_ ? x_axis : y_axis;
    const Axis& axis = geometry_.axes[row_axis];
    const double taps = real(geometry_.taps()) / real(geometry_.phase_count);
    const Index sliding = ceil_div(axis.kernel, axis.stride);
    const double runs = taps / real(sliding) * real(ceil_div(sliding, longest_run));
    const Index stride = along_channels_ ? 1 : geometry_.axes[x_axis].step();
    const Index side = Depthwise::square_side(tiling_.lanes, geometry_, machine_);
    const bool stages = transposes_ || stride > (side > 0 ? 2 : 1);
    for_each_tile([&](const Coord& extent, double count) {
      const Index lanes = along_channels_ ? block_ : extent[x_axis];
      const double lines = count * real(volume(extent) * geometry_.phase_count) /
                           real(extent[row_axis] * (along_channels_ ? 1 : lanes));
      const double columns = lines * real(ceil_div(lanes, isa_.width)) *
                             (along_channels_ ? blocks_ : real(problem_.groups));
      const double strips = columns * real(ceil_div(extent[row_axis], lanewise_rows));
      const double vectors = columns * real(extent[row_axis]) * turns_;
      if (side > 0) {
        // A box computes all of its rows. A moving square skips those of padding.
        const Index height =
            Depthwise::by_boxes(tiling_.lanes, side)
                ? round_up(extent[row_axis], box_rows) * axis.stride
                : std::min((extent[row_axis] - 1) * axis.stride + side, input_.size[row_axis]);
        const double rows = columns * real(height) * turns_;
        work_[square_products] += rows * real(side * side) / real(axis.stride);
        work_[along_channels_ ? depthwise_loads : square_loads] += rows * real(side * stride);
      } else if (Depthwise::by_lines(tiling_.lanes, geometry_)) {
        // Vectors that meet padding are computed singly, and the others several at a time.
        const Index padded =
            2 * ceil_div(geometry_.axes[x_axis].last_offset(), 2 * stride * isa_.width);
        const Index all = ceil_div(lanes, isa_.width);
        const double single = all < padded + line_vectors ? 1 : real(padded) / real(all);
        work_[depthwise_products] += vectors * taps;
        work_[split_load_cycles] += vectors * taps;
        work_[tap_runs] += vectors * (taps + 1) * (single + 0.125);
      } else {
        work_[depthwise_products] += vectors * taps;
        work_[along_channels_ ? depthwise_loads : split_load_cycles] +=
            vectors * runs + strips * (taps - runs) * turns_;
        work_[depthwise_runs] += strips * runs;
      }
      work_[geometry_.phase_count > 1 || side == 0 ? depthwise_results : written_vectors] +=
          vectors;
      work_[kernel_calls] += lines * blocks_;
    });
    add_copies(stages, true);
    add_traffic(0, far_weights_cycles);
    return work_;
  }

  STEMK_COLD Work fast(const FastSizes& sizes) {
    const Index lanes = round_up(block_ * geometry_.phase_count, isa_.width);
    const bool both = sizes.y().transforms() && sizes.x().transforms();
    const bool joins =
        !both && sizes.channels <= 2 * line_floats && geometry_.axes[x_axis].dilation == 1;
    const Index run = !joins ? 1 : sizes.x().transforms() ? sizes.x().bands : sizes.x().pieces();
    const double pieces = real(volume(sizes.pieces) / run);
    const double inputs =
        real(problem_.groups * ceil_div(run * sizes.channels, isa_.width)) * pieces;
    const double outputs = blocks_ * real(lanes / isa_.width);
    const double products = real(sizes.products - 1) + real(sizes.last_depth) / real(sizes.depth);
    for_each_tile([&](const Coord& extent, double count) {
      const Index rows = sizes.rows(extent);
      add_products(
          {.rows = rows, .lanes = lanes, .depth = sizes.depth, .panel = isa_.panel_for(lanes)},
          count * blocks_ * products);
      const double vectors =
          real(rows) * (inputs * real(sizes.products) + outputs * real(sizes.points));
      work_[sizes.products > sizes.points ? fourier_vectors : winograd_vectors] +=
          count * vectors * (both ? 1.7 : 1) * turns_;
      const double lines = real(rows / sizes.x().rows(extent[x_axis]));
      const double slices = real(problem_.groups * ceil_div(sizes.channels, tiling_.input_slice));
      work_[transform_calls] +=
          count * lines * (slices * pieces + blocks_) * (both ? real(sizes.y().points() + 1) : 1);
      const double planes = real(rows) * real(sizes.products * sizes.depth + sizes.points * lanes);
      if (planes > real(machine_.caches.second) / 2)
        work_[spilled_cycles] += count * blocks_ * planes / machine_.core.last_bandwidth;
    });
    add_copies(transposes_ || sizes.channels % isa_.width != 0, false);
    add_traffic(blocks_ * products * real(sizes.depth * lanes), far_weights_cycles);
    return work_;
  }

 private:
  [[nodiscard]] bool has_lanes(const TensorLayout& tensor) const {
    return (along_channels_ ? tensor.channel : tensor.stride[x_axis]) == 1;
  }

  [[nodiscard]] bool writes_in_place() const {
    return has_lanes(output_) && tiling_.writes_in_place;
  }

  /// The share of some floats that a cache misses when they are read again and again.
  static double misses(double floats, Index cache) {
    return std::clamp(floats / real(cache) - 0.5, 0.0, 1.0);
  }

  /// Calls `visit(extent, count)` for each size of tile.
  void for_each_tile(FunctionRef<void(const Coord&, double)> visit) const {
    const Coord& size = geometry_.planned;
    Coord kinds{};
    for (std::size_t a = 0; a < axis_count; ++a)
      kinds[a] = size[a] > tiling_.tile[a] && size[a] % tiling_.tile[a] != 0 ? 2 : 1;
    Coord kind{};
    do {
      Coord extent{};
      double count = 1;
      for (std::size_t a = 0; a < axis_count; ++a) {
        extent[a] = kind[a] == 0 ? std::min(tiling_.tile[a], size[a]) : size[a] % tiling_.tile[a];
        if (kind[a] == 0) count *= real(size[a] / extent[a]);
      }
      visit(extent, count);
    } while (next_place(kind, kinds));
  }

  /// What a tile's integers cost beyond the steps of its `parts` products.
  STEMK_COLD void add_integer_work(const Product& p, const Coord& extent, double count,
                                   double parts) {
    const Quantiser& quantiser = isa_.quantiser(p.format);
    const double blocks = real(Blocks{quantiser, problem_.in_per_group()}.count());
    double rows = count * real(problem_.groups);
    for (std::size_t a = 0; a < axis_count; ++a)
      rows *= real(tiling_.input.windows[a].elements(extent[a]));
    const double sums = count * parts * real(p.rows * p.tap_count * ceil_div(p.lanes, isa_.width));
    work_[kernel_cycles] += rows * machine_.quantising_cycles(p.format, problem_.in_per_group()) +
                            sums * blocks * turns_ * machine_.core.integers.scaled_sum;
  }

  STEMK_COLD void add_products(const Product& p, double count) {
    const Microarchitecture& core = machine_.core;
    const double steps = real(p.depth * p.tap_count);
    const double passes = real(ceil_div(p.depth * p.tap_count, tiling_.sum_block));
    Cover cover;
    cover.make(isa_, p, 0, p.rows);
    for (const Rectangle& area : cover) {
      const MicroKernel& kernel =
          *std::find_if(isa_.kernels.begin(), isa_.kernels.end(),
                        [&](const MicroKernel& k) { return k.run == area.kernel; });
      const Index lanes = kernel.vectors * isa_.width / floats_a_step(p.format, isa_.width);
      const double tiles = count * real((area.end_row - area.row) / kernel.rows *
                                        ceil_div(area.end_lane - area.lane, lanes));
      const double vectors = kernel.vectors * turns_;
      const double sums = kernel.rows * vectors;
      const double cycles = std::max({sums * machine_.step_cycles(p.format),
                                      (kernel.rows + vectors) / core.load_rate, core.fma_latency});
      work_[kernel_cycles] += tiles * steps * cycles;
      // Only a thin strip is slowed by how its lanes are loaded.
      const double loads = tiles * steps * vectors / kernel.rows;
      if (!along_channels_ && geometry_.taps() > 1) work_[split_load_cycles] += loads;
      const double fetch =
          (vectors + (along_channels_ ? 0 : 1)) * real(core.native_width) / core.second_bandwidth;
      if (along_channels_) {
        work_[far_panel_cycles] +=
            misses(steps * real(p.lanes), machine_.caches.first) * tiles * steps * fetch / cycles;
      } else {
        work_[far_lanes_cycles] +=
            misses(real(problem_.in_per_group() *
                        (tiling_.input.windows[x_axis].bands * (p.lanes + line_floats))),
                   machine_.caches.first) *
            tiles * steps * std::max(0.0, 2.5 * fetch - cycles);
      }
      work_[written_vectors] += tiles * passes * sums;
      if (p.format == Format::Fp32Vectors)
        work_[kernel_cycles] += tiles * passes * sums * folding_cycles;
      work_[register_tiles] += tiles * passes;
      work_[tap_runs] += tiles * real(p.tap_count);
      work_[kernel_calls] += count * passes;
    }
  }

  /// `stages` means that even a tile without padding is copied. Returns the share that are not.
  STEMK_COLD double add_copies(bool stages, bool pads_itself) {
    const Sweep sweep = geometry_.sweep(problem_.input.shape(), problem_.output.shape());
    double inside = stages || problem_.activates_input() ? 0 : 1;
    double boxes = 1;
    double x_edges = 0;
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Index reach =
          tiling_.input.windows[a].reach(round_up(sweep.count[a], tiling_.granule[a]));
      const double edges = (sweep.input_origin[a] < 0 ? 1 : 0) +
                           (sweep.input_origin[a] + reach > input_.size[a] ? 1 : 0);
      const double share = edges / real(ceil_div(geometry_.planned[a], tiling_.tile[a]));
      if (!pads_itself) inside *= std::max(0.0, 1 - share);
      boxes += 2 * share;
      x_edges = share;
    }
    const Index channels = std::min(tiling_.blocks[0].inputs, tiling_.input_slice);
    const double loads = real(problem_.in_channels()) / real(channels);
    for_each_tile([&](const Coord& extent, double count) {
      work_[task_starts] += count * blocks_;
      add_copy(tiling_.input, input_, extent, channels, count * loads * (1 - inside), x_edges);
      work_[copied_boxes] += count * loads * (1 - inside) * boxes;
      if (writes_in_place()) return;
      add_copy(tiling_.output, output_, extent, block_, count * blocks_,
               sweep.output_origin[x_axis] < 0 ? x_edges : 0);
      work_[copied_boxes] += count * blocks_;
    });
    return inside;
  }

  /// `edges` is how many ends of each line are cut by padding.
  STEMK_COLD void add_copy(const TileLayout& staged, const TensorLayout& tensor,
                           const Coord& extent, Index channels, double count, double edges) {
    const bool gathers = &tensor == &input_;
    const bool by_channel = along_channels_ && !(gathers && tiling_.unfolds);
    const bool is_alike = (by_channel ? tensor.channel : tensor.stride[x_axis]) == 1;
    double elements = count * real(channels);
    Index line = 1;
    bool is_run = true;
    for (std::size_t a = axis_count; a-- > 0;) {
      const Window& window = staged.windows[a];
      elements *= real(window.elements(extent[a]));
      if (is_run) line *= by_channel ? window.elements(extent[a]) : extent[a] + window.halo;
      is_run = is_run && window.halo == 0 && window.step == 1 && edges == 0;
    }
    const Window& x = staged.windows[x_axis];
    // What is left of a band at an end is too narrow for vectors.
    if (!by_channel || (tensor.channel != 1 && x.bands > 1)) {
      work_[edge_floats] += elements / real(extent[x_axis] + x.halo) * edges;
    }
    // A copy moves planes, whose sides are what each of the tile and the tensor has contiguous.
    const Index all_channels = (gathers ? problem_.input : problem_.output).shape()[1];
    const bool joins = is_alike && channels == all_channels && channels < 4 * line_floats;
    const Index in_tile = !by_channel ? line : channels * (!joins ? 1 : gathers ? line : x.bands);
    // Some of a position's channels still bring whole cache lines.
    if (tensor.channel == 1 && channels < all_channels && !by_channel)
      work_[partial_lines] += elements / real(channels) * real(ceil_div(channels, line_floats));
    const Index in_tensor = is_alike ? (by_channel ? 1 : x.step) : by_channel ? line : channels;
    const Index inner = gathers ? in_tile : in_tensor;
    const Index outer = gathers ? in_tensor : in_tile;
    const double planes = elements / real(inner * outer);
    const auto blocks = [&](Index inner_size, Index outer_size) {
      return planes * real(ceil_div(inner, inner_size) * ceil_div(outer, outer_size)) * turns_;
    };
    const Index widest = isa_.width > 8 ? 8 : 4;
    work_[copied_planes] += in_tensor > 1 ? planes : 0;
    if (in_tensor == 1 || (in_tensor == 2 && is_alike)) {
      work_[copied_vectors] +=
          elements / real(in_tile) * real(ceil_div(in_tile, isa_.width)) * turns_;
    } else if (inner >= isa_.width && outer >= widest) {
      work_[transposed_vectors] += blocks(isa_.width, widest) * real(widest);
    } else if (std::max(inner, outer) >= isa_.width && std::min(inner, outer) >= 4) {
      work_[quad_vectors] +=
          4 * (inner >= isa_.width ? blocks(isa_.width, 4) : blocks(4, isa_.width));
    } else {
      work_[copied_floats] += elements;
    }
  }

  /// Each tile fetches all of the packed weights.
  STEMK_COLD void add_traffic(double weights, Unit weights_unit) {
    const Microarchitecture& core = machine_.core;
    const double tensors = real(problem_.input.elements()) + real(problem_.output.elements());
    const double beyond_second = misses(tensors + weights, machine_.caches.second);
    const double beyond_last = misses(tensors + weights, machine_.caches.last / 2);
    work_[last_cache_cycles] += tensors * (beyond_second - beyond_last) / core.last_bandwidth;
    work_[memory_cycles] += tensors * beyond_last / core.memory_bandwidth;
    if (transposes_)
      work_[far_transposed_cycles] +=
          tensors * (beyond_second / core.last_bandwidth + beyond_last / core.memory_bandwidth);
    const double from_memory = misses(weights, machine_.caches.last / 2);
    const double cycles =
        real(tile_count(geometry_, tiling_.tile)) * weights *
        misses(weights, machine_.caches.second) *
        (from_memory / core.memory_bandwidth + (1 - from_memory) / core.last_bandwidth);
    work_[weights_unit] += cycles;
    work_[stalled_cycles] += std::max(0.0, cycles - work_[kernel_cycles]);
  }

  const Geometry& geometry_;
  const LayerProblem& problem_;
  const Tiling& tiling_;
  const Machine& machine_;
  const Isa& isa_;
  double turns_;
  double blocks_;
  Index block_;  // The mean of their sizes.
  bool along_channels_;
  TensorLayout input_;
  TensorLayout output_;
  bool transposes_;
  Work work_{};
};

}
