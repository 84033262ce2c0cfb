// Maxima and exponentials over a row, for attention and sampling. Rows are padded to a whole vector.
#pragma once

#include "simd.h"

namespace clm {
namespace {

CLM_INLINE float maxOf(const float* in, int count) {
  Floats highest = splat(-INFINITY);
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) highest = max(load(in + i), highest);
  if (i < count) highest = max(firstLanes(load(in + i), count - i, -INFINITY), highest);
  return maxOfLanes(highest);
}

// out = 2^((in - offset) * scale), and zero in the rest of the last vector. Returns the sum.
template <class Out>
CLM_INLINE float powersOfTwo(const float* in, int count, float offset, float scale, Out* out) {
  Floats sum = {};
  for (int i = 0; i < count; i += kLanes) {
    Floats power = exp2((load(in + i) - offset) * scale);
    if (i + kLanes > count) power = firstLanes(power, count - i, 0);
    store(out + i, power);
    sum += power;
  }
  return sumOfLanes(sum);
}

float exponentials(const float* in, int count, float offset, float scale, float* out) {
  // Summing block by block keeps a vocabulary's many small terms from vanishing.
  constexpr int kBlock = 1024;
  double sum = 0;
  for (int i = 0; i < count; i += kBlock) {
    sum += powersOfTwo(in + i, std::min(kBlock, count - i), offset, scale * kLog2e, out + i);
  }
  return float(sum);
}

int argMax(const float* in, int count) {
  constexpr int kBlock = 256;
  float best = -INFINITY;
  int first = -1;
  for (int i = 0; i < count; i += kBlock) {
    const float highest = maxOf(in + i, std::min(kBlock, count - i));
    if (highest > best) best = highest, first = i;
  }
  return first < 0 ? 0 : int(std::find(in + first, in + count, best) - in);
}

}  // namespace
}  // namespace clm
