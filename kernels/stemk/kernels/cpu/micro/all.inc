// Everything that is compiled once an ISA. isas.hpp includes it in each ISA's namespace.

// clang-format off
#include "stemk/kernels/cpu/micro/tile.inc"
#include "stemk/kernels/cpu/micro/micro_kernels.inc"
#include "stemk/kernels/cpu/micro/copy.inc"
#include "stemk/kernels/cpu/micro/lanewise.inc"
#include "stemk/kernels/cpu/micro/lanewise_line.inc"
#include "stemk/kernels/cpu/micro/lanewise_box.inc"
#include "stemk/kernels/cpu/micro/lanewise_square.inc"
#include "stemk/kernels/cpu/micro/dot.inc"
#include "stemk/kernels/cpu/micro/winograd.inc"
#include "stemk/kernels/cpu/micro/fourier.inc"
#include "stemk/kernels/cpu/micro/transform.inc"
#include "stemk/kernels/cpu/micro/long_fft.inc"
#include "stemk/kernels/cpu/micro/vec2.inc"
#include "stemk/kernels/cpu/micro/activation.inc"
#include "stemk/kernels/cpu/micro/softmax.inc"
#include "stemk/kernels/cpu/micro/normalise.inc"
#include "stemk/kernels/cpu/micro/recurrent.inc"
#include "stemk/kernels/cpu/micro/thin.inc"
// clang-format on

inline Isa table(const char* name, std::size_t index) {
  return {.name = name,
          .index = index,
          .width = width,
          .width_bits = std::countr_zero(unsigned{width}),
          .panel = Index{panel_vectors} * width,
          .rows = panel_rows,
          .kernels = micro_kernels(),
          .multiply_lanewise = multiply_lanewise,
          .largest_side = largest_side,
          .copy = copy,
          .transform_input = transform_input,
          .transform_output = transform_output,
          .to_spectrum = to_spectrum,
          .from_spectra = from_spectra,
          .add = map<Adder>,
          .multiply = map<Multiplier>,
          .multiply_add = map<MultiplyAdder>,
          .activation = activation_kernel};
}
