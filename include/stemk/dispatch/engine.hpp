// The boundary between the API and the implementation. In the compiled mode, a user's files
// see only this much of the resolver, the providers and the kernels.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "stemk/backends/ep_kind.hpp"
#include "stemk/core/kernel.hpp"
#include "stemk/core/thin_sum.hpp"
#include "stemk/dispatch/options.hpp"
#include "stemk/dispatch/report.hpp"

namespace stemk::inline STEMK_ABI::cpu {
struct Isa;
}

namespace stemk::inline STEMK_ABI::detail {

/// A provider picked by `stemk::on`, or nothing to let the resolver choose.
using Pick = std::optional<EpKind>;

class PlannedLayer {
 public:
  virtual ~PlannedLayer() = default;
  [[nodiscard]] virtual EpKind provider() const = 0;
  [[nodiscard]] virtual std::string provider_name() const = 0;
  [[nodiscard]] virtual std::string algorithm() const = 0;
  [[nodiscard]] virtual Index scratch_size() const = 0;
  /// `scratch` is null, or `scratch_size()` floats that begin on a cache line.
  virtual void run(const LayerCall& call, float* scratch) = 0;
  /// Null unless runs can go straight to the kernel, with no fallback and no timing.
  virtual std::unique_ptr<BoundLayer> binding() = 0;
};

/// runtime/runtime.hpp has its data and defines its functions. None is virtual, so a header-only
/// program compiles only those that it calls.
class Engine {
 public:
  [[nodiscard]] int threads() const;
  [[nodiscard]] const char* isa() const;
  /// The kernels that this processor can run, for tests and benchmarks that plan by themselves.
  static std::vector<cpu::Isa> isas();
  Report report(bool probe);
  void gemm(const GemmCall& call, Pick pick);
  /// Null unless such products go straight to the cpu kernels.
  std::shared_ptr<const BoundGemm> bind(const GemmCall& call);
  /// An unchecked strided copy on this thread, with the vector kernels.
  void copy(const Shape& shape, const float* from, const Shape& from_strides, float* to,
            const Shape& to_strides);
  void copy(const View<const float>& from, const View<float>& to);
  std::shared_ptr<float> allocate(Device device, Index count);
  Device gpu();
  void synchronize();
  /// With `realtime`, these two run on this thread alone, and take their scratch from there.
  void attention(const AttentionCall& call, ScratchPool* realtime = nullptr);
  void normalise(const NormCall& call, ScratchPool* realtime = nullptr);
  void parallel_for(Index count, const std::function<void(Index)>& task);
  void apply(const ApplyCall& call);
  std::unique_ptr<PlannedLayer> plan(const LayerProblem& problem, const LayerWeights& weights,
                                     Pick pick);
  std::unique_ptr<BoundApply> apply_binding(bool realtime);
  std::unique_ptr<RecurrentKernel> plan(const RecurrentProblem& problem,
                                        std::span<const RecurrentWeights> weights, bool realtime);
  /// The cycles that the cpu kernels expect a layer to save if its data has the channels last.
  double channels_last_gain(const LayerProblem& problem, const LayerWeights& weights);
  /// For so many output channels. Null unless small layers go straight to the cpu kernels.
  ThinKernel thin_kernel(Index outputs);
  /// The floats that fit one core's own cache.
  [[nodiscard]] Index cache_floats() const;
  /// Where networks keep their values during a run, unless they are real-time.
  ScratchPool& network_memory();

 protected:
  ~Engine() = default;
};

STEMK_ENGINE_API std::shared_ptr<Engine> make_engine(const Options& options);

}
