// Products whose operands are both contiguous along the reduction, and too thin to repay packing.

constexpr int dot_lanes = 4;

/// The sums of `Rows` rows, each with `Groups` groups of `dot_lanes` lanes.
template <int Rows, int Groups>
struct DotSums {
  static constexpr int lanes = Groups * dot_lanes;

  Vec sum[Rows][Groups][dot_lanes] = {};

  STEMK_INLINE void take_step(const float* a, Index a_row, const float* const (&b)[lanes],
                              Index step, bool partial, Mask mask) {
    Vec left[Rows];
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) left[r] = load(a + r * a_row + step, partial, mask);
    STEMK_UNROLL
    for (int j = 0; j < lanes; ++j) {
      const Vec right = load(b[j] + step, partial, mask);
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        Vec& total = sum[r][j / dot_lanes][j % dot_lanes];
        total = fma(left[r], right, total);
      }
    }
  }

  /// Leaves, for each row and group, a vector whose quads add up to `dot_lanes` results.
  STEMK_INLINE void compute(const Product& p, const Operands& x, Index row, Index lane, Index step,
                            Index end, float* parts) {
    const float* a = x.a + row * p.a_row;
    const float* b[lanes] = {x.b + lane * p.b_panel};
    const Index real = p.lanes - lane;
    STEMK_UNROLL
    for (int j = 1; j < lanes; ++j) b[j] = moved(b[j - 1], p.b_panel);
    if (real < lanes) [[unlikely]] {
      STEMK_UNROLL
      for (int j = 1; j < lanes; ++j) b[j] = j < real ? b[j] : b[0];
    }
    for (; step + width <= end; step += width)
      take_step(a, p.a_row, b, step, false, first_lanes(width));
    if (step < end) take_step(a, p.a_row, b, step, true, first_lanes(end - step));
    STEMK_UNROLL
    for (int i = 0; i < Rows * Groups; ++i) {
      Vec(&four)[dot_lanes] = sum[i / Groups][i % Groups];
      transpose_quads(four);
      store(parts + (Index{i / Groups} * width / dot_lanes + i % Groups) * width,
            (four[0] + four[1]) + (four[2] + four[3]));
    }
  }
};

/// `Rows` rows of one vector of results.
template <int Rows>
STEMK_INLINE void dot_tile(const Product& p, const Operands& x, Index row, Index lane) {
  constexpr Index quads = width / dot_lanes;
  using Sums = DotSums<Rows, Rows == 1 && quads >= 2 ? 2 : 1>;  // Enough to hide their latency.
  const Index lanes = p.lanes - lane < width ? p.lanes - lane : width;
  const Mask mask = first_lanes(lanes);
  float parts[Rows * quads * width];
  if (lanes < width) fill_row(0, parts, Rows * quads * width);
  for (Index step = 0, end = 0; step < p.depth; step = end) {
    end = p.depth - step < depth_block * width ? p.depth : step + depth_block * width;
    for (Index first = 0; first < lanes; first += Sums::lanes)
      Sums{}.compute(p, x, row, lane + first, step, end, parts + first * quads);
    const float beta = step > 0 ? 1 : x.addend != nullptr ? p.beta : 0;
    for (int r = 0; r < Rows; ++r) {
      Vec sum = splat(0);
      STEMK_UNROLL
      for (Index quad = 0; quad < quads; ++quad)
        sum = sum + load_quads(parts + r * quads * width + quad * dot_lanes, width);
      float* c = x.c + (row + r) * p.c_row + lane;
      sum = sum * splat(p.alpha);
      if (beta != 0) sum = fma(splat(beta), load(c, lanes < width, mask), sum);
      store(c, sum, lanes < width, mask);
    }
  }
}

/// The steps of `a` and `b` are contiguous, and `b_panel` is the stride of one lane. It takes no
/// taps, tables or bias, and no addend but `c`.
inline void dot(const Product& product, const Operands& x) {
  const Product p = product;  // A local copy, which the stores cannot alias.
  for (Index lane = 0; lane < p.lanes; lane += width) {
    Index row = 0;
    for (; row + 2 <= p.rows; row += 2) dot_tile<2>(p, x, row, lane);
    if (row < p.rows) dot_tile<1>(p, x, row, lane);
  }
}
