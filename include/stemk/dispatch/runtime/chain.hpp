// The providers of one context, in order, and the fallback from each to the next.
#pragma once

#include "stemk/backends/built_in.hpp"
#include "stemk/dispatch/runtime/provider.hpp"
#include "stemk/dispatch/runtime/resources.hpp"
#include "stemk/dispatch/settings/resolver.hpp"

namespace stemk::inline STEMK_ABI::detail {

class Chain {
 public:
  STEMK_COLD Chain(Resources& resources, const Options& options,
                   std::unique_ptr<Supervisor> supervisor)
      : resources_(resources), supervisor_(std::move(supervisor)) {
    std::vector<ProviderStatus> statuses = resolve(
        resources.settings, options.backends, resources.settings.target, is_built_in, count_gpus);
    providers_ = std::vector<Provider>(statuses.size());
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      ProviderStatus& status = statuses[i];
      Provider& provider = providers_[i];
      provider.kind = status.kind;
      provider.name.swap(status.name);
      provider.devices.swap(status.devices);
      provider.device = status.device;
      provider.create = factory_at(i, status.kind, options.backends);
      provider.settle(status.state, status.reason);
      if (status.state == ProviderState::Untried) order_.push_back(&provider);
      if (status.kind == EpKind::Cpu) provider.info = resources.cpu.info();
      if (status.kind == EpKind::Cpu && status.state == ProviderState::Untried)
        provider.settle(ProviderState::Healthy, "stemk's own kernels");
      if (provider.state != ProviderState::Untried) log_state(provider);
    }
  }
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  ~Chain() {
    for (Provider& provider : providers_) {
      if (is_cut_off(provider))
        static_cast<void>(provider.backend.release());  // It would join threads that are gone.
    }
  }

  /// The providers that the settings allow, whether or not they have been tried.
  [[nodiscard]] const Providers& order() const { return order_; }
  /// It exists if any provider but `cpu` can be created.
  [[nodiscard]] Supervisor& supervisor() const { return *supervisor_; }
  [[nodiscard]] bool is_forced() const { return !resources_.settings.forced.empty(); }

  Provider& of_kind(EpKind kind) {
    return *std::find_if(providers_.begin(), providers_.end(),
                         [&](const Provider& provider) { return provider.kind == kind; });
  }

  /// Whether a provider may be used. The first call creates and probes it. A forced one throws.
  bool ready(Provider& provider) {
    if (provider.state == ProviderState::Healthy && !is_cut_off(provider)) return true;
    std::unique_lock lock{provider.activation};
    const ProviderState before = provider.state;
    if (before == ProviderState::Untried) supervisor_->activate(provider);
    if (provider.state == ProviderState::Healthy && is_cut_off(provider))
      provider.settle(ProviderState::Unavailable, lost_in_fork);
    const ProviderState after = provider.state;
    lock.unlock();
    if (after != before) log_state(provider);
    if (after == ProviderState::Healthy || !is_forced()) return after == ProviderState::Healthy;
    throw_for(provider, after, provider.current_reason());
  }

  /// Calls `use(provider)` down `order`, and returns the provider that accepts. `use` returns why
  /// it declines, or null. One that `stemk::on` picked skips the health check, and like a forced
  /// one has no fallback.
  Provider& serve(const Providers& order, Pick pick, Operation operation,
                  FunctionRef<const char*(Provider&)> use) {
    std::string reasons;
    const auto pass_over = [&](const Provider& provider, const std::string& why) {
      reasons = concat(reasons, reasons.empty() ? "" : "; ", provider.name, ": ", why);
    };
    for (Provider* provider : order) {
      if (pick) create_picked(*provider);
      if (!pick && !ready(*provider)) {
        pass_over(*provider, provider->current_reason());
        continue;
      }
      const char* declined = nullptr;
      Failure failure = failure_of([&] {
        STEMK_TRY { declined = use(*provider); }
        STEMK_CATCH(const NonFiniteInput&) {
          resources_.log.debug(name(operation), ": ", provider->name,
                               " hands a call to cpu: ", NonFiniteInput{}.what());
          declined = use(of_kind(EpKind::Cpu));
        }
      });
      if (declined != nullptr) failure = {Failure::Kind::Declined, declined};
      if (!failure) return *provider;
      if (failure.kind == Failure::Kind::OutOfMemory && provider == order.back())
        fail(ErrorCode::OutOfMemory, name(operation), ": ", failure.reason);
      if (failure.kind == Failure::Kind::Fault)
        condemn(*provider, pick, concat(name(operation), ": ", failure.reason));
      if (pick || is_forced()) {
        fail(ErrorCode::Unsupported, name(operation), ": forced execution provider '",
             provider->name, "' cannot do this problem: ", failure.reason);
      }
      resources_.log.debug(name(operation), ": passing over ", provider->name, ": ",
                           failure.reason);
      pass_over(*provider, failure.reason);
    }
    fail(ErrorCode::Unsupported, name(operation),
         ": no provider in the chain can do this problem (", reasons, ")");
  }

