// Responses and Messages, past what the clients' defaults reach.
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { generateText, streamText } from "ai";
import { expect, test } from "vitest";
import { Items } from "../../ts/server/items.js";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { watchRequests } from "../clients/support.js";
import { prose, tinyEngine } from "../engine/support.js";
import { scriptedModel } from "../text/scripted.js";
import { PLAIN_TEMPLATE } from "../text/support.js";
import {
  baseOf,
  collect,
  connect,
  ENDLESS,
  expectError,
  HELLO,
  MODEL as model,
  start,
  user,
} from "./support.js";

const engine = await tinyEngine("hybrid-2");
const lastRequest = watchRequests();
const [RESPONSES, MESSAGES] = [{ path: "responses" }, { path: "messages" }];
const OBJECT = { type: "object", properties: {} };

async function scripted(pieces: string[], kind: "dense" | "hybrid" = "hybrid") {
  const folder = await scriptedModel(pieces, { template: chatMlTemplate(kind) });
  const server = await start(await tinyEngine("one-layer", { model: folder, cacheBytes: 2 ** 24 }), {
    apiKeys: ["ann", "bob"],
  });
  return { ...server, anthropic: new Anthropic({ baseURL: server.url, apiKey: "ann", maxRetries: 0 }) };
}

/** A stream's events, each checked against its name. */
async function eventsOf(pending: Promise<Response>) {
  const frames = (await (await pending).text()).trim().split("\n\n");
  return frames.map((frame) => {
    const [, name, data] = /^event: (.*)\ndata: (.*)$/.exec(frame);
    expect(JSON.parse(data).type).toBe(name);
    return JSON.parse(data);
  });
}

test("reasoning is a block of its own, whole or streamed, and comes back as reasoning", async () => {
  const { client, anthropic, url } = await scripted(["Hmm", "</think>", "\n\nYes"]);
  const history = [
    user("Well?"),
    { role: "assistant", content: "Yes", reasoning_content: "Hmm" },
    user("Why?"),
  ];

  const asked = { ...HELLO, max_tokens: 9, thinking: { type: "enabled", budget_tokens: 1024 } };
  const { content } = await anthropic.messages.create(asked);
  expect(content).toEqual([
    { type: "thinking", thinking: "Hmm", signature: "unsigned" },
    { type: "text", text: "Yes" },
  ]);
  expect((await anthropic.messages.stream(asked).finalMessage()).content).toEqual(content);
  await anthropic.messages.create({ ...HELLO, messages: history.with(1, { role: "assistant", content }) });
  expect(lastRequest()).toMatchObject({ messages: history, thinking: false });

  const { output, usage } = await client.responses.stream({ model, input: "Well?" }).finalResponse();
  expect(usage).toMatchObject({ output_tokens: 4, output_tokens_details: { reasoning_tokens: 2 } });
  const both = await client.chat.completions.create({ model, messages: [user("Well?")], n: 2 });
  expect(both.usage.completion_tokens_details).toEqual({ reasoning_tokens: 4 });
  expect(output).toMatchObject([
    { type: "reasoning", summary: [{ text: "Hmm" }] },
    { content: [{ text: "Yes" }] },
  ]);
  await client.responses.create({ model, input: [history[0], ...output, history[2]] });
  expect(lastRequest().messages).toEqual(history);

  for (const store of [undefined, false]) {
    const settings = {
      model: createOpenAI({ baseURL: `${url}/v1`, apiKey: "ann" })(model),
      providerOptions: { openai: { store } },
    };
    const { messages } = await streamText({ ...settings, prompt: "Well?" }).response;
    await generateText({ ...settings, messages: [history[0], ...messages, history[2]] });
    expect(lastRequest().messages).toEqual(history);
  }
});

