// The chunked delta rule, second half: the state walks down a segment's chunks. With the matrices of
// delta_solve.cu, and tokens as columns, a chunk is
//
//   U      = (Vᵀ - S Kᵀ diag(fromStart)) solveᵀ
//   output = S Qᵀ diag(fromStart) + U attendᵀ
//   S      = fromStart(last row) S + U diag(toEnd) K
//
// Rows of S, one for each value dimension, never mix. So a warp owns 16 of them, in float registers for
// the whole segment, and every left factor above is something that it already holds. Warps share only
// the chunk's inputs, which are fetched two chunks ahead. A head takes two blocks, to fill more of the
// card.
//
// The plan ends a chunk at each save, so a checkpoint is a plain store of those registers.
#include "delta.cuh"
#include "tiles.cuh"

namespace clm::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlockValues = 16 * kWarps;
constexpr int kStages = 3;
constexpr int kKeyBlocks = kDeltaSize / 16, kRowBlocks = kChunkRows / 16;
constexpr int kSolvedCols = sizeof(SolvedRow) / sizeof(bf16);

// Rows past the end of the chunk are zeros throughout, so they change nothing.
struct Stage {
  Tile<kChunkRows, kDeltaSize> queries, keys;
  Tile<kChunkRows, kBlockValues> values;
  Tile<kChunkRows, kSolvedCols - kTilePadding> solved;  // SolvedRows, whose decays lie in the tile's padding

  CLM_DEVICE const SolvedRow& row(int index) const {
    return *reinterpret_cast<const SolvedRow*>(solved.at[index]);
  }
};

struct ScanMemory {
  Stage stages[kStages];
};

using State = Block[kKeyBlocks];

CLM_DEVICE void fetch(const Frame& frame, const Chunk& chunk, int head, int firstValue, Stage& stage) {
  const Shape& shape = frame.shape;
  const int keyHead = head / headsPerKey(shape), row = chunk.firstRow;
  copyTileAsync(stage.queries, chunk.rows, kThreads, deltaQuery(frame, row, keyHead), shape.convChannels);
  copyTileAsync(stage.keys, chunk.rows, kThreads, deltaKey(frame, row, keyHead), shape.convChannels);
  copyTileAsync(stage.values, chunk.rows, kThreads, deltaValue(frame, row, head) + firstValue,
                shape.convChannels);
  copyRowsAsync<kSolvedCols>(stage.solved, chunk.rows, kThreads, [&](int i) {
    return reinterpret_cast<const bf16*>(frame.memory.solved + size_t(row + i) * shape.valueHeads + head);
  });
}

// Calls visit(pair in memory, first of the pair in registers) over a warp's 16 rows of a state.
template <class Visit>
CLM_DEVICE void forEachPair(State& state, float* rows, Visit visit) {
#pragma unroll
  for (int block = 0; block < kKeyBlocks; block++) {
#pragma unroll
    for (int e = 0; e < 8; e += 2) {
      visit(rows + blockRow(e) * kDeltaSize + 16 * block + blockCol(e), state[block][e], state[block][e + 1]);
    }
  }
}

// sums += left · Mᵀ, for the lower triangular M that lies `offset` bytes into the solved rows.
CLM_DEVICE void multiplyTriangle(Block (&sums)[kRowBlocks], const Left (&left)[kRowBlocks],
                                 const Stage& stage, size_t offset) {
  const int col = int(offset / sizeof(bf16));
#pragma unroll
  for (int i = 0; i < kRowBlocks; i++) {
#pragma unroll
    for (int j = 0; j <= i; j++)
      multiplyAdd(sums[i], left[j], loadRightTransposed(stage.solved, 16 * i, col + 16 * j));
  }
}

