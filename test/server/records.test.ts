import { expect, test, vi } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { tinyEngine } from "../engine/support.js";
import { connect, HELLO, launch, PATIENCE, start, user } from "./support.js";

const engine = await tinyEngine("one-layer");
const PRIVATE = { ...HELLO, messages: [user("private")], temperature: 0 };

test("every reply has an id, and one record under it that holds nothing that the client wrote", async () => {
  const records = [];
  const { url, post } = await start(engine, {
    apiKeys: ["private-1", "private-2"],
    onRequest: (record) => records.push(record),
  });
  const ids = [];
  for (const send of [
    () => post(PRIVATE, { "x-context-id": "private" }),
    () => connect(url, "private-2").post({ ...PRIVATE, stream: true }, {}, { path: "messages" }),
    () => post({ ...PRIVATE, private: 1 }),
    () => fetch(`${url}/private`),
    () => fetch(`${url}/v1/models/private`),
    () => fetch(`${url}/health`),
  ]) {
    const response = await send();
    await response.text();
    ids.push(response.headers.get("x-request-id"));
  }
  await expect.poll(() => records.map(({ id }) => id), PATIENCE).toEqual(ids);
  expect(new Set(ids).size).toBe(6);
  expect(records).toMatchObject([
    {
      route: "/v1/chat/completions",
      status: 200,
      code: null,
      caller: "key 1",
      context: "named",
      usage: { generatedTokens: 4 },
    },
    {
      route: "/v1/messages",
      status: 200,
      code: null,
      caller: "key 2",
      context: "unnamed",
      usage: { generatedTokens: 4 },
    },
    { status: 400, code: "unsupported_parameter", usage: null },
    { route: "other", status: 404 },
    { route: "/v1/models/:id", status: 401, caller: null },
    { route: "/health", status: 200 },
  ]);
  expect(JSON.stringify(records)).not.toContain("private");
});

test("a hook that fails is reported, and fails no request", async () => {
  const onError = vi.fn();
  const { chat } = await start(engine, { onRequest: () => Promise.reject("broken"), onError });
  await chat(HELLO.messages);
  await expect.poll(() => onError.mock.calls).toEqual([["broken"]]);
});

test("clm serve logs requests when told to, and takes the names of sessions", async () => {
  const flags = [
    "--log-requests",
    "--session-header",
    "a",
    "--session-header",
    "b",
    "--session-field",
    "user",
  ];
  const { child, exited, listening } = launch(["--model", await tinyCheckpoint("one-layer"), ...flags]);
  await (await listening()).chat(PRIVATE.messages, { a: "1" });
  child.kill();
  const lines = (await exited).log.split("\n").filter((line) => line.startsWith("{"));
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([{ status: 200, context: "session" }]);
});
