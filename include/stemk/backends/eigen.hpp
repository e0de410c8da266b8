// Eigen 3.4 and 5, on the context's threads and with the instruction set of the including file.
#pragma once

#include <numeric>

#include "stemk/backends/eigen_product.hpp"
#include "stemk/backends/tile_products.hpp"

namespace stemk::inline STEMK_ABI::detail {

namespace eigen {

struct Products {
  decltype(&eigen::scratch_size) scratch_size = eigen::scratch_size;
  decltype(&eigen::multiply_add) multiply_add = eigen::multiply_add;
};

}

class EigenBackend {
 public:
  EigenBackend(const BackendSetup& /*setup*/, const cpu::Machine& machine) : machine_(machine) {}

  static BackendInfo info() {
#if EIGEN_MAJOR_VERSION >= 5
    const std::string version = EIGEN_VERSION_STRING;
#else
    const std::string version =
        concat(EIGEN_WORLD_VERSION, ".", EIGEN_MAJOR_VERSION, ".", EIGEN_MINOR_VERSION);
#endif
    return {.version = version, .isa = Eigen::SimdInstructionSetsInUse()};
  }

  static const char* declines(const GemmCall& /*call*/) { return nullptr; }
  static const char* declines(const LayerProblem& problem) { return exceeds_tiling(problem); }

  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& workers) const {
    const int threads = machine_.threads_for(
        machine_.cycles_for(cpu::real(call.c.layout().elements()) * cpu::real(call.k)));
    const Index pieces = threads / std::gcd(call.batches, Index{threads});
    const bool by_rows = call.m >= call.n;
    const Index length = by_rows ? call.m : call.n;
    const Index packing_size = eigen::scratch_size(call.m, call.n, call.k);
    const ScratchPool::Lease lease = scratch.claim(packing_size);
    const auto multiply_piece = [&](Index task, float* packing) {
      const Index item = task / pieces;
      const Index first = task % pieces * length / pieces;
      const Index count = (task % pieces + 1) * length / pieces - first;
      if (count == 0) return;
      const Index row = by_rows ? first : 0;
      const Index column = by_rows ? 0 : first;
      const Index m = by_rows ? count : call.m;
      const Index n = by_rows ? call.n : count;
      const Matrix<float> c = call.matrix(call.c, item).from(row, column);
      for (Index i = 0; i < m; ++i) std::fill_n(&c(i, 0), n, 0.0F);
      eigen::multiply_add(m, n, call.k, call.matrix(call.a, item).from(row, 0),
                          call.matrix(call.b, item).from(0, column), c, packing);
    };
    cpu::share_among(workers, threads, call.batches * pieces, {lease.data(), packing_size},
                     [&](int /*worker*/, float* packing) {
                       return [&, packing](Index begin, Index end) {
                         for (Index task = begin; task < end; ++task) multiply_piece(task, packing);
                       };
                     });
  }

  [[nodiscard]] std::unique_ptr<LayerKernel> plan(const LayerProblem& problem,
                                                  const LayerWeights& constants) const {
    return plan_tile_products(eigen::Products{}, problem, constants, machine_);
  }

 private:
  cpu::Machine machine_;
};

}
