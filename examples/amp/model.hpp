// Plays a Neural Amp Modeler file. `process` is safe on an audio thread.
#pragma once

#include <algorithm>
#include <vector>

#include "nam_graph.hpp"

namespace amp {

class Model {
 public:
  /// `block` is the host's usual block. It throws if the file is damaged or needs what is not here.
  Model(const nlohmann::json& file, int block) : Model(NamGraph{file, block}, block) {}

  /// The model is right only at this rate.
  [[nodiscard]] int sample_rate() const { return sample_rate_; }

  /// Takes any number of frames. The output may be the input.
  void process(const float* input, float* output, Index frames) {
    for (Index done = 0; done < frames; done += std::ssize(block_)) {
      const Index count = std::min<Index>(frames - done, std::ssize(block_));
      std::copy_n(input + done, count, block_.data());
      play_block(output + done, count);
    }
  }

  /// Forgets the signal so far, and lets the model settle on silence.
  void reset() {
    stream_.reset();
    std::fill(block_.begin(), block_.end(), 0.0F);
    for (Index done = 0; done < settling_; done += std::ssize(block_))
      play_block(unheard_.data(), std::ssize(block_));
  }

  [[nodiscard]] std::string describe() const { return stream_.describe(); }

 private:
  Model(const NamGraph& nam, int block)
      : stream_(stemk::Context{{.threads = 1, .read_environment = false}}, nam.graph,
                {.realtime = true}),
        sample_rate_(nam.sample_rate),
        settling_(nam.settling),
        block_(static_cast<std::size_t>(block)),
        unheard_(block_) {
    reset();
  }

  void play_block(float* output, Index frames) {
    const stemk::Layout layout{1, 1, frames};
    stream_.run({{block_.data(), layout}}, {{output, layout}});
  }

  stemk::NetworkStream stream_;
  int sample_rate_;
  Index settling_;
  std::vector<float> block_;
  std::vector<float> unheard_;
};

}
