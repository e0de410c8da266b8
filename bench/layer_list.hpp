// Layer lists: one JSON object a line. bench/layers/README.md has the format.
#pragma once

#include <filesystem>
#include <stemk/core/problem.hpp>
#include <string>
#include <vector>

namespace bench {

using stemk::Index;
using stemk::Operation;
using stemk::Shape;

struct Layer {
  Operation operation = Operation::Conv;
  Index count = 1;  ///< How often it runs in one pass of its model.
  bool bias = false;

  // A gemm has `[batch, m, k]` and `[batch, k, n]`; a linear layer, `[m, k]` and `[n, k]`.
  Shape input;
  Shape weight;
  Shape output;
  bool trans_b = false;

  // One entry for each spatial axis.
  Shape stride;
  Shape pad;
  Shape dilation;
  Shape output_padding;
  Index groups = 1;

  [[nodiscard]] bool is_product() const {
    return operation == Operation::Gemm || operation == Operation::Linear;
  }
  [[nodiscard]] stemk::ConvTransposeOptions options() const {
    return {stride, pad, dilation, groups, output_padding};
  }
  /// Of the direct algorithm, with a multiply-add as two.
  [[nodiscard]] double flops() const;
  /// What must be read and written at least once.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] std::string description() const;
};

/// Throws `std::runtime_error`, which says what is wrong with the line.
Layer parse_layer(const std::string& line);

/// Throws `std::runtime_error`, which names the file and the line.
std::vector<Layer> read_layer_list(const std::filesystem::path& path);

}
