import * as ai6 from "ai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import * as ai7 from "ai7";
import { expect, test } from "vitest";
import { z } from "zod";
import { clm } from "../../ts/ai-sdk/index.js";
import { toChatRequest } from "../../ts/ai-sdk/request.js";
import { createEngine } from "../../ts/index.js";
import { prose, tinyEngine } from "../engine/support.js";
import { collect, expectIdle, PATIENCE, start, user } from "../server/support.js";
import { realModel } from "../support/hub.js";

const engine = await tinyEngine("hybrid-2");
const TEXT = [user(prose(1, 60)), user(prose(2, 60)), user(prose(3, 60))];
/** A prompt that takes several steps, so that it can be stopped on the way. */
const LONG = { prompt: prose(4, 4000), maxOutputTokens: 1 };

test.each([false, true])("text and reasoning are the engine's own (thinking: %s)", async (thinking) => {
  const settings = { seed: 7, temperature: 0.9, topK: 20, presencePenalty: 0.5 };
  const direct = await engine
    .createContext()
    .chat({ messages: [user("Hello")], maxTokens: 40, thinking, ...settings });
  const call = { model: clm(engine, { thinking }), prompt: "Hello", maxOutputTokens: 40, ...settings };
  const stream = streamText(call);
  expect((await collect(stream.textStream)).join("")).toBe(direct.message.content);
  for (const result of [stream, await generateText(call)]) {
    expect(await result.text).toBe(direct.message.content);
    expect(await result.reasoningText).toBe(direct.message.reasoning_content);
    expect(Boolean(await result.reasoningText)).toBe(thinking);
    expect(await result.finishReason).toBe(direct.finishReason);
    const { promptTokens, generatedTokens, reasoningTokens } = direct.usage;
    expect(reasoningTokens > 0).toBe(thinking);
    expect(await result.usage).toMatchObject({
      inputTokens: promptTokens,
      outputTokens: generatedTokens,
      outputTokenDetails: { reasoningTokens },
    });
  }
});

test.each([ai6, ai7])("each sampling option gives the engine's own reply, by every way (%#)", async (ai) => {
  const { post } = await start(engine);
  const base = { messages: [user("Hello")], seed: 3, temperature: 0.7 };
  const reply = (options) =>
    engine.createContext().chat({ ...base, maxTokens: 60, thinking: false, ...options });
  const plain = await reply({});
  for (const [name, field, value] of [
    ["frequencyPenalty", "frequency_penalty", -2],
    ["repetitionPenalty", "repetition_penalty", 0.2],
    ["minP", "min_p", 0.9],
    ["logitBias", "logit_bias", { 70: 100 }],
  ]) {
    const { message, usage } = await reply({ [name]: value });
    expect(message.content).not.toBe(plain.message.content);
    const given =
      name === "frequencyPenalty" ? { [name]: value } : { providerOptions: { clm: { [name]: value } } };
    const result = await ai.generateText({
      ...base,
      model: clm(engine, { thinking: false }),
      maxOutputTokens: 60,
      ...given,
    });
    expect([result.text, result.response.id]).toEqual([message.content, expect.stringMatching(/^req_/)]);
    expect(Object.keys(result.providerMetadata.clm)).toEqual(Object.keys(usage));
    const served = await (
      await post({ ...base, max_tokens: 60, enable_thinking: false, [field]: value })
    ).json();
    expect(served.choices[0].message.content).toBe(message.content);
  }
});

test.each([ai6, ai7])("scores come whole or streamed, and past a stop token if asked (%#)", async (ai) => {
  const { stopIds } = await engine.vocabulary();
  const own = { logprobs: 2, ignoreEos: true, logitBias: { [stopIds[0]]: 100 } };
  const { logprobs } = await engine.createContext().chat({ messages: [user("Hello")], maxTokens: 3, ...own });
  expect(logprobs).toHaveLength(3);
  const call = { model: clm(engine, own), prompt: "Hello", maxOutputTokens: 3 };
  for (const result of [await ai.generateText(call), ai.streamText(call)])
    expect((await result.providerMetadata).clm.logprobs).toMatchObject(
      logprobs.map(({ token }) => ({ token, top: [{}, {}] })),
    );
});

