// Binds a product to micro-kernels, and runs it.
#pragma once

#include <algorithm>

#include "stemk/kernels/cpu/micro/isa.hpp"
#include "stemk/kernels/cpu/micro/lookahead.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// The rectangles that cover some rows of a product. Where the last tile along either side would be
/// thin, it shares the work evenly with the one before it.
class Cover {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would zero the unused rectangles.
  Cover() {}

  STEMK_INLINE void make(const Isa& isa, const Product& p, Index row, Index end_row,
                         TileLoop loop = TileLoop::General) {
    loop_ = loop;
    // Most tiny products are one column of tiles of one height.
    const Index rows = end_row - row;
    const Index vectors = (p.lanes + isa.width - 1) >> isa.width_bits;
    if (floats_a_step(p.format, isa.width) == 1 && p.lanes <= (p.panel > 0 ? p.panel : isa.panel)) {
      const MicroKernel& kernel = isa.kernels.tallest(p.format, vectors, rows);
      if (kernel.rows == rows || (kernel.rows == most_tile_rows && rows % most_tile_rows == 0)) {
        rectangles_[0] = {
            best_variant(isa, p, kernel, p.lanes), row, end_row, 0, p.lanes, 0, 0, p.lanes};
        count_ = 1;
        return;
      }
    }
    make_columns(isa, p, row, end_row);
  }

  [[nodiscard]] const Rectangle* begin() const { return rectangles_; }
  [[nodiscard]] const Rectangle* end() const { return rectangles_ + count_; }

 private:
  [[nodiscard]] STEMK_INLINE MicroKernelFunction best_variant(const Isa& isa, const Product& p,
                                                              const MicroKernel& kernel,
                                                              Index tile_lanes) const {
    return tile_lanes == kernel.vectors * isa.width ? KernelTable::variant(kernel, loop_, p)
                                                    : kernel.run;
  }

  void make_columns(const Isa& isa, const Product& p, Index row, Index end_row) {
    count_ = 0;
    const bool packed = p.panel > 0;
    // A vector holds the sums of so many lanes, as a power of two.
    const int shift =
        isa.width_bits - std::countr_zero(to_size(floats_a_step(p.format, isa.width)));
    Index vectors = (p.lanes + (Index{1} << shift) - 1) >> shift;
    if (p.format == Format::Fp32Vectors) vectors = round_up(vectors, p.panel);  // Its only width.
    Index lane = 0;
    Index b_first = 0;
    const auto add_columns = [&](Index tile_vectors, Index tiles) {
      const Index end = std::min(p.lanes, lane + (tiles * tile_vectors << shift));
      const Index b_tile = packed && tile_vectors << shift >= p.panel
                               ? (tile_vectors << shift) / p.panel * p.b_panel
                               : (tile_vectors << shift) / (is_half(p.format) ? 2 : 1);
      add_strips(isa, p, tile_vectors,
                 {nullptr, row, end_row, lane, end, b_first, b_tile,
                  std::min(end - lane, tile_vectors << shift)});
      vectors -= tiles * tile_vectors;
      b_first += tiles * b_tile;
      lane = end;
    };
    // One or two rows need wide tiles to have enough independent sums, unless a packed panel by
    // itself is read as fast as a cache can give it.
    if (end_row - row <= 2 && (!packed || (p.panel == isa.panel && isa.is_narrow()))) {
      for (Index wide = KernelTable::most_vectors; wide << shift > isa.panel; wide /= 2) {
        const Index tiles = ((p.lanes - lane) >> shift) >> std::countr_zero(to_size(wide));
        if (tiles > 0 && isa.kernels.tallest(p.format, wide).rows >= end_row - row)
          add_columns(wide, tiles);
      }
    }
    Index most = (packed ? p.panel : isa.panel) >> shift;
    // Tiles of three vectors have another height, which pays where it divides a few rows and the
    // usual one does not.
    const Index three_rows = packed ? 0 : isa.kernels.tallest(p.format, 3).rows;
    if (const Index rows = end_row - row;
        three_rows > 0 && loop_ != TileLoop::Short && vectors > (most > 2 ? 8 : 2) &&
        rows <= 4 * three_rows &&
        ((rows % three_rows == 0 && rows % isa.rows != 0) || isa.leaves_three_rows(rows)))
      most = 3;
    if (vectors > most) {
      Index whole = divide((p.lanes - lane) >> shift, most).first;
      // A last vector by itself joins the tile before it, or shares the work evenly with it.
      const bool has_one_over = three_rows > 0 && vectors - whole * most == 1;
      if (has_one_over) --whole;
      if (whole > 0) add_columns(most, whole);
      if (has_one_over && most > 2) add_columns((vectors + 1) / 2, 1);
    }
    // A format need not have every width.
    while (vectors > 0)
      add_columns(isa.kernels.tallest(p.format, vectors).rows > 0 ? vectors : 1, 1);
  }

