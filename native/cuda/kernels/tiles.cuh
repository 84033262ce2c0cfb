// Matrix products by one warp in 16x16 blocks, over tiles in shared memory.
#pragma once

#include "common.cuh"

namespace clm::gpu {

// Sixteen bytes of padding put the eight rows of a matrix load in different banks.
constexpr int kTilePadding = 8;

template <int Rows, int Cols>
struct alignas(16) Tile {
  static constexpr int kRows = Rows;
  bf16 cells[Rows][Cols + kTilePadding];

  CLM_DEVICE const bf16* at(int row, int col) const { return &cells[row][col]; }
  CLM_DEVICE bf16* at(int row, int col) { return &cells[row][col]; }
};

// Starts `threads` consecutive threads copying `Rows` rows of `Cols` columns into a tile, from its row
// `top` down. Only the first `rows` are read, from `source(row)`; the others become zeros. A thread stays in
// one column, so that its addresses differ by constants.
template <int Rows, int Cols, class AnyTile, class Source>
CLM_DEVICE void copyRowsAsync(AnyTile& tile, int top, int rows, int threads, Source source) {
  constexpr int kPieces = Cols / 8;
  const int thread = threadIdx.x % threads;
  const int passRows = threads / kPieces, firstRow = thread / kPieces, col = thread % kPieces * 8;
  if (threads % kPieces != 0 && firstRow >= passRows) return;
#pragma unroll
  for (int done = 0; done < Rows; done += passRows) {
    const int row = firstRow + done;
    if (done + passRows <= Rows || row < Rows)
      copyAsync(tile.at(top + row, col), source(row) + col, row < rows);
  }
}

// The same for a whole tile, from rows that lie `stride` apart.
template <int Rows, int Cols>
CLM_DEVICE void copyTileAsync(Tile<Rows, Cols>& tile, int rows, int threads, const bf16* first, int stride) {
  copyRowsAsync<Rows, Cols>(tile, 0, rows, threads, [&](int row) { return first + size_t(row) * stride; });
}

// 16x16 floats spread over a warp. A lane's element e lies at (blockRow(e), blockCol(e)), so elements
// 2i and 2i + 1 are neighbours in a row, and four adjacent lanes hold two whole rows.
using Block = Floats<8>;

CLM_DEVICE int blockHalf(int element) { return element / 2 % 2; }
CLM_DEVICE int blockRow(int element) { return laneIndex() / 4 + 8 * blockHalf(element); }
CLM_DEVICE int blockCol(int element) { return laneIndex() % 4 * 2 + element % 2 + element / 4 * 8; }

// The factors of a product, 16x16 bf16. A Left is laid out as a Block is, so one product's result
// feeds the next without leaving the registers.
struct Left {
  uint32_t pairs[4];
  CLM_DEVICE float operator[](int element) const { return unpack(pairs[element / 2], element % 2); }
};

struct Right {
  uint32_t pairs[4];
};

CLM_DEVICE Left toLeft(const Block& block) {
  Left left;
#pragma unroll
  for (int i = 0; i < 4; i++) left.pairs[i] = packPair(block[2 * i], block[2 * i + 1]);
  return left;
}

// The row that this lane names when the four 8x8 quarters of a block are taken down, then across...
template <class AnyTile>
CLM_DEVICE const bf16* quartersDown(const AnyTile& tile, int row, int col) {
  return tile.at(row + laneIndex() % 16, col + laneIndex() / 16 * 8);
}

// ...and across, then down.
template <class AnyTile>
CLM_DEVICE const bf16* quartersAcross(const AnyTile& tile, int row, int col) {
  return tile.at(row + laneIndex() / 16 * 8 + laneIndex() % 8, col + laneIndex() / 8 % 2 * 8);
}

// Each of these loads the block whose corner is tile.at(row, col), as it lies or transposed.
template <class AnyTile>
CLM_DEVICE Left loadLeft(const AnyTile& tile, int row, int col) {
  Left left;
  loadMatrices(left.pairs, quartersDown(tile, row, col));
  return left;
}

template <class AnyTile>
CLM_DEVICE Left loadLeftTransposed(const AnyTile& tile, int row, int col) {
  Left left;
  loadMatricesTransposed(left.pairs, quartersAcross(tile, row, col));
  return left;
}

// A Right's pairs run down its columns, so it is the plain one that needs the transposing load.
template <class AnyTile>
CLM_DEVICE Right loadRight(const AnyTile& tile, int row, int col) {
  Right right;
  loadMatricesTransposed(right.pairs, quartersDown(tile, row, col));
  return right;
}

template <class AnyTile>
CLM_DEVICE Right loadRightTransposed(const AnyTile& tile, int row, int col) {
  Right right;
  loadMatrices(right.pairs, quartersAcross(tile, row, col));
  return right;
}

// sum += left · right
CLM_DEVICE void multiplyAdd(Block& sum, const Left& left, const Right& right) {
  tensorMultiplyAdd(sum.values, left.pairs, right.pairs[0], right.pairs[1]);
  tensorMultiplyAdd(sum.values + 4, left.pairs, right.pairs[2], right.pairs[3]);
}

}  // namespace clm::gpu
