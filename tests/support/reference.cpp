#include "reference.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

namespace test {
namespace {

std::size_t flat(const Shape& shape, const Shape& place) {
  Index index = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) index = index * shape[axis] + place[axis];
  return static_cast<std::size_t>(index);
}

/// The element of a view that broadcasts to where `place` is from.
double broadcast_at(const View<const float>& view, const Shape& place) {
  Shape own = view.shape();
  for (int axis = 0; axis < own.rank(); ++axis)
    own[axis] = own[axis] == 1 ? 0 : place[place.rank() - own.rank() + axis];
  return at(view, own);
}

Shape conv_shape(bool transposed, const Shape& input, const Shape& weights,
                 const stemk::ConvTransposeOptions& o) {
  const int rank = input.rank() - 2;
  Shape shape{input[0], transposed ? weights[1] * o.groups : weights[0]};
  for (int i = 0; i < rank; ++i) {
    const Index span = o.dilation[i] * (weights[2 + i] - 1) + 1;
    const Index padding = o.padding[i] + o.padding[rank + i];
    shape.push_back(transposed
                        ? (input[2 + i] - 1) * o.stride[i] + span - padding + o.output_padding[i]
                        : (input[2 + i] + padding - span) / o.stride[i] + 1);
  }
  return shape;
}

}

void Expected::add(const Shape& place, double term) {
  values[flat(shape, place)] += term;
  magnitudes[flat(shape, place)] += std::abs(term);
}

Expected reference_gemm(const View<const float>& a, const View<const float>& b,
                        const View<const float>& c, const stemk::GemmOptions& options) {
  Expected expected{c.shape()};
  const int last = c.rank() - 1;
  for_each_place(c.shape(), [&](const Shape& place) {
    if (options.beta != 0) expected.add(place, double{options.beta} * at(c, place));
    Shape in_a = place;
    Shape in_b = place;
    for (Index k = 0; k < a.shape().back() && options.alpha != 0; ++k) {
      in_a[last] = in_b[last - 1] = k;
      expected.add(place, options.alpha * broadcast_at(a, in_a) * broadcast_at(b, in_b));
    }
  });
  return expected;
}

Expected reference_conv(bool transposed, const View<const float>& input,
                        const View<const float>& weights, const View<const float>& bias,
                        const stemk::ConvTransposeOptions& options) {
  Expected expected{conv_shape(transposed, input.shape(), weights.shape(), options)};
  if (!bias.absent())
    for_each_place(expected.shape,
                   [&](const Shape& place) { expected.add(place, bias(place[1])); });

  // A tap joins each position of the coarse side, whose channels are the weights' first axis, to
  // one of the fine side. A transposed convolution only swaps which side is the input.
  const Shape& coarse = transposed ? input.shape() : expected.shape;
  const Shape& fine = transposed ? expected.shape : input.shape();
  const Index fine_per_group = weights.shape()[1];
  Shape kernel = weights.shape();
  kernel[0] = kernel[1] = 1;
  for_each_place(coarse, [&](const Shape& from) {
    for_each_place(kernel, [&](Shape tap) {
      Shape to = from;
      for (int i = 0; i + 2 < to.rank(); ++i) {
        to[2 + i] =
            from[2 + i] * options.stride[i] + tap[2 + i] * options.dilation[i] - options.padding[i];
        if (to[2 + i] < 0 || to[2 + i] >= fine[2 + i]) return;
      }
      tap[0] = from[1];
      to[1] = from[1] / (coarse[1] / options.groups) * fine_per_group;
      for (; tap[1] < fine_per_group; ++tap[1], ++to[1]) {
        expected.add(transposed ? to : from,
                     double{at(weights, tap)} * at(input, transposed ? from : to));
      }
    });
  });
  return expected;
}

