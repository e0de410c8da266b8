// Overlap-save, which the cpu provider uses for long kernels with few channels.
#include <cfloat>
#include <cmath>
#include <stemk/kernels/cpu/conv/planner.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>

#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::detail::ceil_div;
using stemk::detail::to_size;

constexpr double contract = 5e-6;

bool is_overlap_save(const stemk::Plan& plan) {
  return plan.algorithm().starts_with("overlap-save");
}

stemk::Plan plan_of(const LayerCase& layer, const stemk::Context& context) {
  stemk::Plan plan = layer.plan(context);
  INFO(plan.algorithm(), ", ", layer.description());
  CHECK(is_overlap_save(plan));
  return plan;
}

LayerCase fir(Index taps, Index outputs, Random& random) {
  return LayerCase::of(false, {1, 1, outputs + taps - 1}, {1, 1, taps}).fill(Order::Dense, random);
}

LayerCase any_layer(Random& random) {
  const bool transposed = random.one_in(3);
  const Index stride = random.pick({1, 1, 2, 3, 4});
  const Index taps = stride * random.between(150, 300) + random.between(0, 3);
  const Index dilation = random.pick({1, 1, 1, 2});
  const Index groups = random.pick({1, 1, 2, 3});
  const Index in = random.between(1, 2);
  const Index out = random.between(1, 2);
  const Index length = random.between(700, 1500) * (transposed ? 1 : stride) + taps * dilation;
  LayerCase layer =
      LayerCase::of(transposed, {random.between(1, groups > 1 ? 1 : 2), groups * in, length},
                    transposed ? Shape{groups * in, out, taps} : Shape{groups * out, in, taps},
                    stride, random.pick<Index>({0, 5, taps - 1}), dilation, groups);
  // A batch that is innermost in memory would keep the layer from overlap-save.
  layer.fill(random.pick({Order::Dense, Order::ChannelsLast}), random);
  if (random.one_in(2)) layer.bias = Tensor::of({groups * out}, Order::Dense, random);
  return layer;
}

/// The definition of a 1-D layer, at every `interval`th position. `reference_conv` is too slow.
Expected sums_of(const LayerCase& layer, Index interval = 1) {
  const stemk::ConvTransposeOptions& o = layer.options;
  const Index taps = layer.weight_shape[2];
  const Index length = layer.input_shape[2];
  const Index stride = o.stride[0];
  const Index dilation = o.dilation[0];
  const Index pad = o.padding[0];
  const Index span = (taps - 1) * dilation + 1;
  const Index outputs = layer.transposed ? (length - 1) * stride + span - 2 * pad
                                         : (length + 2 * pad - span) / stride + 1;
  const Index ins = layer.input_shape[1] / o.groups;
  const Index outs = layer.out_channels() / o.groups;
  const std::vector<float> input = layer.input.values();
  const std::vector<float> weights = layer.weights.values();
  // A transposed layer is a plain one on an input with zeros between its values.
  const Index gap = layer.transposed ? stride : 1;
  std::vector<double> line(to_size(length * gap + 2 * span + 2 * pad));
  Expected sums{{layer.input_shape[0], layer.out_channels(), ceil_div(outputs, interval)}};
  for_each_place({sums.shape[0], sums.shape[1], ins}, [&](const Shape& p) {
    const Index in = p[1] / outs * ins + p[2];
    const float* x = &input[to_size((p[0] * layer.input_shape[1] + in) * length)];
    const float* w =
        &weights[to_size((layer.transposed ? in * outs + p[1] % outs : p[1] * ins + p[2]) * taps)];
    for (Index i = 0; i < length; ++i) line[to_size(span + pad + i * gap)] = x[i];
    const Index step = layer.transposed ? -dilation : dilation;
    for (Index i = 0; i < sums.shape[2]; ++i) {
      const double* from = &line[to_size(
          span + (layer.transposed ? i * interval + 2 * pad : i * interval * stride))];
      double sum = p[2] == 0 && !layer.bias.absent() ? layer.bias(p[1]) : 0;
      for (Index tap = 0; tap < taps; ++tap) sum += w[tap] * from[tap * step];
      sums.add({p[0], p[1], i}, sum);
    }
  });
  return sums;
}

