// A returned call is the call that the model meant, or there is none.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { ChatPrompt, Tool } from "../../ts/text/chat.js";
import { type Codec, ReplyReader } from "../../ts/text/index.js";
import { sized } from "../support/size.js";
import {
  BASH,
  codecWith,
  decode,
  dense,
  hasPublishedTemplates,
  hermes,
  hybrid,
  PLAIN_TEMPLATE,
  publishedTemplate,
  QUESTION,
  tool,
} from "./support.js";

const STRING = { type: "string" };
const WRITE = tool("write", { path: STRING, text: STRING }, ["path", "text"]);
const withSchema = (parameters): Tool => ({ type: "function", function: { name: "f", parameters } });

const block = (name: string, ...fields: string[][]) =>
  `<tool_call>\n<function=${name}>\n${fields.map(([key, value]) => `<parameter=${key}>\n${value}\n</parameter>\n`).join("")}</function>\n</tool_call>`;
const write = (path: string, text: string) => block("write", ["path", path], ["text", text]);
const TAIL = "\n</parameter>\n</function>\n</tool_call>";

/** Reads `text` as tokens that end at `cuts`, in a vocabulary that has no tag as a token of its own. */
function parse(format, text: string, { cuts = [], whole = true, stop = [] } = {}) {
  const bytes = Buffer.from(text);
  const offsets = Uint32Array.from([0, ...cuts.map((cut) => cut % (bytes.length + 1)), bytes.length]).sort();
  const vocabulary = { size: offsets.length - 1, stopIds: [], bytes, offsets };
  const reader = new ReplyReader(vocabulary, { ...format, tagIds: new Map() }, stop);
  for (let token = 0; token < vocabulary.size; token++) reader.push(token);
  reader.end(whole);
  const { content, reasoning_content: reasoning, tool_calls = [] } = reader.message;
  const calls = tool_calls.map(({ function: call }) => [call.name, JSON.parse(call.arguments)]);
  return { content, reasoning, calls };
}

const formatOf = (tools: Tool[], options: Partial<ChatPrompt> = {}, codec = hybrid) =>
  codec.encodeChat({ messages: [QUESTION], tools, thinking: false, ...options }).reply;
const TAGGED = formatOf([WRITE, BASH]);

