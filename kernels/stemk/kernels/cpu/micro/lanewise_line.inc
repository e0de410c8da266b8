// Depthwise taps along one line, with lanes along its columns. Each run has one tap.

/// `Vectors` vectors of one channel from `column` on. One vector is masked, and has `lanes` lanes.
template <int Vectors>
STEMK_INLINE void line_sums(const Lanewise& p, Index channel, Index column, Index lanes) {
  const float* const filter = p.filters + channel * p.filter_size;
  const float* const input = moved(p.input, channel * p.channels.from + column);
  Vec sum[Vectors];
  STEMK_UNROLL
  for (Vec& total : sum) total = splat(filter[0]);
  for (const TapRun* run = p.runs; run != p.runs_end; ++run) {
    const Vec weight = splat(filter[run->weights]);
    const float* const from = moved(input, run->input);
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec value =
          Vectors == 1 ? load(from, lanes_of(run->lane_bits)) : load(from + Index{v} * width);
      sum[v] = fma(value, weight, sum[v]);
    }
  }
  float* const output = p.output + channel * p.channels.to + column;
  STEMK_UNROLL
  for (int v = 0; v < Vectors; ++v)
    store(output + Index{v} * width, sum[v], Vectors == 1, first_lanes(lanes));
}

/// Columns that meet no padding, at least `Vectors` vectors of them.
template <int Vectors>
STEMK_INLINE void line_middle(const Lanewise& p, Index first, Index count) {
  constexpr Index lanes = Index{Vectors} * width;
  for (Index channel = 0; channel < p.channels.size; ++channel) {
    for (Index column = 0; column < count; column += lanes)
      line_sums<Vectors>(p, channel, first + overlapped(column, lanes, count), width);
  }
}

STEMK_NOINLINE inline void lanewise_line(const Lanewise& wanted) {
  const Lanewise p = wanted;  // A local copy, which the stores cannot alias.
  Index first = 0;
  Index end = p.columns.size;
  for (const TapRun* run = p.runs; run != p.runs_end; ++run) {
    first = first > run->real.first_column ? first : run->real.first_column;
    end = end < run->real.end_column ? end : run->real.end_column;
  }
  first = round_up(first, width);
  const Index rest = p.columns.size - round_up(p.columns.size - end, width);
  const Index middle = rest - first >= Index{line_vectors} * width ? rest - first : 0;
  if (middle >= Index{24} * width) {
    line_middle<2 * line_vectors>(p, first, middle);
  } else {
    line_middle<line_vectors>(p, first, middle);
  }
  // At the ends, the inner loop is over channels, since they all have the same padding.
  for (Index column = first == 0 ? middle : 0; column < p.columns.size;) {
    const Index lanes = clamped(p.columns.size - column, width);
    for (TapRun* run = p.runs; run != p.runs_end; ++run) run->lane_bits = real_lanes(*run, column);
    for (Index channel = 0; channel < p.channels.size; ++channel)
      line_sums<1>(p, channel, column, lanes);
    column += width + (column + width == first ? middle : 0);
  }
}
