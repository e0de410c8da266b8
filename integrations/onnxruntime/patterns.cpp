// Recognises what exporters spell as several nodes. They order and group factors in many ways, so a
// product is first flattened.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "operation.hpp"

namespace stemk_ep {
namespace {

using stemk::Activation;

bool is_near(float value, double exact) {
  return std::abs(value - exact) <= 2e-6 * std::abs(exact);
}

/// A constant that is one number, or varies along one axis.
struct Gain {
  std::vector<float> values{1};
  int axis = -1;  ///< Counted from the back.

  [[nodiscard]] bool is(double number) const {
    return values.size() == 1 && is_near(values[0], number);
  }

  /// Returns false if the product would vary along two axes.
  bool multiply(const stemk::View<const float>& other, bool by_reciprocal) {
    const Index count = other.layout().elements();
    const auto along =
        static_cast<int>(std::ranges::find(other.shape(), count) - other.shape().end());
    if (count != 1) {
      if (count == 0 || along == 0) return false;
      if (values.size() > 1 && (along != axis || count != std::ssize(values))) return false;
      values.resize(static_cast<std::size_t>(count), float{values[0]});
      axis = along;
    }
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float factor = other.data()[count > 1 ? i : 0];
      values[i] = by_reciprocal ? values[i] / factor : values[i] * factor;
    }
    return true;
  }

  [[nodiscard]] Shape shape(int least_rank) const {
    Shape sizes = Shape::filled(std::max(least_rank, -axis), 1);
    sizes[sizes.rank() + axis] = std::ssize(values);
    return sizes;
  }
};

/// `gain * factors... / divisors...`
struct Product {
  Gain gain;
  std::vector<const Tensor*> factors;
  std::vector<const Tensor*> divisors;

  [[nodiscard]] bool has(std::size_t count) const {
    return factors.size() == count && divisors.empty();
  }
  [[nodiscard]] bool is_power_of(const Tensor* x, std::size_t exponent) const {
    return has(exponent) && std::ranges::all_of(factors, [&](const Tensor* f) { return f == x; });
  }
};

/// One attempt at a pattern. It gathers the nodes that it passes, and declines on a mismatch.
class Match {
 public:
  /// With `swaps`, it tries the second of the root's two operands first.
  Match(const Node& root, bool swaps) : root_(root), first_(swaps ? 1 : 0) {}

  Operation gelu() {
    auto [x, rest, gain] = times_itself();
    const Tensor* inner = plus_one(rest);
    const bool is_exact = made_by(inner, "Erf");
    const Product argument = product(take(inner, is_exact ? "Erf" : "Tanh").inputs[0]);
    expect(is_exact ? argument.is_power_of(x, 1) && argument.gain.is(1 / std::numbers::sqrt2)
                    : is_cubic_of_gelu(argument, x));
    for (float& value : gain.values) value *= 2;
    return activation(x, is_exact ? Activation::gelu() : Activation::gelu_tanh(), gain);
  }

  Operation silu() {
    const auto [x, rest, gain] = times_itself();
    expect(take(rest, "Sigmoid").inputs[0] == x);
    return activation(x, Activation::silu(), gain);
  }

  /// The first half of an axis, or its tanh, times the sigmoid of the second.
  Operation gate() {
    const Node& last = take(root_.outputs[0], "Mul");
    const Tensor* values = last.inputs[first_];
    const bool has_tanh = made_by(values, "Tanh");
    const auto whole = half(has_tanh ? take(values, "Tanh").inputs[0] : values, 0);
    expect(half(take(last.inputs[1 - first_], "Sigmoid").inputs[0], 1) == whole);
    return finish({whole.first}, [has_tanh, axis = whole.second](const Operands& in) -> Values {
      return {in.graph.apply(in[0], has_tanh ? Activation::gated_tanh() : Activation::glu(), axis)};
    });
  }

