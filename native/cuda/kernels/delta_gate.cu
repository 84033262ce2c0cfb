// DeltaNet's gated norm, in place: each value head of the rule's output is normalised, multiplied by
// the norm's weights and then by silu(z). A warp takes one head of one row.
#include "delta.cuh"

namespace clm::gpu {
namespace {

constexpr int kWarps = 4;
static_assert(kDeltaSize == 4 * kWarpSize);

__global__ void deltaGateKernel(const Frame frame, const float* norm) {
  const int row = blockIdx.x, head = blockIdx.y * kWarps + warpIndex(), dim = 4 * laneIndex();
  if (head >= frame.shape.valueHeads) return;
  bf16* output = deltaOutput(frame, row, head) + dim;
  Floats<4> x = load<4>(output);
  const Floats<4> z = load<4>(deltaGates(frame, row) + head * kDeltaSize + dim), weight = load<4>(norm + dim);
  const float scale =
      inverseRms(reduceLanes<kWarpSize>(dot(x, x), Sum()), kDeltaSize, frame.shape.normEpsilon);
#pragma unroll
  for (int i = 0; i < 4; i++) x[i] = x[i] * scale * weight[i] * silu(z[i]);
  store(output, x);
}

}  // namespace

void gateDeltaNet(cudaStream_t stream, const Frame& frame, Vector norm) {
  const dim3 grid(frame.plan.rows.count, divideUp(frame.shape.valueHeads, kWarps));
  launch(deltaGateKernel, stream, grid, kWarps * kWarpSize, frame, norm);
}

}  // namespace clm::gpu
