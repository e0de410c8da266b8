// What a micro-kernel is given, and the table that lists the micro-kernels.
#pragma once

#include <array>

#include "stemk/core/buffer.hpp"

namespace stemk::inline STEMK_ABI::cpu {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// The longest reduction that is summed in registers. It keeps a strip's rows of `a` in the first
/// cache level, and the rounding error of long sums small.
constexpr Index depth_block = 512;

/// What one step of a reduction reads from each operand.
enum class Format : std::uint8_t {
  Fp32,
  /// Two neighbouring floats of `a`, and two floats for each lane of `b`. It fills the vectors of a
  /// product with few lanes.
  Fp32Pairs,
  /// Likewise with a whole vector of each, for a product with hardly any lanes.
  Fp32Vectors,
  /// Floats of `a`, and 16-bit floats of `b`, which is packed. Its strides still count floats.
  Fp16,
  Bf16,
  /// A word of integers, or of a block's header: see quantiser.hpp.
  Int16,
  Int8,
};
constexpr int format_count = static_cast<int>(Format::Int8) + 1;

/// For the name of an algorithm.
constexpr const char* describe(Format format) {
  constexpr const char* names[] = {
      "", "", " by dot products", " on fp16 weights", " on bf16 weights", " in int16", " in int8"};
  return names[static_cast<int>(format)];
}

/// The floats of `a` that a step reads, if those are not integers. Each has a lane of sums to
/// itself, and those lanes are added up at the end.
constexpr Index floats_a_step(Format format, Index width) {
  return format == Format::Fp32Pairs ? 2 : format == Format::Fp32Vectors ? width : 1;
}

/// The lanes of `Fp32Vectors` that a product of one row computes at once.
constexpr Index dot_panel(Index width) { return width < 8 ? width : 8; }

constexpr bool is_half(Format format) { return format == Format::Fp16 || format == Format::Bf16; }
constexpr bool is_integer(Format format) { return format >= Format::Int16; }

/// How a micro-kernel goes through a reduction. Each asks more of a product than the one before.
enum class TileLoop : std::uint8_t {
  General,
  Unrolled,  ///< Whole vectors, `unrolled_steps` at a time. The steps do not prefetch `c`.
  Lean,      ///< Likewise, for one tap with no scale, and with no prefetching of `c` at all.
  Short,     ///< Likewise, but step by step, for up to `most_short_steps`.
};
constexpr int most_short_steps = 12;
constexpr int unrolled_steps = 4;

/// Where one run of a reduction begins in each operand. A convolution has one for each tap of its
/// kernel, which is all that tells it from a matrix product.
struct Tap {
  Index a = 0;
  Index b = 0;
};

constexpr Tap only_tap;

/// The sizes and strides of
///
///     c[row][lane] = alpha * sum(a[row][tap][step] * b[tap][step][lane]) + beta * addend + bias
///
/// Values of `a` are broadcast and may lie anywhere. Lanes of the others are loaded as vectors.
struct Product {
  Index rows = 0;
  Index lanes = 0;
  Index depth = 0;  ///< Steps in each tap.
  const Tap* taps = &only_tap;
  Index tap_count = 1;
  /// The most steps that are summed by themselves and then added to `c`. Fewer round less.
  Index sum_block = depth_block;
  Index block = 1;  ///< The steps in a block of integers, which are never parted.

  Index a_row = 0;
  Index a_step = 1;
  Index b_step = 0;
  Index panel = 0;    ///< The lanes in a panel if `b` is packed, or 0 if all are contiguous.
  Index b_panel = 0;  ///< From one panel to the next.
  Index c_row = 0;
  Index addend_row = 0;

  float alpha = 1;
  float beta = 1;
  Format format = Format::Fp32;

