// Direct convolution: one product for each group and each set of phases, with a tap for each of the
// kernel's. With lanes along positions the weights are broadcast; along channels, the input is.
#pragma once

#include <vector>

#include "stemk/kernels/cpu/method.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Consecutive phases whose taps read the same inputs, so that they can share one product.
struct PhaseSet {
  Index first = 0;
  Index count = 0;
  std::vector<Coord> offsets;
  std::vector<Index> weights;  ///< `[phase][tap]`: the tap's offset within a filter.
  std::vector<Tap> staged_taps;
  std::vector<Tap> in_place_taps;
};

inline std::vector<PhaseSet> phase_sets(const Geometry& geometry, const WeightReader& weights, bool merge) {
  std::vector<PhaseSet> phases(to_size(volume(geometry.phases)));
  Coord tap{};
  do {
    Index phase = 0;
    Coord offset{};
    for (std::size_t a = 0; a < axis_count; ++a) {
      phase = phase * geometry.phases[a] + geometry.axes[a].phase_of(tap[a]);
      offset[a] = geometry.axes[a].offset_of(tap[a]);
    }
    phases[to_size(phase)].offsets.push_back(offset);
    phases[to_size(phase)].weights.push_back(weights.tap_offset(tap));
  } while (next_place(tap, geometry.kernel));

  std::vector<PhaseSet> sets;
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    if (merge && !sets.empty() && sets.back().offsets == phases[phase].offsets) {
      sets.back().weights.insert(sets.back().weights.end(), phases[phase].weights.begin(), phases[phase].weights.end());
    } else {
      sets.push_back(std::move(phases[phase]));
      sets.back().first = static_cast<Index>(phase);
    }
    ++sets.back().count;
  }
  return sets;
}

class Direct final : public Method {
 public:
  enum class Kind {
    AlongPositions,
    AlongChannels,
    Depthwise,  ///< Along channels, where each has its own input.
  };

  static bool suits(Kind kind, const LayerProblem& problem) {
    return kind != Kind::Depthwise || (problem.in_per_group() == 1 && problem.out_per_group() == 1);
  }

  static double estimate(Kind kind, const Geometry& geometry, const Machine& machine) {
    const LayerProblem& problem = geometry.problem;
    const Isa& isa = machine.isa;
    const Index filters = problem.out_per_group() * (problem.groups == 1 ? volume(geometry.phases) : 1);
    const double reduction = real(problem.in_per_group() * problem.taps()) / real(volume(geometry.phases));
    const Index positions = std::min<Index>(volume(geometry.planned), 1024);
    // Below three rows, a tile is bound by its loads.
    const auto row_waste = [](Index rows) { return rows == 1 ? 2.5 : rows <= 3 ? 1.4 : 1; };
    constexpr double line_cycles = 40;  // To set up a strip of tiles.
    double waste = 0;
    double strips = 0;
    if (kind == Kind::AlongPositions) {
      const bool broken = geometry.axes[x_axis].last_offset() >= geometry.axes[x_axis].step();
      const Index line = broken && geometry.planned[x_axis] >= 2 * isa.width ? std::min(geometry.planned[x_axis], positions) : positions;
      waste = lane_waste(isa, line) * row_waste(filters);
      strips = output_elements(geometry) / real(line) / real(std::min<Index>(filters, tile_rows));
    } else if (kind == Kind::AlongChannels) {
      waste = lane_waste(isa, filters) * row_waste(positions);
      strips = output_elements(geometry) / real(filters) / real(std::min<Index>(positions, tile_rows));
    } else {
      waste = 1.5 * lane_waste(isa, problem.out_channels);
    }
    const Lanes lanes = kind == Kind::AlongPositions ? Lanes::Positions : Lanes::Channels;
    return machine.cycles_for(output_elements(geometry) * (reduction + 2)) * waste + strips * line_cycles +
           transfer_cycles(geometry, isa, lanes, input_elements(geometry) + output_elements(geometry));
  }

  static Tiling tile(Kind kind, const Geometry& geometry, const Machine& machine, int threads) {
    return kind == Kind::AlongPositions ? tile_positions(geometry, machine, threads)
                                        : tile_channels(kind, geometry, machine, threads);
  }

  Direct(Kind kind, Tiling chosen, const Geometry& geometry, const LayerWeights& constants, const Machine& machine)
      : kind_(kind), isa_(machine.isa), depth_(geometry.problem.in_per_group()) {
    const LayerProblem& problem = geometry.problem;
    name = kind == Kind::AlongPositions ? "direct along positions"
           : kind == Kind::AlongChannels ? "direct along channels" : "depthwise along channels";
    tiling = std::move(chosen);
    // Staging repays its copy where many strips of weights pass over a large tile.
    reads_in_place = kind != Kind::AlongPositions || problem.out_per_group() <= tile_rows ||
                     problem.input.elements() <= machine.caches.second / 4;
    if (kind != Kind::AlongPositions) work_size = 2 * volume(tiling.tile) * index_floats;

    const WeightReader weights{geometry, constants};
    sets_ = phase_sets(geometry, weights, problem.groups == 1);
    lay_out_parts(problem);
    for (PhaseSet& set : sets_) list_taps(set, geometry);
    for (std::size_t block = 0; block < tiling.blocks.size(); ++block) {
      for (std::size_t part = first_part_[block]; part < first_part_[block + 1]; ++part) {
        pack(parts_[part], tiling.blocks[block], weights);
      }
    }
  }

