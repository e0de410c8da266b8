// The boundary between the vector code, which is compiled once an ISA, and everything else.
// Only plain structs and one table of functions cross it.
#pragma once

#include "stemk/core/options.hpp"

namespace stemk::inline STEMK_ABI::cpu {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// Rows in a full register tile.
constexpr int tile_rows = 6;

/// One loop of a copy: its length, and its strides in the source and in the destination.
struct Loop {
  Index size;
  Index from;
  Index to;
};

/// Where one run of a reduction begins in each operand. A convolution has one for each tap of its
/// kernel, which is all that tells it from a matrix product.
struct Tap {
  Index a = 0;
  Index b = 0;
};

/// Rows of memory that the next piece of work will read. A product fetches them as it goes.
struct Lookahead {
  const float* data = nullptr;
  Index rows = 0;
  Index stride = 0;
  Index length = 0;
};

/// `c[row][lane] = alpha * sum(a[row][tap][step] * b[tap][step][lane]) + beta * c + bias`.
/// Values of `a` are broadcast and may lie anywhere. Lanes of `b` and `c` are loaded as vectors.
struct Product {
  Index rows = 0;
  Index lanes = 0;
  Index depth = 0;  ///< Steps in each tap.
  const Tap* taps = nullptr;
  Index tap_count = 0;

  const float* a = nullptr;
  Index a_row = 0;
  Index a_step = 0;
  Index a_panel = 0;              ///< From one `tile_rows` rows to the next.
  const Index* a_rows = nullptr;  ///< Each row's offset, in place of `a_row` and `a_panel`.

  const float* b = nullptr;
  Index b_step = 0;
  Index b_panel = 0;  ///< From one `Isa::panel` lanes to the next.

  float* c = nullptr;
  Index c_row = 0;
  const Index* c_rows = nullptr;  ///< Each row's offset, in place of `c_row`.

  float alpha = 1;
  float beta = 0;
  const float* row_bias = nullptr;  ///< A bias needs `alpha = 1` and `beta = 0`.
  const float* lane_bias = nullptr;

  Lookahead ahead{};
};

/// One stage of a Winograd convolution: a small matrix applied to whole vectors of channels.
struct Transform {
  int points = 0;
  int outputs = 0;  ///< For the inverse.
  const float* from = nullptr;
  float* to = nullptr;
  Index from_point = 0;
  Index to_point = 0;
  Loop outer{};
  Loop inner{};
  Index lanes = 0;  ///< Read and written in whole vectors.
  const float* bias = nullptr;
};

/// The kernels of one instruction set.
struct Isa {
  const char* name;
  Index width;  ///< Lanes in a vector.
  Index panel;  ///< Lanes in a full register tile.

  void (*multiply)(const Product&);
  /// As `multiply`, where `a` too is a vector of lanes. It needs both row tables, a depth of 1 and
  /// a bias, with `b` and the bias padded to whole vectors.
  void (*multiply_lanewise)(const Product&);
  /// As `multiply`, where the steps of `a` and `b` are contiguous and `b_panel` is the stride of one
  /// lane. It takes no taps, tables or bias.
  void (*dot)(const Product&);
  /// Copies a plane. With `streaming`, long rows bypass the caches.
  void (*copy)(const float* from, float* to, Loop outer, Loop inner, bool streaming);
  void (*transform_input)(const Transform&);
  void (*transform_output)(const Transform&);

  // These work in place on whole vectors. `gates` is read only by a gate.
  void (*activate)(const Activation&, float* values, const float* gates, Index count);
  void (*add)(float* values, const float* terms, Index count);
  void (*scale)(float* values, const float* factors, Index count);
};

}
