// Depthwise convolution with a small square of taps, whose weights stay in registers while the rows
// of input pass. Other taps go to lanewise.inc and lanewise_box.inc.

// Squares are not worth their compile time for a few narrow registers.
constexpr int largest_side = registers * width > 64 ? 7 : 1;

/// A square of taps that moves down the rows, for one vector of lanes.
template <bool Channels, int Side, int Step>
struct Square {
  static constexpr bool splits = !Channels && Step == 2;  // Lanes take every other float.
  static constexpr int open_rows = (Side + Step - 1) / Step;
  static constexpr int spare = registers - open_rows - (splits ? 5 : 2);
  static constexpr int held = Side * Side < spare ? Side * Side : spare;

  Vec sum[open_rows];  // Of the rows of output that the square has reached.
  Vec weight[held];    // As many as fit. The others are loaded for each row.
  Span span[Side + 1];
  Index offset[Side];  // Where lanes hold channels.

  /// `real` has a bit for each column that is not padding.
  STEMK_INLINE void mask(std::uint64_t real, unsigned lanes) {
    STEMK_UNROLL
    for (int c = 0; c < Side + splits; ++c) {
      const auto bits = static_cast<unsigned>(real >> (splits ? c / 2 * 2 + c % 2 * width : c));
      span[c] = pinned(lanes_of(Channels ? (bits & 1) * lanes : bits));
    }
  }

  /// Adds a row of input to each sum that it reaches. For the first of them, it is row `tap`.
  STEMK_INLINE void add(int tap, const float* input, const float* filter) {
    STEMK_UNROLL
    for (int c = 0; c < Side; ++c) {
      Vec value;
      if constexpr (splits) {
        const Vec low = load(input + (c & ~1), span[c / 2 * 2]);
        const Vec high = load(input + (c & ~1) + width, span[c | 1]);
        value = c % 2 == 0 ? evens(low, high) : odds(low, high);
      } else {
        value = load(input + (Channels ? offset[c] : c), span[c]);
      }
      STEMK_UNROLL
      for (int i = 0; i < open_rows; ++i) {
        const int w = (tap - i * Step) * Side + c;
        if (w < 0) continue;
        sum[i] =
            pinned(fma(value, w < held ? weight[w] : weight_at<Channels>(filter, 1 + w), sum[i]));
      }
    }
  }
};

/// The inner loop is over channels, since they all have the same padding.
template <bool Channels, int Side, int Step>
STEMK_NOINLINE void lanewise_square(const Lanewise& p) {
  using Taps = Square<Channels, Side, Step>;
  const Loop rows = p.rows;
  const auto real_rows = static_cast<std::uint64_t>(p.real.end_row - p.real.first_row);
  // Planes are walked column by column, which hardware does not prefetch well. So the next call's
  // are fetched here, in the order of memory.
  const float* next_input = p.input + p.channels.size * p.channels.from;
  const float* next_output = p.output + p.channels.size * p.channels.to;
  for (Index column = 0; column < p.columns.size; column += Channels ? 1 : width) {
    const std::uint64_t real =
        bits_between(p.real.first_column - column * Step, p.real.end_column - column * Step, 63);
    Taps taps;
    taps.mask(real, (1U << width) - 1);
    // A masked load is slow where no page is mapped, so padding borrows the middle column.
    STEMK_UNROLL
    for (int c = 0; c < Side; ++c)
      taps.offset[c] = ((real >> c & 1) != 0 ? c : Side / 2) * p.columns.from;
    Index lanes = Channels ? width : clamped(p.columns.size - column, width);
    for (Index channel = 0; channel < p.channels.size; channel += Channels ? width : 1) {
      if (Channels && p.channels.size - channel < width) {
        lanes = p.channels.size - channel;
        taps.mask(real, (1U << lanes) - 1);
      }
      const float* filter = p.filters + channel * (1 + Side * Side);
      const Vec bias = weight_at<Channels>(filter, 0);
      STEMK_UNROLL
      for (int i = 0; i < Taps::held; ++i) taps.weight[i] = weight_at<Channels>(filter, 1 + i);
      STEMK_UNROLL
      for (Vec& sum : taps.sum) sum = bias;

      // The square starts above the first row of output, and those sums are dropped.
      constexpr Index first = Side - Taps::open_rows * Step;
      const float* input =
          p.input + column * Step * p.columns.from + channel * p.channels.from + first * rows.from;
      float* output = p.output + column * p.columns.to + channel * p.channels.to;
      const Mask stored = first_lanes(lanes);
      auto input_row = static_cast<std::uint64_t>(first - p.real.first_row);
      for (Index row = 1 - Taps::open_rows; row < rows.size; ++row) {
        STEMK_UNROLL
        for (int tap = Side - Step; tap < Side; ++tap, input += rows.from) {
          STEMK_OPAQUE(input);
          if (input_row++ < real_rows) [[likely]]
            taps.add(tap, input, filter);
        }
        if (row >= 0) [[likely]] {
          if constexpr (!Channels) {
            STEMK_UNROLL
            for (int i = 0; i < Step * Step * width; i += line_floats)
              STEMK_PREFETCH(next_input, i, 3);
            STEMK_PREFETCH(next_output, 0, 3);
            next_input += lanes * Step * Step;
            next_output += lanes;
          }
          store(output, taps.sum[0], stored);
          output += rows.to;
        }
        STEMK_UNROLL
        for (int i = 0; i < Taps::open_rows; ++i)
          taps.sum[i] = i + 1 < Taps::open_rows ? taps.sum[i + 1] : bias;
      }
    }
  }
}

template <bool Channels, int Side = largest_side>
STEMK_INLINE void lanewise(const Lanewise& p) {
  if constexpr (Side == 1) {
    lanewise_strips<Channels>(p);
  } else if constexpr (Channels && Side == 3) {
    if (p.side != Side) return lanewise_strips<Channels>(p);
    p.step == 1 ? lanewise_boxes<1>(p) : lanewise_boxes<2>(p);
  } else if (p.side == Side) {
    p.step == 1 ? lanewise_square<Channels, Side, 1>(p) : lanewise_square<Channels, Side, 2>(p);
  } else {
    lanewise<Channels, Side - 2>(p);
  }
}

inline void multiply_lanewise(const Lanewise& p) {
  if (p.is_line) return lanewise_line(p);
  p.lanes_are_channels ? lanewise<true>(p) : lanewise<false>(p);
}
