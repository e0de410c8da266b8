// The tensor-core kernel, for Hopper. Each thread loads its inputs straight into registers and
// splits them there, so they may lie in any order. The copy engine streams the packed weights
// through a ring in shared memory. Tensor cores round toward zero, so they sum only one chunk at a
// time.
#pragma once

#include "stemk/core/error.hpp"
#include "stemk/kernels/cuda/device/implicit_gemm.hpp"

namespace stemk::inline STEMK_ABI::cuda {

constexpr const char* hopper_instructions() {
  return R"(
// The shuffle keeps the compiler from working the address out afresh at each use.
inline unsigned shared_address(const void* pointer) {
  return __shfl_sync(~0U, static_cast<unsigned>(__cvta_generic_to_shared(pointer)), 0);
}

// True for one thread of the warp.
inline bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

struct Barrier {
  unsigned address;

  void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  void wait(int parity) const {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again; }" ::"r"(address), "r"(parity) : "memory");
  }
};

inline void start_copy(unsigned to, const void* from, int bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(done.address) : "memory");
}

// It orders no memory. The usual barrier does, and so waits for every store to the output.
inline void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// After it, each block can read what the others have written to their shared memory.
inline void synchronize_cluster() {
#if __CUDACC_VER_MAJOR__ >= 13
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
  meet_cluster();
}

inline unsigned in_block_of_cluster(const float* local, int block) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(static_cast<unsigned>(__cvta_generic_to_shared(local))), "r"(block));
  return address;
}

inline float load_from_cluster_if(bool wanted, unsigned address) {
  float value = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.shared::cluster.f32 %0, [%1]; }"
               : "+f"(value) : "r"(address), "r"(int{wanted}) : "memory");
  return value;
}

using Sums = float[tile_columns / 2];
using Words = unsigned[2][run_length];

// sums (+)= words * weights, for a quarter of a chunk.
template <bool is_tail, bool adds>
void multiply(Sums& sums, const Words& words, int quarter, unsigned weights) {
  // Rows of 128 swizzled bytes, in blocks of 8 that are 1024 bytes apart.
  const unsigned long long matrix = 1ULL << 62 | 64ULL << 32 | ((weights & 0x3ffff) / 16 + 2 * quarter);
#define STEMK_MULTIPLY(types, ending)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned." STEMK_SHAPE types STEMK_OPERANDS ending         \
               : STEMK_SUMS                                                                     \
               : "r"(words[0][2 * quarter]), "r"(words[1][2 * quarter]),                        \
                 "r"(words[0][2 * quarter + 1]), "r"(words[1][2 * quarter + 1]), "l"(matrix),   \
                 "n"(adds ? 1 : 0))
  if constexpr (is_tail) {
    STEMK_MULTIPLY("k16.f32.bf16.bf16 ", ", 1, 1, 0;");
  } else {
    STEMK_MULTIPLY("k8.f32.tf32.tf32 ", ", 1, 1;");
  }
}

template <bool is_tail, bool adds>
void multiply_chunk(Sums& sums, const Words& words, unsigned weights) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  multiply<is_tail, adds>(sums, words, 0, weights);
  STEMK_GPU_UNROLL for (int quarter = 1; quarter < 4; ++quarter) multiply<is_tail, true>(sums, words, quarter, weights);
}

inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

inline void await_products(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : STEMK_SUMS :: "memory");
}
)";
}