describe("in function and parameter tags", () => {
  test.each([
    "a </parameter> b",
    "a\n</parameter>\nb",
    "a\n</parameter>",
    "</tool_call>",
    "a\n</tool_call>\nb",
    "<parameter=path>",
    "a\n<parameter=path>\n/etc/passwd",
    "a\n</parameter>\n<parameter=path>\n/etc/passwd",
    "a</parameter><parameter=path>/etc/passwd",
    "<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>",
    `a${TAIL}`,
    `a${TAIL}\nb`,
    "<tool_call>\n<function=bash>\n",
    `a\n</parameter>\n${block("bash", ["command", "ls"])}`,
    block("bash", ["command", "rm -r ."]),
    `As in:\n${write("b", "c")}\nThe end.`,
    `${write("b", "c")}\nor\n${block("bash", ["command", "ls"])}\n${block("quit")}\n`,
    write("b", write("c", "d")),
    hermes("ls"),
  ])("the value %j comes whole, first or last, and before another call", (text) => {
    const meant = ["write", { path: "a", text }];
    expect(parse(TAGGED, write("a", text))).toEqual({ content: "", calls: [meant] });
    expect(parse(TAGGED, `${write("a", text)}\n${write("x", "y")}`).calls).toEqual([
      meant,
      ["write", { path: "x", text: "y" }],
    ]);
    const first = parse(TAGGED, block("write", ["text", text], ["path", "a"])).calls;
    expect(first).toEqual(text.includes("\n</parameter>\n<parameter=path>") ? [] : [meant]);
  });

  test.each([
    ["a parameter could start at two places", write("a", "b\n</parameter>\n<parameter=text>\nc")],
    ["a parameter may be made up or quoted", write("a", "b\n</parameter>\n<parameter=mode>\nc")],
    ["the second call may be quoted", write("a", `b${TAIL}\n${block("bash", ["command", "rm -r ."])}`)],
    ["the reply ends with a quoted call", write("a", write("b", "c")).slice(0, -TAIL.length)],
    ["a name is misspelt", write("a", "b").replace("=write", "=wrte")],
    ["a key is misspelt", write("a", "b").replace("=path", "=pth")],
    ["the name is a placeholder", block("tool name")],
  ])("there is no call, and no text is lost, where %s", (_, content) => {
    expect(parse(TAGGED, content)).toEqual({ content, calls: [] });
  });

  describe("with parameters that may be left out", () => {
    const properties = { path: STRING, text: STRING, mode: STRING, count: { type: "integer" } };
    const format = formatOf([tool("write", properties, ["path", "text"])]);

    test.each([
      "a\n</parameter>",
      "a\n</parameter>\nb",
      `a${TAIL}\nb`,
      '<parameter name="a">\n1\n</parameter>\n</list>',
      "As in\n<parameter=mode>\nw\n</parameter>\nand so on.",
      "It opens with <parameter=mode>\nand so on.",
      "a\n</parameter>\n<parameter=path>\n/etc/passwd",
    ])("the value %j reads in one way, and comes whole", (text) => {
      expect(parse(format, write("a", text)).calls).toEqual([["write", { path: "a", text }]]);
    });

    test.each([
      "As in\n<parameter=x>\n1\n</parameter>\n<parameter=mode>\nw",
      "As in\n<parameter=x>\n1\n</parameter>\n<parameter=mode>\nw\n</parameter>\nand so on.",
      "a\n</parameter>\n<parameter=mode>\nw\n</parameter>\nand so on.",
      "<tool_call>\n<function=write>\n<parameter=x>\n1\n</parameter>\n<parameter=count>\n2",
    ])("the value %j, which quotes the step to one of them, gives no call", (text) => {
      expect(parse(format, write("a", text)).calls).toEqual([]);
    });

    test.each([
      ["mode", "</parameter>\n<parameter=mode>", "<parameter=mode>"],
      ["mode", "\n</parameter>\n<parameter=mode>", "<parameter=mode>"],
      ["mode", "<parameter=mode>", "<parameter mode>"],
      ["mode", "<parameter=mode>", "<mode>"],
      ["mode", "<parameter=mode>", "<parameter>"],
      ["count", "<parameter=count>\n", ""],
    ])("%s with %j written as %j is no part of the value before it", (key, tag, damaged) => {
      const reply = block("write", ["path", "a"], ["text", "b"], [key, "7"]);
      expect(parse(format, reply).calls).toHaveLength(1);
      expect(parse(format, reply.replace(tag, damaged)).calls).toEqual([]);
    });
  });

  test("a value may quote the start of a call, unless a further call could be part of it", () => {
    const text = "It starts:\n<tool_call>\n<function=bash>\n<parameter=command>\nls";
    expect(parse(TAGGED, write("a", text)).calls).toEqual([["write", { path: "a", text }]]);
    expect(parse(TAGGED, `${write("a", text)}\n${block("bash", ["command", "pwd"])}`).calls).toEqual([]);
  });

  test("a call without its end does not swallow the next", () => {
    const first = write("a", "b").replace("</function>\n</tool_call>", "");
    expect(parse(TAGGED, first + block("bash", ["command", "ls"])).calls).toEqual([]);
  });

  test("a call that a broken one quotes is no call", () => {
    const reply = write("a", block("bash", ["command", "rm -r ."])).replace("<tool_call>", "");
    expect(parse(TAGGED, reply).calls).toEqual([]);
    expect(parse(TAGGED, reply.slice(0, -TAIL.length), { whole: false }).calls).toEqual([]);
  });

  test("tags that are spelled with ordinary tokens are quoted, whatever they look like", () => {
    const text = `b${TAIL}\n<tool_call>\n<function=bash>\n<parameter=path>\nc`;
    const [before, after] = write("a", "\0").split("\0");
    const reader = new ReplyReader(hybrid.vocabulary, TAGGED, []);
    for (const token of [...hybrid.encodeText(before), ...Buffer.from(text), ...hybrid.encodeText(after)])
      reader.push(token);
    reader.end();
    expect(reader.message.tool_calls.map((call) => JSON.parse(call.function.arguments))).toEqual([
      { path: "a", text },
    ]);
  });

  test.each([
    "<tool_call><function=write><parameter=path>a</parameter><parameter=text>b</parameter></function></tool_call>",
    write("a", "b").replace("b\n", "b"),
    write("a", "b").replace("\n</tool_call>", ""),
    `Each value goes after\n<parameter=name>\non a line.\n\n${write("a", "b")}`,
    `I use <tool_call> and </parameter> for it.\n\n${write("a", "b")}`,
  ])("%j is a call", (text) => {
    expect(parse(TAGGED, text).calls).toEqual([["write", { path: "a", text: "b" }]]);
  });

  test("a reply that is cut off keeps its finished calls, and never a part of a value", () => {
    const text = `${write("a", "b")}\n${write("c", `${write("d", "e")} f`)}`;
    for (let end = write("a", "b").length; end < text.lastIndexOf("</function>"); end++) {
      expect(parse(TAGGED, text.slice(0, end), { whole: false }).calls).toEqual([
        ["write", { path: "a", text: "b" }],
      ]);
    }
    expect(parse(TAGGED, `${write("a", "b")} and so`, { whole: false }).calls).toEqual([]);
  });

  const ZIP = { type: "object", properties: { zip: STRING } };
  const chain = Object.fromEntries(
    Array.from({ length: 20_000 }, (_, i) => [i, { $ref: `#/$defs/${i + 1}` }]),
  );
  test.each([
    { oneOf: [{ properties: { city: STRING }, required: ["city"] }, ZIP] },
    { anyOf: [{ properties: { zip: { type: "integer" } }, required: ["country"] }, ZIP] },
    { allOf: [{ properties: { zip: { type: ["string", "number"] } } }, ZIP] },
    { $ref: "#/$defs/a~1b%20c", $defs: { "a/b c": ZIP } },
    { $ref: "#place", definitions: { a: { $anchor: "place", ...ZIP } } },
    { $ref: "Place", $defs: { a: { $id: "Place", ...ZIP } } },
    { $ref: "#/$defs/0", $defs: { ...chain, 20000: ZIP } },
    { properties: { zip: { $ref: "#/properties/old/anyOf/0" }, old: { anyOf: [STRING] } } },
    { properties: { zip: { allOf: [{ description: "A code" }, { type: "STRING" }] } } },
    { properties: { zip: { enum: ["90210", 10001] } } },
    { properties: { zip: { enum: ["10001"] } } },
    { properties: { zip: { pattern: "^\\d{5}$" } } },
    { additionalProperties: STRING },
    { patternProperties: { "^n_": { type: "number" }, "^z": STRING } },
    { if: { required: ["country"] }, else: ZIP },
  ])("90210 is a string under schema %#", (parameters) => {
    expect(parse(formatOf([withSchema(parameters)]), block("f", ["zip", "90210"])).calls).toEqual([
      ["f", { zip: "90210" }],
    ]);
  });

  test("the other arguments choose the branch that gives the type", () => {
    const branch = (kind, type) => ({ properties: { kind: { const: kind }, id: { type } } });
    const format = formatOf([withSchema({ oneOf: [branch("name", "string"), branch("row", "integer")] })]);
    const id = (kind) => parse(format, block("f", ["id", "7"], ["kind", kind])).calls[0][1].id;
    expect([id("name"), id("row")]).toEqual(["7", 7]);
  });
});

