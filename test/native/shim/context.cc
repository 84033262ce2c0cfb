// The fortified longjmp refuses to change stacks, and macOS hides ucontext by default.
#undef _FORTIFY_SOURCE
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif

#include "context.h"

#ifdef SHIM_OWN_SWITCH

#include <cstdint>

// Saves the six registers that a call must preserve. Unlike longjmp it leaves by `ret`, so when one lane
// switches to another at the same place, the processor predicts that return and all after it.
asm(R"(
  .pushsection .text
  .globl shimSwitch
  .hidden shimSwitch
  .type shimSwitch, @function
shimSwitch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size shimSwitch, . - shimSwitch
  .popsection
)");

void shim::createContext(Context* context, char* stack, size_t bytes, void (*entry)()) {
  // Downwards from an aligned top: where `entry` would return to, `entry`, and the six registers.
  void** top = reinterpret_cast<void**>(reinterpret_cast<uintptr_t>(stack + bytes) / 16 * 16);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(entry);
  context->stackPointer = top - 8;
}

#else

#include <ucontext.h>

namespace shim {
namespace {

Context creator, *created;
void (*createdEntry)();

void pauseThenEnter() {
  void (*volatile entry)() = createdEntry;
  shimSwitch(created, &creator);
  entry();
}

}  // namespace

// _longjmp switches without the system call that swapcontext makes for the signal mask.
__attribute__((noinline)) void shimSwitch(Context* from, Context* to) {
  if (!_setjmp(from->registers)) _longjmp(to->registers, 1);
}

void createContext(Context* context, char* stack, size_t bytes, void (*entry)()) {
  created = context;
  createdEntry = entry;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = bytes;
  start.uc_link = nullptr;
  makecontext(&start, pauseThenEnter, 0);
  if (!_setjmp(creator.registers)) setcontext(&start);
}

}  // namespace shim

#endif
