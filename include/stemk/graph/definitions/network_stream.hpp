// Plans a `NetworkStream`, and checks its calls.
#pragma once

#include "stemk/graph/definitions/graph.hpp"
#include "stemk/graph/network_stream.hpp"
#include "stemk/graph/passes/memory_order.hpp"
#include "stemk/graph/passes/thin_layers.hpp"
#include "stemk/graph/stream_program.hpp"
#include "stemk/graph/validate.hpp"

namespace stemk::inline STEMK_ABI {

// NOLINTBEGIN(misc-definitions-in-headers): in the compiled mode, one file includes this.

STEMK_ENGINE_API NetworkStream::NetworkStream(const Context& context, const Graph& graph,
                                              const StreamOptions& options) {
  const detail::Dataflow& described = detail::GraphBuilder{graph, "NetworkStream"}.flow();
  detail::check_graph("NetworkStream", described);
  detail::reporting_memory("NetworkStream", [&] {
    detail::Dataflow flow = detail::Fusion::of(described, true);
    const detail::Schedule schedule{flow, options.time_axis, options.block};
    detail::choose_memory_orders(*context.engine(), flow,
                                 detail::ThinLayers::gains(flow, schedule));
    detail::ThinLayers::join(*context.engine(), flow, schedule);
    const auto plan = detail::to_shared(new detail::StreamPlan{
        context, std::move(flow), options.time_axis, options.block, options.realtime});
    program_ = detail::to_shared(new detail::StreamProgram{plan});
  });
}

STEMK_ENGINE_API detail::StreamProgram& NetworkStream::program() const {
  if (!program_)
    detail::reject(ErrorCode::InvalidArgument, {"NetworkStream", "this"},
                   "a stream, got one that was moved from");
  return *program_;
}

STEMK_ENGINE_API void NetworkStream::check_shape(const char* what, const Shape& shape,
                                                 std::size_t id, Index frames) const {
  Shape expected = program_->flow().nodes[id].shape;
  if (const int axis = program_->track(id).axis; axis >= 0) expected[axis] = frames;
  detail::check_shape({"NetworkStream", what}, shape, expected);
}

STEMK_ENGINE_API Index NetworkStream::output_frames(Index input_frames, std::size_t index) const {
  const detail::NodeId output = detail::checked_output("NetworkStream", program().flow(), index);
  if (input_frames < 0 || input_frames > detail::option_limit) {
    detail::reject(detail::too_large_or(ErrorCode::InvalidShape, input_frames),
                   {"NetworkStream", "input"}, "0 to ", detail::option_limit, " frames, got ",
                   input_frames);
  }
  return program_->frames_from(output, input_frames);
}

STEMK_ENGINE_API void NetworkStream::run(const Views<const float>& inputs,
                                         const Views<float>& outputs) {
  const detail::Dataflow& flow = program().flow();
  detail::check_count({"NetworkStream", "inputs"}, inputs.size(), flow.inputs.size());
  detail::check_views("NetworkStream", flow, inputs, outputs);
  const int axis = program_->track(flow.inputs[0]).axis;
  const Index frames = axis < inputs[0].rank() ? inputs[0].shape()[axis] : 0;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    check_shape("input", inputs[i].shape(), flow.inputs[i], frames);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    check_shape("output", outputs[i].shape(), flow.outputs[i], output_frames(frames, i));
  const cpu::FloatMode mode;
  detail::reporting_memory("NetworkStream", [&] { program_->run(inputs, outputs, frames); });
}

STEMK_ENGINE_API Index NetworkStream::flush_frames(std::size_t index) const {
  return program().frames_left(detail::checked_output("NetworkStream", program().flow(), index));
}

STEMK_ENGINE_API void NetworkStream::flush(const Views<float>& outputs) {
  const detail::Dataflow& flow = program().flow();
  detail::check_views("NetworkStream", flow, {}, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    check_shape("output", outputs[i].shape(), flow.outputs[i], flush_frames(i));
  const cpu::FloatMode mode;
  detail::reporting_memory("NetworkStream", [&] { program_->flush(outputs); });
}

STEMK_ENGINE_API void NetworkStream::reset() { program().reset(); }

STEMK_ENGINE_API Index NetworkStream::latency(std::size_t index) const {
  return program()
      .track(detail::checked_output("NetworkStream", program().flow(), index))
      .latency();
}

STEMK_ENGINE_API std::string NetworkStream::describe() const {
  const detail::Dataflow& flow = program().flow();
  return detail::reporting_memory("NetworkStream", [&] {
    std::string text;
    for (detail::NodeId id = 0; id < flow.nodes.size(); ++id) {
      if (flow.nodes[id].op->kind != detail::Operator::Kind::Constant)
        text += detail::concat(program_->describe(id), "\n");
    }
    return text;
  });
}

STEMK_ENGINE_API NetworkStream NetworkStream::another() const {
  NetworkStream copy;
  detail::reporting_memory("NetworkStream", [&] {
    copy.program_ = detail::to_shared(new detail::StreamProgram{program()});
  });
  return copy;
}

// NOLINTEND(misc-definitions-in-headers)

}
