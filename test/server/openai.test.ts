import OpenAI from "openai";
import { expect, test } from "vitest";
import { createEngine } from "../../ts/index.js";
import { prose, tinyEngine } from "../engine/support.js";
import { realModel } from "../support/hub.js";
import { collect, ENDLESS, expectError, expectIdle, HELLO, MODEL, PATIENCE, start, user } from "./support.js";

const engine = await tinyEngine("hybrid-2");
const { client, post, chat, url, metric } = await start(engine);
const SEEDED = { ...HELLO, max_tokens: 40, seed: 7, temperature: 0.9, reasoning_effort: "none" as const };

test("a reply is the engine's own, whole or streamed", async () => {
  const options = { maxTokens: 40, seed: 7, temperature: 0.9, thinking: false, logprobs: 3, ignoreEos: true };
  const direct = await engine.createContext().chat({ messages: HELLO.messages, ...options });
  const body = { ...SEEDED, logprobs: true, top_logprobs: 3, ignore_eos: true };
  const whole = await client.chat.completions.create(body);
  const streamed = await client.chat.completions
    .stream({ ...body, stream_options: { include_usage: true } })
    .finalChatCompletion();

  for (const { choices, usage, model } of [whole, streamed]) {
    const [{ message, logprobs, finish_reason }] = choices;
    expect([model, message.content, finish_reason]).toEqual([MODEL, direct.message.content, "length"]);
    expect(logprobs.content.map(({ logprob }) => logprob)).toEqual(direct.logprobs.map((s) => s.logprob));
    expect(
      Buffer.from(logprobs.content.flatMap(({ bytes }) => bytes))
        .toString()
        .trim(),
    ).toBe(message.content.trim());
    expect(logprobs.content[0].top_logprobs).toHaveLength(3);
    const { promptTokens } = direct.usage;
    expect(usage).toMatchObject({
      prompt_tokens: promptTokens,
      completion_tokens: 40,
      total_tokens: promptTokens + 40,
    });
  }
});

test("a stream has OpenAI's framing, and usage only when asked", async () => {
  const response = await post({ ...SEEDED, stream: true });
  expect(response.headers.get("content-type")).toMatch(/^text\/event-stream/);
  const frames = (await response.text()).split("\n\n");
  expect(frames.splice(-2)).toEqual(["data: [DONE]", ""]);
  const chunks = frames.map((frame) => JSON.parse(frame.slice("data: ".length)));
  expect(chunks[0]).toMatchObject({
    object: "chat.completion.chunk",
    choices: [{ delta: { role: "assistant" } }],
  });
  expect(new Set(chunks.map(({ id }) => id)).size).toBe(1);
  expect(chunks.filter(({ choices }) => choices[0].finish_reason)).toEqual([chunks.at(-1)]);
  expect(chunks.some((chunk) => "usage" in chunk)).toBe(false);
});

test("reasoning comes apart from the content", async () => {
  const body = { ...SEEDED, reasoning_effort: "high" as const };
  const { message } = (await client.chat.completions.create(body)).choices[0];
  const chunks = await collect(await client.chat.completions.create({ ...body, stream: true }));
  expect(message.reasoning_content).not.toBe("");
  expect(chunks.map(({ choices }) => choices[0].delta.reasoning_content).join("")).toBe(
    message.reasoning_content,
  );
});

test("a stop string ends the reply", async () => {
  const { content } = (await client.chat.completions.create(SEEDED)).choices[0].message;
  const stop = /(?<=...)[a-z]/.exec(content)[0];
  const [choice] = (await client.chat.completions.create({ ...SEEDED, stop })).choices;
  expect([choice.message.content.trim(), choice.finish_reason]).toEqual([
    content.split(stop)[0].trim(),
    "stop",
  ]);
});

test("content parts, the developer role, nulls and neutral values change nothing", async () => {
  const plain = await chat([{ role: "system", content: "Be brief." }, user("Hello")], {}, { seed: 1 });
  const messages = [
    { role: "developer", content: "Be brief." },
    { role: "user", content: [{ type: "text", text: "Hello" }] },
  ];
  const extras = {
    n: 1,
    frequency_penalty: 0,
    logit_bias: {},
    stop: null,
    tools: null,
    user: "ann",
    top_k: null,
  };
  expect((await chat(messages, {}, { seed: 1, ...extras })).choices).toEqual(plain.choices);
});

test("completions take text or ids, stream, and default to 16 tokens", async () => {
  const body = { model: MODEL, temperature: 0, logprobs: 2, ignore_eos: true };
  const direct = await engine
    .createContext()
    .complete({ prompt: [5, 6], temperature: 0, maxTokens: 16, ignoreEos: true });
  const [{ text, logprobs }] = (await client.completions.create({ ...body, prompt: [5, 6] })).choices;
  expect(text).toBe(direct.text);
  expect(logprobs.top_logprobs.map((top, i) => top[logprobs.tokens[i]])).toEqual(logprobs.token_logprobs);

  const chunks = await collect(await client.completions.create({ ...body, prompt: [[5, 6]], stream: true }));
  expect(chunks.map(({ choices }) => choices[0].text).join("")).toBe(text);
  expect(chunks.flatMap(({ choices }) => choices[0].logprobs.text_offset)).toEqual(logprobs.text_offset);
  const fromText = await client.completions.create({ ...body, prompt: ["Hello"] });
  expect(fromText.choices[0].logprobs.text_offset[0]).toBe(5);
});

