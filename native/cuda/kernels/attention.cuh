// What the kernels of paged causal attention share.
//
// A block takes an AttentionTask for one kv head. Its queries stay put while pages stream past. Each warp
// keeps, for 16 queries, about the highest score so far, the sum of exp(score - highest) and the values
// weighted likewise, and rescales them when the highest rises, so scores never leave the registers.
#pragma once

#include "tiles.cuh"

namespace clm::gpu {

constexpr int kAttentionWarps = 4;
constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;
// The highest score of a query that has seen no key. It is finite so that differences are never NaN.
constexpr float kNoScore = -1e30f;
// `highest` may lag by this much, so that rescaling is rare.
constexpr float kScoreSlack = 8;

// A warp's result for 16 queries; each lane has a share in two of them. Scores are in powers of two.
template <int HeadSize>
struct Attended {
  Block values[HeadSize / 16] = {};
  float highest[2] = {kNoScore, kNoScore}, sum[2] = {};

  // Turns dot products into weights. Before those are used, `rescale` must be given the result.
  template <int KeyBlocks>
  CLM_DEVICE Floats<2> weigh(Block (&scores)[KeyBlocks]) {
    constexpr float scale = kLog2e * (HeadSize == 64 ? 0.125f : HeadSize == 128 ? 0.08838835f : 0.0625f);
    float most[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int e = 0; e < 8 * KeyBlocks; e++)
      most[blockHalf(e)] = fmaxf(most[blockHalf(e)], scores[e / 8][e % 8]);
    Floats<2> factors;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float score = scale * reduceLanes<4>(most[half], Max());
      const bool rises = score > highest[half] + kScoreSlack;
      factors[half] = rises ? fastExp2(highest[half] - score) : 1;
      if (rises) highest[half] = score;
      sum[half] *= factors[half];
    }
#pragma unroll
    for (int e = 0; e < 8 * KeyBlocks; e++) {
      float& score = scores[e / 8][e % 8];
      score = fastExp2(score * scale - highest[blockHalf(e)]);
      sum[blockHalf(e)] += score;
    }
    return factors;
  }

  CLM_DEVICE void rescale(const Floats<2>& factors) {
    if (!anyLane(factors[0] != 1 || factors[1] != 1)) return;
#pragma unroll
    for (int e = 0; e < HeadSize / 2; e++) values[e / 8][e % 8] *= factors[blockHalf(e)];
  }

  // Until this, a lane's sums cover only its own columns.
  CLM_DEVICE void finish() {
#pragma unroll
    for (int half = 0; half < 2; half++) sum[half] = reduceLanes<4>(sum[half], Sum());
  }
};

// Where a task's query and its result lie.
struct Query {
  int row, head;

  CLM_DEVICE Query(const Shape& shape, const AttentionTask& task, int kvHead, int query)
      : row(task.firstRow + (task.firstQuery + query) / shape.group),
        head(kvHead * shape.group + (task.firstQuery + query) % shape.group) {}

  // In `prepared` and `mixed`.
  CLM_DEVICE size_t offset(const Shape& shape) const {
    return (size_t(row) * shape.queryHeads + head) * shape.headSize;
  }
  CLM_DEVICE const bf16* gate(const Frame& frame) const {
    const Shape& shape = frame.shape;
    return frame.memory.projected + size_t(row) * shape.attentionWidth + head * shape.queryStride +
           shape.headSize;
  }
};

CLM_DEVICE int queryPosition(const Shape& shape, const AttentionTask& task, int query) {
  return task.position + (task.firstQuery + query) / shape.group;
}

// Slots from here on may hold anything, and a weight of zero would not cancel a NaN. They are never read.
CLM_DEVICE int endPosition(const Shape& shape, const AttentionTask& task) {
  return queryPosition(shape, task, task.queries - 1) + 1;
}

// Starts four warps filling a tile with a task's queries from `first` on.
template <int HeadSize, class AnyTile>
CLM_DEVICE void copyQueriesAsync(AnyTile& tile, const Frame& frame, const AttentionTask& task, int kvHead,
                                 int first) {
  copyRowsAsync<AnyTile::kRows, HeadSize>(tile, 0, task.queries - first, kAttentionThreads, [&](int query) {
    return frame.memory.prepared + Query(frame.shape, task, kvHead, first + query).offset(frame.shape);
  });
}

// Hides later keys from a warp's 16 queries.
class CausalMask {
 public:
  CLM_DEVICE CausalMask(const Shape& shape, const AttentionTask& task, int firstQuery)
      : earliest_(queryPosition(shape, task, firstQuery)),
        positions_{queryPosition(shape, task, firstQuery + blockRow(0)),
                   queryPosition(shape, task, firstQuery + blockRow(2))} {}

