// Sixteen lanes of AVX-512. generic.hpp documents the interface.
#pragma once

#include <immintrin.h>

#include <cstring>

#include "stemk/kernels/simd/target.hpp"

#define STEMK_AVX512_FEATURES "avx512f,avx512bw,avx2,fma,f16c,bmi2"

STEMK_TARGET_BEGIN(STEMK_AVX512_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx512 {

constexpr int width = 16;
constexpr int registers = 32;

struct Vec {
  __m512 v;
};
STEMK_INLINE Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator*(Vec a, Vec b) { return {_mm512_mul_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.v, b.v)}; }

using Mask = __mmask16;
STEMK_INLINE Mask first_lanes(Index count) { return static_cast<Mask>((1U << count) - 1); }
using Span = Mask;
STEMK_INLINE Span lanes_of(unsigned bits) { return static_cast<Span>(bits); }

// The unmasked intrinsics begin from an undefined vector, which g++ 12 warns about. A full mask
// compiles to the same instruction.
constexpr Mask all = 0xffff;

STEMK_INLINE Vec splat(float x) { return {_mm512_set1_ps(x)}; }
STEMK_INLINE Vec splat_pair(const float* p) {
  long long pair = 0;
  std::memcpy(&pair, p, sizeof pair);
  return {_mm512_castsi512_ps(_mm512_set1_epi64(pair))};
}
STEMK_INLINE Vec load(const float* p) { return {_mm512_loadu_ps(p)}; }
STEMK_INLINE Vec load(const float* p, Mask m) { return {_mm512_maskz_loadu_ps(m, p)}; }
#if defined(__GNUC__) && !defined(__clang__)
/// With the intrinsic, g++ keeps the mask in another register and moves it back in each step.
STEMK_INLINE Vec load_in_loop(const float* p, Mask m) {
  Vec a;
  asm("vmovups {%1, %0%{%2%}%{z%}|%0%{%2%}%{z%}, %1}"
      : "=v"(a.v)
      : "m"(*reinterpret_cast<const __m512_u*>(p)), "Yk"(m));
  return a;
}
#endif
STEMK_INLINE Vec load_fp16(const void* p) {
  return {_mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(static_cast<const __m256i*>(p)))};
}
STEMK_INLINE Vec load_bf16(const void* p) {
  const __m256i halves = _mm256_loadu_si256(static_cast<const __m256i*>(p));
  return {_mm512_castsi512_ps(
      _mm512_maskz_slli_epi32(all, _mm512_maskz_cvtepu16_epi32(all, halves), 16))};
}
STEMK_INLINE void store(float* p, Vec a) { _mm512_storeu_ps(p, a.v); }
STEMK_INLINE void store(float* p, Vec a, Mask m) { _mm512_mask_storeu_ps(p, m, a.v); }

template <int Which>
STEMK_INLINE __m128 quad(Vec a) {
  return _mm512_maskz_extractf32x4_ps(0xff, a.v, Which);
}

STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
STEMK_INLINE Vec fms(Vec a, Vec b, Vec c) { return {_mm512_fmsub_ps(a.v, b.v, c.v)}; }
STEMK_INLINE Vec pinned(Vec a) {
  STEMK_ASM("" : "+v"(a.v));
  return a;
}
STEMK_INLINE Span pinned(Span s) {
  STEMK_ASM("" : "+Yk"(s));
  return s;
}

STEMK_INLINE Vec if_less(Vec a, Vec b, Vec x, Vec y) {
  return {_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ), y.v, x.v)};
}
STEMK_INLINE Vec min(Vec a, Vec b) { return {_mm512_maskz_min_ps(all, a.v, b.v)}; }
STEMK_INLINE Vec max(Vec a, Vec b) { return {_mm512_maskz_max_ps(all, a.v, b.v)}; }
STEMK_INLINE Vec abs(Vec a) { return {_mm512_abs_ps(a.v)}; }
STEMK_INLINE Vec keep_nan(Vec source, Vec a) {
  // The table takes `source` for either kind of NaN, and otherwise leaves `a`.
  return {_mm512_fixupimm_ps(a.v, source.v, _mm512_set1_epi32(0x11), 0)};
}
STEMK_INLINE Vec nearest(Vec a) {
  return {_mm512_maskz_roundscale_ps(all, a.v, _MM_FROUND_NO_EXC)};
}
STEMK_INLINE Vec power_of_two(Vec n) { return {_mm512_maskz_scalef_ps(all, splat(1).v, n.v)}; }

