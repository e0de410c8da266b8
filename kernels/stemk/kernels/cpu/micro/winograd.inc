// Winograd's input and output transforms. winograd_points.hpp explains the matrices.

/// `sum + factor * a`, for a constant factor. Many cores have adders beside their multipliers.
STEMK_INLINE Vec add_multiple(Vec sum, double factor, Vec a) {
  return factor == 1 ? sum + a : factor == -1 ? sum - a : fma(constant(factor), a, sum);
}

/// Applies a monic polynomial in x * x to every second vector of `d`.
template <int Degree>
STEMK_INLINE Vec apply_even(const double (&polynomial)[4], const Vec* d) {
  Vec sum = d[Index{2} * Degree];
  STEMK_UNROLL
  for (int j = 0; j < Degree; ++j) sum = add_multiple(sum, polynomial[j], d[Index{2} * j]);
  return sum;
}

template <int Count>
struct Winograd {
  STEMK_INLINE static void input(const Transform& t, const float* from, float* to) {
    constexpr Points points{Count};
    constexpr int pairs = points.pairs;
    Vec d[Count];
    STEMK_UNROLL
    for (int i = 0; i < Count; ++i) d[i] = load(from + i * t.from_point);
    const Vec* shifted = points.has_zero ? d + 1 : d;  // The factor x of M(x).
    STEMK_UNROLL
    for (int pair = 0; pair < pairs; ++pair) {
      const Vec low = apply_even<pairs - 1>(points.others[pair], shifted);
      const Vec high = apply_even<pairs - 1>(points.others[pair], shifted + 1);
      store(to + Index{2} * pair * t.to_point, add_multiple(high, points.positive[pair], low));
      store(to + (Index{2} * pair + 1) * t.to_point,
            add_multiple(high, -points.positive[pair], low));
    }
    if (points.has_zero) store(to + (Count - 2) * t.to_point, apply_even<pairs>(points.all, d));
    store(to + (Count - 1) * t.to_point, apply_even<pairs>(points.all, shifted));
  }

  STEMK_INLINE static Vec output(const Transform& t, const float* from, float* to, Vec bias) {
    constexpr Points points{Count};
    Vec parts[2][points.pairs];  // For even and for odd powers.
    STEMK_UNROLL
    for (int pair = 0; pair < points.pairs; ++pair) {
      const Vec plus = load(from + Index{2} * pair * t.from_point);
      const Vec minus = load(from + (Index{2} * pair + 1) * t.from_point);
      parts[0][pair] = plus + minus;
      parts[1][pair] = plus - minus;
    }
    Vec total = bias;
    STEMK_UNROLL
    for (int j = 0; j < Count - 1; ++j) {
      Vec sum = bias;
      if (j == 0 && points.has_zero) sum = sum + load(from + (Count - 2) * t.from_point);
      STEMK_UNROLL
      for (int pair = 0; pair < points.pairs; ++pair)
        sum = add_multiple(sum, points.powers[pair][j], parts[j % 2][pair]);
      const bool is_last = j == t.outputs - 1;
      if (is_last) sum = sum + load(from + (Count - 1) * t.from_point);
      store(to + j * t.to_point, sum);
      total = j == 0 ? sum : total + sum;
      if (is_last) break;
    }
    return total;
  }
};
