// Stacks to switch between. Every warp-wide operation takes 32 switches, so their cost decides the shim's.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && defined(__ELF__)
#define SHIM_OWN_SWITCH 1
#else
#include <setjmp.h>
#endif

namespace shim {

struct Context {
#ifdef SHIM_OWN_SWITCH
  void* stackPointer;
#else
  jmp_buf registers;
#endif
};

// The first switch to `context` calls `entry` on this stack. It must never return.
void createContext(Context* context, char* stack, size_t bytes, void (*entry)());

// Goes on where `to` left off, and returns when something switches to `from`.
extern "C" void shimSwitch(Context* from, Context* to);

}  // namespace shim
