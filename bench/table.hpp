// The results of stemk-bench, as a table for people.
#pragma once

#include <ostream>

#include "layer_list.hpp"
#include "peak.hpp"

namespace bench {

struct Cell {
  double seconds = 0;  ///< 0 if there is no time.
  std::string note{};  ///< The algorithm, or why there is no time.
  bool failed = false;
  double error = 0;  ///< Relative. A total has the largest of its layers.
};

struct Row {
  Layer layer;
  std::vector<Cell> cells;  ///< One for each provider.
};

struct List {
  std::string name;
  std::vector<Row> rows;
};

/// Rates, errors and algorithms are those of the provider in column `featured`.
void print_table(std::ostream& out, const List& list, const std::vector<std::string>& providers,
                 std::size_t featured, const Peak& peak);

}