constexpr const char* hopper_source() {
  return R"(
constexpr int part_bytes = tile_columns * chunk_depth * sizeof(float);

// A stage of the ring, and which time round this is.
struct Cursor {
  int stage = 0;
  int parity = 0;

  void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

struct WeightRing {
  unsigned memory;
  unsigned barriers;
  bool is_filler = __shfl_sync(~0U, threadIdx.x / 32, 0) == 0;  // The first warp.
  const float* first;  // The heads of the tile's first chunk.
  int part;            // From the heads to the tails, and from those to the next heads.
  int bytes;           // Columns past the last keep whatever was there, and are never stored.

  WeightRing(const ImplicitGemm& p, const Tile& tile, const void* stages, const void* states)
      : memory(shared_address(stages)),
        barriers(shared_address(states)),
        part(p.padded_columns * chunk_depth),
        bytes(lesser(p.padded_columns - tile.column, tile_columns) * chunk_depth * sizeof(float)) {
    first = kept(p.weights + tile.group * p.weights_group_stride + 2LL * tile.first_chunk * part + 1LL * tile.column * chunk_depth);
  }

  unsigned heads(int stage) const { return memory + stage * parts * part_bytes; }
  Barrier filled(int stage) const { return {barriers + 16 * stage}; }
  Barrier emptied(int stage) const { return {barriers + 16 * stage + 8}; }

  void fill(int stage, int chunk) const {
    filled(stage).arrive_expecting(parts * bytes);
    STEMK_GPU_UNROLL for (int i = 0; i < parts; ++i)
      start_copy(heads(stage) + i * part_bytes, first + 1LL * (2 * chunk + i) * part, bytes, filled(stage));
  }

  void start(const ImplicitGemm& p, const Tile& tile) const {
    STEMK_GPU_KEEP_LOOP for (int stage = 0; stage < p.stages; ++stage) {
      filled(stage).start(1);
      emptied(stage).start(blockDim.x / 32);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    if (!p.constant_weights) await_earlier_kernels();
    STEMK_GPU_KEEP_LOOP for (int chunk = 0; chunk < lesser(p.stages, tile.chunks); ++chunk) fill(chunk, chunk);
  }
};

// A thread has two rows, 8 apart. Of each 8 columns, it has two neighbours.
inline int first_row_of_thread() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }

// The inputs of one thread for one chunk.
struct Inputs {
  float values[2][run_length];

  void split(Words& heads, Words& tails) const {
    STEMK_GPU_UNROLL for (int row = 0; row < 2; ++row) {
      STEMK_GPU_UNROLL for (int i = 0; i < run_length; ++i) {
        const float head = nearest_tf32(values[row][i]);
        heads[row][i] = __float_as_uint(head);
        tails[row][i] = bf16_pair(values[row][i] - head, values[row][i]);
      }
    }
  }
};

// Loads a thread's inputs, chunk after chunk.
struct Reader {
  Window windows[2];
  int run;

  Reader(const ImplicitGemm& p, const Tile& tile)
      : windows{window_of(p, form, tile.group, tile.row + first_row_of_thread()),
                window_of(p, form, tile.group, tile.row + first_row_of_thread() + 8)},
        run(kept<int>(tile.first_chunk * runs_per_chunk + threadIdx.x % runs_per_chunk)) {}

  void load_next(const ImplicitGemm& p, Inputs& inputs) {
    const Run next = run_of(p, form, run);
    STEMK_GPU_UNROLL for (int row = 0; row < 2; ++row) load_run(p, form, windows[row], next, inputs.values[row]);
    run += runs_per_chunk;
  }
};

inline void add_products(const ImplicitGemm& p, int chunks, const WeightRing& ring, Reader& reader,
                         Inputs& inputs, Sums& sums) {
  Sums partial;
  Cursor reading;
  Cursor filling;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    Words heads;
    Words tails;
    inputs.split(heads, tails);
    if (chunk + 1 < chunks) reader.load_next(p, inputs);

    ring.filled(reading.stage).wait(reading.parity);
    // The small terms come first, while the sums are too small to lose anything.
    if constexpr (parts == 2) multiply_chunk<true, false>(partial, tails, ring.heads(reading.stage) + part_bytes);
    multiply_chunk<false, parts == 2>(partial, heads, ring.heads(reading.stage));
    commit_products();

    // Meanwhile, the stage of the chunk before gets its next weights.
    if (ring.is_filler && chunk > 0 && chunk - 1 + p.stages < chunks) {
      if (is_elected()) {
        ring.emptied(filling.stage).wait(filling.parity);
        ring.fill(filling.stage, chunk - 1 + p.stages);
      }
      __syncwarp();
      filling.advance(p.stages);
    }

    await_products(partial);
    if (is_elected()) ring.emptied(reading.stage).arrive();
    reading.advance(p.stages);
    STEMK_GPU_UNROLL for (int i = 0; i < tile_columns / 2; ++i) sums[i] += partial[i];
  }
}

inline int first_column_of_thread() { return threadIdx.x % 4 * 2; }

// Calls `visit(sum, row, column)` for each of a thread's sums, counting from its first.
template <class Visit>
void for_each_sum(Sums& sums, Visit visit) {
  STEMK_GPU_UNROLL for (int i = 0; i < tile_columns / 2; ++i) visit(sums[i], i / 2 % 2 * 8, i / 4 * 8 + i % 2);
}

extern "C" __global__ __launch_bounds__(most_threads, least_blocks)
void implicit_gemm(const __grid_constant__ ImplicitGemm p) {
  // The ring, which the tile of sums later replaces; then the places and the barriers.
  extern __shared__ __align__(1024) float shared[];
  Place* columns = reinterpret_cast<Place*>(shared + p.places_offset);
  Place* rows = columns + tile_columns;

  const Tile tile = tile_of(p, blockIdx.x);
  if (tile.column >= p.columns) return;
  const WeightRing ring{p, tile, shared, rows + p.tile_rows};
  if (ring.is_filler && is_elected()) ring.start(p, tile);
  __syncwarp();
  Reader reader{p, tile};
  await_earlier_kernels();
  Inputs inputs;
  reader.load_next(p, inputs);
  // From the last thread down, since the first warp has had the ring to start.
  const int column = blockDim.x - 1 - threadIdx.x;
  if (column < tile_columns) place_column(p, form, tile, tile.column + column, columns[column]);
  if (threadIdx.x < p.tile_rows) place_row(p, form, tile.row + threadIdx.x, rows[threadIdx.x]);
  __syncthreads();

  Sums sums;
  const Place* own_columns = columns + first_column_of_thread();
  for_each_sum(sums, [&](float& sum, int, int column) { sum = own_columns[column].bias; });
  add_products(p, kept(tile.chunks), ring, reader, inputs, sums);
  admit_next_kernel();

  const int warpgroup = threadIdx.x / warpgroup_threads;
  float* cells = shared + warpgroup * cell_count;
  __syncthreads();
  float* own_cells = cells + cell_of(form, tile_columns, first_row_of_thread() % warpgroup_rows, first_column_of_thread());
  for_each_sum(sums, [&](float sum, int row, int column) { own_cells[cell_of(form, tile_columns, row, column)] = sum; });
  if (form.is_sliced) synchronize_cluster(); else __syncthreads();

  store_tile<form.strip>(p, form, tile, tile.row + warpgroup * warpgroup_rows, threadIdx.x % warpgroup_threads,
                         rows + warpgroup * warpgroup_rows, columns,
                         [&](float (&values)[form.strip], const auto& strip, int first, int step) {
    if constexpr (form.is_sliced) {
      _Pragma("unroll 2") for (int slice = 0; slice < p.slices.value; ++slice) {
        const unsigned from = in_block_of_cluster(cells + first, slice);
        STEMK_GPU_UNROLL for (int i = 0; i < form.strip; ++i) values[i] += load_from_cluster_if(strip.has(i), from + 4 * i * step);
      }
    } else {
      const float* from = cells + first;
      STEMK_GPU_UNROLL for (int i = 0; i < form.strip; ++i) values[i] = strip.has(i) ? from[i * step] : 0;
    }
  });
  // No block may end while another reads its memory.
  if (form.is_sliced) meet_cluster();
}
)";
}

