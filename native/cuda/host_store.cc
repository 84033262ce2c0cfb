#include "host_store.h"

#include <sys/mman.h>

#include <algorithm>

#include "../model/error.h"

namespace clm::gpu {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 20;
constexpr size_t kAheadBytes = size_t{8} << 30;
constexpr size_t kSmallestPageBytes = 4096;

}  // namespace

HostStore::HostStore(size_t slotBytes, int slots)
    : slotBytes_(std::max<size_t>(slotBytes, 1)),
      slotsPerBlock_(int(std::clamp<size_t>(kBlockBytes / slotBytes_, 1, std::max(slots, 1)))),
      mostBlocks_((slots + slotsPerBlock_ - 1) / slotsPerBlock_) {
  check(cudaGetDevice(&device_), "name the GPU");
  blocks_.reserve(mostBlocks_);
}

HostStore::~HostStore() {
  {
    std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (pinner_.joinable()) pinner_.join();
}

char* HostStore::slot(int index) {
  const size_t block = index / slotsPerBlock_;
  want(block);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return blocks_.size() > block; });
  if (!blocks_[block])
    throw Error("OUT_OF_MEMORY", "The host has no room for the cache. Lower hostCacheBytes.");
  return blocks_[block].get() + index % slotsPerBlock_ * slotBytes_;
}

void HostStore::want(size_t block) {
  const size_t end = std::min(mostBlocks_, block + 1 + kAheadBytes / (slotsPerBlock_ * slotBytes_));
  std::lock_guard lock(mutex_);
  if (end <= wanted_) return;
  wanted_ = end;
  if (!pinner_.joinable()) pinner_ = std::thread([this] { pinBlocks(); });
  changed_.notify_all();
}

void HostStore::pinBlocks() {
  const size_t bytes = slotsPerBlock_ * slotBytes_;
  cudaSetDevice(device_);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || blocks_.size() < wanted_; });
    if (closing_) return;
    lock.unlock();
    Block block(nullptr, {bytes, false});
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) {
      block.reset(static_cast<char*>(memory));
#ifdef __linux__
      madvise(memory, bytes, MADV_HUGEPAGE);
      // A fork copies pinned pages at once, and the process may fork to run a command.
      madvise(memory, bytes, MADV_DONTFORK);
#endif
      // The driver holds up other threads while it pins, so the pages are faulted in first.
      for (size_t offset = 0; offset < bytes; offset += kSmallestPageBytes) block.get()[offset] = 0;
      // If the host would pin no more, copies are slower, but just as right.
      block.get_deleter().pinned = cudaHostRegister(memory, bytes, 0) == cudaSuccess;
    }
    lock.lock();
    blocks_.push_back(std::move(block));
    changed_.notify_all();
  }
}

void HostStore::Release::operator()(char* memory) const {
  if (pinned) cudaHostUnregister(memory);
  munmap(memory, bytes);
}

}  // namespace clm::gpu
