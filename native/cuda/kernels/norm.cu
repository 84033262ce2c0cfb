// RMSNorm of the float residual into the bf16 input of the next product, a block for each row. The
// row is read twice, the second time from cache.
//
// A projection's bias is laid down here too, and the product then adds to it. That costs no launch,
// and the sum is rounded once.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;

// Block b normalises row b, or the row of samples[b] if there are samples.
__global__ void normKernel(const Frame frame, const Sample* samples, const float* norm, const float* bias,
                           int biasSize) {
  const int size = frame.shape.hiddenSize;
  if (blockIdx.x == 0 && threadIdx.x == 0) prefetch(norm, 4 * size);
  takeTurn();
  const float* source = frame.memory.residual + size_t(samples ? samples[blockIdx.x].row : blockIdx.x) * size;
  bf16* target = frame.memory.normed + size_t(blockIdx.x) * size;

  const float scale =
      inverseRmsOfRow<kThreads>(source, size, frame.shape.normEpsilon, sharedMemory<ReductionSpace>());
  for (int i = 4 * threadIdx.x; i < size; i += 4 * kThreads) {
    Floats<4> x = load<4>(source + i);
    const Floats<4> weight = load<4>(norm + i);
#pragma unroll
    for (int j = 0; j < 4; j++) x[j] = x[j] * scale * weight[j];
    store(target + i, x);
  }
  for (int i = 4 * threadIdx.x; i < biasSize; i += 4 * kThreads) {
    store(frame.memory.projected + size_t(blockIdx.x) * biasSize + i, load<4>(bias + i));
  }
}

}  // namespace

void normalizeRows(cudaStream_t stream, const Frame& frame, Vector norm, Vector bias, int biasSize) {
  launch<ReductionSpace>(normKernel, stream, frame.plan.rows.count, kThreads, frame, nullptr, norm, bias,
                         bias ? biasSize : 0);
}

void normalizeSamples(cudaStream_t stream, const Frame& frame, Vector norm) {
  const List<Sample>& samples = frame.plan.samples;
  launch<ReductionSpace>(normKernel, stream, samples.count, kThreads, frame, samples.items, norm, nullptr, 0);
}

}  // namespace clm::gpu
