// Attention, one block of keys at a time, so that only a few rows of scores ever exist. Each query
// keeps its peak score so far, and its sums are scaled down whenever a later block raises that.
#pragma once

#include <cmath>
#include <limits>

#include "stemk/kernels/cpu/machine.hpp"
#include "stemk/kernels/cpu/multiply.hpp"
#include "stemk/kernels/cpu/panels.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Attention {
 public:
  Attention(const Machine& machine, const AttentionCall& call) : isa_(machine.isa), call_(call) {
    const Index features = call.depth + call.channels;
    const Index budget = machine.caches.second / 4 / std::max<Index>(features, 1);
    threads_ = machine.threads_for(
        real(call.batches) * real(call.keys) *
        (machine.cycles_for(real(call.queries) * real(features + 16)) + real(features) / 8));
    // Blocks of keys and strips of queries affect the bits, so they must not depend on the threads.
    keys_ = even_piece(call.keys, std::min(budget, Index{depth_block}), isa_.panel);
    const Index pieces = call.batches >= Index{4} * threads_ ? 1 : threads_;
    queries_ =
        even_piece(call.queries, std::min(2 * budget, ceil_div(call.queries, pieces)), strip_rows);
    queries_ = std::min(queries_, call.queries);
    few_queries_ = call.queries <= 2;
  }

  void run(ScratchPool& pool, Workers& workers) const {
    const Index size = lay_out(nullptr).size;
    const ScratchPool::Lease scratch = pool.claim(size * threads_);
    const Index blocks = ceil_div(call_.queries, queries_);
    share_out(workers, threads_, call_.batches * blocks, [&](int worker, Index begin, Index end) {
      for (Index task = begin; task < end; ++task)
        attend(task / blocks, task % blocks * queries_, lay_out(scratch.data() + worker * size));
    });
  }

 private:
  static constexpr Index strip_rows = Index{4} * tile_rows;

  struct Work {
    Matrix<float> queries;
    Matrix<float> scores;  ///< Of one strip.
    Matrix<float> sums;    ///< Weighted values, not yet divided by `totals`.
    float* peaks;
    float* totals;
    float* keys;
    float* values;
    Index size;
  };

  /// A block of keys or values as the right side of a product.
  struct Panels {
    const float* data;
    Index step;
    Index panel;
  };

  [[nodiscard]] Work lay_out(float* scratch) const {
    Index size = 0;
    const auto take = [&](Index floats) {
      const Index offset = std::exchange(size, size + round_up(floats, line_floats));
      return scratch != nullptr ? scratch + offset : nullptr;
    };
    const auto matrix = [&](Index rows, Index columns) {
      return Matrix<float>{take(rows * spread_pitch(columns)), spread_pitch(columns), 1};
    };
    return {matrix(queries_, call_.depth),
            matrix(strip_rows, keys_),
            matrix(queries_, call_.channels),
            take(queries_),
            take(queries_),
            take(keys_ * call_.depth),
            take(keys_ * round_up(call_.channels, isa_.panel)),
            size};
  }

  void attend(Index item, Index first, const Work& work) const {
    const Index rows = std::min(queries_, call_.queries - first);
    copy_matrix(isa_, rows, call_.depth, call_.matrix(call_.query, item).from(first, 0),
                work.queries);
    std::fill_n(work.sums.data, rows * work.sums.row, 0.0F);
    std::fill_n(work.peaks, rows, std::numeric_limits<float>::lowest());
    std::fill_n(work.totals, rows, 0.0F);

    for (Index key = 0; key < reach(first + rows - 1); key += keys_) {
      const Index count = std::min(keys_, reach(first + rows - 1) - key);
      const Matrix<const float> k = call_.matrix(call_.key, item).from(key, 0).transposed();
      const Matrix<const float> v = call_.matrix(call_.value, item).from(key, 0);
      const bool by_dots = few_queries_ && k.row == 1;
      const Panels keys =
          by_dots ? Panels{k.data, 1, k.column} : panels_of(k, call_.depth, count, work.keys);
      const Panels values = panels_of(v, count, call_.channels, work.values);
      for (Index row = 0; row < rows; row += strip_rows) {
        const Strip strip{item, first + row, row, std::min(Index{strip_rows}, rows - row), key};
        const Index seen = std::min(count, reach(strip.query + strip.rows - 1) - key);
        if (seen <= 0) continue;
        score(strip, seen, keys, by_dots, work);
        for (Index i = 0; i < strip.rows; ++i) weigh(strip, i, seen, work);
        accumulate(strip, seen, values, work);
      }
    }
    for (Index row = 0; row < rows; ++row) {
      const float total = work.totals[row];
      scale_sums(work, row, !is_finite(total) ? total : total > 0 ? 1 / total : 0);
    }
    copy_matrix(isa_, rows, call_.channels, work.sums,
                call_.matrix(call_.output, item).from(first, 0));
  }

  /// Some queries of a task, on one block of keys.
  struct Strip {
    Index item;
    Index query;
    Index row;  ///< In the task.
    Index rows;
    Index key;
  };

  /// How many keys a query sees.
  [[nodiscard]] Index reach(Index query) const {
    return call_.causal ? call_.keys - (call_.queries - 1 - query) : call_.keys;
  }

  Panels panels_of(Matrix<const float> b, Index depth, Index lanes, float* packed) const {
    if (few_queries_ && b.column == 1) return {b.data, b.row, isa_.panel};
    pack_panels(isa_, b, depth, lanes, packed);
    return {packed, isa_.panel, depth * isa_.panel};
  }

  [[nodiscard]] Product product(Index rows, Index lanes, Index depth, Matrix<float> a, Panels b,
                                Matrix<float> c) const {
    return {.rows = rows,
            .lanes = lanes,
            .depth = depth,
            .taps = &only_tap_,
            .tap_count = 1,
            .a = a.data,
            .a_row = a.row,
            .a_step = 1,
            .a_panel = tile_rows * a.row,
            .b = b.data,
            .b_step = b.step,
            .b_panel = b.panel,
            .c = c.data,
            .c_row = c.row};
  }

  void score(const Strip& strip, Index seen, Panels keys, bool by_dots, const Work& work) const {
    Product p =
        product(strip.rows, seen, call_.depth, work.queries.from(strip.row, 0), keys, work.scores);
    p.alpha = call_.scale;
    if (call_.mask != nullptr) {
      copy_matrix(isa_, strip.rows, seen,
                  call_.matrix(*call_.mask, strip.item).from(strip.query, strip.key), work.scores);
      p.beta = 1;
    }
    by_dots ? isa_.dot(p) : multiply(isa_, p);
  }

  /// Turns a row of scores into weights.
  void weigh(const Strip& strip, Index i, Index seen, const Work& work) const {
    const Index length = std::min(seen, reach(strip.query + i) - strip.key);
    float* const scores = work.scores.from(i, 0).data;
    float& peak = work.peaks[strip.row + i];
    float& total = work.totals[strip.row + i];
    if (length <= 0) return;
    const float new_peak = isa_.peak_of(scores, length, peak);
    if (!is_finite(new_peak)) {
      total = quiet_nan();
      return;
    }
    if (new_peak > peak && is_finite(total) && total > 0) {
      const float decay = std::exp(std::max(peak - new_peak, -87.0F));
      total *= decay;
      scale_sums(work, strip.row + i, decay);
    }
    peak = new_peak;
    total += isa_.weigh(scores, length, peak);
  }

  /// A causal query must not touch a later value even with a weight of 0, since it may be NaN. So
  /// each row takes by itself the keys that the strip's first query does not see.
  void accumulate(const Strip& strip, Index seen, Panels values, const Work& work) const {
    const auto add = [&](Index i, Index rows, Index begin, Index end) {
      if (end <= begin) return;
      Product p = product(rows, call_.channels, end - begin, work.scores.from(i, begin),
                          {values.data + begin * values.step, values.step, values.panel},
                          work.sums.from(strip.row + i, 0));
      p.beta = 1;
      multiply(isa_, p);
    };
    const Index shared = std::clamp<Index>(reach(strip.query) - strip.key, 0, seen);
    add(0, strip.rows, 0, shared);
    for (Index i = 1; i < strip.rows && shared < seen; ++i)
      add(i, 1, shared, std::min(seen, reach(strip.query + i) - strip.key));
  }

  void scale_sums(const Work& work, Index row, float factor) const {
    const Plane<float> sums{work.sums.from(row, 0).data, 0};
    isa_.scale({{1, call_.channels}, sums.read_only(), {&factor, 0, true}, sums});
  }

  const Isa& isa_;
  const AttentionCall& call_;
  Tap only_tap_;
  int threads_ = 1;
  Index keys_ = 0;  // The size of a block.
  Index queries_ = 0;
  bool few_queries_ = false;  // Too few to repay packing.
};

}
