// Segments that decode with drafts: their attention, and the DeltaNet state that the draw leaves.
#include <algorithm>

#include "cuda/layout.h"
#include "draft_twins.h"

namespace clm::test {
namespace {

// As in delta_net_cases.cc: the gated norm is linear, and states fade slowly enough for a wrong row to show.
struct DeltaDrafts : DraftTwins {
  DeltaDrafts(int keyHeads, int ratio)
      : DraftTwins(configOf(keyHeads, ratio), mixersOnly(LayerKind::kDeltaNet)) {
    forBoth([&](Side& side) {
      for (const Layer& layer : side.weights().layers) {
        if (layer.kind == LayerKind::kDeltaNet)
          side.backend.writeVector(layer.deltaNet.decayRate, std::vector<float>(config.valueHeads, -0.02f));
      }
    });
  }

  static Config configOf(int keyHeads, int ratio) {
    Config config = hybridConfig(keyHeads, ratio);
    config.normEpsilon = 1;
    return config;
  }

  // The oracle's draw spoils its activations, so only a step without drafts can be compared.
  void check() { run({{Activation::kMixed, config.valueHeads * config.valueSize, config.valueSize, 0.03f}}); }
};

const Case eachCount("drafts: each number accepted leaves its state and window", [] {
  DeltaDrafts twins(2, 3);
  Sequence sequence;
  // The first starts from the empty state, and the longest take two batches of rows.
  for (auto [drafts, accepted] : {std::pair(2, 1),
                                  {7, 0},
                                  {7, 1},
                                  {7, 2},
                                  {7, 3},
                                  {7, 4},
                                  {7, 5},
                                  {7, 6},
                                  {7, 7},
                                  {1, 0},
                                  {1, 1},
                                  {15, 8},
                                  {15, 15}}) {
    twins.draft(sequence, drafts, accepted);
    twins.run();
    twins.extend(sequence, 1);
    twins.check();
  }
});

const Case batches("drafts: beside plain replies and prefill, saved elsewhere or not at all", [] {
  DeltaDrafts twins(1, 2);
  Sequence a, b, c, d, e;
  for (Sequence* sequence : {&a, &b, &c, &d}) twins.extend(*sequence, 5);
  twins.run();

  twins.extend(b, 1);
  twins.sample(0);
  twins.draft(a, 4, 2);
  twins.extend(e, 35);
  twins.sample(1);
  const Sequence before = c;
  twins.draft(c, 5, 3);
  c.state = twins.newState();
  twins.step.saves.back().state = twins.listed(c.state);
  Sequence unsaved = d;
  twins.draft(unsaved, 2, 2);
  twins.step.saves.pop_back();
  twins.step.segments.back().saves = 0;
  twins.run();

  Sequence old = before;
  for (Sequence* sequence : {&a, &b, &c, &d, &e, &old}) twins.extend(*sequence, 1);
  twins.check();
});

const Case refusedNaN("drafts: NaN in a refused draft never reaches the state", [] {
  DeltaDrafts twins(1, 2);
  twins.poisonReservedToken();
  Sequence sequence;
  twins.draft(sequence, 5, 2);
  std::fill(twins.step.tokens.begin() + 3, twins.step.tokens.end(), kReservedToken);
  twins.run();
  twins.extend(sequence, 1);
  twins.check();
});

const Case sameBits("drafts: accepted rows leave the very state that single rows do", [] {
  DeltaDrafts twins(1, 2);
  Sequence drafted, single;
  twins.draft(drafted, 7, 5);
  const std::vector<int32_t> tokens = twins.step.tokens;
  twins.run();
  // Every step has eight rows, so that the products round alike.
  std::vector<Sequence> others(7);
  for (int i = 0; i <= 5; i++) {
    twins.extend(single, 1);
    twins.step.tokens[0] = tokens[i];
    for (Sequence& other : others) twins.extend(other, 1);
    twins.run();
  }
  for (Sequence* sequence : {&drafted, &single}) twins.extend(*sequence, 1);
  twins.step.tokens = {9, 9};
  twins.check();
  twins.forBoth([&](Side& side) {
    const int width = twins.config.valueHeads * twins.config.valueSize;
    const std::vector<float> mixed = side.backend.read(Activation::kMixed, width);
    expect(std::equal(mixed.begin(), mixed.begin() + width, mixed.begin() + width), "the states differ");
  });
});

// Tiles of up to 16 queries, of up to 64 and of more; drafts that end at, start at and cross a page's edge.
void attendWithDrafts(Heads heads, bool gated) {
  Config config = denseConfig(heads);
  config.layers.resize(1);
  config.qkNorm = config.outputGate = gated;
  DraftTwins twins(config, mixersOnly(LayerKind::kAttention));
  const auto check = [&] {
    twins.run({{Activation::kMixed, config.queryHeads * config.headSize, config.headSize, 0.02f}});
  };
  Sequence a, b, c, d;
  twins.extend(a, 56);
  twins.draft(b, 15, 1);
  check();
  twins.draft(a, 7, 4);
  check();
  twins.draft(b, 1, 0);
  twins.draft(a, 7, 2);
  twins.extend(c, 1);
  check();
  twins.draft(a, 2, 0);
  twins.extend(d, 3);
  twins.draft(c, 10, 10);
  check();
  // Long enough to be split.
  Sequence split = {std::vector<int32_t>(9, a.pages[0]), 9 * kPageTokens};
  for (int drafts : {7, 1}) {
    twins.draft(split, drafts, 0);
    check();
  }
}

const Case draftGroup6("drafts: attention at head size 256, groups of 6",
                       [] { attendWithDrafts({256, 1, 6, 64}, true); });
const Case group2("drafts: attention at head size 128, groups of 2",
                  [] { attendWithDrafts({128, 2, 2, 128}, false); });
const Case group19("drafts: attention at head size 64, groups of 19",
                   [] { attendWithDrafts({64, 1, 19, 64}, false); });

const Case wholeModel(
    "drafts: a whole model, with two steps in flight and a state that returns from the host", [] {
      DraftTwins twins(hybridConfig(1, 2));
      const Probe residual = {Activation::kResidual, twins.config.hiddenSize, twins.config.hiddenSize, 0.04f};
      Sequence a, b;
      twins.extend(a, 60);
      twins.run();
      for (int accepted : {3, 0, 5}) {
        twins.draft(a, 5, accepted);
        twins.start();
        // The state that the step in flight has yet to write leaves for the host, and comes back elsewhere.
        const std::vector<int32_t> moved = twins.newState();
        for (int part = 0; part < int(moved.size()); part++) {
          twins.step.transfers.push_back({1, a.state[part], 0, part});
          twins.step.transfers.push_back({0, moved[part], 0, part});
        }
        a.state = moved;
        twins.draft(a, 3, 2);
        twins.extend(b, 2);
        twins.start();
        twins.finish();
        twins.finish();
        twins.draft(a, 6, 1);
        twins.run({residual});
      }
    });

// Every expert is chosen, so that rounding decides nothing.
const Case experts("drafts: a hybrid of experts, for one reply and for a batch", [] {
  Config config = hybridConfig(1, 2);
  config.experts = {3, 3, 32, 48, true, {}};
  DraftTwins twins(config);
  std::vector<Sequence> sequences(3);
  for (int replies : {1, 1, 1, 3, 3, 3}) {
    for (int i = 0; i < replies; i++) twins.draft(sequences[i], 4 - i, twins.randomBelow(5 - i));
    twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}});
  }
});

