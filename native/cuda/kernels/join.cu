// The operand of the MTP layer's first product: a row's embedding and then its source's output, each under a
// norm. A block takes one half of one row. As in norm.cu, it reads the row twice.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;

CLM_DEVICE Floats<4> weighted(Floats<4> x, const float* weights, float scale) {
  const Floats<4> weight = load<4>(weights);
#pragma unroll
  for (int j = 0; j < 4; j++) x[j] = x[j] * scale * weight[j];
  return x;
}

// The output is itself a norm of the residual, and one reading gives the scales of both norms.
__global__ void stageOutputKernel(const Frame frame, const float* lastNorm, const float* norm) {
  takeTurn();
  const int size = frame.shape.hiddenSize;
  const float* source = frame.memory.residual + size_t(frame.plan.rows[blockIdx.x].source) * size;
  bf16* target = frame.memory.mixed + (2 * size_t(blockIdx.x) + 1) * size;

  float squares = 0, weightedSquares = 0;
  for (int i = 4 * threadIdx.x; i < size; i += 4 * kThreads) {
    const Floats<4> x = load<4>(source + i), y = weighted(x, lastNorm + i, 1);
    squares += dot(x, x);
    weightedSquares += dot(y, y);
  }
  ReductionSpace& space = sharedMemory<ReductionSpace>();
  const float first = inverseRms(reduceBlock(squares, Sum(), space), size, frame.shape.normEpsilon);
  const float second =
      inverseRms(first * first * reduceBlock(weightedSquares, Sum(), space), size, frame.shape.normEpsilon);
  for (int i = 4 * threadIdx.x; i < size; i += 4 * kThreads)
    store(target + i, weighted(weighted(load<4>(source + i), lastNorm + i, first), norm + i, second));
}

__global__ void stageEmbeddingKernel(const Frame frame, const float* norm) {
  takeTurn();
  const int size = frame.shape.hiddenSize;
  float* source = frame.memory.residual + size_t(blockIdx.x) * size;
  bf16* target = frame.memory.mixed + 2 * size_t(blockIdx.x) * size;

  const float scale =
      inverseRmsOfRow<kThreads>(source, size, frame.shape.normEpsilon, sharedMemory<ReductionSpace>());
  for (int i = 4 * threadIdx.x; i < size; i += 4 * kThreads) {
    store(target + i, weighted(load<4>(source + i), norm + i, scale));
    store(source + i, Floats<4>{});
  }
}

}  // namespace

void stageOutputs(cudaStream_t stream, const Frame& frame, Vector lastNorm, Vector norm) {
  launch<ReductionSpace>(stageOutputKernel, stream, frame.plan.rows.count, kThreads, frame, lastNorm, norm);
}

void stageEmbeddings(cudaStream_t stream, const Frame& frame, Vector norm) {
  launch<ReductionSpace>(stageEmbeddingKernel, stream, frame.plan.rows.count, kThreads, frame, norm);
}

}  // namespace clm::gpu
