// Sampling. Both back ends are given exactly the same logits, so they must draw the same tokens.
#include <cmath>
#include <set>

#include "twins.h"

namespace clm::test {
namespace {

constexpr int kProfiles = 16;

Config samplingConfig(int vocabSize) {
  Config config = denseConfig({64, 1, 1, 64});
  config.layers.resize(1);
  config.hiddenSize = kProfiles;
  config.vocabSize = vocabSize;
  config.normEpsilon = 0;
  return config;
}

void sampleOnly(Side& side) { side.backend.embed(side.weights().embedding); }

// Token t embeds as unit vector t % kProfiles, which the norm leaves as it is, so its logits are that
// column of the head: logit(profile, token), rounded to bf16.
struct SamplingTwins : Twins {
  SamplingTwins(int vocabSize, const std::function<float(int, int)>& logit)
      : Twins(samplingConfig(vocabSize), sampleOnly) {
    std::vector<bf16> embedding(size_t(vocabSize) * kProfiles), head(embedding.size());
    for (size_t i = 0; i < head.size(); i++) {
      const int token = int(i / kProfiles), profile = int(i % kProfiles);
      embedding[i] = toBf16(token % kProfiles == profile);
      head[i] = toBf16(logit(profile, token));
    }
    forBoth([&](Side& side) {
      side.writeRows(side.weights().embedding, 0, vocabSize, embedding.data());
      side.writeRows(side.weights().head, 0, vocabSize, head.data());
      side.backend.writeVector(side.weights().finalNorm, std::vector<float>(kProfiles, 0.25f));
    });
  }

  // A one-row segment of `token`, sampled on `lane`.
  Sample& draw(int lane, int token) {
    Sequence sequence{{0}};
    extend(sequence, 1);
    step.tokens.back() = token;
    return sample(lane);
  }

  void adjust(Sample& sample, const std::vector<Adjustment>& adjustments) {
    sample.firstAdjustment = int(step.adjustments.size());
    sample.adjustments = int(adjustments.size());
    step.adjustments.insert(step.adjustments.end(), adjustments.begin(), adjustments.end());
  }

  void allowOnly(Sample& sample, const std::vector<int>& tokens) {
    sample.mask = int(step.masks.size());
    step.masks.resize(step.masks.size() + (capacity.sampledTokens + 31) / 32);
    for (int token : tokens) step.masks[sample.mask + token / 32] |= 1u << token % 32;
  }

  std::vector<Draw> check() {
    const std::vector<Sample> samples = step.samples;
    return compare(samples, run());
  }

