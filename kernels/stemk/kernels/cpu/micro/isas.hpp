// Compiles the vector code for each instruction set of the target, and finds those that can run.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "stemk/kernels/cpu/micro/fourier_points.hpp"
#include "stemk/kernels/cpu/micro/isa.hpp"
#include "stemk/kernels/cpu/micro/winograd_points.hpp"
#include "stemk/kernels/platform/processor.hpp"

#define STEMK_FOR_EACH_ISA "stemk/kernels/cpu/micro/all.inc"
#include "stemk/kernels/simd/for_each_isa.inc"
#define STEMK_FOR_EACH_ISA "stemk/kernels/cpu/micro/narrow.inc"
#define STEMK_NEEDS_NARROW
#include "stemk/kernels/simd/for_each_isa.inc"  // NOLINT(readability-duplicate-include)

/// A function of the vector code, for `isa`. Unlike those in the `Isa` table, it is compiled only
/// into programs that use it.
#define STEMK_KERNEL(isa, function) (std::array{STEMK_IN_EACH_ISA(function)}[(isa).index])

namespace stemk::inline STEMK_ABI::cpu {

#if defined(__OPTIMIZE__) || (defined(_MSC_VER) && !defined(_DEBUG))
constexpr bool optimised = true;
#else
constexpr bool optimised = false;
#endif

/// The instruction sets that are built and that `processor` can run, slowest first.
inline std::vector<Isa> runnable_isas([[maybe_unused]] const Processor& processor) {
  std::vector<Isa> isas;
#if STEMK_BUILDS(generic)
  isas.push_back(generic::table("generic", isas.size()));
#endif
#if STEMK_BUILDS(wasm)
  isas.push_back(wasm::table("wasm", isas.size()));
#endif
#if STEMK_BUILDS(neon)
  isas.push_back(neon::table("neon", isas.size()));
#endif
#if STEMK_BUILDS(neon) && defined(STEMK_AARCH64)
  neon::add_halves(isas.back().kernels);
  if (processor.has_dot_product) neon::add_integers<neon::Int8Dot>(isas.back());
#endif
#if STEMK_BUILDS(avx2)
  if (processor.has_avx2) {
    Isa& isa = isas.emplace_back(avx2::table("avx2", isas.size()));
    avx2::add_halves(isa.kernels);
    if (processor.has_avx_vnni) {
      avx2::add_integers<avx2::Int16Vnni>(isa);
      avx2::add_integers<avx2::Int8Vnni>(isa);
    } else if (processor.has_two_integer_multipliers) {
      avx2::add_integers<avx2::Int16Winograd>(isa);
      avx2::add_integers<avx2::Int8Dot>(isa);
    }
  }
#endif
#if STEMK_BUILDS(avx512)
  if (processor.has_avx512) {
    Isa& isa = isas.emplace_back(avx512::table("avx512", isas.size()));
    avx512::add_halves(isa.kernels);
    if (processor.has_dot_product) {
      // Winograd's inner product pays where there are adders beside the multipliers.
      processor.core.integer_rate >= 2 * processor.core.fma_rate
          ? avx512::add_integers<avx512::Int16Winograd>(isa)
          : avx512::add_integers<avx512::Int16Vnni>(isa);
      avx512::add_integers<avx512::Int8Vnni>(isa);
    }
  }
#endif
  return isas;
}

}
