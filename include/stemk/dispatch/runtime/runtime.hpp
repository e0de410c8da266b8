// The engine behind a context.
#pragma once

#include <map>

#include "stemk/dispatch/context.hpp"
#include "stemk/dispatch/runtime/backend_supervisor.hpp"
#include "stemk/dispatch/runtime/resolved_layer.hpp"
#include "stemk/kernels/cpu/attention.hpp"
#include "stemk/kernels/cpu/normalisation.hpp"
#include "stemk/kernels/cpu/recurrent.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// An `Engine`'s data. Every `Engine` is one of these.
class Runtime final : public Engine {
 public:
  STEMK_COLD Runtime(const Options& options, Settings&& settings)
      : resources(options, std::move(settings)),
        chain(resources, options, supervisor_for(options)),
        chooser(resources, chain),
        prefers_cpu(chooser.usual()[0]->kind == EpKind::Cpu && !resources.settings.debug &&
                    !resources.settings.perf) {
    if (chain.is_forced()) chain.ready(*chain.order()[0]);
    resources.log.debug(resources.identity(), "; ", resources.processor.core.name, ", ",
                        resources.machine().isa.name, ", ", resources.pool.size(), " thread(s)",
                        cpu::optimised ? "" : "; the kernels are NOT OPTIMISED");
  }

  STEMK_COLD ~Runtime() {
    static_cast<void>(failure_of([&] { resources.timings.print(resources.log); }));
  }

  static Runtime& of(Engine* engine) { return *static_cast<Runtime*>(engine); }
  static const Runtime& of(const Engine* engine) { return *static_cast<const Runtime*>(engine); }

  /// Calls `action` on the GPU that is `device`.
  void on_gpu(Device device, const char* operation, FunctionRef<void(Accelerator&)> action) {
    Accelerator& accelerator = *chain.holder_of(device, operation).backend->accelerator();
    failure_of([&] { action(accelerator); }).rethrow(operation);
  }

  void gemm_on_gpu(const GemmCall& call, Pick pick) {
    chain.serve({&chain.holder_of(call.c.device(), "gemm", pick)}, pick, Operation::Gemm,
                [&](Provider& provider) -> const char* {
                  provider.backend->gemm(call, resources.scratch, resources.pool);
                  return nullptr;
                });
  }

  static double work_of(const GemmCall& call) {
    return cpu::real(call.c.layout().elements()) * cpu::real(call.k);
  }
  [[nodiscard]] bool goes_to_cpu(const GemmCall& call) const {
    return (prefers_cpu && !chooser.varies(work_of(call))) || call.k == 0;
  }

  /// Offers a product on the host to each provider in turn.
  STEMK_NOINLINE void resolve_gemm(const GemmCall& call, Pick pick) {
    const double work = work_of(call);
    const Providers order = pick                   ? Providers{&chain.of_kind(*pick)}
                            : chooser.varies(work) ? gemm_order(call, work)
                                                   : chooser.usual();
    chain.serve(order, pick, Operation::Gemm, [&](Provider& provider) -> const char* {
      const Timings::Stopwatch stopwatch{
          resources.settings.perf
              ? resources.timings.row(concat(describe(call), " on ", provider.name))
              : nullptr};
      if (const char* declined = gemm_on(provider, call)) return declined;
      stopwatch.stop();
      if (resources.log.debugging()) resources.log.debug(describe(call), " ran on ", provider.name);
      return nullptr;
    });
  }

  Resources resources;
  Chain chain;
  Chooser chooser;
  bool prefers_cpu;  ///< Products can usually skip the chain, and go straight to the cpu kernels.
  ScratchPool network_pool;

 private:
  std::unique_ptr<Supervisor> supervisor_for(const Options& options) {
    if constexpr (STEMK_HAS_ADAPTERS) return make_supervisor(*this, options);
    return options.backends.empty() ? nullptr : options.backends[0].make_supervisor(*this, options);
  }

  const char* gemm_on(Provider& provider, const GemmCall& call) {
    if (provider.kind != EpKind::Cpu) return chain.supervisor().gemm(provider, call);
    resources.cpu.gemm(call, resources.scratch, resources.pool);
    return nullptr;
  }