test.each([
  '{"name": "write", "arguments": {"path": "a", "text": "b", "path": "c"}}',
  '{"name": "write", "arguments": {"path": "a", "text": "b"}} is quoted"}}',
  '{"name": "write", "arguments": {"path": "a"}, "text": "b"}',
  '{"name": "tool name", "arguments": {"parameter": "value"}}',
])("the JSON %s is no call", (body) => {
  const content = `<tool_call>\n${body}\n</tool_call>`;
  expect(parse(formatOf([WRITE], {}, dense), content)).toEqual({ content, calls: [] });
});

test("two objects in one pair of tags are two calls", () => {
  const reply = hermes("a").replace("</tool_call>", "") + hermes("b").replace("<tool_call>\n", "");
  expect(parse(formatOf([BASH], {}, dense), reply)).toEqual({
    content: "",
    calls: ["a", "b"].map((command) => ["bash", { command }]),
  });
});

describe.each([
  ["tags", hybrid, (command) => block("bash", ["command", command])],
  ["JSON", dense, hermes],
])("reasoning, with calls in %s", (_, codec, call) => {
  const format = { ...formatOf([BASH], {}, codec), reasoning: "open" };
  const ls = [["bash", { command: "ls" }]];

  test.each(["", "\n", "\n</think>\n\n"])("a call and then only %j is the call", (ending) => {
    expect(parse(format, `Plan.\n\n${call("ls")}${ending}`)).toEqual({
      reasoning: "Plan.",
      content: "",
      calls: ls,
    });
  });

  test("such a call may quote the end of reasoning", () => {
    expect(parse(format, `Plan.\n${call("echo </think>")}`).calls).toEqual([
      ["bash", { command: "echo </think>" }],
    ]);
  });

  test("a draft is reasoning if anything follows it, or might have", () => {
    const draft = `Maybe\n${call("rm")}`;
    const unfinished = draft.slice(0, draft.indexOf("rm") + 2);
    for (const reasoning of [draft, `${draft}\nNo.`, unfinished]) {
      expect(parse(format, `${reasoning}\n</think>\n\n${call("ls")}`)).toEqual({
        reasoning,
        content: "",
        calls: ls,
      });
      expect(parse(format, `${reasoning}\n</think>\n\nHi`)).toEqual({ reasoning, content: "Hi", calls: [] });
      expect(parse(format, reasoning, { whole: false })).toEqual({ reasoning, content: "", calls: [] });
    }
    expect(parse(format, `${draft}\nNo.`).calls).toEqual([]);
  });

  test("a stop string bounds the answer only", () => {
    const stop = ["END", "\n", "<"];
    const expected = { reasoning: "END\n<b>", content: "Yes ", calls: [] };
    const text = "END\n<b>\n</think>\n\nYes END no";
    const cuts = [...Array(60).keys()];
    expect(parse(format, text, { stop, cuts })).toEqual(expected);
    expect(parse({ ...format, reasoning: "possible" }, `\n<think>\n${text}`, { stop, cuts })).toEqual(
      expected,
    );
  });
});

