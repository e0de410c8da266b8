// Register tiles whose weights are 16-bit floats. They serve layers that wait for memory, so one
// tile takes either type, with a branch in each step.

template <bool IsFp16, class Tile, int Rows>
STEMK_INLINE void take_half_step(Tile& tile, const float* const (&a)[Rows], Index in_a,
                                 const float* b) {
  const auto* const bytes = reinterpret_cast<const char*>(b);
  STEMK_UNROLL
  for (int v = 0; v < Tile::parts; ++v) {
    const char* const lanes = bytes + (Tile::wide ? 4 * tile.in_b(v) : 2 * tile.lane(v));
    const Vec right = IsFp16 ? load_fp16(lanes) : load_bf16(lanes);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) tile.sum[r][v] = fma(splat(a[r][in_a]), right, tile.sum[r][v]);
  }
}

inline void add_halves(KernelTable& table) {
  using Halves = FormatIs<Format::Fp16>;
  const MicroKernel* first = table.end();
  // Only narrow panels are read several at a time.
  if constexpr (Index{panel_vectors} * width <= line_floats) add_tiles<Halves, 8, 1>(table);
  if constexpr (panel_vectors == 2) add_tiles<Halves, 4, 2>(table);
  add_tiles<Halves, panel_vectors, 4>(table);
  add_tiles<Halves, 1, 1>(table);
  for (const MicroKernel* const end = table.end(); first != end; ++first)
    table.add({first->run, Format::Bf16, first->rows, first->vectors});
}
