// Chooses a layer's algorithm from estimates of their cost. The choice never depends on the number
// of threads, so neither do the bits of the result.
#pragma once

#include <memory>
#include <vector>

#include "stemk/kernels/cpu/conv/direct.hpp"
#include "stemk/kernels/cpu/conv/estimates.hpp"
#include "stemk/kernels/cpu/conv/fast_conv.hpp"
#include "stemk/kernels/cpu/conv/overlap_save.hpp"
#include "stemk/kernels/cpu/conv/rounding.hpp"
#include "stemk/kernels/cpu/conv/scalar_layer.hpp"
#include "stemk/kernels/cpu/tiled/balance.hpp"
#include "stemk/kernels/cpu/tiled/tiled_layer.hpp"

namespace stemk::inline STEMK_ABI::cpu {

struct Candidate {
  enum class Family { Direct, Depthwise, Fast, OverlapSave };

  Family family;
  Lanes lanes;
  Index sum_block;
  Format format = Format::Fp32;
  Schemes schemes{};
  Framing framing{};
  Work work{};
  double cycles = 0;
  bool is_bulky = false;  ///< Its packed weights are over five times the size of the originals.

  /// Plain sums, then transforms and half-size weights, and then integers.
  [[nodiscard]] int grade() const {
    return is_integer(format) ? 2 : family > Family::Depthwise || is_half(format) ? 1 : 0;
  }
  /// A higher grade must gain clearly.
  [[nodiscard]] bool beats(const Candidate& other) const {
    return cycles * (grade() > other.grade() ? least_gain : 1) <
           other.cycles * (other.grade() > grade() ? least_gain : 1);
  }
};

/// Nothing if the tiles would be out of proportion to the layer.
STEMK_COLD inline std::optional<Tiling> tiling_of(const Candidate& candidate,
                                                  const Geometry& geometry, const Machine& machine,
                                                  int threads) {
  using Family = Candidate::Family;
  Tiling tiling = candidate.family == Family::Fast
                      ? FastConv::tile(candidate.schemes, geometry, machine, threads)
                  : candidate.family == Family::OverlapSave
                      ? OverlapSave::tile(candidate.framing, geometry, machine, threads)
                  : candidate.family == Family::Depthwise
                      ? Depthwise::tile(candidate.lanes, geometry, machine, threads)
                      : Direct::tile(candidate.lanes, candidate.format, geometry, machine, threads);
  tiling = balanced(std::move(tiling), geometry, machine.isa, threads);
  if (!is_integer(candidate.format))
    tiling.sum_block = std::min(tiling.sum_block, candidate.sum_block);
  const Index limit =
      (Index{4} << 20) + geometry.weights() * (candidate.family == Family::Direct ? 512 : 1);
  if (std::max(tiling.input.size, tiling.output.size) > limit) return {};
  return tiling;
}

/// Whether tiles can serve a layer at all.
inline bool can_tile(const Geometry& geometry, const WeightStatistics& weights) {
  const LayerProblem& problem = geometry.problem;
  constexpr Index modest = Index{1} << 20;
  const auto is_near = [&](const Axis& axis) {
    return axis.last_offset() / axis.offset_spacing() <= modest + geometry.weights();
  };
  // An infinite weight would turn the zeros of padding into NaN.
  return problem.in_channels() > 0 && problem.out_channels > 0 &&
         (weights.finite || problem.operation == Operation::Linear) &&
         geometry.phase_count <= modest / 256 + geometry.weights() &&
         std::all_of(geometry.axes.begin(), geometry.axes.end(), is_near);
}

/// Whether a special format keeps a layer's precision, and has a chance to pay.
inline bool allows(Format format, const Geometry& geometry, const WeightStatistics& weights,
                   const Machine& machine) {
  const LayerProblem& problem = geometry.problem;
  if (!machine.isa.kernels.has(format)) return false;
  // One position and a few filters have too few sums to hide their latency.
  if (format == Format::Fp32Vectors) {
    return volume(geometry.planned) == 1 && geometry.phase_count == 1 &&
           problem.in_per_group() % machine.isa.width == 0 &&
           problem.out_per_group() < 16 * machine.isa.width &&
           geometry.weights() <= machine.caches.second;
  }
  if (is_half(format)) {
    // With one row, widening keeps pace with the last cache level. With more, only with memory.
    const Index least =
        volume(geometry.planned) == 1 ? machine.caches.second : machine.caches.last / 2;
    return (format == Format::Fp16 ? weights.fit_fp16 : weights.fit_bf16) &&
           geometry.weights() > least;
  }
  const Index inputs = problem.in_per_group();
  return problem.precision >= (format == Format::Int16 ? Precision::reduced : Precision::int8) &&
         !weights.near_overflow && steps_for(inputs, format, machine.isa) < inputs;
}

/// The algorithms that can do a layer within its precision, best first. It may leave out those that
/// would take over `reach` times as long as the first.
STEMK_COLD inline std::vector<Candidate> candidates(const Geometry& geometry,
                                                    const WeightStatistics& weights,
                                                    const Machine& machine, double reach = 1e30) {
  using Family = Candidate::Family;
  std::vector<Candidate> all;
  const auto add = [&](Candidate candidate) {
    const std::optional<Tiling> tiling = tiling_of(candidate, geometry, machine, 1);
    if (!tiling) return;
    Estimate estimate{geometry, *tiling, machine};
    candidate.work = candidate.family == Family::Fast ? estimate.fast({candidate.schemes, geometry})
                     : candidate.family == Family::Depthwise ? estimate.depthwise()
                     : candidate.family == Family::Direct    ? estimate.direct()
                                                             : Work{};
    candidate.cycles = machine.cycles_of(candidate.work) + candidate.framing.cycles;
    auto place = all.begin();
    while (place != all.end() && !candidate.beats(*place)) ++place;
    all.insert(place, candidate);
  };
  if (!can_tile(geometry, weights)) return all;
  const Index direct_block = direct_sum_block(geometry, weights);
  for (const Lanes lanes : {Lanes::Positions, Lanes::Channels}) {
    add({Family::Direct, lanes, direct_block, plain_format(lanes, geometry, machine.isa)});
    if (Depthwise::suits(lanes, geometry, direct_block))
      add({Family::Depthwise, lanes, direct_block});
  }
  const auto add_if_allowed = [&](Format format) {
    if (allows(format, geometry, weights, machine))
      add({Family::Direct, Lanes::Channels, direct_block, format});
  };
  for (const Format format : {Format::Fp32Vectors, Format::Fp16, Format::Bf16})
    add_if_allowed(format);
  if (geometry.problem.precision == Precision::exact) return all;
  if (const Framing framing = Framing::best(geometry, machine);
      framing.points > 0 && !weights.near_overflow)
    add({.family = Family::OverlapSave,
         .lanes = Lanes::Positions,
         .sum_block = direct_block,
         .framing = framing,
         .is_bulky = framing.terms * framing.points > 5 * geometry.reduction()});
  const double filters =
      real(geometry.problem.groups *
           round_up(geometry.problem.out_per_group() * geometry.phase_count, machine.isa.width));
  for (const Schemes& schemes : fast_schemes(geometry)) {
    const FastSizes sizes{schemes, geometry};
    const double least = machine.cycles_for(real(sizes.rows(geometry.planned)) *
                                            real(sizes.products - 1) * real(sizes.depth) * filters);
    if (!all.empty() && least > reach * least_gain * all[0].cycles) continue;
    if (const Index block = fast_sum_block(sizes, weights); block > 0)
      add({.family = Family::Fast,
           .lanes = Lanes::Channels,
           .sum_block = block,
           .schemes = schemes,
           .is_bulky =
               sizes.products * volume(sizes.pieces) * geometry.phase_count > 5 * geometry.taps()});
  }
  const auto lean =
      std::find_if(all.begin(), all.end(), [](const Candidate& c) { return !c.is_bulky; });
  if (lean != all.end() && lean->cycles < least_gain * all[0].cycles) std::swap(all[0], *lean);
  // These come last, since they must beat what fp32 would choose.
  for (const Format format : {Format::Int16, Format::Int8}) add_if_allowed(format);
  return all;
}

/// Packs the weights. Null if the candidate has no tiling for the machine's threads.
inline std::unique_ptr<TiledLayer> build(const Candidate& candidate, const Geometry& geometry,
                                         const LayerWeights& constants, const Machine& machine) {
  std::optional<Tiling> tiling =
      tiling_of(candidate, geometry, machine, machine.threads_for(candidate.cycles));
  if (!tiling) return nullptr;
  std::unique_ptr<Method> method;
  switch (candidate.family) {
    case Candidate::Family::Fast:
      method.reset(
          new FastConv{candidate.schemes, std::move(*tiling), geometry, constants, machine});
      break;
    case Candidate::Family::OverlapSave:
      method.reset(
          new OverlapSave{candidate.framing, std::move(*tiling), geometry, constants, machine});
      break;
    case Candidate::Family::Depthwise:
      method.reset(
          new Depthwise{candidate.lanes, std::move(*tiling), geometry, constants, machine});
      break;
    default:
      method.reset(new Direct{candidate.lanes, std::move(*tiling), geometry, constants, machine});
  }
  return std::make_unique<TiledLayer>(geometry, constants, machine, std::move(method),
                                      candidate.cycles);
}

/// The cycles that a layer would save if its input and its output had their channels last.
STEMK_COLD inline double channels_last_gain(LayerProblem problem, const LayerWeights& constants,
                                            const Machine& machine) {
  const FloatMode mode;
  const WeightStatistics weights{Geometry{problem}, constants};
  double gain = 0;
  for (const bool last : {false, true}) {
    problem.channels_last = last;
    problem.input = problem.dense(problem.input.shape());
    problem.output = problem.dense(problem.output.shape());
    const std::vector<Candidate> best = candidates(Geometry{problem}, weights, machine, 1);
    if (best.empty()) return 0;
    gain += last ? -best[0].cycles : best[0].cycles;
  }
  return gain;
}

inline std::unique_ptr<LayerKernel> plan_layer(const LayerProblem& problem,
                                               const LayerWeights& constants,
                                               const Machine& machine) {
  const FloatMode mode;
  const Geometry geometry{problem};
  for (const Candidate& candidate : candidates(geometry, {geometry, constants}, machine, 1)) {
    if (auto kernel = build(candidate, geometry, constants, machine)) return kernel;
  }
  return std::make_unique<ScalarLayer>(problem, constants, machine);
}

}
