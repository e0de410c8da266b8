// The loops that cover a rectangle of a product with register tiles, and the table of their shapes.

/// As `micro_kernel`, for whole tiles of a product with one tap. Its state stays in registers,
/// which counts where sums are short, or where their operands push that state out of the cache.
template <class Kind, int Rows, int Vectors>
STEMK_NOINLINE void lean_kernel(const KernelProduct& p, const Rectangle& area,
                                const Operands& operands, PrefetchQueue* queue) {
  using Tile = RegisterTile<WholeFp32, Rows, Vectors>;
  Tile tile;
  tile.last = Tile::lanes - width;
  const Operands x = operands;  // Local copies, which the stores cannot alias.
  const Rectangle bounds = area;
  const Index a_step = p.a_step;
  const Index b_step = p.b_step;
  const Index b_ahead = p.b_ahead;
  const Index c_row = p.c_row;
  const Index depth = p.depth;
  for (Index row = bounds.row; row < bounds.end_row; row += Rows) {
    const float* a[Rows];
    find_rows(a, x.a + p.taps->a, row, p.a_row, x.a_rows);
    const float* panel = x.b + p.taps->b + bounds.b_first;
    for (Index lane = bounds.lane; lane < bounds.end_lane; lane += Tile::lanes) {
      if (queue != nullptr) [[unlikely]]
        prefetch_for(*queue, depth);
      tile.start(x, row, lane);
      const float* b = std::exchange(panel, moved(panel, bounds.b_tile));
      Offset in_a = 0;
      if constexpr (Kind::unrolls) {
        Kind::take_steps(tile.sum, a, in_a, b, b_step, b_ahead, depth);
      } else {
        for (Index left = depth; left != 0; --left, b += b_step) {
          tile.take_step(a, in_a, b);
          in_a += static_cast<Offset>(a_step);
          STEMK_OPAQUE(in_a);
        }
      }
      if (x.addend != nullptr) [[unlikely]]
        tile.add(p, operands, row, lane);
      float* c = x.c + row * c_row + lane;
      // On a Zen 3, a run of stores holds up the next tile, unless arithmetic lies between them.
      const Vec nothing = pinned(splat(-0.0F));
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r, c += c_row) {
        STEMK_OPAQUE(c);
        STEMK_UNROLL
        for (int v = 0; v < Vectors; ++v)
          store(c + tile.lane(v),
                Kind::unrolls ? pinned(tile.sum[r][v] + nothing) : tile.sum[r][v]);
      }
    }
  }
}

/// Covers a rectangle with register tiles, strip by strip.
template <class Kind, int Rows, int Vectors>
STEMK_NOINLINE void micro_kernel(const KernelProduct& p, const Rectangle& area, const Operands& x,
                                 PrefetchQueue* queue) {
  using Tile = RegisterTile<Kind, Rows, Vectors>;
  Tile tile;
  if constexpr (Tile::parts == 1) tile.mask = first_lanes(Tile::lanes == 1 ? 1 : area.tile_lanes);
  tile.last = (Kind::unrolls ? Tile::lanes : area.tile_lanes) - width;
  if constexpr (Tile::wide) tile.b_panel = p.panel > 0 ? p.b_panel : Index{panel_vectors} * width;
  KernelState at;
  at.product = &p;
  at.area = &area;
  at.operands = &x;
  at.queue = queue;
  Index row = area.row;
  do {
    at.row = row;
    const Rectangle* bounds = at.area;
    const float* b = at.operands->b;
    Index advance = bounds->b_first;
    Index lane = bounds->lane;
    do {
      at.lane = lane;
      at.b = b + advance;
      tile.begin(at);
      row = at.row;
      lane = at.lane;
      tile.finish(*at.product, *at.operands, row, lane);
      bounds = at.area;
      b = at.b;
      advance = bounds->b_tile;
    } while ((lane += Tile::lanes) < bounds->end_lane);
  } while ((row += Rows) < at.area->end_row);
}

