// How a tile of a tensor lies in scratch memory, and the copies in and out of it.
#pragma once

#include <numeric>

#include "stemk/kernels/cpu/copy/copy.hpp"
#include "stemk/kernels/cpu/tiled/geometry.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// One axis of a tile. Element `i` of band `b` is position `start + i * step + b * band_step`.
///
/// Bands make every tap read consecutive elements. A strided input has a band for each phase of the
/// stride, and taps shift along the bands into a halo. Where taps lie further apart than a tile is
/// long, each has a band of its own. A transposed layer's output has a band for each phase.
struct Window {
  Index bands = 1;
  Index band_step = 1;
  Index step = 1;
  Index halo = 0;
  Index pitch = 0;  ///< The strides in scratch.
  Index band_pitch = 0;

  static Window by_phase(const Axis& axis, Index last_offset) {
    const Index band_step = std::gcd(axis.offset_spacing(), axis.step());
    return {std::min(axis.step() / band_step, last_offset / band_step + 1), band_step, axis.step(),
            last_offset / axis.step()};
  }

  static Window by_tap(const Axis& axis) {
    return {axis.last_offset() / axis.offset_spacing() + 1, axis.offset_spacing(), axis.step()};
  }

  [[nodiscard]] Index elements(Index extent) const { return capped_product(bands, extent + halo); }

  /// The positions from the first element to the last, both included.
  [[nodiscard]] Index reach(Index extent) const {
    return (extent + halo - 1) * step + (bands - 1) * band_step + 1;
  }

  /// Where position `start + offset` lies in scratch.
  [[nodiscard]] Index locate(Index offset) const {
    if (halo == 0) return offset / band_step * band_pitch;
    return offset % step / band_step * band_pitch + offset / step * pitch;
  }
};

/// The layout of a tile in scratch.
struct TileLayout {
  std::array<Window, axis_count> windows{};
  Index channel = 0;  ///< The stride.
  Index size = 0;

  [[nodiscard]] Coord pitches() const {
    return {windows[0].pitch, windows[1].pitch, windows[2].pitch, windows[3].pitch};
  }

  /// From a channel's first element to its last, both included.
  [[nodiscard]] Index span(const Coord& extent) const {
    Index last = 0;
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Window& w = windows[a];
      last += (extent[a] + w.halo - 1) * w.pitch + (w.bands - 1) * w.band_pitch;
    }
    return last + 1;
  }

  /// Whether it holds consecutive positions along x, and nothing else.
  [[nodiscard]] bool is_one_line(const Coord& extent) const {
    for (std::size_t a = 0; a < x_axis; ++a) {
      if (windows[a].elements(extent[a]) > 1) return false;
    }
    return windows[x_axis].bands == 1 && windows[x_axis].step == 1;
  }

  [[nodiscard]] Index locate(const Coord& offset) const {
    Index place = 0;
    for (std::size_t a = 0; a < axis_count; ++a) place += windows[a].locate(offset[a]);
    return place;
  }
};

/// Where a tile lies in a tensor.
struct Region {
  Coord start;
  Coord extent;
};

/// Whether no element of the region falls outside a tensor of this size.
inline bool is_inside(const TileLayout& staged, const Region& region, const Coord& size) {
  for (std::size_t a = 0; a < axis_count; ++a) {
    if (region.start[a] < 0 ||
        region.start[a] + staged.windows[a].reach(region.extent[a]) > size[a])
      return false;
  }
  return true;
}

/// Cuts a region into boxes that lie wholly inside or outside the tensor, and copies each.
template <class T>
class RegionCopy {
 public:
  RegionCopy(const Isa& isa, const TileLayout& staged, const Region& region, Index channels,
             const TensorLayout& tensor, T* data, float* scratch)
      : isa_(isa),
        staged_(staged),
        region_(region),
        channels_(channels),
        tensor_(tensor),
        data_(data),
        scratch_(scratch) {}

  void run() { split(0, 0, 0, true); }

 private:
  static constexpr bool reads_tensor = std::is_const_v<T>;

