// Products whose operands are both contiguous along the reduction, and too thin to repay packing.

constexpr int dot_lanes = 4;

template <int Rows>
STEMK_INLINE void dot_step(Vec (&sum)[Rows][dot_lanes], const float* a, Index a_row,
                           const float* const* b, Index step, bool partial, Mask mask) {
  STEMK_UNROLL
  for (int j = 0; j < dot_lanes; ++j) {
    const Vec right = load(b[j] + step, partial, mask);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r)
      sum[r][j] = fma(load(a + r * a_row + step, partial, mask), right, sum[r][j]);
  }
}

template <int Rows>
STEMK_INLINE void dot_tile(const Product& p, Index row, Index lane) {
  const float* a = p.a + row * p.a_row;
  const Index lanes = p.lanes - lane < dot_lanes ? p.lanes - lane : dot_lanes;
  const float* b[dot_lanes];
  STEMK_UNROLL
  for (int j = 0; j < dot_lanes; ++j) b[j] = p.b + (lane + (j < lanes ? j : 0)) * p.b_panel;

  for (Index step = 0; step < p.depth;) {
    const float beta = step == 0 ? p.beta : 1;
    const Index end = p.depth - step < depth_block * width ? p.depth : step + depth_block * width;
    Vec sum[Rows][dot_lanes] = {};
    for (; step + width <= end; step += width)
      dot_step(sum, a, p.a_row, b, step, false, first_lanes(width));
    if (step < end) dot_step(sum, a, p.a_row, b, step, true, first_lanes(end - step));
    step = end;
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      transpose_quads(sum[r]);
      float parts[width];
      store(parts, (sum[r][0] + sum[r][1]) + (sum[r][2] + sum[r][3]));
      STEMK_UNROLL
      for (int i = dot_lanes; i < width; ++i) parts[i % dot_lanes] += parts[i];
      float* c = p.c + (row + r) * p.c_row + lane;
      STEMK_UNROLL
      for (int j = 0; j < dot_lanes; ++j) {
        if (j < lanes) c[j] = beta == 0 ? p.alpha * parts[j] : p.alpha * parts[j] + beta * c[j];
      }
    }
  }
}

inline void dot(const Product& p) {
  for (Index lane = 0; lane < p.lanes; lane += dot_lanes) {
    Index row = 0;
    for (; row + 2 <= p.rows; row += 2) dot_tile<2>(p, row, lane);
    if (row < p.rows) dot_tile<1>(p, row, lane);
  }
}