  /// Tile sizes are powers of two, 3 or 6, so this needs no slow division.
  static std::pair<Index, Index> divide(Index total, Index size) {
    const Index whole = (size % 3 == 0 ? total / 3 : total) >> std::countr_zero(to_size(size));
    return {whole, total - whole * size};
  }

  void add_strips(const Isa& isa, const Product& p, Index vectors, Rectangle area) {
    const KernelTable& table = isa.kernels;
    const Format format = p.format;
    const Index end = area.end_row;
    const auto add = [&](const MicroKernel& kernel, Index strips) {
      area.kernel = best_variant(isa, p, kernel, area.tile_lanes);
      area.end_row = area.row + strips * kernel.rows;
      rectangles_[count_++] = area;
      area.row = area.end_row;
    };
    const MicroKernel& tallest = table.tallest(format, vectors);
    // A few strips are quicker in one call than in two or three.
    if (const Index rows = end - area.row;
        tallest.rows == 6 && vectors > 2 && rows <= 20 && rows % 4 == 0 && rows != 12) {
      if (const MicroKernel& four = table.tallest(format, vectors, 4); four.rows == 4)
        return add(four, rows / 4);
    }
    if (end - area.row >= tallest.rows) {
      const auto [whole, rest] = divide(end - area.row, tallest.rows);
      // One row over would leave a strip of three, so three strips share it.
      if (rest == 1 && whole >= 2 && tallest.rows == 6 && format == Format::Fp32 && vectors == 2) {
        if (whole > 2) add(tallest, whole - 2);
        add(table.tallest(format, vectors, 5), 1);
        return add(table.tallest(format, vectors, 4), 2);
      }
      const Index half = (tallest.rows + rest + 1) / 2;
      const MicroKernel& shorter = table.tallest(format, vectors, half);
      // Eight sums barely hide their latency, but that counts for little in a short sum.
      const bool is_thin = rest * vectors < (loop_ == TileLoop::Short ? 8 : 9);
      const bool halves = rest > 0 && rest < half && is_thin && shorter.rows == half;
      if (whole > (halves ? 1 : 0)) add(tallest, whole - (halves ? 1 : 0));
      if (halves) add(shorter, 1);
    }
    if (area.row == end) return;
    const MicroKernel& last = table.tallest(format, vectors, end - area.row);
    add(last, last.rows == 1 ? end - area.row : 1);
  }

  Rectangle rectangles_[12];
  Index count_ = 0;
  TileLoop loop_ = TileLoop::General;
};

/// The deepest sum for which the next register tile's lanes can wait in the first cache level.
inline Index short_depth(const Isa& isa) { return isa.panel > 2 * line_floats ? 48 : 96; }

/// A product with its micro-kernels chosen. It is plain data, and knows no pointer to an operand.
class BoundProduct {
 public:
  [[nodiscard]] const Product& product() const { return product_; }

  STEMK_INLINE void bind(const Isa& isa, const Product& product) {
    KernelProduct& p = product_;
    static_cast<Product&>(p) = product;
    p.scales = p.alpha != 1;
    if (p.depth == 0) p.tap_count = 0;
    p.taps_end = p.taps + p.tap_count;
    p.b_ahead = lead_in_b(isa, p);
    // Packed panels hardly need prefetching. A dense `c` does, and gets it best a little at a time.
    p.sweeps_c = p.c_ahead > 0 && p.panel > 0 && p.c_row == p.lanes && p.depth >= isa.rows;
    p.ahead_step = p.sweeps_c ? ceil_div(isa.rows * isa.panel, p.depth) : p.b_step;
    if (p.sweeps_c) p.fetch_c = false;
    loop_ = best_loop(isa, p);
    cover_.make(isa, p, 0, p.rows, loop_);
    one_pass_ = p.tap_count * p.depth <= p.sum_block && !p.fetch_a;
  }

