import { expect, test, vi } from "vitest";
import { createEngine } from "../../ts/index.js";
import { tinyEngine } from "../engine/support.js";
import { failure } from "../model/scratch.js";
import { sized } from "../support/size.js";
import { scriptedModel } from "../text/scripted.js";
import { dense, QUESTION } from "../text/support.js";
import { variedSchema } from "./schemas.js";
import { asFormat, faultOf, objectOf, strictTool } from "./support.js";

vi.stubEnv("CLM_FLAT_STEP_COSTS", "1");

const engine = await tinyEngine("qwen3", { threads: 1 });
const messages = [QUESTION];
/** Random weights end a string or an array only by chance. This shortens the wait. */
const logitBias = Object.fromEntries([...'"]}@'].map((text) => [dense.encodeText(text)[0], 4]));
const DRAWING = { messages, thinking: false, temperature: 1, topK: 0, topP: 1, logitBias };
const FLAG = asFormat(objectOf({ answer_is_known: { type: "boolean" } }));
const LONG = asFormat({ type: "array", items: { type: "boolean" }, minItems: 150, maxItems: 150 });

async function ask(request, on = engine) {
  await using context = on.createContext({ namespace: "grammar" });
  return await context.chat({ ...DRAWING, ...request });
}

const SCHEMAS = sized(10, 200);

test(`on random weights, the replies to ${SCHEMAS} varied schemas validate`, {
  timeout: 300_000,
}, async () => {
  let [next, finished] = [0, 0];
  const client = async () => {
    for (let seed = next++; seed < SCHEMAS; seed = next++) {
      const schema = variedSchema(seed);
      const { message, finishReason } = await ask({ ...asFormat(schema), seed, maxTokens: 400 }).catch(
        (error) => {
          // The lengths of an address's parts are all that these schemas leave to the final check.
          expect(error).toEqual(failure("SCHEMA_MISMATCH", /format "email"/));
          return {};
        },
      );
      if (finishReason !== "stop") continue;
      finished++;
      expect(faultOf(schema, JSON.parse(message.content)), `seed ${seed}`).toBe(null);
    }
  };
  await Promise.all(Array.from({ length: 8 }, client));
  expect(finished).toBeGreaterThan(0.85 * SCHEMAS);
});

test.each(["qwen3", "hybrid-1"])("%s makes a valid call whenever one is required", async (name) => {
  const own = await tinyEngine(name, { threads: 1 });
  const schema = objectOf({
    unit: { enum: ["c", "f"] },
    days: { type: "integer", minimum: 1, maximum: 9 },
    on: { type: "string", format: "date" },
    exact: { type: "boolean" },
  });
  const tools = ["get", "get_more"].map((name) => ({
    type: "function",
    function: { name, parameters: schema },
  }));
  for (let seed = 0; seed < sized(3, 10); seed++) {
    const { message, finishReason } = await ask({ tools, toolChoice: "required", seed }, own);
    expect([finishReason, message.tool_calls.length]).toEqual(["tool_calls", 1]);
    expect(faultOf(schema, JSON.parse(message.tool_calls[0].function.arguments))).toBe(null);
  }
});

test("drafts and other grammars change no token", async () => {
  const request = { ...LONG, seed: 1, logprobs: 0 };
  const plain = await ask(request, await tinyEngine("qwen3", { threads: 1, speculate: false }));
  const others = [1, 2, 3].map((seed) => ask({ ...asFormat(variedSchema(seed)), maxTokens: 50 }));
  const [drafted] = await Promise.all([ask(request), ...others]);
  expect(drafted.tokens).toEqual(plain.tokens);
  expect((await ask(FLAG)).usage.acceptedTokens).toBeGreaterThan(0);
});

test("many bad schemas are refused, and a reply beside them is whole", {
  timeout: 120_000,
}, async () => {
  const reply = ask(LONG);
  const kinds = [{ type: "text" }, { $ref: "#" }, objectOf({ a: { $ref: "#" } }), { enum: [] }];
  const huge = { anyOf: Array(20_000).fill(true) };
  for (let i = 0; i < sized(200, 1000); i++) {
    await expect(ask(asFormat({ ...(i % 200 ? kinds[i % 4] : huge), minProperties: i }))).rejects.toEqual(
      failure("INVALID_ARGUMENT", /^Invalid schema\. responseFormat\.json_schema\.schema/),
    );
  }
  expect(JSON.parse((await reply).message.content)).toHaveLength(150);
  expect((await ask(FLAG)).finishReason).toBe("stop");
});

test("an abort ends a compilation, and the next one works", async () => {
  await using context = engine.createContext();
  await context.chat({ ...DRAWING, ...FLAG });
  const schema = { properties: { [`${"a".repeat(60)}!`]: {} }, patternProperties: { "^(a+)+$": {} } };
  const abort = new AbortController();
  const stuck = ask({ ...asFormat(schema), signal: abort.signal }).catch((error) => error);
  expect((await context.chat({ ...DRAWING, ...FLAG })).finishReason).toBe("stop");
  abort.abort();
  // On a busy machine it may have met its time limit first.
  expect((await stuck).code).toMatch(/^(ABORTED|INVALID_ARGUMENT)$/);
  expect((await ask(asFormat({ const: 7 }))).message.content).toBe("7");
});

test("forced tokens are the reply, whatever the schema says", async () => {
  const forceTokens = [...dense.encodeText("[1]"), dense.vocabulary.stopIds[0]];
  expect(await ask({ ...FLAG, forceTokens })).toMatchObject({
    finishReason: "stop",
    message: { content: "[1]" },
  });
});

test("a keyword that no grammar holds is checked, before a call is streamed", async () => {
  const twice = { type: "array", items: { const: 1 }, minItems: 2, maxItems: 2, uniqueItems: true };
  await expect(ask(asFormat(twice))).rejects.toEqual(failure("SCHEMA_MISMATCH", /uniqueItems fails at #/));
  const events = [];
  const request = { ...DRAWING, tools: [strictTool("f", objectOf({ twice }))], toolChoice: "required" };
  const stream = async () => {
    for await (const event of engine.createContext().stream(request)) events.push(event);
  };
  await expect(stream()).rejects.toEqual(failure("SCHEMA_MISMATCH", /tools\[0\].* at #\/twice/));
  expect(events).toEqual([]);
});

test("a reply that is cut off is returned as it stands", async () => {
  expect(await ask({ ...LONG, maxTokens: 1 })).toMatchObject({
    finishReason: "length",
    message: { content: "[" },
  });
});

test("a strict tool's call streams after free reasoning and text", async () => {
  const body = "\n<function=bash>\n<parameter=command>\na && b\n</parameter>\n</function>\n";
  const model = await scriptedModel(["Plan.", "</think>", "On it.", "<tool_call>", body, "</tool_call>"]);
  await using scripted = await createEngine({ model, threads: 1, cacheBytes: 2 ** 24 });
  const tools = [strictTool("bash", objectOf({ command: { type: "string" } }))];
  const events = [];
  for await (const event of scripted.createContext().stream({ messages, tools, temperature: 0 }))
    events.push(event);
  expect(events).toMatchObject([
    { type: "reasoning", text: "Plan." },
    { type: "text", text: "On it." },
    { type: "tool-call", toolCall: { function: { arguments: '{"command": "a && b"}' } } },
    { type: "finish", finishReason: "tool_calls" },
  ]);
});
