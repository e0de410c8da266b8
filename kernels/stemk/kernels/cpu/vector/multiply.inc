// The register tile that does the arithmetic of every product and convolution.

constexpr int panel_vectors = registers == 32 ? 4 : 2;
constexpr int panel = panel_vectors * width;

/// The longest reduction that is summed in registers. It keeps a strip's rows of `a` in the first
/// cache level, and the rounding error of long sums small.
constexpr Index depth_block = 512;

/// Up to `tile_rows` rows of a product, over one block of its reduction.
struct Strip {
  const float* a[tile_rows];
  float* c[tile_rows];
  const float* addend[tile_rows];  // Null, or what `beta` scales.
  float start[tile_rows];
  const float* b;
  const Tap* taps;
  const Tap* taps_end;
  Index depth;
  float beta;
};

/// Prefetches a `Lookahead` a few lines at a time, so that memory is busy while the tiles compute.
struct Prefetcher {
  const float* row = nullptr;
  Index column = 0;
  Index rows_left = 0;
  Index lines_a_tile = 0;
};

STEMK_NOINLINE inline void prefetch_some(Prefetcher& cursor, const Lookahead& ahead) {
  for (Index line = 0; line < cursor.lines_a_tile && cursor.rows_left > 0; ++line) {
    STEMK_PREFETCH(cursor.row + cursor.column);
    cursor.column += 16;
    if (cursor.column < ahead.length) continue;
    STEMK_PREFETCH(cursor.row + ahead.length - 1);
    cursor.column = 0;
    if (--cursor.rows_left > 0) cursor.row += ahead.stride;
  }
}

STEMK_INLINE Vec load(const float* p, bool partial, Mask mask) { return partial ? load(p, mask) : load(p); }

STEMK_INLINE void store(float* p, Vec a, bool partial, Mask mask) {
  if (partial) {
    store(p, a, mask);
  } else {
    store(p, a);
  }
}

/// Computes lanes `[lane, end)` of a strip in tiles. A ragged tile is alone, and ends at `end`.
template <int Rows, int Vectors, bool Ragged>
STEMK_NOINLINE void tiles(const Product& p, const Strip& s, Prefetcher& prefetcher, Index lane, Index end) {
  const Mask mask = first_lanes(Ragged ? end - lane - Index{Vectors - 1} * width : width);
  for (; lane < end; lane += Index{Vectors} * width) {
    if (prefetcher.rows_left > 0) prefetch_some(prefetcher, p.ahead);

    Vec sum[Rows][Vectors];
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = splat(s.start[r]);
    }

    const float* b = s.b + lane / panel * p.b_panel;
    for (const Tap* tap = s.taps; tap != s.taps_end; ++tap) {
      Index in_a = tap->a;
      const float* in_b = b + tap->b;
      Index steps = s.depth;
      do {
        Vec right[Vectors];
        STEMK_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Index offset = v / panel_vectors * p.b_panel + Index{v % panel_vectors} * width;
          right[v] = load(in_b + offset, Ragged && v == Vectors - 1, mask);
        }
        STEMK_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vec left = splat(s.a[r][in_a]);
          STEMK_UNROLL
          for (int v = 0; v < Vectors; ++v) sum[r][v] = fma(left, right[v], sum[r][v]);
        }
        in_a += p.a_step;
        in_b += p.b_step;
        STEMK_OPAQUE(in_a);
      } while (--steps != 0);
    }

    const bool scaled = p.alpha != 1;
    const bool accumulates = s.addend[0] != nullptr;
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors && scaled; ++v) sum[r][v] = sum[r][v] * splat(p.alpha);
    }
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors && accumulates; ++v) {
        const Vec old = load(s.addend[r] + lane + Index{v} * width, Ragged && v == Vectors - 1, mask);
        sum[r][v] = fma(splat(s.beta), old, sum[r][v]);
      }
    }
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      float* c = s.c[r] + lane;
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) store(c + Index{v} * width, sum[r][v], Ragged && v == Vectors - 1, mask);
    }
  }
}

