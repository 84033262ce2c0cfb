// Drafts change a reply's speed and nothing else.
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { tinyEngine } from "../engine/support.js";
import { scratchEngine, scratchFolder } from "../model/scratch.js";
import { randomIds } from "../support/random.js";
import { sized, some } from "../support/size.js";
import { writeWithMtp } from "./mtp-checkpoints.js";

vi.stubEnv("CLM_FLAT_STEP_COSTS", "1");
const CPU = { device: "cpu" };
const ask = fc.record({
  who: fc.nat(3),
  edit: fc.constantFrom("again", "again", "append", "cut", "fork", "abort"),
  at: fc.nat(200),
  stopAt: fc.option(fc.nat(60), { nil: undefined, freq: 2 }),
  options: fc.record(
    {
      maxTokens: fc.integer({ min: 1, max: 70 }),
      temperature: fc.constantFrom(0, 0.1, 0.9),
      seed: fc.nat(1),
      presencePenalty: fc.constantFrom(-0.5, 0.3),
      frequencyPenalty: fc.constantFrom(-0.1, 0.05),
      repetitionPenalty: fc.constantFrom(0.8, 1.1),
      minP: fc.constant(0.2),
      // A few letters come so often that a reply repeats itself, and has stop strings.
      logitBias: fc.constantFrom({ 97: 9, 98: 9, 99: 8 }, { 97: 12, 98: 11 }),
    },
    { requiredKeys: ["maxTokens", "temperature", "seed", "logitBias"] },
  ),
});

/** Plays the asks in turn, and gives what a caller can see of each but for its timing and its drafts. */
async function play(engine, reuse, asks, namespace) {
  const opening = randomIds(150, 1, 200);
  const people = [0, 1, 2, 3].map(() => ({
    context: engine.createContext({ reuse, namespace }),
    prompt: opening,
    reply: { tokens: [], text: "" },
  }));
  const seen = [];
  for (const { who, edit, at, stopAt, options } of asks) {
    const person = people[who];
    if (edit === "fork") {
      const other = people[(who + 1) % people.length];
      await person.context.close();
      Object.assign(person, { ...other, context: other.context.fork() });
    }
    if (edit === "append" || edit === "cut")
      person.prompt = [...person.prompt, ...person.reply.tokens, 7, 8, 9];
    if (edit === "cut") person.prompt = person.prompt.toSpliced(at % 60, 9);
    // How far an aborted reply gets depends on timing, so it is forgotten and only its neighbours are compared.
    const stranger = edit === "abort" && engine.createContext({ reuse });
    const aborted = stranger
      ?.complete?.({ ...options, prompt: opening, maxTokens: 900, signal: AbortSignal.timeout(1 + (at % 5)) })
      .catch(() => {});
    const stop = person.reply.text.slice(stopAt ?? 0, (stopAt ?? -3) + 3) || undefined;
    person.reply = await person.context.complete({ ...options, prompt: person.prompt, stop, logprobs: 3 });
    const { draftedTokens, acceptedTokens, firstTokenMs, ...usage } = person.reply.usage;
    expect(acceptedTokens).toBeLessThanOrEqual(Math.min(draftedTokens, usage.generatedTokens));
    seen.push({ ...person.reply, usage });
    await aborted;
    if (stranger) await stranger.close();
  }
  for (const { context } of people) await context.close();
  return seen;
}

const withMtp = (foresees) => async (options) =>
  scratchEngine(await writeWithMtp("hybrid-2", await scratchFolder(), foresees), options);

describe.each(
  some(2, [
    ["hybrid-2", (options) => tinyEngine("hybrid-2", options)],
    ["qwen3", (options) => tinyEngine("qwen3", options)],
    ["a hybrid whose MTP layer is random", withMtp(false)],
    ["a hybrid whose MTP layer is mostly right", withMtp(true)],
  ]),
)("on %s", (_, open) => {
  test.each(["exact", "suffix"])(
    "replies under %s are the same to the bit with drafts and without",
    async (reuse) => {
      const [on, off] = [await open(CPU), await open({ ...CPU, speculate: false })];
      let round = 0;
      await fc.assert(
        fc.asyncProperty(fc.array(ask, { minLength: 6, maxLength: 10 }), async (asks) => {
          const namespace = `round ${round++}`;
          expect(await play(on, reuse, asks, namespace)).toEqual(await play(off, reuse, asks, namespace));
        }),
        {
          seed: Number(process.env.SEED ?? 1),
          numRuns: Number(process.env.RUNS ?? sized(2, 8)),
          endOnFailure: true,
        },
      );
      const { draftedTokens, acceptedTokens } = on.stats().totals;
      expect(Math.min(acceptedTokens, draftedTokens - acceptedTokens)).toBeGreaterThan(10);
      expect(off.stats().totals.draftedTokens).toBe(0);
    },
  );

  test("so are many at once that preempt each other", async () => {
    const off = await open({ ...CPU, speculate: false });
    const { stateBytes, pageBytes } = (await open(CPU)).info;
    const cacheBytes = 3 * stateBytes + 9 * pageBytes;
    const on = await open({ ...CPU, cacheBytes });
    const replies = (engine) =>
      Promise.all(
        [1, 2, 3, 4].map(async (seed) => {
          await using context = engine.createContext();
          const options = { maxTokens: 480, temperature: 0.3, seed, logprobs: 2, frequencyPenalty: 0.001 };
          const logitBias = { 97: 14, 98: 10 };
          return (await context.complete({ ...options, logitBias, prompt: randomIds(30, seed, 200) }))
            .logprobs;
        }),
      );
    expect(await replies(on)).toEqual(await replies(off));
    const { preemptions, acceptedTokens } = on.stats().totals;
    expect(Math.min(preemptions, acceptedTokens)).toBeGreaterThan(0);
  });
});

describe("earlier replies", () => {
  const forceTokens = Array.from({ length: 120 }, (_, i) => 10 + i);
  const accepted = async (context) =>
    (await context.complete({ prompt: [1, 2, 3, 4, 5], forceTokens, ignoreEos: true })).usage.acceptedTokens;

  test("give drafts in their own namespace only", async () => {
    const engine = await tinyEngine("qwen3");
    expect(await accepted(engine.createContext({ namespace: "a" }))).toBe(0);
    expect(await accepted(engine.createContext({ namespace: "a" }))).toBeGreaterThan(40);
    for (const options of [{ namespace: "b" }, {}, {}, { namespace: "a", reuse: "none" }]) {
      expect(await accepted(engine.createContext(options))).toBe(0);
    }
  });

  test("give none once their context has forgotten them", async () => {
    const engine = await tinyEngine("qwen3");
    const author = engine.createContext({ namespace: "a" });
    await accepted(author);
    await author.forget();
    expect(await accepted(engine.createContext({ namespace: "a" }))).toBe(0);
  });
});
