// Validated problems, as providers see them.
#pragma once

#include <algorithm>
#include <array>

#include "stemk/core/options.hpp"

namespace stemk::inline STEMK_ABI {

/// What a provider may be asked to do.
enum class Operation { Gemm, Linear, Conv, ConvTranspose };

constexpr const char* name(Operation operation) {
  switch (operation) {
    case Operation::Gemm: return "gemm";
    case Operation::Linear: return "Linear";
    case Operation::Conv: return "Conv";
    default: return "ConvTranspose";
  }
}

/// One matrix of a product. `row` and `column` are element strides.
template <class T>
struct Matrix {
  T* data;
  Index row;
  Index column;

  constexpr T& operator()(Index i, Index j) const { return data[i * row + j * column]; }
  [[nodiscard]] constexpr Matrix transposed() const { return {data, column, row}; }
  [[nodiscard]] constexpr Matrix from(Index i, Index j) const {
    return {data + i * row + j * column, row, column};
  }
};

/// The matrix of `view` that belongs to an item of a batch, whose leading axes are `result`'s.
/// Neighbouring items share a matrix where the view has fewer.
template <class T>
Matrix<T> matrix_of(const View<T>& view, const Shape& result, Index item) {
  const int rank = view.rank();
  T* data = view.data();
  for (int back = 3; back <= rank && item > 0 && data != nullptr; ++back) {
    const Index size = result[result.rank() - back];
    const Index outer = item < size ? 0 : item / size;
    const Index own = view.shape()[rank - back];
    const Index index = item - outer * size;
    if (own > 1) data += (own == size ? index : index / (size / own)) * view.strides()[rank - back];
    item = outer;
  }
  return {data, view.strides()[rank - 2], view.strides()[rank - 1]};
}

/// `c = alpha * a * b + beta * c`, for each of `batches` triples of matrices.
struct GemmCall {
  const View<const float>& a;
  const View<const float>& b;
  const View<float>& c;
  GemmOptions options;
  Index batches;
  Index m;
  Index n;
  Index k;

  /// The matrix of `a`, `b` or `c` that belongs to an item of the batch.
  template <class T>
  [[nodiscard]] Matrix<T> matrix(const View<T>& view, Index item) const {
    return matrix_of(view, c.shape(), item);
  }
};

/// `output = softmax(scale * query * key^T + mask) * value`, for each of `batches` items.
struct AttentionCall {
  const View<const float>& query;
  const View<const float>& key;
  const View<const float>& value;
  const View<float>& output;
  const View<const float>* mask;  ///< Null, or broadcast to `[..., queries, keys]`.
  float scale;
  bool causal;
  Index window;
  Precision precision;
  Index batches;
  Index queries;
  Index keys;
  Index depth;
  Index channels;

  template <class T>
  [[nodiscard]] Matrix<T> matrix(const View<T>& view, Index item) const {
    return matrix_of(view, output.shape(), item);
  }
};

/// One spatial axis of a layer.
struct AxisGeometry {
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad_begin = 0;  ///< Both amounts are used only with `Padding::Rule::Amounts`.
  Index pad_end = 0;
  Index output_padding = 0;

  /// The distance from the kernel's first tap to its last, both included.
  [[nodiscard]] constexpr Index span() const { return (kernel - 1) * dilation + 1; }
};

/// A layer as it is planned. A `Linear` is a convolution with one tap over `[1, in, rows]`.
struct LayerProblem {
  Operation operation = Operation::Conv;
  Layout input;   ///< `[N, C, spatial...]`, at the largest size that will run.
  Layout output;  ///< Dense, in the input's memory order. A gate has halved its channels.
  std::array<AxisGeometry, 3> axes{};
  Padding::Rule padding = Padding::Rule::Amounts;
  Index groups = 1;
  Index out_channels = 0;  ///< Before any gate.
  bool channels_last = false;
  Precision precision = Precision::fp32;
  Activation activation{};
  bool realtime = false;
  Activation input_activation{};

