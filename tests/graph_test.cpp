#include <thread>

#include "support/providers.hpp"
#include "support/random_graph.hpp"

namespace test {
namespace {

using stemk::Activation;
using stemk::Graph;
using stemk::Network;
using stemk::NetworkStream;
using stemk::Value;

Tensor run(Network& network, const Tensor& input) {
  Random random{0};
  Tensor output{network.output_shape({input.shape()}), random};
  network.run({input}, {output});
  return output;
}

std::size_t count_of(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void check_runs(Network& network, const RandomGraph& model,
                std::initializer_list<std::size_t> signals, Random& random) {
  INFO(network.describe());
  for (const std::size_t signal : signals) {
    const GraphPlayer room{model, signal, random};
    network.run(room.inputs, std::vector<View<float>>(room.outputs.begin(), room.outputs.end()));
    for (std::size_t i = 0; i < room.outputs.size(); ++i) model.check(room.outputs[i], i, signal);
  }
}

TEST_CASE("random graphs match the reference, at two lengths and with any strides") {
  for_each_case(120, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const RandomGraph model{random, false};
    Network first{context, model.graph};
    Network network = random.one_in(2) ? std::move(first) : first.another();
    check_runs(network, model, {0U, 1U, 1U}, random);
  });
}

TEST_CASE("a network of any size takes longer signals than it was planned for") {
  for_each_case(60, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const RandomGraph model{random, false, 1};
    Network network = Network{context, model.graph, {.any_size = true}}.another();
    check_runs(network, model, {0U, 1U}, random);
  });
}

TEST_CASE("so does each layer, with taps that met only padding at the planned size") {
  for_each_case(150, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer = LayerCase::random(random);
    const Tensor scale = Tensor::of({layer.out_channels()}, Order::Dense, random);
    layer.options.scale = scale;
    Graph graph;
    const Value x = graph.input(layer.input.layout());
    graph.output(layer.transposed
                     ? graph.conv_transpose(x, layer.weights, layer.bias, layer.options)
                     : graph.conv(x, layer.weights, layer.bias, layer.conv_options()));
    Network network{context, graph, {.any_size = true}};
    Shape shape = layer.input.shape();
    shape[0] += random.between(0, 1);
    for (int axis = 2; axis < shape.rank(); ++axis)
      shape[axis] += random.between(0, shape.rank() == 3 ? 150 : 6);
    layer.input = Tensor::of(shape, any_order(random), random);
    INFO(layer.description());
    check_result(run(network, layer.input), reference_fused(layer.expected(), {.scale = scale}));
  });
}

TEST_CASE("in a network of any size, a term can broadcast the result that it is fused into") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor w = Tensor::of({3, 3, 1}, Order::Dense, random);
  Graph graph;
  const Value x = graph.input({2, 3, 5});
  const Value z = graph.input({2, 3, 5});
  graph.output(graph.apply(graph.conv(x, w) + z, Activation::tanh()));
  graph.output(graph.softmax(x, 2) * z);
  Network network{context, graph, {.any_size = true}};
  const Tensor one = Tensor::of({1, 3, 1}, Order::Dense, random);
  const Tensor many = Tensor::of({2, 3, 7}, Order::Dense, random);
  const std::vector<Shape> shapes = network.output_shapes({one.shape(), many.shape()});
  const Tensor sum{shapes[0], random};
  const Tensor product{shapes[1], random};
  network.run({one, many}, {sum, product});
  const Tensor layer = rounded(reference_conv(false, one, w, Tensor{}, {{1}, {0, 0}, {1}, 1, {0}}));
  check_result(sum, reference_fused(reference_arithmetic(layer, '+', many),
                                    {.activation = Activation::tanh()}));
  check_result(product, exactly(many));
  CHECK(failure_of([&] {
          Network{context, graph, {.realtime = true, .any_size = true}};
        }).contains("any_size"));
}

