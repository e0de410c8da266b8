// The boundary between the vector code, which is compiled once an ISA, and everything else.
// Only plain structs and one table of functions cross it.
#pragma once

#include <utility>

#include "stemk/core/finite.hpp"
#include "stemk/core/thin_sum.hpp"
#include "stemk/kernels/cpu/micro/product.hpp"
#include "stemk/kernels/cpu/micro/quantiser.hpp"
#include "stemk/kernels/simd/target.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// One loop of a copy: its length, and its strides in the source and in the destination.
struct Loop {
  Index size;
  Index from;
  Index to;
};

/// The rows and the columns of a depthwise input that are not padding, from the first tap's.
struct Unpadded {
  Index first_row;
  Index end_row;
  Index first_column;
  Index end_column;
};

/// Depthwise taps whose inputs lie one row apart, so that neighbouring rows share most of them.
struct TapRun {
  Index input;    ///< The offset of the first tap's input, for the first row and column.
  Index weights;  ///< The first tap's entry in a filter.
  Index taps;
  Unpadded real;
  // `real` within a register tile, for the kernel's own use.
  unsigned row_bits;
  unsigned lane_bits;
};
constexpr int longest_run = 3;
constexpr int lanewise_rows = 8;
constexpr int box_rows = 4;
constexpr int line_vectors = 4;  ///< The fewest that a line computes at once, without masks.

/// A plane of a depthwise layer's outputs, for each of some channels. A vector's lanes hold either
/// channels or columns, which must then be contiguous.
struct Lanewise {
  bool lanes_are_channels;
  Loop channels;
  Loop rows;
  Loop columns;
  const float* input;
  float* output;
  /// A filter is the bias and then the taps. Its entries are vectors where lanes hold channels.
  const float* filters;
  Index filter_size;

  // The taps are either a square with an odd side, row by row, which moves by 1 or 2 of the rows
  // and columns of the input,
  Index side = 0;
  Index step = 0;
  Unpadded real{};
  const float* zeros = nullptr;  ///< For boxes: one for each channel.
  bool prefetches = false;       ///< For boxes, whose rows of input must then be adjacent.
  // or a list of runs. Where lanes hold channels, there is then only one column.
  TapRun* runs = nullptr;
  TapRun* runs_end = nullptr;
  bool is_line = false;  ///< One row, with lanes along it, and one tap in each run.
};

/// One stage of a fast convolution: a small matrix applied to whole vectors of channels. The number
/// of points tells Winograd's from Fourier's.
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

/// The factors of an FFT of one long real signal. conv/long_fft.hpp makes and explains them.
struct FftTables {
  Index points;  ///< The floats of a signal, and of its spectrum.
  const float* nodes;
  const float* twists;
  const float* lanes;
};

/// `output = bias + inverse FFT of sum(spectra[term] * weights[term])`.
struct SpectralProduct {
  Index terms;
  Index pitch;  ///< From one term to the next, in both.
  const float* spectra;
  const float* weights;
  float* work;  ///< Room for one spectrum. It may be the first of `spectra`.
  float* output;
  Index outputs;  ///< Only so many are written, in whole vectors.
  float bias;
};

/// `to = f(a, b, c)`, value by value. `a` does not repeat, and `to` may be any of the three.
struct Pass {
  Extent extent;
  Plane<const float> a{};
  Plane<const float> b{};
  Plane<const float> c{};
  Plane<float> to{};
  float first = 0;  ///< An activation's parameters, which stand in for `b` and `c`.
  float second = 0;
};
using PassKernel = void (*)(const Pass&);

/// A mean and the sum of squared distances from it, or a softmax's peak and total weight.
struct Moments {
  double centre;
  double spread;
};

/// Some steps, batch items and units of one direction of an LSTM or a GRU.
struct Recurrence {
  static constexpr Index tile_rows = 4;  ///< `first_row` is a multiple of this.

