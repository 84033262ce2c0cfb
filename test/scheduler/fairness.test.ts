// How lanes, memory and rows are shared, on the simulated device.
import { describe, expect, test } from "vitest";
import { reusePolicies } from "../../ts/cache/reuse/policy.js";
import { STEP_LIMITS } from "../../ts/scheduler/batch.js";
import { block, Harness } from "../cache/harness.js";
import { coldReply } from "../cache/simulated-device.js";
import { sized } from "../support/size.js";

const ask = (harness, namespace, messages, options = {}) =>
  harness.start(harness.cache.open(reusePolicies.exact, namespace), messages, options);
const stepsToFirstToken = (harness, request) => harness.until(() => request.reply.length > 0);

describe.each([
  ["a dense model", 0],
  ["a hybrid", 3],
])("on %s", (_, stateBlocks) => {
  test.each([
    ["lanes", 4000, "busy"],
    ["memory", 60, "busy"],
    ["lanes, without a namespace", 4000, undefined],
  ])("a short request is served at once while 200 long replies take all %s", (_, blocks, namespace) => {
    const harness = new Harness({ stateBlocks, blocks });
    const maxTokens = sized(70, 150);
    const busy = Array.from({ length: 200 }, (_, i) =>
      ask(harness, namespace, [block(i, 10)], { maxTokens }),
    );
    harness.until(() => busy[0].reply.length > 20);
    expect(stepsToFirstToken(harness, ask(harness, "other", [block(500, 100)]))).toBeLessThanOrEqual(3);
    harness.drain();
    for (const { prompt, seed, reply } of busy)
      expect(reply).toEqual(coldReply(prompt, seed, maxTokens, stateBlocks > 0));
  });

  test.each([
    ["another key's", "other", STEP_LIMITS.cpu, 2],
    ["another key's, with long steps queued,", "other", STEP_LIMITS.cuda, 3],
    ["the same key's", "busy", STEP_LIMITS.cpu, 2],
  ])("%s short request passes a prompt of 48,000 tokens, in a short step", (_, namespace, limits, steps) => {
    const harness = new Harness({ stateBlocks, blocks: 2000 }, limits);
    const system = block(1, 300);
    const long = ask(harness, "busy", [system, block(2, 48_000)]);
    harness.step();
    const short = ask(harness, namespace, [system, block(3, 20)]);
    expect(stepsToFirstToken(harness, short)).toBe(steps);
    expect(harness.device.rows.at(-1)).toBeLessThanOrEqual(320 + limits.shortRows);
    expect(short.job.usage.prefixTokens).toBe(namespace === "busy" ? 300 : 0);
    expect(long.reply).toEqual([]);
  });

  test.each([
    ["its own key", "big"],
    ["another key", "small"],
  ])("a request that needs nearly all memory is not starved by an endless stream from %s", (_, namespace) => {
    const harness = new Harness({ stateBlocks, blocks: 100 });
    const stream = [];
    const feed = () => {
      if (harness.roster.waitingCount < 4)
        stream.push(ask(harness, namespace, [block(10 + stream.length)], { maxTokens: 6 }));
    };
    for (let i = 0; i < 5; i++) feed();
    const big = ask(harness, "big", [block(1, 95 * 64)]);
    const steps = harness.until(() => {
      feed();
      return big.reply.length > 0;
    });
    expect(steps).toBeLessThan(200);
  });
});

test("a long prompt ends although shorter ones of its key never stop coming", () => {
  const harness = new Harness({ blocks: 2000 }, { rows: 200, shortRows: 200 });
  const long = ask(harness, "key", [block(1, 5000)]);
  let count = 0;
  const steps = harness.until(() => {
    while (harness.roster.waitingCount < 5) ask(harness, "key", [block(10 + count++, 90)]);
    return long.reply.length > 0;
  });
  expect(steps).toBeLessThanOrEqual(5000 / 50);
  expect(count).toBeGreaterThan(steps);
});

test("two keys get the same number of rows, however many prompts each has", () => {
  const harness = new Harness({ blocks: 2000 }, { rows: 512 });
  const many = Array.from({ length: 10 }, (_, i) => ask(harness, "many", [block(10 + i, 4000)]));
  const one = ask(harness, "one", [block(1, 4000)]);
  stepsToFirstToken(harness, one);
  const theirs = many.reduce((sum, { job }) => sum + job.computedTokens, 0);
  // They had the first step to themselves, and the one queued behind its token.
  expect(theirs - 2 * 512).toBeGreaterThan(4000 - 256);
  expect(theirs - 2 * 512).toBeLessThan(4000 + 256);
});

