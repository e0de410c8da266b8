// oneDNN 2.6 and 3.x.
#pragma once

#include <dnnl_debug.h>

#include <atomic>
#include <dnnl.hpp>
#include <unordered_map>

#include "stemk/backends/adapter_support.hpp"
#include "stemk/core/timing.hpp"

#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
#include "stemk/backends/openmp.hpp"
#endif

namespace stemk::inline STEMK_ABI::detail {

namespace onednn {

using Desc = dnnl::memory::desc;

inline dnnl::memory::dims dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
inline Desc desc(const Layout& layout) {
  return {dims(layout.shape()), dnnl::memory::data_type::f32, dims(layout.strides())};
}
inline Desc any(const Shape& shape) {
  return {dims(shape), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any};
}
inline Index floats_in(const Desc& memory) {
  return round_up(ceil_div(static_cast<Index>(memory.get_size()), sizeof(float)), line_floats);
}

/// oneDNN as one context uses it.
class Library {
 public:
  explicit Library(int threads) : threads_(threads) {
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
    if (!can_start_team(threads)) threads_ = 1;
#endif
  }

  [[nodiscard]] const dnnl::engine& engine() const { return engine_; }

  /// Runs `action` with threads that flush denormals, and translates oneDNN's errors.
  template <class Action>
  void enter(const Action& action) const try {
#if DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
    if (!can_start_team(threads_))
      throw Error(ErrorCode::OutOfMemory, "the system cannot start oneDNN's threads");
    const OpenMpThreads count{threads_};
    const TeamFloatMode modes{threads_};
#endif
    action();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    if (error.status == dnnl_unimplemented || error.status == dnnl_invalid_arguments)
      throw Error(ErrorCode::Unsupported, error.what());
    throw;
  }

  /// oneDNN's global cache keeps 1024 primitives, of a megabyte or so, after their owners have
  /// dropped them. No primitive can opt out, and the capacity is the program's to choose. So now
  /// and then this lowers it for a moment, which evicts all but the latest.
  void trim_cache() {
    constexpr int kept = 16;
    if (calls_to_trim_++ % kept != 0) return;
    const int capacity = dnnl::get_primitive_cache_capacity();
    if (capacity <= kept) return;  // This also holds while another thread is trimming.
    dnnl::set_primitive_cache_capacity(kept);
    dnnl::set_primitive_cache_capacity(capacity);
  }

 private:
  int threads_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::atomic<Index> calls_to_trim_{0};
};

/// One primitive, with the changes of layout that it wants round it.
class Step {
 public:
  template <class Primitive, class... Arguments>
  static std::unique_ptr<Step> make(Library& library, const Desc& input, const Desc& output,
                                    const Arguments&... arguments) {
    library.trim_cache();
    const dnnl::engine& engine = library.engine();
    dnnl::primitive_attr attributes;
    // The default scratchpad is tied to the creating thread, and the default precision to the
    // environment.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
#if DNNL_VERSION_MAJOR >= 3
    const typename Primitive::primitive_desc chosen{engine, arguments..., attributes};
#else
    const typename Primitive::primitive_desc chosen{typename Primitive::desc(arguments...),
                                                    attributes, engine};
#endif
    return std::make_unique<Step>(engine, chosen, input, output);
  }

  Step(const dnnl::engine& engine, const dnnl::primitive_desc& chosen, const Desc& input,
       const Desc& output)
      : engine_(engine),
        chosen_(chosen),
        primitive_(chosen),
        stream_(engine),
        input_(engine, input, chosen.src_desc(0), true),
        output_(engine, output, chosen.dst_desc(0), false),
        scratchpad_(chosen.scratchpad_desc(), engine, nullptr),
        operands_{{DNNL_ARG_SRC, input_.inner},
                  {DNNL_ARG_DST, output_.inner},
                  {DNNL_ARG_SCRATCHPAD, scratchpad_}} {}

  [[nodiscard]] std::string name() const { return chosen_.impl_info_str(); }
  [[nodiscard]] bool is_reference() const { return name().find("ref") != std::string::npos; }
  [[nodiscard]] Index scratch_size() const {
    return input_.size + output_.size + floats_in(chosen_.scratchpad_desc());
  }

  /// Takes the weights, or the bias, from where they are.
  void borrow(int argument, const float* data) {
    dnnl::memory& operand = operands_[argument];
    if (!operand)
      operand = {chosen_.weights_desc(argument == DNNL_ARG_BIAS ? 1 : 0), engine_, nullptr};
    operand.set_data_handle(const_cast<float*>(data));
  }

  /// Uses `packed` if it is in the right format, and otherwise packs the weights into it anew.
  void pack(const View<const float>& weights, dnnl::memory& packed) {
    if (!packed || packed.get_desc() != chosen_.weights_desc(0)) {
      dnnl::memory plain{desc(weights.layout()), engine_, const_cast<float*>(weights.data())};
      dnnl::memory fresh{chosen_.weights_desc(0), engine_};
      dnnl::reorder(plain, fresh).execute(stream_, plain, fresh);
      stream_.wait();
      packed = fresh;
    }
    operands_[DNNL_ARG_WEIGHTS] = packed;
  }

