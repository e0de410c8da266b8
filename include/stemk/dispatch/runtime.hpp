#pragma once

#include "stemk/backends/cpu.hpp"
#include "stemk/dispatch/engine.hpp"
#include "stemk/dispatch/thread_pool.hpp"

namespace stemk::inline STEMK_ABI::detail {

class Runtime final : public Engine {
 public:
  explicit Runtime(const Options& options)
      : pool_(options.threads > 0 ? options.threads : usable_cores(), options.parallel_for), cpu_(machine(options)) {}

  [[nodiscard]] int threads() const override { return pool_.size(); }
  [[nodiscard]] const char* isa() const override { return cpu_.machine().isa.name; }
  void gemm(const GemmCall& call, Pick /*pick*/) override { cpu_.gemm(call, scratch_, pool_); }
  void apply(const ApplyCall& call) override {
    cpu::apply(cpu_.machine(), pool_, {call.activation, call.addend, call.scale, call.residual}, call.channel_axis, call.input, call.output);
  }
  std::unique_ptr<PlannedLayer> plan(const LayerProblem& problem, const LayerWeights& weights, Pick /*pick*/) override {
    return std::make_unique<Layer>(*this, cpu_.plan(problem, weights));
  }

 private:
  class Layer final : public PlannedLayer {
   public:
    Layer(Runtime& runtime, std::unique_ptr<LayerKernel> kernel) : runtime_(runtime), kernel_(std::move(kernel)) {
      runtime_.scratch_.claim(scratch_size());
    }
    [[nodiscard]] EpKind provider() const override { return EpKind::Cpu; }
    [[nodiscard]] std::string provider_name() const override { return "cpu"; }
    [[nodiscard]] std::string algorithm() const override { return kernel_->algorithm(); }
    [[nodiscard]] Index scratch_size() const override { return kernel_->scratch_size(); }
    void run(const LayerCall& call, float* scratch) override {
      const auto lease = runtime_.scratch_.claim(scratch != nullptr ? 0 : scratch_size());
      kernel_->run(call, scratch != nullptr ? scratch : lease.data(), runtime_.pool_);
    }

   private:
    Runtime& runtime_;
    std::unique_ptr<LayerKernel> kernel_;
  };

  [[nodiscard]] cpu::Machine machine(const Options& options) const {
    const cpu::Processor processor = cpu::this_processor();
    cpu::Machine machine{{}, processor.caches, pool_.size()};
    for (const cpu::Isa& isa : cpu::runnable_isas(processor)) {
      machine.isa = isa;
      if (options.max_isa == isa.name) break;
    }
    return machine;
  }

  ThreadPool pool_;
  ScratchPool scratch_;
  CpuBackend cpu_;
};

STEMK_ENGINE_API std::shared_ptr<Engine> make_engine(const Options& options) { return std::make_unique<Runtime>(options); }

}