  /// `ahead` is what to prefetch meanwhile, or null.
  STEMK_INLINE void run(const Isa& isa, const Operands& operands,
                        Lookaheads* ahead = nullptr) const {
    if (!one_pass_ || ahead != nullptr) [[unlikely]]
      return run_in_blocks(isa, operands, ahead);
    for (const Rectangle& area : cover_) area.kernel(product_, area, operands, nullptr);
  }

  /// As `run` for a product that is not empty, with the operands `of(0)` to `of(count - 1)`. A
  /// small one would not repay planning its prefetches, so several share a queue.
  template <class OperandsOf>
  void run_each(const Isa& isa, Index count, OperandsOf of, Lookaheads* ahead) const {
    const KernelProduct& p = product_;
    const Index work = p.rows * p.lanes * p.tap_count * p.depth;
    if (!one_pass_ || ahead == nullptr || 2 * work > slab_work(isa)) {
      for (Index i = 0; i < count; ++i) run(isa, of(i), ahead);
      return;
    }
    const Index together = even_piece(count, slab_work(isa) / work);
    PrefetchQueue::Range ranges[most_ranges];
    for (Index i = 0; i < count;) {
      const Index products = std::min(together, count - i);
      PrefetchQueue queue{ranges, ranges};
      const Index segments =
          ahead->take(static_cast<double>(products * work), queue.end, ranges + most_ranges);
      set_pace(queue, segments, products * count_runs(isa, p, p.rows), p.depth);
      for (const Index end = i + products; i < end; ++i) {
        const Operands x = of(i);
        for (const Rectangle& area : cover_)
          area.kernel(p, area, x, queue.range != queue.end ? &queue : nullptr);
      }
    }
  }

 private:
  static constexpr Index most_ranges = 512;

  /// The multiply-adds that repay planning a queue of prefetches.
  static Index slab_work(const Isa& isa) { return isa.width * 131072; }

  static Index strip_rows(const Isa& isa, const Product& p) {
    return is_integer(p.format) ? isa.quantiser(p.format).kind.rows : isa.rows;
  }

  /// About how many times register tiles go through a tap, in so many rows.
  static Index count_runs(const Isa& isa, const Product& p, Index rows) {
    const Index panel = rows > 2 || p.panel > 0 ? isa.panel : 2 * isa.panel;
    const Index height = p.lanes < isa.panel ? most_tile_rows : strip_rows(isa, p);
    return p.tap_count * ceil_div(rows, height) * ceil_div(p.lanes, panel);
  }

  /// Spreads a queue's segments over `runs` of `depth` steps.
  static void set_pace(PrefetchQueue& queue, Index segments, Index runs, Index depth) {
    if (segments == 0) return;
    const Index each = ceil_div(segments, runs);
    queue.interval = std::max<Index>(8, round_up(ceil_div(depth, each), unrolled_steps));
    queue.burst = ceil_div(each, ceil_div(depth, queue.interval));
  }

  STEMK_INLINE static TileLoop best_loop(const Isa& isa, const KernelProduct& p) {
    if (p.sweeps_c) return TileLoop::General;
    if (p.tap_count == 1 && p.depth <= p.sum_block && p.c_row != 0 && !p.scales) {
      // Only short sums in narrow tiles on long rows can do without prefetching `c`.
      const bool needs_c = p.fetch_c && (p.panel > 0 || !isa.is_narrow());
      if (p.depth <= most_short_steps && !needs_c) return TileLoop::Short;
      if (!p.fetch_c) return TileLoop::Lean;
    }
    return p.depth >= unrolled_steps ? TileLoop::Unrolled : TileLoop::General;
  }

