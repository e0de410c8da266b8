// A layer as the matrix product that the tensor-core kernel computes.
//
// A transposed layer becomes a plain one with a column for each phase of its stride:
//
//   output[q * stride + phase - padding] = sum over j of input[q - j] * weight[phase + j * stride]
#pragma once

#include <vector>

#include "stemk/kernels/cuda/destination.hpp"
#include "stemk/kernels/cuda/device/implicit_gemm.hpp"

namespace stemk::inline STEMK_ABI::cuda {

/// What the time of a product depends on.
struct GemmSize {
  Index groups;
  Index rows;
  Index columns;
  Index chunks;
};

/// The kernel's main loop takes the strides within one item in 32 bits.
inline bool has_short_strides(const Layout& input) {
  for (int axis = 1; axis < input.rank(); ++axis) {
    if (input.shape()[axis] > 1 && magnitude(input.strides()[axis]) >= count_limit) return false;
  }
  return true;
}

inline int short_stride(const Layout& input, int axis) {
  return input.shape()[axis] > 1 ? static_cast<int>(input.strides()[axis]) : 0;
}

/// The quickest way to load runs along the channels, for arguments that are otherwise complete.
inline Loads loads_along_channels(const ImplicitGemm& gemm) {
  Index offsets = gemm.in_channels | gemm.item_stride | gemm.group_stride;
  for (const WindowAxis& axis : gemm.axes) offsets |= axis.input_stride;
  if (gemm.run_stride == 1 && offsets % 4 == 0 &&
      reinterpret_cast<std::uintptr_t>(gemm.input) % 16 == 0)
    return Loads::quads;
  return gemm.in_channels % run_length == 0 ? Loads::channels : Loads::some_channels;
}

/// An axis of one position, as the kernel takes those that a problem lacks.
inline WindowAxis absent_axis() {
  return {divisor(1), divisor(1), divisor(1), 1, 1, 1, 0, 1, 0, 1, 0};
}

class Lowering {
 public:
  explicit Lowering(const LayerProblem& problem)
      : problem_(problem), gated_(problem.activation.is_gate() && problem.groups == 1) {
    for (int i = 0; i < rank(); ++i) {
      const AxisGeometry& axis = problem.axis(rank() - 1 - i);
      axes_[to_size(i)] = problem.transposed() && axis.stride > 1
                              ? Axis{ceil_div(axis.span(), axis.stride), 1, axis.stride}
                              : Axis{axis.kernel, axis.dilation, 1};
    }
    // With few channels, runs along them would be mostly zeros.
    along_taps_ = axes_[0].dilation == 1 && 4 * runs(true) <= 3 * runs(false);
  }

  /// A value and its gate must be in one group.
  [[nodiscard]] bool fuses_gate() const { return gated_; }

  /// At the planned size.
  [[nodiscard]] GemmSize size() const {
    Index rows = problem_.input.shape()[0];
    for (int i = 0; i < rank(); ++i)
      rows = capped_product(rows, positions(i, problem_.input.shape(), problem_.output.shape()));
    return {problem_.groups, rows, capped_product(problem_.out_per_group(), phases()),
            ceil_div(runs(along_taps_), runs_per_chunk)};
  }

  /// Dense weights on the host as `[group, column, reduction]`.
  [[nodiscard]] std::vector<float> matrices(const View<const float>& weights) const {
    const auto [groups, rows, columns, chunks] = size();
    const Index depth = chunks * chunk_depth;
    const Index channels = problem_.out_per_group();
    const Index per_group = weights.layout().elements() / groups;
    const Index out_stride = weights.strides()[problem_.transposed() ? 1 : 0];
    std::vector<float> matrices(to_size(groups * columns * depth));
    std::vector<Index> offsets(to_size(depth));
    for (Index phase = 0; phase < phases(); ++phase) {
      for (Index k = 0; k < depth; ++k) offsets[to_size(k)] = offset_in(weights, phase, k);
      for (Index out = 0; out < problem_.out_channels; ++out) {
        const Index group = out / channels;
        const Index channel = out % channels;
        const float* from = weights.data() + group * per_group + channel * out_stride;
        float* to = matrices.data() + (group * columns + column_of(channel, phase)) * depth;
        for (const Index offset : offsets) *to++ = offset < 0 ? 0 : from[offset];
      }
    }
    return matrices;
  }

