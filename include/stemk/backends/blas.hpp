// `cblas_sgemm`, from Accelerate on Apple's systems and from any CBLAS elsewhere. It is called on
// the caller's thread, and shares the work among threads of its own.
#pragma once

#include "stemk/backends/shared_library.hpp"
#include "stemk/backends/tile_products.hpp"

namespace stemk::inline STEMK_ABI::detail {

namespace blas {

/// It is opened, and not linked: OpenBLAS starts its threads as it loads, wanted or not.
inline SharedLibrary open_library(const std::string& file) {
  std::vector<std::string> names{
#if defined(__APPLE__)
      "/System/Library/Frameworks/Accelerate.framework/Accelerate"
#elif defined(_WIN32)
      "libopenblas.dll", "openblas.dll", "mkl_rt.2.dll", "libcblas.dll"
#else
      "libopenblas.so.0", "libmkl_rt.so.2", "libblis.so.4", "libcblas.so.3"
#endif
  };
  if (!file.empty()) names = {file};
  return {"BLAS", names, "; install OpenBLAS, or name a CBLAS in STEMK_BLAS_LIBRARY"};
}

class Products {
 public:
  Products(const SharedLibrary& library, int threads)
      : threads_(threads),
        sgemm_(library.find<decltype(sgemm_)>("cblas_sgemm")),
        get_threads_(library.find_optional<decltype(get_threads_)>("openblas_get_num_threads")),
        set_threads_(library.find_optional<decltype(set_threads_)>("openblas_set_num_threads")) {}

  static Index scratch_size(Index /*m*/, Index /*n*/, Index /*k*/) { return 0; }

  void multiply_add(Index m, Index n, Index k, Matrix<const float> a, Matrix<const float> b,
                    Matrix<float> c, float* /*scratch*/) const {
    multiply(m, n, k, a, b, 1, c);
  }

  /// `c = a * b + beta * c`
  void multiply(Index m, Index n, Index k, Matrix<const float> a, Matrix<const float> b, float beta,
                Matrix<float> c) const {
    if (!is_by_rows(c, n))
      return multiply(n, m, k, b.transposed(), a.transposed(), beta, c.transposed());
    // OpenBLAS has one count for the whole process, so it is lowered only for the call.
    const int usual = get_threads_ != nullptr && set_threads_ != nullptr ? get_threads_() : 0;
    if (usual > threads_) set_threads_(threads_);
    sgemm_(row_major, is_by_rows(a, k) ? as_is : transpose, is_by_rows(b, n) ? as_is : transpose,
           static_cast<int>(m), static_cast<int>(n), static_cast<int>(k), 1, a.data, pitch(a, m, k),
           b.data, pitch(b, k, n), beta, c.data, pitch(c, m, n));
    if (usual > threads_) set_threads_(usual);
  }

 private:
  // The standard fixes these numbers, so no header is needed.
  enum Flag : int { row_major = 101, as_is = 111, transpose = 112 };

  template <class T>
  static bool is_by_rows(Matrix<T> matrix, Index columns) {
    return matrix.column == 1 || columns == 1;
  }

  /// The leading dimension. A lone row's stride says nothing, but BLAS wants its length.
  template <class T>
  static int pitch(Matrix<T> matrix, Index rows, Index columns) {
    return static_cast<int>(!is_by_rows(matrix, columns) ? matrix.column
                            : rows == 1                  ? columns
                                                         : matrix.row);
  }

  int threads_;
  void (*sgemm_)(Flag, Flag, Flag, int, int, int, float, const float*, int, const float*, int,
                 float, float*, int);
  int (*get_threads_)();
  void (*set_threads_)(int);
};

}

class BlasBackend {
 public:
  /// An empty `file` means the system's usual library.
  BlasBackend(const BackendSetup& setup, const cpu::Machine& machine, const std::string& file)
      : library_(blas::open_library(file)), products_(library_, setup.threads), machine_(machine) {
    machine_.threads = 1;
  }

  /// CBLAS has no way to ask for a version, but OpenBLAS has.
  [[nodiscard]] BackendInfo info() const {
    const auto ask = [&](const char* symbol, const std::string& otherwise) {
      const auto function = library_.find_optional<char* (*)()>(symbol);
      return function != nullptr ? std::string{function()} : otherwise;
    };
    return {.version = ask("openblas_get_config", library_.file_name()),
            .own_threads = true,
            .isa = ask("openblas_get_corename", "unknown")};
  }

  static const char* declines(const GemmCall& call) { return exceeds_32_bits(call); }
  static const char* declines(const LayerProblem& problem) {
    const char* too_large = exceeds_32_bits(problem);
    return too_large != nullptr ? too_large : exceeds_tiling(problem);
  }

  void gemm(const GemmCall& call, ScratchPool& /*scratch*/, Workers& /*workers*/) const {
    for (Index item = 0; item < call.batches; ++item) {
      products_.multiply(call.m, call.n, call.k, call.matrix(call.a, item),
                         call.matrix(call.b, item), 0, call.matrix(call.c, item));
    }
  }

  [[nodiscard]] std::unique_ptr<LayerKernel> plan(const LayerProblem& problem,
                                                  const LayerWeights& constants) const {
    return plan_tile_products(products_, problem, constants, machine_);
  }

 private:
  SharedLibrary library_;
  blas::Products products_;
  cpu::Machine machine_;
};

}
