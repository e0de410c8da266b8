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
#if STEMK_WITH_BLAS
#include "stemk/backends/blas.hpp"
#endif
#if STEMK_WITH_ORT
#include "stemk/backends/ort.hpp"
#endif

namespace stemk::inline STEMK_ABI::detail {

class CudaBackend;
class OneDnnBackend;
class XnnpackBackend;
class EigenBackend;
class BlasBackend;
class OrtBackend;

/// Null unless the kind is built in.
template <EpKind Kind, class Adapter, class... Arguments>
BackendFactory offer([[maybe_unused]] const Arguments&... arguments) {
  if constexpr (is_built_in(Kind)) return factory_of<Adapter>(arguments...);
  return nullptr;
}

/// One of ONNX Runtime's execution providers, which are all built in if CoreML is.
inline BackendFactory ort_backend(const cpu::Machine& machine, const LibraryFiles& files,
                                  const std::string& request) {
  return offer<EpKind::CoreML, OrtBackend>(machine, files.ort, request);
}

/// Null for `cpu`, which the context owns, and for a kind that is not built in.
inline BackendFactory built_in_backend(EpKind kind, const cpu::Machine& machine,
                                       const LibraryFiles& files) {
  switch (kind) {
    case EpKind::Cuda: return offer<EpKind::Cuda, CudaBackend>(machine);
    case EpKind::CoreML: return ort_backend(machine, files, "coreml");
    case EpKind::DirectML: return ort_backend(machine, files, "dml");
    case EpKind::OneDNN: return offer<EpKind::OneDNN, OneDnnBackend>(machine);
    case EpKind::Xnnpack: return offer<EpKind::Xnnpack, XnnpackBackend>(machine);
    case EpKind::Eigen: return offer<EpKind::Eigen, EigenBackend>(machine);
    case EpKind::Blas: return offer<EpKind::Blas, BlasBackend>(machine, files.blas);
    default: return nullptr;
  }
}

inline int count_gpus() {
#if STEMK_WITH_CUDA
  return CudaBackend::count_gpus();
#else
  return 0;
#endif
}

}
