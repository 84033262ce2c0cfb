// Paged causal attention on tensor cores: the loop that prefill and decode share.
//
// A block of four warps takes one AttentionTask for one kv head. Its queries stay in shared memory
// while pages stream past. Each warp keeps, for 16 queries, the highest score so far, the sum of
// exp(score - highest) and the values weighted likewise, and rescales them when the highest rises, so
// scores never leave the registers. Keys and values have one buffer each and take turns: a page's
// values arrive while its keys are multiplied, and the next keys while those values are.
//
// Slots past the last query's position may hold anything, and a weight of zero would not cancel a NaN.
// They are never read: the copies write zeros in their place.
#pragma once

#include "tiles.cuh"

namespace clm::gpu {

constexpr int kAttentionWarps = 4;
constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;
// The highest score of a query that has seen no key. It is finite so that differences are never NaN.
constexpr float kNoScore = -1e30f;

template <int HeadSize, int Queries>
struct AttentionTiles {
  Tile<Queries, HeadSize> queries;
  Tile<kPageTokens, HeadSize> keys, values;
};

// A warp's result for 16 queries; each lane has a share in two of them. Scores are in powers of two.
template <int HeadSize>
struct Attended {
  Block values[HeadSize / 16];
  float highest[2], sum[2];
};

// Query `query` of a task, as an index into [row][query head].
CLM_DEVICE size_t queryIndex(const Shape& shape, const AttentionTask& task, int kvHead, int query) {
  const int packed = task.firstQuery + query, group = shape.group();
  return size_t(task.firstRow + packed / group) * shape.queryHeads + kvHead * group + packed % group;
}

CLM_DEVICE int queryPosition(const Shape& shape, const AttentionTask& task, int query) {
  return task.position + (task.firstQuery + query) / shape.group();
}

CLM_DEVICE float* partialResult(const Frame& frame, int partial, int kvHead, int query) {
  const size_t index = (size_t(partial) * frame.shape.kvHeads + kvHead) * kPrefillQueries + query;
  return frame.memory.partials + index * frame.shape.partialWidth();
}

// Writes one query's result: to `mixed`, divided by its sum and gated, if it covers all of the query's
// keys, and otherwise as it is to the task's partial buffer.
class ResultWriter {
 public:
  CLM_DEVICE ResultWriter(const Frame& frame, const AttentionTask& task, int kvHead, int query, bool complete,
                          float highest, float sum)
      : headSize_(frame.shape.headSize), highest_(highest), sum_(sum), inverseSum_(1 / sum) {
    const Shape& shape = frame.shape;
    const size_t index = queryIndex(shape, task, kvHead, query);
    const int row = task.firstRow + (task.firstQuery + query) / shape.group();
    const int head = int(index - size_t(row) * shape.queryHeads);
    mixed_ = frame.memory.mixed + index * headSize_;
    if (!complete) partial_ = partialResult(frame, task.partial, kvHead, query);
    if (shape.outputGate) {
      gate_ =
          frame.memory.projected + size_t(row) * shape.attentionWidth + head * shape.queryStride + headSize_;
    }
  }

  template <int N>
  CLM_DEVICE void write(int dim, Floats<N> values) const {
    if (partial_) {
      store(partial_ + dim, values);
      if (dim == 0) store(partial_ + headSize_, Floats<2>{{highest_, sum_}});
      return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) values[i] *= inverseSum_;
    if (gate_) {
      const Floats<N> gate = load<N>(gate_ + dim);
#pragma unroll
      for (int i = 0; i < N; i++) values[i] *= sigmoid(gate[i]);
    }
    store(mixed_ + dim, values);
  }

