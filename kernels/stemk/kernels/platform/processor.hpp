// Asks the processor and the operating system what this machine is. The files that make sense of
// the answers have no side effects, and are tested on any machine.
#pragma once

#include <cstdint>
#include <string>

#include "stemk/kernels/platform/arm.hpp"
#include "stemk/kernels/platform/microarchitecture.hpp"

#ifdef STEMK_X86_64
#include "stemk/kernels/platform/x86.hpp"
#endif
#if defined(STEMK_X86_64) && defined(_MSC_VER)
#include <immintrin.h>
#include <intrin.h>
#elif defined(STEMK_X86_64)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#ifdef __linux__
#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "stemk/kernels/platform/sysfs.hpp"
#endif

namespace stemk::inline STEMK_ABI::cpu {

#ifdef STEMK_X86_64

inline CpuidResult cpuid(std::uint32_t leaf, std::uint32_t subleaf) {
  CpuidResult r{};
#ifdef _MSC_VER
  __cpuidex(reinterpret_cast<int*>(r.data()), static_cast<int>(leaf), static_cast<int>(subleaf));
#else
  __cpuid_count(leaf, subleaf, r[0], r[1], r[2], r[3]);
#endif
  return r;
}

/// The register sets that the operating system saves.
inline std::uint32_t saved_state() {
  std::uint32_t state = 0;
#ifdef _MSC_VER
  state = static_cast<std::uint32_t>(_xgetbv(0));
#else
  asm volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
#endif
#ifdef __APPLE__
  state |= 0xe0;  // macOS begins to save AVX-512 state at its first use.
#endif
  return state;
}

#endif

#ifdef __linux__

STEMK_COLD inline FileText read_cpu_file(const char* name) {
  char path[128];
  std::snprintf(path, sizeof path, "/sys/devices/system/cpu/%s", name);
  FileText text{};
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  if (read(file, text.data(), text.size() - 1) < 0) text = {};
  close(file);
  return text;
}

#endif

/// The same whichever core calls it.
STEMK_COLD inline Processor this_processor() {
#if defined(STEMK_X86_64)
  Processor processor = x86_processor(cpuid, saved_state);
#elif defined(__APPLE__)
  const auto ask = [](const char* key, auto& value) {
    std::size_t size = sizeof value;
    return sysctlbyname(key, &value, &size, nullptr, 0) == 0;
  };
  Processor processor{.has_dot_product = true, .core = microarchitecture(Core::Apple)};
  if (char brand[128] = {}; ask("machdep.cpu.brand_string", brand)) processor.name = brand;
  processor.caches = apple_caches([&](const std::string& key) {
    Index value = 0;  // Some have 32 bits, and fill its low half.
    return ask(key.c_str(), value) ? value : 0;
  });
#elif defined(STEMK_AARCH64)
  Processor processor{.core = microarchitecture(usual_arm_core)};
#elif defined(__wasm__)
  Processor processor{.core = microarchitecture(Core::WebAssembly)};
#else
  Processor processor;
#endif
#ifdef __linux__
  read_sysfs(read_cpu_file, processor);
#endif
#if defined(__linux__) && defined(STEMK_AARCH64)
  processor.has_dot_product = (getauxval(AT_HWCAP) >> 20 & 1) != 0;  // HWCAP_ASIMDDP
#endif
  return processor;
}

}