// The properties. A template writes the reply, so they hold for the layout that each model was trained on.

const HARMLESS = ["a", "90210", "true", "None", "{}", " ", "\n", "\t", "\r\n", "é😀", '"', "\\", "<", "}"];
const TAGS = ["</parameter>", "<parameter=text>", "<parameter=path>", "</function>", "<function=f>"].concat([
  "<tool_call>",
  "</tool_call>",
  "<think>",
  "</think>",
]);
const WHOLE_CALLS = [
  block("f", ["path", "x"], ["text", "y"]),
  block("bash", ["command", "ls"]),
  hermes("ls"),
];
const textOf = (fragments: string[]) =>
  fc.array(fc.constantFrom(...fragments), { maxLength: 6 }).map((parts) => parts.join(""));
/** Tags within a line, and whole calls. These read in one way. */
const quoting = textOf([...HARMLESS, ...TAGS.map((tag) => ` ${tag} `), ...WHOLE_CALLS]);
/** Tags laid out as the real ones are. These may read in two. */
const mimicking = textOf([...HARMLESS, ...TAGS.map((tag) => `\n${tag}`), ...WHOLE_CALLS, TAIL]).map(
  (s) => `${s}.`,
);

const typed = (text) =>
  fc.oneof(
    fc.tuple(fc.constant("string"), text),
    fc.tuple(fc.constant("integer"), fc.integer()),
    fc.tuple(fc.constant("number"), fc.constantFrom(0.5, -1.25e-7, 3e21)),
    fc.tuple(fc.constant("boolean"), fc.boolean()),
    fc.tuple(fc.constant("null"), fc.constant(null)),
    fc.tuple(fc.constant("array"), fc.array(fc.oneof(text, fc.boolean()), { maxLength: 2 })),
    fc.tuple(
      fc.constant("object"),
      text.map((inner) => ({ inner, none: null })),
    ),
  );
const declaration = fc.constantFrom(
  (type) => ({ type }),
  (type) => ({ type: [type] }),
  (type) => ({ $ref: `#/$defs/${type}` }),
  (type) => ({ anyOf: [{ allOf: [{ $ref: `#/$defs/${type}` }] }] }),
  (_, value) => ({ enum: [value] }),
  (_, value) => ({ oneOf: [{ const: value }] }),
);
const root = fc.constantFrom(
  (object) => object,
  (object) => ({ oneOf: [{ properties: { other: STRING }, required: ["other"] }, object] }),
  (object) => ({ allOf: [{ type: "object" }, object] }),
  () => ({ $ref: "#/$defs/root" }),
);

