// The device filter: SYCL's grammar, a comma list of `backend:type:number`.
#pragma once

#include "stemk/dispatch/settings/provider_names.hpp"

namespace stemk::inline STEMK_ABI::detail {

struct ListedDevice {
  std::string_view provider;
  std::string_view type;
};

class DeviceFilter {
 public:
  /// Matches every device.
  DeviceFilter() = default;

  /// `source` is the setting's name, for messages.
  STEMK_COLD DeviceFilter(std::string_view text, const std::string& source,
                          std::string_view providers)
      : description_(concat("'", text, "' in ", source)) {
    for (const std::string_view entry : split(text, ',')) {
      if (!folded(entry).empty()) terms_.push_back(parse(entry, providers));
    }
    if (terms_.empty()) refuse("it names nothing");
  }

  [[nodiscard]] const std::string& description() const { return description_; }

  [[nodiscard]] bool matches(const std::vector<ListedDevice>& devices, std::size_t index) const {
    for (const Term& term : terms_) {
      if (term.fits(devices[index]) &&
          (!term.number || term.number == term.rank_of(devices, index)))
        return true;
    }
    return terms_.empty();
  }

  /// Whether the number of GPUs can matter to it.
  [[nodiscard]] bool counts_gpus() const {
    for (const Term& term : terms_) {
      if (term.fits({"cuda", "gpu"})) return true;
    }
    return false;
  }

  /// The filter that selects this device alone.
  static std::string name_of(const std::vector<ListedDevice>& devices, std::size_t index) {
    const ListedDevice& device = devices[index];
    return concat(
        device.provider == "cpu" ? "host" : device.provider, ":", device.type, ":",
        Term{std::string(device.provider), std::string(device.type), {}}.rank_of(devices, index));
  }

 private:
  struct Term {
    std::string provider;
    std::string type;
    std::optional<Index> number;

    [[nodiscard]] bool fits(const ListedDevice& device) const {
      return (provider.empty() || provider == device.provider) &&
             (type.empty() || type == device.type);
    }
    /// How many devices before this one fit.
    [[nodiscard]] Index rank_of(const std::vector<ListedDevice>& devices, std::size_t index) const {
      return std::count_if(devices.data(), devices.data() + index,
                           [&](const ListedDevice& device) { return fits(device); });
    }
  };

  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorCode::InvalidSetting, "Invalid device filter ", description_, ": ", why);
  }

  [[nodiscard]] Term parse(std::string_view entry, std::string_view providers) const {
    const std::vector<std::string_view> parts = split(entry, ':');
    const auto is_prefix = [&](std::string_view part) {
      return folded(part) == "ort" && !has_word(providers, "ort");
    };
    if (std::ssize(parts) - std::count_if(parts.begin(), parts.end(), is_prefix) > 3)
      refuse("expected at most three parts, as in backend:type:number");
    Term term;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      std::string part = canonical_name(parts[i]);
      // `ort:NAME` is one part.
      if (is_prefix(part) && i + 1 < parts.size()) part = ort_name(parts[++i]);
      if (const std::optional<Index> number = whole_number(part)) {
        if (term.number) refuse("it gives two numbers");
        term.number = number;
      } else if (has_word("cpu, gpu, accelerator", part)) {
        if (!term.type.empty()) refuse("it gives two device types");
        term.type = part;
      } else if (has_word(providers, part) || is_filter_word(part)) {
        const bool has_host = (part == "host") != (term.provider == "cpu");
        if (!term.provider.empty())
          refuse(has_host ? "'host' cannot go with another backend" : "it gives two backends");
        term.provider = part == "host" ? "cpu" : part;
      } else if (!part.empty()) {
        refuse(concat("'", part, "' is not a backend, a device type or a number"));
      }
    }
    if (term.provider.empty() && term.type.empty() && !term.number) refuse("an entry has no parts");
    return term;
  }

  std::string description_;
  std::vector<Term> terms_;
};

}
