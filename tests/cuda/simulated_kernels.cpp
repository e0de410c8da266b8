// All but the main loop of the tensor-core kernel is the code that the GPU runs.
#include "simulated_kernels.hpp"

#include <stemk/kernels/cuda/device/direct.hpp>
#include <stemk/kernels/cuda/device/implicit_gemm.hpp>
#include <stemk/kernels/cuda/device/pass.hpp>
#include <vector>

namespace {

using namespace stemk::cuda;  // NOLINT(google-build-using-namespace)
using stemk::detail::to_size;
using test::across;

unsigned rounded(float value, int dropped_bits) {
  if (std::isnan(value)) return 0x7fc00000;
  const auto bits = std::bit_cast<unsigned>(value);
  return (bits + (1U << (dropped_bits - 1)) - 1 + (bits >> dropped_bits & 1)) >>
         dropped_bits << dropped_bits;
}

float product_of_pairs(unsigned a, unsigned b) {
  return std::bit_cast<float>(a << 16) * std::bit_cast<float>(b << 16) +
         std::bit_cast<float>(a & 0xffff0000) * std::bit_cast<float>(b & 0xffff0000);
}

template <class... Pointers>
void to_host(Pointers&... pointers) {
  ((pointers = across(pointers)), ...);
}

void to_host(Epilogue& epilogue) {
  for (float*& term : epilogue.terms) term = across(term);
}

template <class Arguments>
void run_threads(const Arguments& arguments, int count) {
  for (int thread = 0; thread < count; ++thread) run_thread(arguments, thread);
}

/// Each sharer of a strip hands its sums on to the next.
void run_threads(const Direct& p, int count) {
  float sums[strip_length] = {};
  for (int thread = 0; thread < count; ++thread) {
    run_direct(p, p.form, thread, [&](Strip<int>& strip) {
      for (int i = 0; i < strip.length; ++i)
        sums[i] = strip.values[i] += thread % p.sharers.value > 0 ? sums[i] : 0;
    });
  }
}

/// Adds one row's products with one chunk of the weights.
void add_chunk(const ImplicitGemm& p, const Tile& tile, const Window& window, int chunk,
               bool with_tails, float* cells) {
  const long long part = 1LL * p.padded_columns * chunk_depth;
  const float* weights = p.weights + tile.group * p.weights_group_stride + 2 * part * chunk;
  float values[runs_per_chunk][run_length];
  for (int run = 0; run < runs_per_chunk; ++run)
    load_run(p, p.form, window, run_of(p, p.form, chunk * runs_per_chunk + run), values[run]);
  float sums[128] = {};
  const int columns = lesser(p.tile_columns, p.columns - tile.column);
  for (int k = 0; k < chunk_depth; ++k) {
    const float x = values[k / run_length][k % run_length];
    const float head = nearest_tf32(x);
    const unsigned tail = bf16_pair(x - head, x);
    for (int column = 0; column < columns; ++column) {
      const float* word = weights + 1LL * (tile.column + column) * chunk_depth +
                          packed_word(column, k / run_length, k % run_length);
      sums[column] +=
          head * *word +
          (with_tails ? product_of_pairs(tail, std::bit_cast<unsigned>(word[part])) : 0);
    }
  }
  for (int column = 0; column < columns; ++column)
    cells[cell_of(p.form, p.tile_columns, 0, column)] += sums[column];
}

/// One warpgroup of each block of a cluster.
void run_warpgroup(const ImplicitGemm& p, int first_block, int warpgroup, bool with_tails) {
  const Tile first = tile_of(p, first_block);
  if (first.column >= p.columns) return;
  const int first_row = first.row + warpgroup * warpgroup_rows;
  std::vector<Place> rows(warpgroup_rows);
  std::vector<Place> columns(to_size(p.tile_columns));
  std::vector<float> cells(to_size(p.places_offset / (p.tile_rows / warpgroup_rows)));
  for (int i = 0; i < p.tile_columns; ++i)
    place_column(p, p.form, first, first.column + i, columns[to_size(i)]);
  for (int row = 0; row < lesser(warpgroup_rows, p.rows - first_row); ++row) {
    place_row(p, p.form, first_row + row, rows[to_size(row)]);
    for (int i = 0; i < p.tile_columns; ++i)
      cells.at(to_size(cell_of(p.form, p.tile_columns, row, i))) = columns[to_size(i)].bias;
    for (int slice = 0; slice < p.slices.value; ++slice) {
      const Tile tile = tile_of(p, first_block + slice);
      for (int chunk = 0; chunk < tile.chunks; ++chunk) {
        add_chunk(p, tile, window_of(p, p.form, tile.group, first_row + row),
                  tile.first_chunk + chunk, with_tails,
                  cells.data() + cell_of(p.form, p.tile_columns, row, 0));
      }
    }
  }
  const auto get_sums = [&](float* values, const auto& strip, int cell, int step) {
    for (int i = 0; i < strip.length && strip.has(i); ++i)
      values[i] = cells.at(to_size(cell + i * step));
  };
  for (int slice = 0; slice < p.slices.value; ++slice) {
    for (int thread = 0; thread < warpgroup_threads; ++thread) {
      store_tile<longest_strip>(p, p.form, tile_of(p, first_block + slice), first_row, thread,
                                rows.data(), columns.data(), get_sums);
    }
  }
}

}

float stemk::cuda::nearest_tf32(float value) { return std::bit_cast<float>(rounded(value, 13)); }

unsigned stemk::cuda::bf16_pair(float low, float high) {
  return rounded(low, 16) >> 16 | rounded(high, 16);
}

void test::run_kernel(const std::string& source, int blocks, int threads, const void* arguments) {
  if (defines(source, "pass")) {
    Pass pass = *static_cast<const Pass*>(arguments);
    to_host(pass.input);
    to_host(pass.epilogue);
    run_threads(pass, blocks * threads);
  } else if (defines(source, "direct")) {
    Direct direct = *static_cast<const Direct*>(arguments);
    to_host(direct.input, direct.weights, direct.bias);
    to_host(direct.epilogue);
    run_threads(direct, blocks * threads);
  } else if (defines(source, "pack")) {
    Pack pack = *static_cast<const Pack*>(arguments);
    to_host(pack.weights, pack.heads, pack.tails);
    run_threads(pack, blocks * threads);
  } else {
    ImplicitGemm gemm = *static_cast<const ImplicitGemm*>(arguments);
    to_host(gemm.input, gemm.weights, gemm.bias);
    to_host(gemm.epilogue);
    for (int block = 0; block < blocks; block += gemm.slices.value) {
      for (int warpgroup = 0; warpgroup < threads / warpgroup_threads; ++warpgroup)
        run_warpgroup(gemm, block, warpgroup, !is_plain_tf32(source));
    }
  }
}
