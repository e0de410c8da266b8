#pragma once

#include "stemk/core/buffer.hpp"
#include "stemk/core/view.hpp"

namespace stemk::inline STEMK_ABI {

/// Zeroed memory for a tensor, aligned and paged as the kernels like it. It is movable.
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(const Layout& layout) {
    detail::check_layout({"Buffer", "layout"}, layout);
    memory_ = detail::reporting_memory(
        "Buffer", [&] { return detail::FloatBuffer(layout.highest() - layout.lowest() + 1); });
    layout_ = layout;
  }

  /// Absent if the buffer has no memory.
  [[nodiscard]] View<float> view() {
    if (memory_.data() == nullptr) return {};
    return {memory_.data() - layout_.lowest(), layout_};
  }
  [[nodiscard]] View<const float> view() const { return const_cast<Buffer*>(this)->view(); }

 private:
  detail::FloatBuffer memory_;
  Layout layout_;
};

}
