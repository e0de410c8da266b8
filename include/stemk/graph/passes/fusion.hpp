// Joins neighbouring nodes, and drops those that no output needs.
#pragma once

#include "stemk/graph/node.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Keeps the inputs, and what the outputs need.
inline void prune(Dataflow& flow) {
  std::vector<NodeId> renamed(flow.nodes.size(), no_node);
  for (const std::vector<NodeId>* ends : {&flow.inputs, &flow.outputs}) {
    for (const NodeId id : *ends) renamed[id] = 0;
  }
  for (NodeId id = renamed.size(); id-- > 0;) {
    for (const NodeId operand : flow.nodes[id].operands) {
      if (renamed[id] != no_node && operand != no_node) renamed[operand] = 0;
    }
  }
  const auto rename = [&](std::vector<NodeId>& ids) {
    for (NodeId& id : ids) id = id != no_node ? renamed[id] : id;
  };
  std::vector<Node> kept;
  for (NodeId id = 0; id < renamed.size(); ++id) {
    if (renamed[id] == no_node) continue;
    renamed[id] = kept.size();
    rename(kept.emplace_back(std::move(flow.nodes[id])).operands);
  }
  flow.nodes = std::move(kept);
  rename(flow.inputs);
  rename(flow.outputs);
}

/// How often each value is an operand or an output.
inline std::vector<std::size_t> count_uses(const Dataflow& flow) {
  std::vector<std::size_t> uses(flow.nodes.size());
  for (const NodeId id : flow.outputs) ++uses[id];
  for (const Node& node : flow.nodes) {
    for (const NodeId id : node.operands) {
      if (id != no_node) ++uses[id];
    }
  }
  return uses;
}

/// In a caller's graph each node does one thing. This moves an arithmetic node or an activation
/// into the epilogue of its operand, if nothing else reads that and the order of the steps allows.
class Fusion {
 public:
  /// A stream keeps what a layer reads, so there an activation is not done again on each read.
  static Dataflow of(Dataflow flow, bool streams) {
    prune(flow);
    Fusion fusion{flow, streams};
    for (Node& node : flow.nodes) {
      const Kind kind = node.op->kind;
      if (kind == Kind::Pointwise) fusion.fuse_backwards(node);
      if (kind == Kind::Layer) fusion.fuse_input(node);
    }
    prune(flow);
    return flow;
  }

 private:
  using Kind = Operator::Kind;

  Fusion(const Dataflow& flow, bool streams)
      : nodes_(flow.nodes), uses_(count_uses(flow)), layer_uses_(uses_.size()), streams_(streams) {
    for (const Node& node : nodes_) {
      if (node.op->kind == Kind::Layer) ++layer_uses_[node.operands[input_slot]];
    }
  }

  /// Whether a node's epilogue does nothing from `slot` on.
  static bool is_free_from(const Node& node, std::size_t slot) {
    if (slot <= addend_slot && node.activates()) return false;
    while (slot < input_slot && node.operands[slot] == no_node) ++slot;
    return slot == input_slot;
  }

  void fuse_backwards(Node& node) {
    if (node.activates()) return fuse_activation(node);
    const bool multiplies = node.has(gain_slot);
    NodeId first = node.operands[input_slot];
    NodeId second = node.operands[multiplies ? gain_slot : addend_slot];
    // A layer's epilogue saves most. Of two alike, the later one has had to wait the least.
    const auto merit = [&](NodeId id) { return std::pair{nodes_[id].op->kind == Kind::Layer, id}; };
    if (merit(first) < merit(second)) std::swap(first, second);
    if (!fuse_term(node, multiplies, first, second)) fuse_term(node, multiplies, second, first);
  }

  bool fuse_term(Node& node, bool multiplies, NodeId host, NodeId term) {
    if (uses_[host] > 1 || nodes_[host].shape != node.shape) return false;
    Node fused = nodes_[host];
    for (const Slot slot :
         {multiplies ? gain_slot : addend_slot, multiplies ? scale_slot : residual_slot}) {
      if (!fused.op->has_epilogue() || !is_free_from(fused, slot) ||
          !fused.op->take(fused, slot, term, nodes_[term], streams_))
        continue;
      replace(node, std::move(fused));
      return true;
    }
    return false;
  }

  void fuse_activation(Node& node) {
    const NodeId host = node.operands[input_slot];
    Node fused = nodes_[host];
    if (uses_[host] > 1 || !fused.op->has_epilogue() || fused.activates() ||
        !is_free_from(fused, scale_slot) || !suits(node, fused))
      return;
    fused.activation = node.activation;
    if (fused.op->kind != Kind::Layer) fused.channel_axis = node.channel_axis;
    replace(node, std::move(fused));
  }

  /// Whether `host` can do the activation of `node`. A layer's channels are fixed.
  static bool suits(const Node& node, const Node& host) {
    return host.op->kind != Kind::Layer || !depends_on_channel(node.activation) ||
           node.channel_axis == host.channel_axis;
  }

  static void replace(Node& node, Node fused) {
    fused.shape = node.shape;
    node = std::move(fused);
  }

  /// A layer takes over zero padding, and an activation before that.
  void fuse_input(Node& node) {
    NodeId& input = node.operands[input_slot];
    if (std::shared_ptr<const Operator> padded =
            uses_[input] == 1 ? node.op->after(*nodes_[input].op) : nullptr) {
      node.op = std::move(padded);
      input = nodes_[input].operands[input_slot];
    }
    const Node& before = nodes_[input];
    if (streams_ || !may_leave(input) || before.op->kind != Kind::Pointwise ||
        !before.activates() || before.activation.is_gate() || before.has(addend_slot) ||
        !is_free_from(before, scale_slot) || !suits(before, node))
      return;
    if (before.has(gain_slot) && !pass_gain_on(before, node)) return;
    node.input_activation = before.activation;
    input = before.operands[input_slot];
  }

  /// Whether an activation can be left to those that read it. A few layers can each do a ReLU as
  /// they stage their input, for less than it costs to write it to memory and read it back.
  [[nodiscard]] bool may_leave(NodeId id) const {
    if (uses_[id] == 1) return true;
    const Activation::Kind kind = nodes_[id].activation.kind;
    return uses_[id] <= 4 && uses_[id] == layer_uses_[id] &&
           (kind == Activation::Kind::LeakyRelu || kind == Activation::Kind::Clamp);
  }

  /// A modest positive number can come after a leaky ReLU as well as before it.
  bool pass_gain_on(const Node& activation, Node& layer) const {
    const Node& gain = nodes_[activation.operands[gain_slot]];
    if (activation.activation.kind != Activation::Kind::LeakyRelu ||
        gain.op->kind != Kind::Constant || gain.shape.elements() != 1 ||
        nodes_[activation.operands[input_slot]].shape != activation.shape)
      return false;
    const float factor = *gain.weights[0].data();
    return factor >= 0x1p-8F && factor <= 0x1p8F && layer.op->take_input_gain(layer, factor);
  }

  const std::vector<Node>& nodes_;
  std::vector<std::size_t> uses_;
  std::vector<std::size_t> layer_uses_;  // Those as a layer's input.
  bool streams_;
};

}