test("a throw while handling one request's token fails that request alone", async () => {
  const harness = new Harness({});
  const fault = new Error("the reader broke");
  const onToken = () => {
    if (broken.reply.length === 2) throw fault;
  };
  const broken = ask(harness, "key", [block(1)], { maxTokens: 9, onToken });
  const neighbour = ask(harness, "key", [block(2)], { maxTokens: 9 });
  harness.drain();
  await Promise.all([broken.done, neighbour.done]);
  expect(broken.error).toBe(fault);
  expect(neighbour.reply).toEqual(coldReply(neighbour.prompt, neighbour.seed, 9, false));
});

test("a long prompt ends although new keys never stop coming", () => {
  const harness = new Harness({ blocks: 2000 }, { rows: 256 });
  const long = ask(harness, "key", [block(1, 2000)]);
  let count = 0;
  harness.until(() => {
    while (harness.roster.waitingCount < 8) ask(harness, `key ${count}`, [block(10 + count++, 64)]);
    return long.reply.length > 0 || count > 1000;
  });
  expect(count).toBeLessThan(500);
});

test.each([
  ["for its turn", block(2, 30_000)],
  ["to share the first one's text", [...block(1, 30_000), 5]],
])("short prompts go on passing a second long one that waits %s", (_, second) => {
  const harness = new Harness({ blocks: 2000 }, { rows: 256 });
  ask(harness, "key", [block(1, 30_000)]);
  ask(harness, "key", [second]);
  for (let i = 0; i < 20; i++) {
    const shorts = Array.from({ length: 5 }, (_, j) => ask(harness, "key", [block(10 + 5 * i + j, 60)]));
    expect(stepsToFirstToken(harness, shorts.at(-1))).toBeLessThanOrEqual(4);
  }
});

test("a request that needs nearly all memory does not wait for the whole of another key's queue", () => {
  const harness = new Harness({ blocks: 40 });
  const busy = Array.from({ length: 400 }, (_, i) =>
    ask(harness, "busy", [block(10 + i, 10)], { maxTokens: 3 + (i % 7) }),
  );
  harness.until(() => busy[20].reply.length > 0);
  stepsToFirstToken(harness, ask(harness, "big", [block(1, 38 * 64)]));
  expect(busy.filter(({ reply }) => reply.length > 0).length).toBeLessThan(150);
});

test("a request that comes in the step in which another key takes all memory is served at once", () => {
  const harness = new Harness({ blocks: 60 });
  ask(harness, "busy", [block(2, 10)], { maxTokens: 500 });
  for (let i = 0; i < 30; i++) ask(harness, "busy", [block(10 + i, 1)], { maxTokens: 500 });
  expect(stepsToFirstToken(harness, ask(harness, "other", [block(1, 150)]))).toBeLessThanOrEqual(4);
});

describe("a displaced request", () => {
  test("of a hybrid goes on from its last token", () => {
    const harness = new Harness({ stateBlocks: 3 }, { lanes: 2 });
    const [, victim] = [1, 2].map((n) => ask(harness, "busy", [block(n)], { maxTokens: 300 }));
    harness.until(() => victim.reply.length === 200);
    ask(harness, "other", [block(3)]);
    harness.drain();
    expect(harness.roster.totals.preemptions).toBe(1);
    expect(victim.job.computedTokens).toBe(100 + 1);
    expect(victim.reply).toEqual(coldReply(victim.prompt, victim.seed, 300, true));
  });

  test.each([0, 3])("keeps the spans that it had moved (%i blocks a state)", async (stateBlocks) => {
    const harness = new Harness({ stateBlocks }, { lanes: 2, shortRows: 50 });
    const context = harness.cache.open(reusePolicies.suffix, "busy");
    const [A, B, C, ASK] = [block(1), block(2), block(3, 3000), block(4, 5)];
    await harness.run(context, [A, B, C, ASK]);
    ask(harness, "busy", [block(5)], { maxTokens: 50 });
    harness.until(() => harness.roster.running.values().next().value.generated > 0);
    const victim = harness.start(context, [A, block(6, 500), C, ASK]);
    harness.step();
    ask(harness, "other", [block(7)]);
    harness.drain();
    expect(harness.roster.totals.preemptions).toBe(1);
    expect(victim.job.computedTokens).toBeLessThan(600);
    expect(harness.device.contexts.get(victim.seed)).toEqual(victim.prompt);
  });
});

test("the work on a step does not grow with the keys that wait", () => {
  const looks = [200, 2000].map((keys) => {
    const harness = new Harness({}, { lanes: 4 });
    for (let i = 0; i < keys; i++) ask(harness, `key ${i}`, [block(i, 5)], { maxTokens: 3 });
    let count = 0;
    for (const tenant of harness.roster.tenants.values()) {
      const { running } = tenant;
      Object.defineProperty(tenant, "running", { get: () => ++count && running });
    }
    for (let i = 0; i < 20; i++) harness.step();
    return count;
  });
  expect(looks[1]).toBe(looks[0]);
});