double reference_activation(const stemk::Activation& activation, double x, double gate,
                            Index channel) {
  using Kind = stemk::Activation::Kind;
  const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
  const auto times = [](double value, double factor) { return factor == 0 ? 0 : value * factor; };
  const auto parameter = [&](int which) -> double {
    const std::span<const float> all = activation.by_channel[which];
    return all[static_cast<std::size_t>(channel) % all.size()];
  };
  switch (activation.kind) {
    case Kind::Softsign: return std::isinf(x) ? std::copysign(1.0, x) : x / (1 + std::abs(x));
    case Kind::HardSwish: return times(x, std::clamp((x + 3) / 6, 0.0, 1.0));
    case Kind::Prelu: return x < 0 ? x * parameter(0) : x;
    case Kind::Snake:
      return std::isinf(x) ? x
                           : x + std::pow(std::sin(parameter(0) * x), 2) / (parameter(1) + 1e-9);
    case Kind::LeakyRelu: return x < 0 ? x * activation.first : x;
    case Kind::Clamp: return std::clamp<double>(x, activation.first, activation.second);
    case Kind::Elu: return x < 0 ? activation.first * std::expm1(x) : x;
    case Kind::Gelu: return times(x, std::erfc(-x / std::numbers::sqrt2) / 2);
    case Kind::GeluTanh:
      return times(
          x, (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
    case Kind::Silu: return times(x, sigmoid(x));
    case Kind::Tanh: return std::tanh(x);
    case Kind::Sigmoid: return sigmoid(x);
    case Kind::Glu: return x * sigmoid(gate);
    case Kind::GatedTanh: return std::tanh(x) * sigmoid(gate);
    default: return x;
  }
}

Expected reference_fused(const Expected& sums, const Fused& steps) {
  Expected before = sums;
  if (!steps.addend.absent())
    for_each_place(sums.shape, [&](const Shape& place) {
      before.add(place, broadcast_at(steps.addend, place));
    });
  const int channel = steps.channel_axis;
  Shape shape = sums.shape;
  if (steps.activation.is_gate()) shape[channel] /= 2;
  Expected after{shape};
  for_each_place(shape, [&](const Shape& place) {
    Shape gate_place = place;
    gate_place[channel] += sums.shape[channel] - shape[channel];
    const std::size_t value = flat(sums.shape, place);
    const std::size_t gate = flat(sums.shape, gate_place);
    const double scale = steps.scale.absent() ? 1 : steps.scale(place[channel]);
    after.add(place, scale * reference_activation(steps.activation, before.values[value],
                                                  before.values[gate], place[channel]));
    after.magnitudes[flat(shape, place)] +=
        before.magnitudes[value] + before.magnitudes[gate] * (1 + std::abs(before.values[value]));
    if (!steps.residual.absent()) after.add(place, broadcast_at(steps.residual, place));
  });
  return after;
}

Expected exactly(const View<const float>& view) {
  Expected expected{view.shape()};
  for_each_place(view.shape(), [&](const Shape& place) { expected.add(place, at(view, place)); });
  return expected;
}

Tensor rounded(const Expected& expected) {
  Random random{0};
  Tensor tensor{expected.shape, random};
  std::transform(expected.values.begin(), expected.values.end(), tensor.data(),
                 [](double value) { return static_cast<float>(value); });
  return tensor;
}

Expected reference_arithmetic(const View<const float>& a, char sign, const View<const float>& b) {
  Shape shape = (a.rank() > b.rank() ? a : b).shape();
  for (const Shape& own : {a.shape(), b.shape()}) {
    for (int axis = 0; axis < own.rank(); ++axis) {
      if (own[axis] != 1) shape[shape.rank() - own.rank() + axis] = own[axis];
    }
  }
  Expected expected{shape};
  for_each_place(shape, [&](const Shape& place) {
    const double left = broadcast_at(a, place);
    const double right = broadcast_at(b, place);
    expected.add(place, sign == '*' ? left * right : sign == '-' ? left - right : left + right);
  });
  return expected;
}

Expected reference_norm(Norm kind, const View<const float>& input, const Shape& axes, Index groups,
                        double epsilon) {
  const Shape& shape = input.shape();
  std::map<std::size_t, std::vector<Shape>> members;
  for_each_place(shape, [&](const Shape& place) {
    Shape group = place;
    for (const Index axis : axes) group[axis] = 0;
    if (groups > 0) group[1] /= shape[1] / groups;
    members[flat(shape, group)].push_back(place);
  });
  Expected expected{shape};
  for (const auto& [group, places] : members) {
    const auto count = static_cast<double>(places.size());
    double centre = kind == Norm::Softmax ? -1e300 : 0;
    for (const Shape& place : places) {
      if (kind == Norm::Standard) centre += at(input, place) / count;
      if (kind == Norm::Softmax) centre = std::max<double>(centre, at(input, place));
    }
    double total = 0;
    for (const Shape& place : places) {
      const double x = at(input, place) - centre;
      total += kind == Norm::Softmax ? std::exp(x) : x * x / count;
    }
    for (const Shape& place : places) {
      const double x = at(input, place) - centre;
      const double spread = std::sqrt(total + epsilon);
      expected.add(place, kind == Norm::Softmax ? std::exp(x) / total : x / spread);
      // The mean is subtracted as a float.
      if (kind == Norm::Standard)
        expected.magnitudes[flat(shape, place)] += std::abs(centre) / spread / 16;
    }
  }
  return expected;
}

Expected reference_pad(const View<const float>& input, const stemk::PadOptions& options) {
  using stemk::PadMode;
  const int axes = options.amounts.rank() / 2;
  const int first = input.rank() - axes;
  Shape shape = input.shape();
  for (int i = 0; i < axes; ++i) shape[first + i] += options.amounts[i] + options.amounts[axes + i];
  Expected expected{shape};
  for_each_place(shape, [&](const Shape& place) {
    Shape source = place;
    bool is_outside = false;
    for (int i = 0; i < axes; ++i) {
      const Index low = std::max<Index>(-options.amounts[i], 0);
      const Index high =
          input.shape()[first + i] - 1 + std::min<Index>(options.amounts[axes + i], 0);
      Index& x = source[first + i] -= options.amounts[i];
      is_outside = is_outside || x < low || x > high;
      while (options.mode != PadMode::constant && (x < low || x > high)) {
        const Index edge = x < low ? low : high;
        x = options.mode == PadMode::circular ? x + (x < low ? 1 : -1) * (high - low + 1)
            : options.mode == PadMode::reflect && low < high ? 2 * edge - x
                                                             : edge;
      }
    }
    expected.add(
        place, is_outside && options.mode == PadMode::constant ? options.value : at(input, source));
  });
  return expected;
}

Expected reference_recurrent(const View<const float>& input,
                             const std::vector<stemk::RecurrentWeights>& weights, Index directions,
                             std::vector<double>& hidden, std::vector<double>* cell) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto affine = [](const View<const float>& matrix, const View<const float>& bias, Index row,
                         const double* x) {
    double sum = bias.absent() ? 0 : bias(row);
    for (Index k = 0; k < matrix.shape()[1]; ++k) sum += matrix(row, k) * x[k];
    return sum;
  };
  const Index batch = input.shape()[0];
  const Index steps = input.shape()[1];
  const Index units = weights[0].hidden.shape()[1];
  Expected below = exactly(input);
  Expected output{{batch, steps, directions * units}};
  for (Index set = 0; set < std::ssize(weights); ++set) {
    const stemk::RecurrentWeights& w = weights[static_cast<std::size_t>(set)];
    if (set > 0 && set % directions == 0) below = std::exchange(output, Expected{output.shape});
    for_each_place({batch, steps}, [&](const Shape& place) {
      const Index step = set % directions == 0 ? place[1] : steps - 1 - place[1];
      const Index state = (set * batch + place[0]) * units;
      double* const h = hidden.data() + state;
      const std::vector<double> old(h, h + units);
      const double* x = below.values.data() + flat(below.shape, {place[0], step, 0});
      for (Index u = 0; u < units; ++u) {
        const auto from_input = [&](int gate) {
          return affine(w.input, w.input_bias, gate * units + u, x);
        };
        const auto from_state = [&](int gate) {
          return affine(w.hidden, w.hidden_bias, gate * units + u, old.data());
        };
        const auto sum = [&](int gate) { return from_input(gate) + from_state(gate); };
        if (cell != nullptr) {
          double& c = cell->data()[state + u];
          c = sigmoid(sum(1)) * c + sigmoid(sum(0)) * std::tanh(sum(2));
          h[u] = sigmoid(sum(3)) * std::tanh(c);
        } else {
          const double candidate = std::tanh(from_input(2) + sigmoid(sum(0)) * from_state(2));
          h[u] = candidate + sigmoid(sum(1)) * (h[u] - candidate);  // `std::lerp` can drop a NaN.
        }
        output.add({place[0], step, set % directions * units + u}, h[u]);
      }
    });
  }
  std::fill(output.magnitudes.begin(), output.magnitudes.end(), 1);
  return output;
}

Expected reference_attention(const View<const float>& query, const View<const float>& key,
                             const View<const float>& value,
                             const stemk::AttentionOptions& options) {
  const Shape& shape = query.shape();
  const Index keys = key.shape()[1];
  Expected expected{{shape[0], shape[1], value.shape()[2]}};
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(shape[2])));
  for_each_place({shape[0], shape[1]}, [&](const Shape& place) {
    const auto head_of = [&](const View<const float>& shared) {
      return place[0] / (shape[0] / shared.shape()[0]);
    };
    const Index key_head = head_of(key);
    const Index value_head = head_of(value);
    std::vector<std::pair<Index, double>> weights;
    double peak = -1e300;
    for (Index j = 0; j < keys; ++j) {
      const Index distance = keys - shape[1] + place[1] - j;
      if ((options.causal && distance < 0) ||
          (options.window > 0 && std::abs(distance) >= options.window))
        continue;
      double score = 0;
      for (Index d = 0; d < shape[2]; ++d)
        score += double{query(place[0], place[1], d)} * key(key_head, j, d);
      score = score * scale + (options.mask.absent() ? 0 : options.mask(place[1], j));
      weights.emplace_back(j, score);
      peak = std::max(peak, score);
    }
    double total = 1e-300;
    for (auto& [j, weight] : weights) total += weight = std::exp(weight - peak);
    for (Index c = 0; c < value.shape()[2]; ++c) {
      double sums[2] = {};  // By sign, so that `expected` learns the terms' magnitude.
      for (const auto& [j, weight] : weights) {
        const double term = weight * value(value_head, j, c);
        sums[term < 0 ? 1 : 0] += term;
      }
      for (const double sum : sums) expected.add({place[0], place[1], c}, sum / total);
    }
  });
  return expected;
}

