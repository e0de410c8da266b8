// The sinusoids that tell the transformer where each token lies, as `[tokens, width]`.
#pragma once

#include "tensors.hpp"

namespace separate {

/// `[length, count]`: each position's angle at `count` rates, each `period^(-1 / steps)` times the
/// one before.
inline Table angles(Index length, Index count, Index steps, float period) {
  Table result(length, count);
  for (Index i = 0; i < count; ++i) {
    const double rate = std::pow(period, -static_cast<double>(i) / static_cast<double>(steps));
    for (Index position = 0; position < length; ++position)
      result(position, i) = static_cast<float>(static_cast<double>(position) * rate);
  }
  return result;
}

/// Cosines, and then sines.
inline Table waveform_positions(Index frames, Index width, float period) {
  const Table phase = angles(frames, width / 2, width / 2 - 1, period);
  Table result(frames, width);
  result << phase.cos(), phase.sin();
  return result;
}

/// Pairs of a sine and a cosine: half for the frame, and half for the row.
inline Table spectrogram_positions(Index rows, Index frames, Index width, float period) {
  const Table phase = angles(std::max(rows, frames), width / 4, width / 4, period);
  Table pairs(phase.rows(), width / 2);
  pairs(Eigen::indexing::all, Eigen::seqN(0, width / 4, 2)) = phase.sin();
  pairs(Eigen::indexing::all, Eigen::seqN(1, width / 4, 2)) = phase.cos();
  Table result(rows * frames, width);
  for (Index token = 0; token < result.rows(); ++token)
    result.row(token) << pairs.row(token % frames), pairs.row(token / frames);
  return result;
}

}
