// Normalisations, arithmetic, padding, recurrent layers and input activations, each on its own.
#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::Activation;

Shape any_shape(Random& random, int least_rank) {
  Shape shape;
  for (Index rank = random.between(least_rank, 4); rank > 0; --rank)
    shape.push_back(random.between(1, 6));
  if (!shape.empty())
    shape[random.between(0, shape.rank() - 1)] = random.between(1, random.pick({6, 70, 700}));
  return shape;
}

/// A shape that broadcasts to this one.
Shape thinned(const Shape& shape, Random& random) {
  Shape result;
  for (Index axis = random.one_in(3) ? random.between(0, shape.rank()) : 0; axis < shape.rank();
       ++axis)
    result.push_back(random.one_in(3) ? 1 : shape[axis]);
  return result;
}

Tensor empty_tensor(const Shape& shape, Random& random) {
  return {make_layout(shape, any_order(random), random), random};
}

TEST_CASE("sums, differences and products broadcast, and may overwrite an operand") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(150); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const Shape shape = any_shape(random, 0);
      const Tensor a = Tensor::of(thinned(shape, random), any_order(random), random);
      const Tensor b = Tensor::of(thinned(shape, random), any_order(random), random);
      const char sign = random.pick({'+', '-', '*'});
      const Expected expected = reference_arithmetic(a, sign, b);
      const Tensor& either = random.one_in(2) ? a : b;
      const Tensor output =
          either.shape() == expected.shape ? either : empty_tensor(expected.shape, random);
      (sign == '+'   ? stemk::add
       : sign == '-' ? stemk::subtract
                     : stemk::multiply)(context, a, b, output);
      CHECK(output.values() == rounded(expected).values());
      CHECK(output.gaps_intact());
    }
  });
}

TEST_CASE("normalisations and softmax match the reference over any axes") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(150); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const Shape shape = any_shape(random, 3);
      const Tensor input = Tensor::of(shape, any_order(random), random);
      const float offset = random.pick({0.0F, 0.0F, 1000.0F});
      for_each_place(shape,
                     [&](const Shape& place) { at(input, place) = 3 * at(input, place) + offset; });
      const int which = seed % 5;
      Shape axes{random.between(0, shape.rank() - 1)};
      if (which < 2 && axes[0] != 1 && random.one_in(2)) axes.push_back(1);
      if (which == 2 || which == 3) axes = shape.rank() == 3 ? Shape{2} : Shape{2, 3};
      const Index groups = which == 2 ? std::gcd(shape[1], random.between(1, 6)) : 0;
      Expected expected = reference_norm(which == 1   ? Norm::Rms
                                         : which == 4 ? Norm::Softmax
                                                      : Norm::Standard,
                                         input, axes, groups);

      const int channel_axis = which < 2 ? static_cast<int>(axes.back()) : 1;
      const Tensor scale = Tensor::of({shape[channel_axis]}, any_order(random), random);
      Shape thin = shape;
      thin[0] = 1;
      const Tensor shift = Tensor::of(thin, any_order(random), random);
      const AnyActivation activation{random, shape[channel_axis], true};
      stemk::NormOptions options{.axes = which < 2 ? axes : Shape{}};
      if (which < 4 && random.one_in(2)) {
        options = {scale, shift, 1e-5F, options.axes, activation};
        expected = reference_fused(expected, {.scale = scale, .channel_axis = channel_axis});
        expected = reference_fused(expected, {shift, activation, {}, {}, channel_axis});
      }
      const Tensor output = expected.shape == shape && random.one_in(3)
                                ? input
                                : empty_tensor(expected.shape, random);
      if (which == 0) stemk::layer_norm(context, input, output, options);
      if (which == 1) stemk::rms_norm(context, input, output, options);
      if (which == 2) stemk::group_norm(context, input, output, groups, options);
      if (which == 3) stemk::instance_norm(context, input, output, options);
      if (which == 4) stemk::softmax(context, input, output, static_cast<int>(axes[0]));
      check_result(output, expected);
    }
  });
}

