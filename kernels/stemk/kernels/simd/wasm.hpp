// Four lanes of WebAssembly's simd128. generic.hpp documents the interface.
#pragma once

#include <wasm_simd128.h>

#include "stemk/kernels/simd/target.hpp"

namespace stemk::inline STEMK_ABI::cpu::wasm {

constexpr int width = 4;
/// The engine allots the real ones, and x86 has the fewest.
constexpr int registers = 16;

struct Vec {
  v128_t v;
};
STEMK_INLINE Vec operator+(Vec a, Vec b) { return {wasm_f32x4_add(a.v, b.v)}; }
STEMK_INLINE Vec operator-(Vec a, Vec b) { return {wasm_f32x4_sub(a.v, b.v)}; }
STEMK_INLINE Vec operator*(Vec a, Vec b) { return {wasm_f32x4_mul(a.v, b.v)}; }
STEMK_INLINE Vec operator/(Vec a, Vec b) { return {wasm_f32x4_div(a.v, b.v)}; }

struct Mask {
  Index count;
};
STEMK_INLINE Mask first_lanes(Index count) { return {count}; }

struct Span {
  unsigned bits;
};
STEMK_INLINE Span lanes_of(unsigned bits) { return {bits & 15}; }

STEMK_INLINE Vec splat(float x) { return {wasm_f32x4_splat(x)}; }
STEMK_INLINE Vec splat_pair(const float* p) { return {wasm_v128_load64_splat(p)}; }
STEMK_INLINE Vec load(const float* p) { return {wasm_v128_load(p)}; }
STEMK_INLINE Vec load(const float* p, Span lanes) {
  if (lanes.bits == 15) return load(p);
  v128_t a = splat(0).v;
  if ((lanes.bits & 1) != 0) a = wasm_v128_load32_lane(p, a, 0);
  if ((lanes.bits & 2) != 0) a = wasm_v128_load32_lane(p + 1, a, 1);
  if ((lanes.bits & 4) != 0) a = wasm_v128_load32_lane(p + 2, a, 2);
  if ((lanes.bits & 8) != 0) a = wasm_v128_load32_lane(p + 3, a, 3);
  return {a};
}
STEMK_INLINE Vec load(const float* p, Mask m) {
  if (m.count == width) return load(p);
  if (m.count == 1) return {wasm_v128_load32_zero(p)};
  const v128_t pair = wasm_v128_load64_zero(p);
  return {m.count == 2 ? pair : wasm_v128_load32_lane(p + 2, pair, 2)};
}
STEMK_INLINE void store(float* p, Vec a) { wasm_v128_store(p, a.v); }
STEMK_INLINE void store(float* p, Vec a, Mask m) {
  if (m.count == width) return store(p, a);
  if (m.count == 1) return wasm_v128_store32_lane(p, a.v, 0);
  wasm_v128_store64_lane(p, a.v, 0);
  if (m.count == 3) wasm_v128_store32_lane(p + 2, a.v, 2);
}

#ifdef __wasm_relaxed_simd__
STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return {wasm_f32x4_relaxed_madd(a.v, b.v, c.v)}; }
STEMK_INLINE Vec fms(Vec a, Vec b, Vec c) { return fma(a, b, {wasm_f32x4_neg(c.v)}); }
#else
STEMK_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
STEMK_INLINE Vec fms(Vec a, Vec b, Vec c) { return a * b - c; }
#endif
STEMK_INLINE Vec pinned(Vec a) { return a; }
STEMK_INLINE Span pinned(Span s) { return s; }

STEMK_INLINE Vec if_less(Vec a, Vec b, Vec x, Vec y) {
  return {wasm_v128_bitselect(x.v, y.v, wasm_f32x4_lt(a.v, b.v))};
}
// The forms that order NaNs take several instructions on x86.
STEMK_INLINE Vec min(Vec a, Vec b) { return {wasm_f32x4_pmin(b.v, a.v)}; }
STEMK_INLINE Vec max(Vec a, Vec b) { return {wasm_f32x4_pmax(b.v, a.v)}; }
STEMK_INLINE Vec abs(Vec a) { return {wasm_f32x4_abs(a.v)}; }
STEMK_INLINE Vec keep_nan(Vec source, Vec a) {
  const v128_t bits = wasm_v128_and(source.v, wasm_i32x4_splat(0x7fffffff));
  return {wasm_v128_or(a.v, wasm_i32x4_gt(bits, wasm_i32x4_splat(0x7f800000)))};
}
STEMK_INLINE Vec nearest(Vec a) { return {wasm_f32x4_nearest(a.v)}; }
STEMK_INLINE Vec power_of_two(Vec n) {
  // Adding 2^23 leaves the exponent in the lowest bits, and is quicker than a saturating
  // conversion.
  return {wasm_i32x4_shl((n + splat(0x1p23F + 127)).v, 23)};
}

template <int A, int B, int C, int D>
STEMK_INLINE Vec shuffle(Vec a, Vec b) {
  return {wasm_i32x4_shuffle(a.v, b.v, A, B, C, D)};
}

STEMK_INLINE Vec load_quads(const float* p, Index /*stride*/) { return load(p); }
STEMK_INLINE void store_quads(float* p, Index /*stride*/, Vec a) { store(p, a); }
STEMK_INLINE Vec zip_low(Vec a, Vec b) { return shuffle<0, 4, 1, 5>(a, b); }
STEMK_INLINE Vec zip_high(Vec a, Vec b) { return shuffle<2, 6, 3, 7>(a, b); }
STEMK_INLINE Vec weave_low(Vec a, Vec b) { return zip_low(a, b); }
STEMK_INLINE Vec weave_high(Vec a, Vec b) { return zip_high(a, b); }
STEMK_INLINE Vec evens(Vec a, Vec b) { return shuffle<0, 2, 4, 6>(a, b); }
STEMK_INLINE Vec odds(Vec a, Vec b) { return shuffle<1, 3, 5, 7>(a, b); }

template <int Lanes>
STEMK_INLINE void swap_lanes(Vec& a, Vec& b) {
  const Vec low = Lanes == 2 ? shuffle<0, 1, 4, 5>(a, b) : shuffle<0, 4, 2, 6>(a, b);
  b = Lanes == 2 ? shuffle<2, 3, 6, 7>(a, b) : shuffle<1, 5, 3, 7>(a, b);
  a = low;
}

}
