// A graph, planned to run on whole tensors.
#pragma once

#include "stemk/dispatch/context.hpp"
#include "stemk/graph/graph.hpp"

namespace stemk::inline STEMK_ABI {

struct NetworkOptions {
  bool realtime = false;  ///< `run` makes no allocation, lock or system call.
  /// The graph's shapes are only the usual ones: a run may have any others of the same ranks.
  bool any_size = false;
};

/// It keeps all that it needs, so the caller may free the graph and the context. It serves one
/// thread at a time, and `another()` makes more that share its packed weights.
class Network {
 public:
  Network(const Context& context, const Graph& graph, const NetworkOptions& options = {});
  Network(Network&&) = default;
  Network& operator=(Network&&) = default;

  /// Takes a view for each input and output of the graph, in their order: with any strides, and any
  /// sizes up to the planned ones, or beyond with `any_size`. Recurrent layers begin each run in
  /// their first state.
  void run(const Views<const float>& inputs, const Views<float>& outputs);

  /// An output's shape at the planned size.
  [[nodiscard]] Shape output_shape(std::size_t index = 0) const;
  /// The same for other inputs.
  [[nodiscard]] Shape output_shape(const std::vector<Shape>& inputs, std::size_t index = 0) const;
  /// Those of all outputs, in the time of one.
  [[nodiscard]] std::vector<Shape> output_shapes(const std::vector<Shape>& inputs) const;

  /// The plan, with a line for each step. Its wording may change.
  [[nodiscard]] std::string describe() const;
  /// Runs once, and gives the plan with the time of each step.
  [[nodiscard]] std::string profile(const Views<const float>& inputs, const Views<float>& outputs);

  [[nodiscard]] Network another() const;

 private:
  class State;

  Network() = default;
  [[nodiscard]] State& state() const;

  std::shared_ptr<State> state_;
};

}

#if !STEMK_COMPILED
#include "stemk/graph/definitions/network.hpp"
#endif
