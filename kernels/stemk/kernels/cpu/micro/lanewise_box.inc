// Depthwise 3 by 3 taps with lanes along channels. They are too little work to hide a cache miss,
// so the channels of a small box of outputs are computed together, in the order of memory.

/// Where a box's inputs and outputs lie, in bytes from its corner. Padding lies in
/// `Lanewise::zeros`, and an output beyond the plane lies on the corner, which is written last.
struct BoxOffsets {
  std::uintptr_t from[5][2 * box_rows + 1];
  std::uintptr_t to[2][box_rows];
};

/// Two strips of sums: two columns of one vector, which may be `Masked`, or two vectors of one
/// column.
template <int Step, int Vectors, bool Masked>
struct Box {
  static constexpr int side = 3;
  static constexpr int rows = box_rows;
  static constexpr int columns = 2 / Vectors;
  static constexpr int input_rows = (rows - 1) * Step + side;
  static constexpr int input_columns = (columns - 1) * Step + side;
  static constexpr Index filter_size = Index{1 + side * side} * width;

  Vec sum[2][rows];

  STEMK_NOINLINE static void aim(const Lanewise& p, Index row, Index column, std::uintptr_t corner,
                                 BoxOffsets& offsets) {
    const Unpadded real = p.real;
    const std::uint64_t real_rows =
        bits_between(real.first_row - row * Step, real.end_row - row * Step, input_rows);
    const std::uintptr_t zeros = address_of(p.zeros) - corner;
    const Loop down = p.rows;
    const Loop across = p.columns;
    for (int c = 0; c < input_columns; ++c) {
      const Index at = column * Step + c;
      const std::uint64_t bits = at >= real.first_column && at < real.end_column ? real_rows : 0;
      STEMK_UNROLL
      for (int r = 0; r < input_rows; ++r) {
        const auto offset = 4 * static_cast<std::uintptr_t>(c * across.from + r * down.from);
        offsets.from[c][r] = (bits >> r & 1) != 0 ? offset : zeros;
      }
    }
    for (int c = 0; c < columns; ++c) {
      const Index real_outputs = column + c < across.size ? down.size - row : 0;
      STEMK_UNROLL
      for (int r = 0; r < rows; ++r)
        offsets.to[c][r] =
            r < real_outputs ? 4 * static_cast<std::uintptr_t>(c * across.to + r * down.to) : 0;
    }
  }

  static constexpr int column_of(int strip) { return strip % columns; }
  static constexpr Index vector_of(int strip) { return strip / columns; }
  static constexpr bool is_tap(int offset) { return offset >= 0 && offset < side; }

  /// Adds column `c` of the input to each sum that it reaches. Operands are pinned until their
  /// products are done, or else sums would move into their registers.
  STEMK_INLINE void add_column(int c, const BoxOffsets& offsets, std::uintptr_t input,
                               const float* filters, Span span) {
    Vec weight[2][side];
    STEMK_UNROLL
    for (int strip = 0; strip < 2; ++strip) {
      const int across = c - column_of(strip) * Step;
      if (!is_tap(across)) continue;
      STEMK_UNROLL
      for (int down = 0; down < side; ++down)
        weight[strip][down] = pinned(
            weight_at<true>(filters + vector_of(strip) * filter_size, 1 + down * side + across));
    }
    STEMK_UNROLL
    for (int i = 0; i < input_rows * Vectors; ++i) {
      const int r = i / Vectors;
      const Index v = i % Vectors;
      const float* const from = floats_at(input + offsets.from[c][r]) + v * width;
      const Vec value = pinned(Masked ? load(from, span) : load(from));
      STEMK_UNROLL
      for (int strip = 0; strip < 2; ++strip) {
        if (vector_of(strip) != v || !is_tap(c - column_of(strip) * Step)) continue;
        STEMK_UNROLL
        for (int row = 0; row < rows; ++row) {
          if (const int down = r - row * Step; is_tap(down))
            sum[strip][row] = pinned(fma(value, weight[strip][down], sum[strip][row]));
        }
      }
      pinned(value);
    }
  }

