import { expect, test } from "vitest";
import { turnFlops } from "../../ts/index.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { commonLength } from "../../ts/support/common-length.js";
import { median } from "../../ts/support/statistics.js";
import { loadCodec } from "../../ts/text/index.js";
import { randomIds } from "../support/random.js";
import { some } from "../support/size.js";
import { expectSame, GREEDY, tinyEngine } from "./support.js";

const engine = await tinyEngine("qwen3");
const { vocabulary } = await loadCodec(await openCheckpoint(engine.info.model));
const complete = async (options) => {
  await using context = engine.createContext();
  return await context.complete({ prompt: randomIds(20, 1), maxTokens: 30, ignoreEos: true, ...options });
};
const messages = [{ role: "user", content: "Hello" }];

test("a seed gives the same draws alone and in a batch, and another seed gives others", async () => {
  const seeds = [1, 2, 3, 4, 5, 6, 2 ** 32 + 1, -1];
  const batch = await Promise.all(seeds.map((seed) => complete({ seed, maxTokens: 12 })));
  const agreed = [];
  for (const [i, seed] of seeds.entries())
    agreed.push(commonLength((await complete({ seed, maxTokens: 12 })).tokens, batch[i].tokens));
  // On a GPU, a batch rounds differently, which now and then turns a near tie.
  expect(engine.info.device === "cpu" ? Math.min(...agreed) : median(agreed)).toBe(12);
  expect(new Set(batch.map(({ tokens }) => tokens.join())).size).toBe(seeds.length);
  expect((await complete({})).tokens).not.toEqual((await complete({})).tokens);
});

test.each(
  some(2, [
    { temperature: 0.7, topK: 5, topP: 1 },
    { temperature: 1.5, topK: 10, topP: 0.6 },
    { temperature: 0.3, topK: 0, topP: 0.9 },
    { temperature: 0.5, topK: 0, topP: 1 },
  ]),
)("draws follow the distribution at %o", async (settings) => {
  const { logprobs } = await complete({ maxTokens: 1, logprobs: 20, ...settings });
  const top = logprobs[0].top.filter(({ token }) => token < vocabulary.size);
  const weights = top
    .slice(0, settings.topK || 20)
    .map(({ logprob }) => Math.exp(logprob / settings.temperature));
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const kept = weights.filter((_, i) => sum(weights.slice(0, i)) < settings.topP * sum(weights));

  const draws = 1500;
  const results = await Promise.all(
    Array.from({ length: draws }, (_, seed) => complete({ maxTokens: 1, seed, ...settings })),
  );
  const counts = kept.map((_, i) => results.filter(({ tokens }) => tokens[0] === top[i].token).length);
  expect(results.every(({ tokens }) => tokens[0] < vocabulary.size)).toBe(true);
  if (settings.topK > 0 || settings.topP < 1) expect(sum(counts)).toBe(draws);
  for (const [i, count] of counts.entries()) {
    const expected = (sum(counts) * kept[i]) / sum(kept);
    expect(Math.abs(count - expected)).toBeLessThan(4 * Math.sqrt(expected) + 1);
  }
});

test("a presence penalty keeps drawn tokens away, and leaves log-probabilities as they are", async () => {
  const plain = await complete({ ...GREEDY, maxTokens: 100 });
  const penalised = await complete({ ...GREEDY, maxTokens: 100, presencePenalty: 50 });
  expect(new Set(plain.tokens).size).toBeLessThan(100);
  expect(new Set(penalised.tokens).size).toBe(100);
  expect(penalised.logprobs[0]).toEqual(plain.logprobs[0]);
});

