// Runs a layer task by task: stage a tile of input, let a Method compute a block of channels,
// finish the block while it is in the cache, and write it out. Either copy is skipped where the
// caller's memory already has the layout that the method needs.
#pragma once

#include <memory>

#include "stemk/kernels/cpu/epilogue.hpp"
#include "stemk/kernels/cpu/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

class TiledLayer final : public LayerKernel {
 public:
  TiledLayer(const Geometry& geometry, const LayerWeights& constants, const Machine& machine,
             std::unique_ptr<const Method> method, double cycles)
      : geometry_(geometry), machine_(machine), method_(std::move(method)), tiling_(method_->tiling),
        scale_(constants.scale, geometry.problem.output.shape()),
        planned_strides_(geometry.tensor<const float>(nullptr, geometry.problem.input).stride),
        cycles_a_position_(cycles / real(volume(geometry.planned))), threads_(machine.threads_for(cycles)),
        gated_(geometry.problem.activation.is_gate()),
        blocks_(std::ssize(tiling_.blocks) / (gated_ ? 2 : 1)),
        worker_size_(tiling_.input.size + (gated_ ? 3 : 2) * tiling_.output.size + round_up(method_->work_size, line_floats)) {}

  [[nodiscard]] std::string algorithm() const override { return method_->name; }
  [[nodiscard]] Index scratch_size() const override { return threads_ * worker_size_; }

  void run(const LayerCall& call, float* scratch, Workers& workers) const override {
    const Run run{*this, call};
    const int threads = threads_ == 1 ? 1 : std::min(threads_, machine_.threads_for(cycles_a_position_ * real(volume(run.sweep.count))));
    share_out(workers, threads, volume(run.tiles) * blocks_, [&](int worker, Index begin, Index end) {
      Worker{*this, run, scratch + worker * worker_size_}.run_tasks(begin, end);
    });
  }

 private:
  /// What all tasks of one call share.
  struct Run {
    Tensor<const float> input;
    Tensor<float> output;
    Sweep sweep;
    Epilogue epilogue;
    Coord tiles{};
    bool input_in_place;
    bool output_in_place;
    bool streaming;

    Run(const TiledLayer& layer, const LayerCall& call)
        : input(layer.geometry_.tensor(call.input)), output(layer.geometry_.tensor(call.output)),
          sweep(layer.geometry_.sweep(call.input.shape(), call.output.shape())),
          epilogue{layer.geometry_.problem.activation, call.addend, layer.scale_.view(), call.residual} {
      const Tiling& tiling = layer.tiling_;
      const auto has_lanes = [&](const auto& tensor, Index step) {
        return tiling.lanes == Lanes::Channels ? tensor.channel == 1 : tensor.stride[x_axis] == 1 && step == 1;
      };
      // An output that will leave the caches anyway is best not read into them first.
      streaming = call.output.layout().elements() > layer.machine_.caches.last / 2 && call.residual == nullptr;
      input_in_place = layer.method_->reads_in_place && has_lanes(input, layer.geometry_.axes[x_axis].step());
      output_in_place = epilogue.empty() && !streaming && volume(layer.geometry_.phases) == 1 && has_lanes(output, 1);
      for (std::size_t a = 0; a < axis_count; ++a) {
        tiles[a] = sweep.count[a] <= tiling.tile[a] ? 1 : ceil_div(sweep.count[a], tiling.tile[a]);
        if (layer.geometry_.kernel[a] > 1 && input.stride[a] != layer.planned_strides_[a]) input_in_place = false;
      }
    }
  };

  class Worker {
   public:
    Worker(const TiledLayer& layer, const Run& run, float* scratch)
        : layer_(layer), tiling_(layer.tiling_), isa_(layer.machine_.isa), run_(run), staged_(scratch),
          values_(staged_ + tiling_.input.size), operand_(values_ + tiling_.output.size),
          gates_(operand_ + tiling_.output.size) {
      task_.work = gates_ + (layer.gated_ ? tiling_.output.size : 0);
    }

    void run_tasks(Index begin, Index end) {
      Coord tile = place_at(begin == 0 ? 0 : begin / layer_.blocks_, run_.tiles);
      Index block = begin == 0 ? 0 : begin % layer_.blocks_;
      for (Index left = end - begin; left > 0; block = 0) {
        enter(tile);
        const bool has_next = next_place(tile, run_.tiles) && left > layer_.blocks_ - block;
        const Lookahead ahead = has_next ? lookahead(tile) : Lookahead{};
        for (; block < layer_.blocks_ && left > 0; ++block, --left) {
          task_.ahead = share_of(ahead, block, layer_.blocks_);
          run_block(to_size(block));
        }
      }
    }

   private:
    void enter(const Coord& tile) {
      whole_granules_ = true;
      for (std::size_t a = 0; a < axis_count; ++a) {
        const Index first = tile[a] * tiling_.tile[a];
        const Index extent = std::min(tiling_.tile[a], run_.sweep.count[a] - first);
        task_.extent[a] = output_.extent[a] = extent;
        input_.extent[a] = tiling_.padded_last_offset[a] > 0 ? round_up(extent, tiling_.granule[a]) : extent;
        input_.start[a] = run_.sweep.input_origin[a] + first * tiling_.input.windows[a].step;
        output_.start[a] = run_.sweep.output_origin[a] + first * tiling_.output.windows[a].step;
        whole_granules_ = whole_granules_ && input_.extent[a] == extent;
      }
      input_.channels = 0;
    }

