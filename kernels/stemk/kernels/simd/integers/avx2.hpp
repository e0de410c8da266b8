// Integer dot products in AVX2. This file also documents the interface, which an instruction set
// provides only if its integer products are faster than its multiply-adds.
#pragma once

#include "stemk/kernels/simd/avx2.hpp"
#include "stemk/kernels/simd/integers/kind.hpp"

STEMK_TARGET_BEGIN(STEMK_AVX2_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx2 {

/// A lane is a *word*: one int32, two int16 or four int8.
struct Ints {
  __m256i v;
};
STEMK_INLINE Ints operator+(Ints a, Ints b) { return {_mm256_add_epi32(a.v, b.v)}; }

/// The same bits as the other type.
STEMK_INLINE Ints as_words(Vec a) { return {_mm256_castps_si256(a.v)}; }
STEMK_INLINE Vec as_floats(Ints a) { return {_mm256_castsi256_ps(a.v)}; }
/// The nearest values of the other type.
STEMK_INLINE Ints to_ints(Vec a) { return {_mm256_cvtps_epi32(a.v)}; }
STEMK_INLINE Vec to_floats(Ints a) { return {_mm256_cvtepi32_ps(a.v)}; }

/// The values of two or four vectors in one, in any fixed order. They fit, signed or unsigned.
STEMK_INLINE Ints narrowed(const Ints (&a)[2]) { return {_mm256_packs_epi32(a[0].v, a[1].v)}; }
STEMK_INLINE Ints narrowed(const Ints (&a)[4]) {
  const __m256i low_bytes = _mm256_set1_epi16(255);
  return {_mm256_packus_epi16(_mm256_and_si256(_mm256_packs_epi32(a[0].v, a[1].v), low_bytes),
                              _mm256_and_si256(_mm256_packs_epi32(a[2].v, a[3].v), low_bytes))};
}

/// `sum + a`. Given the intrinsic, g++ copies each sum to another register and back.
STEMK_INLINE Ints accumulated(Ints sum, __m256i a) {
#if defined(__GNUC__) || defined(__clang__)
  asm("vpaddd {%1, %0, %0|%0, %0, %1}" : "+x"(sum.v) : "x"(a));
  return sum;
#else
  return sum + Ints{a};
#endif
}

/// `step(a, b, sum)` adds the dot product of each pair of words, and `two_steps` that of two.
struct Int16Winograd {
  static constexpr IntegerKind kind{
      .values = 2, .rows = 4, .steps = IntegerKind::Winograd, .multiplies = 0.5, .operations = 2};
  STEMK_INLINE static Ints step(Ints a, Ints b, Ints sum) {
    return accumulated(sum, _mm256_madd_epi16(a.v, b.v));
  }
  STEMK_INLINE static Ints two_steps(Ints a0, Ints a1, Ints b0, Ints b1, Ints sum) {
    return step({_mm256_add_epi16(a0.v, b1.v)}, {_mm256_add_epi16(a1.v, b0.v)}, sum);
  }
};

/// Four products share a 16-bit sum, so they need only one instruction to widen them.
struct Int8Dot {
  static constexpr IntegerKind kind{.values = 4,
                                    .rows = 3,
                                    .steps = IntegerKind::ShortSums,
                                    .multiplies = 1.5,
                                    .operations = 2.5};
  STEMK_INLINE static Ints two_steps(Ints a0, Ints a1, Ints b0, Ints b1, Ints sum) {
    const __m256i fours =
        _mm256_add_epi16(_mm256_maddubs_epi16(a0.v, b0.v), _mm256_maddubs_epi16(a1.v, b1.v));
    return accumulated(sum, _mm256_madd_epi16(fours, _mm256_set1_epi16(1)));
  }
};

struct Int16Vnni {
  static constexpr IntegerKind kind{.values = 2};
  STEMK_INLINE static Ints step(Ints a, Ints b, Ints sum) {
    STEMK_VNNI("%{vex%} vpdpwssd", "x", _mm256_dpwssd_avx_epi32, sum.v, a.v, b.v);
    return sum;
  }
};

struct Int8Vnni {
  static constexpr IntegerKind kind{.values = 4};
  STEMK_INLINE static Ints step(Ints a, Ints b, Ints sum) {
    STEMK_VNNI("%{vex%} vpdpbusd", "x", _mm256_dpbusd_avx_epi32, sum.v, a.v, b.v);
    return sum;
  }
};

}
STEMK_TARGET_END
