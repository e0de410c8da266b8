#include "tensor.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace test {
namespace {

constexpr std::uint32_t untouched = 0x7fc0dead;

#ifdef _WIN32
std::size_t page_size() { return 4096; }

std::shared_ptr<float> guarded_pages(std::size_t bytes) {
  auto* base = static_cast<char*>(
      VirtualAlloc(nullptr, bytes + 2 * page_size(), MEM_RESERVE, PAGE_NOACCESS));
  void* usable = VirtualAlloc(base + page_size(), bytes, MEM_COMMIT, PAGE_READWRITE);
  if (usable == nullptr) throw std::bad_alloc();
  return {static_cast<float*>(usable), [base](float*) { VirtualFree(base, 0, MEM_RELEASE); }};
}
#elifdef __wasm__
// It cannot protect memory.
std::size_t page_size() { return 64; }

std::shared_ptr<float> guarded_pages(std::size_t bytes) {
  const std::align_val_t alignment{page_size()};
  return {static_cast<float*>(::operator new(bytes, alignment)),
          [alignment](float* data) { ::operator delete(data, alignment); }};
}
#else
std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::shared_ptr<float> guarded_pages(std::size_t bytes) {
  const std::size_t total = bytes + 2 * page_size();
  // qemu reads the lanes that a masked AVX2 load leaves out.
  const int guard = std::getenv("STEMK_TEST_READABLE_GUARDS") != nullptr ? PROT_READ : PROT_NONE;
  void* base = mmap(nullptr, total, guard, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* usable = static_cast<char*>(base) + page_size();
  if (base == MAP_FAILED || mprotect(usable, bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  return {static_cast<float*>(usable), [base, total](float*) { munmap(base, total); }};
}
#endif

}

Layout make_layout(const Shape& shape, Order order, Random& random) {
  if (order == Order::Dense) return shape;
  if (order == Order::ChannelsLast) return Layout::channels_last(shape);
  std::vector<int> axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  for (std::size_t i = 1; i < axes.size(); ++i) {
    if (random.one_in(2))
      std::swap(axes[i], *(axes.data() + random.between(0, static_cast<Index>(i))));
  }
  Shape strides = shape;
  Index stride = random.one_in(4) ? 2 : 1;
  for (const int axis : axes) {
    strides[axis] = random.one_in(5) ? -stride : stride;
    stride = stride * std::max<Index>(shape[axis], 1) + random.pick({0, 0, 1, 5});
  }
  return {shape, strides};
}

Tensor::Tensor(const Layout& layout, Random& random) {
  const Index used = layout.highest() - layout.lowest() + 1;
  floats_ = stemk::detail::round_up(used, static_cast<Index>(page_size() / sizeof(float)));
  pages_ = guarded_pages(static_cast<std::size_t>(floats_) * sizeof(float));
  std::fill_n(pages_.get(), floats_, std::bit_cast<float>(untouched));
  float* lowest = pages_.get() + (random.one_in(3) ? 0 : floats_ - used);
  static_cast<View<float>&>(*this) = {layout.elements() > 0 ? lowest - layout.lowest() : nullptr,
                                      layout};
}

Tensor Tensor::of(const Shape& shape, Order order, Random& random) {
  Tensor tensor{make_layout(shape, order, random), random};
  for_each_place(shape, [&](const Shape& place) { at(tensor, place) = random.value(); });
  return tensor;
}

std::vector<float> Tensor::values() const {
  std::vector<float> all;
  all.reserve(shape().elements());
  for_each_place(shape(), [&](const Shape& place) { all.push_back(at(*this, place)); });
  return all;
}

bool Tensor::gaps_intact() const {
  const auto written = [](const float* first, Index count) {
    return std::count_if(first, first + count,
                         [](float x) { return std::bit_cast<std::uint32_t>(x) != untouched; });
  };
  const std::vector<float> inside = values();
  return written(pages_.get(), floats_) == written(inside.data(), std::ssize(inside));
}

std::vector<float> comparable_values(const Tensor& tensor) {
  std::vector<float> values = tensor.values();
  std::ranges::replace_if(values, [](float x) { return std::isnan(x); }, NAN);
  return values;
}

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](float x, float y) {
    return std::bit_cast<std::uint32_t>(x) == std::bit_cast<std::uint32_t>(y);
  });
}

}
