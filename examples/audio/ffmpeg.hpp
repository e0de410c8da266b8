// FFmpeg's C interface, with owners for its objects and text for its errors.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/avstring.h>
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
#include <libavutil/tx.h>
#include <libswresample/swresample.h>
}

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

namespace audio::ffmpeg {

struct Free {
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(AVTXContext* transform) const { av_tx_uninit(&transform); }
  void operator()(SwrContext* resampler) const { swr_free(&resampler); }
  void operator()(float* values) const { av_free(values); }
  /// It closes a file that is being written, too.
  void operator()(AVFormatContext* file) const { avformat_close_input(&file); }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* allocated) {
  if (allocated == nullptr) throw std::bad_alloc();
  return Owned<T>{allocated};
}

inline std::string describe(int status) {
  char text[AV_ERROR_MAX_STRING_SIZE];
  return av_make_error_string(text, sizeof text, status);
}

/// Passes on a status that is no error.
inline int check(int status, const std::string& subject) {
  if (status < 0) throw std::runtime_error(subject + ": " + describe(status));
  return status;
}

/// Without the prefix, FFmpeg takes a name such as "live:1.wav" for a protocol and an address.
inline std::string url(const std::filesystem::path& path) {
  const std::u8string name = path.u8string();  // On Windows too, FFmpeg takes UTF-8.
  return "file:" + std::string(name.begin(), name.end());
}

/// FFmpeg gives the cause of an error only in its log, and some damage shows nowhere else. This
/// keeps the last error of each demuxer or decoder whose `opaque` points at a `std::string`, and
/// prints nothing.
inline void capture_log() {
  av_log_set_callback([](void* source, int level, const char* format, va_list arguments) {
    if (source == nullptr || level > AV_LOG_ERROR) return;
    const AVClass* kind = *static_cast<const AVClass**>(source);
    void* kept = nullptr;
    if (kind == avformat_get_class()) kept = static_cast<AVFormatContext*>(source)->opaque;
    if (kind == avcodec_get_class()) kept = static_cast<AVCodecContext*>(source)->opaque;
    if (kept == nullptr) return;
    char line[200];
    std::vsnprintf(line, sizeof line, format, arguments);
    static_cast<std::string*>(kept)->assign(line, std::strcspn(line, "\n"));
  });
}

}
