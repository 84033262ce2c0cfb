// The chunked delta rule, first half: all that does not depend on the state, for every chunk at once.
//
// Let S be the state before a chunk, and D(i, j) the decay from just after row j through row i. Writing
// out the rule, row i's correction depends on the corrections before it:
//
//   u(i) + beta(i) Σ{j < i} D(i, j) k(i)·k(j) u(j) = beta(i) (v(i) - fromStart(i) S k(i))
//
// That is a triangular system (I + A) U = diag(beta) R, in which only R depends on S. This kernel gives
//
//   solve = (I + A)⁻¹ diag(beta)     and     attend(i, j) = D(i, j) q(i)·k(j) for j <= i,
//
// which leaves the scan nothing but matrix products. D is the exponential of a difference of summed
// log-decays, and is used only where that is not positive: a ratio of exponentials would overflow.
//
// A block takes one chunk and key head, and each warp a value head. The dot products come from tensor
// cores. The inverse is found in float by forward substitution, a lane for each column. Where a chunk's
// keys are alike, the terms of a row of `solve` nearly cancel, and rounding them to bf16 would cost
// several percent; so what the rounding drops is kept too, as `solveRest`.
#include <algorithm>

#include "delta.cuh"
#include "tiles.cuh"

namespace clm::gpu {
namespace {

constexpr int kMaxWarps = 4;
constexpr int kMaxThreads = kMaxWarps * kWarpSize;
static_assert(kChunkRows == kWarpSize);

struct alignas(16) System {
  float a[kChunkRows][kChunkRows + 4];           // only the part below the diagonal is used
  float beta[kChunkRows], logDecay[kChunkRows];  // the latter summed from the start of the chunk
};

struct SolveMemory {
  Tile<kChunkRows, kDeltaSize> queries, keys;
  System systems[kMaxWarps];
};

CLM_DEVICE float prefixSum(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float earlier = shuffleFrom(value, max(laneIndex() - distance, 0));
    if (laneIndex() >= distance) value += earlier;
  }
  return value;
}

// Fills the 16x16 block at (top, left) of A and of `attend`. A row of `solved` is `stride` long.
CLM_DEVICE void fillBlock(const SolveMemory& shared, System& system, int top, int left, SolvedRow* solved,
                          int stride, int rows) {
  Block keyDots = {}, queryDots = {};
  if (left <= top) {
#pragma unroll
    for (int dim = 0; dim < kDeltaSize; dim += 16) {
      const Right keys = loadRightTransposed(shared.keys, left, dim);
      multiplyAdd(keyDots, loadLeft(shared.keys, top, dim), keys);
      multiplyAdd(queryDots, loadLeft(shared.queries, top, dim), keys);
    }
  }
#pragma unroll
  for (int e = 0; e < 8; e += 2) {
    const int i = top + blockRow(e), firstCol = left + blockCol(e);
    Floats<2> attend;
#pragma unroll
    for (int n = 0; n < 2; n++) {
      const int j = firstCol + n;
      const float decay = j <= i ? fastExp2(kLog2e * (system.logDecay[i] - system.logDecay[j])) : 0;
      system.a[i][j] = system.beta[i] * decay * keyDots[e + n];
      attend[n] = decay * queryDots[e + n];
    }
    if (i < rows) store(solved[i * stride].attend + firstCol, attend);
  }
}

__global__ void __launch_bounds__(kMaxThreads) solveKernel(const Frame frame, const DeltaNetWeights weights) {
  takeTurn();
  const Shape& shape = frame.shape;
  const Chunk chunk = frame.plan.chunks[blockIdx.x];
  const int keyHead = blockIdx.y, lane = laneIndex(), stride = shape.valueHeads;
  SolveMemory& shared = sharedMemory<SolveMemory>();
  System& system = shared.systems[warpIndex()];

  copyTileAsync(shared.queries, chunk.rows, blockDim.x, deltaQuery(frame, chunk.firstRow, keyHead),
                shape.convChannels);
  copyTileAsync(shared.keys, chunk.rows, blockDim.x, deltaKey(frame, chunk.firstRow, keyHead),
                shape.convChannels);
  commitCopies();
  waitForCopies<0>();
  __syncthreads();

  for (int member = warpIndex(); member < headsPerKey(shape); member += blockDim.x / kWarpSize) {
    const int head = keyHead * headsPerKey(shape) + member;
    SolvedRow* solved = frame.memory.solved + size_t(chunk.firstRow) * stride + head;

    // Rows past the end neither decay nor correct.
    const Rates rates = lane < chunk.rows
                            ? deltaRates(frame, HeadDecay(weights, head), chunk.firstRow + lane, head)
                            : Rates{0, 0};
    const float logDecay = prefixSum(rates.logDecay);
    const float wholeLogDecay = shuffleFrom(logDecay, chunk.rows - 1);
    system.beta[lane] = rates.beta;
    system.logDecay[lane] = logDecay;
    if (lane < chunk.rows) {
      solved[lane * stride].fromStart = expf(logDecay);
      solved[lane * stride].toEnd = expf(wholeLogDecay - logDecay);
    }
    __syncwarp();

    for (int top = 0; top < kChunkRows; top += 16) {
      for (int left = 0; left < kChunkRows; left += 16)
        fillBlock(shared, system, top, left, solved, stride, chunk.rows);
    }
    __syncwarp();

    float column[kChunkRows];
#pragma unroll
    for (int i = 0; i < kChunkRows; i++) {
      column[i] = i == lane ? rates.beta : 0;
#pragma unroll
      for (int j = 0; j < i; j++) column[i] -= system.a[i][j] * column[j];
      if (i >= chunk.rows) continue;
      const bf16 rounded = roundToBf16(column[i]);
      solved[i * stride].solve[lane] = rounded;
      solved[i * stride].solveRest[lane] = roundToBf16(column[i] - toFloat(rounded));
    }
    __syncwarp();
  }
}

}  // namespace

void solveChunks(cudaStream_t stream, const Frame& frame, const DeltaNetWeights& weights) {
  const dim3 grid(frame.plan.chunks.count, frame.shape.keyHeads);
  const int warps = std::min(headsPerKey(frame.shape), kMaxWarps);
  launch<SolveMemory>(solveKernel, stream, grid, warps * kWarpSize, frame, weights);
}

}  // namespace clm::gpu