TEST_CASE("a layer's weights take over a positive gain before a leaky ReLU") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor input = Tensor::of({1, 3, 20}, Order::Dense, random);
  const Tensor w = Tensor::of({3, 3, 3}, Order::Dense, random);
  for (const float gain : {0.3F, -0.3F}) {
    Graph graph;
    graph.output(graph.conv(
        graph.apply(graph.input(input.layout()) * gain, Activation::leaky_relu(0.1F)), w));
    Network network{context, graph};
    CHECK(count_of(network.describe(), " * ") == (gain > 0 ? 0 : 1));
    const Tensor factor{Shape{}, random};
    *factor.data() = gain;
    const Tensor activated = rounded(reference_fused(reference_arithmetic(input, '*', factor),
                                                     {.activation = Activation::leaky_relu(0.1F)}));
    check_result(run(network, input),
                 reference_conv(false, activated, w, Tensor{}, {{1}, {0, 0}, {1}, 1, {0}}));
  }
}

TEST_CASE("layers that share a ReLU each apply it, unless something else reads it") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Activation relu = Activation::leaky_relu(0.1F);
  const Tensor input = Tensor::of({1, 3, 20}, Order::Dense, random);
  const Tensor w = Tensor::of({3, 3, 3}, Order::Dense, random);
  const Tensor activated = rounded(reference_fused(exactly(input), {.activation = relu}));
  const Expected layer = reference_conv(false, activated, w, Tensor{}, {{1}, {0, 0}, {1}, 1, {0}});
  for (const bool is_output : {false, true}) {
    Graph graph;
    const Value x = graph.apply(graph.input(input.layout()), relu);
    graph.output(graph.conv(x, w));
    graph.output(is_output ? x : graph.conv(x, w));
    Network network{context, graph};
    CHECK(count_of(network.describe(), "leaky_relu)") == (is_output ? 0 : 2));
    const Tensor first{layer.shape, random};
    const Tensor second{is_output ? input.shape() : layer.shape, random};
    network.run({input}, {first, second});
    check_result(first, layer);
    check_result(second, is_output ? exactly(activated) : layer);
  }
}

TEST_CASE("random graphs match the reference when they are streamed") {
  for_each_case(160, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const RandomGraph model{random, true};
    NetworkStream first{context, model.graph, {.block = random.pick({0, 1, 5, 16})}};
    NetworkStream stream = random.one_in(2) ? std::move(first) : first.another();
    INFO(stream.describe());
    for (const std::size_t signal : {0U, 1U}) {
      GraphPlayer player{model, signal, random};
      player.play(stream, random);
      for (std::size_t i = 0; i < player.outputs.size(); ++i)
        model.check(player.outputs[i], i, signal);
    }
  });
}

TEST_CASE("a long stream keeps its history, and lags by its latency") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor w = Tensor::of({4, 4, 4}, Order::Dense, random);
  for (const Order order : {Order::Dense, Order::ChannelsLast}) {
    const Tensor signal = Tensor::of({1, 4, 9000}, order, random);
    Graph graph;
    const Value x = graph.input(signal.layout());
    const Value up =
        graph.conv_transpose(x + graph.conv(x, w, {}, {.padding = {200, 100}, .dilation = {100}}),
                             w, {}, {.stride = {2}, .padding = {1}});
    graph.output(up);
    Network network{context, graph};
    NetworkStream stream{context, graph, {.block = 30}};
    CHECK(stream.latency() == 2 * 100 + 1);
    const Tensor output{network.output_shape(), random};
    stream.run({signal.slice(2, 500, 900)}, {output.slice(2, 0, stream.output_frames(400))});
    stream.reset();
    Index given = 0;
    for (Index done = 0; done < 9000; done += 30) {
      const Index frames = stream.output_frames(30);
      stream.run({signal.slice(2, done, done + 30)}, {output.slice(2, given, given + frames)});
      given += frames;
      REQUIRE(given == std::max<Index>(2 * (done + 30) - stream.latency(), 0));
    }
    stream.flush({output.slice(2, given, 18000)});
    CHECK(relative_error(output, exactly(run(network, signal))) < 2e-6);
  }
}

