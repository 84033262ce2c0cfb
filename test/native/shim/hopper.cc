// Hopper's asynchronous instructions, written from the PTX manual. Each happens as late as it may: a tile
// arrives when its barrier is waited for, and a product reads its factors when it is waited for.
#include <array>
#include <deque>
#include <hopper.cuh>
#include <map>

using shim::kLanes;
using shim::require;

namespace clm::gpu {
namespace {

// The 128-byte swizzle: address bits 7 to 9 flip bits 4 to 6. So it moves whole chunks of eight values.
constexpr int kChunk = 8;

bf16* swizzled(size_t address) {
  bf16* chunk = static_cast<bf16*>(shim::sharedMemory(0)) + (address ^ (address >> 7 & 7) << 4) / 2;
  require(shim::isShared(chunk, 2 * kChunk), "a swizzled access leaves shared memory");
  return chunk;
}

std::multimap<Barrier*, std::function<void()>> tilesInFlight;

// Reads `count` indices from `first` of the matrix that a descriptor names, as matrix[depth][index - first].
// `depth` runs along the sum, and `index` across it.
template <int Width>
void readDescribed(float (&matrix)[16][Width], uint64_t descriptor, bool depthMajor, int first, int count) {
  const size_t start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16,
               stride = (descriptor >> 32 & 0x3fff) * 16;
  require(descriptor >> 62 == 1, "a descriptor names another swizzle");
  for (int depth = 0; depth < 16; depth += depthMajor ? kChunk : 1) {
    for (int index = first; index < first + count; index += depthMajor ? 1 : kChunk) {
      const bf16* chunk = swizzled(start + (depthMajor ? index / 8 * stride + index % 8 * 128 + depth * 2
                                                       : index / 64 * leading + index % 64 * 2 +
                                                             depth / 8 * stride + depth % 8 * 128));
      for (int i = 0; i < kChunk; i++)
        (depthMajor ? matrix[depth + i][index - first] : matrix[depth][index - first + i]) =
            toFloat(chunk[i]);
    }
  }
}

using WarpProduct = std::array<GroupProduct, kLanes>;

void multiply(const WarpProduct& lanes, int warp) {
  const GroupProduct& product = lanes[0];
  float left[16][16], right[16][256], sums[16][256];  // both factors by depth
  if (!product.leftPairs) readDescribed(left, product.left, true, warp % 4 * 16, 16);
  readDescribed(right, product.right, !product.rowMajor, 0, product.cols);
  for (int lane = 0; lane < kLanes; lane++) {
    require(lanes[lane].right == product.right && lanes[lane].left == product.left,
            "lanes give different descriptors");
    for (int i = 0; product.leftPairs && i < 8; i++) {
      const int row = lane / 4 + i / 2 % 2 * 8, depth = lane % 4 * 2 + i % 2 + i / 4 * 8;
      left[depth][row] = toFloat(bf16(lanes[lane].leftPairs[i / 2] >> i % 2 * 16));
    }
  }
  for (int row = 0; row < 16; row++) {
    for (int col = 0; col < product.cols; col++) {
      float sum = 0;
      for (int depth = 0; depth < 16; depth++) sum += left[depth][row] * right[depth][col];
      sums[row][col] = sum;
    }
  }
  for (int lane = 0; lane < kLanes; lane++) {
    for (int i = 0; i < product.cols / 2; i++) {
      float& sum = lanes[lane].sums[i];
      sum = (product.add ? sum : 0) + sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
    }
  }
}

// A warp's products. The last group is not yet committed.
std::deque<std::vector<WarpProduct>>& groupsOfWarp() {
  static std::deque<std::vector<WarpProduct>> warps[32];
  auto& groups = warps[threadIdx.x / kLanes];
  if (groups.empty()) groups.emplace_back();
  return groups;
}

}  // namespace

void arriveAt(Barrier& barrier) {
  require(barrier.missing > 0, "a barrier is used before it is created");
  if (--barrier.missing == 0) barrier = {barrier.arrivals, barrier.arrivals, int16_t(!barrier.parity)};
}

void waitForPhase(Barrier& barrier, int parity) {
  shim::waitUntil([&] {
    while (barrier.parity == parity && tilesInFlight.count(&barrier))
      tilesInFlight.extract(&barrier).mapped()();
    return barrier.parity != parity;
  });
}

void copyTile(void* shared, const TileMap& map, int tile, int lowered, int bytes, Barrier& barrier) {
  const size_t start = shim::sharedOffset(shared);
  require(start % 1024 == 0 && shim::isShared(shared, bytes), "a tile needs aligned shared memory");
  require(bytes == map.rows * map.cols * 2 && size_t(tile) < map.tiles, "a tile's size or number is wrong");
  memset(shared, 0xff, bytes);
  tilesInFlight.emplace(&barrier, [=, &barrier] {
    const bf16* source = map.first + tile * map.tileStride;
    for (int row = 0; row < map.rows; row++) {
      const bool outside = row < lowered || row - lowered >= map.sourceRows;
      for (int col = 0; col < map.cols; col += kChunk) {
        bf16* chunk = swizzled(start + (col / 64 * map.rows + row) * 128 + col % 64 * 2);
        for (int i = 0; i < kChunk; i++)
          chunk[i] = outside ? 0 : source[(row - lowered) * map.rowStride + col + i];
      }
    }
    arriveAt(barrier);
  });
}

void queueProduct(GroupProduct product) {
  shim::meetWarp(
      [](void* const* operands) {
        WarpProduct& lanes = groupsOfWarp().back().emplace_back();
        for (int lane = 0; lane < kLanes; lane++) lanes[lane] = *static_cast<GroupProduct*>(operands[lane]);
      },
      &product);
}

void commitProducts() {
  shim::meetWarp([](void* const*) { groupsOfWarp().emplace_back(); }, nullptr);
}

void finishProducts(int pendingGroups) {
  shim::meetWarp(
      [](void* const* operands) {
        auto& groups = groupsOfWarp();
        for (; int(groups.size()) > *static_cast<int*>(operands[0]) + 1; groups.pop_front()) {
          for (const WarpProduct& lanes : groups.front()) multiply(lanes, threadIdx.x / kLanes);
        }
      },
      &pendingGroups);
}

}  // namespace clm::gpu
