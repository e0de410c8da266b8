// What the caller can ask of an operation.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "stemk/core/view.hpp"

namespace stemk::inline STEMK_ABI {

/// How freely the arithmetic may be done. docs/numerics.md has the contract.
enum class Precision {
  exact,    ///< Plain fp32 multiply-adds.
  fp32,     ///< May be reorganised, within 5e-6 of a channel's level.
  reduced,  ///< May use 16-bit integers or TF32 where that is faster, within 5e-4.
  int8,     ///< May use 8-bit integers where that is faster still, within 3e-2.
};

/// Amounts of padding, or a rule that gives them. Amounts are one for every axis, one an axis, or
/// all beginnings and then all ends.
class Padding : public Shape {
 public:
  enum class Rule { Amounts, SameUpper, SameLower, Causal };

  /// The output is the input divided (transposed: multiplied) by the stride. An odd amount puts the
  /// larger half at the end, as PyTorch's "same" does.
  static constexpr Rule same = Rule::SameUpper;
  static constexpr Rule same_upper = Rule::SameUpper;
  /// Likewise, with the larger half at the beginning.
  static constexpr Rule same_lower = Rule::SameLower;
  /// Likewise, and no output depends on a later input, up to rounding.
  static constexpr Rule causal = Rule::Causal;

  using Shape::Shape;
  constexpr Padding() = default;
  constexpr Padding(const Shape& amounts) : Shape(amounts) {}
  constexpr Padding(Rule rule) : rule_(rule) {}

  [[nodiscard]] constexpr Rule rule() const { return rule_; }

 private:
  Rule rule_ = Rule::Amounts;
};

/// A function of each output value, or a gate, which joins the two halves of the channels.
struct Activation {
  enum class Kind {
    None,
    LeakyRelu,
    Clamp,
    Elu,
    Gelu,
    GeluTanh,
    Silu,
    Tanh,
    Sigmoid,
    Glu,
    GatedTanh,
    Softsign,
    HardSwish,
    Prelu,
    Snake
  };

  Kind kind = Kind::None;
  float first = 0;   ///< The slope, alpha or lower bound.
  float second = 0;  ///< The upper bound.
  /// PReLU's slopes, or Snake's alpha and beta: one for each channel, or one for all. A plan copies
  /// them.
  std::span<const float> by_channel[2]{};

  static constexpr Activation relu() { return clamp(0, std::numeric_limits<float>::infinity()); }
  static constexpr Activation leaky_relu(float slope = 0.01F) { return {Kind::LeakyRelu, slope}; }
  static constexpr Activation clamp(float low, float high) { return {Kind::Clamp, low, high}; }
  static constexpr Activation elu(float alpha = 1) { return {Kind::Elu, alpha}; }
  /// GELU in its exact form, with erf.
  static constexpr Activation gelu() { return {Kind::Gelu}; }
  static constexpr Activation gelu_tanh() { return {Kind::GeluTanh}; }
  static constexpr Activation silu() { return {Kind::Silu}; }
  static constexpr Activation tanh() { return {Kind::Tanh}; }
  static constexpr Activation sigmoid() { return {Kind::Sigmoid}; }
  static constexpr Activation softsign() { return {Kind::Softsign}; }
  static constexpr Activation hard_swish() { return {Kind::HardSwish}; }
  static constexpr Activation prelu(std::span<const float> slopes) {
    return {Kind::Prelu, 0, 0, {slopes}};
  }
  /// `x + sin(alpha * x)^2 / (beta + 1e-9)`, where `beta` is `alpha` unless it is given.
  static constexpr Activation snake(std::span<const float> alpha,
                                    std::span<const float> beta = {}) {
    return {Kind::Snake, 0, 0, {alpha, beta.empty() ? alpha : beta}};
  }
  /// The gate `first half * sigmoid(second half)`.
  static constexpr Activation glu() { return {Kind::Glu}; }
  /// The gate `tanh(first half) * sigmoid(second half)`, as in WaveNet.
  static constexpr Activation gated_tanh() { return {Kind::GatedTanh}; }