 private:
  int headSize_;
  float highest_, sum_, inverseSum_;
  bf16* mixed_;
  float* partial_ = nullptr;
  const bf16* gate_ = nullptr;
};

// Turns scores into weights, and rescales what `attended` holds to match. A lane's sums cover only its
// own columns until attendPages adds them up.
template <int HeadSize, int KeyBlocks>
CLM_DEVICE void softmaxStep(Attended<HeadSize>& attended, Block (&scores)[KeyBlocks]) {
  const float scale = kLog2e * rsqrtf(float(HeadSize));
  float highest[2] = {attended.highest[0], attended.highest[1]}, rescale[2];
#pragma unroll
  for (int block = 0; block < KeyBlocks; block++) {
#pragma unroll
    for (int e = 0; e < 8; e++) {
      scores[block][e] *= scale;
      highest[blockHalf(e)] = fmaxf(highest[blockHalf(e)], scores[block][e]);
    }
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    highest[half] = reduceLanes<4>(highest[half], Max());
    rescale[half] = fastExp2(attended.highest[half] - highest[half]);
    attended.highest[half] = highest[half];
    attended.sum[half] *= rescale[half];
  }
#pragma unroll
  for (int block = 0; block < KeyBlocks; block++) {
#pragma unroll
    for (int e = 0; e < 8; e++) {
      scores[block][e] = fastExp2(scores[block][e] - highest[blockHalf(e)]);
      attended.sum[blockHalf(e)] += scores[block][e];
    }
  }
#pragma unroll
  for (int block = 0; block < HeadSize / 16; block++) {
#pragma unroll
    for (int e = 0; e < 8; e++) attended.values[block][e] *= rescale[blockHalf(e)];
  }
}

// Runs a task. This warp takes the 16 queries from `firstQuery` and, of each page, the 16 * KeyBlocks
// keys from `firstKey`. No copy is pending on return, but other warps may still be reading the tiles.
template <int KeyBlocks, int HeadSize, int Queries>
CLM_DEVICE Attended<HeadSize> attendPages(const Frame& frame, const AttentionTask& task, int layer,
                                          int kvHead, AttentionTiles<HeadSize, Queries>& tiles,
                                          int firstQuery, int firstKey) {
  const Shape& shape = frame.shape;
  const int endPosition = queryPosition(shape, task, task.queries - 1) + 1;
  const int firstPosition = queryPosition(shape, task, firstQuery);
  const int positions[2] = {queryPosition(shape, task, firstQuery + blockRow(0)),
                            queryPosition(shape, task, firstQuery + blockRow(2))};
  const auto findPage = [&](int page) {
    return frame.keys(frame.plan.tables[task.table + page], layer, kvHead);
  };
  const auto fetch = [&](Tile<kPageTokens, HeadSize>& tile, const bf16* source, int page) {
    copyTileAsync(tile, endPosition - page * kPageTokens, kAttentionThreads, source, HeadSize);
    commitCopies();
  };

  copyRowsAsync<HeadSize>(tiles.queries, task.queries, kAttentionThreads, [&](int query) {
    return frame.memory.prepared + queryIndex(shape, task, kvHead, query) * HeadSize;
  });
  const bf16* source = findPage(task.firstPage);
  fetch(tiles.keys, source, task.firstPage);

  Attended<HeadSize> attended = {{}, {kNoScore, kNoScore}, {0, 0}};
  for (int page = task.firstPage; page < task.endPage; page++) {
    // After this barrier the keys are in, and every warp has finished with the last values.
    waitForCopies<0>();
    __syncthreads();
    fetch(tiles.values, source + kPageTokens * HeadSize, page);
    const bool more = page + 1 < task.endPage;
    if (more) source = findPage(page + 1);

    Block scores[KeyBlocks] = {};
#pragma unroll
    for (int dim = 0; dim < HeadSize; dim += 16) {
      const Left queries = loadLeft(tiles.queries, firstQuery, dim);
#pragma unroll
      for (int block = 0; block < KeyBlocks; block++) {
        multiplyAdd(scores[block], queries, loadRightTransposed(tiles.keys, firstKey + 16 * block, dim));
      }
    }

    // After this one the values are in, and every warp has finished with the keys.
    waitForCopies<0>();
    __syncthreads();
    if (more) fetch(tiles.keys, source, page + 1);

    const int keyPosition = page * kPageTokens + firstKey;
    if (keyPosition + 16 * KeyBlocks - 1 > firstPosition) {
#pragma unroll
      for (int block = 0; block < KeyBlocks; block++) {
#pragma unroll
        for (int e = 0; e < 8; e++) {
          if (keyPosition + 16 * block + blockCol(e) > positions[blockHalf(e)]) scores[block][e] = -INFINITY;
        }
      }
    }
    softmaxStep(attended, scores);

#pragma unroll
    for (int block = 0; block < KeyBlocks; block++) {
      const Left weights = toLeft(scores[block]);
#pragma unroll
      for (int dim = 0; dim < HeadSize; dim += 16) {
        multiplyAdd(attended.values[dim / 16], weights, loadRight(tiles.values, firstKey + 16 * block, dim));
      }
    }
  }
#pragma unroll
  for (int half = 0; half < 2; half++) attended.sum[half] = reduceLanes<4>(attended.sum[half], Sum());
  return attended;
}

}  // namespace clm::gpu