test("an item is held only for its own key, if it may be stored, and until its context is deleted", async () => {
  const { client, url, post, forget } = await scripted(["Yes"], "dense");
  const refer = async (more = {}) => {
    const { output } = await client.responses.create(
      { model, input: "Well?", ...more },
      { headers: { "x-context-id": "a" } },
    );
    return { model, input: [user("Well?"), { type: "item_reference", id: output[0].id }, user("Why?")] };
  };
  const gone = { param: "input[1]", message: expect.stringContaining("store: false") };
  const body = await refer();
  expect((await post(body, {}, RESPONSES)).status).toBe(200);
  await expectError(connect(url, "bob").post(body, {}, RESPONSES), 400, gone);
  await expectError(post(await refer({ store: false }), {}, RESPONSES), 400, gone);
  await forget("a");
  await expectError(post(body, {}, RESPONSES), 400, gone);
});

test("items past their limit are taken from the key that has the most, the longest unused first", () => {
  const items = new Items(60_000, 1300);
  const keep = (name: string) => items.keep({ namespace: name[0] }, name, { text: "x".repeat(100) });
  for (const name of ["b1", "a1", "a2", "a3"]) keep(name);
  items.recall("a", "a1");
  keep("a4");
  expect(["b1", "a1", "a2", "a3", "a4"].filter((name) => !items.recall(name[0], name))).toEqual(["a2"]);
  items.clear();
});

