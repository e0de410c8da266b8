// The description of a network: what is computed, and not how.
#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "stemk/core/options.hpp"
#include "stemk/ops/weight_view.hpp"

namespace stemk::inline STEMK_ABI {

namespace detail {
struct Dataflow;
class GraphBuilder;
}

/// A tensor in a `Graph`. `+`, `-` and `*` add nodes to that graph, and broadcast as in NumPy.
class Value {
 public:
  /// The largest that it can be.
  [[nodiscard]] Shape shape() const;

  friend Value operator+(const Value& a, const Value& b) { return a.plus(b, "add"); }
  friend Value operator-(const Value& a, const Value& b) { return a.plus(-b, "subtract"); }
  friend Value operator*(const Value& a, const Value& b) { return a.times(b); }
  friend Value operator-(const Value& a) { return a * -1; }
  friend Value operator+(const Value& a, float b) { return a + a.number(b); }
  friend Value operator+(float a, const Value& b) { return b + a; }
  friend Value operator-(const Value& a, float b) { return a + -b; }
  friend Value operator-(float a, const Value& b) { return -b + a; }
  friend Value operator*(const Value& a, float b) { return a * a.number(b); }
  friend Value operator*(float a, const Value& b) { return b * a; }

 private:
  friend detail::GraphBuilder;

  [[nodiscard]] Value plus(const Value& other, const char* operation) const;
  [[nodiscard]] Value times(const Value& other) const;
  [[nodiscard]] Value number(float value) const;

  std::shared_ptr<detail::Dataflow> flow_;
  std::size_t id_ = 0;
};

/// Each function adds a node as the plain operation of its name defines it, or throws if a shape or
/// an option is wrong. It copies the weights. A `Network` or a `NetworkStream` runs the result.
class Graph {
 public:
  Graph();
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  /// The next input, at its largest size and in its usual memory order.
  Value input(const Layout& layout);
  Value constant(const View<const float>& values);
  /// Makes a value the next output.
  void output(const Value& value);

  Value conv(const Value& x, const WeightView& weights, const WeightView& bias = {},
             const ConvOptions& options = {});
  Value conv_transpose(const Value& x, const WeightView& weights, const WeightView& bias = {},
                       const ConvTransposeOptions& options = {});
  Value linear(const Value& x, const WeightView& weights, const WeightView& bias = {},
               const LinearOptions& options = {});

  /// `channel_axis` is for a gate, PReLU or Snake. Use -1 after `linear`.
  Value apply(const Value& x, const Activation& activation, int channel_axis = 1);

  /// For a scale or a shift that is a `Value`, multiply or add the result. That costs no more.
  Value layer_norm(const Value& x, const NormOptions& options = {});
  Value rms_norm(const Value& x, const NormOptions& options = {});
  Value group_norm(const Value& x, Index groups, const NormOptions& options = {});
  Value instance_norm(const Value& x, const NormOptions& options = {});
  Value softmax(const Value& x, int axis = -1);

  Value lstm(const Value& x, const std::vector<RecurrentWeights>& weights,
             const RecurrentOptions& options = {});
  Value gru(const Value& x, const std::vector<RecurrentWeights>& weights,
            const RecurrentOptions& options = {});

  Value attention(const Value& query, const Value& key, const Value& value,
                  const AttentionOptions& options = {});
  /// With a mask that is a `Value`, in place of that of the options.
  Value attention(const Value& query, const Value& key, const Value& value, const Value& mask,
                  const AttentionOptions& options);

  Value pad(const Value& x, const PadOptions& options);
  /// As `x[begin:end:step]` in Python: a negative bound counts from the end, and both are clamped.
  Value slice(const Value& x, int axis, Index begin, Index end = std::numeric_limits<Index>::max(),
              Index step = 1);
  Value concatenate(const std::vector<Value>& parts, int axis);
  Value permute(const Value& x, const Shape& order);
  /// A size of 0 keeps the input's on that axis, and one may be -1. Use those where a run's length
  /// can change.
  Value reshape(const Value& x, const Shape& shape);

 private:
  friend detail::GraphBuilder;

  std::shared_ptr<detail::Dataflow> flow_;
};

/// Borrowed views, from a braced list or a container. It is only for passing them to a network.
template <class T>
class Views : public std::span<const View<T>> {
 public:
  using std::span<const View<T>>::span;
  Views(std::initializer_list<View<T>> views)
      : std::span<const View<T>>(views.begin(), views.size()) {}
};

}

#if !STEMK_COMPILED
#include "stemk/graph/definitions/graph.hpp"
#endif
