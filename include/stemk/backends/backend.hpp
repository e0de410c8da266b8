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
  int gpu = 0;  ///< The first that the device filter leaves.
  void* cuda_stream = nullptr;
};

/// A backend's identity. A remembered verdict on its health holds only while this is the same.
struct BackendInfo {
  std::string version{};  ///< Of its library.
  std::string device{};   ///< Empty for the host's processor.
  std::string driver{};
  bool own_threads = false;  ///< It has a thread pool, so a forked child cannot use it.
  std::string isa{};         ///< The instruction set that its library uses.
};

/// A backend does bare products and layers, and stemk does the rest round it:
///
/// - Nothing is empty. A layer has no activation, and its views are dense in the planned order.
/// - The weights are dense, and last as long as the kernel that is planned with them.
/// - A product has `alpha = 1`, `beta = 0` and views of rank 3. `c` is dense, and `a` and `b` are
///   dense or the transpose of that, with a batch of 1 if all items share them.
///
/// `declines` returns why it cannot do a problem, or null. An `Error` with the code `Unsupported`,
/// from `plan` or from a call, says the same: the next provider takes the product or the plan,
/// unless this one is forced. Any other exception makes the backend unhealthy, unless it tells of a
/// lack of memory or threads. Any threads may call it at once.
template <class B>
concept Backend = requires(B& backend, const GemmCall& call, const LayerProblem& problem,
                           const LayerWeights& weights, ScratchPool& scratch, Workers& workers) {
  { backend.info() } -> std::convertible_to<BackendInfo>;
  { backend.declines(call) } -> std::convertible_to<const char*>;
  { backend.declines(problem) } -> std::convertible_to<const char*>;
  backend.gemm(call, scratch, workers);
  { backend.plan(problem, weights) } -> std::convertible_to<std::unique_ptr<LayerKernel>>;
};

namespace detail {

/// The libraries that adapters open at run time. Empty means the usual one.
struct LibraryFiles {
  std::string blas;
  std::string ort;
};

/// Thrown by an adapter whose library would spoil a NaN or infinity. The cpu kernels take that one
/// call, even if the provider is forced.
struct NonFiniteInput : Error {
  NonFiniteInput() : Error(ErrorCode::Unsupported, "the input has a NaN or infinity") {}
};

/// The memory of a backend that has its own. That backend also gets the calls on views of it, whole
/// and as the caller made them.
class Accelerator {
 public:
  virtual ~Accelerator() = default;
  [[nodiscard]] virtual Device device() const = 0;
  /// Zeroed. It must not outlive this object.
  virtual std::shared_ptr<float> allocate(Index count) = 0;
  /// At most one view is on the host.
  virtual void copy(const View<const float>& from, const View<float>& to) = 0;
  virtual void apply(const ApplyCall& call) = 0;
  virtual void synchronize() = 0;
};

}

/// Any `Backend`, behind virtual calls.
class AnyBackend {
 public:
  virtual ~AnyBackend() = default;
  virtual BackendInfo info() = 0;
  virtual detail::Accelerator* accelerator() = 0;
  virtual const char* declines(const GemmCall& call) = 0;
  virtual const char* declines(const LayerProblem& problem) = 0;
  virtual void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) = 0;
  virtual std::unique_ptr<LayerKernel> plan(const LayerProblem& problem,
                                            const LayerWeights& weights) = 0;
};

/// Creates a backend when a context first wants it, or throws why it cannot.
using BackendFactory = std::function<std::unique_ptr<AnyBackend>(const BackendSetup&)>;

namespace detail {

template <Backend B>
class Erased final : public AnyBackend {
 public:
  template <class... Arguments>
  explicit Erased(const Arguments&... arguments) : backend_(arguments...) {}

  BackendInfo info() override { return backend_.info(); }
  Accelerator* accelerator() override {
    if constexpr (requires { backend_.accelerator(); }) return backend_.accelerator();
    return nullptr;
  }
  const char* declines(const GemmCall& call) override { return backend_.declines(call); }
  const char* declines(const LayerProblem& problem) override { return backend_.declines(problem); }
  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) override {
    backend_.gemm(call, scratch, workers);
  }
  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem,
                                    const LayerWeights& weights) override {
    return backend_.plan(problem, weights);
  }

 private:
  B backend_;
};

template <Backend B, class... Arguments>
BackendFactory factory_of(const Arguments&... arguments) {
  return [arguments...](const BackendSetup& setup) -> std::unique_ptr<AnyBackend> {
    return std::make_unique<Erased<B>>(setup, arguments...);
  };
}

}

}