  void run(const float* input, float* output, float* scratch) {
    input_.point_at(const_cast<float*>(input), scratch);
    output_.point_at(output, scratch + input_.size);
    scratchpad_.set_data_handle(scratch + input_.size + output_.size);
    if (input_.reorder) input_.reorder.execute(stream_, input_.outer, input_.inner);
    primitive_.execute(stream_, operands_);
    if (output_.reorder) output_.reorder.execute(stream_, output_.inner, output_.outer);
    stream_.wait();
  }

 private:
  /// A tensor as the caller has it, and as the primitive wants it.
  struct Port {
    dnnl::memory outer;
    dnnl::memory inner;
    dnnl::reorder reorder;
    Index size = 0;

    Port(const dnnl::engine& engine, const Desc& callers, const Desc& wanted, bool inward)
        : outer(callers, engine, nullptr), inner(outer) {
      if (callers == wanted) return;
      inner = {wanted, engine, nullptr};
      reorder = inward ? dnnl::reorder(outer, inner) : dnnl::reorder(inner, outer);
      size = floats_in(wanted);
    }

    void point_at(float* callers, float* scratch) const {
      outer.set_data_handle(callers);
      if (reorder) inner.set_data_handle(scratch);
    }
  };

  dnnl::engine engine_;
  dnnl::primitive_desc chosen_;
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  Port input_;
  Port output_;
  dnnl::memory scratchpad_;
  std::unordered_map<int, dnnl::memory> operands_;
};

class Layer final : public LayerKernel {
 public:
  Layer(Library& library, const LayerProblem& problem, const LayerWeights& constants)
      : library_(library), problem_(problem), constants_(constants) {
    library_.enter([&] { reorders_ = best_reorders(); });
    with_step(problem.input, problem.output, [&](Step& step) {
      name_ = step.name();
      scratch_size_ = step.scratch_size();
    });
  }

  [[nodiscard]] std::string algorithm() const override { return name_; }
  [[nodiscard]] Index scratch_size() const override { return scratch_size_; }

  void run(const LayerCall& call, float* scratch, Workers& /*workers*/) const override {
    with_step(call.input.layout(), call.output.layout(), [&](Step& step) {
      // A smaller shape may get another implementation, which needs more.
      FloatBuffer more =
          step.scratch_size() > scratch_size_ ? FloatBuffer(step.scratch_size()) : FloatBuffer();
      step.run(call.input.data(), call.output.data(), more.size() > 0 ? more.data() : scratch);
    });
  }

 private:
  /// Which tensors oneDNN may have in a layout of its choice.
  struct Reorders {
    bool input;
    bool output;
  };

  template <class Use>
  void with_step(const Layout& input, const Layout& output, const Use& use) const {
    library_.enter([&] {
      steps_.with(input.shape(), [&] { return make_step(input, output, reorders_); }, use);
    });
  }

  [[nodiscard]] std::unique_ptr<Step> make_step(const Layout& input, const Layout& output,
                                                Reorders reorders) const {
    const bool is_product = problem_.operation == Operation::Linear && problem_.channels_last;
    const View<const float> weights =
        is_product ? constants_.weights.reshape({problem_.out_channels, -1}).transposed()
                   : grouped_weights();
    std::unique_ptr<Step> step = is_product ? product(input.shape()[2], weights.shape())
                                            : convolution(input, output, weights.shape(), reorders);
    if (!constants_.bias.absent()) step->borrow(DNNL_ARG_BIAS, constants_.bias.data());
    const std::lock_guard lock{mutex_};
    step->pack(weights, packed_);
    return step;
  }

  [[nodiscard]] Desc bias(const Layout& layout) const {
    return constants_.bias.absent() ? Desc{} : desc(layout);
  }

  [[nodiscard]] std::unique_ptr<Step> product(Index rows, const Shape& weights) const {
    const Desc x = desc({rows, weights[0]});
    const Desc y = desc({rows, weights[1]});
    return Step::make<dnnl::matmul>(library_, x, y, x, any(weights), bias({1, weights[1]}), y);
  }

  /// `[groups, out, in, kernel...]`, without the first axis if there is one group.
  [[nodiscard]] View<const float> grouped_weights() const {
    const Shape& shape = constants_.weights.shape();
    const int first = problem_.groups > 1 ? 1 : 0;
    Shape grouped = Shape::filled(first, problem_.groups);
    Shape order = Shape::filled(first, 0);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      grouped.push_back(axis == 0 ? shape[0] / problem_.groups : shape[axis]);
      order.push_back(first + (axis < 2 && problem_.transposed() ? 1 - axis : axis));
    }
    return constants_.weights.reshape(grouped).permute(order);
  }

