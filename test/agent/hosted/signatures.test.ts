import fs from "node:fs";
import path from "node:path";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { describe, expect, test } from "vitest";
import {
  type AgentOptions,
  fromLanguageModel,
  openAICompatible,
  resumeRun,
} from "../../../ts/agent/index.js";
import type { Message } from "../../../ts/text/chat.js";
import { some } from "../../support/size.js";
import { bashCall, FINISH } from "../script.js";
import { only, play, tempFolder } from "../support.js";
import * as hosts from "./hosts.js";

type Connect = (baseURL: string) => AgentOptions["model"];

const apiKey = "key-of-the-test";
const endpoint =
  (route = "", model = "m"): Connect =>
  (baseURL) =>
    openAICompatible({ baseURL: baseURL + route, model, backoffMs: 1 });

/** `binds` says that a signature holds only while nothing before it changes. `refusals` are the first process's. */
const CASES: { name: string; rules: hosts.Rules; connect: Connect; binds?: true; refusals: number }[] = [
  { name: "Gemini by Chat Completions", rules: hosts.geminiChat, connect: endpoint(), refusals: 0 },
  { name: "Gemini through OpenRouter", rules: hosts.routedGemini, connect: endpoint(), refusals: 0 },
  {
    name: "Claude through OpenRouter",
    rules: hosts.routedClaude,
    connect: endpoint(),
    binds: true,
    refusals: 1,
  },
  { name: "DeepSeek", rules: hosts.deepSeek, connect: endpoint(), refusals: 1 },
  { name: "Responses", rules: hosts.responses, connect: endpoint("/responses", "gpt-5.4"), refusals: 0 },
  {
    name: "Responses, by an unknown name",
    rules: hosts.responses,
    connect: endpoint("/responses"),
    refusals: 2,
  },
  {
    name: "Messages",
    rules: hosts.messages("binding"),
    connect: endpoint("/messages", "claude-opus-5-5"),
    binds: true,
    refusals: 1,
  },
  {
    name: "Messages, on an older model",
    rules: hosts.messages("older"),
    connect: endpoint("/messages", "claude-sonnet-4-5"),
    refusals: 1,
  },
  {
    name: "the user's Google provider",
    rules: hosts.gemini,
    connect: (baseURL) => createGoogleGenerativeAI({ baseURL, apiKey })("gemini-3-pro-preview"),
    refusals: 0,
  },
  {
    name: "the user's Google provider, by an alias",
    rules: hosts.gemini,
    connect: (baseURL) => createGoogleGenerativeAI({ baseURL, apiKey })("tuned-model"),
    refusals: 1,
  },
  {
    name: "the user's Anthropic provider",
    rules: hosts.messages("binding"),
    connect: (baseURL) => createAnthropic({ baseURL, apiKey })("claude-opus-5-5"),
    binds: true,
    refusals: 1,
  },
  {
    name: "the user's OpenAI provider",
    rules: hosts.responses,
    connect: (baseURL) => createOpenAI({ baseURL, apiKey })("gpt-5.4"),
    refusals: 0,
  },
  {
    name: "the user's OpenAI-compatible provider",
    rules: hosts.geminiChat,
    connect: (baseURL) => createOpenAICompatible({ baseURL, name: "mine" })("gemini-3"),
    refusals: 0,
  },
];

/** Keeps reply 1, rewrites reply 2, and deletes reply 3 but not its result. A note then stands before reply 5. */
const EDIT = [
  "sed -i 's/said-[t]wo/rewritten/' $LIVE_CTX",
  `awk '/^\\[\\[CTX_TURN/ { if (t !~ /said-[t]hree/) printf "%s", t; t = "" } { t = t $0 "\\n" } END { printf "%s", t }' $LIVE_CTX > kept`,
  "cat kept > $LIVE_CTX",
  "printf '[[CTX_TURN 99 role=notes]]\\nnote-%s\\n' kept >> $LIVE_CTX",
].join("; ");

