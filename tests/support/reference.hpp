// The operations by their definitions, in double precision. It shares no logic with the library.
#pragma once

#include <stemk/core/options.hpp>

#include "tensor.hpp"

namespace test {

/// Dense and row-major.
struct Expected {
  Shape shape;
  std::vector<double> values;
  std::vector<double> magnitudes;  ///< For each value, the sum of its terms' absolute values.

  explicit Expected(const Shape& of)
      : shape(of), values(of.elements()), magnitudes(of.elements()) {}
  void add(const Shape& place, double term);
};

Expected reference_gemm(const View<const float>& a, const View<const float>& b,
                        const View<const float>& c, const stemk::GemmOptions& options);

/// Needs one entry an axis in each option, and two in the padding. Ignores the fused steps.
Expected reference_conv(bool transposed, const View<const float>& input,
                        const View<const float>& weights, const View<const float>& bias,
                        const stemk::ConvTransposeOptions& options);

double reference_activation(const stemk::Activation& activation, double x, double gate,
                            Index channel = 0);

/// The steps that a layer can fuse.
struct Fused {
  View<const float> addend{};
  stemk::Activation activation{};
  View<const float> scale{};
  View<const float> residual{};
  int channel_axis = 1;
};

Expected reference_fused(const Expected& sums, const Fused& steps);

Expected exactly(const View<const float>& view);
/// Dense.
Tensor rounded(const Expected& expected);

/// `a + b`, `a - b` or `a * b`, as `sign` says.
Expected reference_arithmetic(const View<const float>& a, char sign, const View<const float>& b);

enum class Norm { Standard, Rms, Softmax };
/// Over `axes`, which count from the front, and over each of `groups` groups of axis 1 unless that
/// is 0.
Expected reference_norm(Norm kind, const View<const float>& input, const Shape& axes,
                        Index groups = 0, double epsilon = 1e-5);

Expected reference_pad(const View<const float>& input, const stemk::PadOptions& options);

/// The state is dense, and is read and then written. A GRU has no cell.
Expected reference_recurrent(const View<const float>& input,
                             const std::vector<stemk::RecurrentWeights>& weights, Index directions,
                             std::vector<double>& hidden, std::vector<double>* cell);

/// Of `[heads, rows, columns]`, with one mask for all heads. The key and the value may have fewer
/// heads.
Expected reference_attention(const View<const float>& query, const View<const float>& key,
                             const View<const float>& value,
                             const stemk::AttentionOptions& options);

/// The L2 norm of the error over that of the expected values. Infinite if the result has a NaN.
double relative_error(const Tensor& result, const Expected& expected);

/// The largest RMS error of one channel of one batch item, over that channel's true RMS or its
/// entry in `least_levels`, whichever is larger. Infinite if the result has a NaN.
double worst_channel_error(const Tensor& result, const Expected& expected,
                           const std::vector<double>& least_levels = {});

/// The contract's bound on `worst_channel_error`.
constexpr double bound_of(stemk::Precision precision) {
  return precision == stemk::Precision::int8      ? 3e-2
         : precision == stemk::Precision::reduced ? 5e-4
                                                  : 5e-6;
}

/// For `check_result`. A sum's magnitude is several times its level.
constexpr double tolerance_of(stemk::Precision precision) {
  return bound_of(precision) * (precision > stemk::Precision::fp32 ? 0.5 : 0.8);
}

/// Checks the shape, that each value is near its own or the same kind of NaN or infinity, and that
/// nothing else was written. `tolerance` is a share of the largest magnitude.
void check_result(const Tensor& result, const Expected& expected,
                  double tolerance = tolerance_of(stemk::Precision::fp32));

}
