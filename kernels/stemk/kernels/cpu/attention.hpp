// Attention, one block of keys at a time, so that only a few rows of scores ever exist. Each query
// keeps its peak score so far, and its sums are scaled down whenever a later block raises that.
//
// A hidden key gets a score of minus infinity and a weight of 0, but neither hides a NaN. So a task
// whose result is not finite is done again carefully, with the same sums in the same order.
#pragma once

#include <bit>
#include <bitset>
#include <cmath>
#include <limits>

#include "stemk/kernels/cpu/copy/panels.hpp"
#include "stemk/kernels/cpu/integer_product.hpp"
#include "stemk/kernels/cpu/micro/isas.hpp"
#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class Attention {
 public:
  Attention(const Machine& machine, const AttentionCall& call) : isa_(machine.isa), call_(call) {
    const Index features = call.depth + call.channels;
    const Index fp32_budget = machine.caches.second / 2 / std::max<Index>(features, 1);
    allows_integers_ = call.precision >= Precision::reduced && isa_.int16;
    // Integers take half the room.
    const Index most = allows_integers_ ? 2 * fp32_budget : fp32_budget;
    if (allows_integers_) choose_integers(machine, most);
    const Index budget = scores_in_integers_ ? most : fp32_budget;
    threads_ = machine.threads_for(
        real(call.batches) *
        real(call.window > 0 ? std::min(call.keys, 2 * call.window) : call.keys) *
        (machine.cycles_for(real(call.queries) * real(features + 16)) + real(features) / 8));
    // Blocks of keys and strips of queries affect the bits, so they must not depend on the threads.
    keys_ = even_piece(call.keys, std::min(budget, Index{depth_block}), isa_.panel);
    const Index pieces = call.batches >= Index{8} * threads_ ? 1 : threads_;
    queries_ = even_piece(
        call.queries, std::min(queries_a_key * budget, ceil_div(call.queries, pieces)), strip_rows);
    queries_ = std::min(queries_, call.queries);
    few_queries_ = call.queries <= 2;
    // They are fewer than the scores, but a scale above 1 could overflow them.
    scales_queries_ = std::abs(call.scale) < 1 && call.keys > call.depth;
    // A real-time plan claims scratch for its largest size, so a smaller one must never claim more.
    most_keys_ = round_up(std::min({call.keys + 1, most + 1, depth_block}), isa_.panel);
    most_queries_ = std::min(call.queries, queries_a_key * most + strip_rows);
  }

  void run(ScratchPool& pool, Workers& workers) const {
    const Index size = lay_out(nullptr).size;
    const ScratchPool::Lease scratch = pool.claim(size);
    const Index blocks = ceil_div(call_.queries, queries_);
    share_among(workers, threads_, call_.batches * blocks, {scratch.data(), size},
                [&](int /*worker*/, float* memory) {
                  return [this, blocks, work = lay_out(memory)](Index begin, Index end) {
                    for (Index task = begin; task < end; ++task)
                      attend(task / blocks, task % blocks * queries_, work);
                  };
                });
  }

 private:
  static constexpr Index strip_rows = 24;  // A multiple of every register tile's height.
  /// In a task's block. Each key is packed once a task, so more queries repay that better.
  static constexpr Index queries_a_key = 4;

  struct Work {
    Matrix<float> queries;
    Matrix<float> scores;  ///< Of one strip.
    Matrix<float> sums;    ///< Weighted values, not yet divided by `totals`.
    float* peaks;
    float* totals;
    float* keys;
    float* values;
    // For products in integers.
    float* query_words = nullptr;
    float* weight_words = nullptr;  ///< Of one strip.
    float* key_words = nullptr;
    float* value_words = nullptr;
    float* staging = nullptr;
    Index size = 0;
  };

  /// A block of keys or values as the right side of a product.
  struct Panels {
    const float* data;
    Index step;
    Index panel;  ///< The stride, or 0 if they are not packed.
  };

  void choose_integers(const Machine& machine, Index budget) {
    const Index readers = std::min(
        {call_.queries, queries_a_key * budget, call_.window > 0 ? call_.window : index_limit});
    scores_in_integers_ = IntegerProduct::pays(machine, readers, call_.keys, call_.depth);
    // Keys share the scale of their values, so one that is hidden would change the others' bits.
    sums_in_integers_ = scores_in_integers_ && call_.mask == nullptr &&
                        IntegerProduct::pays(machine, readers, call_.channels,
                                             std::min({call_.keys, budget, depth_block}));
  }

  [[nodiscard]] Work lay_out(float* scratch) const {
    Index size = 0;
    const auto take = [&](Index floats) {
      const Index offset = std::exchange(size, size + round_up(floats, line_floats));
      return scratch != nullptr ? scratch + offset : nullptr;
    };
    const auto matrix = [&](Index rows, Index columns) {
      return Matrix<float>{take(rows * spread_pitch(columns)), spread_pitch(columns), 1};
    };
    Work work{matrix(most_queries_, call_.depth),
              matrix(strip_rows, most_keys_),
              matrix(most_queries_, call_.channels),
              take(most_queries_),
              take(most_queries_),
              take(most_keys_ * call_.depth),
              take(most_keys_ * round_up(call_.channels, isa_.panel))};
    if (allows_integers_) {
      const IntegerProduct scores{isa_, call_.depth};
      const IntegerProduct sums{isa_, most_keys_};
      work.query_words = take(most_queries_ * scores.pitch());
      work.weight_words = take(strip_rows * sums.pitch());
      work.key_words = take(scores.right_size(most_keys_));
      work.value_words = take(sums.right_size(call_.channels));
      work.staging = take(std::max(scores.staging_size(), sums.staging_size()));
    }
    work.size = size;
    return work;
  }

  /// Some queries of a task, on one block of keys.
  struct Strip {
    Index item;
    Index query;
    Index row;  ///< In the task.
    Index rows;
    Index key;
    Index skip;  ///< The keys of the block before that one.
    Index seen;  ///< The keys from there on that its last query reaches.
  };

  using KeySet = std::bitset<depth_block>;

  /// Some keys and their values. Each packed form is made when a strip first needs it.
  struct Block {
    Matrix<const float> keys;  ///< `[depth][key]`
    Matrix<const float> values;
    Index count;
    Panels key_panels{};
    Panels value_panels{};
    Quantised key_integers{};
    Quantised value_integers{};
    KeySet set_aside{};
  };

  void attend(Index item, Index first, const Work& work) const {
    const Index rows = std::min(queries_, call_.queries - first);
    const Matrix<float> output = call_.matrix(call_.output, item).from(first, 0);
    copy_matrix(isa_, rows, call_.depth, call_.matrix(call_.query, item).from(first, 0),
                work.queries);
    for (Index row = 0; row < rows && scales_queries_; ++row)
      scale_row(work.queries, row, call_.depth, call_.scale);
    average_values(item, first, rows, work, false);
    copy_matrix(isa_, rows, call_.channels, work.sums, output);
    if (all_finite(work.sums.data, rows * work.sums.row)) return;
    average_values(item, first, rows, work, true);
    for (Index row = 0; row < rows; ++row) {
      for (Index c = 0; c < call_.channels; ++c) {
        if (!is_finite(output(row, c))) output(row, c) = work.sums(row, c);
      }
    }
  }

  /// Leaves the outputs in `work.sums`. If `careful`, hidden keys and values count for nothing
  /// whatever they hold, and the weights are shrunk so that no sum overflows.
  void average_values(Index item, Index first, Index rows, const Work& work, bool careful) const {
    std::fill_n(work.sums.data, rows * work.sums.row, 0.0F);
    std::fill_n(work.peaks, rows, std::numeric_limits<float>::lowest());
    std::fill_n(work.totals, rows, 0.0F);
    // A power of two, which changes no rounding.
    const float headroom =
        careful ? static_cast<float>(std::bit_ceil(static_cast<std::uint64_t>(call_.keys))) : 1;

    const Quantised queries = scores_in_integers_ ? IntegerProduct{isa_, call_.depth}.left(
                                                        {work.queries.data, work.queries.row, 1},
                                                        rows, work.query_words, work.staging)
                                                  : Quantised{};
    // Whole panels of keys that lie before the window are skipped.
    const Index panel = scores_in_integers_ ? isa_.int16.panel() : isa_.panel;

    for (Index key = oldest(first) / keys_ * keys_; key < reach(first + rows - 1); key += keys_) {
      Block block{call_.matrix(call_.key, item).from(key, 0).transposed(),
                  call_.matrix(call_.value, item).from(key, 0),
                  std::min(keys_, reach(first + rows - 1) - key)};
      for (Index row = 0; row < rows; row += strip_rows) {
        const Index height = std::min(Index{strip_rows}, rows - row);
        const Index seen = std::min(block.count, reach(first + row + height - 1) - key);
        const Index skip = std::max<Index>(oldest(first + row) - key, 0) / panel * panel;
        if (seen <= skip) continue;
        const Strip strip{item, first + row, row, height, key + skip, skip, seen - skip};
        score(strip, block, queries, work);
        // Each row's weights wait for its peak, so the rows overlap only if those come first.
        for (Index i = 0; i < height; ++i) {
          if (careful) hide_scores(strip, i, work);
          find_peak(strip, i, work);
        }
        for (Index i = 0; i < height; ++i) {
          weigh(strip, i, work);
          if (careful) scale_row(work.scores, i, strip.seen, 1 / headroom);
        }
        add_values(strip, block, careful, work);
      }
    }
    for (Index row = 0; row < rows; ++row) {
      const float total = work.totals[row];
      scale_row(work.sums, row, call_.channels,
                !is_finite(total) ? total
                : total > 0       ? headroom / total
                                  : 0);
    }
  }

  /// A query sees the keys from `oldest` up to `reach`. The last query lies at the last key.
  [[nodiscard]] Index reach(Index query) const {
    const Index ahead = call_.causal ? 1 : call_.window > 0 ? call_.window : call_.queries;
    return std::min(call_.keys, call_.keys - call_.queries + query + ahead);
  }
  [[nodiscard]] Index oldest(Index query) const {
    if (call_.window == 0) return 0;
    return std::max<Index>(call_.keys - call_.queries + query - call_.window + 1, 0);
  }

  Panels panels_of(Matrix<const float> b, Index depth, Index lanes, float* packed,
                   bool must_pack) const {
    if (!must_pack && b.column == 1) return {b.data, b.row, 0};
    pack_panels(isa_, b, depth, lanes, isa_.panel, packed);
    return {packed, isa_.panel, depth * isa_.panel};
  }

  [[nodiscard]] Product product(Index rows, Index lanes, Index depth, Index a_row, Panels b,
                                Index c_row) const {
    return {.rows = rows,
            .lanes = lanes,
            .depth = depth,
            .a_row = a_row,
            .b_step = b.step,
            .panel = b.panel != 0 ? isa_.panel : 0,
            .b_panel = b.panel,
            .c_row = c_row};
  }

  /// For a call with a mask.
  [[nodiscard]] Matrix<const float> mask_of(const Strip& strip) const {
    return call_.matrix(*call_.mask, strip.item).from(strip.query, strip.key);
  }

  /// How many keys of its block a strip's row reaches.
  [[nodiscard]] Index length_of(const Strip& strip, Index i) const {
    return std::clamp<Index>(reach(strip.query + i) - strip.key, 0, strip.seen);
  }

  /// How many of them lie before its window.
  [[nodiscard]] Index passed_by(const Strip& strip, Index i) const {
    return std::clamp<Index>(oldest(strip.query + i) - strip.key, 0, length_of(strip, i));
  }

  static bool hides(float mask) {
    return std::bit_cast<std::uint32_t>(mask) == 0xff800000U;  // Minus infinity.
  }

  void score(const Strip& strip, Block& block, const Quantised& queries, const Work& work) const {
    float* const scores = work.scores.data;
    const float alpha = scales_queries_ ? 1 : call_.scale;
    const bool has_mask = call_.mask != nullptr;
    if (has_mask) copy_matrix(isa_, strip.rows, strip.seen, mask_of(strip), work.scores);
    if (scores_in_integers_) {
      const IntegerProduct integers{isa_, call_.depth};
      if (block.key_integers.words == nullptr)
        block.key_integers = integers.right(block.keys, block.count, work.key_words, work.staging);
      return integers.multiply({.rows = strip.rows,
                                .lanes = strip.seen,
                                .c_row = work.scores.row,
                                .alpha = alpha,
                                .beta = has_mask ? 1.0F : 0.0F},
                               integers.from(queries, strip.row),
                               integers.from(block.key_integers, strip.skip), scores);
    }
    const bool by_dots = few_queries_ && block.keys.row == 1;
    Panels& keys = block.key_panels;
    if (keys.data == nullptr)
      keys = by_dots ? Panels{block.keys.data, 1, block.keys.column}
                     : panels_of(block.keys, call_.depth, block.count, work.keys, !few_queries_);
    Product p =
        product(strip.rows, strip.seen, call_.depth, work.queries.row, keys, work.scores.row);
    p.alpha = alpha;
    const Index to_key = by_dots ? keys.panel : keys.panel != 0 ? call_.depth : 1;
    const Operands operands{work.queries.from(strip.row, 0).data, keys.data + strip.skip * to_key,
                            scores, has_mask ? scores : nullptr};
    by_dots ? STEMK_KERNEL(isa_, dot)(p, operands) : multiply(isa_, p, operands);
  }

  /// Adds the values of a block, times a strip's weights, to its sums.
  void add_values(const Strip& strip, Block& block, bool careful, const Work& work) const {
    float* const sums = work.sums.from(strip.row, 0).data;
    if (sums_in_integers_ && length_of(strip, 0) == block.count &&
        passed_by(strip, strip.rows - 1) == 0) {
      const IntegerProduct integers{isa_, block.count};
      if (block.value_integers.words == nullptr)
        block.value_integers =
            integers.right(block.values, call_.channels, work.value_words, work.staging);
      return integers.multiply(
          {.rows = strip.rows, .lanes = call_.channels, .c_row = work.sums.row},
          integers.left({work.scores.data, work.scores.row, 1}, strip.rows, work.weight_words,
                        work.staging),
          block.value_integers, sums);
    }
    Panels& values = block.value_panels;
    if (values.data == nullptr) {
      values = panels_of(block.values, block.count, call_.channels, work.values,
                         !few_queries_ || careful);
      if (careful) block.set_aside = clear_non_finite(work.values, block.count);
    }
    for (Index i = 0; i < strip.rows && careful; ++i)
      add_set_aside(strip, i, block.set_aside >> to_size(strip.skip),
                    block.values.from(strip.skip, 0), work);
    multiply(
        isa_,
        product(strip.rows, call_.channels, strip.seen, work.scores.row, values, work.sums.row),
        {work.scores.data, values.data + strip.skip * values.step, sums, sums});
  }

  void hide_scores(const Strip& strip, Index i, const Work& work) const {
    if (call_.mask == nullptr) return;
    const Matrix<const float> mask = mask_of(strip);
    for (Index key = 0; key < strip.seen; ++key) {
      if (hides(mask(i, key))) work.scores(i, key) = mask(i, key);
    }
  }

  /// Raises a row's peak to that of its new scores, and scales its sums down to match.
  void find_peak(const Strip& strip, Index i, const Work& work) const {
    const Index length = length_of(strip, i);
    float* const scores = work.scores.from(i, 0).data;
    float& peak = work.peaks[strip.row + i];
    float& total = work.totals[strip.row + i];
    std::fill(scores + length, scores + strip.seen, 0.0F);
    std::fill_n(scores, passed_by(strip, i), minus_infinity());
    if (length == 0) return;
    const float new_peak = STEMK_KERNEL(isa_, peak_of)(scores, length, peak);
    if (!is_finite(new_peak)) {
      total = quiet_nan();
      return;
    }
    if (new_peak > peak && is_finite(total) && total > 0) {
      const float decay = peak - new_peak > -87 ? std::exp(peak - new_peak) : 0;
      total *= decay;
      scale_row(work.sums, strip.row + i, call_.channels, decay);
    }
    peak = new_peak;
  }

  /// Turns a row of scores into weights.
  void weigh(const Strip& strip, Index i, const Work& work) const {
    float& total = work.totals[strip.row + i];
    if (!is_finite(total)) return;
    total += STEMK_KERNEL(isa_, weigh)(work.scores.from(i, 0).data, length_of(strip, i),
                                       work.peaks[strip.row + i]);
  }

  /// Zeroes the packed values of each key that has a NaN or infinity, and returns those keys.
  KeySet clear_non_finite(float* values, Index count) const {
    KeySet keys;
    for (Index key = 0; key < count; ++key) {
      const auto piece = [&](Index lane) { return values + lane * count + key * isa_.panel; };
      bool finite = true;
      for (Index lane = 0; lane < call_.channels; lane += isa_.panel)
        finite = finite && all_finite(piece(lane), std::min(isa_.panel, call_.channels - lane));
      keys[to_size(key)] = !finite;
      for (Index lane = 0; !finite && lane < call_.channels; lane += isa_.panel)
        std::fill_n(piece(lane), isa_.panel, 0.0F);
    }
    return keys;
  }

  /// Adds the values of those keys to a row that sees them.
  void add_set_aside(const Strip& strip, Index i, const KeySet& keys, Matrix<const float> values,
                     const Work& work) const {
    if (keys.none() || !is_finite(work.totals[strip.row + i])) return;
    const Index length = length_of(strip, i);
    const Matrix<const float> mask = call_.mask != nullptr ? mask_of(strip) : Matrix<const float>{};
    for (Index key = passed_by(strip, i); key < length; ++key) {
      if (!keys[to_size(key)] || (mask.data != nullptr && hides(mask(i, key)))) continue;
      for (Index c = 0; c < call_.channels; ++c)
        work.sums(strip.row + i, c) += work.scores(i, key) * values(key, c);
    }
  }

  void scale_row(Matrix<float> matrix, Index row, Index length, float factor) const {
    const Plane<float> values{matrix.from(row, 0).data, 0};
    isa_.multiply({{1, length}, values.read_only(), {&factor, 0, true}, {}, values});
  }

  const Isa& isa_;
  const AttentionCall& call_;
  int threads_ = 1;
  Index keys_ = 0;  // The size of a block.
  Index queries_ = 0;
  Index most_keys_ = 0;  // The room for a block.
  Index most_queries_ = 0;
  bool few_queries_ = false;  // Too few to repay packing.
  bool scales_queries_ = false;
  bool allows_integers_ = false;
  bool scores_in_integers_ = false;
  bool sums_in_integers_ = false;  // For the blocks that a whole strip sees.
};

}
