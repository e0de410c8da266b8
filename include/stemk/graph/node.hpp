// The parts of a graph. A `Node` is an `Operator` and an epilogue, and planning makes it a `Step`.
// A program links only the operators that its graphs use.
#pragma once

#include <vector>

#include "stemk/core/activation.hpp"
#include "stemk/core/validate/fusion.hpp"
#include "stemk/dispatch/context.hpp"
#include "stemk/graph/place.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// A node's place in its list, which also names the value that it gives.
using NodeId = std::size_t;
constexpr NodeId no_node = ~NodeId{0};

/// A node gives `activation(operator(inputs...) * gain + addend) * scale + residual`.
enum Slot : std::size_t { gain_slot, addend_slot, scale_slot, residual_slot, input_slot };

class Operator;

struct Node {
  std::shared_ptr<const Operator> op;
  std::vector<NodeId> operands;  ///< By `Slot`, with any further inputs last.
  std::vector<OwnedTensor> weights{};
  OwnedActivation activation{};
  int channel_axis = -1;  ///< The activation's, counted from the back.
  OwnedActivation input_activation{};
  Shape shape{};      ///< The largest.
  int innermost = 0;  ///< The axis that is contiguous in memory.
  NodeId label = 0;   ///< Its place in the caller's graph, for messages.

  [[nodiscard]] bool has(Slot slot) const { return operands[slot] != no_node; }
  [[nodiscard]] bool activates() const { return activation.kind != Activation::Kind::None; }
};

/// Nodes, each after its operands.
struct Dataflow {
  std::vector<Node> nodes;
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;
  bool any_size = false;  ///< As in `NetworkOptions`.
};

/// Frames that a `pad` puts before and after a signal.
struct Margin {
  Index before = 0;
  Index after = 0;
  PadMode mode = PadMode::constant;
  float value = 0;
};

/// How an operator moves along one axis of one input. Its `i`th stride reads `window` frames from
/// `i * consumed - lead_in` on, and writes `produced` frames from `i * produced - dropped` on.
struct Timing {
  int axis = -1;                  ///< The output's that matches, or -1.
  const char* refusal = nullptr;  ///< Why it needs the whole axis at once, if it does.
  bool tiles = true;  ///< Given a part of the axis, it gives the same part of its output.
  Index window = 1;
  Index consumed = 1;
  Index produced = 1;
  Index lead_in = 0;
  Index dropped = 0;
  Index held = 0;    ///< It waits for so many frames beyond a window, which the end would crop.
  Index memory = 0;  ///< It also reads so many frames before a window, where there are any.
  Margin margin{};
};

/// What a step may use while it runs.
struct Workspace {
  float* scratch;     ///< `Step::scratch_size` floats.
  ScratchPool* pool;  ///< For needs that only a run knows.
};

/// A planned node, with the state of one thread.
class Step {
 public:
  virtual ~Step() = default;

  /// Follows each change to the places below. Their terms are broadcast, and the output has
  /// elements.
  virtual void bind() {}
  /// The caller sets the kernels' floating-point mode.
  virtual void run(const Workspace& workspace) = 0;
  /// Forgets earlier runs.
  virtual void reset() {}
  /// A new one that shares this one's weights.
  [[nodiscard]] virtual std::unique_ptr<Step> another() const = 0;
  [[nodiscard]] virtual Index scratch_size() const { return 0; }
  [[nodiscard]] virtual std::string algorithm() const { return {}; }

  std::vector<Place> operands;
  Place output;
};

/// What planning a node needs. Its places are the largest, and only a constant's has data.
struct Planning {
  const Context& context;
  const Node& node;
  std::span<const Place> operands;
  bool realtime;
  bool any_size;  ///< Then the places are only the usual ones.
};

class Operator {
 public:
  enum class Kind {
    Input,
    Constant,
    Pointwise,  ///< Only an epilogue.
    View,       ///< It has no memory of its own.
    Reshape,    ///< A view where the strides allow, and otherwise a copy.
    Concatenation,
    Normalisation,
    Layer,
    Thin,
    Other
  };

