// The real client packages, given only a base URL, a key and a model.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { ContextOverflowError } from "@langchain/core/errors";
import { HumanMessage } from "@langchain/core/messages";
import { tool as langChainTool } from "@langchain/core/tools";
import { ChatOpenAI } from "@langchain/openai";
import * as agents from "@openai/agents";
import * as ai6 from "ai";
import * as ai7 from "ai7";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { beforeEach, expect, test, vi } from "vitest";
import { clm } from "../../ts/ai-sdk/index.js";
import type { Engine } from "../../ts/index.js";
import { prose } from "../engine/support.js";
import { collect, MODEL as model, start, user } from "../server/support.js";
import { ANSWER, ASIDE, CITY, place, QUESTION, verdict, watchRequests, weatherEngine } from "./support.js";

agents.setTracingDisabled(true);
agents.setTraceProcessors([]);
for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"])
  vi.stubEnv(name, undefined);
vi.stubGlobal("AI_SDK_LOG_WARNINGS", false);

// No client may reach anything but the test's own server.
const realFetch = fetch;
vi.stubGlobal("fetch", (target, init) => {
  expect(new URL(target.url ?? target).origin).toBe(url);
  return realFetch(target, init);
});

const apiKey = "secret";
let engine: Engine;
let url: string;
let baseURL: string;
let openai: OpenAI;
let anthropic: Anthropic;
let runner: agents.Runner;
beforeEach(async () => {
  engine = await weatherEngine();
  const server = await start(engine, { apiKeys: [apiKey] });
  [url, baseURL] = [server.url, `${server.url}/v1`];
  openai = new OpenAI({ baseURL, apiKey });
  anthropic = new Anthropic({ baseURL: url, apiKey });
  runner = new agents.Runner({ modelProvider: new agents.OpenAIProvider({ baseURL, apiKey }) });
  return () => server.close();
});

const lastRequest = watchRequests();
const messages = [user(QUESTION)];
const description = "Gives the weather.";

type Weather = (input: { city: string }) => string;
/** The same four things, in each client's own way. `loop` runs whole and streamed. */
interface Client {
  text(): Promise<string>;
  stream(): Promise<string[]>;
  loop(weather: Weather, stream: boolean): Promise<string>;
  object(): Promise<unknown>;
}

const chat: Client = {
  text: async () => (await openai.chat.completions.create({ model, messages })).choices[0].message.content,
  async stream() {
    const chunks = await collect(await openai.chat.completions.create({ model, messages, stream: true }));
    return chunks.map(({ choices }) => choices[0].delta.content ?? "");
  },
  loop(weather, stream) {
    const tools = [zodFunction({ name: "weather", parameters: place, function: weather })];
    return openai.chat.completions.runTools({ model, messages, tools, stream }).finalContent();
  },
  async object() {
    const response_format = zodResponseFormat(verdict, "verdict");
    return (await openai.chat.completions.parse({ model, messages, response_format })).choices[0].message
      .parsed;
  },
};

const responses: Client = {
  text: async () => (await openai.responses.create({ model, input: QUESTION })).output_text,
  async stream() {
    const events = await collect(openai.responses.stream({ model, input: QUESTION }));
    return events.filter(({ type }) => type === "response.output_text.delta").map(({ delta }) => delta);
  },
  async loop(weather, stream) {
    const tools = [zodResponsesFunction({ name: "weather", parameters: place })];
    const ask = (input) =>
      stream
        ? openai.responses.stream({ model, tools, input }).finalResponse()
        : openai.responses.parse({ model, tools, input });
    const { output } = await ask(messages);
    const { call_id, parsed_arguments } = output.at(-1);
    const result = { type: "function_call_output", call_id, output: weather(parsed_arguments) };
    return (await ask([...messages, ...output, result])).output[0].content[0].text;
  },
  async object() {
    const text = { format: zodTextFormat(verdict, "verdict") };
    return (await openai.responses.parse({ model, input: QUESTION, text })).output_parsed;
  },
};

const asked = { model, messages, max_tokens: 1024 };
const anthropicSdk: Client = {
  text: async () => (await anthropic.messages.create(asked)).content[0].text,
  async stream() {
    const pieces: string[] = [];
    await anthropic.messages
      .stream(asked)
      .on("text", (text) => pieces.push(text))
      .done();
    return pieces;
  },
  async loop(run, stream) {
    const tools = [betaZodTool({ name: "weather", description, inputSchema: place, run })];
    return (await anthropic.beta.messages.toolRunner({ ...asked, tools, stream })).content[0].text;
  },
  object: async () =>
    (await anthropic.messages.parse({ ...asked, output_config: { format: zodOutputFormat(verdict) } }))
      .parsed_output,
};

const aiSdk = (ai, model): Client => ({
  text: async () => (await ai.generateText({ model, prompt: QUESTION })).text,
  stream: () => collect(ai.streamText({ model, prompt: QUESTION }).textStream),
  async loop(execute, stream) {
    const tools = { weather: ai.tool({ description, inputSchema: place, execute }) };
    return (
      await ai[stream ? "streamText" : "generateText"]({
        model,
        prompt: QUESTION,
        tools,
        stopWhen: ai.stepCountIs(3),
      })
    ).text;
  },
  async object() {
    const { object } = await ai.generateObject({ model, prompt: QUESTION, schema: verdict });
    const output = ai.Output.object({ schema: verdict });
    verdict.parse(await ai.streamText({ model, prompt: QUESTION, output }).output);
    return object;
  },
});

