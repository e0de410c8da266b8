// What a provider is made of. examples/custom_backend.cpp writes one.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "stemk/backends/ep_kind.hpp"
#include "stemk/core/kernel.hpp"

namespace stemk::inline STEMK_ABI {

/// What a backend is told when it is created.
struct BackendSetup {
  int threads = 1;
};

/// A backend's identity. A remembered verdict on its health holds only while this is the same.
struct BackendInfo {
  std::string version{};  ///< Of its library.
  std::string device{};   ///< Empty for the host's processor.
  std::string driver{};
  bool own_threads = false;  ///< It has a thread pool, so a forked child cannot use it.
};

/// A backend does bare products and layers. stemk validates before it, applies activations after
/// it, and gives it no empty problem. `declines` returns why it cannot do a problem, or null. A
/// failure is any exception. All members may be called from several threads at once.
template <class B>
concept Backend = requires(B& backend, const GemmCall& call, const LayerProblem& problem,
                           const LayerWeights& weights, ScratchPool& scratch, Workers& workers) {
  { backend.info() } -> std::convertible_to<BackendInfo>;
  { backend.declines(call) } -> std::convertible_to<const char*>;
  { backend.declines(problem) } -> std::convertible_to<const char*>;
  backend.gemm(call, scratch, workers);
  { backend.plan(problem, weights) } -> std::convertible_to<std::unique_ptr<LayerKernel>>;
};

/// Any `Backend`, behind virtual calls.
class AnyBackend {
 public:
  virtual ~AnyBackend() = default;
  virtual BackendInfo info() = 0;
  virtual const char* declines(const GemmCall& call) = 0;
  virtual const char* declines(const LayerProblem& problem) = 0;
  virtual void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) = 0;
  virtual std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& weights) = 0;
};

namespace detail {

template <Backend B>
class Erased final : public AnyBackend {
 public:
  template <class... Arguments>
  explicit Erased(const Arguments&... arguments) : backend_(arguments...) {}

  BackendInfo info() override { return backend_.info(); }
  const char* declines(const GemmCall& call) override { return backend_.declines(call); }
  const char* declines(const LayerProblem& problem) override { return backend_.declines(problem); }
  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) override { backend_.gemm(call, scratch, workers); }
  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& weights) override {
    return backend_.plan(problem, weights);
  }

 private:
  B backend_;
};

}

/// A backend that is not yet created, for `Options::backends`.
struct NamedBackend {
  std::string name;
  std::function<std::unique_ptr<AnyBackend>(const BackendSetup&)> create;
};

/// Names a backend, which is created as `B(setup, arguments...)` when it is first wanted.
template <Backend B, class... Arguments>
NamedBackend named_backend(std::string name, Arguments... arguments) {
  return {std::move(name), [arguments...](const BackendSetup& setup) -> std::unique_ptr<AnyBackend> {
            return std::make_unique<detail::Erased<B>>(setup, arguments...);
          }};
}

}