template <int Rows, int Vectors>
STEMK_INLINE void ragged_tile(const Product& p, const Strip& s, Prefetcher& prefetcher, Index lane) {
  if constexpr (Vectors > 1) {
    if (p.lanes - lane <= Index{Vectors - 1} * width) return ragged_tile<Rows, Vectors - 1>(p, s, prefetcher, lane);
  }
  tiles<Rows, Vectors, true>(p, s, prefetcher, lane, p.lanes);
}

template <int Rows>
STEMK_INLINE void strip(const Product& p, const Strip& s, Prefetcher& prefetcher, Index rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return strip<Rows - 1>(p, s, prefetcher, rows);
  }
  Index lane = 0;
  // One or two rows need wider tiles to have enough independent sums.
  if constexpr (Rows <= 2) {
    constexpr int wide = Rows == 1 ? 8 : 2 * panel_vectors;
    lane = p.lanes - p.lanes % (Index{wide} * width);
    if (lane > 0) tiles<Rows, wide, false>(p, s, prefetcher, 0, lane);
  }
  const Index whole = p.lanes - p.lanes % panel;
  if (lane < whole) tiles<Rows, panel_vectors, false>(p, s, prefetcher, lane, whole);
  if (whole < p.lanes) ragged_tile<Rows, panel_vectors>(p, s, prefetcher, whole);
}

/// Adds one block of the reduction to all rows. The first block also brings the bias or `beta * c`.
inline void multiply_block(const Product& p, Strip& s, Prefetcher& prefetcher, Index step, bool first) {
  s.b = p.b + step * p.b_step;
  s.beta = first && p.lane_bias == nullptr ? p.beta : 1;
  const float* a = p.a + step * p.a_step;
  for (Index row = 0, panel_offset = 0; row < p.rows; row += tile_rows, panel_offset += p.a_panel) {
    const Index rows = p.rows - row < tile_rows ? p.rows - row : tile_rows;
    for (Index r = 0; r < rows; ++r) {
      s.a[r] = a + (p.a_rows != nullptr ? p.a_rows[row + r] : panel_offset + r * p.a_row);
      s.c[r] = p.c + (p.c_rows != nullptr ? p.c_rows[row + r] : (row + r) * p.c_row);
      s.addend[r] = first && p.beta == 0 ? p.lane_bias : s.c[r];
      s.start[r] = first && p.row_bias != nullptr ? p.row_bias[row + r] : 0;
    }
    strip<tile_rows>(p, s, prefetcher, rows);
  }
}

inline void multiply(const Product& p) {
  const Index reduction = p.tap_count * p.depth;
  Prefetcher prefetcher;
  if (p.ahead.rows > 0) {
    const Index tile_count = ceil_div(p.rows, tile_rows) * ceil_div(p.lanes, panel) * (reduction / depth_block + 1);
    prefetcher = {p.ahead.data, 0, p.ahead.rows, ceil_div(p.ahead.rows * ceil_div(p.ahead.length, 16), tile_count)};
  }

  Strip s;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled row by row.
  s.taps = p.taps;
  s.depth = p.depth;
  if (reduction <= depth_block) {
    s.taps_end = p.taps + (p.depth > 0 ? p.tap_count : 0);
    return multiply_block(p, s, prefetcher, 0, true);
  }
  // A block is a few whole taps, or a slice of one.
  const Index steps = even_piece(p.depth, depth_block);
  const Index taps = even_piece(p.tap_count, depth_block / steps);
  for (Index tap = 0; tap < p.tap_count; tap += taps) {
    s.taps = p.taps + tap;
    s.taps_end = p.taps + (tap + taps < p.tap_count ? tap + taps : p.tap_count);
    for (Index step = 0; step < p.depth; step += steps) {
      s.depth = p.depth - step < steps ? p.depth - step : steps;
      multiply_block(p, s, prefetcher, step, tap == 0 && step == 0);
    }
  }
}
