#include "peak.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <stemk/core/buffer.hpp>
#include <vector>

#define STEMK_FOR_EACH_ISA "peak.inc"
#include <stemk/kernels/simd/for_each_isa.inc>

namespace bench {
namespace {

/// The best rate of a few tries, where each thread's `work(thread)` returns its amount.
template <class Work>
double best_rate(int threads, Work work) {
  double best = 0;
  for (int attempt = 0; attempt < 6; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::future<double>> others;
    for (int thread = 1; thread < threads; ++thread)
      others.push_back(std::async(std::launch::async, work, thread));
    double amount = work(0);
    for (auto& other : others) amount += other.get();
    best = std::max(
        best,
        amount / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

auto multiply_add_loop([[maybe_unused]] std::string_view isa) {
  double (*loop)(stemk::Index) = nullptr;
#if STEMK_BUILDS(generic)
  if (isa == "generic") loop = stemk::cpu::generic::multiply_add_for;
#endif
#if STEMK_BUILDS(wasm)
  if (isa == "wasm") loop = stemk::cpu::wasm::multiply_add_for;
#endif
#if STEMK_BUILDS(neon)
  if (isa == "neon") loop = stemk::cpu::neon::multiply_add_for;
#endif
#if STEMK_BUILDS(avx2)
  if (isa == "avx2") loop = stemk::cpu::avx2::multiply_add_for;
#endif
#if STEMK_BUILDS(avx512)
  if (isa == "avx512") loop = stemk::cpu::avx512::multiply_add_for;
#endif
  return loop;
}

}

Peak measure_peak(std::string_view isa, int threads) {
  const stemk::Index half = (stemk::Index{64} << 20) / threads;
  stemk::detail::FloatBuffer memory{2 * half * threads};
  const auto copy = [&](int thread) {
    float* from = memory.data() + 2 * half * thread;
    std::memcpy(from + half, from, static_cast<std::size_t>(half) * sizeof(float));
    return 8.0 * static_cast<double>(half);
  };
  return {best_rate(threads, [&](int /*thread*/) { return multiply_add_loop(isa)(20'000'000); }),
          best_rate(threads, copy)};
}

}
