// Matrix products whose operands all change. A block of `b` is packed into the second cache level,
// and rows of `a` pass over it from where they are. Small and thin products pack nothing.
#pragma once

#include <optional>

#include "stemk/core/axes.hpp"
#include "stemk/kernels/cpu/copy/panels.hpp"
#include "stemk/kernels/cpu/integer_product.hpp"
#include "stemk/kernels/cpu/micro/isas.hpp"
#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// A product that is bound to the shapes and strides of a call. It keeps none of its pointers.
class Gemm {
 public:
  /// `machine` must outlive it.
  STEMK_INLINE Gemm(const Machine& machine, const GemmCall& call)
      : isa_(machine.isa),
        batches_(call.batches),
        m_(call.m),
        n_(call.n),
        k_(call.k),
        alpha_(k_ > 0 ? call.options.alpha : 1),
        beta_(call.options.beta) {
    read_strides(call);
    const Index cache = machine.caches.second;
    const Index elements = m_ * k_ + k_ * n_ + m_ * n_;
    const bool a_has_steps = a_.column == 1 || k_ <= 1;
    use_dot_ = b_.row == 1 && a_has_steps && k_ >= 2 * isa_.width &&
               (m_ <= most_dot_rows(cache) || n_ < isa_.width / 2);
    // Packing takes about as long as a strip of rows does. It gains more where `b` outgrows the
    // cache, or where its rows fall in the same few sets.
    const Index b_span = k_ * std::max(magnitude(b_.row), n_);
    const bool is_slow_to_read = b_span > cache || b_.row % 512 == 0;
    const bool repays_packing = b_span > cache / 8 && m_ > (is_slow_to_read ? 2 : 8) * isa_.rows;
    pack_b_ = !use_dot_ && k_ > 0 && (repays_packing || (b_.column != 1 && n_ != 1));
    pack_a_ = !a_has_steps && n_ > isa_.panel && magnitude(a_.column) * k_ > cache / 8;
    stage_c_ = c_.column != 1 && n_ > 1;
    in_integers_ =
        call.options.precision >= Precision::reduced && IntegerProduct::pays(machine, m_, n_, k_);
    if (in_integers_) pack_a_ = pack_b_ = true;
    if (machine.threads > 1) {
      threads_ =
          machine.threads_for(real(batches_) * (machine.cycles_for(real(m_) * real(n_) * real(k_)) +
                                                real(elements) / 8));
    }
    rows_ = m_;
    lanes_ = n_;
    depth_ = piece_depth_ = k_;
    tasks_ = batches_;
    if (pack_a_ || pack_b_ || stage_c_ || threads_ > 1 || k_ > depth_block ||
        capped_product(elements, batches_) > cache)
      cut_into_blocks(machine, elements);
    bind_block(first_block_, rows_, lanes_, depth_, beta_, c_.row);
  }

  STEMK_INLINE void run(const float* a, const float* b, float* c, ScratchPool& pool,
                        Workers& workers) const {
    if (k_ == 0) a = b = c;  // They are not read, but may be null, which takes no offset.
    const Data data = flipped_ ? Data{b, a, c} : Data{a, b, c};
    if (in_blocks_) return run_tasks(data, pool, workers);
    const FloatMode mode;
    multiply_block(first_block_, data, nullptr);
    if (batches_ > 1) run_later_items(data);
  }

  [[nodiscard]] Index tasks() const { return tasks_; }

 private:
  static constexpr Index integer_rows = 24;  // That are quantised at a time.

  struct Data {
    const float* a;
    const float* b;
    float* c;
  };
  struct Strides {
    Index row;
    Index column;
  };
  struct BatchAxis {
    Index size;
    std::array<Index, 3> strides;  // Of `a`, `b` and `c`.
  };

  /// Dot products spare transposing `b`, but each must add up its lanes, which only long ones
  /// repay.
  [[nodiscard]] Index most_dot_rows(Index cache) const {
    return std::clamp<Index>(std::min((k_ >> isa_.width_bits) * 3 / 4, cache / 8 / k_), 2, 12);
  }

