// Depthwise convolution with any taps, where each lane has its own input. A strip of sums stays in
// registers while the weights pass. Padding is never copied: rows of it are skipped, and columns of
// it are masked.
//
// `Channels` means that lanes hold channels, and not columns.

STEMK_INLINE Index clamped(Index value, Index most) {
  return value < 0 ? 0 : value < most ? value : most;
}

/// The bits from `first` up to `end`, of the lowest `count`.
STEMK_INLINE std::uint64_t bits_between(Index first, Index end, Index count) {
  constexpr std::uint64_t all_bits = ~std::uint64_t{0};
  return all_bits << clamped(first, count) & ~(all_bits << clamped(end, count));
}

/// A bit for each lane from `column` on where a run meets no padding.
STEMK_INLINE unsigned real_lanes(const TapRun& run, Index column) {
  return static_cast<unsigned>(
      bits_between(run.real.first_column - column, run.real.end_column - column, width));
}

/// Entry `i` of a filter, where the bias is entry 0.
template <bool Channels>
STEMK_INLINE Vec weight_at(const float* filter, Index i) {
  return Channels ? load(filter + i * width) : splat(filter[i]);
}

/// A strip of sums. If it is one vector wide, that may be partly filled.
template <bool Channels, int Vectors>
struct RunSums {
  static constexpr bool masked = Vectors == 1;
  static constexpr int rows = masked ? lanewise_rows : lanewise_rows / 2;

  Vec sum[rows][Vectors];

  /// Adds a run's taps. Each input is loaded once, for all the rows that it reaches.
  template <int Taps = longest_run>
  STEMK_INLINE void slide(const Lanewise& p, const TapRun& run, Span lanes, const float* input,
                          const float* filter) {
    if constexpr (Taps > 1) {
      if (run.taps < Taps) return slide<Taps - 1>(p, run, lanes, input, filter);
    }
    Vec weight[Vectors * Taps];
    STEMK_UNROLL
    for (int i = 0; i < Vectors * Taps; ++i)
      weight[i] = weight_at<Channels>(filter, i / Taps * p.filter_size + run.weights + i % Taps);
    const unsigned real_rows = run.row_bits;
    STEMK_UNROLL
    for (int i = 0; i < rows + Taps - 1; ++i, input += p.rows.from) {
      STEMK_OPAQUE(input);
      if ((real_rows >> i & 1) == 0) [[unlikely]]
        continue;
      if (Channels && masked) STEMK_PREFETCH(input, line_floats, 3);
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec value = pinned(masked ? load(input, lanes) : load(input + Index{v} * width));
        STEMK_UNROLL
        for (int tap = 0; tap < Taps; ++tap) {
          if (i >= tap && i - tap < rows)
            sum[i - tap][v] = pinned(fma(value, weight[v * Taps + tap], sum[i - tap][v]));
        }
      }
    }
  }

  /// `height` rows, with `lanes` lanes in each vector.
  STEMK_INLINE void compute(const Lanewise& p, const float* input, const float* filter,
                            float* output, Index height, Index lanes) {
    STEMK_UNROLL
    for (int i = 0; i < rows * Vectors; ++i)
      sum[i / Vectors][i % Vectors] = weight_at<Channels>(filter, i % Vectors * p.filter_size);
    for (const TapRun* run = p.runs; run != p.runs_end; ++run) {
      slide(p, *run, pinned(lanes_of(Channels ? (1U << lanes) - 1 : run->lane_bits)),
            input + run->input, filter);
    }
    const Mask mask = first_lanes(lanes);
    STEMK_UNROLL
    for (int r = 0; r < rows; ++r, output += p.rows.to) {
      if (r == height) break;
      STEMK_OPAQUE(output);
      if (masked) STEMK_PREFETCH(output, line_floats, 3);
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) store(output + Index{v} * width, sum[r][v], masked, mask);
    }
  }
};

/// The inner loop is over channels, since they all have the same padding.
template <bool Channels, int Vectors>
STEMK_NOINLINE void cover_with_strips(const Lanewise& wanted) {
  const Lanewise p = wanted;  // A local copy, which the stores cannot alias.
  const Index lanes = Channels ? p.channels.size : p.columns.size;
  RunSums<Channels, Vectors> strip;
  const Index most = even_piece(p.rows.size, RunSums<Channels, Vectors>::rows);
  for (Index row = 0; row < p.rows.size; row += most) {
    const Index height = clamped(p.rows.size - row, most);
    for (TapRun* run = p.runs; run != p.runs_end; ++run) {
      run->row_bits = static_cast<unsigned>(
          bits_between(run->real.first_row - row, run->real.end_row - row, height + run->taps - 1));
    }
    for (Index lane = 0; lane < lanes; lane += Index{Vectors} * width) {
      for (TapRun* run = p.runs; !Channels && run != p.runs_end; ++run)
        run->lane_bits = real_lanes(*run, lane);
      const float* input = p.input + row * p.rows.from + lane;
      float* output = p.output + row * p.rows.to + lane;
      const float* filter = p.filters + (Channels ? lane * p.filter_size : 0);
      for (Index left = Channels ? 1 : p.channels.size;; filter += p.filter_size) {
        strip.compute(p, input, filter, output, height, clamped(lanes - lane, width));
        if (--left == 0) break;
        input += p.channels.from;
        output += p.channels.to;
      }
    }
  }
}

template <bool Channels>
STEMK_INLINE void lanewise_strips(const Lanewise& p) {
  // Rows of channels often lie a power of two apart, and so evict each other from the first cache
  // level. A strip therefore uses as much of each cache line as its registers allow.
  constexpr int vectors = !Channels ? 1 : registers == 32 ? line_floats / width : 2;
  if (p.channels.size % (Index{vectors} * width) == 0)
    return cover_with_strips<Channels, vectors>(p);
  cover_with_strips<Channels, 1>(p);
}
