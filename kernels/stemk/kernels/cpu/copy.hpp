// A copy between any two strided blocks. All packing, padding and changes of layout are this.
#pragma once

#include <initializer_list>
#include <utility>

#include "stemk/kernels/cpu/isa.hpp"

namespace stemk::inline STEMK_ABI::cpu {

/// Nested loops, kept by falling stride in the destination, and joined where they are contiguous.
class Loops {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would zero the unused loops.
  Loops() {}
  Loops(std::initializer_list<Loop> loops) {
    for (const Loop& loop : loops) add(loop);
  }

  void add(const Loop& loop) {
    if (loop.size == 1) return;
    empty_ = empty_ || loop.size == 0;
    int place = count_++;
    for (; place > 0 && magnitude(loops_[place - 1].to) < magnitude(loop.to); --place) {
      loops_[place] = loops_[place - 1];
    }
    loops_[place] = loop;
  }

  /// Runs the loops, which it may reorder.
  void copy(const Isa& isa, const float* from, float* to) {
    if (empty_) return;
    join();
    // A transposition needs the source's contiguous loop in the innermost plane.
    for (int i = 0; i + 2 < count_ && loops_[count_ - 1].from != 1; ++i) {
      if (loops_[i].from == 1) std::swap(loops_[i], loops_[count_ - 2]);
    }
    if (count_ >= 2) return copy_from(0, isa, from, to);
    isa.copy(from, to, {1, 0, 0}, count_ == 1 ? loops_[0] : Loop{1, 1, 1});
  }

 private:
  void join() {
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      Loop loop = loops_[i];
      if (kept > 0 && loops_[kept - 1].from == loop.from * loop.size &&
          loops_[kept - 1].to == loop.to * loop.size) {
        loop.size *= loops_[--kept].size;
      }
      loops_[kept++] = loop;
    }
    count_ = kept;
  }

  void copy_from(int level, const Isa& isa, const float* from, float* to) const {
    const Loop& loop = loops_[level];
    if (level == count_ - 2) return isa.copy(from, to, loop, loops_[level + 1]);
    for (Index i = 0; i < loop.size; ++i) {
      copy_from(level + 1, isa, from + i * loop.from, to + i * loop.to);
    }
  }

  Loop loops_[9];  // The channels, and two for each of four axes.
  int count_ = 0;
  bool empty_ = false;
};

inline void copy_strided(const Isa& isa, const Shape& shape, const float* from,
                         const Shape& from_strides, float* to, const Shape& to_strides) {
  Loops loops;
  for (int axis = 0; axis < shape.rank(); ++axis)
    loops.add({shape[axis], from_strides[axis], to_strides[axis]});
  loops.copy(isa, from, to);
}

}
