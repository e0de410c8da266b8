// What only the simulated GPUs can show: the calls that stemk makes, and what it does on a fault.
#include <dlfcn.h>

#include "simulator.hpp"
#include "support.hpp"
#include "support/process.hpp"
#include "support/providers.hpp"

namespace test {
namespace {

using stemk::Buffer;
using stemk::Context;
using stemk::Device;

Simulator& simulator() {
  return *reinterpret_cast<Simulator* (*)()>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "stemk_simulator"))();
}

LayerCase causal_layer(Random& random, Index length = 30) {
  LayerCase layer = LayerCase::of(false, {1, 16, length}, {16, 16, 3}).fill(Order::Dense, random);
  layer.options.padding = {2, 0};
  return layer;
}

TEST_CASE("once it has run, a chain only queues fp32 work on the caller's stream" *
          doctest::skip(simulation() != "whole")) {
  Random random{1};
  Simulator& gpu = simulator();
  const int live = gpu.live_objects;
  gpu.stream = &gpu;
  gpu.on_other_streams = gpu.in_tf32 = 0;
  {
    const Context context{isolated({.cuda_stream = gpu.stream})};
    LayerCase layer = causal_layer(random, 16000);  // The direct kernel would take a short one.
    layer.options.activation = stemk::Activation::gelu();
    Buffer x = uploaded(context, layer.input);
    Buffer y{context, x.view().layout()};
    const stemk::Plan plan = plan_on(context, layer, x.view().layout(), layer.weights);
    layer.options.precision = stemk::Precision::exact;
    const stemk::Plan exact = plan_on(context, layer, x.view().layout(), layer.weights);
    CHECK(plan.algorithm() == "tensor cores");
    CHECK(exact.algorithm() == "cuDNN");
    const auto chain = [&] {
      exact.run(x.view(), y.view());
      plan.run(x.view(), y.view());
      plan.run(y.view(), x.view(), {.residual = x.view()});
      stemk::gemm(context, x.view().slice(2, 0, 16), x.view(), y.view());
    };
    chain();
    const int slow_calls = gpu.slow_calls;
    chain();
    CHECK(gpu.slow_calls == slow_calls);
  }
  gpu.stream = nullptr;
  CHECK(gpu.on_other_streams == 0);
  CHECK(gpu.in_tf32 == 0);
  CHECK(gpu.live_objects == live);
}

TEST_CASE("a filter chooses the GPU" * doctest::skip(simulation() != "whole")) {
  const Context context{isolated({.device_filter = "cuda:gpu:1"})};
  CHECK(context.gpu() == Device::cuda(1));
  CHECK(context.report().providers[0].devices ==
        std::vector<std::string>{"cuda:gpu:0", "cuda:gpu:1"});
  CHECK(context.report().providers[0].info.device.starts_with("Simulated GPU 01"));
  CHECK(failure_of([&] {
          Buffer{context, Layout{1}.on(Device::cuda(0))};
        }).contains("the data is on cuda:gpu:0, but this context uses cuda:gpu:1"));
}

TEST_CASE("a full or lost GPU, or a fork, ends in fallback for host data and an error for its own" *
          doctest::skip(simulation() != "whole")) {
  Random random{1};
  const TemporaryFolder cache;
  const Context context{isolated({.disable = {"onednn", "xnnpack"},
                                  .policy = stemk::Policy::ordered,
                                  .cache_dir = cache.path().string()})};
  const LayerCase layer = causal_layer(random);
  const Buffer x = uploaded(context, layer.input);
  Buffer y{context, x.view().layout()};
  const stemk::Plan on_gpu = plan_on(context, layer, x.view().layout(), layer.weights);
  const stemk::Plan on_host = layer.plan(context);
  const auto run_on_gpu = [&] { return failure_of([&] { on_gpu.run(x.view(), y.view()); }); };
  const auto host_is_right = [&] {
    return relative_error(run(on_host, layer.input), layer.expected()) < 1e-6;
  };
  CHECK(on_host.provider() == stemk::EpKind::Cuda);
  CHECK(in_child([&] {
          return host_is_right() && run_on_gpu().contains("CUDA does not survive fork");
        }) == 0);

  simulator().is_full = true;
  CHECK(failure_of([&] { Buffer{context, x.view().layout()}; }) ==
        "OutOfMemory: Buffer: out of memory");
  CHECK(layer.plan(context).provider() != stemk::EpKind::Cuda);
  simulator().is_full = false;
  CHECK(run_on_gpu() == "no error");

  simulator().is_lost = true;
  CHECK(host_is_right());
  CHECK(on_host.provider() != stemk::EpKind::Cuda);
  CHECK(run_on_gpu().contains("CUDA error 700"));
  simulator().is_lost = false;
  // A fault ends with its process, so no later one may hear of it.
  CHECK(Context{isolated({.cache_dir = cache.path().string()})}.gpu() == Device::cuda());
}

/// The algorithm of a layer that cuDNN would do, on the GPU that has no use of tensor cores.
std::string algorithm_in_place_of_cudnn(const char* reported) {
  Random random{1};
  const Context context{isolated({.force = "cuda", .device_filter = "cuda:gpu:1"})};
  const LayerCase layer =
      LayerCase::of(false, {1, 16, 8000}, {16, 16, 3}).fill(Order::Dense, random);
  const stemk::Plan plan = layer.plan(context);
  check_result(run(plan, layer.input), layer.expected());
  CHECK(context.report().providers[0].info.version.contains(reported));
  return plan.algorithm();
}

TEST_CASE("a cuDNN that refuses, or is for another CUDA, leaves the layer to the direct kernel" *
          doctest::skip(simulation() != "whole")) {
  CHECK(algorithm_in_place_of_cudnn("cuDNN 1") == "cuDNN");
  simulator().cudnn_refuses = true;
  CHECK(algorithm_in_place_of_cudnn("cuDNN 1") == "direct");
  simulator().cudnn_refuses = false;
  simulator().cudnn_is_foreign = true;
  CHECK(algorithm_in_place_of_cudnn("cuDNN is for CUDA") == "direct");
  simulator().cudnn_is_foreign = false;
}

TEST_CASE("without cuDNN, layers still run on the GPU" *
          doctest::skip(simulation() != "no cuDNN")) {
  CHECK(algorithm_in_place_of_cudnn("cuDNN is missing") == "direct");
}

}
}
