#include "host_store.h"

#include <algorithm>

namespace clm::gpu {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 20;

}  // namespace

HostStore::HostStore(size_t slotBytes, int slots)
    : slotBytes_(slotBytes),
      slotsPerBlock_(
          int(std::clamp<size_t>(kBlockBytes / std::max<size_t>(slotBytes, 1), 1, std::max(slots, 1)))),
      blocks_((slots + slotsPerBlock_ - 1) / slotsPerBlock_) {}

char* HostStore::slot(int index) {
  Block& block = blocks_[index / slotsPerBlock_];
  if (!block.pinned && !block.pageable) {
    void* memory = nullptr;
    if (cudaMallocHost(&memory, slotsPerBlock_ * slotBytes_) == cudaSuccess) {
      block.pinned.reset(memory);
    } else {
      cudaGetLastError();  // or the next launch would report it
      block.pageable.reset(new char[slotsPerBlock_ * slotBytes_]);
    }
  }
  char* first = block.pinned ? static_cast<char*>(block.pinned.get()) : block.pageable.get();
  return first + index % slotsPerBlock_ * slotBytes_;
}

}  // namespace clm::gpu
