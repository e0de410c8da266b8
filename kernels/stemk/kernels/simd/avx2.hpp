// Eight lanes of AVX2 with FMA. generic.hpp documents the interface.
#pragma once

#include <immintrin.h>

#include "stemk/kernels/simd/target.hpp"

#define STEMK_AVX2_FEATURES "avx2,fma,f16c"

STEMK_TARGET_BEGIN(STEMK_AVX2_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx2 {

constexpr int width = 8;
constexpr int registers = 16;

struct Vec {
  __m256 v;
};
STEMK_INLINE Vec operator+(Vec a, Vec b) { return {_mm256_add_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator-(Vec a, Vec b) { return {_mm256_sub_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator*(Vec a, Vec b) { return {_mm256_mul_ps(a.v, b.v)}; }
STEMK_INLINE Vec operator/(Vec a, Vec b) { return {_mm256_div_ps(a.v, b.v)}; }

struct Mask {
  Index count;
};
STEMK_INLINE Mask first_lanes(Index count) { return {count}; }

struct Span {
  __m256i lanes;
};
STEMK_INLINE Span lanes_of(unsigned bits) {
  // A masked load looks at each lane's top bit.
  return {_mm256_sllv_epi32(_mm256_set1_epi32(static_cast<int>(bits)),
                            _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24))};
}

STEMK_INLINE Vec splat(float x) { return {_mm256_set1_ps(x)}; }
STEMK_INLINE Vec splat_pair(const float* p) {
  return {_mm256_castsi256_ps(_mm256_broadcastq_epi64(_mm_loadu_si64(p)))};
}
STEMK_INLINE Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
STEMK_INLINE Vec load(const float* p, Span s) { return {_mm256_maskload_ps(p, s.lanes)}; }
STEMK_INLINE Vec load(const float* p, Mask m) { return load(p, lanes_of((1U << m.count) - 1)); }
STEMK_INLINE Vec load_fp16(const void* p) {
  return {_mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(p)))};
}
STEMK_INLINE Vec load_bf16(const void* p) {
  const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(p)));
  return {_mm256_castsi256_ps(_mm256_slli_epi32(wide, 16))};
}
STEMK_INLINE void store(float* p, Vec a) { _mm256_storeu_ps(p, a.v); }
// In pieces, because the masked store instruction is microcoded on AMD.
STEMK_INLINE void store(float* p, Vec a, Mask m) {
  if (m.count == width) return store(p, a);
  __m128 rest = _mm256_castps256_ps128(a.v);
  if ((m.count & 4) != 0) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(a.v, 1);
  }
  if ((m.count & 2) != 0) {
    _mm_storeu_si64(p + (m.count & 4), _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
  }
  if ((m.count & 1) != 0) _mm_store_ss(p + (m.count & 6), rest);
}

STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
STEMK_INLINE Vec fms(Vec a, Vec b, Vec c) { return {_mm256_fmsub_ps(a.v, b.v, c.v)}; }
STEMK_INLINE Vec pinned(Vec a) {
  STEMK_ASM("" : "+x"(a.v));
  return a;
}
STEMK_INLINE Span pinned(Span s) { return s; }

STEMK_INLINE Vec if_less(Vec a, Vec b, Vec x, Vec y) {
  return {_mm256_blendv_ps(y.v, x.v, _mm256_cmp_ps(a.v, b.v, _CMP_LT_OQ))};
}
STEMK_INLINE Vec min(Vec a, Vec b) { return {_mm256_min_ps(a.v, b.v)}; }
STEMK_INLINE Vec max(Vec a, Vec b) { return {_mm256_max_ps(a.v, b.v)}; }
STEMK_INLINE Vec abs(Vec a) {
  return {_mm256_and_ps(a.v, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fffffff)))};
}
STEMK_INLINE Vec keep_nan(Vec source, Vec a) {
#if defined(__GNUC__) || defined(__clang__)
  __m256 is_nan;  // -ffast-math would take the intrinsic to be always false.
  asm("vcmpunordps {%1, %1, %0|%0, %1, %1}" : "=x"(is_nan) : "x"(source.v));
#else
  const __m256 is_nan = _mm256_cmp_ps(source.v, source.v, _CMP_UNORD_Q);
#endif
  return {_mm256_or_ps(a.v, is_nan)};
}
STEMK_INLINE Vec nearest(Vec a) {
  return {_mm256_round_ps(a.v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
}
STEMK_INLINE Vec power_of_two(Vec n) {
  const __m256i exponent = _mm256_add_epi32(_mm256_cvtps_epi32(n.v), _mm256_set1_epi32(127));
  return {_mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23))};
}

STEMK_INLINE Vec load_quads(const float* p, Index stride) {
  return {
      _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(p)), _mm_loadu_ps(p + stride), 1)};
}
STEMK_INLINE void store_quads(float* p, Index stride, Vec a) {
  _mm_storeu_ps(p, _mm256_castps256_ps128(a.v));
  _mm_storeu_ps(p + stride, _mm256_extractf128_ps(a.v, 1));
}
STEMK_INLINE Vec zip_low(Vec a, Vec b) { return {_mm256_unpacklo_ps(a.v, b.v)}; }
STEMK_INLINE Vec zip_high(Vec a, Vec b) { return {_mm256_unpackhi_ps(a.v, b.v)}; }
/// Swaps the middle two quarters.
STEMK_INLINE Vec crossed(__m256 a) {
  return {_mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(a), 0xd8))};
}
STEMK_INLINE Vec weave_low(Vec a, Vec b) { return zip_low(crossed(a.v), crossed(b.v)); }
STEMK_INLINE Vec weave_high(Vec a, Vec b) { return zip_high(crossed(a.v), crossed(b.v)); }
STEMK_INLINE Vec evens(Vec a, Vec b) { return crossed(_mm256_shuffle_ps(a.v, b.v, 0x88)); }
STEMK_INLINE Vec odds(Vec a, Vec b) { return crossed(_mm256_shuffle_ps(a.v, b.v, 0xdd)); }

template <int Lanes>
STEMK_INLINE void swap_lanes(Vec& a, Vec& b) {
  const __m256 x = a.v;
  const __m256 y = b.v;
  if constexpr (Lanes == 4) {
    a.v = _mm256_permute2f128_ps(x, y, 0x20);
    b.v = _mm256_permute2f128_ps(x, y, 0x31);
  } else if constexpr (Lanes == 2) {
    a.v = _mm256_shuffle_ps(x, y, 0x44);
    b.v = _mm256_shuffle_ps(x, y, 0xee);
  } else {
    a.v = _mm256_blend_ps(x, _mm256_moveldup_ps(y), 0xaa);
    b.v = _mm256_blend_ps(y, _mm256_movehdup_ps(x), 0x55);
  }
}

}
STEMK_TARGET_END
