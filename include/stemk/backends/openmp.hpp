// OpenMP's threads, which oneDNN shares with the caller.
#pragma once

#include <omp.h>

#include <cctype>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include "stemk/backends/thread_limit.hpp"
#include "stemk/core/system.hpp"
#include "stemk/kernels/platform/float_mode.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The bytes of stack that OpenMP gives a thread, or 0 for the system's default.
inline std::size_t openmp_stack_size() {
  const std::optional<std::string> text = environment_variable("OMP_STACKSIZE");
  if (!text) return 0;
  char* unit = nullptr;
  const std::size_t count = std::strtoul(text->c_str(), &unit, 10);
  while (*unit == ' ') ++unit;
  const std::size_t power = std::string_view("BKMG").find(
      static_cast<char>(std::toupper(static_cast<unsigned char>(*unit))));
  return count << 10 * (power == std::string_view::npos ? 1 : power);
}

/// Whether OpenMP can give this thread a team of `threads`.
inline bool can_start_team(int threads) {
  // Each thread that calls OpenMP gets a team of its own and keeps it, so each is asked once.
  thread_local int largest = 1;
  if (threads > largest && threads <= omp_get_thread_limit() &&
      can_start_pool(threads, openmp_stack_size()))
    largest = threads;
  return threads <= largest;
}

/// Sets this thread's OpenMP thread count, and later restores the caller's.
class OpenMpThreads {
 public:
  explicit OpenMpThreads(int threads) { omp_set_num_threads(threads); }
  ~OpenMpThreads() { omp_set_num_threads(callers_); }
  OpenMpThreads(const OpenMpThreads&) = delete;
  OpenMpThreads& operator=(const OpenMpThreads&) = delete;

 private:
  int callers_ = omp_get_max_threads();
};

/// A `FloatMode` on each thread of OpenMP's team, which the caller's own loops may use later.
class TeamFloatMode {
 public:
  explicit TeamFloatMode(int threads)
      : modes_(threads > 1 ? static_cast<std::size_t>(threads) : 0) {
    set(true);
  }
  ~TeamFloatMode() { set(false); }
  TeamFloatMode(const TeamFloatMode&) = delete;
  TeamFloatMode& operator=(const TeamFloatMode&) = delete;

 private:
  void set([[maybe_unused]] bool on) {
    if (modes_.empty()) return;
#ifdef _OPENMP
    // Threads that start here inherit this one's mode, and would keep the kernels' for ever.
    const cpu::FloatMode inherited{cpu::FloatMode::standard()};
#pragma omp parallel num_threads(static_cast<int>(modes_.size()))
    if (omp_get_thread_num() > 0) {
      std::optional<cpu::FloatMode>& mode = modes_[static_cast<std::size_t>(omp_get_thread_num())];
      on ? static_cast<void>(mode.emplace()) : mode.reset();
    }
#endif
  }

  cpu::FloatMode own_;
  std::vector<std::optional<cpu::FloatMode>> modes_;
};

}
