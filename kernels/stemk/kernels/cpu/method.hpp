// The arithmetic of one task. TiledLayer does everything round it.
#pragma once

#include <string>

#include "stemk/kernels/cpu/tiling.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// A tile of input or output, in scratch or in the caller's memory, from a block's first channel.
template <class T>
struct Patch {
  T* data;
  Index channel;  ///< The stride.
  Coord pitch;
  bool in_place;
};

struct Task {
  Coord extent;
  Patch<const float> input;
  Patch<float> output;
  std::size_t block;
  Lookahead ahead;
  float* work;  ///< `work_size` floats, which last from `prepare` through a tile's blocks.
};

class Method {
 public:
  virtual ~Method() = default;

  /// Called whenever the input changes, before `compute`.
  virtual void prepare(const Task& /*task*/) const {}
  virtual void compute(const Task& task) const = 0;

  std::string name;
  Tiling tiling;
  Index work_size = 0;
  /// Whether to read the caller's input where it lies, when a tile needs no padding.
  bool reads_in_place = false;
};

/// One of `parts` even shares of the rows.
inline Lookahead share_of(Lookahead ahead, Index part, Index parts) {
  if (ahead.rows == 0) return ahead;
  Index& size = ahead.rows == 1 ? ahead.length : ahead.rows;
  const Index begin = size * part / parts;
  ahead.data += begin * (ahead.rows == 1 ? 1 : ahead.stride);
  size = size * (part + 1) / parts - begin;
  return size > 0 ? ahead : Lookahead{};
}

/// An offset of the input in a staged tile, and in the caller's memory with the planned strides.
struct Location {
  Index staged = 0;
  Index in_place = 0;

  [[nodiscard]] Index in(const Patch<const float>& patch) const { return patch.in_place ? in_place : staged; }
};

inline Location locate(const Geometry& geometry, const Frame& frame, const Coord& offset) {
  const Tensor<const float> planned = geometry.tensor<const float>(nullptr, geometry.problem.input);
  Location location{frame.locate(offset), 0};
  for (std::size_t a = 0; a < axis_count; ++a) {
    // An offset past the input is never read in place.
    if (offset[a] < planned.size[a]) location.in_place += offset[a] * planned.stride[a];
  }
  return location;
}

/// The cycles that it takes to move `elements` between the caller's memory and a tile.
inline double transfer_cycles(const Geometry& geometry, const Isa& isa, Lanes lanes, double elements) {
  const bool transposes = geometry.problem.channels_last != (lanes == Lanes::Channels);
  return elements * (transposes ? 0.15 + 1.6 / real(isa.width) : 0.8 / real(isa.width));
}

inline double input_elements(const Geometry& geometry) { return real(geometry.problem.input.elements()); }
inline double output_elements(const Geometry& geometry) {
  return real(volume(geometry.planned)) * real(volume(geometry.phases)) * real(geometry.problem.out_channels);
}

/// How much longer `lanes` lanes take than their share of full register tiles would.
inline double lane_waste(const Isa& isa, Index lanes) {
  const Index rest = round_up(lanes % isa.panel, isa.width);
  const double narrow_tile = rest == isa.width ? 1.4 : 1;  // Too few sums to hide the latency.
  return (real(lanes - lanes % isa.panel) + real(rest) * narrow_tile) / real(lanes);
}

}
