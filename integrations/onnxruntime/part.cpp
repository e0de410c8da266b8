#include "part.hpp"

#include <algorithm>
#include <utility>

namespace stemk_ep {
namespace {

/// Null outside a run, and inside the tasks of one.
thread_local OrtKernelContext* current_call = nullptr;

class CallScope {
 public:
  explicit CallScope(OrtKernelContext* call) : outer_(std::exchange(current_call, call)) {}
  ~CallScope() { current_call = outer_; }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

 private:
  OrtKernelContext* outer_;
};

std::shared_ptr<const Constant> copy_of(const Tensor& tensor, Constants& copies) {
  std::shared_ptr<const Constant> copy = copies[tensor.name].lock();
  if (copy) return copy;
  const stemk::View<const float> view = tensor.floats();
  copy.reset(new Constant{{view.data(), view.data() + view.layout().elements()}, view.shape()});
  copies[tensor.name] = copy;
  return copy;
}

}

void on_session_threads(int count, const std::function<void(int)>& task) {
  OrtKernelContext* const call = current_call;
  const CallScope no_nesting{nullptr};
  if (call == nullptr) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  auto each = [&](std::size_t i) { task(static_cast<int>(i)); };
  Ort::KernelContext{call}.ParallelFor(
      [](void* data, std::size_t i) { (*static_cast<decltype(each)*>(data))(i); },
      static_cast<std::size_t>(count), 0, &each);
}

Recipe::Recipe(const Operation& operation) : emit(operation.emit) {
  const auto name = [](const Tensor* tensor) { return tensor != nullptr ? tensor->name : ""; };
  std::ranges::transform(operation.inputs, std::back_inserter(inputs), name);
  std::ranges::transform(operation.nodes[0]->outputs, std::back_inserter(outputs), name);
}

Part::Part(PartSettings settings, std::vector<Recipe> recipes, const Ort::ConstGraph& graph,
           const Ort::ConstNode& fused, Constants& copies)
    : settings_(std::move(settings)), recipes_(std::move(recipes)) {
  std::map<std::string, const Tensor*> read;
  const Model model{graph};
  for (const Node& node : model.nodes()) {
    for (const Tensor* input : node.inputs) {
      if (input != nullptr) read[input->name] = input;
    }
  }
  std::map<std::string, const Tensor*> variables;
  for (const Recipe& recipe : recipes_) {
    for (const std::string& name : recipe.inputs) {
      if (name.empty() || constants_.contains(name)) continue;
      const Tensor& tensor = *read.at(name);
      if (tensor.is_constant()) {
        constants_[name] = copy_of(tensor, copies);
      } else {
        variables[name] = &tensor;
      }
    }
  }
  std::vector<Shape> shapes;
  for (std::size_t index = 0; const Ort::ConstValueInfo& info : fused.GetInputs()) {
    if (const auto found = variables.find(info.GetName()); found != variables.end()) {
      inputs_.push_back({found->first, index});
      has_fixed_shapes_ = has_fixed_shapes_ && found->second->has_fixed_shape();
      if (has_fixed_shapes_) shapes.push_back(shape_of(*found->second->sizes));
    }
    ++index;
  }
  for (const Ort::ConstValueInfo& info : fused.GetOutputs()) outputs_.push_back(info.GetName());
  if (has_fixed_shapes_) plan_for(shapes);
}

void Part::run(OrtKernelContext* call) {
  const Ort::KernelContext tensors{call};
  std::vector<stemk::View<const float>> inputs;
  std::vector<Shape> shapes;
  shapes.reserve(inputs_.size());
  for (const Input& input : inputs_)
    shapes.push_back(inputs.emplace_back(view_of(tensors.GetInput(input.index))).shape());

  std::unique_lock lock{mutex_};
  Plan& plan = plan_for(shapes);
  if (plan.idle.empty()) plan.idle.push_back(plan.original->another());
  stemk::Network network = std::move(plan.idle.back());
  plan.idle.pop_back();
  lock.unlock();

  std::vector<stemk::View<float>> outputs;
  for (const Shape& shape : network.output_shapes(shapes)) {
    const Integers sizes(shape.begin(), shape.end());
    outputs.emplace_back(tensors.GetOutput(outputs.size(), sizes).GetTensorMutableData<float>(),
                         shape);
  }
  const CallScope scope{call};
  network.run(inputs, outputs);
  lock.lock();
  plan.idle.push_back(std::move(network));
}

Part::Plan& Part::plan_for(const std::vector<Shape>& shapes) {
  std::vector<int> ranks;
  std::ranges::transform(shapes, std::back_inserter(ranks), &Shape::rank);
  if (const auto known = plans_.find(ranks); known != plans_.end()) return known->second;
  if (!plans_.empty() && !settings_.ranks_can_change)
    throw Ort::Exception("stemk: a tensor has another rank than in the first run",
                         ORT_INVALID_ARGUMENT);
  stemk::Network network{settings_.context, graph_for(shapes), {.any_size = !has_fixed_shapes_}};
  if (settings_.log) settings_.log("plans a part as\n" + network.describe());
  Plan& plan = plans_[ranks];
  plan.original = std::move(network);
  if (!settings_.ranks_can_change) constants_.clear();
  return plan;
}

stemk::Graph Part::graph_for(const std::vector<Shape>& shapes) const {
  stemk::Graph graph;
  std::map<std::string, Value> values;
  for (std::size_t i = 0; i < inputs_.size(); ++i) values[inputs_[i].name] = graph.input(shapes[i]);
  for (const Recipe& recipe : recipes_) {
    const auto constant = [&](std::size_t i) -> stemk::View<const float> {
      const auto found = constants_.find(recipe.inputs[i]);
      if (found == constants_.end()) return {};
      return {found->second->values, found->second->shape};
    };
    const auto value = [&](std::size_t i) {
      const auto [entry, is_new] = values.try_emplace(recipe.inputs[i]);
      if (is_new) entry->second = graph.constant(constant(i));
      return entry->second;
    };
    const Values results = recipe.emit({graph, settings_.precision, value, constant});
    for (std::size_t i = 0; i < std::min(results.size(), recipe.outputs.size()); ++i)
      values[recipe.outputs[i]] = results[i];
  }
  for (const std::string& name : outputs_) graph.output(values.at(name));
  return graph;
}

}
