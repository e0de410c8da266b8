#include <atomic>
#include <fstream>
#include <future>
#include <limits>
#include <stemk/dispatch/settings/cores.hpp>
#include <stemk/kernels/platform/float_mode.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>
#include <thread>

#include "support/faulty_backend.hpp"
#include "support/layer_case.hpp"
#include "support/providers.hpp"
#if !defined(_WIN32) && !defined(__wasm__)
#include "support/process.hpp"
#endif
#ifdef _OPENMP
#include <stemk/backends/openmp.hpp>
#endif
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
#define STEMK_TEST_HEAP_SIZE 1
#include <malloc.h>
#endif

namespace test {
namespace {

/// Long enough to be shared among threads.
struct SharedWork {
  Random random{1};
  LayerCase layer =
      LayerCase::of(false, {1, 24, 2000}, {24, 24, 3}, 1, 1).fill(Order::Dense, random);
  Expected expected = layer.expected();

  [[nodiscard]] bool is_right(const stemk::Plan& plan) const {
    return relative_error(run(plan, layer.input), expected) < 5e-6;
  }
};

template <class Action>
auto on_thread(Action action) {
  return std::async(std::launch::async, action);
}

TEST_CASE_FIXTURE(SharedWork, "the bits depend on neither the threads nor whose they are") {
  std::atomic<int> tasks{0};
  const stemk::ParallelFor borrowed = [&](int count, const auto& task) {
    std::vector<std::future<void>> futures;
    for (int i = 0; i < count; ++i, ++tasks) futures.push_back(on_thread([&task, i] { task(i); }));
  };
  const auto values = [&](const stemk::Options& options) {
    return run(layer.plan(stemk::Context{isolated(options)}), layer.input).values();
  };
  const std::vector<float> alone = values({.threads = 1, .force_cpu = true});
  CHECK(same_bits(values({.threads = 5, .force_cpu = true}), alone));
  CHECK(same_bits(values({.threads = 3, .force_cpu = true, .parallel_for = borrowed}), alone));
  CHECK(tasks == 3);
}

TEST_CASE_FIXTURE(SharedWork, "threads plan and run on one context and one plan at once") {
  for_each_provider([&](const stemk::Context& context) {
    const stemk::Plan shared = layer.plan(context);
    std::array<std::future<bool>, 4> results;
    for (std::future<bool>& result : results) {
      result = on_thread([&] {
        Random own{2};
        std::vector<float> workspace(shared.workspace_size() + 1);
        const Tensor output{expected.shape, own};
        shared.run(layer.input, output, {.workspace = std::span{workspace}.subspan(1)});
        return relative_error(output, expected) < 5e-6 && is_right(shared) &&
               is_right(layer.plan(context)) && is_right(shared);
      });
    }
    for (std::future<bool>& result : results) CHECK(result.get());
  });
}

TEST_CASE_FIXTURE(SharedWork, "a plan is made, run and destroyed on three different threads") {
  for_each_provider([&](const stemk::Context& context) {
    std::optional<stemk::Plan> plan = on_thread([&] { return layer.plan(context); }).get();
    CHECK(on_thread([&] { return is_right(*plan); }).get());
    on_thread([&] { plan.reset(); }).get();
  });
}

TEST_CASE_FIXTURE(SharedWork, "the caller's tasks run once each, may call stemk, and may throw") {
  const stemk::Context context{isolated({.threads = 3})};
  const stemk::Plan plan = layer.plan(context);
  std::vector<int> right(7);
  context.parallel_for(
      7, [&](Index i) { right[static_cast<std::size_t>(i)] += is_right(plan) ? 1 : 0; });
  CHECK(right == std::vector<int>(7, 1));
  const auto fail = [](Index /*task*/) { throw std::range_error("mine"); };
  CHECK_NOTHROW(context.parallel_for(0, fail));
  CHECK_THROWS_AS(context.parallel_for(1000, fail), std::range_error);
  CHECK(is_right(plan));
}

#if defined(STEMK_X86_64) || defined(STEMK_AARCH64)
bool flushes_denormals() {
  const volatile float tiny = std::numeric_limits<float>::min();
  return tiny / 4 == 0;
}

TEST_CASE("tasks run in their caller's floating-point mode, whatever call started the threads") {
  const stemk::Context context{isolated({.threads = 3})};
  const auto flushing_threads = [&] {
    std::atomic<int> begun{0};
    std::atomic<int> flushing{0};
    context.parallel_for(3, [&](Index /*task*/) {
      for (++begun; begun < 3;) std::this_thread::yield();  // So each is on a thread of its own.
      flushing += flushes_denormals() ? 1 : 0;
    });
    return flushing.load();
  };
  for (int round = 0; round < 2; ++round) {
    {
      const stemk::cpu::FloatMode as_in_a_provider;
      CHECK(flushing_threads() == 3);
    }
    CHECK(flushing_threads() == 0);
  }
}

#ifdef _OPENMP
TEST_CASE("OpenMP's threads do not keep the mode of the provider's call that started them") {
  const auto flushing_threads = [] {
    int flushing = 0;
#pragma omp parallel num_threads(3) reduction(+ : flushing)
    flushing += flushes_denormals() ? 1 : 0;
    return flushing;
  };
  // A new thread has no team yet.
  on_thread([&] {
    {
      const stemk::cpu::FloatMode as_in_a_provider;
      const stemk::detail::TeamFloatMode team{3};
      CHECK(flushing_threads() == std::min(3, omp_get_thread_limit()));
    }
    CHECK(flushing_threads() == 0);
  }).get();
}
#endif
#endif

#ifdef STEMK_TEST_HEAP_SIZE
TEST_CASE("a run that finds the threads busy claims scratch for one thread only" *
          doctest::skip(is_brief())) {
  Random random{1};
  const LayerCase layer =
      LayerCase::of(false, {1, 32, 40000}, {32, 32, 3}).fill(Order::Dense, random);
  const Tensor y{{1, 32, 39998}, random};
  const Tensor a = Tensor::of({16, 256, 256}, Order::Dense, random);
  const Tensor c{a.layout(), random};
  const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const auto growth = [&](int threads, const std::function<void(const stemk::Context&)>& call) {
    const stemk::Context context{isolated({.threads = threads, .force_cpu = true})};
    const std::size_t before = heap();
    context.parallel_for(2, [&](Index task) {
      if (task == 0) call(context);
    });
    return std::max(heap(), before) - before;
  };
  const auto check_growth = [&](const std::function<void(const stemk::Context&)>& call) {
    CHECK(growth(16, call) <= 2 * growth(1, call) + 100000);
  };
  check_growth([&](const stemk::Context& context) { layer.plan(context).run(layer.input, y); });
  check_growth([&](const stemk::Context& context) { stemk::gemm(context, a, a.transposed(), c); });
  check_growth([&](const stemk::Context& context) { stemk::attention(context, a, a, a, c); });
}
#endif

/// Runs a job that ends only when all of its workers are in it, and calls `inside` then.
void gather(stemk::detail::Crew& crew, int count, const std::function<void()>& inside = [] {}) {
  std::atomic<int> begun{0};
  const auto job = [&](int worker) {
    for (++begun; begun < count;) std::this_thread::yield();
    if (worker == 0) inside();
  };
  crew.run(count, stemk::Job{&job});
  CHECK(begun == count);
}

void await_sleep(const stemk::detail::Crew& crew, int size) {
  for (int worker = 1; worker < size; ++worker) {
    while (!crew.is_asleep(worker)) std::this_thread::yield();
  }
}

TEST_CASE("a job wakes only the workers that it uses") {
  stemk::detail::Crew crew{5};
  gather(crew, 5);
  for (const int count : {2, 4, 3, 5}) {
    await_sleep(crew, 5);
    gather(crew, count, [&] {
      for (int worker = count; worker < 5; ++worker) CHECK(crew.is_asleep(worker));
    });
  }
}

TEST_CASE("a worker falls asleep while jobs go on without it") {
  stemk::detail::Crew crew{3};
  gather(crew, 3);
  const auto nothing = [](int /*worker*/) {};
  while (!crew.is_asleep(2)) crew.run(2, stemk::Job{&nothing});
  gather(crew, 3);
}

TEST_CASE("no call is lost on a worker that is falling asleep") {
  stemk::detail::Crew crew{4};
  for (int round = 0; round < 300; ++round) {
    gather(crew, 2 + round % 3);
    std::this_thread::sleep_for(std::chrono::microseconds(round));
  }
}

#if !defined(_WIN32) && !defined(__wasm__)
TEST_CASE(
    "a forked child runs a job alone, whether the workers were spinning, asleep or not begun") {
  stemk::detail::Crew crew{4};
  const auto runs_alone = [&] {
    int calls = 0;
    const auto count = [&](int /*worker*/) { ++calls; };
    crew.run(4, stemk::Job{&count});
    return calls == 1;
  };
  gather(crew, 3);
  CHECK(in_child(runs_alone) == 0);
  await_sleep(crew, 3);
  CHECK(in_child(runs_alone) == 0);
}
#endif

TEST_CASE("the default is at least one thread, and no more than the logical processors") {
  const int threads = stemk::Context{isolated({})}.threads();
  CHECK(threads >= 1);
  CHECK(threads <= static_cast<int>(std::thread::hardware_concurrency()));
}

#ifdef __linux__
TEST_CASE("a control group's quota limits the threads") {
  CHECK(stemk::detail::cores_in_quota("150000 100000\n") == 2);
  CHECK(stemk::detail::cores_in_quota("400000\n100000\n") == 4);
  CHECK(stemk::detail::cores_in_quota("max 100000\n") == 0);
  CHECK(stemk::detail::cores_in_quota("-1\n100000\n") == 0);
  CHECK(stemk::detail::cores_in_quota("") == 0);
}

TEST_CASE("the default counts cores and not SMT siblings, within the affinity and the quota") {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, const char* text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    std::ofstream{root.path() / name} << text << "\n";
  };
  const auto cores = [&](std::initializer_list<std::size_t> allowed) {
    cpu_set_t set{};
    for (const std::size_t cpu : allowed) CPU_SET(cpu, &set);
    return stemk::detail::usable_cores(set, root.path().c_str());
  };
  const std::initializer_list<std::size_t> all{0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(cores(all) == 8);
  // Siblings that are neighbours, siblings that are not, and two cores with no SMT.
  int cpu = 0;
  for (const char* siblings : {"0-1", "0-1", "2,4", "3,5", "2,4", "3,5", "6", "7"})
    write("sys/devices/system/cpu/cpu" + std::to_string(cpu++) + "/topology/thread_siblings_list",
          siblings);
  CHECK(cores(all) == 5);
  CHECK(cores({0, 1}) == 1);
  CHECK(cores({1, 4, 5}) == 3);

  write("proc/self/cgroup", "1:name=systemd:/other\n0::/outer/inner");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000");
  write("sys/fs/cgroup/outer/cpu.max", "350000 100000");
  CHECK(cores(all) == 4);
  CHECK(cores({2, 4}) == 1);
  write("sys/fs/cgroup/cpu.max", "300000 100000");
  CHECK(cores(all) == 3);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  CHECK(cores(all) == 2);
}
#endif

#if !defined(_WIN32) && !defined(__wasm__)
TEST_CASE_FIXTURE(SharedWork, "parent and child both compute after fork") {
  for (const stemk::Policy policy : {stemk::Policy::fastest, stemk::Policy::ordered}) {
    stemk::Options options = isolated({.threads = 2, .policy = policy});
    std::optional<stemk::Plan> plan = layer.plan(stemk::Context{options});
    CHECK(is_right(*plan));
    CHECK(in_child([&] {
            const bool right = is_right(*plan) && plan->provider() != stemk::EpKind::OneDNN;
            plan.reset();
            // A new context must not hang on OpenMP's lost threads. Builds without it include those
            // for qemu and ThreadSanitizer, which cannot start a thread here.
            if (!stemk::is_built_in(stemk::EpKind::OneDNN)) options.threads = 1;
            return right && is_right(layer.plan(stemk::Context{options}));
          }) == 0);
    CHECK(is_right(*plan));
  }
}
#endif

}
}
