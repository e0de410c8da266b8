// Tensors that are too large for 32-bit offsets, and too large for the machine.
#include "support/providers.hpp"
#include "support/tensor.hpp"

#ifdef __linux__
#include "support/process.hpp"
#endif

namespace test {
namespace {

using stemk::Buffer;

/// Small whole numbers, whose period divides no power of two, so that a wrapped offset shows.
float pattern(Index i) { return static_cast<float>(i % 11 - 5); }

// It needs 18 GB, so only "./run check-all large" runs it.
TEST_CASE("tensors of more than 2^31 elements give right values" * doctest::skip()) {
  constexpr Index channels = 64;
  constexpr Index length = (Index{1} << 25) + (Index{1} << 20) + 3;
  const stemk::Context context{isolated()};
  Buffer input{Layout{channels * length}};
  Buffer output{Layout{channels * length}};
  float* x = input.view().data();
  for (Index i = 0; i < channels * length; ++i) x[i] = pattern(i);
  Random random{1};

  // `exact(channel, position)` is compared along the whole length, in the first and last channels.
  const auto check = [&](const View<float>& y, const auto& exact) {
    Index wrong = 0;
    for (const Index channel : {Index{0}, channels - 1}) {
      for (Index position = length - 1; position >= 0; position -= 997)
        wrong += std::abs(y(0, channel, position) - exact(channel, position)) < 1e-3 ? 0 : 1;
    }
    CHECK(wrong == 0);
    std::fill_n(y.data(), channels * length, NAN);
  };
  for (const Layout& layout :
       {Layout{1, channels, length}, Layout::channels_last({1, channels, length})}) {
    const View<const float> in{x, layout};
    const View<float> out{output.view().data(), layout};
    for (const auto& [taps, groups] : {std::pair<Index, Index>{1, 1}, {3, 1}, {3, channels}}) {
      const Tensor weights = Tensor::of({channels, channels / groups, taps}, Order::Dense, random);
      stemk::Conv{context, layout, weights, {}, {.padding = {taps - 1, 0}, .groups = groups}}.run(
          in, out);
      const auto exact = [&, span = taps, first = groups / channels](Index channel,
                                                                     Index position) {
        double sum = 0;
        for_each_place(Shape{weights.shape()[1], span}, [&](const Shape& place) {
          const Index at = position + place[1] + 1 - span;
          if (at >= 0)
            sum += weights(channel, place[0], place[1]) * in(0, first * channel + place[0], at);
        });
        return sum;
      };
      check(out, exact);
      if (taps > 1) continue;
      stemk::gemm(context, weights.reshape({1, channels, channels}), in, out);
      check(out, exact);
    }
  }
}

// Sanitizers reserve more address space than any cap allows.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("an absurd shape is refused under a memory cap") {
  const stemk::Context context{isolated({.force_cpu = true})};
  const float one = 1;
  const auto refusal = [&](const Shape& input, const Shape& weights, const Shape& padding) {
    return failure_of([&] {
      const View<const float> repeated{&one, weights, Shape::filled(weights.rank(), 0)};
      Buffer{stemk::Conv{context, input, repeated, {}, {.padding = padding}}.output_layout()};
    });
  };
  CHECK(in_child([&] {
          const rlimit cap{rlim_t{4} << 30, rlim_t{4} << 30};
          constexpr Index huge = Index{1} << 29;
          return setrlimit(RLIMIT_AS, &cap) == 0 &&
                 refusal({huge, huge, huge}, {1, huge, 1}, {}).starts_with("TooLarge") &&
                 refusal({1, huge, 1}, {huge, huge, 1}, {}).starts_with("TooLarge") &&
                 refusal({1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, {huge}).starts_with("TooLarge") &&
                 refusal({1, 1, huge * huge}, {1, 1, 3}, {}).starts_with("OutOfMemory");
        }) == 0);
}
#endif

}
}
