// Layers for a library that has only products: stemk's tiling, round one product a tile.
#pragma once

#include "stemk/backends/adapter_support.hpp"
#include "stemk/kernels/cpu/conv/phases.hpp"
#include "stemk/kernels/cpu/tiled/tiled_layer.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// For each tile: lays the taps' inputs out as one matrix, and multiplies the weights by it.
///
/// `Library` has `multiply_add(m, n, k, a, b, c, scratch)`, which is `c += a * b` on matrices that
/// are contiguous along their rows or their columns, and `scratch_size(m, n, k)` for it.
template <class Library>
class TileProducts final : public cpu::Method {
 public:
  TileProducts(const Library& library, const cpu::Geometry& geometry, const LayerWeights& constants,
               const cpu::Machine& machine, int threads)
      : library_(library), isa_(machine.isa), depth_(geometry.problem.in_per_group()) {
    const LayerProblem& problem = geometry.problem;
    const cpu::TileRules rules{problem.channels_last ? cpu::Lanes::Channels
                                                     : cpu::Lanes::Positions};
    const Index reduction = depth_ * geometry.taps();
    // The library packs the weights for each product, so tiles are as large as the last cache level
    // allows.
    const Index most =
        std::clamp<Index>(machine.caches.last / 8 /
                              (reduction + problem.out_per_group() * cpu::volume(geometry.phases)),
                          16, 4096);
    const cpu::Coord tile = cpu::tile_of(
        geometry, rules, std::min(most, ceil_div(cpu::volume(geometry.planned), threads)));
    name = "products by tile";
    tiling = cpu::make_tiling(geometry, rules, tile, problem.out_per_group(), isa_);
    locate_.emplace(geometry, tiling);
    const Index filters = tiling.block * cpu::volume(geometry.phases);
    packing_size_ = library_.scratch_size(filters, cpu::volume(tile), reduction);
    work_size = packing_size_ + (reduction + filters) * cpu::volume(tile);
    if (std::max({work_size, tiling.input.size, tiling.output.size}) > Index{1} << 26)
      throw Error(ErrorCode::Unsupported, "its tiles would be too large");

    const cpu::WeightReader weights{geometry, constants};
    for (const cpu::PhaseSet& phases : cpu::phase_sets(geometry, weights, true)) {
      Set& set = sets_.emplace_back(Set{phases.first, phases.count * tiling.block, {}, {}, {}});
      for (const cpu::Coord& offset : phases.offsets) set.inputs.push_back((*locate_)(offset));
      for (Index filter = 0; filter < set.filters * problem.groups; ++filter) {
        const Index out = filter / set.filters * tiling.block + filter % tiling.block;
        const std::size_t phase = to_size(filter % set.filters / tiling.block);
        set.bias.push_back(weights.bias(out));
        for (std::size_t tap = 0; tap < set.inputs.size(); ++tap) {
          const float* first =
              weights.filter(out) + phases.weights[phase * set.inputs.size() + tap];
          for (Index in = 0; in < depth_; ++in)
            set.weights.push_back(first[in * weights.channel_stride()]);
        }
      }
    }
  }

  [[nodiscard]] bool can_read(const cpu::TensorLayout& input) const override {
    return locate_->has_lanes(input);
  }

  bool compute(const cpu::Task& task) const override {
    const cpu::Tile& tile = *task.tile;
    const Index positions = cpu::volume(tile.extent);
    for (const Set& set : sets_) {
      const Index reduction = std::ssize(set.inputs) * depth_;
      const Index first_filter = static_cast<Index>(task.block) * set.filters;
      float* const output = task.output + set.first * tiling.block * tile.output.channel;
      const std::optional<Index> spacing = even_spacing(tile.extent, tile.output);
      const Matrix<float> sums = spacing ? Matrix<float>{output, tile.output.channel, *spacing}
                                         : dense(task.work + packing_size_ + reduction * positions,
                                                 set.filters, positions);
      cpu::Loops{{set.filters, 1, sums.row}, {positions, 0, sums.column}}.copy(
          isa_, set.bias.data() + first_filter, sums.data);
      const Matrix<const float> filters{set.weights.data() + first_filter * reduction, reduction,
                                        1};
      if (reduction > 0)
        library_.multiply_add(set.filters, positions, reduction, filters, columns(set, task), sums,
                              task.work);
      if (!spacing)
        loops(tile.extent, set.filters, sums, tile.output, false).copy(isa_, sums.data, output);
    }
    return true;
  }

