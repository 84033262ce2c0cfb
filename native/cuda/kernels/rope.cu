// Everything between the projection and attention, in one pass: the norm of each query and key head,
// its rotation, and the write of keys and values into their page. Queries go to `prepared`.
//
// A thread takes eight dimensions of one head. Those that rotate also read the eight that they pair
// with, which another thread of the warp has just brought into cache.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 128;

// Eight dimensions of a head, normalised if the model has such a norm.
CLM_DEVICE Floats<8> applyNorm(Floats<8> x, const float* norm, int dim, float scale) {
  if (!norm) return x;
  const Floats<8> weight = load<8>(norm + dim);
#pragma unroll
  for (int i = 0; i < 8; i++) x[i] = x[i] * scale * weight[i];
  return x;
}

template <int HeadSize>
__global__ void ropeKernel(const Frame frame, const AttentionWeights weights) {
  constexpr int kHeadThreads = HeadSize / 8;
  const Shape& shape = frame.shape;
  const Row row = frame.plan.rows[blockIdx.x];
  if (row.slot < 0) return;

  // Query heads, then key heads. Threads past the last stay for the reduction, on head 0.
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const bool spare = thread / kHeadThreads >= shape.queryHeads + shape.kvHeads;
  const int head = spare ? 0 : thread / kHeadThreads, dim = thread % kHeadThreads * 8;
  const int kvHead = head - shape.queryHeads;
  const bool isQuery = kvHead < 0;
  const bf16* source =
      frame.memory.projected + size_t(blockIdx.x) * shape.attentionWidth +
      (isQuery ? head * shape.queryStride : shape.queryHeads * shape.queryStride + kvHead * HeadSize);
  const float* norm = isQuery ? weights.queryNorm : weights.keyNorm;

  Floats<8> x = load<8>(source + dim);
  const float scale = inverseRms(reduceLanes<kHeadThreads>(dot(x, x), Sum()), HeadSize, shape.normEpsilon);
  if (spare) return;
  x = applyNorm(x, norm, dim, scale);

  if (dim < 2 * shape.rotaryPairs) {
    const bool lower = dim < shape.rotaryPairs;
    const int pairedDim = lower ? dim + shape.rotaryPairs : dim - shape.rotaryPairs;
    const Floats<8> paired = applyNorm(load<8>(source + pairedDim), norm, pairedDim, scale);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const Floats<2> turn = rotation(frame.memory.turns[(lower ? dim : pairedDim) + i], row.position);
      x[i] = (x[i] * turn[0] + (lower ? -paired[i] : paired[i]) * turn[1]) * shape.ropeAmplitude;
    }
  }

  if (isQuery) {
    store(frame.memory.prepared + (size_t(blockIdx.x) * shape.queryHeads + head) * HeadSize + dim, x);
  } else {
    bf16* key = frame.keyAt(row.slot, weights.index, kvHead) + dim;
    store(key, x);
    copy<8>(key + frame.valuesOffset(), source + shape.kvHeads * HeadSize + dim);
  }
}

}  // namespace

void rotateAndCache(cudaStream_t stream, const Frame& frame, const AttentionWeights& weights) {
  const Shape& shape = frame.shape;
  const dim3 grid(frame.plan.rows.count,
                  divideUp((shape.queryHeads + shape.kvHeads) * shape.headSize, 8 * kThreads));
  withHeadSize(shape.headSize,
               [&](auto size) { launch(ropeKernel<size.value>, stream, grid, kThreads, frame, weights); });
}

}  // namespace clm::gpu
