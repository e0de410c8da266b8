// The one exception type, and the means to word it.
#pragma once

#include <concepts>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI {

/// The kind of a failure.
enum class ErrorCode {
  InvalidShape,     ///< Sizes or ranks do not fit together.
  InvalidArgument,  ///< An option is out of range, or a pointer is null or misaligned.
  TooLarge,         ///< A size or offset is past a limit.
  Overlap,          ///< An output overlaps an input or itself.
  OutOfMemory,      ///< An allocation failed.
  InvalidSetting,   ///< A field of `Options` or an environment variable is wrong.
  Unsupported,      ///< The chosen provider cannot do this problem.
  ProviderFailed,   ///< The chosen provider is unavailable, unhealthy or failed.
};

/// Every failure. The message names the operation, the argument, what was expected and what came.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}

#if !STEMK_EXCEPTIONS && defined(STEMK_ERROR_HANDLER)
/// The program defines it. If it returns, the process aborts.
void STEMK_ERROR_HANDLER(const stemk::Error& error);
#endif

namespace stemk::inline STEMK_ABI::detail {

inline void append(std::string& text, std::string_view part) { text += part; }

// Not std::to_string: its table of digits is a unique symbol, which keeps a plug-in loaded.
template <std::integral Int>
void append(std::string& text, Int number) {
  char digits[24];
  const int length = std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
  text.append(digits, static_cast<std::size_t>(length));
}

inline void append(std::string& text, double number) {
  char digits[32];
  const int length = std::snprintf(digits, sizeof digits, "%.7g", number);
  text.append(digits, static_cast<std::size_t>(length));
}

template <class Range>
auto append(std::string& text, const Range& numbers) -> decltype(void(numbers.elements())) {
  text += '[';
  for (const auto number : numbers) {
    if (text.back() != '[') text += ", ";
    append(text, number);
  }
  text += ']';
}

/// A borrowed string, number or shape. Erasing its type makes a message cheap to compile.
struct Phrase {
  const void* value;
  void (*write)(std::string&, const void*);

  Phrase(const char* letters)
      : value(letters),
        write([](std::string& text, const void* from) { text += static_cast<const char*>(from); }) {
  }

  template <class T>
  Phrase(const T& part)
      : value(static_cast<const void*>(&part)), write([](std::string& text, const void* from) {
          append(text, *static_cast<const T*>(from));
        }) {}
};

STEMK_COLD inline std::string spell(std::initializer_list<Phrase> phrases) {
  std::string text;
  for (const Phrase& phrase : phrases) phrase.write(text, phrase.value);
  return text;
}

/// Joins strings, numbers and shapes.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return spell({Phrase(parts)...});
}

[[noreturn]] STEMK_COLD inline void throw_spelt(ErrorCode code,
                                                std::initializer_list<Phrase> phrases) {
#if STEMK_EXCEPTIONS
  throw Error(code, spell(phrases));
#else
  const Error error{code, spell(phrases)};
#ifdef STEMK_ERROR_HANDLER
  ::STEMK_ERROR_HANDLER(error);
#else
  static_cast<void>(std::fprintf(stderr, "stemk: %s\n", error.what()));
#endif
  std::abort();
#endif
}

/// Throws an `Error` whose message is the parts, joined.
template <class... Parts>
[[noreturn]] STEMK_COLD void fail(ErrorCode code, const Parts&... parts) {
  throw_spelt(code, {Phrase(parts)...});
}

/// What a message is about, such as `{"Conv", "weights"}`.
struct Argument {
  const char* operation;
  const char* name;
};

/// Throws "operation: argument: expected ...".
template <class... Parts>
[[noreturn]] STEMK_COLD void reject(ErrorCode code, Argument argument, const Parts&... expected) {
  throw_spelt(code, {argument.operation, ": ", argument.name, ": expected ", Phrase(expected)...});
}

[[noreturn]] STEMK_COLD inline void throw_bad_alloc() {
#if STEMK_EXCEPTIONS
  throw std::bad_alloc();
#else
  fail(ErrorCode::OutOfMemory, "out of memory");
#endif
}

#if STEMK_EXCEPTIONS
[[noreturn]] STEMK_COLD inline void throw_out_of_memory(const char* operation) {
  try {
    fail(ErrorCode::OutOfMemory, operation, ": out of memory");
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::OutOfMemory, {});  // Not even the message fits.
  }
}
#endif

/// Calls `action`, and turns a failed allocation into an `Error`.
template <class Action>
STEMK_INLINE decltype(auto) reporting_memory([[maybe_unused]] const char* operation,
                                             Action action) {
#if STEMK_EXCEPTIONS
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw_out_of_memory(operation);
  }
#else
  return action();
#endif
}

}
