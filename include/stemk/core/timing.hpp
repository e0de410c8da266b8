#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The best of a few timings. It gives up early on a run that is far behind `to_beat`, unless that
/// is 0.
inline double least_seconds(const std::function<void()>& run, double to_beat) {
  run();
  double least = 1e9;
  double spent = 0;
  for (int round = 0; round < 3 || (round < 200 && spent < 5e-3); ++round) {
    const auto start = std::chrono::steady_clock::now();
    run();
    const double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    least = std::min(least, seconds);
    spent += seconds;
    if (to_beat > 0 && least > 3 * to_beat && spent > 5e-3) break;
  }
  return least;
}

}
