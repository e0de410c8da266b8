// What all GPU kernels begin with. NVRTC compiles them at run time, so that a user's build needs no
// nvcc. Most of their code also compiles for the host, which fills in their arguments and tests
// them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "stemk/core/index.hpp"

/// Compiles its argument for the host, and keeps its text for the GPU.
#define STEMK_ALSO_AS_TEXT(name, ...) \
  __VA_ARGS__                         \
  constexpr const char* name() { return #__VA_ARGS__; }

/// On the GPU it unrolls a loop, which keeps the arrays that the loop indexes in registers.
#define STEMK_GPU_UNROLL
/// And this keeps it from being unrolled.
#define STEMK_GPU_KEEP_LOOP

namespace stemk::inline STEMK_ABI::cuda {

/// A program of one kernel. Each variant is compiled when it is first wanted.
struct Kernel {
  using Variant = std::array<int, 8>;

  const char* name;
  std::string (*source)(const Variant&);
  Variant variant{};
};

/// The shape of a launch.
struct Grid {
  Index blocks;
  int threads = 256;
  int cluster = 1;  ///< Blocks that run together, and can read each other's shared memory.
  int shared_bytes = 0;

  /// Few threads get small blocks, which spread over more multiprocessors.
  static Grid of_threads(Index count) {
    const int threads = count < (1 << 14) ? 64 : count < (1 << 17) ? 128 : 256;
    return {detail::ceil_div(count, threads), threads};
  }
};

/// Kernels count threads, blocks and coordinates in 32 bits, and only offsets in 64.
constexpr Index count_limit = (Index{1} << 31) - (Index{1} << 16);

// The host's versions of what the GPU does in assembly. See `program_preamble`.
inline float load_if(bool wanted, const float* from) { return wanted ? *from : 0; }
inline void load_quad_if(bool wanted, const float* from, float* to) {
  for (int i = 0; i < 4; ++i) to[i] = load_if(wanted, from + i);
}
inline void store_if(bool wanted, float* to, float value) {
  if (wanted) *to = value;
}
template <class T>
T kept(T value) {
  return value;
}
inline float reciprocal(float value) { return 1 / value; }
inline void await_earlier_kernels() {}

// clang-format off
STEMK_ALSO_AS_TEXT(basics_source,

/// A GPU divides slowly, so the host turns each divisor into a multiplication and a shift.
struct Divisor {
  int value;
  unsigned multiplier;
  int shift;
};

inline int quotient(int dividend, const Divisor& divisor) {
  return static_cast<int>(1ULL * static_cast<unsigned>(dividend) * divisor.multiplier >> divisor.shift);
}

/// Takes the lowest digit off an index, as when unravelling it into coordinates.
inline int peel(int& index, const Divisor& base) {
  const int whole = index;
  index = quotient(whole, base);
  return whole - index * base.value;
}

/// Calls `step(i)` for each `i < count`, where `count` is a constant only once all is inlined. A
/// plain loop to it is unrolled too late to keep the arrays that it indexes in registers.
template <int most, class Step>
void unrolled(int count, Step step) {
  STEMK_GPU_UNROLL for (int i = 0; i < most; ++i) {
    if (i < count) step(i);
  }
}

inline int lesser(int a, int b) { return a < b ? a : b; }

/// Whether `0 <= index < size`.
inline bool is_within(int index, int size) { return static_cast<unsigned>(index) < static_cast<unsigned>(size); }

)
// clang-format on

/// Exact for every dividend from 0 to 2^31 - 1.
inline Divisor divisor(Index value) {
  const auto wide = static_cast<std::uint64_t>(value);
  const int shift = 31 + 64 - std::countl_zero(wide - 1);
  return {static_cast<int>(value),
          static_cast<unsigned>(((std::uint64_t{1} << shift) + wide - 1) / wide), shift};
}

inline std::string program_preamble() {
  return std::string(R"(
#define STEMK_GPU_UNROLL _Pragma("unroll")
#define STEMK_GPU_KEEP_LOOP _Pragma("unroll 1")

// A load that misses the second cache level also fetches its neighbours, which are wanted next.
#if __CUDA_ARCH__ >= 800
#define STEMK_GPU_FETCH ".L2::256B"
#else
#define STEMK_GPU_FETCH ""
#endif

// Given a plain condition, the compiler works out each address from scratch behind it.
inline float load_if(bool wanted, const float* from) {
  float value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global" STEMK_GPU_FETCH ".f32 %0, [%1]; }"
               : "+f"(value) : "l"(from), "r"(int{wanted}));
  return value;
}

inline void load_quad_if(bool wanted, const float* from, float* to) {
  to[0] = to[1] = to[2] = to[3] = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" STEMK_GPU_FETCH ".v4.f32 {%0, %1, %2, %3}, [%4]; }"
               : "+f"(to[0]), "+f"(to[1]), "+f"(to[2]), "+f"(to[3]) : "l"(from), "r"(int{wanted}));
}

inline void store_if(bool wanted, float* to, float value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1; }"
               :: "l"(to), "f"(value), "r"(int{wanted}));
}

// Within one ulp. A division would branch.
inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The value, which the compiler must now keep in a register and not compute again at each use.
template <class T>
T kept(T value) {
  if constexpr (sizeof(T) == 8) asm volatile("" : "+l"(value)); else asm volatile("" : "+r"(value));
  return value;
}

// On Hopper a kernel is launched while the one before it still runs, which hides its start-up. It
// must wait here before it touches anything but constants.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
)") + basics_source();
}

/// A program whose kernel makes the `call` on each `thread` of the grid, with its `arguments`. The
/// function that it calls must await the earlier kernels.
inline std::string per_thread_program(const std::string& source, const std::string& name,
                                      const std::string& type,
                                      const std::string& call = "run_thread(arguments, thread)") {
  return program_preamble() + source + "extern \"C\" __global__ __launch_bounds__(256) void " +
         name + "(const __grid_constant__ " + type + R"( arguments) {
  admit_next_kernel();
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  )" + call +
         ";}";
}

}
