// Where a kernel's sums go, and the fused steps on their way.
#pragma once

#include "stemk/core/activation.hpp"
#include "stemk/core/problem.hpp"
#include "stemk/kernels/cuda/device/epilogue.hpp"

namespace stemk::inline STEMK_ABI::cuda {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// Throws for an activation that the kernels lack, so that none can be skipped.
inline Function function_of(Activation::Kind kind) {
  using Kind = Activation::Kind;
  switch (kind) {
    case Kind::None: return Function::identity;
    case Kind::LeakyRelu: return Function::leaky_relu;
    case Kind::Clamp: return Function::clamp;
    case Kind::Elu: return Function::elu;
    case Kind::Gelu: return Function::gelu;
    case Kind::GeluTanh: return Function::gelu_tanh;
    case Kind::Silu: return Function::silu;
    case Kind::Tanh: return Function::tanh;
    case Kind::Sigmoid: return Function::sigmoid;
    case Kind::Glu: return Function::glu;
    case Kind::GatedTanh: return Function::gated_tanh;
    case Kind::Softsign:
    case Kind::HardSwish:
    case Kind::Prelu:
    case Kind::Snake: break;
  }
  throw Error(ErrorCode::Unsupported,
              concat("the GPU has no kernel for the activation", describe(Activation{kind})));
}

/// The pointers are null, or views that are broadcast to the output's rank.
struct Destination {
  View<float> output;
  const View<const float>* bias = nullptr;
  const View<const float>* addend = nullptr;
  const View<const float>* scale = nullptr;
  const View<const float>* residual = nullptr;
  Activation activation{};
  int channel_axis = 1;
  float alpha = 1;
  float beta = 1;

  [[nodiscard]] bool has_steps() const {
    return bias != nullptr || addend != nullptr || scale != nullptr || residual != nullptr ||
           activation.kind != Activation::Kind::None;
  }

  /// 0 for a term that is absent.
  [[nodiscard]] Index stride(int term, Index axis) const {
    if (term == output_term) return output.strides()[axis];
    return input(term) != nullptr ? input(term)->strides()[axis] : 0;
  }

  /// From a value to its gate, in a view whose channels are that far apart.
  [[nodiscard]] Index gate_offset(Index channel_stride) const {
    return activation.is_gate() ? output.shape()[channel_axis] * channel_stride : 0;
  }

  [[nodiscard]] Epilogue epilogue() const {
    Epilogue epilogue{{},
                      {gate_offset(stride(bias_term, channel_axis)),
                       gate_offset(stride(addend_term, channel_axis))},
                      function_of(activation.kind),
                      activation.is_gate(),
                      activation.first,
                      activation.second,
                      alpha,
                      beta};
    for (int term = 0; term < output_term; ++term) {
      if (input(term) != nullptr) epilogue.terms[term] = const_cast<float*>(input(term)->data());
    }
    epilogue.terms[output_term] = output.data();
    return epilogue;
  }

 private:
  [[nodiscard]] const View<const float>* input(int term) const {
    return std::array{bias, addend, scale, residual}[to_size(term)];
  }
};

/// A count as the kernels hold it.
inline int counted(Index count) {
  if (count >= count_limit)
    throw Error(ErrorCode::Unsupported, "a GPU kernel would need 2^31 threads or more");
  return static_cast<int>(count);
}

/// How far apart a thread's outputs lie on an axis of this size. On a long axis the distance is
/// whole warps, which keeps their accesses aligned.
inline Index strip_pitch(Index size, Index length = strip_length) {
  const Index pitch = ceil_div(size, length);
  return pitch >= 256 ? round_up(pitch, 32) : pitch;
}

}
