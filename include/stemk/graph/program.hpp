// A planned graph, as a list of steps that are bound to the layouts of the last run.
#pragma once

#include <chrono>

#include "stemk/graph/operators/pointwise.hpp"
#include "stemk/graph/passes/memory_map.hpp"
#include "stemk/graph/shapes.hpp"
#include "stemk/graph/steps.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// It has no memory of its own, and serves one thread at a time.
class Program {
 public:
  /// `inputs` are the layouts of the largest inputs, or none if those are dense.
  Program(const Context& context, Dataflow flow, std::span<const Layout> inputs, bool realtime) {
    separate_outputs(flow);
    const auto plan = to_shared(new Plan{context, std::move(flow)});
    adopt(plan);
    Dataflow& planned = plan->flow;
    for (NodeId id = 0; id < places_.size(); ++id)
      places_[id].layout = ordered_layout(shapes_[id], planned.nodes[id].innermost, false);
    for (std::size_t i = 0; i < inputs.size(); ++i) places_[planned.inputs[i]].layout = inputs[i];
    locate();
    for (NodeId id = 0; id < steps_.size(); ++id) {
      Node& node = planned.nodes[id];
      if (node.op->is_source() || node.op->kind == Operator::Kind::View) continue;
      std::vector<Place> operands(node.operands.size());
      find_operands(node, operands);
      steps_[id] = plan_step(context, node, std::move(operands), realtime, planned.any_size);
      plan->scratch = std::max(plan->scratch, steps_[id]->scratch_size());
    }
  }

  Program(const Program& other) {
    adopt(other.plan_);
    for (NodeId id = 0; id < steps_.size(); ++id) steps_[id] = another_step(other.steps_[id]);
  }
  Program& operator=(const Program&) = delete;

  [[nodiscard]] const Dataflow& flow() const { return plan_->flow; }
  [[nodiscard]] Engine& engine() const { return *plan_->context.engine(); }
  /// The floats that `bind` needs. In a network of any size, they follow `infer_shapes`.
  [[nodiscard]] Index memory_size() const { return capped_sum(map_->size(), plan_->scratch); }

  void set_input(std::size_t index, const View<const float>& view) {
    set(flow().inputs[index], const_cast<float*>(view.data()), view.layout());
  }
  void set_output(std::size_t index, const View<float>& view) {
    set(flow().outputs[index], view.data(), view.layout());
  }

  /// Follows the setting of all inputs and outputs. It throws if their shapes do not fit.
  void infer_shapes() {
    if (is_bound_) return;
    for (const NodeId id : flow().inputs) shapes_[id] = places_[id].shape();
    shapes_.infer_within_plan(flow());
    for (const NodeId id : flow().outputs)
      check_shape({"Network", "output"}, places_[id].shape(), shapes_[id]);
    if (flow().any_size) map_.emplace(flow(), shapes_);
  }

  /// Follows `infer_shapes`.
  void bind(float* memory) {
    arena_ = memory;
    if (is_bound_) return;
    locate();
    active_.clear();
    for (NodeId id = 0; id < steps_.size(); ++id) {
      const Node& node = flow().nodes[id];
      if (!steps_[id] ||
          (node.op->may_alias() && node.op->view(places_[node.operands[input_slot]])))
        continue;
      find_operands(node, steps_[id]->operands);
      steps_[id]->output = places_[id];
      if (places_[id].layout.elements() == 0) continue;
      broadcast_operands(node, *steps_[id]);
      active_.push_back({id, flow().any_size && is_broadcast(id)});
      if (!active_.back().is_broadcast) steps_[id]->bind();
    }
    is_bound_ = true;
  }

  /// `seconds` is null, or gains the time of each node.
  void run(ScratchPool& pool, double* seconds = nullptr) {
    using Clock = std::chrono::steady_clock;
    const Workspace workspace{arena_ + map_->size(), &pool};
    for (const auto& [id, is_broadcast] : active_) {
      const Clock::time_point start = seconds != nullptr ? Clock::now() : Clock::time_point{};
      steps_[id]->reset();
      if (is_broadcast) [[unlikely]] {
        run_broadcast(flow().nodes[id], *steps_[id], own_shape(id), 0, workspace);
      } else {
        steps_[id]->run(workspace);
      }
      if (seconds != nullptr)
        seconds[id] += std::chrono::duration<double>(Clock::now() - start).count();
    }
  }

