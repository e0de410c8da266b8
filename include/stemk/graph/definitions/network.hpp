// Plans a `Network`, and checks its calls.
#pragma once

#include "stemk/graph/definitions/graph.hpp"
#include "stemk/graph/network.hpp"
#include "stemk/graph/passes/chains.hpp"
#include "stemk/graph/passes/memory_order.hpp"
#include "stemk/graph/validate.hpp"
#include "stemk/kernels/platform/float_mode.hpp"

namespace stemk::inline STEMK_ABI {

class Network::State {
 public:
  State(const Context& context, detail::Dataflow planned, bool realtime)
      : program_(context, std::move(planned), {}, realtime), realtime_(realtime) {
    start();
  }
  State(const State& other) : program_(other.program_), realtime_(other.realtime_) { start(); }

  [[nodiscard]] const detail::Dataflow& flow() const { return program_.flow(); }

  void run(const Views<const float>& inputs, const Views<float>& outputs, double* seconds) {
    detail::check_count({"Network", "inputs"}, inputs.size(), flow().inputs.size());
    detail::check_views("Network", flow(), inputs, outputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) program_.set_input(i, inputs[i]);
    for (std::size_t i = 0; i < outputs.size(); ++i) program_.set_output(i, outputs[i]);
    run(seconds);
  }

  /// `seconds` is null, or has the time of each node.
  [[nodiscard]] std::string describe(const double* seconds) const {
    std::string text;
    for (detail::NodeId id = 0; id < flow().nodes.size(); ++id) {
      if (flow().nodes[id].op->kind == detail::Operator::Kind::Constant) continue;
      char time[32] = "";
      if (seconds != nullptr) std::snprintf(time, sizeof time, "%10.1f us  ", seconds[id] * 1e6);
      text += detail::concat(&time[0], program_.describe(id), "\n");
    }
    return text;
  }

 private:
  void start() {
    if (!realtime_) return;
    memory_ = detail::FloatBuffer(program_.memory_size());
    // A run at the largest size has each step claim its scratch.
    std::vector<detail::OwnedTensor> zeros;
    const auto view_of = [&](detail::NodeId id) {
      zeros.push_back(detail::OwnedTensor{flow().nodes[id].shape});
      return zeros.back().view();
    };
    for (std::size_t i = 0; i < flow().inputs.size(); ++i)
      program_.set_input(i, view_of(flow().inputs[i]));
    for (std::size_t i = 0; i < flow().outputs.size(); ++i)
      program_.set_output(i, view_of(flow().outputs[i]));
    run(nullptr);
  }

  void run(double* seconds) {
    program_.infer_shapes();
    Index size = realtime_ ? 0 : program_.memory_size();
    // A size in steps of a quarter spares slowly growing runs an allocation each.
    if (flow().any_size)
      size =
          detail::round_up(size, static_cast<Index>(std::bit_floor(detail::to_size(size) / 4 + 1)));
    const ScratchPool::Lease borrowed = program_.engine().network_memory().claim(size);
    program_.bind(realtime_ ? memory_.data() : borrowed.data());
    const cpu::FloatMode mode;
    program_.run(pool_, seconds);
  }

  detail::Program program_;
  bool realtime_;
  detail::FloatBuffer memory_;  // Only a real-time network has its own.
  ScratchPool pool_;
};

// NOLINTBEGIN(misc-definitions-in-headers): in the compiled mode, one file includes this.

STEMK_ENGINE_API Network::Network(const Context& context, const Graph& graph,
                                  const NetworkOptions& options) {
  const detail::Dataflow& described = detail::GraphBuilder{graph, "Network"}.flow();
  detail::check_graph("Network", described);
  if (options.realtime && options.any_size) {
    detail::reject(ErrorCode::InvalidArgument, {"Network", "any_size"},
                   "false in a real-time network, since a larger run allocates");
  }
  detail::reporting_memory("Network", [&] {
    detail::Dataflow flow = detail::Fusion::of(described, false);
    flow.any_size = options.any_size;
    detail::choose_memory_orders(*context.engine(), flow);
    if (!options.realtime && !options.any_size)
      detail::form_chains(context, flow, context.engine()->cache_floats());
    state_ = detail::to_shared(new State{context, std::move(flow), options.realtime});
  });
}

STEMK_ENGINE_API Network::State& Network::state() const {
  if (!state_)
    detail::reject(ErrorCode::InvalidArgument, {"Network", "this"},
                   "a network, got one that was moved from");
  return *state_;
}

STEMK_ENGINE_API void Network::run(const Views<const float>& inputs, const Views<float>& outputs) {
  detail::reporting_memory("Network", [&] { state().run(inputs, outputs, nullptr); });
}

STEMK_ENGINE_API Shape Network::output_shape(std::size_t index) const {
  return state().flow().nodes[detail::checked_output("Network", state().flow(), index)].shape;
}

STEMK_ENGINE_API Shape Network::output_shape(const std::vector<Shape>& inputs,
                                             std::size_t index) const {
  detail::checked_output("Network", state().flow(), index);
  return output_shapes(inputs)[index];
}

STEMK_ENGINE_API std::vector<Shape> Network::output_shapes(const std::vector<Shape>& inputs) const {
  const detail::Dataflow& flow = state().flow();
  detail::check_count({"Network", "inputs"}, inputs.size(), flow.inputs.size());
  for (const Shape& input : inputs) detail::check_layout({"Network", "input"}, input);
  return detail::reporting_memory("Network", [&] {
    const detail::Shapes all{flow, inputs};
    std::vector<Shape> shapes(flow.outputs.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) shapes[i] = all[flow.outputs[i]];
    return shapes;
  });
}

STEMK_ENGINE_API std::string Network::describe() const {
  return detail::reporting_memory("Network", [&] { return state().describe(nullptr); });
}

STEMK_ENGINE_API std::string Network::profile(const Views<const float>& inputs,
                                              const Views<float>& outputs) {
  return detail::reporting_memory("Network", [&] {
    std::vector<double> seconds(state().flow().nodes.size());
    state_->run(inputs, outputs, seconds.data());
    return state_->describe(seconds.data());
  });
}

STEMK_ENGINE_API Network Network::another() const {
  Network copy;
  detail::reporting_memory("Network", [&] { copy.state_ = detail::to_shared(new State{state()}); });
  return copy;
}

// NOLINTEND(misc-definitions-in-headers)

}
