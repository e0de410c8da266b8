// Where other libraries have limits or faults of their own, which their adapters must hide.
#include <cmath>
#include <stemk/backends/adapter_support.hpp>

#include "support/layer_case.hpp"
#include "support/providers.hpp"

#ifdef STEMK_TEST_BLAS
#include <stemk/backends/shared_library.hpp>
#endif
#if STEMK_WITH_ONEDNN
#include <dnnl.hpp>
#endif
#if !defined(_WIN32) && !defined(__wasm__)
#include <pthread.h>
#endif

namespace test {
namespace {

using stemk::EpKind;

TEST_CASE("a transposed layer's output may be shorter than its stride, as planned or in a run") {
  for_each_case(150, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const int rank = random.pick({1, 2});
    LayerCase layer = LayerCase::of(true, {random.pick({1, 2}), 5}, {5, random.pick({1, 9})});
    Shape begins;
    Shape ends;
    for (int axis = 0; axis < rank; ++axis) {
      const Index stride = random.between(2, 6);
      const Index kernel = random.between(stride - 1, 2 * stride);
      const Index length = random.pick({1, 1, 2, 4});
      const Index extra = random.between(0, stride - 1);
      const Index whole = (length - 1) * stride + kernel + extra;
      const Index trimmed = whole - random.between(1, std::min(whole, stride));
      layer.input_shape.push_back(length);
      layer.weight_shape.push_back(kernel);
      layer.options.stride.push_back(stride);
      layer.options.dilation.push_back(1);
      layer.options.output_padding.push_back(extra);
      begins.push_back(random.between(0, trimmed));
      ends.push_back(trimmed - begins.back());
    }
    for (const Index end : ends) begins.push_back(end);
    layer.options.padding = begins;
    const Order order = random.pick({Order::Dense, Order::ChannelsLast});
    LayerCase planned = layer.fill(order, random);
    if (random.one_in(2)) planned.input_shape[2] += 9;
    planned.input = Tensor::of(planned.input_shape, order, random);
    INFO(layer.description());
    const Expected expected = layer.expected();
    const Tensor output{make_layout(expected.shape, order, random), random};
    planned.plan(context).run(layer.input, output);
    check_result(output, expected);
  });
}

TEST_CASE("a run with no input gives the bias, on any provider") {
  for_each_provider([](const stemk::Context& context) {
    Random random{1};
    LayerCase layer = LayerCase::of(false, {1, 2, 9}, {3, 2, 1}, 1, 1).fill(Order::Dense, random);
    layer.bias = Tensor::of({3}, Order::Dense, random);
    const Tensor output{{1, 3, 2}, random};
    layer.plan(context).run(layer.input.slice(2, 0, 0), output);
    CHECK(output(0, 2, 1) == layer.bias(2));
  });
}

TEST_CASE("a layer is too large for a library only if one of its tensors is") {
  const auto is_refused = [](bool transposed, const Shape& input, const Shape& weights,
                             const stemk::ConvTransposeOptions& options = {}) {
    const float zero = 0;
    const View<const float> zeros{&zero, weights, Shape::filled(weights.rank(), 0)};
    return stemk::detail::exceeds_32_bits(stemk::detail::validate_layer(
               transposed ? stemk::Operation::ConvTranspose : stemk::Operation::Conv, input,
               {zeros, {}, {}}, options)) != nullptr;
  };
  CHECK(!is_refused(true, {1, 1026, 2100}, {1026, 1, 1024}, {.stride = {256}}));
  CHECK(!is_refused(false, {1, 1, 540000}, {1026, 1, 1024}, {.stride = {256}}));
  CHECK(!is_refused(false, {1, 3, 2048, 2048}, {1024, 3, 32, 32}, {.stride = {32}}));
  CHECK(!is_refused(false, {1, 1, 1, (1 << 29) - 1}, {1, 1, 1, 1}));
  CHECK(is_refused(false, {1, 2, 1 << 28}, {1, 2, 1}));
  CHECK(is_refused(false, {1, 1, 1 << 28}, {2, 1, 1}));
  CHECK(is_refused(false, {1, 1 << 15, 1}, {1 << 14, 1 << 15, 1}));
  CHECK(is_refused(false, {1, 2, 9}, {1, 2, 1}, {.stride = {1 << 20}, .padding = {1 << 27}}));
  CHECK(is_refused(true, {1, 1, 1}, {1, 2, 1}, {.stride = {1 << 28}}));
}

TEST_CASE("XNNPACK hands a call with a NaN to cpu, says so, and keeps the plan" *
          doctest::skip(!is_built_in(EpKind::Xnnpack))) {
  LogText log;
  const stemk::Context context{isolated({.force = "xnnpack", .log = log.sink()})};
  Random random{1};
  const LayerCase layer = LayerCase::of(false, {1, 4, 4}, {4, 4, 1}).fill(Order::Dense, random);
  const stemk::Plan plan = layer.plan(context);
  layer.input(0, 0, 0) = NAN;
  const Tensor output = run(plan, layer.input);
  CHECK((std::isnan(output(0, 3, 0)) && !std::isnan(output(0, 3, 1))));
  CHECK(plan.provider() == EpKind::Xnnpack);
  CHECK(log.has("Conv: xnnpack hands a call to cpu"));
  stemk::gemm(context, layer.input, layer.input, output);
  CHECK((log.has("ran on cpu") && !log.has("ran on xnnpack")));
}

#if STEMK_WITH_ONEDNN
TEST_CASE("the capacity of oneDNN's cache stays the program's") {
  const int capacity = dnnl::get_primitive_cache_capacity();
  dnnl::set_primitive_cache_capacity(777);
  const stemk::Context probed{isolated({.force = "onednn", .cache_bypass = true})};
  CHECK(dnnl::get_primitive_cache_capacity() == 777);
  dnnl::set_primitive_cache_capacity(capacity);
}
#endif

void check_products_in_each_order(EpKind kind) {
  const stemk::Context context{isolated({.threads = 1, .force = kind})};
  Random random{1};
  for (const Shape& size :
       {Shape{3, 1600, 260}, {270, 5, 300}, {1, 90, 70}, {90, 1, 70}, {9, 9, 1}}) {
    for (const int order : {0, 1, 2, 3}) {
      const auto matrix = [&](Index rows, Index columns, bool by_columns) {
        return Tensor::of({1, rows, columns}, by_columns ? Order::ChannelsLast : Order::Dense,
                          random);
      };
      const Tensor a = matrix(size[0], size[2], order % 2 == 1);
      const Tensor b = matrix(size[2], size[1], order / 2 == 1);
      const Tensor c = matrix(size[0], size[1], false);
      const Expected expected = reference_gemm(a, b, c, {});
      stemk::gemm(context, a, b, c);
      check_result(c, expected);
    }
  }
}

TEST_CASE("Eigen's products are right across its blocks, in each order" *
          doctest::skip(!is_built_in(EpKind::Eigen))) {
  check_products_in_each_order(EpKind::Eigen);
}

TEST_CASE("BLAS's products are right in each order" * doctest::skip(!is_built_in(EpKind::Blas))) {
  if (!is_absent(EpKind::Blas)) check_products_in_each_order(EpKind::Blas);
}

TEST_CASE("without a BLAS, the chain goes on and the reason says what to install" *
          doctest::skip(!is_built_in(EpKind::Blas))) {
  const std::vector<std::string> chain =
      stemk::Context{isolated({.device_filter = "blas,host", .blas_library = "absent"})}.chain();
  CHECK(chain == std::vector<std::string>{"cpu"});
  const std::string failure =
      failure_of([] { stemk::Context{isolated({.force = "blas", .blas_library = "absent"})}; });
  CHECK((failure.contains("'blas': BLAS is missing: ") && failure.contains("absent")));
  CHECK(failure.ends_with("; install OpenBLAS, or name a CBLAS in STEMK_BLAS_LIBRARY"));
}

#ifdef STEMK_TEST_BLAS
TEST_CASE("OpenBLAS has the context's threads for a call, and then the program's again") {
  const stemk::detail::SharedLibrary library{"the test's BLAS", {STEMK_TEST_BLAS}};
  const auto threads = library.find<int (*)()>("openblas_get_num_threads");
  const auto last_threads = library.find<int (*)()>("threads_of_last_product");
  for (const int wanted : {1, 3, 20}) {
    const stemk::Context probed{isolated({.threads = wanted,
                                          .force = "blas",
                                          .cache_bypass = true,
                                          .blas_library = STEMK_TEST_BLAS})};
    CHECK(last_threads() == std::min(wanted, 8));
    CHECK(threads() == 8);
  }
}

TEST_CASE("layers keep to the letter of CBLAS") {
  const stemk::Context context{isolated({.force = "blas", .blas_library = STEMK_TEST_BLAS})};
  for (int seed = 0; seed < seeds(200); ++seed) {
    INFO("seed ", seed);
    Random random{seed};
    const auto size = [&] { return random.pick<Index>({1, 1, 2, 5}); };
    const Index taps = random.pick({1, 1, 3});
    const Index channels = size();
    const bool transposed = random.one_in(2);
    const Shape weights =
        transposed ? Shape{channels, size(), taps} : Shape{size(), channels, taps};
    const LayerCase layer = LayerCase::of(transposed, {size(), channels, taps - 1 + size()},
                                          weights, random.pick({1, 2}))
                                .fill(random.pick({Order::Dense, Order::ChannelsLast}), random);
    check_result(run(layer.plan(context), layer.input), layer.expected());
  }
}
#endif

#if !defined(_WIN32) && !defined(__wasm__)
TEST_CASE("Eigen runs on a stack of 128 KiB, which is musl's" *
          doctest::skip(!is_built_in(EpKind::Eigen))) {
  const stemk::Context context{isolated({.threads = 1, .force = "eigen"})};
  Random random{1};
  const Tensor x = Tensor::of({200, 128}, Order::Dense, random);
  const Tensor w = Tensor::of({128, 128}, Order::Dense, random);
  const Tensor y{{200, 128}, random};
  std::function<void()> work = [&] {
    stemk::Linear{context, x.layout(), w}.run(x, y);
    stemk::gemm(context, x, w, y);
  };
  const auto call = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  pthread_attr_setguardsize(&attributes, 1 << 20);
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, call, &work) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  check_result(y, reference_gemm(x, w, y, {}));
}
#endif

}
}
