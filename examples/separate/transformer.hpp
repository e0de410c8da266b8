// The transformer that joins the two branches. Even layers attend within a branch, and odd layers
// across.
#pragma once

#include <deque>
#include <optional>

#include "settings.hpp"

namespace separate {

/// Normalises `[tokens, width]`, and applies a learnt gain and offset.
class Norm {
 public:
  Norm(const Context& context, Checkpoint& checkpoint, const std::string& name, Index width)
      : context_(context),
        gain_(checkpoint.read_row(name + ".weight", width)),
        offset_(checkpoint.read_row(name + ".bias", width)) {}

  /// A layer norm.
  void by_token(const Input& input, const Output& output) const { run(input, output, {}); }
  /// A group norm with one group.
  void as_one(const Output& tokens) const { run(tokens, tokens, moments_of(context_, tokens)); }

 private:
  void run(const Input& input, const Output& output, std::optional<Moments> shared) const {
    const auto from = table(input);
    auto to = table(output);
    for_each_row(context_, from.rows(), [&](Index row) {
      const Moments moments = shared ? *shared : Moments::of(from.row(row));
      to.row(row) = (from.row(row) - moments.centre()) * moments.gain() * gain_ + offset_;
    });
  }

  Context context_;
  Row gain_;
  Row offset_;
};

/// One branch's tokens, and the room that its layers share.
struct Sequence {
  Buffer tokens;
  Buffer queries;
  Buffer keys_and_values;
  Buffer temporary;
  Buffer hidden;

  /// `longest` is the length of the longer branch, whose tokens this one may attend to.
  Sequence(Index length, Index longest, Index width, Index hidden_width)
      : tokens({length, width}),
        queries({length, width}),
        keys_and_values({longest, 2 * width}),
        temporary({longest, width}),
        hidden({length, hidden_width}) {}
};

class TransformerLayer {
 public:
  TransformerLayer(const Context& context, Checkpoint& checkpoint, const std::string& name,
                   Index heads, bool is_cross, Sequence& sequence)
      : context_(context),
        sequence_(sequence),
        width_(sequence.tokens.view().shape()[1]),
        heads_(heads),
        attention_(name + (is_cross ? "cross_attn." : "self_attn.")),
        query_norm_(context, checkpoint, name + "norm1", width_),
        hidden_norm_(context, checkpoint, name + (is_cross ? "norm3" : "norm2"), width_),
        output_norm_(context, checkpoint, name + "norm_out", width_),
        to_queries_(plan_projection(checkpoint, sequence.tokens, 0, 1)),
        to_keys_and_values_(plan_projection(checkpoint, sequence.temporary, 1, 3)),
        mix_(plan(checkpoint, attention_ + "out_proj.", sequence.tokens, sequence.tokens,
                  {.scale = checkpoint.read(name + "gamma_1.scale", {width_}).view()})),
        widen_(plan(checkpoint, name + "linear1.", sequence.tokens, sequence.hidden,
                    {.activation = stemk::Activation::gelu()})),
        narrow_(plan(checkpoint, name + "linear2.", sequence.hidden, sequence.tokens,
                     {.scale = checkpoint.read(name + "gamma_2.scale", {width_}).view()})) {
    if (is_cross) other_norm_.emplace(context, checkpoint, name + "norm2", width_);
  }

  /// Both branches project before either is updated, so each sees the other's earlier tokens.
  void project(const Input& other) {
    const Input tokens = sequence_.tokens.view();
    keys_ = (other_norm_ ? other : tokens).shape()[0];
    query_norm_.by_token(tokens, temporary(tokens.shape()[0]));
    to_queries_.run(temporary(tokens.shape()[0]), sequence_.queries.view());
    if (other_norm_) other_norm_->by_token(other, temporary(keys_));
    to_keys_and_values_.run(temporary(keys_), sequence_.keys_and_values.view().slice(0, 0, keys_));
  }

  void update() {
    const Output tokens = sequence_.tokens.view();
    const Output between = temporary(tokens.shape()[0]);
    const Output pairs = sequence_.keys_and_values.view().slice(0, 0, keys_);
    stemk::attention(context_, by_head(sequence_.queries.view()),
                     by_head(pairs.slice(1, 0, width_)),
                     by_head(pairs.slice(1, width_, 2 * width_)), by_head(between));
    mix_.run(between, tokens, {.residual = tokens});
    hidden_norm_.by_token(tokens, between);
    widen_.run(between, sequence_.hidden.view());
    narrow_.run(sequence_.hidden.view(), tokens, {.residual = tokens});
    output_norm_.as_one(tokens);
  }