  /// A product has no plan to keep its order in, so the context keeps those of recent shapes.
  Providers gemm_order(const GemmCall& call, double work) {
    const std::string problem = describe(call);
    {
      const std::lock_guard lock{gemm_mutex_};
      if (const auto known = gemm_orders_.find(problem); known != gemm_orders_.end())
        return known->second;
    }
    const Index side = std::min({call.m, call.n, call.k});
    Providers order =
        chooser.order(problem, {Operation::Gemm, work, true, side}, [&](Provider& provider) {
          return [&] {
            const ScratchPool::Lease memory = resources.scratch.claim(call.c.layout().elements());
            const View<float> c{memory.data(), call.c.shape()};
            const GemmCall trial{
                call.a,       call.b, c,      {.precision = call.options.precision},
                call.batches, call.m, call.n, call.k};
            if (const char* declined = gemm_on(provider, trial))
              fail(ErrorCode::Unsupported, declined);
          };
        });
    const std::lock_guard lock{gemm_mutex_};
    if (gemm_orders_.size() >= 4096) gemm_orders_.clear();
    gemm_orders_.insert({problem, order});
    return order;
  }

  std::mutex gemm_mutex_;
  std::map<std::string, Providers> gemm_orders_;
};

// NOLINTBEGIN(misc-definitions-in-headers): in the compiled mode, one file includes this.

STEMK_ENGINE_API std::shared_ptr<Engine> make_engine(const Options& options) {
  Settings settings = read_settings(options, environment_variable);
  if (settings.cache_dir.empty())
    settings.cache_dir = default_cache_dir(settings.target, environment_variable);
  return to_shared(new Runtime(options, std::move(settings)));
}

template <class Lazily>
std::unique_ptr<Supervisor> make_supervisor(Runtime& runtime, const Options& options) {
  typename BackendSupervisor<Lazily>::OwnProbe own_probe;
  // `Options::probe` gets a quiet context of its own, which has only the provider in question.
  if (options.probe)
    own_probe = [options, &runtime](const std::string& name) {
      Settings settings = runtime.resources.settings;
      settings.forced = name;
      settings.cache_dir.clear();
      settings.debug = settings.perf = false;
      settings.under_probe = true;
      const Context context{to_shared(new Runtime(options, std::move(settings))), std::in_place};
      if (!options.probe(context))
        fail(ErrorCode::ProviderFailed, "the caller's probe returned false");
    };
  return std::make_unique<BackendSupervisor<Lazily>>(runtime.resources, runtime.chain, options,
                                                     std::move(own_probe));
}

STEMK_ENGINE_API int Engine::threads() const { return Runtime::of(this).resources.pool.size(); }

STEMK_ENGINE_API const char* Engine::isa() const {
  return Runtime::of(this).resources.machine().isa.name;
}

STEMK_ENGINE_API std::vector<cpu::Isa> Engine::isas() {
  return cpu::runnable_isas(cpu::this_processor());
}

STEMK_ENGINE_API Report Engine::report(bool probe) {
  Runtime& runtime = Runtime::of(this);
  for (Provider* provider : probe ? runtime.chain.order() : Providers{})
    runtime.chain.ready(*provider);
  const Settings& settings = runtime.resources.settings;
  Report report{STEMK_VERSION,
                runtime.resources.processor.name,
                isa(),
                cpu::optimised,
                threads(),
                name_of(settings.policy),
                settings.cache_dir,
                settings.in_force,
                runtime.chain.statuses(),
                {}};
  for (const ProviderStatus& provider : report.providers) {
    if (provider.state == ProviderState::Healthy || provider.state == ProviderState::Untried)
      report.chain.push_back(provider.name);
  }
  return report;
}

STEMK_ENGINE_API void Engine::gemm(const GemmCall& call, Pick pick) {
  Runtime& runtime = Runtime::of(this);
  if (!call.c.device().is_host()) return runtime.gemm_on_gpu(call, pick);
  Resources& resources = runtime.resources;
  if (pick ? pick == EpKind::Cpu || call.k == 0 : runtime.goes_to_cpu(call))
    return resources.cpu.gemm(call, resources.scratch, resources.pool);
  runtime.resolve_gemm(call, pick);
}

STEMK_ENGINE_API std::shared_ptr<const BoundGemm> Engine::bind(const GemmCall& call) {
  Runtime& runtime = Runtime::of(this);
  Resources& resources = runtime.resources;
  if (!call.c.device().is_host() || !runtime.goes_to_cpu(call)) return nullptr;
  return resources.cpu.bind(call, resources.scratch, resources.pool);
}

STEMK_ENGINE_API void Engine::copy(const Shape& shape, const float* from, const Shape& from_strides,
                                   float* to, const Shape& to_strides) {
  cpu::copy_strided(Runtime::of(this).resources.machine().isa, shape, from, from_strides, to,
                    to_strides);
}

