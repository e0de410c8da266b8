// Depthwise convolution, where each lane has its own input.

constexpr int lanewise_rows = 4;

template <int Vectors, bool Ragged>
STEMK_INLINE void lanewise_tile(const Product& p, const float* const* a, float* const* c,
                                Index lane) {
  const Mask mask = first_lanes(Ragged ? p.lanes - lane : width);
  Vec sum[lanewise_rows][Vectors];
  STEMK_UNROLL
  for (int r = 0; r < lanewise_rows; ++r) {
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v)
      sum[r][v] = load(p.lane_bias + (lane + Index{v} * width) * p.b_step);
  }
  for (const Tap* tap = p.taps; tap != p.taps + p.tap_count; ++tap) {
    Index in_a = tap->a + lane;
    STEMK_OPAQUE(in_a);
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec weight = load(p.b + tap->b + (lane + Index{v} * width) * p.b_step);
      STEMK_UNROLL
      for (int r = 0; r < lanewise_rows; ++r) {
        sum[r][v] = fma(load(a[r] + in_a + Index{v} * width, Ragged, mask), weight, sum[r][v]);
      }
    }
  }
  STEMK_UNROLL
  for (int r = 0; r < lanewise_rows; ++r) {
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store(c[r] + lane + Index{v} * width, sum[r][v], Ragged, mask);
  }
}

inline void multiply_lanewise(const Product& product) {
  const Product p = product;  // A local copy, which the stores cannot alias.
  for (Index row = 0; row < p.rows; row += lanewise_rows) {
    const float* a[lanewise_rows];
    float* c[lanewise_rows];
    for (int r = 0; r < lanewise_rows; ++r) {
      const Index source = row + r < p.rows ? row + r : p.rows - 1;  // The last row fills the tile.
      a[r] = p.a + p.a_rows[source];
      c[r] = p.c + p.c_rows[source];
    }
    Index lane = 0;
    for (; lane + Index{2} * width <= p.lanes; lane += Index{2} * width)
      lanewise_tile<2, false>(p, a, c, lane);
    if (p.lanes - lane > width && lane > 0) {
      lanewise_tile<2, false>(p, a, c, p.lanes - Index{2} * width);  // Overlaps the tile before it.
      continue;
    }
    for (; lane < p.lanes; lane += width) {
      if (p.lanes >= width) {
        lanewise_tile<1, false>(p, a, c, lane + width <= p.lanes ? lane : p.lanes - width);
      } else {
        lanewise_tile<1, true>(p, a, c, lane);
      }
    }
  }
}