    /// The input of a later tile, as far as it is one set of evenly spaced rows.
    [[nodiscard]] Lookahead lookahead(const Coord& tile) const {
      if (layer_.geometry_.problem.groups > 1) return {};
      const Tensor<const float>& input = run_.input;
      Index offset = 0;
      Index length = input.channel == 1 ? layer_.geometry_.problem.in_channels() : 1;
      Lookahead ahead{nullptr, input.channel == 1 ? 1 : layer_.geometry_.problem.in_channels(), input.channel, 0};
      for (std::size_t a = axis_count; a-- > 0;) {
        const Window& window = tiling_.input.windows[a];
        const Index start = run_.sweep.input_origin[a] + tile[a] * tiling_.tile[a] * window.step;
        const Index first = std::max<Index>(start, 0);
        const Index count = std::min(start + window.reach(tiling_.tile[a]), input.size[a]) - first;
        if (count <= 0 || count > 2 * window.elements(tiling_.tile[a])) return {};
        offset += first * input.stride[a];
        if (count > 1 && input.stride[a] != length) return {};
        length *= count;
      }
      ahead.data = input.data + offset;
      ahead.length = length;
      return ahead;
    }

    void load_input(const ChannelBlock& block) {
      if (input_.channels == block.inputs && input_.first_channel == block.first_input) return;
      input_.first_channel = block.first_input;
      input_.channels = block.inputs;
      const Tensor<const float>& input = run_.input;
      if (run_.input_in_place && is_inside(tiling_.input, input_, input.size)) {
        task_.input = {input.data + block.first_input * input.channel + offset_of(input_.start, input.stride), input.channel, {}, true};
        for (std::size_t a = 0; a < axis_count; ++a) {
          if (tiling_.input.windows[a].step < input.size[a]) task_.input.pitch[a] = input.stride[a] * tiling_.input.windows[a].step;
        }
      } else {
        gather(isa_, tiling_.input, input_, input, staged_);
        task_.input = {staged_, tiling_.input.channel, tiling_.input.pitches(), false};
      }
      layer_.method_->prepare(task_);
    }

    void compute(std::size_t block, const Patch<float>& output) {
      load_input(tiling_.blocks[block]);
      task_.block = block;
      task_.output = output;
      layer_.method_->compute(task_);
      task_.ahead = {};
    }

    void run_block(std::size_t index) {
      const ChannelBlock& block = tiling_.blocks[index];
      const Tensor<float>& output = run_.output;
      if (run_.output_in_place && whole_granules_ && (!tiling_.whole_vectors || block.count % isa_.width == 0)) {
        return compute(index, {output.data + block.first * output.channel + offset_of(output_.start, output.stride),
                               output.channel, output.stride, true});
      }
      const Frame& frame = tiling_.output;
      compute(index, {values_, frame.channel, frame.pitches(), false});
      if (layer_.gated_) compute(index + to_size(layer_.blocks_), {gates_, frame.channel, frame.pitches(), false});
      output_.first_channel = block.first;
      output_.channels = block.count;
      if (!run_.epilogue.empty()) finish();
      scatter(isa_, frame, output_, output, values_, run_.streaming);
    }

    void finish() const {
      const Frame& frame = tiling_.output;
      const Index filters = (volume(layer_.geometry_.phases) - 1) * tiling_.block + output_.channels;
      const Coord& extent = output_.extent;
      const Index last = offset_of({extent[0] - 1, extent[1] - 1, extent[2] - 1, extent[3] - 1}, frame.pitches());
      const Index pitch = frame.windows[x_axis].pitch;
      const Runs runs = tiling_.lanes == Lanes::Positions ? Runs{filters, frame.channel, last + 1} : Runs{last / pitch + 1, pitch, filters};
      run_.epilogue.finish(isa_, runs, values_, gates_, [&](const View<const float>& view, bool is_gate) {
        Region region = output_;
        if (is_gate) region.first_channel += layer_.geometry_.problem.out_channels / 2;
        gather(isa_, frame, region, layer_.geometry_.tensor(view), operand_);
        return operand_;
      });
    }

    const TiledLayer& layer_;
    const Tiling& tiling_;
    const Isa& isa_;
    const Run& run_;
    float* staged_;
    float* values_;
    float* operand_;
    float* gates_;
    Task task_{};
    Region input_{};  // What `task_.input` holds.
    Region output_{};
    bool whole_granules_ = true;
  };

  Geometry geometry_;
  Machine machine_;
  std::unique_ptr<const Method> method_;
  const Tiling& tiling_;
  ChannelScale scale_;
  Coord planned_strides_;
  double cycles_a_position_;
  int threads_;
  bool gated_;
  Index blocks_;
  Index worker_size_;
};

}
