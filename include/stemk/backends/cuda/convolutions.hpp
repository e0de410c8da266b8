// Convolutions on cuDNN's legacy API, which takes any length without building a graph for it.
#pragma once

#include <cudnn.h>

#include "stemk/backends/cuda/gpu.hpp"

namespace stemk::inline STEMK_ABI::cuda {

struct Cudnn : Library {
  /// The main library is a shim that can abort if a part is missing, so the parts are opened first.
  Cudnn() : Library(open({"_graph", "_ops", "_cnn", ""})) {}

  void check(cudnnStatus_t status) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
      throw std::bad_alloc();
    throw Error(is_refusal(status) ? ErrorCode::Unsupported : ErrorCode::ProviderFailed,
                concat("cuDNN: ", cudnnGetErrorString(status)));
  }

  /// The thousands are the kind of a status.
  static bool is_refusal(cudnnStatus_t status) {
    return status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000;
  }

  STEMK_IMPORT(cudnnGetErrorString);
  STEMK_IMPORT(cudnnGetVersion);
  STEMK_IMPORT(cudnnCreate);
  STEMK_IMPORT(cudnnDestroy);
  STEMK_IMPORT(cudnnSetStream);
  STEMK_IMPORT(cudnnCreateTensorDescriptor);
  STEMK_IMPORT(cudnnDestroyTensorDescriptor);
  STEMK_IMPORT(cudnnSetTensorNdDescriptorEx);
  STEMK_IMPORT(cudnnCreateFilterDescriptor);
  STEMK_IMPORT(cudnnDestroyFilterDescriptor);
  STEMK_IMPORT(cudnnSetFilterNdDescriptor);
  STEMK_IMPORT(cudnnCreateConvolutionDescriptor);
  STEMK_IMPORT(cudnnDestroyConvolutionDescriptor);
  STEMK_IMPORT(cudnnSetConvolutionNdDescriptor);
  STEMK_IMPORT(cudnnSetConvolutionGroupCount);
  STEMK_IMPORT(cudnnSetConvolutionMathType);
  STEMK_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  STEMK_IMPORT(cudnnConvolutionForward);
  STEMK_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  STEMK_IMPORT(cudnnConvolutionBackwardData);

 private:
  static Library open(std::initializer_list<const char*> parts) {
    const auto part = [](const char* name) {
      return Library{"cuDNN", concat("libcudnn", name, ".so.", CUDNN_MAJOR),
                     concat("cudnn", name, "64_", CUDNN_MAJOR, ".dll")};
    };
    std::for_each(parts.begin(), parts.end() - 1, part);
    return part(*(parts.end() - 1));
  }
};

class Convolutions {
 public:
  explicit Convolutions(Gpu& gpu) {
    const Gpu::Turn turn{gpu};
    const auto make = [&]<class T>(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
      T* object = nullptr;
      cudnn_.check(create(&object));
      return gpu.owned(object, destroy);
    };
    handle_ = make(cudnn_.cudnnCreate, cudnn_.cudnnDestroy);
    input_ = make(cudnn_.cudnnCreateTensorDescriptor, cudnn_.cudnnDestroyTensorDescriptor);
    output_ = make(cudnn_.cudnnCreateTensorDescriptor, cudnn_.cudnnDestroyTensorDescriptor);
    filter_ = make(cudnn_.cudnnCreateFilterDescriptor, cudnn_.cudnnDestroyFilterDescriptor);
    convolution_ =
        make(cudnn_.cudnnCreateConvolutionDescriptor, cudnn_.cudnnDestroyConvolutionDescriptor);
    cudnn_.check(cudnn_.cudnnSetStream(handle_.get(), gpu.stream()));
  }

  [[nodiscard]] std::size_t version() const { return cudnn_.cudnnGetVersion(); }

