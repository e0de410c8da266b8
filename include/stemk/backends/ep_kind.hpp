// The kinds of execution provider, and what is known of each at compile time.
#pragma once

#include <array>
#include <string_view>

#include "stemk/core/config.hpp"

#ifdef __APPLE__
#include <TargetConditionals.h>
#endif

namespace stemk::inline STEMK_ABI {

/// `Cpu` is stemk's own kernels, and is always there. `Custom` is one of `Options::backends` or
/// `Options::ort_providers`.
enum class EpKind { Cpu, Cuda, CoreML, DirectML, OneDNN, Xnnpack, Eigen, Blas, Custom };

/// Every kind but `Custom`.
constexpr std::array<EpKind, 8> known_providers() {
  return {EpKind::Cpu,    EpKind::Cuda,    EpKind::CoreML, EpKind::DirectML,
          EpKind::OneDNN, EpKind::Xnnpack, EpKind::Eigen,  EpKind::Blas};
}

/// The name for people, such as `oneDNN`.
constexpr std::string_view label(EpKind kind) {
  const std::array labels{"CPU",     "CUDA",  "CoreML", "DirectML", "oneDNN",
                          "XNNPACK", "Eigen", "BLAS",   "Custom"};
  return labels[static_cast<std::size_t>(kind)];
}

/// The name in settings, such as `onednn`.
constexpr std::string_view name(EpKind kind) {
  const std::array names{"cpu",     "cuda",  "coreml", "directml", "onednn",
                         "xnnpack", "eigen", "blas",   "custom"};
  return names[static_cast<std::size_t>(kind)];
}

/// An operating system and architecture, as far as they decide the order of providers.
struct Target {
  enum class System { Linux, Windows, MacOS, Other };

  System system = System::Other;
  bool aarch64 = false;

  /// The one being compiled for.
  static constexpr Target current() {
    Target target;
#if defined(__linux__) && !defined(__ANDROID__)
    target.system = System::Linux;
#elif defined(_WIN32)
    target.system = System::Windows;
#elif defined(__APPLE__) && TARGET_OS_OSX
    target.system = System::MacOS;
#endif
#ifdef STEMK_AARCH64
    target.aarch64 = true;
#endif
    return target;
  }
};

/// A short list of kinds that can be made at compile time.
class KindList {
 public:
  template <class... Kinds>
  constexpr explicit KindList(Kinds... kinds) : kinds_{kinds...}, size_(sizeof...(kinds)) {}

  [[nodiscard]] constexpr const EpKind* begin() const { return kinds_.data(); }
  [[nodiscard]] constexpr const EpKind* end() const { return kinds_.data() + size_; }
  [[nodiscard]] constexpr bool contains(EpKind kind) const {
    bool found = false;
    for (const EpKind entry : *this) found = found || entry == kind;
    return found;
  }

 private:
  std::array<EpKind, 8> kinds_;
  std::size_t size_;
};

/// The providers that a target supports, in order of preference.
constexpr KindList provider_order(Target target) {
  const auto order = [](auto... first) {
    return KindList(first..., EpKind::Blas, EpKind::Eigen, EpKind::Cpu);
  };
  switch (target.system) {
    case Target::System::Linux:
      return target.aarch64 ? order(EpKind::Cuda, EpKind::Xnnpack)
                            : order(EpKind::Cuda, EpKind::OneDNN, EpKind::Xnnpack);
    case Target::System::Windows:
      return order(EpKind::Cuda, EpKind::DirectML, EpKind::OneDNN, EpKind::Xnnpack);
    case Target::System::MacOS:
      return target.aarch64 ? order(EpKind::CoreML, EpKind::Xnnpack) : order(EpKind::Xnnpack);
    default: return order(EpKind::Xnnpack, EpKind::OneDNN);
  }
}

/// Whether this build holds the provider's code.
constexpr bool is_built_in(EpKind kind) {
  return kind == EpKind::Cpu || (kind == EpKind::Cuda && STEMK_WITH_CUDA != 0) ||
         (kind == EpKind::OneDNN && STEMK_WITH_ONEDNN != 0) ||
         (kind == EpKind::Xnnpack && STEMK_WITH_XNNPACK != 0) ||
         (kind == EpKind::Eigen && STEMK_WITH_EIGEN != 0) ||
         (kind == EpKind::Blas && STEMK_WITH_BLAS != 0) ||
         ((kind == EpKind::CoreML || kind == EpKind::DirectML) && STEMK_WITH_ORT != 0);
}

/// What is known of a provider at compile time.
template <EpKind Kind>
struct backend_traits {
  static constexpr EpKind kind = Kind;
  static constexpr std::string_view name = stemk::name(Kind);
  static constexpr std::string_view label = stemk::label(Kind);
  static constexpr bool built_in = is_built_in(Kind);
  static constexpr bool supported = provider_order(Target::current()).contains(Kind);
  static constexpr bool available = built_in && supported;
};

/// The type of the tag `on`.
template <EpKind Kind>
struct On {
  static_assert(backend_traits<Kind>::built_in,
                "stemk::on<...> names a provider that is not built in: enable its Meson option, or "
                "test stemk::backend_traits<...>::built_in in a template's `if constexpr`");
};

/// As the first argument of `gemm` or of a plan, picks a provider and skips the resolver.
template <EpKind Kind>
static constexpr On<Kind> on{};

}
