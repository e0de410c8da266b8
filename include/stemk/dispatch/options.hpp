// A context's settings. docs/providers.md lists the environment variable of each.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stemk/backends/backend.hpp"

namespace stemk::inline STEMK_ABI {

class Context;
struct Options;

namespace detail {
class Runtime;
class Supervisor;
/// It and the classes that it makes are templates, so that they exist only in a program that calls
/// it. g++ compiles any class that a virtual call might reach.
template <class Lazily = void>
std::unique_ptr<Supervisor> make_supervisor(Runtime& runtime, const Options& options);
}

/// A backend that is not yet created, for `Options::backends`.
struct NamedBackend {
  template <class Lazily = void>
  NamedBackend(std::string its_name, BackendFactory factory)
      : name(std::move(its_name)),
        create(std::move(factory)),
        make_supervisor(detail::make_supervisor<Lazily>) {}

  std::string name;
  BackendFactory create;
  /// For stemk's own use: only a program that has a backend compiles the code that checks one.
  std::unique_ptr<detail::Supervisor> (*make_supervisor)(detail::Runtime&, const Options&);
};

/// Names a backend, which is created as `B(setup, arguments...)` when it is first wanted.
template <Backend B, class... Arguments>
NamedBackend named_backend(std::string name, Arguments... arguments) {
  return {std::move(name), detail::factory_of<B>(arguments...)};
}

/// How a provider is picked from the chain for each problem.
enum class Policy {
  fastest,  ///< A remembered winner, or else a cheap rule. It times nothing.
  measure,  ///< Times the candidates, and remembers the winner.
  ordered,  ///< The first that can do the problem.
};

/// A provider, by its kind or by its name.
struct ProviderName {
  std::string text;

  ProviderName() = default;
  ProviderName(EpKind kind) : text(name(kind)) {}
  ProviderName(const char* name) : text(name) {}
  ProviderName(std::string name) : text(std::move(name)) {}
};

/// Calls `task(i)` once for each `i` below `count`, on any threads, and returns when all are done.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

/// A field that is set wins over its environment variable.
struct Options {
  int threads = 0;  ///< 0 means the physical cores that affinity and the cgroup quota allow.

  // Any of these four overrides all of the force, disable and filter variables.
  bool force_cpu = false;
  ProviderName force{};  ///< Only this provider: if it cannot serve, that is an error.
  std::vector<ProviderName> disable{};
  std::string device_filter{};

  std::optional<Policy> policy{};
  std::string max_isa{};  ///< Caps the cpu kernels: `generic`, `wasm`, `neon`, `avx2` or `avx512`.

  std::string cache_dir{};  ///< In UTF-8.
  std::optional<bool> cache_bypass{};
  std::optional<bool> cache_reset{};

  std::optional<bool> debug{};  ///< Reports each decision. The default is on if `log` is set.
  std::optional<bool> perf{};   ///< Reports the time of each layer when the context ends.
  std::function<void(std::string_view line)>
      log{};  ///< In place of stderr. Any thread may call it.

  bool read_environment = true;  ///< Plug-ins should turn this off.
  ParallelFor parallel_for{};    ///< The caller's threads, in place of stemk's.
  /// The `cudaStream_t` that all GPU work is queued on. Null is the default stream.
  void* cuda_stream = nullptr;

  std::vector<NamedBackend> backends{};  ///< The caller's own, which come first in the order.
  /// A further health check of each provider but `cpu`, on a context that is forced to it.
  /// Returning false or throwing marks the provider unhealthy.
  std::function<bool(const Context&)> probe{};
  std::string workload{};  ///< Scopes remembered verdicts to one model.

  std::string blas_library{};  ///< The file that `blas` opens, in place of the system's usual one.
  std::string ort_library{};  ///< Likewise ONNX Runtime's, for `coreml`, `directml` and `ort:NAME`.
  /// ONNX Runtime's providers, which follow `backends` as `ort:NAME`: a comma list of
  /// `NAME;key=value;...`.
  std::string ort_providers{};
};

}