  /// For each vector of units: a GRU's last hidden bias, and then `[hidden unit][gate][lane]`.
  const float* weights;
  const float* inputs;  ///< Their part of the gates: `[step][item][vector of units][gate][lane]`.
  /// A few features cost nothing while a step waits for the one before it. If `features` is not 0,
  /// `signal` has them as `[step][item]` rows, and `inputs` is the biases and then their weights.
  Index features;
  const float* signal;
  Index signal_pitch;
  float* hidden;  ///< `[step][item][unit]`, beginning with the state before the first step.
  float* cell;    ///< `[item][unit]`, or null for a GRU.
  Index units;
  Index pitch;  ///< The units, in whole vectors.
  Index batch;
  Index first_step;
  Index end_step;
  Index first_row;
  Index end_row;
  Index first_unit;
  Index end_unit;
};

/// The kernels of one instruction set that layers use. `STEMK_KERNEL` finds the others.
struct Isa {
  const char* name;
  std::size_t index;  ///< Among the sets that are built.
  Index width;        ///< Lanes in a vector.
  int width_bits;     ///< Its binary logarithm.
  Index panel;        ///< Lanes in the usual register tile.
  Index rows;         ///< Rows in it.

  KernelTable kernels;
  void (*multiply_lanewise)(const Lanewise&);
  Index largest_side;  ///< Of the squares of taps that it takes.
  /// Copies a plane.
  void (*copy)(const float* from, float* to, const Loop& outer, const Loop& inner);
  void (*transform_input)(const Transform&);
  /// Returns the sum of all that it wrote, which is finite only if each value is.
  float (*transform_output)(const Transform&);
  void (*to_spectrum)(const FftTables&, const float* signal, float* spectrum);
  /// Returns a sum as `transform_output` does.
  float (*from_spectra)(const FftTables&, const SpectralProduct&);

  PassKernel add;
  PassKernel multiply;
  PassKernel multiply_add;
  /// A gate reads its second half from `b`, and parameters for each channel are `b` and `c`.
  PassKernel (*activation)(Activation::Kind);

  // Empty where `kernels` has no such format.
  Quantiser int16{};
  Quantiser int8{};

  [[nodiscard]] const Quantiser& quantiser(Format format) const {
    return format == Format::Int16 ? int16 : int8;
  }

  /// The lanes in a panel of so many packed filters. It has three vectors where the usual size
  /// would leave a thin panel over, or where tiles of that width hold more sums. One or two
  /// `positions` need wide tiles, which read only panels of the usual size.
  [[nodiscard]] Index panel_for(Index lanes, Index positions = index_limit) const {
    const Index vectors = ceil_div(lanes, width);
    const Index three_rows =
        panel == 2 * width && positions > 2 ? kernels.tallest(Format::Fp32, 3).rows : 0;
    const bool leaves_one = vectors % 3 == 1 && vectors < 16;
    const bool pays = 3 * three_rows > 2 * rows || leaves_three_rows(positions)
                          ? vectors > 2
                          : vectors % 2 == 1 && vectors <= 9;
    const bool suits_three = three_rows > 0 && !leaves_one && pays;
    return suits_three ? 3 * width : even_piece(vectors, panel / width) * width;
  }

  /// The lanes in a panel of any format.
  [[nodiscard]] Index panel_for(Format format, Index lanes, Index positions) const {
    if (format == Format::Fp32) return panel_for(lanes, positions);
    if (format == Format::Fp32Pairs) return std::min(width, round_up(lanes, width / 2));
    if (format == Format::Fp32Vectors) return positions == 1 ? dot_panel(width) : 1;
    return is_half(format) ? panel : quantiser(format).panel();
  }

  /// Whether so few rows leave a strip of three. With two vectors, that has too few sums to hide
  /// their latency.
  [[nodiscard]] bool leaves_three_rows(Index count) const {
    return panel == 2 * width && (count == 3 || count == rows + 1);
  }

  /// Whether a step of the usual register tile reads no more than one cache line's worth of lanes.
  [[nodiscard]] bool is_narrow() const { return panel <= line_floats; }
};

}