Tensor sampled(const Tensor& result, Index interval) {
  Random random{0};
  Shape shape = result.shape();
  shape[2] = ceil_div(shape[2], interval);
  Tensor samples{Layout(shape), random};
  for_each_place(shape,
                 [&](const Shape& p) { at(samples, p) = result(p[0], p[1], p[2] * interval); });
  return samples;
}

template <class Function>
void assign(const Tensor& line, const Function& value_at) {
  for (Index i = 0; i < line.shape()[2]; ++i)
    line(0, 0, i) = static_cast<float>(value_at(static_cast<double>(i)));
}

TEST_CASE("overlap-save serves strides, transposed layers, dilation, groups and fused steps") {
  int served = 0;
  int planned = 0;
  for (int seed = 0; seed < 32; ++seed) {
    Random random{seed};
    LayerCase layer = any_layer(random);
    const Expected sums = sums_of(layer);
    const bool fused = random.one_in(2);
    if (fused) layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
    const Tensor addend = fused ? Tensor::of(sums.shape, any_order(random), random) : Tensor{};
    const Expected expected = reference_fused(sums, {addend, layer.options.activation});
    INFO("seed ", seed, ": ", layer.description());
    const Tensor input = Tensor::of(layer.input_shape, Order::Scrambled, random);
    for_each_place(input.shape(), [&](const Shape& p) { at(input, p) = at(layer.input, p); });
    for_each_isa([&](const stemk::Context& context) {
      const stemk::Plan plan = layer.plan(context);
      ++planned;
      served += is_overlap_save(plan) ? 1 : 0;
      const Tensor output{plan.output_layout(), random};
      plan.run(layer.input, output, {addend});
      check_result(output, expected);
      const Tensor scrambled{make_layout(expected.shape, Order::Scrambled, random), random};
      plan.run(input, scrambled, {addend});
      check_result(scrambled, expected);
    });
  }
  CHECK(served >= planned * 3 / 4);
}

TEST_CASE("overlap-save serves the lines of an image") {
  Random random{1};
  LayerCase layer = LayerCase::of(false, {1, 1, 3, 700}, {1, 1, 1, 256}).fill(Order::Dense, random);
  const Expected expected = layer.expected();
  for_each_isa([&](const stemk::Context& context) {
    check_result(run(plan_of(layer, context), layer.input), expected);
  });
}

TEST_CASE("overlap-save keeps the contract on tones, offsets, positive weights and decays" *
          doctest::skip(is_brief())) {
  for (const Index taps : {200, 4096, 100001}) {
    Random random{1};
    const auto length = static_cast<double>(taps);
    const std::array<std::function<double(double)>, 4> filters{
        [&](double) { return 1 / length; }, [&](double) { return 1 + random.value(); },
        [&](double t) { return random.value() * std::exp(-12 * t / length); },
        [&](double t) {
          return std::sin(0.3 * (t - length / 2 + 0.25)) / (t - length / 2 + 0.25);
        }};
    const std::array<std::function<double(double)>, 4> signals{
        [&](double) { return 0.7; }, [&](double) { return 100 + random.value(); },
        [&](double t) { return std::sin(0.0576 * t); },
        [&](double t) { return std::sin(2.1 * t); }};
    const Index outputs = taps > 10000 ? 20000 : 6 * taps;
    const Index interval = outputs / 100 | 1;
    const LayerCase layer = fir(taps, outputs, random);
    for (std::size_t filter = 0; filter < filters.size(); ++filter) {
      assign(layer.weights, filters[filter]);
      std::vector<stemk::Plan> plans;
      for_each_isa(
          [&](const stemk::Context& context) { plans.push_back(plan_of(layer, context)); });
      for (std::size_t signal = 0; signal < signals.size(); ++signal) {
        assign(layer.input, signals[signal]);
        const Expected expected = sums_of(layer, interval);
        const std::vector<double> levels = layer.levels();
        for (const stemk::Plan& plan : plans) {
          INFO(taps, " taps, filter ", filter, ", signal ", signal, ", ", plan.algorithm());
          CHECK(worst_channel_error(sampled(run(plan, layer.input), interval), expected, levels) <
                contract);
        }
      }
    }
  }
}

