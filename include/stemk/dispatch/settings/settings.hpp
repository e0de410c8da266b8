// Merges `Options` with the environment, and checks the result. A pure function of strings.
#pragma once

#include <functional>

#include "stemk/dispatch/options.hpp"
#include "stemk/dispatch/report.hpp"
#include "stemk/dispatch/settings/device_filter.hpp"

namespace stemk::inline STEMK_ABI::detail {

using Environment = std::function<std::optional<std::string>(const char* variable)>;

constexpr const char* policy_names = "fastest, measure, ordered";
/// Narrowest first.
constexpr const char* isa_names = "generic, wasm, neon, avx2, avx512";

inline std::string name_of(Policy policy) {
  return folded(split(policy_names, ',')[static_cast<std::size_t>(policy)]);
}

struct Settings {
  Target target = Target::current();
  int threads = 0;
  std::string forced;  ///< A provider's name, or empty.
  std::string forced_by;
  std::string disabled;  ///< A list of names.
  std::string disabled_by;
  DeviceFilter filter;
  Policy policy = Policy::fastest;
  std::optional<int> max_isa;  ///< An index into `isa_names`.
  LibraryFiles libraries;
  std::vector<std::string> ort_providers;  ///< Each is `NAME;key=value;...`.
  std::string cache_dir;
  bool cache_bypass = false;
  bool cache_reset = false;
  bool debug = false;
  bool perf = false;
  bool under_probe = false;  ///< This context was made for `Options::probe`, so it probes nothing.
  std::vector<SettingInForce> in_force;
};

class SettingsReader {
 public:
  SettingsReader(const Options& options, const Environment& environment, Settings& settings)
      : options_(options),
        environment_(environment),
        providers_(provider_names(options.backends)),
        settings_(settings) {}

  STEMK_COLD void read() {
    read_libraries();
    read_providers();
    read_threads();
    if (const auto* policy =
            pick("policy", options_.policy ? name_of(*options_.policy) : "", "STEMK_POLICY"))
      settings_.policy = static_cast<Policy>(choice(policy->value, "policy", policy_names));
    if (const auto* isa = pick("max_isa", options_.max_isa, "STEMK_MAX_ISA"))
      settings_.max_isa = choice(isa->value, "instruction set", isa_names);
    if (const auto* folder = pick("cache_dir", options_.cache_dir, "STEMK_CACHE_DIR"))
      settings_.cache_dir = folder->value;
    settings_.cache_bypass = flag("cache_bypass", options_.cache_bypass, "STEMK_EP_CACHE_BYPASS",
                                  "STEMMER_EP_CACHE_BYPASS");
    settings_.cache_reset =
        flag("cache_reset", options_.cache_reset, "STEMK_EP_CACHE_RESET", "STEMMER_EP_CACHE_RESET");
    settings_.debug = flag("debug", options_.debug, "STEMK_DEBUG", "DEBUG_STEMS") ||
                      (!options_.debug && options_.log);
    settings_.perf = flag("perf", options_.perf, "STEMK_PERF", "STEMMER_PERF");
  }

 private:
  enum class Blank { IsUnset, Counts };

  /// The `field` of `Options` unless its `value` is blank, or else the first of the variables that
  /// is set, or else null. The result is valid until the next call.
  STEMK_COLD const SettingInForce* pick(const char* field, std::string_view value,
                                        const char* variable, const char* also = nullptr,
                                        Blank blank = Blank::IsUnset) {
    if (!trimmed(value).empty()) return record(concat("Options::", field), value);
    for (const char* name : {variable, also}) {
      if (name == nullptr || !options_.read_environment || !reads_variables_) break;
      const std::optional<std::string> text = environment_(name);
      if (text && (blank == Blank::Counts || !trimmed(*text).empty())) return record(name, *text);
    }
    return nullptr;
  }

  const SettingInForce* record(std::string_view source, std::string_view value) {
    settings_.in_force.push_back({std::string(source), std::string(value)});
    return &settings_.in_force.back();
  }

  /// Where the setting that was picked last came from.
  [[nodiscard]] const std::string& source() const { return settings_.in_force.back().source; }

  STEMK_COLD bool flag(const char* field, std::optional<bool> value, const char* variable,
                       const char* also) {
    const auto* setting = pick(field,
                               !value   ? ""
                               : *value ? "1"
                                        : "0",
                               variable, also, Blank::Counts);
    return setting != nullptr && !has_word("0, false, no, off", folded(setting->value));
  }

  /// The word's index in the list of `valid` ones. It throws if there is none.
  STEMK_COLD int choice(std::string_view word, const char* what, std::string_view valid) const {
    const int index = find_word(valid, canonical_name(word));
    if (index >= 0) return index;
    fail(ErrorCode::InvalidSetting, "Unknown ", what, " '", trimmed(word), "' in ", source(),
         " (valid: ", valid, ")");
  }

