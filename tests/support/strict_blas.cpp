// A CBLAS that gives NaN for arguments that the standard forbids, which OpenBLAS may let pass. It
// has OpenBLAS's count of threads too.
#include <cmath>

namespace {
int threads = 8;
int last_threads = 0;
}

extern "C" {

int openblas_get_num_threads() { return threads; }
void openblas_set_num_threads(int count) { threads = count; }
int threads_of_last_product() { return last_threads; }

void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float* a, int a_pitch, const float* b, int b_pitch, float beta, float* c,
                 int c_pitch) {
  last_threads = threads;
  const bool a_by_rows = a_form == 111;
  const bool b_by_rows = b_form == 111;
  const bool is_valid = order == 101 && a_pitch >= (a_by_rows ? k : m) &&
                        b_pitch >= (b_by_rows ? n : k) && c_pitch >= n;
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      float sum = is_valid ? 0 : NAN;
      for (int s = 0; s < k; ++s)
        sum += a[a_by_rows ? i * a_pitch + s : s * a_pitch + i] *
               b[b_by_rows ? s * b_pitch + j : j * b_pitch + s];
      float& result = c[i * c_pitch + j];
      result = alpha * sum + (beta == 0 ? 0 : beta * result);
    }
  }
}
}
