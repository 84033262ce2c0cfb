// Who may see whose cache.
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { randomIds } from "../support/random.js";
import { expectCold, expectSame, GREEDY, prose, tinyEngine } from "./support.js";

const chat = (...texts) => ({
  messages: texts.map((content, i) => ({ role: i % 2 ? "assistant" : "user", content })),
  maxTokens: 4,
  ...GREEDY,
});
const before = chat(prose(1, 40), "Yes.", prose(2, 40), "Yes.", prose(3, 40), "Yes.", "Well?");
const after = { ...before, messages: before.messages.with(2, { role: "user", content: "(removed)" }) };
const used = ({ pages, states }) => pages.total - pages.free + states.total - states.free;

test("contexts share exact prefixes only within a namespace", async () => {
  const engine = await tinyEngine("hybrid-2");
  await engine.createContext({ namespace: "a" }).chat(before);
  await engine.createContext().chat(before);
  expect((await engine.createContext({ namespace: "a" }).plan(before)).prefixTokens).toBeGreaterThan(400);
  for (const options of [{}, { namespace: "b" }, { namespace: "a", reuse: "none" }]) {
    expect((await engine.createContext(options).plan(before)).prefixTokens).toBe(0);
  }
});

test("moved state reaches a fork, but nobody else in the namespace", async () => {
  const engine = await tinyEngine("hybrid-2");
  const context = engine.createContext({ reuse: "suffix", namespace: "a" });
  await context.chat(before);
  const planned = await context.plan(after);
  const moved = await context.chat(after);
  expect(moved.usage).toMatchObject({ ...planned, exact: false });
  expect(planned.movedTokens).toBeGreaterThan(150);

  const forked = await context.fork().chat(after);
  expect(forked.usage.exact).toBe(false);
  expect(forked.usage.computedTokens).toBeLessThan(16);
  await expectCold(
    engine,
    after,
    await engine.createContext({ reuse: "suffix", namespace: "a" }).chat(after),
  );
});

test("forget leaves nothing of the context's own, and the next reply is cold", async () => {
  const engine = await tinyEngine("hybrid-2");
  const context = engine.createContext({ reuse: "suffix", namespace: "a" });
  await context.chat(before);
  await context.chat(after);
  await context.forget();
  expect(used(engine.stats())).toBe(0);
  const result = await context.chat(after);
  expect(result.usage.prefixTokens + result.usage.movedTokens).toBe(0);
  await expectCold(engine, after, result);
});

test("forget keeps what another context uses, and no more", async () => {
  const engine = await tinyEngine("qwen3");
  const [owner, other, observer] = [1, 2, 3].map(() => engine.createContext({ namespace: "a" }));
  const [common, secret] = [randomIds(100, 1), randomIds(100, 2)];
  await other.complete({ prompt: common, maxTokens: 1 });
  await owner.complete({ prompt: [...common, ...secret], maxTokens: 1 });
  await owner.forget();
  expect((await observer.plan({ prompt: [...common, ...secret] })).prefixTokens).toBe(100);
});

test("a fork outlives its parent, and closing the last of them frees their memory", async () => {
  const engine = await tinyEngine("hybrid-2");
  const parent = engine.createContext();
  const pending = parent.chat(before);
  const child = parent.fork();
  await Promise.all([pending, parent.close()]);
  const result = await child.chat(after);
  expect(result.usage.prefixTokens).toBeGreaterThan(150);
  await expectCold(engine, after, result);
  await child.close();
  expect(used(engine.stats())).toBe(0);
});

test("loadWeights swaps the weights and drops every cache, and a refused checkpoint changes nothing", async ({
  onTestFinished,
}) => {
  const folder = mkdtempSync(join(tmpdir(), "clm-weights-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(await tinyCheckpoint("qwen3"), folder, { recursive: true });
  const weights = readFileSync(join(folder, "model.safetensors"));
  for (let i = weights.length - 1; i > weights.length / 2; i -= 6) weights[i] ^= 0x80;
  writeFileSync(join(folder, "model.safetensors"), weights);

  const engine = await tinyEngine("qwen3");
  const context = engine.createContext({ reuse: "suffix" });
  const first = await context.chat(before);
  await expect(engine.loadWeights(await tinyCheckpoint("llama"))).rejects.toMatchObject({
    code: "INVALID_CHECKPOINT",
  });
  expect((await context.plan(before)).prefixTokens).toBeGreaterThan(0);

  const [earlier] = await Promise.all([context.chat(before), engine.loadWeights(folder)]);
  expectSame(engine, earlier, first);
  const swapped = await context.chat(before);
  expect(swapped.usage.prefixTokens).toBe(0);
  expect(swapped.logprobs).not.toEqual(first.logprobs);
  await expectCold(await tinyEngine("qwen3", { model: folder }), before, swapped);
});

test("contexts that outgrow the device spill to the host, and come back as they were", async () => {
  const roomy = await tinyEngine("hybrid-2");
  const small = await tinyEngine("hybrid-2", {
    cacheBytes: 16 * roomy.info.stateBytes,
    hostCacheBytes: 2 ** 28,
  });
  const play = async (engine) => {
    const contexts = Array.from({ length: 12 }, () => engine.createContext({ reuse: "suffix" }));
    const results = [];
    for (const request of [before, after, after]) {
      for (const context of contexts) results.push(await context.chat(request));
    }
    const stats = engine.stats();
    // Until here the contexts are in use, and so cannot be collected with their caches.
    await Promise.all(contexts.map((context) => context.close()));
    return { results, stats };
  };
  const [{ results, stats }, { results: expected }] = [await play(small), await play(roomy)];
  // Whether a draft is worth a try goes by how long steps have taken.
  const timed = {
    firstTokenMs: expect.any(Number),
    draftedTokens: expect.any(Number),
    acceptedTokens: expect.any(Number),
  };
  for (const [i, result] of results.entries()) {
    expect(result.usage).toEqual({ ...expected[i].usage, ...timed });
    expectSame(small, result, expected[i]);
  }
  expect(Math.min(stats.pages.spilled, stats.states.spilled)).toBeGreaterThan(20);
});
