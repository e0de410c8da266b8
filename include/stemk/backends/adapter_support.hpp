// What the adapters of other libraries share.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "stemk/backends/backend.hpp"
#include "stemk/core/finite.hpp"
#include "stemk/kernels/cpu/dense_copy.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// Libraries multiply their padding's zeros, and so would spread a NaN weight too far.
inline void require_finite(const LayerWeights& constants) {
  if (!all_finite(constants.weights) || !all_finite(constants.bias)) {
    throw Error(ErrorCode::Unsupported, "a weight or bias is NaN or infinite");
  }
}

/// Libraries count in 32 bits in places, and some size buffers by the padded input.
inline const char* exceeds_32_bits(const LayerProblem& problem) {
  Index padded = problem.input.shape()[0] * std::max(problem.in_channels(), problem.out_channels);
  for (int i = 0; i < problem.spatial_rank(); ++i) {
    const AxisGeometry& axis = problem.axis(i);
    const Index length = std::max(problem.input.shape()[2 + i], problem.output.shape()[2 + i]);
    padded = capped_product(padded, capped_sum(length, axis.span() + axis.stride +
                                                           std::max(axis.pad_begin, axis.pad_end)));
  }
  return padded >= Index{1} << 29 ? "a padded tensor has 2^29 elements or more" : nullptr;
}

inline const char* exceeds_32_bits(const GemmCall& call) {
  const Index largest = std::max(
      {call.a.layout().elements(), call.b.layout().elements(), call.c.layout().elements()});
  return largest >= Index{1} << 29 ? "a tensor has 2^29 elements or more" : nullptr;
}

/// A library's objects for the few most recent shapes. Each is lent to one caller at a time.
template <class Key, class Value>
class RecentShapes {
 public:
  /// Calls `use` on an idle value for `key`, or on a new one from `make`.
  template <class Make, class Use>
  void with(const Key& key, const Make& make, const Use& use) {
    std::list<Entry> mine;
    std::unique_lock lock{mutex_};
    const auto found = std::find_if(idle_.begin(), idle_.end(),
                                    [&](const Entry& entry) { return entry.key == key; });
    if (found != idle_.end()) mine.splice(mine.end(), idle_, found);
    lock.unlock();
    if (mine.empty()) mine.push_back({key, make()});
    use(*mine.front().value);
    lock.lock();
    idle_.splice(idle_.begin(), mine);
    if (idle_.size() > capacity) idle_.pop_back();
  }

 private:
  static constexpr std::size_t capacity = 8;

  struct Entry {
    Key key;
    std::unique_ptr<Value> value;
  };

  std::mutex mutex_;
  std::list<Entry> idle_;
};

}
