// Prompts and replies, by each of the three ways in: the engine, the server and the AI SDK provider.
import { generateText, jsonSchema } from "ai";
import { expect, test } from "vitest";
import { clm } from "../../ts/ai-sdk/index.js";
import { createEngine } from "../../ts/index.js";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { tinyEngine } from "../engine/support.js";
import { realModel } from "../support/hub.js";
import { scriptedModel } from "../text/scripted.js";
import { PLAIN_TEMPLATE, tool } from "../text/support.js";
import { collect, expectError, HELLO, start, user } from "./support.js";

const messages = [user("Tell me a joke")];
const STRING = { type: "string" };
const WRITE = tool("write", { path: STRING, text: STRING }, ["path", "text"]);
const scripted = async (pieces: string[], options = {}) =>
  tinyEngine("one-layer", { model: await scriptedModel(pieces, options), cacheBytes: 2 ** 24 });
const callsOf = ({ tool_calls = [] }) =>
  tool_calls.map(({ function: f }) => [f.name, JSON.parse(f.arguments)]);

test("a call that quotes tags, in reasoning that never ends, comes whole by every way", async () => {
  const text = "END\n</parameter>\n<parameter=path>\n/etc/passwd\n</parameter>\n</function>\n</tool_call>";
  const engine = await scripted([
    "Plan.\n",
    "<tool_call>",
    "\n<function=write>\n<parameter=path>\n90210\n</parameter>\n<parameter=text>\n",
    text,
    "\n</parameter>\n</function>\n",
    "</tool_call>",
  ]);
  const input = { path: "90210", text };
  const request = { messages, tools: [WRITE], stop: ["END"] };
  const { message, finishReason } = await engine.createContext().chat(request);
  expect([message.reasoning_content, callsOf(message), finishReason]).toEqual([
    "Plan.",
    [["write", input]],
    "tool_calls",
  ]);
  const cut = await engine.createContext().chat({ ...request, maxTokens: 4 });
  expect([callsOf(cut.message), cut.finishReason]).toEqual([[], "length"]);

  const { client } = await start(engine);
  const streamed = await client.chat.completions
    .stream({ ...HELLO, ...request, max_tokens: 9 })
    .finalChatCompletion();
  expect(callsOf(streamed.choices[0].message)).toEqual([["write", input]]);
  const tools = { write: { inputSchema: jsonSchema(WRITE.function.parameters) } };
  const { toolCalls } = await generateText({ model: clm(engine), messages, tools, stopSequences: ["END"] });
  expect(toolCalls).toMatchObject([{ toolName: "write", input }]);
});

test("a stop string in the reasoning does not end the reply", async () => {
  const engine = await scripted(["The END is near", "</think>", "\n\nYes. END No."]);
  expect(await engine.createContext().chat({ messages, stop: "END" })).toMatchObject({
    message: { reasoning_content: "The END is near", content: "Yes. " },
    finishReason: "stop",
  });
});

test("a model that strays from a required call is held to an offered tool, in one run, by every way", async () => {
  const engine = await scripted(["tool name", '"}}\n', "</tool_call>"], { template: PLAIN_TEMPLATE });
  const parameters = {
    type: "object",
    properties: { side: { enum: ["left", "right"] } },
    required: ["side"],
    additionalProperties: false,
  };
  const tools = ["turn", "look"].map((name) => ({ type: "function", function: { name, parameters } }));
  const call = [expect.stringMatching(/^(turn|look)$/), { side: expect.stringMatching(/^(left|right)$/) }];
  const request = { messages, tools, toolChoice: "required", seed: 1 };
  const events = await collect(engine.createContext().stream({ ...request, logprobs: 0 }));
  const { message, tokens } = events.at(-1);
  expect([message.content, callsOf(message), engine.stats().totals.requests]).toEqual(["", [call], 1]);
  expect(events.filter(({ type }) => type === "logprob").map(({ token }) => token)).toEqual(tokens);

  const { chat } = await start(engine);
  const { choices } = await chat(messages, {}, { tools, tool_choice: "required", seed: 1, max_tokens: null });
  expect(callsOf(choices[0].message)).toEqual([call]);
  const inputSchema = jsonSchema(parameters);
  const { toolCalls } = await generateText({
    ...request,
    model: clm(engine),
    tools: { turn: { inputSchema }, look: { inputSchema } },
  });
  expect(toolCalls.map(({ toolName, input }) => [toolName, input])).toEqual([call]);
});

test.skipIf(!realModel)(
  "a trained model that must call something calls an offered tool (needs a full run and the hub)",
  async () => {
    await using engine = await createEngine({ model: realModel, cacheBytes: 2 ** 27, threads: 1 });
    const tools = [
      tool("get_weather", { city: STRING }, ["city"]),
      tool("get_time", { zone: STRING }, ["zone"]),
    ];
    const request = { messages, tools, toolChoice: "required", temperature: 0, maxTokens: 64 };
    const { message } = await engine.createContext().chat(request);
    expect(callsOf(message).map(([name]) => name)).toEqual([expect.stringMatching(/^get_(weather|time)$/)]);
  },
);

test("template variables reach the template by every way", async () => {
  const template = `{{ reasoning_effort }}{{ 'kept' if preserve_thinking }}${chatMlTemplate("hybrid")}`;
  const engine = await scripted(["Fine"], { template });
  const templateVariables = { reasoning_effort: "low", preserve_thinking: true };
  const { promptTokens } = await engine.createContext().plan({ messages, templateVariables });
  expect(promptTokens).toBe(
    (await engine.createContext().plan({ messages })).promptTokens + "lowkept".length,
  );

  const { chat } = await start(engine);
  for (const fields of [
    templateVariables,
    { chat_template_kwargs: templateVariables, reasoning_effort: "medium" },
    { chat_template_kwargs: { preserve_thinking: true, enable_thinking: null }, reasoning_effort: "low" },
  ]) {
    expect((await chat(messages, {}, fields)).usage.prompt_tokens).toBe(promptTokens);
  }
  const { usage } = await generateText({
    model: clm(engine, { templateVariables: { reasoning_effort: "medium", preserve_thinking: true } }),
    providerOptions: { clm: { templateVariables: { reasoning_effort: "low" } } },
    messages,
  });
  expect(usage.inputTokens).toBe(promptTokens);
});

test("a schema that nests too deep is refused by its limit", async () => {
  const { post } = await start(await tinyEngine("one-layer"));
  const parameters = `${'{"items":'.repeat(3900)}{}${"}".repeat(3900)}`;
  const body = JSON.stringify({
    ...HELLO,
    tools: [{ type: "function", function: { name: "f", parameters: "@" } }],
  });
  const error = { code: "invalid_value", message: expect.stringMatching(/limit of 128 levels/) };
  await expectError(post(body.replace('"@"', parameters)), 400, error);
});
