// Seeded weights, made on the device. Each element depends only on the seed and its index, so the
// matrix is the same as the CPU's.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;

__global__ void randomizeKernel(bf16* matrix, int cols, uint64_t seed, float bound) {
  const uint64_t first = uint64_t(blockIdx.x) * cols;
  for (int col = threadIdx.x; col < cols; col += kThreads) {
    matrix[first + col] = randomWeight(seed, first + col, bound);
  }
}

}  // namespace

void randomize(cudaStream_t stream, const Matrix& matrix, uint64_t seed, float bound) {
  launch(randomizeKernel, stream, matrix.rows, kThreads, static_cast<bf16*>(matrix.data), matrix.cols, seed,
         bound);
}

}  // namespace clm::gpu
