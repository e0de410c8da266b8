// The boundary between the API and all that lies behind it. In the compiled mode, a user's files
// see only this much of the resolver, the providers and the kernels.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "stemk/backends/ep_kind.hpp"
#include "stemk/core/problem.hpp"
#include "stemk/dispatch/options.hpp"
#include "stemk/dispatch/report.hpp"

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
};

class Engine {
 public:
  virtual ~Engine() = default;
  [[nodiscard]] virtual int threads() const = 0;
  [[nodiscard]] virtual const char* isa() const = 0;
  virtual Report report(bool probe) = 0;
  virtual void gemm(const GemmCall& call, Pick pick) = 0;
  /// An unchecked strided copy on this thread, with the vector kernels.
  virtual void copy(const Shape& shape, const float* from, const Shape& from_strides, float* to,
                    const Shape& to_strides) = 0;
  virtual void copy(const View<const float>& from, const View<float>& to) = 0;
  virtual std::shared_ptr<float> allocate(Device device, Index count) = 0;
  virtual Device gpu() = 0;
  virtual void synchronize() = 0;
  virtual void attention(const AttentionCall& call) = 0;
  virtual void parallel_for(Index count, const std::function<void(Index)>& task) = 0;
  virtual void apply(const ApplyCall& call) = 0;
  virtual std::unique_ptr<PlannedLayer> plan(const LayerProblem& problem,
                                             const LayerWeights& weights, Pick pick) = 0;
};

STEMK_ENGINE_API std::shared_ptr<Engine> make_engine(const Options& options);

}
