// Turns the calls of a `Graph` into nodes. What their options fuse becomes nodes of its own, so
// that there is one way to fuse.
#pragma once

#include "stemk/core/function_ref.hpp"
#include "stemk/graph/graph.hpp"
#include "stemk/graph/operators/layer.hpp"
#include "stemk/graph/operators/movement.hpp"
#include "stemk/graph/operators/sequence.hpp"
#include "stemk/graph/shapes.hpp"
#include "stemk/ops/layers.hpp"

namespace stemk::inline STEMK_ABI {

/// Adds the nodes of one operation to a graph.
class detail::GraphBuilder {
 public:
  GraphBuilder(const Graph& graph, const char* operation)
      : flow_(graph.flow_), operation_(operation) {
    if (!flow_)
      reject(ErrorCode::InvalidArgument, {operation, "graph"},
             "a graph, got one that was moved from");
  }
  GraphBuilder(const Value& value, const char* operation)
      : flow_(value.flow_), operation_(operation) {
    static_cast<void>(id_of(value));
  }

  [[nodiscard]] Dataflow& flow() const { return *flow_; }
  [[nodiscard]] Shape shape_of(const Value& x) const { return flow_->nodes[id_of(x)].shape; }

  [[nodiscard]] NodeId id_of(const Value& x) const {
    if (x.flow_ && x.flow_ == flow_) return x.id_;
    reject(ErrorCode::InvalidArgument, {operation_, "value"}, "one of this graph, got ",
           x.flow_ ? "another's" : "an empty one");
  }

  /// Appends a node if the shapes of its operands fit it. `complete` fills in more of it.
  template <class Kind>
  Value add(
      const Kind& op, std::span<const Value> inputs,
      FunctionRef<void(Node&)> complete = [](Node& /*node*/) {}) const {
    return reporting_memory(operation_,
                            [&] { return append(make_operator<Kind>(op), inputs, complete); });
  }

  Value constant(const View<const float>& values) const {
    check_view({operation_, "constant"}, values);
    return add(Operator{Operator::Kind::Constant, "constant"}, {}, [&](Node& node) {
      node.weights.emplace_back(Argument{operation_, "constant"}, values);
      node.shape = values.shape();
    });
  }

  /// The larger operand is the input, and the other is the term in `slot`.
  Value combined(const Value& a, Slot slot, const Value& b) const {
    const bool swaps = Layout(shape_of(a)).elements() < Layout(shape_of(b)).elements();
    return add(PointwiseOperator{operation_}, {swaps ? &b : &a, 1},
               [&](Node& node) { node.operands[slot] = id_of(swaps ? a : b); });
  }

  Value apply(const Value& x, const Activation& activation, int channel_axis) const {
    const int rank = shape_of(x).rank();
    if (activation.kind == Activation::Kind::None) return x;
    const bool by_channel = depends_on_channel(activation);
    if (!by_channel) check_activation({operation_, "activation"}, activation, 1);
    return add(PointwiseOperator{operation_}, {&x, 1}, [&](Node& node) {
      node.activation = activation;
      if (by_channel)
        node.channel_axis = checked_axis({operation_, "channel_axis"}, channel_axis, rank) - rank;
    });
  }

  Value layer(Operation kind, const Value& x, const View<const float>& weights,
              const View<const float>& bias, const ConvTransposeOptions& options) const {
    const Layout input = shape_of(x);
    LayerProblem problem =
        validate_layer(kind, kind == Operation::Linear ? linear_as_conv(input) : input,
                       {weights, bias, options.scale}, options);
    problem.activation = problem.input_activation = {};
    const LayerOperator op{problem};
    const int axis = op.channel_axis();
    Value y = apply(x, options.input_activation, axis);
    y = add(op, {&y, 1}, [&](Node& node) {
      node.weights.emplace_back(Argument{operation_, "weights"}, weights);
      node.weights.emplace_back(Argument{operation_, "bias"}, bias);
      node.channel_axis = axis;
    });
    y = apply(y, options.activation, axis);
    return options.scale.absent() ? y : y * constant(by_channel(options.scale, -axis));
  }

  Value norm(NormKind kind, const Value& x, const NormOptions& options) const {
    return norm(norm_over_axes(operation_, kind, shape_of(x), options.axes, options.epsilon), x,
                options);
  }
  Value norm(std::optional<Index> groups, const Value& x, const NormOptions& options) const {
    return norm(norm_by_channels(operation_, shape_of(x), groups, options), x, options);
  }