  [[nodiscard]] std::string describe(NodeId id) const {
    return describe_step(flow(), flow().nodes[id], steps_[id].get());
  }

 private:
  struct Plan {
    Context context;
    Dataflow flow;
    Index scratch = 0;
  };

  struct Active {
    NodeId id;
    bool is_broadcast;
  };

  /// What the operator of a node with one input gives, before its epilogue.
  [[nodiscard]] Shape own_shape(NodeId id) const {
    const Node& node = flow().nodes[id];
    return node.op->shape({&shapes_[node.operands[input_slot]], 1});
  }

  [[nodiscard]] bool is_broadcast(NodeId id) const {
    const Node& node = flow().nodes[id];
    return node.op->has_epilogue() && !broadcasts(node, input_slot) &&
           own_shape(id) != broadcast_target(node, input_slot, shapes_[id]);
  }

  /// An output that is a view, an input or another output needs a copy.
  static void separate_outputs(Dataflow& flow) {
    std::vector<char> is_taken(flow.nodes.size());
    for (NodeId& id : flow.outputs) {
      const Node& source = flow.nodes[id];
      if (std::exchange(is_taken[id], 1) == 0 && !source.op->is_source() && !source.op->may_alias())
        continue;
      Node copy = make_node(make_operator<PointwiseOperator>("output"), {&id, 1});
      copy.shape = source.shape;
      copy.innermost = source.innermost;
      copy.label = source.label;
      id = flow.nodes.size();
      flow.nodes.push_back(std::move(copy));
    }
  }

  void adopt(std::shared_ptr<const Plan> plan) {
    plan_ = std::move(plan);
    const std::size_t count = flow().nodes.size();
    shapes_ = Shapes{flow()};
    map_.emplace(flow(), shapes_);
    pointers_.resize(count);
    places_.resize(count);
    steps_.resize(count);
    active_.reserve(count);
    for (NodeId id = 0; id < count; ++id) {
      const Node& node = flow().nodes[id];
      places_[id] = {{&pointers_[id]}, node.shape};
      if (node.op->kind == Operator::Kind::Constant) pointers_[id] = node.weights[0].data();
    }
  }

  void set(NodeId id, float* data, const Layout& layout) {
    pointers_[id] = data;
    if (places_[id].layout == layout) return;
    places_[id].layout = layout;
    is_bound_ = false;
  }

  /// Finds the place of each inner value: wholes before their parts, and then views.
  void locate() {
    const MemoryMap& map = *map_;
    for (NodeId id = places_.size(); id-- > 0;) {
      const Node& node = flow().nodes[id];
      if (!map.is_outside(id) && map.whole_of(id) == no_node)
        places_[id] = {{&arena_, map.offset(id)}, MemoryMap::layout(node, shapes_[id])};
      if (node.op->kind != Operator::Kind::Concatenation) continue;
      const int axis = node.op->joined_axis;
      Index first = 0;
      for (const NodeId part : std::span{node.operands}.subspan(input_slot)) {
        if (map.whole_of(part) == id)
          places_[part] = places_[id].part(axis, first, shapes_[part][axis]);
        first += shapes_[part][axis];
      }
    }
    for (NodeId id = 0; id < places_.size(); ++id) {
      const Node& node = flow().nodes[id];
      if (!node.op->may_alias()) continue;
      places_[id] = node.op->view(places_[node.operands[input_slot]]).value_or(places_[id]);
    }
  }

  void find_operands(const Node& node, std::span<Place> operands) const {
    for (std::size_t slot = 0; slot < operands.size(); ++slot) {
      if (node.operands[slot] != no_node) operands[slot] = places_[node.operands[slot]];
    }
  }

  std::shared_ptr<const Plan> plan_;  // First, so that the context outlives the steps.
  Shapes shapes_;
  std::optional<MemoryMap> map_;
  float* arena_ = nullptr;
  std::vector<float*> pointers_;  // Of the values outside the arena.
  std::vector<Place> places_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Active> active_;
  bool is_bound_ = false;
};

}
