// Several nodes that run tile by tile along one axis, so that the values between them stay in a
// core's cache. Neighbouring tiles overlap by what the kernels reach, and keep only their middles.
#pragma once

#include <atomic>

#include "stemk/graph/program.hpp"

namespace stemk::inline STEMK_ABI::detail {

struct Tiles {
  std::vector<int> input_axes;  ///< -1 for an input that each tile reads whole.
  int axis;                     ///< Of the output.
  Index before;                 ///< The positions at each end of a tile that a cut spoils.
  Index after;
  Index longest;  ///< With those.

  [[nodiscard]] Index reach() const { return before + after; }
  /// From one tile to the next.
  [[nodiscard]] Index advance(Index length) const {
    const Index most = longest - reach();
    return length <= longest ? most : even_piece(length - reach(), most, most % 64 == 0 ? 64 : 1);
  }
  [[nodiscard]] Index count(Index length) const {
    return length <= longest ? 1 : ceil_div(length - reach(), advance(length));
  }
};

class ChainOperator final : public Operator {
 public:
  /// `flow` has the whole shapes, and one output.
  ChainOperator(const Context& context, Dataflow flow, Tiles tiles)
      : Operator(Kind::Other, "chain"), whole_(flow), tiles_(std::move(tiles)) {
    for (Node& node : whole_.nodes) node.weights.clear();
    Shapes shapes{flow};
    std::vector<Layout> inputs;
    for (std::size_t i = 0; i < flow.inputs.size(); ++i) {
      const Node& input = flow.nodes[flow.inputs[i]];
      Place place{{}, ordered_layout(input.shape, input.innermost, true)};
      if (const int axis = tiles_.input_axes[i]; axis >= 0)
        place = place.part(axis, 0, tiles_.longest);
      shapes[flow.inputs[i]] = place.shape();
      inputs.push_back(place.layout);
    }
    shapes.infer(flow);
    for (NodeId id = 0; id < flow.nodes.size(); ++id) flow.nodes[id].shape = shapes[id];
    program_.reset(new Program{context, std::move(flow), inputs, false});
  }

  [[nodiscard]] Shape shape(std::span<const Shape> inputs) const override {
    const Shapes shapes{whole_, inputs};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const int axis = tiles_.input_axes[i];
      const Index length = shapes[whole_.outputs[0]][tiles_.axis];
      if (axis >= 0 && inputs[i][axis] != length) {
        reject(ErrorCode::InvalidShape, {"Network", "input"}, "a length of ", length, " on axis ",
               axis, ", got ", inputs[i]);
      }
    }
    return shapes[whole_.outputs[0]];
  }

  [[nodiscard]] std::unique_ptr<Step> plan(const Planning& planning) const override {
    return make_step<Chain>(*planning.context.engine(), *program_, tiles_);
  }

 private:
  class Chain final : public Step {
   public:
    Chain(Engine& engine, const Program& program, Tiles tiles)
        : engine_(engine), tiles_(std::move(tiles)) {
      flow_ = &programs_.emplace_back(std::make_unique<Program>(program))->flow();
    }

    /// With too few tiles for the threads, these share each step of each tile.
    void run(const Workspace& workspace) override {
      const Index count = tiles_.count(output.shape()[tiles_.axis]);
      const Index workers = count >= Index{3} * engine_.threads() ? engine_.threads() : 1;
      while (std::ssize(programs_) < workers)
        programs_.push_back(std::make_unique<Program>(*programs_[0]));
      std::atomic<Index> next{0};
      const auto work = [&](Index worker) {
        Program& program = *programs_[to_size(worker)];
        const ScratchPool::Lease memory = workspace.pool->claim(
            program.memory_size() + spare_layout(result().shape).highest() + 2 * line_floats,
            static_cast<int>(worker));
        for (Index tile = next++; tile < count; tile = next++)
          run_tile(program, tile, tile + 1 == count, memory.data(), *workspace.pool);
      };
      workers > 1 ? engine_.parallel_for(workers, work) : work(0);
    }

    [[nodiscard]] std::unique_ptr<Step> another() const override {
      return make_step<Chain>(engine_, *programs_[0], tiles_);
    }

    [[nodiscard]] std::string algorithm() const override {
      std::string text = concat("in tiles of ", tiles_.longest, " along axis ", tiles_.axis, ":");
      for (NodeId id = 0; id < flow_->nodes.size(); ++id) {
        if (!flow_->nodes[id].op->is_source()) text += concat("\n    ", programs_[0]->describe(id));
      }
      return text;
    }

   private:
    [[nodiscard]] const Node& result() const { return flow_->nodes[flow_->outputs[0]]; }
    [[nodiscard]] Layout spare_layout(const Shape& shape) const {
      return ordered_layout(shape, result().innermost, true);
    }

    void run_tile(Program& program, Index tile, bool is_last, float* memory,
                  ScratchPool& pool) const {
      const int axis = tiles_.axis;
      const Index length = output.shape()[axis];
      const Index first = tile * tiles_.advance(length);
      const Index size = is_last ? length - first : tiles_.advance(length) + tiles_.reach();
      for (std::size_t i = 0; i < tiles_.input_axes.size(); ++i) {
        const Place& input = operands[input_slot + i];
        const int own = tiles_.input_axes[i];
        program.set_input(i, (own >= 0 ? input.part(own, first, size) : input).view());
      }
      const View<float> target = output.part(axis, first, size).view();
      const View<float> spare{memory + round_up(program.memory_size(), line_floats),
                              spare_layout(target.shape())};
      const bool is_exact = tiles_.reach() == 0 || size == length;
      program.set_output(0, is_exact ? target : spare);
      program.infer_shapes();
      program.bind(memory);
      program.run(pool);
      if (is_exact) return;
      const Index begin = tile == 0 ? 0 : tiles_.before;
      const Index end = is_last ? size : size - tiles_.after;
      engine_.copy(spare.slice(axis, begin, end), target.slice(axis, begin, end));
    }

    Engine& engine_;
    Tiles tiles_;
    std::vector<std::unique_ptr<Program>> programs_;  // One a worker.
    const Dataflow* flow_ = nullptr;
  };

  Dataflow whole_;
  Tiles tiles_;
  std::unique_ptr<Program> program_;
};

}
