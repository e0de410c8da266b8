#include <cblas.h>

#include "products.hpp"

namespace {

void multiply(const bench::MatrixProduct& p) {
  const auto i = [](stemk::Index value) { return static_cast<int>(value); };
  const bool b_by_rows = p.b.column == 1 && p.b.row >= p.n;
  const int b_stride = i(b_by_rows ? p.b.row : p.b.column);
  const float beta = p.accumulate ? 1 : 0;
  if (p.m == 1) {
    cblas_sgemv(CblasRowMajor, b_by_rows ? CblasTrans : CblasNoTrans, i(b_by_rows ? p.k : p.n),
                i(b_by_rows ? p.n : p.k), 1, p.b.data, b_stride, p.a.data, 1, beta, p.c.data, 1);
  } else {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, b_by_rows ? CblasNoTrans : CblasTrans, i(p.m), i(p.n),
                i(p.k), 1, p.a.data, i(p.a.row), p.b.data, b_stride, beta, p.c.data, i(p.c.row));
  }
}

}

int main(int argc, char** argv) {
  const bench::Arguments arguments{argc, argv};
  openblas_set_num_threads(arguments.threads);
  return bench::serve(arguments, {{"version", openblas_get_config()}},
                      [](const bench::Workload& workload) {
                        return bench::variants_by_products(workload, multiply);
                      });
}