TEST_CASE("sums of thin layers match whole layers, for each number of channels and any block") {
  for_each_isa([](const stemk::Context& context) {
    for (Index channels = 1; channels <= 19; ++channels) {
      CAPTURE(channels);
      Random random{static_cast<int>(channels)};
      const auto draw = [&](const Shape& shape) { return Tensor::of(shape, Order::Dense, random); };
      const Tensor signal = draw({1, 2, 400});
      Graph graph;
      const Value x = graph.input(signal.layout());
      const Value h = graph.conv(x, draw({channels, 2, 1}), draw({channels}));
      const Value sum = graph.conv(h, draw({channels, channels, 3}), draw({channels}),
                                   {.padding = stemk::Padding::same, .dilation = {5}}) +
                        graph.conv(x, draw({channels, 2, 2}), draw({channels}),
                                   {.padding = stemk::Padding::causal});
      const Value z = graph.apply(sum, Activation::leaky_relu(0.5F));
      graph.output(h + z + z + h + graph.conv(z, draw({channels, channels, 1})));
      NetworkStream stream{context, graph, {.block = 64}};
      INFO(stream.describe());
      CHECK(count_of(stream.describe(), "thin, 5 taps") == 1);
      const Tensor output{{1, channels, 400}, random};
      Index given = 0;
      for (Index done = 0, frames = 0; done < 400; done += frames) {
        frames = std::min(random.between(1, 70), 400 - done);
        const Index first = std::exchange(given, given + stream.output_frames(frames));
        stream.run({signal.slice(2, done, done + frames)}, {output.slice(2, first, given)});
      }
      stream.flush({output.slice(2, given, 400)});
      Network whole{context, graph};
      check_result(output, exactly(run(whole, signal)));
    }
  });
}

TEST_CASE("a stream's time can be any axis") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor signal = Tensor::of({1, 2, 40, 9}, Order::Dense, random);
  const Tensor w = Tensor::of({3, 2, 3, 3}, Order::Dense, random);
  Graph graph;
  graph.output(
      graph.conv(graph.input({1, 2, 1, 9}), w, {}, {.stride = {1, 2}, .padding = {2, 1, 0, 1}}));
  NetworkStream stream{context, graph, {.time_axis = 2}};
  const Tensor output{{1, 3, 40, 5}, random};
  for (Index t = 0; t < 40; ++t)
    stream.run({signal.slice(2, t, t + 1)}, {output.slice(2, t, t + 1)});
  CHECK(stream.flush_frames() == 0);
  check_result(output, reference_conv(false, signal, w, {}, {{1, 2}, {2, 1, 0, 1}, {1, 1}}));
}

TEST_CASE("a recurrent layer with no time gives each block of a stream the same value") {
  Random random{1};
  const stemk::Context context{isolated()};
  const RecurrentCase layers{false, 3, 3, 1, 1, random};
  const Tensor signal = Tensor::of({1, 3, 24}, Order::Dense, random);
  const Tensor voice = Tensor::of({1, 5, 3}, Order::Dense, random);
  Graph graph;
  const Value last = graph.slice(graph.gru(graph.constant(voice), layers.weights), 1, -1);
  graph.output(graph.input(signal.layout()) * graph.permute(last, {0, 2, 1}));
  Network network{context, graph};
  const Tensor output{signal.layout(), random};
  NetworkStream{context, graph, {.block = 4}}.run({signal}, {output});
  check_result(output, exactly(run(network, signal)));
}

