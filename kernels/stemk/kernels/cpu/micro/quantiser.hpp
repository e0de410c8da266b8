// Operands as integers. A row's reduction is cut into blocks, each with a header and then its
// integers, two or four to a word. Two measures keep the error noise of a known size on any data:
//
// - Both operands are first mixed by one orthogonal matrix, which changes no dot product. It
//   spreads an outlier over 16 or 64 values, so that it takes fewer bits from the others.
// - A fixed dither is added before rounding, and its share of each dot product is taken out again.
//   Many small values beside a large one then keep their sum, where each alone would round to zero.
#pragma once

#include <array>

#include "stemk/kernels/cpu/micro/plane.hpp"
#include "stemk/kernels/simd/integers/kind.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// For blocks `a` and `b`, the product is `a.scale * b.scale * (a.start + b.start + dot(a, b))`.
struct BlockHeader {
  enum : Index {
    scale,  ///< It is negative if the block is *set aside*: it is not finite, and counts as zeros.
    start,  ///< An integer that cancels the dither, a zero point and Winograd's extra terms.
    words
  };
};

/// The limits on one operand's values, before the dither and the rounding add up to 1 to each.
struct Rounding {
  /// No dot product of two blocks of this norm passes 2^31.
  static constexpr float int16_norm = 46300;

  float peak;
  float sum_of_four = 0;  ///< For `IntegerKind::ShortSums`, or 0.
  float own_zero = 0;     ///< The integer that stands for zero.
  float other_zero = 0;   ///< That of the other operand.
  bool takes_any_size = false;
};

/// The operand whose values are broadcast, and the one whose rows become lanes.
enum class Side { Left, Right };

/// One integer format of an instruction set.
struct Quantiser {
  /// The error grows with the root of this, and the time for the headers shrinks with it.
  static constexpr Index longest_block = 256;
  /// Of a reduction that is summed in registers: `depth_block`, and the headers.
  static constexpr Index most_words = 528;
  /// A mixed block on the right is set aside from this size on, where its scale times a dot product
  /// could overflow.
  static constexpr float largest_right = 0x1p107F;

  IntegerKind kind;
  Index width = 0;
  bool (*run)(const Rounding&, Index block, Extent, Plane<const float>, Plane<float>) = nullptr;

  explicit operator bool() const { return run != nullptr; }
  [[nodiscard]] Index panel() const { return kind.vectors * width; }
  /// Blocks are filled with zeros to a multiple of this.
  [[nodiscard]] Index granule() const { return 4 * width; }

  [[nodiscard]] Rounding rounding(Side side) const {
    const bool is_left = side == Side::Left;
    // Winograd's inner product adds two values.
    if (kind.values == 2)
      return {.peak = kind.steps == IntegerKind::Winograd ? 16382.0F : 32766.0F,
              .takes_any_size = is_left};
    // Short sums leave 15 bits for a byte on the left times four on the right. The right gets more,
    // since its errors are the same for every row and do not average out.
    const bool is_short = kind.steps == IntegerKind::ShortSums;
    const float zero = !kind.unsigned_left ? 0.0F : is_short ? 72.0F : 128.0F;
    if (is_left)
      return {.peak = is_short ? 71.0F : 126.0F, .own_zero = zero, .takes_any_size = true};
    return {.peak = 126, .sum_of_four = is_short ? 32767 / (2 * zero) - 4 : 0, .other_zero = zero};
  }
};

/// Evenly spread over (-0.5, 0.5), in no order.
constexpr std::array<float, Quantiser::longest_block> dither = [] {
  std::array<float, Quantiser::longest_block> values{};
  std::uint32_t state = 1;
  for (float& value : values) {
    state = state * 1664525U + 1013904223U;
    value = (static_cast<float>(state >> 22) - 511.5F) / 1024;
  }
  return values;
}();

/// A reduction of some length, cut into even blocks.
class Blocks {
 public:
  Blocks() = default;
  /// `quantiser` must outlive it.
  Blocks(const Quantiser& quantiser, Index length)
      : quantiser_(&quantiser),
        length_(length),
        block_(even_piece(length, Quantiser::longest_block, quantiser.granule())) {}

  /// The values in a block.
  [[nodiscard]] Index block() const { return block_; }
  [[nodiscard]] Index block_words() const {
    return BlockHeader::words + block_ / quantiser_->kind.values;
  }
  [[nodiscard]] Index count() const { return ceil_div(length_, block_); }
  /// Of a whole row.
  [[nodiscard]] Index words() const {
    return count() * BlockHeader::words +
           round_up(length_, quantiser_->granule()) / quantiser_->kind.values;
  }

  /// Returns false if it set any block aside.
  [[nodiscard]] bool quantise(Side side, Index rows, Plane<const float> from,
                              Plane<float> to) const {
    return quantiser_->run(quantiser_->rounding(side), block_, {rows, length_}, from, to);
  }

 private:
  const Quantiser* quantiser_ = nullptr;
  Index length_ = 0;
  Index block_ = 0;
};

}