  /// `x + zeros_like(x)`, which stands for an absent speaker in VITS.
  Operation plus_nothing() {
    const Node& sum = take(root_.outputs[0], "Add");
    const Tensor* zeros = sum.inputs[1 - first_];
    take_shape_of(sum.inputs[first_], take(zeros, "ConstantOfShape").inputs[0]);
    expect(zeros->is_zeros());
    return finish({sum.inputs[first_]}, [](const Operands& in) { return Values{in[0]}; });
  }

  /// `x + sin(alpha * x)^2 / beta`
  Operation snake() {
    const Node& sum = take(root_.outputs[0], "Add");
    const Tensor* x = sum.inputs[first_];
    const Product square = product(sum.inputs[1 - first_]);
    expect(square.has(2) && square.factors[0] == square.factors[1]);
    const Product angle = product(take(square.factors[0], "Sin").inputs[0]);
    const Gain& widest = angle.gain.values.size() > 1 ? angle.gain : square.gain;
    expect(angle.is_power_of(x, 1) &&
           (square.gain.values.size() == 1 || square.gain.shape(0) == widest.shape(0)));
    std::vector<float> beta;
    for (const float factor : square.gain.values) {
      beta.push_back(static_cast<float>(1.0 / factor - 1e-9));
      expect(std::isnormal(beta.back()));
    }
    return finish(
        {x},
        [alpha = angle.gain.values, beta, axis = widest.axis,
         shape = widest.shape(constant_rank_)](const Operands& in) -> Values {
          Value y = in[0];
          const int own = in.rank(0) + axis;
          if (in.rank(0) < shape.rank() || y.shape()[own] < shape[shape.rank() + axis])
            y = y * in.graph.constant({std::vector<float>(shape.elements(), 1).data(), shape});
          return {in.graph.apply(y, Activation::snake(alpha, beta), axis)};
        });
  }

  /// `d / sqrt(mean(d^2) + epsilon)`, where `d` may be `x - mean(x)`.
  Operation normalisation() {
    const Product whole = product(root_.outputs[0]);
    expect(whole.factors.size() == 1 && whole.divisors.size() == 1);
    const Tensor* x = whole.factors[0];
    const auto [variance, epsilon] = plus_number(take(whole.divisors[0], "Sqrt").inputs[0]);
    const auto [squares, axes] = mean(variance);
    const Product square = product(squares);
    expect(square.is_power_of(x, 2) && square.gain.is(1) && epsilon >= 0);
    const bool centres = made_by(x, "Sub") && made_by(x->producer->inputs[1], "ReduceMean");
    if (centres) {
      const Node& difference = take(x, "Sub");
      x = difference.inputs[0];
      expect(mean(difference.inputs[1]) == std::pair{x, axes});
    }
    const stemk::NormOptions options{.epsilon = epsilon, .axes = axes};
    return scaled(x, whole.gain, [=](const Operands& in) {
      return centres ? in.graph.layer_norm(in[0], options) : in.graph.rms_norm(in[0], options);
    });
  }

  /// PyTorch's: an instance norm of each group as one channel.
  Operation group_norm() {
    const Node& outer = take(root_.outputs[0], "Reshape");
    const Node& norm = take(outer.inputs[0], "InstanceNormalization");
    const Node& inner = take(norm.inputs[0], "Reshape");
    const Tensor* x = inner.inputs[0];
    const Integers sizes = inner.integers("shape", 1);
    expect(x->rank() >= 3 && sizes.size() == 3 && sizes[1] > 0 && (*x->sizes)[1] > 0 &&
           (*x->sizes)[1] % sizes[1] == 0 && inner.integer("allowzero", 0) == 0 &&
           (sizes[0] == 0 || (sizes[0] > 0 && sizes[0] == (*x->sizes)[0])));
    if (outer.inputs[1]->is_constant()) {
      expect(x->has_fixed_shape() && outer.outputs[0]->sizes == x->sizes);
    } else {
      take_shape_of(x, outer.inputs[1]);
    }
    for (const auto& [i, neutral] : {std::pair{1U, 1.0F}, {2U, 0.0F}}) {
      const stemk::View<const float> values = norm.inputs[i]->floats();
      expect(std::count(values.data(), values.data() + values.layout().elements(), neutral) ==
             sizes[1]);
    }
    return finish({x},
                  [groups = sizes[1], epsilon = norm.real("epsilon", 1e-5F)](const Operands& in) {
                    return Values{in.graph.group_norm(in[0], groups, {.epsilon = epsilon})};
                  });
  }

