// The signs of a product's weights. They decide what an infinite input becomes, and rounding the
// weights to integers loses some.
#pragma once

#include <vector>

#include "stemk/core/finite.hpp"

namespace stemk::inline STEMK_ABI::cpu {

using namespace detail;  // NOLINT(google-build-using-namespace)

class WeightSigns {
 public:
  WeightSigns() = default;
  WeightSigns(Index terms, Index filters)
      : filters_(filters), signs_(to_size(ceil_div(terms * filters, 4))) {}

  void keep(Index term, Index filter, float weight) {
    const Index at = term * filters_ + filter;
    const int sign = weight > 0 ? 1 : weight < 0 ? 2 : 0;
    signs_[to_size(at / 4)] |= static_cast<std::uint8_t>(sign << at % 4 * 2);
  }

  /// Adds the products of those inputs that are not finite, for the terms from `first_term` on. A
  /// sum with one of those depends on nothing else.
  void add_non_finite(const float* inputs, Index count, Index first_term, float* sums) const {
    constexpr float of_sign[] = {0, 1, -1};
    if (all_finite(inputs, count)) return;
    for (Index i = 0; i < count; ++i) {
      if (is_finite(inputs[i])) continue;
      bool is_settled = true;
      for (Index filter = 0, at = (first_term + i) * filters_; filter < filters_; ++filter, ++at) {
        sums[filter] += inputs[i] * of_sign[signs_[to_size(at / 4)] >> at % 4 * 2 & 3];
        is_settled = is_settled && is_nan(sums[filter]);
      }
      if (is_settled) return;
    }
  }

 private:
  Index filters_ = 0;
  std::vector<std::uint8_t> signs_;  // `[term][filter]`, two bits each.
};

}