test("Codex's request works, and its namespaced and free-text tools are called as it declared them", async () => {
  const calls = [
    { name: "mcp__files__read", arguments: { path: "a" } },
    { name: "apply_patch", arguments: { input: "*** Begin\n" } },
  ];
  // With no tags, a template that knows no tools takes a reply of nothing but calls. A script cannot repeat a tag.
  const folder = await scriptedModel(
    calls.map((call) => `${JSON.stringify(call)}\n`),
    { template: PLAIN_TEMPLATE },
  );
  const { post, chat } = await start(await tinyEngine("one-layer", { model: folder, cacheBytes: 2 ** 24 }));
  const body = {
    model,
    instructions: "You write code.",
    input: [
      { type: "message", role: "developer", content: [{ type: "input_text", text: "Ask first." }] },
      { type: "message", role: "user", content: [{ type: "input_text", text: "Fix it." }] },
      { type: "reasoning", summary: [], content: null, encrypted_content: "from another provider" },
    ],
    tools: [
      {
        type: "custom",
        name: "apply_patch",
        description: "Edits.",
        format: { type: "grammar", syntax: "lark", definition: "start: /.+/" },
      },
      {
        type: "namespace",
        name: "mcp__files",
        description: "Files.",
        tools: [{ type: "function", name: "read", strict: false, parameters: OBJECT }],
      },
      { type: "web_search", external_web_access: false },
    ],
    ...{
      tool_choice: "auto",
      parallel_tool_calls: true,
      reasoning: { summary: "auto" },
      store: false,
      stream: true,
    },
    ...{
      include: ["reasoning.encrypted_content"],
      prompt_cache_key: "thread",
      client_metadata: { a: "b" },
      text: { verbosity: "low" },
    },
  };
  const events = await eventsOf(post(body, {}, RESPONSES));
  expect(events.map(({ sequence_number }) => sequence_number)).toEqual([...events.keys()]);
  const items = events.filter(({ type }) => type === "response.output_item.done").map(({ item }) => item);
  expect(items).toMatchObject([
    { type: "function_call", namespace: "mcp__files", name: "read" },
    { type: "custom_tool_call", name: "apply_patch", input: "*** Begin\n" },
  ]);
  expect(events.at(-1)).toMatchObject({ type: "response.completed", response: { output: items } });
  const { tools } = lastRequest();
  expect(tools.map((tool) => tool.function.name)).toEqual(["apply_patch", "mcp__files__read"]);

  const results = items.map(({ type, call_id }) => ({ type: `${type}_output`, call_id, output: "Done" }));
  const input = [
    { type: "additional_tools", role: "developer", tools: body.tools },
    ...body.input,
    ...items,
    ...results,
  ];
  const next = await eventsOf(
    post({ ...body, tools: null, input, parallel_tool_calls: false }, {}, RESPONSES),
  );
  expect(next.at(-1).response.output).toHaveLength(1);
  const sent = lastRequest().messages[3].tool_calls.map(({ function: f }) => ({
    name: f.name,
    arguments: JSON.parse(f.arguments),
  }));
  expect([sent, lastRequest().tools]).toEqual([calls, tools]);

  for (const parallel_tool_calls of [true, false]) {
    const { choices } = await chat(HELLO.messages, {}, { tools, parallel_tool_calls });
    expect(choices[0].message.tool_calls).toHaveLength(parallel_tool_calls ? 2 : 1);
  }
  const streamed = await (await post({ ...HELLO, tools, stream: true })).text();
  expect(streamed.match(/"tool_calls":\[\{"index":\d/g).map((each) => each.at(-1))).toEqual(["0", "1"]);
});

test("Claude Code's requests work, and each extends the last one's cache", async () => {
  const { post } = await start(engine, { maxTokens: 4 });
  const messages = [
    { role: "user", content: [{ type: "text", text: prose(1, 100), cache_control: { type: "ephemeral" } }] },
  ];
  const body = (turn: number) => ({
    ...{ model, messages, max_tokens: 32_000, stream: true, metadata: { user_id: "{}" }, a_new_beta: true },
    system: [
      { type: "text", text: `x-anthropic-billing-header: cc_version=2.1; cch=${turn};` },
      { type: "text", text: "You write code." },
    ],
    tools: [
      {
        name: "Bash",
        description: "Runs.",
        input_schema: { $schema: "https://json-schema.org/draft/2020-12/schema", ...OBJECT },
      },
    ],
    thinking: { type: "adaptive" },
    output_config: { effort: "high" },
    context_management: { edits: [{ type: "clear_thinking_20251015", keep: "all" }] },
  });
  const send = (turn: number) =>
    eventsOf(post(body(turn), { "anthropic-beta": "a-new-beta" }, { path: "messages?beta=true" }));
  const first = (await send(1)).at(-2).usage;
  messages.push(
    { role: "assistant", content: [{ type: "tool_use", id: "a", name: "Bash", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "a", content: "No", is_error: true }] },
    { role: "system", content: "Few tokens are left." },
  );
  const events = await send(2);
  const { usage, delta } = events.at(-2);
  expect(lastRequest().messages.slice(3)).toMatchObject([{ content: "Error: No" }, { role: "system" }]);
  expect(usage.cache_read_input_tokens).toBeGreaterThan(first.input_tokens - 16);
  expect([usage.output_tokens, delta.stop_reason]).toEqual([4, "max_tokens"]);
  expect(usage).toMatchObject({ ...events[0].message.usage, output_tokens: 4 });
  const counted = await (await post(body(3), {}, { path: "messages/count_tokens" })).json();
  expect(counted).toEqual({ input_tokens: usage.input_tokens + usage.cache_read_input_tokens });
});

test("a picture that a tool gives becomes a note to the model, so that the conversation can go on", async () => {
  const { post } = await start(engine, { maxTokens: 1 });
  const messages = [
    user("Look."),
    { role: "assistant", content: [{ type: "tool_use", id: "a", name: "Read", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "a", content: [{ type: "image" }] }] },
  ];
  const input = [
    user("Look."),
    { type: "function_call", call_id: "a", name: "view_image", arguments: "{}" },
    { type: "function_call_output", call_id: "a", output: [{ type: "input_image" }] },
  ];
  for (const [body, route] of [
    [{ ...HELLO, messages }, MESSAGES],
    [{ model, input }, RESPONSES],
  ]) {
    expect((await post(body, {}, route)).status).toBe(200);
    expect(lastRequest().messages[2]).toMatchObject({
      role: "tool",
      content: expect.stringMatching(/image is left out/),
    });
  }
});

test("Messages offers tools that are deferred or added after the others, and none that is withdrawn or hosted", async () => {
  const { post } = await start(engine);
  const tool = (name: string, more = {}) => ({ name, input_schema: OBJECT, ...more });
  const change = (type: string, name: string) => ({ type, tool: { type: "tool_reference", name } });
  const changes = [
    { type: "tool_addition", tool: { type: "tool_definition", definition: tool("added") } },
    ...[change("tool_removal", "gone"), change("tool_removal", "back"), change("tool_addition", "back")],
  ];
  const hosted = [{ type: "server_tool_use" }, { type: "advisor_tool_result" }, { type: "text", text: "Hi" }];
  const body = {
    ...HELLO,
    tools: [
      tool("deferred", { defer_loading: true }),
      { type: "advisor_20260301" },
      tool("gone"),
      tool("back"),
    ],
    messages: [
      user("Hello"),
      { role: "assistant", content: hosted },
      user("Go"),
      { role: "system", content: changes },
    ],
  };
  expect((await post(body, {}, MESSAGES)).status).toBe(200);
  const { tools, messages } = lastRequest();
  expect(tools.map((each) => each.function.name)).toEqual(["back", "deferred", "added"]);
  expect(messages.map(({ content }) => content)).toEqual(["Hello", "Hi", "Go"]);
});

test("Messages names the stop string that was met", async () => {
  const { anthropic } = await scripted(["One", " two é", "nd STOP three"], "dense");
  const ending = async (stop_sequences: string[]) => {
    const { stop_reason, stop_sequence, content } = await anthropic.messages
      .stream({ ...HELLO, stop_sequences })
      .finalMessage();
    return [stop_reason, stop_sequence, content[0].text];
  };
  expect(await ending(["STOP", "énd"])).toEqual(["stop_sequence", "énd", "One two "]);
  expect(await ending(["absent"])).toEqual(["end_turn", null, "One two énd STOP three"]);
});

test("Responses gives cached tokens, scores, a cut reply's status, and the length of a prompt", async () => {
  const { client } = await start(engine);
  const prompt = { model, input: prose(2, 100), reasoning: { effort: "none" } };
  const body = { ...prompt, max_output_tokens: 6, ignore_eos: true, top_logprobs: 2, seed: 1 };
  await client.responses.create(body);
  const { response } = (await collect(await client.responses.create({ ...body, stream: true }))).at(-1);
  expect(response).toMatchObject({
    status: "incomplete",
    incomplete_details: { reason: "max_output_tokens" },
  });
  expect(response.output[0].content[0].logprobs[0].top_logprobs).toHaveLength(2);
  expect(response.usage.input_tokens_details.cached_tokens).toBeGreaterThan(50);
  expect(response.usage.input_tokens_details.cache_write_tokens).toBe(0);
  expect((await client.responses.inputTokens.count(prompt)).input_tokens).toBe(response.usage.input_tokens);
});

test.each([
  ["responses", { previous_response_id: "resp_1" }, "previous_response_id"],
  ["responses", { background: true }, "background"],
  ["responses", { max_tokens: 1 }, "max_tokens"],
  ["responses", { tools: [{ type: "file_search" }] }, "tools[0]"],
  ["responses", { tool_choice: { type: "web_search" } }, "tool_choice"],
  ["responses", { input: [{ role: "user", content: [{ type: "input_image" }] }] }, "input[0].content[0]"],
  ["responses", { input: [{ role: "nobody", content: "" }] }, "input[0].role"],
  ["messages", { stop: ["a"] }, "stop"],
  ["messages", { tools: [{ type: "web_search_20250305", name: "web_search" }] }, "tools[0]"],
  ["messages", { messages: [{ role: "user", content: [{ type: "image" }] }] }, "messages[0].content[0]"],
  ["messages", { messages: [user("Hello"), { role: "assistant", content: "{" }] }, "messages[1]"],
  ["messages", { top_p: 2 }, "top_p"],
])("%s refuses %j by name", async (path, fields, name) => {
  const { post } = await start(engine);
  const error = { type: "invalid_request_error", message: expect.stringContaining(name) };
  await expectError(post({ ...baseOf(path), stream: true, ...fields }, {}, { path }), 400, error);
});

test("a stream that is stopped ends with its protocol's error", async () => {
  const { post, close } = await start(engine);
  const streams = [
    post({ ...ENDLESS, stream: true }, {}, MESSAGES),
    post({ model, input: "Hello", ignore_eos: true, stream: true }, {}, RESPONSES),
  ];
  await Promise.all(streams);
  const [messages, responses] = await Promise.all([...streams.map(eventsOf), close()]);
  expect(messages.at(-1)).toMatchObject({ type: "error", error: { type: "overloaded_error" } });
  expect(responses.slice(-2)).toMatchObject([
    { type: "error", code: "shutting_down" },
    { response: { status: "failed", error: { code: "shutting_down" } } },
  ]);
});
