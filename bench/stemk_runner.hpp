// A workload, run through stemk's public API.
#pragma once

#include <array>
#include <memory>
#include <stemk/stemk.hpp>

#include "workload.hpp"

namespace bench {

struct StemkRunner {
  std::function<void()> run;
  /// With its provider. Ask after a run, which may have moved the plan to another.
  std::function<std::string()> algorithm = [] { return std::string(); };
  std::function<void()> fetch = [] {};  ///< Brings the result to the workload's output.
};

inline StemkRunner plan_on_views(const stemk::Context& context, const Workload& workload,
                                 stemk::Precision precision, const stemk::View<const float>& x,
                                 const stemk::View<const float>& w, const stemk::View<float>& y,
                                 bool plain_gemm = false) {
  const Layer& layer = workload.layer;
  const auto runner = [&](stemk::Plan&& planned) -> StemkRunner {
    const auto plan = std::make_shared<stemk::Plan>(std::move(planned));
    return {[=] { plan->run(x, y); },
            [=] { return plan->provider_name() + ": " + plan->algorithm(); }};
  };
  stemk::ConvTransposeOptions options = layer.options();
  options.precision = precision;
  options.activation = workload.activation.fused;
  switch (layer.operation) {
    case Operation::Linear:
      return runner(
          stemk::Linear{context, x.layout(), w, workload.bias, {precision, options.activation}});
    case Operation::Conv:
      return runner(stemk::Conv{
          context,
          x.layout(),
          w,
          workload.bias,
          {layer.stride, layer.pad, layer.dilation, layer.groups, precision, options.activation}});
    case Operation::ConvTranspose:
      return runner(stemk::ConvTranspose{context, x.layout(), w, workload.bias, options});
    default:
      if (plain_gemm) return {[=] { stemk::gemm(context, x, w, y, {.precision = precision}); }};
      return {[=, product = stemk::Gemm{
                      context, x.layout(), w.layout(), y.layout(), {.precision = precision}}] {
        product.run(x, w, y);
      }};
  }
}

inline StemkRunner plan_with_stemk(const stemk::Context& context, const Workload& workload,
                                   stemk::Precision precision = stemk::Precision::fp32,
                                   bool plain_gemm = false) {
  return plan_on_views(context, workload, precision, workload.input, workload.weight,
                       workload.output, plain_gemm);
}

/// On copies of the workload's tensors that stay on the GPU.
inline StemkRunner plan_resident(const stemk::Context& context, const Workload& workload,
                                 stemk::Precision precision) {
  const auto upload = [&](const stemk::View<float>& view) {
    auto buffer = std::make_shared<stemk::Buffer>(context, view.layout().on(context.gpu()));
    buffer->copy_from(view);
    return buffer;
  };
  const std::array buffers{upload(workload.input), upload(workload.weight),
                           upload(workload.output)};
  StemkRunner runner = plan_on_views(context, workload, precision, buffers[0]->view(),
                                     buffers[1]->view(), buffers[2]->view());
  runner.fetch = [buffers, output = workload.output] { buffers[2]->copy_to(output); };
  return runner;
}

}