TEST_CASE("overlap-save is not used at exact precision, or with few taps or outputs") {
  Random random{1};
  LayerCase exact = fir(1024, 20000, random);
  exact.options.precision = stemk::Precision::exact;
  const LayerCase brief = fir(63, 20000, random);
  const LayerCase few = fir(64, 1, random);
  for_each_isa([&](const stemk::Context& context) {
    CHECK(!is_overlap_save(exact.plan(context)));
    CHECK(!is_overlap_save(brief.plan(context)));
    CHECK(!is_overlap_save(few.plan(context)));
  });
}

TEST_CASE("overlap-save takes any length up to the planned one") {
  Random random{1};
  const LayerCase planned = fir(1000, 100000, random);
  for_each_isa([&](const stemk::Context& context) {
    const stemk::Plan plan = plan_of(planned, context);
    for (const Index outputs : {1, 40, 700, 9000}) {
      LayerCase layer = fir(1000, outputs, random);
      layer.weights = planned.weights;
      check_result(run(plan, layer.input), sums_of(layer));
    }
  });
}

TEST_CASE("overlap-save gives the same bits on any number of threads") {
  Random random{1};
  const LayerCase layer =
      LayerCase::of(false, {1, 2, 60000}, {2, 1, 300}, 1, 150, 1, 2).fill(Order::Dense, random);
  layer.input(0, 1, 31000) = FLT_MAX;
  for_each_isa([&](const stemk::Context& context) {
    const auto on = [&](int threads) {
      const stemk::Context own{
          isolated({.threads = threads, .force_cpu = true, .max_isa = std::string(context.isa())})};
      return run(plan_of(layer, own), layer.input).values();
    };
    const std::vector<float> alone = on(1);
    CHECK(same_bits(on(2), alone));
    CHECK(same_bits(on(7), alone));
  });
}

// No public call asks for a region.
TEST_CASE("overlap-save gives the same bits in any region of the output") {
  namespace cpu = stemk::cpu;
  const std::vector<cpu::Isa> isas = stemk::detail::Engine::isas();
  for (int seed = 0; seed < 24; ++seed) {
    Random random{seed};
    const LayerCase layer = any_layer(random);
    const stemk::LayerWeights weights{layer.weights, layer.bias, {}};
    const cpu::Geometry geometry{stemk::detail::validate_layer(
        layer.transposed ? stemk::Operation::ConvTranspose : stemk::Operation::Conv,
        layer.input.layout(), weights, layer.options)};
    const cpu::Machine machine{isas[to_size(seed) % isas.size()], {}};
    const std::vector<cpu::Candidate> all = cpu::candidates(geometry, {geometry, weights}, machine);
    const auto found = std::find_if(all.begin(), all.end(), [](const cpu::Candidate& c) {
      return c.family == cpu::Candidate::Family::OverlapSave;
    });
    REQUIRE(found != all.end());
    const auto kernel = cpu::build(*found, geometry, weights, machine);
    const Tensor whole{geometry.problem.output, random};
    const Tensor part{geometry.problem.output, random};
    const Tensor scratch{{kernel->scratch_size()}, random};
    stemk::detail::ThreadPool pool{1, {}};
    const View<const float> input = layer.input;
    kernel->run({input, whole}, scratch.data(), pool);

    cpu::Bounds region{any_place(whole.shape(), random), whole.shape()};
    region.end[2] = random.between(region.begin[2] + 1, region.end[2]);
    const stemk::LayerCall call{input, part};
    cpu::Binding binding;
    binding.bind(kernel->plan(), call);
    binding.narrow(region);
    cpu::run_bound(binding, call.data(), scratch.data(), pool);
    Index wrong = 0;
    for_each_place(part.shape(), [&](const Shape& p) {
      const bool inside = p[0] >= region.begin[0] && p[1] >= region.begin[1] &&
                          p[2] >= region.begin[2] && p[2] < region.end[2];
      wrong += (inside ? at(part, p) == at(whole, p) : std::isnan(at(part, p))) ? 0 : 1;
    });
    INFO("seed ", seed, ": ", layer.description());
    CHECK(wrong == 0);
  }
}

