// The warp-wide instructions, written from the index formulas of the PTX manual rather than from the
// kernels' helpers, so that a helper with the wrong layout gives wrong numbers.
#include <primitives.cuh>

using shim::kLanes;

void __syncwarp() {
  shim::meetWarp([](void* const*) {}, nullptr);
}

namespace clm::gpu {
namespace {

bool isAligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

struct Shuffle {
  uint64_t bits;
  int lane;
  uint64_t result;
};

void shuffle(void* const* operands) {
  for (int lane = 0; lane < kLanes; lane++) {
    Shuffle& own = *static_cast<Shuffle*>(operands[lane]);
    shim::require(own.lane >= 0 && own.lane < kLanes, "a shuffle names a lane outside the warp");
    own.result = static_cast<Shuffle*>(operands[own.lane])->bits;
  }
}

struct MatrixLoad {
  uint32_t* pairs;
  const void* row;
};

template <bool Transposed>
void loadFourMatrices(void* const* operands) {
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kLanes; lane++) {
    const void* row = static_cast<MatrixLoad*>(operands[lane])->row;
    shim::require(isAligned(row) && shim::isShared(row, 16), "ldmatrix needs aligned rows in shared memory");
    memcpy(matrices[lane / 8][lane % 8], row, 16);
  }
  for (int lane = 0; lane < kLanes; lane++) {
    const int row = lane / 4, col = lane % 4 * 2;
    for (int i = 0; i < 4; i++) {
      const uint32_t low = Transposed ? matrices[i][col][row] : matrices[i][row][col];
      const uint32_t high = Transposed ? matrices[i][col + 1][row] : matrices[i][row][col + 1];
      static_cast<MatrixLoad*>(operands[lane])->pairs[i] = high << 16 | low;
    }
  }
}

struct Product {
  float* c;
  const uint32_t* a;
  uint32_t b[2];
};

float element(const uint32_t* pairs, int i) { return toFloat(bf16(pairs[i / 2] >> i % 2 * 16)); }

// "Matrix Fragments for mma.m16n8k16 with floating point type".
void multiply(void* const* operands) {
  using Row = float __attribute__((vector_size(8 * sizeof(float))));
  float a[16][16];
  Row b[16], sums[16] = {};
  for (int lane = 0; lane < kLanes; lane++) {
    const Product& own = *static_cast<Product*>(operands[lane]);
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < 8; i++) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][member * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(own.a, i);
    }
    for (int i = 0; i < 4; i++) b[member * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(own.b, i);
  }
  for (int row = 0; row < 16; row++) {
    for (int k = 0; k < 16; k++) sums[row] += a[row][k] * b[k];
  }
  for (int lane = 0; lane < kLanes; lane++) {
    const int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < 4; i++) {
      static_cast<Product*>(operands[lane])->c[i] += sums[i < 2 ? group : group + 8][member * 2 + (i & 1)];
    }
  }
}

}  // namespace

uint64_t shuffleBits(uint64_t bits, int lane) {
  Shuffle operands = {bits, lane, 0};
  shim::meetWarp(shuffle, &operands);
  return operands.result;
}

void loadMatrices(uint32_t (&pairs)[4], const void* row) {
  MatrixLoad operands = {pairs, row};
  shim::meetWarp(loadFourMatrices<false>, &operands);
}

void loadMatricesTransposed(uint32_t (&pairs)[4], const void* row) {
  MatrixLoad operands = {pairs, row};
  shim::meetWarp(loadFourMatrices<true>, &operands);
}

void tensorMultiplyAdd(float* c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Product operands = {c, a, {b0, b1}};
  shim::meetWarp(multiply, &operands);
}

// The product of two bf16 is exact in a float, and so is the sum unless the terms lie far apart.
uint32_t multiplyAddPairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto side = [&](int i) { return element(&a, i) * element(&b, i) + element(&c, i); };
  return packPair(side(0), side(1));
}

void copyAsync(void* shared, const void* global, bool valid) {
  shim::require(isAligned(shared) && shim::isShared(shared, 16),
                "cp.async needs an aligned target in shared memory");
  shim::require(isAligned(global) && (!valid || shim::findDeviceMemory(global, 16)),
                "cp.async needs an aligned source on the device");
  shim::startCopy(shared, valid ? global : nullptr);
}

}  // namespace clm::gpu
