// Creates, probes, times and guards the providers other than `cpu`.
#pragma once

#include "stemk/core/timing.hpp"
#include "stemk/dispatch/health/probe.hpp"
#include "stemk/dispatch/runtime/chain.hpp"
#include "stemk/dispatch/runtime/guarded.hpp"

namespace stemk::inline STEMK_ABI::detail {

template <class Lazily>  // See `make_supervisor`.
class BackendSupervisor final : public Supervisor {
 public:
  /// Runs `Options::probe` on the provider with this name. It throws what is wrong.
  using OwnProbe = std::function<void(const std::string& name)>;

  /// `chain` need not be constructed yet.
  BackendSupervisor(Resources& resources, Chain& chain, const Options& options, OwnProbe own_probe)
      : resources_(resources),
        chain_(chain),
        workload_(options.workload),
        cuda_stream_(options.cuda_stream),
        own_probe_(std::move(own_probe)) {}

  STEMK_COLD Failure create(Provider& provider) override {
    if (provider.backend) return {};
    return failure_of([&] {
      std::unique_ptr<AnyBackend> backend =
          provider.create({bar_to_own_threads() != nullptr ? 1 : resources_.pool.size(),
                           provider.device, cuda_stream_});
      if (!backend) fail(ErrorCode::ProviderFailed, "its factory returned null");
      const BackendInfo info = backend->info();
      const int gpus = provider.kind == EpKind::Cuda && provider.devices.empty() ? count_gpus() : 0;
      const std::lock_guard lock{provider.mutex};
      provider.identity = concat(provider.name, " ", info.version, "; isa ", info.isa, "; device ",
                                 info.device, "; driver ", info.driver);
      provider.info = info;
      for (int gpu = 0; gpu < gpus; ++gpu) provider.devices.push_back(Device::cuda(gpu).name());
      provider.backend = std::move(backend);
    });
  }

  STEMK_COLD void activate(Provider& provider) override {
    if (const Failure failure = create(provider))
      return provider.settle(ProviderState::Unavailable, failure.reason);
    // A forced provider stays usable even so: `create` has given it one thread.
    if (const char* bar =
            provider.info.own_threads && !chain_.is_forced() ? bar_to_own_threads() : nullptr) {
      return provider.settle(ProviderState::Unavailable, bar);
    }
    if (resources_.settings.under_probe)
      return provider.settle(ProviderState::Healthy, "under the caller's probe");

    const std::string key = key_of(provider);
    if (!resources_.settings.cache_bypass) {
      const std::optional<CacheEntry> verdict = resources_.cache.find(Cache::Kind::Verdict, key);
      if (verdict && verdict->value == "healthy")
        return provider.settle(ProviderState::Healthy, "remembered");
      if (verdict && !chain_.is_forced() && !provider.has_accelerator())
        return provider.settle(ProviderState::Unhealthy, concat("remembered: ", verdict->detail));
      if (!chain_.is_forced() && resources_.cache.crashes(key) >= 2)
        return pronounce(provider, ProviderState::Unhealthy, "its probe ended the process twice");
    }
    const Failure failure = failure_of([&] {
      const ProbeMark mark = resources_.cache.mark_probe(key);
      const cpu::FloatMode mode;
      Probe{*provider.backend, resources_.scratch, resources_.pool}.run();
      if (own_probe_) own_probe_(provider.name);
    });
    if (failure.kind == Failure::Kind::OutOfMemory)
      return provider.settle(ProviderState::Unhealthy, failure.reason);
    pronounce(provider, failure ? ProviderState::Unhealthy : ProviderState::Healthy,
              failure ? failure.reason : "passed its probe");
  }

  STEMK_COLD void pronounce(Provider& provider, ProviderState state,
                            const std::string& reason) override {
    provider.settle(state, reason);
    if (state == ProviderState::Unhealthy && provider.has_accelerator()) return;
    resources_.cache.store(Cache::Kind::Verdict, key_of(provider),
                           {std::string(name(state)), reason, seconds_now()});
    resources_.cache.forget_crashes(key_of(provider));
  }

  STEMK_COLD Provider* fastest(const Providers& candidates, const std::string& described,
                               Operation operation, const Trial& trial) override {
    const std::string key = concat(described, "; ", resources_.identity(), "; ",
                                   resources_.machine().isa.name, " x ", resources_.pool.size());
    return trial ? measure(candidates, key, operation, trial) : remembered(candidates, key);
  }

