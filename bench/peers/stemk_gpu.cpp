// stemk on data that stays on the GPU, as a contender in race.py. The arguments are the mode, and
// then "cold" or "warm":
//
//   stemk      the public API
//   libraries  only the algorithms that are cuBLAS's and cuDNN's
//   sweep      no contender: prints the time of every algorithm, tiling and division, for
//   fit_gpu_costs.py
#include <stemk/backends/cuda.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>

#include "gpu_graph.hpp"
#include "server.hpp"
#include "stemk_runner.hpp"

namespace bench {
namespace {

namespace cuda = stemk::cuda;
using stemk::View;
using Queue = std::function<void()>;

/// A workload's tensors on the GPU.
struct Tensors {
  stemk::Buffer input;
  stemk::Buffer weight;
  stemk::Buffer output;
};

using Copies = std::shared_ptr<std::vector<Tensors>>;

class Contest {
 public:
  explicit Contest(bool cold) : cold_(cold) {}

  /// The copy bandwidth, and half of cuBLAS's rate in TF32, which is what a split product costs.
  nlohmann::json greeting() {
    constexpr Index size = 8192;
    const Workload work{parse_layer(R"({"op":"gemm","m":8192,"n":8192,"k":8192})"), false};
    const Copies copies = upload(work);
    Tensors& t = copies->front();
    const View<const float> a = t.input.view();
    const View<const float> b = t.weight.view();
    const View<float> c = t.output.view();
    const Queue product = [&] {
      backend_.gemm(stemk::detail::validate_gemm(a, b, c, {.precision = stemk::Precision::reduced}),
                    cuda::Algorithm::product);
    };
    const stemk::BackendInfo info = backend_.info();
    return {{"version", STEMK_VERSION ", " + info.version + ", " + info.driver},
            {"isa", info.device.substr(0, info.device.rfind(' '))},
            {"flops", 1.0 * size * size * size / seconds({product}, 1)},
            {"bytes", 8.0 * size * size / seconds({[&] { stemk::copy(context_, a, c); }}, 5)}};
  }

  std::vector<Variant> through_api(const Workload& work) {
    const Copies copies = upload(work);
    std::vector<Queue> runs;
    std::string name;
    for (Tensors& t : *copies) {
      const StemkRunner runner = plan_on_views(context_, work, stemk::Precision::fp32,
                                               t.input.view(), t.weight.view(), t.output.view());
      runs.push_back(runner.run);
      name = runner.algorithm();
    }
    return {variant(work, copies, name, runs)};
  }

  std::vector<Variant> through_libraries(const Workload& work) {
    const Copies copies = upload(work);
    std::vector<Variant> variants;
    for_each_algorithm(
        work, copies, [&](cuda::Algorithm algorithm, const std::vector<Queue>& runs) {
          if (algorithm != cuda::Algorithm::tensor_cores && algorithm != cuda::Algorithm::direct)
            variants.push_back(variant(work, copies, name(algorithm), runs));
        });
    return variants;
  }

  nlohmann::json sweep(const Workload& work) {
    nlohmann::json reply{{"layer", work.layer.description()}};
    for_each_algorithm(work, upload(work), [&](cuda::Algorithm algorithm, const auto& runs) {
      const bool is_hopeless = algorithm == cuda::Algorithm::direct && work.layer.flops() > 2e9;
      if (!is_hopeless) reply["seconds"].push_back({name(algorithm), seconds(runs, 3)});
      if (algorithm == cuda::Algorithm::tensor_cores) reply["tilings"] = sweep_tilings(runs);
      if (algorithm == cuda::Algorithm::direct && work.layer.flops() < 1.5e8)
        reply["divisions"] = sweep_divisions(runs);
    });
    return reply;
  }

 private:
  /// Those whose estimate is within reach of the best.
  nlohmann::json sweep_tilings(const std::vector<Queue>& runs) {
    cuda::TensorCores& cores = *backend_.tensor_cores();
    const auto usual = cores.tiling_for;
    cuda::GemmSize size{};
    cores.tiling_for = [&](const cuda::GemmSize& asked) { return usual(size = asked); };
    runs[0]();
    const int count = cores.multiprocessors();
    const double reach = 2 * cuda::estimated_microseconds(size, usual(size), count);
    nlohmann::json all;
    cuda::for_each_tiling(size, [&](const cuda::Tiling& tiling) {
      if (cuda::estimated_microseconds(size, tiling, count) > reach) return;
      cores.tiling_for = [&](const cuda::GemmSize& /*size*/) { return tiling; };
      all.push_back({{"tiling", {tiling.columns, tiling.warpgroups, tiling.slices}},
                     {"seconds", seconds(runs, 1)},
                     {"terms", cuda::cost_terms(size, tiling, count)}});
    });
    cores.tiling_for = usual;
    return all;
  }

