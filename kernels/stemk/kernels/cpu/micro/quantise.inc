// Rounds blocks of floats to integers. quantiser.hpp describes the result.

/// Combines all lanes, and leaves the result in each.
template <class Combine, int Lanes = width / 2>
STEMK_INLINE Vec across_lanes(Vec a) {
  Vec b = a;
  swap_lanes<Lanes>(a, b);
  if constexpr (Lanes > 1) return across_lanes<Combine, Lanes / 2>(Combine::of(a, b));
  return Combine::of(a, b);
}

struct Greater {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return max(a, b); }
};
struct Plus {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return a + b; }
};
struct PlusAsInts {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return as_floats(as_words(a) + as_words(b)); }
};

STEMK_INLINE std::int32_t total_of(Ints a) {
  float lanes[width];
  store(lanes, across_lanes<PlusAsInts>(as_floats(a)));
  return std::bit_cast<std::int32_t>(lanes[0]);
}

/// The results for the lanes of two vectors, for the price of one.
template <class Combine>
STEMK_INLINE void combine_each(Vec a, Vec b, float& of_a, float& of_b) {
  swap_lanes<width / 2>(a, b);
  float lanes[width];
  store(lanes, across_lanes<Combine, width / 4>(Combine::of(a, b)));
  of_a = lanes[0];
  of_b = lanes[width / 2];
}

/// What decides a block's scale. It takes whole pairs of vectors.
struct Survey {
  float above;  ///< How far the values reach on each side of zero.
  float below;
  float energy;
  float sum;

  STEMK_INLINE void take(const float* values, Index count) {
    Vec2 highest = both(0);
    Vec2 lowest = both(0);
    Vec2 squares = both(0);
    Vec2 sums = both(0);
    for (Index i = 0; i < count; i += Index{2} * width) {
      const Vec2 x = load_vec2(values + i);
      highest = max(highest, x);
      lowest = min(lowest, x);
      squares = fma(x, x, squares);
      sums = sums + x;
    }
    combine_each<Greater>(max(highest.low, highest.high), splat(0) - min(lowest.low, lowest.high),
                          above, below);
    combine_each<Plus>(squares.low + squares.high, sums.low + sums.high, energy, sum);
  }

  /// The reach of the sums of four values that `IntegerKind::ShortSums` adds in 16 bits, where
  /// those of one sign count.
  STEMK_NOINLINE void take_fours(const float* values, Index count) {
    above = 0;
    for (Index i = 0; i < count; i += Index{2} * width) {
      for (const float* x = values + i; x != values + i + width; x += 2) {
        float by_sign[2] = {};
        for (const float value : {x[0], x[1], x[width], x[width + 1]})
          by_sign[value < 0 ? 1 : 0] += value;
        above = std::max({above, by_sign[0], -by_sign[1]});
      }
    }
    below = above;
  }
};

/// One block on its way to integers.
template <int Values>
class RoundedBlock {
 public:
  /// Chooses the scale, and returns the block's words. `from` must last until `write`.
  STEMK_INLINE Index measure(const Rounding& rounding, const float* from, Index count, float* to) {
    from_ = from;
    to_ = to;
    count_ = (count + chunk - 1) / chunk * chunk;
    if (count != count_) {
      fill_row(0, copy_ + count_ - chunk, chunk);
      copy_row(from, copy_, count);
      from_ = copy_;
    }
    Survey survey;
    survey.take(from_, count_);
    float unit = 1;
    if (const std::uint32_t size = magnitude_bits(survey.energy);
        size < magnitude_bits(0x1p-80F) || size > magnitude_bits(0x1p100F)) [[unlikely]]
      unit = rescale(rounding, survey);

    float scale = 0;
    if constexpr (Values == 2) {
      // No dot product of two vectors of this norm passes 2^31, even after rounding.
      constexpr float norm = 46300;
      scale = std::max(std::max(survey.above, survey.below) / rounding.highest,
                       std::sqrt(survey.energy) * (1 / norm));
    } else {
      if (rounding.limits_fours && unit > 0) survey.take_fours(from_, count_);
      scale = (survey.above + survey.below) / (rounding.highest - rounding.lowest);
    }
    inverse_ = unit > 0 ? 1 / scale : 0;
    shift_ = Values == 4 && unit > 0 ? rounding.lowest + survey.below * inverse_ : 0;
    unrounded_ = survey.sum * inverse_;
    to[BlockHeader::scale] = unit > 0 ? scale * unit : unit;
    return BlockHeader::words + count_ / Values;
  }

