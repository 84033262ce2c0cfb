// Combines the parts of a query whose keys were split over blocks. Each part has weighted its values
// against its own highest score, so it is scaled to the highest of all before it is added. A block
// takes one query, a thread two dimensions, and parts are added in order, so the result is repeatable.
#include "attention.cuh"

namespace clm::gpu {
namespace {

struct MergeMemory {
  ReductionSpace reduction;
  float weights[kAttentionBlocks];  // maxParts is never more
};

__global__ void mergeKernel(const Frame frame, const AttentionTask* merges) {
  const AttentionTask task = merges[blockIdx.x];
  const int kvHead = blockIdx.y, query = blockIdx.z, headSize = frame.shape.headSize;
  if (query >= task.queries) return;
  MergeMemory& shared = sharedMemory<MergeMemory>();
  const auto partAt = [&](int part) { return partialResult(frame, task.partial + part, kvHead, query); };

  float highest = kNoScore, sum = 0;
  for (int part = threadIdx.x; part < task.parts; part += blockDim.x) {
    highest = fmaxf(highest, partAt(part)[headSize]);
  }
  highest = reduceBlock(highest, Max(), shared.reduction);
  for (int part = threadIdx.x; part < task.parts; part += blockDim.x) {
    shared.weights[part] = fastExp2(partAt(part)[headSize] - highest);
    sum += shared.weights[part] * partAt(part)[headSize + 1];
  }
  // Its barrier also publishes the weights.
  sum = reduceBlock(sum, Sum(), shared.reduction);

  const int dim = 2 * threadIdx.x;
  Floats<2> total = {};
#pragma unroll 16
  for (int part = 0; part < task.parts; part++) {
    const Floats<2> values = load<2>(partAt(part) + dim);
    total[0] += shared.weights[part] * values[0];
    total[1] += shared.weights[part] * values[1];
  }
  ResultWriter(frame, task, kvHead, query, true, highest, sum).write(dim, total);
}

}  // namespace

void mergeAttention(cudaStream_t stream, const Frame& frame, const AttentionWork& work, int queries) {
  const dim3 grid(work.merges.count, frame.shape.kvHeads, queries);
  launch<MergeMemory>(mergeKernel, stream, grid, frame.shape.headSize / 2, frame, work.merges.items);
}

}  // namespace clm::gpu
