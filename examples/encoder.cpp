// The first layer of an audio encoder and the last of its decoder, on one second of stereo.
#include <cmath>
#include <iostream>
#include <stemk/stemk.hpp>
#include <vector>

int main() try {
  std::vector<float> samples(std::size_t{2} * 44100);
  for (std::size_t i = 0; i < samples.size(); ++i)
    samples[i] = std::sin(0.01F * static_cast<float>(i));
  const std::vector<float> weights(std::size_t{48} * 2 * 8, 0.05F);
  const std::vector<float> biases(48, 0.1F);

  const stemk::Context context;
  const stemk::View<const float> x{samples, {1, 2, 44100}};
  const stemk::View<const float> w{weights, {48, 2, 8}};

  // Plan once: this validates, picks a provider and an algorithm, and packs the weights.
  const stemk::Conv down{context,
                         x.layout(),
                         w,
                         {biases, {48}},
                         {.stride = {4}, .padding = {2}, .activation = stemk::Activation::gelu()}};
  const stemk::ConvTranspose up{
      context, down.output_layout(), w, {}, {.stride = {4}, .padding = {2}}};
  std::vector<float> hidden(down.output_shape().elements());
  std::vector<float> output(up.output_shape().elements());

  // Run as often as you like.
  down.run(x, {hidden, down.output_shape()});
  up.run({hidden, down.output_shape()}, {output, up.output_shape()});

  std::cout << to_string(x.shape()) << " -> " << to_string(down.output_shape()) << " -> "
            << to_string(up.output_shape()) << " on " << label(down.provider()) << " ("
            << context.isa() << ")\n";
} catch (const stemk::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
