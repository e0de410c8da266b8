// A backend that computes from the definition, and then goes wrong as it is told to.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <stemk/core/reference.hpp>
#include <stemk/stemk.hpp>
#include <system_error>
#include <thread>

#include "providers.hpp"

namespace test {

enum class Fault {
  None,
  CannotBeCreated,
  Zeros,
  Nan,
  Misplaced,
  Bf16,
  Throws,
  ThrowsHalfWay,
  OutOfMemory,
  OutOfThreads,
  Declines,
  Aborts
};

struct Script {
  Fault fault = Fault::None;
  stemk::Index from_size =
      0;  ///< The fault shows only in outputs this large. The probe's are below 2000.
  std::string driver = "1";
  bool own_threads = false;
  bool has_accelerator = false;
  std::chrono::milliseconds delay{0};
  std::atomic<int> creations{0};
  std::atomic<int> calls{0};
};

class FaultyBackend {
 public:
  FaultyBackend(const stemk::BackendSetup& /*setup*/, Script* script) : script_(script) {
    ++script->creations;
    if (script->fault == Fault::CannotBeCreated) throw std::runtime_error("no such device");
  }

  [[nodiscard]] stemk::BackendInfo info() const {
    return {"1.0", "test device", script_->driver, script_->own_threads};
  }
  stemk::detail::Accelerator* accelerator() {
    return script_->has_accelerator ? &unused_ : nullptr;
  }
  static const char* declines(const stemk::GemmCall& /*call*/) { return nullptr; }
  static const char* declines(const stemk::LayerProblem& problem) {
    return problem.spatial_rank() == 3 ? "no 3-D" : nullptr;
  }

  void gemm(const stemk::GemmCall& call, stemk::ScratchPool& /*scratch*/,
            stemk::Workers& /*workers*/) const {
    compute(*script_, call.c, [&](const stemk::Shape& place) {
      return stemk::detail::exact_product(call, place[0], place[1], place[2]);
    });
  }

  [[nodiscard]] std::unique_ptr<stemk::LayerKernel> plan(const stemk::LayerProblem& problem,
                                                         const stemk::LayerWeights& weights) const {
    return std::make_unique<Kernel>(*script_, problem, weights);
  }

 private:
  struct UnusedAccelerator final : stemk::detail::Accelerator {
    [[nodiscard]] stemk::Device device() const override { return {}; }
    std::shared_ptr<float> allocate(stemk::Index /*count*/) override { return {}; }
    void copy(const stemk::View<const float>& /*from*/, const stemk::View<float>& /*to*/) override {
    }
    void apply(const stemk::ApplyCall& /*call*/) override {}
    void synchronize() override {}
  };

  struct Kernel final : stemk::LayerKernel {
    Kernel(Script& to_follow, const stemk::LayerProblem& planned,
           const stemk::LayerWeights& constants)
        : script(to_follow), problem(planned), weights(constants) {}

    [[nodiscard]] std::string algorithm() const override { return "by definition"; }
    void run(const stemk::LayerCall& call, float* /*scratch*/,
             stemk::Workers& /*workers*/) const override {
      compute(script, call.output, [&](const stemk::Shape& place) {
        return stemk::detail::exact_output(problem, weights, call.input, place);
      });
    }

    Script& script;
    stemk::LayerProblem problem;
    stemk::LayerWeights weights;
  };

  template <class Exact>
  static void compute(Script& script, const stemk::View<float>& output, Exact exact) {
    ++script.calls;
    std::this_thread::sleep_for(script.delay);
    const stemk::Index size = output.layout().elements();
    const Fault fault = size >= script.from_size ? script.fault : Fault::None;
    if (fault == Fault::Aborts) std::abort();
    if (fault == Fault::OutOfMemory) throw std::bad_alloc();
    if (fault == Fault::OutOfThreads)
      throw std::system_error(std::make_error_code(std::errc::resource_unavailable_try_again));
    if (fault == Fault::Declines) throw stemk::Error(stemk::ErrorCode::Unsupported, "too large");
    for (stemk::Index i = 0; i < size; ++i) {
      if (fault == Fault::Throws || (fault == Fault::ThrowsHalfWay && i == size / 2))
        throw std::runtime_error("device lost");
      const auto value = static_cast<float>(
          exact(stemk::detail::unravel(fault == Fault::Misplaced ? (i + 1) % size : i,
                                       output.shape()))
              .value);
      const auto rounded =
          std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x8000U) & 0xffff0000U);
      stemk::detail::element(output, stemk::detail::unravel(i, output.shape())) =
          fault == Fault::Zeros  ? 0
          : fault == Fault::Nan  ? NAN
          : fault == Fault::Bf16 ? rounded
                                 : value;
    }
  }

  Script* script_;
  UnusedAccelerator unused_;
};

/// A scripted backend named `test`, then `cpu`, with an empty cache of their own.
struct FaultyChain {
  [[nodiscard]] stemk::Options options(stemk::Options base = {}) {
    base.backends.push_back(stemk::named_backend<FaultyBackend>("test", &script));
    base.disable = {"cuda", "onednn", "coreml", "directml", "xnnpack", "blas", "eigen"};
    if (base.cache_dir.empty()) base.cache_dir = folder.path().string();
    return isolated(base);
  }

  /// What a new context makes of the backend, as "state: reason".
  std::string verdict(const stemk::Options& base = {}) {
    const stemk::Context context{options(base)};
    static_cast<void>(context.chain());
    return verdict_in(context);
  }

  static std::string verdict_in(const stemk::Context& context) {
    const stemk::ProviderStatus status = context.report().providers[0];
    return std::string(name(status.state)) + ": " + status.reason;
  }

  Script script;
  TemporaryFolder folder;
};

}
