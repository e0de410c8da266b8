// One of the model's two U-Nets. Both work on `[1, channels, rows, frames]`: the spectrogram's
// narrows its rows of frequency, and the waveform's has one row and narrows its frames.
#pragma once

#include <deque>

#include "dilated_block.hpp"

namespace separate {

enum class Domain { Frequency, Time };

/// A layer of the encoder, and the layer of the decoder that undoes it.
class Level {
 public:
  Level(const Context& context, Checkpoint& checkpoint, Domain domain, const std::string& encoder,
        const std::string& decoder, const Layout& input, Index outputs, bool is_outermost)
      : context_(context),
        domain_(domain),
        is_outermost_(is_outermost),
        channels_(checkpoint.shape(encoder + "conv.weight")[0]),
        down_(plan_down(checkpoint, encoder + "conv.", input)),
        work_(by_rows(down_.output_shape())),
        skip_(by_rows(down_.output_shape())),
        encoder_blocks_(plan_blocks(checkpoint, encoder + "dconv.layers.")),
        encoder_gate_(plan_gate(checkpoint, encoder + "rewrite.", 1)),
        decoder_gate_(plan_gate(checkpoint, decoder + "rewrite.", 3)),
        decoder_blocks_(plan_blocks(checkpoint, decoder + "dconv.layers.")),
        up_(plan_up(checkpoint, decoder + "conv_tr.", input.shape(), outputs)) {}

  /// What `encode` gives. The deeper layers add their result to it, and `decode` goes on from
  /// there.
  Output skip() { return skip_.view(); }

  void encode(const Input& input, const Input& embedding) {
    down_.run(input, work_.view());
    refine(encoder_blocks_);
    encoder_gate_.run(work_.view(), skip(), {.residual = embedding});
  }

  void decode(const Output& output) {
    decoder_gate_.run(skip(), work_.view());
    refine(decoder_blocks_);
    up_.run(work_.view(), output, {.residual = is_outermost_ ? Input{} : output});
  }

 private:
  static constexpr Index kernel = 8;
  static constexpr Index stride = 4;
  static constexpr Index pad = 2;

  /// Each row's channels lie together, so that a row stays in the cache through its dilated blocks.
  static Layout by_rows(const Shape& shape) {
    const Index pitch = (shape[3] + 15) / 16 * 16;
    return {shape, {shape[2] * shape[1] * pitch, pitch, shape[1] * pitch, 1}};
  }

  /// A value for the axis that this branch narrows, and one for the other axis.
  [[nodiscard]] Shape along(Index narrowed, Index other) const {
    return domain_ == Domain::Frequency ? Shape{narrowed, other} : Shape{other, narrowed};
  }

  [[nodiscard]] Index length_of(const Shape& shape) const {
    return shape[domain_ == Domain::Frequency ? 2 : 3];
  }

  /// The input is first lengthened to a multiple of the stride.
  [[nodiscard]] stemk::Padding padding_for(const Shape& input) const {
    const Shape begin = along(pad, 0);
    const Shape end = along(pad + (stride - length_of(input) % stride) % stride, 0);
    return {begin[0], begin[1], end[0], end[1]};
  }

  /// The waveform's kernels are stored without their axis of rows.
  Buffer read_kernels(Checkpoint& checkpoint, const std::string& name, const Shape& shape) const {
    return checkpoint.read(name + "weight",
                           domain_ == Domain::Time ? Shape{shape[0], shape[1], shape[3]} : shape);
  }

  stemk::Conv plan_down(Checkpoint& checkpoint, const std::string& name,
                        const Layout& input) const {
    const Shape shape{channels_, input.shape()[1], along(kernel, 1)[0], along(kernel, 1)[1]};
    return {context_,
            input,
            read_kernels(checkpoint, name, shape).view().reshape(shape),
            checkpoint.read(name + "bias", {channels_}).view(),
            {.stride = along(stride, 1),
             .padding = padding_for(input.shape()),
             .activation = stemk::Activation::gelu()}};
  }

  stemk::ConvTranspose plan_up(Checkpoint& checkpoint, const std::string& name, const Shape& input,
                               Index outputs) {
    const Shape shape{channels_, outputs, along(kernel, 1)[0], along(kernel, 1)[1]};
    return {context_,
            work_.view().layout(),
            read_kernels(checkpoint, name, shape).view().reshape(shape),
            checkpoint.read(name + "bias", {outputs}).view(),
            {.stride = along(stride, 1),
             .padding = padding_for(input),
             .activation = is_outermost_ ? stemk::Activation{} : stemk::Activation::gelu()}};
  }

