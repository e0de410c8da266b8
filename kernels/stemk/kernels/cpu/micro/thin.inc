// The kernel of a `ThinSum`: register tiles of a few channels by two vectors of frames.

constexpr int tallest_thin_tile = registers == 32 ? 8 : 6;

template <int Rows>
STEMK_INLINE void thin_tile(const ThinSum& s, Index row, Index frame) {
  const Index outputs = s.output.count;
  const float* weights = s.weights + row;
  Vec2 sum[Rows];
  STEMK_UNROLL
  for (int r = 0; r < Rows; ++r) sum[r] = both(weights[r]);
  const Channels* source = s.taps;
  for (; source != s.terms; ++source) {
    const float* input = *source->base + source->offset + frame;
    const Index pitch = source->pitch;
    Index left = source->count;
    do {
      weights += outputs;
      const Vec2 x = load_vec2(input);
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) sum[r] = fma(both(weights[r]), x, sum[r]);
      input += pitch;
    } while (--left != 0);
  }
  for (; source != s.end; ++source) {
    const float* term = *source->base + source->offset + frame + row * source->pitch;
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, term += source->pitch) sum[r] = sum[r] + load_vec2(term);
  }
  const Index pitch = s.output.pitch;
  const Index count = s.frames - frame;
  float* output = *s.output.base + s.output.offset + frame + row * pitch;
  if (count >= Index{2} * width) [[likely]] {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, output += pitch) store_vec2(output, sum[r]);
  } else {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, output += pitch) store_vec2(output, sum[r], count);
  }
}

/// For output channels that tiles of `Rows` rows, and of one fewer, cover exactly. The output lies
/// apart from all that it reads.
template <int Rows>
STEMK_NOINLINE void sum_thin(const ThinSum& s) {
  const Index rows = s.output.count;
  const Index in_tall_tiles = rows - (round_up(rows, Rows) - rows) * (Rows - 1);
  for (Index frame = 0; frame < s.frames; frame += Index{2} * width) {
    Index row = 0;
    for (; row < in_tall_tiles; row += Rows) thin_tile<Rows>(s, row, frame);
    // A few rows are one tile.
    if constexpr (2 * Rows > tallest_thin_tile) {
      for (; row < rows; row += Rows - 1) thin_tile<Rows - 1>(s, row, frame);
    }
  }
  if (s.activation == Activation::Kind::None) return;
  float* const output = *s.output.base + s.output.offset;
  activation_kernel(s.activation)({.extent = {s.output.count, s.frames},
                                   .a = {output, s.output.pitch},
                                   .to = {output, s.output.pitch},
                                   .first = s.first,
                                   .second = s.second});
}

template <int Rows>
ThinKernel thin_kernel_of(Index rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return thin_kernel_of<Rows - 1>(rows);
  }
  return sum_thin<Rows>;
}

inline ThinKernel thin_kernel(Index outputs) {
  return thin_kernel_of<tallest_thin_tile>(even_piece(outputs, tallest_thin_tile));
}