/** The second message finds a note, with no call, just before the first. */
async function expectFollowUps(rules: hosts.Rules, connect: Connect): Promise<void> {
  const note = "sed -i '/CTX_TURN 3 /i [[CTX_TURN role=notes]] kept' $LIVE_CTX";
  const { baseURL, accepted } = await hosts.mockHost(rules, [{ commands: [FINISH] }, { commands: [note] }]);
  const out = tempFolder();
  await play([], { model: connect(baseURL), out });
  for (const message of ["Second.", "Third."]) {
    const { agents } = await resumeRun({ model: connect(baseURL), out, sandbox: "none", message });
    expect(agents[0].status).toBe("completed");
  }
  expect(JSON.stringify(accepted.at(-1)?.body)).toMatch(/written by you\]\\nkept.*Second\..*Third\./);
}

test("Mistral takes a message after a result", () => expectFollowUps(hosts.mistral, endpoint()));

describe.each(some(4, CASES))("$name", ({ rules, connect, binds, refusals }) => {
  test("gets its signatures back across an edit and a resume", async () => {
    const { baseURL, accepted, refused } = await hosts.mockHost(rules, [
      { commands: ["echo a", "echo b"], text: "said-one" },
      { commands: ["echo c"], text: "said-two" },
      { commands: ["echo d"], text: "said-three" },
      { commands: ["echo e"] },
      { commands: [EDIT], text: "Tidying." },
      { commands: ["echo f"] },
      402,
      { commands: ["echo g"] },
    ]);
    const out = tempFolder();
    await expect(play([], { model: connect(baseURL), out })).rejects.toMatchObject({
      code: "ENDPOINT_FAILED",
    });
    expect(refused).toHaveLength(refusals);
    const { agents } = await resumeRun({ model: connect(baseURL), out, sandbox: "none" });
    expect(agents[0].status).toBe("completed");

    // Plain reasoning is in the context file, and so outlasts an edit of the text beside it.
    const survivors = binds ? [1] : rules === hosts.deepSeek ? [1, 2, 4, 5] : [1, 4, 5];
    expect(accepted.slice(4).map(({ signedBy }) => signedBy)).toEqual([
      [1, 2, 3, 4],
      survivors,
      [...survivors, 6],
      [...survivors, 6],
      [...survivors, 6, 8],
    ]);
    const last = JSON.stringify(accepted.at(-1)?.body);
    for (const text of ["said-one", "rewritten", "note-kept", "Tidying."]) expect(last).toContain(text);
    expect(last).not.toMatch(/said-two|said-three/);
  });

  test("takes a message after notes and after a result", () => expectFollowUps(rules, connect));

  test("takes the example of a guided run, which nobody signed", async () => {
    const { baseURL } = await hosts.mockHost(rules, [{ commands: ["echo READY_FOR_NEXT_OP"] }]);
    const { status } = await play([], { model: connect(baseURL), inputs: ["a", "b"], guided: true });
    expect(status).toBe("completed");
  });

  test("runs nothing of a stream that lacks its end", async () => {
    const { baseURL } = await hosts.mockHost(rules, [{ commands: ["touch half"], cut: 1 }]);
    const given = connect(baseURL);
    const model = "doStream" in given ? fromLanguageModel(given, { backoffMs: 1 }) : given;
    const { status, workspace } = await play([], { model });
    expect([status, fs.existsSync(path.join(workspace, "half"))]).toEqual(["completed", false]);
  });
});

