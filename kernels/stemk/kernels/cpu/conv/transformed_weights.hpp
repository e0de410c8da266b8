// A layer's weights, transformed in double precision and packed for a fast convolution's products.
//
// No plain copy is kept. The rare tile that needs one transforms them back, which is right to
// within rounding. Only the signs are kept as they were, since they decide what an infinity
// becomes.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/conv/schemes.hpp"
#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/cpu/tiled/tiling.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class TransformedWeights {
 public:
  TransformedWeights(const FastSizes& sizes, const Tiling& tiling, const Geometry& geometry,
                     const LayerWeights& constants, const Isa& isa)
      : sizes_(sizes),
        taps_(Index{sizes.y().taps} * sizes.x().taps),
        block_(tiling.block),
        phases_(geometry.phase_count),
        lanes_(round_up(phases_ * block_, isa.width)),
        panel_(isa.panel_for(lanes_)),
        product_size_(round_up(lanes_, panel_) * sizes.depth),
        block_size_(lanes_ + sizes.products * product_size_),
        packed_(capped_product(block_size_, std::ssize(tiling.blocks))),
        signs_(to_size(std::ssize(tiling.blocks) * taps_ * product_size_ / 4)),
        tap_factors_(factors_of(&Scheme::tap_factor)) {
    pack(geometry, WeightReader{geometry, constants}, tiling.blocks);
  }

  [[nodiscard]] Index size() const { return packed_.size(); }
  [[nodiscard]] Index panel() const { return panel_; }
  [[nodiscard]] const float* bias(std::size_t block) const {
    return packed_.data() + static_cast<Index>(block) * block_size_;
  }
  [[nodiscard]] const float* at(std::size_t block, Index product) const {
    return bias(block) + lanes_ + product * product_size_;
  }

  /// What to fetch while a block computes: its weights, one product or `lead` floats ahead.
  [[nodiscard]] MemoryBox ahead_of(std::size_t block, Index lead) const {
    const float* first = at(block, 0) + std::min(product_size_, lead);
    return MemoryBox{first}.repeat(std::min<Index>(block_size_, packed_.data() + size() - first),
                                   1);
  }

  /// Writes the plain weights of one tap of the scheme as `[step][panel()]`, for `steps` of the
  /// products' depth, and the panel that begins at `lane`.
  void recover(const Isa& isa, std::size_t block, Index tap, Index lane, Index step, Index steps,
               float* to) const {
    float factors[most_points * most_points];
    for (Index product = 0; product < sizes_.products; ++product)
      factors[product] = static_cast<float>(tap_factors_[to_size(product * taps_ + tap)]);
    const Index first = lane * sizes_.depth + step * panel_;
    multiply(
        isa,
        {.rows = 1, .lanes = steps * panel_, .depth = sizes_.products, .b_step = product_size_},
        {factors, at(block, 0) + first, to});
    const std::uint8_t* signs = &signs_[sign_index(block, tap, first)];
    for (Index i = 0; i < steps * panel_; ++i)
      to[i] = with_sign(to[i], static_cast<unsigned>(signs[i / 4] >> i % 4 * 2));
  }

 private:
  /// A sign is two bits: whether the weight is not zero, and above that whether it is negative.
  static unsigned sign_of(double weight) {
    return (weight != 0 ? 1U : 0U) | (weight < 0 ? 2U : 0U);
  }

  static float with_sign(float weight, unsigned sign) {
    constexpr std::uint32_t least_normal = 0x00800000;
    const std::uint32_t size = std::max(magnitude_bits(weight), least_normal) * (sign & 1);
    return std::bit_cast<float>(size | (sign & 2) << 30);
  }

  /// The byte with the signs of the four weights that lie `offset` into a product.
  [[nodiscard]] std::size_t sign_index(std::size_t block, Index tap, Index offset) const {
    return to_size(((static_cast<Index>(block) * taps_ + tap) * product_size_ + offset) / 4);
  }

  /// `values` is `[tap][lane]`, for the panel's step that lies `offset` into a product.
  void keep_signs(const double* values, std::size_t block, Index offset) {
    for (Index tap = 0; tap < taps_; ++tap) {
      std::uint8_t* to = &signs_[sign_index(block, tap, offset)];
      for (Index lane = 0; lane < panel_; lane += 4, values += 4) {
        *to++ = static_cast<std::uint8_t>(sign_of(values[0]) | sign_of(values[1]) << 2 |
                                          sign_of(values[2]) << 4 | sign_of(values[3]) << 6);
      }
    }
  }

  /// Sums `[tap][lane]` over the taps, four lanes at a time so that the compiler uses vectors.
  void combine(const double* factors, const double* values, float* to) const {
    for (Index lane = 0; lane < panel_; lane += 4) {
      double sums[4] = {};
      for (Index tap = 0; tap < taps_; ++tap) {
        for (Index i = 0; i < 4; ++i) sums[i] += factors[tap] * values[tap * panel_ + lane + i];
      }
      for (Index i = 0; i < 4; ++i) to[lane + i] = static_cast<float>(sums[i]);
    }
  }

  /// For each block: the bias, then `[product][panel][piece][input channel][phase and output
  /// channel]`.
  void pack(const Geometry& geometry, const WeightReader& weights,
            const std::vector<ChannelBlock>& blocks) {
    const std::vector<double> factors = factors_of(&Scheme::weight_factor);
    std::vector<double> values(to_size(taps_ * panel_));  // `[tap][lane]`, as is `sources`.

    float* block_data = packed_.data();
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      const ChannelBlock& block = blocks[index];
      for (Index lane = 0; lane < phases_ * block_; ++lane) {
        if (lane % block_ < block.count)
          block_data[lane] = weights.bias(block.first + lane % block_);
      }
      float* to = block_data + lanes_;
      for (Index first_lane = 0; first_lane < lanes_; first_lane += panel_) {
        Coord piece{};
        do {
          const std::vector<const float*> sources =
              find_weights(geometry, weights, block, first_lane, piece);
          for (Index in = 0; in < sizes_.channels; ++in, to += panel_) {
            const Index offset = in * weights.channel_stride();
            for (std::size_t i = 0; i < sources.size(); ++i)
              values[i] = sources[i] != nullptr ? sources[i][offset] : 0;
            keep_signs(values.data(), index, to - (block_data + lanes_));
            for (Index product = 0; product < sizes_.products; ++product)
              combine(&factors[to_size(product * taps_)], values.data(),
                      to + product * product_size_);
          }
        } while (next_place(piece, sizes_.pieces));
      }
      block_data += block_size_;
    }
  }

  /// `[product][tap]`, where both run over y and then x, from the factors along one axis.
  [[nodiscard]] std::vector<double> factors_of(double (Scheme::*along)(int, int) const) const {
    const Lattice& x = sizes_.x();
    std::vector<double> factors;
    for (int product = 0; product < sizes_.products; ++product) {
      for (int tap = 0; tap < taps_; ++tap) {
        factors.push_back((sizes_.y().*along)(product / x.products(), tap / x.taps) *
                          (x.*along)(product % x.products(), tap % x.taps));
      }
    }
    return factors;
  }

  /// `[tap][lane]`: one piece's weights for the first input channel, or null where there is none.
  [[nodiscard]] std::vector<const float*> find_weights(const Geometry& geometry,
                                                       const WeightReader& weights,
                                                       const ChannelBlock& block, Index first_lane,
                                                       const Coord& piece) const {
    std::vector<const float*> sources;
    const Coord taps{1, 1, sizes_.y().taps, sizes_.x().taps};
    Coord tap{};
    do {
      for (Index lane = first_lane; lane < first_lane + panel_; ++lane) {
        const Coord phase = place_at(lane / block_, geometry.phases);
        bool exists = lane / block_ < phases_ && lane % block_ < block.count;
        Coord kernel{};
        for (std::size_t a = 0; a < axis_count; ++a) {
          kernel[a] = geometry.axes[a].tap_at(
              phase[a], sizes_.lattices[a].offset(piece[a], static_cast<int>(tap[a])));
          exists = exists && kernel[a] >= 0;
        }
        sources.push_back(exists ? weights.filter(block.first + lane % block_) +
                                       weights.tap_offset(kernel)
                                 : nullptr);
      }
    } while (next_place(tap, taps));
    return sources;
  }

  FastSizes sizes_;
  Index taps_;  // In one piece.
  Index block_;
  Index phases_;
  Index lanes_;
  Index panel_;
  Index product_size_;
  Index block_size_;
  FloatBuffer packed_;
  std::vector<std::uint8_t> signs_;  // `[block][tap]`, and then as a product of `packed_`.
  std::vector<double> tap_factors_;
};

}
