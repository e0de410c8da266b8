// How fast each kind of core is. The planner's estimates take their rates from here.
// docs/processors.md says which figures are measured, published and estimated.
#pragma once

#include <string>

#include "stemk/kernels/platform/costs.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Sizes in floats.
struct Caches {
  Index second = Index{128} << 10;  ///< One core's share of the second level.
  Index last = Index{2} << 20;
  Index first = Index{8} << 10;
};

constexpr Caches caches_in_kib(Index first, Index second, Index last) {
  return {.second = second * 256, .last = last * 256, .first = first * 256};
}

/// Rates are for one core, in each cycle, and count vectors of `native_width` lanes.
struct Microarchitecture {
  const char* name = "Zen 5";
  Index native_width = 16;  ///< Lanes in an arithmetic unit. A wider vector takes several turns.
  double fma_rate = 2;      ///< Vector multiply-adds.
  double fma_latency = 4;
  double integer_rate = 4;  ///< Vector integer instructions of all kinds.
  double load_rate = 2;     ///< Vector loads and broadcasts.
  double store_rate = 1;
  /// Floats that a stream reads from the second cache level, the last one, and memory.
  double second_bandwidth = 8;
  double last_bandwidth = 5;
  double memory_bandwidth = 2;
  Caches caches{};  ///< Usual sizes, for a system that does not tell its own.
  Work costs = fitted_costs();
  double least_share = 10000;  ///< The cycles of work that repay handing them to another thread.
  LongFftCosts long_fft{};
  IntegerCosts integers{};
};

/// A row of the table below. Each also stands for the cores that are most like it.
enum class Core {
  Zen3,
  Zen4,
  Zen5,
  IntelAvx2,
  IntelAvx512,
  NeoverseN,
  NeoverseV,
  Apple,
  CortexA76,
  CortexA72,
  WebAssembly,
  Unknown
};

constexpr Microarchitecture microarchitecture(Core core) {
  constexpr Microarchitecture table[] = {
      // clang-format off
      //                lanes  FMA: rate, latency  integers  loads, stores  bandwidths   usual caches
      {"Zen 3",             8,    2, 4,        4,        2, 1,          6, 4,   2,   caches_in_kib(32, 512, 32768), avx2_costs()},
      {"Zen 4",             8,    2, 4,        4,        2, 1,          6, 4,   2,   caches_in_kib(32, 1024, 32768)},
      {.caches = caches_in_kib(48, 1024, 32768)},  // Zen 5's figures are the struct's defaults.
      {"Intel AVX2",        8,    2, 4,        3,        2, 1,          6, 3,   1.5, caches_in_kib(32, 512, 12288), avx2_costs()},
      {"Intel AVX-512",    16,    2, 4,        2,        2, 1,          8, 2,   1,   caches_in_kib(32, 1024, 32768)},
      {"Neoverse N",        4,    2, 2,        2,        2, 1,          4, 2.5, 1.5, caches_in_kib(64, 1024, 32768)},
      {"Neoverse V",        4,    4, 2,        4,        3, 2,          6, 3,   2,   caches_in_kib(64, 1024, 32768)},
      {"Apple",             4,    4, 4,        4,        3, 2,          6, 6,   4,   caches_in_kib(64, 1024, 4096)},
      {"Cortex-A76",        4,    2, 2,        2,        2, 1,          4, 2.5, 1,   caches_in_kib(32, 256, 2048)},
      {"Cortex-A72",        4,    1, 4,        2,        1, 0.5,        2, 2,   0.5, caches_in_kib(32, 256, 1024)},
      {"WebAssembly",       4,    2, 4,        3,        2, 1,          6, 4,   2,   caches_in_kib(32, 256, 8192), costs_without_prefetch()},
      {"unknown",           4,    1, 4,        1,        1, 1,          4, 2,   1,   caches_in_kib(32, 512, 8192)},
      // clang-format on
  };
  return table[static_cast<int>(core)];
}

/// What is known of the processor that runs this program.
struct Processor {
  std::string name = "unknown processor";
  bool has_avx2 = false;
  bool has_avx512 = false;
  bool has_dot_product = false;  ///< Of integers: AVX-512's VNNI, or Arm's.
  bool has_avx_vnni = false;
  /// With one, as before Zen 3 and Skylake, integer products are no faster than fp32.
  bool has_two_integer_multipliers = false;
  Microarchitecture core = microarchitecture(Core::Unknown);
  /// The smallest among the cores, so that a plan suits whichever runs it.
  Caches caches = core.caches;
};

}
