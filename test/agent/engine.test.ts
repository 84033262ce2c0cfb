// The agent on the embedded engine. These tests need the build in dist/.

import { createEngine, type Engine } from "clm-engine";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import type { ChatModel } from "../../ts/agent/index.js";
import { realModel } from "../support/hub.js";
import { FINISH, type Move, replyFor } from "./script.js";
import { hasBubblewrap, only, play, printTokens } from "./support.js";

describe.skipIf(!hasBubblewrap)("with the real model or a tiny one, and bubblewrap", () => {
  let engine: Engine;
  beforeAll(async () => {
    engine = await createEngine({ model: realModel ?? "random:tiny-dense", device: "cpu", threads: 1 });
  });
  afterAll(() => engine.close());

  const options = { sandbox: "bubblewrap", skill: "" } as const;

  test("a run fits its budget to the model and ends with a status, whatever the model does", async () => {
    const { status, usage, events } = await play([], {
      ...options,
      model: engine,
      steps: 2,
      reserve: 24,
      seed: 1,
    });
    expect(["completed", "step_limit"]).toContain(status);
    expect(only(events, "run")[0].settings.budget).toBe(realModel ? 8192 : 32_768);
    expect(usage).toMatchObject({ estimated: false, flopsRule: "computed-tokens" });
  });

  test("turns extend the last one's tokens, an edit moves what follows it, and a fork starts from the cache", async () => {
    const moves: Move[] = [
      "seq -f 'stale %g' 9",
      printTokens(200),
      `sed -i '/^stale/d' "$LIVE_CTX"`,
      `{ cat "$LIVE_CTX"; echo '[[CTX_TURN]] Go.'; } > /tmp/.live_ctx/SUBCTX_1.txt; echo WAIT_FOR_SUBAGENTS`,
    ];
    const prompts: number[][] = [];
    // The engine reads every prompt; only the replies are scripted.
    const dubbed = (context: ReturnType<Engine["createContext"]>): ChatModel => ({
      async chat(request) {
        const { usage, promptIds = [] } = await context.chat({ ...request, maxTokens: 1, logprobs: 0 });
        return { ...replyFor(moves[prompts.push(promptIds) - 1] ?? FINISH), usage };
      },
      plan: (prompt) => context.plan(prompt),
      fork: () => dubbed(context.fork()),
      close: () => context.close(),
    });
    const model = {
      createContext: (given: object) => dubbed(engine.createContext(given)),
      info: engine.info,
    };
    const { events } = await play([], { ...options, model, reuse: "suffix" });

    const usages = only(events, "reply").map(({ usage }) => usage);
    for (const turn of [1, 2]) {
      expect(prompts[turn].slice(0, prompts[turn - 1].length)).toEqual(prompts[turn - 1]);
      expect(usages[turn].prefixTokens).toBeGreaterThanOrEqual(usages[turn - 1].promptTokens);
    }
    expect(usages[3].movedTokens).toBeGreaterThan(150);
    expect(only(events, "reply")[4].agent).toBe("sub-1");
    expect(usages[4].prefixTokens + usages[4].movedTokens).toBeGreaterThanOrEqual(usages[3].promptTokens - 1);
  });
});
