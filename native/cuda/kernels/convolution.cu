// DeltaNet's causal depthwise convolution and its SiLU, with the unit norm of q and k and the scale of
// q. A warp takes one head over one Span and slides a window of inputs down the rows.
//
// Only a segment's first span reads the saved window, so that span also writes all of the segment's
// saves. A thread has its channels of the old window in registers before it writes any, which is what
// lets a segment save into the slot that it started from.
#include "common.cuh"

namespace clm::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kWindow = kConvTaps - 1;
static_assert(kDeltaSize == 4 * kWarpSize && kSpanRows >= kWindow && kWindow == 3);

__global__ void convolutionKernel(const Frame frame, const DeltaNetWeights weights) {
  const Shape& shape = frame.shape;
  const Span span = frame.plan.spans[blockIdx.x];
  const Segment& segment = span.segment;
  const int channels = shape.convChannels, channel = 4 * (blockIdx.y * kThreads + threadIdx.x);
  if (segment.rows == 0 || channel >= channels) return;

  Floats<4> saved[kWindow] = {};
  if (span.offset == 0 && segment.state >= 0) {
#pragma unroll
    for (int i = 0; i < kWindow; i++) {
      saved[i] = load<4>(frame.window(segment.state, weights.index) + i * channels + channel);
    }
  }
  // The input `offset` rows into the segment, which may be up to kWindow rows before its start.
  const auto input = [&](int offset) {
    Floats<4> x = saved[0];
    if (offset == -2) x = saved[1];
    if (offset == -1) x = saved[2];
    if (offset >= 0) {
      x = load<4>(frame.memory.projected + size_t(segment.firstRow + offset) * shape.deltaNetWidth + channel);
    }
    return x;
  };

  Floats<4> taps[kConvTaps], window[kConvTaps];
#pragma unroll
  for (int tap = 0; tap < kConvTaps; tap++) {
    taps[tap] = load<4>(weights.conv + tap * channels + channel);
    window[tap] = input(span.offset - kWindow + tap);
  }

  const int head = channel / kDeltaSize;
  const int end = min(span.offset + kSpanRows, segment.rows);
  for (int offset = span.offset; offset < end; offset++) {
    // Asked for early, so that it arrives during this row's arithmetic.
    const Floats<4> next = input(min(offset + 1, end - 1));
    Floats<4> x = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
      for (int tap = 0; tap < kConvTaps; tap++) x[i] += taps[tap][i] * window[tap][i];
      x[i] = silu(x[i]);
    }
    if (head < 2 * shape.keyHeads) {
      float scale = rsqrtf(reduceLanes<kWarpSize>(dot(x, x), Sum()) + 1e-6f);
      if (head < shape.keyHeads) scale *= rsqrtf(float(kDeltaSize));
#pragma unroll
      for (int i = 0; i < 4; i++) x[i] *= scale;
    }
    store(frame.memory.prepared + size_t(segment.firstRow + offset) * channels + channel, x);
#pragma unroll
    for (int tap = 0; tap < kWindow; tap++) window[tap] = window[tap + 1];
    window[kWindow] = next;
  }

  if (span.offset > 0) return;
  for (int i = 0; i < segment.saves; i++) {
    const Save save = frame.plan.saves[segment.firstSave + i];
    const int oldest = save.row - segment.firstRow + 1 - kWindow;
#pragma unroll
    for (int j = 0; j < kWindow; j++) {
      store(frame.window(save.slot, weights.index) + j * channels + channel, input(oldest + j));
    }
  }
}

}  // namespace

void convolve(cudaStream_t stream, const Frame& frame, const DeltaNetWeights& weights) {
  const dim3 grid(frame.plan.spans.count, divideUp(frame.shape.convChannels, 4 * kThreads));
  launch(convolutionKernel, stream, grid, kThreads, frame, weights);
}

}  // namespace clm::gpu
