// What servers do that OpenAI's own does not.

import { afterEach, expect, test, vi } from "vitest";
import { openAICompatible } from "../../../ts/agent/index.js";
import type { ChatRequest } from "../../../ts/text/chat.js";
import { type Body, chunksFor, failWith, type Handler, mockServer, sendChunks } from "../mock-server.js";
import { bashCall, FINISH, lastText, toolCall } from "../script.js";
import { play } from "../support.js";
import { messages, mockHost, responses } from "./hosts.js";

afterEach(() => vi.unstubAllEnvs());

const HELLO: ChatRequest = { messages: [{ role: "user", content: "Hello." }] };
const KEY = "sk-test-0123456789";

const streaming =
  (...chunks: object[]): Handler =>
  (response) => {
    sendChunks(response, ...chunks);
    response.end("data: [DONE]\n\n");
  };
const delta = (fields: object) => ({ choices: [{ delta: fields }] });
const ending = (finish_reason: string) => ({ choices: [{ delta: {}, finish_reason }] });

async function connected(script: Parameters<typeof mockServer>[0], extraBody?: Record<string, unknown>) {
  const { baseURL, requests } = await mockServer(script);
  return { model: openAICompatible({ baseURL, model: "m", backoffMs: 1, extraBody }), requests };
}

test.each([
  "abort",
  "error",
  "cancelled",
  "insufficient_system_resource",
  "network_error",
  "function_call_filter: MALFORMED_FUNCTION_CALL",
])("a reply that ends with %s is asked for again", async (reason) => {
  const { model } = await connected([streaming(...chunksFor("broken"), ending(reason)), "whole"]);
  expect((await model.chat(HELLO)).message.tool_calls).toEqual([bashCall("call_0", "whole")]);
});

test.each([
  ["eos", "tool_calls", 1],
  ["end_turn", "tool_calls", 1],
  ["model_length", "length", 1],
  ["content_filter", "stop", 0],
])("a reply that ends with %s gives %s", async (reason, finishReason, calls) => {
  const { model } = await connected([streaming(...chunksFor("ls"), ending(reason))]);
  const reply = await model.chat(HELLO);
  expect([reply.finishReason, reply.message.tool_calls?.length ?? 0]).toEqual([finishReason, calls]);
});

test.each([
  streaming(...chunksFor("touch half"), ending("function_call_filter: MALFORMED_FUNCTION_CALL")),
  failWith(500, "error parsing tool call: raw='grep context size', err=invalid character"),
  failWith(500, "Failed to parse tool call arguments as JSON"),
  streaming({ error: { message: "Failed to call a function.", code: "tool_use_failed" } }),
  (response) => response.writeHead(400).end('{"error": {"message": "No.", "code": "tool_use_failed"}}'),
])("the model is told of a call that the server could not read: %#", async (handler) => {
  const { model, requests } = await connected([handler]);
  expect(await play([], { model })).toMatchObject({ status: "completed", steps: 2 });
  expect(requests[1].body.messages.slice(2)).toEqual([
    { role: "assistant", content: expect.stringContaining("could not read the tool call") },
    { role: "user", content: expect.stringContaining("has a malformed tool call") },
  ]);
});

const GUIDED = { inputs: ["last"], guided: true, thinking: false };

test.each([
  streaming(ending("UNEXPECTED_TOOL_CALL")),
  failWith(500, "error parsing tool call: raw='ls'"),
  (response) => response.writeHead(400).end('{"error": {"message": "No.", "code": "tool_use_failed"}}'),
])("a guided run does without its working if the server refuses a call in it: %#", async (handler) => {
  const { model, requests } = await connected(({ tools }) => (tools ? FINISH : handler));
  expect((await play([], { model, ...GUIDED })).status).toBe("completed");
  expect(lastText(requests[requests.length - 1].body)).toContain("The task.\n\nBefore");
});

test("a guided run stops if its side call fails in another way", async () => {
  const { model } = await connected(({ tools }) => (tools ? FINISH : failWith(401, "No.")));
  await expect(play([], { model, ...GUIDED })).rejects.toMatchObject({ code: "ENDPOINT_FAILED" });
});

test("a stall names the content filter, whose note is no answer to a side call", async () => {
  const { model } = await connected(() => streaming(delta({ content: "Well" }), ending("content_filter")));
  expect((await play([], { model })).reason).toContain("stopped by the provider's content filter");
  expect((await model.chat(HELLO)).message.content).toBe("Well");
});

