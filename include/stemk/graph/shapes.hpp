// Follows shapes, and one axis of them, through a graph.
#pragma once

#include "stemk/graph/node.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The shape of a node's result. `operands` has a shape for each of its slots.
inline Shape result_shape(const Node& node, std::span<const Shape> operands,
                          bool any_size = false) {
  Shape shape = node.op->shape(operands.subspan(input_slot));
  const auto join = [&](Slot slot) {
    if (!node.has(slot)) return;
    const Argument argument{node.op->name, "operand"};
    if (any_size || broadcasts(node, input_slot)) {
      shape = common_shape(shape, operands[slot], argument);
    } else {
      broadcast(argument, Layout(operands[slot]), shape);
    }
  };
  join(gain_slot);
  join(addend_slot);
  if (depends_on_channel(node.activation)) {
    Index& channels = shape[shape.rank() + node.channel_axis];
    channels = check_activation({node.op->name, "activation"}, node.activation, channels);
  }
  join(scale_slot);
  join(residual_slot);
  check_layout({node.op->name, "output"}, shape);
  return shape;
}

/// The largest shapes of a node's operands.
inline std::vector<Shape> operand_shapes(const Dataflow& flow, const Node& node) {
  std::vector<Shape> shapes;
  shapes.reserve(node.operands.size());
  for (const NodeId id : node.operands)
    shapes.push_back(id != no_node ? flow.nodes[id].shape : Shape{});
  return shapes;
}

/// A shape for each node. Only making one allocates.
class Shapes {
 public:
  Shapes() = default;
  explicit Shapes(const Dataflow& flow) {
    for (const Node& node : flow.nodes) {
      shapes_.push_back(node.shape);
      operands_.resize(std::max(operands_.size(), node.operands.size()));
    }
  }
  /// For other inputs.
  Shapes(const Dataflow& flow, std::span<const Shape> inputs) : Shapes(flow) {
    for (std::size_t i = 0; i < inputs.size(); ++i) shapes_[flow.inputs[i]] = inputs[i];
    infer_within_plan(flow);
  }

  Shape& operator[](NodeId id) { return shapes_[id]; }
  const Shape& operator[](NodeId id) const { return shapes_[id]; }

  /// Works out the others from those of the inputs.
  void infer(const Dataflow& flow) {
    for (NodeId id = 0; id < shapes_.size(); ++id) {
      const Node& node = flow.nodes[id];
      if (node.op->is_source()) continue;
      const std::span<Shape> operands{operands_.data(), node.operands.size()};
      for (std::size_t slot = 0; slot < operands.size(); ++slot) {
        if (node.operands[slot] != no_node) operands[slot] = shapes_[node.operands[slot]];
      }
      shapes_[id] = result_shape(node, operands, flow.any_size);
      for (std::size_t slot = 0; slot < operands.size() && !flow.any_size; ++slot) {
        if (node.operands[slot] == no_node || !broadcasts(node, slot)) continue;
        check_broadcast(node, flow.nodes[node.operands[slot]].shape, operands[slot],
                        broadcast_target(node, slot, shapes_[id]));
      }
    }
  }

  /// The same, where no shape may be beyond the plan.
  void infer_within_plan(const Dataflow& flow) {
    const auto check = [&](NodeId id) {
      const Shape& largest = flow.nodes[id].shape;
      bool fits = shapes_[id].rank() == largest.rank();
      for (int axis = 0; fits && axis < largest.rank(); ++axis)
        fits = flow.any_size || shapes_[id][axis] <= largest[axis];
      if (fits) return;
      reject(
          ErrorCode::InvalidShape, {"Network", flow.nodes[id].op->name}, largest.rank(),
          flow.any_size ? " axes, as in the planned " : " axes, and none longer than the planned ",
          largest, ", got ", shapes_[id]);
    };
    for (const NodeId id : flow.inputs) check(id);
    infer(flow);
    for (NodeId id = 0; id < shapes_.size(); ++id) check(id);
  }

 private:
  /// A result may overwrite an operand of its size, so only axes that are always 1 broadcast.
  static void check_broadcast(const Node& node, const Shape& largest, const Shape& operand,
                              const Shape& target) {
    for (int axis = 0; axis < operand.rank(); ++axis) {
      if (largest[axis] == 1 || operand[axis] == target[target.rank() - operand.rank() + axis])
        continue;
      reject(ErrorCode::InvalidShape, {node.op->name, "operand"}, "the sizes of ", target,
             " wherever the graph's ", largest, " has no 1, got ", operand);
    }
  }

  std::vector<Shape> shapes_;
  std::vector<Shape> operands_;
};

/// How a node moves along an axis of one operand. `operands` are their largest shapes.
inline Timing timing_of(const Node& node, std::span<const Shape> operands, std::size_t slot,
                        int axis) {
  Timing timing = broadcasts(node, slot)
                      ? Timing{axis + node.shape.rank() - operands[slot].rank()}
                      : node.op->along(operands.subspan(input_slot), slot - input_slot, axis);
  if (depends_on_channel(node.activation) && timing.axis == node.shape.rank() + node.channel_axis &&
      timing.refusal == nullptr)
    timing.refusal = "its activation takes that axis for the channels";
  return timing;
}

/// The axis of an operand that moves with `axis` of the node's result, or -1 if all of the operand
/// serves every part of that.
inline int moving_axis(const Node& node, std::span<const Shape> operands, std::size_t slot,
                       int axis) {
  for (int own = 0; own < operands[slot].rank(); ++own) {
    if (broadcasts(node, slot) && operands[slot][own] == 1) continue;
    const Timing timing = timing_of(node, operands, slot, own);
    if (timing.axis == axis && timing.refusal == nullptr) return own;
  }
  return -1;
}

}