  /// Lanes run along a row of `c`. The transposed product serves where its columns suit better.
  STEMK_INLINE void read_strides(const GemmCall& call) {
    const auto strides = [](const auto& view) {
      return Strides{view.strides()[view.rank() - 2], view.strides().back()};
    };
    const auto swapped = [](Strides s) { return Strides{s.column, s.row}; };
    c_ = strides(call.c);
    flipped_ = m_ > 1 && (n_ == 1 || magnitude(c_.row) < magnitude(c_.column));
    a_ = flipped_ ? swapped(strides(call.b)) : strides(call.a);
    b_ = flipped_ ? swapped(strides(call.a)) : strides(call.b);
    if (flipped_) {
      c_ = swapped(c_);
      std::swap(m_, n_);
    }
    // The stride of an axis of size 1 means nothing, and may be large enough to overflow.
    if (m_ == 1) a_.row = c_.row = 0;
    if (k_ <= 1) a_.column = b_.row = 0;
    if (k_ == 0) a_.row = b_.column = 0;
    if (batches_ > 1) read_batch_axes(call);
  }

  STEMK_NOINLINE void read_batch_axes(const GemmCall& call) {
    for (int back = call.c.rank(); back > 2; --back) {
      const auto stride = [&](const auto& view) {
        const int axis = view.rank() - back;
        return axis >= 0 && view.shape()[axis] > 1 && view.layout().elements() > 0
                   ? view.strides()[axis]
                   : 0;
      };
      if (const Index size = call.c.shape()[call.c.rank() - back]; size > 1) {
        batch_[batch_axes_++] = {size,
                                 {stride(flipped_ ? call.b : call.a),
                                  stride(flipped_ ? call.a : call.b), stride(call.c)}};
      }
    }
    batch_axes_ = merge_axes(batch_, batch_axes_, [](const BatchAxis& a) { return a.strides; });
  }

  [[nodiscard]] STEMK_INLINE Data item_of(Data data, Index item) const {
    for (int i = batch_axes_ - 1; item > 0; --i) {
      const Index outer = i == 0 ? 0 : item / batch_[i].size;
      const Index index = std::exchange(item, outer) - outer * batch_[i].size;
      const auto [a, b, c] = batch_[i].strides;
      data = {data.a + index * a, data.b + index * b, data.c + index * c};
    }
    return data;
  }

  STEMK_NOINLINE void cut_into_blocks(const Machine& machine, Index elements) {
    const Index cache = machine.caches.second;
    in_blocks_ = true;
    far_ = capped_product(elements, batches_) > cache;
    streams_c_ =
        !stage_c_ && k_ <= 128 && n_ >= 512 && batches_ * m_ * n_ > machine.caches.last / 2;
    // Distant rows of `b` are as many streams, and the hardware prefetcher follows only a few.
    const bool streams_b =
        !use_dot_ && !pack_b_ && k_ * n_ > cache && n_ > 4 * isa_.panel && magnitude(b_.row) > 512;
    // With few rows, fetching `b` from memory takes as long as multiplying by it, so the two must
    // overlap.
    fetch_b_ = pack_b_ && !in_integers_ && m_ <= 128 && k_ * n_ > cache &&
               elements > machine.caches.last / 2;

    // The pieces and the depth affect the result's bits, so they must not depend on the threads.
    const Index output_tiles = batches_ * ceil_div(m_, 4 * isa_.rows) * ceil_div(n_, isa_.panel);
    if (!stage_c_ && k_ >= 4 * depth_block && output_tiles <= 32)
      piece_depth_ = even_piece(k_, std::max(depth_block, ceil_div(k_ * output_tiles, 256)), 128);
    pieces_ = k_ > 0 ? ceil_div(k_, piece_depth_) : 1;
    depth_ = use_dot_
                 ? piece_depth_
                 : even_piece(
                       piece_depth_,
                       streams_b ? 16 : std::min<Index>(fetch_b_ ? 128 : depth_block, cache / 256));
    // Rows are quantised again for each block of lanes, so those blocks are shallow and wide.
    if (in_integers_)
      depth_ = even_piece(piece_depth_, Quantiser::longest_block, isa_.int16.granule());
    depth_ = std::min(depth_, k_);
    panel_ = in_integers_ ? isa_.int16.panel() : pack_b_ ? isa_.panel_for(n_, m_) : isa_.panel;
    const Index most_lanes = streams_b ? cache / 64
                                       : cache /
                                             (fetch_b_       ? 4
                                              : in_integers_ ? 1
                                                             : 2) /
                                             std::clamp<Index>(depth_, 32, depth_block);
    lanes_ = even_piece(n_, most_lanes, panel_);
    if ((pack_a_ && !in_integers_) || stage_c_) rows_ = even_piece(m_, 384, isa_.rows);
    share_out_blocks();
    worker_size_ =
        packed_a_size() + packed_b_size() + (stage_c_ ? rows_ * spread_pitch(lanes_) : 0);
    partials_size_ = (pieces_ - 1) * batches_ * m_ * n_;
    rows_ = std::min(rows_, m_);
    lanes_ = std::min(lanes_, n_);
  }

