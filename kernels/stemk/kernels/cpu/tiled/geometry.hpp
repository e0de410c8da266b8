// A layer as the tiled algorithms see it: four axes that all work alike.
//
// The batch is an axis with one tap, and missing spatial axes have size 1. Along each axis,
//
//     output[q * phases + phase] = sum over the phase's taps of weight * input[q * step + offset]
//
// A convolution has one phase, and its stride is the step. A transposed convolution has a step of 1
// and a phase for each unit of stride, so it never multiplies an inserted zero.
#pragma once

#include <algorithm>
#include <array>

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/micro/isa.hpp"

namespace stemk::inline STEMK_ABI::cpu {

constexpr std::size_t axis_count = 4;
/// The two innermost axes in memory.
constexpr std::size_t y_axis = 2;
constexpr std::size_t x_axis = 3;

using Coord = std::array<Index, axis_count>;

constexpr Index volume(const Coord& size) {
  return capped_product(capped_product(size[0], size[1]), capped_product(size[2], size[3]));
}

constexpr Index offset_of(const Coord& place, const Coord& stride) {
  return place[0] * stride[0] + place[1] * stride[1] + place[2] * stride[2] + place[3] * stride[3];
}

/// Steps `place` through a box, with the last axis fastest. Returns false after the last place.
constexpr bool next_place(Coord& place, const Coord& size) {
  for (std::size_t a = axis_count; a-- > 0;) {
    if (++place[a] < size[a]) return true;
    place[a] = 0;
  }
  return false;
}

/// The place that `next_place` reaches after `index` steps.
constexpr Coord place_at(Index index, const Coord& size) {
  Coord place{};
  for (std::size_t a = axis_count; a-- > 0 && index > 0; index /= size[a])
    place[a] = index % size[a];
  return place;
}

/// The range of `i` below `count` for which `start + i * step` lies in an axis of this size.
constexpr std::pair<Index, Index> unpadded_range(Index start, Index step, Index count, Index size) {
  const auto reaching = [&](Index position) {
    return std::min(count, ceil_div(std::max<Index>(position - start, 0), step));
  };
  return {reaching(0), reaching(size)};
}

/// A view's layout in these axes.
struct TensorLayout {
  Index channel;  ///< The stride.
  Coord size;
  Coord stride;
  Index offset;  ///< Of the first element, from the view's.

  void crop(std::size_t axis, Index begin, Index end) {
    offset += begin * stride[axis];
    size[axis] = end - begin;
  }
};

struct Axis : AxisGeometry {
  int source = -1;  ///< The view's axis, if it has this one.
  bool transposed = false;
  Index first_tap = 0;  ///< Of the layer's kernel. Taps that meet nothing but padding are left out.

  [[nodiscard]] Index step() const { return transposed ? 1 : stride; }
  [[nodiscard]] Index phases() const { return transposed ? stride : 1; }
  [[nodiscard]] Index last_offset() const { return (span() - 1) / phases(); }
  /// A divisor of every offset.
  [[nodiscard]] Index offset_spacing() const {
    return dilation % phases() == 0 ? dilation / phases() : 1;
  }

  [[nodiscard]] Index phase_of(Index tap) const { return tap * dilation % phases(); }
  [[nodiscard]] Index offset_of(Index tap) const {
    return transposed ? last_offset() - tap * dilation / stride : tap * dilation;
  }
  /// The tap that has this phase and offset, or -1.
  [[nodiscard]] Index tap_at(Index phase, Index offset) const {
    const Index distance = transposed ? phase + (last_offset() - offset) * stride : offset;
    return distance >= 0 && distance < span() && distance % dilation == 0 ? distance / dilation
                                                                          : -1;
  }
};

/// The range of `q` in one run, and where `q = 0` falls in the input and in the output.
struct Sweep {
  Coord count;
  Coord input_origin;
  Coord output_origin;
};

class Geometry {
 public:
  explicit Geometry(const LayerProblem& layer) : problem(layer) {
    axes[0].source = 0;
    for (int i = 0; i < problem.spatial_rank(); ++i) {
      axes[to_size(i + 1)] = {problem.axis(i), i + 2, problem.transposed()};
      leave_out_padding(axes[to_size(i + 1)], i);
    }
    // Outermost in memory first, so that `[N, C, L, 1]` runs as `[N, C, L]` does.
    const auto outwardness = [&](const Axis& axis) {
      const bool trivial = axis.source < 0 || (problem.input.shape()[axis.source] <= 1 &&
                                               problem.output.shape()[axis.source] <= 1);
      if (trivial) return 2 * index_limit;
      const bool by_output =
          problem.input.shape()[axis.source] <= 1 || problem.input.strides()[axis.source] == 0;
      return std::min(
          magnitude((by_output ? problem.output : problem.input).strides()[axis.source]),
          Index{index_limit});
    };
    for (std::size_t a = 1; a < axis_count; ++a) {
      for (std::size_t b = a; b > 0 && outwardness(axes[b - 1]) < outwardness(axes[b]); --b) {
        std::swap(axes[b - 1], axes[b]);
      }
    }
    for (std::size_t a = 0; a < axis_count; ++a) {
      phases[a] = axes[a].phases();
      kernel[a] = axes[a].kernel;
    }
    phase_count = volume(phases);
    planned = sweep(problem.input.shape(), problem.output.shape()).count;
    for (Index& count : planned) count = std::max<Index>(count, 1);
  }