TEST_CASE("networks take empty signals, and values with no axes") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor w = Tensor::of({2, 2, 3}, Order::Dense, random);
  for (const Index planned : {0, 9}) {
    Graph graph;
    const Value x = graph.input({1, 2, planned});
    const Value y = graph.conv(x, w, {}, {.padding = stemk::Padding::same});
    graph.output(graph.softmax(graph.concatenate({x, x + y}, 1), 1));
    graph.output(graph.pad(y, {{1, 0}, stemk::PadMode::constant, 7}));
    graph.output(2 - graph.input(Shape{}));
    const float number = 5;
    std::array<float, 3> results{};
    Network{context, graph}.run(
        {{nullptr, {1, 2, 0}}, {&number, Shape{}}},
        {{nullptr, {1, 4, 0}}, {results.data(), {1, 2, 1}}, {&results[2], Shape{}}});
    CHECK(results == std::array<float, 3>{7, 7, -3});
  }
}

TEST_CASE("a layer takes over only the last activation before it, and no padding before that") {
  Random random{1};
  const Tensor w = Tensor::of({2, 2, 3}, Order::Dense, random);
  const Tensor input = Tensor::of({1, 2, 9}, Order::Dense, random);
  for (const bool pads : {false, true}) {
    Graph graph;
    const stemk::PadOptions margins{{2, 0}};
    const Value x = graph.input(input.layout());
    const Value y = pads ? graph.pad(x, margins) : graph.apply(x, Activation::relu());
    graph.output(graph.conv(graph.apply(y, Activation::sigmoid()), w) + 0);
    Network network{stemk::Context{isolated()}, graph};
    const Expected first =
        pads ? reference_pad(input, margins)
             : reference_fused(exactly(input), {.activation = Activation::relu()});
    const Tensor second = rounded(reference_fused(first, {.activation = Activation::sigmoid()}));
    check_result(run(network, input), reference_conv(false, second, w, {}, {{1}, {0, 0}, {1}}));
  }
}

TEST_CASE("a layer takes over the arithmetic, activations and zero padding round it") {
  Random random{1};
  const Tensor w = Tensor::of({4, 4, 3}, Order::Dense, random);
  const Tensor gain = Tensor::of({4, 1}, Order::Dense, random);
  Graph graph;
  const Value x = graph.input({1, 4, 50});
  const Value g = graph.constant(gain);
  const Value h = graph.conv(graph.pad(graph.apply(x, Activation::elu()), {.amounts = {2, 0}}), w);
  graph.output(x + graph.apply(h * g + g + x, Activation::tanh()) * 0.5F);
  static_cast<void>(graph.softmax(x));
  Network network{stemk::Context{isolated()}, graph};
  INFO(network.describe());
  CHECK(count_of(network.describe(), "\n") == 2);
  const Tensor input = Tensor::of({1, 4, 50}, Order::Dense, random);
  const Tensor output{input.layout(), random};
  CHECK(count_of(network.profile({input}, {output}), " us  %") == 2);
  CHECK(same_bits(output.values(), run(network, input).values()));
}

TEST_CASE(
    "chains run in tiles, with the results of whole layers and the same bits on any threads") {
  const stemk::Context one{isolated({.threads = 1, .force_cpu = true})};
  const stemk::Context several{isolated({.threads = 3, .force_cpu = true})};
  const Index floats = 5 * one.engine()->cache_floats();
  for (const bool by_rows : {false, true}) {
    Random random{1};
    const Shape shape = by_rows ? Shape{1, 4, floats / 400, 100} : Shape{1, 4, 1, floats / 4};
    const Tensor w = Tensor::of({4, 4, 1, 3}, Order::Dense, random);
    Graph graph;
    Value x = graph.input(shape);
    for (const Index dilation : {1, 5}) {
      Value h =
          graph.conv(x, w, {}, {.padding = {0, 2 * dilation - 1, 0, 1}, .dilation = {1, dilation}});
      h = graph.layer_norm(h, {.epsilon = 1, .axes = by_rows ? Shape{3, 1} : Shape{1}});
      x = x +
          graph.conv(graph.apply(h, Activation::tanh()), w, {}, {.padding = stemk::Padding::same});
    }
    graph.output(x);
    Network whole{one, graph, {.realtime = true}};
    Network tiled{one, graph};
    Network threaded = Network{several, graph}.another();
    REQUIRE(count_of(whole.describe(), "chain") == 0);
    REQUIRE(count_of(tiled.describe(), "chain") == 1);
    for (const Index divisor : {1, 7, 300}) {
      Shape part = shape;
      part[by_rows ? 2 : 3] = shape[by_rows ? 2 : 3] / divisor + (divisor > 1 ? 1 : 0);
      const Tensor input = Tensor::of(part, Order::Dense, random);
      const Tensor output = run(tiled, input);
      check_result(output, exactly(run(whole, input)));
      CHECK(same_bits(run(threaded, input).values(), output.values()));
    }
  }
}