  /// A Gemm on the rows of any tensor. Without the reshapes, it can fuse with its neighbours.
  Operation product_of_rows() {
    const Tensor& y = *root_.outputs[0];
    const Node& gemm = take(take(&y, "Reshape").inputs[0], "Gemm");
    const Tensor* x = take(gemm.inputs[0], "Reshape").inputs[0];
    const Tensor* bias = gemm.input(2);
    expect(x->rank() >= 2 && y.rank() == x->rank() && gemm.integer("transA", 0) == 0 &&
           (bias == nullptr || bias->rank() == 1));
    Operation layer = matrix_product(gemm);
    const Shape weights = gemm.inputs[1]->floats().shape();
    const bool is_transposed = gemm.integer("transB", 0) != 0;
    Integers sizes = *x->sizes;
    expect(std::exchange(sizes.back(), weights[is_transposed ? 0 : 1]) ==
               weights[is_transposed ? 1 : 0] &&
           sizes == y.sizes && std::ranges::count(sizes, -1) <= 1);
    layer.inputs[0] = x;
    Operation operation = finish(layer.inputs, layer.emit);
    operation.work = layer.work;
    return operation;
  }

  /// `softmax(scale * query * keys + mask) * value`
  Operation attention() {
    const Node& last = take(root_.outputs[0], "MatMul");
    const Node& softmax = take(last.inputs[0], "Softmax");
    const Tensor* scores = softmax.inputs[0];
    const Index axis = softmax.integer("axis", softmax.version >= 13 ? -1 : 1);
    expect(scores->ends_with_axis(axis));
    const Tensor* mask = nullptr;
    if (made_by(scores, "Add")) {
      const Node& sum = take(scores, "Add");
      scores = sum.inputs[first_];
      mask = sum.inputs[1 - first_];
    }
    float scale = 1;
    const auto unscaled = [&](const Tensor* tensor) {
      const std::size_t taken = nodes_.size();
      const Product p = product(tensor);
      if (!p.has(1) || p.gain.values.size() > 1 || p.factors[0]->rank() != tensor->rank()) {
        nodes_.resize(taken);
        return tensor;
      }
      scale *= p.gain.values[0];
      return p.factors[0];
    };
    const Node& first = take(unscaled(scores), "MatMul");
    const Tensor* query = unscaled(first.inputs[0]);
    const Tensor* keys = unscaled(first.inputs[1]);
    const Tensor* value = last.inputs[1];
    expect(std::min({query->rank(), keys->rank(), value->rank()}) >= 2 && std::isfinite(scale) &&
           (mask == nullptr || fits_within(*mask, *scores)));
    Operation operation = finish({query, keys, value, mask}, [=](const Operands& in) -> Values {
      Shape order;
      for (int i = 0; i < in.rank(1); ++i) order.push_back(i);
      std::swap(order[order.rank() - 2], order[order.rank() - 1]);
      const Value key = in.graph.permute(in[1], order);
      const stemk::AttentionOptions options{.scale = scale, .precision = in.precision};
      if (mask == nullptr) return {in.graph.attention(in[0], key, in[2], options)};
      return {in.graph.attention(in[0], key, in[2], in[3], options)};
    });
    operation.work = work_of(*scores, 2 * std::max<Index>(query->sizes->back(), 1));
    return operation;
  }

 private:
  static void expect(bool condition) { require(condition, "it is not this pattern"); }

  static bool made_by(const Tensor* tensor, const char* type) {
    return tensor->producer != nullptr && tensor->producer->type == type;
  }

