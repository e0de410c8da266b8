// The network on stemk. `process` is safe on an audio thread: it allocates nothing and takes no
// lock.
#pragma once

#include <algorithm>
#include <stemk/stemk.hpp>

#include "weights.hpp"

namespace wavenet {

class Stack {
 public:
  Stack(const stemk::Context& context, const StackWeights& weights, int most_frames)
      : channels_(weights.channels),
        entry_(pointwise(context, weights.entry, {}, weights.inputs, most_frames)),
        head_(pointwise(context, weights.head, {}, channels_, most_frames)),
        memory_(stemk::Shape{4, channels_, most_frames}.elements() + line) {
    for (const LayerWeights& layer : weights.layers) {
      layers_.push_back(
          {pointwise(context, layer.conditioning, {}, 1, most_frames),
           {context,
            {1, channels_, most_frames},
            {layer.conv, {channels_, channels_, kernel}},
            {layer.conv_bias, {channels_}},
            {.padding = stemk::Padding::causal,
             .dilation = {layer.dilation},
             .activation = stemk::Activation::tanh(),
             .realtime = true}},
           pointwise(context, layer.mix, {layer.mix_bias, {channels_}}, channels_, most_frames)});
    }
  }

  /// The layers' running state, and the sum of their activations, which the stack before it begins.
  [[nodiscard]] stemk::View<float> state(int frames) { return block(0, frames); }
  [[nodiscard]] stemk::View<float> skips(int frames) { return block(1, frames); }

  void process(const stemk::Context& context, const stemk::View<const float>& input,
               const stemk::View<const float>& audio, const stemk::View<float>& output) {
    const auto frames = static_cast<int>(audio.shape()[2]);
    const stemk::View<float> x = state(frames);
    const stemk::View<float> sum = skips(frames);
    const stemk::View<float> conditioning = block(2, frames);
    const stemk::View<float> z = block(3, frames);
    const stemk::RunOptions conditioned{.addend = conditioning};
    const stemk::RunOptions accumulate{.residual = x};
    const stemk::ApplyOptions add_to_sum{.residual = sum};

    entry_.run(input, x);
    for (Layer& layer : layers_) {
      layer.conditioning.run(audio, conditioning);
      layer.conv.run(x, z, conditioned);
      stemk::apply(context, z, sum, add_to_sum);
      layer.mix.run(z, x, accumulate);
    }
    head_.run(sum, output);
  }

 private:
  static constexpr std::size_t line = 16;

  struct Layer {
    stemk::Conv conditioning;
    stemk::ConvStream conv;
    stemk::Conv mix;
  };

  static stemk::Conv pointwise(const stemk::Context& context, const std::vector<float>& weights,
                               const stemk::View<const float>& bias, int inputs, int frames) {
    return {context,
            {1, inputs, frames},
            {weights, {std::ssize(weights) / inputs, inputs, 1}},
            bias,
            {.realtime = true}};
  }

  stemk::View<float> block(std::ptrdiff_t which, int frames) {
    // Any pointer works, and one that begins a cache line is a little faster.
    float* first = memory_.data() +
                   (0 - reinterpret_cast<std::uintptr_t>(memory_.data())) / sizeof(float) % line;
    return {first + which * channels_ * frames, {1, channels_, frames}};
  }

  int channels_;
  stemk::Conv entry_;
  stemk::Conv head_;
  std::vector<float> memory_;
  std::vector<Layer> layers_;
};

class Network {
 public:
  Network(const std::vector<StackWeights>& weights, int most_frames)
      : first_(context_, weights[0], most_frames), second_(context_, weights[1], most_frames) {}

  void process(const float* input, float* output, int frames) {
    const stemk::View<const float> audio{input, {1, 1, frames}};
    const stemk::View<float> skips = first_.skips(frames);
    std::fill_n(skips.data(), skips.shape().elements(), 0.0F);
    first_.process(context_, audio, audio, second_.skips(frames));
    second_.process(context_, first_.state(frames), audio, {output, {1, 1, frames}});
  }

 private:
  stemk::Context context_{{.threads = 1, .read_environment = false}};
  Stack first_;
  Stack second_;
};

}
