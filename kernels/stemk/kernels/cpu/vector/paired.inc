// The products of Winograd's inner-product algorithm, which balance.hpp explains.

// The largest tile that the registers hold, beside two steps of both operands.
constexpr int paired_rows = registers == 32 ? 7 : 5;
constexpr int paired_vectors = registers == 32 ? 3 : 2;
constexpr int paired_panel = paired_vectors * width;

/// The least squared mean magnitude over the mean square. Noise has 0.64, and rectified noise 0.32.
constexpr float least_evenness = 0.28F;
/// Quieter data is left to plain arithmetic, since its squares underflow.
constexpr float least_level = 0x1p-60F;

STEMK_INLINE float sum_of(Vec a) {
  float lanes[width];
  store(lanes, a);
  STEMK_UNROLL
  for (int i = 4; i < width; ++i) lanes[i % 4] += lanes[i];
  return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

inline RowBalance balance_row(const float* from, const float* factors, float* to, Index depth) {
  Pair total = both(0);
  for (Index i = 0; i < depth; i += Index{2} * width) {
    const Pair values = load_pair(from + i) * load_pair(factors + i);
    total = total + abs(values);
    store_pair(to + i, values);
  }
  const float mean = sum_of(total.low + total.high) / static_cast<float>(depth);
  if (!is_finite(mean) || mean < least_level) return {1, 0, false};

  const float scale = detail::nearest_power_of_two(mean);
  Pair squares = both(0);
  Vec products = splat(0);
  for (Index i = 0; i < depth; i += Index{2} * width) {
    const Pair values = load_pair(to + i) * both(1 / scale);
    squares = fma(values, values, squares);
    products = fma(evens(values.low, values.high), odds(values.low, values.high), products);
    store_pair(to + i, values);
  }
  const float mean_square = sum_of(squares.low + squares.high) / static_cast<float>(depth);
  return {scale, sum_of(products), mean / scale * (mean / scale) >= least_evenness * mean_square};
}

/// Veltkamp's splitting, which here leaves one significant bit.
STEMK_INLINE Vec nearest_power_of_two(Vec a) {
  const Vec spread = pinned(a * splat(0x1p23F + 1));
  return spread - pinned(spread - a);
}

inline bool balance_panel(Extent extent, Plane<const float> from, const float* factors, float* to,
                          float* scales, float* pair_products) {
  Mask masks[paired_vectors];
  Vec totals[paired_vectors];
  Vec squares[paired_vectors];
  STEMK_UNROLL
  for (int v = 0; v < paired_vectors; ++v) {
    const Index left = extent.length - Index{v} * width;
    masks[v] = first_lanes(left < 0 ? 0 : left < width ? left : width);
    totals[v] = squares[v] = splat(0);
  }
  for (Index step = 0; step < extent.rows; ++step) {
    STEMK_UNROLL
    for (int v = 0; v < paired_vectors; ++v) {
      const Index lane = Index{v} * width;
      const Vec value =
          load(from.data + step * from.pitch + (lane < extent.length ? lane : 0), masks[v]) *
          splat(factors[step]);
      totals[v] = totals[v] + abs(value);
      squares[v] = fma(value, value, squares[v]);
      store(to + step * paired_panel + lane, value);
    }
  }

  const Vec depth = splat(static_cast<float>(extent.rows));
  const Vec zero = splat(0);
  const Vec one = splat(1);
  Vec inverses[paired_vectors];
  Vec products[paired_vectors];
  Vec faults = zero;
  STEMK_UNROLL
  for (int v = 0; v < paired_vectors; ++v) {
    const Vec mean = totals[v] / depth;
    // A silent lane has a scale of 0, so it may be paired, and still gives silence.
    const Vec scale = if_less(zero, mean, nearest_power_of_two(mean), zero);
    const Vec uneven = if_less(mean * totals[v], splat(least_evenness) * squares[v], one, zero);
    const Vec faint = if_less(mean, splat(least_level), if_less(zero, totals[v], one, zero), zero);
    const Vec loud = if_less(splat(0x1p100F), squares[v], one, zero);
    faults = faults + keep_nan(squares[v], uneven + faint + loud);
    store(scales + Index{v} * width, scale);
    inverses[v] = one / max(scale, splat(least_level));
    products[v] = zero;
  }
  if (magnitude_bits(sum_of(faults)) != 0) {
    fill_row(1, scales, paired_panel);
    return false;
  }
  for (Index step = 0; step < extent.rows; step += 2, to += Index{2} * paired_panel) {
    STEMK_UNROLL
    for (int v = 0; v < paired_vectors; ++v) {
      float* at = to + Index{v} * width;
      const Vec first = load(at) * inverses[v];
      const Vec second = load(at + paired_panel) * inverses[v];
      products[v] = fma(first, second, products[v]);
      store(at, first);
      store(at + paired_panel, second);
    }
  }
  STEMK_UNROLL
  for (int v = 0; v < paired_vectors; ++v) store(pair_products + Index{v} * width, products[v]);
  return true;
}

/// Two steps. The first `Plain` vectors take them as usual, and the rest as a pair.
template <int Vectors, int Plain>
STEMK_INLINE void two_steps(Vec (&sum)[paired_rows][Vectors], const float* a,
                            const Index (&a_rows)[paired_rows], const float* b) {
  Vec even[Vectors];
  Vec odd[Vectors];
  STEMK_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    even[v] = pinned(load(b + Index{v} * width));
    odd[v] = pinned(load(b + paired_panel + Index{v} * width));
  }
  STEMK_UNROLL
  for (int r = 0; r < paired_rows; ++r) {
    const Vec first = pinned(splat(a[a_rows[r]]));
    const Vec second = pinned(splat(a[a_rows[r] + 1]));
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sum[r][v] = pinned(v < Plain ? fma(second, odd[v], pinned(fma(first, even[v], sum[r][v])))
                                   : fma(first + odd[v], second + even[v], sum[r][v]));
    }
  }
}

