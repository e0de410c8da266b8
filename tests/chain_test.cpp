// Probes, spot checks, fallback and policies, with backends that go wrong on purpose.
#include "support/faulty_backend.hpp"
#include "support/layer_case.hpp"

namespace test {
namespace {

using stemk::EpKind;

LayerCase large_layer(Random& random) {
  return LayerCase::of(false, {1, 4, 700}, {6, 4, 3}, 1, 1).fill(Order::Dense, random);
}

/// Checks `c = 2ab + c`, whose `c` a failed first try must not spoil.
void check_accumulating_gemm(const stemk::Context& context) {
  Random random{1};
  const Tensor a = Tensor::of({60, 20}, Order::Dense, random);
  const Tensor b = Tensor::of({20, 70}, Order::Dense, random);
  const Tensor c = Tensor::of({60, 70}, Order::Dense, random);
  const Expected expected = reference_gemm(a, b, c, {2, 1});
  stemk::gemm(context, a, b, c, {2, 1});
  check_result(c, expected);
}

/// Checks a layer that adds to its own output, and returns the provider that it ends on.
std::string check_accumulating_layer(const stemk::Context& context) {
  Random random{1};
  LayerCase layer = large_layer(random);
  const Expected sums = layer.expected();
  const stemk::Plan plan = layer.plan(context);
  layer.weights = {};
  const Tensor output = Tensor::of(sums.shape, Order::Dense, random);
  const Expected expected = reference_fused(sums, {.residual = output});
  plan.run(layer.input, output, {.residual = output});
  check_result(output, expected);
  return plan.provider_name();
}

const auto wrong_results = {Fault::Zeros, Fault::Nan,    Fault::Misplaced,
                            Fault::Bf16,  Fault::Throws, Fault::ThrowsHalfWay};

TEST_CASE_FIXTURE(FaultyChain,
                  "a healthy backend of the caller's comes first, and what it declines goes on") {
  const stemk::Context context{options()};
  CHECK(script.creations == 0);
  CHECK(verdict_in(context) == "untried: ");
  CHECK(check_accumulating_layer(context) == "test");
  check_accumulating_gemm(context);
  CHECK(context.chain() == std::vector<std::string>{"test", "cpu"});
  CHECK(script.creations == 1);

  Random random{1};
  const LayerCase volume =
      LayerCase::of(false, {1, 2, 3, 3, 3}, {2, 2, 1, 1, 1}).fill(Order::Dense, random);
  CHECK(volume.plan(context).provider() == EpKind::Cpu);
  CHECK(large_layer(random).plan(context).provider() == EpKind::Custom);
  CHECK(failure_of([&] {
          static_cast<void>(volume.plan(stemk::Context{options({.force = "test"})}));
        }) == "Unsupported: Conv: forced execution provider 'test' cannot do this problem: no 3-D");
  CHECK(failure_of([&] {
          static_cast<void>(volume.plan(stemk::Context{options({.device_filter = "test"})}));
        }) == "Unsupported: Conv: no provider in the chain can do this problem (test: no 3-D)");
}

TEST_CASE_FIXTURE(FaultyChain,
                  "a backend that cannot be created is passed over, or is an error if forced") {
  script.fault = Fault::CannotBeCreated;
  CHECK(verdict() == "unavailable: no such device");
  CHECK(check_accumulating_layer(stemk::Context{options()}) == "cpu");
  CHECK(failure_of([&] { stemk::Context{options({.force = "test"})}; }) ==
        "ProviderFailed: Failed to create forced execution provider 'test': no such device");
}

TEST_CASE("the probe catches each kind of wrong result") {
  for (const Fault fault : wrong_results) {
    FaultyChain chain;
    chain.script.fault = fault;
    const stemk::Context context{chain.options()};
    CHECK(check_accumulating_layer(context) == "cpu");
    check_accumulating_gemm(context);
    CHECK(chain.verdict_in(context).starts_with("unhealthy: gemm: "));
    CHECK(failure_of([&] { stemk::Context{chain.options({.force = "test"})}; })
              .starts_with(
                  "ProviderFailed: Forced execution provider 'test' failed health check: gemm: "));
  }
}

TEST_CASE("a fault on a large shape is redone on the next provider, and remembered") {
  for (const Fault fault : wrong_results) {
    for (const bool is_layer : {false, true}) {
      FaultyChain chain;
      chain.script.fault = fault;
      chain.script.from_size = 2000;
      const auto use = [&](const stemk::Context& context) {
        if (!is_layer) return check_accumulating_gemm(context);
        const std::string provider = check_accumulating_layer(context);
        CHECK(provider == "cpu");
      };
      const stemk::Context context{chain.options()};
      CHECK(context.chain().size() == 2);
      use(context);
      CHECK(context.chain() == std::vector<std::string>{"cpu"});
      CHECK(chain.verdict().starts_with("unhealthy: remembered: "));
      const stemk::Context forced{chain.options({.force = "test"})};
      CHECK(
          failure_of([&] {
            use(forced);
          }).starts_with("ProviderFailed: Forced execution provider 'test' failed health check: "));
    }
  }
}

TEST_CASE_FIXTURE(FaultyChain,
                  "silent or non-finite input proves nothing, so the spot check waits") {
  script.fault = Fault::Zeros;
  script.from_size = 2000;
  Random random{1};
  const LayerCase layer = large_layer(random);
  const stemk::Plan plan = layer.plan(stemk::Context{options()});
  const Tensor other{layer.input_shape, random};
  run(plan, other);
  std::fill_n(other.data(), other.layout().elements(), 0.0F);
  run(plan, other);
  CHECK(plan.provider_name() == "test");
  check_result(run(plan, layer.input), layer.expected());
  CHECK(plan.provider_name() == "cpu");
}

TEST_CASE_FIXTURE(FaultyChain, "plans on several threads all leave a provider that fails later") {
  Random random{1};
  const LayerCase layer = large_layer(random);
  const stemk::Context context{options()};
  const std::array plans{layer.plan(context), layer.plan(context)};
  run(plans[0], layer.input);
  script.fault = Fault::ThrowsHalfWay;
  std::array<Tensor, 4> outputs;
  std::vector<std::thread> threads;
  threads.reserve(outputs.size());
  for (Tensor& output : outputs) threads.emplace_back([&] { output = run(plans[0], layer.input); });
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& output : outputs) check_result(output, layer.expected());
  const int calls = script.calls;
  check_result(run(plans[1], layer.input), layer.expected());
  CHECK(script.calls == calls);
}

TEST_CASE_FIXTURE(FaultyChain, "running out of memory falls back, and is not remembered") {
  script.fault = Fault::OutOfMemory;
  CHECK(verdict() == "unhealthy: out of memory");
  script.from_size = 2000;
  CHECK(check_accumulating_layer(stemk::Context{options()}) == "cpu");
  CHECK(verdict() == "healthy: remembered");
  CHECK(failure_of([&] { check_accumulating_gemm(stemk::Context{options({.force = "test"})}); }) ==
        "OutOfMemory: gemm: out of memory");
}

TEST_CASE_FIXTURE(FaultyChain, "running out of threads is not remembered either") {
  script.fault = Fault::OutOfThreads;
  CHECK(verdict().starts_with("unhealthy: "));
  script.fault = Fault::None;
  CHECK(verdict() == "healthy: passed its probe");
}

TEST_CASE_FIXTURE(FaultyChain,
                  "a refusal at run time is credited to the provider that does the work") {
  script.fault = Fault::Declines;
  script.from_size = 2000;
  LogText log;
  {
    const stemk::Context context{options({.perf = true, .log = log.sink()})};
    CHECK(check_accumulating_layer(context) == "cpu");
    check_accumulating_gemm(context);
    CHECK(verdict_in(context).starts_with("healthy"));
    for (const char* line :
         {"Conv: passing over test: too large", "o700 runs on cpu", "NNN ran on cpu"})
      CHECK(log.has(line));
    CHECK(!log.has("ran on test"));
    log.text.clear();
  }
  CHECK((log.has("o700 on cpu") && log.has("NNN on cpu") && !log.has("on test")));

  log.text.clear();
  const stemk::Context measuring{options({.policy = stemk::Policy::measure, .log = log.sink()})};
  check_accumulating_layer(measuring);
  check_accumulating_gemm(measuring);
  CHECK((log.has("test is not timed: too large") && !log.has("test takes")));
}

TEST_CASE_FIXTURE(FaultyChain,
                  "a forced provider's refusal at run time is an error for that call") {
  script.fault = Fault::Declines;
  script.from_size = 2000;
  const stemk::Context context{options({.force = "test"})};
  CHECK(failure_of([&] { check_accumulating_gemm(context); }) ==
        "Unsupported: gemm: forced execution provider 'test' cannot do this problem: too large");
  Random random{1};
  const LayerCase layer = large_layer(random);
  const stemk::Plan plan = layer.plan(context);
  CHECK(failure_of([&] { run(plan, layer.input); }) ==
        "Unsupported: Conv: forced execution provider 'test' cannot do this problem: too large");
  script.fault = Fault::None;
  check_result(run(plan, layer.input), layer.expected());
  CHECK(plan.provider_name() == "test");
}

TEST_CASE("no fault of a provider with an accelerator reaches another process") {
  for (const Index from_size : {0, 2000}) {
    FaultyChain chain;
    chain.script.has_accelerator = true;
    chain.script.fault = Fault::Throws;
    chain.script.from_size = from_size;
    const stemk::Context context{chain.options({.policy = stemk::Policy::measure})};
    CHECK(check_accumulating_layer(context) == "cpu");
    CHECK(chain.verdict_in(context).starts_with("unhealthy"));
    // Without the accelerator, a stored verdict or winner would be obeyed.
    chain.script.has_accelerator = false;
    chain.script.fault = Fault::None;
    CHECK(check_accumulating_layer(stemk::Context{chain.options()}) == "test");
  }
}

TEST_CASE_FIXTURE(FaultyChain, "a stored fault is ignored for a provider with an accelerator") {
  script.fault = Fault::Throws;
  CHECK(verdict().starts_with("unhealthy"));
  script.fault = Fault::None;
  script.has_accelerator = true;
  CHECK(verdict() == "healthy: passed its probe");
}

TEST_CASE_FIXTURE(
    FaultyChain,
    "the caller's probe runs on the provider, and its verdict is scoped to the workload") {
  CHECK(verdict() == "healthy: passed its probe");
  const auto rejects = [](const stemk::Context& context) {
    return check_accumulating_layer(context) != "test";
  };
  CHECK(verdict({.probe = rejects, .workload = "a"}) ==
        "unhealthy: the caller's probe returned false");
  const auto accepts = [](const stemk::Context&) { return true; };
  CHECK(verdict({.probe = accepts, .workload = "a"}) ==
        "unhealthy: remembered: the caller's probe returned false");
  CHECK(verdict({.probe = accepts, .workload = "b"}) == "healthy: passed its probe");
  CHECK(verdict() == "healthy: remembered");
}

TEST_CASE_FIXTURE(FaultyChain, "a provider with its own threads is skipped beside the caller's") {
  script.own_threads = true;
  const auto in_turn = [](int count, const auto& task) {
    for (int i = 0; i < count; ++i) task(i);
  };
  CHECK(verdict({.parallel_for = in_turn}) ==
        "unavailable: it has its own threads, and the caller supplies the context's");
}

TEST_CASE_FIXTURE(FaultyChain, "a real-time plan is on the cpu provider, or fails") {
  Random random{1};
  LayerCase layer = large_layer(random);
  layer.options.realtime = true;
  CHECK(layer.plan(stemk::Context{options()}).provider() == EpKind::Cpu);
  CHECK(failure_of(
            [&] { static_cast<void>(layer.plan(stemk::Context{options({.force = "test"})})); }) ==
        "Unsupported: Conv: forced execution provider 'test' cannot do this problem: only the cpu "
        "provider is real-time safe");
}

TEST_CASE_FIXTURE(FaultyChain,
                  "measure remembers the winner, which fastest then uses and ordered does not") {
  const auto with = [&](stemk::Policy policy) {
    return stemk::Context{options({.threads = 1, .policy = policy})};
  };
  CHECK(check_accumulating_layer(with(stemk::Policy::fastest)) == "test");
  // Thousands of times the cpu kernels' time, so that no noise can change the winner.
  script.delay = std::chrono::milliseconds(30);
  CHECK(check_accumulating_layer(with(stemk::Policy::measure)) == "cpu");
  check_accumulating_gemm(with(stemk::Policy::measure));
  const int calls = script.calls;
  CHECK(check_accumulating_layer(with(stemk::Policy::fastest)) == "cpu");
  check_accumulating_gemm(with(stemk::Policy::fastest));
  CHECK(script.calls == calls);
  CHECK(check_accumulating_layer(with(stemk::Policy::ordered)) == "test");
}

TEST_CASE_FIXTURE(FaultyChain, "a winner holds only for its precision and activation") {
  Random random{1};
  LayerCase layer = large_layer(random);
  const Tensor a = Tensor::of({9, 9}, Order::Dense, random);
  const Tensor c{{9, 9}, random};
  const auto tries_backend = [&](stemk::Policy policy, stemk::Precision precision) {
    const stemk::Context context{options({.threads = 1, .policy = policy})};
    const int calls = script.calls;
    stemk::gemm(context, a, a, c, {.precision = precision});
    return script.calls > calls;
  };
  // The backend refuses while it is measured, so cpu wins whatever the times.
  CHECK(verdict() == "healthy: passed its probe");
  script.fault = Fault::Declines;
  static_cast<void>(
      layer.plan(stemk::Context{options({.threads = 1, .policy = stemk::Policy::measure})}));
  tries_backend(stemk::Policy::measure, stemk::Precision::exact);
  script.fault = Fault::None;

  CHECK(!tries_backend(stemk::Policy::fastest, stemk::Precision::exact));
  CHECK(tries_backend(stemk::Policy::fastest, stemk::Precision::reduced));
  const stemk::Context context{options({.threads = 1})};
  CHECK(layer.plan(context).provider_name() == "cpu");
  for (const stemk::Precision precision : {stemk::Precision::exact, stemk::Precision::reduced}) {
    layer.options.precision = precision;
    CHECK(layer.plan(context).provider_name() == "test");
  }
  layer.options.precision = stemk::Precision::fp32;
  for (const stemk::Activation activation : {stemk::Activation::gelu(), stemk::Activation::glu()}) {
    layer.options.activation = activation;
    CHECK(layer.plan(context).provider_name() == "test");
  }
}

TEST_CASE("the caller's log and probe may call the context") {
  for (const Index from_size : {0, 2000, 1000000}) {
    FaultyChain chain;
    chain.script.fault = Fault::Throws;
    chain.script.from_size = from_size;
    std::optional<stemk::Context> context;
    int reports = 0;
    bool inside = false;
    const auto log = [&](std::string_view /*line*/) {
      if (!context || std::exchange(inside, true)) return;
      reports += context->report().providers.empty() || context->chain().empty() ? 0 : 1;
      inside = false;
    };
    const auto probe = [&](const stemk::Context& /*forced*/) {
      return !context->report().chain.empty();
    };
    context.emplace(chain.options({.log = log, .probe = probe}));
    check_accumulating_layer(*context);
    CHECK(reports > 0);
  }
}

TEST_CASE("by default the cpu kernels serve, and no other provider is created") {
  const TemporaryFolder cache;
  const stemk::Context context{isolated({.cache_dir = cache.path().string()})};
  CHECK(check_accumulating_layer(context) == "cpu");
  check_accumulating_gemm(context);
  for (const stemk::ProviderStatus& provider : context.report().providers)
    CHECK(provider.info.version.empty() == (provider.kind != EpKind::Cpu));
  CHECK(std::filesystem::is_empty(cache.path()));
  CHECK(check_accumulating_layer(stemk::Context{isolated({.policy = stemk::Policy::ordered})}) ==
        context.chain().front());
}

template <EpKind Kind>
void check_tag() {
  if constexpr (stemk::backend_traits<Kind>::built_in) {
    if (is_absent(Kind)) return;
    FaultyChain chain;
    const stemk::Context context{chain.options({.force = "test"})};
    const int calls = chain.script.calls;
    Random random{1};
    const LayerCase layer = large_layer(random);
    const stemk::Conv conv{stemk::on<Kind>, context, layer.input.layout(),
                           layer.weights,   {},      layer.conv_options()};
    CHECK(conv.provider() == Kind);
    check_result(run(conv, layer.input), layer.expected());
    const Tensor a = Tensor::of({5, 5}, Order::Dense, random);
    const Tensor c{{5, 5}, random};
    stemk::gemm(stemk::on<Kind>, context, a, a, c);
    check_result(c, reference_gemm(a, a, c, {}));
    CHECK(stemk::Linear{stemk::on<Kind>, context, {2, 5}, a}.provider() == Kind);
    CHECK(stemk::ConvTranspose{stemk::on<Kind>, context, {1, 6, 9}, layer.weights}.provider() ==
          Kind);
    CHECK(chain.script.calls == calls);
  }
}

TEST_CASE("a static tag skips the resolver") {
  check_tag<EpKind::Cpu>();
  check_tag<EpKind::OneDNN>();
  check_tag<EpKind::Xnnpack>();
  check_tag<EpKind::Eigen>();
  check_tag<EpKind::Blas>();
  check_tag<EpKind::CoreML>();
}

TEST_CASE_FIXTURE(FaultyChain, "debug gives each decision, and perf a table at the end") {
  script.fault = Fault::Nan;
  LogText log;
  check_accumulating_layer(stemk::Context{options({.log = log.sink()})});
  CHECK(log.has("test is unhealthy: gemm: output [0, 0, 0]"));
  CHECK(log.has("Conv [1, 4, 700] to 6 k3s1d1o700 runs on cpu: direct along positions"));
  log.text.clear();
  {
    const stemk::Context context{options({.debug = false, .perf = true, .log = log.sink()})};
    for (int i = 0; i < 3; ++i) check_accumulating_gemm(context);
    check_accumulating_layer(context);
    CHECK(log.text.empty());
  }
  CHECK(std::count(log.text.begin(), log.text.end(), '\n') == 3);
  CHECK(log.has("           3 "));
  CHECK(log.has("gemm 1 x m60 n70 k20 NNN on cpu"));
}

}
}
