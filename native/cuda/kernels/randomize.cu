// Seeded weights, made on the device. Each element depends only on the seed and its index, so the
// matrix is the same as the CPU's.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;
constexpr uint64_t kBlockElements = 64 * kThreads;

__global__ void randomizeKernel(bf16* matrix, uint64_t count, uint64_t seed, float bound) {
  const uint64_t first = blockIdx.x * kBlockElements;
  for (uint64_t i = first + threadIdx.x; i < first + kBlockElements && i < count; i += kThreads) {
    matrix[i] = randomWeight(seed, i, bound);
  }
}

}  // namespace

void randomize(cudaStream_t stream, const Matrix& matrix, uint64_t seed, float bound) {
  const uint64_t count = uint64_t(matrix.rows) * matrix.cols;
  const unsigned blocks = unsigned((count + kBlockElements - 1) / kBlockElements);
  check(launchKernel(randomizeKernel, blocks, kThreads, 0, stream, false, static_cast<bf16*>(matrix.data),
                     count, seed, bound),
        "launch a kernel");
}

}  // namespace clm::gpu
