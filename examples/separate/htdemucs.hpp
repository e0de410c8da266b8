// Hybrid Transformer Demucs (Rouard, Massa and Défossez, 2022), on one segment of stereo audio.
#pragma once

#include "branch.hpp"
#include "spectrogram.hpp"
#include "transformer.hpp"

namespace separate {

constexpr Index stereo = 2;

class HTDemucs {
 public:
  HTDemucs(const Context& context, Checkpoint& checkpoint, stemk::Precision precision)
      : settings(checkpoint),
        context_(context),
        spectrogram_(settings.fft_size, settings.segment),
        spectrum_({1, 2 * stereo, spectrogram_.bins(), spectrogram_.frames()}),
        waveform_({1, stereo, 1, settings.segment}),
        network_(context, describe({checkpoint, precision})),
        spectra_(network_.output_shape(0)),
        waveforms_(network_.output_shape(1)) {}

  /// From `[2, segment]` to `[2 * sources, segment]`, which lasts until the next call.
  Eigen::Ref<const Table> run(const Table& mix) {
    const Index parts = 2 * spectrogram_.bins();
    table(waveform_.view()) = mix;
    context_.parallel_for(stereo, [&](Index channel) {
      spectrogram_.analyse(mix.row(channel),
                           table(spectrum_.view()).middleRows(channel * parts, parts));
    });
    const Moments spectral = standardise(context_, spectrum_.view());
    const Moments temporal = standardise(context_, waveform_.view());

    network_.run({spectrum_.view(), waveform_.view()}, {spectra_.view(), waveforms_.view()});

    auto stems = table(waveforms_.view());
    context_.parallel_for(stems.rows(), [&](Index row) {
      stems.row(row) =
          stems.row(row) * temporal.deviation() + temporal.centre() +
          spectrogram_.synthesise(table(spectra_.view()).middleRows(row * parts, parts),
                                  spectral.deviation(), spectral.centre());
    });
    return stems;
  }

  const Settings settings;

 private:
  ModelGraph describe(ModelGraph graph) const {
    Branch spectral{graph, Domain::Frequency, spectrum_.view().shape(),
                    settings.frequency_embedding};
    Branch temporal{graph, Domain::Time, waveform_.view().shape(), 0};
    const std::array<Value, 2> joined =
        transform(graph, settings, {spectral.bottom(), temporal.bottom()});
    graph.output(spectral.decode(joined[0], std::ssize(settings.sources)));
    graph.output(temporal.decode(joined[1], std::ssize(settings.sources)));
    return graph;
  }

  Context context_;
  Spectrogram spectrogram_;
  Buffer spectrum_;
  Buffer waveform_;
  stemk::Network network_;
  Buffer spectra_;
  Buffer waveforms_;
};

}
