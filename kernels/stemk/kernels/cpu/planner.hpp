// Chooses a layer's algorithm from estimates of their cost. The choice never depends on the number
// of threads, so neither do the bits of the result.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "stemk/core/validate.hpp"
#include "stemk/kernels/cpu/direct.hpp"
#include "stemk/kernels/cpu/scalar_layer.hpp"
#include "stemk/kernels/cpu/tiled_layer.hpp"
#include "stemk/kernels/cpu/winograd.hpp"

namespace stemk::inline STEMK_ABI::cpu {

struct Candidate {
  double cycles;
  Direct::Kind direct;
  std::optional<Schemes> winograd;  ///< If set, in place of `direct`.
};

/// The tiled algorithms that can do a layer, cheapest first.
inline std::vector<Candidate> candidates(const Geometry& geometry, const Machine& machine) {
  std::vector<Candidate> all;
  const auto add = [&](const Candidate& candidate) {
    const auto dearer = [&](const Candidate& other) { return other.cycles > candidate.cycles; };
    all.insert(std::find_if(all.begin(), all.end(), dearer), candidate);
  };
  const LayerProblem& problem = geometry.problem;
  if (problem.in_channels() == 0 || problem.out_channels == 0) return all;
  for (const auto kind : {Direct::Kind::AlongPositions, Direct::Kind::AlongChannels, Direct::Kind::Depthwise}) {
    if (Direct::suits(kind, problem)) add({Direct::estimate(kind, geometry, machine), kind, {}});
  }
  if (problem.precision == Precision::exact) return all;
  for (const Schemes& schemes : Winograd::candidates(geometry)) add({Winograd::estimate(schemes, geometry, machine), {}, schemes});
  return all;
}

/// Null if the candidate's tiles would be out of proportion to the layer.
inline std::unique_ptr<LayerKernel> build(const Candidate& candidate, const Geometry& geometry,
                                          const LayerWeights& constants, const Machine& machine) {
  const Index weights = constants.weights.layout().elements();
  constexpr Index modest = Index{1} << 20;
  const auto too_far = [&](const Axis& axis) { return axis.last_offset() / axis.offset_spacing() > modest + weights; };
  if (volume(geometry.phases) > modest / 256 + weights || std::any_of(geometry.axes.begin(), geometry.axes.end(), too_far)) {
    return nullptr;
  }
  const int threads = machine.threads_for(candidate.cycles);
  Tiling tiling = candidate.winograd ? Winograd::tile(*candidate.winograd, geometry, machine, threads)
                                     : Direct::tile(candidate.direct, geometry, machine, threads);
  const Index limit = candidate.winograd ? modest + weights : 4 * modest + 512 * weights;
  if (std::max(tiling.input.size, tiling.output.size) > limit) return nullptr;

  std::unique_ptr<const Method> method;
  if (candidate.winograd) {
    method = std::make_unique<Winograd>(*candidate.winograd, std::move(tiling), geometry, constants, machine);
  } else {
    method = std::make_unique<Direct>(candidate.direct, std::move(tiling), geometry, constants, machine);
  }
  return std::make_unique<TiledLayer>(geometry, constants, machine, std::move(method), candidate.cycles);
}

inline bool weights_are_finite(const Geometry& geometry, const LayerWeights& constants) {
  const WeightReader weights{geometry, constants};
  const Index stride = weights.channel_stride();
  for (Index out = 0; out < geometry.problem.out_channels; ++out) {
    Coord tap{};
    do {
      const float* from = weights.filter(out) + weights.tap_offset(tap);
      for (Index in = 0; in < geometry.problem.in_per_group(); ++in) {
        if (!is_finite(from[in * stride])) return false;
      }
    } while (next_place(tap, geometry.kernel));
  }
  return true;
}

inline std::unique_ptr<LayerKernel> plan_layer(const LayerProblem& problem, const LayerWeights& constants,
                                               const Machine& machine) {
  const FloatMode mode;
  const Geometry geometry{problem};
  const std::vector<Candidate> all = candidates(geometry, machine);
  const bool may_pad = problem.operation != Operation::Linear;
  if (!all.empty() && (!may_pad || weights_are_finite(geometry, constants))) {
    for (const Candidate& candidate : all) {
      if (auto kernel = build(candidate, geometry, constants, machine)) return kernel;
    }
  }
  return std::make_unique<ScalarLayer>(problem, constants, machine);
}

}
