// Which algorithms can do a problem on a GPU, and which is likely to be fastest.
#pragma once

#include "stemk/backends/adapter_support.hpp"
#include "stemk/backends/cuda/plain_methods.hpp"
#include "stemk/backends/cuda/tensor_cores.hpp"

namespace stemk::inline STEMK_ABI::cuda {

enum class Algorithm { tensor_cores, direct, product, gather, cudnn };

constexpr const char* name(Algorithm algorithm) {
  return std::array{"tensor cores", "direct", "cuBLAS", "cuBLAS and gather",
                    "cuDNN"}[static_cast<std::size_t>(algorithm)];
}

/// What a GPU and its libraries have.
struct Means {
  const TensorCores* tensor_cores;  ///< Null unless it is a Hopper.
  bool cudnn;
};

// The estimates below are rough, in microseconds on an H100. They flatter the libraries, so that a
// close call goes to them.

inline double memory_time(double floats) { return floats / 650e3; }

inline double tensor_core_time(const TensorCores& cores, const GemmSize& size) {
  const int count = cores.multiprocessors();
  return std::max(estimated_microseconds(size, best_tiling(size, count), count),
                  2 + memory_time(cpu::real(TensorCores::packed_floats(size))));
}

/// For a layer that is not empty, and moves that many floats.
inline double direct_time(const LayerProblem& problem, double floats) {
  constexpr double usual_miss = 1.15;
  const DirectSize size{problem, problem.output};
  return usual_miss *
         std::max(estimated_microseconds(size, best_division(size)), 1 + memory_time(floats));
}

/// For a batch of `[m, k]` times `[k, n]`, which moves that many floats.
inline double cublas_time(double batch, double m, double n, double k, double floats) {
  // Unless it is a product with a vector, cuBLAS walks through the reduction in few blocks.
  const double latency = std::min(m, n) > 1 ? std::min(k, 600.0) * 0.006 : 0;
  return 2 + latency + batch * m * n * k / 26e6 + memory_time(floats);
}

/// How many times as long as its arithmetic cuDNN takes over a layer.
inline double cudnn_waste(const LayerProblem& problem) {
  const bool is_depthwise = problem.in_per_group() == 1 && problem.out_per_group() == 1;
  // It has a kernel of its own for 3 by 3 taps, but only with the channels first.
  if (is_depthwise && !problem.transposed()) {
    if (problem.channels_last) return 40;
    if (problem.spatial_rank() == 2 && problem.taps() == 9) return 1;
  }
  // Few filters leave its tiles empty.
  const double filters = std::max(cpu::real(problem.out_per_group()), 1.0);
  return (problem.transposed() ? 8 : 1) * std::max((problem.taps() > 128 ? 24 : 8) / filters, 1.0);
}

inline bool suits_tensor_cores(const Matrices& product) {
  return product.options.precision != Precision::exact && has_short_strides(product.a.layout()) &&
         TensorCores::can_count(TensorCores::size_of(product));
}

inline bool prefers_tensor_cores(const TensorCores& cores, const Matrices& product) {
  const GemmSize size = TensorCores::size_of(product);
  const double batch = cpu::real(size.groups);
  const double m = cpu::real(size.rows);
  const double n = cpu::real(size.columns);
  const double k = cpu::real(product.a.shape()[2]);
  const double in_b = (product.b.strides()[0] == 0 ? 1 : batch) * k * n;
  const double packing = 1.5 + memory_time(3 * in_b);
  // In TF32, cuBLAS has the tensor cores too, and packs nothing.
  return product.options.precision == Precision::fp32 &&
         packing + tensor_core_time(cores, size) <
             cublas_time(batch, m, n, k, batch * m * (k + n) + in_b);
}

/// What a layer's constants mean for the choice.
struct WeightFacts {
  bool finite = true;  ///< If not, they must never meet padding's zeros.
  bool has_bias = true;
};

/// The best comes first.
inline std::vector<Algorithm> algorithms_for(const LayerProblem& problem, WeightFacts weights,
                                             Means means) {
  const double inputs = cpu::real(problem.input.elements());
  const double outputs =
      cpu::real(problem.output.elements()) * (problem.activation.is_gate() ? 2 : 1);
  const double in = cpu::real(problem.in_per_group());
  const double out = cpu::real(problem.out_per_group());
  const double groups = cpu::real(problem.groups);
  const double taps = cpu::real(problem.taps());
  const double floats = inputs + outputs + groups * in * out * taps;
  const double products = (problem.transposed() ? inputs * out : outputs * in) * taps;
  const double positions = inputs / std::max(groups * in, 1.0);
  const double pass = 1.5 + memory_time(outputs);
  const double last_pass =
      weights.has_bias || problem.activation.kind != Activation::Kind::None ? pass : 0;

  std::vector<std::pair<double, Algorithm>> timed;
  if (has_short_axes(problem)) {
    const double direct = inputs > 0 && outputs > 0 ? direct_time(problem, floats) : 0;
    timed.emplace_back(direct + (problem.activation.is_gate() ? pass : 0), Algorithm::direct);

    const GemmSize size = Lowering{problem}.size();
    if (means.tensor_cores != nullptr && products > 0 && problem.precision != Precision::exact &&
        weights.finite && has_short_strides(problem.dense(problem.input.shape())) &&
        TensorCores::can_count(size))
      timed.emplace_back(tensor_core_time(*means.tensor_cores, size), Algorithm::tensor_cores);

    const double gathered = positions * groups * out * taps;
    if (problem.transposed() && gathered <= std::max(16 * floats, 1e7)) {
      timed.emplace_back(cublas_time(groups, out * taps, positions, in, floats + gathered) +
                             memory_time(gathered) + pass,
                         Algorithm::gather);
    }
  }
  if (ProductMethod::suits(problem))
    timed.emplace_back(
        cublas_time(1, out, positions, in, floats) + (positions > 1 ? 0.5 : 0) + last_pass,
        Algorithm::product);
  if (means.cudnn && weights.finite && exceeds_32_bits(problem) == nullptr) {
    timed.emplace_back(2 + 0.03 * in * taps + products * cudnn_waste(problem) / 20e6 +
                           memory_time(floats) + last_pass,
                       Algorithm::cudnn);
  }
  std::sort(timed.begin(), timed.end());
  std::vector<Algorithm> order(timed.size());
  std::transform(timed.begin(), timed.end(), order.begin(),
                 [](auto entry) { return entry.second; });
  return order;
}

}
