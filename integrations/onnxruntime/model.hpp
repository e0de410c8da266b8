// The graph that ONNX Runtime shows a provider, in a form that is quick to walk.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <deque>
#include <optional>
#include <stemk/stemk.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace stemk_ep {

using stemk::Index;
using stemk::Shape;
using Integers = std::vector<std::int64_t>;

/// Thrown for a node that is left to ONNX Runtime.
struct Declined {
  std::string reason;
};

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw Declined{otherwise};
}

Shape shape_of(const Integers& sizes);
stemk::View<const float> view_of(const Ort::ConstValue& value);

struct Node;

struct Tensor {
  std::string name;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::optional<Integers> sizes;  ///< If the rank is known. A size that can vary is -1.
  Ort::ConstValue constant{nullptr};
  const Node* producer = nullptr;
  std::vector<const Node*> consumers;
  bool is_graph_output = false;

  [[nodiscard]] bool is_float() const { return type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  [[nodiscard]] bool is_constant() const { return constant != nullptr; }
  [[nodiscard]] bool is_used() const { return is_graph_output || !consumers.empty(); }
  [[nodiscard]] bool has_fixed_shape() const;
  /// In every run, as exporters make a first state for any batch.
  [[nodiscard]] bool is_zeros() const;
  /// -1 if it is not known.
  [[nodiscard]] int rank() const { return sizes ? static_cast<int>(sizes->size()) : -1; }
  [[nodiscard]] bool ends_with_axis(Index axis) const {
    return axis == -1 || (axis >= 0 && axis + 1 == rank());
  }

  // These two decline a tensor that is not constant.
  [[nodiscard]] stemk::View<const float> floats() const;
  [[nodiscard]] Integers integers() const;
};

struct Node {
  Ort::ConstNode source{nullptr};
  std::size_t index = 0;  ///< In the model, where a node comes after those that it reads.
  std::string type;       ///< With its domain, unless that is ONNX's own.
  int version = 0;
  std::vector<const Tensor*> inputs;  ///< Null where an optional one is absent.
  std::vector<const Tensor*> outputs;

  [[nodiscard]] const Tensor* input(std::size_t i) const {
    return i < inputs.size() ? inputs[i] : nullptr;
  }
  [[nodiscard]] bool has(const char* attribute) const { return find(attribute) != nullptr; }

  [[nodiscard]] std::int64_t integer(const char* attribute, std::int64_t otherwise) const;
  [[nodiscard]] float real(const char* attribute, float otherwise) const;
  [[nodiscard]] std::string text(const char* attribute, const char* otherwise) const;
  [[nodiscard]] std::vector<std::string> texts(const char* attribute) const;
  /// A list that is an attribute in early versions of an operator, and a constant input in later
  /// ones. It is empty if it is neither.
  [[nodiscard]] Integers integers(const char* attribute, std::size_t as_input = SIZE_MAX) const;
  [[nodiscard]] Ort::ConstOpAttr find(const char* attribute) const;
};

/// It refers to the graph, and so lasts only for one call from ONNX Runtime.
class Model {
 public:
  explicit Model(const Ort::ConstGraph& graph);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const std::deque<Node>& nodes() const { return nodes_; }
  /// Whether a tensor can have one rank in one run, and another in the next.
  [[nodiscard]] bool ranks_can_change() const;

 private:
  Tensor* tensor_of(const Ort::ConstValueInfo& info);

  std::deque<Node> nodes_;
  std::unordered_map<std::string, Tensor> tensors_;
};

}
