// The operations around the mixers, and whole models.
#include <cmath>

#include "twins.h"

namespace clm::test {
namespace {

const Case weights("weights: written and random rows are the CPU's, bit for bit", [] {
  Config config = denseConfig({64, 1, 1, 64});
  config.hiddenSize = 1040;
  config.vocabSize = 9500;
  Twins twins(config, [](Side& side) { side.backend.embed(side.weights().embedding); });
  // More than the staging buffers hold, from memory that is overwritten at once.
  const int first = 500, rows = 8600;
  twins.forBoth([&](Side& side) {
    std::vector<bf16> source(size_t(rows) * config.hiddenSize);
    for (size_t i = 0; i < source.size(); i++) source[i] = randomWeight(3, i, 1);
    side.writeRows(side.weights().embedding, first, rows, source.data());
    source.assign(source.size(), toBf16(NAN));
  });
  Sequence sequence;
  twins.extend(sequence, 200);
  int row = 0;
  for (int token : {0, first - 1, first, first + rows - 1, first + rows, 9499})
    twins.step.tokens[row++] = token;
  twins.run({{Activation::kResidual, config.hiddenSize, 16, 0}});
});

void checkProducts(int hiddenSize, int mlpSize) {
  Config config = denseConfig({64, 3, 2, 64});
  config.hiddenSize = hiddenSize;
  config.mlpSize = mlpSize;
  config.qkvBias = true;
  Twins twins(config, [&](Side& side) {
    const Layer& layer = side.weights().layers[1];
    side.backend.embed(side.weights().embedding);
    side.backend.project(layer.mixerNorm, layer.input, layer.inputBias);
    side.record({Activation::kProjected, config.attentionWidth(), 16, 0.01f});
    side.backend.gatedMlp(layer.mlpNorm, layer.gateUp);
    side.record({Activation::kMixed, config.mlpSize, 16, 0.02f});
    side.backend.addOutput(layer.down);
    side.record({Activation::kResidual, config.hiddenSize, 16, 0.01f});
  });
  // The decode steps would be recorded as a graph, were it not that the pass reads as it goes.
  Sequence sequence;
  for (int rows : {19, 1, 1, 1, 2, 4, 5, 8, 9}) {
    twins.extend(sequence, rows);
    twins.run();
  }
}

const Case wide("products: norm, projection with bias, gated MLP and residual",
                [] { checkProducts(2192, 176); });

const Case narrow("products: few outputs of many inputs", [] { checkProducts(112, 2256); });

const Case widest("products: more inputs than the norm loads at once", [] { checkProducts(6800, 176); });

// Cards without Hopper's kernels ignore the choice.
void checkGatedProduct(int hiddenSize, int mlpSize, Format format, const std::vector<int>& counts) {
  Config config = denseConfig({64, 1, 1, 64});
  config.hiddenSize = hiddenSize;
  config.mlpSize = mlpSize;
  config.layers.resize(1);
  if (format != Format::kBf16) config.formats["layers.0.mlp.gateUp"] = {{2 * mlpSize, format}};
  BackendOptions device = testDevice();
  for (int rows : {16, 256, 512}) device.settings.products.push_back({{rows, 2 * mlpSize, hiddenSize}, {1}});
  const Operations pass = [](Side& side) {
    side.backend.embed(side.weights().embedding);
    side.backend.gatedMlp(side.weights().layers[0].mlpNorm, side.weights().layers[0].gateUp);
  };
  Twins twins(config, pass, config, device);
  for (int rows : counts) {
    Sequence sequence;
    twins.extend(sequence, rows);
    twins.run({{Activation::kMixed, mlpSize, 16, format == Format::kBf16 ? 0.02f : 0.05f}});
  }
}

const Case gatedProduct("products: the large gated product, with ragged tiles and more of them than blocks",
                        [] {
                          checkGatedProduct(384, 112, Format::kBf16, {9, 193});
                          checkGatedProduct(64, 496, Format::kBf16, {450});
                          checkGatedProduct(128, 96, Format::kQ4, {260});
                        });

const Case transfers("transfers: pages and a state come back from the host, into other slots", [] {
  const Config config = hybridConfig(1, 2);
  Twins twins(config);
  Sequence sequence;
  twins.extend(sequence, 100);
  twins.run();

  const auto copy = [&](bool toHost) {
    for (int i = 0; i < 2; i++) twins.step.transfers.push_back({toHost, sequence.pages[i], 3 - i, -1});
    for (int part = 0; part < int(sequence.state.size()); part++)
      twins.step.transfers.push_back({toHost, sequence.state[part], 4 + part, part});
  };
  // Another text overwrites the slots in the very step that empties them.
  copy(true);
  Sequence other{sequence.pages, 0, {}};
  twins.extend(other, 120);
  twins.step.saves.back().state = twins.listed(sequence.state);
  twins.run();

  for (int i = 0; i < 2; i++) sequence.pages[i] = twins.newPage();
  sequence.state = twins.newState();
  copy(false);
  twins.extend(sequence, 2);
  twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}});
});

// Prefill, mixed steps, and decode steps of changing sizes, two in flight, across the end of a page.
void converse(const Config& config) {
  Twins twins(config);
  const auto check = [&] {
    compareDraws(twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}}), 0.08f);
  };
  std::vector<Sequence> sequences(4);
  const auto extend = [&](int index, int rows) {
    twins.extend(sequences[index], rows);
    twins.sample(index).topLogprobs = kMaxTopLogprobs;
  };
  extend(0, 59);
  twins.extend(sequences[1], 20);
  check();
  extend(0, 1);
  extend(1, 15);
  extend(2, 2);
  check();

  bool first = true;
  for (int count : {3, 4, 3, 1, 4, 1, 1}) {
    for (int index = count - 1; index >= 0; index--) extend(index, 1);
    twins.start();
    if (!first) compareDraws(twins.finish(), 0.08f);
    first = false;
  }
  compareDraws(twins.finish(), 0.08f);
  extend(3, 3);
  extend(0, 1);
  check();
}

const Case llama("model: Llama, with tied embeddings", [] {
  Config config = denseConfig({64, 1, 3, 64});
  config.tiedEmbeddings = true;
  converse(config);
});

const Case qwen2("model: Qwen2.5", [] {
  Config config = denseConfig({64, 1, 7, 64});
  config.qkvBias = true;
  converse(config);
});

const Case qwen3("model: Qwen3", [] {
  Config config = denseConfig({128, 2, 2, 128});
  config.qkNorm = true;
  converse(config);
});

const Case hybrid("model: Qwen3.5", [] { converse(hybridConfig(2, 2, {256, 1, 4, 64})); });

const Case loneRow("model: one row of prefill, and pages in blocks that held a state", [] {
  const Config config = hybridConfig(1, 2);
  Twins twins(config);
  Sequence first;
  twins.extend(first, 9);
  twins.run();
  Sequence second{first.state, 0, {}};
  for (int rows : {1, 70, 1}) {
    twins.extend(second, rows);
    twins.step.segments.back().decodes = false;
    twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}});
  }
});

const Case largeBatch("model: a decode batch padded to the next size", [] {
  const Config config = hybridConfig(1, 1);
  Twins twins(config);
  std::vector<Sequence> sequences(16);
  for (int count : {16, 9, 13}) {
    for (int index = 0; index < count; index++) twins.extend(sequences[(index * 7 + count) % 16], 1);
    twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}});
  }
});

}  // namespace
}  // namespace clm::test
