// The version, the providers built in, and the namespace that is named for both.
#pragma once

#if (defined(_MSVC_LANG) ? _MSVC_LANG : __cplusplus) < 202002L
#error "stemk needs C++20: compile with -std=c++20 (MSVC: /std:c++20)"
#endif

#define STEMK_VERSION "0.1.0"

#ifndef STEMK_WITH_CUDA
#define STEMK_WITH_CUDA 0
#endif
#ifndef STEMK_WITH_ONEDNN
#define STEMK_WITH_ONEDNN 0
#endif
#ifndef STEMK_WITH_XNNPACK
#define STEMK_WITH_XNNPACK 0
#endif
#ifndef STEMK_WITH_EIGEN
#define STEMK_WITH_EIGEN 0
#endif
#ifndef STEMK_WITH_BLAS
#define STEMK_WITH_BLAS 0
#endif
#ifndef STEMK_WITH_ORT
#define STEMK_WITH_ORT 0
#endif
#define STEMK_HAS_ADAPTERS                                                                         \
  (STEMK_WITH_CUDA + STEMK_WITH_ONEDNN + STEMK_WITH_XNNPACK + STEMK_WITH_EIGEN + STEMK_WITH_BLAS + \
       STEMK_WITH_ORT >                                                                            \
   0)

// 1 when the engine comes from the stemk library, and not from these headers.
#ifndef STEMK_COMPILED
#define STEMK_COMPILED 0
#endif
#if STEMK_COMPILED
#define STEMK_ENGINE_API
#else
#define STEMK_ENGINE_API inline
#endif

// Without exceptions, an error goes to the function that STEMK_ERROR_HANDLER names, and aborts.
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
#define STEMK_EXCEPTIONS 1
#define STEMK_TRY try
#define STEMK_CATCH(what) catch (what)
#else
#define STEMK_EXCEPTIONS 0
#define STEMK_TRY if constexpr (true)
#define STEMK_CATCH(what) else
#endif
#if STEMK_HAS_ADAPTERS && !STEMK_EXCEPTIONS
#error "without exceptions, stemk has only the cpu provider: turn the others off"
#endif

// Files that are configured differently get different symbols, so the linker cannot mix them.
#define STEMK_PASTE(a, b, c, d, e, f, g, h, i) v0_1_0_##a##b##c##d##e##f##g##h##i
#define STEMK_ABI_NAME(a, b, c, d, e, f, g, h, i) STEMK_PASTE(a, b, c, d, e, f, g, h, i)
#if STEMK_EXCEPTIONS
#define STEMK_ABI_ERRORS
#elif defined(STEMK_ERROR_HANDLER)
#define STEMK_ABI_ERRORS STEMK_ERROR_HANDLER
#else
#define STEMK_ABI_ERRORS _no_exceptions
#endif
#if defined(STEMK_ONLY_ISA) && !STEMK_COMPILED
#define STEMK_ABI_ISA STEMK_ONLY_ISA
#elif defined(STEMK_WITHOUT_AVX512) && !STEMK_COMPILED
#define STEMK_ABI_ISA below_avx512
#else
#define STEMK_ABI_ISA
#endif
#define STEMK_ABI                                                                          \
  STEMK_ABI_NAME(STEMK_WITH_CUDA, STEMK_WITH_ONEDNN, STEMK_WITH_XNNPACK, STEMK_WITH_EIGEN, \
                 STEMK_WITH_BLAS, STEMK_WITH_ORT, STEMK_COMPILED, STEMK_ABI_ISA, STEMK_ABI_ERRORS)

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define STEMK_X86_64 1
#elif defined(__aarch64__) || defined(_M_ARM64)
#define STEMK_AARCH64 1
#endif

#if defined(__GNUC__) || defined(__clang__)
#define STEMK_INLINE [[gnu::always_inline]] inline
#define STEMK_NOINLINE [[gnu::noinline]]
#if defined(__clang__) && defined(__MINGW32__)
// GNU ld would take a cold function's optimised and unoptimised copies for two definitions.
#define STEMK_COLD [[gnu::noinline]]
#else
#define STEMK_COLD [[gnu::cold, gnu::noinline]]
#endif
#else
#define STEMK_INLINE __forceinline
#define STEMK_NOINLINE __declspec(noinline)
#define STEMK_COLD
#endif
