// Mixtures of experts. Rounding may decide between two close experts, so a case either gives both back ends'
// routers the very same input, or has every expert chosen.
#include <cmath>

#include "bench/repeated_rows.h"
#include "twins.h"

namespace clm::test {
namespace {

Config mixtureOf(int hiddenSize, const Experts& experts, Format routed = Format::kBf16,
                 Format shared = Format::kBf16) {
  Config config = denseConfig({64, 1, 1, 64});
  config.layers.resize(1);
  config.hiddenSize = hiddenSize;
  config.tiedEmbeddings = false;
  config.experts = experts;
  config.formats = {{"layers.0.mlp.expertsGateUp", {{experts.count * 2 * experts.size, routed}}},
                    {"layers.0.mlp.expertsDown", {{experts.count * hiddenSize, routed}}},
                    {"layers.0.mlp.sharedGateUp", {{2 * experts.sharedSize, shared}}},
                    {"layers.0.mlp.sharedDown", {{hiddenSize, shared}}}};
  for (auto slot = config.formats.begin(); slot != config.formats.end();)
    slot = slot->second[0].format == Format::kBf16 ? config.formats.erase(slot) : std::next(slot);
  return config;
}

void expertsOnly(Side& side) {
  side.backend.embed(side.weights().embedding);
  runMlp(side.backend, side.weights().layers[0]);
}

void checkMixture(const Config& config, const std::vector<int>& steps, const Operations& prepare = nullptr) {
  Twins twins(config, expertsOnly, inBf16(config));
  twins.forBoth([&](Side& side) {
    repeatListedRows(side.backend, side.weights(), config);
    makeRoutingExact(side.backend, side.weights());
    if (prepare) prepare(side);
  });
  for (int rows : steps) {
    Sequence sequence;
    twins.extend(sequence, rows);
    twins.run({{Activation::kResidual, config.hiddenSize, 16, 0.025f}});
  }
}

const Case many("experts: 8 of 256 and a shared one, for one row, a decode batch and a prefill", [] {
  checkMixture(mixtureOf(64, {256, 8, 32, 32, true, {}}), {1, 1, 1, 3, 16, 17, 128, 200});
});

const Case uneven("experts: widths that fill no block, no shared expert, and weights that are not normalised",
                  [] {
                    checkMixture(mixtureOf(208, {5, 2, 80, 0, false, {}}), {1, 8, 9, 15, 16, 170});
                    checkMixture(mixtureOf(48, {37, 3, 16, 336, false, {}}), {2, 70, 75});
                  });

const Case limits("experts: one of one, and 32 of 1,024", [] {
  checkMixture(mixtureOf(32, {1, 1, 16, 0, true, {}}), {1, 9, 65});
  checkMixture(mixtureOf(32, {kMostExperts, kMostChosen, 16, 16, true, {}}), {1, 18});
});

const Case ties("experts: of equal scores the first win, so that a few experts take every row", [] {
  checkMixture(mixtureOf(64, {40, 2, 32, 0, true, {}}), {1, 100, 130}, [](Side& side) {
    const Matrix& router = side.weights().layers[0].experts->router;
    side.writeRows(router, 0, router.rows, std::vector<bf16>(size_t(router.rows) * router.cols).data());
  });
});

const Case expertFormats("experts: each format, beside a shared expert in another", [] {
  for (int format = 1; format <= int(Format::kQ4Offset64); format++) {
    const int rest = takesColumns(Format(format), 32) ? 32 : 64;
    checkMixture(mixtureOf(256 + rest, {3, 2, rest, 64, true, {}}, Format(format), Format(format - 1)),
                 {2, 20});
  }
});

const Case expertModel("experts: a hybrid with a plain MLP among them, through graphs", [] {
  Config config = hybridConfig(1, 2);
  config.experts = {3, 3, 32, 48, true, {2}};
  Twins twins(config);
  std::vector<Sequence> sequences(12);
  twins.extend(sequences[0], 70);
  for (int count : {2, 1, 1, 1, 11, 10, 12}) {
    for (int lane = count - 1; lane >= 0; lane--) {
      twins.extend(sequences[count == 2 ? lane + 1 : lane], 1);
      twins.sample(lane).topLogprobs = kMaxTopLogprobs;
    }
    compareDraws(twins.run({{Activation::kResidual, config.hiddenSize, config.hiddenSize, 0.04f}}), 0.1f);
  }
});

}  // namespace
}  // namespace clm::test
