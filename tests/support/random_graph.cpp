#include "random_graph.hpp"

#include <doctest/doctest.h>

#include <functional>

namespace test {
namespace {

using stemk::PadMode;
using stemk::Value;

class Builder {
 public:
  Builder(RandomGraph& model, Random& random, bool streams, std::size_t planned)
      : model_(model), graph_(model.graph), random_(random), streams_(streams), planned_(planned) {}

  void build() {
    Shape shape{random_.between(1, 2), random_.between(1, 3)};
    if (random_.one_in(4)) shape.push_back(random_.between(2, 4));
    shape.push_back(6 * random_.between(8, 14));
    Twin x = input(shape, 6 * random_.between(5, 7));
    if (random_.one_in(4)) x = combined(x, '+', input(shape, length(x, 1)));
    if (random_.one_in(3)) {
      const Index stride = random_.between(2, 3);
      x = combined(x, '+', resampled(resampled(x, false, stride), true, stride));
    }
    for (Index count = random_.between(2, 6); count > 0; --count) {
      const bool is_modest = length(x, 1) > 20 && length(x, 0) < 200;
      x = is_modest && random_.one_in(3) ? other_length(x) : same_length(x, 2);
      if (model_.outputs.size() < 2 && random_.one_in(6)) output(x);
    }
    output(x);
  }

 private:
  using Reference = std::function<Expected(std::size_t)>;

  Twin twin(const Value& value, const Reference& reference) const {
    Twin result{value, {rounded(reference(0)), rounded(reference(1))}};
    REQUIRE(to_string(value.shape()) == to_string(result.exact[planned_].shape()));
    return result;
  }
  static Index channels(const Twin& x) { return x.exact[0].shape()[1]; }
  static Index length(const Twin& x, std::size_t signal) { return x.exact[signal].shape().back(); }
  static int rank(const Twin& x) { return x.exact[0].rank(); }

  Twin input(Shape shape, Index shorter) {
    const Order order = random_.pick({Order::Dense, Order::ChannelsLast});
    const Tensor longer = Tensor::of(shape, order, random_);
    shape[shape.rank() - 1] = shorter;
    const std::array signals{longer, Tensor::of(shape, any_order(random_), random_)};
    return model_.sources.emplace_back(Twin{graph_.input(signals[planned_].layout()), signals});
  }

  void output(const Twin& x) { graph_.output(model_.outputs.emplace_back(x).value); }

  /// One value for each channel: a constant, or an input with no time.
  Twin by_channel(const Twin& x) {
    Shape shape = Shape::filled(rank(x), 1);
    shape[1] = channels(x);
    const Tensor values = Tensor::of(shape, any_order(random_), random_);
    if (model_.sources.size() > 3 || !random_.one_in(4))
      return {graph_.constant(values), {values, values}};
    return model_.sources.emplace_back(Twin{graph_.input(shape), {values, values}});
  }

  Twin combined(const Twin& a, char sign, const Twin& b) {
    return twin(sign == '+'   ? a.value + b.value
                : sign == '-' ? a.value - b.value
                              : a.value * b.value,
                [&](std::size_t i) { return reference_arithmetic(a.exact[i], sign, b.exact[i]); });
  }

  Twin activated(const Twin& x, const stemk::Activation& activation) {
    return twin(graph_.apply(x.value, activation), [&](std::size_t i) {
      return reference_fused(exactly(x.exact[i]), {.activation = activation});
    });
  }

  Tensor weights(const Shape& shape) {
    Tensor result = Tensor::of(shape, any_order(random_), random_);
    const float gain =
        1.5F / std::sqrt(static_cast<float>(shape.elements()) / static_cast<float>(shape[0]));
    for_each_place(shape, [&](const Shape& place) { at(result, place) *= gain; });
    return result;
  }

