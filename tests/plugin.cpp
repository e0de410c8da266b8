// A plug-in that uses stemk header-only and exports every symbol, which is the hard case to unload.
#include <algorithm>
#include <optional>
#include <stemk/stemk.hpp>
#include <vector>

namespace {
std::optional<stemk::Context> context;
}

extern "C" void plugin_start(int threads, const char* max_isa) {
  context.emplace(stemk::Options{
      .threads = threads, .force_cpu = true, .max_isa = max_isa, .read_environment = false});
}

/// Returns the context's thread count, or -1 if the result is wrong.
extern "C" int plugin_process() {
  const std::vector<float> ones(std::size_t{32} * 4000, 1);
  const stemk::Conv conv{*context, {1, 32, 4000}, {ones, {32, 32, 3}}};
  std::vector<float> output(conv.output_shape().elements());
  conv.run({ones, {1, 32, 4000}}, {output, conv.output_shape()});
  return std::all_of(output.begin(), output.end(), [](float x) { return x > 95.99F && x < 96.01F; })
             ? context->threads()
             : -1;
}