const Case room(
    "drafts: on the 27B their inputs fit in the activations, and a step that needs those is refused", [] {
      Config config = hybridConfig(16, 3, {256, 4, 6, 64});
      config.mlpSize = 17408;
      config.layers.assign(48, LayerKind::kDeltaNet);
      config.layers.resize(64, LayerKind::kAttention);
      Capacity capacity = capacityFor(config);
      capacity.rows = 8192;
      capacity.lanes = 256;
      size_t largest = 0;
      gpu::layOutMemory(config, capacity, [&](size_t bytes, gpu::BufferKind kind) {
        if (kind != gpu::BufferKind::kCache) largest = std::max(largest, bytes);
        return nullptr;
      });
      expect(largest == sizeof(bf16) * capacity.rows * 2 * config.mlpSize, "drafts take memory of their own");

      Scenario scenario(config, capacity);
      Sequence reply, prompt;
      scenario.extend(reply, 2);
      scenario.step.segments[0].decodes = true;
      scenario.extend(prompt, gpu::kMostRowsWithDrafts - 1);
      const gpu::Chip chip = {true, 132, true, true, 8, 256, 2, 8};
      expectError("INVALID_PLAN", [&] { gpu::PackedPass(scenario.step, config, capacity, chip); });
    });

}  // namespace
}  // namespace clm::test