  Operator(Kind its_kind, const char* its_name) : kind(its_kind), name(its_name) {}
  Operator(const Operator&) = default;
  virtual ~Operator() = default;

  /// The shape of the result. It throws if the inputs do not fit.
  [[nodiscard]] virtual Shape shape(std::span<const Shape> inputs) const { return inputs[0]; }
  /// Null for an input or a constant.
  [[nodiscard]] virtual std::unique_ptr<Step> plan(const Planning& /*planning*/) const {
    return nullptr;
  }
  [[nodiscard]] virtual Timing along(std::span<const Shape> /*inputs*/, std::size_t /*input*/,
                                     int axis) const {
    return {axis};
  }
  /// The operator that does whole strides of that timing, given their windows. Null if this one
  /// does.
  [[nodiscard]] virtual std::shared_ptr<const Operator> on_windows(const Shape& /*windows*/,
                                                                   int /*axis*/) const {
    return nullptr;
  }
  /// The result as a view of the input, if it can be one.
  [[nodiscard]] virtual std::optional<Place> view(const Place& /*input*/) const { return {}; }
  /// Adds to the gain, in cycles, of having each axis of the result innermost.
  virtual void vote(Engine& /*engine*/, const Node& /*node*/, std::span<double> /*gains*/) const {}

  /// Puts a term in the free `slot` of `node`, or in its weights. Returns false if it cannot.
  virtual bool take(Node& node, Slot slot, NodeId id, const Node& /*term*/,
                    bool /*streams*/) const {
    if (!has_epilogue()) return false;
    node.operands[slot] = id;
    return true;
  }
  /// Has the node's weights stand for a factor of its input. Returns false if they cannot.
  virtual bool take_input_gain(Node& /*node*/, float /*gain*/) const { return false; }
  /// The operator that also does what `before` does to its input, or null.
  [[nodiscard]] virtual std::shared_ptr<const Operator> after(const Operator& /*before*/) const {
    return nullptr;
  }
  /// If all that it does is to add zeros: how many before each axis, and after.
  [[nodiscard]] virtual std::optional<std::array<Shape, 2>> added_zeros() const { return {}; }

  [[nodiscard]] bool has_epilogue() const {
    return kind == Kind::Pointwise || kind == Kind::Normalisation || kind == Kind::Layer;
  }
  [[nodiscard]] bool is_source() const { return kind == Kind::Input || kind == Kind::Constant; }
  [[nodiscard]] bool may_alias() const { return kind == Kind::View || kind == Kind::Reshape; }

  const Kind kind;
  const char* const name;
  int joined_axis = 0;      ///< A concatenation's.
  bool keeps_order = true;  ///< It is quickest if its result has its input's memory order.
};

template <class Kind, class... Arguments>
std::shared_ptr<const Operator> make_operator(Arguments&&... arguments) {
  return to_shared<const Operator>(new Kind(std::forward<Arguments>(arguments)...));
}

/// Not `std::make_unique`, which every program would have to compile for each kind.
template <class Kind, class... Arguments>
std::unique_ptr<Step> make_step(Arguments&&... arguments) {
  return std::unique_ptr<Step>{new Kind(std::forward<Arguments>(arguments)...)};
}

inline Node make_node(std::shared_ptr<const Operator> op, std::span<const NodeId> inputs) {
  Node node{std::move(op), std::vector<NodeId>(input_slot + inputs.size(), no_node)};
  std::copy(inputs.begin(), inputs.end(), node.operands.begin() + input_slot);
  return node;
}

/// Whether an operand broadcasts: each term does, and the input of a bare epilogue.
inline bool broadcasts(const Node& node, std::size_t slot) {
  return slot < input_slot || node.op->kind == Operator::Kind::Pointwise;
}

/// The shape that an operand broadcasts to, given the node's. A gate has halved that.
inline Shape broadcast_target(const Node& node, std::size_t slot, Shape shape) {
  if (node.activation.is_gate() && slot != scale_slot && slot != residual_slot)
    shape[shape.rank() + node.channel_axis] *= 2;
  return shape;
}

}