template <TileLoop Loop, int Rows, int AStep = 0, int BStep = 0, int Vectors = panel_vectors>
constexpr MicroKernel variant_kernel() {
  using Kind = std::conditional_t<Loop == TileLoop::Short, Fp32, Unrolled<AStep, BStep>>;
  MicroKernel kernel{nullptr, Format::Fp32, Rows, Vectors, Loop, AStep, BStep};
  if constexpr (Loop == TileLoop::Unrolled) {
    kernel.run = micro_kernel<Kind, Rows, Vectors>;
  } else {
    kernel.run = lean_kernel<Kind, Rows, Vectors>;
  }
  return kernel;
}

constexpr bool unrolls = registers == 16 && Index{panel_vectors} * width == line_floats;

/// Adds the special cases of a tile of the usual width, for the heights that do most of the work.
/// A step of `lanes` is that of a packed `b`, and one of `panel_rows` that of a packed `a`.
template <int Rows>
STEMK_INLINE void add_variants(KernelTable& table) {
  constexpr int lanes = panel_vectors * width;
  if constexpr (Rows >= 4 && Rows <= panel_rows && Rows % 2 == 0)
    table.add(variant_kernel<TileLoop::Short, Rows>());
  if constexpr (unrolls && Rows == panel_rows)
    table.add(variant_kernel<TileLoop::Lean, Rows, panel_rows>());
  if constexpr (unrolls && Rows >= 4) table.add(variant_kernel<TileLoop::Lean, Rows, 1, lanes>());
  if constexpr (unrolls && Rows >= 4)
    table.add(variant_kernel<TileLoop::Unrolled, Rows, 1, lanes>());
  if constexpr (unrolls && Rows == panel_rows) {
    table.add(variant_kernel<TileLoop::Unrolled, Rows, 1>());
    table.add(variant_kernel<TileLoop::Unrolled, Rows, panel_rows>());
  }
}

/// Adds the tiles of this width that have `Fewest` to `Rows` rows.
template <class Kind, int Vectors, int Rows, int Fewest = 1>
STEMK_INLINE void add_tiles(KernelTable& table) {
  table.add({micro_kernel<Kind, Rows, Vectors>, Kind::format, Rows, Vectors});
  if constexpr (Kind::format == Format::Fp32 && Vectors == panel_vectors) add_variants<Rows>(table);
  if constexpr (Kind::format == Format::Fp32 && Vectors == 1 && Rows == most_tile_rows) {
    table.add(variant_kernel<TileLoop::Short, Rows, 0, 0, 1>());
    if constexpr (unrolls) table.add(variant_kernel<TileLoop::Unrolled, Rows, 1, width, 1>());
  }
  if constexpr (Rows > Fewest) add_tiles<Kind, Vectors, Rows - 1, Fewest>(table);
}

inline KernelTable micro_kernels() {
  KernelTable table;
  add_tiles<Fp32, 1, width >= 8 || registers == 32 ? 8 : 4>(table);
  add_tiles<Fp32, panel_vectors, panel_rows>(table);
  if constexpr (registers == 32) {
    add_tiles<Fp32, 2, 8>(table);
    // Four steps of eight rows would leave no register for `b`.
    add_tiles<Fp32, 3, MultipliesByLane<Vec> ? 6 : 8>(table);
  } else if constexpr (width >= 8 || is_wasm) {
    // WebAssembly may have no fused multiply-add, and then a product needs a register too.
    add_tiles<Fp32, 3, width >= 8 ? 4 : 3>(table);
  }
  // One or two rows need wider tiles to have enough independent sums.
  add_tiles<Fp32, 8, registers == 32 ? 2 : 1>(table);
  if constexpr (registers < 32) add_tiles<Fp32, 4, 2>(table);
  add_tiles<Fp32Vectors, 1, 8, 8>(table);
  add_tiles<Fp32Vectors, 1, 1>(table);
  add_tiles<Fp32Vectors, dot_panel(width), 1>(table);
  if constexpr (width == 16) {
    add_tiles<Fp32Pairs, 1, 8, 8>(table);
    add_tiles<Fp32Pairs, 1, 1>(table);
    add_tiles<Fp32Pairs, 2, 8, 8>(table);
    add_tiles<Fp32Pairs, 2, 1>(table);
  }
  return table;
}
