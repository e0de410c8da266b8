// Copies of one plane: rows, fills, transposes, and the splitting and weaving of phases.
// A ragged edge is done by a last block that overlaps the one before it.

STEMK_INLINE Index overlapped(Index start, Index block, Index size) {
  return start + block <= size ? start : size - block;
}

/// Transposes the 4x4 block that each quad of the four vectors holds.
STEMK_INLINE void transpose_quads(Vec (&v)[4]) {
  const Vec low_even = zip_low(v[0], v[2]);
  const Vec low_odd = zip_low(v[1], v[3]);
  const Vec high_even = zip_high(v[0], v[2]);
  const Vec high_odd = zip_high(v[1], v[3]);
  v[0] = zip_low(low_even, low_odd);
  v[1] = zip_high(low_even, low_odd);
  v[2] = zip_low(high_even, high_odd);
  v[3] = zip_high(high_even, high_odd);
}

STEMK_INLINE void copy_row(const float* from, float* to, Index size) {
  if (size < width) return store(to, load(from, first_lanes(size)), first_lanes(size));
  Index i = 0;
  for (; i + Index{2} * width <= size; i += Index{2} * width) {
    store(to + i, load(from + i));
    store(to + i + width, load(from + i + width));
  }
  if (i + width < size) store(to + i, load(from + i));
  if (i < size) store(to + size - width, load(from + size - width));
}

/// Whole cache lines bypass the caches, which saves reading them first.
inline void stream_row(const float* from, float* to, Index size) {
  const auto misalignment = static_cast<Index>(reinterpret_cast<std::uintptr_t>(to) / sizeof(float) % 16);
  const Index begin = (16 - misalignment) % 16;
  const Index end = begin + (size - begin) / 16 * 16;
  if (begin > 0) copy_row(from, to, begin);
  for (Index i = begin; i < end; i += width) stream(to + i, load(from + i));
  if (end < size) copy_row(from + end, to + end, size - end);
}

STEMK_INLINE void fill_row(float value, float* to, Index size) {
  if (size < width) return store(to, splat(value), first_lanes(size));
  for (Index i = 0; i < size; i += width) store(to + overlapped(i, width, size), splat(value));
}

/// A transpose that writes four rows at a time in whole vectors.
inline void transpose_to_rows(const float* from, float* to, Loop outer, Loop inner) {
  for (Index row = 0; row < outer.size; row += 4) {
    const Index i = overlapped(row, 4, outer.size);
    for (Index column = 0; column < inner.size; column += width) {
      const Index j = overlapped(column, width, inner.size);
      Vec v[4];
      STEMK_UNROLL
      for (int k = 0; k < 4; ++k) v[k] = load_quads(from + i + (j + k) * inner.from, 4 * inner.from);
      transpose_quads(v);
      STEMK_UNROLL
      for (int k = 0; k < 4; ++k) store(to + (i + k) * outer.to + j, v[k]);
    }
  }
}

/// A transpose that reads four rows at a time in whole vectors.
inline void transpose_from_rows(const float* from, float* to, Loop outer, Loop inner) {
  for (Index row = 0; row < inner.size; row += 4) {
    const Index j = overlapped(row, 4, inner.size);
    for (Index column = 0; column < outer.size; column += width) {
      const Index i = overlapped(column, width, outer.size);
      Vec v[4];
      STEMK_UNROLL
      for (int k = 0; k < 4; ++k) v[k] = load(from + i + (j + k) * inner.from);
      transpose_quads(v);
      STEMK_UNROLL
      for (int k = 0; k < 4; ++k) store_quads(to + (i + k) * outer.to + j, 4 * outer.to, v[k]);
    }
  }
}

inline void split_pairs(const float* from, float* first, float* second, Index pairs) {
  for (Index pair = 0; pair < pairs; pair += width) {
    const Index i = overlapped(pair, width, pairs);
    const Vec low = load_quads(from + 2 * i, 8);
    const Vec high = load_quads(from + 2 * i + 4, 8);
    store(first + i, evens(low, high));
    store(second + i, odds(low, high));
  }
}

inline void weave_pairs(const float* first, const float* second, float* to, Index pairs) {
  for (Index pair = 0; pair < pairs; pair += width) {
    const Index i = overlapped(pair, width, pairs);
    const Vec a = load(first + i);
    const Vec b = load(second + i);
    store_quads(to + 2 * i, 8, zip_low(a, b));
    store_quads(to + 2 * i + 4, 8, zip_high(a, b));
  }
}

/// Returns false if the plane is too small for vectors.
inline bool transpose(const float* from, float* to, Loop outer, Loop inner) {
  const bool can_write_rows = inner.size >= width && outer.size >= 4;
  const bool can_read_rows = outer.size >= width && inner.size >= 4;
  // The side whose rows lie further apart is the one that must be walked in order.
  if (can_write_rows && (!can_read_rows || magnitude(outer.to) >= magnitude(inner.from))) {
    transpose_to_rows(from, to, outer, inner);
  } else if (can_read_rows) {
    transpose_from_rows(from, to, outer, inner);
  } else if (outer.size == 2 && inner.from == 2 && inner.size >= width) {
    split_pairs(from, to, to + outer.to, inner.size);
  } else if (inner.size == 2 && outer.to == 2 && outer.size >= width) {
    weave_pairs(from, from + inner.from, to, outer.size);
  } else {
    return false;
  }
  return true;
}

inline void copy_elements(const float* from, float* to, Loop outer, Loop inner) {
  for (Index i = 0; i < outer.size; ++i) {
    for (Index j = 0; j < inner.size; ++j) to[i * outer.to + j * inner.to] = from[i * outer.from + j * inner.from];
  }
}

inline void copy(const float* from, float* to, Loop outer, Loop inner, bool streaming) {
  if (inner.to == 1 && inner.from == 1 && streaming && inner.size >= 64) {
    for (Index i = 0; i < outer.size; ++i) stream_row(from + i * outer.from, to + i * outer.to, inner.size);
    fence();
  } else if (inner.to == 1 && inner.from == 1) {
    for (Index i = 0; i < outer.size; ++i) copy_row(from + i * outer.from, to + i * outer.to, inner.size);
  } else if (inner.to == 1 && inner.from == 0) {
    for (Index i = 0; i < outer.size; ++i) fill_row(from[i * outer.from], to + i * outer.to, inner.size);
  } else if (inner.to != 1 || outer.from != 1 || !transpose(from, to, outer, inner)) {
    const bool short_inner = inner.size < 8 && inner.size < outer.size;
    copy_elements(from, to, short_inner ? inner : outer, short_inner ? outer : inner);
  }
}
