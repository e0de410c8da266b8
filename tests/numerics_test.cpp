// The numerical contract, through the API, on every provider.
#include <cfenv>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/faulty_backend.hpp"
#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

/// Large enough for the planner to reorganise the arithmetic.
LayerCase heavy_layer(int which, Random& random) {
  const LayerCase layers[] = {LayerCase::of(false, {2, 32, 16, 16}, {32, 32, 3, 3}, 1, 1),
                              LayerCase::of(false, {2, 48, 120}, {32, 48, 7}, 1, 9, 3),
                              LayerCase::of(false, {2, 32, 400}, {48, 32, 8}, 4, 2),
                              LayerCase::of(true, {2, 64, 70}, {64, 32, 8}, 4),
                              LayerCase::of(false, {2, 256, 200}, {48, 256, 1})};
  return LayerCase{layers[which]}.fill(random.pick({Order::Dense, Order::ChannelsLast}), random);
}
constexpr int heavy_layers = 5;

void scale_where(const View<float>& view, int axis, const std::function<float(Index)>& factor) {
  for_each_place(view.shape(), [&](const Shape& place) { at(view, place) *= factor(place[axis]); });
}

/// Checks the error of each channel of each batch item against that channel's own level.
void check_each_channel(const stemk::Context& context, const LayerCase& layer) {
  CHECK(worst_channel_error(run(layer.plan(context), layer.input), layer.expected()) <= 5e-6);
}

TEST_CASE("the measure of error notices a NaN in any channel") {
  Random random{1};
  const LayerCase layer = LayerCase::of(false, {1, 2, 9}, {3, 2, 1}).fill(Order::Dense, random);
  const Tensor output = run(layer.plan(stemk::Context{isolated()}), layer.input);
  output(0, 0, 4) = NAN;
  CHECK(worst_channel_error(output, layer.expected()) > 1);
}

/// Sample `t` of an ordinary signal that is not zero-mean noise.
float signal_at(int which, Index t, Random& random) {
  const double tone = std::sin(static_cast<double>(t) * 2 * std::numbers::pi * 100 / 44100);
  const double noise = random.value();
  const double samples[] = {tone,
                            std::sin(static_cast<double>(t) * 1.3),
                            tone > 0 ? 0.7 : -0.7,
                            std::clamp(2 * tone, -0.9, 0.9),
                            0.37,
                            10 + noise,
                            std::max(noise, 0.0)};
  return static_cast<float>(samples[which]);
}
constexpr int signals = 7;

/// A layer whose channels are consecutive samples of a signal, in frames 512 apart.
LayerCase layer_on_signal(int which, int signal, Random& random) {
  const LayerCase layers[] = {LayerCase::of(false, {1, 512, 24}, {16, 512, 1}),
                              LayerCase::of(false, {1, 2048, 12}, {16, 2048, 1}),
                              LayerCase::of(false, {1, 96, 50}, {16, 96, 3}),
                              LayerCase::of(false, {1, 32, 10, 10}, {16, 32, 3, 3}),
                              LayerCase::of(true, {1, 128, 16}, {128, 8, 8}, 2),
                              LayerCase::of(false, {1, 1, 1400}, {16, 1, 400}, 40),
                              LayerCase::of(false, {1, 16, 530}, {16, 1, 500}, 1, 0, 1, 16)};
  LayerCase layer = layers[which];
  layer.fill(random.pick({Order::Dense, Order::ChannelsLast}), random);
  const Index hop = layer.weight_shape[1] == 1 ? 1 : 512;
  for_each_place(layer.input_shape, [&](const Shape& place) {
    const Index frame = place.rank() == 4 ? place[2] * layer.input_shape[3] + place[3] : place[2];
    at(layer.input, place) = signal_at(signal, place[1] + hop * frame, random);
  });
  return layer;
}
constexpr int signal_layers = 7;

TEST_CASE("tones, offsets, and clipped and rectified signals keep the contract") {
  for_each_case(signal_layers * signals, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = layer_on_signal(seed / signals, seed % signals, random);
    CHECK(worst_channel_error(run(layer.plan(context), layer.input), layer.expected(),
                              layer.levels()) <= 5e-6);
  });
}