  /// Whether broadcasting leaves the size of `whole` as it is, as far as the model says.
  static bool fits_within(const Tensor& part, const Tensor& whole) {
    if (part.rank() < 0 || part.rank() > whole.rank()) return false;
    return std::equal(part.sizes->rbegin(), part.sizes->rend(), whole.sizes->rbegin(),
                      [](Index own, Index other) { return own == 1 || other != 1; });
  }

  const Node& take(const Tensor* tensor, const char* type) {
    expect(made_by(tensor, type));
    if (!std::ranges::contains(nodes_, tensor->producer)) nodes_.push_back(tensor->producer);
    return *tensor->producer;
  }

  void take_shape_of(const Tensor* x, const Tensor* sizes) {
    const Node& shape = take(sizes, "Shape");
    expect(shape.inputs[0] == x && shape.integer("start", 0) == 0 && !shape.has("end"));
  }

  /// The tensor, and the axis, of which this is the first or the second half.
  std::pair<const Tensor*, int> half(const Tensor* part, Index which) {
    const bool is_split = made_by(part, "Split");
    const Node& cut = take(part, is_split ? "Split" : "Slice");
    const Tensor* whole = cut.inputs[0];
    const Integers axes = is_split ? Integers{cut.integer("axis", 0)} : cut.integers("axes", 3);
    expect(axes.size() == 1 && whole->rank() > 0 && part->rank() == whole->rank());
    const Index axis = axes[0] < 0 ? axes[0] + whole->rank() : axes[0];
    const Index size = part->sizes->begin()[axis];
    expect(size > 0 && whole->sizes->begin()[axis] == 2 * size);
    if (is_split) {
      expect(cut.outputs.size() == 2 && cut.outputs.begin()[which] == part);
    } else {
      const Integers steps = cut.integers("steps", 4);
      expect(cut.integers("starts", 1) == Integers{which * size} &&
             (steps.empty() || steps[0] == 1));
    }
    return {whole, static_cast<int>(axis)};
  }

  std::optional<float> number(const Tensor* tensor) {
    if (!tensor->is_constant() || !tensor->is_float() || tensor->floats().layout().elements() != 1)
      return {};
    constant_rank_ = std::max(constant_rank_, tensor->rank());
    return *tensor->floats().data();
  }

  Product product(const Tensor* tensor) {
    Product result;
    add_factor(result, tensor, false);
    return result;
  }

  void add_factor(Product& result, const Tensor* tensor, bool divides) {
    if (tensor->is_constant() && result.gain.multiply(tensor->floats(), divides)) {
      constant_rank_ = std::max(constant_rank_, tensor->rank());
      return;
    }
    const Node* node = tensor->producer;
    const bool is_shared = tensor->consumers.size() > 1 || tensor->is_graph_output;
    std::vector<const Tensor*>& others = divides ? result.divisors : result.factors;
    if (node == nullptr || (is_shared && node != &root_)) return others.push_back(tensor);
    const std::string& type = node->type;
    const float exponent = type == "Pow" ? number(node->inputs[1]).value_or(0) : 0;
    if (type == "Mul" || type == "Div") {
      take(tensor, type.c_str());
      add_factor(result, node->inputs[0], divides);
      add_factor(result, node->inputs[1], divides != (type == "Div"));
    } else if (type == "Reciprocal") {
      add_factor(result, take(tensor, "Reciprocal").inputs[0], !divides);
    } else if ((exponent == 2 || exponent == 3) && !divides) {
      result.factors.insert(result.factors.end(), exponent == 2 ? 2 : 3,
                            take(tensor, "Pow").inputs[0]);
    } else {
      others.push_back(tensor);
    }
  }

  /// The root as `x * rest * gain`.
  std::tuple<const Tensor*, const Tensor*, Gain> times_itself() {
    const Product whole = product(root_.outputs[0]);
    expect(whole.has(2));
    return {whole.factors[first_], whole.factors[1 - first_], whole.gain};
  }

