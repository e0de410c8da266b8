#pragma once

#include <cstdint>

#include "stemk/core/config.hpp"

#if defined(STEMK_X86_64)
#include <xmmintrin.h>
#elif defined(STEMK_AARCH64) && defined(_MSC_VER)
#include <intrin.h>
#endif

namespace stemk::inline STEMK_ABI::cpu {

/// For its lifetime, this thread flushes denormals, rounds to nearest and traps nothing.
/// Decaying audio is full of denormals, and some processors take a hundred cycles over each.
class FloatMode {
 public:
  FloatMode() : callers_(read()) {
    if (changes()) write(ours);
  }
  ~FloatMode() {
    if (changes()) write(callers_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  [[nodiscard]] bool changes() const { return (callers_ | flags) != (ours | flags); }

#if defined(STEMK_X86_64)
  static constexpr std::uint64_t flags = 0x3f;
  // The flags are raised already: raising one later makes the next access to the register slow.
  static constexpr std::uint64_t ours = 0x9fc0 | flags;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(STEMK_AARCH64)
  static constexpr std::uint64_t flags = 0;
  static constexpr std::uint64_t ours = 1U << 24;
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
#else
  static constexpr std::uint64_t flags = 0;
  static constexpr std::uint64_t ours = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t callers_;
};

}
