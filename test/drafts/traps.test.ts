// What can happen inside a draft, on a model whose state cannot be rewound. A reply that its namespace has
// given before is drafted whole, so each event is sure to fall among accepted drafts.
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { STATE_INTERVAL } from "../../ts/cache/reuse/placement.js";
import { tinyEngine } from "../engine/support.js";
import { randomIds } from "../support/random.js";
import { sized } from "../support/size.js";

vi.stubEnv("CLM_FLAT_STEP_COSTS", "1");
const on = await tinyEngine("hybrid-2", { device: "cpu" });
const off = await tinyEngine("hybrid-2", { device: "cpu", speculate: false });
const [STOP_ID] = (await on.vocabulary()).stopIds;
const LETTERS = (await on.vocabulary()).bytes;
const { offsets } = await on.vocabulary();
const letter = (character) => offsets.findIndex((at) => LETTERS[at] === character.charCodeAt(0));
const text = (length, seed) => randomIds(length, seed, 26).map((i) => letter(String.fromCharCode(97 + i)));
let namespaces = 0;

/** Rehearses `reply`, asks for it again with `options`, and then goes on from some of what came. */
async function play(engine, { prompt, reply, options, keep }) {
  const namespace = String(namespaces++);
  await using teacher = engine.createContext({ namespace });
  await using context = engine.createContext({ namespace, reuse: "suffix" });
  await teacher.complete({ prompt: [1, ...prompt], forceTokens: reply, ignoreEos: true });
  const first = await context.complete({ prompt, forceTokens: reply, logprobs: 2, ...options });
  const next = [...prompt, ...first.tokens.slice(0, keep), 3, 4];
  const second = await context.complete({ prompt: next, maxTokens: 3, temperature: 0, logprobs: 5 });
  const { prefixTokens, movedTokens } = second.usage;
  return { first, seen: [first.text, first.logprobs, second.logprobs, prefixTokens, movedTokens] };
}

const place = fc.record({
  seed: fc.nat(1000),
  length: fc.integer({ min: 5, max: 130 }),
  at: fc.integer({ min: 20, max: 70 }),
});

test.each([
  ["a stop token", (reply, at) => ({ reply: reply.with(at, STOP_ID), ends: at + 1 })],
  [
    "a stop string",
    (reply, at) => ({
      reply: reply.toSpliced(at, 2, letter("X"), letter("Y")),
      options: { stop: "XY" },
      ends: at + 2,
    }),
  ],
  ["maxTokens", (reply, at) => ({ reply, options: { maxTokens: at }, ends: at })],
  ["a page's edge", (reply) => ({ reply, ends: reply.length })],
  [
    "a saved state",
    (_, at, seed) => ({
      reply: text(STATE_INTERVAL + at, seed),
      keep: STATE_INTERVAL + 5,
      ends: STATE_INTERVAL + at,
    }),
  ],
])("%s inside a draft leaves the reply and the cache as they would be without drafts", async (_, arrange) => {
  const numRuns = sized(3, 6);
  let accepted = 0;
  await fc.assert(
    fc.asyncProperty(place, async ({ seed, length, at }) => {
      const setup = { prompt: text(length, seed + 1), ...arrange(text(90, seed), at, seed) };
      const { first, seen } = await play(on, setup);
      expect(first.tokens).toHaveLength(setup.ends);
      expect(seen).toEqual((await play(off, setup)).seen);
      expect(seen[3]).toBeGreaterThanOrEqual(length + Math.min(setup.ends - 1, STATE_INTERVAL));
      accepted += first.usage.acceptedTokens / setup.ends;
    }),
    { seed: 1, numRuns },
  );
  expect(accepted).toBeGreaterThan(numRuns / 2);
});

test("requests A, B, A in one namespace, with B aborted among its drafts, give A twice", async () => {
  await fc.assert(
    fc.asyncProperty(place, async ({ seed, length, at }) => {
      const namespace = String(namespaces++);
      const prompt = text(length, seed);
      const ask = async (engine, request) => {
        await using context = engine.createContext({ namespace });
        return await context.complete({
          temperature: 0.8,
          seed,
          maxTokens: 60,
          logprobs: 2,
          ignoreEos: true,
          ...request,
        });
      };
      const a = await ask(on, { prompt });
      const forceTokens = Array(30).fill(a.tokens.slice(0, at)).flat();
      const signal = AbortSignal.timeout(1 + (seed % 8));
      await ask(on, { prompt, forceTokens, maxTokens: 2000, signal }).catch(({ code }) =>
        expect(code).toBe("ABORTED"),
      );
      expect((await ask(on, { prompt })).logprobs).toEqual(a.logprobs);
      const longer = { prompt: [...prompt, ...forceTokens.slice(0, 3 * at)] };
      expect((await ask(on, longer)).logprobs).toEqual((await ask(off, longer)).logprobs);
    }),
    { seed: 1, numRuns: sized(3, 8) },
  );
});
