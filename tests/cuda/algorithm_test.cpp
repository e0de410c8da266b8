// Reaches below the API, to run every algorithm and tiling and not only the planner's choice.
#include <set>
#include <stemk/backends/cuda.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>

#include "support.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

namespace cuda = stemk::cuda;
using stemk::Buffer;

/// The provider, with a random tiling or division for each launch.
struct Trials {
  Trials() {
    backend.division_for = [this](const cuda::DirectSize& size) {
      std::vector<cuda::Division> all;
      cuda::for_each_division(size, [&](const cuda::Division& each) { all.push_back(each); });
      division = all[static_cast<std::size_t>(tilings.between(0, std::ssize(all) - 1))];
      return division;
    };
    if (backend.tensor_cores() == nullptr) return;
    backend.tensor_cores()->tiling_for = [this](const cuda::GemmSize& size) {
      std::vector<cuda::Tiling> all;
      cuda::for_each_tiling(size, [&](const cuda::Tiling& each) { all.push_back(each); });
      tiling = all[static_cast<std::size_t>(tilings.between(0, std::ssize(all) - 1))];
      return tiling;
    };
  }

  [[nodiscard]] std::string last_tiling() const {
    return stemk::detail::concat(tiling.columns, " columns, ", tiling.warpgroups, " warpgroups, ",
                                 tiling.slices, " slices; strips of ", division.strip,
                                 ", batches of ", division.batch, ", ", division.sharers,
                                 " sharers");
  }

  /// With random fused steps, if `fused`.
  void check_every_algorithm(LayerCase layer, bool fused, Random& random) {
    const Expected sums = layer.expected();
    if (fused) layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
    const Shape shape = reference_fused(sums, {{}, layer.options.activation}).shape;
    const auto maybe = [&](const Shape& of) {
      return fused && random.one_in(2) ? Tensor::of(of, any_order(random), random) : Tensor{};
    };
    const Tensor addend = maybe(sums.shape);
    const Tensor scale = maybe({shape[1]});
    const Tensor residual = maybe(shape);
    const Expected expected =
        reference_fused(sums, {addend, layer.options.activation, scale, residual});

    const Tensor dense_weights{layer.weight_shape, random};
    stemk::copy(context, layer.weights, dense_weights);
    const stemk::LayerWeights weights{dense_weights, layer.bias, scale};
    const Buffer input = uploaded(context, layer.input);
    const stemk::LayerProblem problem = stemk::detail::validate_layer(
        layer.transposed ? stemk::Operation::ConvTranspose : stemk::Operation::Conv,
        input.view().layout(), weights, layer.options);
    const Buffer addend_there = uploaded(context, addend);
    const View<const float> added = addend_there.view();
    for (const cuda::Algorithm algorithm : backend.algorithms_for(problem)) {
      INFO(std::string(name(algorithm)), ": ", layer.description());
      std::unique_ptr<stemk::LayerKernel> kernel;
      const std::string refusal =
          failure_of([&] { kernel = backend.plan(problem, weights, algorithm); });
      if (algorithm == cuda::Algorithm::cudnn && refusal.starts_with("Unsupported")) continue;
      REQUIRE(refusal == "no error");
      Buffer output =
          uploaded(context, residual.absent() ? Tensor{problem.output.on({}), random} : residual);
      const View<const float> before = output.view();
      kernel->run({input.view(), output.view(), addend.absent() ? nullptr : &added,
                   residual.absent() ? nullptr : &before},
                  nullptr, pool);
      INFO(last_tiling());
      check_result(downloaded(output, random), expected);
      seen.insert(algorithm);
    }
  }

  Tensor product(const Tensor& a, const Tensor& b, const Tensor& start,
                 const stemk::GemmOptions& options, Random& random) {
    const Buffer a_there = uploaded(context, a);
    const Buffer b_there = uploaded(context, b);
    Buffer c = uploaded(context, start);
    backend.gemm(stemk::detail::validate_gemm(a_there.view(), b_there.view(), c.view(), options),
                 cuda::Algorithm::tensor_cores);
    return downloaded(c, random);
  }

  stemk::Context context{isolated()};
  stemk::detail::CudaBackend backend{{}, {stemk::detail::Engine::isas()[0], {}}};
  stemk::detail::ThreadPool pool{1, {}};
  Random tilings{0};
  cuda::Tiling tiling{};
  cuda::Division division{};
  std::set<cuda::Algorithm> seen;
};

TEST_CASE("every algorithm matches the reference" * doctest::skip(!why_no_gpu().empty())) {
  Trials trials;
  for (int seed = 0; seed < 400; ++seed) {
    Random random{seed};
    INFO("seed ", seed);
    trials.check_every_algorithm(LayerCase::random(random), seed % 2 == 0, random);
  }
  CHECK(trials.seen.size() == (trials.backend.tensor_cores() != nullptr ? 5 : 4));
}

