// One pool for pages and states, moves in waves, and what a request leaves behind, on the simulated device.
import { describe, expect, test } from "vitest";
import { reusePolicies } from "../../ts/cache/reuse/policy.js";
import { STEP_LIMITS } from "../../ts/scheduler/batch.js";
import { randomIds } from "../support/random.js";
import { FULL } from "../support/size.js";
import { block, Harness } from "./harness.js";
import { coldReply } from "./simulated-device.js";

const { exact, suffix } = reusePolicies;
const ASK = block(9, 5);
/** On the 27B a block is 4 MiB. */
const QWEN_27B = { originsPerPage: 512, stateBlocks: 37 };
const DENSE = { originsPerPage: 128, stateBlocks: 0 };

test.runIf(FULL)(
  "27 GiB of the 27B's cache run 128 requests of 1,000 tokens at once, and then three of 128K",
  async () => {
    const harness = new Harness({ ...QWEN_27B, blocks: 27 * 256 }, STEP_LIMITS.cuda);
    for (const [count, length, maxTokens] of [
      [128, 1000, 80],
      [3, 131_072, 150],
    ]) {
      const requests = Array.from({ length: count }, (_, i) =>
        harness.start(harness.cache.open(exact), [block(count + i, length - maxTokens)], { maxTokens }),
      );
      harness.until(() => requests.every(({ reply }) => reply.length > 0));
      expect(harness.roster.running.size).toBe(count);
      if (count === 128) harness.drain();
    }
    expect(harness.roster.totals.preemptions).toBe(0);
  },
);

describe.each([
  ["a dense context that fills 60% of the cache", DENSE, 500, 0.6],
  ["a hybrid one that fills 80%", QWEN_27B, 1500, 0.8],
])("%s", (_, geometry, blocks, share) => {
  const length = blocks * 64 * share;
  const messages = Array.from({ length: 20 }, (_, i) => block(30 + i, length / 20));

  test("moves, edit after edit", async () => {
    const harness = new Harness({ ...geometry, blocks });
    const context = harness.cache.open(suffix);
    await harness.run(context, [...messages, ASK]);
    for (let edit = 1; edit <= 4; edit++) {
      const edited = [block(100 + edit, length / 20 - edit), ...messages.slice(1), ASK];
      const { usage, request } = await harness.run(context, edited);
      expect(usage.movedTokens).toBeGreaterThan(0.9 * length);
      expect(harness.device.contexts.get(request.reply.sampling.seed)).toEqual(edited.flat());
    }
  });

  test("keeps its spans if it is aborted between waves", async () => {
    const harness = new Harness({ ...geometry, blocks });
    const context = harness.cache.open(suffix);
    await harness.run(context, [...messages, ASK]);
    const edited = [block(1, 50), ...messages.slice(1), ASK];
    const request = harness.start(context, edited);
    expect(request.job.sequence.pages.moving).toBe(true);
    request.controller.abort();
    harness.drain();
    await request.done;
    expect(request.error.code).toBe("ABORTED");
    expect((await harness.run(context, edited)).usage.movedTokens).toBeGreaterThan(0.9 * length);
  });
});

describe.each([
  ["a dense model", 0],
  ["a hybrid", 4],
])("on %s", (_, stateBlocks) => {
  test("an abort during an edited prefill keeps what was computed, and the spans behind it", async () => {
    const harness = new Harness({ stateBlocks }, { rows: 100, shortRows: 50 });
    const context = harness.cache.open(suffix);
    const [A, B, C, D, E] = [1, 2, 3, 4, 5].map((n) => block(n, 500));
    await harness.run(context, [A, B, C, D, E, ASK]);
    const edited = [A, block(6, 300), C, block(7, 300), E, ASK];
    harness.start(context, edited).controller.abort();
    harness.drain();
    const { usage } = await harness.run(context, edited);
    expect(usage).toMatchObject({ prefixTokens: 600, movedTokens: 1000 - 4 * 8 });
  });

  test("positions that were reserved and not committed are neither shared nor given a state", () => {
    const { cache } = new Harness({ stateBlocks });
    const context = cache.open(suffix);
    const prompt = { tokens: Int32Array.from(block(1, 60)), boundaries: [], candidates: [] };
    const sequence = cache.admit(context, prompt, cache.offer(context, prompt));
    for (const reserved of [0, 8]) {
      if (reserved) expect(sequence.reserve(reserved)).toBe(true);
      sequence.pages.takeMoves();
      sequence.advance(100);
      cache.memory.endStep();
    }
    for (const token of [7, 8, 9]) sequence.commit(token);
    cache.retire(context, sequence);
    expect([...context.previous.tokens]).toEqual([...prompt.tokens, 7, 8, 9]);
    expect([...context.previous.states.keys()]).toEqual(stateBlocks ? [59] : []);
    expect(cache.memory.stats().pages).toMatchObject({ evictable: 1, held: 0 });
  });
});

describe("what saves least for each block gives way first", () => {
  test("a stream of short requests does not push out a long context", async () => {
    const harness = new Harness({ ...QWEN_27B, blocks: 700 });
    const long = harness.cache.open(exact);
    const text = [block(1, 20_000)];
    await harness.run(long, text);
    for (let i = 0; i < 100; i++) await harness.run(harness.cache.open(exact), [block(10 + i, 50)]);
    const job = await harness.run(long, [...text, ASK], { maxTokens: 3 });
    // The state that stays is the one before the last token.
    expect(job.usage.computedTokens).toBe(1 + ASK.length);
    expect([...job.tokens.slice(-3)]).toEqual(coldReply([...text[0], ...ASK], 102, 3, true));
  });

  test.each([
    [10_000, 1000, 1500],
    [500, 2000, 6912],
  ])("a system prompt of %i tokens outlasts the requests that share it", async (length, longest, blocks) => {
    const harness = new Harness({ ...QWEN_27B, blocks }, STEP_LIMITS.cuda);
    const system = block(1, length);
    for (const [i, extra] of randomIds(150, 1, longest).entries()) {
      const context = harness.cache.open(exact, "key");
      const { usage } = await harness.run(context, [system, block(10 + i, longest + extra), ASK]);
      harness.cache.close(context);
      if (i > 2) expect(usage.prefixTokens).toBe(length);
    }
  });

  test("a long context that nobody uses goes in the end", async () => {
    const harness = new Harness({ ...QWEN_27B, blocks: 400 });
    const idle = harness.cache.open(exact);
    await harness.run(idle, [block(1, 20_000)]);
    const chats = Array.from({ length: 4 }, () => ({ context: harness.cache.open(exact), messages: [] }));
    const computed = [];
    for (let turn = 0; turn < 200; turn++) {
      const { context, messages } = chats[turn % 4];
      messages.push(block(10 + turn, 20));
      computed.push((await harness.run(context, messages)).usage.computedTokens);
    }
    expect(idle.nodes.size).toBe(0);
    expect(Math.max(...computed.slice(-8))).toBeLessThanOrEqual(40);
  });

  test("pages go with the last state that made them useful", async () => {
    const harness = new Harness({ ...QWEN_27B, blocks: 200 });
    const oneState = { ...suffix, checkpoints: "prompt-end" };
    for (let i = 0; i < 20; i++) await harness.run(harness.cache.open(oneState), [block(10 + i, 400)]);
    const { pages, states } = harness.cache.memory.stats();
    expect(pages.evictable).toBe(7 * states.evictable);
    expect(states).toMatchObject({ total: 4, free: 1, evictable: 3 });
  });
});
