// Rounds blocks of floats to integers. quantiser.hpp describes the method.

struct Plus {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return a + b; }
};
struct PlusAsInts {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return as_floats(as_words(a) + as_words(b)); }
};

// Two Hadamard matrices of order 4, each of which doubles a norm. Neither undoes the other.

STEMK_INLINE void butterflies(Vec (&x)[4]) {
  const Vec sums[] = {x[0] + x[1], x[2] + x[3]};
  const Vec differences[] = {x[0] - x[1], x[2] - x[3]};
  x[0] = sums[0] + sums[1];
  x[1] = sums[0] - sums[1];
  x[2] = differences[0] + differences[1];
  x[3] = differences[0] - differences[1];
}

STEMK_INLINE void reflect(Vec (&x)[4]) {
  const Vec sum = (x[0] + x[1]) + (x[2] + x[3]);
  STEMK_UNROLL
  for (Vec& value : x) value = fma(value, splat(-2), sum);
}

/// One block on its way to integers.
template <int Values>
class RoundedBlock {
 public:
  static constexpr Index granule = Index{4} * width;

  /// Mixes the values and chooses their scale, while it prefetches as many from `ahead`. Returns
  /// the block's words.
  STEMK_INLINE Index measure(const Rounding& rounding, const float* from, const float* ahead,
                             Index count, float* to) {
    to_ = to;
    count_ = (count + granule - 1) / granule * granule;
    if (count != count_) copy(from, count, 1);
    mix(count != count_ ? mixed_ : from, ahead);
    float unit = 1;
    if (magnitude_bits(energy_) < magnitude_bits(0x1p-80F) ||
        magnitude_bits(energy_) > magnitude_bits(0x1p100F)) [[unlikely]]
      unit = rescale(rounding, from, count);
    float scale = peak_ / rounding.peak;
    if constexpr (Values == 2) {
      scale = std::max(scale, std::sqrt(energy_) * (1 / Rounding::int16_norm));
    } else if (rounding.sum_of_four > 0) {
      scale = std::max(scale, largest_sum_of_four() / rounding.sum_of_four);
    }
    inverse_ = unit > 0 ? 1 / scale : 0;
    to[BlockHeader::scale] = unit > 0 ? scale * unit * (1 / mixing_gain) : unit;
    return BlockHeader::words + count_ / Values;
  }

  /// Returns false if the block is set aside.
  template <class WinogradKind>
  [[nodiscard]] STEMK_INLINE bool write(const Rounding& rounding) const {
    const Vec inverse = splat(inverse_);
    const Ints zero = to_ints(splat(rounding.own_zero));
    float* const words = to_ + BlockHeader::words;
    Ints sums = as_words(splat(0));
    for (Index i = 0, count = count_; i < count; i += Index{Values} * width) {
      Ints integers[Values];
      STEMK_UNROLL
      for (int v = 0; v < Values; ++v) {
        const Index at = i + Index{v} * width;
        integers[v] = to_ints(fma(load(mixed_ + at), inverse, load(dither.data() + at)));
        if constexpr (Values == 4) {
          sums = sums + integers[v];
          integers[v] = integers[v] + zero;
        }
      }
      store(words + to_size(i) / Values, as_floats(narrowed(integers)));
    }
    // Unsigned, since the sums may wrap on their way to a result that fits.
    std::uint32_t surplus = 0;
    if constexpr (Values == 4)
      surplus = total_of(sums) * static_cast<std::uint32_t>(rounding.other_zero);
    if constexpr (!std::is_void_v<WinogradKind>) surplus = winograd_terms<WinogradKind>();
    const std::uint32_t start = total_of(to_ints(dithered_ * splat(-inverse_))) - surplus;
    std::memcpy(to_ + BlockHeader::start, &start, sizeof start);
    return to_[BlockHeader::scale] >= 0;
  }

 private:
  static constexpr float mixing_gain = Values == 2 ? 4 : 8;

  STEMK_INLINE static std::uint32_t total_of(Ints a) {
    return std::bit_cast<std::uint32_t>(across_lanes<PlusAsInts>(as_floats(a)));
  }

  /// Fills out the block with zeros.
  STEMK_NOINLINE void copy(const float* from, Index count, float gain) {
    fill_row(0, mixed_ + count_ - granule, granule);
    for (Index i = 0; i < count; i += width)
      store(mixed_ + i,
            load(from + i, count - i < width, first_lanes(count % width)) * splat(gain));
  }

