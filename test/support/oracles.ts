// Two checks of moved state that need no trained model, for an engine on any kind of file.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { Engine } from "../../ts/index.js";
import { distance, GREEDY, sharedEngine } from "../engine/support.js";
import { randomIds } from "./random.js";

/**
 * In one layer, a key depends only on its token and position, so a move must give what a cold run does. With
 * experts, rounding now and then changes a router's choice, so a few of the moves are forgiven.
 */
export async function expectMovesCold(engine: Engine, { experts = false } = {}) {
  const [moves, forgiven] = experts ? [20, 3] : [4, 0];
  const context = engine.createContext({ reuse: "suffix" });
  const errors = [];
  for (let move = 0; move <= moves; move++) {
    const board = Array(1 + ((move * 19) % 31)).fill(251 + (move % 2));
    const prompt = [...randomIds(10, 1), ...board, ...randomIds(120, 2), ...randomIds(2, 1000 + move)];
    const request = { prompt, maxTokens: 1, ...GREEDY };
    const moved = await context.complete(request);
    if (move === 0) continue;
    await using cold = engine.createContext({ reuse: "none" });
    expect(moved.usage.movedTokens).toBeGreaterThan(100);
    errors.push(distance(moved.logprobs[0], (await cold.complete(request)).logprobs[0]));
  }
  expect(errors.sort((a, b) => b - a)[forgiven]).toBeLessThan(0.1);
}

/** Declares a test for each edit that test/reference/splice.py made to the model `name`. */
export function testSplicing(name: string, model: () => Promise<string>, tolerance = 0.08): void {
  const open = sharedEngine(model);
  const { blocks, old, edits } = JSON.parse(
    readFileSync(new URL(`../fixtures/splice-${name}.json`, import.meta.url), "utf8"),
  );
  const request = (names) => ({
    prompt: [...names].flatMap((block) => blocks[block]),
    maxTokens: 1,
    ...GREEDY,
  });

  test.each(edits)("$policy, $edited", async ({ policy, edited, movedTokens, top }) => {
    const engine = await open();
    const context = engine.createContext({ reuse: policy });
    // Each prompt leaves a checkpoint at its end.
    for (let end = 1; end <= old.length; end++) await context.complete(request(old.slice(0, end)));
    const { usage, logprobs } = await context.complete(request(edited));
    expect(usage).toMatchObject({ prefixTokens: blocks.A.length, movedTokens, exact: false });
    const error = distance(logprobs[0], { top });
    const cold = await engine.createContext().complete(request(edited));
    expect(error).toBeLessThan(tolerance);
    expect(distance(cold.logprobs[0], { top })).toBeGreaterThan(3 * error);
  });
}
