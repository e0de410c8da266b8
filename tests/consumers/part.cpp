// One file of a program whose files have different flags. PART names its function, and the file
// that has OTHER_PART holds main.
#include <bit>
#include <cstdint>
#include <stemk/stemk.hpp>
#include <vector>

#ifndef PART
#define PART part
#endif

namespace {

/// A layer of constants, with one NaN in its input, in sizes that reach the fast algorithms.
bool is_right(const stemk::Context& context, int taps) {
  constexpr int channels = 96;
  constexpr int length = 400;
  std::vector<float> input(std::size_t{channels} * length, 0.5F);
  const std::vector<float> weights(std::size_t{channels} * channels * 3, 0.25F);
  input[0] = std::bit_cast<float>(0x7fc00000U);
  const stemk::Conv conv{context,
                         {1, channels, length},
                         {weights.data(), {channels, channels, taps}},
                         {},
                         {.activation = stemk::Activation::gelu()}};
  stemk::Buffer output{conv.output_layout()};
  conv.run({input, {1, channels, length}}, output.view());
  const float ratio = output.view()(0, 7, 300) / (12.0F * static_cast<float>(taps));
  const bool kept_nan = std::bit_cast<std::uint32_t>(output.view()(0, 7, 0)) << 1 > 0xff000000U;
  return kept_nan && ratio > 0.99999F && ratio < 1.00001F;
}

}

bool PART() {
  bool right = true;
  for (const char* isa : {"generic", "avx2", "avx512"}) {
    const stemk::Context context{{.max_isa = isa}};
    right = right && is_right(context, 1) && is_right(context, 3);
  }
  return right;
}

#ifdef OTHER_PART
bool OTHER_PART();
int main() { return PART() && OTHER_PART() ? 0 : 1; }
#endif
