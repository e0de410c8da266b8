// The process of one contender in race.py. It answers each line of standard input, a layer, with a
// line of JSON: the median time, or why it has none.
#pragma once

#include <algorithm>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>

#include "timing.hpp"
#include "workload.hpp"

namespace bench {

struct Variant {
  std::string name;
  std::function<void()> run;
  std::function<double()> own_clock{};  ///< The median time, if the host's clock cannot tell it.
  double tolerance = 2e-5;
  double error = 0;
};

/// Every way in which the contender can do a workload. The fastest right one is timed.
using Contender = std::function<std::vector<Variant>(const Workload&)>;

inline double seconds_of(const Variant& variant, double budget) {
  return variant.own_clock ? variant.own_clock() : median_seconds(variant.run, budget);
}

inline Variant fastest_right_variant(const Workload& workload, std::vector<Variant> variants) {
  if (variants.empty()) throw std::runtime_error("not supported");
  for (Variant& variant : variants) variant.error = workload.error_of(variant.run);
  std::erase_if(variants, [](const Variant& v) { return !(v.error < v.tolerance); });
  if (variants.empty()) throw std::runtime_error("wrong result");
  if (variants.size() == 1) return variants[0];
  std::vector<double> times(variants.size());
  std::transform(variants.begin(), variants.end(), times.begin(),
                 [](const Variant& v) { return seconds_of(v, 0.01); });
  return variants[static_cast<std::size_t>(std::min_element(times.begin(), times.end()) -
                                           times.begin())];
}

struct Arguments {
  int threads;
  bool channels_last;

  Arguments(int argc, char** argv)
      : threads(argc == 3 ? std::stoi(argv[1]) : 1),
        channels_last(argc == 3 && argv[2] == std::string_view("last")) {}
};

inline int serve(const Arguments& arguments, const nlohmann::json& greeting,
                 const Contender& contender) {
  std::cout << greeting << '\n' << std::flush;
  std::string prepared;
  std::unique_ptr<Workload> workload;
  Variant variant;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json reply;
    try {
      if (line != prepared) {
        prepared.clear();
        variant = {};
        workload = std::make_unique<Workload>(parse_layer(line), arguments.channels_last);
        variant = fastest_right_variant(*workload, contender(*workload));
        prepared = line;
      }
      const Layer& layer = workload->layer;
      reply = {{"seconds", seconds_of(variant, 0.03)},
               {"variant", variant.name},
               {"error", variant.error},
               {"layer", layer.description()},
               {"flops", layer.flops()},
               {"bytes", layer.bytes()}};
    } catch (const std::exception& error) {
      reply = {{"skipped", error.what()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
  return 0;
}

}
