// A part of a model that runs on stemk. Models seldom state all their shapes, so it becomes a
// network in its first run.
#pragma once

#include <map>
#include <mutex>

#include "operation.hpp"

namespace stemk_ep {

/// An operation that outlives the model, and so knows tensors by name. An absent one has none.
struct Recipe {
  explicit Recipe(const Operation& operation);

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Emit emit;
};

struct Constant {
  std::vector<float> values;
  Shape shape;
};

/// Copies of a model's constants, which its parts share until the last of them is planned.
using Constants = std::map<std::string, std::weak_ptr<const Constant>>;

struct PartSettings {
  stemk::Context context;
  stemk::Precision precision;
  bool ranks_can_change;
  std::function<void(std::string_view)> log;  ///< Empty unless plans are wanted.
};

/// `Options::parallel_for`, on the threads of the session that this thread is running.
void on_session_threads(int count, const std::function<void(int)>& task);

class Part {
 public:
  /// `graph` has the part's nodes, and `fused` stands for them in the model.
  Part(PartSettings settings, std::vector<Recipe> recipes, const Ort::ConstGraph& graph,
       const Ort::ConstNode& fused, Constants& copies);

  /// Any number of threads may call it at once.
  void run(OrtKernelContext* call);

 private:
  struct Input {
    std::string name;
    std::size_t index;  ///< Among those of the fused node.
  };

  /// Networks that share their packed weights.
  struct Plan {
    std::optional<stemk::Network> original;  ///< It never runs, so that it can always be copied.
    std::vector<stemk::Network> idle;
  };

  /// The caller holds the lock, or is the constructor.
  Plan& plan_for(const std::vector<Shape>& shapes);
  [[nodiscard]] stemk::Graph graph_for(const std::vector<Shape>& shapes) const;

  PartSettings settings_;
  std::vector<Recipe> recipes_;
  std::vector<Input> inputs_;
  std::vector<std::string> outputs_;
  bool has_fixed_shapes_ = true;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Constant>> constants_;
  std::map<std::vector<int>, Plan> plans_;  // By the ranks of the inputs.
};

}