  Value recurrent(bool is_lstm, const Value& x, std::span<const RecurrentWeights> weights,
                  const RecurrentOptions& options) const {
    const RecurrentProblem problem = reporting_memory(
        operation_, [&] { return validate_recurrent(is_lstm, shape_of(x), weights, options); });
    return add(RecurrentOperator{problem, options}, {&x, 1}, [&](Node& node) {
      const auto keep = [&](const View<const float>& view) {
        node.weights.emplace_back(Argument{}, view);
      };
      keep(options.hidden);
      keep(options.cell);
      for (const RecurrentWeights& one : weights) {
        for (const auto* view : {&one.input, &one.hidden, &one.input_bias, &one.hidden_bias})
          keep(*view);
      }
    });
  }

 private:
  Value append(std::shared_ptr<const Operator> op, std::span<const Value> inputs,
               FunctionRef<void(Node&)> complete) const {
    std::vector<NodeId> ids;
    for (const Value& input : inputs) ids.push_back(id_of(input));
    Node node = make_node(std::move(op), ids);
    complete(node);
    if (!node.op->is_source()) node.shape = result_shape(node, operand_shapes(*flow_, node));
    node.innermost = std::max(node.shape.rank() - 1, 0);
    Value value;
    value.flow_ = flow_;
    value.id_ = node.label = flow_->nodes.size();
    flow_->nodes.push_back(std::move(node));
    return value;
  }

  Value norm(const ValidNorm& valid, const Value& x, const NormOptions& options) const {
    const Shape shape = shape_of(x);
    Value y = add(NormOperator{valid, shape}, {&x, 1});
    if (!options.scale.absent())
      y = y * constant(aligned_term(valid, "scale", options.scale, shape));
    if (!options.shift.absent())
      y = y + constant(aligned_term(valid, "shift", options.shift, shape));
    return apply(y, options.activation, valid.channel_axis);
  }

