#pragma once

#include <cstdint>

#include "stemk/core/config.hpp"

#if defined(STEMK_X86_64)
#include <xmmintrin.h>
#elif defined(STEMK_AARCH64) && defined(_MSC_VER)
#include <intrin.h>
#endif

namespace stemk::inline STEMK_ABI::cpu {

/// Sets this thread's floating-point mode for its lifetime.
class FloatMode {
 public:
  /// The kernels' mode flushes denormals, rounds to nearest and traps nothing. Decaying audio is
  /// full of denormals, and some processors take a hundred cycles over each.
  FloatMode() : FloatMode(ours) {}
  /// `mode` is what `current` gave, on any thread.
  explicit FloatMode(std::uint64_t mode)
      : callers_(read()), changes_((callers_ | flags) != (mode | flags)) {
    if (changes_) write(mode);
  }
  ~FloatMode() {
    if (changes_) write(callers_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  static std::uint64_t current() { return read(); }
  /// The mode that a program begins in.
  static std::uint64_t standard() { return initial; }

 private:
#if defined(STEMK_X86_64)
  static constexpr std::uint64_t flags = 0x3f;
  // The flags are raised already: raising one later makes the next access to the register slow.
  static constexpr std::uint64_t ours = 0x9fc0 | flags;
  static constexpr std::uint64_t initial = 0x1f80;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(STEMK_AARCH64)
  static constexpr std::uint64_t flags = 0;
  static constexpr std::uint64_t ours = 1U << 24;
  static constexpr std::uint64_t initial = 0;
#ifdef _MSC_VER
  static std::uint64_t read() { return static_cast<std::uint64_t>(_ReadStatusReg(ARM64_FPCR)); }
  static void write(std::uint64_t mode) { _WriteStatusReg(ARM64_FPCR, static_cast<__int64>(mode)); }
#else
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif
#elif defined(__arm__) && defined(__ARM_FP)
  static constexpr std::uint64_t flags = 0xf800009f;  // With those of comparisons.
  static constexpr std::uint64_t ours = 1U << 24;
  static constexpr std::uint64_t initial = 0;
  static std::uint64_t read() {
    std::uint32_t mode = 0;
    asm volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) {
    asm volatile("vmsr fpscr, %0" : : "r"(static_cast<std::uint32_t>(mode)) : "memory");
  }
#else
  static constexpr std::uint64_t flags = 0;
  static constexpr std::uint64_t ours = 0;
  static constexpr std::uint64_t initial = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t callers_;
  bool changes_;
};

}
