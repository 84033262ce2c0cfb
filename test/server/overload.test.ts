import { expect, test } from "vitest";
import { createHandler } from "../../ts/server/index.js";
import { prose, tinyEngine } from "../engine/support.js";
import { collect, ENDLESS, expectError, expectIdle, HELLO, MODEL, PATIENCE, start, user } from "./support.js";

const engine = await tinyEngine("hybrid-2");

/** A call straight to a handler, where no socket buffers anything. */
const direct = (body: object) =>
  new Request("http://localhost/v1/chat/completions", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });
/** A body with no stated length, which never ends. */
const unending = (text: string) => ({
  body: new ReadableStream({ start: (stream) => stream.enqueue(Buffer.from(text)) }),
  duplex: "half",
});

test("a full queue answers 429 with Retry-After, and takes requests again once there is room", async () => {
  const { post, url, metric } = await start(engine, { maxRequests: 2 });
  const held = await Promise.all([1, 2].map(() => post({ ...ENDLESS, stream: true })));
  const refusal = await expectError(post(HELLO), 429, { type: "rate_limit_error", code: "queue_full" });
  expect(refusal.headers.get("retry-after")).toBe("1");
  expect((await fetch(`${url}/health`)).status).toBe(200);
  for (const response of held) await response.body.cancel();
  await expect.poll(() => metric("clm_open_requests"), PATIENCE).toBe(0);
  expect((await post(HELLO)).status).toBe(200);
});

test("bodies, messages and tokens have limits", async () => {
  const { post, chat, metric } = await start(engine, { maxBodyBytes: 1000, maxMessages: 2, maxTokens: 5 });
  await expectError(post({ ...HELLO, user: "x".repeat(1000) }), 413, { code: "body_too_large" });
  await expectError(post("", {}, unending("x".repeat(1001))), 413, { code: "body_too_large" });
  await expectError(post({ ...HELLO, messages: ["a", "b", "c"].map(user) }), 400, { param: "messages" });
  await expectError(post({ ...HELLO, max_tokens: 6 }), 400, { param: "max_tokens" });
  expect(
    (await chat(HELLO.messages, {}, { max_tokens: null, ignore_eos: true })).usage.completion_tokens,
  ).toBe(5);
  expect(await metric("clm_open_requests")).toBe(0);
});

test("a body that stalls or is abandoned gives its place back", async () => {
  const impatient = await start(engine, { stallMs: 50 });
  await expectError(impatient.post("", {}, unending("{")), 408, { code: "body_stalled" });

  const errors: unknown[] = [];
  const { post, metric } = await start(engine, { onError: (error) => errors.push(error) });
  const controller = new AbortController();
  const upload = post("", {}, { ...unending("{"), signal: controller.signal });
  await expect.poll(() => metric("clm_open_requests"), PATIENCE).toBe(1);
  controller.abort();
  await expect(upload).rejects.toThrow();
  await expect.poll(() => metric("clm_open_requests"), PATIENCE).toBe(0);
  expect(errors).toEqual([]);
});

test("a slow reader gets all that it missed in one chunk, not a queue of them", async () => {
  await using handler = createHandler(engine, { modelName: MODEL });
  const body = { ...ENDLESS, max_tokens: 500, temperature: 0, reasoning_effort: "none" };
  const response = await handler.fetch(direct({ ...body, stream: true }));
  await expectIdle(engine);
  const chunks = (await response.text()).match(/(?<=^data: ){.*/gm).map((json) => JSON.parse(json));
  const whole = await (await handler.fetch(direct(body))).json();
  expect(chunks.map(({ choices }) => choices[0].delta.content).join("")).toBe(
    whole.choices[0].message.content,
  );
  expect(chunks.length).toBeLessThan(8);
});

test("a reader that stops is dropped, with its work and its place", async () => {
  await using handler = createHandler(engine, { modelName: MODEL, stallMs: 50, maxRequests: 1 });
  const response = await handler.fetch(direct({ ...ENDLESS, stream: true }));
  await expectIdle(engine);
  await expect(response.text()).rejects.toMatch(/read nothing/);
  expect((await handler.fetch(direct(HELLO))).status).toBe(200);
});

test("a reply goes on while a long prompt is computed", async () => {
  const { post, chat } = await start(engine);
  const running = await post({ ...ENDLESS, stream: true });
  const before = engine.stats().totals;
  const { usage } = await chat([user(prose(9, 1000))], {}, { max_tokens: 1 });
  const after = engine.stats().totals;
  await running.body.cancel();
  expect(usage.clm.prefill_passes).toBeGreaterThan(1);
  // Every step drew a token for the running reply, but for the two that may be on the device.
  expect(after.generatedTokens - before.generatedTokens).toBeGreaterThanOrEqual(
    after.steps - before.steps - 2,
  );
  await expectIdle(engine);
});

test("closing refuses newcomers, and at its deadline tells those that remain", async () => {
  const handler = createHandler(engine, { modelName: MODEL });
  const streamed = (await handler.fetch(direct({ ...ENDLESS, stream: true }))).text();
  const whole = handler.fetch(direct(ENDLESS));
  await expect.poll(() => engine.stats().running, PATIENCE).toBe(2);
  const deadline = new AbortController();
  const closed = handler.close(deadline.signal);
  await expectError(handler.fetch(direct(HELLO)), 503, { code: "shutting_down" });
  expect(await (await handler.fetch(new Request("http://localhost/health"))).json()).toEqual({
    status: "draining",
  });
  deadline.abort();
  await closed;
  await expectError(whole, 503, { code: "shutting_down" });
  expect(await streamed).toMatch(/"code":"shutting_down"}}\n\n$/);
  await expectIdle(engine);
});

test("a server that closes mid-stream makes the client throw, so that no reply looks whole", async () => {
  const { client, close } = await start(engine);
  const reading = collect(await client.chat.completions.create({ ...ENDLESS, stream: true }));
  await Promise.all([expect(reading).rejects.toMatchObject({ code: "shutting_down" }), close()]);
});
