// Identifies an x86 processor from the answers of its CPUID instruction.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "stemk/kernels/platform/cache_survey.hpp"

namespace stemk::inline STEMK_ABI::cpu {

using CpuidResult = std::array<std::uint32_t, 4>;  // eax, ebx, ecx, edx

/// `vendor` is ebx of leaf 0, and `signature` is eax of leaf 1.
constexpr Core x86_core(std::uint32_t vendor, std::uint32_t signature, bool has_avx512) {
  constexpr std::uint32_t amd = 0x68747541;    // "Auth"
  constexpr std::uint32_t hygon = 0x6f677948;  // "Hygo"
  if (vendor != amd && vendor != hygon) return has_avx512 ? Core::IntelAvx512 : Core::IntelAvx2;
  const std::uint32_t family = (signature >> 8 & 15) + (signature >> 20 & 255);
  const std::uint32_t series = signature >> 16 & 15;  // The model's upper digit.
  if (family < 0x19) return Core::Zen3;
  if (family == 0x19) return series == 1 || series >= 6 ? Core::Zen4 : Core::Zen3;
  // Zen 5 for laptops has the 256-bit units of Zen 4.
  return family == 0x1a && (series == 2 || series == 6) ? Core::Zen4 : Core::Zen5;
}

/// The calling core's caches. Intel's leaf 4 and AMD's leaf 0x8000001d have one format.
template <class Cpuid>
Caches x86_caches(const Cpuid& cpuid, std::uint32_t leaf, const Caches& usual) {
  CacheSurvey survey;
  Index threads_per_core = 1;
  for (std::uint32_t index = 0; index < 8; ++index) {
    const auto [eax, ebx, ecx, edx] = cpuid(leaf, index);
    if ((eax & 31) == 0) break;
    if ((eax & 31) == 2) continue;  // Instructions.
    const Index level = eax >> 5 & 7;
    const Index set_bytes = Index{(ebx >> 22) + 1} * ((ebx >> 12 & 1023) + 1) * ((ebx & 4095) + 1);
    const Index bytes = detail::capped_product(set_bytes, Index{ecx} + 1);
    const Index threads = (eax >> 14 & 4095) + 1;
    if (level == 1) threads_per_core = threads;
    // The count includes unused thread numbers, so it may not take a share below the usual one.
    survey.add(level, bytes, std::min(threads / threads_per_core, bytes / 4 / usual.second));
  }
  return survey.smallest_or(usual);
}

/// `cpuid(leaf, subleaf)` gives the registers, and `saved_state()` the register sets that the
/// operating system saves.
template <class Cpuid, class SavedState>
Processor x86_processor(const Cpuid& cpuid, const SavedState& saved_state) {
  const CpuidResult basic = cpuid(0, 0);
  const std::uint32_t extended_leaves = cpuid(0x80000000, 0)[0];
  // CPUID answers for a leaf that it lacks with the data of another.
  const auto ask = [&](std::uint32_t leaf, std::uint32_t subleaf) {
    return leaf <= (leaf >> 31 != 0 ? extended_leaves : basic[0]) ? cpuid(leaf, subleaf)
                                                                  : CpuidResult{};
  };
  const CpuidResult identity = ask(1, 0);
  const CpuidResult features = ask(7, 0);
  Processor processor;
  constexpr std::uint32_t fma_xsave_avx_f16c = 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29;
  if ((identity[2] & fma_xsave_avx_f16c) == fma_xsave_avx_f16c) {
    const std::uint32_t state = saved_state();
    processor.has_avx2 = (features[1] >> 5 & 1) != 0 && (state & 0x06) == 0x06;
    constexpr std::uint32_t bmi2_avx512f_bw = 1U << 8 | 1U << 16 | 1U << 30;
    processor.has_avx512 = processor.has_avx2 &&
                           (features[1] & bmi2_avx512f_bw) == bmi2_avx512f_bw &&
                           (state & 0xe0) == 0xe0;
  }
  const bool amd_topology = extended_leaves >= 0x8000001d && (ask(0x80000001, 0)[2] >> 22 & 1) != 0;
  processor.has_dot_product = processor.has_avx512 && (features[2] >> 11 & 1) != 0;
  processor.has_avx_vnni = processor.has_avx2 && (ask(7, 1)[0] >> 4 & 1) != 0;
  // Zen 3 brought VAES, and Skylake CLFLUSHOPT.
  processor.has_two_integer_multipliers =
      (amd_topology ? features[2] >> 9 & 1 : features[1] >> 23 & 1) != 0;

  processor.core = microarchitecture(x86_core(basic[1], identity[0], processor.has_avx512));
  // CPUID describes only the core that runs it, which is no guide if the others differ.
  const bool hybrid = (features[3] >> 15 & 1) != 0 || (ask(0x80000026, 0)[0] >> 30 & 1) != 0;
  const Caches& usual = processor.core.caches;
  processor.caches = hybrid ? usual : x86_caches(ask, amd_topology ? 0x8000001d : 4, usual);
  // Nothing tells when only some of AMD's dies have a stacked cache, so count none.
  if (amd_topology) processor.caches.last = std::min(processor.caches.last, usual.last);

  if (extended_leaves >= 0x80000004) {
    const CpuidResult parts[] = {ask(0x80000002, 0), ask(0x80000003, 0), ask(0x80000004, 0)};
    char brand[sizeof parts + 1] = {};
    std::memcpy(brand, parts, sizeof parts);
    processor.name = brand + std::strspn(brand, " ");
    processor.name.erase(processor.name.find_last_not_of(' ') + 1);
  }
  return processor;
}

}