  /// Likewise.
  nlohmann::json sweep_divisions(const std::vector<Queue>& runs) {
    std::optional<cuda::DirectSize> size;
    backend_.division_for = [&](const cuda::DirectSize& asked) {
      return best_division(size.emplace(asked));
    };
    runs[0]();
    const double reach = 2 * estimated_microseconds(*size, best_division(*size));
    nlohmann::json all;
    for_each_division(*size, [&](const cuda::Division& division) {
      if (estimated_microseconds(*size, division) > reach) return;
      backend_.division_for = [&](const cuda::DirectSize& /*size*/) { return division; };
      all.push_back({{"division", {division.strip, division.batch, division.sharers}},
                     {"seconds", seconds(runs, 1)},
                     {"terms", cost_terms(*size, division)}});
    });
    backend_.division_for = cuda::best_division;
    return all;
  }

  /// Cold runs take turns on so many copies that none is still in the cache when its turn comes.
  Copies upload(const Workload& work) {
    const auto count =
        static_cast<std::size_t>(cold_ ? std::min(std::ceil(120e6 / work.layer.bytes()), 32.0) : 1);
    auto copies = std::make_shared<std::vector<Tensors>>();
    for (std::size_t i = 0; i < count; ++i) {
      const auto like = [&](const View<float>& view) {
        return stemk::Buffer{context_, view.layout().on(context_.gpu())};
      };
      Tensors& t =
          copies->emplace_back(Tensors{like(work.input), like(work.weight), like(work.output)});
      t.input.copy_from(i == 0 ? work.input : copies->front().input.view());
      t.weight.copy_from(i == 0 ? work.weight : copies->front().weight.view());
    }
    return copies;
  }

  /// The time of one run, in a graph of at least 8.
  double seconds(const std::vector<Queue>& runs, std::size_t launches) {
    const std::size_t count = stemk::detail::to_size(stemk::detail::round_up(8, std::ssize(runs)));
    runs[0]();
    const GpuGraph graph{stream_, [&] {
                           for (std::size_t i = 0; i < count; ++i) runs[i % runs.size()]();
                         }};
    return graph.median_seconds(launches) / static_cast<double>(count);
  }

  Variant variant(const Workload& work, const Copies& copies, const std::string& name,
                  const std::vector<Queue>& runs) {
    return {name,
            [copies, runs, output = work.output] {
              copies->front().output.copy_from(output);
              runs[0]();
              copies->front().output.copy_to(output);
            },
            [this, runs] { return seconds(runs, 5); }};
  }

  /// Calls `visit(algorithm, runs)`, with a run on each copy.
  template <class Visit>
  void for_each_algorithm(const Workload& work, const Copies& copies, const Visit& visit) {
    if (work.layer.operation == Operation::Gemm) {
      visit(cuda::Algorithm::product, products(*copies, cuda::Algorithm::product));
      if (backend_.tensor_cores() != nullptr)
        visit(cuda::Algorithm::tensor_cores, products(*copies, cuda::Algorithm::tensor_cores));
      return;
    }
    const PlannedForm form{work};
    for (const cuda::Algorithm algorithm : backend_.algorithms_for(form.problem)) {
      try {
        visit(algorithm, layers(*copies, form, algorithm));
      } catch (const stemk::Error& error) {
        if (error.code() != stemk::ErrorCode::Unsupported) throw;
      }
    }
  }

  std::vector<Queue> products(std::vector<Tensors>& copies, cuda::Algorithm choice) {
    std::vector<Queue> runs;
    runs.reserve(copies.size());
    for (Tensors& t : copies) {
      runs.emplace_back([this, &t, choice] {
        backend_.gemm(stemk::detail::validate_gemm(t.input.view(), t.weight.view(), t.output.view(),
                                                   {.precision = stemk::Precision::fp32}),
                      choice);
      });
    }
    return runs;
  }

  std::vector<Queue> layers(std::vector<Tensors>& copies, const PlannedForm& form,
                            cuda::Algorithm algorithm) {
    std::vector<Queue> runs;
    for (Tensors& t : copies) {
      const std::shared_ptr kernel = backend_.plan(form.problem, form.weights, algorithm);
      const View<const float> x{t.input.view().data(), form.input.layout().on(context_.gpu())};
      const View<float> y{t.output.view().data(), form.output.layout().on(context_.gpu())};
      runs.emplace_back([this, kernel, x, y] { kernel->run({x, y}, nullptr, pool_); });
    }
    return runs;
  }

  bool cold_;
  GpuStream stream_;
  stemk::Context context_{{.force = "cuda", .cuda_stream = stream_.get()}};
  stemk::detail::CudaBackend backend_{{.cuda_stream = stream_.get()},
                                      {stemk::detail::Engine::isas()[0], {}}};
  stemk::detail::ThreadPool pool_{1, {}};
};

}
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("it is started by ./run peers --gpu");
  const std::string mode = argv[1];
  bench::Contest contest{argv[2] == std::string_view("cold")};
  const bench::Arguments arguments{argc - 2, argv + 2};
  if (mode != "sweep") {
    return bench::serve(arguments, contest.greeting(), [&](const bench::Workload& work) {
      return mode == "stemk" ? contest.through_api(work) : contest.through_libraries(work);
    });
  }
  for (std::string line; std::getline(std::cin, line);)
    std::cout << contest.sweep({bench::parse_layer(line), arguments.channels_last}) << '\n'
              << std::flush;
} catch (const std::exception& error) {
  std::cerr << "stemk-gpu-peer: " << error.what() << '\n';
  return 1;
}
