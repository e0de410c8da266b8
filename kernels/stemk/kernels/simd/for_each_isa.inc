// Includes the file that STEMK_FOR_EACH_ISA names once for each instruction set that is built,
// inside that set's namespace and compiled for it. With STEMK_NEEDS_NARROW, only for those that
// have 16-bit floats and the interface of integers/.

#include "stemk/kernels/simd/target.hpp"

// NOLINTBEGIN(readability-duplicate-include)
#if STEMK_BUILDS(generic) && !defined(STEMK_NEEDS_NARROW)
#include "stemk/kernels/simd/generic.hpp"
namespace stemk::inline STEMK_ABI::cpu::generic {
#include STEMK_FOR_EACH_ISA
}
#endif

#if STEMK_BUILDS(avx2)
#include "stemk/kernels/simd/integers/avx2.hpp"
STEMK_TARGET_BEGIN(STEMK_AVX2_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx2 {
#include STEMK_FOR_EACH_ISA
}
STEMK_TARGET_END
#endif

#if STEMK_BUILDS(avx512)
#include "stemk/kernels/simd/integers/avx512.hpp"
STEMK_TARGET_BEGIN(STEMK_AVX512_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx512 {
#include STEMK_FOR_EACH_ISA
}
STEMK_TARGET_END
#endif

#if STEMK_BUILDS(neon) && (defined(STEMK_AARCH64) || !defined(STEMK_NEEDS_NARROW))
#include "stemk/kernels/simd/integers/neon.hpp"
namespace stemk::inline STEMK_ABI::cpu::neon {
#include STEMK_FOR_EACH_ISA
}
#endif

#if STEMK_BUILDS(wasm) && !defined(STEMK_NEEDS_NARROW)
#include "stemk/kernels/simd/wasm.hpp"
namespace stemk::inline STEMK_ABI::cpu::wasm {
#include STEMK_FOR_EACH_ISA
}
#endif
// NOLINTEND(readability-duplicate-include)

#undef STEMK_FOR_EACH_ISA
#undef STEMK_NEEDS_NARROW
