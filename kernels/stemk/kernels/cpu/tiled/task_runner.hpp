// Runs a bound layer task by task: stage a tile of input, let the Method compute a block of
// channels, run the epilogue while the block is in the cache, and write it out. Either copy is
// skipped where the caller's memory already has the layout that the method needs.
#pragma once

#include "stemk/kernels/cpu/tiled/binding.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// One thread's state in one run.
class TaskRunner {
 public:
  TaskRunner(const Binding& binding, const LayerData& data, float* scratch)
      : binding_(binding),
        method_(*binding.plan().method),
        data_(data),
        scratch_(scratch),
        cold_blocks_(binding.cold_blocks) {
    task_.tile = &binding.first_tile;
    task_.tensor = &binding.input;
    task_.ahead = nullptr;
    task_.work = scratch;
  }

  /// Tasks count through the blocks of each tile in turn.
  STEMK_INLINE void operator()(Index begin, Index end) {
    const Index blocks = binding_.blocks;
    Index tile = begin == 0 ? 0 : begin / blocks;
    Index block = begin - tile * blocks;
    for (Index task = begin; task < end; ++task, ++block) {
      if (block == blocks) block = 0, ++tile;
      if (tile != tile_index_) enter(tile);
      const Index index = binding_.first_block + block;
      if (task_.tile->prefetches)
        look_ahead(index, task == begin || block == 0, end - task > blocks - block);
      run_block(to_size(index));
    }
  }

 private:
  [[nodiscard]] const BoundTile& tile() const { return static_cast<const BoundTile&>(*task_.tile); }
  [[nodiscard]] const Tiling& tiling() const { return method_.tiling; }
  [[nodiscard]] const Isa& isa() const { return binding_.plan().machine.isa; }

  // Scratch holds the method's work area, the staged input, and then three tiles of output.
  [[nodiscard]] float* staged_input() const { return scratch_ + method_.work_size; }
  enum Buffer { sums_buffer, term_buffer, gates_buffer, second_term_buffer = gates_buffer };
  [[nodiscard]] float* buffer(Buffer which) const {
    return staged_input() + tiling().input.size + which * tiling().output.size;
  }

  [[nodiscard]] const float* term_data(Term term) const {
    return binding_.plan().terms.data(term, data_);
  }

  STEMK_NOINLINE void enter(Index index) {
    tile_index_ = index;
    if (!own_tile_) task_.tile = &own_tile_.emplace();
    binding_.bind_tile(place_at(index, binding_.tiles), *own_tile_);
    loaded_ = {};
    if (cold_blocks_ == 0 && !own_tile_->prefetches) task_.ahead = nullptr;
  }

  STEMK_INLINE void run_block(std::size_t index) {
    const BoundTile& tile = this->tile();
    const ChannelBlock& block = tiling().blocks[index];
    if (!tile.output.in_place) return run_staged_block(index);
    float* const output =
        data_.output + tile.output_part.offset + block.first * tile.output.channel;
    compute(index, output);
    if (tile.first_step < binding_.steps.size())
      run_steps({block.first, block.count}, {output, tile.output_part.pitch}, nullptr);
  }

  STEMK_NOINLINE void run_staged_block(std::size_t index) {
    const ChannelBlock& block = tiling().blocks[index];
    const TileLayout& staged = tiling().output;
    const bool gated = binding_.steps.gated();
    compute(index, buffer(sums_buffer));
    if (gated) compute(index + to_size(binding_.plan().blocks), buffer(gates_buffer));

    const Slice& wanted = binding_.channels;
    const Index first = std::max(block.first, wanted.first);
    const Slice channels{first,
                         std::min(block.first + block.count, wanted.first + wanted.count) - first};
    const Index skipped = (first - block.first) * staged.channel;
    float* const sums = buffer(sums_buffer) + skipped;
    if (tile().first_step < binding_.steps.size()) {
      const Index pitch =
          tiling().lanes == Lanes::Positions ? staged.channel : staged.windows[x_axis].pitch;
      run_steps(channels, {sums, pitch}, gated ? buffer(gates_buffer) + skipped : nullptr);
      if (tile().output_part.is_plane) return;
    }
    scatter(isa(), staged, tile().target, channels.count, binding_.output,
            data_.output + channels.first * binding_.output.channel, sums);
  }