  void split(std::size_t a, Index in_tensor, Index in_scratch, bool inside) {
    if (a == axis_count) return copy_box(in_tensor, in_scratch, inside);
    const Window& w = staged_.windows[a];
    const Index length = region_.extent[a] + w.halo;
    const Index size = tensor_.size[a];
    const auto visit = [&](Index first, Index end, Index first_band, Index end_band, bool valid) {
      if (first == end || first_band == end_band || (!valid && !reads_tensor)) return;
      elements_[a] = end - first;
      bands_[a] = end_band - first_band;
      const Index position = region_.start[a] + first * w.step + first_band * w.band_step;
      split(a + 1, valid ? in_tensor + position * tensor_.stride[a] : 0,
            in_scratch + first * w.pitch + first_band * w.band_pitch, valid);
    };
    // Short rows of two bands are quicker band by band, since a copy then takes many rows at once.
    if (reads_tensor && inside && a == x_axis && w.pitch == 1 && w.step == 2 && length <= 64) {
      for (Index band = 0; band < w.bands; ++band) {
        const Index start = region_.start[a] + band * w.band_step;
        const Index first = std::clamp<Index>(ceil_div(-start, 2), 0, length);
        const Index end = std::clamp<Index>(ceil_div(size - start, 2), first, length);
        visit(0, first, band, band + 1, false);
        visit(first, end, band, band + 1, true);
        visit(end, length, band, band + 1, false);
      }
      return;
    }
    if (!inside ||
        (region_.start[a] >= 0 && region_.start[a] + w.reach(region_.extent[a]) <= size)) {
      return visit(0, length, 0, w.bands, inside);
    }
    // Bands `[low, high)` are inside the tensor, and stay so from element `first` until `end`.
    for (Index first = 0, end = 0; first < length; first = end) {
      const Index position = region_.start[a] + first * w.step;
      const Index low = std::clamp<Index>(ceil_div(-position, w.band_step), 0, w.bands);
      const Index high = std::clamp<Index>(ceil_div(size - position, w.band_step), 0, w.bands);
      const auto crossing = [&](Index band, Index edge) {
        return band < 0 ? length : first + ceil_div(edge - position - band * w.band_step, w.step);
      };
      end = std::min({length, crossing(low - 1, 0), crossing(high - 1, size)});
      visit(first, end, 0, low, false);
      visit(first, end, low, high, true);
      visit(first, end, high, w.bands, false);
    }
  }

  void copy_box(Index in_tensor, Index in_scratch, bool inside) const {
    if (inside && data_ == nullptr) return;
    Loops loops;
    const auto add = [&](Index size, Index tensor_stride, Index multiple, Index pitch) {
      if (size == 1) return;
      const Index stride = inside ? tensor_stride * multiple : 0;
      loops.add(reads_tensor ? Loop{size, stride, pitch} : Loop{size, pitch, stride});
    };
    add(channels_, tensor_.channel, 1, staged_.channel);
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Window& w = staged_.windows[a];
      add(elements_[a], tensor_.stride[a], w.step, w.pitch);
      add(bands_[a], tensor_.stride[a], w.band_step, w.band_pitch);
    }
    if constexpr (reads_tensor) {
      const float zero = 0;
      loops.copy(isa_, inside ? data_ + tensor_.offset + in_tensor : &zero, scratch_ + in_scratch);
    } else {
      loops.copy(isa_, scratch_ + in_scratch, data_ + tensor_.offset + in_tensor);
    }
  }

  const Isa& isa_;
  const TileLayout& staged_;
  const Region& region_;
  Index channels_;
  const TensorLayout& tensor_;
  T* data_;
  float* scratch_;
  Coord elements_{};
  Coord bands_{};
};

/// Copies a region into scratch, with zeros where it falls outside the tensor. With no `data`, it
/// writes only the zeros.
inline void gather(const Isa& isa, const TileLayout& staged, const Region& region, Index channels,
                   const TensorLayout& tensor, const float* data, float* scratch) {
  RegionCopy(isa, staged, region, channels, tensor, data, scratch).run();
}

/// Copies a region out of scratch, less what falls outside the tensor.
inline void scatter(const Isa& isa, const TileLayout& staged, const Region& region, Index channels,
                    const TensorLayout& tensor, float* data, float* scratch) {
  RegionCopy(isa, staged, region, channels, tensor, data, scratch).run();
}

}
