// Where the lines of STEMK_DEBUG and STEMK_PERF go: to `Options::log`, or to stderr.
#pragma once

#include <cstdio>
#include <functional>

#include "stemk/core/error.hpp"

namespace stemk::inline STEMK_ABI::detail {

class Log {
 public:
  Log(bool debugging, std::function<void(std::string_view)> sink)
      : debugging_(debugging), sink_(std::move(sink)) {}

  [[nodiscard]] bool debugging() const { return debugging_; }

  template <class... Parts>
  void debug(const Parts&... parts) const {
    if (debugging_) write(concat(parts...));
  }

  void write(const std::string& line) const noexcept {
    STEMK_TRY {
      if (sink_) return sink_(line);
      static_cast<void>(std::fprintf(stderr, "stemk: %s\n", line.c_str()));
    }
    STEMK_CATCH(...) {
      // An exception from the caller's sink must not count as a provider's fault.
    }
  }

 private:
  bool debugging_;
  std::function<void(std::string_view)> sink_;
};

}
