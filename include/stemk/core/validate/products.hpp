// Validation of `gemm` and `attention`.
#pragma once

#include <cmath>

#include "stemk/core/finite.hpp"
#include "stemk/core/problem.hpp"
#include "stemk/core/validate/views.hpp"

namespace stemk::inline STEMK_ABI::detail {

/// The most columns of a query or a value.
constexpr Index feature_limit = Index{1} << 16;

inline void check_matrices(Argument argument, const Layout& layout) {
  if (layout.rank() < 2)
    reject(ErrorCode::InvalidShape, argument, "2 or more axes, got ", layout.shape());
  check_layout(argument, layout);
}

/// Batch axes broadcast. `argument` is `b`, and `other` names `a`.
inline Shape product_shape(const Shape& a, const Shape& b, Argument argument,
                           const char* other = "a") {
  Shape shape = a.rank() >= b.rank() ? a : b;
  for (int back = 3; back <= std::min(a.rank(), b.rank()); ++back) {
    const Index left = a[a.rank() - back];
    const Index right = b[b.rank() - back];
    if (left != right && left != 1 && right != 1) {
      reject(ErrorCode::InvalidShape, argument, "batch axes that broadcast with those of ", other,
             " ", a, ", got ", b);
    }
    shape[shape.rank() - back] = left == 1 ? right : left;
  }
  shape[shape.rank() - 2] = a[a.rank() - 2];
  shape[shape.rank() - 1] = b.back();
  return shape;
}

/// The matrices in a result, or 0 if they are empty.
inline Index batch_count(const View<float>& result) {
  Index batches = result.layout().elements() > 0 ? 1 : 0;
  for (int axis = 0; axis < result.rank() - 2; ++axis) batches *= result.shape()[axis];
  return batches;
}

/// All that can be checked without the pointers.
STEMK_INLINE GemmCall validate_gemm_layouts(const char* operation, const View<const float>& a,
                                            const View<const float>& b, const View<float>& c,
                                            const GemmOptions& options) {
  check_matrices({operation, "a"}, a.layout());
  check_matrices({operation, "b"}, b.layout());
  const Index m = a.shape()[a.rank() - 2];
  const Index n = b.shape().back();
  const Index k = a.shape().back();
  if (b.shape()[b.rank() - 2] != k) {
    reject(ErrorCode::InvalidShape, {operation, "b"}, k, " rows, to match a ", a.shape(), ", got ",
           b.shape());
  }
  // The usual case needs no broadcasting.
  bool matches = a.rank() == c.rank() && b.rank() == c.rank() && c.shape().back() == n &&
                 c.shape()[c.rank() - 2] == m;
  for (int axis = 0; matches && axis < c.rank() - 2; ++axis)
    matches = a.shape()[axis] == c.shape()[axis] && b.shape()[axis] == c.shape()[axis];
  if (!matches)
    check_shape({operation, "c"}, c.shape(), product_shape(a.shape(), b.shape(), {operation, "b"}));
  check_device({operation, "b"}, b, a.device());
  check_device({operation, "c"}, c, a.device());
  check_writable({operation, "c"}, c.layout());
  return {a, b, c, options, batch_count(c), m, n, options.alpha == 0 ? 0 : k};
}

inline GemmCall validate_gemm(const View<const float>& a, const View<const float>& b,
                              const View<float>& c, const GemmOptions& options) {
  const GemmCall call = validate_gemm_layouts("gemm", a, b, c, options);
  check_pointer({"gemm", "a"}, a);
  check_pointer({"gemm", "b"}, b);
  check_pointer({"gemm", "c"}, c);
  check_apart({"gemm", "c"}, c, "a", a);
  check_apart({"gemm", "c"}, c, "b", b);
  return call;
}

/// `shape` as if it had a head for each of the query's, if each of its own serves several of them.
inline Shape with_heads_of(const Shape& query, Shape shape) {
  if (query.rank() < 3 || shape.rank() < 3) return shape;
  const Index wanted = query[query.rank() - 3];
  Index& heads = shape[shape.rank() - 3];
  if (heads > 1 && wanted > heads && wanted % heads == 0) heads = wanted;
  return shape;
}

/// The shape of `attention`'s scores, after all checks that need only shapes.
inline Shape attention_scores(const Shape& query, const Shape& key, const Shape& value) {
  constexpr const char* operation = "attention";
  for (const auto& [what, shape] : {std::pair{"query", query}, {"key", key}, {"value", value}})
    check_matrices({operation, what}, shape);
  const Index depth = query.back();
  const Index keys = key[key.rank() - 2];
  if (depth < 1 || key.back() != depth) {
    reject(ErrorCode::InvalidShape, {operation, "key"}, "the depth of query ", query,
           ", which must be 1 or more, got ", key);
  }
  if (value[value.rank() - 2] != keys) {
    reject(ErrorCode::InvalidShape, {operation, "value"}, keys, " rows, to match key ", key,
           ", got ", value);
  }
  if (std::max(depth, value.back()) > feature_limit) {
    reject(ErrorCode::TooLarge, {operation, depth > feature_limit ? "query" : "value"}, "at most ",
           feature_limit, " columns, got ", depth > feature_limit ? query : value);
  }
  Shape scores = product_shape(query, with_heads_of(query, key), {operation, "key"}, "query");
  scores[scores.rank() - 1] = keys;
  return scores;
}

inline Shape attention_output(const Shape& scores, const Shape& value) {
  return product_shape(scores, with_heads_of(scores, value), {"attention", "value"}, "the scores");
}

inline void check_attention_options(const AttentionOptions& options) {
  if (options.scale && !is_finite(*options.scale)) {
    reject(ErrorCode::InvalidArgument, {"attention", "scale"}, "a finite number, got ",
           double{*options.scale});
  }
  if (options.window < 0)
    reject(ErrorCode::InvalidArgument, {"attention", "window"}, "0 or more, got ", options.window);
}

/// For valid views. `mask` is null, or broadcast to the scores.
inline AttentionCall attention_call(const View<const float>& query, const View<const float>& key,
                                    const View<const float>& value, const View<float>& output,
                                    const AttentionOptions& options,
                                    const View<const float>* mask) {
  const Index depth = query.shape().back();
  const Index queries = query.shape()[query.rank() - 2];
  const Index keys = key.shape()[key.rank() - 2];
  return {query,
          key,
          value,
          output,
          mask,
          options.scale.value_or(1 / std::sqrt(static_cast<float>(depth))),
          options.causal,
          std::min(options.window, queries + keys),
          options.precision,
          batch_count(output),
          queries,
          keys,
          depth,
          value.shape().back()};
}

/// The call refers to `mask`, which receives the broadcast one.
inline AttentionCall validate_attention(const View<const float>& query,
                                        const View<const float>& key,
                                        const View<const float>& value, const View<float>& output,
                                        const AttentionOptions& options, View<const float>& mask) {
  constexpr const char* operation = "attention";
  for (const auto& [what, view] : {std::pair{"query", &query}, {"key", &key}, {"value", &value}}) {
    check_matrices({operation, what}, view->layout());
    check_pointer({operation, what}, *view);
    check_device({operation, what}, *view, {});
  }
  check_device({operation, "output"}, output, {});
  check_device({operation, "mask"}, options.mask, {});
  const Shape scores = attention_scores(query.shape(), key.shape(), value.shape());
  check_shape({operation, "output"}, output.shape(), attention_output(scores, value.shape()));
  check_output({operation, "output"}, output);
  check_apart({operation, "output"}, output, "query", query);
  check_apart({operation, "output"}, output, "key", key);
  check_apart({operation, "output"}, output, "value", value);
  if (!options.mask.absent()) {
    mask = broadcast({operation, "mask"}, options.mask, scores);
    check_apart({operation, "output"}, output, "mask", options.mask);
  }
  check_attention_options(options);
  return attention_call(query, key, value, output, options, mask.absent() ? nullptr : &mask);
}

}
