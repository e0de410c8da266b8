// A user's program. It prints whether the kernels are optimised, and the chain.
#include <iostream>
#include <stemk/stemk.hpp>

int main() try {
  const float signal[] = {1, 2, 3};
  const float weights[] = {10, 1};
  float output[2] = {};
  const stemk::Context context;
  const stemk::Conv conv{context, {1, 1, 3}, {weights, {1, 1, 2}}};
  conv.run({signal, {1, 1, 3}}, {output, {1, 1, 2}});
  std::cout << output[0] << ' ' << output[1]
            << (context.report().optimised ? " optimised" : " unoptimised");
  for (const std::string& name : context.chain()) std::cout << ' ' << name;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
