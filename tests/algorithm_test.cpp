// Reaches below the API, to run every algorithm and not only the planner's choice. The caches are
// made tiny, so that small layers cross every threshold of the blocking.
#include <cfloat>
#include <cmath>
#include <set>
#include <stemk/backends/cpu.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>

#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

namespace cpu = stemk::cpu;

std::vector<cpu::Isa> isas() { return stemk::detail::Engine::isas(); }

bool is_fast(const cpu::Candidate& candidate) {
  return candidate.family == cpu::Candidate::Family::Fast;
}

double tolerance_on(const std::string& algorithm) {
  return tolerance_of(algorithm.ends_with("int8")    ? stemk::Precision::int8
                      : algorithm.ends_with("int16") ? stemk::Precision::reduced
                                                     : stemk::Precision::fp32);
}

std::string name_of(const cpu::Scheme& scheme) {
  return stemk::detail::concat(scheme.is_fourier() ? "fft F(" : "winograd F(", scheme.outputs, ",",
                               scheme.taps, ")");
}

// Orders for a job's workers. In turn, the first to run does all the work, from its own share on.
void first_to_last(int count, const std::function<void(int)>& task) {
  for (int worker = 0; worker < count; ++worker) task(worker);
}

void last_to_first(int count, const std::function<void(int)>& task) {
  while (count-- > 0) task(count);
}

/// None begins until all are ready, or the first would finish a small layer alone.
void all_at_once(int count, const std::function<void(int)>& task) {
  std::atomic<int> ready{0};
  const auto work = [&](int worker) {
    for (++ready; ready < count;) std::this_thread::yield();
    task(worker);
  };
  std::vector<std::thread> threads;
  for (int worker = 1; worker < count; ++worker) threads.emplace_back(work, worker);
  work(0);
  for (std::thread& thread : threads) thread.join();
}

struct Trial {
  const LayerCase& layer;
  stemk::LayerWeights weights{layer.weights, layer.bias, layer.options.scale};
  stemk::LayerProblem problem = stemk::detail::validate_layer(
      layer.transposed ? stemk::Operation::ConvTranspose : stemk::Operation::Conv,
      layer.input.layout(), weights, layer.options);
  cpu::Geometry geometry{problem};

  [[nodiscard]] std::vector<cpu::Candidate> candidates(const cpu::Machine& machine) const {
    return cpu::candidates(geometry, {geometry, weights}, machine);
  }

  /// Runs `candidate` as if it were long enough to need all of the machine's threads. Returns the
  /// algorithm's name, or nothing if it declines.
  std::string run(cpu::Candidate candidate, const cpu::Machine& machine,
                  const stemk::LayerCall& call, const stemk::ParallelFor& order = {}) const {
    candidate.cycles = 1e12;
    const auto kernel = cpu::build(candidate, geometry, weights, machine);
    if (!kernel) return {};
    Random random{0};
    const Tensor scratch{{stemk::detail::round_up(kernel->scratch_size(), 16)}, random};
    stemk::detail::ThreadPool pool{machine.threads, order};
    kernel->run(call, scratch.data(), pool);
    return kernel->algorithm();
  }

  /// Checks each algorithm that the planner could choose.
  void check_each(const cpu::Isa& isa, const Expected& expected) const {
    for_each_result(isa, [&](const Tensor& output, const std::string& algorithm) {
      check_result(output, expected, tolerance_on(algorithm));
    });
  }

  /// Calls `check(output, name)` after each of those.
  void for_each_result(const cpu::Isa& isa,
                       const std::function<void(const Tensor&, const std::string&)>& check) const {
    Random random{0};
    for (const cpu::Candidate& candidate : candidates({isa, {}})) {
      const Tensor output{problem.output, random};
      const std::string name = run(candidate, {isa, {}}, {layer.input, output});
      INFO(name, " on ", std::string(isa.name), ", ", layer.description());
      check(output, name);
    }
  }
};