test.each([ai6, ai7])(
  "random weights keep to the schema of an output and of a forced tool (%#)",
  async (ai) => {
    const schema = z.object({ size: z.int().min(3).max(9), mood: z.enum(["glad", "sad"]) });
    const call = { model: clm(engine, { thinking: false }), prompt: "Hello", maxOutputTokens: 400, seed: 1 };
    const { output } = await ai.generateText({ ...call, output: ai.Output.object({ schema }) });
    expect(schema.parse(output)).toEqual(output);
    const { toolCalls } = await ai.generateText({
      ...call,
      tools: { other: { inputSchema: z.object({}) }, rate: { inputSchema: schema, strict: true } },
      toolChoice: { type: "tool", toolName: "rate" },
    });
    expect(toolCalls).toMatchObject([{ toolName: "rate", input: schema.parse(toolCalls[0].input) }]);
  },
);

test("drafts are counted alike in the provider's metadata, the server's usage and its metrics", async () => {
  const { chat, metric } = await start(engine);
  const logitBias = { 70: 100 };
  const { clm: served } = (await chat([user("Hello")], {}, { max_tokens: 60, logit_bias: logitBias })).usage;
  const { providerMetadata } = await generateText({
    model: clm(engine, { logitBias }),
    prompt: "Hello",
    maxOutputTokens: 60,
  });
  for (const figures of [
    [served.drafted_tokens, served.accepted_tokens],
    [providerMetadata.clm.draftedTokens, providerMetadata.clm.acceptedTokens],
  ]) {
    expect(figures[1]).toBeGreaterThan(0);
    expect(figures[0]).toBeGreaterThanOrEqual(figures[1]);
  }
  await expectIdle(engine);
  const { draftedTokens, acceptedTokens } = engine.stats().totals;
  expect([await metric("clm_drafted_tokens_total"), await metric("clm_accepted_tokens_total")]).toEqual([
    draftedTokens,
    acceptedTokens,
  ]);
});

test("version 7's reasoning setting overrides the model's", async () => {
  const reasons = async (thinking: boolean, reasoning: string) =>
    Boolean(
      (
        await ai7.generateText({
          model: clm(engine, { thinking }),
          prompt: "Hello",
          maxOutputTokens: 9,
          seed: 1,
          reasoning,
        })
      ).reasoningText,
    );
  expect([
    await reasons(true, "none"),
    await reasons(false, "low"),
    await reasons(false, "provider-default"),
  ]).toEqual([false, true, false]);
});

test("a model shares prefixes among its own calls, and within a namespace", async () => {
  const { contexts } = engine.stats();
  const hit = async (model, providerOptions = {}) => {
    const { usage } = await generateText({ model, messages: TEXT, maxOutputTokens: 1, providerOptions });
    return usage.inputTokenDetails.cacheReadTokens > 0;
  };
  const model = clm(engine);
  expect([await hit(model), await hit(model), await hit(clm(engine))]).toEqual([false, true, false]);
  expect(await hit(model, { clm: { namespace: "ann" } })).toBe(false);
  expect(await hit(clm(engine, { namespace: "ann" }))).toBe(true);
  await expect.poll(() => engine.stats().contexts, PATIENCE).toBeLessThanOrEqual(contexts);
});

test("on a context, an edit moves what survives", async () => {
  const model = clm(engine.createContext({ reuse: "suffix" }));
  await generateText({ model, messages: TEXT, maxOutputTokens: 1 });
  const edited = await generateText({ model, messages: TEXT.with(1, user("(removed)")), maxOutputTokens: 1 });
  expect(edited.providerMetadata.clm.exact).toBe(false);
  expect(edited.providerMetadata.clm.movedTokens).toBeGreaterThan(200);
});

test("an abort ends streamText as an abort, and stops the engine", async () => {
  const { generatedTokens } = engine.stats().totals;
  const controller = new AbortController();
  const parts = collect(
    streamText({ model: clm(engine), ...LONG, abortSignal: controller.signal }).fullStream,
  );
  await expect.poll(() => engine.stats().running, PATIENCE).toBe(1);
  controller.abort();
  const types = (await parts).map(({ type }) => type);
  expect([types.at(-1), types.includes("error")]).toEqual(["abort", false]);
  await expectIdle(engine);
  expect(engine.stats().totals.generatedTokens).toBe(generatedTokens);
  const aborted = generateText({ model: clm(engine), prompt: "Hello", abortSignal: controller.signal });
  await expect(aborted).rejects.toMatchObject({ name: "AbortError" });
});

