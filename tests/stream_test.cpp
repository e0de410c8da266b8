#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

stemk::Stream stream_of(const stemk::Context& context, const LayerCase& layer,
                        const Layout& block) {
  if (layer.transposed)
    return stemk::ConvTransposeStream{context, block, layer.weights, layer.bias, layer.options};
  return stemk::ConvStream{context, block, layer.weights, layer.bias, layer.conv_options()};
}

/// Feeds the whole signal in blocks of random sizes, with the matching parts of the terms.
void play(stemk::Stream& stream, const Tensor& signal, const Tensor& output, const Tensor& addend,
          const Tensor& residual, Random& random) {
  Index given = 0;
  const auto next = [&](Index frames, auto call) {
    const auto part = [&](const Tensor& tensor) {
      return tensor.absent() ? View<float>{} : tensor.slice(2, given, given + frames);
    };
    call(part(output), stemk::RunOptions{part(addend), part(residual)});
    given += frames;
  };
  for (Index first = 0, frames = 0; first < signal.shape()[2]; first += frames) {
    frames = std::min<Index>(random.pick({0, 1, 1, 7, 32, 511}), signal.shape()[2] - first);
    next(stream.output_frames(frames), [&](const auto& to, const auto& terms) {
      stream.run(signal.slice(2, first, first + frames), to, terms);
    });
  }
  next(stream.flush_frames(), [&](const auto& to, const auto& terms) { stream.flush(to, terms); });
  REQUIRE(given == output.shape()[2]);
}

TEST_CASE("blocks of any size give the signal of one offline call") {
  for_each_case(200, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer = LayerCase::random(random, 1);
    if (random.one_in(6))
      layer.input =
          Tensor::of({layer.input_shape[0], layer.input_shape[1], 700}, any_order(random), random);
    const Expected sums = layer.expected();
    const bool fused = random.one_in(2);
    if (fused) layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
    const Tensor addend = fused ? Tensor::of(sums.shape, any_order(random), random) : Tensor{};
    const Shape shape = reference_fused(sums, {.activation = layer.options.activation}).shape;
    const Tensor residual = fused ? Tensor::of(shape, any_order(random), random) : Tensor{};
    const Expected expected =
        reference_fused(sums, {addend, layer.options.activation, {}, residual});
    INFO(layer.description());

    const Shape block{shape[0], layer.input_shape[1], random.pick({1, 16, 64, 512})};
    stemk::Stream stream = stream_of(context, layer, make_layout(block, any_order(random), random));
    for (int pass = 0; pass < 2; ++pass) {
      const Tensor output{make_layout(shape, any_order(random), random), random};
      play(stream, layer.input, output, addend, residual, random);
      check_result(output, expected);
    }
  });
}

TEST_CASE("streams that share weights keep their own history, and reset forgets it") {
  const stemk::Context context{isolated()};
  Random random{1};
  LayerCase layer =
      LayerCase::of(false, {1, 4, 300}, {4, 4, 3}, 1, 0, 64).fill(Order::Dense, random);
  layer.options.padding = stemk::Padding::causal;
  stemk::Stream first = stream_of(context, layer, {1, 4, 32});
  layer.options.padding = {128, 0};
  const Tensor noise = Tensor::of({1, 4, 200}, Order::Dense, random);
  first.run(noise, Tensor{first.output_shape(200), random});

  stemk::Stream second = first.another();
  CHECK(&second.plan() == &first.plan());
  first.reset();
  for (stemk::Stream* stream : {&second, &first}) {
    const Tensor output{layer.input_shape, random};
    play(*stream, layer.input, output, {}, {}, random);
    check_result(output, layer.expected());
  }
}

TEST_CASE("a stream knows its latency and how many frames it will give") {
  const stemk::Context context{isolated()};
  Random random{1};
  const Tensor w = Tensor::of({2, 2, 8}, Order::Dense, random);
  const stemk::ConvStream causal{
      context, {1, 2, 64}, w, {}, {.padding = stemk::Padding::causal, .dilation = {100}}};
  CHECK(causal.latency() == 0);
  CHECK(causal.output_frames(7) == 7);
  const stemk::ConvStream same{context, {1, 2, 64}, w, {}, {.padding = stemk::Padding::same}};
  CHECK(same.latency() == 4);
  CHECK(same.output_frames(7) == 3);
  const stemk::ConvStream down{context, {1, 2, 64}, w, {}, {.stride = {4}, .padding = {2}}};
  CHECK(down.latency() == 5);
  CHECK(down.output_shape(14) == Shape{1, 2, 3});
  const stemk::ConvTransposeStream up{context, {1, 2, 64}, w, {}, {.stride = {4}, .padding = {2}}};
  CHECK(up.latency() == 2);
  CHECK(up.output_frames(3) == 10);
  CHECK(up.flush_frames() == 0);
}