TEST_CASE("softmax tells a NaN from scores whose sums overflow both ways") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    const Tensor scores = Tensor::of({2, 100}, Order::Dense, random);
    for_each_place(scores.shape(), [&](const Shape& place) {
      at(scores, place) = place[1] % 2 == 0 ? 3e38F : -3e38F;
    });
    at(scores, {1, 41}) = NAN;
    const Tensor weights{scores.layout(), random};
    stemk::softmax(context, scores, weights, 1);
    for (Index i = 0; i < 100; ++i) {
      CHECK(at(weights, {0, i}) == doctest::Approx(i % 2 == 0 ? 0.02 : 0));
      CHECK(std::isnan(at(weights, {1, i})));
    }
  });
}

TEST_CASE("a large normalisation has the same bits on any threads, and bears huge values") {
  Random random{1};
  for (const float gain : {1.0F, 1e30F}) {
    const Tensor input = Tensor::of({1, 6, 40000}, Order::Dense, random);
    for_each_place(input.shape(), [&](const Shape& place) { at(input, place) *= gain; });
    std::vector<Tensor> outputs;
    for (const int threads : {1, 5})
      stemk::group_norm(stemk::Context{isolated({.threads = threads})}, input,
                        outputs.emplace_back(input.layout(), random), 2);
    check_result(outputs[0], reference_norm(Norm::Standard, input, {2}, 2));
    CHECK(same_bits(outputs[0].values(), outputs[1].values()));
  }
}

TEST_CASE("padding in each mode, and cropping, match the reference") {
  using stemk::PadMode;
  const stemk::Context context{isolated()};
  for (int seed = 0; seed < seeds(300); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Tensor input =
        Tensor::of({2, random.between(1, 5), random.between(1, 40)}, any_order(random), random);
    const auto amount = [&](int axis) {
      return random.between(-(input.shape()[axis] - 1) / 2, random.pick({0, 3, 12}));
    };
    const stemk::PadOptions options{
        random.one_in(2) ? Shape{amount(2), amount(2)}
                         : Shape{amount(1), amount(2), amount(1), amount(2)},
        random.pick({PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}),
        7};
    const Expected expected = reference_pad(input, options);
    const Tensor output = empty_tensor(expected.shape, random);
    stemk::pad(context, input, output, options);
    check_result(output, expected);
  }
}

TEST_CASE("concatenate puts each part in its slice") {
  Random random{1};
  const Tensor a = Tensor::of({2, 3, 4}, Order::Scrambled, random);
  const Tensor b = Tensor::of({2, 1, 4}, Order::Dense, random);
  const Tensor output = empty_tensor({2, 4, 4}, random);
  stemk::concatenate(stemk::Context{isolated()}, {a, b}, output, -2);
  CHECK(exactly(output.slice(1, 0, 3)).values == exactly(a).values);
  CHECK(exactly(output.slice(1, 3, 4)).values == exactly(b).values);
}

TEST_CASE("LSTM and GRU layers match the reference, and keep their state between runs") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(40); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const bool is_lstm = seed % 2 == 0;
      const Index units = random.between(1, random.pick({5, 40}));
      const Index layers = random.between(1, 3);
      const Index directions = random.between(1, 2);
      const Shape shape{random.between(1, 6), random.between(1, units < 9 ? 250 : 9),
                        random.between(1, 20)};
      const RecurrentCase model{is_lstm, shape[2], units, layers, directions, random};
      const Tensor first =
          Tensor::of({layers * directions, shape[0], units}, any_order(random), random);
      const stemk::RecurrentOptions options{directions > 1, first, is_lstm ? first : Tensor{}};
      const stemk::Recurrent planned =
          is_lstm ? stemk::Lstm{context, shape, model.weights, options}.another()
                  : stemk::Gru{context, shape, model.weights, options}.another();
      stemk::Recurrent recurrent = planned.another();
      std::vector<double> hidden;
      std::vector<double> cell;
      for (const bool resets : {true, false, true}) {
        if (resets) recurrent.reset();
        if (resets) hidden = cell = exactly(first).values;
        const Tensor input = Tensor::of({shape[0], random.between(1, shape[1]), shape[2]},
                                        any_order(random), random);
        const Tensor output = empty_tensor(recurrent.output_shape(input.shape()), random);
        recurrent.run(input, output);
        check_result(output, reference_recurrent(input, model.weights, directions, hidden,
                                                 is_lstm ? &cell : nullptr));
        CHECK(recurrent.hidden()(0, 0, 0) == doctest::Approx(hidden[0]));
      }
    }
  });
}

