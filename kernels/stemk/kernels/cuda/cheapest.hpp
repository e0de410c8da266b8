#pragma once

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI::cuda {

/// Keeps the first of the choices that take the least time.
template <class Choice>
struct Cheapest {
  Choice choice{};
  double time = 0;

  void offer(const Choice& other, double its_time) {
    if (time == 0 || its_time < time) *this = {other, its_time};
  }
};

}
