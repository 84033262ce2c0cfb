// Two checks of moved state that need no trained model.
import { describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { reusePolicies } from "../../ts/index.js";
import { testSplicing } from "../support/oracles.js";
import { randomIds } from "../support/random.js";
import { some } from "../support/size.js";
import { distance, GREEDY, tinyEngine } from "./support.js";

// In one layer, a key depends only on its token and position, so a move must equal a cold run.
test.each(some(1, ["one-layer", "one-layer-yarn"] as const))(
  "%s: 600 moves cost no more than one",
  async (name) => {
    const engine = await tinyEngine(name);
    const [moving, cold] = [
      engine.createContext({ reuse: "suffix" }),
      engine.createContext({ reuse: "none" }),
    ];
    const [head, body] = [randomIds(10, 1), randomIds(300, 2)];
    const errors = [];
    for (let move = 0; move <= 600; move++) {
      // The body shifts by 1 to 30 each time, back and forth.
      const board = Array(1 + ((move * 19) % 31)).fill(move === 0 ? 250 : 251 + (move % 2));
      const request = {
        prompt: [...head, ...board, ...body, ...randomIds(2, 1000 + move)],
        maxTokens: 1,
        ...GREEDY,
      };
      const result = await moving.complete(request);
      if (move === 0) continue;
      expect(result.usage.movedTokens).toBeGreaterThanOrEqual(body.length - reusePolicies.suffix.headTokens);
      if (move <= 30 || move > 570)
        errors.push(distance(result.logprobs[0], (await cold.complete(request)).logprobs[0]));
    }
    const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
    expect(Math.max(...errors)).toBeLessThan(0.08);
    expect(mean(errors.slice(30))).toBeLessThan(1.5 * mean(errors.slice(0, 30)));
  },
);

describe.each(["hybrid-2", "hybrid-3", "hybrid-experts"] as const)(
  "%s equals PyTorch splicing by the same plan",
  (name) => testSplicing(name, () => tinyCheckpoint(name)),
);
