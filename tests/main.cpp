#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>
#include <stemk/stemk.hpp>

#include "support/providers.hpp"

namespace {

/// The tests run on whatever is here, so say what is not.
void list_what_is_skipped() {
  for (const char* isa : {"avx2", "avx512", "neon"}) {
    if (stemk::Context{test::isolated({.max_isa = isa})}.isa() != isa)
      std::cout << "skipped: the " << isa << " kernels, which this machine cannot run\n";
  }
  for (const stemk::EpKind kind : stemk::provider_order(stemk::Target::current())) {
    if (test::is_absent(kind))
      std::cout << "skipped: the " << label(kind) << " provider: " << test::why_unavailable(kind)
                << '\n';
  }
  if (test::variable("STEMK_TEST_ORT_LIBRARY").empty())
    std::cout << "skipped: ONNX Runtime's providers, which \"./run check-all ort\" tests\n";
}

}

int main(int argc, char** argv) {
  list_what_is_skipped();
  doctest::Context context{argc, argv};
  if (test::is_brief()) {
    std::cout << "skipped: most random cases, and the slow tests of accuracy\n";
    context.addFilter("source-file-exclude", "*numerics_test*");
    context.addFilter("test-case-exclude", "*contract*");
    context.addFilter("test-case-exclude", "a run that finds the threads busy*");
  }
  return context.run();
}
