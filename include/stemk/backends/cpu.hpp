// stemk's own kernels, as a backend. It alone also fuses activations, and takes empty reductions.
#pragma once

#include "stemk/backends/backend.hpp"
#include "stemk/kernels/cpu/conv/planner.hpp"
#include "stemk/kernels/cpu/gemm.hpp"
#include "stemk/kernels/cpu/micro/isas.hpp"
#include "stemk/kernels/cpu/pointwise.hpp"

namespace stemk::inline STEMK_ABI::detail {

class CpuBackend {
 public:
  explicit CpuBackend(const cpu::Machine& machine) : machine_(machine), one_thread_(machine) {
    one_thread_.threads = 1;
  }

  /// Waking another thread is a system call, so real-time work runs on the caller's alone.
  [[nodiscard]] const cpu::Machine& machine(bool realtime = false) const {
    return realtime ? one_thread_ : machine_;
  }

  [[nodiscard]] BackendInfo info() const {
    return {.version = STEMK_VERSION, .isa = machine_.isa.name};
  }
  static const char* declines(const GemmCall& /*call*/) { return nullptr; }
  static const char* declines(const LayerProblem& /*problem*/) { return nullptr; }

  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) const {
    cpu::Gemm{machine_, call}.run(call.a.data(), call.b.data(), call.c.data(), scratch, workers);
  }

  /// This backend, `scratch` and `workers` must outlive the result.
  [[nodiscard]] std::shared_ptr<const BoundGemm> bind(const GemmCall& call, ScratchPool& scratch,
                                                      Workers& workers) const {
    return to_shared(new Bound{machine_, call, scratch, workers});
  }

  [[nodiscard]] std::unique_ptr<LayerKernel> plan(const LayerProblem& problem,
                                                  const LayerWeights& weights) const {
    return cpu::plan_layer(problem, weights, machine(problem.realtime));
  }

  /// This backend and `workers` must outlive the result.
  [[nodiscard]] std::unique_ptr<BoundApply> apply_binding(bool realtime, Workers& workers) const {
    return std::make_unique<BoundPointwise>(machine(realtime), workers);
  }

 private:
  class BoundPointwise final : public BoundApply {
   public:
    BoundPointwise(const cpu::Machine& machine, Workers& workers)
        : machine_(machine), workers_(workers) {}

    void bind(const ApplyCall& call) override { pointwise_.bind(machine_, call); }
    void run(const ApplyData& data) const override { pointwise_.run(data, workers_); }

   private:
    const cpu::Machine& machine_;
    Workers& workers_;
    cpu::Pointwise pointwise_;
  };

  class Bound final : public BoundGemm {
   public:
    Bound(const cpu::Machine& machine, const GemmCall& call, ScratchPool& scratch, Workers& workers)
        : gemm_(machine, call), scratch_(scratch), workers_(workers) {}

    void run(const float* a, const float* b, float* c) const override {
      gemm_.run(a, b, c, scratch_, workers_);
    }

   private:
    cpu::Gemm gemm_;
    ScratchPool& scratch_;
    Workers& workers_;
  };

  cpu::Machine machine_;
  cpu::Machine one_thread_;
};

static_assert(Backend<CpuBackend>);

}
