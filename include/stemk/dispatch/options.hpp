#pragma once

#include <functional>
#include <optional>
#include <string>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI {

/// Calls `task(i)` once for each `i` below `count`, on any threads, and returns when all are done.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

struct Options {
  int threads = 0;  ///< 0 means the cores that affinity and the cgroup quota allow.
  ParallelFor parallel_for{};  ///< The caller's threads, in place of stemk's.
  std::string max_isa{};  ///< Caps the cpu kernels: `generic`, `avx2`, `avx512` or `neon`.
};

}