// Takes the state through one chunk. The outputs replace this warp's columns of stage.values.
CLM_DEVICE void advance(State& state, Stage& stage, int rows) {
  const int valueCol = 16 * warpIndex();
  Block recalled[kRowBlocks] = {}, outputs[kRowBlocks] = {};
#pragma unroll
  for (int block = 0; block < kKeyBlocks; block++) {
    const Left rounded = toLeft(state[block]);
#pragma unroll
    for (int i = 0; i < kRowBlocks; i++) {
      multiplyAdd(recalled[i], rounded, loadRightTransposed(stage.keys, 16 * i, 16 * block));
      multiplyAdd(outputs[i], rounded, loadRightTransposed(stage.queries, 16 * i, 16 * block));
    }
  }

  Left errors[kRowBlocks];
#pragma unroll
  for (int i = 0; i < kRowBlocks; i++) {
    const Left values = loadLeftTransposed(stage.values, 16 * i, valueCol);
#pragma unroll
    for (int e = 0; e < 8; e++) {
      const float fromStart = stage.row(16 * i + blockCol(e)).fromStart;
      recalled[i][e] = values[e] - fromStart * recalled[i][e];
      outputs[i][e] *= fromStart;
    }
    errors[i] = toLeft(recalled[i]);
  }

  Block corrections[kRowBlocks] = {};
  multiplyTriangle(corrections, errors, stage, offsetof(SolvedRow, solve));
  multiplyTriangle(corrections, errors, stage, offsetof(SolvedRow, solveRest));
  Left plain[kRowBlocks], decayed[kRowBlocks];
#pragma unroll
  for (int i = 0; i < kRowBlocks; i++) {
    plain[i] = toLeft(corrections[i]);
#pragma unroll
    for (int e = 0; e < 8; e++) corrections[i][e] *= stage.row(16 * i + blockCol(e)).toEnd;
    decayed[i] = toLeft(corrections[i]);
  }
  multiplyTriangle(outputs, plain, stage, offsetof(SolvedRow, attend));

  const float decay = stage.row(rows - 1).fromStart;
#pragma unroll
  for (int block = 0; block < kKeyBlocks; block++) {
#pragma unroll
    for (int e = 0; e < 8; e++) state[block][e] *= decay;
#pragma unroll
    for (int i = 0; i < kRowBlocks; i++)
      multiplyAdd(state[block], decayed[i], loadRight(stage.keys, 16 * i, 16 * block));
  }

  __syncwarp();
#pragma unroll
  for (int i = 0; i < kRowBlocks; i++) {
#pragma unroll
    for (int e = 0; e < 8; e++) {
      stage.values.at[16 * i + blockCol(e)][valueCol + blockRow(e)] = roundToBf16(outputs[i][e]);
    }
  }
  __syncwarp();
}

__global__ void __launch_bounds__(kThreads) scanKernel(const Frame frame, int layer) {
  const Scan scan = frame.plan.scans[blockIdx.x];
  const Chunk* chunks = &frame.plan.chunks[scan.firstChunk];
  const int head = blockIdx.y, firstValue = blockIdx.z * kBlockValues, valueCol = 16 * warpIndex();
  Stage* stages = sharedMemory<ScanMemory>().stages;
  const auto stateRows = [&](int slot) {
    return frame.state(slot, layer, head) + (firstValue + valueCol) * kDeltaSize;
  };
  // Commits even past the last chunk, so that the count of pending groups means the same to the end.
  const auto prefetch = [&](int index) {
    if (index < scan.chunks) fetch(frame, chunks[index], head, firstValue, stages[index % kStages]);
    commitCopies();
  };

  for (int index = 0; index < kStages - 1; index++) prefetch(index);
  State state = {};
  if (scan.state >= 0) {
    forEachPair(state, stateRows(scan.state), [](const float* source, float& first, float& second) {
      const Floats<2> pair = load<2>(source);
      first = pair[0];
      second = pair[1];
    });
  }

  for (int index = 0; index < scan.chunks; index++) {
    const Chunk chunk = chunks[index];
    Stage& stage = stages[index % kStages];
    // After this barrier the chunk is in, and every warp has finished with the stage before it.
    waitForCopies<kStages - 2>();
    __syncthreads();
    prefetch(index + kStages - 1);

    advance(state, stage, chunk.rows);
#pragma unroll
    for (int block = 0; block < kRowBlocks; block++) {
      const int row = 16 * block + laneIndex() / 2, col = valueCol + laneIndex() % 2 * 8;
      if (row >= chunk.rows) continue;
      copy<8>(deltaOutput(frame, chunk.firstRow + row, head) + firstValue + col, &stage.values.at[row][col]);
    }
    for (int save = chunk.firstSave; save < chunk.firstSave + chunk.saves; save++) {
      forEachPair(
          state, stateRows(frame.plan.saves[save].slot),
          [](float* target, float first, float second) { store(target, Floats<2>{{first, second}}); });
    }
  }
}

}  // namespace

void scanChunks(cudaStream_t stream, const Frame& frame, int layer) {
  const dim3 grid(frame.plan.scans.count, frame.shape.valueHeads, kDeltaSize / kBlockValues);
  launch<ScanMemory>(scanKernel, stream, grid, kThreads, frame, layer);
}

}  // namespace clm::gpu
