// Buffers, and data that lives on a GPU. The GPU may be the simulated one in tests/cuda.
#include "cuda/simulator.hpp"
#include "support/layer_case.hpp"
#include "support/providers.hpp"

#if STEMK_WITH_CUDA && defined(__linux__)
#include <dlfcn.h>

#include "support/process.hpp"
#endif

namespace test {
namespace {

using stemk::Buffer;
using stemk::Context;
using stemk::Device;

bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

TEST_CASE("a buffer is zeroed and aligned, copies any strides in and out, and moves") {
  Random random{1};
  const Context context{isolated()};
  const Tensor source = Tensor::of({3, 5, 7}, Order::Scrambled, random);
  Buffer buffer{context, make_layout(source.shape(), Order::Scrambled, random)};
  CHECK(buffer.view()(2, 4, 6) == 0);
  buffer.copy_from(source);
  Buffer moved;
  CHECK(moved.view().absent());
  moved = std::move(buffer);
  const Tensor copy{source.shape(), random};
  moved.copy_to(copy);
  CHECK(same_bits(copy.values(), source.values()));
  CHECK(reinterpret_cast<std::uintptr_t>(Buffer{Layout{5}}.view().data()) % 64 == 0);
  CHECK(failure_of([&] { moved.copy_to(copy.slice(0, 0, 2)); }) ==
        "InvalidShape: copy: to: expected shape [3, 5, 7], got [2, 5, 7]");
  CHECK(has(failure_of([] { Buffer{Layout{4}.on(Device::cuda())}; }), "Buffer: context"));
}

TEST_CASE("copy transposes short lines of many channels, and pieces that are unevenly spaced") {
  for_each_isa([](const Context& context) {
    Random random{1};
    for (const Layout& other :
         {Layout{{37, 70, 30}, {1, 31 * 37, 37}}, Layout{{37, 70, 2}, {1, 4 * 37, 37}},
          Layout{{5, 9, 7}, {1, 50, 6}}}) {
      const Tensor dense = Tensor::of(other.shape(), Order::Dense, random);
      const Tensor there{other, random};
      const Tensor back{other.shape(), random};
      stemk::copy(context, dense, there);
      stemk::copy(context, there, back);
      CHECK(same_bits(there.values(), dense.values()));
      CHECK(same_bits(back.values(), dense.values()));
      CHECK((there.gaps_intact() && back.gaps_intact()));
    }
  });
}

TEST_CASE("a GPU's memory is an error where nothing can reach it") {
  const Context context{isolated({.force_cpu = true})};
  float numbers[3] = {1, 2, 3};
  const View<float> host{numbers, {3, 1, 1}};
  const View<float> a = host.on(Device::cuda()).slice(0, 0, 1);
  const View<float> c = host.on(Device::cuda()).slice(0, 1, 2);
  CHECK(a.transposed().reshape({1}).device() == Device::cuda());
  for (const std::function<void()>& action : std::initializer_list<std::function<void()>>{
           [&] { stemk::gemm(context, a, a, c); }, [&] { stemk::apply(context, a, c, {}); },
           [&] {
             stemk::Conv{context, a.layout(), a};
           },
           [&] {
             Buffer{context, a.layout()};
           }})
    CHECK(has(failure_of(action), "no healthy provider can reach a GPU's memory (cuda is "));

  const View<float> one = host.slice(0, 2, 3);
  for (const std::function<void()>& action : std::initializer_list<std::function<void()>>{
           [&] { stemk::gemm(context, one, a, one); },
           [&] { stemk::attention(context, a, a, a, c); },
           [&] {
             stemk::Conv{context, one.layout(), a};
           },
           [&] {
             stemk::ConvStream{context, a.layout(), one};
           },
           [&] {
             stemk::Conv{context, one.layout(), one}.run(a, c);
           },
           [&] { stemk::apply(context, one, one, {.residual = a}); }})
    CHECK(has(failure_of(action), "expected memory on host, got memory on cuda:gpu:0"));
  CHECK(numbers[1] + numbers[2] == 5);
}

TEST_CASE("without a GPU, forcing cuda says what is missing" *
          doctest::skip(STEMK_WITH_CUDA == 0 || why_no_gpu().empty())) {
  CHECK(failure_of([] { Context{isolated({.force = "cuda"})}; }) ==
        "ProviderFailed: Failed to create forced execution provider 'cuda': " + why_no_gpu());
  CHECK(has(failure_of([] { Context{isolated({.device_filter = "gpu"})}; }),
            "No enabled device matches"));
}

/// A copy of a tensor on the GPU, with the same strides.
Buffer uploaded(const Context& context, const View<const float>& view) {
  if (view.absent()) return {};
  Buffer buffer{context, view.layout().on(context.gpu())};
  buffer.copy_from(view);
  return buffer;
}

Tensor downloaded(const Buffer& buffer, Random& random) {
  Tensor tensor{make_layout(buffer.view().shape(), any_order(random), random), random};
  buffer.copy_to(tensor);
  return tensor;
}

stemk::Plan plan_on(const Context& context, const LayerCase& layer, const Layout& input,
                    const View<const float>& weights) {
  if (layer.transposed)
    return stemk::ConvTranspose{context, input, weights, layer.bias, layer.options};
  return stemk::Conv{context, input, weights, layer.bias, layer.conv_options()};
}

TEST_CASE("layers on a GPU's memory match the reference, with every fused step" *
          doctest::skip(!why_no_gpu().empty())) {
  const Context context{isolated()};
  for (int seed = 0; seed < 300; ++seed) {
    Random random{seed};
    LayerCase layer = LayerCase::random(random);
    const Expected sums = layer.expected();
    layer.options.activation = any_activation(random, layer.out_channels() % 2 == 0);
    const Shape shape = reference_fused(sums, {{}, layer.options.activation}).shape;
    const auto maybe = [&](const Shape& of) {
      return random.one_in(2) ? Tensor::of(of, any_order(random), random) : Tensor{};
    };
    const Tensor addend = maybe(sums.shape);
    const Tensor scale = maybe({shape[1]});
    const Tensor residual = maybe(shape);
    layer.options.scale = scale;
    INFO("seed ", seed, ": ", layer.description());

    const Buffer input = uploaded(context, layer.input);
    const stemk::Plan plan =
        plan_on(context, layer, input.view().layout(),
                seed % 2 == 0 ? layer.weights : uploaded(context, layer.weights).view());
    Buffer output =
        residual.absent() ? Buffer{context, plan.output_layout()} : uploaded(context, residual);
    plan.run(input.view(), output.view(),
             {uploaded(context, addend).view(), residual.absent() ? View<float>{} : output.view()});
    check_result(downloaded(output, random),
                 reference_fused(sums, {addend, layer.options.activation, scale, residual}));
  }
}

TEST_CASE("products on a GPU's memory match the reference" * doctest::skip(!why_no_gpu().empty())) {
  const Context context{isolated()};
  for (int seed = 0; seed < 300; ++seed) {
    Random random{seed};
    const Index m = random.between(1, 9);
    const Index n = random.between(1, 9);
    const Index k = random.between(0, 9);
    const auto any = [&](const Shape& shape) {
      return Tensor::of(shape, any_order(random), random);
    };
    const Tensor a = any({2, random.pick({1, 3}), m, k});
    const Tensor b = any({random.pick({1, 2}), 3, k, n});
    const Tensor start = any({2, 3, m, n});
    const stemk::GemmOptions options{random.pick({1.0F, -2.0F}), random.pick({0.0F, 0.5F})};
    INFO("seed ", seed);
    Buffer c = uploaded(context, start);
    stemk::gemm(context, uploaded(context, a).view(), uploaded(context, b).view(), c.view(),
                options);
    check_result(downloaded(c, random), reference_gemm(a, b, start, options));

    const Tensor weights = any({n, k});
    const Buffer input = uploaded(context, a);
    const stemk::Linear linear{context, input.view().layout(), weights};
    Buffer output{context, linear.output_layout()};
    linear.run(input.view(), output.view());
    stemk::apply(context, output.view(), output.view(), {.residual = output.view()});
    const Tensor result = downloaded(output, random);
    check_result(result, reference_gemm(a, weights.transposed(), result, {.alpha = 2}));
  }
}

#if STEMK_WITH_CUDA && defined(__linux__)

bool is_simulated(std::string_view mode) {
  const char* value = std::getenv("STEMK_TEST_SIMULATED_GPU");
  return value != nullptr && value == mode;
}

Simulator& simulator() {
  return *reinterpret_cast<Simulator* (*)()>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stemk_simulator"))();
}

LayerCase causal_layer(Random& random) {
  LayerCase layer = LayerCase::of(false, {1, 4, 30}, {4, 4, 3}).fill(Order::Dense, random);
  layer.options.padding = {2, 0};
  return layer;
}

TEST_CASE("once it has run, a chain only queues fp32 work on the caller's stream" *
          doctest::skip(!is_simulated("whole"))) {
  Random random{1};
  Simulator& gpu = simulator();
  const int live = gpu.live_objects;
  gpu.stream = &gpu;
  gpu.on_other_streams = gpu.in_tf32 = 0;
  {
    const Context context{isolated({.cuda_stream = gpu.stream})};
    LayerCase layer = causal_layer(random);
    layer.options.activation = stemk::Activation::gelu();
    Buffer x = uploaded(context, layer.input);
    Buffer y{context, x.view().layout()};
    const stemk::Plan plan = plan_on(context, layer, x.view().layout(), layer.weights);
    const auto chain = [&] {
      plan.run(x.view(), y.view());
      plan.run(y.view(), x.view(), {.residual = x.view()});
      stemk::gemm(context, x.view().slice(2, 0, 4), x.view(), y.view());
    };
    chain();
    const int slow_calls = gpu.slow_calls;
    chain();
    CHECK(gpu.slow_calls == slow_calls);
  }
  gpu.stream = nullptr;
  CHECK(gpu.on_other_streams == 0);
  CHECK(gpu.in_tf32 == 0);
  CHECK(gpu.live_objects == live);
}

TEST_CASE("a filter chooses the GPU" * doctest::skip(!is_simulated("whole"))) {
  const Context context{isolated({.device_filter = "cuda:gpu:1"})};
  CHECK(context.gpu() == Device::cuda(1));
  CHECK(context.report().providers[0].devices ==
        std::vector<std::string>{"cuda:gpu:0", "cuda:gpu:1"});
  CHECK(context.report().providers[0].info.device.starts_with("Simulated GPU 01"));
  CHECK(has(failure_of([&] {
              Buffer{context, Layout{1}.on(Device::cuda(0))};
            }),
            "the data is on cuda:gpu:0, but this context uses cuda:gpu:1"));
}

TEST_CASE("a full or lost GPU, or a fork, ends in fallback for host data and an error for its own" *
          doctest::skip(!is_simulated("whole"))) {
  Random random{1};
  const TemporaryFolder cache;
  const Context context{isolated({.disable = {"onednn", "xnnpack"},
                                  .policy = stemk::Policy::ordered,
                                  .cache_dir = cache.path().string()})};
  const LayerCase layer = causal_layer(random);
  const Buffer x = uploaded(context, layer.input);
  Buffer y{context, x.view().layout()};
  const stemk::Plan on_gpu = plan_on(context, layer, x.view().layout(), layer.weights);
  const stemk::Plan on_host = layer.plan(context);
  const auto run_on_gpu = [&] { return failure_of([&] { on_gpu.run(x.view(), y.view()); }); };
  const auto host_is_right = [&] {
    return relative_error(run(on_host, layer.input), layer.expected()) < 1e-6;
  };
  CHECK(on_host.provider() == stemk::EpKind::Cuda);
  CHECK(in_child([&] {
          return host_is_right() && has(run_on_gpu(), "CUDA does not survive fork");
        }) == 0);

  simulator().is_full = true;
  CHECK(failure_of([&] {
          Buffer{context, x.view().layout()};
        }) == "OutOfMemory: Buffer: out of memory");
  CHECK(layer.plan(context).provider() != stemk::EpKind::Cuda);
  simulator().is_full = false;
  CHECK(run_on_gpu() == "no error");

  simulator().is_lost = true;
  CHECK(host_is_right());
  CHECK(on_host.provider() != stemk::EpKind::Cuda);
  CHECK(has(run_on_gpu(), "CUDA error 700"));
  simulator().is_lost = false;
}

TEST_CASE("without cuDNN, products still run on the GPU" *
          doctest::skip(!is_simulated("no cuDNN"))) {
  Random random{1};
  const Context context{isolated({.force = "cuda"})};
  const LayerCase product = LayerCase::of(false, {2, 4, 30}, {5, 4, 1}).fill(Order::Dense, random);
  check_result(run(product.plan(context), product.input), product.expected());
  CHECK(has(failure_of([&] { static_cast<void>(causal_layer(random).plan(context)); }),
            "cuDNN is missing"));
}

#endif

}
}
