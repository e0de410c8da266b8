// The usual register tiles of 64-bit Arm by themselves, for inner_loops.py to read as assembly.
#include <stemk/core/config.hpp>

#ifdef STEMK_AARCH64
#include <stemk/kernels/cpu/micro/isas.hpp>

void list_tiles(stemk::cpu::Isa& isa) {
  namespace neon = stemk::cpu::neon;
  neon::add_tiles<neon::Fp32, neon::panel_vectors, 6, 6>(isa.kernels);
  neon::add_integers<neon::Int8Dot>(isa);
}
#endif
