// Which providers may be tried, and in what order. A pure function of settings and a target.
#pragma once

#include "stemk/dispatch/settings/settings.hpp"

namespace stemk::inline STEMK_ABI::detail {

constexpr const char* not_built_in = "not built into this program";

/// Why a known provider cannot be used in a build for a target, or null.
inline const char* unavailability(EpKind kind, Target target, bool built_in) {
  if (!provider_order(target).contains(kind)) return "not supported on this platform";
  return built_in ? nullptr : not_built_in;
}

inline const char* device_type(const ProviderStatus& provider) {
  const EpKind kind = provider.kind;
  if (kind == EpKind::Cuda || kind == EpKind::CoreML || kind == EpKind::DirectML) return "gpu";
  return is_ort_name(provider.name) && provider.name != "ort:cpu" ? "accelerator" : "cpu";
}

[[noreturn]] inline void fail_to_activate(const std::string& name, const std::string& reason) {
  fail(ErrorCode::ProviderFailed, "Failed to activate forced execution provider '", name,
       "': ", reason);
}

/// The caller's backends, ONNX Runtime's providers, the target's order, and then the known
/// providers that it leaves out.
STEMK_COLD inline std::vector<ProviderStatus> all_providers(
    const std::vector<NamedBackend>& backends, const std::vector<std::string>& ort_providers,
    Target target, bool (*built_in)(EpKind)) {
  std::vector<ProviderStatus> providers(backends.size() + ort_providers.size() +
                                        known_providers().size());
  ProviderStatus* next = providers.data();
  const auto add = [&](EpKind kind, std::string_view name, const char* why_unavailable) {
    next->kind = kind;
    if (why_unavailable != nullptr) {
      next->state = ProviderState::Unavailable;
      next->reason = why_unavailable;
    }
    next++->name = name;
  };
  for (const NamedBackend& backend : backends)
    add(EpKind::Custom, canonical_name(backend.name), nullptr);
  for (const std::string& entry : ort_providers)
    add(EpKind::Custom, ort_name(entry), built_in(EpKind::CoreML) ? nullptr : not_built_in);
  const auto add_known = [&](EpKind kind) {
    add(kind, name(kind), unavailability(kind, target, built_in(kind)));
  };
  for (const EpKind kind : provider_order(target)) add_known(kind);
  for (const EpKind kind : known_providers()) {
    if (!provider_order(target).contains(kind)) add_known(kind);
  }
  return providers;
}

/// Every provider. Those that are left `Untried` are the chain, before any health check.
/// Counting GPUs is slow, so it is done only for a filter that needs it.
STEMK_COLD inline std::vector<ProviderStatus> resolve(const Settings& settings,
                                                      const std::vector<NamedBackend>& backends,
                                                      Target target, bool (*built_in)(EpKind),
                                                      int (*count_gpus)()) {
  std::vector<ProviderStatus> providers =
      all_providers(backends, settings.ort_providers, target, built_in);
  std::vector<ListedDevice> devices;
  for (const ProviderStatus& provider : providers) {
    if (provider.state != ProviderState::Untried) continue;
    const int count = provider.kind != EpKind::Cuda   ? 1
                      : settings.filter.counts_gpus() ? count_gpus()
                                                      : 0;
    for (int i = 0; i < count; ++i) devices.push_back({provider.name, device_type(provider)});
  }
  std::string device_names;
  bool any_left = false;
  for (ProviderStatus& provider : providers) {
    const auto leave_out = [&](ProviderState state, const std::string& reason) {
      provider.state = state;
      provider.reason = reason;
    };
    if (provider.state == ProviderState::Untried) {
      bool matches = settings.filter.description().empty();
      for (std::size_t i = 0; i < devices.size(); ++i) {
        if (devices[i].provider != provider.name) continue;
        if (!matches) provider.device = static_cast<int>(provider.devices.size());
        matches = matches || settings.filter.matches(devices, i);
        provider.devices.push_back(DeviceFilter::name_of(devices, i));
        add_word(device_names, provider.devices.back());
      }
      if (!settings.forced.empty() && provider.name != settings.forced) {
        leave_out(ProviderState::Disabled, concat(settings.forced_by, " forces ", settings.forced));
      } else if (has_word(settings.disabled, provider.name)) {
        leave_out(ProviderState::Disabled, concat("listed in ", settings.disabled_by));
      } else if (!matches) {
        leave_out(ProviderState::Filtered,
                  concat("no device matches ", settings.filter.description()));
      }
    }
    any_left = any_left || provider.state == ProviderState::Untried;
    if (provider.name == settings.forced && provider.state != ProviderState::Untried)
      fail_to_activate(provider.name, provider.reason);
  }
  if (!any_left) {
    fail(ErrorCode::InvalidSetting, "No enabled device matches ", settings.filter.description(),
         " (devices: ", device_names, ")");
  }
  return providers;
}

}
