// 1-D layers that take their signal a block at a time.
#pragma once

#include <memory>

#include "stemk/core/activation.hpp"
#include "stemk/core/validate/streams.hpp"
#include "stemk/kernels/platform/float_mode.hpp"
#include "stemk/ops/frame_ring.hpp"
#include "stemk/ops/layers.hpp"
#include "stemk/ops/stream_steps.hpp"

namespace stemk::inline STEMK_ABI {

/// What `ConvStream` and `ConvTransposeStream` share. The blocks that `run` and then `flush` give
/// are, end to end, what the offline layer gives for the whole signal.
///
/// A stream serves one thread at a time. `another()` makes more that share its packed weights.
class Stream {
 public:
  /// The frames that `run` will give for a block of this many.
  [[nodiscard]] Index output_frames(Index input_frames) const {
    if (input_frames < 0 || input_frames > longest_block) {
      detail::reject(detail::too_large_or(ErrorCode::InvalidShape, input_frames),
                     {operation(), "input"}, "0 to ", longest_block, " frames, got ", input_frames);
    }
    const detail::StreamSteps& steps = shared().steps;
    return input_frames == 0
               ? 0
               : std::max<Index>(
                     0, steps.after(received_ + input_frames) * steps.produced - steps.dropped) -
                     given_;
  }
  [[nodiscard]] Shape output_shape(Index input_frames) const {
    return shape_of(output_frames(input_frames));
  }

  /// The frames that `flush` will give.
  [[nodiscard]] Index flush_frames() const {
    const LayerProblem& problem = shared().problem;
    return received_ == 0 ? 0 : std::max<Index>(0, problem.output_length(0, received_)) - given_;
  }
  [[nodiscard]] Shape flush_shape() const { return shape_of(flush_frames()); }

  /// How far the output lags: in input frames, or for a transposed layer in output frames.
  [[nodiscard]] Index latency() const {
    const detail::StreamSteps& steps = shared().steps;
    return std::max<Index>(0, steps.window - 1 - steps.lead_in) + steps.dropped;
  }

  /// Takes a block `[N, C, frames]` of any length. The output must have `output_shape(frames)`.
  void run(const View<const float>& input, const View<float>& output) {
    run(input, output, nullptr);
  }
  /// The same, with an addend or a residual that matches this block's output, or with a workspace
  /// of `plan().workspace_size()` floats in place of the stream's own.
  void run(const View<const float>& input, const View<float>& output, const RunOptions& options) {
    run(input, output, &options);
  }

  /// Ends the signal: gives the frames that are left, and then resets.
  void flush(const View<float>& output, const RunOptions& options = {}) {
    check_output(output, flush_frames());
    const detail::RunTerms terms{operation(), output, 1, shared().problem.out_channels, options};
    const View<const float> none;
    const LayerCall call = terms.call(none, output);
    const Index first = given_;
    float* const scratch = scratch_in(options.workspace, call);
    const float silence = 0;
    for (give(call, first, scratch); given_ < first + output.shape()[2]; give(call, first, scratch))
      take(shared_->block, &silence, {0, 0, 0});
    reset();
  }

  /// Forgets the signal so far.
  void reset() {
    const float silence = 0;
    detail::Engine& engine = *shared().engine;
    ring_.write(engine, origin(), shared_->steps.lead_in, &silence, {0, 0, 0});
    received_ = given_ = 0;
  }

  /// A new stream, at the start of a signal, that shares this one's plan.
  [[nodiscard]] Stream another() const {
    return detail::reporting_memory(operation(), [&] { return Stream{shared_}; });
  }

  /// The plan behind the stream, for its provider and algorithm.
  [[nodiscard]] const Plan& plan() const { return shared().plan; }

 protected:
  /// `block` is the layout of a usual block: it sets the memory order and the size to tune for.
  Stream(Operation operation, const Context& context, const Layout& block,
         const LayerWeights& weights, const ConvTransposeOptions& options)
      : Stream(detail::reporting_memory(name(operation), [&] {
          return Stream{prepare(operation, context, block, weights, options)};
        })) {}

 private:
  static constexpr Index longest_block = detail::option_limit;

  struct Shared {
    std::shared_ptr<detail::Engine> engine;
    LayerProblem problem;
    detail::StreamSteps steps;
    Index block;
    Index most_steps;  // In one run of the plan.
    Plan plan;
    detail::OwnedActivation input_activation;  // Applied on the way into the ring.
  };