/// Runs a layer's algorithms, or a sample of the many fast ones, and adds their names to
/// `seen`.
void check_algorithms(LayerCase layer, bool fused, const stemk::ParallelFor& order, Random& random,
                      std::set<std::string>& seen) {
  layer.options.precision = stemk::Precision::int8;  // It allows every algorithm.
  if (random.one_in(4)) truncate_to<stemk::Float16>(layer.weights);
  if (random.one_in(5)) truncate_to<stemk::BFloat16>(layer.weights);
  const Expected sums = layer.expected();
  if (fused) layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
  const Trial trial{layer};
  const Tensor addend = Tensor::of(sums.shape, any_order(random), random);
  const View<const float> addend_view = fused ? addend : Tensor{};
  const Expected expected = reference_fused(sums, {addend_view, layer.options.activation});
  const Layout layout = random.one_in(3) ? make_layout(expected.shape, any_order(random), random)
                                         : trial.problem.output;
  INFO(layer.description());

  for (const cpu::Isa& isa : isas()) {
    const cpu::Caches caches{random.pick({1 << 10, 1 << 13, 1 << 17}),
                             random.pick({1 << 10, 1 << 22})};
    const std::vector<cpu::Candidate> all = trial.candidates({isa, caches});
    for (cpu::Candidate candidate : all) {
      const cpu::Scheme& along_x = candidate.schemes[cpu::x_axis];
      const bool is_new = along_x.transforms() && !candidate.schemes[cpu::y_axis].transforms() &&
                          !seen.contains(name_of(along_x));
      if (is_fast(candidate) && !is_new && random.between(1, std::ssize(all)) > 4) continue;
      if (random.one_in(3)) candidate.sum_block = random.pick({4, 32});
      const auto run_on = [&](int threads) {
        const Tensor output{layout, random};
        const std::string name =
            trial.run(candidate, {isa, caches, threads},
                      {layer.input, output, fused ? &addend_view : nullptr}, order);
        INFO(name, " on ", std::string(isa.name), " with ", threads, " threads");
        if (!name.empty()) check_result(output, expected, tolerance_on(name));
        seen.insert(name);
        return comparable_values(output);
      };
      CHECK(same_bits(run_on(1), run_on(random.pick({2, 3, 7}))));
    }
  }
}

void check_all_were_seen(const std::set<std::string>& seen) {
  if (is_brief()) return;
  std::vector<std::string> names{"direct along positions", "direct along channels",
                                 "depthwise along channels", "depthwise along positions"};
  for (const cpu::Format format :
       {cpu::Format::Fp16, cpu::Format::Bf16, cpu::Format::Int16, cpu::Format::Int8}) {
    if (isas().back().kernels.has(format))
      names.push_back(std::string("direct along channels") + describe(format));
  }
  for (const cpu::Scheme& scheme : cpu::schemes_for({{.kernel = 5}})) {
    if (scheme.transforms() && !scheme.is_fourier()) names.push_back(name_of(scheme));
  }
  for (const std::string& name : names) CHECK_MESSAGE(seen.contains(name), name);
  CHECK(std::any_of(seen.begin(), seen.end(),
                    [](const std::string& name) { return name.contains(") F("); }));
}

TEST_CASE("every algorithm matches the reference, with the same bits on any number of threads") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(350); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const LayerCase layer = LayerCase::random(random);
    check_algorithms(layer, random.one_in(3), seed % 2 == 0 ? first_to_last : last_to_first, random,
                     seen);
  }
  check_all_were_seen(seen);
}

TEST_CASE("every algorithm is right on wide layers, on several threads at once") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(60); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const LayerCase layer = LayerCase::wide(random);
    check_algorithms(layer, random.one_in(3), all_at_once, random, seen);
  }
  check_all_were_seen(seen);
}

