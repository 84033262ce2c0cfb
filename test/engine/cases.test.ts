// Kinds of fault that users have reported against other engines.
import { describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { STEP_LIMITS } from "../../ts/scheduler/batch.js";
import { randomIds } from "../support/random.js";
import { FULL, sized } from "../support/size.js";
import { expectCold, GREEDY, prose, sharedEngine, tinyEngine } from "./support.js";

const user = (content) => ({ role: "user", content });
const hybrid = await tinyEngine("hybrid-2");

test("after many turns on a hybrid, editing turn 5 leaves turns 1 to 4 alone", async () => {
  const context = hybrid.createContext();
  const messages = [];
  let firstFour = 0;
  for (let turn = 1; turn <= sized(12, 40); turn++) {
    messages.push(user(prose(turn, 12)));
    const { usage } = await context.chat({ messages, maxTokens: 3, thinking: false });
    if (turn === 4) firstFour = usage.promptTokens;
    messages.push({ role: "assistant", content: prose(100 + turn, 5) });
  }
  const request = {
    messages: [...messages.with(8, user("Changed.")), user("Well?")],
    maxTokens: 4,
    ...GREEDY,
  };
  const result = await context.chat(request);
  expect(result.usage.prefixTokens).toBeGreaterThan(firstFour);
  await expectCold(hybrid, request, result);
});

test("three turns with thinking off compute little more than the new text", async () => {
  const context = hybrid.createContext();
  const messages = [];
  let held = 0;
  for (let turn = 1; turn <= 3; turn++) {
    messages.push(user(prose(turn, 60)));
    const { usage } = await context.chat({ messages, maxTokens: 4, thinking: false });
    expect(usage.computedTokens).toBeLessThanOrEqual(usage.promptTokens - held + 10);
    held = usage.promptTokens;
    messages.push({ role: "assistant", content: "Fine." });
  }
});

test("when a user message strips earlier reasoning, the tool results are not recomputed", async () => {
  const context = hybrid.createContext({ reuse: "suffix" });
  const tools = [{ type: "function", function: { name: "bash", parameters: { type: "object" } } }];
  const messages = [user("Look around.")];
  for (const round of [1, 2]) {
    await context.chat({ messages, tools, maxTokens: 2, thinking: true });
    const call = {
      id: `c${round}`,
      type: "function",
      function: { name: "bash", arguments: '{"command":"ls"}' },
    };
    messages.push({
      role: "assistant",
      content: "",
      reasoning_content: prose(round, 30),
      tool_calls: [call],
    });
    messages.push({ role: "tool", tool_call_id: call.id, content: prose(10 + round, 150) });
  }
  await context.chat({ messages, tools, maxTokens: 2, thinking: true });
  messages.push({ role: "assistant", content: "Done." }, user("And now?"));
  const { usage } = await context.chat({ messages, tools, maxTokens: 2, thinking: true });
  const results = await context.plan({ prompt: prose(11, 150) + prose(12, 150) });
  expect(usage.movedTokens).toBeGreaterThan(results.promptTokens);
  expect(usage.computedTokens).toBeLessThan(50);
  expect(usage.prefillPasses).toBe(1);
});

describe.each(["hybrid-3", "qwen3"] as const)("%s", (name) => {
  const shared = sharedEngine(() => tinyCheckpoint(name));

  test("two prompts that share 1,560 tokens reuse them and give cold logits", async () => {
    const engine = await shared();
    const opening = randomIds(1560, 1);
    const ask = async (seed) => {
      const request = { prompt: [...opening, ...randomIds(90, seed)], maxTokens: 4, ...GREEDY };
      const result = await engine.createContext({ namespace: "shared" }).complete(request);
      await expectCold(engine, request, result);
      return result.usage.prefixTokens;
    };
    expect(await ask(2)).toBe(0);
    expect(await ask(3)).toBeGreaterThan(1560 - 512);
    expect(await ask(4)).toBeGreaterThan(1560 - 64);
  });

  test("a prompt prefilled while others decode gives cold logits when it is reused", async () => {
    const engine = await tinyEngine(name);
    const others = [1, 2, 3].map((seed) =>
      engine
        .createContext()
        .stream({ messages: [user(prose(seed, 9))], maxTokens: 20_000, ignoreEos: true, seed }),
    );
    await Promise.all(others.map((stream) => stream.next()));
    const context = engine.createContext();
    const prompt = randomIds(STEP_LIMITS.cuda.shortRows + 552, 5);
    const first = await context.complete({ prompt, maxTokens: 1 });
    expect(engine.stats().running).toBe(3);
    expect(first.usage.prefillPasses).toBeGreaterThan(1);
    await Promise.all(others.map((stream) => stream.return()));

    const request = { prompt: [...prompt, ...randomIds(7, 6)], maxTokens: 4, ...GREEDY };
    const result = await context.complete(request);
    expect(result.usage.prefixTokens).toBe(prompt.length);
    await expectCold(engine, request, result);
  });

  async function smallEngine(pages) {
    const { pageBytes, stateBytes } = (await shared()).info;
    return tinyEngine(name, {
      cacheBytes: stateBytes > 0 ? 5 * stateBytes + pages * pageBytes : pages * pageBytes,
    });
  }

  test("unrelated documents through the same memory each equal a cold run", async () => {
    const [small, roomy] = [await smallEngine(8), await shared()];
    const context = small.createContext({ reuse: "suffix" });
    for (let seed = 0; seed < 30; seed += sized(3, 1)) {
      const request = { prompt: randomIds(400 - 13 * seed, seed), maxTokens: 3, ...GREEDY };
      await expectCold(roomy, request, await context.complete(request));
    }
  });

  test.runIf(FULL || name === "qwen3")("preempted requests give the same output as with room", async () => {
    const [small, roomy] = [await smallEngine(10), await shared()];
    const maxTokens = Math.floor(small.info.maxContextTokens * 0.7);
    const requests = [1, 2, 3].map((seed) => ({
      prompt: randomIds(50, seed),
      ...GREEDY,
      ...{ maxTokens, seed, temperature: 0.9, topK: 40, presencePenalty: 0.5 },
    }));
    const results = await Promise.all(requests.map((request) => small.createContext().complete(request)));
    expect(small.stats().totals.preemptions).toBeGreaterThan(0);
    for (const [i, request] of requests.entries()) await expectCold(roomy, request, results[i]);
  });

  test("requests aborted amid a mixed batch leave the others, and their own contexts, cold", async () => {
    const engine = await tinyEngine(name);
    const contexts = Array.from({ length: sized(6, 12) }, () => engine.createContext());
    const ask = (seed, maxTokens) => ({ messages: [user(prose(seed, 5 + 25 * seed))], maxTokens, ...GREEDY });
    const abortAfter = async (seed) => {
      const controller = new AbortController();
      let events = 0;
      const request = { ...ask(seed, 20_000), temperature: 1, seed, signal: controller.signal };
      for await (const _ of contexts[seed].stream(request)) if (++events > seed) controller.abort();
    };
    const outcomes = await Promise.allSettled(
      contexts.map((context, seed) => (seed % 2 ? abortAfter(seed) : context.chat(ask(seed, 60)))),
    );
    for (const [seed, outcome] of outcomes.entries()) {
      if (seed % 2) expect(outcome.reason).toMatchObject({ code: "ABORTED" });
      else await expectCold(engine, ask(seed, 60), outcome.value);
      await expectCold(engine, ask(seed, 4), await contexts[seed].chat(ask(seed, 4)));
    }
    expect(engine.stats()).toMatchObject({ running: 0, waiting: 0, pages: { held: 0 }, states: { held: 0 } });
  });
});
