// Vectors of bytes, and their dot products: four neighbours in each lane, weights by an operand.
#pragma once

#include "simd.h"

namespace clm {
namespace {

typedef int8_t Bytes __attribute__((vector_size(kLanes * 4)));
// Unsigned, so that they may wrap.
typedef uint16_t Shorts __attribute__((vector_size(kLanes * 4)));

constexpr uint32_t kEachByte = 0x01010101;

CLM_INLINE Floats halvesToFloats(Halves halves) {
#if CLM_LANES == 16
  return Floats(_mm512_maskz_cvtph_ps(0xffff, __m256i(halves)));
#elif CLM_LANES == 8
  return Floats(_mm256_cvtph_ps(__m128i(halves)));
#elif defined(CLM_NEON)
  return Floats(vcvt_f32_f16(float16x4_t(halves)));
#else
  // As halfToFloat, for values that are finite.
  const Words words = __builtin_convertvector(halves, Words);
  return Floats((words & 0x7fff) << 13 | (words & 0x8000) << 16) * 0x1p112f;
#endif
}

// Each byte, which is below 16, becomes its level in kQ4Table plus 128.
CLM_INLINE Words lookUpLevels(Words codes) {
  constexpr int8_t kLevels[] = CLM_Q4_TABLE;
  Bytes table;
  CLM_UNROLL
  for (int i = 0; i < 16; ++i) {
    CLM_UNROLL
    for (int copy = 0; copy < kLanes / 4; ++copy) table[16 * copy + i] = int8_t(kLevels[i] ^ 0x80);
  }
#if CLM_LANES == 16
  return Words(_mm512_shuffle_epi8(__m512i(table), __m512i(codes)));
#elif CLM_LANES == 8
  return Words(_mm256_shuffle_epi8(__m256i(table), __m256i(codes)));
#elif defined(CLM_NEON)
  return Words(vqtbl1q_s8(int8x16_t(table), uint8x16_t(codes)));
#else
  Bytes levels = Bytes(codes);
  for (int i = 0; i < 4 * kLanes; ++i) levels[i] = table[levels[i]];
  return Words(levels);
#endif
}

// The running sum of a group's unsigned bytes of kBits, less kZero each, times signed bytes from -127 to 127.
// It is exact on every processor. It begins from what `startOf` makes of the signed bytes' sums, which have a
// lane for each place in a step.
#if defined(CLM_NEON)
// NEON multiplies signed bytes by signed bytes, so weights of 8 bits are centred. Smaller ones fit as they
// are.
template <int kBits, int kZero, int kSteps>
struct ByteSum {
  static constexpr int kCentre = kBits == 8 ? 128 : 0, kStart = kCentre - kZero;

  static CLM_INLINE int32_t startOf(Floats sums) { return kStart * int(sumOfLanes(sums)); }
  CLM_INLINE void begin(int32_t start) { total = kStart ? start + Ints{} : Ints{}; }
  CLM_INLINE void add(int, Words weights, Words operand) {
    const int8x16_t a = int8x16_t(weights ^ kCentre * kEachByte), b = int8x16_t(operand);
#if CLM_BYTE_DOT && defined(__ARM_FEATURE_DOTPROD)
    total = Ints(vdotq_s32(int32x4_t(total), a, b));
#elif CLM_BYTE_DOT
    // The intrinsic needs a target of Armv8.2, and to name one drops extensions that the compiler was set to.
    // Functions from headers could then not be inlined.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(a), "w"(b));
#else
    // Two products fit in 16 bits, as the operand is never -128.
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
    total = Ints(vpadalq_s16(int32x4_t(total), pairs));
#endif
  }
  Ints total;
};
#elif CLM_BYTE_DOT || CLM_LANES < 8
template <int kBits, int kZero, int kSteps>
struct ByteSum {
  static CLM_INLINE int32_t startOf(Floats sums) { return -kZero * int(sumOfLanes(sums)); }
  CLM_INLINE void begin(int32_t start) { total = kZero ? start + Ints{} : Ints{}; }
  CLM_INLINE void add(int, Words weights, Words operand) {
#if CLM_BYTE_DOT
    // Written out, since the compiler copies the sum to another register around each intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(weights), "v"(operand));
#else
    CLM_UNROLL
    for (int shift = 0; shift < 32; shift += 8)
      total += Ints(weights >> shift & 255) * (Ints(operand << (24 - shift)) >> 24);
#endif
  }
  Ints total;
};
#else
CLM_INLINE Shorts multiplyPairs(Bytes unsignedBytes, Bytes signedBytes) {
#if CLM_LANES == 16
  return Shorts(_mm512_maddubs_epi16(__m512i(unsignedBytes), __m512i(signedBytes)));
#else
  return Shorts(_mm256_maddubs_epi16(__m256i(unsignedBytes), __m256i(signedBytes)));
#endif
}

CLM_INLINE Ints addPairs(Shorts shorts) {
#if CLM_LANES == 16
  return Ints(_mm512_madd_epi16(__m512i(shorts), _mm512_set1_epi16(1)));
#else
  return Ints(_mm256_madd_epi16(__m256i(shorts), _mm256_set1_epi16(1)));
#endif
}

CLM_INLINE Bytes withSignOf(Bytes value, Bytes sign) {
#if CLM_LANES == 16
  return sign < 0 ? -value : value;
#else
  return Bytes(_mm256_sign_epi8(__m256i(value), __m256i(sign)));
#endif
}

// Keeps the compiler from putting off or regrouping additions, which would take more registers than there
// are.
template <class V>
CLM_INLINE V settled(V value) {
  asm volatile("" : "+x"(value));
  return value;
}

// Pairs of products are summed in 16 bits for as many steps as cannot overflow. With 8 bits even one could,
// so those weights are centred, and their signs go over to the operand. Where the zero is taken from each
// half at the start, the halves may wrap on the way: what they end with fits.
template <int kBits, int kZero, int kSteps>
struct ByteSum {
  static constexpr bool kWraps = kBits < 8 && kZero > 0;
  static constexpr int kStart = (kBits == 8 ? 128 : 0) - kZero;
  static constexpr int kSafeSteps = kWraps ? kSteps : kBits == 8 ? 1 : 128 >> kBits;
  static_assert(!kWraps || 2 * kSteps * kZero * 127 <= INT16_MAX);

  static CLM_INLINE int32_t startOf(Floats sums) {
    const int all = kStart * int(sumOfLanes(sums));
    if (!kWraps) return all;
    const int first = kStart * int(sumOfLanes(laneNumbers() % 4 < 2 ? sums : Floats{}));
    return int32_t(uint16_t(first) | uint32_t(all - first) << 16);
  }
  CLM_INLINE void begin(int32_t start) {
    total = kStart && !kWraps ? start + Ints{} : Ints{};
    partial = Shorts(kWraps ? start + Ints{} : Ints{});
  }
  CLM_INLINE void add(int step, Words weights, Words operand) {
    const Bytes centred = Bytes(weights ^ 0x80 * kEachByte);
    const Shorts pairs =
        kBits == 8 ? multiplyPairs(withSignOf(centred, centred), withSignOf(Bytes(operand), centred))
                   : multiplyPairs(Bytes(weights), Bytes(operand));
    partial = settled(step % kSafeSteps == 0 && !kWraps ? pairs : partial + pairs);
    if ((step + 1) % kSafeSteps == 0) total = settled(total + addPairs(partial));
  }
  Ints total;
  Shorts partial;
};
#endif

}  // namespace
}  // namespace clm
