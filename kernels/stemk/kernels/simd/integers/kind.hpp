// What the portable code must know of an instruction set's integer dot product.
#pragma once

#include "stemk/kernels/simd/target.hpp"

namespace stemk::inline STEMK_ABI::cpu {

struct IntegerKind {
  /// How the steps of a reduction are taken.
  enum Steps {
    Single,
    ByLane,     ///< Four at a time, by `multiply_add_lane`.
    ShortSums,  ///< Two at a time, whose products are first added in 16 bits.
    /// Two at a time, by Winograd's inner product. It trades a multiplication for two additions:
    ///
    ///     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
    ///
    /// The last two terms are known from one operand each.
    Winograd,
  };

  int values = 0;  ///< In a word: 2 or 4.
  // The register tile.
  int rows = 6;
  int vectors = 2;
  Steps steps = Single;
  int round = 2;  ///< With 3, a single step follows each two, which keeps both kinds of unit busy.
  bool unsigned_left = true;  ///< Whether the left operand's bytes are.
  // The vector instructions for one step of one sum: those that multiply, and all.
  double multiplies = 1;
  double operations = 1;
};

}

// As assembly, so that no other kernel needs a second compilation for processors with VNNI.
#if defined(__GNUC__) || defined(__clang__)
#define STEMK_VNNI(mnemonic, registers, intrinsic, sum, a, b) \
  asm(mnemonic " {%2, %1, %0|%0, %1, %2}" : "+" registers(sum) : registers(a), registers(b))
#else
#define STEMK_VNNI(mnemonic, registers, intrinsic, sum, a, b) sum = intrinsic(sum, a, b)
#endif
