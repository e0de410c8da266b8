// Narrow operands, for each ISA that has instructions for them.

// clang-format off
#include "stemk/kernels/cpu/micro/quantise.inc"
#include "stemk/kernels/cpu/micro/integer_tile.inc"
#include "stemk/kernels/cpu/micro/half_tile.inc"
// clang-format on
