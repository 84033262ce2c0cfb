// The kernels for one instruction set, described by CLM_LANES (floats in a vector), CLM_REGISTERS,
// CLM_BF16_DOT, CLM_BYTE_DOT and, on Arm, CLM_NEON. A row's result never depends on the rest of its batch or
// on the number of threads.
#pragma once

#include "attention.h"
#include "delta_net.h"
#include "experts.h"
#include "move.h"
#include "peak.h"
#include "projection.h"
#include "reduce.h"

namespace clm {
namespace {

float mixedAt(const Workspace& work, size_t index) { return valueOf(work.mixed.as<Operand>()[index]); }

constexpr Kernels kernelsNamed(const char* name) {
  return {name,         moveTokens, project,    attention,    cacheKeys,    deltaNet,
          gatedMlp,     addOutput,  mixExperts, logits,       stageOutputs, stageEmbeddings,
          exponentials, argMax,     readAll,    multiplyOnly, mixedAt};
}

}  // namespace
}  // namespace clm
