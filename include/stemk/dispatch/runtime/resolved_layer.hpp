// A planned layer: its provider's kernel, and the means to plan again if that provider fails.
#pragma once

#include <list>

#include "stemk/dispatch/runtime/descriptions.hpp"
#include "stemk/dispatch/runtime/policy.hpp"

namespace stemk::inline STEMK_ABI::detail {

class ResolvedLayer final : public PlannedLayer {
 public:
  STEMK_COLD ResolvedLayer(Resources& resources, Chain& chain, Chooser& chooser,
                           const LayerProblem& problem, const LayerWeights& constants, Pick pick)
      : resources_(resources),
        chain_(chain),
        problem_(problem),
        pick_(pick),
        constants_(constants),
        activations_{problem.activation, problem.input_activation} {
    problem_.activation = activations_[0];
    problem_.input_activation = activations_[1];
    const bool is_empty = problem.input.elements() == 0 || problem.output.elements() == 0;
    if (is_empty && on_host()) pick_ = EpKind::Cpu;
    const double work =
        cpu::real(problem.output.elements()) * cpu::real(problem.in_per_group() * problem.taps());
    if (!on_host()) {
      order_ = {&chain.holder_of(problem.input.device(), name(problem.operation), pick)};
    } else if (pick_) {
      order_ = {&chain.of_kind(*pick_)};
    } else if (problem.realtime || !chooser.varies(work)) {
      order_ = chooser.usual();
    } else {
      order_ = order_by_policy(chooser, work);
    }
    adopt(chain_.serve(order_, pick_, problem.operation, [&](Provider& provider) {
      const char* declined = refusal(provider);
      if (declined == nullptr) attempt_on(provider);
      return declined;
    }));

    const Attempt& first = *current_;
    scratch_size_ = first.kernel->scratch_size();
    if (first.provider->kind == EpKind::Cpu || !on_host()) {
      // There is no one to fall back to, so nothing needs the unpacked weights.
      constants_ = {};
      owned_.reset();
    }
    scratch().claim(scratch_size_);
  }

  [[nodiscard]] EpKind provider() const override { return current_.load()->provider->kind; }
  [[nodiscard]] std::string provider_name() const override {
    return current_.load()->provider->name;
  }
  [[nodiscard]] std::string algorithm() const override {
    return current_.load()->kernel->algorithm();
  }
  [[nodiscard]] Index scratch_size() const override { return scratch_size_; }

  void run(const LayerCall& call, float* workspace) override {
    const Attempt* attempt = current_.load(std::memory_order_acquire);
    if (attempt->provider->kind == EpKind::Cpu) return run_timed(*attempt, call, workspace);
    // Other providers take nothing that is empty.
    if (call.input.layout().elements() == 0 && on_host())
      return run_timed(attempt_on(chain_.of_kind(EpKind::Cpu)), call, nullptr);
    run_with_fallback(*attempt, call);
  }

  std::unique_ptr<BoundLayer> binding() override {
    const Attempt& attempt = *current_;
    if (attempt.provider->kind != EpKind::Cpu || attempt.timing != nullptr) return nullptr;
    return attempt.kernel->binding(scratch(), resources_.pool);
  }

 private:
  struct Attempt {
    Provider* provider;
    std::unique_ptr<LayerKernel> kernel;
    Timings::Row* timing = nullptr;
  };

  [[nodiscard]] bool on_host() const { return problem_.input.device().is_host(); }
  ScratchPool& scratch() { return problem_.realtime ? own_scratch_ : resources_.scratch; }

  void run_timed(const Attempt& attempt, const LayerCall& call, float* workspace) {
    const Timings::Stopwatch stopwatch{attempt.timing};
    const Index size = attempt.kernel->scratch_size();
    const bool fits = workspace != nullptr && size <= scratch_size_;
    const ScratchPool::Lease lease = scratch().claim(fits ? 0 : size);
    attempt.kernel->run(call, fits ? workspace : lease.data(), resources_.pool);
    stopwatch.stop();
  }

  void run_with_fallback(const Attempt& attempt, const LayerCall& call) {
    // Providers before the current one have declined or failed already.
    const Providers rest(std::find(order_.begin(), order_.end(), attempt.provider), order_.end());
    Provider& served = chain_.serve(rest, pick_, problem_.operation, [&](Provider& provider) {
      const bool is_current = &provider == attempt.provider;
      const char* declined = is_current ? nullptr : refusal(provider);
      if (declined == nullptr)
        run_timed(is_current ? attempt : attempt_on(provider), call, nullptr);
      return declined;
    });
    if (&served != attempt.provider) adopt(served);
  }

  [[nodiscard]] const char* refusal(const Provider& provider) const {
    return provider.kind == EpKind::Cpu ? nullptr : chain_.supervisor().refusal(provider, problem_);
  }

  STEMK_COLD std::unique_ptr<LayerKernel> kernel_on(const Provider& provider) {
    if (provider.kind == EpKind::Cpu) return resources_.cpu.plan(problem_, constants_);
    if (!on_host()) return provider.backend->plan(problem_, constants_);
    if (!owned_) constants_ = *(owned_ = chain_.supervisor().keep(constants_));
    return chain_.supervisor().plan(provider, problem_, constants_);
  }

  /// Plans on a provider once. Attempts stay, since other threads may still be in them.
  STEMK_COLD const Attempt& attempt_on(Provider& provider) {
    const std::lock_guard lock{mutex_};
    const auto found = std::find_if(attempts_.begin(), attempts_.end(),
                                    [&](const Attempt& a) { return a.provider == &provider; });
    if (found != attempts_.end()) return *found;
    Timings::Row* const timing =
        resources_.settings.perf
            ? resources_.timings.row(concat(describe(problem_), " on ", provider.name))
            : nullptr;
    return attempts_.emplace_back(Attempt{&provider, kernel_on(provider), timing});
  }

  /// Makes this provider the current one.
  STEMK_COLD void adopt(Provider& provider) {
    current_ = &attempt_on(provider);
    if (resources_.log.debugging())
      resources_.log.debug(describe(problem_), " runs on ", provider.name, ": ", algorithm());
  }

  STEMK_COLD Providers order_by_policy(Chooser& chooser, double work) {
    // A plan for a very long signal is an upper bound, and not a size to allocate.
    const bool affordable = problem_.input.elements() + problem_.output.elements() <= Index{1}
                                                                                          << 28;
    const Shape& input = problem_.input.shape();
    const Index side = problem_.operation == Operation::Linear
                           ? std::min({input[0] * input[2], input[1], problem_.out_channels})
                           : 0;
    return chooser.order(describe(problem_),
                         {problem_.operation, work, problem_.channels_last, side},
                         affordable ? chain_.supervisor().trial(problem_, constants_) : nullptr);
  }

  Resources& resources_;
  Chain& chain_;
  LayerProblem problem_;
  Pick pick_;
  Providers order_;
  LayerWeights constants_;  // The caller's while planning, and afterwards those in `owned_`.
  OwnedActivation activations_[2];
  std::shared_ptr<const LayerWeights> owned_;
  std::mutex mutex_;
  std::list<Attempt> attempts_;
  std::atomic<const Attempt*> current_{nullptr};
  Index scratch_size_ = 0;
  ScratchPool own_scratch_;
};

}
