// Vectors of the instruction set being built, on the compiler's vector extensions.
#pragma once

namespace clm {
namespace {

constexpr int kLanes = CLM_LANES;
constexpr float kLog2e = 1.44269504089f;

typedef float Floats __attribute__((vector_size(kLanes * 4)));
typedef int32_t Ints __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Words __attribute__((vector_size(kLanes * 4)));
typedef uint16_t Halves __attribute__((vector_size(kLanes * 2)));

template <class V>
CLM_INLINE V loadAs(const void* source) {
  V value;
  memcpy(&value, source, sizeof value);
  return value;
}

template <class V>
CLM_INLINE void storeAs(void* target, V value) {
  memcpy(target, &value, sizeof value);
}

CLM_INLINE Floats splat(float value) { return value - Floats{}; }
CLM_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

// The two bf16 values of each word.
CLM_INLINE Floats firstOfPair(Words pairs) { return Floats(pairs << 16); }
CLM_INLINE Floats secondOfPair(Words pairs) { return Floats(pairs & 0xffff0000u); }

// The nearest bf16, ties to even, in the upper half of each word.
CLM_INLINE Words roundedBits(Floats value) {
  const Words bits = Words(value);
  return (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u;
}

CLM_INLINE Floats load(const float* source) { return loadAs<Floats>(source); }
CLM_INLINE Floats load(const bf16* source) {
  return firstOfPair(__builtin_convertvector(loadAs<Halves>(source), Words));
}

CLM_INLINE void store(float* target, Floats value) { storeAs(target, value); }
CLM_INLINE void store(bf16* target, Floats value) {
#if CLM_BF16_DOT
  storeAs(target, _mm512_cvtneps_pbh(__m512(value)));
#else
  storeAs(target, __builtin_convertvector(roundedBits(value) >> 16, Halves));
#endif
}

// The left-hand side of a product: bf16 where the processor multiplies that directly.
using Operand = std::conditional_t<CLM_BF16_DOT, bf16, float>;

template <class T>
CLM_INLINE float valueOf(T value) {
  if constexpr (std::is_same_v<T, bf16>) {
    return toFloat(value);
  } else {
    return value;
  }
}

CLM_INLINE Ints laneNumbers() {
  Ints lanes;
  CLM_UNROLL
  for (int i = 0; i < kLanes; ++i) lanes[i] = i;
  return lanes;
}

// `value` in the first `count` lanes and `filler` in the rest.
CLM_INLINE Floats firstLanes(Floats value, int count, float filler) {
  return laneNumbers() < count ? value : splat(filler);
}

typedef float Quad __attribute__((vector_size(16)));

CLM_INLINE float sumOfLanes(Floats value) {
  Quad quads[kLanes / 4];
  storeAs(quads, value);
  CLM_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

CLM_INLINE float maxOfLanes(Floats value) {
  Quad quads[kLanes / 4];
  storeAs(quads, value);
  CLM_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) quads[0] = quads[0] > quads[i] ? quads[0] : quads[i];
  return std::max(std::max(quads[0][0], quads[0][2]), std::max(quads[0][1], quads[0][3]));
}

// 2^x for x up to 127, to 3 parts in a million. Zero from -127 down, and for NaN.
CLM_INLINE Floats exp2(Floats x) {
  // Adding this leaves the nearest integer, as a biased exponent, in the lowest bits.
  constexpr float kShifter = 0x1.8p23f + 127;
  x = max(x, splat(-127));
  const Floats shifted = x + kShifter;
  const Floats f = x - (shifted - kShifter);
  const Floats series =
      1.0f + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
  return series * Floats(Words(shifted) << 23);
}

CLM_INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exp2(max(x, splat(-80)) * -kLog2e)); }
CLM_INLINE Floats silu(Floats x) { return x * sigmoid(x); }

CLM_INLINE float dot(const float* a, const float* b, int size) {
  Floats sum = {};
  for (int i = 0; i < size; i += kLanes) sum += load(a + i) * load(b + i);
  return sumOfLanes(sum);
}

CLM_INLINE float inverseRms(const float* x, int size, float epsilon) {
  return 1 / std::sqrt(dot(x, x, size) / size + epsilon);
}

template <class Out>
CLM_INLINE void rmsNorm(const float* x, const float* weight, int size, float epsilon, Out* out) {
  const float scale = inverseRms(x, size, epsilon);
  for (int i = 0; i < size; i += kLanes) store(out + i, load(x + i) * scale * load(weight + i));
}

}  // namespace
}  // namespace clm
