// The compiler's target stays as it is: the one further instruction is written out, in kernels/integers.h.
#if defined(__aarch64__)
#include "isa.h"

#define CLM_LANES 4
#define CLM_REGISTERS 32
#define CLM_BF16_DOT 0
#define CLM_BYTE_DOT 1
#define CLM_NEON
#include "kernels/all.h"

const clm::Kernels clm::kNeonDotKernels = clm::kernelsNamed("neon-dot");
#endif