  /// How far beyond each step of `b` to prefetch.
  STEMK_INLINE static Index lead_in_b(const Isa& isa, const Product& p) {
    // A few dozen cycles, which is more steps of a narrower tile.
    const Index steps_on = (isa.is_narrow() ? 8 : 2) * p.b_step;
    // One or two rows wait for memory anyway, and the hardware prefetcher does better by itself.
    if (p.panel > 0) return p.rows <= 2 && p.format == Format::Fp32 ? 2 * p.b_step : steps_on;
    // Rows may begin anywhere in a cache line, and then their last line is the new one.
    const bool is_short = std::min(p.depth, p.sum_block) <= short_depth(isa);
    return (is_short ? isa.panel : steps_on) + line_floats - 1;
  }

  /// A block of the reduction is a few whole taps, or a slice of one. The first block brings the
  /// bias and the addend, and each later one adds to `c`.
  STEMK_NOINLINE void run_in_blocks(const Isa& isa, Operands x, Lookaheads* ahead) const {
    if (product_.tap_count * product_.depth <= product_.sum_block)
      return run_block(isa, product_, x, ahead);
    KernelProduct block = product_;
    const Index steps = even_piece(product_.depth, product_.sum_block, product_.block);
    const Index taps = std::max<Index>(product_.sum_block / steps, 1);
    const float* const a = x.a;
    const float* const b = x.b;
    for (Index step = 0; step < product_.depth; step += steps) {
      block.depth = std::min(steps, product_.depth - step);
      for (Index tap = 0; tap < product_.tap_count; tap += taps) {
        block.taps = product_.taps + tap;
        block.tap_count = std::min(taps, product_.tap_count - tap);
        block.taps_end = block.taps + block.tap_count;
        x.a = a + step * block.a_step;
        x.b = b + step * block.b_step;
        run_block(isa, block, x, ahead);
        x.addend = x.c;
        x.row_bias = x.lane_bias = nullptr;
        block.beta = 1;
        block.fetch_c = true;
      }
    }
  }

  void run_block(const Isa& isa, const KernelProduct& p, const Operands& x,
                 Lookaheads* ahead) const {
    const Index steps = p.tap_count * p.depth;
    PrefetchQueue::Range ranges[most_ranges];
    // A slab has enough rows to repay its planning, and few enough for the next slab's to wait in
    // the cache.
    const Index strip = strip_rows(isa, p);
    Index height = strip;
    while (height < p.rows && height * p.lanes * steps < slab_work(isa) / (p.fetch_a ? 4 : 1))
      height *= 2;
    Cover slab;
    for (Index row = 0, end = 0; row < p.rows; row = end) {
      end = p.rows - row < height + strip ? p.rows : row + height;
      PrefetchQueue queue{ranges, ranges};
      Index segments = 0;
      if (p.fetch_a)
        segments = list_rows(p, x, end, std::min({p.rows, 2 * end - row, end + 256}), queue.end);
      if (ahead != nullptr) {
        const auto work = static_cast<double>((end - row) * p.lanes * steps);
        segments += ahead->take(work, queue.end, ranges + most_ranges);
      }
      const bool whole = end - row == p.rows;
      if (!whole) slab.make(isa, p, row, end, loop_);
      if (steps > 0) set_pace(queue, segments, count_runs(isa, p, end - row), p.depth);
      for (const Rectangle& area : whole ? cover_ : slab)
        area.kernel(p, area, x, segments > 0 ? &queue : nullptr);
    }
  }

  /// Lists rows of `a` to prefetch, and returns their segments.
  static Index list_rows(const Product& p, const Operands& x, Index row, Index end,
                         PrefetchQueue::Range*& ranges) {
    const Index length = p.depth * p.a_step;
    const Index together = x.a_rows == nullptr && p.a_row > 0 && p.a_row <= length ? end - row : 1;
    const Index floats = std::max((together - 1) * p.a_row + length, Index{segment_floats});
    Index segments = 0;
    for (; row < end; row += together, segments += (floats + segment_floats - 1) / segment_floats)
      *ranges++ = {x.a + p.taps->a + (x.a_rows != nullptr ? x.a_rows[row] : row * p.a_row), floats};
    return segments;
  }

  KernelProduct product_;
  Cover cover_;
  TileLoop loop_ = TileLoop::General;
  bool one_pass_ = false;
};

/// For a product that is run once.
inline void multiply(const Isa& isa, const Product& product, const Operands& operands,
                     Lookaheads* ahead = nullptr) {
  BoundProduct bound;
  bound.bind(isa, product);
  bound.run(isa, operands, ahead);
}

}