TEST_CASE("copies of a network run at once, after the graph and the context have gone") {
  Random random{3};
  auto model = std::make_unique<RandomGraph>(random, true);
  std::optional<NetworkStream> first{std::in_place, stemk::Context{isolated()}, model->graph};
  NetworkStream streams[] = {first->another(), first->another()};
  first.reset();
  model->graph = Graph{};
  GraphPlayer players[] = {{*model, 0, random}, {*model, 0, random}};
  const auto play = [&](int i) {
    Random blocks{i};
    players[i].play(streams[i], blocks);
  };
  std::thread other{play, 1};
  play(0);
  other.join();
  for (const GraphPlayer& player : players) model->check(player.outputs[0], 0, 0);
}

TEST_CASE("a wrong node is an error when it is added") {
  Random random{1};
  const Tensor w = Tensor::of({4, 3, 3}, Order::Dense, random);
  Graph graph;
  Graph other;
  const Value x = graph.input({1, 5, 8});
  const std::initializer_list<std::pair<std::function<void()>, const char*>> cases{
      {[&] { graph.conv(x, w); }, "InvalidShape: Conv: weights: expected size 5 on axis 1"},
      {[&] { static_cast<void>(x + graph.slice(x, 2, 1)); },
       "InvalidShape: add: operand: expected a shape that broadcasts with [1, 5, 8], got [1, 5, "
       "7]"},
      {[&] { graph.apply(x, Activation::glu()); },
       "InvalidShape: apply: activation: expected an even number"},
      {[&] { graph.reshape(x, {3, -1}); }, "InvalidShape: reshape: shape: expected 40 elements"},
      {[&] { graph.permute(x, {0, 1, 1}); }, "InvalidArgument: permute: order"},
      {[&] { graph.concatenate({x, graph.slice(x, 2, 1)}, 1); },
       "InvalidShape: concatenate: parts"},
      {[&] { graph.pad(x, {.amounts = {-5, -5}}); }, "InvalidShape: pad: input"},
      {[&] { graph.group_norm(x, 2); }, "InvalidArgument: group_norm: groups"},
      {[&] { graph.attention(x, graph.slice(x, 2, 1), x); }, "InvalidShape: attention: key"},
      {[&] { other.softmax(x); }, "InvalidArgument: softmax: value: expected one of this graph"},
      {[&] { graph.output({}); },
       "InvalidArgument: output: value: expected one of this graph, got an empty one"},
      {[&] { graph.input(Layout{1, 5}.on(stemk::Device::cuda(0))); },
       "Unsupported: Graph: input: expected memory on the host"},
      {[&] { Network(stemk::Context{isolated()}, graph); },
       "InvalidArgument: Network: graph: expected one or more outputs"}};
  for (const auto& [action, message] : cases)
    CHECK(failure_of(action).substr(0, std::strlen(message)) == message);
}

