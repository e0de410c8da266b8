// Steps of a register tile, four at a time and with constant strides. That leaves hardly any
// instructions but loads and multiply-adds. With only twelve sums, the others would set the pace on
// a core that issues four a cycle, or whose second thread is busy.

/// A kind of register tile, for whole vectors of fp32. A `BStep` of 0 stands for the product's own.
/// With any other, `b` is contiguous, and left to the hardware prefetcher.
template <int AStep, int BStep>
struct Unrolled {
  static constexpr Format format = Format::Fp32;
  static constexpr bool unrolls = true;
  static constexpr bool whole = true;

  /// Takes `Count` steps, and moves `in_a` and `b` past them. Operands are pinned until their
  /// products are done, or else sums would move into their registers, and then be spilled.
  template <int Count, int Rows, int Vectors>
  STEMK_INLINE static void take_round(Vec (&sum)[Rows][Vectors], const float* const (&a)[Rows],
                                      Offset& in_a, const float*& b, Index b_step, Index lead) {
    STEMK_UNROLL
    for (int step = 0; step < Count; ++step, b += b_step) {
      if constexpr (BStep == 0) STEMK_OPAQUE(b);
      Vec right[Vectors];
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Index lane = Index{v} * width;
        right[v] = pinned(load(b + lane));
        if (BStep == 0 && lane % line_floats == 0) STEMK_PREFETCH(b, lead + lane, 3);
      }
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vec left = splat(a[r][in_a + Offset{step} * AStep]);
        STEMK_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] = pinned(fma(left, right[v], sum[r][v]));
        pinned(left);
      }
      STEMK_UNROLL
      for (const Vec& operand : right) pinned(operand);
    }
    in_a += Offset{Count} * AStep;
    STEMK_OPAQUE(in_a);
    STEMK_OPAQUE(b);
  }

  /// As `RegisterTile::take_steps`. It prefetches `b` by `lead` floats.
  template <class Sums, int Rows>
  STEMK_INLINE static void take_steps(Sums& sum, const float* const (&a)[Rows], Offset& in_a,
                                      const float*& b, Index b_step, Index lead, Index steps) {
    if constexpr (BStep > 0) b_step = BStep;
    const Offset end = in_a + static_cast<Offset>(steps & -unrolled_steps) * AStep;
    while (in_a != end) take_round<unrolled_steps>(sum, a, in_a, b, b_step, lead);
    for (steps &= unrolled_steps - 1; steps > 0; --steps)
      take_round<1>(sum, a, in_a, b, b_step, lead);
  }
};