TEST_CASE("every algorithm is right on images with long lines and few input channels") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(24); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = seed % 3 == 0;
    const Index groups = seed % 6 == 5 ? 2 : 1;
    const Index in = seed % 3 == 2 ? 1 : random.between(1, 6);
    const Index out = groups * random.pick({8, 20, 70});
    LayerCase layer = LayerCase::of(transposed, {2, groups * in, 4, random.between(130, 150)},
                                    transposed ? Shape{in, out, 3, 3} : Shape{out, in, 3, 3},
                                    random.between(1, 2), random.between(0, 1), 1, groups);
    layer.fill(any_order(random), random);
    check_algorithms(layer, seed % 2 == 0, first_to_last, random, seen);
  }
}

TEST_CASE("every algorithm is right on first layers, last layers, and one or two positions") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(45); ++seed) {
    Random random{seed};
    CAPTURE(seed);
    const Index few = random.between(1, 4);
    const Index taps = random.between(2, 5);
    const Index stride = random.between(1, 3);
    const Index deep = random.between(193, 300);
    LayerCase layer = seed % 3 == 0   ? LayerCase::of(false, {1, few, 7, random.between(9, 70)},
                                                      {8 * few, few, 2, taps}, stride, few % 2)
                      : seed % 3 == 1 ? LayerCase::of(false, {1, deep, random.between(60, 200)},
                                                      {few, deep, stride})
                                      : LayerCase::of(false, {1, 20, 1 + few % 2}, {deep, 20, 1});
    layer.fill(seed % 3 == 2 ? Order::ChannelsLast : Order::Dense, random);
    check_algorithms(layer, seed % 2 == 0, first_to_last, random, seen);
  }
  CHECK(seen.contains("direct along positions"));
}

TEST_CASE("every algorithm is right where most taps meet padding") {
  std::set<std::string> seen;
  int skipping = 0;
  for (int seed = 0; seed < seeds(48); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = seed % 4 == 3;
    const Index groups = random.pick({1, 1, 2});
    const Index in = random.pick({32, 45, 130});
    const Index out = random.pick({2, 16, 40});
    const Index dilation = random.pick({1, 3, 5});
    const Shape input{random.between(1, 2), groups * in, dilation + random.between(1, 2),
                      dilation + random.between(1, 5)};
    const Shape weights =
        transposed ? Shape{groups * in, out, 3, 3} : Shape{groups * out, in, 3, 3};
    LayerCase layer = LayerCase::of(transposed, input, weights, random.pick({1, 1, 2}), dilation,
                                    dilation, groups);
    layer.fill(any_order(random), random);
    skipping += cpu::skips_padding(Trial{layer}.geometry) ? 1 : 0;
    if (seed % 5 == 4) layer.spoil(random);
    check_algorithms(layer, seed % 5 < 2, last_to_first, random, seen);
  }
  CHECK(2 * skipping > seeds(48));
}

TEST_CASE("every algorithm is right on layers with up to three filters over whole vectors") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(32); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index groups = random.between(1, 2);
    const Index in = random.pick({16, 32, 208});
    LayerCase layer =
        LayerCase::of(false, {1, groups * in, random.between(1, 3), random.between(80, 100)},
                      {groups * (1 + seed % 3), in, 1, random.between(4, 7)}, random.between(1, 2),
                      0, random.between(1, 2), groups);
    layer.fill(seed % 4 == 3 ? any_order(random) : Order::ChannelsLast, random);
    if (seed % 5 == 4) layer.spoil(random);
    check_algorithms(layer, seed % 5 < 2, first_to_last, random, seen);
  }
  CHECK(seen.contains("direct along channels by dot products"));
}

TEST_CASE("every algorithm is right on one position of whole vectors, with any few filters") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(48); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index groups = random.between(1, 2);
    const Index in = random.pick({16, 48, 1040});
    const Index taps = random.pick({1, 1, 3});
    LayerCase layer = LayerCase::of(false, {1, groups * in, taps},
                                    {groups * random.between(1, 40), in, taps}, 1, 0, 1, groups);
    layer.fill(seed % 4 == 3 ? any_order(random) : Order::ChannelsLast, random);
    if (seed % 5 == 4) layer.spoil(random);
    check_algorithms(layer, seed % 5 < 2, first_to_last, random, seen);
  }
  CHECK(seen.contains("direct along channels by dot products"));
}

