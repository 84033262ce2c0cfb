// The memory that the CPU kernels work in, and its layouts.
#pragma once

#include <algorithm>
#include <vector>

#include "../model/backend.h"
#include "../model/blocks.h"
#include "buffer.h"
#include "coded_layout.h"
#include "routing.h"
#include "thread_pool.h"

namespace clm {

// The right-hand side of every product is bf16 [depth / 2][columns][2], so that one vector holds two
// consecutive steps of the sum for each of its columns:
//   weights  [output / kPanel][input / 2][kPanel outputs][2]
//   keys     [dimension / 2][kPageTokens][2]
//   values   [token / 2][headSize][2]
//   origins  [dimension / 2][originsPerPage][2], though they take part in no product
// Coded weights have a layout of their own, in coded_layout.h.
inline size_t packedIndex(size_t depth, size_t column, size_t columns) {
  return (depth / 2 * columns + column) * 2 + depth % 2;
}

inline size_t weightIndex(const Matrix& matrix, size_t row, size_t col) {
  return row / kPanel * kPanel * matrix.cols + packedIndex(col, row % kPanel, kPanel);
}

inline int divideUp(int value, int divisor) { return (value + divisor - 1) / divisor; }
inline int roundUp(int value, int multiple) { return divideUp(value, multiple) * multiple; }

// The distance between activation rows, in elements. The padding keeps rows on different cache sets.
inline size_t rowStride(int width) { return roundUp(width, kPanel) + 32; }

// out = [cos, sin][rotarySize / 2] at `position`. A float angle would be off by 0.01 at the last ones.
inline void fillRotation(const Config& config, int position, float amplitude, float* out) {
  const size_t half = config.ropeFrequencies.size();
  for (size_t i = 0; i < half; ++i) {
    const double angle = position * config.ropeFrequencies[i];
    out[i] = float(std::cos(angle)) * amplitude;
    out[half + i] = float(std::sin(angle)) * amplitude;
  }
}

// Where a row of the step lies in its sequence.
struct RowInfo {
  const Segment* segment;
  int token, position;
};

struct Workspace {
  static constexpr size_t kVectorBytes = 64;
  static constexpr size_t kScratchBytes = size_t{1} << 20;
  static constexpr size_t kPartialBytes = size_t{16} << 20;

  // Bytes of each buffer that grows with the step.
  struct Sizes {
    Sizes(const Config& c, const Capacity& capacity)
        : residual(floats(capacity.rows, c.hiddenSize)),
          normed(floats(std::max(capacity.rows, capacity.lanes), c.hiddenSize)),
          projected(floats(capacity.rows,
                           std::max({c.attentionWidth(), c.deltaNetWidth(), c.experts.routerWidth()}))),
          mixed(std::max(
              floats(capacity.rows, std::max({c.mlpSize, c.experts.sharedSize, c.queryHeads * c.headSize,
                                              c.valueHeads * c.valueSize, c.joinedWidth()})),
              floats(size_t(capacity.rows) * c.experts.chosen, c.experts.size))),
          quantized(c.formats.empty()
                        ? 0
                        : (std::max(normed, mixed) / sizeof(float) / kCodedColumns) * sizeof(OperandBlock)),
          convolved(floats(capacity.rows, c.convChannels())),
          rotations(floats(capacity.rows, c.rotarySize())),
          logits(floats(capacity.lanes, c.vocabSize)) {}
    static size_t floats(size_t rows, int width) { return rows * rowStride(width) * sizeof(float); }
    size_t total() const {
      return residual + normed + projected + mixed + quantized + convolved + rotations + logits +
             kPartialBytes;
    }
    size_t residual, normed, projected, mixed, quantized, convolved, rotations, logits;
  };

  Workspace(const Config& config, const Capacity& capacity, int threads)
      : config(config), capacity(capacity), pool(threads) {}

