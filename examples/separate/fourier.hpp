// FFmpeg's Fourier transform of a real signal.
#pragma once

#include <complex>

#include "../audio/eigen.hpp"
#include "../audio/ffmpeg.hpp"

namespace separate {

namespace ffmpeg = audio::ffmpeg;

/// Neither direction is scaled. It has buffers of its own, so each thread needs one.
class Fourier {
 public:
  enum class Direction { Forward, Inverse };

  Fourier(Eigen::Index size, Direction direction)
      : size_(size), direction_(direction), signal_(allocate(size)), spectrum_(allocate(size + 2)) {
    AVTXContext* state = nullptr;
    const float scale = 1;
    ffmpeg::check(av_tx_init(&state, &transform_, AV_TX_FLOAT_RDFT, direction == Direction::Inverse,
                             static_cast<int>(size), &scale, 0),
                  "a Fourier transform of " + std::to_string(size) + " points");
    state_.reset(state);
  }

  Eigen::Map<Eigen::Array<float, 1, Eigen::Dynamic>> signal() { return {signal_.get(), size_}; }
  Eigen::Map<Eigen::ArrayXcf> spectrum() {
    return {reinterpret_cast<std::complex<float>*>(spectrum_.get()), size_ / 2 + 1};
  }

  /// From `signal` to `spectrum`, or back. It may overwrite its input.
  void run() {
    if (direction_ == Direction::Forward) {
      transform_(state_.get(), spectrum_.get(), signal_.get(), sizeof(float));
    } else {
      transform_(state_.get(), signal_.get(), spectrum_.get(), sizeof(AVComplexFloat));
    }
  }

 private:
  /// FFmpeg's vector code needs more alignment than Eigen gives.
  static ffmpeg::Owned<float> allocate(Eigen::Index count) {
    return ffmpeg::own(
        static_cast<float*>(av_calloc(static_cast<std::size_t>(count), sizeof(float))));
  }

  Eigen::Index size_;
  Direction direction_;
  ffmpeg::Owned<float> signal_;
  ffmpeg::Owned<float> spectrum_;
  ffmpeg::Owned<AVTXContext> state_;
  av_tx_fn transform_ = nullptr;
};

}
