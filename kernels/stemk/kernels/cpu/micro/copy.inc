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

STEMK_INLINE void fill_row(float value, float* to, Index size) {
  if (size < width) return store(to, splat(value), first_lanes(size));
  for (Index i = 0; i < size; i += width) store(to + overlapped(i, width, size), splat(value));
}

/// Transposes `width` rows of `Columns` into `Columns` rows of `width`.
template <int Columns>
struct Widening {
  static constexpr Index source_rows = width;
  static constexpr Index target_rows = Columns;

  /// `V` is a parameter so that only a set of 16 lanes needs the functions for 8 columns.
  template <class V = Vec>
  STEMK_INLINE static void transpose(const float* from, Index from_row, float* to, Index to_row) {
    V v[Columns / 4][4];
    STEMK_UNROLL
    for (auto& group : v) {
      STEMK_UNROLL
      for (V& row : group) {
        if constexpr (Columns == 4) {
          row = load_quads(from, 4 * from_row);
        } else {
          load_halves(row, from, 8 * from_row);
        }
        from += from_row;
        STEMK_OPAQUE(from);
      }
      transpose_quads(group);
    }
    STEMK_UNROLL
    for (int k = 0; k < 4; ++k, to += to_row) {
      STEMK_OPAQUE(to);
      if constexpr (Columns == 4) {
        store(to, v[0][k]);
      } else {
        store(to, zip_quads(v[0][k], v[1][k], 0));
        store(to + 4 * to_row, zip_quads(v[0][k], v[1][k], 1));
      }
    }
  }
};

/// Two blocks, one below the other, where it takes both to write whole cache lines.
struct DoubleWidening {
  static constexpr Index source_rows = Index{2} * width;
  static constexpr Index target_rows = 4;

  STEMK_INLINE static void transpose(const float* from, Index from_row, float* to, Index to_row) {
    Widening<4>::transpose(from, from_row, to, to_row);
    Widening<4>::transpose(from + width * from_row, from_row, to + width, to_row);
  }
};

/// Transposes 4 rows of `width` into `width` rows of 4.
struct Narrowing {
  static constexpr Index source_rows = 4;
  static constexpr Index target_rows = width;

  STEMK_INLINE static void transpose(const float* from, Index from_row, float* to, Index to_row) {
    Vec v[4];
    STEMK_UNROLL
    for (int k = 0; k < 4; ++k) v[k] = load(from + k * from_row);
    transpose_quads(v);
    STEMK_UNROLL
    for (int k = 0; k < 4; ++k) store_quads(to + k * to_row, 4 * to_row, v[k]);
  }
};

/// Whether rows this far apart fall in a few sets of the first cache level.
STEMK_INLINE bool is_crowded(Index pitch) {
  return magnitude(pitch) > line_floats && (magnitude(pitch) + 8) % 256 < line_floats;
}

/// Transposes block by block, along the rows of either the source or the target.
template <class Block>
STEMK_NOINLINE void transpose_blocks(const float* from, float* to, const Loop& outer,
                                     const Loop& inner, bool follows_target) {
  const Loop major = follows_target ? outer : inner;
  const Loop minor = follows_target ? inner : outer;
  const Index from_row = inner.from;
  const Index to_row = outer.to;
  const Index major_block = follows_target ? Block::target_rows : Block::source_rows;
  const Index minor_block = follows_target ? Block::source_rows : Block::target_rows;
  // A block reads parts of cache lines, which should still be there for the next row of blocks.
  const Index stretch = follows_target && minor.size >= 256 ? 128 : minor.size;
  for (Index first = 0, length = 0; first < minor.size; first += length) {
    length = minor.size - first < 2 * stretch ? minor.size - first : stretch;
    for (Index start = 0; start < major.size; start += major_block) {
      const Index i = overlapped(start, major_block, major.size);
      const float* source = from + i * major.from + first * minor.from;
      float* target = to + i * major.to + first * minor.to;
      for (Index left = length - minor_block;;) {
        Block::transpose(source, from_row, target, to_row);
        if (left == 0) break;
        const Index advance = left < minor_block ? left : minor_block;
        source += advance * minor.from;
        target += advance * minor.to;
        left -= advance;
      }
    }
  }
}

struct VectorPair {
  Vec low;
  Vec high;
};

/// Fewer floats than two vectors hold.
STEMK_INLINE VectorPair load_tail(const float* from, Index count) {
  const Vec low = load(from, first_lanes(count < width ? count : width));
  return {low, count > width ? load(from + width, first_lanes(count - width)) : low};
}

