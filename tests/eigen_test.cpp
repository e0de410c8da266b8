#include <stemk/eigen.hpp>
#include <unsupported/Eigen/CXX11/Tensor>

#include "support/providers.hpp"

namespace test {
namespace {

using stemk::Layout;
using stemk::view;

TEST_CASE("Eigen's matrices, maps, blocks and vectors are views") {
  Eigen::MatrixXf a = Eigen::MatrixXf::Random(9, 7);
  const Eigen::Matrix<float, 7, 5, Eigen::RowMajor> b =
      Eigen::Matrix<float, 7, 5, Eigen::RowMajor>::Random();
  Eigen::MatrixXf c = Eigen::MatrixXf::Zero(10, 10);
  const Eigen::Map<const Eigen::MatrixXf> map{a.data(), 9, 7};
  stemk::gemm(stemk::Context{isolated()}, view(map.topRows(4)), view(b), view(c.block(2, 3, 4, 5)));
  CHECK(c.block(2, 3, 4, 5).isApprox(a.topRows(4).lazyProduct(b)));
  CHECK(c.topRows(2).isZero());
  CHECK(view(a.transpose()).layout() == Layout{{7, 9}, {9, 1}});
  CHECK(view(a.row(2)).layout() == Layout{stemk::Shape{7}, stemk::Shape{9}});
  static_assert(std::is_same_v<decltype(view(b)), stemk::View<const float>> &&
                std::is_same_v<decltype(view(a)), stemk::View<float>>);
  static_assert(stemk::detail::OwningTemporary<Eigen::MatrixXf> &&
                stemk::detail::OwningTemporary<Eigen::Tensor<float, 3>>);
}

TEST_CASE("Eigen's tensors are views, in either order") {
  Eigen::Tensor<float, 3> by_columns(2, 3, 4);
  CHECK(view(by_columns).shape() == stemk::Shape{2, 3, 4});
  CHECK(&view(by_columns)(1, 2, 1) == &by_columns(1, 2, 1));
  CHECK(view(Eigen::TensorMap<const Eigen::Tensor<float, 3, Eigen::RowMajor>>{by_columns.data(), 2,
                                                                              3, 4})
            .layout() == Layout{2, 3, 4});
}

}
}
