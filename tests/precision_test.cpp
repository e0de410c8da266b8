// `reduced` and `int8`, and weights of 16 bits, through the API.
#include <cfloat>
#include <cmath>
#include <stemk/kernels/cpu/integer_product.hpp>

#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::Precision;

stemk::cpu::Isa isa_of(const stemk::Context& context) {
  const std::vector<stemk::cpu::Isa> isas = stemk::detail::Engine::isas();
  return *std::ranges::find(isas, context.isa(), &stemk::cpu::Isa::name);
}

bool has_int16(const stemk::Context& context) { return static_cast<bool>(isa_of(context).int16); }

void change(const View<float>& view, const std::function<float(float, const Shape&)>& function) {
  for_each_place(view.shape(),
                 [&](const Shape& place) { at(view, place) = function(at(view, place), place); });
}

/// Data that is hard to round: each case changes the input or the weights of a layer on noise.
void make_hard(int which, const LayerCase& layer) {
  const auto is_outlier = [](const Shape& place) { return place[1] % 200 == 7; };
  switch (which) {
    case 0:  // Outlier channels.
      return change(layer.input,
                    [&](float x, const Shape& p) { return is_outlier(p) ? 300 * x : x; });
    case 1:  // Channels that are huge and constant, as in transformers.
      return change(layer.input, [&](float x, const Shape& p) { return is_outlier(p) ? 3000 : x; });
    case 2:  // Outliers among the weights.
      return change(layer.weights,
                    [](float w, const Shape& p) { return (p[0] + p[1]) % 97 == 0 ? 40 * w : w; });
    case 3:  // An offset.
      return change(layer.input, [](float x, const Shape& /*place*/) { return 10 + x; });
    case 4:  // Small positive terms, which count only together, beside a large one.
      change(layer.weights, [](float w, const Shape& /*place*/) { return 1 + w / 8; });
      return change(layer.input, [&](float /*x*/, const Shape& p) {
        return is_outlier(p) ? 1 : std::exp2(-static_cast<float>(p[2] % 20));
      });
    case 5:  // Filters of very different sizes.
      return change(layer.weights, [](float w, const Shape& p) {
        return std::ldexp(w, static_cast<int>(p[0] % 60) - 30);
      });
    default:  // Squares that vanish, or that overflow.
      return change(layer.input, [&](float x, const Shape& /*place*/) {
        return x * (which == 6 ? 1e-28F : 1e30F);
      });
  }
}
constexpr int hard_cases = 8;

TEST_CASE("each channel keeps its precision's bound on data that is hard to round") {
  // The planner takes integers only where they pay on this processor, so not for every case.
  bool has_integers = false;
  bool took_integers = false;
  for (int seed = 0; seed < (is_brief() ? 1 : 2) * hard_cases; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    LayerCase layer = LayerCase::of(false, {1, random.pick({256, 400}), 40}, {192, 1, 1});
    layer.weight_shape[1] = layer.input_shape[1];
    make_hard(seed % hard_cases, layer.fill(Order::ChannelsLast, random));
    const Expected expected = layer.expected();
    const std::vector<double> levels = layer.levels();
    for_each_isa([&](const stemk::Context& context) {
      for (const Precision precision : {Precision::reduced, Precision::int8}) {
        layer.options.precision = precision;
        const stemk::Plan plan = layer.plan(context);
        INFO(plan.algorithm());
        has_integers |= has_int16(context);
        took_integers |= plan.algorithm().contains(" in int");
        // Where all rows are alike, a channel's error is one draw of the noise, and not its RMS.
        const double slack = seed % hard_cases == 1 && precision == Precision::int8 ? 1.5 : 1;
        CHECK(worst_channel_error(run(plan, layer.input), expected, levels) <=
              slack * bound_of(precision));
      }
    });
  }
  if (has_integers) CHECK(took_integers);
}

/// Against each channel's true size, at both integer precisions.
void check_both_bounds(LayerCase layer) {
  const Expected expected = layer.expected();
  for_each_isa([&](const stemk::Context& context) {
    for (const Precision precision : {Precision::reduced, Precision::int8}) {
      layer.options.precision = precision;
      CHECK(worst_channel_error(run(layer.plan(context), layer.input), expected) <=
            bound_of(precision));
    }
  });
}

TEST_CASE("a quiet row keeps its bound beside loud ones, and a silent one stays silent") {
  Random random{1};
  LayerCase layer =
      LayerCase::of(false, {3, 192, 30}, {128, 192, 1}).fill(Order::ChannelsLast, random);
  change(layer.input, [](float x, const Shape& p) {
    return p[0] == 0 ? x : p[0] == 1 ? x * 1e-6F : 0;
  });
  check_both_bounds(layer);
}

