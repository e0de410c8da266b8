// Eigen, built with -march=native and OpenMP.
#include <Eigen/Core>

#include "products.hpp"

namespace {

template <int Order>
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Order>;
template <class M>
using Strided = Eigen::Map<M, Eigen::Unaligned, Eigen::OuterStride<>>;

template <int Order>
void multiply_with(const bench::MatrixProduct& p, stemk::Index b_stride) {
  const Strided<const Matrix<Eigen::RowMajor>> a{p.a.data, p.m, p.k, Eigen::OuterStride<>(p.a.row)};
  const Strided<const Matrix<Order>> b{p.b.data, p.k, p.n, Eigen::OuterStride<>(b_stride)};
  Strided<Matrix<Eigen::RowMajor>> c{p.c.data, p.m, p.n, Eigen::OuterStride<>(p.c.row)};
  if (p.accumulate) {
    c.noalias() += a * b;
  } else {
    c.noalias() = a * b;
  }
}

void multiply(const bench::MatrixProduct& p) {
  if (p.b.column == 1) return multiply_with<Eigen::RowMajor>(p, p.b.row);
  multiply_with<Eigen::ColMajor>(p, p.b.column);
}

}

int main(int argc, char** argv) {
  const bench::Arguments arguments{argc, argv};
  Eigen::setNbThreads(arguments.threads);
  return bench::serve(
      arguments,
      {{"version", stemk::detail::concat(EIGEN_MAJOR_VERSION, ".", EIGEN_MINOR_VERSION)}},
      [](const bench::Workload& workload) {
        return bench::variants_by_products(workload, multiply);
      });
}
