// What each kind of edit costs, on the simulated device.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { reusePolicies } from "../../ts/cache/reuse/policy.js";
import { block, Harness } from "./harness.js";
import { watchStateOrder } from "./state-order.js";

const [A, B, C, D, E] = [1, 2, 3, 4, 5].map((n) => block(n));
const note = (n) => block(20 + n, 10);
const ASK = block(9, 5);
const geometry = (states, pages = 400) => ({ stateBlocks: states && 4, blocks: pages + 4 * states });

const SEAMLESS = { ...reusePolicies.suffix, minSpanTokens: 16, headTokens: 0 };

function open(states, policy = SEAMLESS, pages = 400) {
  const harness = new Harness(geometry(states, pages));
  return { harness, context: harness.cache.open(policy) };
}

describe.each([
  ["a dense model", 0],
  ["a hybrid", 200],
])("on %s", (_, states) => {
  test.each([
    ["a replacement", [A, note(1), C, D, E], 15],
    ["a deletion", [A, C, D, E], 5],
    ["an insertion", [A, B, note(1), C, D, E], 15],
    ["reordered blocks", [A, D, C, B, E], 5],
    ["several edits", [A, note(1), C, note(2), E], 25],
    ["an edit at the very start", [note(1), B, C, D, E], 15],
    ["a deletion at the very start, but for the first tokens", [B, C, D, E], 9],
  ])("%s computes only what is new, in one pass", async (_, edited, computedTokens) => {
    const { harness, context } = open(states);
    await harness.run(context, [A, B, C, D, E, ASK]);
    const job = await harness.run(context, [...edited, ASK]);
    expect(job).toMatchObject({ usage: { computedTokens }, prefillPasses: 1, exact: false });
  });

  test("by default each span also recomputes its first 8 tokens", async () => {
    const { harness, context } = open(states, reusePolicies.suffix);
    await harness.run(context, [A, B, C, D, E, ASK]);
    const job = await harness.run(context, [A, note(1), C, note(2), E, ASK]);
    expect(job).toMatchObject({ usage: { computedTokens: 25 + 2 * 8 }, prefillPasses: 1 });
  });

  test("by default a span under 48 tokens is recomputed", async () => {
    const { harness, context } = open(states, reusePolicies.suffix);
    const [short, long] = [block(6, 47), block(7, 48)];
    await harness.run(context, [A, B, short, C, long, D, ASK]);
    const { usage } = await harness.run(context, [A, note(1), short, note(2), long, note(3), ASK]);
    expect(usage.movedTokens).toBe(48 - 8);
  });

  test("any number of spans move, and keep their states for the next edit", async () => {
    const { harness, context } = open(states);
    const messages = Array.from({ length: 41 }, (_, i) => block(30 + i, 40));
    await harness.run(context, [...messages, ASK]);
    const compacted = messages.map((message, i) => (i % 4 === 1 ? note(100 + i) : message));
    expect(await harness.run(context, [...compacted, ASK])).toMatchObject({
      usage: { computedTokens: 105 },
      prefillPasses: 1,
    });
    expect((await harness.run(context, [...compacted.with(23, note(1)), ASK])).usage.computedTokens).toBe(15);
  });

  test("the model's own reply moves", async () => {
    const { harness, context } = open(states);
    const first = await harness.run(context, [A, B, ASK], { maxTokens: 60, stopAfter: 50 });
    const reply = [...first.tokens.slice(-50)];
    const { usage } = await harness.run(context, [A, note(1), ASK, reply, note(2)]);
    // A dense text is kept without the token at which its reply stopped.
    expect(usage).toMatchObject({ movedTokens: states ? 55 : 54, computedTokens: states ? 20 : 21 });
  });

  test("a candidate that does not match is not used", async () => {
    const { harness, context } = open(states);
    await harness.run(context, [A, B, C, ASK]);
    const candidates = [
      { from: 200, to: 100, length: 100 },
      { from: 5000, to: 200, length: 100 },
    ];
    expect(await harness.run(context, [A, D, E, ASK], { candidates })).toMatchObject({
      usage: { movedTokens: 0 },
      exact: true,
    });
  });

  test("a request that fits only without its old text is recomputed, not refused", async () => {
    const { harness, context } = open(states && 2, reusePolicies.suffix, 8);
    await harness.run(context, [A, B, C, D, E, ASK]);
    expect(await harness.run(context, [A, note(1), C, D, E, ASK])).toMatchObject({
      usage: { prefixTokens: states ? 0 : 100, movedTokens: 0 },
      exact: true,
    });
  });

  test("requests that arrive together compute their common prefix once", async () => {
    const harness = new Harness(geometry(states), { rows: 200, shortRows: 200, lanes: 4 });
    const ask = (n) =>
      harness.start(harness.cache.open(reusePolicies.exact, "team"), [A, B, C, D, E, note(n)]);
    const requests = [1, 2, 3].map(ask);
    harness.drain();
    await Promise.all(requests.map(({ done }) => done));
    expect(requests.map(({ job }) => job.usage.computedTokens)).toEqual([510, 10, 10]);
  });

  test("`paper` moves six spans at most, recomputes their tails, and takes a pass for each gap", async () => {
    const { harness, context } = open(states, reusePolicies.paper);
    const messages = Array.from({ length: 17 }, (_, i) => block(30 + i, 100 + i));
    await harness.run(context, [messages[0]]);
    await harness.run(context, [...messages, ASK]);
    const job = await harness.run(context, [
      ...messages.map((m, i) => (i % 2 ? note(100 + i) : m)),
      block(8, 5),
    ]);
    const longest = [106, 108, 110, 112, 114, 116];
    expect(job.usage).toMatchObject({
      prefixTokens: 100,
      movedTokens: longest.reduce((sum, n) => sum + n - 16, 0),
    });
    expect(job.prefillPasses).toBe(7);
  });
});