  // A head's keys in one page. Its values follow them, and its origins take the place of both.
  bf16* keys(int page, int layer, int head) const {
    return reinterpret_cast<bf16*>(blocks.as<char>() + page * layout.blockBytes) +
           (size_t(layer) * config.kvHeads + head) * 2 * kPageTokens * config.headSize;
  }
  bf16* values(int page, int layer, int head) const {
    return keys(page, layer, head) + kPageTokens * config.headSize;
  }
  // [keySize][valueSize]. `state` is as in a Segment or a Save of the pass under way.
  float* recurrentState(int state, int layer, int head) const {
    return reinterpret_cast<float*>(blocks.as<char>() + layout.head(&pass->tables[state], layer, head));
  }
  // [kConvTaps - 1][convChannels], oldest first
  bf16* convState(int state, int layer) const {
    return reinterpret_cast<bf16*>(blocks.as<char>() + layout.window(&pass->tables[state], layer));
  }
  template <class T>
  T* scratchOf(int thread) const {
    return reinterpret_cast<T*>(scratch.as<char>() + thread * kScratchBytes);
  }

  // Calls body(row) for every row of the step, in blocks that do not share cache lines of a page.
  template <class Body>
  void forEachRow(int count, const Body& body) {
    constexpr int kBlock = 16;
    pool.forEach(divideUp(count, kBlock), [&](int block, int) {
      for (int row = block * kBlock; row < std::min(count, (block + 1) * kBlock); ++row) body(row);
    });
  }

  const Config config;
  const Capacity capacity;
  const Sizes sizes{config, capacity};
  const BlockLayout layout = blockLayoutOf(config);
  ThreadPool pool;

  Buffer blocks{capacity.blocks * layout.blockBytes + kVectorBytes};
  Buffer hostBlocks{capacity.hostBlocks * layout.blockBytes};
  Buffer residual{sizes.residual};    // float [rows][hiddenSize]
  Buffer normed{sizes.normed};        // Operand [rows or samples][hiddenSize]
  Buffer projected{sizes.projected};  // float
  Buffer mixed{sizes.mixed};          // Operand
  Buffer quantized{sizes.quantized};  // OperandBlock: normed or mixed, for a coded matrix
  Buffer convolved{sizes.convolved};  // float [rows][convChannels]
  Buffer rotations{sizes.rotations};  // float [rows][cos, sin][rotarySize / 2]
  Buffer logits{sizes.logits};        // float [samples][vocabSize]
  Buffer partials{kPartialBytes};     // attention over parts of the keys
  Buffer scratch{pool.threads() * kScratchBytes};

  const Pass* pass = nullptr;  // the one under way
  std::vector<RowInfo> rows;
  Routing routing{config.experts, size_t(capacity.rows)};
};

// The arithmetic, built once for each instruction set from the sources in kernels/.
struct Kernels {
  const char* name;
  void (*move)(Workspace&);
  void (*project)(Workspace&, Vector norm, const Bands&, Vector bias);
  void (*attention)(Workspace&, const AttentionWeights&);
  void (*cacheKeys)(Workspace&, const AttentionWeights&);
  void (*deltaNet)(Workspace&, const DeltaNetWeights&);
  void (*gatedMlp)(Workspace&, Vector norm, const Matrix&);
  void (*addOutput)(Workspace&, const Matrix&);
  void (*mixExperts)(Workspace&, Vector norm, const ExpertWeights&);
  void (*logits)(Workspace&, const std::vector<Sample>&, Vector norm, const Matrix&);
  // The halves of Backend::join's operand, into mixed. The second reads the embeddings from the residual, and
  // leaves zeros there.
  void (*stageOutputs)(Workspace&, Vector lastNorm, Vector norm);
  void (*stageEmbeddings)(Workspace&, Vector norm);
  // out = exp((in - offset) * scale), whose sum it returns. Both arrays are padded to a panel.
  float (*exponentials)(const float* in, int count, float offset, float scale, float* out);
  // Where the first of the highest values lies; 0 if none is above -infinity.
  int (*argMax)(const float* in, int count);
  float (*readAll)(const float* in, size_t count);
  double (*multiplyOnly)(int rounds);
  float (*mixedAt)(const Workspace&, size_t index);
};

extern const Kernels kPortableKernels;
#if defined(__x86_64__)
extern const Kernels kAvx2Kernels, kAvx512Kernels, kAvx512Bf16Kernels;
#elif defined(__aarch64__)
extern const Kernels kNeonKernels, kNeonDotKernels;
#endif

}  // namespace clm
