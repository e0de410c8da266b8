// ONNX models of one node, in protobuf's wire format. The numbers are those of the fields in
// onnx.proto.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "stemk/core/problem.hpp"

namespace stemk::inline STEMK_ABI::detail::ort {

class Message {
 public:
  Message& number(int field, Index value) {
    varint(Index{field} * 8);
    varint(value);
    return *this;
  }

  Message& numbers(int field, const Shape& values) {
    for (const Index value : values) number(field, value);
    return *this;
  }

  Message& text(int field, std::string_view value) {
    varint(Index{field} * 8 + 2);
    varint(static_cast<Index>(value.size()));
    bytes_ += value;
    return *this;
  }

  Message& part(int field, const Message& value) { return text(field, value.bytes_); }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  /// It is not negative.
  void varint(Index value) {
    for (; value >= 128; value /= 128) bytes_ += static_cast<char>(value % 128 + 128);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

/// Operands are added in the operator's order. All are fp32, with fixed shapes, which is all that
/// some providers take.
class Model {
 public:
  /// The output is named `y`.
  Model(const char* type, const Shape& output) {
    node_.text(2, "y").text(3, "node").text(4, type);
    graph_.text(2, "stemk").part(12, declaration("y", output));
  }

  void input(const char* name, const Shape& shape) {
    node_.text(1, name);
    graph_.part(11, declaration(name, shape));
  }

  /// `values` are dense.
  void constant(const char* name, const Shape& shape, const float* values) {
    static_assert(std::endian::native == std::endian::little);
    const std::string_view raw{reinterpret_cast<const char*>(values),
                               shape.elements() * sizeof(float)};
    node_.text(1, name);
    graph_.part(5, Message{}.numbers(1, shape).number(2, fp32).text(8, name).text(9, raw));
  }

  void attribute(const char* name, Index value) {
    node_.part(5, Message{}.text(1, name).number(3, value).number(20, one_integer));
  }

  void attributes(const char* name, const Shape& values) {
    node_.part(5, Message{}.text(1, name).numbers(8, values).number(20, integers));
  }

  [[nodiscard]] Message finish() && {
    Message model;
    model.number(1, ir_version).part(8, Message{}.number(2, opset)).part(7, graph_.part(1, node_));
    return model;
  }

 private:
  enum : Index { ir_version = 8, opset = 17, fp32 = 1, one_integer = 2, integers = 7 };

  static Message declaration(const char* name, const Shape& shape) {
    Message sizes;
    for (const Index size : shape) sizes.part(1, Message{}.number(1, size));
    return Message{}.text(1, name).part(
        2, Message{}.part(1, Message{}.number(1, fp32).part(2, sizes)));
  }

  Message node_;
  Message graph_;
};

/// `y = x * w`, both of which are inputs.
inline Message product_model(const Shape& a, const Shape& b, const Shape& c) {
  Model model{"MatMul", c};
  model.input("x", a);
  model.input("w", b);
  return std::move(model).finish();
}

/// Whether a layer's data is matrices with a row for each position. Otherwise its channels come
/// first.
inline bool is_on_rows(const LayerProblem& problem) {
  return problem.operation == Operation::Linear && problem.channels_last;
}

/// A tensor of a layer, as its model sees it.
inline Shape model_shape(const LayerProblem& problem, const Shape& shape) {
  return is_on_rows(problem) ? Shape{shape[0] * shape[2], shape[1]} : shape;
}

inline void add_geometry(Model& model, const LayerProblem& problem, const Shape& input) {
  Shape kernel, strides, dilations, pads, ends, extra;
  for (int i = 0; i < problem.spatial_rank(); ++i) {
    const AxisGeometry& axis = problem.axis(i);
    const auto [begin, end] = problem.padding_of(i, input[2 + i]);
    kernel.push_back(axis.kernel);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    pads.push_back(begin);
    // Only their difference counts, and ONNX has no negative padding.
    ends.push_back(std::max<Index>(end - axis.output_padding, 0));
    extra.push_back(std::max<Index>(axis.output_padding - end, 0));
  }
  for (const Index end : ends) pads.push_back(end);
  model.attribute("group", problem.groups);
  model.attributes("kernel_shape", kernel);
  model.attributes("strides", strides);
  model.attributes("dilations", dilations);
  model.attributes("pads", pads);
  if (problem.transposed()) model.attributes("output_padding", extra);
}

/// A layer from `x` to `y`, for one run's shapes.
inline Message layer_model(const LayerProblem& problem, const LayerWeights& constants,
                           const Shape& input, const Shape& output) {
  const bool on_rows = is_on_rows(problem);
  const Shape& weights = constants.weights.shape();
  Model model{on_rows                ? "Gemm"
              : problem.transposed() ? "ConvTranspose"
                                     : "Conv",
              model_shape(problem, output)};
  model.input("x", model_shape(problem, input));
  model.constant("w", on_rows ? Shape{weights[0], weights[1]} : weights, constants.weights.data());
  if (!constants.bias.absent())
    model.constant("bias", {problem.out_channels}, constants.bias.data());
  on_rows ? model.attribute("transB", 1) : add_geometry(model, problem, input);
  return std::move(model).finish();
}

}
