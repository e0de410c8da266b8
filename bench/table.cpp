#include "table.hpp"

#include <algorithm>
#include <cmath>
#include <format>
#include <ostream>
#include <set>

namespace bench {
namespace {

constexpr int name_width = 38;
constexpr int time_width = 11;

std::string duration(double seconds) {
  if (seconds == 0) return "-";
  if (seconds < 1e-3) return std::format("{:.2f} us", seconds * 1e6);
  return std::format("{:.{}f} ms", seconds * 1e3, seconds < 0.1 ? 2 : 0);
}

class Printer {
 public:
  Printer(std::ostream& out, std::size_t columns, std::size_t featured, const Peak& peak)
      : out_(out), columns_(columns), featured_(featured), peak_(peak) {}

  void line(const std::string& name, const std::string& count, const std::vector<Cell>& cells,
            double flops) {
    std::print(out_, "{:{}}{:>5}", name, name_width, count);
    for (const Cell& cell : cells)
      std::print(out_, "{:>{}}", cell.failed ? "FAILED" : duration(cell.seconds), time_width);
    if (const Cell& cell = cells[featured_]; cell.seconds > 0 && flops > 0) {
      std::print(out_, "{:9.0f}{:7.0f}%{:9.1e}  {}", flops / cell.seconds / 1e9,
                 100 * flops / cell.seconds / peak_.flops, cell.error, cell.note);
    }
    out_ << '\n';
  }

  /// A provider that lacks a layer has no total.
  void totals(const std::string& name, const std::vector<const Row*>& rows, bool with_mean) {
    if (rows.empty()) return;
    std::vector<Cell> sums(columns_);
    std::vector<Cell> means(columns_);
    double flops = 0;
    for (const Row* row : rows) flops += row->layer.flops() * static_cast<double>(row->layer.count);
    for (std::size_t i = 0; i < columns_; ++i) {
      if (std::any_of(rows.begin(), rows.end(),
                      [&](const Row* row) { return row->cells[i].seconds == 0; }))
        continue;
      double logarithms = 0;
      for (const Row* row : rows) {
        sums[i].seconds += row->cells[i].seconds * static_cast<double>(row->layer.count);
        sums[i].error = std::max(sums[i].error, row->cells[i].error);
        logarithms += std::log(row->cells[i].seconds);
      }
      means[i].seconds = std::exp(logarithms / static_cast<double>(rows.size()));
    }
    line(name, "", sums, flops);
    if (with_mean) line("geometric mean of the layers", "", means, 0);
  }

 private:
  std::ostream& out_;
  std::size_t columns_;
  std::size_t featured_;
  Peak peak_;
};

}

void print_table(std::ostream& out, const List& list, const std::vector<std::string>& providers,
                 std::size_t featured, const Peak& peak) {
  std::vector<const Row*> all;
  std::vector<const Row*> products;
  std::vector<const Row*> convolutions;
  std::set<std::string> footnotes;
  for (const Row& row : list.rows) {
    // A filter may have left the layer out.
    if (std::all_of(row.cells.begin(), row.cells.end(),
                    [](const Cell& cell) { return cell.seconds == 0 && cell.note.empty(); }))
      continue;
    all.push_back(&row);
    (row.layer.is_product() ? products : convolutions).push_back(&row);
    for (const Cell& cell : row.cells) {
      if (cell.seconds == 0 && !cell.note.empty()) footnotes.insert(cell.note);
    }
  }
  if (all.empty()) return;

  std::print(out, "\n{:{}}count", list.name, name_width);
  for (const std::string& provider : providers) std::print(out, "{:>{}}", provider, time_width);
  out << "  GFLOP/s of peak    error  (" << providers[featured] << ")\n";
  Printer printer{out, providers.size(), featured, peak};
  for (const Row* row : all)
    printer.line(row->layer.description(), std::to_string(row->layer.count), row->cells,
                 row->layer.flops());
  out << std::string(name_width + 31 + time_width * providers.size(), '-') << '\n';
  if (!products.empty() && !convolutions.empty()) {
    printer.totals("convolutions", convolutions, false);
    printer.totals("products", products, false);
  }
  printer.totals(all.size() == list.rows.size() ? "total" : "total of these layers", all, true);
  for (const std::string& footnote : footnotes) out << "note: " << footnote << '\n';
}

}
