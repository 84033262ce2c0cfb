#include "cpu_backend.h"

#include <cstdlib>
#include <deque>
#include <utility>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "drafted_states.h"
#include "sampler.h"
#include "workspace.h"

namespace clm {
namespace {

const Kernels& chooseKernels() {
  std::vector<const Kernels*> usable{&kPortableKernels};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) usable.push_back(&kAvx2Kernels);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    usable.push_back(&kAvx512Kernels);
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni"))
      usable.push_back(&kAvx512Bf16Kernels);
  }
#elif defined(__aarch64__)
  usable.push_back(&kNeonKernels);
#if defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable.push_back(&kNeonDotKernels);
#elif defined(__ARM_FEATURE_DOTPROD)
  usable.push_back(&kNeonDotKernels);
#endif
#endif
  const char* wanted = getenv("CLM_CPU_ISA");
  if (!wanted || !*wanted) return *usable.back();
  std::string names;
  for (const Kernels* kernels : usable) {
    if (strcmp(kernels->name, wanted) == 0) return *kernels;
    names += std::string(names.empty() ? "" : ", ") + kernels->name;
  }
  throw Error("DEVICE_UNAVAILABLE",
              std::string("CLM_CPU_ISA is \"") + wanted + "\". Unset it, or choose from: " + names + ".");
}

// Does all its work inside `start` and `draw`.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const Config& config, const Capacity& capacity, int threads)
      : kernels_(chooseKernels()),
        work_(config, capacity, threads),
        sampler_(work_, kernels_),
        drafted_(work_, kernels_) {}

  Matrix createMatrix(int rows, int cols, Format format) override {
    return {allocate(matrixBytes(rows, cols, format)), rows, cols, format};
  }

  void writeRows(const Matrix& matrix, int firstRow, const Rows& source) override {
    if (matrix.format != Format::kBf16) {
      return work_.forEachRow(source.count, [&](int row) { packRow(matrix, firstRow + row, source, row); });
    }
    const bf16* values = source.values.data();
    fillRows(matrix, firstRow, source.count,
             [&](size_t row, int col) { return values[row * matrix.cols + col]; });
  }

  void randomize(const Matrix& matrix, uint64_t seed, float bound) override {
    fillRows(matrix, 0, matrix.rows,
             [&](size_t row, int col) { return randomWeight(seed, row * matrix.cols + col, bound); });
  }

  Vector createVector(int size) override { return static_cast<float*>(allocate(size * sizeof(float))); }

  void writeVector(Vector vector, const std::vector<float>& source) override {
    std::copy(source.begin(), source.end(), vector);
  }

  void start(const Pass& given, const std::function<void()>& forward) override {
    const Pass& pass = drafted_.withhold(given);
    work_.pass = &pass;
    work_.rows.clear();
    for (const Segment& segment : pass.segments) {
      for (int i = 0; i < segment.rows; ++i) {
        const int token = pass.tokens[segment.firstRow + i];
        work_.rows.push_back(
            {&segment, token < 0 ? sampler_.lastToken(-1 - token) : token, segment.position + i});
      }
    }
    for (const Transfer& each : pass.transfers) transfer(each);
    if (!pass.moves.empty()) kernels_.move(work_);
    if (!work_.rows.empty()) forward();
  }

  PendingStep draw(const Samples& samples, Vector norm, const Matrix& head) override {
    if (samples.samples.empty()) return [] { return std::vector<Draw>(); };
    kernels_.logits(work_, samples.samples, norm, head);
    std::vector<Draw> draws = sampler_.drawAll(samples, head.rows);
    drafted_.save(samples.samples, draws);
    return [draws = std::move(draws)] { return draws; };
  }

  void embed(const Matrix& table) override {
    const Config& config = work_.config;
    work_.forEachRow(int(work_.rows.size()), [&](int row) {
      const RowInfo& info = work_.rows[row];
      const bf16* weights = static_cast<const bf16*>(table.data);
      float* out = work_.residual.as<float>() + row * rowStride(table.cols);
      if (table.format != Format::kBf16) unpackRow(table, info.token, out);
      for (int col = 0; table.format == Format::kBf16 && col < table.cols; ++col)
        out[col] = toFloat(weights[weightIndex(table, info.token, col)]);
      fillRotation(config, info.position, config.ropeAmplitude,
                   work_.rotations.as<float>() + row * config.rotarySize());
    });
  }

  void join(const Matrix& table, Vector lastNorm, const JoinWeights& weights) override {
    kernels_.stageOutputs(work_, lastNorm, weights.outputNorm);
    embed(table);
    kernels_.stageEmbeddings(work_, weights.embeddingNorm);
    addOutput(weights.matrix);
  }

  void project(Vector norm, const Bands& weights, Vector bias) override {
    kernels_.project(work_, norm, weights, bias);
  }
  void attention(const AttentionWeights& weights) override { kernels_.attention(work_, weights); }
  void cacheKeys(const AttentionWeights& weights) override { kernels_.cacheKeys(work_, weights); }
  void deltaNet(const DeltaNetWeights& weights) override {
    drafted_.keep(weights);
    kernels_.deltaNet(work_, weights);
  }
  void gatedMlp(Vector norm, const Matrix& weights) override { kernels_.gatedMlp(work_, norm, weights); }
  void addOutput(const Matrix& weights) override { kernels_.addOutput(work_, weights); }
  void mixExperts(Vector norm, const ExpertWeights& weights) override {
    kernels_.mixExperts(work_, norm, weights);
  }

  std::vector<float> read(Activation activation, int width) override {
    const Buffer& floats = activation == Activation::kResidual ? work_.residual : work_.projected;
    std::vector<float> values(work_.rows.size() * width);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t at = i / width * rowStride(width) + i % width;
      values[i] = activation == Activation::kMixed ? kernels_.mixedAt(work_, at) : floats.as<float>()[at];
    }
    return values;
  }

 private:
  void transfer(const Transfer& transfer) {
    constexpr size_t kPiece = size_t{256} << 10;
    const size_t bytes = work_.layout.blockBytes;
    char* from = work_.hostBlocks.as<char>() + transfer.hostSlot * bytes;
    char* to = work_.blocks.as<char>() + transfer.deviceSlot * bytes;
    if (transfer.toHost) std::swap(from, to);
    work_.pool.forEach(int((bytes + kPiece - 1) / kPiece), [&](int piece, int) {
      memcpy(to + piece * kPiece, from + piece * kPiece, std::min(kPiece, bytes - piece * kPiece));
    });
  }

  // Weights lie back to back in large buffers, in the order of the forward pass.
  void* allocate(size_t bytes) {
    constexpr size_t kArenaBytes = size_t{256} << 20;
    bytes = (bytes + 63) / 64 * 64;
    if (bytes > arenaLeft_) {
      arenaLeft_ = std::max(bytes, kArenaBytes);
      arenaNext_ = arenas_.emplace_back(arenaLeft_).as<char>();
    }
    arenaLeft_ -= bytes;
    return std::exchange(arenaNext_, arenaNext_ + bytes);
  }

  // Sets matrix[firstRow + row][col] = element(row, col), a cache line of the packed form at a time.
  template <class Element>
  void fillRows(const Matrix& matrix, int firstRow, int rows, const Element& element) {
    constexpr int kBlock = 16;
    bf16* packed = static_cast<bf16*>(matrix.data);
    work_.pool.forEach(divideUp(rows, kBlock), [&](int block, int) {
      const int end = std::min(rows, (block + 1) * kBlock);
      for (int col = 0; col < matrix.cols; col += 2) {
        for (int row = block * kBlock; row < end; ++row) {
          bf16* pair = packed + weightIndex(matrix, firstRow + row, col);
          pair[0] = element(row, col);
          pair[1] = element(row, col + 1);
        }
      }
    });
  }

  const Kernels& kernels_;
  Workspace work_;
  Sampler sampler_;
  DraftedStates drafted_;
  std::deque<Buffer> arenas_;
  char* arenaNext_ = nullptr;
  size_t arenaLeft_ = 0;
};

}  // namespace