  stemk::Conv plan_gate(Checkpoint& checkpoint, const std::string& name, Index size) {
    const Shape shape{2 * channels_, channels_, domain_ == Domain::Time ? 1 : size, size};
    return {context_,
            work_.view().layout(),
            read_kernels(checkpoint, name, shape).view().reshape(shape),
            checkpoint.read(name + "bias", {2 * channels_}).view(),
            {.padding = stemk::Padding::same, .activation = stemk::Activation::glu()}};
  }

  /// `[rows, channels, frames]`.
  Output rows() {
    const Shape shape = down_.output_shape();
    return work_.view().permute({0, 2, 1, 3}).reshape({shape[2], channels_, shape[3]});
  }

  std::vector<DilatedBlock> plan_blocks(Checkpoint& checkpoint, const std::string& prefix) {
    std::vector<DilatedBlock> blocks;
    for (int i = 0; checkpoint.has(prefix + std::to_string(i) + ".0.weight"); ++i)
      blocks.emplace_back(context_, checkpoint, prefix + std::to_string(i) + ".", rows().layout(),
                          Index{1} << i);
    return blocks;
  }

  /// Many rows take a thread each, and a single row takes all threads.
  void refine(std::vector<DilatedBlock>& blocks) {
    const Output all = rows();
    for_each_row(context_, all.shape()[0], [&](Index row) {
      for (DilatedBlock& block : blocks) block.run(all, row);
    });
  }

  Context context_;
  Domain domain_;
  bool is_outermost_;
  Index channels_;
  stemk::Conv down_;
  Buffer work_;
  Buffer skip_;
  std::vector<DilatedBlock> encoder_blocks_;
  stemk::Conv encoder_gate_;
  stemk::Conv decoder_gate_;
  std::vector<DilatedBlock> decoder_blocks_;
  stemk::ConvTranspose up_;
};

class Branch {
 public:
  Branch(const Context& context, Checkpoint& checkpoint, Domain domain, const Shape& shape,
         Index sources)
      : context_(context), input_(shape), output_({1, sources * shape[1], shape[2], shape[3]}) {
    const auto name = [&](const char* part, int index) {
      return (domain == Domain::Time ? "t" : "") + (part + ("." + std::to_string(index))) + ".";
    };
    int depth = 1;
    while (checkpoint.has(name("encoder", depth) + "conv.weight")) ++depth;
    for (int i = 0; i < depth; ++i) {
      const Layout input = i == 0 ? Layout{shape} : bottom().layout();
      levels_.emplace_back(context, checkpoint, domain, name("encoder", i),
                           name("decoder", depth - 1 - i), input,
                           input.shape()[1] * (i == 0 ? sources : 1), i == 0);
    }
  }

  Output input() { return input_.view(); }
  /// The deepest layer's result, to which the transformer adds its own.
  Output bottom() { return levels_.back().skip(); }
  /// Each source's channels, still normalised: see `moments`.
  Output output() { return output_.view(); }

  /// The shape of the first layer's result, to which `encode` adds the embedding.
  Shape embedded_shape() { return levels_.front().skip().shape(); }

  void encode(const Input& embedding = {}) {
    moments_ = moments_of(context_, input());
    auto values = table(input());
    for_each_row(context_, values.rows(), [&](Index row) {
      values.row(row) =
          (values.row(row) - moments_.centre()) * (1 / (1e-5F + moments_.deviation()));
    });
    for (std::size_t i = 0; i < levels_.size(); ++i)
      levels_[i].encode(i == 0 ? input() : levels_[i - 1].skip(), i == 0 ? embedding : Input{});
  }

  void decode() {
    for (std::size_t i = levels_.size(); i-- > 0;)
      levels_[i].decode(i == 0 ? output() : levels_[i - 1].skip());
  }

  /// Of the latest input. The output is to be multiplied by its deviation, and given its mean.
  [[nodiscard]] const Moments& moments() const { return moments_; }

 private:
  Context context_;
  Buffer input_;
  Buffer output_;
  std::deque<Level> levels_;
  Moments moments_;
};

}
