// Replaces the set of tokens that a lane has seen, when a request starts or resumes on it. A block
// takes one sample: it clears the lane's bits, then sets those that the step lists.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 256;

__global__ void seenKernel(const Frame frame) {
  takeTurn();
  const Sample sample = frame.plan.samples[blockIdx.x];
  if (sample.seenCount < 0) return;
  const int words = frame.shape.seenWords();
  uint32_t* seen = frame.memory.seen + size_t(sample.lane) * words;
  for (int word = threadIdx.x; word < words; word += kThreads) seen[word] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < sample.seenCount; i += kThreads) {
    const int token = frame.plan.seen[sample.firstSeen + i];
    atomicOr(&seen[token / 32], 1u << token % 32);
  }
}

}  // namespace

void replaceSeen(cudaStream_t stream, const Frame& frame) {
  launch(seenKernel, stream, frame.plan.samples.count, kThreads, frame);
}

}  // namespace clm::gpu
