// Loops that do nothing but read, or nothing but multiply.
#pragma once

#include "simd.h"

namespace clm {
namespace {

// `count` is a multiple of 64.
float readAll(const float* in, size_t count) {
  constexpr int kBlock = 64, kAhead = 1024;
  Floats sums[4] = {};
  for (size_t block = 0; block < count; block += kBlock) {
    CLM_UNROLL
    for (int i = 0; i < kBlock; i += kLanes) {
      if (i % 16 == 0) __builtin_prefetch(in + block + i + kAhead, 0, 2);
      sums[i / kLanes % 4] += load(in + block + i);
    }
  }
  return sumOfLanes(sums[0] + sums[1] + sums[2] + sums[3]);
}

// Issues the instruction of product.h on registers alone, and gives the FLOPs done.
double multiplyOnly(int rounds) {
  constexpr int kSums = CLM_REGISTERS * 3 / 4;
  volatile float seed = 0.5f;
  const Floats factor = splat(seed);
  Floats sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = splat(seed);
  for (int round = 0; round < rounds; ++round) {
    CLM_PRAGMA(GCC unroll 24)
    for (int i = 0; i < kSums; ++i) {
#if CLM_BF16_DOT
      sums[i] = Floats(_mm512_dpbf16_ps(__m512(sums[i]), __m512bh(factor), __m512bh(factor)));
#else
      sums[i] = sums[i] * factor + factor;
#endif
    }
  }
  CLM_PRAGMA(GCC unroll 24)
  for (int i = 0; i < kSums; ++i) seed = sumOfLanes(sums[i]);
  return double(rounds) * kSums * kLanes * (CLM_BF16_DOT ? 4 : 2);
}

}  // namespace
}  // namespace clm
