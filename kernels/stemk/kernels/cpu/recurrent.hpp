// LSTM and GRU layers. For a chunk of time steps, one product gives the input's part of all gates,
// and micro/recurrent.inc then takes the steps in turn.
#pragma once

#include <vector>

#include "stemk/core/kernel.hpp"
#include "stemk/kernels/cpu/copy/copy.hpp"
#include "stemk/kernels/cpu/micro/isas.hpp"
#include "stemk/kernels/cpu/micro/multiply.hpp"
#include "stemk/kernels/platform/machine.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class RecurrentLayers final : public RecurrentKernel {
 public:
  /// `machine` and `workers` must outlive it.
  RecurrentLayers(const Machine& machine, Workers& workers, const RecurrentProblem& problem,
                  std::span<const RecurrentWeights> weights)
      : machine_(machine),
        isa_(machine.isa),
        workers_(workers),
        problem_(problem),
        gates_(problem.gates()),
        pitch_(round_up(problem.units, isa_.width)) {
    for (const RecurrentWeights& one : weights) directions_.push_back(packed(one));
  }

  [[nodiscard]] Index scratch_size(Index batch, Index steps) const override {
    const Index widest = std::max(problem_.input[2], problem_.output_features());
    const Index rows = std::min(std::max(batch, chunk_rows), batch * steps);
    const bool keeps_sequence = problem_.directions > 1 && problem_.layers > 1;
    return capped_sum(
        capped_product(rows, round_up(widest, line_floats) + (gates_ + 1) * pitch_) +
            2 * batch * pitch_,
        keeps_sequence ? capped_product(batch * steps, problem_.output_features()) : 0);
  }

  void run(const RecurrentCall& call, float* scratch) const override {
    const FloatMode mode;
    const Index batch = call.input.shape()[0];
    const Index steps = call.input.shape()[1];
    const auto sequence_of = [](const auto& view) {
      const Shape& strides = view.strides();
      return Sequence{const_cast<float*>(view.data()), strides[0], strides[1], strides[2]};
    };
    // One direction can overwrite its input. Two alternate between the output and scratch.
    const Index features = problem_.output_features();
    Sequence input = sequence_of(call.input);
    for (Index layer = 0; layer < problem_.layers; ++layer) {
      const bool is_aside = problem_.directions > 1 && (problem_.layers - layer) % 2 == 0;
      const Sequence output =
          is_aside ? Sequence{scratch + scratch_size(batch, steps) - batch * steps * features,
                              steps * features, features, 1}
                   : sequence_of(call.output);
      for (Index direction = 0; direction < problem_.directions; ++direction) {
        Sequence half = output;
        if (direction > 0) half.data += problem_.units * output.feature;
        run_direction(call, layer * problem_.directions + direction,
                      direction > 0 ? input.reversed(steps) : input,
                      direction > 0 ? half.reversed(steps) : half, scratch);
      }
      input = output;
    }
  }

 private:
  static constexpr Index chunk_rows = 192;

  static bool are_few(Index features) { return features > 0 && features <= 8; }

  /// `[batch, time, features]`, by its strides.
  struct Sequence {
    float* data;
    Index item;
    Index step;
    Index feature;

    [[nodiscard]] Sequence reversed(Index steps) const {
      return {data + (steps - 1) * step, item, -step, feature};
    }
  };

  /// Sums lie as `[vector of units][gate][lane]`.
  struct Direction {
    Index features;
    FloatBuffer input;   ///< The biases, and then `[panel][feature][sum]`. With few features there
                         ///< is one panel.
    FloatBuffer hidden;  ///< As `Recurrence::weights`.
  };

  [[nodiscard]] Direction packed(const RecurrentWeights& weights) const {
    const Index features = weights.input.shape()[1];
    const Index sums = gates_ * pitch_;
    const Index panel = are_few(features) ? sums : isa_.panel;
    Direction result{features, FloatBuffer(sums + round_up(sums, panel) * features),
                     FloatBuffer(pitch_ * (1 + problem_.units * gates_))};
    for (Index filter = 0; filter < gates_ * problem_.units; ++filter) {
      const Index gate = filter / problem_.units;
      const Index lane = filter % problem_.units % isa_.width;
      const Index vector = filter % problem_.units - lane;
      const Index sum = vector * gates_ + gate * isa_.width + lane;
      float* const input =
          result.input.data() + sums + sum / panel * features * panel + sum % panel;
      for (Index k = 0; k < features; ++k) input[k * panel] = weights.input(filter, k);
      float* const hidden = result.hidden.data() + vector * (1 + problem_.units * gates_) + lane;
      for (Index k = 0; k < problem_.units; ++k)
        hidden[(1 + k * gates_ + gate) * isa_.width] = weights.hidden(filter, k);
      float& bias = result.input.data()[sum];
      if (!weights.input_bias.absent()) bias = weights.input_bias(filter);
      if (!weights.hidden_bias.absent())
        (gates_ == 3 && gate == 2 ? *hidden : bias) += weights.hidden_bias(filter);
    }
    return result;
  }

  void run_direction(const RecurrentCall& call, Index index, Sequence input, Sequence output,
                     float* scratch) const {
    const Direction& weights = directions_[to_size(index)];
    const Index batch = call.input.shape()[0];
    const Index steps = call.input.shape()[1];
    const Index units = problem_.units;
    const Index chunk =
        batch * steps <= chunk_rows ? steps : std::max<Index>(chunk_rows / batch, 1);
    float* const cell = scratch;
    float* const hidden = cell + batch * pitch_;
    float* const sums = hidden + (chunk + 1) * batch * pitch_;
    float* const staged = sums + chunk * batch * gates_ * pitch_;
    const Index state = index * problem_.input[0] * units;
    if (gates_ == 4) isa_.copy(call.cell + state, cell, {batch, units, pitch_}, {units, 1, 1});
    for (Index first = 0; first < steps; first += chunk) {
      const Index count = std::min(chunk, steps - first);
      isa_.copy(call.hidden + state, hidden, {batch, units, pitch_}, {units, 1, 1});
      const float* rows = input.data + first * input.step;
      Index row_pitch = input.step;
      if (batch > 1 || (input.feature != 1 && weights.features > 1)) {
        row_pitch = round_up(weights.features, line_floats);
        Loops{{count, input.step, batch * row_pitch},
              {batch, input.item, row_pitch},
              {weights.features, input.feature, 1}}
            .copy(isa_, std::exchange(rows, staged), staged);
      }
      const bool is_direct = are_few(weights.features);
      if (!is_direct) project(weights, rows, count * batch, row_pitch, sums);
      recur({weights.hidden.data(), is_direct ? weights.input.data() : sums,
             is_direct ? weights.features : 0, rows, row_pitch, hidden,
             gates_ == 4 ? cell : nullptr, problem_.units, pitch_, batch, 0, count, 0, batch, 0,
             pitch_});
      for (Index item = 0; item < batch; ++item) {
        isa_.copy(hidden + (batch + item) * pitch_,
                  output.data + first * output.step + item * output.item,
                  {count, batch * pitch_, output.step}, {units, 1, output.feature});
      }
      isa_.copy(hidden + count * batch * pitch_, call.hidden + state, {batch, pitch_, units},
                {units, 1, 1});
    }
    if (gates_ == 4) isa_.copy(cell, call.cell + state, {batch, pitch_, units}, {units, 1, 1});
  }

  /// Each task's weights fit the second cache level.
  void project(const Direction& weights, const float* input, Index rows, Index pitch,
               float* sums) const {
    const Index depth = weights.features;
    const Index lanes = gates_ * pitch_;
    const auto multiply_block = [&](Index first, Index end) {
      multiply(isa_,
               {.rows = rows,
                .lanes = end - first,
                .depth = depth,
                .a_row = pitch,
                .b_step = isa_.panel,
                .panel = isa_.panel,
                .b_panel = depth * isa_.panel,
                .c_row = lanes},
               {input, weights.input.data() + lanes + first * depth, sums + first, nullptr, nullptr,
                weights.input.data() + first});
    };
    const int threads = machine_.threads_for(machine_.cycles_for(real(rows * lanes) * real(depth)));
    if (threads == 1 && lanes * depth <= machine_.caches.second / 4)
      return multiply_block(0, lanes);
    const Index block = even_piece(
        lanes, std::min(machine_.caches.second / 4 / std::max<Index>(depth, 1), lanes / threads),
        isa_.panel);
    share_out(workers_, threads, ceil_div(lanes, block),
              [&](int /*worker*/, Index begin, Index end) {
                for (Index first = begin * block; first < end * block; first += block)
                  multiply_block(first, std::min(first + block, lanes));
              });
  }

  /// Threads share the units of each step if that is long enough, and otherwise the batch.
  void recur(const Recurrence& all) const {
    const auto kernel = STEMK_KERNEL(isa_, recur);
    if (machine_.threads == 1) return kernel(all);
    const Index tiles = ceil_div(all.batch, Recurrence::tile_rows);
    const double cycles = machine_.cycles_for(real(gates_ * pitch_) * real(all.units + 32) *
                                              real(tiles * Recurrence::tile_rows));
    const int by_units = machine_.threads_for(cycles);
    if (by_units == 1 && tiles == 1) return kernel(all);
    const Index rounds = by_units > 1 ? all.end_step : 1;
    for (Index step = 0; step < rounds; ++step) {
      share_out(
          workers_, by_units > 1 ? by_units : machine_.threads_for(cycles * real(all.end_step)),
          by_units > 1 ? pitch_ / isa_.width : tiles, [&](int /*worker*/, Index begin, Index end) {
            Recurrence part = all;
            if (by_units > 1) {
              part.first_step = step;
              part.end_step = step + 1;
              part.first_unit = begin * isa_.width;
              part.end_unit = end * isa_.width;
            } else {
              part.first_row = begin * Recurrence::tile_rows;
              part.end_row = std::min(end * Recurrence::tile_rows, all.batch);
            }
            kernel(part);
          });
    }
  }

  const Machine& machine_;
  const Isa& isa_;
  Workers& workers_;
  RecurrentProblem problem_;
  Index gates_;
  Index pitch_;  // The units, in whole vectors.
  std::vector<Direction> directions_;
};

}
