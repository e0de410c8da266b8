// A layer along its time axis, as a sequence of steps that each read a window of frames.
#pragma once

#include "stemk/core/validate/layers.hpp"

namespace stemk::inline STEMK_ABI::detail {

struct StreamSteps {
  Index window;
  Index consumed;  ///< How far the window moves with each step.
  Index produced;
  Index lead_in;  ///< Silent frames before the signal.
  Index dropped;  ///< Frames of the first steps that the padding trims away.

  /// `time` is one of the problem's spatial axes.
  StreamSteps(const LayerProblem& problem, int time) : time_(time), inner_(problem.axis(time)) {
    const AxisGeometry& axis = problem.axis(time);
    const auto [begin, end] = problem.padding_of(time, 1);
    window = axis.span();
    consumed = axis.stride;
    produced = 1;
    lead_in = begin;
    dropped = 0;
    inner_.pad_begin = inner_.pad_end = 0;
    if (!problem.transposed()) return;
    // Frames that the padding would trim if the signal ended now are held back.
    const Index held = std::max<Index>(0, axis.stride - axis.span() - axis.output_padding + end);
    const Index overhang = axis.span() - axis.stride + held;
    lead_in = ceil_div(std::max(held, overhang), axis.stride);
    window = lead_in + 1;
    consumed = 1;
    produced = axis.stride;
    dropped = begin + held;
    inner_.pad_begin = lead_in * axis.stride - held;
    inner_.pad_end = std::max<Index>(overhang, 0);
    inner_.output_padding = std::max<Index>(-overhang, 0);
  }

  /// The steps whose windows lie within the lead-in and `frames` more.
  [[nodiscard]] Index after(Index frames) const {
    const Index room = lead_in + frames - window;
    return room < 0 ? 0 : (consumed == 1 ? room : room / consumed) + 1;
  }
  [[nodiscard]] Index frames_for(Index steps) const { return (steps - 1) * consumed + window; }

  /// The layer that gives whole steps from their windows, for an input of this shape.
  [[nodiscard]] LayerProblem on_windows(const LayerProblem& layer, const Shape& windows) const {
    LayerProblem problem = layer;
    for (int i = 0; i < layer.spatial_rank(); ++i) {
      AxisGeometry& axis = problem.axes[to_size(i)];
      const auto [begin, end] = layer.padding_of(i, windows[2 + i]);
      axis.pad_begin = begin;
      axis.pad_end = std::max<Index>(end, 0);
      axis.output_padding += axis.pad_end - end;
      if (i == time_) axis = inner_;
    }
    problem.padding = Padding::Rule::Amounts;
    // Winograd works in tiles of several dilations, which a short block would have to pay for.
    if (inner_.dilation > 4 && windows[2 + time_] < 8 * window)
      problem.precision = Precision::exact;
    problem.input = problem.dense(windows);
    problem.output = problem.dense(conv_output_shape(problem, windows));
    check_layout({name(layer.operation), "block"}, problem.input);
    check_layout({name(layer.operation), "output"}, problem.output);
    return problem;
  }

 private:
  int time_;
  AxisGeometry inner_;
};

}
