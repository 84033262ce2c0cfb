// `context.prefill`, on tiny models.
import { describe, expect, test } from "vitest";
import { randomIds } from "../support/random.js";
import { tinyEngine } from "./support.js";

const GREEDY = { maxTokens: 6, temperature: 0, logprobs: 2, ignoreEos: true };
const words = (count, seed) =>
  randomIds(count, seed, 26)
    .map((n, i) => (i % 5 ? String.fromCharCode(97 + n) : " "))
    .join("");
const history = (log) => [
  { role: "user", content: log },
  { role: "assistant", content: "Seen." },
  { role: "user", content: words(700, 2) },
];

describe.each(["llama", "hybrid-2"])("on %s", (name) => {
  async function edited() {
    const engine = await tinyEngine(name);
    const context = engine.createContext({ reuse: "suffix" });
    await context.chat({ messages: history(words(500, 1)), ...GREEDY });
    const { message, usage } = await context.chat({ messages: history("A note."), ...GREEDY });
    expect(usage.exact).toBe(false);
    const messages = [
      ...history("A note."),
      { ...message, content: "Done.", reasoning_content: "Let me see." },
    ];
    return { engine, context, messages, next: [...messages, { role: "user", content: "And now?" }] };
  }

  test("after an exact prefill the next reply is a cold run's, and computes only the new message", async () => {
    const { engine, context, messages, next } = await edited();
    const done = await context.prefill({ messages, exact: true });
    expect(done.complete).toBe(true);
    expect(done.computedTokens).toBeGreaterThan(400);
    const warm = await context.chat({ messages: next, ...GREEDY });
    const cold = await engine.createContext({ reuse: "none" }).chat({ messages: next, ...GREEDY });
    expect(warm.usage).toMatchObject({ exact: true, movedTokens: 0 });
    expect(warm.usage.computedTokens).toBeLessThan(40);
    expect(warm.tokens).toEqual(cold.tokens);
    if (engine.info.device === "cpu") expect(warm.logprobs).toEqual(cold.logprobs);
  });

  test("the next call ends it, and still answers from moved state", async () => {
    const { context, messages, next } = await edited();
    const [done, { usage }] = await Promise.all([
      context.prefill({ messages, exact: true }),
      context.chat({ messages: next, ...GREEDY }),
    ]);
    expect(done.complete).toBe(false);
    expect(usage.exact).toBe(false);
    expect(usage.computedTokens).toBeLessThan(100);
  });

  test("it goes on after a plan and a fork, and readies a raw prompt to its last token", async () => {
    const context = (await tinyEngine(name)).createContext();
    const prompt = randomIds(1500, 3);
    const prefill = context.prefill({ prompt });
    await context.plan({ prompt });
    await context.fork().close();
    expect((await prefill).complete).toBe(true);
    expect((await context.complete({ prompt, maxTokens: 1 })).usage.computedTokens).toBe(1);
  });

  test("what an aborted prefill computed is kept", async () => {
    const engine = await tinyEngine(name);
    const context = engine.createContext();
    const prompt = randomIds(3000, 4);
    const controller = new AbortController();
    const before = engine.stats().totals.steps;
    const prefill = context.prefill({ prompt, signal: controller.signal });
    while (engine.stats().totals.steps === before) await new Promise(setImmediate);
    controller.abort();
    await expect(prefill).rejects.toMatchObject({ code: "ABORTED" });
    expect((await context.complete({ prompt, maxTokens: 1 })).usage.prefixTokens).toBeGreaterThanOrEqual(256);
  });
});

const llama = await tinyEngine("llama");

test.each([
  [{ prompt: "" }, "INVALID_ARGUMENT"],
  [{ prompt: "a", exact: "yes" }, "INVALID_ARGUMENT"],
  [{ messages: [] }, "INVALID_ARGUMENT"],
  [null, "INVALID_ARGUMENT"],
  [{ prompt: Array(300_000).fill(1) }, "PROMPT_TOO_LONG"],
])("a bad prefill is refused (%#)", async (request, code) => {
  await expect(llama.createContext().prefill(request)).rejects.toMatchObject({ code });
});
