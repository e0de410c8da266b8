#include "peak.hpp"
#include "server.hpp"
#include "stemk_runner.hpp"

int main(int argc, char** argv) {
  const bench::Arguments arguments{argc, argv};
  const stemk::Context context{{.threads = arguments.threads}};
  const bench::Peak peak = bench::measure_peak(context.isa(), arguments.threads);
  const bool plain_gemm = std::getenv("STEMK_BENCH_PLAIN_GEMM") != nullptr;
  const char* const name = std::getenv("STEMK_BENCH_PRECISION");
  const bench::Precision precision = bench::precisions().at(name != nullptr ? name : "fp32");
  return bench::serve(arguments,
                      {{"version", STEMK_VERSION},
                       {"isa", context.isa()},
                       {"flops", peak.flops},
                       {"bytes", peak.bytes}},
                      [&](const bench::Workload& workload) -> std::vector<bench::Variant> {
                        const bench::StemkRunner runner =
                            bench::plan_with_stemk(context, workload, precision.level, plain_gemm);
                        return {{runner.algorithm(), runner.run, {}, precision.tolerance}};
                      });
}
