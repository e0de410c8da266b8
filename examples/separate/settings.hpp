// The arguments of demucs.htdemucs.HTDemucs that the tensors' shapes do not show.
#pragma once

#include <set>

#include "checkpoint.hpp"

namespace separate {

struct Settings {
  std::vector<std::string> sources{"drums", "bass", "other", "vocals"};
  int sample_rate = 0;
  Index segment = 0;  ///< In frames.
  Index fft_size = 0;
  Index heads = 0;
  float frequency_embedding = 0;  ///< Its weight.
  float position_embedding = 0;
  float longest_period = 0;

  /// A file with no metadata is taken to be the released model.
  explicit Settings(const Checkpoint& checkpoint) {
    using nlohmann::json;
    const std::string model = checkpoint.metadata("klass", "HTDemucs");
    if (!model.ends_with("HTDemucs"))
      throw std::runtime_error("it holds a " + model + ", not an HTDemucs");
    const json positional = json::parse(checkpoint.metadata("args", "[]"));
    const json named = json::parse(checkpoint.metadata("kwargs", R"({"segment": 7.8})"));
    refuse_variants(named);

    sources = positional.empty() ? named.value("sources", sources)
                                 : positional[0].get<decltype(sources)>();
    const json length = named.value("segment", json(10));
    const double seconds = length.is_number() ? length.get<double>()
                                              : length.at("numerator").get<double>() /
                                                    length.at("denominator").get<double>();
    sample_rate = named.value("samplerate", 44100);
    fft_size = named.value("nfft", 4096);
    heads = named.value("t_heads", 8);
    frequency_embedding = named.value("freq_emb", 0.2F) * named.value("emb_scale", 10.0F);
    position_embedding = named.value("t_weight_pos_embed", 1.0F);
    longest_period = named.value("t_max_period", 10000.0F);

    const double frames = seconds * sample_rate + 1e-6;
    require(sample_rate >= 1000 && sample_rate <= 384000, "samplerate", "from 1000 to 384000");
    require(fft_size >= 64 && fft_size <= 65536 && fft_size % 8 == 0, "nfft",
            "a multiple of 8 from 64 to 65536");
    require(frames >= static_cast<double>(fft_size) && frames <= 1 << 22, "segment",
            "from nfft to 2^22 frames");
    require(heads >= 1 && longest_period >= 1, "t_heads and t_max_period", "1 or more");
    segment = static_cast<Index>(frames);
    // They become file names.
    const auto is_plain = [](const std::string& name) {
      return !name.empty() &&
             name.find_first_of(std::string_view{"/\\:\0", 4}) == std::string::npos;
    };
    require(!sources.empty() && std::all_of(sources.begin(), sources.end(), is_plain) &&
                std::set(sources.begin(), sources.end()).size() == sources.size(),
            "sources", "different names with no folder in them");
  }

 private:
  static void require(bool holds, const std::string& setting, const std::string& expected) {
    if (!holds) throw std::runtime_error("its " + setting + " must be " + expected);
  }

  /// These would load, and give wrong stems.
  static void refuse_variants(const nlohmann::json& named) {
    const auto fixed = nlohmann::json::parse(R"({
        "audio_channels": 2, "cac": true, "stride": 4, "use_train_segment": true, "t_emb": "sin",
        "t_gelu": true, "t_norm_first": true, "t_norm_in": true, "t_group_norm": false,
        "t_cross_first": false, "t_sin_random_shift": 0, "t_sparse_self_attn": false,
        "t_sparse_cross_attn": false})");
    for (const auto& [setting, value] : fixed.items())
      require(named.value(setting, value) == value, setting, value.dump());
    require(named.value("norm_starts", 4) >= named.value("depth", 4), "norm_starts",
            "its depth or more");
  }
};

}
