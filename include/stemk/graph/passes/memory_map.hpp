// Decides where each value of a one-shot network lies.
#pragma once

#include "stemk/graph/passes/arena.hpp"
#include "stemk/graph/shapes.hpp"

namespace stemk::inline STEMK_ABI::detail {

class MemoryMap {
 public:
  /// For values of up to these shapes. Each output is a node of its own that is no view.
  MemoryMap(const Dataflow& flow, const Shapes& shapes)
      : homes_(flow.nodes.size()), tenancies_(flow.nodes.size()) {
    for (NodeId id = 0; id < homes_.size(); ++id) {
      const Operator& op = *flow.nodes[id].op;
      homes_[id] = {op.is_source() ? Home::Outside : op.may_alias() ? Home::Alias : Home::Own, id};
    }
    for (const NodeId id : flow.outputs) homes_[id].kind = Home::Outside;
    place_parts(flow);
    const std::vector<NodeId> last = last_reads(flow);
    for (NodeId id = 0; id < homes_.size(); ++id) {
      const Node& node = flow.nodes[id];
      if (homes_[id].kind == Home::Own && node.op->has_epilogue()) reuse_operand(flow, shapes, id);
      const NodeId owner = owner_of(id);
      if (homes_[owner].kind == Home::Outside || node.op->kind == Operator::Kind::View) continue;
      Tenancy& tenancy = tenancies_[owner];
      tenancy.size = std::max(tenancy.size, extent(node, shapes[id]));
      tenancy.first = std::min(tenancy.first, id);
      tenancy.last = std::max(tenancy.last, last[id]);
    }
    size_ = assign_offsets(tenancies_);
  }

  /// The floats of the arena.
  [[nodiscard]] Index size() const { return size_; }
  /// Whether a value is the caller's or a constant.
  [[nodiscard]] bool is_outside(NodeId id) const { return homes_[id].kind == Home::Outside; }
  /// The concatenation that a value is written into, or `no_node`.
  [[nodiscard]] NodeId whole_of(NodeId id) const {
    return homes_[id].kind == Home::Part ? homes_[id].other : no_node;
  }
  /// For any other value.
  [[nodiscard]] Index offset(NodeId id) const { return tenancies_[owner_of(id)].offset; }

  static Layout layout(const Node& node, const Shape& shape) {
    return ordered_layout(shape, node.innermost, node.op->kind != Operator::Kind::Reshape);
  }

 private:
  struct Home {
    enum Kind { Own, Outside, Alias, Part, Reused } kind;
    NodeId other;  ///< The whole of a part, or the owner of reused memory.
  };

  static Index extent(const Node& node, const Shape& shape) {
    const Layout whole = layout(node, shape);
    check_layout({node.op->name, "output"}, whole);
    return whole.highest() + 1;
  }

  [[nodiscard]] NodeId owner_of(NodeId id) const {
    while (homes_[id].other != id) id = homes_[id].other;
    return id;
  }

  void place_parts(const Dataflow& flow) {
    for (NodeId id = 0; id < homes_.size(); ++id) {
      const Node& node = flow.nodes[id];
      if (node.op->kind != Operator::Kind::Concatenation) continue;
      for (const NodeId part : std::span{node.operands}.subspan(input_slot)) {
        if (homes_[part].kind == Home::Own) homes_[part] = {Home::Part, id};
      }
    }
  }

  /// A result overwrites an operand that it is the last to read, and reads only value by value.
  void reuse_operand(const Dataflow& flow, const Shapes& shapes, NodeId id) {
    const Node& node = flow.nodes[id];
    const bool is_layer = node.op->kind == Operator::Kind::Layer;
    const bool only_adds = !node.activates() && !node.has(scale_slot) && !node.has(residual_slot);
    for (const Slot slot : {input_slot, residual_slot, addend_slot}) {
      const NodeId operand = node.operands[slot];
      if (operand == no_node || node.activation.is_gate() || (is_layer && slot == input_slot) ||
          (slot == addend_slot && (is_layer || !only_adds)))
        continue;
      const Node& old = flow.nodes[operand];
      const NodeId owner = owner_of(operand);
      const auto shares_memory = [&](NodeId other) {
        while (other != no_node && flow.nodes[other].op->may_alias())
          other = flow.nodes[other].operands[input_slot];
        return other != no_node && owner_of(other) == owner;
      };
      if ((homes_[operand].kind != Home::Own && homes_[operand].kind != Home::Reused) ||
          tenancies_[owner].last != id || shapes[operand] != shapes[id] ||
          old.innermost != node.innermost ||
          std::count_if(node.operands.begin(), node.operands.end(), shares_memory) > 1)
        continue;
      homes_[id] = {Home::Reused, owner};
      return;
    }
  }

  std::vector<Home> homes_;
  std::vector<Tenancy> tenancies_;
  Index size_ = 0;
};

}