/// What a tile of this many columns takes of a multiprocessor.
struct TileWidth {
  int columns;

  /// How many its registers hold.
  [[nodiscard]] constexpr int resident_warpgroups() const {
    return columns <= 16 ? 6 : columns <= 64 ? 4 : columns <= 96 ? 3 : 2;
  }
  [[nodiscard]] constexpr int most_warpgroups() const { return resident_warpgroups() == 3 ? 3 : 2; }
  /// The floats of a warpgroup's tile of sums, with either side padded against bank conflicts.
  [[nodiscard]] constexpr int cell_count() const { return (warpgroup_rows + 4) * (columns + 8); }
};

/// What is fixed when the kernel is compiled.
struct HopperVariant {
  int columns;
  int parts;  ///< 2 with tails, and 1 for plain TF32.
  Form form;

  [[nodiscard]] constexpr Kernel kernel() const {
    const auto source_of = [](const Kernel::Variant& v) {
      const Form decoded{static_cast<Loads>(v[2]), v[3] != 0, v[4] != 0, v[5] != 0, v[6]};
      return HopperVariant{v[0], v[1], decoded}.source();
    };
    return {"implicit_gemm",
            source_of,
            {columns, parts, static_cast<int>(form.loads), int{form.has_one_axis},
             int{form.stores_along_rows}, int{form.is_sliced}, form.strip}};
  }

  [[nodiscard]] std::string source() const {
    using detail::concat;
    const TileWidth width{columns};
    // The instruction names each register of its sums.
    const int count = columns / 2;
    std::string numbers = "%0";
    std::string sums = "\"+f\"(sums[0])";
    for (int i = 1; i < count; ++i) {
      numbers += concat(", %", i);
      sums += concat(", \"+f\"(sums[", i, "])");
    }
    return concat("#define STEMK_SHAPE \"m64n", columns, "\"\n#define STEMK_SUMS ", sums,
                  "\n#define STEMK_OPERANDS \"{", numbers, "}, {%", count, ", %", count + 1, ", %",
                  count + 2, ", %", count + 3, "}, %", count + 4, ", %", count + 5,
                  "\"\nconstexpr int tile_columns = ", columns, ", parts = ", parts,
                  ", cell_count = ", width.cell_count(),
                  ", most_threads = ", width.most_warpgroups() * warpgroup_threads,
                  ", least_blocks = ", width.resident_warpgroups() / width.most_warpgroups(), ";",
                  program_preamble(), epilogue_source(), rounding_source(), split_source(),
                  implicit_gemm_source(), "constexpr Form form{Loads(",
                  static_cast<int>(form.loads), "), ", int{form.has_one_axis}, ", ",
                  int{form.stores_along_rows}, ", ", int{form.is_sliced}, ", ", form.strip, "};",
                  hopper_instructions(), hopper_source());
  }
};

}
