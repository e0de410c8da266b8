// Compiles a region of a header for one ISA, whatever flags the including file has.
//
// Each file in this folder defines the same thin vector interface, documented in generic.hpp.
// Inside a region, macros such as __AVX2__ are not defined, and functions from outside it may not
// be inlined, so vector code keeps to free functions and plain arrays of its own.
#pragma once

#include "stemk/core/index.hpp"

// `STEMK_BUILDS(isa)`: whether the target has that set, and STEMK_ONLY_ISA names it or nothing.
#define STEMK_ISA_generic 1
#if defined(STEMK_X86_64)
#define STEMK_ISA_avx2 2
#else
#define STEMK_ISA_avx2 0
#endif
#if defined(STEMK_X86_64) && !defined(STEMK_WITHOUT_AVX512)
#define STEMK_ISA_avx512 3
#else
#define STEMK_ISA_avx512 0
#endif
#if defined(STEMK_AARCH64) || defined(__ARM_NEON)
#define STEMK_ISA_neon 4
#else
#define STEMK_ISA_neon 0
#endif
#if defined(__wasm_simd128__)
#define STEMK_ISA_wasm 5
#else
#define STEMK_ISA_wasm 0
#endif
#define STEMK_PASTE_ISA(isa) STEMK_ISA_##isa
#define STEMK_ISA_NUMBER(isa) STEMK_PASTE_ISA(isa)
#ifdef STEMK_ONLY_ISA
#if !STEMK_ISA_NUMBER(STEMK_ONLY_ISA)
#error \
    "STEMK_ONLY_ISA must be generic, avx2 or avx512 on x86-64, neon on 64-bit Arm, or wasm with -msimd128"
#endif
#define STEMK_BUILDS(isa) (STEMK_ISA_##isa == STEMK_ISA_NUMBER(STEMK_ONLY_ISA))
#else
#define STEMK_BUILDS(isa) (STEMK_ISA_##isa != 0)
#endif

// `STEMK_IN_EACH_ISA(name)`: the addresses of a function in each set that is built, slowest first.
#if defined(STEMK_ONLY_ISA)
#define STEMK_IN_EACH_ISA(name) &cpu::STEMK_ONLY_ISA::name
#elif STEMK_ISA_avx512
#define STEMK_IN_EACH_ISA(name) &cpu::generic::name, &cpu::avx2::name, &cpu::avx512::name
#elif STEMK_ISA_avx2
#define STEMK_IN_EACH_ISA(name) &cpu::generic::name, &cpu::avx2::name
#elif STEMK_ISA_neon
#define STEMK_IN_EACH_ISA(name) &cpu::generic::name, &cpu::neon::name
#elif STEMK_ISA_wasm
#define STEMK_IN_EACH_ISA(name) &cpu::generic::name, &cpu::wasm::name
#else
#define STEMK_IN_EACH_ISA(name) &cpu::generic::name
#endif

#define STEMK_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define STEMK_TARGET_BEGIN(features) \
  STEMK_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define STEMK_TARGET_END STEMK_PRAGMA(clang attribute pop)
#define STEMK_UNROLL STEMK_PRAGMA(unroll)
#elif defined(__GNUC__)
// These passes are slow on vector code, and do not speed it up. In a macro, g++ ignores `optimize`
// after `target`.
#define STEMK_TARGET_BEGIN(features)                                      \
  STEMK_PRAGMA(GCC push_options)                                          \
  STEMK_PRAGMA(GCC optimize("no-tree-vrp,no-tree-bit-ccp,no-ipa-modref")) \
  STEMK_PRAGMA(GCC target(features))
#define STEMK_TARGET_END STEMK_PRAGMA(GCC pop_options)
#define STEMK_UNROLL STEMK_PRAGMA(GCC unroll 32)
#else  // MSVC allows any intrinsic anywhere.
#define STEMK_TARGET_BEGIN(features)
#define STEMK_TARGET_END
#define STEMK_UNROLL
#endif

// WebAssembly has no prefetch, and its engine allots the registers.
#if (defined(__GNUC__) || defined(__clang__)) && !defined(__wasm__)
#define STEMK_PREFETCH(floats, offset, locality)                                              \
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(floats) + \
                                                   4 * static_cast<std::uintptr_t>(offset)),  \
                     0, locality)
// Hides a pointer's history, so that the compiler advances it alone and not one pointer a row.
#define STEMK_OPAQUE(value) asm("" : "+r"(value))
#define STEMK_ASM(...) asm volatile(__VA_ARGS__)
#else
#define STEMK_PREFETCH(floats, offset, locality) static_cast<void>(floats)
#define STEMK_OPAQUE(value) static_cast<void>(value)
#define STEMK_ASM(...)
#endif
