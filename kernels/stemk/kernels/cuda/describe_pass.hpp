#pragma once

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cuda/pass.hpp"

namespace stemk::inline STEMK_ABI::cuda {

/// Orders the axes so that neighbouring threads write neighbouring values, and joins those that are
/// contiguous in every view. `bias` is null, or has the input's rank.
inline Pass describe_pass(const ApplyCall& call, const View<const float>* bias) {
  const View<const float>* const views[term_count] = {&call.input, bias, call.addend, call.scale,
                                                      call.residual};
  const Shape& shape = call.output.shape();
  Pass pass{};
  pass.output = call.output.data();
  pass.count = call.output.layout().elements();
  pass.kind = call.activation.kind;
  pass.first = call.activation.first;
  pass.second = call.activation.second;
  for (int term = 0; term < term_count; ++term) {
    if (views[term] == nullptr) continue;
    pass.terms[term].data = views[term]->data();
    if (call.activation.is_gate())
      pass.terms[term].gate = shape[call.channel_axis] * views[term]->strides()[call.channel_axis];
  }

  for (const Index axis : detail::axes_by_stride(call.output.layout())) {
    if (shape[axis] == 1) continue;
    const int last = pass.rank - 1;
    const auto continues = [&](long long* strides, const Shape& of) {
      strides[pass.rank] = of[axis];
      return last >= 0 && of[axis] == strides[last] * pass.sizes[last];
    };
    bool joins = continues(pass.output_strides, call.output.strides());
    for (int term = 0; term < term_count; ++term) {
      if (views[term] != nullptr)
        joins = continues(pass.terms[term].strides, views[term]->strides()) && joins;
    }
    if (joins) {
      pass.sizes[last] *= shape[axis];
    } else {
      pass.sizes[pass.rank++] = shape[axis];
    }
  }
  return pass;
}

}
