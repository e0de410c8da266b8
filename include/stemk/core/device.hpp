#pragma once

#include "stemk/core/error.hpp"

namespace stemk::inline STEMK_ABI {

/// Where memory lives: on the host, which is the default, or on a GPU.
class Device {
 public:
  constexpr Device() = default;

  /// The GPU that has this number in CUDA.
  static constexpr Device cuda(int index = 0) {
    if (index < 0)
      detail::reject(ErrorCode::InvalidArgument, {"Device::cuda", "index"}, "0 or more, got ",
                     index);
    Device device;
    device.gpu_ = index;
    return device;
  }

  [[nodiscard]] constexpr bool is_host() const { return gpu_ < 0; }
  /// The GPU's number in CUDA, or -1.
  [[nodiscard]] constexpr int index() const { return gpu_; }
  /// `host`, or a name such as `cuda:gpu:0`.
  [[nodiscard]] std::string name() const {
    return is_host() ? "host" : detail::concat("cuda:gpu:", gpu_);
  }

  friend constexpr bool operator==(Device a, Device b) = default;

 private:
  int gpu_ = -1;
};

}