  /// Makes the blocks smaller until all threads have as many.
  void share_out_blocks() {
    // Threads that write parts of the same rows prefetch each other's cache lines. So each takes
    // rows of its own, if those are enough to repay packing `b` again.
    const Index least_rows = std::max(2 * isa_.rows, pack_b_ ? capped_product(n_, k_) / 512 : 0);
    if (const Index shares = std::min<Index>(threads_, m_ / least_rows);
        shares > 1 && batches_ * pieces_ % threads_ != 0)
      rows_ = round_up(ceil_div(m_, round_up(ceil_div(m_, rows_), shares)), isa_.rows);
    const auto count = [&] {
      return tasks_ = batches_ * pieces_ * ceil_div(m_, rows_) * ceil_div(n_, lanes_);
    };
    while (count() < Index{8} * threads_ && tasks_ % threads_ != 0) {
      // Narrower blocks cost nothing more to pack, so they come first, but not in integers.
      if (lanes_ > panel_ && ((lanes_ > 4 * panel_ && !in_integers_) || lanes_ >= rows_)) {
        lanes_ = even_piece(n_, lanes_ - panel_, panel_);
      } else if (rows_ > isa_.rows) {
        rows_ = even_piece(m_, rows_ - isa_.rows, isa_.rows);
      } else {
        break;
      }
    }
  }

  [[nodiscard]] Index packed_a_size() const {
    if (!in_integers_) return pack_a_ ? rows_ * spread_pitch(depth_) : 0;
    const IntegerProduct product{isa_, depth_};
    return round_up(integer_rows * product.pitch() + product.staging_size(), line_floats);
  }
  [[nodiscard]] Index packed_b_size() const {
    if (in_integers_) return IntegerProduct{isa_, depth_}.right_size(lanes_);
    return pack_b_ ? round_up(depth_ * round_up(lanes_, panel_), line_floats) : 0;
  }

  STEMK_INLINE void bind_block(BoundProduct& bound, Index rows, Index lanes, Index depth,
                               float beta, Index c_row) const {
    bound.bind(isa_, {.rows = rows,
                      .lanes = lanes,
                      .depth = depth,
                      .a_row = pack_a_ ? spread_pitch(depth_) : a_.row,
                      .a_step = pack_a_ ? 1 : a_.column,
                      .b_step = pack_b_ ? panel_ : b_.row,
                      .panel = pack_b_ ? panel_ : 0,
                      .b_panel = use_dot_ ? b_.column : depth * panel_,
                      .c_row = stage_c_ ? spread_pitch(lanes_) : c_row,
                      .alpha = alpha_,
                      .beta = beta,
                      .fetch_a = far_ && !pack_a_ && a_.column == 1,
                      .fetch_c = streams_c_ || (far_ && beta != 0),
                      .c_ahead = !streams_c_                 ? 0
                                 : pack_b_ && lanes == c_row ? isa_.rows * lanes
                                                             : isa_.panel});
  }

