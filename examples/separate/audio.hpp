// Reads a song and writes stems a block at a time, at the model's sample rate on the inside.
#pragma once

#include <soxr.h>

#include <filesystem>
#include <regex>
#include <sndfile.hh>

#include "tensors.hpp"

namespace separate {

/// A column for each frame, which in memory is interleaved stereo.
using Frames = Eigen::Array2Xf;

[[noreturn]] inline void fail(const std::filesystem::path& file, const std::string& cause) {
  throw std::runtime_error(file.string() + ": " + cause);
}

/// Its output is not delayed. At equal rates it passes the samples on.
class Resampler {
 public:
  Resampler(int from, int to) : ratio_(static_cast<double>(to) / from) {
    soxr_error_t error = nullptr;
    state_.reset(soxr_create(from, to, 2, &error, nullptr, nullptr, nullptr));
    if (error != nullptr) throw std::runtime_error(error);
  }

  /// No frames mean the end, and bring out what is left.
  Frames run(const Frames& input) {
    const double due = soxr_delay(state_.get()) + static_cast<double>(input.cols()) * ratio_;
    Frames output(2, static_cast<Index>(due) + 2);
    std::size_t made = 0;
    if (const soxr_error_t error =
            soxr_process(state_.get(), input.cols() > 0 ? input.data() : nullptr,
                         static_cast<std::size_t>(input.cols()), nullptr, output.data(),
                         static_cast<std::size_t>(output.cols()), &made)) {
      throw std::runtime_error(error);
    }
    return output.leftCols(static_cast<Index>(made));
  }

 private:
  struct Delete {
    void operator()(soxr_t state) const { soxr_delete(state); }
  };

  double ratio_;
  std::unique_ptr<soxr, Delete> state_;
};

class SongReader {
 public:
  SongReader(const std::filesystem::path& path, int rate)
      : path_(path), file_(open(path)), resampler_(file_.samplerate(), rate) {}

  [[nodiscard]] int rate() const { return file_.samplerate(); }
  /// At the file's own rate.
  [[nodiscard]] Index frames_read() const { return read_; }
  [[nodiscard]] bool at_end() const { return at_end_; }

  /// The next frames, which may be none.
  Frames read() {
    Eigen::ArrayXXf block(file_.channels(), 1 << 14);
    const Index count = file_.readf(block.data(), block.cols());
    read_ += count;
    at_end_ = count == 0;
    if (file_.error() != SF_ERR_NO_ERROR)
      fail(path_, std::string("it is damaged: ") + file_.strError());
    // The length of an MP3 file is only an estimate.
    const bool knows_length =
        (file_.format() & SF_FORMAT_TYPEMASK) != SF_FORMAT_MPEG && file_.frames() != SF_COUNT_MAX;
    if (at_end_ && knows_length && read_ < file_.frames())
      fail(path_, "it is damaged or cut short, at frame " + std::to_string(read_));
    if (at_end_ && read_ == 0) fail(path_, "it holds no audio");
    if (!(block.leftCols(count).abs() < 1e15F).all())
      fail(path_, "it is damaged: a sample is NaN, infinite or huge");
    return resampler_.run(block.leftCols(count).replicate(2 / block.rows(), 1));
  }

 private:
  static SndfileHandle open(const std::filesystem::path& path) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error))
      fail(path, error ? error.message() : "it is not a file");
    SndfileHandle file{path.string()};
    if (file.error() != SF_ERR_NO_ERROR) fail(path, file.strError());
    if (file.channels() > 2)
      fail(path,
           "it has " + std::to_string(file.channels()) + " channels: mix it down to one or two");
    if (file.samplerate() < 1000 || file.samplerate() > 768000)
      fail(path, "its sample rate is not from 1000 to 768000 Hz");
    // libsndfile reads what is left of a truncated file, and says so only in its log. A program
    // that wrote to a pipe leaves a length of 2^31 or 2^32, or just under, which is no sign of
    // damage.
    char log[4096] = {};
    file.command(SFC_GET_LOG_INFO, log, sizeof log);
    std::cmatch sizes;
    if (std::regex_search(log, sizes, std::regex{R"((?:data|SSND) : (\d+) \(should be (\d+)\))"}) &&
        std::stoull(sizes[1]) > std::stoull(sizes[2]) && std::stoull(sizes[1]) < 0x7f000000) {
      fail(path, "it is cut short: it has " + sizes.str(2) + " of its " + sizes.str(1) +
                     " bytes of audio");
    }
    return file;
  }

  std::filesystem::path path_;
  SndfileHandle file_;
  Resampler resampler_;
  Index read_ = 0;
  bool at_end_ = false;
};

/// Samples are floating-point, so that a stem louder than the song does not clip. The file has a
/// temporary name until `publish`, and is removed if that never comes.
class StemWriter {
 public:
  StemWriter(const std::filesystem::path& path, int model_rate, int rate, Index frames)
      : path_(path),
        partial_(path.string() + ".partial"),
        resampler_(model_rate, rate),
        file_(partial_.string(), SFM_WRITE,
              SF_FORMAT_FLOAT | (frames < 500'000'000 ? SF_FORMAT_WAV : SF_FORMAT_RF64), 2, rate),
        left_(frames) {
    if (file_.error() != SF_ERR_NO_ERROR) fail(path_, file_.strError());
  }
  StemWriter(const StemWriter&) = delete;
  StemWriter& operator=(const StemWriter&) = delete;

  ~StemWriter() {
    file_ = {};
    std::error_code ignored;
    std::filesystem::remove(partial_, ignored);
  }

  void write(const Frames& frames) { store(resampler_.run(frames)); }

  /// Resampling twice can gain or lose a frame, so this ends at the song's own length.
  void close() {
    write({});
    store(Frames::Zero(2, left_));
    if (const int error = sf_close(file_.takeOwnership())) fail(path_, sf_error_number(error));
  }

  void publish() const { std::filesystem::rename(partial_, path_); }

 private:
  void store(const Frames& frames) {
    const Index count = std::min(left_, frames.cols());
    if (file_.writef(frames.data(), count) != count) fail(path_, file_.strError());
    left_ -= count;
  }

  std::filesystem::path path_;
  std::filesystem::path partial_;
  Resampler resampler_;
  SndfileHandle file_;
  Index left_;
};

}
