// A layer's weights, transformed in double precision and packed for Winograd's products.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/tiling.hpp"
#include "stemk/kernels/cpu/winograd_schemes.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class WinogradWeights {
 public:
  WinogradWeights(const WinogradSizes& sizes, const Tiling& tiling, const Geometry& geometry,
                  const LayerWeights& constants, const Isa& isa)
      : sizes_(sizes),
        block_(tiling.block),
        phases_(volume(geometry.phases)),
        lanes_(round_up(phases_ * block_, isa.width)),
        panel_(std::min(isa.panel, lanes_)),
        point_size_(round_up(lanes_, panel_) * sizes.depth),
        block_size_(lanes_ + sizes.points * point_size_),
        packed_(capped_product(block_size_, std::ssize(tiling.blocks))) {
    pack(geometry, WeightReader{geometry, constants}, tiling.blocks);
  }

  [[nodiscard]] Index size() const { return packed_.size(); }
  [[nodiscard]] Index panel() const { return panel_; }
  [[nodiscard]] const float* bias(std::size_t block) const {
    return packed_.data() + static_cast<Index>(block) * block_size_;
  }
  [[nodiscard]] const float* at(std::size_t block, Index point) const {
    return bias(block) + lanes_ + point * point_size_;
  }

  /// What to fetch while a block computes: its weights, one point ahead.
  [[nodiscard]] Lookahead::Box ahead_of(std::size_t block) const {
    const float* first = at(block, 1);
    return Lookahead::Box{first}.repeat(
        std::min<Index>(block_size_, packed_.data() + size() - first), 1);
  }

 private:
  /// For each block: the bias, then `[point][panel][piece][input channel][phase and output
  /// channel]`.
  void pack(const Geometry& geometry, const WeightReader& weights,
            const std::vector<ChannelBlock>& blocks) {
    const std::vector<double> factors = weight_factors();
    const std::size_t taps = factors.size() / to_size(sizes_.points);
    std::vector<double> values(taps * to_size(panel_));  // `[tap][lane]`, as is `sources`.
    std::vector<double> sums(to_size(panel_));

    float* block_data = packed_.data();
    for (const ChannelBlock& block : blocks) {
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
            for (Index point = 0; point < sizes_.points; ++point) {
              std::fill(sums.begin(), sums.end(), 0);
              for (std::size_t tap = 0; tap < taps; ++tap) {
                const double factor = factors[to_size(point) * taps + tap];
                for (std::size_t i = 0; i < sums.size() && factor != 0; ++i)
                  sums[i] += factor * values[tap * sums.size() + i];
              }
              std::transform(sums.begin(), sums.end(), to + point * point_size_,
                             [](double sum) { return static_cast<float>(sum); });
            }
          }
        } while (next_place(piece, sizes_.pieces));
      }
      block_data += block_size_;
    }
  }

  /// `[point][tap]`, where both run over y and then x.
  [[nodiscard]] std::vector<double> weight_factors() const {
    const auto factor = [](const Lattice& lattice, Index point, int tap) {
      return lattice.transforms() ? Points{lattice.points()}.weight_factor(static_cast<int>(point),
                                                                           tap, lattice.taps)
                                  : 1;
    };
    const Lattice& x = sizes_.x();
    std::vector<double> factors;
    for (Index point = 0; point < sizes_.points; ++point) {
      for (int tap = 0; tap < sizes_.y().taps * x.taps; ++tap) {
        factors.push_back(factor(sizes_.y(), point / x.points(), tap / x.taps) *
                          factor(x, point % x.points(), tap % x.taps));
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

  WinogradSizes sizes_;
  Index block_;
  Index phases_;
  Index lanes_;
  Index panel_;
  Index point_size_;
  Index block_size_;
  FloatBuffer packed_;
};

}
