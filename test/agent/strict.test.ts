// Constrained calls, from a checkpoint that is set on a malformed one. These tests need the build in dist/.

import { expect, test } from "vitest";
import { openAICompatible } from "../../ts/agent/index.js";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { sharedEngine } from "../engine/support.js";
import { MODEL, start } from "../server/support.js";
import { scriptedModel } from "../text/scripted.js";
import { failWith, mockServer } from "./mock-server.js";
import { scripted } from "./script.js";
import { only, play } from "./support.js";

const [OPENING, CLOSING] = ['\n{"name": "bash", "arguments": {"command": "echo fine #', '"}}\n'];

/** No JSON escape begins with d. Kept from that piece, the model closes its call a token later. */
const clumsyEngine = sharedEngine(
  () =>
    scriptedModel(["<tool_call>", OPENING, "\\d", CLOSING, "</tool_call>"], {
      template: chatMlTemplate("dense"),
      runnerUp: CLOSING,
    }),
  { cacheBytes: 2 ** 24 },
);

const BRIEF = { steps: 2, reserve: 40, temperature: 0, thinking: false, skill: "", subagents: 0 };
const outputsOf = ({ events }) => only(events, "output").map(({ text }) => text.trim());

test("on an engine every call runs, which without strictCalls the first does not", async () => {
  const engine = await clumsyEngine();
  expect(outputsOf(await play([], { ...BRIEF, model: engine }))).toEqual(["fine", "fine"]);
  const { events } = await play([], { ...BRIEF, model: engine, strictCalls: false });
  expect(only(events, "notice")[0].text).toMatch(/malformed tool call.*backslash/s);
});

test.each(["", "/responses", "/messages"])(
  "on our server's /v1%s too, at no cost to the cache",
  async (route) => {
    const engine = await clumsyEngine();
    const { url } = await start(engine);
    const run = await play([], {
      ...BRIEF,
      model: openAICompatible({ baseURL: `${url}/v1${route}`, model: MODEL }),
    });
    expect([outputsOf(run), only(run.events, "notice")]).toEqual([["fine", "fine"], []]);
    // The first reply was asked for again, with strict tools and the same prompt.
    const [{ usage }] = only(run.events, "reply");
    expect(usage.prefixTokens).toBeGreaterThan(0.9 * usage.promptTokens);
  },
);

test("no other model sees strict, which hosts refuse with such schemas", async () => {
  const { baseURL, requests } = await mockServer(["ls"]);
  await play([], { model: openAICompatible({ baseURL, model: "m" }) });
  const sent = [...requests.map(({ body }) => body), ...(await play(["ls"])).requests];
  expect(sent.map(({ tools }) => tools[0].function.strict)).toEqual(Array(4).fill(undefined));
});

test("a schema that no grammar holds costs one free reply, whose fault the model is told", async () => {
  const tools = [
    {
      name: "count",
      description: "",
      parameters: { type: "object", required: ["n"], properties: { n: { type: "integer" } } },
      run: () => "",
    },
  ];
  const call = { id: "a", type: "function" as const, function: { name: "count", arguments: "{}" } };
  const model = scripted((_, at) => {
    if (at === 0) throw Object.assign(new Error("It does not fit."), { code: "SCHEMA_MISMATCH" });
    return { role: "assistant", content: "", tool_calls: [call] };
  });
  const run = await play([], { model: { ...model, takesStrict: true }, tools, steps: 2 });
  expect(model.requests.map(({ tools }) => tools[1].function.strict)).toEqual([true, undefined, true]);
  expect(outputsOf(run)[0]).toContain('required property "n"');

  const { baseURL } = await mockServer([
    failWith(422, "The reply does not fit tools[1].function.parameters: no."),
  ]);
  await expect(
    openAICompatible({ baseURL, model: "m" }).chat({ messages: [{ role: "user", content: "Go." }] }),
  ).rejects.toMatchObject({ code: "SCHEMA_MISMATCH" });
});

test("an engine takes the paper's cache policy", async () => {
  const engine = await clumsyEngine();
  const policies: string[] = [];
  const createContext = (options) => {
    policies.push(options.reuse);
    return engine.createContext(options);
  };
  const run = await play([], { ...BRIEF, model: { createContext }, reuse: "paper" });
  expect([policies, outputsOf(run)]).toEqual([["paper"], ["fine", "fine"]]);
});

test("SmolLM3 must call a tool when it does not reason, unless the run has a use for its text", async () => {
  const choiceOf = async (family: string, options: object) => {
    const model = { ...scripted([]), info: { family } };
    await play([], { model, thinking: false, steps: 1, ...options });
    return model.requests[0].toolChoice;
  };
  expect([await choiceOf("smollm3", {}), await choiceOf("qwen3", {})]).toEqual(["required", undefined]);
  for (const options of [{ thinking: true }, { strategy: "mem1" }, { requireTool: false }, { wording: 2 }])
    expect(await choiceOf("smollm3", options)).toBe(undefined);
});
