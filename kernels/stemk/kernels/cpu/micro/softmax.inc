// The two passes of a softmax over a row of scores.

/// Calls `reduction.take(scores)` on each pair of vectors, and if `Writes`, stores what it gives.
/// A ragged end is filled out with minus infinity, which has no weight.
template <bool Writes, class Reduction>
STEMK_INLINE void reduce_row(Reduction& reduction, float* row, Index length) {
  constexpr Index pair = Index{2} * width;
  const auto rest = static_cast<Index>(to_size(length) % pair);
  float* const end = row + (length - rest);
  for (; row != end; row += pair) {
    const Vec2 result = reduction.take(load_vec2(row));
    if (Writes) store_vec2(row, result);
  }
  if (rest == 0) return;
  float last[pair];
  fill_row(minus_infinity(), last, pair);
  copy_row(row, last, rest);
  const Vec2 result = reduction.take(load_vec2(last));
  if (Writes) store_vec2(row, result, rest);
}

struct Largest {
  Vec value;
  Vec sum;  ///< It keeps a NaN, which `max` may lose.

  STEMK_INLINE Vec2 take(Vec2 scores) {
    value = max(value, max(scores.low, scores.high));
    sum = sum + (scores.low + scores.high);
    return scores;
  }
};

STEMK_INLINE Vec2 weight_of(Vec2 scores, Vec2 peak) {
  return rough_exp2(max((scores - peak) * both(1.44269504F), both(-127)));
}

struct Weigher {
  Vec2 peak;
  Vec2 total;

  STEMK_INLINE Vec2 take(Vec2 scores) {
    const Vec2 weights = weight_of(scores, peak);
    total = total + weights;
    return weights;
  }
};

/// The largest of some scores and `least`, or NaN if a score is.
inline float peak_of(float* scores, Index length, float least) {
  Largest largest{splat(least), splat(0)};
  reduce_row<false>(largest, scores, length);
  if (is_nan(sum_of(largest.sum))) [[unlikely]] {
    // Sums that overflow in both directions give a NaN too.
    for (Index i = 0; i < length; ++i) {
      if (is_nan(scores[i])) return scores[i];
    }
  }
  return across_lanes<Greater>(largest.value);
}

/// Replaces each score by `e^(score - peak)`, and returns their sum.
inline float weigh(float* scores, Index length, float peak) {
  Weigher weigher{both(peak), both(0)};
  reduce_row<true>(weigher, scores, length);
  return sum_of(weigher.total.low + weigher.total.high);
}