TEST_CASE("with every algorithm, a NaN or infinity reaches exactly the outputs that depend on it") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(200); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const LayerCase layer = seed % 8 == 0 ? LayerCase::wide(random) : LayerCase::random(random);
    layer.spoil(random);
    check_algorithms(layer, false, last_to_first, random, seen);
  }
  check_all_were_seen(seen);
}

TEST_CASE("depthwise layers are right with each size of square kernel") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(150); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index side = random.pick({3, 3, 4, 5, 7});
    const Index stride = random.between(1, 2);
    const Index dilation = stride == 1 ? random.pick({1, 1, 2, 5}) : 1;
    const Index pad = random.between(0, side * dilation);
    const Index channels = random.pick({2, 8, 19, 32, 70});
    const Index least = std::max<Index>(1, (side - 1) * dilation + 1 - 2 * pad);
    const Shape input{random.between(1, 2), channels, least + random.between(0, 12),
                      least + random.between(0, channels < 10 ? 70 : 12)};
    LayerCase layer =
        LayerCase::of(false, input, {channels, 1, side, side}, stride, pad, dilation, channels);
    if (seed % 3 > 0)
      layer.options.dilation = seed % 3 == 1 ? Shape{dilation, 1} : Shape{1, dilation};
    layer.fill(any_order(random), random);
    if (seed % 2 == 0) layer.spoil(random);
    check_algorithms(layer, seed % 4 == 1, last_to_first, random, seen);
  }
  CHECK(seen.contains("depthwise along channels"));
  CHECK(seen.contains("depthwise along positions"));
}

TEST_CASE("depthwise layers are right with positions that lie a power of two apart") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(24); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index channels = random.pick({128, 256, 1024});
    const Index stride = random.between(1, 2);
    const Index dilation = stride == 1 ? random.between(1, 2) : 1;
    const Index length = random.between(5, 19);
    const bool is_image = seed % 2 == 0;
    LayerCase layer = LayerCase::of(
        false, is_image ? Shape{1, channels, 5, length} : Shape{2, channels, length},
        is_image ? Shape{channels, 1, 3, 3} : Shape{channels, 1, random.between(2, 5)}, stride,
        random.between(2, 3), dilation, channels);
    layer.fill(Order::ChannelsLast, random);
    if (seed % 3 == 0) layer.spoil(random);
    check_algorithms(layer, seed % 4 == 1, last_to_first, random, seen);
  }
  CHECK(seen.contains("depthwise along channels"));
}

TEST_CASE("depthwise layers are right on lines of any length, however much of them is padding") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(120); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = random.one_in(5);
    const Index kernel = random.pick({1, 3, 4, 7, 31});
    const Index stride = random.pick({1, 1, 1, 2, 4});
    const Index dilation = stride == 1 ? random.pick({1, 1, 3, 20}) : 1;
    const Index span = (kernel - 1) * dilation + 1;
    const Index pad = random.between(0, transposed ? (span - 1) / 2 : span + 20);
    const Index channels = random.pick({2, 5});
    const Index length =
        std::max<Index>(1, span - 2 * pad) + random.between(0, random.pick({20, 100, 700}));
    LayerCase layer = LayerCase::of(transposed, {random.pick({1, 2, 5}), channels, length},
                                    {channels, 1, kernel}, stride, pad, dilation, channels);
    layer.fill(any_order(random), random);
    if (seed % 3 == 0) layer.spoil(random);
    check_algorithms(layer, seed % 4 == 1, last_to_first, random, seen);
  }
  CHECK(seen.contains("depthwise along positions"));
}

