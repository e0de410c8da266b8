#include "model.hpp"

#include <algorithm>
#include <ranges>

namespace stemk_ep {
namespace {

template <class T>
T value_of(const Ort::ConstOpAttr& attribute, T otherwise) {
  if (attribute != nullptr) Ort::ThrowOnError(attribute.GetValue(otherwise));
  return otherwise;
}

template <class T>
std::vector<T> values_of(const Ort::ConstOpAttr& attribute) {
  std::vector<T> values;
  if (attribute != nullptr) Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

}

Shape shape_of(const Integers& sizes) {
  Shape shape;
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

stemk::View<const float> view_of(const Ort::ConstValue& value) {
  return {value.GetTensorData<float>(), shape_of(value.GetTensorTypeAndShapeInfo().GetShape())};
}

bool Tensor::has_fixed_shape() const {
  return sizes && std::ranges::all_of(*sizes, [](std::int64_t size) { return size >= 0; });
}

bool Tensor::is_zeros() const {
  const auto all_zero = [](const stemk::View<const float>& view) {
    return std::all_of(view.data(), view.data() + view.layout().elements(),
                       [](float value) { return value == 0; });
  };
  if (is_constant()) return all_zero(floats());
  if (producer == nullptr) return false;
  if (producer->type == "Expand" || producer->type == "Slice")
    return producer->inputs[0]->is_zeros();
  if (producer->type != "ConstantOfShape") return false;
  if (!producer->has("value")) return true;
  Ort::Value value{nullptr};
  Ort::ThrowOnError(producer->find("value").GetTensorAttributeAsOrtValue(value));
  return all_zero(view_of(value.GetConst()));
}

stemk::View<const float> Tensor::floats() const {
  require(is_constant() && is_float(), "its weights or parameters are not float32 constants");
  return view_of(constant);
}

Integers Tensor::integers() const {
  require(is_constant(), "its sizes or axes are not constants");
  const std::size_t count = constant.GetTensorTypeAndShapeInfo().GetElementCount();
  const auto widened = [&](const auto* first) { return Integers(first, first + count); };
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32)
    return widened(constant.GetTensorData<std::int32_t>());
  require(type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, "its indices are not integers");
  return widened(constant.GetTensorData<std::int64_t>());
}

Ort::ConstOpAttr Node::find(const char* attribute) const {
  for (const Ort::ConstOpAttr& each : source.GetAttributes()) {
    if (each.GetName() == attribute) return each;
  }
  return Ort::ConstOpAttr{nullptr};
}

std::int64_t Node::integer(const char* attribute, std::int64_t otherwise) const {
  return value_of(find(attribute), otherwise);
}

float Node::real(const char* attribute, float otherwise) const {
  return value_of(find(attribute), otherwise);
}

std::string Node::text(const char* attribute, const char* otherwise) const {
  return value_of<std::string>(find(attribute), otherwise);
}

std::vector<std::string> Node::texts(const char* attribute) const {
  return values_of<std::string>(find(attribute));
}

Integers Node::integers(const char* attribute, std::size_t as_input) const {
  const Tensor* tensor = input(as_input);
  return tensor != nullptr ? tensor->integers() : values_of<std::int64_t>(find(attribute));
}

Model::Model(const Ort::ConstGraph& graph) {
  for (const Ort::ConstNode& source : graph.GetNodes()) {
    Node& node = nodes_.emplace_back();
    node.source = source;
    node.index = nodes_.size() - 1;
    const std::string domain = source.GetDomain();
    node.type = (domain.empty() ? "" : domain + ".") + source.GetOperatorType();
    node.version = source.GetSinceVersion();
    // What the body of a branch or a loop reads comes after the node's own inputs.
    for (const auto& infos : {source.GetInputs(), source.GetImplicitInputs()}) {
      for (const Ort::ConstValueInfo& info : infos) {
        Tensor* tensor = tensor_of(info);
        node.inputs.push_back(tensor);
        if (tensor != nullptr) tensor->consumers.push_back(&node);
      }
    }
    for (const Ort::ConstValueInfo& info : source.GetOutputs()) {
      Tensor* tensor = tensor_of(info);
      node.outputs.push_back(tensor);
      if (tensor != nullptr) tensor->producer = &node;
    }
  }
}

bool Model::ranks_can_change() const {
  return std::ranges::any_of(tensors_ | std::views::values, [](const Tensor& tensor) {
    if (tensor.rank() >= 0 || !tensor.is_used()) return false;
    const Node* node = tensor.producer;
    if (node == nullptr || node->type == "If" || node->type == "Loop") return true;
    if (node->type == "Squeeze") return node->input(1) == nullptr && !node->has("axes");
    // A shape that the caller gives.
    return std::ranges::any_of(node->inputs, [](const Tensor* input) {
      return input != nullptr && input->producer == nullptr && !input->is_float() &&
             input->rank() == 1 && !input->has_fixed_shape();
    });
  });
}

Tensor* Model::tensor_of(const Ort::ConstValueInfo& info) {
  if (info == nullptr) return nullptr;
  const auto [entry, is_new] = tensors_.try_emplace(info.GetName());
  Tensor& tensor = entry->second;
  if (!is_new) return &tensor;
  tensor.name = entry->first;
  tensor.is_graph_output = info.IsGraphOutput();
  if (info.IsConstantInitializer()) Ort::ThrowOnError(info.GetInitializer(tensor.constant));
  const OrtTypeInfo* type = nullptr;
  const Ort::Status untyped{Ort::GetApi().GetValueInfoTypeInfo(info, &type)};
  if (type == nullptr || Ort::ConstTypeInfo{type}.GetONNXType() != ONNX_TYPE_TENSOR) return &tensor;
  const auto details = Ort::ConstTypeInfo{type}.GetTensorTypeAndShapeInfo();
  tensor.type = details.GetElementType();
  if (details.HasShape()) tensor.sizes = details.GetShape();
  return &tensor;
}

}