  static std::shared_ptr<const Shared> prepare(Operation operation, const Context& context,
                                               const Layout& block, const LayerWeights& weights,
                                               const ConvTransposeOptions& options) {
    const LayerProblem problem = detail::validate_stream(operation, block, weights, options);
    const detail::StreamSteps steps{problem, 0};
    const Index frames = block.shape()[2];
    const Index most_steps = detail::ceil_div(frames, steps.consumed);
    LayerProblem inner = steps.on_windows(
        problem, {block.shape()[0], block.shape()[1], steps.frames_for(most_steps)});
    inner.input_activation = {};
    Plan plan{{}, context, inner.input, inner, weights};
    return detail::to_shared<const Shared>(new Shared{context.engine(), problem, steps, frames,
                                                      most_steps, std::move(plan),
                                                      options.input_activation});
  }

  explicit Stream(std::shared_ptr<const Shared> shared)
      : shared_(std::move(shared)),
        binding_(*shared_->plan.state_),
        ring_(shared_->problem,
              std::max(shared_->steps.window, shared_->steps.lead_in) + shared_->steps.consumed +
                  shared_->block,
              shared_->block),
        workspace_(static_cast<Index>(shared_->plan.workspace_size())),
        partial_(detail::capped_product(3 * shared_->problem.input.shape()[0],
                                        shared_->problem.out_channels * shared_->steps.produced)) {
    if (!shared_->problem.activates_input()) return;
    const Shape& input = shared_->problem.input.shape();
    activator_ = shared_->engine->apply_binding(shared_->problem.realtime);
    activated_ = detail::FloatBuffer(detail::capped_product(input[0] * input[1], shared_->block));
  }

  [[nodiscard]] const Shared& shared() const {
    if (!shared_)
      detail::reject(ErrorCode::InvalidArgument, {"Stream", "this"},
                     "a stream, got one that was moved from");
    return *shared_;
  }
  [[nodiscard]] const char* operation() const { return name(shared().problem.operation); }
  [[nodiscard]] Shape shape_of(Index frames) const {
    return {shared_->problem.output.shape()[0], shared_->problem.output.shape()[1], frames};
  }
  /// The ring's frame at which the lead-in begins, so that the signal begins on a cache line.
  [[nodiscard]] Index origin() const { return -shared_->steps.lead_in & (detail::line_floats - 1); }

  void check_output(const View<float>& output, Index frames) const {
    detail::check_shape({operation(), "output"}, output.shape(), shape_of(frames));
    detail::check_device({operation(), "output"}, output, {});
    detail::check_output({operation(), "output"}, output);
  }

  void run(const View<const float>& input, const View<float>& output, const RunOptions* options) {
    detail::check_block(shared().problem, input);
    const Index frames = input.shape()[2];
    check_output(output, output_frames(frames));
    detail::check_apart({operation(), "output"}, output, "input", input);
    const detail::RunTerms terms =
        options != nullptr
            ? detail::RunTerms{operation(), output, 1, shared_->problem.out_channels, *options}
            : detail::RunTerms{};
    const LayerCall call = terms.call(input, output);
    float* const scratch =
        options != nullptr ? scratch_in(options->workspace, call) : workspace_.data();
    const Index first = given_;
    for (Index done = 0; done < frames; done += shared_->block) {
      const Index count = std::min(shared_->block, frames - done);
      if (activator_ && input.layout().elements() > 0) {
        take_activated(input.slice(2, done, done + count));
      } else {
        take(count, input.layout().elements() > 0 ? &input(0, 0, done) : nullptr, input.strides());
      }
      give(call, first, scratch);
    }
  }

  float* scratch_in(std::span<float> workspace, const LayerCall& call) {
    float* const callers = shared_->plan.scratch_in(workspace, call);
    return callers != nullptr ? callers : workspace_.data();
  }

  void take(Index frames, const float* source, const Shape& strides) {
    if (source != nullptr)
      ring_.write(*shared_->engine, origin() + shared_->steps.lead_in + received_, frames, source,
                  strides);
    received_ += frames;
  }