const agent = (more = {}) =>
  new agents.Agent({ name: "Forecaster", instructions: "Be brief.", model, ...more });
const agentsSdk: Client = {
  text: async () => (await runner.run(agent(), QUESTION)).finalOutput,
  stream: async () => collect((await runner.run(agent(), QUESTION, { stream: true })).toTextStream()),
  async loop(execute, stream) {
    const tools = [agents.tool({ name: "weather", description, parameters: place, execute })];
    const result = await runner.run(agent({ tools }), QUESTION, { stream });
    await result.completed;
    return result.finalOutput;
  },
  object: async () => (await runner.run(agent({ outputType: verdict }), QUESTION)).finalOutput,
};

const langChainModel = (more = {}) => new ChatOpenAI({ model, apiKey, configuration: { baseURL }, ...more });
const langChain = (more = {}): Client => ({
  text: async () => (await langChainModel(more).invoke(QUESTION)).text,
  stream: async () => (await collect(await langChainModel(more).stream(QUESTION))).map(({ text }) => text),
  async loop(run, stream) {
    const weather = langChainTool(run, { name: "weather", description, schema: place });
    const bound = langChainModel(more).bindTools([weather]);
    // Not `streaming: true`, with which LangChain downloads a tokenizer.
    const ask = async (input) =>
      stream ? (await collect(await bound.stream(input))).reduce((a, b) => a.concat(b)) : bound.invoke(input);
    const reply = await ask(QUESTION);
    return (await ask([new HumanMessage(QUESTION), reply, await weather.invoke(reply.tool_calls[0])])).text;
  },
  object: () => langChainModel(more).withStructuredOutput(verdict).invoke(QUESTION),
});

test.each(
  Object.entries({
    "openai, Chat Completions": () => chat,
    "openai, Responses": () => responses,
    "@anthropic-ai/sdk": () => anthropicSdk,
    "@ai-sdk/openai": () => aiSdk(ai6, createOpenAI({ baseURL, apiKey })(model)),
    "@ai-sdk/openai, chat": () => aiSdk(ai6, createOpenAI({ baseURL, apiKey }).chat(model)),
    "@ai-sdk/anthropic": () => aiSdk(ai6, createAnthropic({ baseURL, apiKey })(model)),
    "our provider, AI SDK 6": () => aiSdk(ai6, clm(engine)),
    "our provider, AI SDK 7": () => aiSdk(ai7, clm(engine)),
    "@openai/agents": () => agentsSdk,
    "@langchain/openai": () => langChain(),
    "@langchain/openai, Responses": () => langChain({ useResponsesApi: true }),
  }),
)("%s: text, streaming, a tool loop and structured output", async (_, open) => {
  const client = open();
  expect(await client.text()).toBe(ANSWER);
  expect((await client.stream()).join("")).toBe(ANSWER);
  for (const stream of [false, true]) {
    const weather = vi.fn(() => "Warm");
    expect(await client.loop(weather, stream)).toBe(ANSWER);
    expect(weather.mock.calls.map(([input]) => input)).toEqual([{ city: CITY }]);
    const [reply, result] = lastRequest().messages.slice(-2);
    expect(JSON.stringify(reply.content)).toContain(ASIDE);
    expect(JSON.parse(reply.tool_calls[0].function.arguments)).toEqual({ city: CITY });
    expect(result).toMatchObject({ role: "tool", tool_call_id: reply.tool_calls[0].id, content: "Warm" });
  }
  const object = await client.object();
  expect(verdict.parse(object)).toEqual(object);
});

test.each([20_000, 150_000])("clients recognise a prompt of %i words as too long", async (words) => {
  const long = prose(1, words);
  for (const useResponsesApi of [false, true]) {
    const error = await langChainModel({ useResponsesApi })
      .invoke(long)
      .catch((thrown) => thrown);
    expect(ContextOverflowError.isInstance(error)).toBe(true);
  }
  await expect(anthropic.messages.create({ ...asked, messages: [user(long)], stream: true })).rejects.toThrow(
    /prompt is too long/,
  );
});

test("each client finds the request's id, the model, and a wrong key", async () => {
  const replies = [
    await openai.responses.create({ model, input: QUESTION }),
    await anthropic.messages.create(asked),
  ];
  for (const { _request_id } of replies) expect(_request_id).toMatch(/^req_\w{32}$/);
  expect(await collect(anthropic.models.list())).toMatchObject([
    { id: model, type: "model", owned_by: "clm-engine" },
  ]);
  const refused = new Anthropic({ baseURL: url, apiKey: "wrong" }).models.list();
  await expect(refused).rejects.toMatchObject({
    status: 401,
    error: { type: "error", error: { type: "authentication_error" } },
  });
  expect((await new Anthropic({ baseURL: url, authToken: apiKey }).messages.create(asked)).role).toBe(
    "assistant",
  );
});