  /// The options are those of the time axis. The rows keep their number.
  Twin layer(const Twin& x, bool transposed, Index outputs, Index taps, Index stride,
             Index dilation, Index begin, Index end) {
    const Index groups = outputs == channels(x) && random_.one_in(4) ? outputs : 1;
    Shape shape =
        transposed ? Shape{channels(x), outputs / groups} : Shape{outputs, channels(x) / groups};
    stemk::ConvTransposeOptions options{{stride}, {begin, end}, {dilation}, groups, {0}};
    if (rank(x) == 4) {
      const Index margin = random_.between(0, 1);
      shape.push_back(2 * margin + 1);
      options = {{1, stride}, {margin, begin, margin, end}, {1, dilation}, groups, {0, 0}};
    }
    shape.push_back(taps);
    const Tensor filters = weights(shape);
    const Tensor bias = random_.one_in(3) ? Tensor{} : Tensor::of({outputs}, Order::Dense, random_);
    return twin(transposed
                    ? graph_.conv_transpose(x.value, filters, bias, options)
                    : graph_.conv(x.value, filters, bias,
                                  {options.stride, options.padding, options.dilation, groups}),
                [&](std::size_t i) {
                  return reference_conv(transposed, x.exact[i], filters, bias, options);
                });
  }

  /// Multiplies or divides the length by the stride.
  Twin resampled(const Twin& x, bool up, Index stride) {
    const Index extra = random_.between(0, 4);
    const Index begin = random_.between(0, extra);
    return layer(x, up, channels(x), stride + extra, stride, 1, begin, extra - begin);
  }

  Twin padded(const Twin& x, Index begin, Index end) {
    stemk::PadOptions options{{begin, end},
                              random_.pick({PadMode::constant, PadMode::reflect, PadMode::replicate,
                                            streams_ ? PadMode::constant : PadMode::circular}),
                              random_.pick({0.0F, 0.5F})};
    if (rank(x) == 4 && random_.one_in(2)) options.amounts = {1, begin, -1, end};
    return twin(graph_.pad(x.value, options),
                [&](std::size_t i) { return reference_pad(x.exact[i], options); });
  }

  Twin conv(const Twin& x, Index outputs) {
    const Index taps = random_.between(1, 4);
    const Index dilation = random_.between(1, 3);
    const Index reach = (taps - 1) * dilation;
    const Index begin = random_.one_in(2) ? reach : random_.between(0, reach);
    if (random_.one_in(3)) {
      Twin input = padded(x, begin, reach - begin);
      while (random_.one_in(2))
        input = activated(input, AnyActivation{random_, channels(x), false});
      return layer(input, false, outputs, taps, 1, dilation, 0, 0);
    }
    return layer(x, false, outputs, taps, 1, dilation, begin, reach - begin);
  }

  Twin permuted(const Twin& x, const Shape& order) {
    return twin(graph_.permute(x.value, order),
                [&](std::size_t i) { return exactly(x.exact[i].permute(order)); });
  }
  Twin reshaped(const Twin& x, const Shape& shape) {
    return twin(graph_.reshape(x.value, shape), [&](std::size_t i) {
      return exactly(rounded(exactly(x.exact[i])).reshape(shape));
    });
  }
  /// `cut` counts from the end.
  Twin sliced(const Twin& x, int axis, Index begin, Index cut, Index step = 1) {
    return twin(
        cut > 0 ? graph_.slice(x.value, axis, begin, -cut, step)
                : graph_.slice(x.value, axis, begin, INT64_MAX, step),
        [&](std::size_t i) {
          return exactly(x.exact[i].slice(axis, begin, x.exact[i].shape()[axis] - cut, step));
        });
  }
  Twin joined(const Twin& a, const Twin& b) {
    return twin(graph_.concatenate({a.value, b.value}, 1), [&](std::size_t i) {
      Shape shape = a.exact[i].shape();
      shape[1] += channels(b);
      Expected all{shape};
      for_each_place(shape, [&](const Shape& place) {
        Shape own = place;
        if (place[1] >= channels(a)) own[1] -= channels(a);
        all.add(place, at((place[1] < channels(a) ? a : b).exact[i], own));
      });
      return all;
    });
  }

