#pragma once

#include <memory>
#include <string_view>

#include "stemk/dispatch/engine.hpp"

#if !STEMK_COMPILED
#include "stemk/dispatch/runtime.hpp"
#endif

namespace stemk::inline STEMK_ABI {

/// Owns threads, scratch memory, providers and their health. Copies share all of it, and so do the
/// plans made from it, which may outlive it. Any threads may use it at once.
class Context {
 public:
  Context() : Context(Options{}) {}
  explicit Context(const Options& options)
      : engine_(detail::reporting_memory("Context", [&] { return detail::make_engine(options); })) {}

  // A move copies, so that no context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;

  [[nodiscard]] int threads() const { return engine_->threads(); }
  /// The instruction set of the cpu kernels.
  [[nodiscard]] std::string_view isa() const { return engine_->isa(); }

  /// For stemk's own use.
  [[nodiscard]] const std::shared_ptr<detail::Engine>& engine() const { return engine_; }

 private:
  std::shared_ptr<detail::Engine> engine_;
};

}