enum class Filters { Positive, Means, Cosines };

void set_filters(const LayerCase& layer, Filters filters) {
  const Index terms = layer.weights.layout().elements() / layer.out_channels();
  std::vector<Index> next_terms(static_cast<std::size_t>(layer.out_channels()));
  for_each_place(layer.weight_shape, [&](const Shape& place) {
    const Index out = place[layer.transposed ? 1 : 0];
    const auto term = static_cast<double>(next_terms[static_cast<std::size_t>(out)]++);
    const auto row = static_cast<double>(out * out);
    const auto length = static_cast<double>(terms);
    float& weight = at(layer.weights, place);
    weight = static_cast<float>(filters == Filters::Positive ? std::abs(weight)
                                : filters == Filters::Means
                                    ? (1 + row / 243) / length
                                    : std::cos(std::numbers::pi * (term + 0.5) * row / length));
  });
}

TEST_CASE("on the cpu provider, so do positive weights, means and cosine transforms") {
  for (int seed = 0; seed < signal_layers * signals; ++seed) {
    for (const Filters filters : {Filters::Positive, Filters::Means, Filters::Cosines}) {
      INFO("seed ", seed, ", filters ", static_cast<int>(filters));
      Random random{seed};
      LayerCase layer = layer_on_signal(seed / signals, seed % signals, random);
      set_filters(layer, filters);
      const Expected expected = layer.expected();
      const std::vector<double> levels = layer.levels();
      for_each_isa([&](const stemk::Context& context) {
        for (const stemk::Precision precision : {stemk::Precision::exact, stemk::Precision::fp32}) {
          layer.options.precision = precision;
          CHECK(worst_channel_error(run(layer.plan(context), layer.input), expected, levels) <=
                5e-6);
        }
      });
    }
  }
}

TEST_CASE("on the cpu provider, so does a reduction of 32768 terms") {
  for (int signal = 0; signal < signals; ++signal) {
    CAPTURE(signal);
    Random random{signal};
    LayerCase layer = LayerCase::of(false, {1, 32768, 4}, {2, 32768, 1});
    layer.fill(Order::ChannelsLast, random);
    for_each_place(layer.input_shape, [&](const Shape& place) {
      at(layer.input, place) = signal_at(signal, place[1] + 100 * place[2], random);
    });
    if (signal % 2 == 0) set_filters(layer, Filters::Positive);
    for_each_isa([&](const stemk::Context& context) {
      CHECK(worst_channel_error(run(layer.plan(context), layer.input), layer.expected(),
                                layer.levels()) <= 5e-6);
    });
  }
}

TEST_CASE("on the cpu provider, sums that climb and then cancel keep the looser bounds") {
  Random random{1};
  LayerCase dct = LayerCase::of(false, {1, 8192, 2}, {16, 8192, 1});
  set_filters(dct.fill(Order::ChannelsLast, random), Filters::Cosines);
  for_each_place(dct.input_shape, [&](const Shape& place) { at(dct.input, place) = 0.37F; });
  LayerCase mean = LayerCase::of(false, {1, 512, 6, 14}, {16, 512, 3, 3});
  set_filters(mean.fill(Order::Dense, random), Filters::Means);
  for_each_place(mean.input_shape, [&](const Shape& place) {
    at(mean.input, place) = std::sin(2.1F * static_cast<float>(14 * place[2] + place[3]));
  });
  for_each_isa([&](const stemk::Context& context) {
    const auto error = [&](const LayerCase& layer) {
      return worst_channel_error(run(layer.plan(context), layer.input), layer.expected(),
                                 layer.levels());
    };
    CHECK(error(dct) <= 1e-5);
    CHECK(error(mean) <= 1e-4);
  });
}

TEST_CASE("quiet batch items and output channels keep their accuracy beside loud ones") {
  for_each_case(heavy_layers, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed, random);
    const auto every_other = [](Index i) { return i % 2 == 0 ? 1e-6F : 1; };
    scale_where(layer.input, 0, every_other);
    scale_where(layer.weights, layer.transposed ? 1 : 0, every_other);
    check_each_channel(context, layer);
  });
}