  STEMK_INLINE void multiply_block(const BoundProduct& bound, Data block, Lookaheads* ahead) const {
    const Operands operands{block.a, block.b, block.c,
                            bound.product().beta != 0 ? block.c : nullptr};
    use_dot_ ? STEMK_KERNEL(isa_, dot)(bound.product(), operands)
             : bound.run(isa_, operands, ahead);
  }

  STEMK_NOINLINE void run_later_items(const Data& data) const {
    for (Index item = 1; item < batches_; ++item)
      multiply_block(first_block_, item_of(data, item), nullptr);
  }

  STEMK_NOINLINE void run_tasks(const Data& data, ScratchPool& pool, Workers& workers) const {
    const ScratchPool::Lease scratch = pool.claim(worker_size_ + partials_size_);
    float* const partials = scratch.data() + worker_size_;
    share_among(workers, threads_, tasks_, {scratch.data(), worker_size_},
                [&](int /*worker*/, float* memory) {
                  return [&, memory](Index begin, Index end) {
                    for (Index task = begin; task < end; ++task)
                      compute_task(data, task, memory, partials);
                  };
                });
    if (pieces_ > 1) add_partials(data, partials);
  }

  /// Tasks count through `[item][piece][block of rows][block of lanes]`. The first piece of the
  /// reduction goes to `c`, and the others to `partials`.
  void compute_task(const Data& data, Index task, float* scratch, float* partials) const {
    const auto next_index = [&](Index total, Index size) {
      if (total <= size) return Index{0};
      const Index count = ceil_div(total, size);
      return std::exchange(task, task / count) % count;
    };
    const Index lane = next_index(n_, lanes_) * lanes_;
    const Index row = next_index(m_, rows_) * rows_;
    const Index piece = next_index(k_, piece_depth_);
    const Index rows = std::min(rows_, m_ - row);
    const Index lanes = std::min(lanes_, n_ - lane);
    const Data item = item_of(data, task);
    const Matrix<const float> a{item.a, a_.row, a_.column};
    const Matrix<const float> b{item.b, b_.row, b_.column};
    const Matrix<float> corner =
        (piece == 0 ? Matrix<float>{item.c, c_.row, c_.column}
                    : Matrix<float>{partials + (task * (pieces_ - 1) + piece - 1) * m_ * n_, n_, 1})
            .from(row, lane);
    float* const packed_b = scratch + packed_a_size();
    const Matrix<float> sums =
        stage_c_ ? Matrix<float>{packed_b + packed_b_size(), spread_pitch(lanes_), 1} : corner;
    if (stage_c_ && beta_ != 0) copy_matrix(isa_, rows, lanes, corner, sums);

    std::optional<Lookaheads> ahead;
    if (fetch_b_) ahead.emplace();
    BoundProduct own;
    const Index first = piece * piece_depth_;
    const Index end = std::min(k_, first + piece_depth_);
    for (Index step = first; step < end || step == first; step += std::max<Index>(depth_, 1)) {
      const Index depth = std::min(depth_, end - step);
      const float beta = step == 0 ? beta_ : step > first ? 1 : 0;
      if (in_integers_) {
        multiply_integers({.rows = rows, .lanes = lanes, .depth = depth, .beta = beta},
                          a.from(row, step), b.from(step, lane), sums, scratch);
        continue;
      }
      const bool is_usual = step == 0 && rows == rows_ && lanes == lanes_;
      const bool is_as_before = step > first + depth_ && depth == depth_;
      if (!is_usual && !is_as_before) bind_block(own, rows, lanes, depth, beta, corner.row);
      if (fetch_b_) {
        const bool last = step + depth >= k_;
        ahead->weights.aim(box_of(b, last ? 0 : step + depth, last ? lane + lanes_ : lane),
                           real(rows * lanes * depth));
      }
      multiply_block(is_usual ? first_block_ : own,
                     {left_block(a.from(row, step), rows, depth, scratch),
                      right_block(b.from(step, lane), depth, lanes, packed_b), sums.data},
                     ahead ? &*ahead : nullptr);
    }
    if (stage_c_) copy_matrix(isa_, rows, lanes, sums, corner);
  }

