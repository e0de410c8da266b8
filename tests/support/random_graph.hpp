// Random graphs, with what each gives for two signals by the definitions of its operations.
#pragma once

#include <array>

#include "layer_case.hpp"

namespace test {

/// A value of `[N, C, time]` or `[N, C, rows, time]`. The first signal is the longer.
struct Twin {
  stemk::Value value;
  std::array<Tensor, 2> exact;
};

struct RandomGraph {
  /// Unless it `streams`, it may have nodes that need the whole signal. Its shapes are those of the
  /// `planned` one.
  RandomGraph(Random& random, bool streams, std::size_t planned = 0);

  [[nodiscard]] std::vector<View<const float>> inputs(std::size_t signal) const;
  /// Checks an output against what it should be.
  void check(const Tensor& result, std::size_t output, std::size_t signal) const;

  stemk::Graph graph;
  std::vector<Twin> sources;
  std::vector<Twin> outputs;
};

/// Streams one of a graph's signals in blocks of random sizes.
struct GraphPlayer {
  GraphPlayer(const RandomGraph& model, std::size_t signal, Random& random);

  /// It allocates nothing.
  void play(stemk::NetworkStream& stream, Random& random);

  std::vector<View<const float>> inputs;
  std::vector<Tensor> outputs;
  std::vector<Index> given;
};

}
