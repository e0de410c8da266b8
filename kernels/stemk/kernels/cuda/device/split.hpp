// fp32 products on tensor cores, and the kernel that packs weights for them.
//
// A value is its head, the nearest TF32 number, plus a remainder 2^11 times smaller. Then
//
//   x * w  ~  head(x) * head(w)  +  rest(x) * w  +  x * rest(w)
//
// The last two terms are so small that bf16 will do for them, and a bf16 instruction takes two
// products in the time of one in TF32. Both formats have fp32's range, so nothing needs scaling.
#pragma once

#include "stemk/kernels/cuda/device/basics.hpp"

namespace stemk::inline STEMK_ABI::cuda {

// One instruction each on the GPU. Only the tests define them for the host.
float nearest_tf32(float value);
unsigned bf16_pair(float low, float high);

// clang-format off
STEMK_ALSO_AS_TEXT(split_source,

/// The reduction goes by chunks. Four threads share a row of one, and each loads a run.
enum { run_length = 8, runs_per_chunk = 4, chunk_depth = run_length * runs_per_chunk };

/// Where a weight lies among its column's words of a chunk: in the order in which the threads'
/// registers meet it, and in the tensor cores' 128-byte swizzle.
inline int packed_word(int column, int run, int i) { return (i ^ column % 8) * runs_per_chunk + run; }

/// From matrices with any strides to `[group, chunk, head or tail, column, word]`.
struct Pack {
  const float* weights;
  float* heads;
  unsigned* tails;  // The same memory, one block of columns on.
  long long group_stride;
  long long column_stride;
  long long depth_stride;
  int columns;
  int depth;
  Divisor padded_columns;
  Divisor chunks;
  int threads;
};

inline void run_thread(const Pack& p, int thread) {
  if (thread >= p.threads) return;
  const int i = thread % run_length;
  int index = thread / run_length;
  const int column = peel(index, p.padded_columns);
  const long long to = (2LL * index * p.padded_columns.value + column) * chunk_depth;
  const int chunk = peel(index, p.chunks);
  const long long from = index * p.group_stride + column * p.column_stride;
  await_earlier_kernels();
  float weights[runs_per_chunk];
  STEMK_GPU_UNROLL for (int run = 0; run < runs_per_chunk; ++run) {
    const int k = chunk * chunk_depth + run * run_length + i;
    weights[run] = column < p.columns && k < p.depth ? p.weights[from + k * p.depth_stride] : 0;
  }
  struct alignas(16) Heads { float of[runs_per_chunk]; } heads;
  struct alignas(16) Tails { unsigned of[runs_per_chunk]; } tails;
  STEMK_GPU_UNROLL for (int run = 0; run < runs_per_chunk; ++run) {
    heads.of[run] = nearest_tf32(weights[run]);
    tails.of[run] = bf16_pair(weights[run], weights[run] - heads.of[run]);
  }
  *reinterpret_cast<Heads*>(p.heads + to + packed_word(column, 0, i)) = heads;
  *reinterpret_cast<Tails*>(p.tails + to + packed_word(column, 0, i)) = tails;
}

)
// clang-format on

constexpr const char* rounding_source() {
  return R"(
inline float nearest_tf32(float value) {
  unsigned bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

inline unsigned bf16_pair(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
)";
}

constexpr Kernel pack_kernel() {
  return {"pack", [](const Kernel::Variant& /*none*/) {
            return per_thread_program(std::string(rounding_source()) + split_source(), "pack",
                                      "Pack");
          }};
}

}
