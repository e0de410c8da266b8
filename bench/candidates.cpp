#include "candidates.hpp"

#include <stemk/dispatch/engine.hpp>
#include <stemk/kernels/cpu/conv/planner.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>

#include "timing.hpp"

namespace bench {

namespace cpu = stemk::cpu;

namespace {

cpu::Machine machine_with(const std::string& name) {
  const cpu::Processor processor = cpu::this_processor();
  const std::vector<cpu::Isa> isas = stemk::detail::Engine::isas();
  for (auto isa = isas.rbegin(); isa != isas.rend(); ++isa) {
    if (name.empty() || name == isa->name) return {*isa, processor.caches, 1, processor.core};
  }
  throw std::runtime_error("this processor cannot run '" + name + "'");
}

}

std::vector<CandidateTiming> time_candidates(const Workload& workload, const std::string& isa,
                                             double reach) {
  const cpu::Machine machine = machine_with(isa);
  const PlannedForm form{workload};
  const cpu::Geometry geometry{form.problem};
  const stemk::View<const float> input = form.input;
  const stemk::LayerCall call{input, form.output};
  stemk::ScratchPool scratch;
  stemk::detail::ThreadPool pool{1, {}};
  std::vector<CandidateTiming> timings;
  const std::vector<cpu::Candidate> all =
      cpu::candidates(geometry, {geometry, form.weights}, machine, reach);
  // Rounds alternate, and later ones time only the algorithms that could be the best.
  std::vector<std::unique_ptr<cpu::TiledLayer>> layers;
  double best = 1e30;
  const auto time = [&](std::size_t i) {
    const auto bound = layers[i]->binding(scratch, pool);
    bound->bind(call);
    const auto run = [&] { bound->run(call.data(), nullptr); };
    if (timings[i].seconds == 1e30 && !(workload.error_of(run) < 2e-5))
      throw std::runtime_error(timings[i].algorithm + " is wrong on " +
                               workload.layer.description());
    timings[i].seconds = std::min(timings[i].seconds, median_seconds(run, 0.002));
    best = std::min(best, timings[i].seconds);
    if (i > 0 && timings[i].seconds > 1.3 * best) layers[i].reset();
  };
  for (const cpu::Candidate& candidate : all) {
    if (!timings.empty() && candidate.cycles > reach * all[0].cycles) continue;
    layers.push_back(cpu::build(candidate, geometry, form.weights, machine));
    timings.push_back({layers.back()->algorithm(),
                       candidate.cycles,
                       1e30,
                       {candidate.work.begin(), candidate.work.end()}});
    time(layers.size() - 1);
  }
  for (std::size_t i = 0; i < 2 * layers.size(); ++i) {
    if (layers[i % layers.size()]) time(i % layers.size());
  }
  // A busy spell of the machine can pass for a poor choice, so that must show in many rounds.
  for (int round = 0; round < 12 && timings[0].seconds > 1.05 * best; ++round) {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (i == 0 || timings[i].seconds == best) time(i);
    }
  }
  return timings;
}

}