  void compute(const Task& task) const override {
    if (kind_ == Kind::AlongPositions) {
      along_positions(task);
    } else {
      along_channels(task);
    }
  }

 private:
  static constexpr Index index_floats = sizeof(Index) / sizeof(float);

  /// One product: the channels of a block that share a group, in the phases of a set.
  struct Part {
    std::size_t set;
    Index channel;  ///< This and `input` count from the block's first.
    Index channels;
    Index input;
    Index filters;  ///< Rows or lanes of the product.
    Index weights;  ///< Offsets in `packed_`.
    Index bias;
  };

  static Tiling tile_positions(const Geometry& geometry, const Machine& machine, int threads) {
    const LayerProblem& problem = geometry.problem;
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    TileRules rules{Lanes::Positions};
    if (geometry.planned[x_axis] > 32 * isa.panel) rules.granule[x_axis] = isa.panel;
    const Index least_block = std::min<Index>(problem.out_per_group(), ceil_div(tile_rows, volume(geometry.phases)));
    const Index share = threads > 1 && problem.groups == 1 ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Coord tile = largest_tile(geometry, rules, 4 * isa.panel, std::min(cache / 32, share), [&](const Coord& t) {
      return input_frame(geometry, rules, t, problem.in_per_group(), isa).size <= cache / 3 &&
             output_frame(geometry, rules, t, least_block).size <= cache / 4;
    });
    Index most = cache / 8 / output_frame(geometry, rules, tile, 1).size;
    if (problem.groups > 1) {
      const Index group_size = input_frame(geometry, rules, tile, problem.in_per_group(), isa).size;
      most = std::min(most, std::max<Index>(1, cache / 16 / group_size) * problem.out_per_group());
    }
    return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, least_block, threads), isa);
  }

  static Tiling tile_channels(Kind kind, const Geometry& geometry, const Machine& machine, int threads) {
    const LayerProblem& problem = geometry.problem;
    const Isa& isa = machine.isa;
    const Index cache = machine.caches.second;
    const TileRules rules{Lanes::Channels};
    const Index phases = volume(geometry.phases);
    const Index reduction = std::clamp<Index>(problem.in_per_group() * problem.taps() / phases, 64, 512);
    const Index granule = isa.panel / std::gcd(isa.panel, problem.groups == 1 ? phases : 1);
    const Index most = kind == Kind::Depthwise ? 256 : std::max(granule, cache / 2 / reduction / phases);
    const Index widest = std::min(most, problem.out_channels);
    const Index inputs = ceil_div(widest, problem.out_per_group()) * problem.in_per_group();
    // Weights that do not stay in the cache need a larger tile to repay fetching them.
    const bool heavy = problem.out_channels * problem.in_per_group() * problem.taps() > cache / 2;
    const Index share = threads > 1 && !heavy ? ceil_div(volume(geometry.planned), threads) : index_limit;
    const Coord tile = largest_tile(geometry, rules, Index{4} * tile_rows, std::min<Index>(share, heavy ? 384 : 1536), [&](const Coord& t) {
      return input_frame(geometry, rules, t, inputs, isa).size + output_frame(geometry, rules, t, widest).size <=
             (heavy ? 4 * cache : cache / 2);
    });
    return make_tiling(geometry, rules, tile, block_size(geometry, tile, most, granule, threads), isa);
  }

  void lay_out_parts(const LayerProblem& problem) {
    const Index group = kind_ == Kind::Depthwise ? problem.out_channels : problem.out_per_group();
    Index widest = 0;
    for (const ChannelBlock& block : tiling.blocks) {
      first_part_.push_back(parts_.size());
      for (Index begin = 0, end = 0; begin < block.count; begin = end) {
        end = std::min(block.count, round_up(block.first + begin + 1, group) - block.first);
        const Index input = (block.first + begin) / problem.out_per_group() * depth_ - block.first_input;
        for (std::size_t set = 0; set < sets_.size(); ++set) {
          const Index filters = (sets_[set].count - 1) * tiling.block + end - begin;
          parts_.push_back({set, begin, end - begin, input, filters, 0, 0});
          widest = std::max(widest, filters);
        }
      }
    }
    first_part_.push_back(parts_.size());

    const Index unit = kind_ == Kind::AlongPositions ? 1 : isa_.width;
    const Index full = kind_ == Kind::AlongPositions ? tile_rows : kind_ == Kind::AlongChannels ? isa_.panel : index_limit;
    panel_ = std::min(full, round_up(widest, unit));
    Index size = 0;
    for (Part& part : parts_) {
      part.bias = size;
      part.weights = part.bias + round_up(part.filters, unit);
      size = part.weights + ceil_div(part.filters, panel_) * panel_size(sets_[part.set]);
    }
    packed_ = FloatBuffer(size);
  }

  [[nodiscard]] Index panel_size(const PhaseSet& set) const { return std::ssize(set.offsets) * depth_ * panel_; }

  void list_taps(PhaseSet& set, const Geometry& geometry) const {
    Index weights = 0;
    for (const Coord& offset : set.offsets) {
      const Location input = locate(geometry, tiling.input, offset);
      const auto tap = [&](Index place) { return kind_ == Kind::AlongPositions ? Tap{weights, place} : Tap{place, weights}; };
      set.staged_taps.push_back(tap(input.staged));
      set.in_place_taps.push_back(tap(input.in_place));
      weights += depth_ * panel_;
    }
  }

  /// `[panel][tap][input channel][filter]`, where filters are `[phase][output channel]`.
  void pack(const Part& part, const ChannelBlock& block, const WeightReader& weights) {
    const PhaseSet& set = sets_[part.set];
    const Index taps = std::ssize(set.offsets);
    const Index stride = weights.channel_stride();
    for (Index phase = 0; phase < set.count; ++phase) {
      for (Index channel = 0; channel < part.channels; ++channel) {
        const Index filter = phase * tiling.block + channel;
        const Index out = block.first + part.channel + channel;
        packed_.data()[part.bias + filter] = weights.bias(out);
        float* to = packed_.data() + part.weights + filter / panel_ * panel_size(set) + filter % panel_;
        for (Index tap = 0; tap < taps; ++tap) {
          const float* from = weights.filter(out) + set.weights[to_size(phase * taps + tap)];
          for (Index in = 0; in < depth_; ++in) to[(tap * depth_ + in) * panel_] = from[in * stride];
        }
      }
    }
  }

  /// Sets what the two orientations share, and returns where the part's output begins.
  float* describe(Product& p, const Part& part, const Task& task) const {
    const PhaseSet& set = sets_[part.set];
    p.taps = (task.input.in_place ? set.in_place_taps : set.staged_taps).data();
    p.tap_count = std::ssize(set.offsets);
    return task.output.data + (set.first * tiling.block + part.channel) * task.output.channel;
  }

  void along_positions(const Task& task) const {
    // Lanes run on through as many axes as are contiguous in both the input and the output.
    Coord lines = task.extent;
    Product p{.lanes = 1, .depth = depth_, .a_row = 1, .a_step = panel_, .b_step = task.input.channel,
              .b_panel = isa_.panel, .c_row = task.output.channel, .ahead = task.ahead};
    for (std::size_t a = axis_count; a-- > 0;) {
      if (lines[a] > 1 && (task.input.pitch[a] != p.lanes || task.output.pitch[a] != p.lanes)) break;
      p.lanes *= std::exchange(lines[a], 1);
    }
    for (std::size_t i = first_part_[task.block]; i < first_part_[task.block + 1]; ++i) {
      const Part& part = parts_[i];
      float* output = describe(p, part, task);
      p.rows = part.filters;
      p.a = packed_.data() + part.weights;
      p.a_panel = panel_size(sets_[part.set]);
      p.row_bias = packed_.data() + part.bias;
      Coord line{};
      do {
        p.b = task.input.data + part.input * task.input.channel + offset_of(line, task.input.pitch);
        p.c = output + offset_of(line, task.output.pitch);
        isa_.multiply(p);
        p.ahead.rows = 0;
      } while (next_place(line, lines));
    }
  }

  void along_channels(const Task& task) const {
    const Index rows = volume(task.extent);
    auto* const input_rows = new (task.work) Index[to_size(2 * rows)];
    Index* const output_rows = input_rows + rows;
    const Index length = task.extent[x_axis];
    const Coord lines{task.extent[0], task.extent[1], task.extent[2], 1};
    Coord line{};
    for (Index row = 0; row < rows; row += length, next_place(line, lines)) {
      const Index input = offset_of(line, task.input.pitch);
      const Index output = offset_of(line, task.output.pitch);
      for (Index x = 0; x < length; ++x) {
        input_rows[row + x] = input + x * task.input.pitch[x_axis];
        output_rows[row + x] = output + x * task.output.pitch[x_axis];
      }
    }
    Product p{.rows = rows, .depth = depth_, .a_step = 1, .a_rows = input_rows, .b_step = panel_,
              .c_rows = output_rows, .ahead = task.ahead};
    for (std::size_t i = first_part_[task.block]; i < first_part_[task.block + 1]; ++i) {
      const Part& part = parts_[i];
      p.c = describe(p, part, task);
      p.lanes = part.filters;
      p.a = task.input.data + part.input;
      p.b = packed_.data() + part.weights;
      p.b_panel = panel_size(sets_[part.set]);
      p.lane_bias = packed_.data() + part.bias;
      (kind_ == Kind::Depthwise ? isa_.multiply_lanewise : isa_.multiply)(p);
      p.ahead.rows = 0;
    }
  }

  Kind kind_;
  Isa isa_;
  Index depth_;
  Index panel_ = 0;  // Filters in a panel of packed weights.
  std::vector<PhaseSet> sets_;
  std::vector<Part> parts_;
  std::vector<std::size_t> first_part_;  // For each block, and one more.
  FloatBuffer packed_;
};

}