  /// Returns false if the block is set aside.
  template <class WinogradKind>
  [[nodiscard]] STEMK_INLINE bool write() const {
    const Vec inverse = splat(inverse_);
    const Vec shift = splat(shift_);
    float* words = to_ + BlockHeader::words;
    Ints sums = as_words(splat(0));
    for (const float *from = from_, *end = from + count_; from != end; from += chunk, words += width) {
      Ints integers[Values];
      STEMK_UNROLL
      for (int v = 0; v < Values; ++v) {
        integers[v] = to_ints(fma(load(from + Index{v} * width), inverse, shift));
        sums = sums + integers[v];
      }
      store(words, as_floats(narrowed(integers)));
    }
    const auto rounded = static_cast<float>(total_of(sums));
    to_[BlockHeader::offset] = (unrounded_ - rounded) / static_cast<float>(count_);
    to_[BlockHeader::sum] = (unrounded_ + rounded) / 2;
    if constexpr (!std::is_void_v<WinogradKind>) write_start<WinogradKind>();
    return to_[BlockHeader::scale] >= 0;
  }

 private:
  static constexpr Index chunk = Index{Values} * width;

  /// For squares that overflow or vanish: goes on with a scaled copy, and returns what its unit is
  /// worth. That is 0 for a block of zeros, and -1 for one that is set aside.
  STEMK_NOINLINE float rescale(const Rounding& rounding, Survey& survey) {
    const float unit = magnitude_bits(survey.energy) < magnitude_bits(1) ? 0x1p-70F : 0x1p70F;
    for (Index i = 0; i < count_; i += width) store(copy_ + i, load(from_ + i) * splat(1 / unit));
    from_ = copy_;
    survey.take(copy_, count_);
    if (is_finite(survey.energy) && std::max(survey.above, survey.below) * unit <= rounding.largest)
      return survey.energy > 0 ? unit : 0;
    fill_row(0, copy_, count_);
    survey = {};
    return -1;
  }

  /// The terms of Winograd's inner product that the block has by itself.
  template <class Kind>
  STEMK_INLINE void write_start() const {
    constexpr Index stride = Index{width} / 3 * 3;
    constexpr unsigned every_third = 0x49249249U;
    const float* words = to_ + BlockHeader::words;
    Ints sums = as_words(splat(0));
    Span firsts = lanes_of(every_third & ((1U << stride) - 1));
    for (Index left = count_ / Values / 3 * 3; left > 0; left -= stride, words += stride) {
      if (left < stride) [[unlikely]]
        firsts = lanes_of(every_third & ((1U << left) - 1));
      sums = Kind::step(as_words(load(words, firsts)), as_words(load(words + 1, firsts)), sums);
    }
    const std::int32_t start = -total_of(sums);
    std::memcpy(to_ + BlockHeader::start, &start, sizeof start);
  }

  const float* from_;
  float* to_;
  Index count_;  // With zeros up to a whole chunk.
  float inverse_;
  float shift_;
  float unrounded_;  // The sum, in steps of the integers.
  float copy_[Quantiser::longest_block];
};

/// Kinds that round alike share one copy.
template <int Values, class WinogradKind>
STEMK_NOINLINE bool quantise(const Rounding& rounding, Index block, Extent extent,
                             Plane<const float> from, Plane<float> to) {
  // A scale is the end of a long chain of operations, so the block before is written meanwhile.
  RoundedBlock<Values> blocks[2];
  bool is_whole = true;
  std::size_t count = 0;
  for (Index row = 0; row < extent.rows; ++row) {
    float* words = to.data + row * to.pitch;
    for (Index first = 0; first < extent.length; first += block) {
      words += blocks[count++ % 2].measure(rounding, from.data + row * from.pitch + first,
                                           std::min(block, extent.length - first), words);
      if (count > 1) is_whole &= blocks[count % 2].template write<WinogradKind>();
    }
  }
  return blocks[(count - 1) % 2].template write<WinogradKind>() && is_whole;
}
