// Buffers, and data that lives on a GPU. The GPU may be the simulated one in tests/cuda.
#include "cuda/support.hpp"
#include "support/layer_case.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::Buffer;
using stemk::Context;
using stemk::Device;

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
  CHECK(failure_of([] { Buffer{Layout{4}.on(Device::cuda())}; }).contains("Buffer: context"));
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
           [&] { stemk::Conv{context, a.layout(), a}; }, [&] { Buffer{context, a.layout()}; }})
    CHECK(failure_of(action).contains("no healthy provider can reach a GPU's memory (cuda is "));

  const View<float> one = host.slice(0, 2, 3);
  for (const std::function<void()>& action : std::initializer_list<std::function<void()>>{
           [&] { stemk::gemm(context, one, a, one); },
           [&] { stemk::attention(context, a, a, a, c); },
           [&] { stemk::Conv{context, one.layout(), a}; },
           [&] { stemk::ConvStream{context, a.layout(), one}; },
           [&] { stemk::Conv{context, one.layout(), one}.run(a, c); },
           [&] { stemk::apply(context, one, one, {.residual = a}); }})
    CHECK(failure_of(action).contains("expected memory on host, got memory on cuda:gpu:0"));
  CHECK(numbers[1] + numbers[2] == 5);
}

TEST_CASE("without a GPU, forcing cuda says what is missing" *
          doctest::skip(STEMK_WITH_CUDA == 0 || why_no_gpu().empty())) {
  CHECK(failure_of([] { Context{isolated({.force = "cuda"})}; }) ==
        "ProviderFailed: Failed to create forced execution provider 'cuda': " + why_no_gpu());
  CHECK(failure_of([] {
          Context{isolated({.device_filter = "gpu"})};
        }).contains("No enabled device matches"));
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

TEST_CASE("a copy on a GPU keeps every bit, between any strides" *
          doctest::skip(!why_no_gpu().empty())) {
  const Context context{isolated()};
  for (int seed = 0; seed < 100; ++seed) {
    Random random{seed};
    Shape shape;
    for (Index rank = random.between(0, 4); shape.rank() < rank;)
      shape.push_back(random.between(1, shape.rank() < 2 ? random.pick({9, 150}) : 4));
    const Tensor source = Tensor::of(shape, any_order(random), random);
    source.data()[0] = -0.0F;
    Buffer other{context, make_layout(shape, any_order(random), random).on(context.gpu())};
    stemk::copy(context, uploaded(context, source).view(), other.view());
    INFO("seed ", seed);
    CHECK(same_bits(downloaded(other, random).values(), source.values()));
  }
}

TEST_CASE("what has no GPU kernel is refused by name when a layer is planned" *
          doctest::skip(!why_no_gpu().empty())) {
  const Context context{isolated()};
  const std::vector<float> ones(4, 1);
  const auto refusal = [&](const stemk::ConvOptions& options) {
    return failure_of([&] {
      stemk::Conv(context, Layout{1, 2, 9}.on(context.gpu()), {ones, {2, 2, 1}}, {}, options);
    });
  };
  CHECK(refusal({.activation = stemk::Activation::softsign()})
            .contains("no kernel for the activation softsign"));
  CHECK(refusal({.input_activation = stemk::Activation::relu()})
            .contains("no kernel for an input_activation"));
  CHECK(refusal({}) == "no error");
}

TEST_CASE("an activation that the GPU does not know is an error" *
          doctest::skip(!why_no_gpu().empty())) {
  const Context context{isolated()};
  const stemk::Activation unknown{static_cast<stemk::Activation::Kind>(99)};
  Buffer x{context, Layout{1, 1, 1}.on(context.gpu())};
  CHECK(failure_of([&] {
          stemk::apply(context, x.view(), x.view(), {.activation = unknown});
        }).contains("activation"));
  CHECK(failure_of([&] {
          stemk::Conv{context, x.view().layout(), x.view(), {}, {.activation = unknown}};
        }).contains("activation"));
}

}
}