  [[nodiscard]] bool activates_input() const {
    return input_activation.kind != Activation::Kind::None;
  }
  [[nodiscard]] bool transposed() const { return operation == Operation::ConvTranspose; }
  [[nodiscard]] int spatial_rank() const { return input.rank() - 2; }
  [[nodiscard]] const AxisGeometry& axis(int spatial) const {
    return axes[detail::to_size(spatial)];
  }
  [[nodiscard]] Index in_channels() const { return input.shape()[1]; }
  [[nodiscard]] Index in_per_group() const { return in_channels() / groups; }
  [[nodiscard]] Index out_per_group() const { return out_channels / groups; }
  [[nodiscard]] Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  /// The padding of a spatial axis for an input of `length`. A transposed layer's end is negative
  /// where a named rule lengthens the output.
  [[nodiscard]] std::array<Index, 2> padding_of(int spatial, Index length) const {
    const AxisGeometry& a = axis(spatial);
    if (padding == Padding::Rule::Amounts) return {a.pad_begin, a.pad_end};
    const Index total = transposed()
                            ? a.span() + a.output_padding - a.stride
                            : std::max<Index>(0, a.span() - 1 - (length + a.stride - 1) % a.stride);
    if (padding == Padding::Rule::Causal) {
      return transposed() ? std::array<Index, 2>{0, total} : std::array<Index, 2>{a.span() - 1, 0};
    }
    const Index begin =
        std::max<Index>(0, total + (padding == Padding::Rule::SameLower ? 1 : 0)) / 2;
    return {begin, total - begin};
  }

  /// The output length of a spatial axis, or a negative number if the input is too short.
  [[nodiscard]] Index output_length(int spatial, Index length) const {
    const AxisGeometry& a = axis(spatial);
    if (length == 0 && transposed()) return 0;
    const auto [begin, end] = padding_of(spatial, length);
    if (transposed()) {
      const Index spread = detail::capped_product(length - 1, a.stride);
      return spread >= detail::index_limit ? spread
                                           : spread + a.span() + a.output_padding - begin - end;
    }
    const Index room = length + begin + end - a.span();
    if (room < 0) return length == 0 ? 0 : -1;
    return room / a.stride + 1;
  }

  /// A dense layout of `shape` in the planned memory order.
  [[nodiscard]] Layout dense(const Shape& shape) const {
    return channels_last ? Layout::channels_last(shape) : Layout(shape);
  }
};

/// A layer's constants.
struct LayerWeights {
  View<const float>
      weights;  ///< `[out, in / groups, kernel...]`; transposed, `[in, out / groups, ...]`.
  View<const float> bias;   ///< `[out]`, or absent.
  View<const float> scale;  ///< One for each channel of the output, or absent.
};

/// The pointers of a `LayerCall`.
struct LayerData {
  const float* input;
  float* output;
  const float* addend;
  const float* residual;
};

/// One run of a layer, with any strides and up to the planned sizes. The output is not empty.
struct LayerCall {
  const View<const float>& input;
  const View<float>& output;
  const View<const float>* addend = nullptr;  ///< Null, or broadcast to the shape before any gate.
  const View<const float>* residual = nullptr;  ///< Null, or broadcast to the output's shape.

  [[nodiscard]] LayerData data() const {
    return {input.data(), output.data(), addend != nullptr ? addend->data() : nullptr,
            residual != nullptr ? residual->data() : nullptr};
  }
};

struct ApplyData : LayerData {
  const float* scale;
  const float* gain;
};

/// `output = activation(input * gain + addend) * scale + residual`. The pointers are null, or views
/// of the full shape.
struct ApplyCall : LayerCall {
  Activation activation{};
  const View<const float>* scale = nullptr;
  int channel_axis = 0;
  const View<const float>* gain = nullptr;

  [[nodiscard]] ApplyData data() const {
    return {LayerCall::data(), scale != nullptr ? scale->data() : nullptr,
            gain != nullptr ? gain->data() : nullptr};
  }
};

enum class NormKind { Standard, Rms, Softmax };

/// What a normalisation does to its input.
struct NormProblem {
  NormKind kind;
  unsigned axes;  ///< A bit for each axis that it averages over.
  Index groups;   ///< If it is not 0, it also averages over each of so many groups of axis 1.
  float epsilon;
};

/// The steps of `apply`, on a normalised input.
struct NormCall : ApplyCall, NormProblem {};

/// LSTM or GRU layers.
struct RecurrentProblem {
  bool is_lstm;
  Shape input;  ///< `[N, time, features]`, at the largest size that will run.
  Index units;
  Index layers;
  Index directions;

  [[nodiscard]] const char* name() const { return is_lstm ? "Lstm" : "Gru"; }
  [[nodiscard]] Index gates() const { return is_lstm ? 4 : 3; }
  [[nodiscard]] Index output_features() const { return directions * units; }
  [[nodiscard]] Shape state_shape() const { return {layers * directions, input[0], units}; }
};

/// The output is not empty. The state is dense, and is read and then written.
struct RecurrentCall {
  const View<const float>& input;
  const View<float>& output;
  float* hidden;
  float* cell;
};

}