  [[nodiscard]] constexpr bool is_gate() const {
    return kind == Kind::Glu || kind == Kind::GatedTanh;
  }
};

/// `c = alpha * a * b + beta * c`. With `beta = 0`, `c` is not read; with `alpha = 0`, `a` and `b`.
struct GemmOptions {
  float alpha = 1;
  float beta = 0;
  Precision precision = Precision::exact;
};

/// How `attention` scales and hides scores.
struct AttentionOptions {
  std::optional<float> scale{};  ///< Of the scores. The default is `1 / sqrt(depth)`.
  /// Added to the scores, and broadcast to `[..., queries, keys]`. Minus infinity hides a key,
  /// even one that is NaN.
  View<const float> mask{};
  /// Each query sees one key more than the one before it, and the last sees all.
  bool causal = false;
  /// If it is not 0, a query sees only the keys that are fewer than so many positions from its own.
  Index window = 0;
  Precision precision = Precision::fp32;  ///< Of the two products.
};

/// As the last fields of `ConvOptions`.
struct LinearOptions {
  Precision precision = Precision::fp32;
  Activation activation{};
  View<const float> scale{};  ///< A factor for each output channel, applied after the activation.
  bool realtime = false;      ///< `run` makes no allocation, lock or system call.
  Activation input_activation{};  ///< Applied before the padding. It cannot be a gate.
};

/// An empty per-axis option means the usual default, and one entry serves every axis.
struct ConvOptions {
  Shape stride{};
  Padding padding{};
  Shape dilation{};
  Index groups = 1;
  Precision precision = Precision::fp32;
  Activation activation{};
  View<const float> scale{};  ///< A factor for each output channel, applied after the activation.
  bool realtime = false;      ///< `run` makes no allocation, lock or system call.
  Activation input_activation{};  ///< Applied before the padding. It cannot be a gate.
};

/// As `ConvOptions`. Padding trims the output, and `output_padding` lengthens its end.
struct ConvTransposeOptions {
  Shape stride{};
  Padding padding{};
  Shape dilation{};
  Index groups = 1;
  Shape output_padding{};
  Precision precision = Precision::fp32;
  Activation activation{};
  View<const float> scale{};
  bool realtime = false;
  Activation input_activation{};
};

/// What may change from one run of a layer to the next. Axes of size 1 in the views broadcast.
struct RunOptions {
  View<const float> addend{};    ///< Added before the activation.
  View<const float> residual{};  ///< Added last. It may be the output itself.
  /// The calling thread's scratch, of `workspace_size()` floats, in place of the context's.
  std::span<float> workspace{};
};

/// `activation(normalised * scale + shift)`. A `scale` or `shift` of one axis has a value for each
/// channel, and any other is broadcast to the input.
struct NormOptions {
  View<const float> scale{};
  View<const float> shift{};
  float epsilon = 1e-5F;
  /// What a layer or RMS norm averages over: by default, the last axis. The last of them holds the
  /// channels.
  Shape axes{};
  Activation activation{};
};

/// What lies beyond the ends of `a b c d`.
enum class PadMode {
  constant,
  reflect,    ///< `c b | a b c d | c b`
  replicate,  ///< `a a | a b c d | d d`
  circular,   ///< `c d | a b c d | a b`
};

struct PadOptions {
  /// For the last axes: all beginnings, and then all ends. A negative amount crops, before any
  /// padding is added.
  Shape amounts{};
  PadMode mode = PadMode::constant;
  float value = 0;
};

/// One direction of one layer, as PyTorch stores it. An LSTM has four gates and a GRU three.
struct RecurrentWeights {
  View<const float> input;          ///< `weight_ih`: `[gates * units, features]`
  View<const float> hidden;         ///< `weight_hh`: `[gates * units, units]`
  View<const float> input_bias{};   ///< `bias_ih`: `[gates * units]`
  View<const float> hidden_bias{};  ///< `bias_hh`
};

struct RecurrentOptions {
  bool bidirectional = false;  ///< Each layer's weights then come forward, and then in reverse.
  /// The first state, broadcast to `[layers * directions, N, units]`. By default it is zeros.
  View<const float> hidden{};
  View<const float> cell{};  ///< Only an LSTM has this.
  bool realtime = false;     ///< `run` makes no allocation, lock or system call.
};

}
