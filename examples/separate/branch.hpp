// One of the model's two U-Nets. Both work on `[1, channels, rows, frames]`: the spectrogram's
// narrows its rows of frequency, and the waveform's has one row and narrows its frames.
#pragma once

#include "dilated_block.hpp"

namespace separate {

enum class Domain { Frequency, Time };

class Branch {
 public:
  /// Adds an input and the encoder. `embedding` weighs what the first layer adds to each row.
  Branch(ModelGraph& graph, Domain domain, const Shape& shape, float embedding)
      : graph_(graph), domain_(domain), skips_{graph.input(shape)} {
    do {
      const std::string name = name_of("encoder", skips_.size() - 1);
      const Index channels = graph.filters(name + "conv");
      Value x = graph.named_conv(bottom(), name + "conv", channels, along(kernel, 1),
                                 {.stride = along(stride, 1), .padding = padding_for(bottom())});
      x = gate(refine(graph.apply(x, Activation::gelu()), name), name, 1);
      if (skips_.size() == 1 && embedding != 0) {
        const Index rows = x.shape()[2];
        const Buffer stored = graph.checkpoint.read("freq_emb.embedding.weight", {rows, channels});
        x = x + graph.constant(stored.view().reshape({rows, channels, 1}).permute({1, 0, 2})) *
                    embedding;
      }
      skips_.push_back(x);
    } while (graph.checkpoint.has(name_of("encoder", skips_.size() - 1) + "conv.weight"));
  }

  /// The encoder's result.
  [[nodiscard]] const Value& bottom() const { return skips_.back(); }

  /// Each source's channels, from the transformer's result.
  Value decode(Value x, Index sources) {
    for (std::size_t level = skips_.size() - 1; level-- > 0;) {
      const std::string name = name_of("decoder", skips_.size() - 2 - level);
      x = refine(gate(x + skips_[level + 1], name, 3), name);
      const Shape shape{x.shape()[1], skips_[level].shape()[1] * (level == 0 ? sources : 1),
                        along(kernel, 1)[0], along(kernel, 1)[1]};
      x = graph_.conv_transpose(x, graph_.kernels(name + "conv_tr", shape).view().reshape(shape),
                                graph_.checkpoint.read(name + "conv_tr.bias", {shape[1]}).view(),
                                {.stride = along(stride, 1),
                                 .padding = padding_for(skips_[level]),
                                 .precision = graph_.precision});
      if (level > 0) x = graph_.apply(x, Activation::gelu());
    }
    return x;
  }

 private:
  static constexpr Index kernel = 8;
  static constexpr Index stride = 4;
  static constexpr Index pad = 2;

  [[nodiscard]] std::string name_of(const char* part, std::size_t index) const {
    return (domain_ == Domain::Time ? "t" : "") + (part + ("." + std::to_string(index))) + ".";
  }

  /// A value for the axis that this branch narrows, and one for the other axis.
  [[nodiscard]] Shape along(Index narrowed, Index other) const {
    return domain_ == Domain::Frequency ? Shape{narrowed, other} : Shape{other, narrowed};
  }

  /// The input is first lengthened to a multiple of the stride.
  [[nodiscard]] stemk::Padding padding_for(const Value& input) const {
    const Index length = input.shape()[domain_ == Domain::Frequency ? 2 : 3];
    const Shape begin = along(pad, 0);
    const Shape end = along(pad + (stride - length % stride) % stride, 0);
    return {begin[0], begin[1], end[0], end[1]};
  }

  Value gate(const Value& x, const std::string& name, Index size) {
    return graph_.named_conv(x, name + "rewrite", 2 * x.shape()[1],
                             {domain_ == Domain::Time ? 1 : size, size},
                             {.padding = stemk::Padding::same, .activation = Activation::glu()});
  }

  Value refine(Value x, const std::string& name) {
    for (int i = 0;; ++i) {
      const std::string block = name + "dconv.layers." + std::to_string(i) + ".";
      if (!graph_.checkpoint.has(block + "0.weight")) return x;
      x = dilated_block(graph_, x, block, Index{1} << i);
    }
  }

  ModelGraph& graph_;
  Domain domain_;
  std::vector<Value> skips_;  // The input, and then each layer's result.
};

}
