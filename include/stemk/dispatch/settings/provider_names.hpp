#pragma once

#include "stemk/core/text.hpp"
#include "stemk/dispatch/options.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The one spelling of a provider's name.
inline std::string canonical_name(std::string_view text) {
  std::string name = folded(text);
  if (name == "one-dnn" || name == "one_dnn" || name == "dnnl") return "onednn";
  return name == "xnn" ? "xnnpack" : name;
}

inline bool is_plain_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-.") == std::string::npos;
}

/// Whether this is `ort:NAME`.
inline bool is_ort_name(std::string_view name) {
  return name.starts_with("ort:") && is_plain_name(name.substr(4));
}

/// The `ort:NAME` of an entry of `Options::ort_providers`.
inline std::string ort_name(std::string_view entry) {
  return concat("ort:", folded(entry.substr(0, entry.find(';'))));
}

/// Whether a device filter gives this word a meaning of its own.
inline bool is_filter_word(const std::string& name) {
  return has_word("host, gpu, accelerator, opencl, level_zero, hip", name) || whole_number(name);
}

/// A list of the known providers' names, and then the caller's.
STEMK_COLD inline std::string provider_names(const std::vector<NamedBackend>& backends) {
  std::string names;
  for (const EpKind kind : known_providers()) add_word(names, name(kind));
  for (const NamedBackend& backend : backends) {
    const std::string name = canonical_name(backend.name);
    if (!is_plain_name(name) || has_word(names, name) || is_filter_word(name) || !backend.create) {
      fail(ErrorCode::InvalidSetting, "Invalid backend '", backend.name,
           "' in Options::backends (expected a factory, and an unused name of "
           "letters, digits, '_', '-' and '.')");
    }
    add_word(names, name);
  }
  return names;
}

}
