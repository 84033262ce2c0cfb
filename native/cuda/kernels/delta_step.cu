// The delta rule for segments of one row, in float. Its cost is one read and one write of the state.
// Eight lanes share a row of the state, 16 keys each, and hold it in registers between the two; so a
// row needs only two sums over those lanes, and may be saved over itself.
#include "delta.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kRowLanes = 8;
constexpr int kBlockValues = kThreads / kRowLanes;
// A lane's keys come in runs of four, this far apart, so that each access by a row's lanes is contiguous.
constexpr int kRunStride = 4 * kRowLanes;
constexpr int kRuns = kDeltaSize / kRunStride;

__global__ void stepKernel(const Frame frame, const DeltaNetWeights weights) {
  const Segment segment = frame.plan.singles[blockIdx.x];
  if (segment.rows == 0) return;
  const int row = segment.firstRow, head = blockIdx.y, keyHead = head / headsPerKey(frame.shape);
  const int value = blockIdx.z * kBlockValues + threadIdx.x / kRowLanes,
            firstKey = threadIdx.x % kRowLanes * 4;
  const auto stateAt = [&](int slot, int run) {
    return frame.state(slot, weights.index, head) + value * kDeltaSize + firstKey + run * kRunStride;
  };

  Floats<4> state[kRuns] = {}, keys[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; run++) {
    if (segment.state >= 0) state[run] = load<4>(stateAt(segment.state, run));
    keys[run] = load<4>(deltaKey(frame, row, keyHead) + firstKey + run * kRunStride);
  }
  const Rates rates = deltaRates(frame, weights, row, head);
  const float decay = expf(rates.logDecay);

  float recalled = 0, output = 0;
#pragma unroll
  for (int run = 0; run < kRuns; run++) recalled += dot(state[run], keys[run]);
  recalled = decay * reduceLanes<kRowLanes>(recalled, Sum());
  const float correction = rates.beta * (toFloat(deltaValue(frame, row, head)[value]) - recalled);
#pragma unroll
  for (int run = 0; run < kRuns; run++) {
#pragma unroll
    for (int i = 0; i < 4; i++) state[run][i] = decay * state[run][i] + correction * keys[run][i];
    output += dot(state[run], load<4>(deltaQuery(frame, row, keyHead) + firstKey + run * kRunStride));
  }
  output = reduceLanes<kRowLanes>(output, Sum());
  if (firstKey == 0) deltaOutput(frame, row, head)[value] = roundToBf16(output);

  for (int save = segment.firstSave; save < segment.firstSave + segment.saves; save++) {
    const int slot = frame.plan.saves[save].slot;
#pragma unroll
    for (int run = 0; run < kRuns; run++) store(stateAt(slot, run), state[run]);
  }
}

}  // namespace

void stepDeltaRule(cudaStream_t stream, const Frame& frame, const DeltaNetWeights& weights) {
  const dim3 grid(frame.plan.singles.count, frame.shape.valueHeads, kDeltaSize / kBlockValues);
  launch(stepKernel, stream, grid, kThreads, frame, weights);
}

}  // namespace clm::gpu
