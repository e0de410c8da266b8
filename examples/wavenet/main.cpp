// Streams audio through a small WaveNet at several block sizes, and shows how long a block takes.
#include <iomanip>
#include <iostream>

#include "network.hpp"
#include "timing.hpp"

int main() try {
  std::cout << "block  median us  worst us  times real time at 48 kHz\n"
            << std::fixed << std::setprecision(1);
  for (const int block : {32, 64, 256}) {
    wavenet::Network network{wavenet::random_weights(), block};
    const wavenet::Timing timing = wavenet::play(network, block, 2);
    std::cout << std::setw(5) << block << std::setw(11) << timing.median * 1e6 << std::setw(10)
              << timing.worst * 1e6 << std::setw(8) << timing.real_time_factor << '\n';
  }
} catch (const stemk::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