  STEMK_INLINE void compute(std::size_t index, float* output) {
    const ChannelBlock& block = tiling().blocks[index];
    task_.block = index;
    task_.output = output;
    task_.addend = nullptr;
    if (tile().addend_pitch) {
      const Term term = binding_.steps[0].b;
      task_.addend = term_data(term) + tile().term_parts[term].offset +
                     block.first * binding_.terms[term].channel;
    }
    if (!tile().needs_scratch) {
      task_.input = input_in_place(block.first_input);
    } else if (loaded_.first != block.first_input || loaded_.count != block.inputs) {
      load(block, &Method::prepare);
    }
    if (cold_blocks_ > 0) [[unlikely]]
      prefetch_weights(index);
    if (!method_.compute(task_)) load(block, &Method::repair);
  }

  [[nodiscard]] const float* input_in_place(Index channel) const {
    return data_.input + tile().input_offset + channel * tile().input.channel;
  }

  /// Shows the method a block's input, slice by slice.
  STEMK_NOINLINE void load(const ChannelBlock& block,
                           void (Method::*use)(const Task&, Slice) const) {
    loaded_ = {block.first_input, block.inputs};
    if (tile().input.in_place) {
      task_.input = input_in_place(block.first_input);
      return (method_.*use)(task_, {0, block.inputs});
    }
    task_.input = staged_input();
    const Index most = tiling().input_slice;
    for (Index first = (block.inputs - 1) / most * most; first >= 0; first -= most) {
      const Slice slice{first, std::min(most, block.inputs - first)};
      stage({block.first_input + first, slice.count});
      (method_.*use)(task_, slice);
    }
  }

  /// Copies some channels of the tile's input to scratch, through the layer's input activation.
  void stage(Slice channels) const {
    const TileLayout& staged = tiling().input;
    const TensorLayout& tensor = binding_.input;
    const Region& source = tile().source;
    const auto copy = [&](const float* data) {
      gather(isa(), staged, source, channels.count, tensor, data, staged_input());
    };
    const float* const data = data_.input + channels.first * tensor.channel;
    const LayerProblem& problem = binding_.plan().geometry.problem;
    if (!problem.activates_input()) return copy(data);

    const bool along_positions = tiling().lanes == Lanes::Positions;
    const Index span = staged.span(source.extent);
    const Plane<float> to{staged_input(),
                          along_positions ? staged.channel : staged.windows[x_axis].band_pitch};
    const auto activate = [&](Plane<const float> from) {
      activate_input(isa(), problem.input_activation, channels.first, along_positions,
                     along_positions ? Extent{channels.count, span}
                                     : Extent{(span - 1) / to.pitch + 1, channels.count},
                     from, to);
    };
    const bool inside = is_inside(staged, source, tensor.size);
    const Index position = tensor.stride[x_axis];
    if (inside && staged.is_one_line(source.extent) &&
        (along_positions ? position : tensor.channel) == 1) {
      return activate({data + tensor.offset + offset_of(source.start, tensor.stride),
                       along_positions ? tensor.channel : position});
    }
    copy(data);
    activate(to.read_only());
    if (!inside) copy(nullptr);  // The layer pads what the activation gives.
  }

  /// The last step writes to the output if that is a plane, and otherwise to `sums`.
  STEMK_NOINLINE void run_steps(Slice channels, Plane<float> sums, float* gates) {
    const BoundTile& tile = this->tile();
    const TileLayout& staged = tiling().output;
    const bool along_positions = tiling().lanes == Lanes::Positions;
    const Geometry& geometry = binding_.plan().geometry;
    const Index filters = (geometry.phase_count - 1) * tiling().block + channels.count;
    const TilePart& output = tile.output_part;
    const auto fetch = [&](Term term, bool is_gate, bool is_second) -> Plane<const float> {
      const TensorLayout& tensor = binding_.terms[term];
      const TilePart& part = tile.term_parts[term];
      const float* data =
          term_data(term) +
          (channels.first + (is_gate ? geometry.problem.out_channels / 2 : 0)) * tensor.channel;
      if (part.is_plane) return {data + part.offset, part.pitch, part.repeats};
      float* const copy = buffer(is_second ? second_term_buffer : term_buffer);
      gather(isa(), staged, tile.target, channels.count, tensor, data, copy);
      return {copy, along_positions ? staged.channel : staged.windows[x_axis].pitch};
    };
    binding_.steps.run(
        tile.first_step,
        along_positions ? Extent{filters, tile.positions} : Extent{tile.positions, filters},
        {sums.read_only(), sums}, {{gates, sums.pitch}, {gates, sums.pitch}},
        output.is_plane
            ? Plane<float>{data_.output + output.offset + channels.first * binding_.output.channel,
                           output.pitch}
            : sums,
        fetch);
  }

