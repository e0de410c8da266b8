#include "partition.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>

namespace stemk_ep {
namespace {

/// The multiply-adds that repay handing a part over.
constexpr double least_work = 30000;

void check_types(const Node& node) {
  const auto is_float = [](const Tensor* tensor) {
    return tensor == nullptr || tensor->is_float();
  };
  require(!node.inputs.empty() && is_float(node.inputs[0]) &&
              std::ranges::all_of(node.outputs, is_float),
          "it does not work on float32");
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const Tensor* tensor : *tensors)
      require(tensor == nullptr || tensor->rank() <= Shape::capacity, "it has more than 8 axes");
  }
}

class Partitioner {
 public:
  Partitioner(const Model& model, bool takes_all)
      : nodes_(model.nodes()),
        takes_all_(takes_all),
        operations_(nodes_.size()),
        owners_(nodes_.size()),
        parents_(nodes_.size()),
        reasons_(nodes_.size()) {
    std::ranges::iota(parents_, 0);
  }

  Partition run() {
    // From the end, so that a pattern claims its nodes before they are taken one by one.
    for (const Node& node : nodes_ | std::views::reverse) {
      if (!is_taken(&node)) translate(node);
    }
    join_neighbours();
    std::map<std::size_t, std::vector<Operation>> groups;
    for (const Node& node : nodes_) {
      if (operations_[node.index]) groups[group_of(node.index)].push_back(*operations_[node.index]);
    }
    Partition result;
    for (std::vector<Operation>& group : groups | std::views::values) {
      if (is_worthwhile(group)) result.parts.push_back(std::move(group));
    }
    result.reasons = std::move(reasons_);
    return result;
  }

 private:
  [[nodiscard]] bool is_taken(const Node* node) const { return owners_[node->index] != nullptr; }

  void translate(const Node& node) try {
    check_types(node);
    std::optional<Operation> operation = pattern_ending_in(node);
    if (!operation) {
      operation = single_node(node);
      const bool only_renames = node.type == "Reshape" || node.type.ends_with("queeze");
      require(takes_all_ || !only_renames ||
                  std::ranges::any_of(node.outputs[0]->consumers,
                                      [&](const Node* next) { return is_taken(next); }),
              "ONNX Runtime does it with no copy");
    }
    for (const Node* each : operation->nodes) owners_[each->index] = &node;
    operations_[node.index] = std::move(operation);
  } catch (const Declined& declined) {
    reasons_[node.index] = declined.reason;
  }

  /// A node's level is how often a path to it goes from stemk to ONNX Runtime. A path between two
  /// operations of one level never does, so they can be in one part.
  void join_neighbours() {
    std::vector<int> levels(nodes_.size());
    for (const Node& node : nodes_) {
      const std::optional<Operation>& operation = operations_[node.index];
      if (is_taken(&node) && !operation) continue;
      std::vector<const Node*> sources;
      for (const Node* each : operation ? operation->nodes : std::vector{&node}) {
        for (const Tensor* input : each->inputs) {
          if (input != nullptr && input->producer != nullptr) sources.push_back(input->producer);
        }
      }
      std::erase_if(sources, [&](const Node* source) { return owners_[source->index] == &node; });
      int& level = levels[node.index];
      for (const Node* source : sources)
        level = std::max(level, levels[source->index] + (is_taken(source) && !operation ? 1 : 0));
      for (const Node* source : sources) {
        if (operation && is_taken(source) && levels[source->index] == level)
          parents_[group_of(source->index)] = group_of(node.index);
      }
    }
  }

  std::size_t group_of(std::size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  bool is_worthwhile(const std::vector<Operation>& group) {
    double work = 0;
    for (const Operation& operation : group) work += operation.work;
    if (takes_all_ || work >= least_work) return true;
    for (const Operation& operation : group) {
      for (const Node* node : operation.nodes)
        reasons_[node->index] =
            work > 0 ? "its part is too small to gain" : "no layer is next to it";
    }
    return false;
  }

  const std::deque<Node>& nodes_;
  bool takes_all_;
  // All by the index of a node.
  std::vector<std::optional<Operation>> operations_;  // That end in it.
  std::vector<const Node*> owners_;                   // The last node of its operation.
  std::vector<std::size_t> parents_;                  // In the trees of joined operations.
  std::vector<std::string> reasons_;
};

}

Partition partition(const Model& model, bool takes_all) {
  return Partitioner{model, takes_all}.run();
}

}