  Twin normalised(const Twin& x) {
    const Shape axes =
        streams_ || (channels(x) > 3 && random_.one_in(2)) ? Shape{1} : Shape{rank(x) - 1, 1};
    const Norm kind = random_.pick({Norm::Standard, Norm::Rms, Norm::Softmax});
    const stemk::NormOptions options{.epsilon = 0.1F, .axes = axes};
    return twin(kind == Norm::Softmax ? graph_.softmax(x.value, 1)
                : kind == Norm::Rms   ? graph_.rms_norm(x.value, options)
                                      : graph_.layer_norm(x.value, options),
                [&](std::size_t i) {
                  return reference_norm(kind, x.exact[i], kind == Norm::Softmax ? Shape{1} : axes,
                                        0, 0.1F);
                });
  }

  /// On `[N, time, C]`.
  Twin linear(const Twin& x) {
    const Index size = x.exact[0].shape()[2];
    const Tensor matrix = weights({size, size});
    return twin(graph_.linear(x.value, matrix), [&](std::size_t i) {
      return reference_gemm(x.exact[i], matrix.transposed(), x.exact[i], {});
    });
  }

  Twin recurrent(const Twin& x) {
    const bool is_lstm = random_.one_in(2);
    const Shape shape = x.exact[0].shape();
    const Index directions = !streams_ && shape[2] % 2 == 0 ? 2 : 1;
    const RecurrentCase layers{is_lstm, shape[2], shape[2] / directions, 1, directions, random_};
    const stemk::RecurrentOptions options{.bidirectional = directions > 1};
    return twin(is_lstm ? graph_.lstm(x.value, layers.weights, options)
                        : graph_.gru(x.value, layers.weights, options),
                [&](std::size_t i) {
                  std::vector<double> hidden(static_cast<std::size_t>(shape[0] * shape[2]));
                  std::vector<double> cell = hidden;
                  return reference_recurrent(x.exact[i], layers.weights, directions, hidden,
                                             is_lstm ? &cell : nullptr);
                });
  }

  Twin attended(const Twin& x) {
    const Twin query = activated(linear(x), stemk::Activation::tanh());
    const stemk::AttentionOptions options{.causal = streams_ || random_.one_in(2),
                                          .window = random_.between(streams_ ? 1 : 0, 9)};
    return twin(graph_.attention(query.value, query.value, x.value, options), [&](std::size_t i) {
      return reference_attention(query.exact[i], query.exact[i], x.exact[i], options);
    });
  }

  Twin as_sequence(const Twin& x) {
    const Shape shape = x.exact[0].shape();
    Twin y =
        permuted(rank(x) == 4 ? reshaped(x, {shape[0], shape[1] * shape[2], -1}) : x, {0, 2, 1});
    y = random_.one_in(3) ? linear(y) : random_.one_in(2) ? recurrent(y) : attended(y);
    y = permuted(y, {0, 2, 1});
    return rank(x) == 4 ? reshaped(y, {shape[0], shape[1], shape[2], -1}) : y;
  }

  Twin same_length(const Twin& x, int depth) {
    switch (random_.between(0, depth > 0 ? 11 : 7)) {
      case 0: return activated(x, AnyActivation{random_, channels(x), true});
      case 1:
        return conv(activated(x, AnyActivation{random_, channels(x), false}),
                    random_.between(1, 6));
      case 2: return activated(conv(x, 4), AnyActivation{random_, 4, true});
      case 3: return combined(conv(x, channels(x)), random_.pick({'+', '*', '-'}), by_channel(x));
      case 4: return combined(combined(normalised(x), '*', by_channel(x)), '+', by_channel(x));
      case 5: return as_sequence(x);
      case 6: return resampled(resampled(x, true, 2), false, 2);
      case 7: return channels(x) > 1 ? sliced(x, 1, 1, 0, random_.between(1, 2)) : conv(x, 18);
      case 8:
        return joined(same_length(x, depth - 1), random_.one_in(2) ? x : same_length(x, depth - 1));
      default: break;
    }
    Twin branch = same_length(same_length(x, depth - 1), 0);
    if (channels(branch) != channels(x)) branch = conv(branch, channels(x));
    if (random_.one_in(4)) return combined(x, '*', activated(branch, stemk::Activation::sigmoid()));
    const char sign = random_.pick({'+', '+', '-'});
    return random_.one_in(2) ? combined(x, sign, branch) : combined(branch, sign, x);
  }