TEST_CASE("no sum of integers overflows when a row is a filter, its negative, or all one value") {
  Random random{1};
  LayerCase layer =
      LayerCase::of(false, {1, 512, 96}, {96, 512, 1}).fill(Order::ChannelsLast, random);
  change(layer.weights, [](float w, const Shape& p) {
    return p[0] % 3 == 0 ? w : p[0] % 3 == 1 ? std::copysign(1.0F, w) : 1;
  });
  change(layer.input, [&](float /*x*/, const Shape& p) {
    return layer.weights(p[2], p[1], 0) * (p[2] % 2 == 0 ? 1.0F : -1.0F);
  });
  check_both_bounds(layer);
}

TEST_CASE("gemm at reduced precision is right for any strides, with the same bits on any threads") {
  for (int seed = 0; seed < seeds(6); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index depth = random.between(120, seed % 2 == 0 ? 128 : 300);
    const Tensor a = Tensor::of({1, random.between(300, 330), depth}, any_order(random), random);
    const Tensor b = Tensor::of({1, depth, random.between(300, 330)}, any_order(random), random);
    const Tensor old = Tensor::of({1, a.shape()[1], b.shape()[2]}, any_order(random), random);
    for (int left = seed % 4; left > 0; --left) {
      const Tensor& victim = random.one_in(2) ? a : b;
      at(victim, any_place(victim.shape(), random)) = random.pick({NAN, INFINITY, -INFINITY});
    }
    const stemk::GemmOptions options{2, random.pick({0.0F, 0.5F}), Precision::reduced};
    const Expected expected = reference_gemm(a, b, old, options);
    const auto run_on = [&](int threads) {
      const Tensor c{old.layout(), random};
      const stemk::Context context{isolated({.threads = threads, .force = "cpu"})};
      stemk::copy(context, old, c);
      stemk::gemm(context, a, b, c, options);
      check_result(c, expected, tolerance_of(Precision::reduced));
      return comparable_values(c);
    };
    CHECK(same_bits(run_on(1), run_on(3)));
  }
}

TEST_CASE("gemm at reduced precision takes operands of any size whose products are finite") {
  Random random{1};
  for (const float size : {1.0F, FLT_MAX / 2, 1e-28F, 1e20F}) {
    CAPTURE(size);
    const Tensor a = Tensor::of({1, 320, 128}, Order::Dense, random);
    const Tensor b = Tensor::of({1, 128, 320}, Order::Dense, random);
    const Tensor c{{1, 320, 320}, random};
    change(b, [&](float x, const Shape& /*place*/) { return x * size; });
    change(a, [&](float x, const Shape& /*place*/) { return x * std::max(1 / size, 1e-28F); });
    const stemk::Context context{isolated({.force = "cpu"})};
    stemk::gemm(context, a, b, c, {.precision = Precision::reduced});
    const double error = relative_error(c, reference_gemm(a, b, c, {}));
    CHECK(error < 2e-4);
    const stemk::cpu::Machine machine{isa_of(context), {}, 1, stemk::cpu::this_processor().core};
    const bool integers_pay = stemk::cpu::IntegerProduct::pays(machine, 320, 320, 128);
    if (integers_pay && size == 1) CHECK(error > 1e-5);
  }
}

TEST_CASE("attention at reduced precision is near the reference, and hidden keys change no bit") {
  for (int seed = 0; seed < (is_brief() ? 2 : 4); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index keys = random.between(700, 760);
    const Tensor query = Tensor::of({1, seed == 3 ? keys : 500, 128}, any_order(random), random);
    const Tensor key = Tensor::of({1, keys, 128}, any_order(random), random);
    const Tensor value = Tensor::of({1, keys, 134}, any_order(random), random);
    const Tensor mask = Tensor::of({query.shape()[1], keys}, Order::Dense, random);
    change(mask, [&](float x, const Shape& p) { return p[1] == keys - 1 ? -INFINITY : x; });
    const stemk::AttentionOptions options{.scale = 0.35F,
                                          .mask = seed == 2 ? View<float>{mask} : View<float>{},
                                          .causal = seed % 2 == 1,
                                          .window = seed == 3 ? 600 : 0,
                                          .precision = Precision::reduced};
    const auto run_on = [&](int threads) {
      Tensor output{{1, query.shape()[1], 134}, random};
      stemk::attention(stemk::Context{isolated({.threads = threads})}, query, key, value, output,
                       options);
      return output;
    };
    const Tensor output = run_on(1);
    const double error = relative_error(output, reference_attention(query, key, value, options));
    CHECK(error < 5e-4);
    if (has_int16(stemk::Context{isolated()})) CHECK(error > 1e-5);

    // The last query may see the last key, and then it alone is spoilt.
    key(0, keys - 1, 3) = value(0, keys - 1, 5) = NAN;
    std::vector<float> clean = output.values();
    std::vector<float> spoilt = run_on(3).values();
    CHECK(std::isnan(spoilt.back()) == (seed != 2));
    CHECK(std::isnan(spoilt.front()) == (seed == 0));
    clean.resize(clean.size() - 134);
    spoilt.resize(clean.size());
    CHECK(same_bits(spoilt, clean) == (seed != 0));
  }
}

