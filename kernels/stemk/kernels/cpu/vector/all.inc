// Everything that is compiled once an ISA. isas.hpp includes it in each ISA's namespace.

// clang-format off
#include "stemk/kernels/cpu/vector/tile.inc"
#include "stemk/kernels/cpu/vector/copy.inc"
#include "stemk/kernels/cpu/vector/lanewise.inc"
#include "stemk/kernels/cpu/vector/dot.inc"
#include "stemk/kernels/cpu/vector/winograd.inc"
#include "stemk/kernels/cpu/vector/pair.inc"
#include "stemk/kernels/cpu/vector/paired.inc"
#include "stemk/kernels/cpu/vector/activation.inc"
#include "stemk/kernels/cpu/vector/softmax.inc"
// clang-format on

constexpr Isa table(const char* name) {
  return {name,
          width,
          panel,
          paired_rows,
          paired_panel,
          multiply,
          multiply_balanced,
          balance_row,
          balance_panel,
          multiply_lanewise,
          dot,
          copy,
          transform<false>,
          transform<true>,
          activate,
          add,
          scale,
          peak_of,
          weigh,
          {}};
}
