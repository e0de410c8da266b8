// Shares a job's tasks out among workers.
#pragma once

#include <algorithm>
#include <atomic>

#include "stemk/core/kernel.hpp"
#include "stemk/kernels/platform/float_mode.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Worker 0's scratch. Each other worker that joins a job claims as much for itself.
struct Scratch {
  float* data = nullptr;
  Index size = 0;
};

template <class Hire>
STEMK_NOINLINE void share_among_several(Workers& workers, int threads, Index tasks, Scratch scratch,
                                        const Hire& hire) {
  struct alignas(64) Share {
    std::atomic<Index> taken{0};
  };
  constexpr int most_shares = 32;
  Share shares[most_shares];
  const int helpers = static_cast<int>(std::min<Index>(threads, tasks));
  const int count = std::min(helpers, most_shares);
  const auto start_of = [&](Index share) {
    return tasks / count * share + std::min(share, tasks % count);
  };
  const auto drain = [&](int worker) {
    ScratchPool::Lease lease;
    STEMK_TRY {
      if (worker > 0) lease = workers.claim_scratch(worker, scratch.size);
    }
    STEMK_CATCH(const std::bad_alloc&) {
      return;  // The others do this worker's share.
    }
    const FloatMode mode;
    auto work = hire(worker, worker > 0 ? lease.data() : scratch.data);
    for (int turn = 0; turn < count; ++turn) {
      const int share = (worker + turn) % count;
      std::atomic<Index>& taken = shares[share].taken;
      const Index first = start_of(share);
      const Index size = start_of(share + 1) - first;
      for (Index begin = taken.load(std::memory_order_relaxed); begin < size;) {
        const Index end =
            begin + detail::ceil_div(size - begin, 1 + detail::ceil_div(helpers, count));
        if (!taken.compare_exchange_weak(begin, end, std::memory_order_relaxed)) continue;
        work(first + begin, first + end);
        begin = taken.load(std::memory_order_relaxed);
      }
    }
  };
  workers.run(helpers, Job{&drain});
}

/// Each worker calls `hire(worker, its scratch)` once, and the result with `(begin, end)` for each
/// of its ranges, which together cover `[0, tasks)`. A worker begins with its own share, which an
/// earlier run or layer left in its cache, and then helps the others. The ranges shrink as a
/// share's end nears, so that all threads finish together.
template <class Hire>
STEMK_INLINE void share_among(Workers& workers, int threads, Index tasks, Scratch scratch,
                              const Hire& hire) {
  if (threads > 1 && tasks > 1) return share_among_several(workers, threads, tasks, scratch, hire);
  const FloatMode mode;
  hire(0, scratch.data)(Index{0}, tasks);
}

/// The same for `work(worker, begin, end)`, which needs no scratch.
template <class Work>
void share_out(Workers& workers, int threads, Index tasks, const Work& work) {
  share_among(workers, threads, tasks, {}, [&](int worker, float* /*scratch*/) {
    return [&work, worker](Index begin, Index end) { work(worker, begin, end); };
  });
}

}
