import { afterAll, expect } from "vitest";
import { createEngine, type Engine, type EngineOptions } from "../../ts/index.js";
import { type TinyName, tinyCheckpoint } from "../support/tiny-checkpoints.js";

export const GREEDY = { temperature: 0, logprobs: 10, ignoreEos: true };

const opened: Engine[] = [];
afterAll(() => Promise.all(opened.map((engine) => engine.close())));

/** An engine on a tiny checkpoint, on the GPU if there is one. It is closed after the file's tests. */
export async function tinyEngine(name: TinyName, options: Partial<EngineOptions> = {}): Promise<Engine> {
  const engine = await createEngine({ model: await tinyCheckpoint(name), cacheBytes: 2 ** 29, ...options });
  opened.push(engine);
  return engine;
}

/** The largest difference between two steps' log-probabilities, over the tokens that both list. */
export function distance(a, b): number {
  const theirs = new Map(b.top.map(({ token, logprob }) => [token, logprob]));
  const gaps = a.top
    .filter(({ token }) => theirs.has(token))
    .map(({ token, logprob }) => Math.abs(logprob - theirs.get(token)));
  return gaps.length >= a.top.length / 2 ? Math.max(...gaps) : Number.POSITIVE_INFINITY;
}

/**
 * Asserts that a result is what an empty cache gives. On the CPU that holds to the bit. On a GPU, rounding
 * depends on the batch, so replies are compared until a near tie parts them.
 */
export async function expectCold(engine: Engine, request, result): Promise<void> {
  await using context = engine.createContext({ reuse: "none" });
  const cold = await ("prompt" in request ? context.complete(request) : context.chat(request));
  expect(result.usage.exact).toBe(true);
  expect(cold.logprobs.length).toBeGreaterThan(0);
  if (engine.info.device === "cpu") return expect(result.logprobs).toEqual(cold.logprobs);
  for (const [i, step] of cold.logprobs.entries()) {
    expect(distance(step, result.logprobs[i])).toBeLessThan(0.2);
    if (step.token !== result.tokens[i]) return;
  }
}

/** Text that no other seed gives. */
export function prose(seed: number, words: number): string {
  return Array.from({ length: words }, (_, i) =>
    (Math.imul(seed * 977 + i + 1, 0x9e3779b1) >>> 12).toString(36),
  ).join(" ");
}
