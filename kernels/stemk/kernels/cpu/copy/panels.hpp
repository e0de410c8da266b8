// Copies of matrices into the forms that the register tiles read.
#pragma once

#include "stemk/core/problem.hpp"
#include "stemk/kernels/cpu/copy/copy.hpp"

namespace stemk::inline STEMK_ABI::cpu {

template <class T>
void copy_matrix(const Isa& isa, Index rows, Index columns, Matrix<T> from, Matrix<float> to) {
  Loops{{rows, from.row, to.row}, {columns, from.column, to.column}}.copy(isa, from.data, to.data);
}

/// Packs `[depth][lanes]` as `[panel][depth][lane]`, with `panel` lanes in each.
inline void pack_panels(const Isa& isa, Matrix<const float> b, Index depth, Index lanes,
                        Index panel, float* packed) {
  // A few rows at a time, so that the source is read in order.
  const Index chunk = b.column == 1 ? 16 : depth;
  for (Index step = 0; step < depth; step += chunk) {
    const Index steps = std::min(chunk, depth - step);
    for (Index lane = 0; lane < lanes; lane += panel) {
      isa.copy(b.from(step, lane).data, packed + lane * depth + step * panel, {steps, b.row, panel},
               {std::min(panel, lanes - lane), b.column, 1});
    }
  }
}

}
