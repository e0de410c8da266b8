// Compiles a region of a header for one ISA, whatever flags the including file has.
//
// Each file in this folder defines the same thin vector interface, documented in generic.hpp.
// Inside a region, macros such as __AVX2__ are not defined, and functions from outside it may not
// be inlined, so vector code keeps to free functions and plain arrays of its own.
#pragma once

#include "stemk/core/index.hpp"

#define STEMK_PRAGMA(text) _Pragma(#text)

#if defined(__clang__)
#define STEMK_TARGET_BEGIN(features) \
  STEMK_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define STEMK_TARGET_END STEMK_PRAGMA(clang attribute pop)
#define STEMK_UNROLL STEMK_PRAGMA(unroll)
#elif defined(__GNUC__)
#define STEMK_TARGET_BEGIN(features) \
  STEMK_PRAGMA(GCC push_options) STEMK_PRAGMA(GCC target(features))
#define STEMK_TARGET_END STEMK_PRAGMA(GCC pop_options)
#define STEMK_UNROLL STEMK_PRAGMA(GCC unroll 32)
#else  // MSVC allows any intrinsic anywhere.
#define STEMK_TARGET_BEGIN(features)
#define STEMK_TARGET_END
#define STEMK_UNROLL
#endif

#if defined(__GNUC__) || defined(__clang__)
#define STEMK_INLINE [[gnu::always_inline]] inline
#define STEMK_NOINLINE [[gnu::noinline]]
#define STEMK_PREFETCH(floats, offset, locality)                                              \
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(floats) + \
                                                   4 * static_cast<std::uintptr_t>(offset)),  \
                     0, locality)
// Hides a pointer's history, so that the compiler advances it alone and not one pointer a row.
#define STEMK_OPAQUE(value) asm("" : "+r"(value))
#define STEMK_ASM(...) asm volatile(__VA_ARGS__)
#else
#define STEMK_INLINE __forceinline
#define STEMK_NOINLINE __declspec(noinline)
#define STEMK_PREFETCH(floats, offset, locality) static_cast<void>(floats)
#define STEMK_OPAQUE(value) static_cast<void>(value)
#define STEMK_ASM(...)
#endif
