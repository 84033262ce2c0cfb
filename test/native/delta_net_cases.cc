// The convolution, both forms of the delta rule, checkpoints and the gated norm.
#include <algorithm>

#include "twins.h"

namespace clm::test {
namespace {

// An epsilon far above the rule's output makes the gated norm linear, so it cannot hide a wrong scale.
Config rawOutput(Config config) {
  config.normEpsilon = 1;
  return config;
}

struct DeltaTwins : Twins {
  explicit DeltaTwins(const Config& config, const std::vector<float>& decayRates = {-0.01f, -0.3f, -0.002f})
      : Twins(config, mixersOnly(LayerKind::kDeltaNet)) {
    setForEachHead(&DeltaNetWeights::decayRate, decayRates);
  }

  void setForEachHead(Vector DeltaNetWeights::* vector, const std::vector<float>& cycle) {
    std::vector<float> values;
    for (int head = 0; head < config.valueHeads; head++) values.push_back(cycle[head % cycle.size()]);
    forBoth([&](Side& side) {
      for (const Layer& layer : side.weights().layers) {
        if (layer.kind == LayerKind::kDeltaNet) side.backend.writeVector(layer.deltaNet.*vector, values);
      }
    });
  }

  void check() { run({{Activation::kMixed, config.valueHeads * config.valueSize, config.valueSize, 0.03f}}); }
};

// Segments shorter than the window, ending at and past a chunk, and more chunks than there are stages.
void raggedStates(const Config& config) {
  DeltaTwins twins(config);
  Sequence a, b, c, d;
  twins.extend(a, 195);
  twins.extend(b, 1);
  twins.extend(c, 2);
  twins.extend(d, 32);
  twins.check();

  twins.extend(b, 2);
  twins.extend(a, 1);
  twins.extend(d, 3);
  twins.extend(c, 33);
  twins.check();

  for (int i = 0; i < 3; i++) {
    for (Sequence* sequence : {&b, &c, &d}) twins.extend(*sequence, 1);
    twins.check();
  }
}

const Case ratio1("DeltaNet: one value head for each key head",
                  [] { raggedStates(rawOutput(hybridConfig(3, 1))); });
const Case ratio2("DeltaNet: two value heads for each key head",
                  [] { raggedStates(rawOutput(hybridConfig(2, 2))); });
const Case ratio3("DeltaNet: three value heads for each key head",
                  [] { raggedStates(rawOutput(hybridConfig(2, 3))); });
const Case ratio5("DeltaNet: more value heads for a key head than warps",
                  [] { raggedStates(rawOutput(hybridConfig(1, 5))); });

const Case gatedNorm("DeltaNet: the gated norm", [] {
  DeltaTwins twins(hybridConfig(1, 2));
  Sequence sequence;
  twins.extend(sequence, 40);
  twins.run();
  twins.extend(sequence, 9);
  twins.check();
});

const Case checkpoints("DeltaNet: checkpoints at any row, and restarts from them", [] {
  DeltaTwins twins(rawOutput(hybridConfig(1, 2)));
  Sequence sequence;
  twins.extend(sequence, 5);
  twins.run();
  std::vector<Sequence> branches = twins.extend(sequence, 90, {1, 2, 3, 17, 17, 49, 50, 89, 90});
  twins.check();
  // Saves whose window is partly the one that the segment starts from, and overwrites.
  for (int rows : {2, 1}) {
    branches.push_back(twins.extend(sequence, rows, {rows})[0]);
    twins.check();
  }

  branches.push_back(sequence);
  for (int rows : {1, 3}) {
    for (Sequence branch : branches) {
      twins.extend(branch, rows);
      // Left unsaved, so that the checkpoint serves again.
      twins.step.saves.clear();
      twins.step.segments.back().saves = 0;
    }
    twins.check();
  }
});

const Case extremeGates("DeltaNet: no decay, total decay and a softplus that would overflow", [] {
  DeltaTwins twins(rawOutput(hybridConfig(1, 4)), {0, -60, -0.001f, -1});
  twins.setForEachHead(&DeltaNetWeights::decayBias, {0, 3, 200, -200});
  Sequence sequence;
  for (int rows : {70, 1, 5}) {
    twins.extend(sequence, rows);
    twins.check();
  }
});

const Case repeatedToken("DeltaNet: one token repeated, which makes a chunk's keys all equal", [] {
  DeltaTwins twins(rawOutput(hybridConfig(1, 3)));
  Sequence sequence;
  twins.extend(sequence, 100);
  std::fill(twins.step.tokens.begin() + 10, twins.step.tokens.end() - 10, 5);
  twins.check();
});

const Case staleRows("DeltaNet: NaN in a neighbouring segment or an old state never reaches a result", [] {
  DeltaTwins twins(rawOutput(hybridConfig(1, 2)));
  twins.poisonReservedToken();
  Sequence before, clean, after;
  twins.extend(before, 5);
  twins.extend(clean, 7);
  twins.extend(after, 40);
  std::fill(twins.step.tokens.begin(), twins.step.tokens.begin() + 5, kReservedToken);
  std::fill(twins.step.tokens.begin() + 12, twins.step.tokens.end(), kReservedToken);
  twins.run();

  // The poisoned slots are taken over by sequences that start from the empty state.
  twins.extend(clean, 2);
  for (auto [sequence, rows] : {std::pair(&before, 1), std::pair(&after, 2)}) {
    twins.extend(*sequence, rows);
    twins.step.segments.back().state = -1;
  }
  twins.check();
  for (Sequence* sequence : {&before, &clean, &after}) twins.extend(*sequence, 1);
  twins.check();
});

}  // namespace
}  // namespace clm::test
