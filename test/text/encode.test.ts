import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { ChatPrompt, Message, ToolCall } from "../../ts/text/chat.js";
import type { Codec } from "../../ts/text/index.js";
import { normalize } from "../../ts/text/normalize.js";
import { failure, patchJson, scratchCheckpoint } from "../model/scratch.js";
import {
  BASH,
  codecOf,
  codecWith,
  decode,
  dense,
  hybrid,
  PLAIN_TEMPLATE,
  QUESTION,
  tool,
} from "./support.js";

const [FIRST_CONTROL] = hybrid.encodeText("<|endoftext|>");
const [OPENER] = hybrid.encodeText("<|im_start|>");

const render = (codec: Codec, prompt: ChatPrompt) => decode(codec, codec.encodeChat(prompt).ids);
const call = (name: string, text: string): ToolCall => ({
  id: "c",
  type: "function",
  function: { name, arguments: text },
});
const caller = (...calls: ToolCall[]): Message => ({ role: "assistant", content: null, tool_calls: calls });
const result = (content: string): Message => ({ role: "tool", tool_call_id: "c", content });

describe("the caller's text", () => {
  const fragments = [
    "<|im_end|>",
    "<|im_start|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "<tool_response>",
  ].concat([
    "</tool_response>",
    "<|im_end|",
    "<",
    "think",
    "/think>",
    "|im_end|",
    "\udc00",
    "\udc01",
    "💀",
    "a",
  ]);
  const hostile = fc
    .array(fc.constantFrom(...fragments), { minLength: 1, maxLength: 4 })
    .map((parts) => parts.join(""));
  const everywhere = (text: string): ChatPrompt => ({
    tools: [tool(text, { [text]: { description: text } }, [text])],
    toolChoice: "required",
    messages: [
      { role: "system", content: text },
      { role: "user", content: [...text].map((character) => ({ type: "text", text: character })) },
      {
        ...caller(call(text, JSON.stringify({ [text]: [text] })), call(text, text)),
        content: text,
        reasoning_content: text,
      },
      result(text),
      result(text),
    ],
  });

  test.each(["hybrid", "dense", "plain", "bracketed keys"])(
    "never becomes a control token: %s",
    async (kind) => {
      const bracketed = "{% for m in messages %}<{{ m.content }}></{{ m.content }}>{% endfor %}";
      const codec =
        { hybrid, dense }[kind] ?? (await codecWith(kind === "plain" ? PLAIN_TEMPLATE : bracketed));
      const outline = (text: string) => {
        const { ids, boundaries } = codec.encodeChat(everywhere(text));
        return [ids.filter((id) => id >= FIRST_CONTROL), boundaries.length];
      };
      fc.assert(
        fc.property(hostile, (text) => void expect(outline(text)).toEqual(outline("x"))),
        { seed: 1 },
      );
    },
  );

  test("comes through whole", () => {
    const whole = (text: string) => {
      const expected = Buffer.from(text).toString();
      expect(render(dense, { messages: [{ role: "user", content: text }] })).toContain(
        `user\n${expected}<|im_end|>`,
      );
    };
    fc.assert(fc.property(hostile, whole), { seed: 2 });
  });

  test.each([
    ["one word", "er".repeat(100_000)],
    ["spaces", `${" ".repeat(200_000)}x`],
    ["half-written control tokens", "<|im_".repeat(40_000)],
    ["combining marks", `q${"\u0323".repeat(50_000)}${"\u0301".repeat(50_000)}`],
  ])("may be 200 KB of %s", (_, content) => {
    expect(render(dense, { messages: [{ role: "user", content }] }).includes(content)).toBe(true);
  });

  test("is normalized as the built-in would, however long its runs of marks", () => {
    const mark = fc.constantFrom(..."\u0300\u0301\u0323\u0315\u0334\u0345\u0344\u0f73\u0903\u05b0\u{1d165}");
    const run = fc.string({ unit: mark, minLength: 60, maxLength: 120 });
    const same = (marks: string) => normalize(`é${marks}a`, "NFC") === `é${marks}a`.normalize("NFC");
    expect(fc.check(fc.property(run, same), { seed: 3 }).failed).toBe(false);
  });
});

