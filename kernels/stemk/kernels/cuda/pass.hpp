// The one GPU kernel: an elementwise pass over strided views, which does every copy, bias and fused
// step. NVRTC compiles it at run time, so that a user's build needs no nvcc.
#pragma once

#include <cmath>
#include <cstdint>

#include "stemk/core/options.hpp"

/// Compiles its argument for the host, and keeps its text for the GPU.
#define STEMK_ALSO_AS_TEXT(name, ...) \
  __VA_ARGS__                         \
  constexpr const char* name() { return #__VA_ARGS__; }

namespace stemk::inline STEMK_ABI::cuda {

using Kind = Activation::Kind;

// clang-format off
STEMK_ALSO_AS_TEXT(pass_source,

/// The inputs of a pass, in the order of their use.
enum Term { input_term, bias_term, addend_term, scale_term, residual_term, term_count };

struct Operand {
  const float* data;     // Null if absent.
  long long strides[8];
  long long gate;        // From a value to its gate.
};

/// Axes run from the innermost out.
struct Pass {
  Operand terms[term_count];
  float* output;
  long long output_strides[8];
  long long sizes[8];
  long long count;
  int rank;
  Kind kind;
  float first;
  float second;
};

inline float logistic(float x) { return 1 / (1 + expf(-x)); }

/// `x * factor`, where a factor of 0 wins over an infinite `x`.
inline float faded(float x, float factor) { return factor == 0 ? 0 : x * factor; }

inline float activated(const Pass& pass, float x, float gate) {
  switch (pass.kind) {
    case Kind::LeakyRelu: return x < 0 ? faded(x, pass.first) : x;
    case Kind::Clamp: return x < pass.first ? pass.first : x > pass.second ? pass.second : x;
    case Kind::Elu: return x < 0 ? pass.first * expm1f(x) : x;
    case Kind::Gelu: return faded(x, 0.5F * erfcf(-0.70710678F * x));
    case Kind::GeluTanh: return faded(x, logistic(1.59576912F * (x + 0.044715F * x * x * x)));
    case Kind::Silu: return faded(x, logistic(x));
    case Kind::Tanh: return tanhf(x);
    case Kind::Sigmoid: return logistic(x);
    case Kind::Glu: return x * logistic(gate);
    case Kind::GatedTanh: return tanhf(x) * logistic(gate);
    default: return x;
  }
}

/// `Count` is as narrow as the pass allows, since a GPU divides 64 bits slowly.
template <class Count>
void do_element(const Pass& pass, Count index) {
  long long offsets[term_count] = {};
  long long output = 0;
  for (int axis = 0; axis < pass.rank; ++axis) {
    const auto size = static_cast<Count>(pass.sizes[axis]);
    const auto place = static_cast<long long>(index % size);
    index /= size;
    output += place * pass.output_strides[axis];
    for (int term = 0; term < term_count; ++term) offsets[term] += place * pass.terms[term].strides[axis];
  }
  float value = 0;
  float gate = 0;
  for (int term = input_term; term <= addend_term; ++term) {
    const Operand& operand = pass.terms[term];
    if (operand.data == nullptr) continue;
    value += operand.data[offsets[term]];
    if (pass.kind >= Kind::Glu) gate += operand.data[offsets[term] + operand.gate];
  }
  value = activated(pass, value, gate);
  if (pass.terms[scale_term].data != nullptr) value *= pass.terms[scale_term].data[offsets[scale_term]];
  if (pass.terms[residual_term].data != nullptr) value += pass.terms[residual_term].data[offsets[residual_term]];
  pass.output[output] = value;
}

inline void do_share(const Pass& pass, long long thread, long long threads) {
  for (long long index = thread; index < pass.count; index += threads) {
    if (pass.count >> 32 == 0) {
      do_element(pass, static_cast<unsigned>(index));
    } else {
      do_element(pass, index);
    }
  }
}

)
// clang-format on

static_assert(static_cast<int>(Kind::GatedTanh) == 10 && sizeof(Kind) == sizeof(int));

/// A whole program, whose kernel is named `pass`.
inline std::string pass_program() {
  return detail::concat(
      "enum class Kind { None, LeakyRelu, Clamp, Elu, Gelu, GeluTanh, Silu, Tanh, Sigmoid, Glu, "
      "GatedTanh };",
      pass_source(),
      "extern \"C\" __global__ void pass(const __grid_constant__ Pass p) {"
      "  do_share(p, 1LL * blockIdx.x * blockDim.x + threadIdx.x, 1LL * gridDim.x * blockDim.x);"
      "}");
}

}