STEMK_ENGINE_API void Engine::copy(const View<const float>& from, const View<float>& to) {
  Resources& resources = Runtime::of(this).resources;
  const Device device = from.device().is_host() ? to.device() : from.device();
  if (device.is_host()) return cpu::copy_view(resources.machine(), resources.pool, from, to);
  Runtime::of(this).on_gpu(device, "copy", [&](Accelerator& gpu) { gpu.copy(from, to); });
}

STEMK_ENGINE_API std::shared_ptr<float> Engine::allocate(Device device, Index count) {
  std::shared_ptr<float> memory;
  Runtime::of(this).on_gpu(device, "Buffer",
                           [&](Accelerator& gpu) { memory = gpu.allocate(count); });
  return memory;
}

STEMK_ENGINE_API Device Engine::gpu() {
  return Runtime::of(this).chain.gpu_provider("Context::gpu").backend->accelerator()->device();
}

STEMK_ENGINE_API void Engine::synchronize() {
  Provider& cuda = Runtime::of(this).chain.of_kind(EpKind::Cuda);
  if (const std::lock_guard lock{cuda.mutex}; !cuda.backend) return;
  failure_of([&] { cuda.backend->accelerator()->synchronize(); }).rethrow("synchronize");
}

STEMK_ENGINE_API void Engine::attention(const AttentionCall& call, ScratchPool* realtime) {
  Resources& resources = Runtime::of(this).resources;
  const Timings::Stopwatch stopwatch{
      resources.settings.perf && realtime == nullptr
          ? resources.timings.row(
                concat("attention ", call.query.shape(), " ", call.value.shape(), " on cpu"))
          : nullptr};
  cpu::Attention{resources.cpu.machine(realtime != nullptr), call}.run(
      realtime != nullptr ? *realtime : resources.scratch, resources.pool);
  stopwatch.stop();
}

STEMK_ENGINE_API void Engine::normalise(const NormCall& call, ScratchPool* realtime) {
  Resources& resources = Runtime::of(this).resources;
  cpu::Normalisation{resources.cpu.machine(realtime != nullptr), call}.run(
      realtime != nullptr ? *realtime : resources.scratch, resources.pool, realtime != nullptr);
}

STEMK_ENGINE_API void Engine::parallel_for(Index count, const std::function<void(Index)>& task) {
  for_each_task(Runtime::of(this).resources.pool, count, task);
}

STEMK_ENGINE_API void Engine::apply(const ApplyCall& call) {
  if (const Device device = call.output.device(); !device.is_host())
    return Runtime::of(this).on_gpu(device, "apply", [&](Accelerator& gpu) { gpu.apply(call); });
  Resources& resources = Runtime::of(this).resources;
  cpu::apply(resources.machine(), resources.pool, call);
}

STEMK_ENGINE_API std::unique_ptr<BoundApply> Engine::apply_binding(bool realtime) {
  Resources& resources = Runtime::of(this).resources;
  return resources.cpu.apply_binding(realtime, resources.pool);
}

STEMK_ENGINE_API std::unique_ptr<RecurrentKernel> Engine::plan(
    const RecurrentProblem& problem, std::span<const RecurrentWeights> weights, bool realtime) {
  Resources& resources = Runtime::of(this).resources;
  return std::make_unique<cpu::RecurrentLayers>(resources.cpu.machine(realtime), resources.pool,
                                                problem, weights);
}

STEMK_ENGINE_API double Engine::channels_last_gain(const LayerProblem& problem,
                                                   const LayerWeights& weights) {
  return cpu::channels_last_gain(problem, weights, Runtime::of(this).resources.machine());
}

STEMK_ENGINE_API ThinKernel Engine::thin_kernel(Index outputs) {
  Runtime& runtime = Runtime::of(this);
  return runtime.prefers_cpu ? STEMK_KERNEL(runtime.resources.machine().isa, thin_kernel)(outputs)
                             : nullptr;
}

STEMK_ENGINE_API ScratchPool& Engine::network_memory() { return Runtime::of(this).network_pool; }

STEMK_ENGINE_API Index Engine::cache_floats() const {
  return Runtime::of(this).resources.machine().caches.second;
}

STEMK_ENGINE_API std::unique_ptr<PlannedLayer> Engine::plan(const LayerProblem& problem,
                                                            const LayerWeights& weights,
                                                            Pick pick) {
  Runtime& runtime = Runtime::of(this);
  return std::make_unique<ResolvedLayer>(runtime.resources, runtime.chain, runtime.chooser, problem,
                                         weights, pick);
}

// NOLINTEND(misc-definitions-in-headers)

}