TEST_CASE("a wrong run is an error that writes nothing") {
  Random random{1};
  const stemk::Context context{isolated()};
  Graph graph;
  graph.output(graph.input({2, 8}) * graph.input({2, 8}));
  Network network{context, graph};
  NetworkStream stream{context, graph};
  const Tensor x = Tensor::of({2, 9}, Order::Dense, random);
  const Tensor y = Tensor::of({2, 8}, Order::Dense, random);
  const std::vector<float> before = y.values();
  const View<float> fits = x.slice(1, 0, 8);
  const std::initializer_list<std::pair<std::function<void()>, const char*>> cases{
      {[&] { network.run({fits}, {y}); }, "InvalidArgument: Network: inputs: expected 2"},
      {[&] { network.run({x, x}, {y}); },
       "InvalidShape: Network: input: expected 2 axes, and none longer"},
      {[&] { network.run({fits, fits}, {y.slice(1, 0, 7)}); },
       "InvalidShape: Network: output: expected shape [2, 8]"},
      {[&] { network.run({fits, x.slice(1, 0, 1)}, {y}); }, "InvalidShape: multiply: operand"},
      {[&] { network.run({fits, y}, {y}); }, "Overlap: Network: output"},
      {[&] { stream.run({x, fits}, {y}); },
       "InvalidShape: NetworkStream: input: expected shape [2, 9]"},
      {[&] { stream.run({x, x}, {y}); },
       "InvalidShape: NetworkStream: output: expected shape [2, 9]"},
      {[&] { stream.flush({y}); }, "InvalidShape: NetworkStream: output: expected shape [2, 0]"},
      {[&] { static_cast<void>(stream.latency(1)); }, "InvalidArgument: NetworkStream: index"}};
  for (const auto& [action, message] : cases)
    CHECK(failure_of(action).substr(0, std::strlen(message)) == message);
  CHECK(same_bits(y.values(), before));
  network.run({fits, fits}, {y});
  check_result(y, reference_arithmetic(fits, '*', fits));
}

TEST_CASE("a stream refuses by name what needs the whole signal") {
  Random random{1};
  const Tensor w = Tensor::of({4, 4, 3}, Order::Dense, random);
  const RecurrentCase layers{true, 4, 2, 1, 2, random};
  using Build = std::function<Value(Graph&, const Value&)>;
  const auto by_time = [](Graph& g, const Value& x) { return g.permute(x, {0, 2, 1}); };
  const std::initializer_list<std::pair<Build, std::string>> cases{
      {[](Graph& g, const Value& x) { return g.instance_norm(x); }, "instance_norm"},
      {[](Graph& g, const Value& x) { return g.softmax(x); }, "softmax"},
      {[](Graph& g, const Value& x) { return g.pad(x, {{1, 0}, stemk::PadMode::circular}); },
       "pad"},
      {[](Graph& g, const Value& x) { return g.slice(x, 2, 0, 4); }, "slice"},
      {[](Graph& g, const Value& x) { return g.concatenate({x, x}, 2); }, "concatenate"},
      {[](Graph& g, const Value& x) { return g.reshape(x, {1, -1}); }, "reshape"},
      {[&](Graph& g, const Value& x) {
         return g.conv(x, w, {}, {.stride = {2}, .padding = stemk::Padding::same});
       },
       "Conv"},
      {[&](Graph& g, const Value& x) {
         return g.lstm(by_time(g, x), layers.weights, {.bidirectional = true});
       },
       "Lstm"},
      {[&](Graph& g, const Value& x) {
         const Value t = by_time(g, x);
         return g.attention(t, t, t, {.causal = true});
       },
       "attention"},
      {[&](Graph& g, const Value& x) { return g.slice(x, 2, 5) + g.constant(w.slice(0, 0, 1)); },
       "add"},
      {[&](Graph& g, const Value& x) { return g.slice(x, 2, 4) * g.slice(x, 2, 0, INT64_MAX, 2); },
       "multiply"}};
  for (const auto& [build, name] : cases) {
    Graph graph;
    graph.output(build(graph, graph.input({1, 4, 8})));
    const std::string message =
        failure_of([&] { NetworkStream(stemk::Context{isolated()}, graph); });
    CHECK(message.substr(0, message.find(" (node")) == "Unsupported: NetworkStream: " + name);
  }
}

}
}
