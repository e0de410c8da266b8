// The register tile that does the arithmetic of every product and convolution.

/// An `Index` in an inner loop, which takes one register on 32-bit targets too.
using Offset = std::ptrdiff_t;

#ifdef __wasm__
constexpr bool is_wasm = true;
#else
constexpr bool is_wasm = false;
#endif

// The usual register tile.
constexpr int panel_vectors = registers == 32 ? 4 : 2;
constexpr int panel_rows = registers == 32 || width >= 8 ? 6 : 4;

STEMK_INLINE Vec load(const float* p, bool partial, Mask mask) {
  return partial ? load(p, mask) : load(p);
}

STEMK_INLINE void store(float* p, Vec a, bool partial, Mask mask) {
  if (partial) {
    store(p, a, mask);
  } else {
    store(p, a);
  }
}

/// A masked load in an inner loop. An instruction set may have an overload of its own.
template <class AnyMask>
STEMK_INLINE Vec load_in_loop(const float* p, AnyMask mask) {
  return load(p, mask);
}

STEMK_INLINE Vec constant(double value) { return splat(static_cast<float>(value)); }

STEMK_INLINE float sum_of(Vec a) {
  float lanes[width];
  store(lanes, a);
  STEMK_UNROLL
  for (int i = 4; i < width; ++i) lanes[i % 4] += lanes[i];
  return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

/// The sums of neighbouring lanes, of `a` and then of `b`.
STEMK_INLINE Vec add_pairs(Vec a, Vec b) { return evens(a, b) + odds(a, b); }

struct Greater {
  STEMK_INLINE static Vec of(Vec a, Vec b) { return max(a, b); }
};

template <class Combine, int Lanes = width / 2>
STEMK_INLINE float across_lanes(Vec a) {
  Vec b = a;
  swap_lanes<Lanes>(a, b);
  if constexpr (Lanes > 1) return across_lanes<Combine, Lanes / 2>(Combine::of(a, b));
  float lanes[width];
  store(lanes, Combine::of(a, b));
  return lanes[0];
}

// Unlike a pointer, an address may lie outside the data.
STEMK_INLINE std::uintptr_t address_of(const float* p) {
  return reinterpret_cast<std::uintptr_t>(p);
}
STEMK_INLINE float* floats_at(std::uintptr_t address) { return reinterpret_cast<float*>(address); }

STEMK_INLINE const float* moved(const float* p, Index floats) {
  std::uintptr_t address = address_of(p) + 4 * static_cast<std::uintptr_t>(floats);
  STEMK_OPAQUE(address);
  return floats_at(address);
}

/// Prefetches what is due, and returns the most steps to take before the next time.
STEMK_INLINE Index prefetch_due(PrefetchQueue& queue) {
  if (queue.range == queue.end) return index_limit;
  Index due = queue.burst;
  do {
    PrefetchQueue::Range& range = *queue.range;
    const Index beyond = range.floats -= segment_floats;
    const float* segment = range.first + (beyond < 0 ? beyond : 0);
    STEMK_UNROLL
    for (Index line = 0; line < segment_floats; line += line_floats)
      STEMK_PREFETCH(segment, line, 2);
    range.first = segment + segment_floats;
    queue.range += beyond <= 0 ? 1 : 0;
  } while (--due > 0 && queue.range != queue.end);
  return queue.interval;
}

/// Prefetches at once all that falls due in so many steps.
STEMK_INLINE void prefetch_for(PrefetchQueue& queue, Index steps) {
  while (steps > 0) steps -= prefetch_due(queue);
}

#include "stemk/kernels/cpu/micro/by_lane.inc"
#include "stemk/kernels/cpu/micro/unrolled.inc"

template <Format Which>
struct FormatIs {
  static constexpr Format format = Which;
  static constexpr bool unrolls = false;
  static constexpr bool whole = false;  ///< No vector is partly filled.
};
using Fp32 = FormatIs<Format::Fp32>;
struct WholeFp32 : Fp32 {
  static constexpr bool whole = true;
};
using Fp32Pairs = FormatIs<Format::Fp32Pairs>;
using Fp32Vectors = FormatIs<Format::Fp32Vectors>;

/// A micro-kernel's arguments, and how far it has come. A tile has no registers to spare for these,
/// or for what the compiler would work out from them before the loops, so they are volatile.
struct KernelState {
  const KernelProduct* volatile product;
  const Rectangle* volatile area;
  const Operands* volatile operands;
  PrefetchQueue* volatile queue;
  volatile Index row;
  volatile Index lane;
  const float* volatile b;  ///< At this lane.
  const Tap* volatile tap;
  volatile Index steps_left;  ///< In this tap.
};

/// Points at the rows from `first` on. They lie `stride` apart, unless `table` lists them.
template <class T, int Rows>
STEMK_INLINE void find_rows(T* (&rows)[Rows], T* data, Index first, Index stride,
                            const Index* table) {
  if (table == nullptr) [[likely]] {
    rows[0] = data + first * stride;
    STEMK_UNROLL
    for (int r = 1; r < Rows; ++r) rows[r] = rows[r - 1] + stride;
  } else {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) rows[r] = data + table[first + r];
  }
}