const char* cpuInstructionSet() { return chooseKernels().name; }

Ceilings cpuCeilings(int threads) {
  constexpr int kPieces = 1024, kRounds = 1 << 21;
  constexpr size_t kPieceFloats = size_t{1} << 18;
  const Kernels& kernels = chooseKernels();
  ThreadPool pool(threads);
  const Buffer memory(kPieces * kPieceFloats * sizeof(float));
  const auto piece = [&](int i) { return memory.as<float>() + i * kPieceFloats; };
  pool.forEach(kPieces, [&](int i, int) { std::fill_n(piece(i), kPieceFloats, 1.0f); });
  const auto read = [&] {
    pool.forEach(kPieces, [&](int i, int) { kernels.readAll(piece(i), kPieceFloats); });
  };
  const auto multiply = [&] { pool.forEach(threads, [&](int, int) { kernels.multiplyOnly(kRounds); }); };
  return {bestRate(kPieces * kPieceFloats * sizeof(float), read),
          bestRate(threads * kernels.multiplyOnly(kRounds), multiply)};
}

size_t cpuWorkspaceBytes(const Config& config, const Capacity& capacity) {
  return Workspace::Sizes(config, capacity).total() + DraftedStates::bytes(config, capacity);
}

std::unique_ptr<Backend> createCpuBackend(const Config& config, const Capacity& capacity, int threads) {
  return std::make_unique<CpuBackend>(config, capacity, threads);
}

}  // namespace clm
