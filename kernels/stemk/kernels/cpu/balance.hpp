// Winograd's inner-product algorithm, for processors whose vector adders would otherwise idle. Two
// steps of a reduction take one multiplication and two additions:
//
//     x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1
//
// The last two terms are summed once for each position and once for each filter.
//
// Inputs and weights are added, so they must be of like size. Powers of two balance each input
// channel, filter and position. The error is then relative to the overall levels of a position and
// a filter. That is the level of their product too, unless the filter ignores the channels where
// the position is loud. So a layer with many small weights is declined, and a position whose energy
// lies in few channels gets plain arithmetic.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "stemk/kernels/cpu/geometry.hpp"
#include "stemk/kernels/cpu/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// A one-tap layer's weights, brought to a mean magnitude of about 1.
class BalancedWeights {
 public:
  /// Nothing if the weights are too uneven.
  static std::optional<BalancedWeights> of(const Geometry& geometry,
                                           const LayerWeights& constants) {
    BalancedWeights balanced{geometry, constants};
    if (balanced.scale_channels() && balanced.scale_filters()) return balanced;
    return {};
  }

  /// Writes a filter's values `step` apart.
  RowBalance pack(Index filter, float* to, Index step) const {
    const float scale = filter_scales_[to_size(filter)];
    double products = 0;
    for (Index in = 0; in < std::ssize(channel_scales); ++in) {
      to[in * step] = weight(filter, in) / scale;
      if (in % 2 == 1) products += double{to[in * step]} * to[(in - 1) * step];
    }
    return {scale, static_cast<float>(products), true};
  }

  [[nodiscard]] float bias(Index filter) const { return weights_.bias(filter); }

  /// What multiplies each channel of the input. None is over 1, so that no input overflows.
  std::vector<float> channel_scales;

 private:
  BalancedWeights(const Geometry& geometry, const LayerWeights& constants)
      : channel_scales(to_size(geometry.problem.in_channels()), 1),
        weights_(geometry, constants),
        filters_(geometry.problem.out_channels) {}

  static bool is_moderate(float size) {
    return is_finite(size) && size > 0x1p-40F && size < 0x1p40F;
  }

  [[nodiscard]] float weight(Index filter, Index in) const {
    return weights_.filter(filter)[in * weights_.channel_stride()] / channel_scales[to_size(in)];
  }

  /// Lists a filter's magnitudes, and returns their mean.
  float measure(Index filter, std::vector<float>& sizes) const {
    double total = 0;
    for (Index in = 0; in < std::ssize(sizes); ++in)
      total += sizes[to_size(in)] = std::abs(weight(filter, in));
    return static_cast<float>(total / real(std::ssize(sizes)));
  }

  bool scale_channels() {
    std::vector<float> sizes(channel_scales.size());
    std::vector<float> shares(sizes.size());
    for (Index filter = 0; filter < filters_; ++filter) {
      const float mean = measure(filter, sizes);
      if (!is_moderate(mean)) return false;
      for (std::size_t in = 0; in < shares.size(); ++in) shares[in] += sizes[in] / mean;
    }
    float largest = 0;
    for (const float share : shares) largest = std::max(largest, share);
    for (std::size_t in = 0; in < shares.size(); ++in) {
      if (!is_moderate(shares[in] / largest)) return false;
      channel_scales[in] = nearest_power_of_two(shares[in] / largest);
    }
    return true;
  }

  bool scale_filters() {
    std::vector<float> sizes(channel_scales.size());
    for (Index filter = 0; filter < filters_; ++filter) {
      const float mean = measure(filter, sizes);
      const auto is_small = [&](float size) { return size < mean / 8; };
      if (std::count_if(sizes.begin(), sizes.end(), is_small) > std::ssize(sizes) / 5) return false;
      filter_scales_.push_back(nearest_power_of_two(mean));
    }
    return true;
  }

  WeightReader weights_;
  Index filters_;
  std::vector<float> filter_scales_;
};

}