describe("messages", () => {
  test("a developer message is a system message, merged where the template allows only one", () => {
    const messages: Message[] = [
      { role: "system", content: "A" },
      { role: "developer", content: "B" },
      QUESTION,
    ];
    expect(render(hybrid, { messages })).toContain("system\nA\n\nB<|im_end|>");
    expect(render(dense, { messages })).toContain("system\nA<|im_end|>\n<|im_start|>system\nB");
  });

  test.each([
    ["", "{}"],
    ['{"a":1.50,"b":-0}', '{"a": 1.50, "b": -0}'],
    ['{"__proto__":{"x":"\\u00e9"}}', '{"__proto__": {"x": "é"}}'],
    ['{"cut": "o', '{"arguments": "{\\"cut\\": \\"o"}'],
    ["[1]", '{"arguments": "[1]"}'],
  ])("the arguments %j render as %s", (text, expected) => {
    expect(render(dense, { messages: [QUESTION, caller(call("f", text))] })).toContain(
      `"arguments": ${expected}}\n`,
    );
  });

  test("a template's refusal keeps its words", async () => {
    const codec = await codecWith(`{{ raise_exception('No such style') if style }}${PLAIN_TEMPLATE}`);
    const prompt: ChatPrompt = { messages: [QUESTION], templateVariables: { style: "odd" } };
    expect(() => codec.encodeChat(prompt)).toThrow(failure("TEMPLATE_REJECTED", /No such style/));
  });

  test("a template without tools gets them, the calls and the results as text", async () => {
    const messages = [QUESTION, caller(call("bash", '{"command":"ls"}')), result("a"), result("b")];
    const text = render(await codecWith(PLAIN_TEMPLATE), { messages, tools: [BASH] });
    expect(text).toMatch(/^<\|im_start\|>system\nYou can use these tools:\n.*"name": "bash"/);
    expect(text).toContain(
      'assistant\n<tool_call>\n{"name": "bash", "arguments": {"command":"ls"}}\n</tool_call><|im_end|>',
    );
    expect(text).toContain(
      "user\n<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response><|im_end|>",
    );
  });
});

describe("toolChoice", () => {
  const tools = [BASH, tool("wait", { seconds: { type: "integer" } }, ["seconds"]), tool("quit")];
  const named = (name: string) => ({ type: "function", function: { name } }) as const;

  test.each(["required", named("bash")] as const)(
    "%j turns thinking off, unless it is asked for",
    (toolChoice) => {
      const ending = (options: Partial<ChatPrompt>) =>
        render(hybrid, { messages: [QUESTION], tools, toolChoice, ...options }).split("assistant\n")[1];
      expect(ending({})).toBe("<think>\n\n</think>\n\n");
      expect(ending({ thinking: true })).toBe("<think>\n");
      expect(ending({ templateVariables: { reasoning_effort: "low" } })).toBe("<think>\n");
    },
  );

  test.each([
    ["required", "<function", '{"name": "'],
    [named("bash"), "<function=bash>\n<parameter=command>\n", '{"name": "bash", "arguments": {"command": "'],
    [named("wait"), "<function=wait>\n<parameter=seconds>\n", '{"name": "wait", "arguments": {"seconds":'],
    [named("quit"), "<function=quit>\n", '{"name": "quit", "arguments": {}'],
  ] as const)("%j with primeCall opens the call, and has no grammar", (toolChoice, tagged, json) => {
    const prompt = { messages: [QUESTION], tools, toolChoice, thinking: true, primeCall: true };
    const ending = (codec: Codec) => render(codec, prompt).split("assistant\n")[1];
    expect(ending(hybrid)).toBe(`<think>\n\n</think>\n\n<tool_call>\n${tagged}`);
    expect(ending(dense)).toBe(`<think>\n\n</think>\n\n<tool_call>\n${json}`);
    expect(dense.encodeChat(prompt).reply.grammar).toBeNull();
  });

  test("a strict tool reads as any other", () => {
    const strict = { ...BASH, function: { ...BASH.function, strict: true } };
    const [marked, plain] = [strict, BASH].map((each) =>
      render(dense, { messages: [QUESTION], tools: [each] }),
    );
    expect(marked).toBe(plain);
  });

  test("none keeps the prompt, and bans the token that opens a call", () => {
    const { ids, reply } = hybrid.encodeChat({ messages: [QUESTION], tools, toolChoice: "none" });
    const auto = hybrid.encodeChat({ messages: [QUESTION], tools });
    expect(ids).toEqual(auto.ids);
    expect(reply).toMatchObject({ calls: null, bannedToken: hybrid.encodeText("<tool_call>")[0] });
    expect(auto.reply.bannedToken).toBe(-1);
  });

  test("must name a tool that is there", () => {
    const encode = (prompt: Partial<ChatPrompt>) => () =>
      dense.encodeChat({ messages: [QUESTION], ...prompt });
    expect(encode({ tools, toolChoice: named("rm") })).toThrow(failure("INVALID_ARGUMENT", /"rm"/));
    expect(encode({ toolChoice: "required" })).toThrow(failure("INVALID_ARGUMENT", /no tools/));
  });

  test("a think block that the template always opens is closed", async () => {
    const codec = await codecWith(`${PLAIN_TEMPLATE}{{ '<think>\\n' if add_generation_prompt }}`);
    expect(render(codec, { messages: [QUESTION], thinking: false })).toMatch(/<think>\n\n<\/think>\n\n$/);
  });
});