TEST_CASE("overlap-save gives a NaN or infinity to exactly the outputs that depend on it") {
  int served = 0;
  for (int seed = 0; seed < 12; ++seed) {
    Random random{seed};
    const LayerCase layer = any_layer(random);
    layer.spoil(random);
    const Expected expected = sums_of(layer);
    INFO("seed ", seed, ": ", layer.description());
    for_each_isa([&](const stemk::Context& context) {
      const stemk::Plan plan = layer.plan(context);
      served += is_overlap_save(plan) ? 1 : 0;
      check_result(run(plan, layer.input), expected);
    });
  }
  CHECK(served >= 9);
}

TEST_CASE("overlap-save overflows nowhere that plain sums do not") {
  Random random{1};
  const LayerCase layer = fir(512, 5000, random);
  assign(layer.input, [&](double t) { return t < 2000 ? 1e38 * random.value() : 1e33; });
  assign(layer.weights, [&](double) { return random.value() / 512; });
  const Expected expected = sums_of(layer);
  for_each_isa([&](const stemk::Context& context) {
    check_result(run(plan_of(layer, context), layer.input), expected);
  });
}

TEST_CASE("the scratch of overlap-save does not grow with the signal") {
  Random random{1};
  const Tensor weights = Tensor::of({1, 1, 4096}, Order::Dense, random);
  for_each_isa([&](const stemk::Context& context) {
    for (const Index length : {1 << 20, 1 << 28}) {
      const stemk::Conv plan{context, {1, 1, length}, weights};
      CHECK(is_overlap_save(plan));
      CHECK(plan.workspace_size() < 100 * 4096);
    }
  });
}

TEST_CASE("a stream uses overlap-save, with blocks of any size") {
  for (const bool transposed : {false, true}) {
    Random random{1};
    const LayerCase layer =
        LayerCase::of(transposed, {1, 1, 7000}, {1, 1, 3001}, transposed ? 2 : 1, 1000)
            .fill(Order::Dense, random);
    const Expected expected = sums_of(layer);
    for_each_isa([&](const stemk::Context& context) {
      const Layout block{1, 1, 512};
      stemk::Stream stream = transposed
                                 ? stemk::Stream{stemk::ConvTransposeStream{
                                       context, block, layer.weights, {}, layer.options}}
                                 : stemk::Stream{stemk::ConvStream{
                                       context, block, layer.weights, {}, layer.conv_options()}};
      CHECK(is_overlap_save(stream.plan()));
      const Tensor output{Layout(expected.shape), random};
      Index given = 0;
      for (Index first = 0, frames = 0; first < 7000; first += frames) {
        frames = std::min<Index>(random.pick({1, 30, 512, 512, 900}), 7000 - first);
        const Index count = stream.output_frames(frames);
        stream.run(layer.input.slice(2, first, first + frames),
                   output.slice(2, given, given + count));
        given += count;
      }
      stream.flush(output.slice(2, given, expected.shape[2]));
      check_result(output, expected);
    });
  }
}

}
}
