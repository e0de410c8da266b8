// Times layer lists on each provider, with Google Benchmark.
#include <benchmark/benchmark.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "../examples/audio/process.hpp"
#include "gpu_timer.hpp"
#include "stemk_runner.hpp"
#include "table.hpp"

namespace bench {
namespace {

/// The column for the CUDA provider on data that stays on the GPU.
constexpr std::string_view resident = "resident";

struct Request {
  std::vector<std::string> lists{"htdemucs"};
  std::vector<std::string> providers;
  int threads = 0;
  std::string layout = "first";
  std::string precision = "fp32";
  std::string activation = "none";
  std::string weights = "fp32";
  bool remember = false;
};

List load_list(const std::string& name) {
  const std::filesystem::path shipped = std::filesystem::path(STEMK_LAYERS_DIR) / (name + ".jsonl");
  const std::filesystem::path path =
      !std::filesystem::is_regular_file(name) && std::filesystem::exists(shipped)
          ? shipped
          : std::filesystem::path(name);
  List list{path.stem().string(), {}};
  for (const Layer& layer : read_layer_list(path)) list.rows.push_back({layer, {}});
  return list;
}

/// The version and the instruction set or device of each provider that the contexts can use.
std::map<std::string, std::string> libraries_of(const std::vector<stemk::Context>& contexts) {
  std::map<std::string, std::string> libraries;
  for (const stemk::Context& context : contexts) {
    static_cast<void>(context.chain());
    for (const stemk::ProviderStatus& provider : context.report().providers) {
      if (provider.state != stemk::ProviderState::Healthy) continue;
      const stemk::BackendInfo& info = provider.info;
      libraries[provider.name] = "version " + info.version +
                                 (info.isa.empty() ? "" : "; ISA " + info.isa) +
                                 (info.device.empty() ? "" : "; on " + info.device);
    }
  }
  return libraries;
}

/// Registers one benchmark for each layer and provider, and collects their times.
class Session final : public benchmark::BenchmarkReporter {
 public:
  explicit Session(const Request& request)
      : request_(request),
        providers_(request.providers),
        precision_(precisions().at(request.precision)) {
    for (const std::string& name : request.lists) lists_.push_back(load_list(name));
    if (providers_.empty()) {
      providers_ = stemk::Context{{.threads = request.threads}}.chain();
      std::reverse(providers_.begin(), providers_.end());
      if (providers_.back() == "cuda") providers_.emplace_back(resident);
      providers_.emplace_back("auto");
    }
    if (request.remember) remember_winners();
    for (const std::string& provider : providers_) {
      const std::string forced = provider == "auto" ? "" : provider == resident ? "cuda" : provider;
      contexts_.emplace_back(stemk::Options{.threads = request.threads, .force = forced});
    }
    libraries_ = libraries_of(contexts_);
    for (const auto& [name, library] : libraries_) benchmark::AddCustomContext(name, library);
    peak_ = measure_peak(contexts_[0].isa(), contexts_[0].threads());
    for (bench::List& list : lists_) {
      for (Row& row : list.rows) add_benchmarks(list, row);
    }
  }

  bool ReportContext(const Context& /*context*/) override {
    const stemk::Report report = contexts_[0].report();
    std::cout << "stemk " << report.version << " on " << report.processor << " (" << report.isa
              << "), " << report.threads << " thread(s), channels " << request_.layout
              << ", precision " << request_.precision << ", activation " << request_.activation
              << ", weights " << request_.weights
              << "\nMeasured: " << std::lround(peak_.flops / 1e9) << " GFLOP/s peak, "
              << std::lround(peak_.bytes / 1e9)
              << " GB/s copy. Rates count the direct algorithm's arithmetic, so they can pass the "
                 "peak.\n";
    for (const auto& [name, library] : libraries_) std::cout << name << ": " << library << '\n';
    std::cout << std::flush;
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      Cell& cell = *cells_.at(run.run_name.function_name);
      const bool is_time = run.run_type == Run::RT_Iteration || run.aggregate_name == "median";
      if (!is_time || run.counters.count("flops") == 0) continue;
      const double seconds =
          run.GetAdjustedRealTime() / benchmark::GetTimeUnitMultiplier(run.time_unit);
      cell.seconds = cell.seconds == 0 ? seconds : std::min(cell.seconds, seconds);
    }
  }

