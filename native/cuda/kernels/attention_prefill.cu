// Attention for segments of several rows. The warps of a block divide its 64 queries and each reads
// every key, so a page that is fetched once serves all of them. A short segment on a long context,
// which is what an edit leaves, has too few queries to fill the card, so the plan splits its keys too.
#include "attention.cuh"

namespace clm::gpu {
namespace {

static_assert(kPrefillQueries == 16 * kAttentionWarps);

template <int HeadSize>
using Tiles = AttentionTiles<HeadSize, kPrefillQueries>;

template <int HeadSize>
__global__ void __launch_bounds__(kAttentionThreads) prefillKernel(const Frame frame, int layer) {
  const AttentionTask task = frame.plan.prefill.tasks[blockIdx.x / frame.shape.kvHeads];
  const int kvHead = blockIdx.x % frame.shape.kvHeads, firstQuery = 16 * warpIndex();
  const Attended<HeadSize> attended = attendPages<kPageTokens / 16>(
      frame, task, layer, kvHead, sharedMemory<Tiles<HeadSize>>(), firstQuery, 0);

#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int query = firstQuery + blockRow(2 * half);
    if (query >= task.queries) continue;
    const ResultWriter writer(frame, task, kvHead, query, task.parts == 1, attended.highest[half],
                              attended.sum[half]);
#pragma unroll
    for (int block = 0; block < HeadSize / 16; block++) {
      const Block& values = attended.values[block];
#pragma unroll
      for (int e = 2 * half; e < 8; e += 4) {
        writer.write(16 * block + blockCol(e), Floats<2>{{values[e], values[e + 1]}});
      }
    }
  }
}

}  // namespace

void attendPrefill(cudaStream_t stream, const Frame& frame, int layer) {
  const AttentionWork& work = frame.plan.prefill;
  withHeadSize(frame.shape.headSize, [&](auto size) {
    launch<Tiles<size.value>>(prefillKernel<size.value>, stream, work.tasks.count * frame.shape.kvHeads,
                              kAttentionThreads, frame, layer);
  });
  mergeAttention(stream, frame, work, kPrefillQueries);
}

}  // namespace clm::gpu
