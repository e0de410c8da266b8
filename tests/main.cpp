#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <iostream>
#include <stemk/stemk.hpp>

#include "support/providers.hpp"

namespace {

/// The tests run on whatever is here, so say what is not.
void list_what_is_skipped() {
  const std::vector<std::string> runnable = test::runnable_isas();
  for (const char* isa : {"generic", "avx2", "avx512", "neon", "wasm"}) {
    if (std::ranges::count(runnable, isa) == 0)
      std::cout << "skipped: the " << isa << " kernels, which are not built or cannot run here\n";
  }
  for (const stemk::EpKind kind : stemk::provider_order(stemk::Target::current())) {
    if (test::is_absent(kind))
      std::cout << "skipped: the " << label(kind) << " provider: " << test::why_unavailable(kind)
                << '\n';
  }
  if (test::variable("STEMK_TEST_ORT_LIBRARY").empty())
    std::cout << "skipped: ONNX Runtime's providers, which \"./run check-all ort\" tests\n";
}

void leave_out_what_the_target_lacks([[maybe_unused]] doctest::Context& context) {
  if constexpr (sizeof(void*) < 8) {
    std::cout << "skipped: the tests that have sizes beyond 32 bits\n";
    context.addFilter("test-case-exclude",
                      "bad shapes and views*,bad products*,bad attention*,bad plans*,"
                      "an absurd shape*,a layer is too large for a library*,extreme strides*,"
                      "*scratch*does not grow with*,long interleaved slices*");
  }
#ifdef __wasm__
  std::cout << "skipped: the tests of the floating-point mode, which WebAssembly lacks\n";
  context.addFilter("test-case-exclude", "*floating-point mode*");
#endif
#if defined(__wasm__) && !defined(__wasm_atomics__)
  std::cout << "skipped: the tests that start threads\n";
  context.addFilter("source-file-exclude", "*thread_test*");
  context.addFilter("test-case-exclude",
                    "*threads*,copies of a network run at once*,each task is done once*");
#endif
}

}

int main(int argc, char** argv) {
  list_what_is_skipped();
  doctest::Context context{argc, argv};
  leave_out_what_the_target_lacks(context);
  if (test::is_brief()) {
    std::cout << "skipped: most random cases, and the slow tests of accuracy\n";
    context.addFilter("source-file-exclude", "*numerics_test*");
  }
  return context.run();
}
