// A workload, run through stemk's public API.
#pragma once

#include <memory>
#include <stemk/stemk.hpp>

#include "workload.hpp"

namespace bench {

struct StemkRunner {
  std::function<void()> run;
  std::string algorithm;
};

inline StemkRunner plan_with_stemk(const stemk::Context& context, const Workload& workload,
                                   stemk::Precision precision = stemk::Precision::fp32) {
  const Layer& layer = workload.layer;
  const stemk::View<const float> x = workload.input;
  const stemk::View<const float> w = workload.weight;
  const stemk::View<float> y = workload.output;
  const auto runner = [&](stemk::Plan&& planned) -> StemkRunner {
    const auto plan = std::make_shared<stemk::Plan>(std::move(planned));
    return {[=] { plan->run(x, y); }, plan->provider_name() + ": " + plan->algorithm()};
  };
  stemk::ConvTransposeOptions options = layer.options();
  options.precision = precision;
  switch (layer.operation) {
    case Operation::Linear:
      return runner(stemk::Linear{context, x.layout(), w, workload.bias, {.precision = precision}});
    case Operation::Conv:
      return runner(
          stemk::Conv{context,
                      x.layout(),
                      w,
                      workload.bias,
                      {layer.stride, layer.pad, layer.dilation, layer.groups, precision}});
    case Operation::ConvTranspose:
      return runner(stemk::ConvTranspose{context, x.layout(), w, workload.bias, options});
    default: return {[=] { stemk::gemm(context, x, w, y, {.precision = precision}); }, ""};
  }
}

}
