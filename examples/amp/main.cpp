// stemk-amp: plays a recording through a Neural Amp Modeler file.
#include <CLI/CLI.hpp>
#include <format>
#include <fstream>
#include <iostream>

#include "../audio/process.hpp"
#include "../audio/reader.hpp"
#include "../audio/writer.hpp"
#include "model.hpp"
#include "timing.hpp"

namespace {

namespace fs = std::filesystem;

amp::Model load_model(const fs::path& path, int block) {
  try {
    std::error_code error;
    if (!fs::is_regular_file(path, error))
      throw std::runtime_error(error ? error.message() : "it is not a file");
    std::ifstream file{path};
    if (!file) throw std::runtime_error("it cannot be read");
    return {nlohmann::json::parse(file), block};
  } catch (const nlohmann::json::exception& error) {
    audio::fail(path, std::string("it is not a Neural Amp Modeler file: ") + error.what());
  } catch (const std::exception& error) {
    audio::fail(path, error.what());
  }
}

void print_times(const fs::path& model_file) {
  std::string table = "block  median us  worst us  times real time\n";
  for (const int block : {32, 64, 256}) {
    amp::Model model = load_model(model_file, block);
    const amp::Timing timing = amp::play(model, block, 480000 / block);
    table += std::format("{:5} {:10.2f} {:9.1f} {:16.1f}\n", block, timing.median * 1e6,
                         timing.worst * 1e6, block / timing.median / model.sample_rate());
  }
  std::cout << table;
}

/// A file that gets its name only when it is whole.
class Output {
 public:
  Output(const fs::path& path, bool force)
      : path_(path),
        partial_(fs::path{path}.replace_filename(".stemk-partial-" +
                                                 std::to_string(audio::process_id()))),
        force_(force) {
    check_free();
  }
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() {
    std::error_code ignored;
    fs::remove(partial_, ignored);
  }

  [[nodiscard]] const fs::path& partial() const { return partial_; }

  void publish() const {
    check_free();
    std::error_code error;
    fs::rename(partial_, path_, error);
    if (error) audio::fail(path_, error.message());
  }

 private:
  void check_free() const {
    std::error_code error;
    if (!fs::exists(fs::symlink_status(path_, error))) return;
    if (!fs::is_regular_file(path_, error)) audio::fail(path_, "it is not a file");
    if (!force_) audio::fail(path_, "it exists: name another file, or replace it with --force");
  }

  fs::path path_;
  fs::path partial_;
  bool force_;
};

void render(const fs::path& model_file, const fs::path& input, const fs::path& name, bool force) {
  constexpr int block = 256;
  std::vector<amp::Model> models;
  const int rate = models.emplace_back(load_model(model_file, block)).sample_rate();
  // A first pass finds the length, and any damage.
  audio::Reader survey{input, rate};
  while (!survey.at_end()) survey.read();
  if (!survey.is_mono()) models.push_back(load_model(model_file, block));
  for (const fs::path& source : {input, model_file}) {
    if (std::error_code error; fs::equivalent(source, name, error))
      audio::fail(name, "the result would replace what it is made from");
  }

  audio::Interruption::defer();
  const Output output{name, force};
  audio::Writer writer{output.partial(),   name.string(),        rate,
                       survey.file_rate(), survey.file_frames(), static_cast<int>(models.size())};
  for (audio::Reader reader{input, rate}; !reader.at_end();) {
    audio::Interruption::throw_if_pending("nothing was written");
    audio::Frames frames = reader.read();
    Eigen::Index channel = 0;
    for (amp::Model& model : models) {
      Eigen::ArrayXf samples = frames.row(channel);
      model.process(samples.data(), samples.data(), samples.size());
      frames.row(channel++) = samples;
    }
    if (!frames.allFinite()) audio::fail(input, "the model's output for it is not finite");
    writer.write(frames);
  }
  writer.close();
  output.publish();
}

int run(int argc, char** argv) try {
  audio::guard_streams();
  std::string model;
  std::string input;
  std::string output;
  bool force = false;
  bool times = false;
  bool plan = false;
  CLI::App app{"Plays a recording through a model of an amplifier.", "stemk-amp"};
  app.add_option("model", model, "A Neural Amp Modeler file (.nam)")->required();
  auto* const recording = app.add_option("input", input, "Any audio file that FFmpeg reads");
  recording->needs(app.add_option("output", output, "The result, as float WAV"));
  app.add_flag("--force", force, "Replace the output if it exists");
  app.add_flag("--time", times, "Print how long a block takes")->excludes(recording);
  app.add_flag("--plan", plan, "Print the steps of a block of 64")->excludes(recording);
  CLI11_PARSE(app, argc, argv)
  if (plan) std::cout << load_model(model, 64).describe();
  if (times) print_times(model);
  if (*recording) render(model, input, output, force);
  if (plan || times || *recording) return 0;
  throw std::runtime_error("name an input and an output, or use --time or --plan");
} catch (const std::exception& error) {
  std::cerr << "stemk-amp: " << error.what() << '\n';
  return 1;
}

}

int main(int argc, char** argv) {
  const int status = run(argc, argv);
  audio::Interruption::deliver();
  return status;
}
