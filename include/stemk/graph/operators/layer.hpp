// `Conv`, `ConvTranspose` and `Linear` in a graph. The node's weights are the filters and the bias.
#pragma once

#include "stemk/core/validate/streams.hpp"
#include "stemk/graph/operators/pointwise.hpp"
#include "stemk/ops/layer_plan.hpp"
#include "stemk/ops/stream_steps.hpp"

namespace stemk::inline STEMK_ABI::detail {

class LayerStep final : public Step {
 public:
  explicit LayerStep(std::shared_ptr<const LayerPlan> plan)
      : bound_(plan->layer->binding()), plan_(std::move(plan)) {}

  void bind() override {
    is_bound_ = plan_->bind(bound_.get(), ApplyViews{*this, {}, 0}.call());
    input_ = operands[input_slot];
    output_ = output;
    addend_ = operands[addend_slot];
    residual_ = operands[residual_slot];
  }
  void run(const Workspace& workspace) override {
    if (!is_bound_) [[unlikely]]
      return run_unbound(workspace);
    bound_->run_in_mode({input_.data(), output_.data(), addend_.data(), residual_.data()},
                        workspace.scratch);
  }
  [[nodiscard]] std::unique_ptr<Step> another() const override {
    return make_step<LayerStep>(plan_);
  }
  [[nodiscard]] Index scratch_size() const override { return plan_->layer->scratch_size(); }
  [[nodiscard]] std::string algorithm() const override {
    return concat(plan_->layer->provider_name(), ": ", plan_->layer->algorithm());
  }

 private:
  STEMK_NOINLINE void run_unbound(const Workspace& workspace) const {
    plan_->run(ApplyViews{*this, {}, 0}.call(), workspace.scratch);
  }

  std::unique_ptr<BoundLayer> bound_;
  bool is_bound_ = false;
  Anchor input_;
  Anchor output_;
  Anchor addend_;
  Anchor residual_;
  std::shared_ptr<const LayerPlan> plan_;
};

class LayerOperator final : public Operator {
 public:
  /// The problem has no activations, since those are the node's.
  explicit LayerOperator(const LayerProblem& problem)
      : Operator(Kind::Layer, stemk::name(problem.operation)), problem_(problem) {
    keeps_order = !is_linear();
  }

  [[nodiscard]] const LayerProblem& problem() const { return problem_; }
  [[nodiscard]] int channel_axis() const { return is_linear() ? -1 : 1 - problem_.input.rank(); }

  [[nodiscard]] Shape shape(std::span<const Shape> inputs) const override {
    Shape shape = inputs[0];
    Index& channels = shape[shape.rank() + channel_axis()];
    if (channels != problem_.in_channels()) {
      reject(ErrorCode::InvalidShape, {name, "input"}, problem_.in_channels(), " channels, got ",
             shape);
    }
    channels = problem_.out_channels;
    return is_linear() ? shape : conv_output_shape(problem_, shape);
  }

  [[nodiscard]] Timing along(std::span<const Shape> inputs, std::size_t /*input*/,
                             int axis) const override {
    if (axis == inputs[0].rank() + channel_axis()) return {axis, "it sums over that axis"};
    if (is_linear() || axis == 0) return {axis};
    if (pads_by_length(problem_, axis - 2))
      return {axis, "with a stride, \"same\" padding depends on the signal's length"};
    const StreamSteps steps{problem_, axis - 2};
    return {axis,           nullptr,        true,          steps.window,
            steps.consumed, steps.produced, steps.lead_in, steps.dropped};
  }

  [[nodiscard]] std::shared_ptr<const Operator> on_windows(const Shape& windows,
                                                           int axis) const override {
    if (is_linear() || axis == 0) return nullptr;
    return make_operator<LayerOperator>(
        StreamSteps{problem_, axis - 2}.on_windows(problem_, windows));
  }

  void vote(Engine& engine, const Node& node, std::span<double> gains) const override {
    if (is_linear()) {
      gains.back() += static_cast<double>(Layout(node.shape).elements());
    } else {
      const double gain = engine.channels_last_gain(problem_, weights_of(node));
      (gain > 0 ? gains[1] : gains.back()) += std::abs(gain);
    }
  }

  bool take(Node& node, Slot slot, NodeId id, const Node& term, bool streams) const override {
    const bool is_constant = term.op->kind == Kind::Constant;
    const int axis = term.shape.rank() + channel_axis();
    const Index values = Layout(term.shape).elements();
    const bool by_channel = is_constant && values == (axis >= 0 ? term.shape[axis] : 1);
    if (by_channel && (slot == addend_slot || (slot == gain_slot && !problem_.transposed()))) {
      fold(node, slot, {term.weights[0].data(), {problem_.out_channels}, {values > 1 ? 1 : 0}});
      return true;
    }
    if (slot == gain_slot || (slot == scale_slot && !by_channel)) return false;
    // A transposed layer writes whole strides, which a stream's other values do not keep step with.
    if (streams && problem_.transposed() && !is_constant) return false;
    return Operator::take(node, slot, id, term, streams);
  }

