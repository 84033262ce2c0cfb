// mixed = silu(gate) * up. One product made both, so a projected row alternates kGateBlock gates with
// as many ups. A thread takes eight of each.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 128;
static_assert(kGateBlock % 8 == 0);

__global__ void mlpGateKernel(const Frame frame) {
  takeTurn();
  const int size = frame.shape.mlpSize;
  const int col = 8 * (blockIdx.y * kThreads + threadIdx.x);
  if (col >= size) return;
  const bf16* source = frame.memory.projected + size_t(blockIdx.x) * 2 * size +
                       col / kGateBlock * 2 * kGateBlock + col % kGateBlock;
  const Floats<8> gate = load<8>(source);
  Floats<8> up = load<8>(source + kGateBlock);
#pragma unroll
  for (int i = 0; i < 8; i++) up[i] *= silu(gate[i]);
  store(frame.memory.mixed + size_t(blockIdx.x) * size + col, up);
}

}  // namespace

void gateMlp(cudaStream_t stream, const Frame& frame) {
  const dim3 grid(frame.plan.rows.count, divideUp(frame.shape.mlpSize, 8 * kThreads));
  launch(mlpGateKernel, stream, grid, kThreads, frame);
}

}  // namespace clm::gpu
