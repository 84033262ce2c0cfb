import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { createEngine } from "../../ts/index.js";
import { prose } from "../engine/support.js";
import { randomIds } from "../support/random.js";
import { sized, some } from "../support/size.js";
import { connect, ENDLESS, expectIdle, HELLO, PATIENCE, start, user } from "./support.js";

const REQUESTS = Number(process.env.SOAK_REQUESTS ?? sized(200, 10_000));
const CLIENTS = 64;
const ROUNDS = 5;
const KEYS = ["ann", "bob", "cy"];
const MIB = 2 ** 20;
const BAD = ["{", { ...HELLO, n: 0 }, { ...HELLO, messages: [{ role: "robot" }] }, { ...HELLO, top_p: 7 }];

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

/** The pools are too small for all the clients: the hybrid's runs out of states, and the other of pages. */
const ENGINES = [
  { model: "random:tiny", cacheBytes: 16 * MIB, hostCacheBytes: 96 * MIB },
  { model: "random:tiny-dense", cacheBytes: 6 * MIB, hostCacheBytes: 32 * MIB },
];

test.for(some(1, ENGINES))(
  `${REQUESTS} mixed requests on $model leak nothing and stay exact`,
  {
    timeout: 1_800_000,
  },
  async (options) => {
    await using engine = await createEngine(options);
    const errors: unknown[] = [];
    const server = await start(engine, {
      apiKeys: KEYS,
      maxContexts: 50,
      onError: (error) => errors.push(error),
    });
    const cold = engine.createContext({ reuse: "none" });
    const tally = { compared: 0, moved: 0, aborted: 0, refused: 0, largestGap: 0 };

    async function compareWithCold(messages, { logprobs }): Promise<void> {
      await using context = cold.fork();
      const expected = await context.chat({
        messages,
        maxTokens: 4,
        temperature: 0,
        logprobs: 0,
        ignoreEos: true,
      });
      expect(logprobs.content).toHaveLength(4);
      // On a GPU, rounding depends on the batch, and a near tie can part the replies after the first token.
      const steps = engine.info.device === "cpu" ? expected.logprobs : expected.logprobs.slice(0, 1);
      const gaps = steps.map(({ logprob }, i) => Math.abs(logprob - logprobs.content[i].logprob));
      tally.largestGap = Math.max(tally.largestGap, ...gaps);
      tally.compared++;
    }

    function makeClient(index: number): (seed: number) => Promise<void> {
      const { client, post, forget } = connect(server.url, KEYS[index % KEYS.length]);
      const reuse = index % 4 === 1 ? "suffix" : "exact";
      let messages = [user(prose(0, 14)), user(prose(index + 1, 10))];
      return async (seed) => {
        const [action, edit, place, words] = randomIds(4, seed, 100);
        // Some clients share an id, a quarter have none, and all move on to new ids now and then.
        const id = `context-${index % 48}-${Math.floor(seed / 1000)}`;
        const headers = index % 4 === 0 ? {} : { "x-context-id": id, "x-context-reuse": reuse };
        const fresh = user(prose(seed, 4 + (words % 10)));
        const at = place % messages.length;
        if (messages.length > 4) messages = messages.toSpliced(at, 2);
        else messages = edit < 50 ? [...messages, fresh] : messages.with(at, fresh);

        if (action < 10) {
          const response = await post(BAD[edit % BAD.length], headers);
          expect([response.status, (await response.json()).error.type]).toEqual([
            400,
            "invalid_request_error",
          ]);
          tally.refused++;
        } else if (action < 20) {
          // It leaves at some moment in the queue or the prompt, or else at the first token.
          const signal = action < 15 ? AbortSignal.timeout(2 * edit) : undefined;
          const leave = (response: Response) => response.body.cancel();
          const ended = post({ ...ENDLESS, messages, stream: true }, headers, { signal }).then(leave);
          await ended.catch((error) => expect(signal?.aborted, error).toBe(true));
          tally.aborted++;
        } else {
          if (action < 22) await forget(id);
          const body = { ...HELLO, messages, temperature: 0, logprobs: true, ignore_eos: true };
          const { completions } = client.chat;
          const { choices, usage } = await (action < 60
            ? completions.create(body, { headers })
            : completions
                .stream({ ...body, stream_options: { include_usage: true } }, { headers })
                .finalChatCompletion());
          expect(usage.clm.exact || reuse === "suffix").toBe(true);
          if (usage.clm.exact) await compareWithCold(messages, choices[0]);
          else tally.moved++;
        }
      };
    }

    const clients = Array.from({ length: CLIENTS }, (_, index) => makeClient(index));
    const memory: { heap: number; rss: number }[] = [];
    let sent = 0;
    for (let round = 1; round <= ROUNDS; round++) {
      await Promise.all(
        clients.map(async (send) => {
          while (sent < (REQUESTS * round) / ROUNDS) await send(++sent);
        }),
      );
      await expectIdle(engine);
      collectGarbage();
      const { heapUsed, rss } = process.memoryUsage();
      memory.push({ heap: Math.round(heapUsed / MIB), rss: Math.round(rss / MIB) });
    }
    const { pages, totals } = engine.stats();
    console.log(JSON.stringify({ ...tally, pages, preemptions: totals.preemptions, memory }));

    expect(errors).toEqual([]);
    expect(Math.min(tally.compared, tally.moved, tally.aborted, tally.refused)).toBeGreaterThan(0);
    expect(tally.largestGap).toBeLessThan(engine.info.device === "cpu" ? 1e-5 : 0.2);
    expect(pages.free + pages.evictable).toBe(pages.total);
    await expect.poll(() => server.metric("clm_open_requests"), PATIENCE).toBe(0);
    // The first two rounds warm up the heaps of all the threads.
    expect(memory[ROUNDS - 1].heap - memory[1].heap).toBeLessThan(10);
    expect(memory[ROUNDS - 1].rss - memory[1].rss).toBeLessThan(100);
    await Promise.all([server.close(), cold.close()]);
    await expect.poll(() => engine.stats().contexts, PATIENCE).toBe(0);
  },
);