describe("a hybrid's state does not go backwards", () => {
  const short = block(6, 20);

  test.each([
    [
      "a quotation of a removed output is recomputed",
      [A, note(1), C, D, short, E, note(2), B],
      3 * 100 + 20 - 8,
    ],
    ["so is a block that moves to the end", [A, C, D, short, E, B], 3 * 100 + 20 - 8],
    ["so is a quotation after text that was too short to move", [A, note(1), short, note(2), B], 0],
    ["so is a block out of order that new text follows", [A, C, D, B, block(8, 16), E], 92 + 192],
    ["a block out of order moves if a span follows", [A, C, D, B, note(1), E], 92 + 192 + 92],
    ["a quotation from further on does not stop the spans after it", [A, short, B, C, block(8), E], 192 + 92],
    ["nor does a block from there", [A, D, block(8), B, C, block(10), E], 192 + 92],
  ])("%s", async (_, edited, movedTokens) => {
    const { harness, context } = open(200, reusePolicies.suffix);
    await harness.run(context, [A, B, C, D, short, E, ASK]);
    expect(await harness.run(context, [...edited, block(7, 5)])).toMatchObject({
      usage: { movedTokens },
      prefillPasses: 1,
    });
  });

  test("through any shuffles", async () => {
    const seen = { reorders: 0 };
    const blocks = [20, 24, 30, 36, 50, 17, 18].map((length, i) => block(30 + i, length));
    const shuffles = fc.array(fc.shuffledSubarray(blocks, { minLength: 4 }), { minLength: 4, maxLength: 4 });
    const property = fc.asyncProperty(shuffles, fc.nat(3), async (texts, headTokens) => {
      const { harness, context } = open(20, { ...SEAMLESS, minSpanTokens: 20, headTokens }, 40);
      watchStateOrder(harness.cache, seen);
      for (const [i, text] of texts.entries()) {
        const job = await harness.run(context, [note(1), ...text, ...(i < 3 ? [E] : []), ASK]);
        expect(job.prefillPasses).toBe(1);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
    expect(seen.reorders).toBeGreaterThan(20);
  });

  test("no later call resumes from a block out of order, even after an abort in the seam behind it", async () => {
    const harness = new Harness(geometry(200), { rows: 5, shortRows: 5 });
    for (const rows of [17, Number.POSITIVE_INFINITY]) {
      const context = harness.cache.open(reusePolicies.suffix);
      await harness.run(context, [A, B, C, D, E, ASK]);
      const request = harness.start(context, [A, C, D, B, E, ASK]);
      // The first 16 rows are the starts of C and B, and the next 8 that of E.
      harness.until(() => request.job.ended || request.job.computedTokens >= rows);
      request.controller.abort();
      harness.drain();
      const { usage } = await harness.run(context, [A, C, D, B, E.slice(0, 7), note(1)]);
      expect(usage.prefixTokens).toBe(300);
    }
  });
});

test("an edit inside a long message wastes at most 512 tokens, and 96 at the same place again", async () => {
  const long = block(7, 5000);
  for (const at of [30, 447, 900, 2500, 4990]) {
    const { harness, context } = open(200, reusePolicies.suffix);
    await harness.run(context, [A, long, B, ASK]);
    const wasted = async (text) =>
      (await harness.run(context, [A, text, B, ASK])).usage.computedTokens - 1 - ASK.length;
    expect(await wasted(long.with(at, 1))).toBeLessThanOrEqual(512);
    expect(await wasted(long.with(at, 2))).toBeLessThanOrEqual(96);
    expect(await wasted(long.with(at, 2).with(at + 9, 3))).toBeLessThanOrEqual(96);
  }
});

describe("on a hybrid whose messages have headers", () => {
  const [USER, ASSISTANT, TOOL] = [11, 12, 13].map((n) => block(n, 3));
  const OPENING = [...ASSISTANT, ...block(14, 2)];
  const options = { header: 3, maxTokens: 70, stopAfter: 60 };

  /** A task, then two turns that the model wrote, each with its output. */
  async function grown(policy) {
    const { harness, context } = open(200, policy);
    const messages = [[...USER, ...A]];
    const ask = (history) => harness.run(context, [...history, OPENING], options);
    for (const output of [B, C]) {
      const { tokens } = await ask(messages);
      messages.push([...OPENING, ...tokens.slice(-60)], [...TOOL, ...output]);
    }
    await ask(messages);
    return { messages, computed: async (history) => (await ask(history)).usage.computedTokens };
  }

  test("a rewritten output resumes after its header", async () => {
    const { messages, computed } = await grown(SEAMLESS);
    expect(await computed(messages.with(2, [...TOOL, ...note(1)]))).toBe(10 + OPENING.length);
  });

  test("reasoning is cut out at no cost but the seams", async () => {
    const { messages, computed } = await grown(reusePolicies.suffix);
    const stripped = messages.map((message, i) => (i % 2 ? message.toSpliced(3, 30) : message));
    expect(await computed(stripped)).toBe(2 * 8 + OPENING.length);
  });

  test("a message that gives way to one of another role costs none of the text before it", async () => {
    const { messages, computed } = await grown(reusePolicies.exact);
    expect(await computed([...messages.slice(0, 2), [...USER, ...note(1)]])).toBe(13 + OPENING.length);
    expect(await computed([messages[0], [...USER, ...note(2)]])).toBe(13 + OPENING.length);
  });
});

test("a hybrid's first repeat of a prompt computes one token", async () => {
  const { harness, context } = open(200, reusePolicies.exact);
  const prompt = [block(1, 800)];
  await harness.run(context, prompt, { maxTokens: 5 });
  expect((await harness.run(context, prompt)).usage.computedTokens).toBe(1);
});

test("with few slots, states stay spread over the text and the last one is kept", async () => {
  const { harness, context } = open(12, reusePolicies.exact);
  const messages = [];
  for (let turn = 0; turn < 60; turn++) {
    messages.push(block(30 + turn));
    expect((await harness.run(context, messages)).usage.computedTokens).toBe(100);
  }
  const wasted = [];
  for (let turn = 0; turn < 60; turn++) {
    const tokens = Int32Array.from(messages.with(turn, note(1)).flat());
    wasted.push(100 * turn - harness.cache.plan(context, { tokens, boundaries: [], candidates: [] }).prefix);
  }
  expect(Math.max(...wasted)).toBeLessThan(1500);
});