  void Finalize() override {
    if (audio::errors_go_to_terminal()) std::cerr << "\r\033[K";
    for (const bench::List& list : lists_)
      print_table(std::cout, list, providers_, providers_.size() - 1, peak_);
  }

  [[nodiscard]] bool all_right() const {
    return std::none_of(cells_.begin(), cells_.end(),
                        [](const auto& entry) { return entry.second->failed; });
  }

 private:
  [[nodiscard]] Workload workload_of(const Layer& layer) const {
    Workload workload{layer, request_.layout == "last"};
    if (layer.operation != Operation::Gemm)
      workload.activation = activations().at(request_.activation);
    if (request_.weights == "fp16") workload.store_weights_as<stemk::Float16>();
    if (request_.weights == "bf16") workload.store_weights_as<stemk::BFloat16>();
    return workload;
  }

  void remember_winners() const {
    const stemk::Context context{{.threads = request_.threads, .policy = stemk::Policy::measure}};
    for (const bench::List& list : lists_) {
      std::cerr << "Finding and storing the winners of " << list.name << '\n';
      for (const Row& row : list.rows)
        plan_with_stemk(context, workload_of(row.layer), precision_.level).run();
    }
  }

  [[nodiscard]] bool is_on_gpu(std::size_t column) const {
    return providers_[column] == "cuda" || providers_[column] == resident;
  }

  void add_benchmarks(const bench::List& list, Row& row) {
    row.cells.resize(providers_.size());
    ++layers_;
    for (std::size_t column = 0; column < providers_.size(); ++column) {
      const std::string name = stemk::detail::concat(
          list.name, "/", layers_, "/", row.layer.description(), "/", providers_[column]);
      if (!cells_.emplace(name, &row.cells[column]).second)
        throw std::runtime_error("'" + providers_[column] + "' is given twice");
      auto* benchmark = benchmark::RegisterBenchmark(
          name.c_str(), [this, &row, column, number = layers_](benchmark::State& state) {
            time(state, row, column, number);
          });
      (is_on_gpu(column) ? benchmark->UseManualTime() : benchmark->UseRealTime())
          ->Unit(benchmark::kMicrosecond);
    }
  }

  /// The library calls a benchmark several times in a row, so the latest one stays prepared.
  void prepare(Row& row, std::size_t column, int number) {
    Cell& cell = row.cells[column];
    if (prepared_cell_ == &cell) return;
    prepared_cell_ = &cell;
    runner_ = {};
    if (std::exchange(prepared_row_, &row) != &row) {
      const bool terminal = audio::errors_go_to_terminal();
      std::cerr << (terminal ? "\r\033[K[" : "[") << number << '/' << layers_ << "] "
                << row.layer.description() << (terminal ? "" : "\n");
      workload_.reset();
      workload_ = workload_of(row.layer);
    }
    try {
      StemkRunner runner = providers_[column] == resident
                               ? plan_resident(contexts_[column], *workload_, precision_.level)
                               : plan_with_stemk(contexts_[column], *workload_, precision_.level);
      cell.error = workload_->error_of([&] {
        runner.run();
        runner.fetch();
      });
      cell.failed = !(cell.error <= precision_.tolerance);
      cell.note = cell.failed ? stemk::detail::concat(providers_[column], " is wrong on ",
                                                      row.layer.description(), ": relative error ",
                                                      cell.error)
                              : runner.algorithm();
      if (!cell.failed) runner_ = std::move(runner);
    } catch (const stemk::Error& error) {
      cell = {0, error.what(), error.code() != stemk::ErrorCode::Unsupported};
    }
  }