TEST_CASE("a refused block leaves a stream as it was") {
  const stemk::Context context{isolated()};
  Random random{1};
  const LayerCase layer = LayerCase::of(false, {1, 2, 40}, {3, 2, 3}).fill(Order::Dense, random);
  stemk::Stream stream = stream_of(context, layer, {1, 2, 8});
  const Tensor output{{1, 3, 38}, random};
  CHECK(failure_of([&] { stream.run(layer.input, output.slice(2, 0, 5)); }) ==
        "InvalidShape: Conv: output: expected shape [1, 3, 38], got [1, 3, 5]");
  CHECK(failure_of([&] { stream.run(layer.input.slice(1, 0, 1), output); }) ==
        "InvalidShape: Conv: input: expected a block [1, 2, frames], got [1, 1, 40]");
  CHECK(failure_of([&] { static_cast<void>(stream.output_frames(-1)); }) ==
        "InvalidShape: Conv: input: expected 0 to 1073741823 frames, got -1");
  CHECK(failure_of([&] {
          static_cast<void>(stream.output_frames(1 << 30));
        }).starts_with("TooLarge"));
  std::vector<float> workspace(stream.plan().workspace_size() - 1);
  CHECK(failure_of([&] {
          stream.run(layer.input, output, {.workspace = workspace});
        }).starts_with("InvalidArgument: Conv: workspace: expected at least"));
  stream.run(layer.input, output);
  check_result(output, layer.expected());

  const auto refusal = [&](const Layout& block, const stemk::ConvOptions& options) {
    return failure_of([&] { stemk::ConvStream{context, block, layer.weights, {}, options}; });
  };
  CHECK(refusal({1, 2, 4, 4}, {}) ==
        "InvalidShape: Conv: block: expected [N, C, frames] with 1 to 1073741823 frames, got [1, "
        "2, 4, 4]");
  CHECK(refusal({1, 2, 1 << 30}, {}).starts_with("TooLarge: Conv: block"));
  CHECK(refusal({1, 2, 4}, {.stride = {2}, .padding = stemk::Padding::same}) ==
        "InvalidArgument: Conv: padding: expected amounts or causal for a strided stream, got "
        "same, which depends on the signal's length");
  CHECK(refusal({1, 2, 4}, {.dilation = {1 << 29}}) ==
        "TooLarge: Conv: dilation: expected a stream's kernel to span at most 536870911 frames, "
        "got 1073741825");
}

TEST_CASE("a stream works in the caller's workspace") {
  Random random{1};
  const LayerCase layer = LayerCase::of(true, {1, 8, 200}, {8, 8, 8}, 2).fill(Order::Dense, random);
  const Expected expected = layer.expected();
  stemk::Stream stream =
      stream_of(stemk::Context{isolated({.threads = 1, .force_cpu = true})}, layer, {1, 8, 200});
  std::vector<float> workspace(stream.plan().workspace_size() + 1, 7);
  const stemk::RunOptions options{.workspace = std::span{workspace}.subspan(1)};
  const auto was_used = [&] {
    const bool used = std::count(workspace.begin(), workspace.end(), 7.0F) < std::ssize(workspace);
    std::fill(workspace.begin(), workspace.end(), 7.0F);
    return used;
  };
  const Tensor output{expected.shape, random};
  const Index frames = stream.output_frames(200);
  stream.run(layer.input, output.slice(2, 0, frames), options);
  CHECK(was_used());
  stream.flush(output.slice(2, frames, expected.shape[2]), options);
  CHECK(was_used());
  check_result(output, expected);
}

TEST_CASE("each member of a stream that was moved from is an error") {
  Random random{1};
  const LayerCase layer = LayerCase::of(false, {1, 2, 8}, {2, 2, 3}).fill(Order::Dense, random);
  stemk::Stream stream = stream_of(stemk::Context{isolated()}, layer, {1, 2, 8});
  const std::initializer_list<std::function<void()>> members{
      [&] { stream.run(layer.input, {}); },
      [&] { stream.flush({}); },
      [&] { stream.reset(); },
      [&] { static_cast<void>(stream.output_frames(0)); },
      [&] { static_cast<void>(stream.output_shape(0)); },
      [&] { static_cast<void>(stream.flush_frames()); },
      [&] { static_cast<void>(stream.flush_shape()); },
      [&] { static_cast<void>(stream.latency()); },
      [&] { static_cast<void>(stream.another()); },
      [&] { static_cast<void>(stream.plan()); }};
  const stemk::Stream taken = std::move(stream);
  for (const std::function<void()>& member : members) {
    CHECK(failure_of(member) ==
          "InvalidArgument: Stream: this: expected a stream, got one that was moved from");
  }
}

}
}
