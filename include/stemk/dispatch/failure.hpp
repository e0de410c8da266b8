#pragma once

#include <exception>
#include <string>

#include "stemk/core/error.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// How a call into a provider ended. Only a fault counts against its health.
struct Failure {
  enum class Kind { None, Declined, OutOfMemory, Fault };

  Kind kind = Kind::None;
  std::string reason;

  explicit operator bool() const { return kind != Kind::None; }

  /// Throws what `failure_of` would turn into this again.
  void rethrow() const {
    if (kind == Kind::OutOfMemory) throw std::bad_alloc();
    if (*this)
      throw Error(kind == Kind::Declined ? ErrorCode::Unsupported : ErrorCode::ProviderFailed,
                  reason);
  }
};

template <class Action>
Failure failure_of(const Action& action) {
  using Kind = Failure::Kind;
  try {
    action();
    return {};
  } catch (const std::bad_alloc&) {
    return {Kind::OutOfMemory, "out of memory"};
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    return {code == ErrorCode::Unsupported   ? Kind::Declined
            : code == ErrorCode::OutOfMemory ? Kind::OutOfMemory
                                             : Kind::Fault,
            error.what()};
  } catch (const std::exception& error) {
    return {Kind::Fault, error.what()};
  } catch (...) {
    return {Kind::Fault, "an unknown exception"};
  }
}

}
