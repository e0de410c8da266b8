// The 16-bit floats in which checkpoints store weights.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "stemk/core/config.hpp"

namespace stemk::inline STEMK_ABI {

/// IEEE half precision, as its bits.
struct Float16 {
  std::uint16_t bits;

  /// It is exact. No step has a denormal float, which the caller's mode might flush to zero.
  constexpr explicit operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t wide =
        size < 0x400U ? std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F)
                      : (size << 13) + ((size < 0x7c00U ? 112U : 224U) << 23);
    return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
  }
};

/// The upper half of a float, as its bits.
struct BFloat16 {
  std::uint16_t bits;

  constexpr explicit operator float() const {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
};

namespace detail {

template <class T>
concept HalfFloat =
    std::is_same_v<const T, const Float16> || std::is_same_v<const T, const BFloat16>;

/// The same value, if the type holds it, and otherwise some other value.
template <class Half>
constexpr Half truncated(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if constexpr (std::is_same_v<Half, BFloat16>) return {static_cast<std::uint16_t>(bits >> 16)};
  const std::uint32_t size = bits & 0x7fffffffU;
  const std::uint32_t narrow =
      size < 113U << 23 ? static_cast<std::uint32_t>(std::bit_cast<float>(size) * 0x1p24F)
                        : (size - (112U << 23)) >> 13;
  return {static_cast<std::uint16_t>((narrow & 0x7fffU) | (bits >> 16 & 0x8000U))};
}

template <class Half>
constexpr bool fits_in(float value) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(truncated<Half>(value))) ==
         std::bit_cast<std::uint32_t>(value);
}

}
}
