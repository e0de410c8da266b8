// The arithmetic of one task. TiledLayer does everything round it.
#pragma once

#include <optional>
#include <string>

#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/cpu/tiled/tiling.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// The strides of a tile's input or output, in scratch or in the caller's memory.
struct Patch {
  Index channel;
  Coord pitch;  ///< From one position of the tile to the next.
  bool in_place;

  /// The stride of all positions of a box of this extent, if they have just one.
  [[nodiscard]] std::optional<Index> even_spacing(const Coord& extent) const {
    Index spacing = pitch[x_axis];
    Index inner = 1;
    for (std::size_t a = axis_count; a-- > 0; inner *= extent[a]) {
      if (inner == 1 && extent[a] > 1) spacing = pitch[a];
      if (extent[a] > 1 && pitch[a] != inner * spacing) return {};
    }
    return spacing;
  }
};

/// A tile of positions, bound to the strides of a call. It holds no pointer to the call's data.
struct Tile {
  Coord extent;
  Region source;  ///< What it reads of the input.
  Patch input;
  Patch output;
  std::optional<Index> addend_pitch;  ///< Of its rows, if the method is to add an addend.
  bool prefetches;                    ///< The call's data outgrows the caches.
  Index output_lead;  ///< How far ahead a product fetches an output that no cache holds, or 0.

  // What `Method::bind` may leave for `compute`.
  BoundProduct product;
  Coord lines;
  bool is_one_product;
};

/// One block of channels of a tile. The pointers are at the block's first channel.
struct Task {
  const Tile* tile;
  const TensorLayout* tensor;  ///< The caller's input.
  const float* input;
  float* output;
  const float* addend;
  std::size_t block;
  Lookaheads* ahead;  ///< Null unless there is something to prefetch.
  float* work;        ///< `work_size` floats, which last from `prepare` through a tile's blocks.
};

/// Some of a block's input channels.
struct Slice {
  Index first;
  Index count;
};

class Method {
 public:
  virtual ~Method() = default;

  /// Whether it reads such an input where it lies, when a tile needs no padding.
  [[nodiscard]] virtual bool can_read(const TensorLayout& input) const = 0;
  /// Returns whether the tile needs the work area.
  virtual bool bind(Tile& /*tile*/) const { return true; }
  /// Called for each slice of a new input, from the last to the first, with `task.input` at it.
  virtual void prepare(const Task& /*task*/, Slice /*slice*/) const {}
  /// Returns false to have `repair` called for each slice, likewise.
  virtual bool compute(const Task& task) const = 0;
  virtual void repair(const Task& /*task*/, Slice /*slice*/) const {}
  /// The packed weights to prefetch while a block computes, which are the next to be read.
  [[nodiscard]] virtual MemoryBox weights_ahead(std::size_t /*block*/) const { return {}; }

  std::string name;
  Tiling tiling;
  Index work_size = 0;
  /// The multiply-adds of one output channel at one position, or 0 if it prefetches nothing.
  double density = 0;
  bool pads_itself = false;  ///< It also reads in place where a tile needs padding.
  bool takes_addend = false;
  Index weights_size = 0;        ///< Of those that it can prefetch.
  bool has_far_weights = false;  ///< Each tile prefetches them, and not only the first.
};

/// In a model, the other layers drive a layer's weights out of the caches between its runs. Whether
/// they are enough to matter, with enough multiply-adds to hide their fetching behind.
inline bool repays_prefetching(double weights, double multiply_adds, const Machine& machine) {
  // Weights that are sure to come from memory repay it as soon as a second strip passes over them.
  const Index rows =
      weights > real(machine.caches.last) / 2 ? machine.isa.rows + 1 : 3 * machine.isa.rows;
  return weights > real(machine.caches.second) / 8 && multiply_adds >= real(rows) * weights;
}

/// An offset of the input in a staged tile, and in the caller's memory with the planned strides.
struct Location {
  Index staged = 0;
  Index in_place = 0;

  [[nodiscard]] Index in(const Patch& patch) const { return patch.in_place ? in_place : staged; }
};

/// Finds offsets of the input, and tells the inputs for which they hold.
class Locator {
 public:
  Locator(const Geometry& geometry, const Tiling& tiling)
      : staged_(tiling.input),
        planned_(geometry.layout(geometry.problem.input)),
        kernel_(geometry.kernel),
        lanes_(tiling.lanes),
        x_step_(geometry.axes[x_axis].step()) {}

  [[nodiscard]] Location operator()(const Coord& offset) const {
    Location location{staged_.locate(offset), 0};
    for (std::size_t a = 0; a < axis_count; ++a) {
      // An offset past the input is never read in place.
      if (offset[a] < planned_.size[a]) location.in_place += offset[a] * planned_.stride[a];
    }
    return location;
  }

  [[nodiscard]] bool holds_for(const TensorLayout& input) const {
    for (std::size_t a = 0; a < axis_count; ++a) {
      if (kernel_[a] > 1 && input.stride[a] != planned_.stride[a]) return false;
    }
    return true;
  }

  /// Whether the input's lanes can also be loaded as vectors.
  [[nodiscard]] bool has_lanes(const TensorLayout& input) const {
    return holds_for(input) &&
           (lanes_ == Lanes::Channels ? input.channel == 1
                                      : input.stride[x_axis] == 1 && x_step_ == 1);
  }

 private:
  TileLayout staged_;
  TensorLayout planned_;
  Coord kernel_;
  Lanes lanes_;
  Index x_step_;
};

}
