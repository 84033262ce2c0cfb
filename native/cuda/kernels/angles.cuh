// The angles of rotary position embedding.
#pragma once

#include "common.cuh"

namespace clm::gpu {

constexpr int kMaxRotaryPairs = 128;

// In shared memory.
struct alignas(16) Angles {
  float cosines[kMaxRotaryPairs], sines[kMaxRotaryPairs];

  // The whole block calls it. Frequencies are in 2^-64 turns, so their product with a position wraps
  // around at a whole turn: the angle is reduced exactly, and is as precise at position 262,144 as at 1.
  CLM_DEVICE void fill(const Frame& frame, int position) {
    for (int pair = threadIdx.x; pair < frame.shape.rotaryPairs; pair += blockDim.x) {
      const int32_t fraction = int32_t(frame.memory.turns[pair] * u64(int64_t(position)) >> 32);
      sincospif(float(fraction) * (1.0f / 2147483648.0f), &sines[pair], &cosines[pair]);
    }
    __syncthreads();
  }
};

}  // namespace clm::gpu
