#include <bits/stdc++.h>
#include <unistd.h>
#include <nlohmann/json.hpp>
#define private public
#include <stemk/backends/cuda.hpp>
#include <stemk/kernels/platform/thread_pool.hpp>
#include <stemk/core/validate/products.hpp>
#include "gpu_graph.hpp"
#include "layer_list.hpp"
using namespace stemk; using namespace stemk::detail; namespace cu = stemk::cuda; using nlohmann::json; using cu::Algorithm;
using Queue = std::function<void()>;
using Key = std::tuple<int, std::string, cu::Kernel::Variant>;
std::map<Key, std::shared_future<std::string>> cubins;
std::deque<std::packaged_task<std::string()>> jobs; std::mutex jm;
cu::Compiler* comp;
int device_exp(int e) { return e & ~(128 | 256 | 32768 | 131072); }
void want(int exp, cu::Kernel k) {
  exp = device_exp(exp);
  Key key{exp, k.name, k.variant};
  if (cubins.count(key)) return;
  std::packaged_task<std::string()> t([=] { cu::EXP = exp; std::string src = k.source(k.variant), path = std::string(getenv("TINY") ? "/nowhere/" : "/tmp/cubins/") + std::to_string(std::hash<std::string>{}(src));
    if (std::ifstream f{path}) return std::string(std::istreambuf_iterator<char>(f), {});
    std::string code = comp->compile(src, 90); std::string tmp = path + "." + std::to_string(getpid()); std::ofstream(tmp) << code; rename(tmp.c_str(), path.c_str()); return code; });
  cubins[key] = t.get_future().share(); std::lock_guard l(jm); jobs.push_back(std::move(t));
}
double now() { static auto t0 = std::chrono::steady_clock::now(); return std::chrono::duration<double>(std::chrono::steady_clock::now() - t0).count(); }
std::vector<int> ints(std::string s) { std::vector<int> v; std::stringstream ss(s); for (std::string x; getline(ss, x, ',');) v.push_back(stoi(x)); return v; }
int main(int argc, char** argv) {
  now(); comp = new cu::Compiler;
  std::string mode = argv[1];
  if (mode == "dump") {  // dump kind exp variant out
    cu::EXP = atoi(argv[3]); auto v = ints(argv[4]); v.resize(8);
    cu::Kernel k = argv[2][0] == 'd' ? cu::direct_kernel({}) : argv[2][0] == 'p' ? cu::pass_kernel() : cu::HopperVariant{}.kernel();
    std::copy(v.begin(), v.end(), k.variant.begin());
    std::ofstream(std::string(argv[5]) + ".cu") << k.source(k.variant);
    std::ofstream(argv[5]) << comp->compile(k.source(k.variant), 90); printf("%.2f s\n", now()); return 0;
  }
  // mode (letters: l libs, o own defaults, d divisions, t tilings), file, first|last, exps, reach
  bool last = argv[3] == std::string("last"); auto exps = ints(argv[4]); double reach = atof(argv[5]);
  for (unsigned i = 0; i + 1 < std::max(3u, std::thread::hardware_concurrency()); ++i) std::thread([] { for (;;) { std::packaged_task<std::string()> t; { std::lock_guard l(jm); if (!jobs.empty()) { t = std::move(jobs.front()); jobs.pop_front(); } } if (t.valid()) t(); else usleep(2000); } }).detach();
  std::vector<std::string> lines; { std::ifstream f(argv[2]); for (std::string l; getline(f, l);) lines.push_back(l); }
  const bool tiny = getenv("TINY");
  const Index pool_n = tiny ? 1 << 20 : 24 << 20, arena = 7 * pool_n;
  std::vector<float> pool(pool_n); { uint32_t s = 1; for (auto& x : pool) { s = s * 1664525 + 1013904223; x = (s >> 8) * 0x1p-23f - 1; } }
  struct L { bench::Layer layer; LayerProblem problem; LayerWeights w; Layout in, out; };
  std::vector<L> ls;
  for (auto& line : lines) {
    L l; l.layer = bench::parse_layer(line); auto& y = l.layer; bool cl = last && !y.is_product();
    l.in = cl ? Layout::channels_last(y.input) : Layout(y.input); l.out = cl ? Layout::channels_last(y.output) : Layout(y.output);
    if (y.operation != Operation::Gemm) {
      l.w = {View<const float>{pool.data(), y.weight}, y.bias ? View<const float>{pool.data() + 77, Shape{y.output[1]}} : View<const float>{}, {}};
      if (y.operation == Operation::Linear) { l.in = Layout{{1, y.input[1], y.input[0]}, {0, 1, y.input[1]}}; l.out = Layout{{1, y.output[1], y.output[0]}, {0, 1, y.output[1]}}; l.w.weights = l.w.weights.reshape({y.weight[0], -1, 1}); }
      l.problem = validate_layer(y.operation, l.in, l.w, y.options());
    }
    ls.push_back(l);
  }
  auto tilings_of = [&](cu::GemmSize size) { std::vector<cu::Tiling> v; auto b = cu::best_tiling(size, 132); double lim = reach * cu::estimated_microseconds(size, b, 132);
    if (mode.contains('t')) cu::for_each_tiling(size, [&](cu::Tiling t) { if (cu::estimated_microseconds(size, t, 132) <= lim && (t.lookahead == 1 || cu::EXP == 0 || cu::EXP == 16)) v.push_back(t); }); return v; };
  auto divisions_of = [&](const L& l) { std::vector<cu::Division> v; if (!mode.contains('d')) return v; cu::DirectSize size{l.problem, l.problem.output}; double lim = reach * cu::estimated_microseconds(size, cu::best_division(size));
    cu::for_each_division(size, [&](cu::Division d) { if (cu::estimated_microseconds(size, d) <= lim) v.push_back(d); }); return v; };
  auto plausible = [&](const L& l) { return l.layer.flops() < 1.5e8 || (l.layer.flops() < 1e9 && (l.problem.in_per_group() <= 2 || l.problem.out_per_group() <= 2)); };
  std::vector<std::vector<std::vector<cu::Kernel>>> needs(ls.size());
  for (size_t i = 0; i < ls.size(); ++i) for (int e : exps) {
    auto& l = ls[i]; auto& y = l.layer; std::vector<cu::Kernel> ks{cu::pass_kernel(), cu::pack_kernel()};
    cu::GemmSize size; cu::ImplicitGemm form; cu::EXP = e;
    if (y.operation == Operation::Gemm) { size = {y.input[0], y.input[1], y.output[2], ceil_div(y.input[2], 32)}; form = cu::describe_product({pool.data(), y.input}, {{pool.data(), y.output}}); }
    else { cu::Lowering lo{l.problem}; size = lo.size(); form = lo.describe({pool.data(), l.in}, {{pool.data(), l.out}});
      auto add = [&](cu::Division d) { ks.push_back(cu::direct_kernel({l.problem.spatial_rank(), d.strip, d.batch, l.problem.transposed(), true})); };
      if (plausible(l) && (mode.contains('o') || mode.contains('d'))) { add(cu::best_division({l.problem, l.problem.output})); for (auto d : divisions_of(l)) add(d); }
      if (l.problem.transposed() && mode.contains('l')) add(cu::best_division({cu::gather_of(l.problem), l.problem.output})); }
    if (mode.contains('o') || mode.contains('t')) { auto ts = tilings_of(size); ts.push_back(cu::best_tiling(size, 132));
      for (auto t : ts) ks.push_back(cu::TensorCores::tiled(form, size.groups, t, Precision::fp32).kernel); }
    for (auto& k : ks) want(e, k);
    needs[i].push_back(ks);
  }
  fprintf(stderr, "%zu kernels\n", cubins.size());
  if (getenv("PRE")) { for (auto& [k, f] : cubins) f.get(); _exit(0); }
  std::optional<bench::GpuStream> ostream; if (!tiny) ostream.emplace();
  CudaBackend backend{{.cuda_stream = tiny ? nullptr : ostream->get()}, {Engine::isas()[0], {}}};
  ThreadPool tp{1, {}}; cu::Gpu::Current cur{backend.gpu_}; auto& gpu = backend.gpu_; auto& dr = gpu.driver_; Device dev = gpu.device();
  auto A = gpu.allocate(arena), B = gpu.allocate(arena), C = gpu.allocate(arena);
  auto at = [&](float* p, Layout l) { return View<float>{p, l.on(dev)}; };
  for (Index o = 0; o < arena; o += pool_n) for (auto* p : {A.get(), B.get()}) gpu.copy(View<const float>{pool.data(), Shape{pool_n}}, at(p + o, Shape{pool_n}));
  std::map<Key, cu::Gpu::Loaded> loaded;
  auto use = [&](int e, const std::vector<cu::Kernel>& ks) { cu::EXP = e; gpu.kernels_.clear(); std::set<Key> seen;
    for (auto& k : ks) { Key key{device_exp(e), k.name, k.variant}; if (!seen.insert(key).second) continue;
      if (!loaded.count(key)) { CUmodule m; CUfunction f; dr.check(dr.cuModuleLoadData(&m, cubins[key].get().data())); dr.check(dr.cuModuleGetFunction(&f, m, k.name)); dr.check(dr.cuFuncSetAttribute(f, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 227 << 10)); loaded[key] = {k, {}, f}; }
      gpu.kernels_.push_back(loaded[key]); } };
  auto& cores = *backend.tensor_cores(); auto usual = cores.tiling_for; int wrong = 0;
  for (size_t li = 0; li < ls.size(); ++li) try {
    alarm(25);
    auto& l = ls[li]; auto& y = l.layer; json r{{"line", lines[li]}, {"layer", y.description()}, {"last", last}, {"flops", y.flops()}, {"bytes", y.bytes()}};
    const Index count = std::min(std::ceil(120e6 / y.bytes()), 32.0), outs = l.out.elements();
    auto off = [&](Index n, Index i) { return i * round_up(n, 128); };
    std::vector<float> ref;
    auto measure = [&](const std::vector<Queue>& runs) -> double {
      const Index n = std::min<Index>(outs, 16384); std::vector<float> got(2 * n);
      { cu::Gpu::Turn t{gpu}; t.fill(C.get(), n, NAN); t.fill(C.get() + outs - n, n, NAN); }
      runs[0]();
      gpu.copy(at(C.get(), Shape{n}), View<float>{got.data(), Shape{n}}); gpu.copy(at(C.get() + outs - n, Shape{n}), View<float>{got.data() + n, Shape{n}});
      if (ref.empty()) ref = got;
      double e = 0, s = 0; for (Index i = 0; i < 2 * n; ++i) e += std::pow(got[i] - ref[i], 2), s += ref[i] * ref[i];
      bool bad = !(e <= 4e-10 * s) && !(cu::EXP & 3584); wrong += bad;
      if (tiny) return bad ? -1 : 1;
      size_t total = round_up(8, runs.size());
      bench::GpuGraph g{*ostream, [&] { for (size_t i = 0; i < total; ++i) runs[i % runs.size()](); }};
      return std::round(g.median_seconds(y.flops() > 2e9 ? 1 : 3) / total * 1e8) / 100 * (bad ? -1 : 1); };
    auto runs_of = [&](Algorithm a) { std::vector<Queue> runs; std::shared_ptr<LayerKernel> k;
      for (Index i = 0; i < count; ++i) {
        View<const float> x = at(A.get() + off(l.in.elements(), i), l.in); View<float> o = at(C.get() + off(outs, i), l.out);
        if (y.operation == Operation::Gemm) { auto& w = y.weight; float* p = B.get() + off(w.elements(), i); View<const float> b = y.trans_b ? at(p, Shape{w[0], w[2], w[1]}).transposed() : at(p, w);
          runs.push_back([&, x, b, o, a] { backend.gemm(validate_gemm(x, b, o, {.precision = Precision::fp32}), a); }); continue; }
        if (!k || count * y.bytes() > 20e6) k = backend.plan(l.problem, l.w, a);
        runs.push_back([&, k, x, o] { k->run({x, o}, nullptr, tp); }); }
      return runs; };
    std::vector<Algorithm> algos = y.operation == Operation::Gemm ? std::vector{Algorithm::product, Algorithm::tensor_cores} : backend.algorithms_for(l.problem, {true, y.bias});
    r["choice"] = name(algos[0]); std::sort(algos.rbegin(), algos.rend());
    for (Algorithm a : algos) try {
      bool own = a == Algorithm::direct || a == Algorithm::tensor_cores;
      if (!(mode.contains(own ? 'o' : 'l') || (own && mode.contains(a == Algorithm::direct ? 'd' : 't')))) continue;
      if (a == Algorithm::direct && !plausible(l)) continue;
      if (a == Algorithm::tensor_cores && y.operation != Operation::Gemm && y.groups > 32 && y.weight[1] == 1) continue;
      if (!own && y.flops() > 1e8 && y.operation != Operation::Gemm && y.weight[0] <= 2 && y.weight[2] > 5000) continue;
      use(exps[0], needs[li][0]); auto runs = runs_of(a);
      for (size_t ei = 0; ei < (own ? exps.size() : 1); ++ei) {
        use(exps[ei], needs[li][ei]); std::string es = std::to_string(exps[ei]); alarm(25);
        double t = measure(runs); if (ei == 0) r["us"][name(a)] = t;
        if (a == Algorithm::direct) for (auto d : divisions_of(l)) { cu::FORCED = d; r["div"][es].push_back({d.strip, d.batch, d.sharers, measure(runs)}); cu::FORCED = {}; }
        if (a == Algorithm::tensor_cores) { cu::GemmSize size{}; cores.tiling_for = [&](const cu::GemmSize& s) { return usual(size = s); }; runs[0]();
          r["size"] = {size.groups, size.rows, size.columns, size.chunks};
          if (t < 600) for (auto ti : tilings_of(size)) { cores.tiling_for = [&](const cu::GemmSize&) { return ti; }; r["til"][es].push_back({ti.columns, ti.warpgroups, ti.slices, ti.lookahead, measure(runs)}); }
          cores.tiling_for = usual; }
      }
    } catch (const Error& e) { if (e.code() != ErrorCode::Unsupported) throw; }
    std::cout << r << std::endl;
  } catch (const std::exception& e) { fprintf(stderr, "%s: %s\n", lines[li].c_str(), e.what()); _exit(1); }
  fprintf(stderr, "%s %s: %.1f s, %d wrong\n", argv[1], argv[2], now(), wrong); _exit(0);
}