STEMK_INLINE Vec load_quads(const float* p, Index stride) {
  __m512 a = _mm512_maskz_broadcast_f32x4(all, _mm_loadu_ps(p));
  a = _mm512_insertf32x4(a, _mm_loadu_ps(p + stride), 1);
  a = _mm512_insertf32x4(a, _mm_loadu_ps(p + 2 * stride), 2);
  return {_mm512_insertf32x4(a, _mm_loadu_ps(p + 3 * stride), 3)};
}
STEMK_INLINE void store_quads(float* p, Index stride, Vec a) {
  _mm_storeu_ps(p, quad<0>(a));
  _mm_storeu_ps(p + stride, quad<1>(a));
  _mm_storeu_ps(p + 2 * stride, quad<2>(a));
  _mm_storeu_ps(p + 3 * stride, quad<3>(a));
}
/// Eight lanes from `p`, and eight from `p + stride`.
STEMK_INLINE void load_halves(Vec& a, const float* p, Index stride) {
  const __m512d low = _mm512_castpd256_pd512(_mm256_castps_pd(_mm256_loadu_ps(p)));
  a = {_mm512_castpd_ps(
      _mm512_maskz_insertf64x4(0xff, low, _mm256_castps_pd(_mm256_loadu_ps(p + stride)), 1))};
}
STEMK_INLINE Vec zip_low(Vec a, Vec b) { return {_mm512_maskz_unpacklo_ps(all, a.v, b.v)}; }
STEMK_INLINE Vec zip_high(Vec a, Vec b) { return {_mm512_maskz_unpackhi_ps(all, a.v, b.v)}; }
/// Lanes of `a` and then `b`, by `first` plus each of `order`.
STEMK_INLINE Vec picked(Vec a, Vec b, __m512i order, int first) {
  return {_mm512_permutex2var_ps(a.v, _mm512_add_epi32(order, _mm512_set1_epi32(first)), b.v)};
}
STEMK_INLINE __m512i woven_lanes() {
  return _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}
STEMK_INLINE __m512i even_lanes() {
  return _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
/// Within each half: quad `which` of `a`, and then that of `b`.
STEMK_INLINE Vec zip_quads(Vec a, Vec b, int which) {
  return picked(a, b, _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27),
                4 * which);
}
STEMK_INLINE Vec weave_low(Vec a, Vec b) { return picked(a, b, woven_lanes(), 0); }
STEMK_INLINE Vec weave_high(Vec a, Vec b) { return picked(a, b, woven_lanes(), 8); }
STEMK_INLINE Vec evens(Vec a, Vec b) { return picked(a, b, even_lanes(), 0); }
STEMK_INLINE Vec odds(Vec a, Vec b) { return picked(a, b, even_lanes(), 1); }

template <int Lanes>
STEMK_INLINE void swap_lanes(Vec& a, Vec& b) {
  const __m512 x = a.v;
  const __m512 y = b.v;
  if constexpr (Lanes == 8) {
    a.v = _mm512_maskz_shuffle_f32x4(all, x, y, 0x44);
    b.v = _mm512_maskz_shuffle_f32x4(all, x, y, 0xee);
  } else if constexpr (Lanes == 4) {
    a = zip_quads({x}, {y}, 0);
    b = zip_quads({x}, {y}, 1);
  } else if constexpr (Lanes == 2) {
    a.v = _mm512_maskz_shuffle_ps(all, x, y, 0x44);
    b.v = _mm512_maskz_shuffle_ps(all, x, y, 0xee);
  } else {
    a.v = _mm512_mask_moveldup_ps(x, 0xaaaa, y);
    b.v = _mm512_mask_movehdup_ps(y, 0x5555, x);
  }
}

}
STEMK_TARGET_END