  /// All of the kernel's arguments but its weights and its tiles.
  [[nodiscard]] ImplicitGemm describe(const View<const float>& input, const Destination& to) const {
    const Index channels = problem_.out_per_group() / (gated_ ? 2 : 1);
    ImplicitGemm gemm{};
    gemm.input = input.data();
    gemm.epilogue = to.epilogue();
    gemm.bias = std::exchange(gemm.epilogue.terms[bias_term], nullptr);
    gemm.rank = rank();
    gemm.columns = counted(problem_.out_per_group() * phases());
    gemm.chunks = counted(ceil_div(runs(along_taps_), runs_per_chunk));
    gemm.in_channels = counted(problem_.in_per_group());
    gemm.constant_weights = true;
    gemm.run_stride = short_stride(input.layout(), along_taps_ ? 1 + rank() : 1);
    gemm.channel_stride = short_stride(input.layout(), 1);
    gemm.item_stride = input.shape()[0] > 1 ? input.strides()[0] : 0;
    gemm.group_stride = problem_.groups > 1 ? problem_.in_per_group() * input.strides()[1] : 0;
    Index rows = input.shape()[0];
    for (int i = 0; i < 3; ++i) {
      WindowAxis& axis = gemm.axes[i];
      axis = i < rank() ? window_axis(i, input.layout(), to.output.shape()) : absent_axis();
      if (i >= rank()) continue;
      rows *= axis.positions.value;
      gemm.crops = gemm.crops || axis.positions.value * axis.phases.value != axis.outputs;
      for (int term = 0; term < term_count; ++term)
        gemm.strides[term][i] = to.stride(term, 1 + rank() - i);
    }
    gemm.rows = counted(rows);
    for (int term = 0; term < term_count; ++term) {
      gemm.strides[term][channel_of_group] = to.stride(term, 1);
      gemm.strides[term][item_of_batch] = to.stride(term, 0);
      gemm.strides[term][group_of_layer] = channels * to.stride(term, 1);
    }
    gemm.form.loads = along_taps_ ? Loads::taps : loads_along_channels(gemm);
    gemm.form.has_one_axis = rank() == 1;
    return gemm;
  }

 private:
  /// A spatial axis of the plain layer. They run from the innermost out.
  struct Axis {
    Index taps = 1;
    Index dilation = 1;
    Index phases = 1;
  };

  [[nodiscard]] int rank() const { return problem_.spatial_rank(); }

  [[nodiscard]] Index phases() const {
    return capped_product(axes_[0].phases * axes_[1].phases, axes_[2].phases);
  }

  [[nodiscard]] Index runs_on(int i, bool along_taps) const {
    return ceil_div(axes_[to_size(i)].taps, i == 0 && along_taps ? run_length : 1);
  }

  [[nodiscard]] Index runs(bool along_taps) const {
    Index runs = ceil_div(problem_.in_per_group(), along_taps ? 1 : run_length);
    for (int i = 0; i < rank(); ++i) runs = capped_product(runs, runs_on(i, along_taps));
    return runs;
  }

  [[nodiscard]] Index padding(int i, const Shape& input) const {
    return problem_.padding_of(rank() - 1 - i, input[1 + rank() - i])[0];
  }

  [[nodiscard]] Index positions(int i, const Shape& input, const Shape& output) const {
    const Index count = axes_[to_size(i)].phases;
    return ceil_div(output[1 + rank() - i] + padding(i, input) % count, count);
  }

