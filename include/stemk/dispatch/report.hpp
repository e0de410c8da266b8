// What a context knows about itself.
#pragma once

#include <string>
#include <vector>

#include "stemk/backends/backend.hpp"

namespace stemk::inline STEMK_ABI {

/// What a context knows of a provider.
enum class ProviderState {
  Untried,  ///< It has not been wanted yet.
  Healthy,
  Unhealthy,    ///< It failed a probe or a call, now or within the last week.
  Unavailable,  ///< It is not built in, or cannot be created or used here.
  Disabled,     ///< A force or disable setting leaves it out.
  Filtered,     ///< The device filter leaves it out.
};

constexpr std::string_view name(ProviderState state) {
  const std::array names{"untried", "healthy", "unhealthy", "unavailable", "disabled", "filtered"};
  return names[static_cast<std::size_t>(state)];
}

/// One provider, and why it is in or out of the chain.
struct ProviderStatus {
  EpKind kind = EpKind::Cpu;
  std::string name{};
  ProviderState state = ProviderState::Untried;
  std::string reason{};
  std::vector<std::string> devices{};  ///< Each name selects that device in a filter.
  BackendInfo info{};                  ///< Empty until it has been created.
  int device = 0;                      ///< Which of `devices` it uses.
};

/// A setting that is not at its default.
struct SettingInForce {
  std::string source;  ///< The variable, or the field of `Options`.
  std::string value;
};

/// A context's machine, settings and providers, as `stemk-info` prints them.
struct Report {
  std::string version;
  std::string processor;
  std::string isa;
  bool optimised = true;  ///< False if the kernels were compiled without optimisation.
  int threads = 1;
  std::string policy;
  std::string cache_dir;  ///< Empty if there is no place for it.
  std::vector<SettingInForce> settings;
  std::vector<ProviderStatus> providers;
  std::vector<std::string> chain;  ///< The healthy and untried providers, in order.
};

}