  const std::shared_ptr<Dataflow>& flow_;
  const char* operation_;
};

// NOLINTBEGIN(misc-definitions-in-headers): in the compiled mode, one file includes this.

STEMK_ENGINE_API Shape Value::shape() const {
  return detail::GraphBuilder{*this, "Value"}.shape_of(*this);
}

STEMK_ENGINE_API Value Value::plus(const Value& other, const char* operation) const {
  return detail::GraphBuilder{*this, operation}.combined(*this, detail::addend_slot, other);
}

STEMK_ENGINE_API Value Value::times(const Value& other) const {
  return detail::GraphBuilder{*this, "multiply"}.combined(*this, detail::gain_slot, other);
}

STEMK_ENGINE_API Value Value::number(float value) const {
  return detail::GraphBuilder{*this, "Value"}.constant({&value, Shape{}});
}

STEMK_ENGINE_API Graph::Graph() {
  detail::reporting_memory("Graph", [&] { flow_ = detail::to_shared(new detail::Dataflow); });
}

STEMK_ENGINE_API Value Graph::input(const Layout& layout) {
  using detail::Operator;
  const detail::GraphBuilder builder{*this, "Graph"};
  detail::check_layout({"Graph", "input"}, layout);
  detail::check_host({"Graph", "input"}, View<>{nullptr, layout});
  Value value = builder.add(Operator{Operator::Kind::Input, "input"}, {},
                            [&](detail::Node& node) { node.shape = layout.shape(); });
  if (layout.rank() > 2 && detail::is_channels_last(layout)) flow_->nodes.back().innermost = 1;
  detail::reporting_memory("Graph", [&] { flow_->inputs.push_back(builder.id_of(value)); });
  return value;
}

STEMK_ENGINE_API Value Graph::constant(const View<const float>& values) {
  return detail::GraphBuilder{*this, "Graph"}.constant(values);
}

STEMK_ENGINE_API void Graph::output(const Value& value) {
  const detail::NodeId id = detail::GraphBuilder{*this, "output"}.id_of(value);
  detail::reporting_memory("Graph", [&] { flow_->outputs.push_back(id); });
}

STEMK_ENGINE_API Value Graph::conv(const Value& x, const WeightView& weights,
                                   const WeightView& bias, const ConvOptions& options) {
  return detail::GraphBuilder{*this, "Conv"}.layer(Operation::Conv, x, weights, bias,
                                                   detail::widened(options));
}

STEMK_ENGINE_API Value Graph::conv_transpose(const Value& x, const WeightView& weights,
                                             const WeightView& bias,
                                             const ConvTransposeOptions& options) {
  return detail::GraphBuilder{*this, "ConvTranspose"}.layer(Operation::ConvTranspose, x, weights,
                                                            bias, options);
}

STEMK_ENGINE_API Value Graph::linear(const Value& x, const WeightView& weights,
                                     const WeightView& bias, const LinearOptions& options) {
  const detail::GraphBuilder builder{*this, "Linear"};
  detail::check_linear(builder.shape_of(x), weights);
  return builder.layer(Operation::Linear, x, detail::with_one_tap(weights), bias,
                       detail::widened(options));
}

STEMK_ENGINE_API Value Graph::apply(const Value& x, const Activation& activation,
                                    int channel_axis) {
  return detail::GraphBuilder{*this, "apply"}.apply(x, activation, channel_axis);
}

STEMK_ENGINE_API Value Graph::layer_norm(const Value& x, const NormOptions& options) {
  return detail::GraphBuilder{*this, "layer_norm"}.norm(NormKind::Standard, x, options);
}

STEMK_ENGINE_API Value Graph::rms_norm(const Value& x, const NormOptions& options) {
  return detail::GraphBuilder{*this, "rms_norm"}.norm(NormKind::Rms, x, options);
}

STEMK_ENGINE_API Value Graph::group_norm(const Value& x, Index groups, const NormOptions& options) {
  return detail::GraphBuilder{*this, "group_norm"}.norm(groups, x, options);
}

STEMK_ENGINE_API Value Graph::instance_norm(const Value& x, const NormOptions& options) {
  return detail::GraphBuilder{*this, "instance_norm"}.norm(std::nullopt, x, options);
}

STEMK_ENGINE_API Value Graph::softmax(const Value& x, int axis) {
  return detail::GraphBuilder{*this, "softmax"}.norm(NormKind::Softmax, x, {.axes = {axis}});
}

STEMK_ENGINE_API Value Graph::lstm(const Value& x, const std::vector<RecurrentWeights>& weights,
                                   const RecurrentOptions& options) {
  return detail::GraphBuilder{*this, "Lstm"}.recurrent(true, x, weights, options);
}

STEMK_ENGINE_API Value Graph::gru(const Value& x, const std::vector<RecurrentWeights>& weights,
                                  const RecurrentOptions& options) {
  return detail::GraphBuilder{*this, "Gru"}.recurrent(false, x, weights, options);
}

STEMK_ENGINE_API Value Graph::attention(const Value& query, const Value& key, const Value& value,
                                        const AttentionOptions& options) {
  if (!options.mask.absent()) return attention(query, key, value, constant(options.mask), options);
  const Value inputs[] = {query, key, value};
  return detail::GraphBuilder{*this, "attention"}.add(detail::AttentionOperator{options}, inputs);
}

STEMK_ENGINE_API Value Graph::attention(const Value& query, const Value& key, const Value& value,
                                        const Value& mask, const AttentionOptions& options) {
  const Value inputs[] = {query, key, value, mask};
  return detail::GraphBuilder{*this, "attention"}.add(detail::AttentionOperator{options}, inputs);
}

STEMK_ENGINE_API Value Graph::pad(const Value& x, const PadOptions& options) {
  const detail::GraphBuilder builder{*this, "pad"};
  return builder.add(detail::PadOperator{{options, builder.shape_of(x).rank()}}, {&x, 1});
}

STEMK_ENGINE_API Value Graph::slice(const Value& x, int axis, Index begin, Index end, Index step) {
  const detail::GraphBuilder builder{*this, "slice"};
  axis = detail::checked_axis({"slice", "axis"}, axis, builder.shape_of(x).rank());
  return builder.add(detail::SliceOperator{axis, begin, end, step}, {&x, 1});
}

STEMK_ENGINE_API Value Graph::concatenate(const std::vector<Value>& parts, int axis) {
  const detail::GraphBuilder builder{*this, "concatenate"};
  if (parts.empty())
    detail::reject(ErrorCode::InvalidArgument, {"concatenate", "parts"}, "one or more, got none");
  axis = detail::checked_axis({"concatenate", "axis"}, axis, builder.shape_of(parts[0]).rank());
  return builder.add(detail::ConcatenateOperator{axis}, parts);
}

STEMK_ENGINE_API Value Graph::permute(const Value& x, const Shape& order) {
  return detail::GraphBuilder{*this, "permute"}.add(detail::PermuteOperator{order}, {&x, 1});
}

STEMK_ENGINE_API Value Graph::reshape(const Value& x, const Shape& shape) {
  return detail::GraphBuilder{*this, "reshape"}.add(detail::ReshapeOperator{shape}, {&x, 1});
}

// NOLINTEND(misc-definitions-in-headers)

}
