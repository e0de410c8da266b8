// What both kinds of program do with the step of a node.
#pragma once

#include "stemk/graph/node.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Plans a node whose operands lie there, and then frees its weights.
inline std::unique_ptr<Step> plan_step(const Context& context, Node& node,
                                       std::vector<Place> operands, bool realtime,
                                       bool any_size = false) {
  std::unique_ptr<Step> step = node.op->plan({context, node, operands, realtime, any_size});
  step->operands = std::move(operands);
  node.weights.clear();
  return step;
}

inline std::unique_ptr<Step> another_step(const std::unique_ptr<Step>& step) {
  if (!step) return nullptr;
  std::unique_ptr<Step> copy = step->another();
  copy->operands.resize(step->operands.size());
  return copy;
}

inline void broadcast_operands(const Node& node, Step& step) {
  for (std::size_t slot = 0; slot < step.operands.size(); ++slot) {
    if (node.operands[slot] == no_node || !broadcasts(node, slot)) continue;
    Place& place = step.operands[slot];
    const Shape target = broadcast_target(node, slot, step.output.shape());
    if (place.shape() != target) place.layout = broadcast({}, place.layout, target);
  }
}

/// Binds a step whose places are set, unless its output is empty. Returns whether it did.
inline bool bind_step(const Node& node, Step& step) {
  if (step.output.layout.elements() == 0) return false;
  broadcast_operands(node, step);
  step.bind();
  return true;
}

/// Runs a step whose terms have broadcast its result to more than its operator gives, once for each
/// index of those axes. Only a network of any size can meet such shapes.
STEMK_COLD inline void run_broadcast(const Node& node, Step& step, const Shape& own, int axis,
                                     const Workspace& workspace) {
  const Place output = step.output;
  if (axis == own.rank()) {
    step.bind();
    return step.run(workspace);
  }
  if (own[axis] != 1) return run_broadcast(node, step, own, axis + 1, workspace);
  const std::vector<Place> operands = step.operands;
  for (Index i = 0; i < output.shape()[axis]; ++i) {
    step.output = output.part(axis, i, 1);
    for (std::size_t slot = 0; slot < input_slot; ++slot) {
      if (node.operands[slot] != no_node) step.operands[slot] = operands[slot].part(axis, i, 1);
    }
    run_broadcast(node, step, own, axis + 1, workspace);
  }
  step.output = output;
  step.operands = operands;
}

/// One line of a plan, such as `%4 [1, 8, 64] = Conv(%1) + %3 tanh (cpu: direct along positions)`.
inline std::string describe_step(const Dataflow& flow, const Node& node, const Step* step) {
  const auto operand = [&](const char* before, std::size_t slot) {
    const NodeId id = node.operands[slot];
    return id != no_node ? concat(before, "%", flow.nodes[id].label) : std::string{};
  };
  std::string text = concat("%", node.label, " ", node.shape, " = ");
  if (node.op->kind == Operator::Kind::Pointwise) {
    text += operand("", input_slot);
  } else {
    text += node.op->name;
    for (std::size_t slot = input_slot; slot < node.operands.size(); ++slot)
      text += operand(slot == input_slot ? "(" : ", ", slot);
    if (!node.op->is_source()) text += concat(describe(node.input_activation), ")");
  }
  text += concat(operand(" * ", gain_slot), operand(" + ", addend_slot), describe(node.activation),
                 operand(" * ", scale_slot), operand(" + ", residual_slot));
  if (node.innermost + 1 < node.shape.rank() && !node.op->may_alias())
    text += concat(", axis ", node.innermost, " innermost");
  const std::string algorithm = step != nullptr ? step->algorithm() : std::string{};
  return algorithm.empty() ? text : concat(text, " (", algorithm, ")");
}

}