test("cancelling the stream stops the engine", async () => {
  const { generatedTokens } = engine.stats().totals;
  const prompt = [{ role: "user", content: [{ type: "text", text: LONG.prompt }] }];
  const { stream } = await clm(engine).doStream({ prompt });
  await expect.poll(() => engine.stats().running, PATIENCE).toBe(1);
  await stream.cancel();
  await expectIdle(engine);
  expect(engine.stats().totals.generatedTokens).toBe(generatedTokens);
});

test("what the engine cannot do is an error or a warning, by name", async () => {
  const call = { model: clm(engine), maxOutputTokens: 1 };
  const image = {
    role: "user",
    content: [{ type: "image", image: new Uint8Array(4), mediaType: "image/png" }],
  };
  await expect(generateText({ ...call, messages: [image] })).rejects.toThrow(/image\/png/);
  const tools = { f: { inputSchema: z.object({}), inputExamples: [{ input: {} }] } };
  const { warnings } = await generateText({ ...call, prompt: "Hi", tools });
  expect(warnings).toEqual([{ type: "unsupported", feature: "inputExamples" }]);
  const errors: unknown[] = [];
  await streamText({
    ...call,
    prompt: "Hi",
    topP: 2,
    onError: ({ error }) => void errors.push(error),
  }).consumeStream();
  expect(errors).toMatchObject([{ code: "INVALID_ARGUMENT" }]);
});

test("a turn with several calls keeps its reasoning, and each result becomes a message", () => {
  const ids = { a: { toolCallId: "a", toolName: "f" }, b: { toolCallId: "b", toolName: "f" } };
  const assistant = [
    { type: "reasoning", text: "Both." },
    { type: "tool-call", ...ids.a, input: { x: 1 } },
    { type: "tool-call", ...ids.b, input: {} },
  ];
  const results = [
    { type: "tool-result", ...ids.a, output: { type: "json", value: [1] } },
    { type: "tool-result", ...ids.b, output: { type: "error-text", value: "No." } },
  ];
  const prompt = [
    { role: "assistant", content: assistant },
    { role: "tool", content: results },
  ];
  expect(toChatRequest({ prompt }).messages).toMatchObject([
    {
      reasoning_content: "Both.",
      tool_calls: [{ id: "a", function: { arguments: '{"x":1}' } }, { id: "b" }],
    },
    { role: "tool", tool_call_id: "a", content: "[1]" },
    { role: "tool", tool_call_id: "b", content: "No." },
  ]);
});

const CALL = { toolCallId: "1", toolName: "get_weather" };
/** The model is small enough to need one. */
const WORKED_EXAMPLE = [
  user("What is the weather in Oslo?"),
  { role: "assistant", content: [{ type: "tool-call", ...CALL, input: { city: "Oslo" } }] },
  {
    role: "tool",
    content: [{ type: "tool-result", ...CALL, output: { type: "text", value: "It is 3 degrees." } }],
  },
  { role: "assistant", content: "It is 3 degrees in Oslo." },
];

test.skipIf(!realModel)(
  "streamText runs a tool loop on a trained model (needs a full run and the hub)",
  async () => {
    await using real = await createEngine({ model: realModel, cacheBytes: 2 ** 27 });
    const get_weather = tool({
      description: "Gives the weather in a city.",
      inputSchema: z.object({ city: z.string() }),
      execute: ({ city }) => `It is 21 degrees and sunny in ${city}.`,
    });
    const result = streamText({
      model: clm(real),
      messages: [...WORKED_EXAMPLE, user("What is the weather in Paris?")],
      tools: { get_weather },
      temperature: 0,
      maxOutputTokens: 40,
      prepareStep: ({ stepNumber }) => ({ toolChoice: stepNumber === 0 ? "required" : "none" }),
      stopWhen: stepCountIs(3),
    });
    const [first, second] = await result.steps;
    expect(first.finishReason).toBe("tool-calls");
    expect(first.toolResults).toMatchObject([{ input: { city: "Paris" } }]);
    expect(second.text).toMatch(/\w/);
    expect(second.usage.inputTokenDetails.cacheReadTokens).toBeGreaterThan(0);
  },
);
