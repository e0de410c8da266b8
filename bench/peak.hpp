// The machine's limits, measured.
#pragma once

#include <string_view>

namespace bench {

struct Peak {
  double flops;  ///< A second, in vector multiply-adds.
  double bytes;  ///< A second, read plus written, in a copy far larger than the caches.
};

Peak measure_peak(std::string_view isa, int threads);

}
