// Where the tensor-core kernel reads and writes. It sees every problem as a matrix product, and
// never builds the left matrix:
//
//   a row is an output position, and holds the window of input that the position reads;
//   a column is an output channel, for a transposed layer in one phase of its stride;
//   a group is a group of a layer, or an item of a batch of products.
#pragma once

#include "stemk/kernels/cuda/device/epilogue.hpp"
#include "stemk/kernels/cuda/device/split.hpp"

namespace stemk::inline STEMK_ABI::cuda {

// clang-format off
STEMK_ALSO_AS_TEXT(implicit_gemm_source,

/// A warpgroup is the 128 threads that drive the tensor cores together, on 64 rows.
enum { warpgroup_threads = 128, warpgroup_rows = 64 };

/// After the spatial axes, which run from the innermost out.
enum GemmAxis { channel_of_group = 3, item_of_batch, group_of_layer, gemm_axes };

struct WindowAxis {
  Divisor positions;
  Divisor runs;    // The taps, or the runs that they fill.
  Divisor phases;
  int taps;
  int stride;
  int dilation;
  int start;       // Where the first window begins in the input.
  int size;        // Of the input.
  int crop;        // The phases of the first position that lie before the output.
  int outputs;
  int input_stride;
};

/// How a warpgroup walks over its tile of sums, so that neighbouring threads store to neighbours. A
/// strip stays in one row and one phase, and goes through the channels.
struct StoreOrder {
  int strips;        // In a row.
  Divisor adjacent;  // Threads on consecutive strips. Those after them take the next row.
  int pitch;         // Columns between the outputs of a strip,
  long long steps[term_count];  // and floats in each term.
};

/// How a thread loads a run.
enum class Loads {
  quads,          // Along channels that are contiguous and aligned.
  channels,       // Along channels that fill every run.
  some_channels,  // Along any channels.
  taps,           // Along the taps of the innermost axis.
};

enum { longest_strip = 2 * strip_length };

/// What the kernel is compiled for, apart from its tile's width.
struct Form {
  Loads loads;
  bool has_one_axis;
  bool stores_along_rows;  // As for channels-first outputs.
  bool is_sliced;
  int strip;               // Its length.

  constexpr int axes() const { return has_one_axis ? 1 : 3; }
};

/// Where a sum lies in a warpgroup's tile in shared memory, which is padded against bank conflicts.
constexpr int cell_of(Form form, int tile_columns, int row, int column) {
  return form.stores_along_rows ? column * (warpgroup_rows + 4) + row : row * (tile_columns + 8) + column;
}

struct ImplicitGemm {
  const float* input;
  const float* weights;  // As `Pack` writes them.
  const float* bias;     // Dense. It is added before the epilogue, whose own bias is null.
  Epilogue epilogue;
  int rank;
  int rows;
  int columns;           // With a gate, values and their gates alternate.
  int padded_columns;
  int chunks;
  int in_channels;
  Form form;
  bool crops;            // Some phases of the outermost rows lie outside the output.
  bool constant_weights;
  int run_stride;
  int channel_stride;
  long long item_stride;
  long long group_stride;
  long long weights_group_stride;
  WindowAxis axes[3];
  long long strides[term_count][gemm_axes];

  int tile_rows;
  int tile_columns;
  Divisor slices;        // Of the reduction, one for each block of a cluster.
  Divisor band;          // Column tiles that run side by side, and so share rows in the cache.
  Divisor row_tiles;
  Divisor bands;
  int stages;            // Chunks of weights that shared memory holds.
  int places_offset;     // In shared memory.
  StoreOrder order;
};

/// The share of one block.
struct Tile {
  int group;
  int row;
  int column;
  int slice;
  int first_chunk;
  int chunks;
};

inline Tile tile_of(const ImplicitGemm& p, int block) {
  const int slice = peel(block, p.slices);
  const int in_band = peel(block, p.band);
  const int row = peel(block, p.row_tiles) * p.tile_rows;
  const int column = (peel(block, p.bands) * p.band.value + in_band) * p.tile_columns;
  const int first = quotient(p.chunks * slice, p.slices);
  return {block, row, column, slice, first, quotient(p.chunks * (slice + 1), p.slices) - first};
}

/// Where the input of a row begins.
struct Window {
  const float* input;
  int coordinates[3];
};

/// Rows past the end repeat the last, and are never stored.
inline Window window_of(const ImplicitGemm& p, Form form, int group, int row) {
  row = lesser(row, p.rows - 1);
  Window window{};
  long long offset = group * p.group_stride;
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) {
    const WindowAxis& a = p.axes[axis];
    window.coordinates[axis] = kept(peel(row, a.positions) * a.stride + a.start);
    offset += 1LL * window.coordinates[axis] * a.input_stride;
  }
  window.input = kept(p.input + (offset + row * p.item_stride));
  return window;
}

/// Where a run lies in any window.
struct Run {
  long long offset;
  int coordinates[3];
  int length;  // How many values lie inside the reduction, if that is under `run_length`.
};

/// Runs count through the taps first, so that neighbouring threads read the same cache lines.
inline Run run_of(const ImplicitGemm& p, Form form, int index) {
  const bool along_taps = form.loads == Loads::taps;
  Run run{};
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) {
    const WindowAxis& a = p.axes[axis];
    run.coordinates[axis] = peel(index, a.runs) * (axis == 0 && along_taps ? run_length : a.dilation);
    run.offset += 1LL * run.coordinates[axis] * a.input_stride;
  }
  const int channel = along_taps ? index : index * run_length;
  run.offset += 1LL * channel * p.channel_stride;
  run.length = p.in_channels - channel;
  if (along_taps && run.length > 0) run.length = p.axes[0].taps - run.coordinates[0];
  return run;
}

