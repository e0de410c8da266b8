// Four lanes of NEON, for 64-bit Arm and ARMv7. generic.hpp documents the interface.
#pragma once

#include <arm_neon.h>

#include "stemk/kernels/simd/target.hpp"

namespace stemk::inline STEMK_ABI::cpu::neon {

constexpr int width = 4;
#ifdef STEMK_AARCH64
constexpr int registers = 32;
#else
constexpr int registers = 16;
#endif

struct Vec {
  float32x4_t v;
};
STEMK_INLINE Vec operator+(Vec a, Vec b) { return {vaddq_f32(a.v, b.v)}; }
STEMK_INLINE Vec operator-(Vec a, Vec b) { return {vsubq_f32(a.v, b.v)}; }
STEMK_INLINE Vec operator*(Vec a, Vec b) { return {vmulq_f32(a.v, b.v)}; }

struct Mask {
  Index count;
};
STEMK_INLINE Mask first_lanes(Index count) { return {count}; }

struct Span {
  unsigned bits;
};
STEMK_INLINE Span lanes_of(unsigned bits) { return {bits & 15}; }

STEMK_INLINE Vec splat(float x) { return {vdupq_n_f32(x)}; }
STEMK_INLINE Vec splat_pair(const float* p) { return {vcombine_f32(vld1_f32(p), vld1_f32(p))}; }
STEMK_INLINE Vec load(const float* p) { return {vld1q_f32(p)}; }
STEMK_INLINE Vec load(const float* p, Span lanes) {
  if (lanes.bits == 15) return load(p);
  float32x4_t a = vdupq_n_f32(0);
  if ((lanes.bits & 1) != 0) a = vld1q_lane_f32(p, a, 0);
  if ((lanes.bits & 2) != 0) a = vld1q_lane_f32(p + 1, a, 1);
  if ((lanes.bits & 4) != 0) a = vld1q_lane_f32(p + 2, a, 2);
  if ((lanes.bits & 8) != 0) a = vld1q_lane_f32(p + 3, a, 3);
  return {a};
}
STEMK_INLINE Vec load(const float* p, Mask m) {
  if (m.count == width) return load(p);
  float32x4_t a = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
  if (m.count > 1) a = vld1q_lane_f32(p + 1, a, 1);
  if (m.count > 2) a = vld1q_lane_f32(p + 2, a, 2);
  return {a};
}
STEMK_INLINE void store(float* p, Vec a) { vst1q_f32(p, a.v); }
STEMK_INLINE void store(float* p, Vec a, Mask m) {
  if (m.count == width) return store(p, a);
  vst1q_lane_f32(p, a.v, 0);
  if (m.count > 1) vst1q_lane_f32(p + 1, a.v, 1);
  if (m.count > 2) vst1q_lane_f32(p + 2, a.v, 2);
}

#ifdef STEMK_AARCH64
STEMK_INLINE Vec operator/(Vec a, Vec b) { return {vdivq_f32(a.v, b.v)}; }
STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return {vfmaq_f32(c.v, a.v, b.v)}; }
STEMK_INLINE Vec nearest(Vec a) { return {vrndnq_f32(a.v)}; }
/// `fma` with one lane of `a` in each.
template <int Lane>
STEMK_INLINE Vec multiply_add_lane(Vec a, Vec b, Vec c) {
  return {vfmaq_laneq_f32(c.v, b.v, a.v, Lane)};
}
STEMK_INLINE Vec load_fp16(const void* p) {
  return {vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(static_cast<const std::uint8_t*>(p))))};
}
STEMK_INLINE Vec load_bf16(const void* p) {
  const uint16x4_t halves = vreinterpret_u16_u8(vld1_u8(static_cast<const std::uint8_t*>(p)));
  return {vreinterpretq_f32_u32(vshll_n_u16(halves, 16))};
}
#else
// ARMv7 divides only scalars, and its fused multiply-add takes no lane.
STEMK_INLINE Vec operator/(Vec a, Vec b) { return {a.v / b.v}; }
STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return {vmlaq_f32(c.v, a.v, b.v)}; }
STEMK_INLINE Vec nearest(Vec a) {
  const float32x4_t half = vbslq_f32(vdupq_n_u32(0x80000000U), a.v, vdupq_n_f32(0.5F));
  return {vcvtq_f32_s32(vcvtq_s32_f32(vaddq_f32(a.v, half)))};
}
template <int Lane>
STEMK_INLINE Vec multiply_add_lane(Vec a, Vec b, Vec c) {
  return {vmlaq_lane_f32(c.v, b.v, Lane < 2 ? vget_low_f32(a.v) : vget_high_f32(a.v), Lane % 2)};
}
#endif
STEMK_INLINE Vec fms(Vec a, Vec b, Vec c) { return fma(a, b, {vnegq_f32(c.v)}); }
STEMK_INLINE Vec pinned(Vec a) {
  STEMK_ASM("" : "+w"(a.v));
  return a;
}
STEMK_INLINE Span pinned(Span s) { return s; }

STEMK_INLINE Vec if_less(Vec a, Vec b, Vec x, Vec y) {
  return {vbslq_f32(vcltq_f32(a.v, b.v), x.v, y.v)};
}
STEMK_INLINE Vec min(Vec a, Vec b) { return {vminq_f32(a.v, b.v)}; }
STEMK_INLINE Vec max(Vec a, Vec b) { return {vmaxq_f32(a.v, b.v)}; }
STEMK_INLINE Vec abs(Vec a) { return {vabsq_f32(a.v)}; }
STEMK_INLINE Vec keep_nan(Vec source, Vec a) {
  const uint32x4_t bits = vandq_u32(vreinterpretq_u32_f32(source.v), vdupq_n_u32(0x7fffffff));
  return {vbslq_f32(vcgtq_u32(bits, vdupq_n_u32(0x7f800000)), source.v, a.v)};
}
STEMK_INLINE Vec power_of_two(Vec n) {
  const int32x4_t exponent = vaddq_s32(vcvtq_s32_f32(n.v), vdupq_n_s32(127));
  return {vreinterpretq_f32_s32(vshlq_n_s32(exponent, 23))};
}

STEMK_INLINE Vec load_quads(const float* p, Index /*stride*/) { return load(p); }
STEMK_INLINE void store_quads(float* p, Index /*stride*/, Vec a) { store(p, a); }
STEMK_INLINE Vec zip_low(Vec a, Vec b) { return {vzipq_f32(a.v, b.v).val[0]}; }
STEMK_INLINE Vec zip_high(Vec a, Vec b) { return {vzipq_f32(a.v, b.v).val[1]}; }
STEMK_INLINE Vec weave_low(Vec a, Vec b) { return zip_low(a, b); }
STEMK_INLINE Vec weave_high(Vec a, Vec b) { return zip_high(a, b); }
STEMK_INLINE Vec evens(Vec a, Vec b) { return {vuzpq_f32(a.v, b.v).val[0]}; }
STEMK_INLINE Vec odds(Vec a, Vec b) { return {vuzpq_f32(a.v, b.v).val[1]}; }

template <int Lanes>
STEMK_INLINE void swap_lanes(Vec& a, Vec& b) {
  const float32x4_t x = a.v;
  const float32x4_t y = b.v;
  a.v = Lanes == 2 ? vcombine_f32(vget_low_f32(x), vget_low_f32(y)) : vtrnq_f32(x, y).val[0];
  b.v = Lanes == 2 ? vcombine_f32(vget_high_f32(x), vget_high_f32(y)) : vtrnq_f32(x, y).val[1];
}

}
