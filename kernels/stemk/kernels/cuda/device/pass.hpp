// The elementwise kernel: any copy between strided views, with an epilogue.
#pragma once

#include "stemk/kernels/cuda/device/epilogue.hpp"

namespace stemk::inline STEMK_ABI::cuda {

// clang-format off
STEMK_ALSO_AS_TEXT(pass_source,

/// One digit of a thread's index.
struct PassAxis {
  Divisor size;
  int advance;  // How far one step moves along the axis on which the strips lie.
  long long input_stride;
  long long strides[term_count];
};

struct Pass {
  const float* input;
  long long gate_offset;
  Epilogue epilogue;
  PassAxis strip;        // From one output of a strip to the next.
  long long strip_room;  // The size of the axis on which the strips lie.
  int threads;
  int rank;
  PassAxis axes[10];
};

inline void run_thread(const Pass& pass, int thread) {
  if (thread >= pass.threads) return;
  long long input = 0;
  long long offsets[term_count] = {};
  long long room = pass.strip_room;
  for (int axis = 0; axis < pass.rank; ++axis) {
    const PassAxis& a = pass.axes[axis];
    const int digit = peel(thread, a.size);
    room -= 1LL * digit * a.advance;
    input += digit * a.input_stride;
    STEMK_GPU_UNROLL for (int term = 0; term < term_count; ++term) offsets[term] += digit * a.strides[term];
  }
  Strip<long long> strip{room, pass.strip.advance};
  await_earlier_kernels();
  load_line(strip, pass.input + input, pass.strip.input_stride, strip.values);
  if (pass.epilogue.gated) load_line(strip, pass.input + input + pass.gate_offset, pass.strip.input_stride, strip.gates);
  finish(pass.epilogue, strip, [&](Term term) { return Line{offsets[term], pass.strip.strides[term]}; });
}

)
// clang-format on

constexpr Kernel pass_kernel() {
  return {"pass", [](const Kernel::Variant& /*none*/) {
            return per_thread_program(std::string(epilogue_source()) + pass_source(), "pass",
                                      "Pass");
          }};
}

}