/// Padding, and all that lies past the reduction, comes as zeros.
inline void load_run(const ImplicitGemm& p, Form form, const Window& window, const Run& run, float (&values)[run_length]) {
  int first = 0;
  int end = run.length;
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) {
    const int at = window.coordinates[axis] + run.coordinates[axis];
    if (axis == 0 && form.loads == Loads::taps) {
      first = -at;
      end = lesser(end, p.axes[0].size - at);
    } else if (!is_within(at, p.axes[axis].size)) {
      end = 0;
    }
  }
  const float* from = kept(window.input + run.offset);
  if (form.loads == Loads::quads) {
    STEMK_GPU_UNROLL for (int i = 0; i < run_length; i += 4) load_quad_if(i < end, from + i, values + i);
  } else {
    STEMK_GPU_UNROLL for (int i = 0; i < run_length; ++i) {
      const bool inside = form.loads == Loads::channels ? end > 0 : first <= i && i < end;
      values[i] = load_if(inside, from + 1LL * i * p.run_stride);
    }
  }
}

/// What a row or a column adds to an output's place. A tile has a table of each.
struct Place {
  long long offsets[term_count];
  int coordinates[3];
  float bias;
};

/// Works out the offsets from the coordinates, and from steps along two further axes.
inline void locate(const ImplicitGemm& p, Form form, GemmAxis further, int steps, int group, Place& place) {
  STEMK_GPU_UNROLL for (int term = addend_term; term < term_count; ++term) {
    if (p.epilogue.terms[term] == nullptr) continue;
    const long long* strides = p.strides[term];
    long long offset = steps * strides[further] + group * strides[group_of_layer];
    STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) offset += place.coordinates[axis] * strides[axis];
    place.offsets[term] = offset;
  }
}

inline void place_row(const ImplicitGemm& p, Form form, int row, Place& place) {
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis)
    place.coordinates[axis] = peel(row, p.axes[axis].positions) * p.axes[axis].phases.value - p.axes[axis].crop;
  locate(p, form, item_of_batch, row, 0, place);
}

inline void place_column(const ImplicitGemm& p, Form form, const Tile& tile, int column, Place& place) {
  const int group = tile.group;
  const bool has_bias = p.bias != nullptr && column < p.columns && tile.slice == 0;
  const long long to_gate = column % 2 * p.epilogue.gate_offsets[bias_term];
  if (p.epilogue.gated) column /= 2;
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) place.coordinates[axis] = peel(column, p.axes[axis].phases);
  const float bias = load_if(has_bias, p.bias + (group * p.strides[bias_term][group_of_layer] + column + to_gate));
  locate(p, form, channel_of_group, column, group, place);
  place.bias = bias;
}

inline bool is_cropped(const ImplicitGemm& p, Form form, const Place& a, const Place& b) {
  bool inside = true;
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.axes(); ++axis) inside &= is_within(a.coordinates[axis] + b.coordinates[axis], p.axes[axis].outputs);
  return !inside;
}

/// Finishes one thread's share of the 64 rows from `first_row`. The blocks of a cluster share the
/// work. `get_sums(values, strip, cell, step)` reads those cells, summed over the slices.
template <int capacity, class GetSums>
void store_tile(const ImplicitGemm& p, Form form, const Tile& tile, int first_row, int thread, const Place* rows,
                const Place* columns, GetSums get_sums) {
  const StoreOrder& order = p.order;
  const int width = lesser(p.columns - tile.column, p.tile_columns);
  for (int item = tile.slice * warpgroup_threads + thread; item < order.strips * warpgroup_rows; item += p.slices.value * warpgroup_threads) {
    int rest = item;
    const int adjacent = peel(rest, order.adjacent);
    const int row = rest & (warpgroup_rows - 1);
    const int column = ((rest >> 6) * order.adjacent.value + adjacent) << (p.epilogue.gated ? 1 : 0);
    if (column >= width || first_row + row >= p.rows) continue;
    if (p.crops && is_cropped(p, form, rows[row], columns[column])) continue;
    Strip<int, capacity> strip{width - column, order.pitch, form.strip};
    const int step = cell_of(form, 0, 0, order.pitch);
    get_sums(strip.values, strip, cell_of(form, p.tile_columns, row, column), step);
    if (p.epilogue.gated) get_sums(strip.gates, strip, cell_of(form, p.tile_columns, row, column + 1), step);
    finish(p.epilogue, strip, [&](Term term) {
      return Line{rows[row].offsets[term] + columns[column].offsets[term], order.steps[term]};
    });
  }
}

)
// clang-format on

}