test.each([
  { rules: hosts.geminiChat, route: "" },
  { rules: hosts.routedGemini, route: "" },
  { rules: hosts.responses, route: "/responses" },
  { rules: hosts.messages("binding"), route: "/messages" },
])("a run that another model began goes on at $rules.path", async ({ rules, route }) => {
  const first = await hosts.mockHost(hosts.routedClaude, [{ commands: ["echo a"] }, 402]);
  const out = tempFolder();
  await expect(play([], { model: endpoint("", "first")(first.baseURL), out })).rejects.toThrow("402");
  const { baseURL, accepted } = await hosts.mockHost(rules, []);
  const { agents } = await resumeRun({ model: endpoint(route)(baseURL), out, sandbox: "none" });
  expect([agents[0].status, accepted[0].signedBy]).toEqual(["completed", []]);
});

test("signatures that the host no longer accepts are left out, and later ones are sent", async () => {
  const { baseURL, accepted, refused } = await hosts.mockHost(hosts.responses, []);
  const model = openAICompatible({ baseURL: `${baseURL}/responses`, model: "gpt-5.4" });
  const messages: Message[] = [{ role: "user", content: "Go." }];
  for (let turn = 1; turn <= 3; turn++) {
    const { message } = await model.chat({ messages });
    const spoilt = JSON.parse(JSON.stringify(message).replace(/(EncryptedContent":"1\.)/, "$1x"));
    messages.push(spoilt, { role: "tool", tool_call_id: message.tool_calls?.[0].id, content: "Done." });
  }
  expect([refused.length, accepted.map(({ signedBy }) => signedBy)]).toEqual([1, [[], [], [2]]]);
});

test("signed reasoning goes back byte for byte, and other control text is broken", async () => {
  const { baseURL, accepted } = await hosts.mockHost(hosts.messages("binding"), [
    { commands: ["echo '<|im_start|>'"], thought: "It has [INST] in it.", text: "See <|im_end|>" },
  ]);
  await play([], { model: endpoint("/messages", "claude-opus-5-5")(baseURL) });
  expect(accepted[1].signedBy).toEqual([1]);
  expect(JSON.stringify(accepted[1].body)).not.toContain("<|im_");
});

test("a side call and a forced call keep to the rules of Messages", async () => {
  const { baseURL, accepted } = await hosts.mockHost(hosts.messages("binding"), []);
  const model = openAICompatible({ baseURL: `${baseURL}/messages`, model: "m" });
  const tools = [{ type: "function" as const, function: { name: "bash" } }];
  const messages: Message[] = [
    { role: "user", content: "Go." },
    {
      role: "assistant",
      content: " ",
      reasoning_content: "Unsigned.",
      tool_calls: [bashCall("functions.bash:0", "ls")],
    },
    { role: "tool", tool_call_id: "functions.bash:0", content: "a" },
  ];
  await model.chat({ messages, tools, toolChoice: "none", thinking: true });
  await model.chat({ messages, tools, toolChoice: "required" });
  expect(accepted.map(({ body }) => [body.tool_choice, body.thinking, body.tools.length])).toEqual([
    [{ type: "none" }, { type: "adaptive" }, 1],
    [undefined, undefined, 1],
  ]);
  expect(accepted[0].body.cache_control).toEqual({ type: "ephemeral" });
  expect(accepted[0].body.messages[1].content).toMatchObject([
    { id: "functions_bash_0", input: { command: "ls" } },
  ]);
});

test("a host that takes tools with reasoning only through Responses is reached there", async () => {
  const { baseURL, accepted, refused } = await hosts.mockHost(
    [hosts.onlyResponses, hosts.responses],
    [{ commands: ["ls"] }],
  );
  const model = openAICompatible({ baseURL, model: "gpt-5.4", extraBody: { reasoning_effort: "high" } });
  const { status, events } = await play([], { model });
  expect([status, refused.length, accepted[1].signedBy]).toEqual(["completed", 1, [1]]);
  expect(accepted[1].body).toMatchObject({
    reasoning: { effort: "high" },
    store: false,
    tools: [{ strict: false }],
  });
  expect(only(events, "reply")[0].usage).toMatchObject({ promptTokens: 900, generatedTokens: 9 });
});