  bool fetch_a = false;  ///< Whether to prefetch rows of `a`, which are contiguous and not cached.
  /// Whether each register tile prefetches `c`, `c_ahead` floats further on.
  bool fetch_c = false;
  Index c_ahead = 0;
};

/// The most rows in a register tile.
constexpr int most_tile_rows = 8;

/// A product with what binding works out for the micro-kernels.
struct KernelProduct : Product {
  const Tap* taps_end = nullptr;
  Index b_ahead = 0;     ///< How far beyond each step of `b` to prefetch.
  Index ahead_step = 0;  ///< How far the prefetching moves in a step.
  /// The steps prefetch `c`, in the order of its addresses, and not `b`.
  bool sweeps_c = false;
  bool scales = false;  ///< Whether `alpha` is other than 1.
};

/// The data of a product. Those after `c` may be null.
struct Operands {
  const float* a;
  const float* b;
  float* c;
  const float* addend = nullptr;    ///< It may be `c`, whose rows it then shares.
  const float* row_bias = nullptr;  ///< There is at most one bias, and it needs `alpha = 1`.
  const float* lane_bias = nullptr;
  const Index* a_rows = nullptr;  ///< Each row's offset, for a product whose `a_row` is 0.
  const Index* c_rows = nullptr;  ///< Likewise for `c_row`.
};

/// Floats that are prefetched together: four cache lines.
constexpr Index segment_floats = 64;

/// Memory that a micro-kernel prefetches as it runs: `burst` segments every `interval` steps.
struct PrefetchQueue {
  /// At least a segment long.
  struct Range {
    const float* first;
    Index floats;
  };
  Range* range = nullptr;
  Range* end = nullptr;
  Index interval = 0;
  Index burst = 0;
};

struct Rectangle;
using MicroKernelFunction = void (*)(const KernelProduct&, const Rectangle&, const Operands&,
                                     PrefetchQueue*);

/// A part of a product that register tiles of one shape cover exactly. Only a rectangle that is one
/// tile wide may end inside a vector.
struct Rectangle {
  MicroKernelFunction kernel;
  Index row;
  Index end_row;
  Index lane;
  Index end_lane;
  Index b_first;  ///< Where the first tile's lanes begin in `b`.
  Index b_tile;   ///< From one tile's to the next.
  Index tile_lanes;
};

/// A register tile: `rows` rows of `vectors` vectors of sums.
struct MicroKernel {
  MicroKernelFunction run = nullptr;
  Format format = Format::Fp32;
  int rows = 0;
  int vectors = 0;
  TileLoop loop = TileLoop::General;
  /// The only strides that it takes, or 0 for any.
  std::uint8_t a_step = 0;
  std::uint8_t b_step = 0;
};

/// The micro-kernels of one instruction set. A format has a tile of one row for each width. Each
/// general kernel is followed by its variants with other loops, the most special first.
class KernelTable {
 public:
  static constexpr int most_vectors = 8;

  void add(const MicroKernel& kernel) {
    kernels_[++count_] = kernel;
    auto& by_rows = tallest_[static_cast<int>(kernel.format)][kernel.vectors];
    for (int rows = kernel.rows; rows <= most_tile_rows; ++rows) {
      if (kernels_[by_rows[rows]].rows < kernel.rows) by_rows[rows] = count_;
    }
  }

  /// The tallest kernel of this width with at most `rows` rows. It has 0 rows if there is none.
  [[nodiscard]] const MicroKernel& tallest(Format format, Index vectors,
                                           Index rows = most_tile_rows) const {
    return kernels_[tallest_[static_cast<int>(format)][vectors]
                            [rows < most_tile_rows ? rows : most_tile_rows]];
  }
  /// The variant of one of the table's kernels that asks no more than `loop` and suits `p`, or else
  /// that kernel.
  [[nodiscard]] static MicroKernelFunction variant(const MicroKernel& general, TileLoop loop,
                                                   const Product& p) {
    for (const MicroKernel* k = &general + 1; k->loop != TileLoop::General; ++k) {
      if (k->loop <= loop && (k->a_step == 0 || k->a_step == p.a_step) &&
          (k->b_step == 0 || k->b_step == p.b_step))
        return k->run;
    }
    return general.run;
  }
  [[nodiscard]] bool has(Format format) const { return tallest(format, 1).rows > 0; }

  [[nodiscard]] const MicroKernel* begin() const { return kernels_ + 1; }
  [[nodiscard]] const MicroKernel* end() const { return begin() + count_; }

 private:
  MicroKernel kernels_[80];  // The first stands for none, and the last stays empty.
  std::uint8_t count_ = 0;
  std::uint8_t tallest_[format_count][most_vectors + 1][most_tile_rows + 1] = {};
};

}
