// What the algorithms size their work by.
#pragma once

#include <algorithm>

#include "stemk/kernels/cpu/micro/isa.hpp"
#include "stemk/kernels/platform/processor.hpp"
#include "stemk/kernels/platform/share.hpp"

namespace stemk::inline STEMK_ABI::cpu {

struct Machine {
  Isa isa;
  Caches caches;
  int threads = 1;
  Microarchitecture core{};

  /// How many of the core's own vectors one of the kernels' counts as.
  [[nodiscard]] double turns() const {
    return isa.width > core.native_width
               ? static_cast<double>(isa.width) / static_cast<double>(core.native_width)
               : 1;
  }

  /// At the peak rate.
  [[nodiscard]] double cycles_for(double multiply_adds) const {
    return multiply_adds * turns() / (core.fma_rate * static_cast<double>(isa.width));
  }

  /// For one step of one sum, in a vector of the core's own width.
  [[nodiscard]] double step_cycles(Format format) const {
    if (!is_integer(format)) return 1 / core.fma_rate;
    const IntegerKind& kind = isa.quantiser(format).kind;
    return core.integers.crowding *
           std::max(kind.multiplies / core.fma_rate, kind.operations / core.integer_rate);
  }

  /// To quantise one row of this length.
  [[nodiscard]] double quantising_cycles(Format format, Index length) const {
    const Blocks blocks{isa.quantiser(format), length};
    return static_cast<double>(blocks.count()) * core.integers.block +
           static_cast<double>(ceil_div(length, isa.width)) * turns() * core.integers.vector;
  }

  [[nodiscard]] double cycles_of(const Work& work) const {
    double cycles = 0;
    for (std::size_t unit = 0; unit < unit_count; ++unit) cycles += work[unit] * core.costs[unit];
    return cycles;
  }

  /// How many threads have enough to do in a job of this length to repay handing it over.
  [[nodiscard]] int threads_for(double cycles) const {
    const double least_share = core.least_share;
    if (cycles < 2 * least_share) return 1;
    return cycles >= least_share * threads ? threads : static_cast<int>(cycles / least_share);
  }
};

constexpr double real(Index value) { return static_cast<double>(value); }

/// A stride of at least `floats`, in whole cache lines, whose rows spread over the cache's sets.
constexpr Index spread_pitch(Index floats) {
  const Index lines = ceil_div(floats, line_floats);
  return (lines % 4 == 0 ? lines + 1 : lines) * line_floats;
}

}
