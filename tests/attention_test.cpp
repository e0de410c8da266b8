#include <cmath>

#include "support/providers.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

/// Views of rank 3, of which the batch may be 1.
struct AttentionCase {
  Tensor query;
  Tensor key;
  Tensor value;
  stemk::AttentionOptions options;

  AttentionCase(Index queries, Index keys, Index depth, Index channels, Random& random) {
    const auto any = [&](Index batch, Index rows, Index columns) {
      return Tensor::of({batch, rows, columns},
                        random.pick({Order::Dense, Order::Dense, Order::Scrambled}), random);
    };
    query = any(2, queries, depth);
    key = any(random.between(1, 2), keys, depth);
    value = any(random.between(1, 2), keys, channels);
    options.scale = 3 / std::sqrt(static_cast<float>(depth));
  }

  [[nodiscard]] Shape output_shape() const { return {2, query.shape()[1], value.shape()[2]}; }

  [[nodiscard]] Expected expected() const {
    return reference_attention(query, key, value, options);
  }

  Tensor run(const stemk::Context& context, Random& random) const {
    Tensor output{
        make_layout(output_shape(), random.pick({Order::Dense, Order::Scrambled}), random), random};
    stemk::attention(context, query, key, value, output, options);
    CHECK(output.gaps_intact());
    return output;
  }
};

TEST_CASE("attention matches the reference on random shapes, strides and masks") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(120); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const auto size = [&](Index most) {
        return random.between(1, random.pick<Index>({3, most}));
      };
      const Index queries = size(random.pick({30, 100}));
      const Index keys = size(random.pick({70, 70, 1200}));
      const Index depth = size(70);
      AttentionCase problem{queries, keys, depth, size(70), random};
      const Tensor mask = Tensor::of({queries, keys}, Order::Scrambled, random);
      for_each_place(mask.shape(), [&](const Shape& place) {
        if (random.one_in(3)) at(mask, place) = -INFINITY;
      });
      if (random.one_in(3)) problem.options.mask = mask;
      problem.options.causal = random.one_in(2);
      CHECK(relative_error(problem.run(context, random), problem.expected()) < 2e-6);
    }
  });
}

TEST_CASE("attention shares key heads among query heads, and keeps to a window") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(30); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const Index heads = random.between(1, 2);
      const Index queries = random.between(1, random.pick({5, 150}));
      const Index keys = random.between(1, random.pick({40, 700}));
      const Tensor query =
          Tensor::of({heads * random.between(1, 3), queries, 5}, Order::Scrambled, random);
      const Tensor key = Tensor::of({heads, keys, 5}, Order::Dense, random);
      const Tensor value = Tensor::of({heads, keys, 5}, Order::Dense, random);
      const stemk::AttentionOptions options{.causal = random.one_in(2),
                                            .window = random.between(0, random.pick({3, 100}))};
      // What lies outside every window must not matter.
      if (options.window > 0 && keys - queries >= options.window)
        key(0, 0, 0) = value(0, 0, 0) = NAN;
      const Tensor output{query.layout(), random};
      stemk::attention(context, query, key, value, output, options);
      check_result(output, reference_attention(query, key, value, options));
    }
  });
}

TEST_CASE("attention takes several blocks of queries, with the same bits on any threads") {
  Random random{1};
  AttentionCase problem{180, 180, 300, 2900, random};
  for (const bool causal : {false, true}) {
    problem.options.causal = causal;
    const Tensor alone = problem.run(stemk::Context{isolated({.threads = 1})}, random);
    CHECK(relative_error(alone, problem.expected()) < 2e-6);
    CHECK(same_bits(problem.run(stemk::Context{isolated({.threads = 5})}, random).values(),
                    alone.values()));
  }
}

TEST_CASE("attention's scale defaults to one over the root of the depth") {
  Random random{1};
  AttentionCase problem{5, 9, 16, 3, random};
  problem.options.scale = 0.25F;
  const Expected expected = problem.expected();
  problem.options.scale.reset();
  CHECK(relative_error(problem.run(stemk::Context{isolated()}, random), expected) < 2e-6);
}

TEST_CASE("attention bears scores whose exponentials would overflow") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    AttentionCase problem{7, 1100, 8, 8, random};
    const Tensor mask = Tensor::of({7, 1100}, Order::Dense, random);
    for_each_place(mask.shape(), [&](const Shape& place) {
      at(mask, place) = place[1] == 170 * place[0] ? 1e30F : -3e38F;
    });
    problem.options.mask = mask;
    CHECK(relative_error(problem.run(context, random), problem.expected()) < 2e-6);
  });
}

TEST_CASE("attention's scale does not overflow large queries") {
  for_each_isa([](const stemk::Context& context) {
    for (const float scale : {0.01F, 100.0F}) {
      Random random{1};
      AttentionCase problem{7, 50, 8, 8, random};
      problem.options.scale = scale;
      for (const auto& [tensor, gain] : {std::pair{&problem.query, 1e38F}, {&problem.key, 1e-30F}})
        for_each_place(tensor->shape(), [&](const Shape& place) { at(*tensor, place) *= gain; });
      CHECK(relative_error(problem.run(context, random), problem.expected()) < 2e-6);
    }
  });
}

