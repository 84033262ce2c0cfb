// The tiny checkpoints of parity.test.ts, whose real model is too large to emulate.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { tinyNames } from "../../bench/support/tiny-checkpoints.js";
import { expectSame, GREEDY, tinyEngine } from "../engine/support.js";
import { testParity } from "../support/parity.js";
import { randomIds } from "../support/random.js";

const golden = (name) =>
  JSON.parse(readFileSync(new URL(`../fixtures/logprobs-${name}.json`, import.meta.url), "utf8"));

describe.each(tinyNames)("parity of %s:", (name) => testParity(name, golden(name)));

// The compiler fuses multiplications and additions as it likes, and might do so differently for each size of tile.
test("batch: decoded tokens leave the same bits as prefilled ones", async () => {
  const engine = await tinyEngine("hybrid-experts", { threads: 3 });
  const context = engine.createContext();
  const prompt = randomIds(253, 1);
  const { tokens } = await context.complete({ prompt, maxTokens: 8, ...GREEDY });
  const request = { prompt: [...prompt, ...tokens, 1, 2], maxTokens: 2, ...GREEDY };
  const result = await context.complete(request);
  expect(result.usage.prefixTokens).toBeGreaterThan(prompt.length);
  expectSame(engine, result, await engine.createContext({ reuse: "none" }).complete(request));
});
