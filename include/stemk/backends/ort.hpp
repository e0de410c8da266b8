// CoreML, DirectML and ONNX Runtime's other execution providers. Each shape of each problem is a
// model of one node.
#pragma once

#include "stemk/backends/adapter_support.hpp"
#include "stemk/backends/ort/sessions.hpp"

namespace stemk::inline STEMK_ABI::detail {

namespace ort {

/// GPUs and NPUs need not keep a NaN or infinity, so such input goes to the cpu kernels.
inline void stage(const cpu::Machine& machine, Workers& workers, const View<const float>& from,
                  const View<float>& to) {
  if (!cpu::copy_view_if_finite(machine, workers, from, to)) throw NonFiniteInput();
}

class Layer final : public LayerKernel {
 public:
  Layer(Sessions& sessions, const cpu::Machine& machine, const LayerProblem& problem,
        const LayerWeights& constants)
      : sessions_(sessions), machine_(machine), problem_(problem), constants_(constants) {
    with_session(problem.input.shape(), problem.output.shape(), [](const Session& /*session*/) {});
  }

  [[nodiscard]] std::string algorithm() const override { return sessions_.provider().full_name(); }

  [[nodiscard]] Index scratch_size() const override {
    return input_size() + (reorders() ? problem_.output.elements() : 0);
  }

  void run(const LayerCall& call, float* scratch, Workers& workers) const override {
    const Shape& input = call.input.shape();
    const Shape& output = call.output.shape();
    stage(machine_, workers, call.input,
          {scratch, reorders() ? Layout{input} : problem_.dense(input)});
    float* const result = reorders() ? scratch + input_size() : call.output.data();
    with_session(input, output, [&](const Session& session) {
      sessions_.run(session, {{scratch, model_shape(problem_, input)}},
                    {result, model_shape(problem_, output)});
    });
    if (reorders()) cpu::copy_view(machine_, workers, {result, output}, call.output);
  }

 private:
  /// ONNX's convolutions have the channels first.
  [[nodiscard]] bool reorders() const { return problem_.channels_last && !is_on_rows(problem_); }
  [[nodiscard]] Index input_size() const {
    return round_up(problem_.input.elements(), line_floats);
  }

  template <class Use>
  void with_session(const Shape& input, const Shape& output, const Use& use) const {
    recent_.with(
        input, [&] { return sessions_.open(layer_model(problem_, constants_, input, output)); },
        use);
  }

  Sessions& sessions_;
  const cpu::Machine& machine_;
  LayerProblem problem_;
  LayerWeights constants_;
  mutable RecentShapes<Shape, Session> recent_;
};

}

class OrtBackend {
 public:
  /// `file` is as for `ort::Library`, and `request` as for `ort::ExecutionProvider`.
  OrtBackend(const BackendSetup& setup, const cpu::Machine& machine, const std::string& file,
             const std::string& request)
      : machine_(machine), sessions_(file, request, setup.threads) {
    // A provider that cannot start takes no node, and so would pass the probe by declining it all.
    const float weight = 1;
    ort::Model trial{"Conv", {1, 1, 8, 8}};
    trial.input("x", {1, 1, 8, 8});
    trial.constant("w", {1, 1, 1, 1}, &weight);
    sessions_.open(std::move(trial).finish());
    sessions_.library().note_statics();
  }

  [[nodiscard]] BackendInfo info() const {
    return {.version = concat("ONNX Runtime ", sessions_.library().version()),
            .device = sessions_.provider().full_name(),
            .driver = sessions_.provider().options(),
            .own_threads = true};
  }

  static const char* declines(const GemmCall& call) { return exceeds_32_bits(call); }

  static const char* declines(const LayerProblem& problem) {
    for (const AxisGeometry& axis : problem.axes) {
      if (axis.output_padding >= axis.stride) return "its output padding must be below the stride";
    }
    return exceeds_32_bits(problem);
  }

  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) {
    const Shape& a_shape = call.a.shape();
    const Shape& b_shape = call.b.shape();
    const Index a_size = round_up(call.a.layout().elements(), line_floats);
    const ScratchPool::Lease lease = scratch.claim(a_size + call.b.layout().elements());
    float* const a = lease.data();
    float* const b = a + a_size;
    ort::stage(machine_, workers, call.a, {a, a_shape});
    ort::stage(machine_, workers, call.b, {b, b_shape});
    products_.with(
        {a_shape, b_shape},
        [&] { return sessions_.open(ort::product_model(a_shape, b_shape, call.c.shape())); },
        [&](const ort::Session& session) {
          sessions_.run(session, {{a, a_shape}, {b, b_shape}}, {call.c.data(), call.c.shape()});
        });
  }

  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& constants) {
    require_finite(constants);
    return std::make_unique<ort::Layer>(sessions_, machine_, problem, constants);
  }

 private:
  cpu::Machine machine_;
  ort::Sessions sessions_;
  RecentShapes<std::pair<Shape, Shape>, ort::Session> products_;
};

}
