// Converts audio of any sample type, channels and rate to stereo floats at a given rate.
#pragma once

#include <algorithm>

#include "eigen.hpp"
#include "ffmpeg.hpp"

namespace audio {

/// A column for each frame, which in memory is interleaved stereo.
using Frames = Eigen::Array2Xf;

struct AudioFormat {
  int rate = 0;
  AVSampleFormat samples = AV_SAMPLE_FMT_FLT;
  int channels = 2;
  std::uint64_t speakers = 0;  ///< FFmpeg's mask, or 0 for the usual ones.

  static AudioFormat of(const AVFrame& frame) {
    const AVChannelLayout& layout = frame.ch_layout;
    // One or two channels are mono or stereo, whichever speakers the file names.
    const bool placed = layout.nb_channels > 2 && layout.order == AV_CHANNEL_ORDER_NATIVE;
    return {frame.sample_rate, static_cast<AVSampleFormat>(frame.format), layout.nb_channels,
            placed ? layout.u.mask : 0};
  }

  [[nodiscard]] AVChannelLayout layout() const {
    AVChannelLayout layout{};
    if (speakers != 0) {
      av_channel_layout_from_mask(&layout, speakers);
    } else {
      av_channel_layout_default(&layout, channels);
    }
    return layout;
  }

  bool operator==(const AudioFormat&) const = default;
};

/// Its output is not delayed. At equal rates it does not filter.
class Resampler {
 public:
  /// Errors begin with `name`.
  Resampler(const AudioFormat& from, int rate, const std::string& name)
      : from_(from),
        rate_(rate),
        subject_(name + ": its " + std::to_string(from.channels) + " channels at " +
                 std::to_string(from.rate) + " Hz cannot be converted to stereo") {
    AVChannelLayout input = from.layout();
    AVChannelLayout output = AudioFormat{}.layout();
    SwrContext* state = nullptr;
    check(swr_alloc_set_opts2(&state, &output, AV_SAMPLE_FMT_FLT, rate, &input, from.samples,
                              from.rate, 0, nullptr));
    state_.reset(state);
    // The default filter, of 32 taps, dulls the top of the audible band.
    check(av_opt_set_int(state, "filter_size", taps, 0));
    check(av_opt_set_double(state, "kaiser_beta", 12, 0));
    // The default makes mono 3 dB quieter.
    const double both_sides[] = {1, 1};
    if (from.channels == 1) check(swr_set_matrix(state, both_sides, 1));
    check(swr_init(state));
  }

  [[nodiscard]] const AudioFormat& from() const { return from_; }

  /// `planes` has a pointer for each channel, or one if they are interleaved.
  Frames run(const std::uint8_t* const* planes, int count) {
    Frames output(2, check(swr_get_out_samples(state_.get(), count)));
    auto* bytes = reinterpret_cast<std::uint8_t*>(output.data());
    const int made = check(swr_convert(state_.get(), &bytes, static_cast<int>(output.cols()),
                                       const_cast<const std::uint8_t**>(planes), count));
    taken_ += count;
    given_ += made;
    return output.leftCols(made);
  }

  /// What is still in the filter.
  Frames finish() {
    const std::int64_t due = av_rescale_rnd(taken_, rate_, from_.rate, AV_ROUND_UP) - given_;
    // FFmpeg gives nothing for an input that is shorter than its filter.
    check(swr_inject_silence(state_.get(), 2 * taps * (from_.rate / rate_ + 1)));
    const Frames rest = run(nullptr, 0);
    return rest.leftCols(std::clamp<std::int64_t>(due, 0, rest.cols()));
  }

 private:
  static constexpr int taps = 128;

  int check(int status) const { return ffmpeg::check(status, subject_); }

  AudioFormat from_;
  int rate_;
  std::string subject_;
  ffmpeg::Owned<SwrContext> state_;
  std::int64_t taken_ = 0;
  std::int64_t given_ = 0;
};

}