  STEMK_NOINLINE void take_activated(const View<const float>& block) {
    const View<float> activated{activated_.data(), shared_->problem.dense(block.shape())};
    const ApplyCall call{{block, activated}, shared_->input_activation, nullptr, 1};
    const cpu::FloatMode mode;
    activator_->bind(call);
    detail::reporting_memory(operation(), [&] { activator_->run(call.data()); });
    take(block.shape()[2], activated.data(), activated.strides());
  }

  /// Computes what the frames so far allow, up to the end of an output that begins at frame
  /// `first`.
  void give(const LayerCall& call, Index first, float* scratch) {
    const detail::StreamSteps& steps = shared_->steps;
    const Index end = std::min(first + call.output.shape()[2],
                               steps.after(received_) * steps.produced - steps.dropped);
    while (given_ < end) {
      const auto whole = [&](Index frames) {
        return steps.produced == 1 ? frames : frames / steps.produced;
      };
      const Index step = whole(given_ + steps.dropped);
      const Index skip = given_ + steps.dropped - step * steps.produced;
      const Index count = skip > 0 ? 0 : std::min(whole(end - given_), shared_->most_steps);
      const Index frames =
          count > 0 ? count * steps.produced : std::min(steps.produced - skip, end - given_);
      const View<const float> window = ring_.window(origin() + step * steps.consumed,
                                                    steps.frames_for(std::max<Index>(count, 1)));
      if (count > 0 && frames == call.output.shape()[2]) {
        execute({window, call.output, call.addend, call.residual}, scratch);
      } else {
        give_part(window, call, given_ - first, frames, count > 0 ? -1 : skip, scratch);
      }
      given_ += frames;
    }
  }

  /// Blocks are usually alike, so the last one's binding is kept.
  void execute(const LayerCall& call, float* scratch) {
    detail::reporting_memory(operation(), [&] {
      if (!binding_.try_run(call, scratch)) binding_.run(call, scratch);
    });
  }

  /// Gives `frames` frames from `offset` on. With `skip >= 0` they are only a part of one step,
  /// which is computed aside.
  void give_part(const View<const float>& window, const LayerCall& call, Index offset, Index frames,
                 Index skip, float* scratch) {
    float* spare = partial_.data();
    const auto aside = [&](Shape shape) {
      shape[2] = shared_->steps.produced;
      return View<float>{std::exchange(spare, spare + partial_.size() / 3), shape};
    };
    const auto copy = [&](const View<const float>& from, const View<float>& to) {
      shared_->engine->copy(to.shape(), from.data(), from.strides(), to.data(), to.strides());
    };
    const auto term = [&](const View<const float>* view) -> std::optional<View<const float>> {
      if (view == nullptr) return {};
      const View<const float> part = view->slice(2, offset, offset + frames);
      if (skip < 0) return part;
      const View<float> whole = aside(view->shape());
      copy(part, whole.slice(2, skip, skip + frames));
      return whole;
    };
    detail::RunTerms terms;
    terms.addend = term(call.addend);
    terms.residual = term(call.residual);
    const View<float> part = call.output.slice(2, offset, offset + frames);
    const View<float> target = skip < 0 ? part : aside(part.shape());
    execute(terms.call(window, target), scratch);
    if (skip >= 0) copy(target.slice(2, skip, skip + frames), part);
  }

  std::shared_ptr<const Shared> shared_;
  detail::Binding binding_;
  detail::FrameRing ring_;
  detail::FloatBuffer workspace_;
  detail::FloatBuffer partial_;  // One step's output, addend and residual.
  std::unique_ptr<BoundApply> activator_;
  detail::FloatBuffer activated_;
  Index received_ = 0;
  Index given_ = 0;
};

/// A 1-D `Conv` on a stream of blocks `[N, C, frames]`.
class ConvStream : public Stream {
 public:
  ConvStream(const Context& context, const Layout& block, const View<const float>& weights,
             const View<const float>& bias = {}, const ConvOptions& options = {})
      : Stream(Operation::Conv, context, block, {weights, bias, options.scale},
               detail::widened(options)) {}
};

/// A 1-D `ConvTranspose` on a stream of blocks `[N, C, frames]`.
class ConvTransposeStream : public Stream {
 public:
  ConvTransposeStream(const Context& context, const Layout& block, const View<const float>& weights,
                      const View<const float>& bias = {}, const ConvTransposeOptions& options = {})
      : Stream(Operation::ConvTranspose, context, block, {weights, bias, options.scale}, options) {}
};

}