  /// Prefetches as much of each new column of input as one `compute` reads, but in the order of
  /// memory. Returns where to go on.
  STEMK_INLINE static const float* prefetch(const float* next, Index column_pitch) {
    constexpr Index floats = Index{rows} * Step * Vectors * width;
    STEMK_UNROLL
    for (int c = 0; c < columns * Step; ++c) {
      STEMK_UNROLL
      for (Index i = 0; i < floats; i += line_floats) STEMK_PREFETCH(next, c * column_pitch + i, 2);
    }
    return moved(next, floats);
  }

  STEMK_INLINE void compute(const BoxOffsets& offsets, std::uintptr_t input, const float* filters,
                            std::uintptr_t output, Index lanes) {
    STEMK_UNROLL
    for (int i = 0; i < 2 * rows; ++i)
      sum[i % 2][i / 2] = pinned(weight_at<true>(filters + vector_of(i % 2) * filter_size, 0));
    STEMK_UNROLL
    for (int c = 0; c < input_columns; ++c)
      add_column(c, offsets, input, filters, lanes_of((1U << lanes) - 1));
    STEMK_UNROLL
    for (int i = 2 * rows - 1; i >= 0; --i) {
      float* const to = floats_at(output + offsets.to[column_of(i % 2)][i / 2]);
      store(to + vector_of(i % 2) * width, sum[i % 2][i / 2], Masked, first_lanes(lanes));
    }
  }
};

template <int Step, int Vectors, bool Masked>
STEMK_NOINLINE void cover_with_boxes(const Lanewise& wanted) {
  using Sums = Box<Step, Vectors, Masked>;
  constexpr Index lanes = Index{Vectors} * width;
  const Lanewise p = wanted;  // A local copy, which the stores cannot alias.
  BoxOffsets offsets;
  bool was_inner = false;  // All inner boxes have the same offsets.
  for (Index column = 0; column < p.columns.size; column += Sums::columns) {
    const bool has_inner = column * Step >= p.real.first_column &&
                           column * Step + Sums::input_columns <= p.real.end_column;
    for (Index row = 0; row < p.rows.size; row += Sums::rows) {
      std::uintptr_t input =
          address_of(moved(p.input, (column * p.columns.from + row * p.rows.from) * Step));
      std::uintptr_t output = address_of(p.output + column * p.columns.to + row * p.rows.to);
      const bool is_inner = has_inner && row * Step >= p.real.first_row &&
                            row * Step + Sums::input_rows <= p.real.end_row;
      if (!(std::exchange(was_inner, is_inner) && is_inner))
        Sums::aim(wanted, row, column, input, offsets);
      const float* filters = p.filters;
      const float* next = moved(
          floats_at(input), Sums::rows * Step * p.rows.from + (Sums::side - Step) * p.columns.from);
      for (Index left = p.channels.size; left > 0; left -= lanes) {
        const BoxOffsets* table = &offsets;  // Hidden, so that it is not copied for each box.
        STEMK_OPAQUE(table);
        STEMK_OPAQUE(input);
        STEMK_OPAQUE(output);
        if (p.prefetches) next = Sums::prefetch(next, p.columns.from);
        Sums sums;
        sums.compute(*table, input, filters, output, Masked ? clamped(left, width) : width);
        input += 4 * lanes;
        output += 4 * lanes;
        filters += Vectors * Sums::filter_size;
      }
    }
  }
}

template <int Step>
STEMK_INLINE void lanewise_boxes(const Lanewise& p) {
  if constexpr (width < line_floats) {
    // Two vectors use more of a cache line at once. That is better than two columns where those
    // share few inputs, where rows lie in the same cache set, or where there is only one.
    const bool is_crowded = p.rows.from % 1024 == 0;
    if ((Step == 2 || is_crowded || p.columns.size == 1) &&
        p.channels.size % (Index{2} * width) == 0)
      return cover_with_boxes<Step, 2, false>(p);
    if (p.channels.size % width == 0) return cover_with_boxes<Step, 1, false>(p);
  }
  cover_with_boxes<Step, 1, true>(p);
}