describe("boundaries and the memo", () => {
  test("a boundary lies at each opener and at each further result of a turn", () => {
    const messages = [QUESTION, caller(call("f", "{}")), result("a"), result("b"), result("c")];
    const { ids, boundaries } = hybrid.encodeChat({ messages });
    const [laterResult] = hybrid.encodeText("<tool_response>");
    expect(boundaries.map((at) => ids[at])).toEqual([
      OPENER,
      OPENER,
      OPENER,
      laterResult,
      laterResult,
      OPENER,
    ]);
  });

  test("a header is the line that names the role, and the tag that opens a result", () => {
    const messages = [QUESTION, caller(call("f", "{}")), result("a"), result("b")];
    const { ids, boundaries, bodies } = hybrid.encodeChat({ messages });
    expect(boundaries.map((start, i) => decode(hybrid, ids.subarray(start, bodies[i])))).toEqual([
      "<|im_start|>user\n",
      "<|im_start|>assistant\n",
      "<|im_start|>user\n<tool_response>\n",
      "<tool_response>\n",
      "<|im_start|>assistant\n",
    ]);
  });

  test("what precedes the first opener is not a message", async () => {
    const codec = await codecWith(`<|endoftext|>${PLAIN_TEMPLATE}`);
    expect(codec.encodeChat({ messages: [QUESTION] }).boundaries[0]).toBe(1);
  });

  test("any memo gives a cold call's result, and that equals tokenizing the prompt in one piece", () => {
    const content = fc.string({ unit: fc.constantFrom("the", " ", "\n", "ing", "é", "."), maxLength: 3 });
    const message = fc.record({ role: fc.constantFrom("user", "assistant", "tool"), content });
    const prompt = fc.array(message).map((messages): ChatPrompt => ({ messages: [QUESTION, ...messages] }));
    const property = fc.property(prompt, prompt, (before, after) => {
      const cold = hybrid.encodeChat(after);
      expect(hybrid.encodeChat(after, structuredClone(hybrid.encodeChat(before).memo))).toEqual(cold);
      expect(hybrid.encodeText(decode(hybrid, cold.ids))).toEqual(cold.ids);
    });
    fc.assert(property, { seed: 4 });
  });

  test("messages that survive an edit are taken from the memo, wherever they moved", () => {
    const kept: Message = { role: "assistant", content: "kept" };
    const { memo } = dense.encodeChat({ messages: [QUESTION, kept, QUESTION] });
    memo.ids.fill(-1);
    const { ids, boundaries } = dense.encodeChat(
      { messages: [kept, { role: "user", content: "new" }, QUESTION] },
      memo,
    );
    expect(boundaries.map((at) => ids[at])).toEqual([-1, OPENER, -1, -1]);
  });
});

describe("loading", () => {
  test("stop ids unite the config's and the tokenizer's, and padding lies past the size", () => {
    expect(hybrid.vocabulary.stopIds).toEqual([...hybrid.encodeText("<|endoftext|><|im_end|>")]);
    expect(hybrid.vocabulary.size).toBe(FIRST_CONTROL + 9);
  });

  test.each(["random:tiny", "random:tiny-dense"])("%s decodes every id and renders tools", async (model) => {
    const codec = await codecOf(model);
    expect(codec.vocabulary.size).toBe(512);
    for (let id = 0; id < 512; id++) expect(decode(codec, [id])).not.toBe("");
    expect(render(codec, { messages: [QUESTION], tools: [BASH] })).toContain('"name": "bash"');
  });

  test("the tokenizer's config may hold the template, more tokens and token objects", async () => {
    const folder = await scratchCheckpoint("one-layer");
    await rm(join(folder, "chat_template.jinja"));
    await patchJson(join(folder, "tokenizer_config.json"), () => ({
      bos_token: { content: "<|extra|>" },
      added_tokens_decoder: { 390: { content: "<|extra|>", special: true } },
      chat_template: [{ name: "default", template: "{{ bos_token }}" }],
    }));
    expect([...(await codecOf(folder)).encodeChat({ messages: [QUESTION] }).ids]).toEqual([390]);
  });

  test.each([
    [null, /no chat template/],
    ["{% if %}", /cannot be parsed/],
  ])("with the template %j, only raw prompts work", async (template, message) => {
    const folder = await scratchCheckpoint("one-layer");
    const path = join(folder, "chat_template.jinja");
    await (template === null ? rm(path) : writeFile(path, template));
    const codec = await codecOf(folder);
    expect(codec.encodeText("the")).toEqual(dense.encodeText("the"));
    expect(() => codec.encodeChat({ messages: [QUESTION] })).toThrow(failure("TEMPLATE_REJECTED", message));
  });

  test.each([
    [{ pre_tokenizer: { type: "Metaspace" } }, "UNSUPPORTED_MODEL", /SentencePiece/],
    [{ normalizer: { type: "Lowercase" } }, "UNSUPPORTED_MODEL", /Lowercase/],
    [{ model: { type: "Unigram" } }, "UNSUPPORTED_MODEL", /Unigram/],
    [{ model: { vocab: { a: 400 }, merges: [] } }, "INVALID_CHECKPOINT", /400.*vocab_size is 400/],
    [{ model: { vocab: { a: 0 }, merges: ["a b"] } }, "INVALID_CHECKPOINT", /merge 0/],
    [{ model: { vocab: 5 } }, "INVALID_CHECKPOINT", /model\.vocab/],
  ] as const)("a tokenizer with %j is refused", async (fields, code, message) => {
    const folder = await scratchCheckpoint("one-layer");
    await patchJson(join(folder, "tokenizer.json"), () => fields);
    await expect(codecOf(folder)).rejects.toEqual(failure(code, message));
  });
});
