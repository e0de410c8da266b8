#include <cmath>

#include "support/providers.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

/// Views of rank 3, of which the batch may be 1. The options' scale must be set.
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

  [[nodiscard]] std::vector<double> weights(Index item, Index row) const {
    const Index keys = key.shape()[1];
    const Index seen = options.causal ? keys - query.shape()[1] + row + 1 : keys;
    std::vector<double> all;
    double peak = -1e300;
    for (Index j = 0; j < seen; ++j) {
      double score = 0;
      for (Index d = 0; d < query.shape()[2]; ++d)
        score += double{query(item, row, d)} * key(item % key.shape()[0], j, d);
      all.push_back(score * *options.scale + (options.mask.absent() ? 0 : options.mask(row, j)));
      peak = std::max(peak, all.back());
    }
    double total = 1e-300;
    for (double& weight : all) total += weight = std::exp(weight - peak);
    for (double& weight : all) weight /= total;
    return all;
  }

  [[nodiscard]] Expected expected() const {
    Expected result{output_shape()};
    for_each_place({2, query.shape()[1]}, [&](const Shape& place) {
      const std::vector<double> row = weights(place[0], place[1]);
      for (Index c = 0; c < value.shape()[2]; ++c) {
        double sum = 0;
        for (std::size_t j = 0; j < row.size(); ++j)
          sum += row[j] * value(place[0] % value.shape()[0], j, c);
        result.add({place[0], place[1], c}, sum);
      }
    });
    return result;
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
    for (int seed = 0; seed < 120; ++seed) {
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

TEST_CASE("attention takes several blocks of queries, with the same bits on any threads") {
  Random random{1};
  AttentionCase problem{333, 333, 300, 200, random};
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
