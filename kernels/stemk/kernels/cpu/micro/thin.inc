// The kernel of a `ThinSum`: register tiles of a few channels by two or three vectors of frames.

constexpr int tallest_thin_tile = registers == 32 ? 8 : 6;

/// Only a tile of two vectors may reach beyond the frames.
template <int Rows, int Vectors = 2>
STEMK_INLINE void thin_tile(const ThinSum& s, Index row, Index frame) {
  const Index outputs = s.output.count;
  const float* weights = s.weights + row;
  Vec sum[Rows][Vectors];
  STEMK_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    sum[i / Vectors][i % Vectors] = splat(weights[i / Vectors]);
  const Channels* source = s.taps;
  for (; source != s.terms; ++source) {
    const float* input = *source->base + source->offset + frame;
    const Index pitch = source->pitch;
    Index left = source->count;
    do {
      weights += outputs;
      Vec x[Vectors];
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) x[v] = load(input + Index{v} * width);
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        STEMK_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] = fma(splat(weights[r]), x[v], sum[r][v]);
      }
      input += pitch;
    } while (--left != 0);
  }
  for (; source != s.end; ++source) {
    const float* term = *source->base + source->offset + frame + row * source->pitch;
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, term += source->pitch) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = sum[r][v] + load(term + Index{v} * width);
    }
  }
  const Index pitch = s.output.pitch;
  const Index count = s.frames - frame;
  float* output = *s.output.base + s.output.offset + frame + row * pitch;
  if (Vectors > 2 || count >= Index{2} * width) [[likely]] {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, output += pitch) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) store(output + Index{v} * width, sum[r][v]);
    }
  } else {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r, output += pitch)
      store_vec2(output, {sum[r][0], sum[r][1]}, count);
  }
}

/// For output channels that tiles of `Rows` rows, and of one fewer, cover exactly. The output lies
/// apart from all that it reads.
template <int Rows>
STEMK_NOINLINE void sum_thin(const ThinSum& s) {
  const Index rows = s.output.count;
  const Index in_tall_tiles = rows - (round_up(rows, Rows) - rows) * (Rows - 1);
  Index frame = 0;
  if constexpr (Rows == 4 && registers == 16) {
    // Eight sums barely hide their latency. Wider tiles come in pairs, and leave whole narrow ones.
    constexpr Index wide = Index{3} * width;
    const Index end = rows == in_tall_tiles ? s.frames / (2 * wide) * (2 * wide) : 0;
    for (; frame < end; frame += wide) {
      for (Index row = 0; row < rows; row += Rows) thin_tile<Rows, 3>(s, row, frame);
    }
  }
  for (; frame < s.frames; frame += Index{2} * width) {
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