TEST_CASE("accuracy holds when input channels are scaled up and their weights down") {
  for_each_case(heavy_layers, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed, random);
    scale_where(layer.input, 1, [](Index i) { return i % 3 == 0 ? 1e6F : 1; });
    scale_where(layer.weights, layer.transposed ? 0 : 1,
                [](Index i) { return i % 3 == 0 ? 1e-6F : 1; });
    check_each_channel(context, layer);
  });
}

TEST_CASE("accuracy holds when weights select only quiet channels") {
  for_each_case(heavy_layers, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed, random);
    scale_where(layer.input, 1, [](Index i) { return i % 2 == 0 ? 1e6F : 1; });
    for_each_place(layer.weight_shape, [&](const Shape& place) {
      if (place[layer.transposed ? 0 : 1] % 2 == 0 && place[layer.transposed ? 1 : 0] % 4 == 0)
        at(layer.weights, place) = 0;
    });
    check_each_channel(context, layer);
  });
}

TEST_CASE("a quiet passage keeps its accuracy one tile away from a loud one") {
  for_each_case(3, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed + 1, random);
    const Index loud = layer.input_shape[2] / 3;
    scale_where(layer.input, 2, [&](Index i) { return i < loud ? 1 : 1e-6F; });
    const Tensor output = run(layer.plan(context), layer.input);
    const Expected expected = layer.expected();
    const Index stride = layer.options.stride[0];
    const Index reach = loud + (layer.weight_shape[2] + 8 * (layer.transposed ? 1 : stride)) *
                                   layer.options.dilation[0];
    int quiet = 0;
    int wrong = 0;
    std::size_t i = 0;
    for_each_place(output.shape(), [&](const Shape& place) {
      if ((layer.transposed ? place[2] / stride : place[2] * stride) > reach) {
        ++quiet;
        const double error = std::abs(at(output, place) - expected.values[i]);
        wrong += error <= 5e-6 * expected.magnitudes[i] ? 0 : 1;
      }
      ++i;
    });
    CHECK(quiet > 0);
    CHECK(wrong == 0);
  });
}

TEST_CASE("at exact precision a NaN or infinity reaches exactly the outputs that depend on it") {
  for_each_case(120, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer = seed < heavy_layers ? heavy_layer(seed, random) : LayerCase::random(random);
    layer.options.precision = stemk::Precision::exact;
    const Tensor& victim = random.one_in(4) ? layer.weights : layer.input;
    at(victim, any_place(victim.shape(), random)) = random.pick({NAN, INFINITY});
    INFO(layer.description());
    const std::vector<float> values = run(layer.plan(context), layer.input).values();
    const Expected expected = layer.expected();
    CHECK(std::equal(values.begin(), values.end(), expected.values.begin(),
                     [](float value, double exact) {
                       return std::isnan(value) == std::isnan(exact) &&
                              (std::isinf(exact) ? value == exact : !std::isinf(value));
                     }));
  });
}

TEST_CASE("on the cpu provider, so it does at every precision") {
  for (int seed = 0; seed < 3 * heavy_layers; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    LayerCase layer = heavy_layer(seed % heavy_layers, random);
    layer.options.precision =
        std::array{stemk::Precision::fp32, stemk::Precision::reduced,
                   stemk::Precision::int8}[static_cast<std::size_t>(seed % 3)];
    layer.spoil(random);
    const Expected expected = layer.expected();
    for_each_isa([&](const stemk::Context& context) {
      check_result(run(layer.plan(context), layer.input), expected,
                   tolerance_of(layer.options.precision));
    });
  }
}

TEST_CASE("on the cpu provider, no NaN comes out of a causal layer early") {
  constexpr Index frames = 6000;
  constexpr Index spoilt = 5007;
  Random random{1};
  LayerCase layer = LayerCase::of(false, {1, 64, frames}, {64, 64, 3}, 1, 0, 128);
  layer.fill(Order::Dense, random).options.padding = stemk::Padding::causal;
  layer.input(0, 0, spoilt) = NAN;
  for_each_isa([&](const stemk::Context& context) {
    const stemk::Plan plan = layer.plan(context);
    CHECK(plan.algorithm().starts_with("winograd"));
    const Tensor output = run(plan, layer.input);
    std::vector<Index> reached;
    for (Index frame = 0; frame < frames; ++frame) {
      if (!std::isfinite(output(0, 5, frame))) reached.push_back(frame);
    }
    CHECK(reached == std::vector<Index>{spoilt, spoilt + 128, spoilt + 256});
  });
}

