// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <map>
#include <tuple>

#include "../model/backend.h"
#include "runtime.h"

namespace clm::gpu {

class Products {
 public:
  // What NVIDIA recommends for Hopper; older chips use less.
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  Products();

  // output[rows][weights.rows] = input[rows][weights.cols] · weightsᵀ, summed in float, and added to
  // what `output` holds if `accumulate`. Output is bf16 or float. All pointers start an allocation.
  template <class Output>
  void multiply(cudaStream_t stream, Output* output, const bf16* input, int rows, const Matrix& weights,
                bool accumulate) {
    const cudaDataType_t type = std::is_same_v<Output, float> ? CUDA_R_32F : CUDA_R_16BF;
    run(stream, planFor(rows, weights.rows, weights.cols, type), output, input, weights.data, accumulate);
  }

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Layout weights, input, output;
    cublasLtMatmulAlgo_t algorithm;
  };

  const Plan& planFor(int rows, int outputs, int inputs, cudaDataType_t type);
  void run(cudaStream_t stream, const Plan& plan, void* output, const void* input, const void* weights,
           bool accumulate);

  DeviceMemory workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference_;
  // Bounded: a model has at most seven shapes, and a step at most Capacity::rows rows.
  std::map<std::tuple<int, int, int, cudaDataType_t>, Plan> plans_;
};

}  // namespace clm::gpu