test("a call that is cut off before its arguments is not one without arguments", async () => {
  const cut = delta({ tool_calls: [{ index: 1, ...toolCall("b", "", "delete_all") }] });
  const { model } = await connected([streaming(...chunksFor("ls"), cut, ending("length"))]);
  expect((await model.chat(HELLO)).message.tool_calls).toEqual([bashCall("call_0", "ls")]);
});

test("an empty field hides neither reasoning nor a name that comes later", async () => {
  const { model } = await connected([
    streaming(
      delta({ reasoning_content: "", reasoning: "Hm." }),
      delta({ tool_calls: [{ index: 0, ...toolCall("a", "", "") }] }),
      delta({ tool_calls: [{ index: 0, ...bashCall("", "ls") }] }),
      ending("stop"),
    ),
  ]);
  const { message } = await model.chat(HELLO);
  expect(message).toMatchObject({ reasoning_content: "Hm.", tool_calls: [bashCall("a", "ls")] });
});

test.each([
  ["application/json", '{"error":"Unexpected endpoint or method."}'],
  ["text/html", "<title>Sign in</title>"],
])("a success of the type %s is quoted, after few retries", async (type, text) => {
  const { model, requests } = await connected(
    () => (response) => response.writeHead(200, { "content-type": type }).end(text),
  );
  await expect(model.chat(HELLO)).rejects.toThrow(`The answer is not a stream: ${text}`);
  expect(requests).toHaveLength(3);
});

test("a stream under the wrong type is read", async () => {
  const whole = streaming(...chunksFor("ls"), ending("stop"));
  const { model } = await connected([
    (response) => whole(response.writeHead(200, { "content-type": "application/json" })),
  ]);
  expect((await model.chat(HELLO)).message.tool_calls).toHaveLength(1);
});

test("a lack of credit is no overflow, in a status or in a stream", async () => {
  const message = "Prompt tokens limit exceeded: 14856 > 9376";
  const { model } = await connected([failWith(402, message), streaming({ error: { message, code: 402 } })]);
  for (const _ of [1, 2]) await expect(model.chat(HELLO)).rejects.toMatchObject({ code: "ENDPOINT_FAILED" });
});

test("a refusal inside a stream teaches like any other", async () => {
  const refusal = streaming({ error: { message: "temperature is not supported", code: 400 } });
  const { model, requests } = await connected((body) => (body.temperature ? refusal : "ls"));
  await model.chat({ ...HELLO, temperature: 0.7 });
  expect(requests).toHaveLength(2);
});

test.each([413, 429])("a request over the tokens of a whole minute is an overflow (%d)", async (status) => {
  const message = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 31000.";
  const { model } = await connected([failWith(status, message)]);
  const context = model.createContext({ namespace: "test" });
  await expect(context.chat(HELLO)).rejects.toMatchObject({ code: "PROMPT_TOO_LONG" });
  expect(context.info.maxContextTokens).toBe(30000);
});

test("other shapes of content, reasoning, calls and usage are read", async () => {
  const { model } = await connected([
    streaming(
      delta({ content: [{ type: "thinking", thinking: [{ type: "text", text: "Hm." }] }] }),
      { ...delta({ content: [{ type: "text", text: "Both." }] }), error: null },
      delta({ tool_calls: [{ index: 0, id: "a" }] }),
      delta({ tool_calls: [{ index: 0, function: { name: "bash", arguments: { command: "ls" } } }] }),
      delta({ tool_calls: [{ index: 0, ...bashCall("b", "pwd") }] }),
      ending("tool_calls"),
      ending(""),
      { usage: { prompt_tokens: 7, completion_tokens: 3 } },
    ),
  ]);
  expect(await model.chat(HELLO)).toMatchObject({
    message: {
      content: "Both.",
      reasoning_content: "Hm.",
      tool_calls: [bashCall("a", "ls"), bashCall("b", "pwd")],
    },
    usage: { promptTokens: 7, generatedTokens: 3 },
  });
});

test.each(["content", "reasoning", "reasoning_content", "tool_calls"])(
  "%s as an object is refused by name",
  async (field) => {
    const { model, requests } = await connected([
      streaming(delta({ [field]: { text: "a" } }), ending("stop")),
    ]);
    await expect(model.chat(HELLO)).rejects.toThrow(`choices[0].delta.${field} has a shape`);
    expect(requests).toHaveLength(1);
  },
);

