#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "../model/error.h"

namespace clm {

// Zeroed memory that the system commits as it is touched, on huge pages where it has them.
class Buffer {
 public:
  explicit Buffer(size_t bytes) : mapped_(bytes + kHugePage) {
    base_ = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base_ == MAP_FAILED) {
      throw Error("OUT_OF_MEMORY", "The host refused " + std::to_string(bytes >> 20) +
                                       " MiB of memory. Lower cacheBytes or use a smaller model.");
    }
#ifdef MADV_HUGEPAGE
    if (bytes >= kHugePage) madvise(base_, mapped_, MADV_HUGEPAGE);
#endif
  }
  ~Buffer() { munmap(base_, mapped_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(base_) + kHugePage - 1) & ~(kHugePage - 1));
  }

 private:
  static constexpr size_t kHugePage = size_t{2} << 20;
  size_t mapped_;
  void* base_;
};

}  // namespace clm
