// LSTM and GRU layers as PyTorch defines them, on `[N, time, features]`.
#pragma once

#include <vector>

#include "stemk/core/buffer.hpp"
#include "stemk/core/validate/recurrent.hpp"
#include "stemk/dispatch/context.hpp"

namespace stemk::inline STEMK_ABI {

/// What `Lstm` and `Gru` share. Each run goes on from the state that the last one left, so it
/// serves one thread at a time. `another()` makes more that share its packed weights.
class Recurrent {
 public:
  /// Takes any strides, and any batch and length up to the planned ones. The output is
  /// `[N, time, directions * units]`.
  void run(const View<const float>& input, const View<float>& output) {
    const char* operation = shared().problem.name();
    detail::check_view({operation, "input"}, input);
    detail::check_host({operation, "input"}, input);
    detail::check_shape({operation, "output"}, output.shape(), output_shape(input.shape()));
    detail::check_host({operation, "output"}, output);
    detail::check_output({operation, "output"}, output);
    detail::check_apart({operation, "output"}, output, "input", input);
    const View<float> state{state_.data(), {state_.size()}};
    detail::check_apart({operation, "state"}, state, "input", input);
    detail::check_apart({operation, "output"}, output, "the state", state);
    detail::reporting_memory(operation, [&] { run_valid(input, output); });
  }

  [[nodiscard]] Shape output_shape(const Shape& input) const {
    return detail::recurrent_output_shape(shared().problem, input);
  }

  /// The state, as `[layers * directions, N, units]`. You may read and write it between runs.
  [[nodiscard]] View<float> hidden() { return {state_.data(), shared().problem.state_shape()}; }
  /// Absent for a GRU.
  [[nodiscard]] View<float> cell() {
    if (!shared().problem.is_lstm) return {};
    return {state_.data() + state_.size() / 2, shared_->problem.state_shape()};
  }

  /// Goes back to the first state.
  void reset() { std::copy_n(shared().first_state.data(), state_.size(), state_.data()); }

  /// A new one, in the first state, that shares these weights.
  [[nodiscard]] Recurrent another() const {
    return detail::reporting_memory(shared().problem.name(), [&] { return Recurrent{shared_}; });
  }

  // For stemk's own use.
  Recurrent(bool is_lstm, const Context& context, const Layout& input,
            std::span<const RecurrentWeights> weights, const RecurrentOptions& options)
      : Recurrent(detail::reporting_memory(is_lstm ? "Lstm" : "Gru", [&] {
          return Recurrent{prepare(detail::validate_recurrent(is_lstm, input, weights, options),
                                   context, weights, options)};
        })) {}

  void run_valid(const View<const float>& input, const View<float>& output) {
    if (output.layout().elements() == 0) return;
    const RecurrentKernel& kernel = *shared_->kernel;
    const Index size = kernel.scratch_size(input.shape()[0], input.shape()[1]);
    if (scratch_.size() < size) scratch_ = detail::FloatBuffer(size);
    kernel.run({input, output, state_.data(), state_.data() + state_.size() / 2}, scratch_.data());
  }

 private:
  struct Shared {
    Context context;  // First, so that it outlives the kernel.
    RecurrentProblem problem;
    std::unique_ptr<RecurrentKernel> kernel;
    detail::FloatBuffer first_state;  // The hidden state, and then the cell.
    bool realtime;
  };

  static std::shared_ptr<const Shared> prepare(const RecurrentProblem& problem,
                                               const Context& context,
                                               std::span<const RecurrentWeights> weights,
                                               const RecurrentOptions& options) {
    const Layout state = problem.state_shape();
    detail::FloatBuffer first_state(2 * state.elements());
    float* to = first_state.data();
    for (const View<const float>* given : {&options.hidden, &options.cell}) {
      if (!given->absent()) {
        const Layout from = detail::broadcast({}, given->layout(), state.shape());
        context.engine()->copy(state.shape(), given->data(), from.strides(), to, state.strides());
      }
      to += state.elements();
    }
    return detail::to_shared<const Shared>(
        new Shared{context, problem, context.engine()->plan(problem, weights, options.realtime),
                   std::move(first_state), options.realtime});
  }

  explicit Recurrent(std::shared_ptr<const Shared> shared)
      : shared_(std::move(shared)), state_(shared_->first_state.size()) {
    const Shape& largest = shared_->problem.input;
    if (shared_->realtime)
      scratch_ = detail::FloatBuffer(shared_->kernel->scratch_size(largest[0], largest[1]));
    reset();
  }

  [[nodiscard]] const Shared& shared() const {
    if (!shared_)
      detail::reject(ErrorCode::InvalidArgument, {"Recurrent", "this"},
                     "layers, got ones that were moved from");
    return *shared_;
  }

  std::shared_ptr<const Shared> shared_;
  detail::FloatBuffer state_;
  detail::FloatBuffer scratch_;
};

/// `weights` has a set for each layer and direction.
class Lstm : public Recurrent {
 public:
  Lstm(const Context& context, const Layout& input, const std::vector<RecurrentWeights>& weights,
       const RecurrentOptions& options = {})
      : Recurrent(true, context, input, weights, options) {}
};

class Gru : public Recurrent {
 public:
  Gru(const Context& context, const Layout& input, const std::vector<RecurrentWeights>& weights,
      const RecurrentOptions& options = {})
      : Recurrent(false, context, input, weights, options) {}
};

}
