// Hybrid Transformer Demucs (Rouard, Massa and Défossez, 2022), on one segment of stereo audio.
#pragma once

#include "branch.hpp"
#include "positions.hpp"
#include "spectrogram.hpp"
#include "transformer.hpp"

namespace separate {

constexpr Index stereo = 2;

class HTDemucs {
 public:
  HTDemucs(const Context& context, Checkpoint& checkpoint)
      : settings(checkpoint),
        context_(context),
        spectrogram_(settings.fft_size, settings.segment),
        spectral_(context, checkpoint, Domain::Frequency,
                  {1, 2 * stereo, spectrogram_.bins(), spectrogram_.frames()},
                  std::ssize(settings.sources)),
        temporal_(context, checkpoint, Domain::Time, {1, stereo, 1, settings.segment},
                  std::ssize(settings.sources)) {
    const Shape grid = spectral_.bottom().shape();
    const Index frames = temporal_.bottom().shape()[3];
    const Index longest = std::max(grid[2] * grid[3], frames);
    const Index width = checkpoint.shape("crosstransformer.norm_in.weight")[0];
    if (width % 4 != 0 || width % settings.heads != 0)
      throw std::runtime_error("its transformer's width must be a multiple of 4 and of t_heads");
    towers_.emplace_back(context, checkpoint, settings, "", spectral_.bottom(), longest,
                         spectrogram_positions(grid[2], grid[3], width, settings.longest_period));
    towers_.emplace_back(context, checkpoint, settings, "_t", temporal_.bottom(), longest,
                         waveform_positions(frames, width, settings.longest_period));
    if (towers_[0].layers.size() != towers_[1].layers.size())
      throw std::runtime_error("its transformer has more layers for one branch than for the other");
    if (settings.frequency_embedding != 0) {
      const Shape shape = spectral_.embedded_shape();
      embedding_ = checkpoint.read("freq_emb.embedding.weight", {shape[2], shape[1]});
      table(embedding_.view()) *= settings.frequency_embedding;
    }
  }

  /// From `[2, segment]` to `[2 * sources, segment]`, which lasts until the next call.
  Eigen::Ref<const Table> run(const Table& mix) {
    const Index parts = 2 * spectrogram_.bins();
    table(temporal_.input()) = mix;
    context_.parallel_for(stereo, [&](Index channel) {
      spectrogram_.analyse(mix.row(channel),
                           table(spectral_.input()).middleRows(channel * parts, parts));
    });

    spectral_.encode(embedding());
    temporal_.encode();
    transform();
    spectral_.decode();
    temporal_.decode();

    auto stems = table(temporal_.output());
    const Moments& spectral = spectral_.moments();
    const Moments& temporal = temporal_.moments();
    context_.parallel_for(stems.rows(), [&](Index row) {
      stems.row(row) =
          stems.row(row) * temporal.deviation() + temporal.centre() +
          spectrogram_.synthesise(table(spectral_.output()).middleRows(row * parts, parts),
                                  spectral.deviation(), spectral.centre());
    });
    return stems;
  }

  const Settings settings;

 private:
  /// `[channels, rows, 1]`, which broadcasts along the frames.
  [[nodiscard]] Input embedding() const {
    const Input stored = embedding_.view();
    return stored.absent() ? stored : stored.reshape({stored.shape()[0], -1, 1}).permute({1, 0, 2});
  }

  void transform() {
    for (Tower& tower : towers_) tower.enter();
    for (std::size_t i = 0; i < towers_[0].layers.size(); ++i) {
      towers_[0].layers[i].project(towers_[1].tokens());
      towers_[1].layers[i].project(towers_[0].tokens());
      for (Tower& tower : towers_) tower.layers[i].update();
    }
    for (Tower& tower : towers_) tower.leave();
  }

  Context context_;
  Spectrogram spectrogram_;
  Branch spectral_;
  Branch temporal_;
  std::deque<Tower> towers_;
  Buffer embedding_;
};

}
