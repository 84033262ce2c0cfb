// Products of 64 rows by four warps, over swizzled tiles. Hopper has instructions for them, which run
// while the warps do other work; other chips do the same a warp at a time.
#pragma once

#include <hopper.cuh>

#include "tiles.cuh"

namespace clm::gpu {

constexpr int kGroupThreads = 4 * kWarpSize;

// A tile as Hopper's products and copies want it: strips of 64 columns, in which the 16-byte pieces of
// each row are permuted by the row's number.
template <int Rows, int Cols>
struct alignas(1024) SwizzledTile {
  static constexpr int kRows = Rows;
  bf16 strips[Cols / 64][Rows][64];

  CLM_DEVICE const bf16* at(int row, int col) const { return &strips[col / 64][row][col % 64 ^ row % 8 * 8]; }
  CLM_DEVICE bf16* at(int row, int col) { return &strips[col / 64][row][col % 64 ^ row % 8 * 8]; }

  // The matrix descriptor of the part that starts at a row that is a multiple of 8. Its fields count 16
  // bytes: the address, the distance between strips and that between eights of rows. Then the swizzle.
  CLM_DEVICE uint64_t describe(int row, int col) const {
    const uint32_t address = sharedAddress(this) / 16 + (col / 64 * Rows + row) * 8 + col % 64 / 8;
    return (address + (Rows * 8 << 16)) | uint64_t{64} << 32 | uint64_t{1} << 62;
  }
};

template <int Count>
CLM_DEVICE void pinAll(Block (&blocks)[Count]) {
#pragma unroll
  for (int i = 0; i < 8 * Count; i++) pin(blocks[i / 8][i % 8]);
}

template <int Count>
CLM_DEVICE void pinAll(Left (&lefts)[Count]) {
#pragma unroll
  for (int i = 0; i < 4 * Count; i++) pin(lefts[i / 4].pairs[i % 4]);
}

enum class Factor { kAsItLies, kTransposed };

// Products go between `begin` and `commit`, and their results may be used after `wait`. Each is given
// the sums and left factors concerned.
template <bool Hopper>
struct Warpgroup {
  template <class... Registers>
  static CLM_DEVICE void begin(Registers&... registers) {
    if constexpr (Hopper) (pinAll(registers), ..., beginProducts());
  }

  // sums = left · right, added to what they hold if `add`. The right factor starts at column `col`.
  template <Factor Right, int Cols, int Depth, class AnyTile>
  static CLM_DEVICE void multiply(Block (&sums)[Cols], const Left (&left)[Depth], const AnyTile& tile,
                                  int col, bool add) {
    constexpr bool plain = Right == Factor::kAsItLies;
#pragma unroll
    for (int k = 0; k < Depth; k++) {
      if constexpr (Hopper) {
        const uint64_t right = plain ? tile.describe(16 * k, col) : tile.describe(0, col + 16 * k);
        startProduct<16 * Cols, plain>(reinterpret_cast<float*>(sums), left[k].pairs, right, add || k > 0);
      } else {
#pragma unroll
        for (int i = 0; i < Cols; i++) {
          if (!add && k == 0) sums[i] = {};
          multiplyAdd(sums[i], left[k],
                      plain ? loadRight(tile, 16 * k, col + 16 * i)
                            : loadRightTransposed(tile, 16 * i, col + 16 * k));
        }
      }
    }
  }

  static CLM_DEVICE void commit() {
    if constexpr (Hopper) commitProducts();
  }

  // Leaves the newest `Pending` commits running.
  template <int Pending, class... Registers>
  static CLM_DEVICE void wait(Registers&... registers) {
    if constexpr (Hopper) (waitForProducts<Pending>(), ..., pinAll(registers));
  }
};

}  // namespace clm::gpu
