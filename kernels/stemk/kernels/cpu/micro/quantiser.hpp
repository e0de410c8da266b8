// Operands as integers. A row's reduction is cut into blocks, each with a header and then its
// integers, two or four to a word. A value stands for `scale * (integer + offset)`.
//
// The offset centres the range of bytes. It also keeps the block's sum as it was, so that many
// small values of one sign are not lost beside a large one.
#pragma once

#include <algorithm>

#include "stemk/kernels/cpu/micro/plane.hpp"
#include "stemk/kernels/simd/integers/kind.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// For blocks `a` and `b`, the product is
///
///     a.scale * b.scale * (dot(a, b) + a.offset * b.sum + a.sum * b.offset)
struct BlockHeader {
  enum : Index {
    /// It is negative if the block is *set aside*: it is not finite, and counts as zeros.
    scale,
    offset,
    sum,    ///< Of the integers, with half of the offset added to each.
    start,  ///< What Winograd's inner product must add to the dot product, as an integer.
    words
  };
};

/// The integers that one operand may use.
struct Rounding {
  float lowest;
  float highest;
  bool limits_fours;  ///< The range is for the sums of `IntegerKind::ShortSums`.
  float largest;      ///< A block with a larger value is set aside too.
};

/// The operand whose values are broadcast, and the one whose rows become lanes.
enum class Side { Left, Right };

/// One integer format of an instruction set.
struct Quantiser {
  /// The error grows with the root of this, and the time for the headers shrinks with it.
  static constexpr Index longest_block = 256;
  /// Of a reduction that is summed in registers: `depth_block`, and the headers.
  static constexpr Index most_words = 576;
  /// Times a dot product, a larger value on the right could overflow.
  static constexpr float largest_right = 0x1p100F;

  IntegerKind kind;
  Index width = 0;
  bool (*run)(const Rounding&, Index block, Extent, Plane<const float>, Plane<float>) = nullptr;

  explicit operator bool() const { return run != nullptr; }
  [[nodiscard]] Index panel() const { return kind.vectors * width; }
  /// Blocks are filled with zeros to a multiple of this.
  [[nodiscard]] Index granule() const { return kind.values * width; }

  [[nodiscard]] Rounding rounding(Side side) const {
    const float largest = side == Side::Left ? 0x1.fffffep127F : largest_right;
    // Winograd's inner product adds two of them.
    if (kind.values == 2)
      return {0, kind.steps == IntegerKind::Winograd ? 16383.0F : 32767.0F, false, largest};
    if (side == Side::Left && kind.unsigned_left) return {0, 255, false, largest};
    // Rounding can add 2 to a sum of four, and 128 times 255 fits.
    if (kind.steps == IntegerKind::ShortSums) return {-126, 126, true, largest};
    return {-128, 127, false, largest};
  }
};

/// A reduction of some length, cut into even blocks.
class Blocks {
 public:
  Blocks() = default;
  /// `quantiser` must outlive it.
  Blocks(const Quantiser& quantiser, Index length)
      : quantiser_(&quantiser),
        length_(length),
        // Short sums leave fewer bits for each value.
        block_(even_piece(length,
                          Quantiser::longest_block /
                              (quantiser.kind.steps == IntegerKind::ShortSums ? 2 : 1),
                          quantiser.granule())) {}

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
