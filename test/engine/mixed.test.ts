// Every kind of call at once, through the public API, on pools that are too small for them all.
import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { Random } from "../../ts/support/random.js";
import { randomIds } from "../support/random.js";
import { sized, some } from "../support/size.js";
import { expectSame, GREEDY, tinyEngine } from "./support.js";

const SEED = Number(process.env.SEED ?? 1);
const TURNS = Number(process.env.RUNS ?? sized(5, 14));
const POLICIES = ["suffix", "exact", "suffix", "paper", "suffix", "exact"] as const;
const unlessAborted = (error) => expect(error.code).toBe("ABORTED");

test.each(
  some(2, [
    ["hybrid-2", 0],
    ["hybrid-2", 2],
    ["llama", 2],
  ] as const),
)("%s, with a host tier of %i pools: exact replies equal cold ones", async (name, hostPools) => {
  const reference = await tinyEngine(name);
  const cacheBytes = 24 * reference.info.pageBytes + 4 * reference.info.stateBytes;
  const engine = await tinyEngine(name, { cacheBytes, hostCacheBytes: hostPools * cacheBytes });
  const cold = reference.createContext({ reuse: "none" });
  const seen = { compared: 0, moved: 0, madeExact: 0 };

  async function converse(reuse, index) {
    const random = new Random(`${SEED} ${index}`);
    const fresh = () => randomIds(60 + random.below(80), random.below(1e6));
    let context = engine.createContext({ reuse, namespace: ["a", "a", "b", undefined][index % 4] });
    let parts = [randomIds(150, 0), fresh(), fresh()];
    for (let turn = 0; turn < TURNS; turn++) {
      parts = [...parts.with(1, fresh()), fresh()].toSpliced(2, parts.length > 4 ? 1 : 0);
      const [prompt, action] = [parts.flat(), random.below(10)];
      const request = { prompt: [...prompt, 5, 6], maxTokens: 1 + random.below(40), ...GREEDY };
      const soon = () => AbortSignal.timeout(random.below(40));
      let mustBeExact = reuse === "exact";
      if (action < 2) {
        const { complete } = await context.prefill({ prompt, exact: true });
        mustBeExact ||= complete;
        seen.madeExact++;
      } else if (action === 2) {
        context.prefill({ prompt, exact: turn % 2 === 0, signal: soon() }).catch(unlessAborted);
        await sleep(random.below(40));
      } else if (action === 3) await context.complete({ ...request, signal: soon() }).catch(unlessAborted);
      else if (action === 4) {
        const child = context.fork();
        await context.forget();
        await context.close();
        context = child;
      } else if (action === 5) {
        context.prefill({ prompt });
        await context.forget();
        mustBeExact = true;
      } else if (action === 6 && index === 0) await engine.loadWeights(await tinyCheckpoint(name));

      const result = await context.complete(request);
      if (mustBeExact) expect(result.usage.exact).toBe(true);
      if (result.usage.exact) expectSame(engine, result, await cold.complete(request));
      seen[result.usage.exact ? "compared" : "moved"]++;
    }
    context.prefill({ prompt: fresh() });
    await context.forget();
    await context.close();
  }

  await Promise.all(POLICIES.map(converse));
  expect(Math.min(seen.compared, seen.madeExact, seen.moved + Number(hostPools === 0))).toBeGreaterThan(0);
  const { pages, states, running, waiting, contexts } = engine.stats();
  expect([running, waiting, contexts, pages.evictable, pages.held]).toEqual([0, 0, 0, 0, 0]);
  expect(states.free).toBe(states.total);
});

test("many calls share one listener on their signal, and it aborts them all", async () => {
  const engine = await tinyEngine("llama");
  const controller = new AbortController();
  const request = { prompt: [1, 2], maxTokens: 5000, ignoreEos: true, signal: controller.signal };
  await engine.createContext().complete({ ...request, maxTokens: 1 });
  expect(getEventListeners(controller.signal, "abort")).toHaveLength(0);
  const read = async (events) => {
    for await (const _ of events);
  };
  const calls = Array.from({ length: 30 }, (_, i) =>
    i % 2 ? engine.createContext().complete(request) : read(engine.createContext().stream(request)),
  );
  expect(getEventListeners(controller.signal, "abort")).toHaveLength(1);
  controller.abort();
  for (const outcome of await Promise.allSettled(calls))
    expect(outcome).toMatchObject({ reason: { code: "ABORTED" } });
});