test("a call goes back as it came: its arguments' spelling, and extra content from any chunk", async () => {
  const [call, extra_content] = [toolCall("a", '{ "command":  "ls" }'), { vendor: { token: 1 } }];
  const { model, requests } = await connected([
    streaming(
      delta({ tool_calls: [{ index: 0, ...call }] }),
      delta({ tool_calls: [{ index: 0, extra_content }] }),
      ending("stop"),
    ),
  ]);
  const { message } = await model.chat(HELLO);
  await model.chat({
    messages: [...HELLO.messages, message, { role: "tool", tool_call_id: "a", content: "x" }],
  });
  expect(requests[1].body.messages[1]).toEqual({
    role: "assistant",
    content: null,
    tool_calls: [{ ...call, extra_content }],
  });
});

test("the client adapts to each field that a host refuses, once", async () => {
  const refusals: Record<string, string> = {
    max_tokens: "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
    chat_template_kwargs: 'Unknown name "chat_template_kwargs", in {"temperature": 0.7}',
    stream_options: "stream_options: Extra inputs are not permitted",
    reasoning_content: "property 'reasoning_content' is unsupported",
    top_p: "topP is not allowed",
  };
  const { model, requests } = await connected((body) => {
    const field = Object.keys(refusals).find((name) => JSON.stringify(body).includes(`"${name}"`));
    return field ? failWith(400, refusals[field]) : "ls";
  });
  const history = [
    ...HELLO.messages,
    { role: "assistant" as const, content: "Hi.", reasoning_content: "Hm." },
  ];
  const request = { messages: history, maxTokens: 5, thinking: true, temperature: 0.7, topP: 0.9 };
  await model.chat(request);
  await model.chat(request);
  expect(requests).toHaveLength(7);
  expect(requests[6].body).toMatchObject({ max_completion_tokens: 5, temperature: 0.7 });
});

test("nothing is learnt from a request that fails anyway, and the user's own fields stay", async () => {
  const script = (body: Body) => (body.seed ? failWith(400, "Bad temperature, or is it seed") : "ls");
  const { model, requests } = await connected(script, { seed: 1 });
  for (const _ of [1, 2])
    await expect(model.chat({ ...HELLO, temperature: 0.7 })).rejects.toThrow("Bad temperature");
  expect(requests.map(({ body }) => body.temperature)).toEqual([0.7, undefined, 0.7, undefined]);
});

test("a cap that is too high is not moved to another field", async () => {
  const { model } = await connected([failWith(400, "max_tokens must be at most 4")]);
  await expect(model.chat({ ...HELLO, maxTokens: 5 })).rejects.toThrow("at most 4");
});

test.each([
  [
    {
      object: "error",
      message: "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens).",
    },
    4096,
  ],
  [
    [
      {
        error: {
          message: "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
        },
      },
    ],
    4096,
  ],
  [
    {
      error: {
        message: "Provider returned error",
        metadata: { raw: "prompt is too long: 5000 tokens > 4096 maximum" },
      },
    },
    4096,
  ],
  [{ error: { message: "Your request exceeded model token limit: 4096" } }, 4096],
  [{ error: { message: "No.", code: "context_length_exceeded" } }, undefined],
  [{ error: "`inputs` tokens + `max_new_tokens` must be <= 4096" }, undefined],
])("%j is an overflow", async (body, length) => {
  const { model } = await connected([(response) => response.writeHead(400).end(JSON.stringify(body))]);
  const context = model.createContext({ namespace: "test" });
  await expect(context.chat(HELLO)).rejects.toMatchObject({ code: "PROMPT_TOO_LONG" });
  expect(context.info.maxContextTokens).toBe(length);
});

test.each([
  { route: "/responses", rules: responses, sent: ["authorization"] },
  { route: "/messages", rules: messages("binding"), sent: ["authorization", "x-api-key"] },
])("$route gets the key that was named, and none from the environment", async ({ route, rules, sent }) => {
  for (const name of ["OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY"]) vi.stubEnv(name, KEY);
  const { baseURL, accepted } = await mockHost(rules, []);
  for (const apiKey of [undefined, KEY])
    await openAICompatible({ baseURL: baseURL + route, model: "m", apiKey }).chat(HELLO);
  const keyed = accepted.map(({ headers }) =>
    Object.keys(headers).filter((name) => /sk-test|unused/.test(`${headers[name]}`)),
  );
  expect(keyed.map((names) => names.sort())).toEqual([[], sent]);
});

test("the key of Messages does not follow a redirect", async () => {
  const other = await mockHost(messages("binding"), []);
  const { baseURL } = await mockServer([
    (response) => response.writeHead(307, { location: `${other.baseURL}/messages` }).end(),
  ]);
  const model = openAICompatible({ baseURL: `${baseURL}/messages`, model: "m", apiKey: KEY });
  await expect(model.chat(HELLO)).rejects.toThrow("307");
  expect(other.accepted).toEqual([]);
});
