// A backend of one's own, added without editing stemk. This one sums products in double precision,
// and leaves layers to the rest of the chain.
#include <iostream>
#include <stemk/stemk.hpp>

namespace {

class DoubleSums {
 public:
  explicit DoubleSums(const stemk::BackendSetup& /*setup*/) {}

  static stemk::BackendInfo info() { return {.version = "1.0"}; }

  static const char* declines(const stemk::GemmCall& /*call*/) { return nullptr; }
  static const char* declines(const stemk::LayerProblem& /*problem*/) { return "it has only gemm"; }

  static void gemm(const stemk::GemmCall& call, stemk::ScratchPool& /*scratch*/,
                   stemk::Workers& /*workers*/) {
    for (stemk::Index item = 0; item < call.batches; ++item) {
      const stemk::Matrix<const float> a = call.matrix(call.a, item);
      const stemk::Matrix<const float> b = call.matrix(call.b, item);
      for (stemk::Index i = 0; i < call.m * call.n; ++i) {
        const stemk::Index row = i / call.n;
        const stemk::Index column = i % call.n;
        double sum = 0;
        for (stemk::Index k = 0; k < call.k; ++k) sum += double{a(row, k)} * b(k, column);
        call.c(item, row, column) = static_cast<float>(sum);
      }
    }
  }

  static std::unique_ptr<stemk::LayerKernel> plan(const stemk::LayerProblem& /*problem*/,
                                                  const stemk::LayerWeights& /*weights*/) {
    throw stemk::Error(stemk::ErrorCode::Unsupported, "it has only gemm");
  }
};

}

int main() try {
  const stemk::Context context{{.backends = {stemk::named_backend<DoubleSums>("double-sums")}}};

  // In fp32, the 1 would be lost between the two large terms.
  const float a[] = {1e9F, 1, -1e9F};
  const float b[] = {1, 1, 1};
  float c = 0;
  stemk::gemm(context, {a, {1, 3}}, {b, {3, 1}}, {&c, {1, 1}});

  const stemk::Linear linear{context, {1, 3}, {b, {1, 3}}};
  std::cout << "gemm gave " << c << "; the layer is on " << linear.provider_name() << '\n';
  return c == 1 ? 0 : 1;
} catch (const stemk::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
