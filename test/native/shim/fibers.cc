// Runs a kernel with a fiber for each GPU thread, in the least forgiving order that a GPU allows.
//
// Blocks run one at a time, shuffled. Within a block, one warp runs all the way to its next barrier
// before another starts, and within a warp one lane runs to its next warp-wide operation; both orders
// change each time. So a thread that relies on another without a barrier reads poison or stale data.
// An asynchronous copy poisons its target when it starts, and delivers only when it is waited for.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "context.h"
#include "shim.h"

namespace shim {
namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;
constexpr size_t kCopyBytes = 16;

enum class Waiting { kForNothing, kForCondition, kForWarp, kForWarpgroup, kForBlock, kForNextKernel };

struct Copy {
  void* target;
  const void* source;
  int group;
};

struct Fiber {
  Context context;
  Waiting waiting = Waiting::kForNextKernel;
  bool tookTurn;
  WarpOperation operation;
  void* operands;
  const std::function<bool()>* condition;
  std::vector<Copy> copies;  // not yet delivered, oldest first
  int committedGroups = 0;
  std::unique_ptr<char[]> stack;
};

// One turn for each lane of a warp, in the order lane, lane + stride and so on.
struct Round {
  unsigned firstThread, lane, stride, turnsLeft;
  bool ran;
};

// Fibers are made once and then run one kernel after another.
Fiber fibers[kMaxThreads];
Fiber* current;
Round round;
Context scheduler;
const std::function<void()>* currentKernel;
const Region* blockMemory;
bool blockMemoryPoisoned, startsEarly;

std::minstd_rand& generator() {
  static std::minstd_rand generator(getenv("CLM_SHIM_SEED") ? atoi(getenv("CLM_SHIM_SEED")) : 1);
  return generator;
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator());
  return order;
}

// Finds the round's next lane that can run, and makes it the current one. After the last comes the scheduler.
inline Context* nextTurn() {
  while (round.turnsLeft > 0) {
    round.turnsLeft--;
    round.lane = (round.lane + round.stride) % kLanes;
    threadIdx.x = round.firstThread + round.lane;
    current = &fibers[threadIdx.x];
    if (current->waiting == Waiting::kForNothing ||
        (current->waiting == Waiting::kForCondition && (*current->condition)())) {
      round.ran = true;
      return &current->context;
    }
  }
  return &scheduler;
}

void suspend(Waiting waiting) {
  Fiber& fiber = *current;
  fiber.waiting = waiting;
  shimSwitch(&fiber.context, nextTurn());
}

void fiberMain() {
  while (true) {
    current->tookTurn = false;
    (*currentKernel)();
    require(current->tookTurn || !startsEarly,
            "a thread of a kernel that starts early never waited for its turn");
    require(current->copies.empty(), "a thread ended with copies in flight");
    suspend(Waiting::kForNextKernel);
  }
}

void createFibers(int threads) {
  for (int thread = threads - 1; thread >= 0 && !fibers[thread].stack; thread--) {
    // Unequal sizes keep the tops of the stacks in different cache sets.
    const size_t bytes = kStackBytes + thread % 64 * 320;
    fibers[thread].stack.reset(new char[bytes]);
    createContext(&fibers[thread].context, fibers[thread].stack.get(), bytes, fiberMain);
  }
}

// Runs a warp until it reaches a barrier, must wait for a condition, or ends. Says whether it moved at all.
bool runWarp(unsigned warp) {
  Fiber* const lanes = &fibers[warp * kLanes];
  for (bool moved = false;; moved = true) {
    const unsigned draw = generator()();
    round = {warp * kLanes, draw % kLanes, draw / kLanes % kLanes | 1, kLanes, false};
    Context* first = nextTurn();
    if (!round.ran) return moved;
    shimSwitch(&scheduler, first);

    const Fiber& leader = lanes[0];
    void* operands[kLanes];
    bool held = false, together = true;
    for (int lane = 0; lane < kLanes; lane++) {
      const Fiber& fiber = lanes[lane];
      held |= fiber.waiting == Waiting::kForCondition;
      together &= fiber.waiting == leader.waiting &&
                  (fiber.waiting != Waiting::kForWarp || fiber.operation == leader.operation);
      operands[lane] = fiber.operands;
    }
    if (held) continue;
    require(together, "the lanes of a warp did not reach the same warp-wide operation or barrier");
    if (leader.waiting != Waiting::kForWarp) return true;
    leader.operation(operands);
    for (int lane = 0; lane < kLanes; lane++) lanes[lane].waiting = Waiting::kForNothing;
  }
}

