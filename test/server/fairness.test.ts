// One key cannot lock another out.
import { expect, test } from "vitest";
import { Queue } from "../../ts/server/queue.js";
import { tinyEngine } from "../engine/support.js";
import { some } from "../support/size.js";
import { connect, ENDLESS, expectError, expectIdle, HELLO, PATIENCE, start } from "./support.js";

const engine = await tinyEngine("hybrid-2");

async function twoKeys(options = {}) {
  const ann = await start(engine, { apiKeys: ["ann", "bob"], ...options });
  return { ann, bob: connect(ann.url, "bob") };
}

test.each(
  some(1, [
    [512, 1],
    [200, 0],
  ]),
)("while one key has %i long replies, another's is served at once", async (count, displaced) => {
  const { ann, bob } = await twoKeys();
  const controller = new AbortController();
  const ended: number[] = [];
  const flood = Array.from({ length: count }, () =>
    ann.post(ENDLESS, {}, { signal: controller.signal }).then(
      ({ status }) => ended.push(status),
      () => {},
    ),
  );
  await expect.poll(() => engine.stats().running + engine.stats().waiting, PATIENCE).toBe(count);

  const before = engine.stats().totals.steps;
  const stream = await bob.client.chat.completions.create({ ...HELLO, max_tokens: 1, stream: true });
  for await (const chunk of stream) expect(chunk.choices).toHaveLength(1);
  // The count takes in the steps that ran while HTTP did its part. Waiting for a place would take 30,000.
  expect(engine.stats().totals.steps - before).toBeLessThan(1000);
  await expect.poll(() => ended, PATIENCE).toEqual(Array(displaced).fill(429));

  controller.abort();
  await Promise.all(flood);
  await expectIdle(engine);
});

test("keys that both want all of a full server end with equal shares, and streams go last", async () => {
  const { ann, bob } = await twoKeys({ maxRequests: 4 });
  const whole = ann.post(ENDLESS);
  await expect.poll(() => engine.stats().running, PATIENCE).toBe(1);
  const streams: Response[] = [];
  const open = async (key) => streams.push(await key.post({ ...ENDLESS, stream: true }));
  for (const key of [ann, ann, ann, bob]) await open(key);
  await expectError(whole, 429, { code: "queue_full" });
  const youngest = streams.splice(2, 1)[0].text();
  await open(bob);
  expect(await youngest).toMatch(/"code":"queue_full"}}\n\n$/);
  for (const key of [ann, bob]) await expectError(key.post(HELLO), 429, { code: "queue_full" });
  expect(streams.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
  await Promise.all(streams.map(({ body }) => body.cancel()));
  await expectIdle(engine);
});

test("the bytes of bodies are shared in the same way", () => {
  const queue = new Queue(100, 1000);
  const send = (namespace: string, bytes: number) => {
    const ticket = queue.enter(new Request("http://localhost"), namespace);
    ticket.charge(bytes);
    return ticket;
  };
  const held = [1, 2, 3, 4].map(() => send("ann", 250));
  send("bob", 300);
  expect(held.map(({ signal }) => signal.aborted)).toEqual([false, false, true, true]);
  expect(() => send("bob", 300)).toThrow(/as much text/);
});

test("one key's contexts do not crowd out another's, idle or in use", async () => {
  const { ann, bob } = await twoKeys({ maxContexts: 4 });
  const named = (id) => ({ "x-context-id": `${id}` });
  for (const id of ["a", "b"]) await bob.chat(HELLO.messages, named(id));
  for (let id = 0; id < 6; id++) await ann.chat(HELLO.messages, named(id));
  const busy = await Promise.all([6, 7, 8, 9].map((id) => ann.post({ ...ENDLESS, stream: true }, named(id))));
  await Promise.all(busy.map(({ body }) => body.cancel()));
  await expect.poll(() => ann.metric("clm_contexts"), PATIENCE).toBe(4);
  expect([await bob.forget("a"), await bob.forget("b")]).toEqual([true, true]);
});