  std::pair<const Tensor*, float> plus_number(const Tensor* tensor) {
    const Node& sum = take(tensor, "Add");
    const std::size_t other = sum.inputs[0]->is_constant() ? 1 : 0;
    const std::optional<float> added = number(sum.inputs[1 - other]);
    expect(added.has_value());
    return {sum.inputs[other], *added};
  }

  const Tensor* plus_one(const Tensor* tensor) {
    const auto [rest, added] = plus_number(tensor);
    expect(added == 1);
    return rest;
  }

  std::pair<const Tensor*, Shape> mean(const Tensor* tensor) {
    const Node& node = take(tensor, "ReduceMean");
    const Integers axes = node.integers("axes", 1);
    expect(node.integer("keepdims", 1) == 1 && !axes.empty() && axes.size() <= Shape::capacity);
    return {node.inputs[0], shape_of(axes)};
  }

  /// `sqrt(2 / pi) * (x + 0.044715 * x^3)`, or the same with `x` taken out of the sum.
  bool is_cubic_of_gelu(const Product& argument, const Tensor* x) {
    if (!argument.gain.is(std::sqrt(2 / std::numbers::pi))) return false;
    const auto is_term = [&](const Tensor* tensor, std::size_t exponent) {
      const Product term = product(tensor);
      return term.is_power_of(x, exponent) && term.gain.is(0.044715);
    };
    if (argument.has(2) && std::ranges::contains(argument.factors, x))
      return is_term(plus_one(argument.factors[argument.factors[0] == x ? 1 : 0]), 2);
    if (!argument.has(1)) return false;
    const Node& sum = take(argument.factors[0], "Add");
    return std::ranges::contains(sum.inputs, x) &&
           is_term(sum.inputs[sum.inputs[0] == x ? 1 : 0], 3);
  }

  Operation activation(const Tensor* x, Activation function, const Gain& gain) {
    return scaled(x, gain, [=](const Operands& in) { return in.graph.apply(in[0], function); });
  }

  /// The pattern's constants can also add axes to the result.
  Operation scaled(const Tensor* x, const Gain& gain,
                   const std::function<Value(const Operands&)>& emit) {
    return finish({x}, [=, rank = constant_rank_](const Operands& in) -> Values {
      const Value y = emit(in);
      if (gain.is(1) && y.shape().rank() >= rank) return {y};
      const Shape shape = rank > 0 ? gain.shape(rank) : Shape{};
      return {y * in.graph.constant({gain.values, shape})};
    });
  }

  /// Nothing outside the pattern may read its inner values.
  Operation finish(std::vector<const Tensor*> inputs, Emit emit) {
    const auto is_taken = [&](const Node* node) { return std::ranges::contains(nodes_, node); };
    for (const Node* node : nodes_) {
      for (const Tensor* output : node->outputs) {
        expect(!std::ranges::contains(inputs, output));
        expect(node == &root_ ||
               (!output->is_graph_output && std::ranges::all_of(output->consumers, is_taken)));
      }
    }
    return {nodes_, std::move(inputs), std::move(emit)};
  }

  const Node& root_;
  std::size_t first_;
  std::vector<const Node*> nodes_;
  int constant_rank_ = 0;
};

}

std::optional<Operation> pattern_ending_in(const Node& node) {
  using Pattern = Operation (Match::*)();
  const std::pair<std::string_view, Pattern> patterns[] = {
      {"Mul", &Match::gelu},           {"Div", &Match::gelu},
      {"Mul", &Match::silu},           {"Mul", &Match::normalisation},
      {"Div", &Match::normalisation},  {"Add", &Match::snake},
      {"Mul", &Match::gate},           {"Add", &Match::plus_nothing},
      {"Reshape", &Match::group_norm}, {"Reshape", &Match::product_of_rows},
      {"MatMul", &Match::attention}};
  for (const auto& [type, pattern] : patterns) {
    for (const bool swaps : {false, true}) {
      try {
        if (node.type == type) return (Match{node, swaps}.*pattern)();
      } catch (const Declined&) {
      }
    }
  }
  return {};
}

}