  /// The views are dense, in the problem's memory order. `padding` is that of both ends.
  void run(Gpu::Turn& turn, const LayerProblem& problem, const Shape& padding,
           const View<const float>& weights, const View<const float>& input,
           const View<float>& output) const {
    describe(problem, padding, weights.shape(), input.shape(), output.shape());
    const float one = 1;
    const float zero = 0;
    std::size_t bytes = 0;
    const auto workspace = [&] {
      return turn.temporary(Shape{static_cast<Index>(bytes / sizeof(float) + 1)}).data();
    };
    // Only these algorithms keep the contract. The others use an FFT or Winograd's large tiles, or
    // sum in no fixed order.
    if (problem.transposed()) {
      const auto algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
      cudnn_.check(cudnn_.cudnnGetConvolutionBackwardDataWorkspaceSize(
          handle_.get(), filter_.get(), input_.get(), convolution_.get(), output_.get(), algorithm,
          &bytes));
      return cudnn_.check(cudnn_.cudnnConvolutionBackwardData(
          handle_.get(), &one, filter_.get(), weights.data(), input_.get(), input.data(),
          convolution_.get(), algorithm, workspace(), bytes, &zero, output_.get(), output.data()));
    }
    cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
    for (const auto algorithm : {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      status = cudnn_.cudnnGetConvolutionForwardWorkspaceSize(handle_.get(), input_.get(),
                                                              filter_.get(), convolution_.get(),
                                                              output_.get(), algorithm, &bytes);
      if (status == CUDNN_STATUS_SUCCESS) {
        status = cudnn_.cudnnConvolutionForward(
            handle_.get(), &one, input_.get(), input.data(), filter_.get(), weights.data(),
            convolution_.get(), algorithm, workspace(), bytes, &zero, output_.get(), output.data());
      }
      if (!Cudnn::is_refusal(status)) break;
    }
    cudnn_.check(status);
  }

 private:
  /// cuDNN has no 1-D, so such a layer gets a first spatial axis that does nothing.
  void describe(const LayerProblem& problem, const Shape& padding, const Shape& weights,
                const Shape& input, const Shape& output) const {
    const int axes = std::max(problem.spatial_rank(), 2);
    const int added = axes - problem.spatial_rank();
    const auto sizes = [&](const Shape& shape) {
      std::array<int, 5> all{1, 1, 1, 1, 1};
      for (int i = 0; i < shape.rank(); ++i)
        all[to_size(i < 2 ? i : i + added)] = static_cast<int>(shape[i]);
      return all;
    };
    int pads[3] = {};
    int strides[3] = {1};
    int dilations[3] = {1};
    for (int i = 0; i < problem.spatial_rank(); ++i) {
      pads[i + added] = static_cast<int>(padding[i]);
      strides[i + added] = static_cast<int>(problem.axis(i).stride);
      dilations[i + added] = static_cast<int>(problem.axis(i).dilation);
    }
    const cudnnTensorFormat_t format =
        problem.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    cudnn_.check(cudnn_.cudnnSetTensorNdDescriptorEx(input_.get(), format, CUDNN_DATA_FLOAT,
                                                     axes + 2, sizes(input).data()));
    cudnn_.check(cudnn_.cudnnSetTensorNdDescriptorEx(output_.get(), format, CUDNN_DATA_FLOAT,
                                                     axes + 2, sizes(output).data()));
    cudnn_.check(cudnn_.cudnnSetFilterNdDescriptor(filter_.get(), CUDNN_DATA_FLOAT, format,
                                                   axes + 2, sizes(weights).data()));
    cudnn_.check(cudnn_.cudnnSetConvolutionNdDescriptor(convolution_.get(), axes, pads, strides,
                                                        dilations, CUDNN_CROSS_CORRELATION,
                                                        CUDNN_DATA_FLOAT));
    cudnn_.check(
        cudnn_.cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(problem.groups)));
    // cuDNN's default is TF32.
    cudnn_.check(cudnn_.cudnnSetConvolutionMathType(
        convolution_.get(),
        problem.precision == Precision::reduced ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
  }

  Cudnn cudnn_;
  std::shared_ptr<cudnnContext> handle_;
  std::shared_ptr<cudnnTensorStruct> input_;
  std::shared_ptr<cudnnTensorStruct> output_;
  std::shared_ptr<cudnnFilterStruct> filter_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
};

}