test("a stop string ends the text before it, and a stop token ends the reply", async () => {
  const { text } = await complete({ seed: 3, maxTokens: 200 });
  const stop = /[a-z]{2}/.exec(text.slice(10))[0];
  const stopped = await complete({ seed: 3, maxTokens: 200, stop: ["\0\0never", stop] });
  expect(stopped).toMatchObject({ text: text.slice(0, text.indexOf(stop)), finishReason: "stop" });

  const ended = await complete({ seed: 3, temperature: 5, maxTokens: 5000, ignoreEos: false });
  expect(ended.finishReason).toBe("stop");
  expect(ended.usage.generatedTokens).toBe(ended.tokens.length);
  expect(ended.text).not.toMatch(/<\|(im_end|endoftext)\|>/);
});

test("usage adds up, and its FLOPs are those of the formula", async () => {
  const context = engine.createContext();
  await context.complete({ prompt: randomIds(150, 1), maxTokens: 1 });
  const { usage, finishReason } = await context.complete({
    prompt: randomIds(200, 1),
    maxTokens: 7,
    ignoreEos: true,
  });
  expect(finishReason).toBe("length");
  expect(usage).toEqual({
    ...{ promptTokens: 200, prefixTokens: 150, movedTokens: 0, computedTokens: 50, generatedTokens: 7 },
    ...{ reasoningTokens: 0, draftedTokens: expect.any(Number), acceptedTokens: expect.any(Number) },
    ...{ prefillPasses: 1, exact: true, firstTokenMs: expect.any(Number) },
    flops: turnFlops(engine.info.cost, { prompt: 200, reused: 150, generated: 7 }),
  });
});

test("a stream's events add up to the reply that chat gives", async () => {
  const request = { messages, seed: 5, maxTokens: 60, ignoreEos: true };
  const events = [];
  for await (const event of engine.createContext().stream(request)) events.push(event);
  const { message } = await engine.createContext().chat(request);
  expect(events.length).toBeGreaterThan(10);
  expect(events.at(-1)).toMatchObject({ type: "finish", message, finishReason: "length" });
  expect(
    events
      .filter(({ type }) => type === "text")
      .map(({ text }) => text)
      .join(""),
  ).toBe(message.content);
});

test("leaving a stream, or aborting, frees the work and leaves the context usable", async () => {
  const context = engine.createContext();
  const endless = { messages, maxTokens: 30_000, ignoreEos: true };
  const before = engine.stats().totals.generatedTokens;
  for await (const _ of context.stream(endless)) break;

  const controller = new AbortController();
  const queued = [];
  const reading = (async () => {
    for await (const _ of context.stream({ ...endless, signal: controller.signal })) {
      queued.push(context.chat({ ...endless, signal: controller.signal }).catch((error) => error));
      controller.abort("enough");
    }
  })();
  await expect(reading).rejects.toMatchObject({ name: "AbortError", code: "ABORTED", cause: "enough" });
  expect(await queued[0]).toMatchObject({ code: "ABORTED" });

  expect((await context.chat({ messages, maxTokens: 1 })).usage.prefixTokens).toBeGreaterThan(0);
  expect(engine.stats()).toMatchObject({ running: 0, waiting: 0, pages: { held: 0 } });
  expect(engine.stats().totals.generatedTokens - before).toBeLessThan(20_000);
});

test("calls on one context run in order, each on the messages as they were at the call", async () => {
  const context = engine.createContext();
  const prompt = randomIds(100, 9);
  const first = context.complete({ prompt, maxTokens: 1 });
  prompt.push(...randomIds(30, 10));
  const second = context.complete({ prompt, maxTokens: 1 });
  expect((await first).usage.promptTokens).toBe(100);
  expect((await second).usage).toMatchObject({ prefixTokens: 100, computedTokens: 30 });
});

test("a random model has the shape's geometry and the same weights each time", async () => {
  const run = async () => {
    const random = await tinyEngine("qwen3", { model: "random:tiny" });
    expect(random.info.family).toBe("qwen3_5");
    return random.createContext().chat({ messages, maxTokens: 5, ...GREEDY });
  };
  const first = await run();
  expect(first.logprobs.every(({ logprob }) => logprob < 0 && logprob > -20)).toBe(true);
  expectSame(engine, await run(), first);
});
