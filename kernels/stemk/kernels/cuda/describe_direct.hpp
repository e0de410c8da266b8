// The arguments of the direct kernel.
#pragma once

#include <numeric>
#include <utility>

#include "stemk/kernels/cuda/device/direct.hpp"
#include "stemk/kernels/cuda/division.hpp"

namespace stemk::inline STEMK_ABI::cuda {

/// Whether every position that stemk's kernels can form fits their 32 bits, with room for a strip
/// that runs past the end.
inline bool has_short_axes(const LayerProblem& problem) {
  for (int i = 0; i < problem.spatial_rank(); ++i) {
    const AxisGeometry& axis = problem.axis(i);
    const Index length = std::max(problem.input.shape()[2 + i], problem.output.shape()[2 + i]);
    const auto [begin, end] = problem.padding_of(i, problem.input.shape()[2 + i]);
    if (length + begin + magnitude(end) + axis.span() + longest_batch * axis.stride >= 1 << 30)
      return false;
  }
  return std::max({problem.input.shape()[0], problem.in_channels(), problem.out_channels}) <
         1 << 30;
}

/// A layer's weights as the direct kernel reads them.
struct StridedWeights {
  const float* data;
  Shape strides;  ///< Of `[in / groups, out, kernel...]`.
  bool finite = true;
  /// For a gather, whose input holds the first tap's products for each output channel: where those
  /// of the other taps are, by spatial axis.
  Shape gather_strides{0, 0, 0};
};

inline DirectForm direct_form(const LayerProblem& problem, const StridedWeights& weights,
                              const Division& division) {
  return {problem.spatial_rank(), division.strip, division.batch, problem.transposed(),
          weights.finite};
}

inline Direct describe_direct(const LayerProblem& problem, const View<const float>& input,
                              const StridedWeights& weights, const Destination& to,
                              const Divider& divide) {
  const DirectSize size{problem, to.output.layout()};
  const Division division = divide(size);
  Direct direct{};
  direct.form = direct_form(problem, weights, division);
  direct.input = input.data();
  direct.weights = weights.data;
  direct.epilogue = to.epilogue();
  direct.bias = std::exchange(direct.epilogue.terms[bias_term], nullptr);
  direct.sharers = divisor(division.sharers);
  direct.batches = counted(size.batches(division));
  direct.in_per_group = counted(size.channels);
  direct.out_per_group = divisor(problem.out_per_group());
  direct.channel_starts = divisor(size.channels);
  direct.channel_stride = input.strides()[1];
  direct.item_stride = input.strides()[0];
  direct.weights_per_input = weights.strides[0];
  direct.weights_per_output = weights.strides[1];

  // The kernel's number for each axis of the output.
  std::array numbers{int{item_axis}, int{channel_axis}, 0, 1, 2};
  std::swap(numbers[2], numbers[to_size(2 + size.strip_axis)]);

  for (int i = 0; i < size.rank; ++i) {
    const AxisGeometry& axis = problem.axis(i);
    const Index tap_step = DirectSize::tap_step(problem, i);
    direct.spatial[numbers[to_size(2 + i)]] = {
        counted(axis.kernel),
        counted(axis.stride),
        counted(axis.dilation),
        counted(problem.padding_of(i, input.shape()[2 + i])[0]),
        counted(input.shape()[2 + i]),
        divisor(DirectSize::taps_on(problem, i)),
        counted(tap_step),
        counted(problem.transposed() ? -axis.dilation * tap_step / axis.stride : axis.dilation),
        input.strides()[2 + i],
        weights.strides[2 + i],
        weights.gather_strides[i]};
  }

  // Batches interleave, so that neighbouring sharers read neighbouring weights.
  SpatialAxis& first = direct.spatial[0];
  const int apart = counted(ceil_div(size.batched(), division.batch));
  if (size.batches_channels()) {
    direct.channel_starts = divisor(apart);
    direct.step = {true,
                   apart,
                   direct.in_per_group,
                   0,
                   apart * direct.channel_stride,
                   apart * direct.weights_per_input};
  } else {
    first.starts = divisor(apart);
    const int taps = apart * first.tap_step;
    const int positions = apart * first.input_step;
    direct.step = {false,
                   taps,
                   first.kernel,
                   positions,
                   positions * first.input_stride + taps * first.gather_stride,
                   taps * first.weight_stride};
  }

  const Index pitch = size.pitch(division);
  direct.strip_room = counted(size.length);
  direct.pitch = counted(pitch);
  direct.input_pitch = counted(problem.transposed() ? pitch / first.stride : pitch * first.stride);

  Index strips = 1;
  for (const Index axis : axes_by_stride(to.output.layout())) {
    const int number = numbers[to_size(axis)];
    const Index count = number == 0 ? std::min(pitch, size.length) : to.output.shape()[axis];
    direct.below[number] = divisor(strips);
    direct.sizes[number] = divisor(count);
    strips = counted(strips * count);
    for (int term = 0; term < term_count; ++term)
      direct.strides[term][number] = to.stride(term, axis);
  }
  direct.threads = counted(strips * division.sharers);
  return direct;
}

}
