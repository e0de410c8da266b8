// The numerical contract, through the API, on every provider.
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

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
  const std::vector<float> values = run(layer.plan(context), layer.input).values();
  const Expected expected = layer.expected();
  const std::size_t length =
      values.size() / static_cast<std::size_t>(expected.shape[0] * expected.shape[1]);
  double worst = 0;
  for (std::size_t first = 0; first < values.size(); first += length) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = first; i < first + length; ++i) {
      error += std::pow(values[i] - expected.values[i], 2);
      norm += std::pow(expected.values[i], 2);
    }
    worst = error / norm <= worst ? worst : error / norm;
  }
  CHECK(std::sqrt(worst) <= 5e-6);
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
    double worst = 0;
    std::size_t i = 0;
    for_each_place(output.shape(), [&](const Shape& place) {
      const bool quiet = (layer.transposed ? place[2] / stride : place[2] * stride) > reach;
      if (quiet)
        worst = std::max(worst,
                         std::abs(at(output, place) - expected.values[i]) / expected.magnitudes[i]);
      ++i;
    });
    CHECK(worst > 0);
    CHECK(worst < 5e-6);
  });
}

/// Makes every value one that bf16 holds, so that narrow products are exact too.
void keep_eight_bits(const View<float>& view) {
  for_each_place(view.shape(), [&](const Shape& place) {
    at(view, place) =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(at(view, place)) & 0xffff0000U);
  });
}

TEST_CASE("reduced precision rounds only the operands") {
  for_each_case(40, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const bool transposed = random.one_in(3);
    const Index in = random.between(16, 90);
    const Index out = random.between(40, 90);
    LayerCase layer =
        LayerCase::of(transposed, {2, in, random.between(9, 70)},
                      {transposed ? in : out, transposed ? out : in, random.pick({1, 1, 3})},
                      random.between(1, 2), random.between(0, 1))
            .fill(any_order(random), random);
    layer.options.precision = stemk::Precision::reduced;
    INFO(layer.description());
    CHECK(relative_error(run(layer.plan(context), layer.input), layer.expected()) < 1e-2);
    keep_eight_bits(layer.input);
    keep_eight_bits(layer.weights);
    check_result(run(layer.plan(context), layer.input), layer.expected());

    const Index depth = random.between(30, 600);
    const Tensor a = Tensor::of({1, random.between(60, 80), depth}, any_order(random), random);
    const Tensor b = Tensor::of({1, depth, random.between(60, 140)}, any_order(random), random);
    const Tensor c = Tensor::of({1, a.shape()[1], b.shape()[2]}, any_order(random), random);
    keep_eight_bits(a);
    keep_eight_bits(b);
    const stemk::GemmOptions options{2, random.pick({0.0F, 1.0F}), stemk::Precision::reduced};
    const Expected expected = reference_gemm(a, b, c, options);
    stemk::gemm(context, a, b, c, options);
    check_result(c, expected);
  });
}

TEST_CASE("at exact precision a NaN or infinity reaches exactly the outputs that depend on it") {
  for_each_case(120, [](const stemk::Context& context, int seed) {
    Random random{seed};
    LayerCase layer = seed < heavy_layers ? heavy_layer(seed, random) : LayerCase::random(random);
    layer.options.precision = stemk::Precision::exact;
    const Tensor& victim = random.one_in(4) ? layer.weights : layer.input;
    Shape place = victim.shape();
    for (int axis = 0; axis < place.rank(); ++axis)
      place[axis] = random.between(0, place[axis] - 1);
    at(victim, place) = random.pick({NAN, INFINITY});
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

TEST_CASE(
    "denormals are flushed, and the caller's floating-point mode is neither used nor changed") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    const LayerCase layer = heavy_layer(0, random);
    const stemk::Plan plan = layer.plan(context);
    const std::vector<float> usual = run(plan, layer.input).values();
    const auto mode_is_callers = [] {
      const volatile float tiny = std::numeric_limits<float>::min();
      const volatile float one = 1;
      return tiny / 4 > 0 && one + tiny > 1;
    };

    std::fesetround(FE_UPWARD);
    const bool same = same_bits(run(layer.plan(context), layer.input).values(), usual);
    const bool after_run = mode_is_callers();
    const std::string failure = failure_of([&] { plan.run(layer.input, layer.input); });
    const bool after_error = mode_is_callers();
    std::fesetround(FE_TONEAREST);
    CHECK(same);
    CHECK(after_run);
    CHECK(failure != "no error");
    CHECK(after_error);

    scale_where(layer.input, 0, [](Index /*item*/) { return 1e-39F; });
    const std::vector<float> flushed = run(plan, layer.input).values();
    CHECK(std::count(flushed.begin(), flushed.end(), 0.0F) == std::ssize(flushed));
  });
}

}
}