inline void split_pairs(const float* from, float* first, float* second, Index pairs) {
  Index i = 0;
  for (; i + width <= pairs; i += width) {
    const Vec low = load(from + 2 * i);
    const Vec high = load(from + 2 * i + width);
    store(first + i, evens(low, high));
    store(second + i, odds(low, high));
  }
  if (i == pairs) return;
  const auto [low, high] = load_tail(from + 2 * i, 2 * (pairs - i));
  store(first + i, evens(low, high), first_lanes(pairs - i));
  store(second + i, odds(low, high), first_lanes(pairs - i));
}

inline void weave_pairs(const float* first, const float* second, float* to, Index pairs) {
  Index i = 0;
  for (; i + width <= pairs; i += width) {
    const Vec a = load(first + i);
    const Vec b = load(second + i);
    store(to + 2 * i, weave_low(a, b));
    store(to + 2 * i + width, weave_high(a, b));
  }
  if (i == pairs) return;
  const Index count = pairs - i;
  const Vec a = load(first + i, first_lanes(count));
  const Vec b = load(second + i, first_lanes(count));
  store(to + 2 * i, weave_low(a, b), first_lanes(2 * count < width ? 2 * count : width));
  if (2 * count > width)
    store(to + 2 * i + width, weave_high(a, b), first_lanes(2 * count - width));
}

/// Copies every second float. The one after the last may not exist.
STEMK_INLINE void copy_evens(const float* from, float* to, Index size) {
  Index i = 0;
  for (; i + width < size; i += width)
    store(to + i, evens(load(from + 2 * i), load(from + 2 * i + width)));
  const auto [low, high] = load_tail(from + 2 * i, 2 * (size - i) - 1);
  store(to + i, evens(low, high), first_lanes(size - i));
}

/// Returns false if the plane is too small for vectors.
inline bool transpose(const float* from, float* to, const Loop& outer, const Loop& inner) {
  constexpr int widest = width > 8 ? 8 : 4;
  // Rows that lie far apart may evict each other, so few of them are in use at once.
  const bool follows_target = magnitude(outer.to) >= magnitude(inner.from);
  if (Index{2} * width == line_floats && inner.size >= line_floats && outer.size >= 4 &&
      !is_crowded(inner.from)) {
    const bool all_fit = outer.size <= 64 && !is_crowded(outer.to);
    transpose_blocks<DoubleWidening>(from, to, outer, inner, follows_target && !all_fit);
  } else if (inner.size >= width && outer.size >= widest) {
    transpose_blocks<Widening<widest>>(from, to, outer, inner, follows_target);
  } else if (inner.size >= width && outer.size >= 4) {
    transpose_blocks<Widening<4>>(from, to, outer, inner, follows_target);
  } else if (outer.size >= width && inner.size >= 4) {
    transpose_blocks<Narrowing>(from, to, outer, inner, follows_target);
  } else if (outer.size == 2 && inner.from == 2) {
    split_pairs(from, to, to + outer.to, inner.size);
  } else if (inner.size == 2 && outer.to == 2) {
    weave_pairs(from, from + inner.from, to, outer.size);
  } else {
    return false;
  }
  return true;
}

inline void copy_elements(const float* from, float* to, Loop outer, Loop inner) {
  for (Index i = 0; i < outer.size; ++i) {
    for (Index j = 0; j < inner.size; ++j)
      to[i * outer.to + j * inner.to] = from[i * outer.from + j * inner.from];
  }
}

inline void copy(const float* from, float* to, const Loop& rows, const Loop& columns) {
  const Loop outer = rows;  // Local copies, which the stores cannot alias.
  const Loop inner = columns;
  if (inner.to == 1 && inner.from == 1) {
    for (Index i = 0; i < outer.size; ++i)
      copy_row(from + i * outer.from, to + i * outer.to, inner.size);
  } else if (inner.to == 1 && inner.from == 0) {
    for (Index i = 0; i < outer.size; ++i)
      fill_row(from[i * outer.from], to + i * outer.to, inner.size);
  } else if (inner.to == 1 && inner.from == 2 && (outer.from != 1 || outer.size == 3)) {
    for (Index i = 0; i < outer.size; ++i)
      copy_evens(from + i * outer.from, to + i * outer.to, inner.size);
  } else if (inner.to != 1 || outer.from != 1 || !transpose(from, to, rows, columns)) {
    const bool short_inner = inner.size < 8 && inner.size < outer.size;
    copy_elements(from, to, short_inner ? inner : outer, short_inner ? outer : inner);
  }
}
