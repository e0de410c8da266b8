// A library that is opened at run time, so that a program starts without it.
#pragma once

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <atomic>
#include <cstdlib>
#include <vector>

#include "stemk/core/system.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The flag is set when the process begins to destroy the statics that exist by now. A library's
/// own die before a global object that opened it, and a later call can crash. The function is
/// `static` so that the flag has no symbol to keep a plug-in loaded.
[[maybe_unused]] static const std::atomic<bool>& watch_for_exit() {
  static std::atomic<bool> exiting{false};
  if (std::atexit([] { exiting = true; }) != 0) throw std::bad_alloc();
  return exiting;
}

/// It is never closed: such libraries have threads and exit handlers of their own.
class SharedLibrary {
 public:
  /// Opens the first of `names` that it can. The error says why the first failed, and then
  /// `advice`.
  SharedLibrary(const char* what, const std::vector<std::string>& names, const char* advice = "")
      : what_(what) {
    std::string reason;
    for (const std::string& name : names) {
      name_ = name;
#ifdef _WIN32
      handle_ = LoadLibraryW(utf8_path(name).c_str());
      if (handle_ != nullptr) return;
      if (reason.empty()) reason = concat("cannot load ", name);
#else
      handle_ = dlopen(name.c_str(), RTLD_NOW);
      if (handle_ != nullptr) return;
      if (reason.empty()) reason = dlerror();
#endif
    }
    throw std::runtime_error(concat(what, " is missing: ", reason, advice));
  }

  [[nodiscard]] const std::string& file_name() const { return name_; }

  /// Null if the library lacks it.
  template <class Function>
  Function find_optional(const char* symbol) const {
#ifdef _WIN32
    void* address = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
#else
    void* address = dlsym(handle_, symbol);
#endif
    return reinterpret_cast<Function>(address);
  }

  template <class Function>
  Function find(const char* symbol) const {
    if (const auto function = find_optional<Function>(symbol)) return function;
    throw std::runtime_error(
        concat(what_, " is too old: it has no ", symbol, ", or ", name_, " is another library"));
  }

 private:
  const char* what_;
  std::string name_;
  void* handle_ = nullptr;
};

}
