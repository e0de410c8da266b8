// Integer dot products in AVX-512 with VNNI. avx2.hpp beside it documents the interface.
#pragma once

#include "stemk/kernels/simd/avx512.hpp"
#include "stemk/kernels/simd/integers/kind.hpp"

STEMK_TARGET_BEGIN(STEMK_AVX512_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx512 {

struct Ints {
  __m512i v;
};
STEMK_INLINE Ints operator+(Ints a, Ints b) { return {_mm512_add_epi32(a.v, b.v)}; }

STEMK_INLINE Ints as_words(Vec a) { return {_mm512_castps_si512(a.v)}; }
STEMK_INLINE Vec as_floats(Ints a) { return {_mm512_castsi512_ps(a.v)}; }
STEMK_INLINE Ints to_ints(Vec a) { return {_mm512_maskz_cvtps_epi32(all, a.v)}; }
STEMK_INLINE Vec to_floats(Ints a) { return {_mm512_maskz_cvtepi32_ps(all, a.v)}; }

STEMK_INLINE Ints narrowed(const Ints (&a)[2]) { return {_mm512_packs_epi32(a[0].v, a[1].v)}; }
STEMK_INLINE Ints narrowed(const Ints (&a)[4]) {
  const __m512i low_bytes = _mm512_set1_epi16(255);
  return {_mm512_packus_epi16(_mm512_and_si512(_mm512_packs_epi32(a[0].v, a[1].v), low_bytes),
                              _mm512_and_si512(_mm512_packs_epi32(a[2].v, a[3].v), low_bytes))};
}

struct Int16Vnni {
  static constexpr IntegerKind kind{.values = 2, .vectors = 4};
  STEMK_INLINE static Ints step(Ints a, Ints b, Ints sum) {
    STEMK_VNNI("vpdpwssd", "v", _mm512_dpwssd_epi32, sum.v, a.v, b.v);
    return sum;
  }
};

struct Int16Winograd : Int16Vnni {
  static constexpr IntegerKind kind{.values = 2,
                                    .vectors = 3,
                                    .steps = IntegerKind::Winograd,
                                    .round = 3,
                                    .multiplies = 2.0 / 3,
                                    .operations = 4.0 / 3};
  STEMK_INLINE static Ints two_steps(Ints a0, Ints a1, Ints b0, Ints b1, Ints sum) {
    return step({_mm512_add_epi16(a0.v, b1.v)}, {_mm512_add_epi16(a1.v, b0.v)}, sum);
  }
};

struct Int8Vnni {
  static constexpr IntegerKind kind{.values = 4, .vectors = 4};
  STEMK_INLINE static Ints step(Ints a, Ints b, Ints sum) {
    STEMK_VNNI("vpdpbusd", "v", _mm512_dpbusd_epi32, sum.v, a.v, b.v);
    return sum;
  }
};

}
STEMK_TARGET_END
