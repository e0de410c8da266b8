// Convolutions on cuDNN's legacy API, which takes any length without a graph of stemk's making.
#pragma once

#include <cudnn.h>

#include <optional>

#include "stemk/backends/cuda/method.hpp"

namespace stemk::inline STEMK_ABI::cuda {

struct Cudnn : Library {
  /// The main library is a shim that can abort if a part is missing, so the parts are opened first.
  explicit Cudnn(Gpu& gpu) : Library(open({"_graph", "_ops", "_cnn", ""})) {
    // One file name serves several versions of CUDA, and the wrong one aborts the process.
    if (const std::size_t major = cudnnGetCudartVersion() / 1000; major != Compiler::major)
      throw std::runtime_error(concat("cuDNN is for CUDA ", major, ", not ", Compiler::major));
    const Gpu::Turn turn{gpu};
    handle = make(gpu, cudnnCreate, cudnnDestroy);
    turn.note_statics();
    check(cudnnSetStream(handle.get(), gpu.stream()));
  }

  template <class T>
  std::shared_ptr<T> make(Gpu& gpu, cudnnStatus_t (*create)(T**),
                          cudnnStatus_t (*destroy)(T*)) const {
    T* object = nullptr;
    check(create(&object));
    return gpu.owned(object, destroy);
  }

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
  STEMK_IMPORT(cudnnGetCudartVersion);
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

  std::shared_ptr<cudnnContext> handle;
  mutable bool has_run = false;  ///< Guarded by the turn.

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

/// cuDNN's descriptors of one layer, for the sizes of its latest run.
class Convolution {
 public:
  Convolution(Gpu& gpu, const Cudnn& cudnn, const LayerProblem& problem, const Shape& weights)
      : cudnn_(cudnn),
        problem_(problem),
        input_(make_tensor(gpu)),
        output_(make_tensor(gpu)),
        filter_(
            cudnn.make(gpu, cudnn.cudnnCreateFilterDescriptor, cudnn.cudnnDestroyFilterDescriptor)),
        convolution_(cudnn.make(gpu, cudnn.cudnnCreateConvolutionDescriptor,
                                cudnn.cudnnDestroyConvolutionDescriptor)) {
    cudnn.check(cudnn.cudnnSetFilterNdDescriptor(filter_.get(), CUDNN_DATA_FLOAT, format(),
                                                 2 + axes(), sizes_of(weights).data()));
  }

  /// `padding` is that of both ends. Throws `Unsupported` if cuDNN has no algorithm.
  void describe(const Shape& padding, const Shape& input, const Shape& output) {
    const std::array wanted{padding, input, output};
    if (described_ == wanted) return;
    described_ = {};
    int pads[3] = {};
    int strides[3] = {1};
    int dilations[3] = {1};
    for (int i = 0, added = axes() - padding.rank(); i < padding.rank(); ++i) {
      pads[i + added] = static_cast<int>(padding[i]);
      strides[i + added] = static_cast<int>(problem_.axis(i).stride);
      dilations[i + added] = static_cast<int>(problem_.axis(i).dilation);
    }
    for (const auto& [tensor, shape] : {std::pair{input_.get(), input}, {output_.get(), output}}) {
      cudnn_.check(cudnn_.cudnnSetTensorNdDescriptorEx(tensor, format(), CUDNN_DATA_FLOAT,
                                                       2 + axes(), sizes_of(shape).data()));
    }
    cudnn_.check(cudnn_.cudnnSetConvolutionNdDescriptor(convolution_.get(), axes(), pads, strides,
                                                        dilations, CUDNN_CROSS_CORRELATION,
                                                        CUDNN_DATA_FLOAT));
    cudnn_.check(cudnn_.cudnnSetConvolutionGroupCount(convolution_.get(),
                                                      static_cast<int>(problem_.groups)));
    // cuDNN's default is TF32.
    cudnn_.check(cudnn_.cudnnSetConvolutionMathType(
        convolution_.get(),
        problem_.precision >= Precision::reduced ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH));
    cudnn_.check(choose_algorithm());
    described_ = wanted;
  }

  /// On dense tensors of the sizes last described.
  void run(Gpu::Turn& turn, const float* weights, const float* input, float* output) const {
    const float one = 1;
    const float zero = 0;
    float* workspace =
        turn.temporary(Shape{static_cast<Index>(workspace_bytes_ / sizeof(float) + 1)}).data();
    cudnnHandle_t handle = cudnn_.handle.get();
    cudnn_.check(
        problem_.transposed()
            ? cudnn_.cudnnConvolutionBackwardData(
                  handle, &one, filter_.get(), weights, input_.get(), input, convolution_.get(),
                  backward, workspace, workspace_bytes_, &zero, output_.get(), output)
            : cudnn_.cudnnConvolutionForward(handle, &one, input_.get(), input, filter_.get(),
                                             weights, convolution_.get(), forward_, workspace,
                                             workspace_bytes_, &zero, output_.get(), output));
    if (!std::exchange(cudnn_.has_run, true)) turn.note_statics();
  }

 private:
  static constexpr auto backward = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;

  /// Only these keep the contract. The others use an FFT or Winograd's large tiles, or sum in no
  /// fixed order. The first is the faster wherever it runs.
  cudnnStatus_t choose_algorithm() {
    cudnnHandle_t handle = cudnn_.handle.get();
    if (problem_.transposed()) {
      return cudnn_.cudnnGetConvolutionBackwardDataWorkspaceSize(
          handle, filter_.get(), input_.get(), convolution_.get(), output_.get(), backward,
          &workspace_bytes_);
    }
    cudnnStatus_t status = CUDNN_STATUS_NOT_SUPPORTED;
    for (const auto algorithm : {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM}) {
      forward_ = algorithm;
      status = cudnn_.cudnnGetConvolutionForwardWorkspaceSize(handle, input_.get(), filter_.get(),
                                                              convolution_.get(), output_.get(),
                                                              forward_, &workspace_bytes_);
      if (!Cudnn::is_refusal(status)) break;
    }
    return status;
  }

  std::shared_ptr<cudnnTensorStruct> make_tensor(Gpu& gpu) const {
    return cudnn_.make(gpu, cudnn_.cudnnCreateTensorDescriptor,
                       cudnn_.cudnnDestroyTensorDescriptor);
  }

  [[nodiscard]] cudnnTensorFormat_t format() const {
    return problem_.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
  }

  /// cuDNN has no 1-D, so such a layer gets a first spatial axis that does nothing.
  [[nodiscard]] int axes() const { return std::max(problem_.spatial_rank(), 2); }

  [[nodiscard]] std::array<int, 5> sizes_of(const Shape& shape) const {
    std::array<int, 5> sizes{1, 1, 1, 1, 1};
    for (int i = 0; i < shape.rank(); ++i)
      sizes[to_size(i < 2 ? i : i + 2 + axes() - shape.rank())] = static_cast<int>(shape[i]);
    return sizes;
  }

  const Cudnn& cudnn_;
  const LayerProblem& problem_;
  std::shared_ptr<cudnnTensorStruct> input_;
  std::shared_ptr<cudnnTensorStruct> output_;
  std::shared_ptr<cudnnFilterStruct> filter_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
  std::array<Shape, 3> described_{};
  cudnnConvolutionFwdAlgo_t forward_{};
  std::size_t workspace_bytes_ = 0;
};

}
