// Launches, wide loads and stores, reductions and activation functions.
#pragma once

#include <primitives.cuh>
#include <type_traits>

#include "../runtime.h"
#include "kernels.h"

#define CLM_DEVICE __device__ __forceinline__

namespace clm::gpu {

constexpr int kWarpSize = 32;
constexpr float kLog2e = 1.44269504f;

struct NoSharedMemory {};

// Queues `kernel` with a `Shared` for each block. An empty grid is no work. It must call takeTurn.
template <class Shared = NoSharedMemory, class Kernel, class... Arguments>
void launch(Kernel kernel, cudaStream_t stream, dim3 grid, int threads, const Frame& frame,
            const Arguments&... arguments) {
  constexpr size_t bytes = std::is_empty_v<Shared> ? 0 : sizeof(Shared);
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  if (bytes > 48 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(bytes)),
          "reserve shared memory");
  }
  check(launchKernel(kernel, grid, threads, bytes, stream, frame.chip.earlyLaunch, frame, arguments...),
        "launch a kernel");
}

// Calls `body` with the head size as a compile-time constant.
template <class Body>
void withHeadSize(int headSize, Body body) {
  if (headSize == 64) return body(std::integral_constant<int, 64>());
  if (headSize == 128) return body(std::integral_constant<int, 128>());
  body(std::integral_constant<int, 256>());
}

CLM_DEVICE int laneIndex() { return threadIdx.x % kWarpSize; }
CLM_DEVICE int warpIndex() { return threadIdx.x / kWarpSize; }

// N consecutive values, aligned so that they move in as few accesses as possible.
template <int N>
struct alignas(N < 4 ? 4 * N : 16) Floats {
  float values[N];
  CLM_DEVICE float& operator[](int index) { return values[index]; }
  CLM_DEVICE float operator[](int index) const { return values[index]; }
};

// N bf16 as one access.
template <int N>
using Packed = std::conditional_t<N == 8, uint4, std::conditional_t<N == 4, uint2, uint32_t>>;

// The first (0) or second (1) value of a pair of bf16.
CLM_DEVICE float unpack(uint32_t pair, int which) {
  return __uint_as_float(which ? pair & 0xffff0000u : pair << 16);
}

// What toBf16 gives, in one instruction.
CLM_DEVICE bf16 roundToBf16(float value) { return bf16(packPair(value, 0)); }

template <int N>
CLM_DEVICE Packed<N> loadPacked(const bf16* source) {
  return *reinterpret_cast<const Packed<N>*>(source);
}

template <int N>
CLM_DEVICE Floats<N> unpackAll(Packed<N> packed) {
  uint32_t pairs[N / 2];
  memcpy(pairs, &packed, sizeof pairs);
  Floats<N> result;
#pragma unroll
  for (int i = 0; i < N; i++) result[i] = unpack(pairs[i / 2], i % 2);
  return result;
}

template <int N>
CLM_DEVICE Floats<N> load(const bf16* source) {
  return unpackAll<N>(loadPacked<N>(source));
}

template <int N>
CLM_DEVICE Floats<N> load(const float* source) {
  return *reinterpret_cast<const Floats<N>*>(source);
}

// To global memory. __stwb is the ordinary store, but unlike an assignment it is never split into words.
template <int N>
CLM_DEVICE void store(bf16* target, const Floats<N>& values) {
  const auto pair = [&](int i) { return packPair(values[2 * i], values[2 * i + 1]); };
  Packed<N> packed;
  if constexpr (N == 8) packed = {pair(0), pair(1), pair(2), pair(3)};
  if constexpr (N == 4) packed = {pair(0), pair(1)};
  if constexpr (N == 2) packed = pair(0);
  __stwb(reinterpret_cast<Packed<N>*>(target), packed);
}

template <int N>
CLM_DEVICE void store(float* target, const Floats<N>& values) {
  *reinterpret_cast<Floats<N>*>(target) = values;
}

template <int N>
CLM_DEVICE void copy(bf16* target, const bf16* source) {
  *reinterpret_cast<Packed<N>*>(target) = loadPacked<N>(source);
}

template <int N>
CLM_DEVICE float dot(const Floats<N>& a, const Floats<N>& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < N; i++) sum += a[i] * b[i];
  return sum;
}

struct Sum {
  template <class T>
  CLM_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  CLM_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  CLM_DEVICE u64 operator()(u64 a, u64 b) const { return a > b ? a : b; }
};

// Reduces over each aligned run of `Lanes` lanes; every lane gets its run's result.
template <int Lanes, class T, class Combine>
CLM_DEVICE T reduceLanes(T value, Combine combine) {
#pragma unroll
  for (int mask = Lanes / 2; mask > 0; mask /= 2) value = combine(value, shuffleXor(value, mask));
  return value;
}

struct ReductionSpace {
  u64 warps[kWarpSize];
};

// Reduces over the block; every thread gets the result. `space` is free again on return.
template <class T, class Combine>
CLM_DEVICE T reduceBlock(T value, Combine combine, ReductionSpace& space) {
  T* warps = reinterpret_cast<T*>(space.warps);
  value = reduceLanes<kWarpSize>(value, combine);
  if (laneIndex() == 0) warps[warpIndex()] = value;
  __syncthreads();
  value = warps[0];
  for (int warp = 1; warp < int(blockDim.x) / kWarpSize; warp++) value = combine(value, warps[warp]);
  __syncthreads();
  return value;
}

// The factor that RMSNorm scales by.
CLM_DEVICE float inverseRms(float sumOfSquares, int size, float epsilon) {
  return rsqrtf(sumOfSquares / size + epsilon);
}

// That factor for a row of floats, which a block of `Threads` reads together.
template <int Threads>
CLM_DEVICE float inverseRmsOfRow(const float* row, int size, float epsilon, ReductionSpace& space) {
  float squares = 0;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < size; i += 4 * Threads) {
    const Floats<4> x = load<4>(row + i);
    squares += dot(x, x);
  }
  return inverseRms(reduceBlock(squares, Sum(), space), size, epsilon);
}

// The fast forms are good to about a millionth, and give 0 and 1 at the extremes.
CLM_DEVICE float sigmoid(float x) { return fastInverse(1 + fastExp2(-kLog2e * x)); }
CLM_DEVICE float silu(float x) { return x * sigmoid(x); }

}  // namespace clm::gpu
