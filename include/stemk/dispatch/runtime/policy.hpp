// The order in which to offer a problem to the chain's providers.
#pragma once

#include "stemk/dispatch/runtime/chain.hpp"

namespace stemk::inline STEMK_ABI::detail {

class Chooser {
 public:
  using Trial = Supervisor::Trial;

  /// Below this many multiply-adds, the overhead of calling a library outweighs any gain.
  static constexpr double small_work = 1e6;
  /// Apple's matrix unit sums tiles of 32 by 32, and a thinner product leaves it idle.
  static constexpr Index matrix_unit_side = 32;

  /// What the rule of `fastest` goes by.
  struct Outline {
    Operation operation;
    double work;
    bool suits_libraries;  ///< The data is in the layout that libraries prefer.
    Index shortest_side;   ///< Of a product, or 0 for a convolution.
  };

  Chooser(Resources& resources, Chain& chain)
      : chain_(chain), policy_(resources.settings.policy), usual_(chain.order()) {
    // `cpu` needs no transfer and no change of layout, so it usually goes ahead of all providers
    // but the caller's own.
    const auto first = after_custom(usual_);
    has_custom_ = first != usual_.begin();
    if (policy_ != Policy::ordered) promote(first, usual_.end(), &chain.of_kind(EpKind::Cpu));
    has_winners_ = policy_ == Policy::fastest && usual_.size() > 1 &&
                   !resources.settings.cache_bypass && resources.cache.has_winners();
    lacks_kernels_ =
        policy_ == Policy::fastest &&
        std::string_view{cpu::runnable_isas(resources.processor).back().name} == "generic";
    const Target target = resources.settings.target;
    Provider& blas = chain.of_kind(EpKind::Blas);
    if (policy_ == Policy::fastest && target.system == Target::System::MacOS && target.aarch64 &&
        blas.state == ProviderState::Untried)
      matrix_unit_ = &blas;
  }

  [[nodiscard]] const Providers& usual() const { return usual_; }

  /// Whether problems of this size may get another order than the usual one.
  [[nodiscard]] bool varies(double work) const {
    return usual_.size() > 1 && (policy_ == Policy::measure ||
                                 ((has_winners_ || lacks_kernels_ || matrix_unit_ != nullptr) &&
                                  (work >= small_work || has_custom_)));
  }

  /// A null `trial` rules out timing.
  Providers order(const std::string& problem, const Outline& outline, const Trial& trial) {
    if (!varies(outline.work)) return usual_;
    const bool measures = policy_ == Policy::measure;
    Provider* winner = measures || has_winners_
                           ? chain_.supervisor().fastest(usual_, problem, outline.operation,
                                                         measures ? trial : nullptr)
                           : nullptr;
    // Without vector kernels for this processor, a library that has them is the better guess.
    Providers order =
        winner == nullptr && lacks_kernels_ && outline.suits_libraries ? chain_.order() : usual_;
    if (outline.work >= small_work && outline.shortest_side >= matrix_unit_side)
      promote(after_custom(order), order.end(), matrix_unit_);
    promote(order.begin(), order.end(), winner);
    return order;
  }

 private:
  static Providers::iterator after_custom(Providers& order) {
    auto first = order.begin();
    while (first != order.end() && (*first)->kind == EpKind::Custom) ++first;
    return first;
  }

  /// Moves a provider to the front of a range, if it is in it.
  static void promote(Providers::iterator first, Providers::iterator last, Provider* provider) {
    const auto place = std::find(first, last, provider);
    if (place == last) return;
    std::move_backward(first, place, place + 1);
    *first = provider;
  }

  Chain& chain_;
  Policy policy_;
  Providers usual_;
  bool has_custom_ = false;
  bool has_winners_ = false;
  bool lacks_kernels_ = false;
  Provider* matrix_unit_ = nullptr;  // `blas`, where it is Accelerate on Apple's own processors.
};

}
