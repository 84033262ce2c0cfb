// Included first by each isa_*.cc. Whatever the kernels share with other files is declared here, before
// the instruction set changes, so the linker cannot pick a copy that the processor does not run.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "workspace.h"

#define CLM_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define CLM_BEGIN_TARGET(features) \
  CLM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define CLM_END_TARGET CLM_PRAGMA(clang attribute pop)
#else
#define CLM_BEGIN_TARGET(features) CLM_PRAGMA(GCC push_options) CLM_PRAGMA(GCC target(features))
#define CLM_END_TARGET CLM_PRAGMA(GCC pop_options)
#endif

#define CLM_INLINE inline __attribute__((always_inline))
#define CLM_UNROLL CLM_PRAGMA(GCC unroll 16)