  [[nodiscard]] TensorLayout layout(const Layout& layout) const {
    TensorLayout result{layout.shape()[1] > 1 ? layout.strides()[1] : 1, {1, 1, 1, 1}, {}, 0};
    for (std::size_t a = 0; a < axis_count; ++a) {
      if (axes[a].source < 0) continue;
      result.size[a] = layout.shape()[axes[a].source];
      // The stride of an axis of size 1 means nothing, and may be large enough to overflow.
      if (result.size[a] > 1) result.stride[a] = layout.strides()[axes[a].source];
    }
    return result;
  }

  [[nodiscard]] Sweep sweep(const Shape& input, const Shape& output) const {
    Sweep result{{1, 1, 1, 1}, {}, {}};
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Axis& axis = axes[a];
      if (axis.source >= 0) result.count[a] = output[axis.source];
      if (axis.source < 2) continue;
      const Index pad = problem.padding_of(axis.source - 2, input[axis.source])[0];
      result.input_origin[a] = axis.first_tap * axis.dilation - pad;
      if (!axis.transposed) continue;
      result.input_origin[a] = pad / axis.stride - axis.last_offset();
      result.output_origin[a] = -(pad % axis.stride);
      result.count[a] = ceil_div(result.count[a] - result.output_origin[a], axis.stride);
    }
    return result;
  }

  [[nodiscard]] Index taps() const { return volume(kernel); }

  [[nodiscard]] Index weights() const {
    return problem.out_channels * problem.in_per_group() * taps();
  }

  /// The terms in one output's sum. The phases of a transposed layer share out its taps.
  [[nodiscard]] Index reduction() const { return problem.in_per_group() * taps() / phase_count; }

  /// The multiply-adds of the direct algorithm at the planned size.
  [[nodiscard]] double multiply_adds() const {
    return static_cast<double>(volume(planned)) * static_cast<double>(taps()) *
           static_cast<double>(problem.in_per_group() * problem.out_channels);
  }

  /// The share of those that do not meet padding.
  [[nodiscard]] double unpadded_share() const {
    const Coord size = layout(problem.input).size;
    const Coord origin = sweep(problem.input.shape(), problem.output.shape()).input_origin;
    double share = 1;
    for (std::size_t a = 0; a < axis_count; ++a) {
      double products = 0;
      for (Index tap = 0; tap < kernel[a]; ++tap) {
        const auto [first, end] =
            unpadded_range(origin[a] + axes[a].offset_of(tap), axes[a].step(), planned[a], size[a]);
        products += static_cast<double>(end - first);
      }
      share *= products / static_cast<double>(kernel[a]) / static_cast<double>(planned[a]);
    }
    return share;
  }

  LayerProblem problem;
  std::array<Axis, axis_count> axes{};
  Coord phases{};
  Coord kernel{};
  Coord planned{};  ///< The range of `q` at the planned size.
  Index phase_count = 1;

 private:
  /// What holds at the planned length holds at any shorter one, if the padding stays the same.
  void leave_out_padding(Axis& axis, int spatial) const {
    const Index length = problem.input.shape()[axis.source];
    const Index outputs = problem.output.shape()[axis.source];
    if (length == 0 || outputs == 0) return;
    if (axis.transposed) {
      // With one input, the stride means nothing. This one gives each phase a single tap.
      if (length == 1 && axis.dilation == 1) axis.stride = std::max(axis.stride, axis.kernel);
      return;
    }
    if (problem.padding != Padding::Rule::Amounts && axis.stride > 1 && length > 1) return;
    const Index pad = problem.padding_of(spatial, length)[0];
    const Index last = std::min(axis.kernel - 1, (pad + length - 1) / axis.dilation);
    axis.first_tap =
        std::clamp<Index>(ceil_div(pad - (outputs - 1) * axis.stride, axis.dilation), 0, last);
    axis.kernel = last + 1 - axis.first_tap;
  }
};

/// Reads a layer's weights and bias in a geometry's terms.
class WeightReader {
 public:
  WeightReader(const Geometry& geometry, const LayerWeights& constants)
      : problem_(geometry.problem),
        constants_(constants),
        tap_stride_(geometry.layout(constants.weights.layout()).stride) {
    for (std::size_t a = 0; a < axis_count; ++a) {
      if (geometry.axes[a].source == 0) tap_stride_[a] = 0;
      first_tap_ += geometry.axes[a].first_tap * tap_stride_[a];
    }
  }

  /// The first weight of an output channel.
  [[nodiscard]] const float* filter(Index out) const {
    const Shape& strides = constants_.weights.strides();
    if (!problem_.transposed()) return constants_.weights.data() + out * strides[0];
    const Index group = out / problem_.out_per_group();
    return constants_.weights.data() + group * problem_.in_per_group() * strides[0] +
           out % problem_.out_per_group() * strides[1];
  }
  /// The stride of the input channels within a filter.
  [[nodiscard]] Index channel_stride() const {
    return constants_.weights.strides()[problem_.transposed() ? 0 : 1];
  }
  [[nodiscard]] Index tap_offset(const Coord& tap) const {
    return first_tap_ + offset_of(tap, tap_stride_);
  }
  [[nodiscard]] float bias(Index out) const {
    return constants_.bias.absent() ? 0 : constants_.bias(out);
  }

 private:
  const LayerProblem& problem_;
  const LayerWeights& constants_;
  Coord tap_stride_;
  Index first_tap_ = 0;
};

}
