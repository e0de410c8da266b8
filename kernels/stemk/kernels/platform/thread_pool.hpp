#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "stemk/core/kernel.hpp"
#include "stemk/core/process.hpp"
#include "stemk/kernels/platform/float_mode.hpp"

#ifdef STEMK_X86_64
#include <emmintrin.h>
#elif defined(STEMK_AARCH64) && !defined(__GNUC__)
#include <intrin.h>
#endif

namespace stemk::inline STEMK_ABI::detail {

/// One turn of a spin loop. Now and then it lets the thread that is awaited have this core.
inline void spin_pause(unsigned spins) {
  if (spins % 256 == 255) std::this_thread::yield();
#if defined(STEMK_X86_64)
  _mm_pause();
#elif defined(STEMK_AARCH64) && defined(__GNUC__)
  __asm__ __volatile__("isb");  // Arm's `yield` does not pause a core that has no SMT.
#elif defined(STEMK_AARCH64)
  __isb(_ARM64_BARRIER_SY);
#endif
}

/// Threads that start when first needed, spin briefly after a job that wanted them, and then sleep
/// until another does. One thread at a time may call `run`.
class Crew {
 public:
  /// `size` counts the caller.
  explicit Crew(int size) : helpers_(new Helper[to_size(size - 1)]) {}

  ~Crew() {
    announce(dismissal);
    for (int i = 0; i < started_; ++i) helpers_[to_size(i)].thread.join();
  }

  /// The caller is worker 0, and never waits for a thread that has not begun. Each thread keeps its
  /// index, so that it finds its own part of the data in its cache.
  void run(int count, Job job) {
    if (started_ < count - 1) start(count - 1);
    job_ = &job;
    finished_.store(0, std::memory_order_relaxed);
    const auto workers = static_cast<std::uint16_t>(count);
    announce(workers);
    job(0);
    const int begun = call_.exchange({round_, workers, closed}).begun;
    for (unsigned spins = 0; finished_.load(std::memory_order_acquire) != begun; ++spins)
      spin_pause(spins);
  }

  /// Whether this is a forked child, which has the crew's memory but not its threads. It costs a
  /// system call, so `run` asks only before it wakes or starts a thread.
  [[nodiscard]] bool forked() const { return process_id() != process_; }
  [[nodiscard]] bool is_asleep(int worker) const { return helpers_[to_size(worker - 1)].asleep; }

 private:
  /// The latest job. It is one atomic word, so that a thread joins only a job that is still open.
  struct alignas(8) Call {
    std::uint32_t round;
    std::uint16_t workers;  // Those with a lower index are wanted.
    std::uint16_t begun;    // The helpers that have joined, or `closed`.
  };
  static constexpr std::uint16_t dismissal = 0xffff;  // As `workers`, it ends every thread.
  static constexpr std::uint16_t closed = 0xffff;

  struct Helper {
    std::thread thread;
    std::mutex mutex;
    std::condition_variable wake;
    std::atomic<bool> asleep{false};
  };

  STEMK_COLD void start(int count) {
    if (forked()) return;
    STEMK_TRY {
      for (; started_ < count; ++started_)
        helpers_[to_size(started_)].thread =
            std::thread{[this, index = started_ + 1, seen = round_] { serve(index, seen); }};
    }
    STEMK_CATCH(const std::exception&) {
      // The system has no more threads to give, so those that exist do all the work.
    }
  }

  void announce(std::uint16_t workers) {
    call_.store({++round_, workers, 0});
    bool may_wake = false;
    for (int i = 0; i < std::min(workers - 1, started_); ++i) {
      Helper& helper = helpers_[to_size(i)];
      if (!helper.asleep) continue;
      may_wake = may_wake || !forked();
      if (!may_wake) return;
      if (const std::lock_guard lock{helper.mutex}; !helper.asleep.exchange(false)) continue;
      helper.wake.notify_one();
    }
  }

  void serve(int index, std::uint32_t seen) {
    for (Call call = await_call(index, seen); call.workers != dismissal;
         call = await_call(index, seen)) {
      const Call joined{call.round, call.workers, static_cast<std::uint16_t>(call.begun + 1)};
      const bool is_open = call.begun != closed;
      if (is_open && !call_.compare_exchange_strong(call, joined)) continue;
      seen = call.round;
      if (!is_open) continue;
      (*job_)(index);
      finished_.fetch_add(1, std::memory_order_release);
    }
  }

  /// Returns the next call after round `seen` that wants this worker.
  Call await_call(int index, std::uint32_t seen) {
    const auto is_wanted = [&](Call call) { return call.round != seen && index < call.workers; };
    Helper& self = helpers_[to_size(index - 1)];
    for (;;) {
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      for (unsigned spins = 0; spins % 64 != 63 || std::chrono::steady_clock::now() < deadline;
           ++spins) {
        if (const Call call = call_.load(); is_wanted(call)) return call;
        spin_pause(spins);
      }
      // `announce` stores the call and then reads the flag, and this does the reverse, so one of
      // them sees the other.
      std::unique_lock lock{self.mutex};
      self.asleep = true;
      if (is_wanted(call_.load())) self.asleep = false;
      while (self.asleep) self.wake.wait(lock);
    }
  }

  std::unique_ptr<Helper[]> helpers_;  // Workers 1 and up.
  Index process_ = process_id();
  int started_ = 0;
  std::uint32_t round_ = 0;
  const Job* job_ = nullptr;
  std::atomic<Call> call_{Call{0, 1, closed}};
  std::atomic<int> finished_{0};
};

/// The context's workers: its own crew, or the caller's parallel-for.
class ThreadPool final : public Workers {
 public:
  using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

  ThreadPool(int size, ParallelFor parallel_for)
      : size_(size), parallel_for_(std::move(parallel_for)) {}

  ~ThreadPool() override {
    // A child cannot join threads that it does not have.
    if (forked()) static_cast<void>(crew_.release());
  }

  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] bool forked() const { return crew_->forked(); }
  [[nodiscard]] bool borrowed() const { return static_cast<bool>(parallel_for_); }

  void run(int count, Job job) override {
    count = std::min(count, size_);
    if (count <= 1 || (borrowed() && forked())) return job(0);
    // A thread begins in the floating-point mode of whatever call started it, so each job brings
    // its own caller's.
    const auto in_callers_mode = [job, callers = cpu::FloatMode::current()](int worker) {
      const cpu::FloatMode mode{callers};
      job(worker);
    };
    if (borrowed()) return parallel_for_(count, Job{&in_callers_mode});
    // A nested or concurrent job finds the crew busy, and runs where it is.
    if (busy_.exchange(true, std::memory_order_acquire)) return job(0);
    crew_->run(count, Job{&in_callers_mode});
    busy_.store(false, std::memory_order_release);
  }

 private:
  int size_;
  ParallelFor parallel_for_;
  std::atomic<bool> busy_{false};
  std::unique_ptr<Crew> crew_ = std::make_unique<Crew>(std::max(size_, 1));
};

/// Runs the caller's tasks. After one throws, no more begin, and this throws what it did.
inline void for_each_task(Workers& workers, Index count, const std::function<void(Index)>& task) {
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto drain = [&](int /*worker*/) {
    STEMK_TRY {
      for (Index i = next++; i < count && !failed; i = next++) task(i);
    }
    STEMK_CATCH(...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  workers.run(static_cast<int>(std::clamp<Index>(count, 1, workers.size())), Job{&drain});
  if (failure) std::rethrow_exception(failure);
}

}
