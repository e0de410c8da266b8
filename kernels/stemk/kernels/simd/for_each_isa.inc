// Includes the file that STEMK_FOR_EACH_ISA names once for each instruction set of the target,
// inside that set's namespace and compiled for it.

#include "stemk/kernels/simd/generic.hpp"

#if defined(STEMK_X86_64)
#include "stemk/kernels/simd/avx2.hpp"
#include "stemk/kernels/simd/avx512.hpp"
#elif defined(STEMK_AARCH64)
#include "stemk/kernels/simd/neon.hpp"
#endif

// NOLINTBEGIN(readability-duplicate-include)
namespace stemk::inline STEMK_ABI::cpu::generic {
#include STEMK_FOR_EACH_ISA
}

#if defined(STEMK_X86_64)
STEMK_TARGET_BEGIN(STEMK_AVX2_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx2 {
#include STEMK_FOR_EACH_ISA
}
STEMK_TARGET_END

STEMK_TARGET_BEGIN(STEMK_AVX512_FEATURES)
namespace stemk::inline STEMK_ABI::cpu::avx512 {
#include STEMK_FOR_EACH_ISA
}
STEMK_TARGET_END
#elif defined(STEMK_AARCH64)
namespace stemk::inline STEMK_ABI::cpu::neon {
#include STEMK_FOR_EACH_ISA
}
#endif
// NOLINTEND(readability-duplicate-include)

#undef STEMK_FOR_EACH_ISA
