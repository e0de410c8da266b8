// A product in 16-bit integers whose operands both change from call to call.
#pragma once

#include "stemk/kernels/cpu/copy/panels.hpp"
#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// An operand as it was given, and as integers.
struct Quantised {
  Matrix<const float> plain{};  ///< Its rows run along the reduction.
  const float* words = nullptr;
  bool is_whole = true;  ///< No block was set aside.
};

class IntegerProduct {
 public:
  /// Whether it clearly beats fp32's peak, where each side is quantised for a product of this size.
  static bool pays(const Machine& machine, Index rows, Index lanes, Index depth) {
    const Quantiser& quantiser = machine.isa.int16;
    if (!quantiser || depth < 32 || std::min(rows, lanes) < 32) return false;
    const Blocks blocks{quantiser, depth};
    const double vectors = machine.turns() / real(quantiser.width);
    const double a_row = machine.quantising_cycles(Format::Int16, depth);
    const double a_sum = real(blocks.words()) * machine.step_cycles(Format::Int16) +
                         real(blocks.count()) * machine.core.integers.scaled_sum;
    // The right side is also transposed once more than in fp32.
    const double a_lane = a_row + real(depth) * vectors * machine.core.costs[transposed_vectors];
    return machine.cycles_for(real(rows) * real(lanes) * real(depth)) >
           least_gain *
               (real(rows) * a_row + real(lanes) * (a_lane + real(rows) * vectors * a_sum));
  }

  /// `isa` must outlive it.
  IntegerProduct(const Isa& isa, Index depth)
      : isa_(isa), blocks_(isa.int16, depth), depth_(depth), words_(blocks_.words()) {}

  /// From one quantised row to the next.
  [[nodiscard]] Index pitch() const { return words_; }
  [[nodiscard]] Index right_size(Index lanes) const { return round_up(lanes, panel()) * words_; }
  /// The scratch that quantising either side needs meanwhile.
  [[nodiscard]] Index staging_size() const { return panel() * (spread_pitch(depth_) + words_); }

  Quantised left(Matrix<const float> a, Index rows, float* words, float* staging) const {
    bool is_whole = true;
    for (Index row = 0; row < rows; row += panel()) {
      is_whole &= quantise(Side::Left, a.from(row, 0), std::min(panel(), rows - row),
                           words + row * words_, staging);
    }
    return {a, words, is_whole};
  }

  /// `b` is `[depth][lanes]`.
  Quantised right(Matrix<const float> b, Index lanes, float* panels, float* staging) const {
    float* const rows = staging + panel() * spread_pitch(depth_);
    bool is_whole = true;
    for (Index lane = 0; lane < lanes; lane += panel()) {
      const Index count = std::min(panel(), lanes - lane);
      is_whole &= quantise(Side::Right, b.transposed().from(lane, 0), count, rows, staging);
      isa_.copy(rows, panels + lane * words_, {words_, 1, panel()}, {count, words_, 1});
    }
    return {b.transposed(), panels, is_whole};
  }

  /// An operand from one of its rows on. On the right, that must begin a panel.
  [[nodiscard]] Quantised from(const Quantised& operand, Index row) const {
    return {operand.plain.from(row, 0), operand.words + row * words_, operand.is_whole};
  }

  /// `p` gives the rows, the lanes, and all that concerns `c`, to which a `beta` other than 0 adds.
  void multiply(Product p, const Quantised& a, const Quantised& b, float* c,
                Lookaheads* ahead = nullptr) const {
    p.depth = p.a_row = words_;
    p.sum_block = Quantiser::most_words;
    p.block = blocks_.block_words();
    p.panel = p.b_step = panel();
    p.b_panel = words_ * panel();
    p.format = Format::Int16;
    cpu::multiply(isa_, p, {a.words, b.words, c, p.beta != 0 ? c : nullptr}, ahead);
    if (!a.is_whole || !b.is_whole) add_set_aside(p, a, b, {c, p.c_row, 1});
  }

  [[nodiscard]] Index panel() const { return isa_.int16.panel(); }

 private:
  /// For a panel of rows or fewer.
  bool quantise(Side side, Matrix<const float> from, Index rows, float* words,
                float* staging) const {
    if (from.column != 1) {
      copy_matrix(isa_, rows, depth_, from, {staging, spread_pitch(depth_), 1});
      from = {staging, spread_pitch(depth_), 1};
    }
    return blocks_.quantise(side, rows, {from.data, from.row}, {words, words_});
  }

  /// Adds plainly each product of two blocks of which one was set aside.
  STEMK_COLD void add_set_aside(const Product& p, const Quantised& a, const Quantised& b,
                                Matrix<float> c) const {
    for (Index first = 0, word = BlockHeader::scale; first < depth_;
         first += blocks_.block(), word += blocks_.block_words()) {
      const Index end = std::min(depth_, first + blocks_.block());
      for (Index lane = 0; lane < p.lanes; ++lane) {
        const float lane_scale =
            b.words[lane / panel() * p.b_panel + word * panel() + lane % panel()];
        for (Index row = 0; row < p.rows; ++row) {
          if (lane_scale >= 0 && a.words[row * words_ + word] >= 0) continue;
          float sum = 0;
          for (Index i = first; i < end && !is_nan(sum); ++i)
            sum += a.plain(row, i) * b.plain(lane, i);
          c(row, lane) += p.alpha * sum;
        }
      }
    }
  }

  const Isa& isa_;
  Blocks blocks_;
  Index depth_;
  Index words_;
};

}
