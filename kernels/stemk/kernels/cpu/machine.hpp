// What the algorithms size their work by, and how they share it out.
#pragma once

#include <algorithm>
#include <atomic>

#include "stemk/core/kernel.hpp"
#include "stemk/kernels/cpu/float_mode.hpp"
#include "stemk/kernels/cpu/isa.hpp"
#include "stemk/kernels/cpu/processor.hpp"

namespace stemk::inline STEMK_ABI::cpu {

struct Machine {
  Isa isa;
  Caches caches;
  int threads = 1;
  bool has_spare_adders = false;

  /// Estimates count cycles of a core with two vector multiply-adds a cycle.
  [[nodiscard]] double cycles_for(double multiply_adds) const {
    return multiply_adds / static_cast<double>(2 * isa.width);
  }

  /// How many threads have enough to do in a job of this length to repay handing it over.
  [[nodiscard]] int threads_for(double cycles) const {
    constexpr double least_share = 10000;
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

/// Calls `work(worker, begin, end)` on ranges that cover `[0, tasks)`. The ranges shrink as the
/// end nears, so that neighbouring tasks mostly share a core and all threads finish together.
template <class Work>
void share_out(Workers& workers, int threads, Index tasks, const Work& work) {
  if (threads <= 1 || tasks <= 1) {
    const FloatMode mode;
    return work(0, Index{0}, tasks);
  }
  std::atomic<Index> next{0};
  const auto drain = [&](int worker) {
    const FloatMode mode;
    for (Index begin = next.load(std::memory_order_relaxed); begin < tasks;) {
      const Index end = begin + ceil_div(tasks - begin, Index{2} * threads);
      if (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) continue;
      work(worker, begin, end);
      begin = next.load(std::memory_order_relaxed);
    }
  };
  workers.run(static_cast<int>(std::min<Index>(threads, tasks)), Job{&drain});
}

}