TEST_CASE("every algorithm is right on inputs that are no longer than their stride or kernel") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(300); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = random.one_in(4);
    const Index kernel = random.between(1, 5);
    const Index stride = random.between(1, 5);
    const Index dilation = random.pick({1, 1, 2});
    const Index span = (kernel - 1) * dilation + 1;
    const Index pad =
        transposed ? random.between(0, (span - 1) / 2) : span / 2 + random.between(0, 2);
    const Index groups = random.pick({1, 17, 17});
    const Index channels = groups == 1 ? 3 : 1;
    Shape input{1, groups * channels};
    Shape weights{groups * channels, channels};
    for (Index rank = random.between(1, 2); rank > 0; --rank) {
      input.push_back(random.between(1, 5));
      weights.push_back(kernel);
    }
    LayerCase layer = LayerCase::of(transposed, input, weights, stride, pad, dilation, groups);
    check_algorithms(layer.fill(any_order(random), random), false, first_to_last, random, seen);
  }
  CHECK(seen.contains("depthwise along channels"));
  CHECK(seen.contains("depthwise along positions"));
}

TEST_CASE("long kernels are right with each size of Fourier transform") {
  std::set<std::string> seen;
  for (int seed = 0; seed < seeds(40); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = random.one_in(3);
    const Index stride = random.pick({1, 1, 2, 3});
    const Index taps = random.between(4, 40) * stride;
    const Index dilation = stride == 1 && !transposed ? random.between(1, 3) : 1;
    const Index groups = random.pick({1, 1, 2});
    const Index in = random.pick({3, 16, 40});
    const Index out = random.between(1, 20);
    LayerCase layer = LayerCase::of(
        transposed, {1, in * groups, transposed ? 40 : taps * dilation + random.between(0, 90)},
        transposed ? Shape{in * groups, out, taps} : Shape{out * groups, in, taps}, stride,
        random.between(0, taps / 2), dilation, groups);
    layer.fill(any_order(random), random);
    if (seed % 2 == 0) layer.spoil(random);
    check_algorithms(layer, false, last_to_first, random, seen);
  }
  CHECK(seen.contains("fft F(10,7)") + seen.contains("fft F(9,8)") > 0);
  CHECK(std::count_if(seen.begin(), seen.end(), [](const auto& s) { return s[0] == 'f'; }) > 10);
}

TEST_CASE("a bound layer computes any region of its output, from the input that it names") {
  for (int seed = 0; seed < seeds(250); ++seed) {
    Random random{seed};
    LayerCase layer = seed % 8 == 0 ? LayerCase::wide(random) : LayerCase::random(random);
    if (random.one_in(2))
      layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
    const Trial trial{layer};
    const Layout& layout = trial.problem.output;
    const cpu::Machine machine{isas().back(), {random.pick({1 << 10, 1 << 17})}};
    const std::vector<cpu::Candidate> all = trial.candidates(machine);
    if (all.empty() || layout.elements() == 0) continue;
    const auto kernel =
        cpu::build(all[stemk::detail::to_size(random.between(0, std::ssize(all) - 1))],
                   trial.geometry, trial.weights, machine);
    if (!kernel) continue;
    INFO("seed ", seed, ": ", kernel->algorithm(), ", ", layer.description());

    const Tensor residual = Tensor::of(layout.shape(), Order::Dense, random);
    const View<const float> residual_view = residual;
    const View<const float> input = layer.input;
    const Tensor whole{layout, random};
    const Tensor part{layout, random};
    const Tensor scratch{{stemk::detail::round_up(kernel->scratch_size(), 16)}, random};
    stemk::detail::ThreadPool pool{1, {}};
    stemk::LayerCall call{input, whole, nullptr, random.one_in(2) ? &residual_view : nullptr};
    kernel->run(call, scratch.data(), pool);

    cpu::Bounds region{any_place(layout.shape(), random), layout.shape()};
    for (int axis = 0; axis < layout.rank(); ++axis)
      region.end[axis] = random.between(region.begin[axis] + 1, region.end[axis]);
    cpu::Binding binding;
    binding.bind(kernel->plan(), call);
    binding.narrow(region);
    const auto contains = [](const cpu::Bounds& bounds, const Shape& place) {
      bool inside = true;
      for (int axis = 0; axis < place.rank(); ++axis)
        inside = inside && place[axis] >= bounds.begin[axis] && place[axis] < bounds.end[axis];
      return inside;
    };
    for_each_place(input.shape(), [&](const Shape& place) {
      if (!contains(binding.reach(), place)) at(layer.input, place) = 1e9F;
    });
    stemk::LayerData data = call.data();
    data.output = part.data();
    cpu::run_bound(binding, data, scratch.data(), pool);
    Index wrong = 0;
    for_each_place(layout.shape(), [&](const Shape& place) {
      const float value = at(part, place);
      wrong += (contains(region, place) ? value == at(whole, place) : std::isnan(value)) ? 0 : 1;
    });
    CHECK(wrong == 0);
  }
}

