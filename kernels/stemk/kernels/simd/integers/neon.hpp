// Arm's dot product of bytes. avx2.hpp beside it documents the interface.
#pragma once

#include "stemk/kernels/simd/integers/kind.hpp"
#include "stemk/kernels/simd/neon.hpp"

#ifdef STEMK_AARCH64
namespace stemk::inline STEMK_ABI::cpu::neon {

struct Ints {
  int32x4_t v;
};
STEMK_INLINE Ints operator+(Ints a, Ints b) { return {vaddq_s32(a.v, b.v)}; }

STEMK_INLINE Ints as_words(Vec a) { return {vreinterpretq_s32_f32(a.v)}; }
STEMK_INLINE Vec as_floats(Ints a) { return {vreinterpretq_f32_s32(a.v)}; }
STEMK_INLINE Ints to_ints(Vec a) { return {vcvtnq_s32_f32(a.v)}; }
STEMK_INLINE Vec to_floats(Ints a) { return {vcvtq_f32_s32(a.v)}; }

STEMK_INLINE Ints narrowed(const Ints (&a)[4]) {
  const int16x8_t low = vmovn_high_s32(vmovn_s32(a[0].v), a[1].v);
  const int16x8_t high = vmovn_high_s32(vmovn_s32(a[2].v), a[3].v);
  return {vreinterpretq_s32_s8(vmovn_high_s16(vmovn_s16(low), high))};
}

/// `a` and `b` hold words.
template <int Lane>
STEMK_INLINE Ints multiply_add_lane(Vec a, Vec b, Ints sum) {
#if defined(__GNUC__) || defined(__clang__)
  // As assembly, so that no other kernel needs a second compilation for the extension.
  asm(".arch_extension dotprod\n sdot %0.4s, %1.16b, %2.4b[%c3]"
      : "+w"(sum.v)
      : "w"(b.v), "w"(a.v), "i"(Lane));
  return sum;
#else
  return {vdotq_laneq_s32(sum.v, vreinterpretq_s8_f32(b.v), vreinterpretq_s8_f32(a.v), Lane)};
#endif
}

struct Int8Dot {
  static constexpr IntegerKind kind{
      .values = 4, .vectors = 4, .steps = IntegerKind::ByLane, .unsigned_left = false};
};

}
#endif