TEST_CASE("on the cpu provider at exact precision, later input changes no bit of a causal layer") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    LayerCase layer = LayerCase::of(false, {1, 64, 300}, {64, 64, 3}).fill(Order::Dense, random);
    layer.options.padding = stemk::Padding::causal;
    layer.options.precision = stemk::Precision::exact;
    const stemk::Plan plan = layer.plan(context);
    const auto early_outputs = [&] {
      Tensor output = run(plan, layer.input);
      static_cast<View<float>&>(output) = output.slice(2, 0, 203);
      return output.values();
    };
    const std::vector<float> before = early_outputs();
    scale_where(layer.input, 2, [](Index frame) { return frame < 203 ? 1 : 1e6F; });
    CHECK(same_bits(early_outputs(), before));
  });
}

TEST_CASE("on the cpu provider, inputs near the largest float do not overflow") {
  for (int seed = 0; seed < heavy_layers; ++seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed, random);
    scale_where(layer.input, 0, [](Index item) { return item == 0 ? 1e37F : 3e38F; });
    scale_where(layer.weights, 0, [](Index /*filter*/) { return 0.005F; });
    for_each_isa([&](const stemk::Context& context) { check_each_channel(context, layer); });
  }
}

TEST_CASE("at default precision a NaN is never lost") {
  for_each_case(heavy_layers, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const LayerCase layer = heavy_layer(seed, random);
    layer.input.data()[layer.input.layout().elements() - 1] = NAN;
    const std::vector<float> values = run(layer.plan(context), layer.input).values();
    const Expected expected = layer.expected();
    CHECK(std::equal(
        values.begin(), values.end(), expected.values.begin(),
        [](float value, double exact) { return std::isnan(value) || !std::isnan(exact); }));
    CHECK(std::none_of(values.begin(), values.begin() + std::ssize(values) / 2,
                       [](float value) { return std::isnan(value); }));
  });
}

/// Whether this thread keeps denormals and rounds upward, as the tests below ask.
bool mode_is_callers() {
  const volatile float tiny = std::numeric_limits<float>::min();
  const volatile float one = 1;
  return tiny / 4 > 0 && one + tiny > 1;
}

TEST_CASE(
    "denormals are flushed, and the caller's floating-point mode is neither used nor changed") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    const LayerCase layer = heavy_layer(0, random);
    const stemk::Plan plan = layer.plan(context);
    const std::vector<float> usual = run(plan, layer.input).values();

    std::fesetround(FE_UPWARD);
    const bool same = same_bits(run(layer.plan(context), layer.input).values(), usual);
    const bool after_run = mode_is_callers();
    std::fesetround(FE_TONEAREST);
    CHECK(same);
    CHECK(after_run);

    scale_where(layer.input, 0, [](Index /*item*/) { return 1e-39F; });
    const std::vector<float> flushed = run(plan, layer.input).values();
    CHECK(std::count(flushed.begin(), flushed.end(), 0.0F) == std::ssize(flushed));
  });
}

TEST_CASE("an error in the middle of a run leaves the caller's floating-point mode as it was") {
  FaultyChain chain;
  chain.script.fault = Fault::ThrowsHalfWay;
  chain.script.from_size = 2000;
  const stemk::Context context{chain.options({.force = "test"})};
  Random random{1};
  const LayerCase layer = LayerCase::of(false, {1, 2, 900}, {3, 2, 1}).fill(Order::Dense, random);
  const stemk::Plan plan = layer.plan(context);
  const int calls = chain.script.calls;

  std::fesetround(FE_UPWARD);
  const std::string failure = failure_of([&] { run(plan, layer.input); });
  const bool after_error = mode_is_callers();
  std::fesetround(FE_TONEAREST);
  CHECK(chain.script.calls > calls);  // A provider is called in the kernels' mode.
  CHECK(failure.starts_with("ProviderFailed"));
  CHECK(after_error);
}

}
}
