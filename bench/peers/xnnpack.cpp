// Today's XNNPACK, through its subgraph API. The library comes from ExecuTorch's wheel, which has
// no header for it, so this uses the system's older one and declares the two newer functions.
#include <pthreadpool.h>
#include <xnnpack.h>

#include <stemk/core/reference.hpp>

#include "server.hpp"

// NOLINTBEGIN(readability-redundant-declaration)
extern "C" xnn_status xnn_define_static_transpose(xnn_subgraph_t, size_t, const size_t*, uint32_t,
                                                  uint32_t, uint32_t);
extern "C" xnn_status xnn_define_batch_matrix_multiply(xnn_subgraph_t, uint32_t, uint32_t, uint32_t,
                                                       uint32_t);
// NOLINTEND(readability-redundant-declaration)

namespace {

using bench::Operation;
using stemk::Shape;

constexpr float infinity = std::numeric_limits<float>::infinity();

void check(xnn_status status) {
  if (status != xnn_status_success) throw std::runtime_error("not supported");
}

class Graph {
 public:
  Graph(const bench::Workload& workload, pthreadpool_t pool) : work_(workload) {
    xnn_subgraph_t subgraph = nullptr;
    check(xnn_create_subgraph(3, 0, &subgraph));
    subgraph_ = {subgraph, xnn_delete_subgraph};
    const bench::Layer& layer = workload.layer;
    const uint32_t bias =
        layer.bias ? tensor(workload.bias.shape(), workload.bias.data()) : XNN_INVALID_VALUE_ID;
    if (layer.operation == Operation::Gemm) {
      const uint32_t a = external(layer.input, workload.input);
      const uint32_t b = external(
          layer.trans_b ? workload.weight.transposed().shape() : layer.weight, workload.weight);
      check(xnn_define_batch_matrix_multiply(subgraph, a, b,
                                             external(layer.output, workload.output),
                                             layer.trans_b ? XNN_FLAG_TRANSPOSE_WEIGHTS : 0));
    } else if (layer.operation == Operation::Linear) {
      const uint32_t x = external(layer.input, workload.input);
      check(xnn_define_fully_connected(subgraph, -infinity, infinity, x,
                                       tensor(layer.weight, workload.weight.data()), bias,
                                       external(layer.output, workload.output), 0));
    } else {
      define_with_layout(bias);
    }
    xnn_runtime_t runtime = nullptr;
    check(xnn_create_runtime_v2(subgraph, pool, 0, &runtime));
    runtime_ = {runtime, xnn_delete_runtime};
    check(xnn_setup_runtime(runtime, externals_.size(), externals_.data()));
  }

  void operator()() const { check(xnn_invoke_runtime(runtime_.get())); }

 private:
  static Shape planar(const Shape& s) { return s.rank() == 4 ? s : Shape{s[0], s[1], 1, s[2]}; }
  static Shape last(const Shape& s) { return {s[0], planar(s)[2], planar(s)[3], s[1]}; }

  uint32_t tensor(const Shape& shape, const float* data = nullptr,
                  uint32_t id = XNN_INVALID_VALUE_ID, uint32_t flags = 0) {
    const std::vector<size_t> dims(shape.begin(), shape.end());
    check(xnn_define_tensor_value(subgraph_.get(), xnn_datatype_fp32, dims.size(), dims.data(),
                                  data, id, flags, &id));
    return id;
  }

  uint32_t external(const Shape& shape, const stemk::View<float>& view) {
    externals_.push_back({static_cast<uint32_t>(externals_.size()), view.data()});
    return tensor(
        shape, nullptr, externals_.back().id,
        &view == &work_.output ? XNN_VALUE_FLAG_EXTERNAL_OUTPUT : XNN_VALUE_FLAG_EXTERNAL_INPUT);
  }

  void define_with_layout(uint32_t bias) {
    const bench::Layer& layer = work_.layer;
    if (layer.input.rank() > 4) throw std::runtime_error("not supported");
    if (work_.channels_last) {
      const uint32_t x = external(last(layer.input), work_.input);
      return define_convolution(x, bias, external(last(layer.output), work_.output));
    }
    const size_t to_last[] = {0, 2, 3, 1};
    const size_t to_first[] = {0, 3, 1, 2};
    const uint32_t x = tensor(last(layer.input));
    const uint32_t y = tensor(last(layer.output));
    check(xnn_define_static_transpose(subgraph_.get(), 4, to_last,
                                      external(planar(layer.input), work_.input), x, 0));
    define_convolution(x, bias, y);
    check(xnn_define_static_transpose(subgraph_.get(), 4, to_first, y,
                                      external(planar(layer.output), work_.output), 0));
  }

  void define_convolution(uint32_t x, uint32_t bias, uint32_t y) {
    const bench::Layer& layer = work_.layer;
    const bool transposed = layer.operation == Operation::ConvTranspose;
    const Shape kernel = planar(layer.weight);
    const auto in = static_cast<size_t>(layer.input[1] / layer.groups);
    const auto out = static_cast<size_t>(layer.output[1] / layer.groups);
    const auto source = work_.weight.reshape({layer.groups, -1, kernel[1], kernel[2] * kernel[3]})
                            .permute(transposed ? Shape{0, 2, 3, 1} : Shape{0, 1, 3, 2});
    for (stemk::Index i = 0; i < source.layout().elements(); ++i) {
      filter_->push_back(stemk::detail::element(source, stemk::detail::unravel(i, source.shape())));
    }
    filter_->resize(filter_->size() + XNN_EXTRA_BYTES);
    const uint32_t w = tensor({layer.output[1], kernel[2], kernel[3], in}, filter_->data());

    const int rank = layer.stride.rank();
    const auto u = [](stemk::Index value) { return static_cast<uint32_t>(value); };
    const auto height = [&](const Shape& option, uint32_t none, int at = 0) {
      return rank == 2 ? u(option[at]) : none;
    };
    const auto define = [&](auto function, auto... extra) {
      check(function(subgraph_.get(), height(layer.pad, 0), u(layer.pad.back()),
                     height(layer.pad, 0, 2), u(layer.pad[rank - 1]), extra..., u(kernel[2]),
                     u(kernel[3]), height(layer.stride, 1), u(layer.stride.back()),
                     height(layer.dilation, 1), u(layer.dilation.back()), u(layer.groups), in, out,
                     -infinity, infinity, x, w, bias, y, 0));
    };
    if (transposed) {
      define(xnn_define_deconvolution_2d, height(layer.output_padding, 0),
             u(layer.output_padding.back()));
    } else {
      define(xnn_define_convolution_2d);
    }
  }

  const bench::Workload& work_;
  std::shared_ptr<std::vector<float>> filter_ = std::make_shared<std::vector<float>>();
  std::shared_ptr<xnn_subgraph> subgraph_;
  std::shared_ptr<xnn_runtime> runtime_;
  std::vector<xnn_external_value> externals_;
};

}

int main(int argc, char** argv) {
  const bench::Arguments arguments{argc, argv};
  check(xnn_initialize(nullptr));
  pthreadpool_t pool =
      arguments.threads > 1 ? pthreadpool_create(static_cast<size_t>(arguments.threads)) : nullptr;
  return bench::serve(arguments, {{"version", PEER_VERSION}},
                      [&](const bench::Workload& workload) -> std::vector<bench::Variant> {
                        return {{"subgraph", Graph{workload, pool}}};
                      });
}