TEST_CASE("a NaN reaches a recurrent layer's later steps, in its own batch item") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    for (const Index features : {2, 20}) {
      for (const bool is_lstm : {false, true}) {
        const RecurrentCase model{is_lstm, features, 3, 1, 1, random};
        const Tensor input = Tensor::of({5, 4, features}, Order::Dense, random);
        input(1, 2, 0) = input(4, 1, 1) = NAN;
        const Tensor output{{5, 4, 3}, random};
        stemk::Recurrent{is_lstm, context, input.layout(), model.weights, {}}.run(input, output);
        std::vector<double> hidden(15);
        std::vector<double> cell(15);
        check_result(output, reference_recurrent(input, model.weights, 1, hidden,
                                                 is_lstm ? &cell : nullptr));
      }
    }
  });
}

TEST_CASE("an LSTM's nearly closed gate keeps its relative precision") {
  for_each_isa([](const stemk::Context& context) {
    const std::vector<float> zeros(4);
    const std::vector<float> input(1);
    std::vector<float> output(1);
    for (const float gate : {-4.0F, -9.0F, -14.0F}) {
      const std::vector<float> bias{gate, 0, 20, 20};  // Input, forget, candidate and output.
      const std::vector<stemk::RecurrentWeights> weights{
          {{zeros, {4, 1}}, {zeros, {4, 1}}, {bias, {4}}}};
      stemk::Lstm{context, {1, 1, 1}, weights}.run({input, {1, 1, 1}}, {output, {1, 1, 1}});
      CHECK(std::abs(output[0] / std::tanh(1 / (1 + std::exp(-double{gate}))) - 1) < 2e-6);
    }
  });
}

TEST_CASE("wide recurrent layers have the same bits on any threads") {
  Random random{1};
  for (const Shape& shape : {Shape{9, 3, 400}, Shape{16, 100, 20}}) {
    const RecurrentCase model{true, shape[2], shape[2], 1, 1, random};
    const Tensor input = Tensor::of(shape, Order::Dense, random);
    std::vector<Tensor> outputs;
    for (const int threads : {1, 5})
      stemk::Lstm{stemk::Context{isolated({.threads = threads})}, shape, model.weights}.run(
          input, outputs.emplace_back(shape, random));
    std::vector<double> hidden(static_cast<std::size_t>(shape[0] * shape[2]));
    std::vector<double> cell = hidden;
    check_result(outputs[0], reference_recurrent(input, model.weights, 1, hidden, &cell));
    CHECK(same_bits(outputs[0].values(), outputs[1].values()));
  }
}

TEST_CASE("a layer applies any activation to its input, before the padding, and to its output") {
  for_each_case(150, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer = seed % 10 == 0
                          ? LayerCase::of(false, {1, 32, 90}, {32, 32, random.pick({3, 11})}, 1, 4)
                                .fill(any_order(random), random)
                      : seed % 10 == 1 ? LayerCase::wide(random)
                                       : LayerCase::random(random);
    const AnyActivation before{random, layer.input_shape[1], false};
    const AnyActivation after{random, layer.out_channels(), true};
    layer.options.input_activation = before;
    layer.options.activation = after;
    INFO(layer.description());
    const Tensor activated = rounded(reference_fused(exactly(layer.input), {.activation = before}));
    const Expected sums =
        reference_conv(layer.transposed, activated, layer.weights, layer.bias, layer.options);
    check_result(run(layer.plan(context), layer.input),
                 reference_fused(sums, {.activation = after}));
  });
}

