// The list of adapters. docs/providers.md has the other steps that a new one takes.
#pragma once

#include "stemk/backends/backend.hpp"
#include "stemk/kernels/platform/machine.hpp"

#if STEMK_WITH_CUDA
#include "stemk/backends/cuda.hpp"
#endif
#if STEMK_WITH_ONEDNN
#include "stemk/backends/onednn.hpp"
#endif
#if STEMK_WITH_XNNPACK
#include "stemk/backends/xnnpack.hpp"
#endif
#if STEMK_WITH_EIGEN
#include "stemk/backends/eigen.hpp"
#endif

namespace stemk::inline STEMK_ABI::detail {

class CudaBackend;
class OneDnnBackend;
class XnnpackBackend;
class EigenBackend;

template <EpKind Kind, class Adapter>
void offer(EpKind wanted, const cpu::Machine& machine, BackendFactory& factory) {
  if constexpr (is_built_in(Kind)) {
    if (wanted == Kind) factory = factory_of<Adapter>(machine);
  }
}

/// Null for `cpu`, which the context owns, and for a kind that is not built in.
inline BackendFactory built_in_backend(EpKind kind, const cpu::Machine& machine) {
  BackendFactory factory;
  offer<EpKind::Cuda, CudaBackend>(kind, machine, factory);
  offer<EpKind::OneDNN, OneDnnBackend>(kind, machine, factory);
  offer<EpKind::Xnnpack, XnnpackBackend>(kind, machine, factory);
  offer<EpKind::Eigen, EigenBackend>(kind, machine, factory);
  return factory;
}

inline int count_gpus() {
#if STEMK_WITH_CUDA
  return CudaBackend::count_gpus();
#else
  return 0;
#endif
}

}
