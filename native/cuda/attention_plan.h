// Divides a step's attention into tasks that keep the card busy.
#pragma once

#include "plan.h"

namespace clm::gpu {

// For the segments of one row, and for the others.
AttentionLists planDecode(const Step& step, const Config& config);
AttentionLists planPrefill(const Step& step, const Config& config, const Chip& chip);

// The most tasks that splitting adds to a decode.
int maxDecodeParts(const Config& config);

}  // namespace clm::gpu