  /// The part of a tensor that some channels of a tile touch.
  [[nodiscard]] MemoryBox box(const float* data, const TensorLayout& tensor,
                              const TileLayout& staged, const Coord& origin, Index tile_index,
                              Slice channels) const {
    const Coord place = place_at(tile_index, binding_.tiles);
    const Coord& size = tiling().tile;
    Coord first{};
    Coord count{};
    for (std::size_t a = 0; a < axis_count; ++a) {
      const Window& window = staged.windows[a];
      const Index start = origin[a] + place[a] * size[a] * window.step;
      first[a] = std::max<Index>(start, 0);
      count[a] = std::min(start + window.reach(size[a]), tensor.size[a]) - first[a];
      // Taps that lie far apart leave most of the span unread.
      if (count[a] <= 0 || count[a] > 2 * window.elements(size[a])) return {};
    }
    MemoryBox result{data + tensor.offset + channels.first * tensor.channel +
                     offset_of(first, tensor.stride)};
    std::size_t a = axis_count;
    for (; a > 0 && tensor.stride[a - 1] < tensor.channel; --a)
      result.repeat(count[a - 1], tensor.stride[a - 1]);
    result.repeat(channels.count, tensor.channel);
    for (; a > 0; --a) result.repeat(count[a - 1], tensor.stride[a - 1]);
    return result;
  }

  /// The multiply-adds of one output channel of the tile.
  [[nodiscard]] double channel_work() const {
    return method_.density * real(volume(tile().source.extent));
  }

  STEMK_NOINLINE void prefetch_weights(std::size_t block) {
    if (!ahead_) task_.ahead = &ahead_.emplace();
    --cold_blocks_;
    ahead_->weights.aim(method_.weights_ahead(block),
                        channel_work() * real(tiling().blocks[block].count));
  }

  /// Aims the prefetching at the next input that will be loaded, and the next output that will be
  /// written.
  STEMK_NOINLINE void look_ahead(Index index, bool first_of_tile, bool has_next_tile) {
    if (!ahead_) task_.ahead = &ahead_.emplace();
    const BoundTile& tile = this->tile();
    const LayerProblem& problem = binding_.plan().geometry.problem;
    const bool last = index + 1 == binding_.first_block + binding_.blocks;
    const ChannelBlock& block = tiling().blocks[to_size(index)];
    const ChannelBlock& next = tiling().blocks[to_size(last ? binding_.first_block : index + 1)];
    const double work = channel_work() * (binding_.steps.gated() ? 2 : 1);
    const auto aim_input = [&](bool in_next_tile, Index channels) {
      if (in_next_tile && !has_next_tile) return ahead_->input.clear();
      ahead_->input.aim(
          box(data_.input, binding_.input, tiling().input, binding_.sweep.input_origin,
              tile_index_ + (in_next_tile ? 1 : 0), {next.first_input, next.inputs}),
          work * real(channels));
    };
    const bool by_strip = tiling().by_strip();
    if (by_strip && tile.input.in_place && problem.taps() == 1 && !is_integer(tiling().format)) {
      ahead_->input.clear();
    } else if (problem.groups > 1) {
      aim_input(last, block.count);
    } else if (first_of_tile) {
      aim_input(true, problem.output.shape()[1] - block.first);
    }
    // A copy or a transform writes a block when its products are done, and not as they go.
    const bool as_they_go = tile.output.in_place && !tiling().whole_vectors;
    // Rows that are written in order are left to the products or to the hardware prefetcher.
    const bool in_order = as_they_go && (by_strip ? binding_.blocks > 1 || tile.output_lead > 0
                                                  : tile.extent[x_axis] > 512);
    if (in_order || (as_they_go && last && !has_next_tile)) return ahead_->output.clear();
    const ChannelBlock& written = as_they_go ? next : block;
    ahead_->output.aim(
        box(data_.output, binding_.output, tiling().output, binding_.sweep.output_origin,
            tile_index_ + (as_they_go && last ? 1 : 0), {written.first, written.count}),
        work * real(block.count));
  }

  const Binding& binding_;
  const Method& method_;
  const LayerData& data_;
  float* scratch_;
  Task task_;
  Index cold_blocks_;
  Index tile_index_ = 0;
  Slice loaded_{};  // The input channels that the method has been shown.
  std::optional<Lookaheads> ahead_;
  std::optional<BoundTile> own_tile_;
};

}
