// DeltaNet's gated norm, in place: each value head of the rule's output is normalised, multiplied by
// the norm's weights and then by silu(z). A block takes one head over one Span, and 16 lanes a row.
#include "delta.cuh"

namespace clm::gpu {
namespace {

constexpr int kRowLanes = kDeltaSize / 8;
constexpr int kPasses = 2, kPassRows = kSpanRows / kPasses;

__global__ void deltaGateKernel(const Frame frame, const float* norm) {
  const Span span = frame.plan.spans[blockIdx.y];
  const int head = blockIdx.x, dim = threadIdx.x % kRowLanes * 8;
  const int firstRow = span.segment.firstRow + span.offset + threadIdx.x / kRowLanes;
  const int lastRow = span.segment.firstRow + span.segment.rows - 1;
  const Floats<8> weight = load<8>(norm + dim);
  takeTurn();

  uint4 outputs[kPasses] = {}, gates[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    const int row = firstRow + pass * kPassRows;
    if (row <= lastRow) outputs[pass] = loadPacked<8>(deltaOutput(frame, row, head) + dim);
    if (row <= lastRow) gates[pass] = loadPacked<8>(deltaGates(frame, row) + head * kDeltaSize + dim);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; pass++) {
    const int row = firstRow + pass * kPassRows;
    Floats<8> x = unpackAll<8>(outputs[pass]);
    const Floats<8> z = unpackAll<8>(gates[pass]);
    const float scale =
        inverseRms(reduceLanes<kRowLanes>(dot(x, x), Sum()), kDeltaSize, frame.shape.normEpsilon);
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = x[i] * scale * weight[i] * silu(z[i]);
    if (row <= lastRow) store(deltaOutput(frame, row, head) + dim, x);
  }
}

}  // namespace

void gateDeltaNet(cudaStream_t stream, const Frame& frame, Vector norm) {
  const dim3 grid(frame.shape.valueHeads, frame.plan.spans.count);
  launch(deltaGateKernel, stream, grid, kPassRows * kRowLanes, frame, norm);
}

}  // namespace clm::gpu
