// One line of text for a problem. It labels the problem in logs, and is its key in the cache.
#pragma once

#include "stemk/core/activation.hpp"
#include "stemk/core/problem.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Nothing for the `usual` precision, and otherwise a space and a name.
inline const char* describe(Precision precision, Precision usual) {
  if (precision == usual) return "";
  switch (precision) {
    case Precision::exact: return " exact";
    case Precision::fp32: return " fp32";
    case Precision::reduced: return " reduced";
    case Precision::int8: return " int8";
  }
  return "";
}

/// Enough of a problem to tell it from one that runs at another speed.
STEMK_COLD inline std::string describe(const LayerProblem& problem) {
  std::string text = concat(name(problem.operation), " ", problem.input.shape(), " to ",
                            problem.out_channels, problem.channels_last ? " channels-last" : "");
  for (int i = 0; i < problem.spatial_rank() && problem.operation != Operation::Linear; ++i) {
    const AxisGeometry& axis = problem.axis(i);
    text += concat(" k", axis.kernel, "s", axis.stride, "d", axis.dilation, "o",
                   problem.output.shape()[2 + i]);
  }
  return concat(text, problem.groups > 1 ? concat(" g", problem.groups) : "",
                describe(problem.precision, Precision::fp32), describe(problem.activation),
                problem.activates_input() ? " after" : "", describe(problem.input_activation));
}

inline std::string describe(const GemmCall& call) {
  const auto by_columns = [&](const auto& view) {
    return call.matrix(view, 0).column != 1 ? "T" : "N";
  };
  return concat("gemm ", call.batches, " x m", call.m, " n", call.n, " k", call.k, " ",
                by_columns(call.a), by_columns(call.b), by_columns(call.c),
                describe(call.options.precision, Precision::exact));
}

}
