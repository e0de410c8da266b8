#pragma once

#include <cstring>
#include <memory>
#include <new>

#include "stemk/core/error.hpp"
#include "stemk/core/index.hpp"
#include "stemk/core/to_shared.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace stemk::inline STEMK_ABI::detail {

/// Floats in a cache line.
constexpr Index line_floats = 16;

/// Zeroed floats that begin on a cache line. Zeroing also maps the pages before the first run.
class FloatBuffer {
 public:
  FloatBuffer() = default;

  explicit FloatBuffer(Index size) : size_(size) {
    if (size >= index_limit) throw_bad_alloc();
    constexpr std::size_t huge_page = std::size_t{2} << 20;
    constexpr std::size_t line_bytes = to_size(line_floats) * sizeof(float);
    const std::size_t bytes = to_size(size) * sizeof(float);
    const std::align_val_t alignment{bytes >= huge_page ? huge_page : line_bytes};
    data_ = {static_cast<float*>(::operator new(bytes, alignment, std::nothrow)),
             Release{alignment}};
    if (!data_) throw_bad_alloc();  // Unlike `new`'s own, it reaches the handler of errors.
#ifdef MADV_HUGEPAGE
    // Packed weights are streamed, and small pages cost a TLB miss every 64 cache lines.
    if (bytes >= huge_page) madvise(data_.get(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    std::memset(data_.get(), 0, bytes);
  }

  [[nodiscard]] float* data() { return data_.get(); }
  [[nodiscard]] const float* data() const { return data_.get(); }
  [[nodiscard]] Index size() const { return data_ ? size_ : 0; }

 private:
  struct Release {
    std::align_val_t alignment;
    void operator()(float* data) const { ::operator delete(data, alignment); }
  };

  std::unique_ptr<float, Release> data_{nullptr, Release{}};
  Index size_ = 0;
};

}
