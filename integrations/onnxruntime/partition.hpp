// Divides a model between stemk and ONNX Runtime.
#pragma once

#include "operation.hpp"

namespace stemk_ep {

struct Partition {
  /// Each is connected, and nothing leaves it to come back into it. Its operations are in order.
  std::vector<std::vector<Operation>> parts;
  /// For each node, why it is left to ONNX Runtime, or nothing.
  std::vector<std::string> reasons;
};

/// With `takes_all`, it also takes parts that it would not make faster.
Partition partition(const Model& model, bool takes_all);

}