  // The columns of `scores` are `blanks` that stand for nothing, then the keys from `position` on.
  template <int KeyBlocks>
  CLM_DEVICE void apply(Block (&scores)[KeyBlocks], int position, int blanks = 0) const {
    if (position + 16 * KeyBlocks - 1 <= earliest_) return;
#pragma unroll
    for (int e = 0; e < 8 * KeyBlocks; e++) {
      const int key = e / 8 * 16 + blockCol(e % 8) - blanks;
      if (key < 0 || key > positions_[blockHalf(e)] - position) scores[e / 8][e % 8] = -INFINITY;
    }
  }

 private:
  int earliest_, positions_[2];
};

CLM_DEVICE float* partialResult(const Frame& frame, int partial, int kvHead, int query) {
  const size_t index = (size_t(partial) * frame.shape.kvHeads + kvHead) * kMostQueries + query;
  return frame.memory.partials + index * frame.shape.partialWidth();
}

// Writes some dimensions of a result that covers only a part of its query's keys.
template <int N>
CLM_DEVICE void writePartial(const Shape& shape, float* partial, int dim, const Floats<N>& values,
                             float highest, float sum) {
  store(partial + dim, values);
  if (dim == 0) store(partial + shape.headSize, Floats<2>{{highest, sum}});
}

// Writes some dimensions of a whole result, times `factor` and gated. `gate` is unused if the model has none.
template <int N>
CLM_DEVICE void writeMixed(const Frame& frame, Query query, int dim, Floats<N> values, float factor,
                           const Floats<N>& gate) {
#pragma unroll
  for (int i = 0; i < N; i++) values[i] *= factor;
  if (frame.shape.outputGate) {
#pragma unroll
    for (int i = 0; i < N; i++) values[i] *= sigmoid(gate[i]);
  }
  store(frame.memory.mixed + query.offset(frame.shape) + dim, values);
}

template <int N>
CLM_DEVICE Packed<N> loadGate(const Frame& frame, Query query, int dim) {
  return frame.shape.outputGate ? loadPacked<N>(query.gate(frame) + dim) : Packed<N>{};
}

// A warp's own space, through which its results pass so that they leave in whole lines.
using ResultTile = Tile<16, 64>;

// Writes a warp's finished results, which are those of the 16 queries from `firstQuery`.
template <int HeadSize>
CLM_DEVICE void writeResults(const Frame& frame, const AttentionTask& task, int kvHead, int firstQuery,
                             const Attended<HeadSize>& attended, ResultTile& tile) {
  const Shape& shape = frame.shape;
  if (task.parts > 1) {
#pragma unroll
    for (int e = 0; e < HeadSize / 2; e += 2) {
      const int query = firstQuery + blockRow(e), half = blockHalf(e);
      if (query >= task.queries) continue;
      const Block& values = attended.values[e / 8];
      writePartial(shape, partialResult(frame, task.partial, kvHead, query), e / 8 * 16 + blockCol(e % 8),
                   Floats<2>{{values[e % 8], values[e % 8 + 1]}}, attended.highest[half], attended.sum[half]);
    }
    return;
  }

  const float inverses[2] = {1 / attended.sum[0], 1 / attended.sum[1]};
  uint32_t pairs[HeadSize / 4];
#pragma unroll
  for (int e = 0; e < HeadSize / 2; e += 2) {
    const Block& values = attended.values[e / 8];
    pairs[e / 2] =
        packPair(values[e % 8] * inverses[blockHalf(e)], values[e % 8 + 1] * inverses[blockHalf(e)]);
  }
  // On the way out, eight lanes take a row of the tile, and so a lane takes four rows.
  const int firstRow = laneIndex() / 8, col = laneIndex() % 8 * 8;
  const auto queryAt = [&](int i) {
    return Query(shape, task, kvHead, min(firstQuery + firstRow + 4 * i, task.queries - 1));
  };
  const Query queries[4] = {queryAt(0), queryAt(1), queryAt(2), queryAt(3)};
  uint4 gates[HeadSize / 16];
#pragma unroll
  for (int i = 0; i < HeadSize / 16; i++) gates[i] = loadGate<8>(frame, queries[i % 4], i / 4 * 64 + col);
#pragma unroll
  for (int strip = 0; strip < HeadSize / 64; strip++) {
    __syncwarp();
#pragma unroll
    for (int e = 0; e < 32; e += 2) {
      *reinterpret_cast<uint32_t*>(tile.at(blockRow(e), e / 8 * 16 + blockCol(e % 8))) =
          pairs[16 * strip + e / 2];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (firstQuery + firstRow + 4 * i >= task.queries) continue;
      writeMixed(frame, queries[i], 64 * strip + col, load<8>(tile.at(firstRow + 4 * i, col)), 1,
                 unpackAll<8>(gates[4 * strip + i]));
    }
  }
}

}  // namespace clm::gpu
