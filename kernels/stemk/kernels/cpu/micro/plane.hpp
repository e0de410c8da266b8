#pragma once

#include "stemk/core/index.hpp"

namespace stemk::inline STEMK_ABI::cpu {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// Rows of contiguous values, or of one value that is repeated along each.
template <class T>
struct Plane {
  T* data;
  Index pitch;
  bool repeats = false;

  [[nodiscard]] Plane<const float> read_only() const { return {data, pitch, repeats}; }
};

struct Extent {
  Index rows;
  Index length;
};

}