 private:
  struct Set {
    Index first;
    Index filters;
    std::vector<cpu::Location> inputs;
    std::vector<float> weights;  // `[group][phase][output channel][tap][input channel]`
    std::vector<float> bias;
  };

  [[nodiscard]] Matrix<float> dense(float* data, Index channels, Index positions) const {
    return tiling.lanes == cpu::Lanes::Channels ? Matrix<float>{data, 1, channels}
                                                : Matrix<float>{data, positions, 1};
  }

  /// Libraries take only positive strides, of which one is 1.
  static std::optional<Index> even_spacing(const cpu::Coord& extent, const cpu::Patch& patch) {
    if (cpu::volume(extent) == 1) return 1;
    const std::optional<Index> spacing = patch.even_spacing(extent);
    return spacing == 1 || (spacing > 0 && patch.channel == 1) ? spacing : std::nullopt;
  }

  static cpu::Loops loops(const cpu::Coord& extent, Index channels, Matrix<float> matrix,
                          const cpu::Patch& patch, bool into_matrix) {
    cpu::Loops result;
    const auto add = [&](Index size, Index in_patch, Index in_matrix) {
      result.add(into_matrix ? cpu::Loop{size, in_patch, in_matrix}
                             : cpu::Loop{size, in_matrix, in_patch});
    };
    add(channels, patch.channel, matrix.row);
    for (std::size_t a = cpu::axis_count; a-- > 0; matrix.column *= extent[a])
      add(extent[a], patch.pitch[a], matrix.column);
    return result;
  }

  [[nodiscard]] Matrix<const float> columns(const Set& set, const cpu::Task& task) const {
    const cpu::Tile& tile = *task.tile;
    const std::optional<Index> spacing = even_spacing(tile.extent, tile.input);
    if (set.inputs.size() == 1 && spacing)
      return {task.input + set.inputs[0].in(tile.input), tile.input.channel, *spacing};
    const Matrix<float> all =
        dense(task.work + packing_size_, std::ssize(set.inputs) * depth_, cpu::volume(tile.extent));
    for (Index tap = 0; tap < std::ssize(set.inputs); ++tap) {
      loops(tile.extent, depth_, all, tile.input, true)
          .copy(isa_, task.input + set.inputs[to_size(tap)].in(tile.input),
                all.from(tap * depth_, 0).data);
    }
    return {all.data, all.row, all.column};
  }

  Library library_;
  cpu::Isa isa_;
  std::optional<cpu::Locator> locate_;
  Index depth_;
  Index packing_size_;  // The library's part of a task's work area, which comes first.
  std::vector<Set> sets_;
};

inline const char* exceeds_tiling(const LayerProblem& problem) {
  const cpu::Geometry geometry{problem};
  return cpu::volume(geometry.phases) > Index{1} << 16 ? "its stride is too large" : nullptr;
}

/// The tiles are shared among the `machine`'s threads.
template <class Library>
std::unique_ptr<LayerKernel> plan_tile_products(const Library& library, const LayerProblem& problem,
                                                const LayerWeights& constants,
                                                const cpu::Machine& machine) {
  if (problem.operation != Operation::Linear) require_finite(constants);
  const cpu::Geometry geometry{problem};
  const double cycles = machine.cycles_for(geometry.multiply_adds());
  const int threads = problem.groups > 1 ? 1 : machine.threads_for(cycles);
  return std::make_unique<cpu::TiledLayer>(
      geometry, constants, machine,
      std::make_unique<TileProducts<Library>>(library, geometry, constants, machine, threads),
      cycles);
}

}