TEST_CASE("so it does on layers of several tiles, with long reductions" *
          doctest::skip(!why_no_gpu().empty())) {
  Trials trials;
  for (int seed = 0; seed < (simulation().empty() ? 60 : 12); ++seed) {
    Random random{seed};
    INFO("seed ", seed);
    const bool transposed = random.one_in(3);
    const Index in = random.pick({4, 4, 1}) * random.between(5, 30);
    const Index out = random.between(10, transposed ? 40 : 160);
    const Index taps = random.pick({1, 3, 4});
    LayerCase layer = LayerCase::of(transposed, {random.between(1, 2), in, random.between(60, 200)},
                                    {transposed ? in : out, transposed ? out : in, taps},
                                    random.pick({1, 1, 2, 4}), taps / 2)
                          .fill(any_order(random), random);
    layer.bias = Tensor::of({out}, Order::Dense, random);
    trials.check_every_algorithm(layer, seed % 2 == 0, random);
  }
}

TEST_CASE("products match the reference in every tiling" * doctest::skip(!why_no_gpu().empty())) {
  Trials trials;
  for (int seed = 0; seed < 150; ++seed) {
    Random random{seed};
    const Index m = random.between(1, random.pick({9, 200}));
    const Index n = random.between(1, m < 9 ? random.pick({9, 700}) : 150);
    const Index k = random.between(1, random.pick({9, 70, m * n < 5000 ? 400 : 40}));
    const auto any = [&](const Shape& shape) {
      return Tensor::of(shape, any_order(random), random);
    };
    const Tensor a = any({random.pick({1, 2}), m, k});
    const Tensor b = any({random.pick({1, 2}), k, n});
    const Tensor start = any({std::max(a.shape()[0], b.shape()[0]), m, n});
    const stemk::GemmOptions options{random.pick({1.0F, -2.0F}), random.pick({0.0F, 0.5F}),
                                     stemk::Precision::fp32};
    const Tensor result = trials.product(a, b, start, options, random);
    INFO("seed ", seed, ": ", trials.last_tiling());
    check_result(result, reference_gemm(a, b, start, options));
  }
}

TEST_CASE("long sums of positive terms do not drift, at any scale" *
          doctest::skip(!why_no_gpu().empty())) {
  Trials trials;
  for (const float scale : {1.0F, 1e30F, 1e-30F}) {
    Random random{1};
    const auto positive = [&](const Shape& shape, float factor) {
      Tensor tensor{shape, random};
      std::generate_n(tensor.data(), shape.elements(),
                      [&] { return (1 + random.value()) * factor; });
      return tensor;
    };
    const Tensor a = positive({8, 16384}, scale);
    const Tensor b = positive({16384, 8}, 1 / scale);
    const Tensor c{{8, 8}, random};
    const double error =
        relative_error(trials.product(a, b, c, {.precision = stemk::Precision::fp32}, random),
                       reference_gemm(a, b, c, {}));
    INFO("scale ", scale);
    CHECK(error < 1e-6);
  }
}

TEST_CASE("a divisor divides every count exactly") {
  Random random{1};
  for (int trial = 0; trial < 2000; ++trial) {
    const Index value = random.between(1, (Index{1} << random.between(1, 31)) - 1);
    const Index multiple = random.between(1, INT32_MAX / value) * value;
    for (const Index dividend : {Index{0}, multiple - 1, multiple, Index{INT32_MAX}})
      REQUIRE(cuda::quotient(static_cast<int>(dividend), cuda::divisor(value)) == dividend / value);
  }
}

bool has_real_nvrtc() try {
  return simulation().empty() && cuda::Compiler{}.newest_architecture() >= 90;
} catch (const std::runtime_error&) {
  return false;
}

TEST_CASE("NVRTC compiles the kernels, and says why if it cannot" *
          doctest::skip(!has_real_nvrtc())) {
  const cuda::Compiler compiler;
  const auto compiled = [&](const cuda::Kernel& kernel, int architecture) {
    return compiler.compile(kernel.source(kernel.variant), architecture);
  };
  CHECK(compiled(cuda::pass_kernel(), 75).starts_with("\177ELF"));
  CHECK(compiled(cuda::direct_kernel({3, 8, 3, true, false}), 80).starts_with("\177ELF"));
  CHECK(compiled(cuda::pack_kernel(), 90).starts_with("\177ELF"));
  CHECK(compiled(cuda::HopperVariant{16, 1, {cuda::Loads::taps, false, true, true, 8}}.kernel(), 90)
            .starts_with("\177ELF"));
  CHECK(compiled(cuda::HopperVariant{128, 2, {cuda::Loads::quads, true, false, false, 16}}.kernel(),
                 90)
            .starts_with("\177ELF"));
  CHECK(compiled(cuda::pass_kernel(), 990).contains(".entry pass"));
  CHECK_THROWS_WITH(static_cast<void>(compiler.compile("int x = missing;", 90)),
                    doctest::Contains("\"missing\" is undefined"));
}

}
}
