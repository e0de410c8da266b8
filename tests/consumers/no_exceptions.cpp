// A program that is built without exceptions. It runs a network on two threads, and then makes the
// mistake that its argument names.
#include <cstdio>
#include <stemk/stemk.hpp>

void on_error(const stemk::Error& error) {
  const bool is_shortage = error.code() == stemk::ErrorCode::OutOfMemory;
  static_cast<void>(
      std::fprintf(stderr, "%s: %s\n", is_shortage ? "shortage" : "mistake", error.what()));
}

int main(int argc, char** argv) {
  const std::string_view mistake = argc > 1 ? argv[1] : "";
  const stemk::Context context{{.threads = 2}};
  const float signal[] = {1, 2, 3};
  const float weights[] = {10, 1};
  stemk::Graph graph;
  graph.output(graph.conv(graph.input({1, 1, 3}), {weights, {1, 1, 2}}));
  const stemk::Network network{context, graph};
  float output[2][2] = {};
  context.parallel_for(2, [&](stemk::Index i) {
    network.another().run({{signal, {1, 1, 3}}}, {{output[i], {1, 1, 2}}});
  });
  if (mistake == "shape")
    stemk::gemm(context, {signal, {1, 3}}, {weights, {2, 1}}, {output[0], {1, 1}});
  if (mistake == "memory") static_cast<void>(stemk::Buffer{{1 << 23, 1 << 23}});
  return output[0][0] == 12 && output[1][1] == 23 ? 0 : 1;
}