  static std::vector<Draw> compare(const std::vector<Sample>& samples, const Draws& draws) {
    for (size_t i = 0; i < samples.size(); i++) {
      const Draw &actual = draws.actual[i], &expected = draws.expected[i];
      const std::string where = "sample " + std::to_string(i) + ": ";
      const auto close = [](float a, float b) { return std::fabs(a - b) <= 1e-4f; };
      expect(actual.token == expected.token,
             where + "drew " + std::to_string(actual.token) + ", not " + std::to_string(expected.token));
      expect(samples[i].topLogprobs < 0 || close(actual.logprob, expected.logprob),
             where + "wrong log-probability");
      for (int rank = 0; rank < samples[i].topLogprobs; rank++) {
        expect(actual.topTokens[rank] == expected.topTokens[rank] &&
                   close(actual.topLogprobs[rank], expected.topLogprobs[rank]),
               where + "wrong alternative " + std::to_string(rank));
      }
    }
    return draws.actual;
  }
};

// Bell-shaped, from nearly flat to peaked; some profiles lie wholly below zero. bf16 makes many ties.
float bell(int profile, int token) {
  float sum = -2;
  for (int i = 0; i < 4; i++) sum += randomUniform(profile, uint64_t(token) * 4 + i);
  return sum * (1 + profile) - (profile % 3 == 0 ? 40 : 0);
}

void randomSettings(SamplingTwins& twins, Sample& sample) {
  const auto pick = [&](std::vector<float> options) {
    return options[twins.randomBelow(int(options.size()))];
  };
  sample.temperature = pick({0, 0.3f, 0.7f, 1, 1, 2.5f});
  sample.topK = int(pick({0, 0, 1, 2, 20, 777, 1e6f}));
  sample.topP = pick({1, 1, 0.95f, 0.8f, 0.31f, 1e-9f});
  sample.topLogprobs = int(pick({-1, -1, 0, 3, kMaxTopLogprobs}));
  sample.minP = pick({0, 0, 0.013f, 0.37f, 1});
  std::vector<Adjustment> adjustments;
  std::vector<int> allowed;
  for (int token = twins.randomBelow(9); token < twins.capacity.sampledTokens;
       token += 1 + twins.randomBelow(9)) {
    adjustments.push_back({token, pick({1, 2, 0.5f}), pick({0, -1.5f, 3})});
    allowed.push_back(twins.randomBelow(twins.capacity.sampledTokens));
  }
  if (twins.randomBelow(3) == 0) twins.adjust(sample, adjustments);
  if (twins.randomBelow(3) == 0) twins.allowOnly(sample, allowed);
}

const Case allModes("sampling: every mix of temperature, top-k, top-p, min-p, masks and log-probabilities",
                    [] {
                      SamplingTwins twins(5003, bell);
                      for (int i = 0; i < 10; i++) {
                        for (int lane = 0; lane < twins.capacity.lanes; lane++) {
                          randomSettings(twins, twins.draw(lane, twins.randomBelow(kProfiles)));
                        }
                        twins.check();
                      }
                    });

const Case fullVocabulary("sampling: a vocabulary of 248,320", [] {
  SamplingTwins twins(248320, bell);
  twins.draw(0, 4).topLogprobs = kMaxTopLogprobs;
  for (int lane = 1; lane < 4; lane++) {
    Sample& sample = twins.draw(lane, 2 * lane);
    sample.temperature = 0.7f;
    sample.topK = lane == 1 ? 20 : 0;
    sample.topP = lane == 3 ? 1 : 0.8f;
  }
  twins.check();
});

const Case exactCuts("sampling: a cut keeps exactly the tokens down to it, ties included", [] {
  // Six likely tokens in different slices. The third and fourth tie, and the fifth is one bf16 below.
  const std::vector<std::pair<int, float>> likely = {{4100, 8.25f},   {7, 8.125f},  {2047, 8.0625f},
                                                     {2048, 8.0625f}, {4999, 8.0f}, {300, 7.9375f}};
  SamplingTwins twins(5003, [&](int, int token) {
    for (auto [id, logit] : likely) {
      if (id == token) return logit;
    }
    return -20.0f;
  });
  struct Setting {
    int topK;
    float topP;
    size_t kept;
  };
  for (const Setting setting :
       {Setting{2, 1, 2}, {3, 1, 4}, {0, 0.3f, 2}, {0, 0.45f, 4}, {0, 0.8f, 5}, {2, 0.45f, 1}}) {
    std::set<int> drawn;
    for (int i = 0; i < 3; i++) {
      for (int lane = 0; lane < twins.capacity.lanes; lane++) {
        Sample& sample = twins.draw(lane, 1);
        sample.temperature = 1;
        sample.topK = setting.topK;
        sample.topP = setting.topP;
      }
      for (const Draw& draw : twins.check()) drawn.insert(draw.token);
    }
    expect(drawn.size() == setting.kept, "a cut kept " + std::to_string(drawn.size()) + " tokens");
  }
});

const Case masks("sampling: padding, a banned token, ties, adjustments and masks", [] {
  // The padding ids are the likeliest, then 2500 and 40 alike, then 41.
  SamplingTwins twins(5003, [](int, int token) {
    return token >= 5000                  ? 9
           : token == 40 || token == 2500 ? 5
           : token == 41                  ? 4
                                          : -0.0f * (token % 2 ? 1 : -1);
  });
  const auto expectTokens = [&](const std::vector<int>& tokens) {
    const std::vector<Draw> draws = twins.check();
    for (size_t i = 0; i < tokens.size(); i++) expect(draws[i].token == tokens[i], "the wrong token won");
  };
  twins.draw(0, 1).topLogprobs = 9;
  twins.draw(1, 1).banned = 40;
  twins.adjust(twins.draw(2, 1), {{40, 1, -1.5f}, {2500, 2, 0}, {5002, 1, 1}});
  twins.adjust(twins.draw(3, 1), {{4999, 1, 6}});
  twins.allowOnly(twins.draw(-1, 1), {41, 4999});
  twins.allowOnly(twins.draw(-1, 1), {4999});
  expectTokens({40, 2500, 41, 4999, 41, 4999});
});

const Case narrowMasks("sampling: cuts where a mask leaves fewer tokens than k, or none", [] {
  SamplingTwins twins(5003, bell);
  const std::vector<std::vector<int>> masks = {{}, {4097}, {31, 32, 2048}, {}};
  // Each place in the step gets each mask in turn, and so meets the cut that the one before left.
  for (size_t turn = 0; turn < masks.size(); turn++) {
    for (int lane = 0; lane < twins.capacity.lanes; lane++) {
      Sample& sample = twins.draw(lane, lane % 3);
      sample.temperature = 2;
      sample.topK = lane & 1 ? 20 : 0;
      sample.topP = lane & 2 ? 0.9f : 1;
      sample.minP = lane & 4 ? 0.3f : 0;
      sample.banned = lane & 8 ? 4097 : -1;
      twins.allowOnly(sample, masks[turn]);
    }
    twins.check();
  }
});

const Case fedLanes("sampling: lanes feed the next step while two are in flight", [] {
  SamplingTwins twins(2100, bell);
  std::deque<std::vector<Sample>> started;
  for (int i = 0; i < 10; i++) {
    for (int lane : {5, 0, 15}) {
      Sample& sample = twins.draw(lane, i == 0 ? lane : -1 - lane);
      sample.temperature = lane ? 1 : 0;
      // So long a list makes the samples' buffer grow, and move, with a step in flight.
      if (i == 5 && lane == 0) twins.step.masks.resize(1200000);
    }
    started.push_back(twins.step.samples);
    twins.start();
    if (i == 0) continue;
    SamplingTwins::compare(started.front(), twins.finish());
    started.pop_front();
  }
  // The last step is still in flight when the back end is destroyed.
});

const Case brokenLogits("sampling: NaN and infinite logits still give a token in range", [] {
  for (const float value : {NAN, INFINITY, -INFINITY}) {
    for (const int every : {1, 700}) {
      SamplingTwins twins(2100, [&](int profile, int token) {
        return profile == 0 && token % every == 0 ? value : bell(profile, token);
      });
      for (int lane = 0; lane < twins.capacity.lanes; lane++)
        randomSettings(twins, twins.draw(lane, lane % 2 * 3));
      const std::vector<Sample> samples = twins.step.samples;
      const std::vector<Draw> draws = twins.run().actual;
      for (size_t i = 0; i < draws.size(); i++) {
        expect(draws[i].token >= 0 && draws[i].token < twins.capacity.sampledTokens,
               "a token is out of range");
        if (every == 1 && samples[i].lane % 2 == 0)
          expect(std::isnan(draws[i].logprob), "a broken draw is not marked");
        for (int rank = 0; rank < samples[i].topLogprobs; rank++) {
          const int token = draws[i].topTokens[rank];
          expect(token >= 0 && token < twins.config.vocabSize, "an alternative is out of range");
        }
      }
    }
  }
});

}  // namespace
}  // namespace clm::test
