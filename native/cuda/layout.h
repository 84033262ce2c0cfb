// From a model's geometry to the back end's shape and memory.
#pragma once

#include <functional>
#include <vector>

#include "frame.h"

namespace clm::gpu {

// Throws UNSUPPORTED_MODEL for geometry that the kernels do not take.
Shape shapeOf(const Config& config, const Capacity& capacity);

enum class BufferKind {
  kCache,    // pages and states
  kScratch,  // written in each step before it is read
  kZeroed,   // must start as zeros
};

// Calls `allocate` for each buffer of Memory, and gives what it returned.
Memory layOutMemory(const Config& config, const Capacity& capacity,
                    const std::function<void*(size_t bytes, BufferKind)>& allocate);

// The contents of Memory::turns.
std::vector<u64> turnsPerPosition(const Config& config);

}  // namespace clm::gpu
