import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { scratchCheckpoint } from "../model/scratch.js";
import {
  codecOf,
  codecWith,
  dense,
  hasPublishedTemplates,
  hermes,
  hybrid,
  PLAIN_TEMPLATE,
  publishedTemplate,
  tagged,
  tool,
} from "../text/support.js";
import { asFormat, driver, objectOf, strictTool } from "./support.js";

const BASH = strictTool("bash", objectOf({ command: { type: "string" } }));
const tools = [BASH, tool("loose", { n: { type: "integer" } })];
const callsOf = (message) => message?.tool_calls?.map(({ function: call }) => JSON.parse(call.arguments));
const inTags = (command: string) => tagged("bash", "command", command);

/** A codec whose tags are no tokens of their own. It has `word` as a token. */
async function spellingTags(template: string, word?: string) {
  const folder = await scratchCheckpoint("one-layer");
  const file = join(folder, "tokenizer.json");
  const text = (await readFile(file, "utf8")).replace(/<(\/?)(think|tool_call)>/g, "<$1other_$2>");
  await writeFile(file, word ? text.replaceAll('"<other_think>"', JSON.stringify(word)) : text);
  await writeFile(join(folder, "chat_template.jinja"), template);
  return codecOf(folder);
}

describe.each([
  ["JSON calls", () => dense, hermes, "<think>\n"],
  ["calls in tags", () => hybrid, inTags, ""],
  ["JSON calls in spelled tags", () => spellingTags(chatMlTemplate("dense")), hermes, "<think>\n"],
  ["calls in spelled tags", () => spellingTags(chatMlTemplate("hybrid")), inTags, ""],
])("%s", (_, open, call, opening) => {
  const thought = `${opening}Plan.\n</think>\n\n`;
  const wrong = call("ls").replace("command", "cmd");

  test("a strict tool leaves text free, and holds each call", async () => {
    const { say } = await driver(await open(), { tools });
    const commands = [
      "a && b < c > d",
      String.raw`C:\dir\n "é" 😀`,
      " 5\n",
      "",
      "12",
      "x\n  </parameter>\n<parameter=command>\n</function>",
    ];
    const message = await say(`${thought}First {"a": <b>.\n${commands.map(call).join("\n")}`);
    expect(message.reasoning_content).toBe("Plan.");
    expect(message.content.trim()).toBe('First {"a": <b>.');
    expect(callsOf(message)).toEqual(commands.map((command) => ({ command })));
    expect(await say(`${thought}No call.`)).toMatchObject({ content: "No call." });
    expect(await say(thought + wrong)).toBe(null);
    expect(await say(`${thought}So: ${call("ls")}\n${wrong}`)).toBe(null);
    expect(await say(thought + call("ls").replace("bash", "bush"))).toBe(null);
    expect(await say(thought + call("ls").slice(0, 40))).toBe(null);
    expect(callsOf(await say(thought + wrong.replace("bash", "loose")))).toEqual([{ cmd: "ls" }]);
  });

  test("whatever blanks it lets follow the opening tag, the call is read", async () => {
    const { say } = await driver(await open(), { tools });
    for (const blanks of ["", " ", "\n\n", "\r\n\t"]) {
      const message = await say(thought + call("ls").replace("\n", blanks));
      if (message) expect(callsOf(message)).toEqual([{ command: "ls" }]);
    }
  });

  test("a forced call follows the reasoning, and is all of the reply", async () => {
    const toolChoice = { type: "function", function: { name: "bash" } };
    const { say } = await driver(await open(), { tools, toolChoice, thinking: true });
    expect(callsOf(await say(thought + call("ls")))).toEqual([{ command: "ls" }]);
    for (const text of ["", "Hi", wrong, call("ls").replace("bash", "loose"), `${call("ls")}.`])
      expect(await say(thought + text)).toBe(null);
    expect(await say(`${opening}Plan.`)).toBe(null);
  });

  test("with a response format, the reply is JSON or calls", async () => {
    const { say } = await driver(await open(), { tools, ...asFormat(objectOf({ ok: { type: "boolean" } })) });
    expect(await say(`${thought}{"ok": true}`)).toEqual({
      role: "assistant",
      reasoning_content: "Plan.",
      content: '{"ok": true}',
    });
    expect(callsOf(await say(`${thought}${call("a")}\n${call("b")}`))).toHaveLength(2);
    expect(await say(`${thought}Sure.`)).toBe(null);
  });
});

test("a call in the reasoning is held too, since it may become the reply's", async () => {
  const { say } = await driver(hybrid, { tools });
  expect(callsOf(await say(`Plan.\n${inTags("ls")}`))).toEqual([{ command: "ls" }]);
  expect(await say(`Plan.\n${tagged("bash", "cmd", "ls")}`)).toBe(null);
});

test("control tokens stay out of JSON strings, though their text may be spelled", async () => {
  const { say } = await driver(dense, { responseFormat: { type: "json_object" }, thinking: false });
  for (const tag of ["<|im_start|>", "</think>", "<tool_call>"]) {
    const text = `{"a": "${tag}"}`;
    expect(await say(text)).toBe(null);
    expect((await say([...text].flatMap((each) => [...dense.encodeText(each)]))).content).toBe(text);
  }
  expect(await say("[]")).toBe(null);
});

test.each([
  ["tokens", () => codecWith(PLAIN_TEMPLATE)],
  ["spelled", () => spellingTags(PLAIN_TEMPLATE)],
])("a call without tags is held once it names a tool (tags are %s)", async (_, open) => {
  const { say } = await driver(await open(), { tools });
  const bare = '{"name": "bash", "arguments": {"command": "ls"}}';
  expect(callsOf(await say(`\n${bare}\n${bare}`))).toHaveLength(2);
  expect(callsOf(await say(hermes("ls")))).toHaveLength(1);
  for (const text of [bare, hermes("ls"), `So: ${hermes("ls")}`, bare.replace("{", "{\n  ")])
    expect(await say(text.replace("command", "cmd"))).toBe(null);
  for (const text of ['{"name": "bashful"}', '{"na', "<b>", "", `See ${bare}`])
    expect((await say(text)).content).toBe(text);
});

test.each([
  ['",\n', '{\n "name": "bash', ' "arguments": {"command": "ls"}}'],
  ['>{"', "<tool_call", 'name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'],
])("a call is held when the token %j runs past what opens it", async (token, before, after) => {
  const codec = await spellingTags(PLAIN_TEMPLATE, token);
  const { say } = await driver(codec, { tools });
  const reply = (rest: string) => [before, token, rest].flatMap((text) => [...codec.encodeText(text)]);
  expect(codec.encodeText(token)).toHaveLength(1);
  expect(callsOf(await say(reply(after)))).toEqual([{ command: "ls" }]);
  expect(await say(reply(after.replace("command", "cmd")))).toBe(null);
});

test.skipIf(!hasPublishedTemplates)("Llama's calls are held (needs CLM_TEST_TEMPLATES)", async () => {
  const codec = await codecWith(publishedTemplate("llama3_1"));
  const call = '{"name": "bash", "parameters": {"command": "ls"}}';
  for (const toolChoice of ["auto", "required"]) {
    const { say } = await driver(codec, { tools, toolChoice });
    expect(callsOf(await say(call))).toEqual([{ command: "ls" }]);
    expect(await say(call.replace("command", "cmd"))).toBe(null);
  }
});
