// Where pages and states lie while they are off the device.
#pragma once

#include <vector>

#include "runtime.h"

namespace clm::gpu {

// Slots of one size in host memory. Pinning is slow and takes memory from the whole host, so it is done
// a block at a time, when a slot of the block is first used.
class HostStore {
 public:
  HostStore(size_t slotBytes, int slots);
  char* slot(int index);

 private:
  struct Block {
    PinnedMemory pinned;
    std::unique_ptr<char[]> pageable;  // if the host would pin no more: slower, but just as right
  };

  const size_t slotBytes_;
  const int slotsPerBlock_;
  std::vector<Block> blocks_;
};

}  // namespace clm::gpu
