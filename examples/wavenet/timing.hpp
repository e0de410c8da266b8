// Plays a test signal through a network, block by block.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <vector>

namespace wavenet {

constexpr int sample_rate = 48000;

struct Timing {
  double median;  ///< Seconds a block.
  double worst;
  double real_time_factor;  ///< Seconds of audio a second.
  std::vector<float> output;
};

template <class Network>
Timing play(Network& network, int block, int seconds) {
  const int blocks = seconds * sample_rate / block;
  std::vector<float> signal(static_cast<std::size_t>(blocks) * static_cast<std::size_t>(block));
  for (std::size_t i = 0; i < signal.size(); ++i)
    signal[i] = std::sin(0.02F * static_cast<float>(i % 9000));
  std::vector<float> output(signal.size());
  std::vector<double> times;
  for (std::ptrdiff_t first = 0; first < std::ssize(signal); first += block) {
    const auto start = std::chrono::steady_clock::now();
    network.process(signal.data() + first, output.data() + first, block);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2], times.back(),
          seconds / std::accumulate(times.begin(), times.end(), 0.0), output};
}

}
