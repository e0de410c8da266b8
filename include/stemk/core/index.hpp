// The integer type of sizes and strides, and arithmetic on it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI {

/// Sizes, strides and offsets, all counted in elements.
using Index = std::int64_t;

namespace detail {

/// Counts and offsets stay below this, so that a sum of a few of them cannot overflow.
constexpr Index index_limit = Index{1} << (sizeof(void*) >= 8 ? 60 : 29);

/// The product of two non-negative numbers, or at least `index_limit` if it is that large.
constexpr Index capped_product(Index a, Index b) {
  if ((a | b) >> 30 == 0) return a * b;
  return b != 0 && a > index_limit / b ? index_limit : a * b;
}

constexpr Index capped_sum(Index a, Index b) { return a + b < index_limit ? a + b : index_limit; }

/// The absolute value, capped so that the most negative integer has one.
constexpr Index magnitude(Index a) { return a >= 0 ? a : a > -index_limit ? -a : index_limit; }

constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// The size, a multiple of `granule`, that cuts `total` into the fewest even pieces of about
/// `most`. It avoids a last piece that is nearly empty.
constexpr Index even_piece(Index total, Index most, Index granule = 1) {
  if (total <= most) return round_up(total > 0 ? total : 1, granule);
  const Index largest = most > granule ? most / granule * granule : granule;
  return round_up(ceil_div(total, ceil_div(total, largest)), granule);
}

constexpr std::size_t to_size(Index a) { return static_cast<std::size_t>(a); }

}
}