  STEMK_INLINE void mix(const float* from, const float* ahead) {
    const Index quarter = count_ >> 2;
    for (float *to = mixed_, *end = to + count_; to != end; to += granule, from += granule) {
      Vec x[4];
      STEMK_UNROLL
      for (int v = 0; v < 4; ++v) x[v] = load(from + Index{v} * width);
      // Bytes have no bits to spare for an outlier, so they are also mixed across lanes.
      if constexpr (Values == 4) {
        reflect(x);
        transpose_quads(x);
      }
      butterflies(x);
      STEMK_UNROLL
      for (int v = 0; v < 4; ++v) store(to + Index{v} * width, x[v]);
    }
    Vec peak[2] = {};
    Vec energy[2] = {};
    Vec dithered[2] = {};
    for (Index i = 0; i < quarter; i += width) {
      STEMK_UNROLL
      for (Index line = 0; line < granule; line += line_floats)
        STEMK_PREFETCH(ahead, 4 * i + line, 3);
      Vec x[4];
      STEMK_UNROLL
      for (int q = 0; q < 4; ++q) x[q] = load(mixed_ + i + q * quarter);
      reflect(x);
      STEMK_UNROLL
      for (int q = 0; q < 4; ++q) {
        store(mixed_ + i + q * quarter, x[q]);
        peak[q % 2] = max(peak[q % 2], abs(x[q]));
        energy[q % 2] = fma(x[q], x[q], energy[q % 2]);
        dithered[q % 2] = fma(x[q], load(dither.data() + i + q * quarter), dithered[q % 2]);
      }
    }
    peak_ = across_lanes<Greater>(max(peak[0], peak[1]));
    energy_ = across_lanes<Plus>(energy[0] + energy[1]);
    dithered_ = dithered[0] + dithered[1];
  }

  /// For squares that overflow or vanish: begins again with a scaled copy, and returns what its
  /// unit is worth. That is 0 for a block of zeros, and -1 for one that is set aside.
  STEMK_NOINLINE float rescale(const Rounding& rounding, const float* from, Index count) {
    const float unit = magnitude_bits(energy_) < magnitude_bits(1) ? 0x1p-70F : 0x1p75F;
    copy(from, count, 1 / unit);
    mix(mixed_, mixed_);
    if (is_finite(energy_) && (rounding.takes_any_size || peak_ < Quantiser::largest_right / unit))
      return energy_ > 0 ? unit : 0;
    fill_row(0, mixed_, count_);
    dithered_ = splat(0);
    return -1;
  }

  /// Of the values of one sign, among those that `IntegerKind::ShortSums` adds in 16 bits.
  [[nodiscard]] STEMK_INLINE float largest_sum_of_four() const {
    Vec largest = splat(0);
    for (Index i = 0; i < count_; i += Index{2} * width) {
      const Vec2 x = load_vec2(mixed_ + i);
      Vec above = max(x.low, splat(0)) + max(x.high, splat(0));
      Vec below = above - (x.low + x.high);
      swap_lanes<1>(above, below);
      largest = max(largest, above + below);
    }
    return across_lanes<Greater>(largest);
  }

  /// Those that the block has by itself: the products of the first two words in each round.
  template <class Kind>
  [[nodiscard]] STEMK_INLINE std::uint32_t winograd_terms() const {
    constexpr Index round = Kind::kind.round;
    constexpr Index stride = width / round * round;
    constexpr unsigned beginnings = round == 2 ? 0x55555555U : 0x49249249U;
    const float* words = to_ + BlockHeader::words;
    Ints sums = as_words(splat(0));
    Span firsts = lanes_of(beginnings & ((1U << stride) - 1));
    for (Index left = count_ / Values / round * round; left > 0; left -= stride, words += stride) {
      if (left < stride) [[unlikely]]
        firsts = lanes_of(beginnings & ((1U << left) - 1));
      sums = Kind::step(as_words(load(words, firsts)), as_words(load(words + 1, firsts)), sums);
    }
    return total_of(sums);
  }

  alignas(64) float mixed_[Quantiser::longest_block];
  Vec dithered_;  // Its lanes add up to the dot product of `mixed_` and the dither.
  float* to_;
  Index count_;  // With zeros up to a whole granule.
  float peak_;
  float energy_;
  float inverse_;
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
      const float* const values = from.data + row * from.pitch + first;
      words += blocks[count++ % 2].measure(rounding, values, moved(values, from.pitch),
                                           std::min(block, extent.length - first), words);
      if (count > 1) is_whole &= blocks[count % 2].template write<WinogradKind>(rounding);
    }
  }
  return blocks[(count - 1) % 2].template write<WinogradKind>(rounding) && is_whole;
}
