// The engine against what `transformers` gave on a CPU.
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { tinyNames } from "../bench/support/tiny-checkpoints.js";
import { createEngine } from "../ts/index.js";
import type { Message } from "../ts/text/chat.js";
import { realModel } from "./support/hub.js";
import { Comparison, type Golden, GREEDY, type Step, testParity } from "./support/parity.js";
import { PLACEMENT } from "./support/placement.js";

function fixture<Shape>(name: string): Shape {
  return JSON.parse(readFileSync(new URL(`fixtures/logprobs-${name}.json`, import.meta.url), "utf8"));
}

describe.each(tinyNames)("%s", (name) => testParity(name, fixture<Golden>(name)));

describe.skipIf(!realModel)("the real model (needs a full run and the hub)", () => {
  type Chat = { messages: Message[]; promptIds: number[]; text: string; steps: Step[] };

  test("renders the same prompts, writes the same greedy text, and is as close to float32", async () => {
    const { model, chats } = fixture<{ model: string; chats: Chat[] }>("real");
    const engine = await createEngine({ model, ...PLACEMENT });
    try {
      const comparison = new Comparison();
      for (const { messages, promptIds, text, steps } of chats) {
        const result = await engine.createContext().chat({ messages, maxTokens: steps.length, ...GREEDY });
        expect(result.promptIds).toEqual(promptIds);
        expect(result.tokens).toEqual(steps.map((step) => step.token));
        expect(result.message.content).toBe(text);
        comparison.add(steps, result.logprobs);
      }
      comparison.check();
    } finally {
      await engine.close();
    }
  });
});

describe.skipIf(!process.env.CLM_TEST_SMOLLM3)(
  "SmolLM3-3B (needs CLM_TEST_SMOLLM3, the hub and 7 GB)",
  () => {
    type Chat = { messages: Message[]; promptIds: number[]; steps: Step[] };

    test("renders the same prompts, draws the same tokens, and is as close to float32", async () => {
      const { model, chats } = fixture<{ model: string; chats: Chat[] }>("smollm3-real");
      await using engine = await createEngine({ model, ...PLACEMENT });
      const comparison = new Comparison();
      for (const { messages, promptIds, steps } of chats) {
        const result = await engine.createContext().chat({ messages, maxTokens: steps.length, ...GREEDY });
        expect(result.promptIds).toEqual(promptIds);
        comparison.add(steps, result.logprobs);
      }
      expect(comparison.steps).toBeGreaterThan(12);
      comparison.check();
    }, 1_800_000);
  },
);