  void time(benchmark::State& state, Row& row, std::size_t column, int number) {
    prepare(row, column, number);
    if (!runner_.run) return state.SkipWithError(row.cells[column].note.c_str());
    if (is_on_gpu(column)) {
#if STEMK_WITH_CUDA
      const GpuTimer timer{contexts_[column].gpu()};
      for ([[maybe_unused]] const auto iteration : state)
        state.SetIterationTime(timer.seconds_of(runner_.run));
#endif
    } else {
      for ([[maybe_unused]] const auto iteration : state) runner_.run();
    }
    state.SetLabel(runner_.algorithm());
    state.counters["error"] = row.cells[column].error;
    state.counters["count"] = static_cast<double>(row.layer.count);
    state.counters["flops"] = {row.layer.flops(), benchmark::Counter::kIsIterationInvariantRate};
    state.counters["peak_flops"] = peak_.flops;
  }

  Request request_;
  std::vector<std::string> providers_;
  Precision precision_;
  std::vector<bench::List> lists_;
  std::vector<stemk::Context> contexts_;
  std::map<std::string, std::string> libraries_;
  Peak peak_{};
  std::map<std::string, Cell*> cells_;
  int layers_ = 0;
  const Row* prepared_row_ = nullptr;
  const Cell* prepared_cell_ = nullptr;
  std::optional<Workload> workload_;
  StemkRunner runner_;
};

/// Hands Google Benchmark its flags, after the defaults that they override. Returns false on a bad
/// one.
bool initialise_library(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"stemk-bench", "--benchmark_min_time=" STEMK_MIN_TIME,
                               "--benchmark_repetitions=2"});
  std::vector<char*> pointers;
  pointers.reserve(flags.size());
  for (std::string& flag : flags) pointers.push_back(flag.data());
  // The library keeps the first pointer, as the program's name.
  pointers[0] = const_cast<char*>("stemk-bench");
  int count = static_cast<int>(pointers.size());
  benchmark::Initialize(&count, pointers.data());
  return !benchmark::ReportUnrecognizedArguments(count, pointers.data());
}

}
}

int main(int argc, char** argv) try {
  bench::Request request;
  CLI::App app{"Times layer lists on each provider, and checks each result.", "stemk-bench"};
  app.add_option("lists", request.lists, "JSON Lines files, or names in bench/layers")
      ->capture_default_str();
  app.add_option("-p,--providers", request.providers,
                 "Comma list; 'auto' is the resolver's choice, and 'resident' is cuda on data that "
                 "stays on the GPU. Default: all")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-t,--threads", request.threads, "Default: all cores")->check(CLI::Range(1, 4096));
  app.add_option("-l,--layout", request.layout, "Where the channels are")
      ->check(CLI::IsMember({"first", "last"}))
      ->capture_default_str();
  app.add_option("--precision", request.precision)
      ->check(CLI::IsMember(bench::precisions()))
      ->capture_default_str();
  app.add_option("--activation", request.activation, "Fused into each layer")
      ->check(CLI::IsMember(bench::activations()))
      ->capture_default_str();
  app.add_option("--weights", request.weights, "The type in which they are stored")
      ->check(CLI::IsMember({"fp32", "fp16", "bf16"}))
      ->capture_default_str();
  app.add_flag("--remember", request.remember,
               "First find each layer's fastest provider, and store it for the default policy");
  app.allow_extras()->footer(
      "Google Benchmark's flags work too, such as --benchmark_filter=convT and "
      "--benchmark_out=times.json.");
  CLI11_PARSE(app, argc, argv)

  const std::vector<std::string> flags = app.remaining();
  if (!bench::initialise_library(flags)) return 2;
  bench::Session session{request};
  const bool own_output = std::any_of(flags.begin(), flags.end(), [](const std::string& flag) {
    return flag.starts_with("--benchmark_format");
  });
  const std::size_t matched = own_output ? benchmark::RunSpecifiedBenchmarks()
                                         : benchmark::RunSpecifiedBenchmarks(&session);
  return matched > 0 && session.all_right() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "stemk-bench: " << error.what() << '\n';
  return 1;
}
