#pragma once

#include <exception>
#include <string>
#include <system_error>

#include "stemk/core/error.hpp"
#include "stemk/core/function_ref.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// How a call into a provider ended. Only a fault counts against its health. A lack of
/// threads counts as a lack of memory.
struct Failure {
  enum class Kind { None, Declined, OutOfMemory, Fault };

  Kind kind = Kind::None;
  std::string reason;

  explicit operator bool() const { return kind != Kind::None; }

  /// Throws the same kind of failure again, if there was one, with `operation` before its reason.
  void rethrow(const char* operation) const {
    if (kind == Kind::OutOfMemory) throw_bad_alloc();
    if (*this)
      fail(kind == Kind::Declined ? ErrorCode::Unsupported : ErrorCode::ProviderFailed, operation,
           ": ", reason);
  }
};

inline Failure failure_of(FunctionRef<void()> action) {
#if STEMK_EXCEPTIONS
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
  } catch (const std::system_error& error) {
    const bool is_shortage = error.code() == std::errc::resource_unavailable_try_again ||
                             error.code() == std::errc::not_enough_memory;
    return {is_shortage ? Kind::OutOfMemory : Kind::Fault, error.what()};
  } catch (const std::exception& error) {
    return {Kind::Fault, error.what()};
  } catch (...) {
    return {Kind::Fault, "an unknown exception"};
  }
#else
  action();
  return {};
#endif
}

}
