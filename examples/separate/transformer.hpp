// The transformer that joins the two branches, on `[tokens, width]`. Even layers attend within a
// branch, and odd layers across.
#pragma once

#include <array>

#include "model_graph.hpp"
#include "positions.hpp"
#include "settings.hpp"

namespace separate {

/// `other` is null unless the layer attends across.
inline Value transformer_layer(ModelGraph& graph, const std::string& name, Index heads, Value x,
                               const Value* other) {
  const Index width = x.shape()[1];
  const std::string attention = name + (other != nullptr ? "cross_attn." : "self_attn.");
  const Buffer weights = graph.checkpoint.read(attention + "in_proj_weight", {3 * width, width});
  const Buffer bias = graph.checkpoint.read(attention + "in_proj_bias", {3 * width});
  const auto project = [&](const Value& tokens, Index part) {
    const Value all = graph.linear(
        tokens, weights.view().slice(0, part * width, (part + 1) * width),
        bias.view().slice(0, part * width, (part + 1) * width), {.precision = graph.precision});
    return graph.permute(graph.reshape(all, {0, heads, -1}), {1, 0, 2});
  };
  const auto scale = [&](const char* gamma) {
    return graph.constant(graph.checkpoint.read(name + gamma + ".scale", {width}).view());
  };
  const Value own = graph.named_norm(x, name + "norm1");
  const Value source = other != nullptr ? graph.named_norm(*other, name + "norm2") : own;
  Value y = graph.attention(project(own, 0), project(source, 1), project(source, 2),
                            {.precision = graph.precision});
  y = graph.reshape(graph.permute(y, {1, 0, 2}), {0, -1});
  x = x + graph.named_linear(y, attention + "out_proj", width) * scale("gamma_1");

  y = graph.named_norm(x, name + (other != nullptr ? "norm3" : "norm2"));
  y = graph.named_linear(y, name + "linear1", graph.filters(name + "linear1"));
  y = graph.named_linear(graph.apply(y, Activation::gelu()), name + "linear2", width);
  return graph.named_norm(x + y * scale("gamma_2"), name + "norm_out", {0, 1});
}

/// Takes and gives each branch's `[1, channels, rows, frames]`, with the spectrogram's first.
inline std::array<Value, 2> transform(ModelGraph& graph, const Settings& settings,
                                      const std::array<Value, 2>& bottoms) {
  const std::string suffixes[] = {"", "_t"};
  const Index width = graph.filters("crosstransformer.norm_in");
  if (width % 4 != 0 || width % settings.heads != 0)
    throw std::runtime_error("its transformer's width must be a multiple of 4 and of t_heads");
  const auto adapt = [&](const Value& x, const std::string& name, Index outputs) {
    if (outputs == x.shape()[1] && !graph.checkpoint.has("channel_upsampler.weight")) return x;
    const Buffer weights = graph.checkpoint.read(name + ".weight", {outputs, x.shape()[1], 1});
    return graph.linear(x, weights.view().reshape({outputs, -1}),
                        graph.checkpoint.read(name + ".bias", {outputs}).view(),
                        {.precision = graph.precision});
  };
  const auto layer_name = [&](std::size_t branch, int layer) {
    return "crosstransformer.layers" + suffixes[branch] + "." + std::to_string(layer) + ".";
  };

  std::array<Value, 2> tokens;
  for (const std::size_t i : {0U, 1U}) {
    const Shape grid = bottoms[i].shape();
    const Table positions =
        settings.position_embedding *
        (i == 0 ? spectrogram_positions(grid[2], grid[3], width, settings.longest_period)
                : waveform_positions(grid[3], width, settings.longest_period));
    Value x = graph.reshape(graph.permute(bottoms[i], {0, 2, 3, 1}), {-1, grid[1]});
    x = graph.named_norm(adapt(x, "channel_upsampler" + suffixes[i], width),
                         "crosstransformer.norm_in" + suffixes[i]);
    tokens[i] = x + graph.constant({positions.data(), x.shape()});
  }
  for (int layer = 0; layer == 0 || graph.checkpoint.has(layer_name(0, layer) + "linear1.weight") ||
                      graph.checkpoint.has(layer_name(1, layer) + "linear1.weight");
       ++layer) {
    const std::array<Value, 2> before = tokens;
    for (const std::size_t i : {0U, 1U}) {
      tokens[i] = transformer_layer(graph, layer_name(i, layer), settings.heads, before[i],
                                    layer % 2 == 1 ? &before[1 - i] : nullptr);
    }
  }
  for (const std::size_t i : {0U, 1U}) {
    const Shape grid = bottoms[i].shape();
    const Value x = adapt(tokens[i], "channel_downsampler" + suffixes[i], grid[1]);
    tokens[i] = graph.permute(graph.reshape(x, {1, grid[2], grid[3], -1}), {0, 3, 1, 2});
  }
  return tokens;
}

}