  STEMK_COLD Trial trial(const LayerProblem& problem, const LayerWeights& constants) override {
    struct Data {
      TrialData noise;
      View<const float> input;
      View<float> output;
      std::shared_ptr<const LayerWeights> weights;
    };
    const auto data = to_shared(new Data);
    return [this, &problem, &constants, data](Provider& provider) -> std::function<void()> {
      const bool is_cpu = provider.kind == EpKind::Cpu;
      if (const char* declined = is_cpu ? nullptr : refusal(provider, problem))
        fail(ErrorCode::Unsupported, declined);
      if (!data->weights) {
        data->input = data->noise.noise(problem.dense(problem.input.shape()));
        data->output = data->noise.noise(problem.output);
        data->weights = keep(constants);
      }
      const auto kernel = to_shared((is_cpu ? resources_.cpu.plan(problem, constants)
                                            : plan(provider, problem, *data->weights))
                                        .release());
      return [this, data, kernel] {
        kernel->run({data->input, data->output},
                    resources_.scratch.claim(kernel->scratch_size()).data(), resources_.pool);
      };
    };
  }

  STEMK_COLD const char* refusal(const Provider& provider, const LayerProblem& problem) override {
    if (problem.realtime) return "only the cpu provider is real-time safe";
    return provider.backend->declines(bare_problem(problem));
  }

  STEMK_COLD std::shared_ptr<const LayerWeights> keep(const LayerWeights& constants) override {
    const auto owned = to_shared(new cpu::OwnedWeights{resources_.machine().isa, constants});
    return {owned, &owned->views()};
  }

  STEMK_COLD const char* gemm(Provider& provider, const GemmCall& call) override {
    return guarded_gemm(resources_, provider, call);
  }

  STEMK_COLD std::unique_ptr<LayerKernel> plan(const Provider& provider,
                                               const LayerProblem& problem,
                                               const LayerWeights& constants) override {
    return std::make_unique<GuardedLayer<Lazily>>(resources_, *provider.backend, problem,
                                                  constants);
  }

 private:
  [[nodiscard]] std::string key_of(const Provider& provider) const {
    return concat(provider.identity, "; ", resources_.identity(), "; workload ", workload_,
                  own_probe_ ? "; own probe" : "");
  }

  /// Why a library may not use a thread pool of its own, or null. After any fork it may not, since
  /// another context may have started that pool before the fork.
  [[nodiscard]] const char* bar_to_own_threads() const {
    if (resources_.pool.forked() || is_forked_child()) return lost_in_fork;
    return resources_.pool.borrowed()
               ? "it has its own threads, and the caller supplies the context's"
               : nullptr;
  }

  Provider* remembered(const Providers& candidates, const std::string& key) {
    const std::optional<CacheEntry> entry = resources_.cache.find(Cache::Kind::Winner, key);
    for (Provider* provider : candidates) {
      if (!entry || provider->name != entry->value || !chain_.ready(*provider) ||
          one_line(provider->identity) != entry->detail)
        continue;
      resources_.log.debug(provider->name, " is the remembered winner of ", key);
      return provider;
    }
    return nullptr;
  }

  Provider* measure(const Providers& candidates, const std::string& key, Operation operation,
                    const Trial& trial) {
    Provider* winner = nullptr;
    double best = 0;
    // The result is not cached if a provider was left out for a reason that another process may not
    // have.
    bool is_fair = true;
    for (Provider* provider : candidates) {
      if (!chain_.ready(*provider)) continue;
      double seconds = 0;
      const Failure failure = failure_of([&] { seconds = least_seconds(trial(*provider), best); });
      if (failure.kind == Failure::Kind::Fault)
        chain_.condemn(*provider, {}, concat(name(operation), ": ", failure.reason));
      is_fair = is_fair && failure.kind != Failure::Kind::OutOfMemory;
      resources_.log.debug(provider->name, failure ? concat(" is not timed: ", failure.reason)
                                                   : concat(" takes ", seconds * 1e6, " us"));
      // A near tie goes to the earlier provider, so that noise does not change the choice.
      if (failure || (winner != nullptr && seconds > 0.97 * best)) continue;
      winner = provider;
      best = seconds;
    }
    for (const Provider* provider : candidates)
      is_fair =
          is_fair && !(provider->state == ProviderState::Unhealthy && provider->has_accelerator());
    if (winner != nullptr && is_fair)
      resources_.cache.store(Cache::Kind::Winner, key,
                             {winner->name, winner->identity, seconds_now()});
    return winner;
  }

  Resources& resources_;
  Chain& chain_;
  std::string workload_;
  void* cuda_stream_;
  OwnProbe own_probe_;
};

}