TEST_CASE("a layer activates the tiles of a long line that need no padding") {
  for_each_case(12, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer =
        LayerCase::of(false, {2, 20, 9000}, {2, 20, 3}, 1 + seed / 8, 2, 1 + seed % 3 % 2)
            .fill(seed % 2 == 0 ? Order::Dense : Order::ChannelsLast, random);
    const AnyActivation before{random, 20, false};
    layer.options.input_activation = before;
    INFO(layer.description());
    const Tensor activated = rounded(reference_fused(exactly(layer.input), {.activation = before}));
    check_result(run(layer.plan(context), layer.input),
                 reference_conv(false, activated, layer.weights, layer.bias, layer.options));
  });
}

TEST_CASE("a stream applies its input activation") {
  Random random{1};
  const Tensor input = Tensor::of({1, 3, 50}, Order::Dense, random);
  const Tensor w = Tensor::of({2, 3, 4}, Order::Dense, random);
  const Activation sigmoid = Activation::sigmoid();
  stemk::ConvStream stream{stemk::Context{isolated()},
                           {1, 3, 8},
                           w,
                           {},
                           {.padding = {2, 1}, .input_activation = sigmoid}};
  const Tensor output{{1, 2, 50}, random};
  stream.run(input, output.slice(2, 0, 49));
  stream.flush(output.slice(2, 49, 50));
  const Tensor activated = rounded(reference_fused(exactly(input), {.activation = sigmoid}));
  check_result(output, reference_conv(false, activated, w, {}, {{1}, {2, 1}, {1}}));
}

TEST_CASE("these operations name what is wrong, and write nothing") {
  Random random{1};
  const stemk::Context context{isolated()};
  const Tensor x = Tensor::of({1, 3, 4}, Order::Dense, random);
  const Tensor y = Tensor::of({1, 3, 4}, Order::Dense, random);
  const std::vector<float> before = y.values();
  const std::vector<float> two(2, 1);
  const RecurrentCase model{false, 4, 4, 1, 1, random};
  const stemk::Device gpu = stemk::Device::cuda(0);
  const std::initializer_list<std::pair<std::function<void()>, const char*>> cases{
      {[&] { stemk::add(context, x, x.slice(2, 0, 2), y); }, "InvalidShape: add: b"},
      {[&] { stemk::multiply(context, x, y.slice(2, 0, 1), y); }, "Overlap: multiply: output"},
      {[&] { stemk::layer_norm(context, x, y, {.scale = {two, {2}}}); },
       "InvalidShape: layer_norm: scale"},
      {[&] { stemk::rms_norm(context, x, y, {.epsilon = -1}); },
       "InvalidArgument: rms_norm: epsilon"},
      {[&] { stemk::softmax(context, x, y, 3); }, "InvalidArgument: softmax: axis"},
      {[&] { stemk::softmax(context, x.on(gpu), y.on(gpu)); }, "Unsupported: softmax: input"},
      {[&] { stemk::apply(context, x, y, {.activation = Activation::prelu(two)}); },
       "InvalidShape: apply: activation"},
      {[&] { stemk::pad(context, x, y, {.amounts = {1}}); }, "InvalidArgument: pad: amounts"},
      {[&] { stemk::concatenate(context, {x, x}, y, 1); }, "InvalidShape: concatenate: output"},
      {[&] { stemk::Lstm(context, x.layout(), model.weights); },
       "InvalidShape: Lstm: input weights of set 0"},
      {[&] { stemk::Gru(context, {1, 2, 4}, model.weights).run(x, y); },
       "InvalidShape: Gru: input"},
      {[&] {
         stemk::Linear(context, {4}, x.reshape({3, 4}), {},
                       {.input_activation = Activation::glu()});
       },
       "InvalidArgument: Linear: input_activation"}};
  for (const auto& [action, message] : cases)
    CHECK(failure_of(action).substr(0, std::strlen(message)) == message);
  CHECK(same_bits(y.values(), before));
}

}
}