 private:
  /// Parts `[first, end)` of the three that make queries, keys and values.
  stemk::Linear plan_projection(Checkpoint& checkpoint, const Buffer& input, Index first,
                                Index end) const {
    const Buffer weights = checkpoint.read(attention_ + "in_proj_weight", {3 * width_, width_});
    const Buffer bias = checkpoint.read(attention_ + "in_proj_bias", {3 * width_});
    return {context_, input.view().layout(), weights.view().slice(0, first * width_, end * width_),
            bias.view().slice(0, first * width_, end * width_)};
  }

  stemk::Linear plan(Checkpoint& checkpoint, const std::string& name, const Buffer& input,
                     const Buffer& output, const stemk::LinearOptions& options) const {
    const Index outputs = output.view().shape()[1];
    return {context_, input.view().layout(),
            checkpoint.read(name + "weight", {outputs, input.view().shape()[1]}).view(),
            checkpoint.read(name + "bias", {outputs}).view(), options};
  }

  Output temporary(Index length) { return sequence_.temporary.view().slice(0, 0, length); }

  [[nodiscard]] Output by_head(const Output& tokens) const {
    return tokens.reshape({tokens.shape()[0], heads_, -1}).permute({1, 0, 2});
  }

  Context context_;
  Sequence& sequence_;
  Index width_;
  Index heads_;
  Index keys_ = 0;
  std::string attention_;
  Norm query_norm_;
  std::optional<Norm> other_norm_;
  Norm hidden_norm_;
  Norm output_norm_;
  stemk::Linear to_queries_;
  stemk::Linear to_keys_and_values_;
  stemk::Linear mix_;
  stemk::Linear widen_;
  stemk::Linear narrow_;
};

/// The transformer's half for one branch. It adds its result to the branch's `bottom`.
class Tower {
 public:
  /// `suffix` is "_t" for the waveform's. `positions` is `[tokens, width]`.
  Tower(const Context& context, Checkpoint& checkpoint, const Settings& settings,
        const std::string& suffix, const Output& bottom, Index longest, const Table& positions)
      : context_(context),
        bottom_(bottom),
        positions_(positions * settings.position_embedding),
        sequence_(positions_.rows(), longest, positions_.cols(),
                  checkpoint.shape("crosstransformer.layers.0.linear1.weight")[0]),
        input_norm_(context, checkpoint, "crosstransformer.norm_in" + suffix, positions_.cols()) {
    const Index width = positions_.cols();
    if (width != bottom.shape()[1] || checkpoint.has("channel_upsampler.weight")) {
      enter_ = plan_adapter(checkpoint, "channel_upsampler" + suffix, bottom, width);
      leave_ =
          plan_adapter(checkpoint, "channel_downsampler" + suffix, as_image(), bottom.shape()[1]);
    }
    const auto name = [&] {
      return "crosstransformer.layers" + suffix + "." + std::to_string(layers.size()) + ".";
    };
    do {
      layers.emplace_back(context, checkpoint, name(), settings.heads, layers.size() % 2 == 1,
                          sequence_);
    } while (checkpoint.has(name() + "linear1.weight"));
  }

  Output tokens() { return sequence_.tokens.view(); }

  void enter() {
    enter_ ? enter_->run(bottom_, as_image()) : stemk::apply(context_, bottom_, as_image(), {});
    input_norm_.by_token(tokens(), tokens());
    stemk::apply(context_, tokens(), tokens(), {.addend = {positions_.data(), tokens().shape()}});
  }

  void leave() {
    leave_ ? leave_->run(as_image(), bottom_, {.residual = bottom_})
           : stemk::apply(context_, as_image(), bottom_, {.residual = bottom_});
  }

  std::deque<TransformerLayer> layers;

 private:
  /// The tokens as `[1, width, rows, frames]`.
  Output as_image() {
    return tokens().reshape({1, bottom_.shape()[2], bottom_.shape()[3], -1}).permute({0, 3, 1, 2});
  }

  stemk::Conv plan_adapter(Checkpoint& checkpoint, const std::string& name, const Input& input,
                           Index outputs) const {
    const Buffer weights = checkpoint.read(name + ".weight", {outputs, input.shape()[1], 1});
    return {context_, input.layout(), weights.view().reshape({outputs, -1, 1, 1}),
            checkpoint.read(name + ".bias", {outputs}).view()};
  }

  Context context_;
  Output bottom_;
  Table positions_;
  Sequence sequence_;
  Norm input_norm_;
  std::optional<stemk::Conv> enter_;
  std::optional<stemk::Conv> leave_;
};

}
