#pragma once

#include <memory>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Owns what `new` made. `std::make_shared` has a unique symbol, which keeps a plug-in loaded.
/// And all types get the same kind of control block: for each kind that the headers mention, g++
/// would compile the type's destructor and virtual functions, whether or not a program uses them.
template <class T>
std::shared_ptr<T> to_shared(T* object) {
  void (*const destroy)(const void*) = [](const void* p) { delete static_cast<const T*>(p); };
  return {std::shared_ptr<const void>{static_cast<const void*>(object), destroy}, object};
}

}
