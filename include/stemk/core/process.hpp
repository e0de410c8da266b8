#pragma once

#include "stemk/core/index.hpp"

#ifdef _WIN32
#include <process.h>
#else
#include <unistd.h>
#endif

namespace stemk::inline STEMK_ABI::detail {

/// An object that sees this change is in a forked child.
inline Index process_id() {
#ifdef _WIN32
  return _getpid();
#else
  return getpid();
#endif
}

}
