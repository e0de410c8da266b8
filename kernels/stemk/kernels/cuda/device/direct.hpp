// Any layer by its definition, in plain fp32. It suits layers that are bound by memory, such as
// depthwise ones, and those too small to start the tensor cores for.
//
// A thread computes a strip of outputs. It goes through their reduction in batches of evenly spaced
// terms, and loads a whole batch before it uses any, so that the loads wait for memory together.
// Where outputs are few, neighbouring threads share a strip and each takes some of the batches.
#pragma once

#include "stemk/core/error.hpp"
#include "stemk/kernels/cuda/device/epilogue.hpp"

namespace stemk::inline STEMK_ABI::cuda {

// clang-format off
STEMK_ALSO_AS_TEXT(direct_source,

/// The axes of an output. A thread's strip lies along the first, which is the longest spatial one.
enum DirectAxis { channel_axis = 3, item_axis, direct_axes };

enum { longest_batch = 16 };

/// What the kernel is compiled for.
struct DirectForm {
  int rank;
  int strip;  // Its length.
  int batch;
  bool transposed;
  bool finite;  // If a weight is not, it must never meet padding's zeros.
};

struct SpatialAxis {
  int kernel;
  int stride;
  int dilation;
  int padding;
  int size;        // Of the input.
  Divisor starts;  // The taps at which a batch can start.
  int tap_step;    // Between the taps that reach one output,
  int input_step;  // and between their inputs.
  long long input_stride;
  long long weight_stride;
  long long gather_stride;  // Between taps, in an input that holds each tap's products.
};

/// From one term of a batch to the next: along the channels, or along the taps of the first axis.
struct BatchStep {
  bool along_channels;
  int index;
  int end;
  int position;
  long long input;
  long long weight;
};

struct Direct {
  const float* input;
  const float* weights;
  const float* bias;  // Dense. It is added before the epilogue, whose own bias is null.
  int threads;
  Divisor sharers;
  int batches;
  int in_per_group;
  Divisor out_per_group;
  Divisor channel_starts;
  long long channel_stride;
  long long item_stride;
  long long weights_per_input;
  long long weights_per_output;
  BatchStep step;
  int strip_room;   // The output's size along the first axis.
  int pitch;        // Between the outputs of a strip,
  int input_pitch;  // and between their inputs.
  Epilogue epilogue;
  SpatialAxis spatial[3];
  Divisor below[direct_axes];  // An axis's coordinate is `strip / below % sizes`.
  Divisor sizes[direct_axes];
  long long strides[term_count][direct_axes];
  DirectForm form;
};

/// A tap, and the input position that it reads for one output.
struct Tap {
  int index;
  int position;
};

inline Tap first_tap(const SpatialAxis& axis, bool transposed, int output) {
  if (!transposed) return {0, output * axis.stride - axis.padding};
  const int reach = output + axis.padding;
  int tap = axis.dilation == 1 ? reach % axis.stride : 0;
  while (axis.dilation > 1 && tap < axis.kernel && (reach - tap * axis.dilation) % axis.stride != 0) ++tap;
  return {tap, (reach - tap * axis.dilation) / axis.stride};
}

/// A term of the reduction, for the first output of a strip.
struct Product {
  const float* input;
  const float* weight;
  int position;  // On the first axis.
  int room;      // The channels or taps from here on, or 0 if it lies in another axis's padding.
};

inline Product start_of_batch(const Direct& p, DirectForm form, const Tap (&firsts)[3], Product product, int batch) {
  const int channel = peel(batch, p.channel_starts);
  long long input = channel * p.channel_stride;
  long long weight = channel * p.weights_per_input;
  bool exists = true;
  STEMK_GPU_UNROLL for (int axis = 0; axis < form.rank; ++axis) {
    const SpatialAxis& a = p.spatial[axis];
    const int digit = axis + 1 < form.rank ? peel(batch, a.starts) : batch;
    const int tap = form.transposed ? firsts[axis].index + digit * a.tap_step : digit;
    const int position = firsts[axis].position + digit * a.input_step;
    input += position * a.input_stride + (form.transposed ? tap * a.gather_stride : 0);
    weight += tap * a.weight_stride;
    if (form.transposed) exists &= tap < a.kernel;
    if (axis > 0) exists &= is_within(position, a.size);
    if (axis > 0) continue;
    product.position = position;
    product.room = p.step.end - (p.step.along_channels ? channel : tap);
  }
  return {product.input + input, product.weight + weight, product.position, exists ? product.room : 0};
}

inline void add_batch(const Direct& p, DirectForm form, Product first, Strip<int>& strip) {
  const auto exists = [&](int term) { return term * p.step.index < first.room; };
  const auto is_inside = [&](int term, int i) {
    return exists(term) && is_within(first.position + term * p.step.position + i * p.input_pitch, p.spatial[0].size);
  };
  float weights[longest_batch];
  STEMK_GPU_UNROLL for (int term = 0; term < form.batch; ++term, first.weight = kept(first.weight + p.step.weight))
    weights[term] = load_if(exists(term), first.weight);

  await_earlier_kernels();
  float inputs[longest_batch][strip_length];
  const long long pitch = kept(p.input_pitch * p.spatial[0].input_stride);
  STEMK_GPU_UNROLL for (int term = 0; term < form.batch; ++term, first.input = kept(first.input + p.step.input)) {
    const float* input = first.input;
    STEMK_GPU_UNROLL for (int i = 0; i < form.strip; ++i, input = kept(input + pitch)) inputs[term][i] = load_if(is_inside(term, i), input);
  }
  STEMK_GPU_UNROLL for (int term = 0; term < form.batch; ++term) {
    STEMK_GPU_UNROLL for (int i = 0; i < form.strip; ++i) {
      if (form.finite || is_inside(term, i)) strip.values[i] += weights[term] * inputs[term][i];
    }
  }
}

/// `add_up(strip)` must leave the last of a strip's sharers with the sums of all.
template <class AddUp>
void run_direct(const Direct& p, DirectForm form, int thread, AddUp add_up) {
  if (thread >= p.threads) return;
  const int sharer = peel(thread, p.sharers);
  const auto has_axis = [&](int axis) { return axis < form.rank || axis >= channel_axis; };
  int place[direct_axes] = {};
  Tap firsts[3] = {};
  STEMK_GPU_UNROLL for (int axis = 0; axis < direct_axes; ++axis) {
    if (!has_axis(axis)) continue;
    int rest = quotient(thread, p.below[axis]);
    place[axis] = peel(rest, p.sizes[axis]);
    if (axis < channel_axis) firsts[axis] = first_tap(p.spatial[axis], form.transposed, place[axis]);
  }
  const auto line_in = [&](Term term) {
    long long first = 0;
    STEMK_GPU_UNROLL for (int axis = 0; axis < direct_axes; ++axis) first += has_axis(axis) ? place[axis] * p.strides[term][axis] : 0;
    return Line{first, p.pitch * p.strides[term][0]};
  };

  const int channel = place[channel_axis];
  const float bias = load_if(p.bias != nullptr, p.bias + channel);
  const int first_input = quotient(channel, p.out_per_group) * p.in_per_group;
  const Product origin{kept(p.input + (place[item_axis] * p.item_stride + first_input * p.channel_stride)),
                       kept(p.weights + channel * p.weights_per_output), 0, 0};
  Strip<int> strip{p.strip_room - place[0], p.pitch, form.strip};
  STEMK_GPU_KEEP_LOOP for (int batch = sharer; batch < p.batches; batch += p.sharers.value)
    add_batch(p, form, start_of_batch(p, form, firsts, origin, batch), strip);
  add_up(strip);
  if (sharer + 1 < p.sharers.value) return;
  await_earlier_kernels();  // It may have had no batch.
  STEMK_GPU_UNROLL for (int i = 0; i < form.strip; ++i) strip.values[i] += bias;
  finish(p.epilogue, strip, line_in);
}

)
// clang-format on

inline Kernel direct_kernel(const DirectForm& form) {
  const auto source = [](const Kernel::Variant& v) {
    return per_thread_program(
        std::string(epilogue_source()) + direct_source(), "direct", "Direct",
        detail::concat("run_direct(arguments, {", v[0], ", ", v[1], ", ", v[2], ", ", v[3], ", ",
                       v[4], R"(}, thread, [&](Strip<int>& strip) {
    STEMK_GPU_KEEP_LOOP for (int lane = 1; lane < arguments.sharers.value; lane *= 2) {
      unrolled<strip_length>(strip.length, [&](int i) { strip.values[i] += __shfl_xor_sync(~0U, strip.values[i], lane); });
    }
  }))"));
  };
  return {"direct",
          source,
          {form.rank, form.strip, form.batch, form.transposed ? 1 : 0, form.finite ? 1 : 0}};
}

}