  bool take_input_gain(Node& node, float gain) const override {
    OwnedTensor& weights = node.weights[0];
    weights = OwnedTensor{{}, weights.view()};
    for (float& weight : std::span{weights.data(), weights.view().shape().elements()})
      weight *= gain;
    return true;
  }

  [[nodiscard]] std::shared_ptr<const Operator> after(const Operator& before) const override {
    const auto zeros = before.added_zeros();
    if (!zeros || problem_.operation != Operation::Conv ||
        problem_.padding != Padding::Rule::Amounts)
      return nullptr;
    const auto& [begin, end] = *zeros;
    if (begin[0] + end[0] + begin[1] + end[1] > 0) return nullptr;
    LayerProblem problem = problem_;
    for (int i = 0; i < problem.spatial_rank(); ++i) {
      AxisGeometry& axis = problem.axes[to_size(i)];
      axis.pad_begin += begin[2 + i];
      axis.pad_end += end[2 + i];
      if (std::max(axis.pad_begin, axis.pad_end) > option_limit) return nullptr;
    }
    return make_operator<LayerOperator>(problem);
  }

  [[nodiscard]] std::unique_ptr<Step> plan(const Planning& planning) const override {
    const Layout& input = planning.operands[input_slot].layout;
    LayerProblem problem = problem_;
    problem.activation = planning.node.activation;
    problem.input_activation = planning.node.input_activation;
    problem.realtime = planning.realtime;
    problem.input = is_linear() ? linear_as_conv(input) : input;
    problem.channels_last = is_channels_last(problem.input);
    if (planning.any_size) widen_for_any_size(problem);
    problem.output = problem.dense(conv_output_shape(problem, problem.input.shape()));
    LayerWeights weights = weights_of(planning.node);
    if (const Place& scale = planning.operands[scale_slot]; scale.base != nullptr)
      weights.scale = {
          scale.data(), {problem.output.shape()[1]}, {scale.layout.elements() > 1 ? 1 : 0}};
    return make_step<LayerStep>(
        to_shared<const LayerPlan>(new LayerPlan{planning.context.engine(), problem, weights,
                                                 planning.any_size ? Pick{EpKind::Cpu} : Pick{}}));
  }

 private:
  [[nodiscard]] bool is_linear() const { return problem_.operation == Operation::Linear; }

  /// A plan of the cpu kernels serves any size if it left out no tap as meeting only padding, and
  /// is quick at any size unless its tiles are tiny.
  static void widen_for_any_size(LayerProblem& problem) {
    constexpr Index least_positions = 48;
    Shape shape = problem.input.shape();
    shape[0] = std::max<Index>(shape[0], 1);
    int longest = 2;
    for (int i = 0; i < problem.spatial_rank(); ++i) {
      const AxisGeometry& axis = problem.axis(i);
      const bool is_pointwise = axis.kernel == 1 && axis.stride == 1;
      shape[2 + i] = std::max(shape[2 + i], is_pointwise ? 1 : axis.span() + axis.stride);
      if (shape[2 + i] > shape[longest]) longest = 2 + i;
    }
    // One position is likely to stay one, as after a global mean, and then has its channels last.
    const bool is_one_position = shape[longest] == 1;
    if (is_one_position) problem.channels_last = true;
    Shape others = shape;
    others[1] = others[longest] = 1;
    shape[longest] = std::max(shape[longest], ceil_div(least_positions, Layout(others).elements()));
    if (is_one_position || shape != problem.input.shape()) problem.input = problem.dense(shape);
  }

  static LayerWeights weights_of(const Node& node) {
    return {node.weights[0].view(), node.weights[1].view(), {}};
  }

  /// Puts a gain or an addend for each channel into copies of the weights.
  void fold(Node& node, Slot slot, const View<const float>& values) const {
    const float* const old_bias = node.weights[1].data();
    const OwnedTensor bias{Shape{problem_.out_channels}};
    for (Index c = 0; c < problem_.out_channels; ++c) {
      const float old = old_bias != nullptr ? old_bias[c] : 0;
      bias.data()[c] = slot == gain_slot ? old * values(c) : old + values(c);
    }
    node.weights[1] = bias;
    if (slot != gain_slot) return;
    node.weights[0] = OwnedTensor{{}, node.weights[0].view()};
    float* weight = node.weights[0].data();
    for (Index c = 0; c < problem_.out_channels; ++c) {
      for (Index i = 0; i < problem_.in_per_group() * problem_.taps(); ++i) *weight++ *= values(c);
    }
  }

  LayerProblem problem_;
};

}
