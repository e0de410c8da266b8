// The precisions and activations that the benchmarks take, by name.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <stemk/core/options.hpp>
#include <string>

namespace bench {

struct Precision {
  stemk::Precision level = stemk::Precision::fp32;
  double tolerance = 5e-6;  ///< A larger relative error means a wrong result.
};

inline std::map<std::string, Precision> precisions() {
  using enum stemk::Precision;
  return {{"exact", {exact}}, {"fp32", {}}, {"reduced", {reduced, 1e-3}}, {"int8", {int8, 3e-2}}};
}

struct Activation {
  stemk::Activation fused{};
  double (*exact)(double) = [](double x) { return x; };
};

inline std::map<std::string, Activation> activations() {
  using A = stemk::Activation;
  return {
      {"none", {}},
      {"relu", {A::relu(), [](double x) { return std::max(x, 0.0); }}},
      {"gelu", {A::gelu(), [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }}},
      {"silu", {A::silu(), [](double x) { return x / (1 + std::exp(-x)); }}},
      {"sigmoid", {A::sigmoid(), [](double x) { return 1 / (1 + std::exp(-x)); }}},
      {"tanh", {A::tanh(), [](double x) { return std::tanh(x); }}}};
}

}
