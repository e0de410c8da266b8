// The nodes that go round the layers: activations, arithmetic, normalisations and movement.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "operation.hpp"

namespace stemk_ep {
namespace {

using stemk::Activation;

int axis_of(std::int64_t axis, int rank) { return static_cast<int>(axis < 0 ? axis + rank : axis); }

Shape axes_from(int first, int end) {
  Shape axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

/// A vector that broadcasts along axis 1.
Value by_channel(const Operands& x, const stemk::View<const float>& values) {
  Shape shape = Shape::filled(std::max(x.rank(0) - 1, 1), 1);
  shape[0] = -1;
  return x.graph.constant(values.reshape(shape));
}

float scalar(const Tensor& tensor) {
  require(tensor.floats().layout().elements() == 1, "its parameter is not one number");
  return *tensor.floats().data();
}

Emit applying(Activation activation) {
  return [=](const Operands& x) -> Values { return {x.graph.apply(x[0], activation)}; };
}

template <Activation (*make)()>
Emit plain(const Node& /*node*/) {
  return applying(make());
}

Emit clip(const Node& node) {
  constexpr float most = std::numeric_limits<float>::max();
  const float low = node.input(1) != nullptr ? scalar(*node.inputs[1]) : node.real("min", -most);
  const float high = node.input(2) != nullptr ? scalar(*node.inputs[2]) : node.real("max", most);
  require(low <= high, "its bounds are not in order");
  return applying(Activation::clamp(low, high));
}

Emit hard_sigmoid(const Node& node) {
  return [alpha = node.real("alpha", 0.2F), beta = node.real("beta", 0.5F)](const Operands& x) {
    return Values{x.graph.apply(x[0] * alpha + beta, Activation::clamp(0, 1))};
  };
}

Emit prelu(const Node& node) {
  const Shape shape = node.inputs[1]->floats().shape();
  const auto count = static_cast<Index>(shape.elements());
  const auto axis = static_cast<int>(std::ranges::find(shape, count) - shape.end());
  require(count == 1 || (count > 1 && axis < 0), "its slopes vary along several axes");
  return [=](const Operands& x) -> Values {
    const std::span slopes{x.constant(1).data(), static_cast<std::size_t>(count)};
    if (count == 1) return {x.graph.apply(x[0], Activation::leaky_relu(slopes[0]))};
    return {x.graph.apply(x[0], Activation::prelu(slopes), axis)};
  };
}

template <class Combine>
Emit arithmetic(const Node& node) {
  return [count = node.inputs.size()](const Operands& x) -> Values {
    Value result = x[0];
    for (std::size_t i = 1; i < count; ++i) result = Combine{}(result, x[i]);
    return {result};
  };
}

Emit division(const Node& node) {
  const stemk::View<const float> divisors = node.inputs[1]->floats();
  std::vector<float> factors(divisors.data(), divisors.data() + divisors.layout().elements());
  for (float& factor : factors) factor = 1 / factor;
  require(std::ranges::all_of(factors, [](float factor) { return std::isnormal(factor); }),
          "its divisor has no reciprocal");
  return [factors, shape = divisors.shape()](const Operands& x) -> Values {
    return {x[0] * x.graph.constant({factors, shape})};
  };
}

Emit softmax(const Node& node) {
  const std::int64_t axis = node.integer("axis", node.version >= 13 ? -1 : 1);
  require(node.version >= 13 || node.inputs[0]->ends_with_axis(axis),
          "before opset 13 it spans several axes");
  return
      [=](const Operands& x) -> Values { return {x.graph.softmax(x[0], static_cast<int>(axis))}; };
}

Emit layer_norm(const Node& node) {
  return [is_rms = node.type == "RMSNormalization", axis = node.integer("axis", -1),
          epsilon = node.real("epsilon", 1e-5F),
          has_shift = node.input(2) != nullptr](const Operands& x) -> Values {
    const stemk::NormOptions options{.epsilon = epsilon,
                                     .axes = axes_from(axis_of(axis, x.rank(0)), x.rank(0))};
    const Value y =
        (is_rms ? x.graph.rms_norm(x[0], options) : x.graph.layer_norm(x[0], options)) * x[1];
    return {has_shift ? y + x[2] : y};
  };
}

Emit instance_norm(const Node& node) {
  require(node.inputs[1]->is_constant() && node.inputs[2]->is_constant(),
          "its scale or its shift is not a constant");
  return [epsilon = node.real("epsilon", 1e-5F)](const Operands& x) -> Values {
    return {x.graph.instance_norm(x[0], {x.constant(1), x.constant(2), epsilon})};
  };
}

Emit batch_norm(const Node& node) {
  require(node.integer("training_mode", 0) == 0 && node.integer("spatial", 1) == 1,
          "it is in training, or has statistics for each position");
  const auto vector = [&](std::size_t i) { return node.inputs[i]->floats(); };
  const Shape shape = vector(1).shape();
  for (std::size_t i = 1; i <= 4; ++i)
    require(shape.rank() == 1 && vector(i).shape() == shape, "its parameters are not vectors");
  std::vector<float> scale;
  std::vector<float> shift;
  const double epsilon = node.real("epsilon", 1e-5F);
  const auto [gain, bias, mean, variance] = std::array{vector(1), vector(2), vector(3), vector(4)};
  for (Index c = 0; c < shape[0]; ++c) {
    scale.push_back(static_cast<float>(gain(c) / std::sqrt(variance(c) + epsilon)));
    shift.push_back(bias(c) - mean(c) * scale.back());
  }
  return [=](const Operands& x) -> Values {
    return {x[0] * by_channel(x, {scale, shape}) + by_channel(x, {shift, shape})};
  };
}

Emit pad(const Node& node) {
  const Integers pads = node.integers("pads", 1);
  const auto rank = std::ssize(pads) / 2;
  require(node.input(3) == nullptr, "it lists its axes");
  const std::map<std::string, stemk::PadMode> modes{{"constant", stemk::PadMode::constant},
                                                    {"reflect", stemk::PadMode::reflect},
                                                    {"edge", stemk::PadMode::replicate}};
  const auto mode = modes.find(node.text("mode", "constant"));
  require(mode != modes.end(), "it wraps round");
  stemk::PadOptions options{
      {}, mode->second, node.input(2) != nullptr ? scalar(*node.inputs[2]) : node.real("value", 0)};
  for (Index i = 0; i < 2 * rank; ++i) {
    const bool is_inner = rank - i % rank <= Shape::capacity / 2;
    require(is_inner || pads.begin()[i] == 0, "it pads more than the last four axes");
    if (is_inner) options.amounts.push_back(pads.begin()[i]);
  }
  return [=](const Operands& x) -> Values { return {x.graph.pad(x[0], options)}; };
}

Emit slice(const Node& node) {
  const Integers starts = node.integers("starts", 1);
  const Integers ends = node.integers("ends", 2);
  Integers axes = node.integers("axes", 3);
  Integers steps = node.integers("steps", 4);
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (axes.empty()) {
    axes.resize(starts.size());
    std::ranges::iota(axes, 0);
  }
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its lists differ in length");
  require(std::ranges::all_of(steps, [](Index step) { return step > 0 && step < 1 << 24; }),
          "it steps backwards, or very far");
  return [=](const Operands& x) -> Values {
    Value y = x[0];
    for (std::size_t i = 0; i < starts.size(); ++i)
      y = x.graph.slice(y, static_cast<int>(axes[i]), starts[i], ends[i], steps[i]);
    return {y};
  };
}

Emit split(const Node& node) {
  const auto axis = static_cast<int>(node.integer("axis", 0));
  Integers sizes = node.integers("split", 1);
  if (sizes.empty()) {
    const Tensor& input = *node.inputs[0];
    const Index length = input.rank() > 0 ? input.sizes->begin()[axis_of(axis, input.rank())] : -1;
    require(length >= 0, "the sizes of its parts can vary");
    sizes.assign(node.outputs.size(), (length - 1) / std::ssize(node.outputs) + 1);
  }
  return [=](const Operands& x) {
    Values parts;
    for (Index first = 0; const Index size : sizes) {
      parts.push_back(x.graph.slice(x[0], axis, first, first + size));
      first += size;
    }
    return parts;
  };
}

Emit concatenation(const Node& node) {
  return [axis = static_cast<int>(node.integer("axis", 0)),
          count = node.inputs.size()](const Operands& x) -> Values {
    Values parts;
    for (std::size_t i = 0; i < count; ++i) parts.push_back(x[i]);
    return {x.graph.concatenate(parts, axis)};
  };
}

Emit transposition(const Node& node) {
  return [given = node.integers("perm")](const Operands& x) -> Values {
    Shape order = shape_of(given);
    for (int axis = x.rank(0); given.empty() && axis-- > 0;) order.push_back(axis);
    return {x.graph.permute(x[0], order)};
  };
}

Emit reshape(const Node& node) {
  const Integers sizes = node.integers("shape", 1);
  require(node.integer("allowzero", 0) == 0 || !std::ranges::contains(sizes, 0),
          "its shape is empty");
  return [=](const Operands& x) -> Values { return {x.graph.reshape(x[0], shape_of(sizes))}; };
}

/// The axes that are not listed, and then those that are. A reshape keeps sizes only by their
/// places, so axes of size 1 come and go at the back.
Shape listed_last(const Integers& axes, int rank) {
  Shape order;
  for (const bool listed : {false, true}) {
    for (int axis = 0; axis < rank; ++axis) {
      const auto is_this = [&](std::int64_t other) { return axis_of(other, rank) == axis; };
      if (std::ranges::any_of(axes, is_this) == listed) order.push_back(axis);
    }
  }
  return order;
}

Value without_axes(stemk::Graph& graph, const Value& x, const Integers& axes) {
  const int rank = x.shape().rank();
  return graph.reshape(graph.permute(x, listed_last(axes, rank)),
                       Shape::filled(rank - static_cast<int>(axes.size()), 0));
}

Emit squeeze(const Node& node) {
  const Integers axes = node.integers("axes", 1);
  require(!axes.empty(), "it does not list its axes");
  return [=](const Operands& x) -> Values { return {without_axes(x.graph, x[0], axes)}; };
}

Emit unsqueeze(const Node& node) {
  return [axes = node.integers("axes", 1)](const Operands& x) -> Values {
    Shape sizes = Shape::filled(x.rank(0), 0);
    for (std::size_t i = 0; i < axes.size(); ++i) sizes.push_back(1);
    const Shape order = listed_last(axes, sizes.rank());
    Shape inverse = order;
    for (int axis = 0; axis < order.rank(); ++axis) inverse[order[axis]] = axis;
    return {x.graph.permute(x.graph.reshape(x[0], sizes), inverse)};
  };
}

Emit gather(const Node& node) {
  require(node.inputs[1]->is_constant() && node.inputs[1]->rank() == 0,
          "it does not pick one fixed index");
  return [index = node.inputs[1]->integers()[0],
          axis = node.integer("axis", 0)](const Operands& x) {
    const Value part = x.graph.slice(x[0], static_cast<int>(axis), index,
                                     index == -1 ? std::numeric_limits<Index>::max() : index + 1);
    return Values{without_axes(x.graph, part, {axis})};
  };
}

}

Operation single_node(const Node& node) {
  const std::string& type = node.type;
  if (type == "Conv" || type == "ConvTranspose") return convolution(node);
  if (type == "MatMul" || type == "Gemm") return matrix_product(node);
  if (type == "LSTM" || type == "GRU") return recurrent_layer(node);
  using Translate = Emit (*)(const Node&);
  static constexpr std::pair<std::string_view, Translate> table[] = {
      {"Relu", plain<Activation::relu>},
      {"Sigmoid", plain<Activation::sigmoid>},
      {"Tanh", plain<Activation::tanh>},
      {"Softsign", plain<Activation::softsign>},
      {"HardSwish", plain<Activation::hard_swish>},
      {"LeakyRelu",
       [](const Node& n) { return applying(Activation::leaky_relu(n.real("alpha", 0.01F))); }},
      {"Elu", [](const Node& n) { return applying(Activation::elu(n.real("alpha", 1))); }},
      {"Gelu",
       [](const Node& n) {
         return applying(n.text("approximate", "none") == "tanh" ? Activation::gelu_tanh()
                                                                 : Activation::gelu());
       }},
      {"Clip", clip},
      {"HardSigmoid", hard_sigmoid},
      {"PRelu", prelu},
      {"Add", arithmetic<std::plus<>>},
      {"Sum", arithmetic<std::plus<>>},
      {"Sub", arithmetic<std::minus<>>},
      {"Mul", arithmetic<std::multiplies<>>},
      {"Div", division},
      {"Softmax", softmax},
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", layer_norm},
      {"InstanceNormalization", instance_norm},
      {"BatchNormalization", batch_norm},
      {"Pad", pad},
      {"Slice", slice},
      {"Split", split},
      {"Concat", concatenation},
      {"Transpose", transposition},
      {"Reshape", reshape},
      {"Squeeze", squeeze},
      {"Unsqueeze", unsqueeze},
      {"Gather", gather}};
  const auto* row = std::ranges::find(table, type, [](const auto& each) { return each.first; });
  require(row != std::end(table), "stemk has no such operator");
  for (const Tensor* output : std::span{node.outputs}.subspan(1))
    require(type == "Split" || output == nullptr || !output->is_used(), "its statistics are read");
  Operation operation{{&node}, node.inputs, row->second(node)};
  for (const Tensor*& input : operation.inputs) {
    if (input != nullptr && !input->is_float()) input = nullptr;
  }
  return operation;
}

}