  [[nodiscard]] std::string provider(std::string_view word) const {
    if (!is_ort_name(folded(word))) choice(word, "execution provider", providers_);
    return canonical_name(word);
  }

  void read_libraries() {
    if (const auto* file = pick("blas_library", options_.blas_library, "STEMK_BLAS_LIBRARY"))
      settings_.libraries.blas = file->value;
    if (const auto* file = pick("ort_library", options_.ort_library, "STEMK_ORT_LIBRARY"))
      settings_.libraries.ort = file->value;
    if (const auto* list = pick("ort_providers", options_.ort_providers, "STEMK_ORT_PROVIDERS")) {
      for (const std::string_view entry : split(list->value, ',')) {
        if (!trimmed(entry).empty()) add_ort_provider(entry);
      }
    }
  }

  STEMK_COLD void add_ort_provider(std::string_view entry) {
    const std::string name = ort_name(entry);
    const std::vector<std::string_view> parts = split(entry, ';');
    bool is_valid = is_ort_name(name) && !has_word(providers_, name);
    for (std::size_t i = 1; i < parts.size(); ++i)
      is_valid = is_valid && parts[i].find('=') != std::string_view::npos;
    if (!is_valid) {
      fail(ErrorCode::InvalidSetting, "Invalid entry '", trimmed(entry), "' in ", source(),
           " (expected a name that is not listed yet, and then any ';key=value')");
    }
    add_word(providers_, name);
    settings_.ort_providers.emplace_back(entry);
  }

  void read_providers() {
    std::string disable;
    for (const ProviderName& name : options_.disable)
      disable += concat(&name == options_.disable.data() ? "" : ",", name.text);
    reads_variables_ = !options_.force_cpu && trimmed(options_.force.text).empty() &&
                       options_.disable.empty() && trimmed(options_.device_filter).empty();

    if (const auto* list =
            pick("disable", disable, "STEMK_EP_DISABLE", "STEMMER_EP_DISABLE", Blank::Counts)) {
      settings_.disabled_by = source();
      for (const std::string_view entry : split(list->value, ',')) {
        if (!trimmed(entry).empty()) add_word(settings_.disabled, provider(entry));
        if (has_word(settings_.disabled, "cpu"))
          fail(ErrorCode::InvalidSetting, "'cpu' is not valid in ", source());
      }
    }
    if (const auto* filter = pick("device_filter", options_.device_filter, "STEMK_DEVICE_FILTER"))
      settings_.filter = {filter->value, source(), providers_};
    if (flag("force_cpu", options_.force_cpu ? std::optional{true} : std::nullopt,
             "STEMK_FORCE_CPU", "STEMMER_FORCE_CPU")) {
      settings_.forced = "cpu";
      settings_.filter = {};
    } else if (const auto* name =
                   pick("force", options_.force.text, "STEMK_EP_FORCE", "STEMMER_EP_FORCE")) {
      settings_.forced = provider(name->value);
      // `ort:NAME` need not be listed.
      if (!has_word(providers_, settings_.forced)) add_ort_provider(settings_.forced.substr(4));
    }
    if (!settings_.forced.empty()) settings_.forced_by = source();
    if (has_word(settings_.disabled, settings_.forced))
      fail(ErrorCode::InvalidSetting, source(), "=", settings_.forced, " conflicts with ",
           settings_.disabled_by);
    reads_variables_ = true;
  }

  void read_threads() {
    constexpr Index most = 4096;
    const auto* setting = pick("threads", options_.threads != 0 ? concat(options_.threads) : "",
                               "STEMK_THREADS", "STEMMER_ORT_INTRA_THREADS");
    if (setting == nullptr) return;
    const std::optional<Index> threads = whole_number(trimmed(setting->value));
    if (!threads || *threads > most) {
      fail(ErrorCode::InvalidSetting, "Invalid thread count '", setting->value, "' in ", source(),
           " (expected 1 to ", most, ", or 0 for the default)");
    }
    settings_.threads = static_cast<int>(*threads);
  }

  const Options& options_;
  const Environment& environment_;
  std::string providers_;
  bool reads_variables_ = true;
  Settings& settings_;
};

/// `stemk` in the platform's folder for a user's caches, or empty if there is none.
inline std::string default_cache_dir(Target target, const Environment& environment) {
  const auto below = [&](const char* variable, const char* rest) {
    const std::string folder = environment(variable).value_or("");
    return folder.starts_with('/') || (target.system == Target::System::Windows && !folder.empty())
               ? folder + rest
               : "";
  };
  if (target.system == Target::System::Windows) return below("LOCALAPPDATA", "\\stemk");
  if (target.system == Target::System::MacOS) return below("HOME", "/Library/Caches/stemk");
  const std::string xdg = below("XDG_CACHE_HOME", "/stemk");
  return xdg.empty() ? below("HOME", "/.cache/stemk") : xdg;
}

inline Settings read_settings(const Options& options, const Environment& environment) {
  Settings settings;
  SettingsReader{options, environment, settings}.read();
  return settings;
}

}
