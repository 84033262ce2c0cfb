import { afterAll, beforeEach, expect } from "vitest";
import { type TinyName, tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { createEngine, type Engine, type EngineOptions } from "../../ts/index.js";
import { PLACEMENT } from "../support/placement.js";

export const GREEDY = { temperature: 0, logprobs: 10, ignoreEos: true };

const opened: Engine[] = [];
const closeFrom = (first: number) => Promise.all(opened.splice(first).map((engine) => engine.close()));
beforeEach(() => {
  const shared = opened.length;
  return () => closeFrom(shared);
});
afterAll(() => closeFrom(0));

/** An engine on a tiny checkpoint, on the GPU if there is one. It closes with the test or file that opened it. */
export async function tinyEngine(name: TinyName, options: Partial<EngineOptions> = {}): Promise<Engine> {
  const engine = await createEngine({ model: await tinyCheckpoint(name), ...PLACEMENT, ...options });
  opened.push(engine);
  return engine;
}

/** One engine for the tests of a file or suite. The first to ask opens it, so `model` may be a scratch folder. */
export function sharedEngine(model: () => Promise<string>, options: Partial<EngineOptions> = {}) {
  let opening: Promise<Engine> | undefined;
  afterAll(async () => (await opening)?.close());
  return (): Promise<Engine> => {
    opening ??= model().then((folder) => createEngine({ model: folder, ...PLACEMENT, ...options }));
    return opening;
  };
}

/** The largest difference between two steps' log-probabilities, over the tokens that both list. */
export function distance(a, b): number {
  const theirs = new Map(b.top.map(({ token, logprob }) => [token, logprob]));
  const gaps = a.top
    .filter(({ token }) => theirs.has(token))
    .map(({ token, logprob }) => Math.abs(logprob - theirs.get(token)));
  return gaps.length >= a.top.length / 2 ? Math.max(...gaps) : Number.POSITIVE_INFINITY;
}

const ROUNDING = 0.2;

/**
 * Asserts that two results are the same. On the CPU that holds to the bit. On a GPU, rounding depends on the
 * batch, so replies are compared until a near tie parts them.
 */
export function expectSame(engine: Engine, result, expected): void {
  expect(expected.logprobs.length).toBeGreaterThan(0);
  for (const [i, step] of expected.logprobs.entries()) {
    expect(distance(step, result.logprobs[i])).toBeLessThan(ROUNDING);
    if (step.token !== result.tokens[i]) break;
  }
  if (engine.info.device === "cpu") expect(result.logprobs).toEqual(expected.logprobs);
}

/** Asserts that a result is what an empty cache gives, at its last token too, wherever the replies part. */
export async function expectCold(engine: Engine, request, result): Promise<void> {
  await using context = engine.createContext({ reuse: "none" });
  expect(result.usage.exact).toBe(true);
  expectSame(engine, result, await ("prompt" in request ? context.complete(request) : context.chat(request)));
  const prompt = [...(request.prompt ?? result.promptIds), ...result.tokens.slice(0, -1)];
  const last = await context.complete({ prompt, maxTokens: 1, ...GREEDY });
  expect(distance(last.logprobs[0], result.logprobs.at(-1))).toBeLessThan(ROUNDING);
}

/** Text that no other seed gives. */
export function prose(seed: number, words: number): string {
  return Array.from({ length: words }, (_, i) =>
    (Math.imul(seed * 977 + i + 1, 0x9e3779b1) >>> 12).toString(36),
  ).join(" ");
}