TEST_CASE("attention keeps its stated accuracy on large scores, offsets and equal weights") {
  for (int seed = 0; seed < seeds(24); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Index depth = random.pick({8, 64, 200});
    AttentionCase problem{random.pick({1, 7}), random.pick({40, 512, 3000}), depth, 20, random};
    const float sharpness[] = {0, 1, 30};
    const float scale = sharpness[seed % 3] / std::sqrt(static_cast<float>(depth));
    problem.options.scale = scale;
    const float offset = seed % 2 == 0 ? 0 : 2;
    for (const Tensor& tensor : {problem.query, problem.key})
      for_each_place(tensor.shape(), [&](const Shape& place) { at(tensor, place) += offset; });
    // No value exceeds 1, and in the first half of the channels all keys have the same.
    for_each_place(problem.value.shape(), [&](const Shape& place) {
      if (place[2] < 10) at(problem.value, place) = 0.5F + 0.0537F * static_cast<float>(place[2]);
    });
    const double longest = std::sqrt(static_cast<double>(depth) * (offset * offset + 1.0 / 3));
    const double bound = 1e-5 + 2e-7 * scale * longest * longest;
    const Expected expected = problem.expected();
    for_each_isa([&](const stemk::Context& context) {
      const std::vector<float> values = problem.run(context, random).values();
      CHECK(
          std::equal(values.begin(), values.end(), expected.values.begin(),
                     [&](float value, double exact) { return std::abs(value - exact) <= bound; }));
    });
  }
}

TEST_CASE("attention averages values near the largest float without overflow") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    AttentionCase problem{30, 700, 8, 9, random};
    for_each_place(problem.value.shape(), [&](const Shape& place) {
      at(problem.value, place) = 2e38F + 1e38F * at(problem.value, place);
    });
    CHECK(relative_error(problem.run(context, random), problem.expected()) < 2e-6);
  });
}

TEST_CASE("what is hidden from a query changes no bit of its output, even if it is not finite") {
  for_each_isa([](const stemk::Context& context) {
    for (int seed = 0; seed < seeds(60); ++seed) {
      CAPTURE(seed);
      Random random{seed};
      const Index queries = random.pick({1, 2, 9, 60});
      const Index keys = random.pick({2, 70, 1100});
      AttentionCase problem{queries, keys, random.between(1, 40), random.between(1, 80), random};
      const Tensor mask = Tensor::of({queries, keys}, Order::Scrambled, random);
      problem.options.mask = mask;
      problem.options.causal = random.one_in(2);
      // Every third query may see the keys that will be spoilt.
      const Index first = random.between(0, keys - 1);
      const Index end = random.pick({first + 1, keys});
      const auto sees = [&](Index row) {
        return row % 3 == 2 && (!problem.options.causal || first <= keys - queries + row);
      };
      for_each_place(mask.shape(), [&](const Shape& place) {
        if (place[0] % 3 != 2 && place[1] >= first && place[1] < end) at(mask, place) = -INFINITY;
      });
      const Tensor clean = problem.run(context, random);

      const auto spoil = [&](const Tensor& tensor, float poison) {
        for (Index item = 0; item < tensor.shape()[0]; ++item) {
          for (Index key = first; key < end; ++key)
            tensor(item, key, tensor.shape()[2] - 1) = poison;
        }
      };
      if (seed % 3 != 0) spoil(problem.key, random.pick({NAN, INFINITY, 3e38F}));
      const float poison = random.pick({NAN, INFINITY});
      if (seed % 3 != 1) spoil(problem.value, poison);
      const Tensor output = problem.run(context, random);
      int wrong = 0;
      for_each_place(output.shape(), [&](const Shape& place) {
        const float value = at(output, place);
        if (!sees(place[1])) {
          wrong += value == at(clean, place) ? 0 : 1;
        } else if (seed % 3 == 0) {
          const bool is_reached = place[2] == output.shape()[2] - 1;
          wrong += (is_reached ? !std::isfinite(value) : value == at(clean, place)) ? 0 : 1;
        }
      });
      CHECK(wrong == 0);
    }
  });
}

TEST_CASE("a query that sees no key gives zeros") {
  for_each_isa([](const stemk::Context& context) {
    Random random{1};
    const float hidden = -INFINITY;
    for (const Index keys : {0, 40}) {
      AttentionCase problem{3, keys, 4, 5, random};
      problem.options.mask = {&hidden, {1, 1}};
      CHECK(problem.run(context, random).values() == std::vector<float>(30, 0.0F));
    }
  });
}

TEST_CASE("a NaN reaches exactly the queries that depend on it") {
  for_each_isa([](const stemk::Context& context) {
    for (int source = 0; source < 3; ++source) {
      Random random{source};
      AttentionCase problem{600, 600, 5, 1, random};
      problem.options.causal = true;
      const Tensor& spoilt = source == 0   ? problem.query
                             : source == 1 ? problem.key
                                           : problem.value;
      spoilt(0, 101, 0) = NAN;
      const Tensor output = problem.run(context, random);
      for (Index row = 0; row < 600; ++row)
        CHECK(std::isnan(output(0, row, 0)) == (source == 0 ? row == 101 : row >= 101));
    }
  });
}

}
}