double relative_error(const Tensor& result, const Expected& expected) {
  const std::vector<float> values = result.values();
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error += std::pow(values[i] - expected.values[i], 2);
    norm += std::pow(expected.values[i], 2);
  }
  return std::isnan(error) ? INFINITY : error == 0 ? 0 : std::sqrt(error / norm);
}

double worst_channel_error(const Tensor& result, const Expected& expected,
                           const std::vector<double>& least_levels) {
  const std::vector<float> values = result.values();
  const auto channels = static_cast<std::size_t>(expected.shape[1]);
  const std::size_t length = values.size() / static_cast<std::size_t>(expected.shape[0]) / channels;
  double worst = 0;
  for (std::size_t row = 0; row * length < values.size(); ++row) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = row * length; i < (row + 1) * length; ++i) {
      error += std::pow(values[i] - expected.values[i], 2);
      norm += std::pow(expected.values[i], 2);
    }
    if (std::isnan(error)) return INFINITY;
    if (!least_levels.empty())
      norm =
          std::max(norm, std::pow(least_levels[row % channels], 2) * static_cast<double>(length));
    if (error > 0) worst = std::max(worst, std::sqrt(error / norm));
  }
  return worst;
}

void check_result(const Tensor& result, const Expected& expected, double tolerance) {
  REQUIRE(to_string(result.shape()) == to_string(expected.shape));
  const std::vector<float> values = result.values();
  double loudest = 0;
  for (const double magnitude : expected.magnitudes) {
    if (std::isfinite(magnitude)) loudest = std::max(loudest, magnitude);
  }
  const auto is_right = [&](float value, double exact) {
    return std::isnan(exact) ? std::isnan(value)
                             : value == exact || std::abs(value - exact) <= tolerance * loudest;
  };
  std::size_t first_wrong = 0;
  while (first_wrong < values.size() && is_right(values[first_wrong], expected.values[first_wrong]))
    ++first_wrong;
  if (first_wrong < values.size()) {
    FAIL("element ", first_wrong, " of ", to_string(result.shape()), " is ", values[first_wrong],
         ", not ", expected.values[first_wrong]);
  }
  CHECK(result.gaps_intact());
}

}