/// `Rows` rows of `Vectors` vectors. Where lanes run out, the last vector moves back over the one
/// before it. A tile of one vector has a mask instead.
template <class Kind, int Rows, int Vectors>
struct RegisterTile {
  static constexpr Index group = floats_a_step(Kind::format, width);
  static constexpr bool folds = group > 1;
  static constexpr bool masked = Vectors == 1 && !Kind::whole;
  static constexpr bool wide = Vectors >= 2 * panel_vectors && !folds;
  static constexpr bool prefetches =
      !Kind::unrolls && group < width && Vectors >= (panel_vectors > 2 ? 3 : 2);
  static constexpr int parts = folds ? 1 : Vectors;                // Of a row of `c`.
  static constexpr int b_density = is_half(Kind::format) ? 2 : 1;  // Its values in one float.

  static constexpr Index lanes = Index{Vectors} * width / group;

  Vec sum[Rows][Vectors];
  Mask mask{};
  Index last;
  Index b_panel;  // A wide tile reads several panels, this far apart.

  [[nodiscard]] STEMK_INLINE Index lane(int v) const {
    return v < Vectors - 1 || masked || folds ? Index{v} * width : last;
  }
  [[nodiscard]] STEMK_INLINE Index in_b(int v) const {
    return wide ? v / panel_vectors * b_panel + Index{v} % panel_vectors * width / b_density
                : lane(v);
  }
  [[nodiscard]] STEMK_INLINE Vec load_lanes(const float* row, int v) const {
    return load(row + lane(v), masked || folds, mask);
  }

  /// Sums that an earlier block left may have gone from the cache, and a new output was never
  /// there.
  STEMK_INLINE static void expect(const Product& p, const Operands& x, Index row, Index lane) {
    for (const Index end = row + Rows; row != end; ++row) {
      const Index offset = x.c_rows != nullptr ? x.c_rows[row] : row * p.c_row;
      const float* first = moved(x.c, offset + lane + p.c_ahead + line_floats - 1);
      STEMK_OPAQUE(row);
      STEMK_UNROLL
      for (Index line = 0; line < lanes; line += line_floats) STEMK_PREFETCH(first, line, 3);
    }
  }