bool allWait(int first, int count, Waiting waiting) {
  return std::all_of(fibers + first, fibers + first + count,
                     [&](const Fiber& fiber) { return fiber.waiting == waiting; });
}

// Lets threads go on if all of them wait for this.
bool release(int first, int count, Waiting waiting) {
  if (!allWait(first, count, waiting)) return false;
  for (int thread = first; thread < first + count; thread++) fibers[thread].waiting = Waiting::kForNothing;
  return true;
}

void runBlock(int threads) {
  blockMemoryPoisoned = false;
  release(0, threads, Waiting::kForNextKernel);
  while (!allWait(0, threads, Waiting::kForNextKernel)) {
    bool moved = release(0, threads, Waiting::kForBlock);
    for (int first = 0; first + 4 * kLanes <= threads; first += 4 * kLanes)
      moved |= release(first, 4 * kLanes, Waiting::kForWarpgroup);
    for (unsigned warp : shuffled(threads / kLanes)) moved |= runWarp(warp);
    require(moved, "threads wait at a barrier that the others never reach");
  }
}

}  // namespace

void runGrid(dim3 grid, int threads, size_t sharedBytes, bool early, const std::function<void()>& kernel) {
  require(threads % kLanes == 0, "a block is not made of whole warps");
  require(threads <= kMaxThreads, "a block has too many threads");
  createFibers(threads);
  static std::map<size_t, Region> memoryOfSize;
  blockMemory = &memoryOfSize.try_emplace(sharedBytes, sharedBytes).first->second;
  currentKernel = &kernel;
  startsEarly = early;
  gridDim = grid;
  blockDim = dim3(threads);
  threadIdx = dim3(0, 0, 0);
  for (unsigned block : shuffled(grid.x * grid.y * grid.z)) {
    blockIdx = dim3(block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y);
    runBlock(threads);
  }
}

void* sharedMemory(size_t bytes) {
  require(bytes <= blockMemory->size(), "a kernel uses more shared memory than it was launched with");
  if (!blockMemoryPoisoned) memset(blockMemory->data(), 0xff, blockMemory->size());
  blockMemoryPoisoned = true;
  return blockMemory->data();
}

bool isShared(const void* pointer, size_t bytes) {
  const char* first = static_cast<const char*>(pointer);
  return first >= blockMemory->data() && first + bytes <= blockMemory->data() + blockMemory->size();
}

void meetWarp(WarpOperation operation, void* operands) {
  current->operation = operation;
  current->operands = operands;
  suspend(Waiting::kForWarp);
}

void meetWarpgroup() { suspend(Waiting::kForWarpgroup); }

void meetBlock() { suspend(Waiting::kForBlock); }

void waitUntil(const std::function<bool()>& condition) {
  current->condition = &condition;
  suspend(Waiting::kForCondition);
}

void takeTurn() { current->tookTurn = true; }

size_t sharedOffset(const void* pointer) { return static_cast<const char*>(pointer) - blockMemory->data(); }

void startCopy(void* target, const void* source) {
  memset(target, 0xff, kCopyBytes);
  current->copies.push_back({target, source, current->committedGroups});
}

void commitCopies() { current->committedGroups++; }

void finishCopies(int pendingGroups) {
  std::vector<Copy>& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current->committedGroups - pendingGroups; ++copy) {
    if (copy->source) {
      memcpy(copy->target, copy->source, kCopyBytes);
    } else {
      memset(copy->target, 0, kCopyBytes);
    }
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace shim
