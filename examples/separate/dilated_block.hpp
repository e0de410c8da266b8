// One step of Demucs's "DConv" residual branch, on `[1, channels, frames]`:
//
//     x += scale * glu(norm(expand(gelu(norm(squeeze(x))))))
//
// The second norm would need the whole expanded tensor, which is 16 times the squeezed one. But
// `expand` is linear, so that tensor's mean and variance follow from the squeezed one's Gram
// matrix. Then everything from `expand` on is one fused layer.
#pragma once

#include "checkpoint.hpp"

namespace separate {

class DilatedBlock {
 public:
  /// `rows` is `[rows, channels, frames]`. Different rows may run at once.
  DilatedBlock(const Context& context, Checkpoint& checkpoint, const std::string& name,
               const Layout& rows, Index dilation)
      : context_(context),
        channels_(rows.shape()[1]),
        narrow_(checkpoint.shape(name + "0.weight")[0]),
        squeeze_(context, {{1, channels_, rows.shape()[2]}, rows.strides()},
                 checkpoint.read(name + "0.weight", {narrow_, channels_, 3}).view(),
                 checkpoint.read(name + "0.bias", {narrow_}).view(),
                 {.padding = {dilation}, .dilation = {dilation}}),
        first_gain_(checkpoint.read_row(name + "1.weight", narrow_)),
        first_offset_(checkpoint.read_row(name + "1.bias", narrow_)),
        second_gain_(checkpoint.read_row(name + "4.weight", 2 * channels_)),
        second_offset_(checkpoint.read_row(name + "4.bias", 2 * channels_)),
        bias_(checkpoint.read_row(name + "3.bias", 2 * channels_)),
        hidden_({{rows.shape()[0], narrow_ + 1, rows.shape()[2]},
                 {(narrow_ + 1) * rows.strides()[1], rows.strides()[1], 1}}),
        expand_(plan_expand(checkpoint, name)) {
    for (Index row = 0; row < rows.shape()[0]; ++row)
      table(hidden_.view().slice(0, row, row + 1)).row(narrow_) = 1;
  }

  void run(const Output& rows, Index row) {
    const Output x = rows.slice(0, row, row + 1);
    const Output with_ones = hidden_.view().slice(0, row, row + 1);
    const Output hidden = with_ones.slice(1, 0, narrow_);
    auto values = table(hidden);

    squeeze_.run(x, hidden);
    const Moments first = moments_of(context_, hidden);
    for (Index c = 0; c < narrow_; ++c)
      values.row(c) =
          (values.row(c) - first.centre()) * (first.gain() * first_gain_[c]) + first_offset_[c];
    stemk::apply(context_, hidden, hidden, {.activation = stemk::Activation::gelu()});

    const Moments second = expanded_moments(with_ones);
    values *= second.gain();
    const Row offset = (bias_ - second.centre()) * second.gain() * second_gain_ + second_offset_;
    expand_.run(hidden, x, {.addend = {offset.data(), {1, 2 * channels_, 1}}, .residual = x});
  }

 private:
  stemk::Conv plan_expand(Checkpoint& checkpoint, const std::string& name) {
    Buffer weights = checkpoint.read(name + "3.weight", {2 * channels_, narrow_, 1});
    auto by_filter = table(weights.view().reshape({-1, narrow_}));
    Table affine(2 * channels_, narrow_ + 1);
    affine << by_filter, bias_.transpose();
    column_sums_ = affine.colwise().sum();
    column_products_ = gram_of(Input{affine.data(), {affine.rows(), affine.cols()}}.transposed());

    by_filter.colwise() *= second_gain_.transpose();
    return {context_,
            hidden_.view().slice(0, 0, 1).slice(1, 0, narrow_).layout(),
            weights.view(),
            {},
            {.activation = stemk::Activation::glu(),
             .scale = checkpoint.read(name + "6.scale", {channels_}).view()}};
  }

  /// The product of each row with each row.
  [[nodiscard]] Table gram_of(const Input& rows) const {
    Table gram(rows.shape()[0], rows.shape()[0]);
    stemk::gemm(context_, rows, rows.transposed(), {gram.data(), {gram.rows(), gram.cols()}});
    return gram;
  }

  [[nodiscard]] Moments expanded_moments(const Input& with_ones) const {
    const Table gram = gram_of(with_ones.reshape({narrow_ + 1, -1}));
    const auto count = static_cast<double>(2 * channels_ * with_ones.shape()[2]);
    const double sum = (column_sums_ * gram.row(narrow_)).cast<double>().sum();
    const double squares = (column_products_ * gram).cast<double>().sum();
    return {count, sum / count, squares - sum * sum / count};
  }

  Context context_;
  Index channels_;
  Index narrow_;
  stemk::Conv squeeze_;
  Row first_gain_;
  Row first_offset_;
  Row second_gain_;
  Row second_offset_;
  Row bias_;
  Buffer hidden_;    // A last channel of ones stands for the bias.
  Row column_sums_;  // Of the expanding weights, with the bias as a last column.
  Table column_products_;
  stemk::Conv expand_;
};

}
