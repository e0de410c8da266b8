// The fused steps and the store, with which every GPU kernel ends.
#pragma once

#include "stemk/kernels/cuda/device/basics.hpp"

namespace stemk::inline STEMK_ABI::cuda {

// clang-format off
STEMK_ALSO_AS_TEXT(epilogue_source,

enum class Function { identity, leaky_relu, clamp, elu, gelu, gelu_tanh, silu, tanh, sigmoid, glu, gated_tanh };

/// The tensors of an epilogue, in the order of their use.
enum Term { bias_term, addend_term, scale_term, residual_term, output_term, term_count };

/// `output = alpha * function(sum + bias + addend) * scale + beta * residual`
struct Epilogue {
  float* terms[term_count];     // Null if absent.
  long long gate_offsets[2];    // From a value to its gate, in the bias and in the addend.
  Function function;
  bool gated;
  float first;
  float second;
  float alpha;
  float beta;
};

enum { strip_length = 8 };

/// Evenly spaced outputs that a thread finishes together, so that their loads are in flight together.
template <class Int, int capacity = strip_length>
struct Strip {
  Int room;  // Outputs this far from the first, or further, do not exist.
  Int pitch;
  int length = capacity;  // A constant, once the kernel is compiled.
  float values[capacity] = {};
  float gates[capacity] = {};

  bool has(int i) const { return i * pitch < room; }
};

/// Where a strip lies in one tensor.
struct Line {
  long long first;
  long long step;
};

template <class Int, int capacity>
void load_line(const Strip<Int, capacity>& strip, const float* from, long long step, float (&values)[capacity]) {
  unrolled<capacity>(strip.length, [&](int i) {
    values[i] = load_if(strip.has(i), from);
    from = kept(from + step);
  });
}

inline float logistic(float x) { return reciprocal(1 + expf(-x)); }

/// `x * factor`, where a factor of 0 wins over an infinite `x`.
inline float faded(float x, float factor) { return factor == 0 ? 0 : x * factor; }

template <class Int, int capacity>
void activate(const Epilogue& e, Strip<Int, capacity>& strip) {
  const auto map = [&](auto function) {
    STEMK_GPU_UNROLL for (float& value : strip.values) value = function(value);
  };
  switch (e.function) {
    case Function::identity:
    case Function::glu: break;
    case Function::leaky_relu: map([&](float x) { return x < 0 ? faded(x, e.first) : x; }); break;
    case Function::clamp: map([&](float x) { return x < e.first ? e.first : x > e.second ? e.second : x; }); break;
    case Function::elu: map([&](float x) { return x < 0 ? e.first * expm1f(x) : x; }); break;
    case Function::gelu: map([](float x) { return faded(x, 0.5F * erfcf(-0.70710678F * x)); }); break;
    case Function::gelu_tanh: map([](float x) { return faded(x, logistic(1.59576912F * (x + 0.044715F * x * x * x))); }); break;
    case Function::silu: map([](float x) { return faded(x, logistic(x)); }); break;
    case Function::tanh:
    case Function::gated_tanh: map([](float x) { return tanhf(x); }); break;
    case Function::sigmoid: map([](float x) { return logistic(x); }); break;
  }
  if (!e.gated) return;
  STEMK_GPU_UNROLL for (int i = 0; i < capacity; ++i) strip.values[i] *= logistic(strip.gates[i]);
}

/// `line_in(term)` is called only for the terms that are present.
template <class Int, int capacity, class LineIn>
void finish(const Epilogue& e, Strip<Int, capacity>& strip, LineIn line_in) {
  const auto combine = [&](float (&values)[capacity], Term term, long long shift, auto with) {
    const Line line = line_in(term);
    float loaded[capacity] = {};
    load_line(strip, e.terms[term] + (line.first + shift), line.step, loaded);
    STEMK_GPU_UNROLL for (int i = 0; i < capacity; ++i) values[i] = with(values[i], loaded[i]);
  };
  const auto add = [&](Term term) {
    if (e.terms[term] == nullptr) return;
    const auto plus = [](float a, float b) { return a + b; };
    combine(strip.values, term, 0, plus);
    if (e.gated) combine(strip.gates, term, e.gate_offsets[term], plus);
  };
  add(bias_term);
  add(addend_term);
  if (e.function != Function::identity) activate(e, strip);
  if (e.alpha != 1) {
    STEMK_GPU_UNROLL for (float& value : strip.values) value *= e.alpha;
  }
  if (e.terms[scale_term] != nullptr) combine(strip.values, scale_term, 0, [](float a, float b) { return a * b; });
  if (e.terms[residual_term] != nullptr) combine(strip.values, residual_term, 0, [&](float a, float b) { return a + e.beta * b; });
  const Line line = line_in(output_term);
  float* to = e.terms[output_term] + line.first;
  unrolled<capacity>(strip.length, [&](int i) {
    store_if(strip.has(i), to, strip.values[i]);
    to = kept(to + line.step);
  });
}

)
// clang-format on

}