TEST_CASE("every Float16 widens to its value, and is known to fit") {
  int wrong = 0;
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    const float value = static_cast<float>(stemk::Float16{static_cast<std::uint16_t>(bits)});
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const auto fraction = static_cast<float>(bits & 1023);
    const float size = exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                                      : std::ldexp(fraction + (exponent > 0 ? 1024.0F : 0.0F),
                                                   std::max(exponent, 1) - 25);
    const bool is_right = std::isnan(size)
                              ? std::isnan(value)
                              : std::abs(value) == size && std::signbit(value) == (bits >> 15 == 1);
    const bool is_known =
        exponent == 31 || (stemk::detail::fits_in<stemk::Float16>(value) &&
                           !stemk::detail::fits_in<stemk::Float16>(std::nextafter(value, 1e9F)));
    wrong += is_right && is_known ? 0 : 1;
  }
  CHECK(wrong == 0);
  for (const float beyond : {65536.0F, 0x1p17F, 0x1p32F, 0x1p-25F})
    CHECK_FALSE(stemk::detail::fits_in<stemk::Float16>(beyond));
}

template <class Half>
void check_half_weights(const char* name) {
  constexpr Index inputs = 1000;
  constexpr Index outputs = 1203;
  Random random{1};
  std::vector<Half> halves;
  std::vector<float> floats;
  while (std::ssize(halves) < inputs * outputs) {
    halves.push_back(stemk::detail::truncated<Half>(random.value() * random.pick({1.0F, 1e-6F})));
    floats.push_back(static_cast<float>(halves.back()));
  }
  const Tensor input = Tensor::of({1, inputs}, Order::Dense, random);
  const View<const float> weights = View{floats, {inputs, outputs}}.transposed();
  const Expected expected =
      reference_conv(false, input.reshape({1, inputs, 1}), weights.reshape({outputs, inputs, 1}),
                     {floats, {outputs}}, LayerCase::of(false, {1, 1, 1}, {1, 1, 1}).options);
  for_each_isa([&](const stemk::Context& context) {
    const stemk::Linear plan{context,
                             input.layout(),
                             View{halves, {inputs, outputs}}.transposed(),
                             {halves, {outputs}},
                             {.precision = Precision::exact}};
    const Tensor output{{1, outputs, 1}, random};
    plan.run(input, output.reshape({1, outputs}));
    check_result(output, expected);
    if (isa_of(context).kernels.has(stemk::cpu::Format::Fp16))
      CHECK(plan.algorithm().ends_with(name));
  });
}

TEST_CASE("a layer that is bound by its weights keeps them in 16 bits, and loses nothing") {
  check_half_weights<stemk::Float16>("on fp16 weights");
  check_half_weights<stemk::BFloat16>("on bf16 weights");
}

TEST_CASE("weights of 16 bits are checked as others are, and graphs take them too") {
  const stemk::Context context{isolated()};
  const std::vector<stemk::Float16> halves{{0x3c00}, {0xc000}};  // 1 and -2.
  const auto plan = [&](const auto& make) {
    return failure_of([&] { const stemk::Linear linear{context, {1, 2}, make()}; });
  };
  CHECK(plan([&] { return stemk::WeightView{halves, {2, 2}}; }).contains("at least 4 elements"));
  CHECK(plan([] { return View<const stemk::Float16>{nullptr, {2, 2}}; }).contains("null pointer"));
  if constexpr (sizeof(void*) >= 8) {
    CHECK(
        plan([&] { return View{halves.data(), {Index{1} << 33, 2}, {0, 1}}; }).contains("at most"));
  }

  stemk::Graph graph;
  graph.output(graph.linear(graph.input({1, 2}), {halves, {1, 2}}, {halves.data() + 1, {1}}));
  const float x[] = {3, 5};
  float y[1];
  stemk::Network{context, graph}.run({{x, {1, 2}}}, {{y, {1, 1}}});
  CHECK(y[0] == -9);
}

}
}