  /// The provider of the context's GPU. No other provider can reach a GPU's memory, so it throws if
  /// that one is unusable.
  Provider& gpu_provider(const char* operation, Pick pick = {}) {
    Provider& cuda = of_kind(EpKind::Cuda);
    if (pick && pick != EpKind::Cuda) {
      fail(ErrorCode::Unsupported, operation, ": provider '", name(*pick),
           "' cannot reach a GPU's memory");
    }
    if (pick) create_picked(cuda);
    if (pick || (std::find(order_.begin(), order_.end(), &cuda) != order_.end() && ready(cuda)))
      return cuda;
    fail(ErrorCode::ProviderFailed, operation,
         ": no healthy provider can reach a GPU's memory (cuda is ", name(cuda.state.load()), ": ",
         cuda.current_reason(), ")");
  }

  /// Likewise, for data that is on `device`.
  Provider& holder_of(Device device, const char* operation, Pick pick = {}) {
    Provider& cuda = gpu_provider(operation, pick);
    const Device own = cuda.backend->accelerator()->device();
    if (device == own) return cuda;
    fail(ErrorCode::Unsupported, operation, ": the data is on ", device.name(),
         ", but this context uses ", own.name(), "; a device filter chooses its GPU");
  }

  /// Marks a provider unhealthy after a fault. A forced or picked one throws.
  STEMK_COLD void condemn(Provider& provider, Pick pick, const std::string& reason) {
    if (provider.kind == EpKind::Cpu) fail(ErrorCode::ProviderFailed, reason);
    if (!pick) {
      supervisor_->pronounce(provider, ProviderState::Unhealthy, reason);
      log_state(provider);
    }
    if (pick || is_forced()) throw_for(provider, ProviderState::Unhealthy, reason);
  }

  /// Whether this is a forked child, in which the provider's threads are gone.
  [[nodiscard]] bool is_cut_off(const Provider& provider) const {
    return provider.info.own_threads && resources_.pool.forked();
  }

  std::vector<ProviderStatus> statuses() {
    std::vector<ProviderStatus> all;
    for (Provider& provider : providers_) {
      const std::lock_guard lock{provider.mutex};
      all.push_back({provider.kind, provider.name, provider.state, provider.reason,
                     provider.devices, provider.info, provider.device});
    }
    return all;
  }

 private:
  /// That of the provider at this place in the resolver's list.
  [[nodiscard]] BackendFactory factory_at(std::size_t place, EpKind kind,
                                          const std::vector<NamedBackend>& backends) const {
    if (place < backends.size()) return backends[place].create;
    const Settings& settings = resources_.settings;
    if (kind != EpKind::Custom)
      return built_in_backend(kind, resources_.machine(), settings.libraries);
    return ort_backend(resources_.machine(), settings.libraries,
                       settings.ort_providers[place - backends.size()]);
  }

  [[noreturn]] STEMK_COLD static void throw_for(const Provider& provider, ProviderState state,
                                                const std::string& reason) {
    if (state == ProviderState::Unhealthy) {
      fail(ErrorCode::ProviderFailed, "Forced execution provider '", provider.name,
           "' failed health check: ", reason);
    }
    if (provider.backend) fail_to_activate(provider.name, reason);
    fail(ErrorCode::ProviderFailed, "Failed to create forced execution provider '", provider.name,
         "': ", reason);
  }

  STEMK_COLD void log_state(Provider& provider) const {
    resources_.log.debug(provider.name, " is ", name(provider.state.load()), ": ",
                         provider.current_reason());
  }

  void create_picked(Provider& provider) const {
    if (provider.kind == EpKind::Cpu) return;
    const std::lock_guard lock{provider.activation};
    if (const Failure failure = supervisor_->create(provider))
      throw_for(provider, ProviderState::Unavailable, failure.reason);
    if (is_cut_off(provider)) fail_to_activate(provider.name, lost_in_fork);
  }

  Resources& resources_;
  std::unique_ptr<Supervisor> supervisor_;
  std::vector<Provider> providers_;
  Providers order_;
};

}