  [[nodiscard]] std::unique_ptr<Step> convolution(const Layout& input, const Layout& output,
                                                  const Shape& weights, Reorders reorders) const {
    dnnl::memory::dims strides;
    dnnl::memory::dims gaps;
    dnnl::memory::dims begin;
    dnnl::memory::dims end;
    for (int i = 0; i < problem_.spatial_rank(); ++i) {
      const AxisGeometry& axis = problem_.axis(i);
      const auto [before, after] = problem_.padding_of(i, input.shape()[2 + i]);
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      begin.push_back(before);
      end.push_back(after - axis.output_padding);
    }
    const Desc x = desc(input);
    const Desc y = desc(output);
    const auto with_layouts = [&](const Desc& source, const Desc& result) {
      const auto inference = dnnl::prop_kind::forward_inference;
      const Desc b = bias({problem_.out_channels});
      if (problem_.transposed()) {
        return Step::make<dnnl::deconvolution_forward>(
            library_, x, y, inference, dnnl::algorithm::deconvolution_direct, source, any(weights),
            b, result, strides, gaps, begin, end);
      }
      return Step::make<dnnl::convolution_forward>(
          library_, x, y, inference, dnnl::algorithm::convolution_direct, source, any(weights), b,
          result, strides, gaps, begin, end);
    };
    std::unique_ptr<Step> step = with_layouts(reorders.input ? any(input.shape()) : x,
                                              reorders.output ? any(output.shape()) : y);
    // Its reference code is a hundred times slower than any change of layout.
    return step->is_reference() ? with_layouts(any(input.shape()), any(output.shape()))
                                : std::move(step);
  }

  /// Whether channels-first data repays reordering differs by layer, processor and version, by up
  /// to half the time. So each way is tried once, on layers long enough for it to matter.
  [[nodiscard]] Reorders best_reorders() const {
    const Index elements = problem_.input.elements() + problem_.output.elements();
    const Index work =
        capped_product(problem_.output.elements(), problem_.in_per_group() * problem_.taps());
    Reorders best{!problem_.channels_last, !problem_.channels_last};
    if (problem_.channels_last || work < Index{1} << 19 || elements > Index{1} << 26) return best;
    FloatBuffer tensors{round_up(elements, line_floats) + line_floats};
    float* const output = tensors.data() + round_up(problem_.input.elements(), line_floats);
    double least = 0;
    for (const Reorders reorders :
         {Reorders{true, true}, Reorders{false, false}, Reorders{false, true}}) {
      const std::unique_ptr<Step> step = make_step(problem_.input, problem_.output, reorders);
      FloatBuffer scratch{step->scratch_size()};
      const double seconds =
          least_seconds([&] { step->run(tensors.data(), output, scratch.data()); }, least);
      if (least > 0 && seconds >= least) continue;
      least = seconds;
      best = reorders;
    }
    return best;
  }

  Library& library_;
  LayerProblem problem_;
  LayerWeights constants_;
  Reorders reorders_{};
  std::string name_;
  Index scratch_size_ = 0;
  mutable RecentShapes<Shape, Step> steps_;
  mutable std::mutex mutex_;
  mutable dnnl::memory packed_;  // The latest packed weights, which most shapes can share.
};

}

class OneDnnBackend {
 public:
  OneDnnBackend(const BackendSetup& setup, const cpu::Machine& /*machine*/)
      : library_(setup.threads) {}

  static BackendInfo info() {
    const dnnl::version_t& version = *dnnl::version();
    const std::string_view isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    constexpr std::string_view prefix = "cpu_isa_";
    return {.version = concat(version.major, ".", version.minor, ".", version.patch),
            .own_threads = true,
            .isa = std::string(isa.substr(isa.starts_with(prefix) ? prefix.size() : 0))};
  }

  static const char* declines(const GemmCall& call) { return exceeds_32_bits(call); }
  static const char* declines(const LayerProblem& problem) { return exceeds_32_bits(problem); }

  void gemm(const GemmCall& call, ScratchPool& scratch, Workers& /*workers*/) {
    const auto make = [&] {
      const onednn::Desc a = onednn::desc(call.a.layout());
      const onednn::Desc c = onednn::desc(call.c.layout());
      return onednn::Step::make<dnnl::matmul>(library_, a, c, a, onednn::desc(call.b.layout()), c);
    };
    library_.enter([&] {
      products_.with({call.a.layout(), call.b.layout()}, make, [&](onednn::Step& step) {
        step.borrow(DNNL_ARG_WEIGHTS, call.b.data());
        step.run(call.a.data(), call.c.data(), scratch.claim(step.scratch_size()).data());
      });
    });
  }

  std::unique_ptr<LayerKernel> plan(const LayerProblem& problem, const LayerWeights& constants) {
    if (problem.operation != Operation::Linear) require_finite(constants);
    return std::make_unique<onednn::Layer>(library_, problem, constants);
  }

 private:
  onednn::Library library_;
  RecentShapes<std::tuple<Layout, Layout>, onednn::Step> products_;
};

}
