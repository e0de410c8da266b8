// Steps of a register tile for an instruction set that can multiply a vector by one lane of
// another, as Arm's can. One load then brings four values of `a`, and not one.

template <class V>
concept MultipliesByLane = requires(V v) { multiply_add_lane<0>(v, v, v); };

/// `left` has four steps of each row. `b` is prefetched `lead` floats further on.
template <int Step = 0, class Tile, class Sum, int Rows, int Vectors>
STEMK_INLINE void take_four_steps(const Tile& tile, Sum (&sum)[Rows][Vectors],
                                  const Vec (&left)[Rows], const float*& b, Index b_step,
                                  Index lead) {
  STEMK_PREFETCH(b, lead, 3);
  STEMK_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Vec right = load(b + tile.lane(v));
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) sum[r][v] = multiply_add_lane<Step>(left[r], right, sum[r][v]);
  }
  b += b_step;
  if constexpr (Step < 3) take_four_steps<Step + 1>(tile, sum, left, b, b_step, lead);
}

/// `first` has one step of the first four rows, and `last` that of the last four.
template <int Row = 0, int Rows, int Vectors>
STEMK_INLINE void take_step_of_rows(Vec (&sum)[Rows][Vectors], Vec first, Vec last,
                                    const Vec (&right)[Vectors]) {
  constexpr int lane = Row < 4 ? Row : Row - (Rows - 4);
  STEMK_UNROLL
  for (int v = 0; v < Vectors; ++v)
    sum[Row][v] = multiply_add_lane<lane>(Row < 4 ? first : last, right[v], sum[Row][v]);
  if constexpr (Row + 1 < Rows) take_step_of_rows<Row + 1>(sum, first, last, right);
}

/// As `RegisterTile::take_steps`, where steps or rows are neighbours in `a`. Returns how many of
/// the steps are left.
template <class Tile, int Rows>
STEMK_INLINE Index take_steps_by_lane(Tile& tile, const KernelProduct& p,
                                      const float* const (&a)[Rows], Offset& in_a, const float*& b,
                                      Index steps) {
  constexpr int vectors = Tile::parts;
  const Index a_step = p.a_step;
  const Index b_step = p.b_step;
  const Index lead = p.b_ahead;
  if constexpr (Rows * (vectors + 1) + 2 <= registers) {
    for (; a_step == 1 && steps >= 4; steps -= 4) {
      Vec left[Rows];
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) left[r] = load(a[r] + in_a);
      take_four_steps(tile, tile.sum, left, b, b_step, lead);
      in_a += 4;
      STEMK_OPAQUE(in_a);
    }
  }
  bool are_neighbours = true;
  STEMK_UNROLL
  for (int r = 1; r < Rows; ++r) are_neighbours &= a[r] == moved(a[0], r);
  if (!are_neighbours || steps == 0) return steps;
  const float* rows = a[0] + in_a;
  in_a += static_cast<Offset>(steps * a_step);
  do {
    Vec right[vectors];
    STEMK_UNROLL
    for (int v = 0; v < vectors; ++v) right[v] = load(b + tile.lane(v));
    STEMK_PREFETCH(b, lead, 3);
    take_step_of_rows(tile.sum, load(rows), load(rows + Rows - 4), right);
    rows = moved(rows, a_step);
    b += b_step;
  } while (--steps != 0);
  return 0;
}
