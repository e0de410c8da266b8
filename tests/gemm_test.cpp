#include <cmath>

#include "support/providers.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

Tensor any_matrix(const Shape& shape, Random& random) {
  const bool by_columns = random.one_in(3);
  Shape stored = shape;
  if (by_columns) std::swap(stored[shape.rank() - 1], stored[shape.rank() - 2]);
  Tensor tensor = Tensor::of(stored, random.one_in(3) ? Order::Scrambled : Order::Dense, random);
  if (by_columns) static_cast<View<float>&>(tensor) = tensor.transposed();
  return tensor;
}

void check_gemm(const stemk::Context& context, const Tensor& a, const Tensor& b, const Tensor& c,
                const stemk::GemmOptions& options) {
  INFO("a ", to_string(a.shape()), to_string(a.strides()), " b ", to_string(b.shape()),
       to_string(b.strides()), " c ", to_string(c.strides()));
  const Expected expected = reference_gemm(a, b, c, options);
  if (options.beta == 0) for_each_place(c.shape(), [&](const Shape& place) { at(c, place) = NAN; });
  stemk::gemm(context, a, b, c, options);
  check_result(c, expected);
}

TEST_CASE("gemm matches the reference on random shapes and strides") {
  for_each_case(400, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const auto size = [&] { return random.between(1, random.pick({3, 20, 140})); };
    const Index m = size();
    const Index n = size();
    const Index k = random.one_in(12) ? random.between(500, 1100) : size();
    const Tensor a = any_matrix({m, k}, random);
    const Tensor b = any_matrix({k, n}, random);
    const Tensor c = any_matrix({m, n}, random);
    check_gemm(context, a, b, c,
               {random.pick({1.0F, 1.0F, -0.5F}), random.pick({0.0F, 0.0F, 1.0F, 2.5F})});
  });
}

TEST_CASE("gemm is right with a few rows, on either side of the sizes at which it packs b") {
  for_each_case(12, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const Index m = random.pick({7, 12, 13, 48, 49});
    const Index n = random.pick({40, 250, 512});
    const Index k = random.between(100, 700);
    check_gemm(context, Tensor::of({m, k}, Order::Dense, random),
               Tensor::of({k, n}, Order::Dense, random), any_matrix({m, n}, random),
               {1, random.pick({0.0F, 1.0F})});
  });
}

TEST_CASE("gemm is right with a few rows against a large b, in either order") {
  for_each_case(8, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const Index m = random.between(1, 13);
    const Index n = random.between(520, 600);
    const Index k = random.between(520, 600);
    const bool by_columns = seed % 2 == 1;
    Tensor b = Tensor::of(by_columns ? Shape{n, k} : Shape{k, n}, Order::Dense, random);
    if (by_columns) static_cast<View<float>&>(b) = b.transposed();
    check_gemm(context, Tensor::of({m, k}, Order::Dense, random), b,
               Tensor::of({m, n}, Order::Dense, random), {1, random.pick({0.0F, 2.5F})});
  });
}

TEST_CASE("gemm broadcasts batch axes") {
  for_each_case(60, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const Index m = random.between(1, 20);
    const Index n = random.between(1, 40);
    const Index k = random.between(1, 30);
    const Tensor a = any_matrix({2, random.pick({1, 3}), 1, m, k}, random);
    const Tensor b =
        any_matrix(random.pick<Shape>({{3, 2, k, n}, {2, 3, 2, k, n}, {1, 3, 2, k, n}}), random);
    const Tensor c = any_matrix({2, 3, 2, m, n}, random);
    check_gemm(context, a, b, c, {1, random.pick({0.0F, 1.0F})});
  });
}

TEST_CASE("gemm reads inputs with zero strides") {
  for_each_case(8, [](const stemk::Context& context, int seed) {
    Random random{seed};
    Tensor a = Tensor::of({20, 50}, Order::Dense, random);
    Tensor b = Tensor::of({50, 33}, Order::Dense, random);
    static_cast<View<float>&>(a) = {a.data(), a.shape(), {seed % 2 * 50, seed / 2 % 2}};
    static_cast<View<float>&>(b) = {b.data(), b.shape(), {seed / 4 * 33, seed % 2}};
    check_gemm(context, a, b, Tensor::of({20, 33}, Order::Dense, random), {});
  });
}

TEST_CASE("an empty reduction gives beta times c, and other empty products do nothing") {
  for_each_provider([](const stemk::Context& context) {
    Random random{1};
    for (const float beta : {0.0F, 1.0F, -2.0F}) {
      check_gemm(context, any_matrix({9, 0}, random), any_matrix({0, 21}, random),
                 any_matrix({9, 21}, random), {INFINITY, beta});
      check_gemm(context, Tensor{{9, 4}, random}, Tensor{{4, 21}, random},
                 any_matrix({9, 21}, random), {0, beta});
    }
    const Tensor b = any_matrix({4, 5}, random);
    const Index huge = Index{1} << 55;
    CHECK_NOTHROW(stemk::gemm(context, {nullptr, {0, 4}}, b, {nullptr, {0, 5}}));
    CHECK_NOTHROW(
        stemk::gemm(context, {nullptr, {huge, huge, 0, 4}}, b, {nullptr, {huge, huge, 0, 5}}));
  });
}

TEST_CASE("a NaN or infinity reaches exactly the products that depend on it") {
  for_each_case(12, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const Tensor a = any_matrix({random.pick({2, 13}), 70}, random);
    const Tensor b = any_matrix({70, 37}, random);
    const Tensor c = any_matrix({a.shape()[0], 37}, random);
    a(1, 69) = NAN;
    b(3, 36) = INFINITY;
    stemk::gemm(context, a, b, c);
    for_each_place(c.shape(), [&](const Shape& place) {
      CHECK(std::isnan(at(c, place)) == (place[0] == 1));
      CHECK(std::isinf(at(c, place)) == (place[0] != 1 && place[1] == 36));
    });
  });
}

TEST_CASE("gemm works on disjoint slices of one buffer") {
  for_each_case(1, [](const stemk::Context& context, int seed) {
    Random random{seed};
    const Tensor buffer = Tensor::of({20, 60}, Order::Dense, random);
    const View<float> a = buffer.slice(1, 0, 20);
    const View<float> b = buffer.slice(1, 40, 60);
    Tensor c = buffer;
    static_cast<View<float>&>(c) = buffer.slice(1, 20, 40);
    const Expected expected = reference_gemm(a, b, c, {});
    stemk::gemm(context, a, b, c);
    CHECK(relative_error(c, expected) < 1e-6);
  });
}

TEST_CASE("a very long reduction keeps its accuracy") {
  for_each_isa([](const stemk::Context& context) {
    Random random{2};
    const Tensor a = Tensor::of({4, 100000}, Order::Dense, random);
    const Tensor b = Tensor::of({100000, 9}, Order::Dense, random);
    const Tensor c{{4, 9}, random};
    stemk::gemm(context, a, b, c);
    CHECK(relative_error(c, reference_gemm(a, b, c, {})) < 1e-6);
  });
}

}
}
