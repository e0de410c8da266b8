// stemk-separate: splits a song into stems with HTDemucs.
#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>

#include "../audio/process.hpp"
#include "song.hpp"

namespace {

separate::HTDemucs load_model(const stemk::Context& context, const std::filesystem::path& path,
                              stemk::Precision precision) {
  try {
    separate::Checkpoint checkpoint{path};
    return {context, checkpoint, precision};
  } catch (const nlohmann::json::exception& error) {
    audio::fail(path, std::string("its header is damaged: ") + error.what());
  } catch (const std::exception& error) {
    audio::fail(path, error.what());
  }
}

class ProgressLine {
 public:
  void operator()(stemk::Index done, stemk::Index segments) const {
    audio::Interruption::throw_if_pending("no stems were written");
    const auto spent = std::chrono::steady_clock::now() - start_;
    std::cerr << (on_terminal_ ? "\r\033[K" : "") << "segment " << done << " of " << segments;
    if (done > 0 && done < segments)
      std::cerr << ", " << spent * (segments - done) / done / std::chrono::seconds{1} << " s left";
    std::cerr << (on_terminal_ && done < segments ? "" : "\n");
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool on_terminal_ = audio::errors_go_to_terminal();
};

int run(int argc, char** argv) try {
  audio::guard_streams();
  std::string model_file;
  std::string song;
  std::string folder_name;
  bool force = false;
  int threads = 0;
  std::string precision = "fp32";
  CLI::App app{"Splits a song into drums, bass, other and vocals.", "stemk-separate"};
  app.add_option("-m,--model", model_file, "HTDemucs, as a safetensors file")->required();
  app.add_option("song", song, "Any audio or video file that FFmpeg reads")->required();
  app.add_option("folder", folder_name,
                 "For the stems, as stereo float WAV. Default: stems/<song>");
  app.add_flag("--force", force, "Replace files that have the stems' names");
  app.add_option("-t,--threads", threads, "Default: all cores")->check(CLI::Range(1, 4096));
  app.add_option("--precision", precision, "'reduced' is faster, with errors near -80 dB")
      ->check(CLI::IsMember({"fp32", "reduced"}))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv)
  if (folder_name.empty()) folder_name = separate::default_folder(song).string();

  separate::HTDemucs model =
      load_model(stemk::Context{{.threads = threads}}, model_file,
                 precision == "reduced" ? stemk::Precision::reduced : stemk::Precision::fp32);
  const separate::Survey survey{song, model.settings.sample_rate};
  audio::Interruption::defer();  // Until here there was nothing to clean up.
  const separate::StemFolder folder{folder_name, model.settings.sources, song, force};
  separate::separate_song(model, song, survey, folder, ProgressLine{});
  folder.publish();
  for (const auto& stem : folder.stems()) std::cout << stem.path.string() << '\n' << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cerr << "stemk-separate: " << error.what() << '\n';
  return 1;
}

}

int main(int argc, char** argv) {
  const int status = run(argc, argv);
  audio::Interruption::deliver();
  return status;
}