const TOOL = { type: "function", function: { name: "f" } };
test.each([
  [{ n: 129 }, "n"],
  [{ best_of: 2 }, "best_of"],
  [{ guided_regex: "a+" }, "guided_regex"],
  [{ constructor: 1 }, "constructor"],
  [{ messages: [{ role: "assistant", function_call: {} }] }, "messages[0].function_call"],
  [{ messages: [{ role: "user", content: [{ type: "image_url" }] }] }, "messages[0].content[0]"],
  [{ messages: [null] }, "messages[0]"],
  [{ messages: [] }, "messages"],
  [{ top_p: 2 }, "top_p"],
  [{ top_logprobs: 2 }, "top_logprobs"],
  [{ max_completion_tokens: 0 }, "max_completion_tokens"],
  [{ tools: [TOOL], tool_choice: "always" }, "tool_choice"],
  [{ chat_template_kwargs: { messages: [] } }, "chat_template_kwargs"],
])("%j is refused by name, before a stream starts", async (fields, param) => {
  const error = { type: "invalid_request_error", param, message: expect.stringContaining(param) };
  await expectError(post({ ...HELLO, stream: true, ...fields }), 400, error);
});

test("other mistakes get OpenAI's statuses and codes", async () => {
  await expectError(post("{"), 400, { code: "invalid_json" });
  await expectError(post("[]"), 400, { code: "invalid_value" });
  await expectError(post({ ...HELLO, messages: [user(prose(1, 20_000))] }), 400, {
    code: "context_length_exceeded",
  });
  await expectError(post({ prompt: [1e6] }, {}, { path: "completions" }), 400, { code: "invalid_value" });
  await expectError(post({ prompt: ["a", "b"] }, {}, { path: "completions" }), 400, { param: "prompt[1]" });
  await expectError(fetch(`${url}/v1/chat/completions`), 405, { code: "method_not_allowed" });
  await expectError(fetch(`${url}/v1/secret-text`), 404, { code: "unknown_url" });
  await expect(client.chat.completions.create({ ...HELLO, model: "gpt" })).rejects.toThrow(
    OpenAI.NotFoundError,
  );
  expect(await (await fetch(`${url}/metrics`)).text()).not.toContain("secret");
  expect(await metric('clm_errors_total{code="invalid_json"}')).toBe(1);
  expect(await metric("clm_generated_tokens_total")).toBe(engine.stats().totals.generatedTokens);
});

test("the model is listed, under a name that may hold a slash", async () => {
  const other = (await start(engine, { modelName: "org/name" })).client;
  expect((await other.models.list()).data).toEqual([await other.models.retrieve("org/name")]);
  await expect(other.models.retrieve(MODEL)).rejects.toMatchObject({ code: "model_not_found" });
});

test.each([true, false])("an abort frees the request's work (stream: %s)", async (stream) => {
  const before = engine.stats().totals.generatedTokens;
  const controller = new AbortController();
  const reply = client.chat.completions.create({ ...ENDLESS, stream }, { signal: controller.signal });
  if (stream) await reply;
  await expect.poll(() => engine.stats().running, PATIENCE).toBe(1);
  controller.abort();
  if (!stream) await expect(reply).rejects.toThrow(OpenAI.APIUserAbortError);
  await expectIdle(engine);
  expect(engine.stats().totals.generatedTokens - before).toBeLessThan(ENDLESS.max_tokens);
  expect(await metric("clm_open_requests")).toBe(0);
});

test.skipIf(!realModel)(
  "the client's tool loop runs on a trained model (needs a full run and the hub)",
  async () => {
    await using real = await createEngine({ model: realModel, cacheBytes: 2 ** 27 });
    const server = await start(real);
    const cities: string[] = [];
    const weather = {
      name: "get_weather",
      description: "Gives the weather in a city.",
      parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
      parse: JSON.parse,
      function: ({ city }) => {
        cities.push(city);
        return "It is 21 degrees and sunny.";
      },
    };
    const request = { model: MODEL, temperature: 0, max_tokens: 64, stream: true as const };
    const tools = [{ type: "function" as const, function: weather }];
    const runner = server.client.chat.completions.runTools({
      ...request,
      tools,
      messages: [user("What is the weather in Paris?")],
      tool_choice: { type: "function", function: { name: "get_weather" } },
    });
    expect((await runner.finalChatCompletion()).choices[0].finish_reason).toBe("tool_calls");
    expect(cities).toEqual(["Paris"]);

    const next = server.client.chat.completions.runTools({
      ...request,
      tools,
      messages: runner.messages,
      tool_choice: "none",
      stream_options: { include_usage: true },
    });
    const { choices, usage } = await next.finalChatCompletion();
    expect(choices[0].message.content).toMatch(/\w/);
    expect(usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(0);
    await server.close();
  },
);