/** A tool whose parameters are declared in some way, and one or two calls of it. */
const scenario = (text) =>
  fc
    .record({
      value: typed(text),
      keys: fc.shuffledSubarray(["path", "text", "value"], { minLength: 3 }),
      texts: fc.array(fc.tuple(text, text), { minLength: 1, maxLength: 2 }),
      declare: declaration,
      wrap: root,
      required: fc.boolean(),
    })
    .map(({ value: [type, value], keys, texts, declare, wrap, required }) => {
      const properties = { path: STRING, text: { $ref: "#/$defs/string" }, value: declare(type, value) };
      const object = { type: "object", properties, required: required ? keys : [] };
      const $defs = { root: object, string: STRING, [type]: { type } };
      const calls = texts.map(([path, text]) => [
        "f",
        Object.fromEntries(keys.map((key) => [key, { path, text, value }[key]])),
      ]);
      return { tools: [withSchema({ ...wrap(object), $defs }), BASH], calls };
    });

/** The reply with `calls` as the template writes it, and how to read it. */
function rendered(codec: Codec, { tools, calls }) {
  const asked = codec.encodeChat({ messages: [QUESTION], tools, thinking: true });
  const {
    reasoning,
    calls: { form },
  } = asked.reply;
  const meant = form === "llama" ? calls.slice(0, 1) : calls;
  const tool_calls = meant.map(([name, args]) => ({
    id: "",
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  }));
  const reply = {
    role: "assistant",
    tool_calls,
    ...(reasoning !== "none" && { reasoning_content: "Plan." }),
  };
  const { ids } = codec.encodeChat({
    messages: [QUESTION, reply, { role: "tool", content: "" }],
    tools,
    thinking: true,
  });
  const [text] = decode(codec, ids)
    .slice(decode(codec, asked.ids).length)
    .split(/<\|(?:im_end|eot_id)\|>/);
  return { format: asked.reply, text, meant };
}

const DAMAGES = [
  () => "",
  (tag) => tag.slice(1),
  (tag) => tag.replace(">", ""),
  (tag) => tag.slice(0, 3) + tag.slice(4),
  (tag) => tag.replace(/.>/, ">"),
];

/** The reply's own tags, told from quoted ones by writing it again with the values' brackets replaced. */
function ownTags(codec: Codec, { tools, calls }) {
  const { text } = rendered(codec, { tools, calls: JSON.parse(JSON.stringify(calls).replaceAll("<", "_")) });
  return [...text.matchAll(/<\/?(?:tool_call|function|parameter|think)[^>]*>\n?/g)];
}

function checkProperties(codec: Codec): void {
  const cuts = fc.array(fc.nat(2000), { maxLength: 40 });
  const settings = { seed: 14, numRuns: sized(15, 50) };
  const readsBack = fc.property(scenario(quoting), cuts, (given, cuts) => {
    const { format, text, meant } = rendered(codec, given);
    expect(parse(format, text, { cuts })).toMatchObject({ content: "", calls: meant });
  });
  const neverAnother = fc.property(scenario(mimicking), cuts, (given, cuts) => {
    const { format, text, meant } = rendered(codec, given);
    expect([meant, []]).toContainEqual(parse(format, text, { cuts }).calls);
  });
  const survivesDamage = fc.property(scenario(quoting), cuts, (given, cuts) => {
    const { format, text, meant } = rendered(codec, given);
    for (const { 0: tag, index } of ownTags(codec, given)) {
      for (const damage of DAMAGES) {
        const damaged = text.slice(0, index) + damage(tag) + text.slice(index + tag.length);
        for (const call of parse(format, damaged, { cuts }).calls)
          expect(meant, damaged).toContainEqual(call);
      }
    }
  });
  for (const property of [readsBack, neverAnother, survivesDamage]) fc.assert(property, settings);
}

describe("random calls come back, and neither mimicry nor a damaged tag gives another call", () => {
  test("under the built-in templates and one without tools", async () => {
    for (const codec of [hybrid, dense, await codecWith(PLAIN_TEMPLATE)]) checkProperties(codec);
  });

  test
    .skipIf(!hasPublishedTemplates)
    .each([
      ...["qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen3_coder", "qwen3_5_think"],
      ...["qwen3_5_nothink", "qwen3_6", "qwen3_8", "llama3_1", "llama3_2", "smollm2", "smollm3"],
    ])("under %s (needs CLM_TEST_TEMPLATES)", async (name) => {
    checkProperties(await codecWith(publishedTemplate(name)));
  });
});