  [[nodiscard]] WindowAxis window_axis(int i, const Layout& input, const Shape& output) const {
    const Axis& axis = axes_[to_size(i)];
    const int of_view = 1 + rank() - i;
    const Index pad = padding(i, input.shape());
    const bool transposed = problem_.transposed();
    return {divisor(positions(i, input.shape(), output)),
            divisor(runs_on(i, along_taps_)),
            divisor(axis.phases),
            counted(axis.taps),
            transposed ? 1 : counted(problem_.axis(rank() - 1 - i).stride),
            counted(axis.dilation),
            counted(transposed ? pad / axis.phases - (axis.taps - 1) * axis.dilation : -pad),
            counted(input.shape()[of_view]),
            counted(pad % axis.phases),
            counted(output[of_view]),
            short_stride(input, of_view)};
  }

  [[nodiscard]] Index column_of(Index channel, Index phase) const {
    const Index halves = gated_ ? 2 : 1;
    const Index kept = problem_.out_per_group() / halves;
    return (channel % kept * phases() + phase) * halves + channel / kept;
  }

  /// Where step `k` of the reduction lies in one filter, or -1 if it is only filling.
  [[nodiscard]] Index offset_in(const View<const float>& weights, Index phase, Index k) const {
    Index run = k / run_length;
    Index offset = 0;
    for (int i = 0; i < rank(); ++i) {
      const Axis& axis = axes_[to_size(i)];
      const AxisGeometry& given = problem_.axis(rank() - 1 - i);
      Index tap = run % runs_on(i, along_taps_);
      run /= runs_on(i, along_taps_);
      if (i == 0 && along_taps_) tap = tap * run_length + k % run_length;
      if (tap >= axis.taps) return -1;
      if (problem_.transposed()) {
        const Index spread =
            phase % axis.phases + (axis.taps - 1 - tap) * axis.dilation * axis.phases;
        if (spread % given.dilation != 0 || spread >= given.span()) return -1;
        tap = spread / given.dilation;
        phase /= axis.phases;
      }
      offset += tap * weights.strides()[1 + rank() - i];
    }
    const Index channel = along_taps_ ? run : run * run_length + k % run_length;
    if (channel >= problem_.in_per_group()) return -1;
    return offset + channel * weights.strides()[problem_.transposed() ? 0 : 1];
  }

  LayerProblem problem_;
  bool gated_;
  std::array<Axis, 3> axes_{};
  bool along_taps_ = false;
};

/// The same for `[batch, m, k]` times a matrix each, into `[batch, m, n]`.
inline ImplicitGemm describe_product(const View<const float>& a, const Destination& to) {
  const int rows = counted(a.shape()[1]);
  ImplicitGemm gemm{};
  gemm.input = a.data();
  gemm.epilogue = to.epilogue();
  gemm.rank = 1;
  gemm.rows = rows;
  gemm.columns = counted(to.output.shape()[2]);
  gemm.chunks = counted(ceil_div(a.shape()[2], chunk_depth));
  gemm.in_channels = counted(a.shape()[2]);
  gemm.run_stride = gemm.channel_stride = short_stride(a.layout(), 2);
  gemm.group_stride = a.strides()[0];
  std::fill_n(gemm.axes, 3, absent_axis());
  gemm.axes[0].positions = divisor(rows);
  gemm.axes[0].size = gemm.axes[0].outputs = rows;
  gemm.axes[0].input_stride = short_stride(a.layout(), 1);
  gemm.form.loads = loads_along_channels(gemm);
  gemm.form.has_one_axis = true;
  for (int term = 0; term < term_count; ++term) {
    gemm.strides[term][group_of_layer] = to.stride(term, 0);
    gemm.strides[term][0] = to.stride(term, 1);
    gemm.strides[term][channel_of_group] = to.stride(term, 2);
  }
  return gemm;
}

}