  STEMK_INLINE void start(const Operands& x, Index row, Index lane) {
    Vec bias[Vectors] = {};
    if (!folds && x.lane_bias != nullptr) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) bias[v] = load_lanes(x.lane_bias + lane, v);
    } else if (!folds && x.row_bias != nullptr) {
      STEMK_UNROLL
      for (int r = 0; r < Rows; ++r) {
        STEMK_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] = splat(x.row_bias[row + r]);
      }
      return;
    }
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = bias[v];
    }
  }

  STEMK_INLINE void take_step(const float* const (&a)[Rows], Offset in_a, const float* b) {
    Vec right[Vectors];
    STEMK_UNROLL
    for (int v = 0; v < Vectors; ++v)
      right[v] = masked && !folds ? load_in_loop(b, mask) : load(b + in_b(v));
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const float* from = a[r] + in_a;
      const Vec left = group == 1 ? splat(*from) : group == 2 ? splat_pair(from) : load(from);
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = fma(left, right[v], sum[r][v]);
    }
  }

  /// As `take_steps`, for whole vectors. Each address is a pointer plus a constant, since
  /// WebAssembly adds an index with an instruction of its own.
  STEMK_INLINE void take_whole_steps(const Product& p, const float* const (&a)[Rows], Offset& in_a,
                                     const float*& b, Index steps) {
    last = lanes - width;
    const float* rows[Rows];
    for (int r = 0; r < Rows; ++r) rows[r] = a[r] + in_a;
    in_a += static_cast<Offset>(steps * p.a_step);
    for (auto left = static_cast<Offset>(steps); left != 0; --left, b += p.b_step) {
      take_step(rows, 0, b);
      for (const float*& row : rows) row += p.a_step;
    }
  }

  /// Takes one or more steps, and moves `in_a`, `b` and the prefetching at `ahead` past them.
  STEMK_INLINE void take_steps(const KernelProduct* p, const float* const (&a)[Rows], Offset& in_a,
                               const float*& b, const float*& ahead, Index steps) {
    if constexpr (MultipliesByLane<Vec> && Kind::format == Format::Fp32 && Rows >= 4 &&
                  Vectors > 1 && Rows * Vectors >= registers / 2) {
      steps = take_steps_by_lane(*this, *p, a, in_a, b, steps);
      if (steps == 0) return;
    }
    if constexpr (is_wasm && Vectors > 1 && !wide) {
      if (last == lanes - width) return take_whole_steps(*p, a, in_a, b, steps);
    }
    auto left = static_cast<Offset>(steps);
    do {
      if constexpr (prefetches) {
        STEMK_UNROLL
        for (int v = 0; v < Vectors; v += line_floats / width)
          STEMK_PREFETCH(ahead, wide ? in_b(v) : Index{v} * width / b_density, 3);
        ahead = moved(ahead, p->ahead_step);
      }
      if constexpr (!is_half(Kind::format)) {
        take_step(a, in_a, b);
      } else if (p->format == Format::Fp16) {
        take_half_step<true>(*this, a, in_a, b);
      } else {
        take_half_step<false>(*this, a, in_a, b);
      }
      in_a += static_cast<Offset>(p->a_step);
      b += p->b_step;
      STEMK_OPAQUE(in_a);
      STEMK_OPAQUE(b);
      // The rows leave no registers for the strides, so each step reads them again.
      if constexpr (Rows > 6 && Vectors > 2) STEMK_OPAQUE(p);
    } while (--left != 0);
  }

  STEMK_INLINE void reduce(KernelState& at, const Tap* tap, const float* const (&a)[Rows]) {
    for (const KernelProduct* p = at.product; tap != p->taps_end;
         tap = at.tap + 1, p = at.product) {
      at.tap = tap;
      auto in_a = static_cast<Offset>(tap->a);
      const float* b = at.b + tap->b;
      Index steps = p->depth;
      const float* ahead = moved(b, p->b_ahead);
      if (prefetches && p->sweeps_c) [[unlikely]]
        ahead = moved(at.operands->c, at.row * p->c_row + at.lane * Rows + p->c_ahead);
      do {
        at.steps_left = 0;
        if (PrefetchQueue* queue = at.queue; queue != nullptr) [[unlikely]] {
          at.steps_left = steps;
          steps = prefetch_due(*queue);
          if (steps > at.steps_left) steps = at.steps_left;
          at.steps_left = at.steps_left - steps;
        }
        if constexpr (Kind::unrolls) {
          const KernelProduct& strides = *at.product;
          Kind::take_steps(sum, a, in_a, b, strides.b_step, strides.b_ahead, steps);
        } else {
          take_steps(at.product, a, in_a, b, ahead, steps);
        }
      } while ((steps = at.steps_left) != 0);
    }
  }

  /// Adds up each group of lanes.
  STEMK_INLINE void fold(const Operands& x, Index lane) {
    const Vec bias = x.lane_bias != nullptr ? load_lanes(x.lane_bias + lane, 0) : splat(0);
    if constexpr (group == 2) {
      STEMK_UNROLL
      for (Vec(&row)[Vectors] : sum) row[0] = add_pairs(row[0], row[Vectors - 1]) + bias;
    } else {
      // Sums share vectors as they shrink, until each has one lane.
      constexpr int count = Rows * Vectors;
      STEMK_UNROLL
      for (int joined = 1; joined < width; joined *= 2) {
        STEMK_UNROLL
        for (int i = 0; i < count; i += 2 * joined) {
          const int next = i + joined < count ? i + joined : i;
          Vec& first = sum[i / Vectors][i % Vectors];
          first = add_pairs(first, sum[next / Vectors][next % Vectors]);
        }
      }
      if constexpr (Rows == 1) {
        sum[0][0] = sum[0][0] + bias;
      } else {
        float totals[Rows + width];
        STEMK_UNROLL
        for (int r = 0; r < Rows; r += width) store(totals + r, sum[r][0]);
        STEMK_UNROLL
        for (int r = 0; r < Rows; ++r) sum[r][0] = splat(totals[r]) + bias;
      }
    }
  }

  STEMK_INLINE void scale(Vec factor) {
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] = sum[r][v] * factor;
    }
  }

  STEMK_INLINE void add(const Product& p, const Operands& x, Index row, Index lane) {
    const bool is_c = x.addend == x.c;
    const float* rows[Rows];
    find_rows(rows, x.addend + lane, row, is_c ? p.c_row : p.addend_row, is_c ? x.c_rows : nullptr);
    const Vec factor = splat(p.beta);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < parts; ++v) sum[r][v] = fma(factor, load_lanes(rows[r], v), sum[r][v]);
    }
  }

  STEMK_INLINE void begin(KernelState& at) {
    const KernelProduct& p = *at.product;
    const Operands& x = *at.operands;
    const Index row = at.row;
    if (p.fetch_c) [[unlikely]]
      expect(p, x, row, at.lane);
    start(x, row, at.lane);
    const float* a[Rows];
    find_rows(a, x.a, row, p.a_row, x.a_rows);
    if constexpr (is_integer(Kind::format)) {
      reduce_blocks(*this, at, a);
    } else {
      reduce(at, p.taps, a);
    }
  }

  STEMK_INLINE void finish(const KernelProduct& p, const Operands& x, Index row, Index first) {
    if constexpr (folds) {
      fold(x, first);
    } else if (p.scales) [[unlikely]] {
      scale(splat(p.alpha));
    }
    if (x.addend != nullptr) add(p, x, row, first);
    float* c[Rows];
    find_rows(c, x.c + first, row, p.c_row, x.c_rows);
    STEMK_UNROLL
    for (int r = 0; r < Rows; ++r) {
      STEMK_UNROLL
      for (int v = 0; v < parts; ++v) store(c[r] + lane(v), sum[r][v], masked || folds, mask);
    }
  }
};
