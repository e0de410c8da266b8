// stemk-separate: splits a song into stems with HTDemucs.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <iostream>

#include "song.hpp"

namespace {

volatile std::sig_atomic_t interrupted = 0;

separate::HTDemucs load_model(const stemk::Context& context, const std::filesystem::path& path) {
  try {
    separate::Checkpoint checkpoint{path};
    return {context, checkpoint};
  } catch (const nlohmann::json::exception& error) {
    separate::fail(path, std::string("its header is damaged: ") + error.what());
  } catch (const std::exception& error) {
    separate::fail(path, error.what());
  }
}

class ProgressLine {
 public:
  void operator()(stemk::Index done, stemk::Index segments) const {
    if (interrupted != 0) throw std::runtime_error("interrupted: no stems were written");
    const auto spent = std::chrono::steady_clock::now() - start_;
    std::cerr << (on_terminal_ ? "\r\033[K" : "") << "segment " << done << " of " << segments;
    if (done > 0 && done < segments)
      std::cerr << ", " << spent * (segments - done) / done / std::chrono::seconds{1} << " s left";
    std::cerr << (on_terminal_ && done < segments ? "" : "\n");
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
};

}

int main(int argc, char** argv) try {
  std::string model_file;
  std::string song;
  std::string folder = "stems";
  int threads = 0;
  CLI::App app{"Splits a song into drums, bass, other and vocals.", "stemk-separate"};
  app.add_option("-m,--model", model_file, "HTDemucs, as a safetensors file")->required();
  app.add_option("song", song, "WAV, FLAC, MP3, Ogg or AIFF; mono or stereo")->required();
  app.add_option("folder", folder, "For the stems: stereo float WAV, at the song's rate")
      ->capture_default_str();
  app.add_option("-t,--threads", threads, "Default: all cores")->check(CLI::Range(1, 4096));
  CLI11_PARSE(app, argc, argv)

  separate::HTDemucs model = load_model(stemk::Context{{.threads = threads}}, model_file);
  // These end the run in good order, so that it takes its unfinished files away.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE})
    std::signal(signal, [](int) { interrupted = 1; });
  std::signal(SIGXFSZ, SIG_IGN);
  separate::separate_song(model, song, folder, ProgressLine{});
  for (const std::string& source : model.settings.sources)
    std::cout << (std::filesystem::path(folder) / (source + ".wav")).string() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stemk-separate: " << error.what() << '\n';
  return 1;
}