TEST_CASE("no algorithm overflows where plain sums do not") {
  Random random{1};
  for (LayerCase layer : {LayerCase::of(false, {1, 16, 9, 9}, {5, 16, 3, 3}, 1, 1),
                          LayerCase::of(false, {1, 16, 50}, {5, 16, 7}, 2, 3),
                          LayerCase::of(false, {1, 64, 20}, {5, 64, 1}),
                          LayerCase::of(true, {1, 16, 20}, {16, 5, 8}, 2)}) {
    for (const bool huge_input : {true, false}) {
      layer.fill(Order::Dense, random).options.precision = stemk::Precision::int8;
      const Tensor& huge = huge_input ? layer.input : layer.weights;
      const Tensor& small = huge_input ? layer.weights : layer.input;
      for_each_place(huge.shape(), [&](const Shape& place) { at(huge, place) *= FLT_MAX; });
      for_each_place(small.shape(), [&](const Shape& place) { at(small, place) /= 128; });
      huge.data()[0] = FLT_MAX;
      const Trial trial{layer};
      const Expected expected = layer.expected();
      for (const cpu::Isa& isa : isas()) trial.check_each(isa, expected);
    }
  }
}

TEST_CASE("each task is done once, and each worker is hired once, whatever the size of the job") {
  constexpr int size = 40;
  stemk::detail::ThreadPool pool{size, {}};
  Random random{1};
  for (int round = 0; round < 300; ++round) {
    const auto threads = static_cast<int>(random.between(1, size));
    std::vector<std::atomic<int>> done(static_cast<std::size_t>(random.between(1, 200)));
    std::vector<std::atomic<int>> hired(static_cast<std::size_t>(threads));
    cpu::share_among(pool, threads, std::ssize(done), {}, [&](int worker, float* /*scratch*/) {
      ++hired.at(static_cast<std::size_t>(worker));
      return [&](Index begin, Index end) {
        std::for_each(done.data() + begin, done.data() + end, [](auto& count) { ++count; });
        std::this_thread::yield();
      };
    });
    REQUIRE(std::count(done.begin(), done.end(), 1) == std::ssize(done));
    REQUIRE(std::all_of(hired.begin(), hired.end(), [](const auto& count) { return count <= 1; }));
  }
}

TEST_CASE("a worker that gets no scratch leaves its share to the others") {
  stemk::detail::ThreadPool pool{3, last_to_first};
  float own = 0;
  Index done = 0;
  cpu::share_among(pool, 3, 100, {&own, stemk::detail::index_limit},
                   [&](int worker, float* scratch) {
                     CHECK((worker == 0 && scratch == &own));
                     return [&](Index begin, Index end) { done += end - begin; };
                   });
  CHECK(done == 100);
}

