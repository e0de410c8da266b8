// Recurrent layers and attention in a graph.
#pragma once

#include "stemk/core/validate/products.hpp"
#include "stemk/graph/node.hpp"
#include "stemk/ops/recurrent.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The node's weights are the first state and cell, and then each `RecurrentWeights`.
class RecurrentOperator final : public Operator {
 public:
  RecurrentOperator(const RecurrentProblem& problem, const RecurrentOptions& options)
      : Operator(Kind::Other, problem.name()),
        problem_(problem),
        items_start_alike_(is_for_any_batch(options.hidden) && is_for_any_batch(options.cell)) {}

  [[nodiscard]] Shape shape(std::span<const Shape> inputs) const override {
    RecurrentProblem unlimited = problem_;
    unlimited.input[1] = inputs[0][1];
    if (items_start_alike_) unlimited.input[0] = inputs[0][0];
    return recurrent_output_shape(unlimited, inputs[0]);
  }

  [[nodiscard]] Timing along(std::span<const Shape> /*inputs*/, std::size_t /*input*/,
                             int axis) const override {
    if (axis != 1) return {axis, "its own time is axis 1"};
    return {axis, problem_.directions > 1 ? "it also runs backwards" : nullptr, false};
  }

  void vote(Engine& /*engine*/, const Node& node, std::span<double> gains) const override {
    gains.back() += static_cast<double>(Layout(node.shape).elements());
  }

  [[nodiscard]] std::unique_ptr<Step> plan(const Planning& planning) const override {
    const std::vector<OwnedTensor>& all = planning.node.weights;
    std::vector<RecurrentWeights> weights;
    for (std::size_t i = 2; i < all.size(); i += 4)
      weights.push_back({all[i].view(), all[i + 1].view(), all[i + 2].view(), all[i + 3].view()});
    Shape input = planning.operands[input_slot].shape();
    if (planning.any_size && items_start_alike_)
      input[0] = std::max<Index>(input[0], items_at_a_time);
    return make_step<Layers>(
        Recurrent{problem_.is_lstm,
                  planning.context,
                  input,
                  weights,
                  {problem_.directions > 1, all[0].view(), all[1].view(), planning.realtime}});
  }

 private:
  /// A batch of unknown size runs in parts of at least this many, which share each pass over the
  /// weights.
  static constexpr Index items_at_a_time = 32;

  class Layers final : public Step {
   public:
    explicit Layers(Recurrent layers) : layers_(std::move(layers)) {}

    void run(const Workspace& /*workspace*/) override {
      const Index items = output.shape()[0];
      const Index most = layers_.hidden().shape()[1];
      for (Index first = 0; first < items; first += most) {
        if (first > 0) layers_.reset();
        const Index count = std::min(most, items - first);
        layers_.run_valid(operands[input_slot].part(0, first, count).view(),
                          output.part(0, first, count).view());
      }
    }
    void reset() override { layers_.reset(); }
    [[nodiscard]] std::unique_ptr<Step> another() const override {
      return make_step<Layers>(layers_.another());
    }

   private:
    Recurrent layers_;
  };

  static bool is_for_any_batch(const View<const float>& state) {
    return state.absent() || state.rank() < 2 || state.shape()[state.rank() - 2] == 1;
  }

  RecurrentProblem problem_;
  bool items_start_alike_;
};

/// Its inputs are the query, the key, the value and perhaps a mask.
class AttentionOperator final : public Operator {
 public:
  explicit AttentionOperator(const AttentionOptions& options)
      : Operator(Kind::Other, "attention"), options_(options) {
    check_attention_options(options);
    options_.mask = {};
  }

  [[nodiscard]] Shape shape(std::span<const Shape> inputs) const override {
    Shape scores = attention_scores(inputs[0], inputs[1], inputs[2]);
    if (inputs.size() > 3) {
      scores = with_batch_of(inputs[3], scores);
      broadcast({name, "mask"}, Layout(inputs[3]), scores);
    }
    return attention_output(scores, inputs[2]);
  }

  [[nodiscard]] Timing along(std::span<const Shape> inputs, std::size_t input,
                             int axis) const override {
    const int back = inputs[input].rank() - axis;
    Timing timing{.axis = shape(inputs).rank() - back, .tiles = false};
    const bool slides = options_.causal && options_.window > 0;
    if (back != 2 || inputs.size() > 3) {
      timing.refusal = back != 2 ? "its own time is axis -2" : "its mask has a fixed length";
    } else if (slides && input > 0) {
      timing.memory = options_.window - 1;
    } else if (!slides && (input > 0 || options_.causal || options_.window > 0)) {
      timing.refusal = "it is not both causal and limited by a window";
    }
    return timing;
  }

  void vote(Engine& /*engine*/, const Node& node, std::span<double> gains) const override {
    gains.back() += static_cast<double>(Layout(node.shape).elements());
  }

  [[nodiscard]] std::unique_ptr<Step> plan(const Planning& planning) const override {
    return make_step<Attend>(*planning.context.engine(), options_, planning.realtime);
  }

 private:
  /// One item of scores serves each item of a mask, as it would in a sum of the two.
  static Shape with_batch_of(const Shape& mask, Shape scores) {
    for (int back = 3; back <= std::min(mask.rank(), scores.rank()); ++back) {
      Index& size = scores[scores.rank() - back];
      if (size == 1) size = mask[mask.rank() - back];
    }
    return scores;
  }

  class Attend final : public Step {
   public:
    Attend(Engine& engine, const AttentionOptions& options, bool realtime)
        : engine_(engine), options_(options), realtime_(realtime) {}

    void run(const Workspace& workspace) override {
      const View<const float> query = operands[input_slot].view();
      const View<const float> key = operands[input_slot + 1].view();
      const View<const float> value = operands[input_slot + 2].view();
      View<const float> mask;
      const bool has_mask = operands.size() > input_slot + 3;
      if (has_mask) {
        const Shape scores = attention_scores(query.shape(), key.shape(), value.shape());
        mask =
            broadcast({}, operands.back().view(), with_batch_of(operands.back().shape(), scores));
      }
      engine_.attention(
          attention_call(query, key, value, output.view(), options_, has_mask ? &mask : nullptr),
          realtime_ ? workspace.pool : nullptr);
    }
    [[nodiscard]] std::unique_ptr<Step> another() const override {
      return make_step<Attend>(engine_, options_, realtime_);
    }

   private:
    Engine& engine_;
    AttentionOptions options_;
    bool realtime_;
  };

  AttentionOptions options_;
};

}