  /// Quantises a block of `b`, and then a few rows of `a` at a time, while the next are fetched.
  STEMK_NOINLINE void multiply_integers(Product p, Matrix<const float> a, Matrix<const float> b,
                                        Matrix<float> c, float* scratch) const {
    const IntegerProduct product{isa_, p.depth};
    float* const staging = scratch + integer_rows * product.pitch();
    const Quantised right = product.right(b, p.lanes, scratch + packed_a_size(), staging);
    p.c_row = c.row;
    p.alpha = alpha_;
    p.fetch_c = far_;
    p.c_ahead = streams_c_ ? 2 * product.panel() : 0;
    Lookaheads ahead;
    for (Index row = 0, rows = p.rows; row < rows; row += integer_rows) {
      p.rows = std::min(Index{integer_rows}, rows - row);
      const Index next = std::min(Index{integer_rows}, rows - row - p.rows);
      const bool fetches = far_ && next > 0 && a.column == 1;
      if (fetches) {
        ahead.input.aim(
            MemoryBox{a.from(row + p.rows, 0).data}.repeat(p.depth, 1).repeat(next, a.row),
            real(p.rows * p.lanes * product.pitch()));
      }
      product.multiply(p, product.left(a.from(row, 0), p.rows, scratch, staging), right,
                       c.from(row, 0).data, fetches ? &ahead : nullptr);
    }
  }

  /// Adds the later pieces to `c`, in their order.
  void add_partials(const Data& data, const float* partials) const {
    const FloatMode mode;
    const float one = 1;
    BoundProduct sum;
    sum.bind(isa_, {.rows = 1, .lanes = n_, .depth = pieces_ - 1, .a_step = 0, .b_step = m_ * n_});
    for (Index item = 0; item < batches_; ++item, partials += (pieces_ - 1) * m_ * n_) {
      for (Index row = 0; row < m_; ++row) {
        float* const c = item_of(data, item).c + row * c_.row;
        sum.run(isa_, {&one, partials + row * n_, c, c});
      }
    }
  }

  [[nodiscard]] MemoryBox box_of(Matrix<const float> b, Index step, Index lane) const {
    if (lane >= n_) return {};
    const Index depth = std::min(depth_, k_ - step);
    const Index lanes = std::min(lanes_, n_ - lane);
    MemoryBox box{b.from(step, lane).data};
    return b.row == 1 ? box.repeat(depth, 1).repeat(lanes, b.column)
                      : box.repeat(lanes, b.column).repeat(depth, b.row);
  }

  const float* left_block(Matrix<const float> a, Index rows, Index depth, float* packed) const {
    if (!pack_a_) return a.data;
    copy_matrix(isa_, rows, depth, a, {packed, spread_pitch(depth_), 1});
    return packed;
  }

  const float* right_block(Matrix<const float> b, Index depth, Index lanes, float* packed) const {
    if (!pack_b_) return b.data;
    pack_panels(isa_, b, depth, lanes, panel_, packed);
    return packed;
  }

  const Isa& isa_;
  Index batches_;
  Index m_;
  Index n_;
  Index k_;
  float alpha_;
  float beta_;
  Strides a_;
  Strides b_;
  Strides c_;
  int batch_axes_ = 0;
  int threads_ = 1;
  bool flipped_;
  bool use_dot_;
  bool in_integers_;
  bool pack_a_;
  bool pack_b_;
  bool stage_c_;
  bool in_blocks_ = false;
  bool fetch_b_ = false;
  bool far_ = false;  // The operands outgrow the second cache level.
  bool streams_c_ = false;
  Index panel_ = 0;  // The lanes in a panel of packed `b`.
  Index rows_;       // The size of a block.
  Index lanes_;
  Index depth_;
  Index piece_depth_;  // A deep reduction with few outputs is cut into pieces, for the threads.
  Index pieces_ = 1;
  Index tasks_;
  Index worker_size_ = 0;
  Index partials_size_ = 0;
  BoundProduct first_block_;
  BatchAxis batch_[Shape::capacity];
};

}
