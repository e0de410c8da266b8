// Calls into providers other than `cpu`. They get dense views and problems with nothing fused, and
// their first results are spot-checked. A call that fails leaves all its inputs intact, so the next
// provider can repeat it.
#pragma once

#include "stemk/core/staging.hpp"
#include "stemk/core/validate/layers.hpp"
#include "stemk/dispatch/health/accuracy.hpp"
#include "stemk/dispatch/runtime/provider.hpp"
#include "stemk/dispatch/runtime/resources.hpp"
#include "stemk/kernels/cpu/copy/dense_copy.hpp"
#include "stemk/kernels/cpu/pointwise.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Temporary tensors for one call, in the context's scratch: a `Memory` for `staged`.
class Staging {
 public:
  explicit Staging(Resources& resources) : resources_(resources) {}

  View<float> temporary(const Layout& layout) {
    return {leases_.at(used_++).emplace(resources_.scratch.claim(layout.elements())).data(),
            layout};
  }

  static bool suits(const View<const float>& view, const Layout& dense) {
    return lies_as(view.layout(), dense);
  }

  void copy(const View<const float>& from, const View<float>& to) {
    cpu::copy_view(resources_.machine(), resources_.pool, from, to);
  }

 private:
  Resources& resources_;
  std::array<std::optional<ScratchPool::Lease>, 3> leases_;
  std::size_t used_ = 0;
};

/// Returns why the provider declines, or null.
inline const char* guarded_gemm(Resources& resources, Provider& provider, const GemmCall& call) {
  const cpu::FloatMode mode;
  Staging staging{resources};
  const View<const float> a = staged_matrices(staging, call.a, call.c.shape());
  const View<const float> b = staged_matrices(staging, call.b, call.c.shape());
  const GemmOptions& options = call.options;
  const Layout dense = call.c.shape();
  const bool direct = options.beta == 0 && lies_as(call.c.layout(), dense);
  const View<float> product = direct ? View<float>{call.c.data(), dense} : staging.temporary(dense);
  const View<float> c = product.reshape({-1, call.m, call.n});
  const GemmCall bare{a,      b,      c,     {.precision = options.precision}, call.batches,
                      call.m, call.n, call.k};
  if (const char* declined = provider.backend->declines(bare)) return declined;

  provider.backend->gemm(bare, resources.scratch, resources.pool);
  const Index work = capped_product(dense.elements(), call.k);
  if (work > provider.checked_gemm && check_outputs(bare, Coverage::Sample))
    provider.checked_gemm = work;

  const auto combine = [&](float factor, const View<const float>& scaled,
                           const View<const float>* added, const View<float>& to) {
    const View<const float> factors{&factor, dense.shape(), Shape::filled(dense.rank(), 0)};
    cpu::apply(resources.machine(), resources.pool, {{scaled, to, nullptr, added}, {}, &factors});
  };
  const View<const float> result = product;
  if (options.alpha != 1 || (!direct && options.beta == 0))
    combine(options.alpha, result, nullptr, options.beta == 0 ? call.c : product);
  if (options.beta != 0) combine(options.beta, call.c, &result, call.c);
  return nullptr;
}

/// The problem without its activations, which is what a provider plans.
inline LayerProblem bare_problem(LayerProblem problem) {
  problem.activation = problem.input_activation = {};
  problem.input = problem.dense(problem.input.shape());
  problem.output = problem.dense(conv_output_shape(problem, problem.input.shape()));
  return problem;
}

template <class Lazily>  // See `make_supervisor`.
class GuardedLayer final : public LayerKernel {
 public:
  /// `constants` must outlive it.
  GuardedLayer(Resources& resources, AnyBackend& backend, const LayerProblem& problem,
               const LayerWeights& constants)
      : resources_(resources),
        bare_(bare_problem(problem)),
        weights_{constants.weights, constants.bias, {}},
        activation_(problem.activation),
        input_activation_(problem.input_activation),
        terms_(problem, constants.scale),
        kernel_(backend.plan(bare_, weights_)) {
    if (!kernel_) fail(ErrorCode::ProviderFailed, "its plan is null");
    resources_.scratch.claim(kernel_->scratch_size());
  }

  [[nodiscard]] std::string algorithm() const override { return kernel_->algorithm(); }

  void run(const LayerCall& call, float* /*scratch*/, Workers& workers) const override {
    const cpu::FloatMode mode;
    Shape shape = call.output.shape();
    shape[1] = bare_.out_channels;
    const Layout dense = bare_.dense(shape);
    const bool direct =
        !activation_.is_gate() && call.residual == nullptr && lies_as(call.output.layout(), dense);

    Staging staging{resources_};
    const View<const float> input = dense_input(staging, call.input, workers);
    const View<float> sums =
        direct ? View<float>{call.output.data(), dense} : staging.temporary(dense);
    const LayerCall bare{input, sums};
    kernel_->run(bare, resources_.scratch.claim(kernel_->scratch_size()).data(), workers);
    if (!checked_) checked_ = check_outputs(bare_, weights_, bare, Coverage::Sample);
    if (!direct || terms_.steps(resources_.machine().isa, activation_, call).size() > 0) {
      const View<const float> from = sums;
      cpu::apply(resources_.machine(), workers,
                 {{from, call.output, call.addend, call.residual},
                  activation_,
                  terms_.view(cpu::scale_term, call),
                  1});
    }
  }

 private:
  View<const float> dense_input(Staging& staging, const View<const float>& input,
                                Workers& workers) const {
    const Layout dense = bare_.dense(input.shape());
    if (input_activation_.kind == Activation::Kind::None) return staged(staging, input, dense);
    const View<float> activated = staging.temporary(dense);
    cpu::apply(resources_.machine(), workers, {{input, activated}, input_activation_, nullptr, 1});
    return activated;
  }

  Resources& resources_;
  LayerProblem bare_;
  LayerWeights weights_;
  Activation activation_;
  Activation input_activation_;
  cpu::ChannelTerms terms_;
  std::unique_ptr<LayerKernel> kernel_;
  mutable std::atomic<bool> checked_{false};
};

}
