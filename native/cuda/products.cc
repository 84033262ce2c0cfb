// cuBLASLt is column-major, so it sees each of our row-major matrices transposed, and is asked for
// outputᵀ = weights · inputᵀ. Only the weights then need its transpose flag, which is the form that its
// tensor-core kernels prefer.
#include "products.h"

#include <string>

namespace clm::gpu {
namespace {

void checkBlas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED, action, cublasLtGetStatusString(status));
}

// Describes a row-major [rows][cols].
cublasLtMatrixLayout_t createLayout(cudaDataType_t type, int rows, int cols) {
  cublasLtMatrixLayout_t layout = nullptr;
  checkBlas(cublasLtMatrixLayoutCreate(&layout, type, cols, rows, cols), "describe a matrix");
  return layout;
}

}  // namespace

Products::Products() : workspace_(allocateDevice(kWorkspaceBytes)) {
  const char* action = "start cuBLASLt";
  cublasLtHandle_t handle = nullptr;
  checkBlas(cublasLtCreate(&handle), action);
  handle_.reset(handle);

  cublasLtMatmulDesc_t operation = nullptr;
  checkBlas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), action);
  operation_.reset(operation);
  const int32_t transpose = CUBLAS_OP_T;
  checkBlas(
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose),
      action);

  cublasLtMatmulPreference_t preference = nullptr;
  checkBlas(cublasLtMatmulPreferenceCreate(&preference), action);
  preference_.reset(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    checkBlas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value), action);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // An algorithm that splits the inner dimension must keep its partial sums in float.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
}

const Products::Plan& Products::planFor(int rows, int outputs, int inputs, cudaDataType_t type) {
  const auto key = std::make_tuple(rows, outputs, inputs, type);
  const auto found = plans_.find(key);
  if (found != plans_.end()) return found->second;

  Plan plan;
  plan.weights.reset(createLayout(CUDA_R_16BF, outputs, inputs));
  plan.input.reset(createLayout(CUDA_R_16BF, rows, inputs));
  plan.output.reset(createLayout(type, rows, outputs));
  cublasLtMatmulHeuristicResult_t best = {};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation_.get(), plan.weights.get(), plan.input.get(), plan.output.get(),
      plan.output.get(), preference_.get(), 1, &best, &count);
  const std::string action = "plan a product of " + std::to_string(rows) + " rows, " +
                             std::to_string(inputs) + " inputs and " + std::to_string(outputs) + " outputs";
  checkBlas(status, action.c_str());
  checkBlas(count > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, action.c_str());
  plan.algorithm = best.algo;
  return plans_.emplace(key, std::move(plan)).first->second;
}

void Products::run(cudaStream_t stream, const Plan& plan, void* output, const void* input,
                   const void* weights, bool accumulate) {
  const float alpha = 1, beta = accumulate ? 1 : 0;
  checkBlas(cublasLtMatmul(handle_.get(), operation_.get(), &alpha, weights, plan.weights.get(), input,
                           plan.input.get(), &beta, output, plan.output.get(), output, plan.output.get(),
                           &plan.algorithm, workspace_.get(), kWorkspaceBytes, stream),
            "multiply matrices");
}

}  // namespace clm::gpu
