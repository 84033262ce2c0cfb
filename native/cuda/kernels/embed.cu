// The embedding lookup, a block for each row. A row may name a lane instead of a token: that is how a
// step is queued before the host knows what the step before it drew.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 128;

__global__ void embedKernel(const Frame frame, const bf16* table) {
  takeTurn();
  const int size = frame.shape.hiddenSize;
  int token = frame.plan.rows[blockIdx.x].token;
  if (token < 0) token = frame.memory.lastTokens[-1 - token];
  const bf16* source = table + size_t(token) * size;
  float* target = frame.memory.residual + size_t(blockIdx.x) * size;
  for (int i = 8 * threadIdx.x; i < size; i += 8 * kThreads) store(target + i, load<8>(source + i));
}

}  // namespace

void embed(cudaStream_t stream, const Frame& frame, const Matrix& table) {
  launch(embedKernel, stream, frame.plan.rows.count, kThreads, frame, static_cast<const bf16*>(table.data));
}

}  // namespace clm::gpu