/// One strip's rows. The slab's last row fills out the last strip.
struct BalancedStrip {
  Index a_rows[paired_rows];
  Index c_rows[paired_rows];
  RowBalance balances[paired_rows];
  float bias[paired_rows];
};

template <int Vectors, int Plain>
STEMK_NOINLINE void balanced_tile(Slab& s, const BalancedStrip& strip, Index lane) {
  const float zeros[paired_rows] = {};
  Tile<paired_rows, Vectors, false> tile;
  if (s.addend != nullptr || s.c_ahead != 0) tile.expect(s.c + lane, strip.c_rows, s.c_ahead);
  tile.start(zeros);
  const float* a = s.a;
  const float* b = s.b + lane / paired_panel * s.b_panel;
  for (Index left = s.depth; left != 0;) {
    Index steps = prefetch_due(s, left);
    left -= steps;
    do {
      two_steps<Vectors, Plain>(tile.sum, a, strip.a_rows, b);
      a += 2;
      b += Index{2} * paired_panel;
      STEMK_OPAQUE(a);
    } while ((steps -= 2) != 0);
  }
  // The first block of the reduction takes off the pair products of all.
  const bool begins = s.addend != s.c;
  const Vec taken = splat(begins ? -1 : 0);
  STEMK_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Vec scale = load(s.balance->scales + lane + Index{v} * width);
    const Vec products =
        v < Plain ? scale : load(s.balance->pair_products + lane + Index{v} * width);
    STEMK_UNROLL
    for (int r = 0; r < paired_rows; ++r) {
      Vec sum = tile.sum[r][v];
      if (v >= Plain) sum = fma(splat(strip.balances[r].pair_products) + products, taken, sum);
      tile.sum[r][v] =
          pinned(fma(pinned(sum * scale), splat(strip.balances[r].scale), splat(strip.bias[r])));
    }
  }
  const Index same_row[paired_rows] = {};
  if (s.addend != nullptr) tile.add(splat(1), s.addend + lane, begins ? same_row : strip.c_rows);
  tile.write(s.c + lane, strip.c_rows);
}

template <int Vectors = paired_vectors>
STEMK_INLINE void balanced_panel(Slab& s, const BalancedStrip& strip, Index lane) {
  if constexpr (Vectors > 1) {
    if (s.lanes - lane < Index{Vectors} * width) return balanced_panel<Vectors - 1>(s, strip, lane);
  }
  if (s.balance->paired) return balanced_tile<Vectors, 1>(s, strip, lane);
  balanced_tile<Vectors, Vectors>(s, strip, lane);
}

inline void multiply_balanced(Slab& s) {
  for (Index first = 0; first < s.rows; first += paired_rows) {
    BalancedStrip strip;
    for (int r = 0; r < paired_rows; ++r) {
      const Index row = first + r < s.rows ? first + r : s.rows - 1;
      strip.a_rows[r] = s.a_rows[row];
      strip.c_rows[r] = s.c_rows[row];
      strip.balances[r] = s.row_balances[row];
      strip.bias[r] = s.row_bias != nullptr ? s.row_bias[row] : 0;
    }
    for (Index lane = 0; lane < s.lanes; lane += paired_panel) balanced_panel(s, strip, lane);
  }
}