  Twin other_length(const Twin& x) {
    const auto some = [&](Index low, Index high) { return random_.between(low, high); };
    const Shape shape = x.exact[0].shape();
    switch (some(0, 4)) {
      case 0: return padded(x, some(-3, 9), some(-3, 9));
      case 1: return sliced(x, rank(x) - 1, some(0, 4), some(0, 4), some(1, 2));
      case 2:
        return layer(x, false, some(1, 5), some(1, 4), some(1, 2), some(1, 2), some(0, 5),
                     some(0, 5));
      case 3:
        return layer(x, true, some(1, 5), some(1, 5), some(1, 3), some(1, 2), some(0, 5),
                     some(0, 5));
      default: break;
    }
    if (rank(x) == 4 || shape[1] % 2 != 0) return resampled(x, true, 2);
    // A pixel shuffle.
    return reshaped(permuted(reshaped(x, {shape[0], shape[1] / 2, 2, -1}), {0, 1, 3, 2}),
                    {shape[0], shape[1] / 2, -1});
  }

  RandomGraph& model_;
  stemk::Graph& graph_;
  Random& random_;
  bool streams_;
  std::size_t planned_;
};

}

RandomGraph::RandomGraph(Random& random, bool streams, std::size_t planned) {
  Builder{*this, random, streams, planned}.build();
}

std::vector<View<const float>> RandomGraph::inputs(std::size_t signal) const {
  std::vector<View<const float>> views;
  views.reserve(sources.size());
  for (const Twin& source : sources) views.emplace_back(source.exact[signal]);
  return views;
}

void RandomGraph::check(const Tensor& result, std::size_t output, std::size_t signal) const {
  Expected expected = exactly(outputs[output].exact[signal]);
  // Inner values are about 1, and the errors of a few dozen nodes add up.
  for (double& magnitude : expected.magnitudes) magnitude = 4 * std::max(magnitude, 1.0);
  check_result(result, expected);
}

GraphPlayer::GraphPlayer(const RandomGraph& model, std::size_t signal, Random& random)
    : inputs(model.inputs(signal)), given(model.outputs.size()) {
  for (const Twin& output : model.outputs)
    outputs.emplace_back(make_layout(output.exact[signal].shape(), any_order(random), random),
                         random);
}

void GraphPlayer::play(stemk::NetworkStream& stream, Random& random) {
  std::array<View<const float>, 4> from;
  std::array<View<float>, 3> to;
  const auto next_outputs = [&](auto frames_of) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      to[i] = outputs[i].slice(-1, given[i], given[i] + frames_of(i));
      given[i] += to[i].shape().back();
    }
    return std::span{to}.first(outputs.size());
  };
  const Index length = inputs[0].shape().back();
  Index block = random.pick({1, 2, 6, 12});
  for (Index done = 0, frames = 0; done < length; done += frames) {
    if (random.one_in(8) || block == 0) block = random.between(0, 20);
    frames = std::min(block, length - done);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      from[i] =
          inputs[i].shape().back() == 1 ? inputs[i] : inputs[i].slice(-1, done, done + frames);
    stream.run(std::span{from}.first(inputs.size()),
               next_outputs([&](std::size_t i) { return stream.output_frames(frames, i); }));
  }
  stream.flush(next_outputs([&](std::size_t i) { return stream.flush_frames(i); }));
}

}
