// The reduction of a register tile whose operands are blocks of integers.

/// The exact sums of one block.
template <class Kind, int Rows, int Vectors>
struct IntegerSums {
  using Tile = RegisterTile<Kind, Rows, Vectors>;
  using RowPointers = const float* const[Rows];
  static constexpr IntegerKind::Steps steps = Kind::kind.steps;
  static constexpr Index round = Kind::kind.round;
  static constexpr Index panel = Index{Kind::kind.vectors} * width;
  static constexpr Index prefetch_lead = 8 * panel;

  Ints sum[Rows][Vectors];

  STEMK_INLINE static Ints left(const float* word) { return as_words(splat(*word)); }
  STEMK_INLINE static void load_right(const Tile& tile, const float* b, Ints (&right)[Vectors]) {
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (v % (line_floats / width) == 0) STEMK_PREFETCH(b, prefetch_lead + Index{v} * width, 3);
      right[v] = as_words(load(b + tile.lane(v)));
    }
  }

  STEMK_INLINE void start(const Tile& tile, RowPointers& a, Index in_a, const float* b) {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sum[r][v] = left(a[r] + in_a + BlockHeader::start) +
                    as_words(load(b + BlockHeader::start * panel + tile.lane(v)));
      }
    }
  }

  STEMK_INLINE void take_step(const Tile& tile, RowPointers& a, Index in_a, const float* b) {
    Ints right[Vectors];
    load_right(tile, b, right);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Ints word = left(a[r] + in_a);
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = Kind::step(word, right[v], sum[r][v]);
    }
  }

  STEMK_INLINE void take_two_steps(const Tile& tile, RowPointers& a, Index in_a, const float* b) {
    Ints right[2][Vectors];
    load_right(tile, b, right[0]);
    load_right(tile, b + panel, right[1]);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Ints words[2] = {left(a[r] + in_a), left(a[r] + in_a + 1)};
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sum[r][v] = Kind::two_steps(words[0], words[1], right[0][v], right[1][v], sum[r][v]);
    }
  }

  /// Takes the steps from `in_a` to `end`.
  STEMK_INLINE void take_steps(const Tile& tile, RowPointers& a, Index in_a, Index end,
                               const float* b) {
    if constexpr (steps == IntegerKind::ByLane) {
      do {
        Vec words[Rows];
        STEMK_UNROLL
        for (int r = 0; r < Rows; ++r) words[r] = load(a[r] + in_a);
        take_four_steps(tile, sum, words, b, panel, prefetch_lead);
        in_a += 4;
        STEMK_OPAQUE(in_a);
      } while (in_a != end);
    } else if constexpr (steps != IntegerKind::Single) {
      do {
        take_two_steps(tile, a, in_a, b);
        if constexpr (round == 3) take_step(tile, a, in_a + 2, b + 2 * panel);
        in_a += round;
        b += round * panel;
        STEMK_OPAQUE(in_a);
      } while (in_a <= end - round);
    }
    if constexpr (steps == IntegerKind::Single || round == 3) {
      if (round == 3 && in_a == end) return;
      do {
        take_step(tile, a, in_a, b);
        ++in_a;
        b += panel;
        STEMK_OPAQUE(in_a);
      } while (in_a != end);
    }
  }

  /// Adds the products of the values that the integers stand for.
  STEMK_INLINE void add_to(Tile& tile, RowPointers& a, Index in_a, const float* b) const {
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec scales = load(b + BlockHeader::scale * panel + tile.lane(v));
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        // In this order, no factor overflows or vanishes unless the result does.
        tile.sum[r][v] = fma(pinned(to_floats(sum[r][v]) * scales),
                             splat(a[r][in_a + BlockHeader::scale]), tile.sum[r][v]);
      }
    }
  }
};

template <class Kind, int Rows, int Vectors>
STEMK_INLINE void reduce_blocks(RegisterTile<Kind, Rows, Vectors>& tile, KernelState& at,
                                const float* const (&a)[Rows]) {
  using Sums = IntegerSums<Kind, Rows, Vectors>;
  for (const Tap* tap = at.product->taps; tap != at.product->taps_end; tap = at.tap + 1) {
    at.tap = tap;
    if (PrefetchQueue* queue = at.queue; queue != nullptr) prefetch_for(*queue, at.product->depth);
    Index in_a = at.tap->a;
    const float* b = at.b + at.tap->b;
    for (Index left = at.product->depth; left > 0;) {
      const Index words = std::min(left, at.product->block);
      Sums sums;
      sums.start(tile, a, in_a, b);
      sums.take_steps(tile, a, in_a + BlockHeader::words, in_a + words,
                      b + BlockHeader::words * Sums::panel);
      sums.add_to(tile, a, in_a, b);
      in_a += words;
      b += words * Sums::panel;
      left -= words;
    }
  }
}

/// Gives `isa` the format of an integer dot product: tiles of a panel and of one vector.
template <class Dot>
void add_integers(Isa& isa) {
  constexpr IntegerKind kind = Dot::kind;
  struct Kind : Dot, FormatIs<kind.values == 2 ? Format::Int16 : Format::Int8> {};
  add_tiles<Kind, kind.vectors, kind.rows, kind.rows>(isa.kernels);
  add_tiles<Kind, kind.vectors, 1>(isa.kernels);
  add_tiles<Kind, 1, kind.rows, kind.rows>(isa.kernels);
  add_tiles<Kind, 1, 1>(isa.kernels);
  (kind.values == 2 ? isa.int16 : isa.int8) = {
      kind, width,
      quantise<kind.values, std::conditional_t<kind.steps == IntegerKind::Winograd, Dot, void>>};
}
