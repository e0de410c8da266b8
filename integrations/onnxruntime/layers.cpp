// The nodes that have weights.
#include <algorithm>

#include "operation.hpp"

namespace stemk_ep {
namespace {

constexpr Index largest_option = Index{1} << 24;

/// An attribute with an entry for each spatial axis.
Shape per_axis(const Node& node, const char* name, int count, Index least) {
  const Integers given = node.integers(name);
  if (given.empty()) return Shape::filled(count, least);
  const auto is_usual = [&](Index value) { return value >= least && value <= largest_option; };
  if (std::ssize(given) != count || !std::ranges::all_of(given, is_usual))
    throw Declined{std::string(name) + " is out of range"};
  return shape_of(given);
}

/// `auto_pad` and `output_shape` trim what a transposed layer would give by itself.
void trim_transposed(const Node& node, const Shape& weights, stemk::ConvTransposeOptions& options) {
  const int axes = weights.rank() - 2;
  const std::string rule = node.text("auto_pad", "NOTSET");
  const Integers wanted = node.integers("output_shape");
  if (wanted.empty() && !rule.starts_with("SAME")) return;
  require(wanted.empty() || std::ssize(wanted) >= axes, "output_shape has too few sizes");
  for (int i = 0; i < axes; ++i) {
    const Index span = (weights[2 + i] - 1) * options.dilation[i] + 1;
    Index excess = span + options.output_padding[i] - options.stride[i];
    if (!wanted.empty()) {
      const Tensor& input = *node.inputs[0];
      const Index length = input.rank() == weights.rank() ? input.sizes->begin()[2 + i] : -1;
      require(length > 0, "it has an output_shape, and the input's length can vary");
      excess += length * options.stride[i] - wanted.end()[i - axes];
      options.output_padding[i] -= std::min<Index>(excess, 0);
    }
    excess = std::max<Index>(excess, 0);
    options.padding[i] = rule == "SAME_UPPER" ? excess / 2 : excess - excess / 2;
    options.padding[axes + i] = excess - options.padding[i];
  }
}

/// The gates' blocks of rows, from ONNX's order to PyTorch's.
std::vector<float> reordered(const float* from, Index gates, Index block) {
  std::vector<float> values;
  for (const Index gate : gates == 4 ? Shape{0, 2, 3, 1} : Shape{1, 0, 2})
    values.insert(values.end(), from + gate * block, from + (gate + 1) * block);
  return values;
}

/// `[batch, time, directions * units]`, from the operands X, W, R, B, initial_h and initial_c.
Value run_through_time(const Operands& x, Index gates) {
  const Shape sizes = x.constant(1).shape();
  const Index rows = sizes[1];
  std::deque<std::vector<float>> storage;
  const auto matrix = [&](std::size_t operand, Index index, const Shape& shape) {
    const float* all = x.constant(operand).data();
    if (all == nullptr) return stemk::View<const float>{};
    const Index count = stemk::Layout(shape).elements();
    return stemk::View<const float>{
        storage.emplace_back(reordered(all + index * count, gates, count / gates)), shape};
  };
  std::vector<stemk::RecurrentWeights> weights;
  weights.reserve(2);
  for (Index direction = 0; direction < sizes[0]; ++direction) {
    weights.push_back({matrix(1, direction, {rows, sizes[2]}),
                       matrix(2, direction, {rows, rows / gates}), matrix(3, 2 * direction, {rows}),
                       matrix(3, 2 * direction + 1, {rows})});
  }
  const stemk::RecurrentOptions options{sizes[0] == 2, x.constant(4), x.constant(5)};
  const Value by_item = x.graph.permute(x[0], {1, 0, 2});
  return gates == 4 ? x.graph.lstm(by_item, weights, options)
                    : x.graph.gru(by_item, weights, options);
}

bool has_usual_gates(const Node& node, Index gates) {
  const std::vector<std::string> functions = node.texts("activations");
  const std::size_t each = gates == 4 ? 3 : 2;
  for (std::size_t i = 0; i < functions.size(); ++i) {
    if (functions[i] != (i % each == 0 ? "Sigmoid" : "Tanh")) return false;
  }
  return !node.has("clip") && node.integer("input_forget", 0) == 0 && node.input(7) == nullptr;
}

}

Operation convolution(const Node& node) {
  const bool transposed = node.type == "ConvTranspose";
  const Shape weights = node.inputs[1]->floats().shape();
  const int axes = weights.rank() - 2;
  require(axes >= 1 && axes <= 3, "it does not have 1 to 3 spatial axes");
  require(weights.elements() > 0, "it has no weights");
  stemk::ConvTransposeOptions options{.stride = per_axis(node, "strides", axes, 1),
                                      .padding = per_axis(node, "pads", 2 * axes, 0),
                                      .dilation = per_axis(node, "dilations", axes, 1),
                                      .groups = node.integer("group", 1),
                                      .output_padding = per_axis(node, "output_padding", axes, 0)};
  const std::string rule = node.text("auto_pad", "NOTSET");
  if (rule == "VALID") options.padding = Shape::filled(2 * axes, 0);
  if (transposed) {
    trim_transposed(node, weights, options);
  } else if (rule.starts_with("SAME")) {
    options.padding =
        rule == "SAME_UPPER" ? stemk::Padding::same_upper : stemk::Padding::same_lower;
  }
  for (int i = 0; i < axes; ++i) {
    require(options.output_padding[i] < std::max(options.stride[i], options.dilation[i]),
            "its output is padded by a whole stride or more");
  }
  require(node.input(2) == nullptr || node.input(2)->is_constant(), "its bias is not a constant");
  const auto emit = [=](const Operands& x) mutable -> Values {
    options.precision = x.precision;
    if (transposed) return {x.graph.conv_transpose(x[0], x.constant(1), x.constant(2), options)};
    return {x.graph.conv(
        x[0], x.constant(1), x.constant(2),
        {options.stride, options.padding, options.dilation, options.groups, options.precision})};
  };
  return {{&node},
          {node.inputs[0], node.inputs[1], node.input(2)},
          emit,
          work_of(transposed ? *node.inputs[0] : *node.outputs[0],
                  stemk::Layout(weights).elements() / weights[0])};
}

Operation matrix_product(const Node& node) {
  const Shape weights = node.inputs[1]->floats().shape();
  require(weights.rank() == 2 && weights.elements() > 0, "its weights are not one matrix");
  const bool transposes_a = node.integer("transA", 0) != 0;
  const bool transposes_b = node.integer("transB", 0) != 0;
  const float alpha = node.real("alpha", 1);
  const float beta = node.input(2) != nullptr ? node.real("beta", 1) : 0;
  const auto emit = [=](const Operands& x) -> Values {
    Value y = x.graph.linear(transposes_a ? x.graph.permute(x[0], {1, 0}) : x[0],
                             transposes_b ? x.constant(1) : x.constant(1).transposed(), {},
                             {.precision = x.precision});
    if (alpha != 1) y = y * alpha;
    return {beta == 0 ? y : y + (beta == 1 ? x[2] : beta * x[2])};
  };
  return {{&node}, node.inputs, emit, work_of(*node.outputs[0], weights[transposes_b ? 1 : 0])};
}

Operation recurrent_layer(const Node& node) {
  const Index gates = node.type == "LSTM" ? 4 : 3;
  const std::string direction = node.text("direction", "forward");
  const Index directions = direction == "bidirectional" ? 2 : 1;
  require(direction != "reverse", "it runs only backwards");
  require(node.integer("layout", 0) == 0, "its batch comes first");
  require(has_usual_gates(node, gates), "its gates are not the usual ones");
  require(gates == 4 || node.integer("linear_before_reset", 0) != 0,
          "it resets its state before the product, unlike PyTorch");
  require(node.input(4) == nullptr, "its sequences have lengths of their own");
  require(node.outputs.size() < 3 || node.outputs[2] == nullptr || !node.outputs[2]->is_used(),
          "its last cell state is read");
  const Index units = node.integer("hidden_size", 0);
  const Shape input = node.inputs[1]->floats().shape();
  require(units > 0 && input.rank() == 3 && input == Shape{directions, gates * units, input[2]} &&
              node.inputs[2]->floats().shape() == Shape{directions, gates * units, units} &&
              (node.input(3) == nullptr ||
               node.inputs[3]->floats().shape() == Shape{directions, 2 * gates * units}),
          "its weights do not fit its hidden_size");
  const auto first_state = [&](std::size_t i) -> const Tensor* {
    if (node.input(i) == nullptr || node.inputs[i]->is_zeros()) return nullptr;
    require(node.inputs[i]->is_constant(), "its first state changes from run to run");
    return node.inputs[i];
  };
  const auto emit = [=](const Operands& x) -> Values {
    stemk::Graph& graph = x.graph;
    const Value by_direction = graph.reshape(run_through_time(x, gates), {0, 0, directions, units});
    const Value all = graph.permute(by_direction, {1, 2, 0, 3});
    Value last = graph.slice(graph.slice(all, 0, -1), 1, 0, 1);
    if (directions == 2)
      last = graph.concatenate({last, graph.slice(graph.slice(all, 0, 0, 1), 1, 1)}, 1);
    return {all, graph.reshape(graph.permute(last, {1, 2, 3, 0}), {0, 0, 0})};
  };
  return {{&node},
          {node.inputs[0], node.inputs[1], node.inputs[2], node.input(3), first_state(5),
           first_state(6)},
          emit,
          work_of(*node.inputs[0], directions * gates * units)};
}

}