TEST_CASE("every algorithm keeps the error within the contract" * doctest::skip(is_brief())) {
  Random random{1};
  for (LayerCase layer : {LayerCase::of(false, {1, 512, 12, 12}, {16, 512, 3, 3}, 1, 1),
                          LayerCase::of(false, {1, 512, 90}, {16, 512, 11}, 1, 15, 3),
                          LayerCase::of(false, {1, 256, 240}, {16, 256, 8}, 4, 2),
                          LayerCase::of(true, {1, 512, 60}, {512, 8, 16}, 8),
                          LayerCase::of(true, {1, 512, 10, 10}, {512, 8, 4, 4}, 2, 1)}) {
    const Expected expected = layer.fill(Order::Dense, random).expected();
    for (const cpu::Isa& isa : isas()) {
      Trial{layer}.for_each_result(isa,
                                   [&](const Tensor& output, const std::string& /*algorithm*/) {
                                     CHECK(relative_error(output, expected) < 3.5e-6);
                                   });
    }
  }
}

TEST_CASE("every algorithm keeps the contract on tones that one-signed weights reject" *
          doctest::skip(is_brief())) {
  constexpr Index tones = 12;  // One a batch item, and alike in all channels.
  Random random{1};
  for (LayerCase layer : {LayerCase::of(false, {tones, 512, 26}, {4, 512, 3}),
                          LayerCase::of(false, {tones, 96, 30}, {4, 96, 7}),
                          LayerCase::of(false, {tones, 400, 40}, {2, 400, 11}),
                          LayerCase::of(false, {tones, 128, 6, 10}, {4, 128, 3, 3})}) {
    for (const float mean : {0.0F, 0.1F, 0.25F, 1.0F}) {
      CAPTURE(mean);
      layer.fill(Order::Dense, random);
      for_each_place(layer.weight_shape,
                     [&](const Shape& place) { at(layer.weights, place) += mean; });
      for_each_place(layer.input_shape, [&](const Shape& place) {
        const Index time = place.rank() == 4 ? 2 * place[2] + place[3] : place[2];
        at(layer.input, place) = std::sin(0.261F * static_cast<float>((place[0] + 1) * time) + 1);
      });
      const Expected expected = layer.expected();
      const std::vector<double> levels = layer.levels();
      Trial{layer}.for_each_result(isas().back(),
                                   [&](const Tensor& output, const std::string& /*algorithm*/) {
                                     CHECK(worst_channel_error(output, expected, levels) <= 5e-6);
                                   });
    }
  }
}

TEST_CASE(
    "gemm is right on both sides of each blocking threshold, with the same bits on any number of "
    "threads") {
  for (int seed = 0; seed < seeds(250); ++seed) {
    Random random{seed};
    const Index m = random.between(1, random.pick({7, 30, 500}));
    const Index n = random.between(1, m > 30 ? 70 : random.pick({7, 400}));
    const Index k = random.between(1, m * n > 3000 ? 40 : m * n > 400 ? 600 : 5000);
    const auto any_matrix = [&](Index rows, Index columns) {
      return Tensor::of({1, rows, columns}, any_order(random), random);
    };
    const Tensor a = any_matrix(m, k);
    const Tensor b = any_matrix(k, n);
    const Tensor start = any_matrix(m, n);
    const stemk::GemmOptions options{-1.5F, random.pick({0.0F, 0.5F})};
    const Expected expected = reference_gemm(a, b, start, options);
    INFO("seed ", seed);
    for (const cpu::Isa& isa : isas()) {
      const cpu::Caches caches{random.pick({1 << 10, 1 << 13, 1 << 17})};
      const auto run_on = [&](int threads) {
        const Tensor c{start.layout(), random};
        for_each_place(c.shape(), [&](const Shape& place) { at(c, place) = at(start, place); });
        stemk::ScratchPool scratch;
        stemk::detail::ThreadPool pool{threads, {}};
        stemk::detail::CpuBackend{{isa, caches, threads}}.gemm(
            stemk::detail::validate_gemm(a, b, c, options), scratch, pool);
        check_result(c, expected);
        return c.values();
      };
      CHECK(same_bits(run_on(1), run_on(3)));
    }
  }
}

}
}
