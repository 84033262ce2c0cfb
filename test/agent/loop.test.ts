import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { type AgentOptions, type AgentTool, DEFAULT_SKILL, runAgent } from "../../ts/agent/index.js";
import { resolveSettings } from "../../ts/agent/settings.js";
import type { Message } from "../../ts/text/chat.js";
import { sized } from "../support/size.js";
import { bashCall, FINISH, MARKER, scripted, toolCall, writeContext } from "./script.js";
import { expectLegal, only, play, tempFolder } from "./support.js";

const say = (content: string, ...tool_calls: NonNullable<Message["tool_calls"]>): Message => ({
  role: "assistant",
  content,
  tool_calls,
});

describe("finishing", () => {
  test.each([
    [`${FINISH}; echo 42`, "42"],
    [`true && echo "${MARKER}" && printf 'a\\nb\\n'`, "a\nb"],
    [`printf 42\n${FINISH}`, "42"],
    [`if true; then ${FINISH}; fi`, ""],
  ])("%s finishes", async (command, answer) => {
    expect(await play([command, "false"])).toMatchObject({ status: "completed", answer, steps: 1 });
  });

  test("the reply's words are the answer if the command prints none", async () => {
    expect((await play([say("It is 42.", bashCall("a", FINISH))])).answer).toBe("It is 42.");
  });

  test("a marker that is quoted, redirected, piped, skipped or read from a file does not", async () => {
    const decoys = [
      `echo "${FINISH}"`,
      `${FINISH} > f`,
      `${FINISH} | cat`,
      `false && ${FINISH}`,
      "cat f",
      `cat <<E\n${FINISH}\nE`,
    ];
    expect((await play(decoys)).steps).toBe(decoys.length + 1);
  });

  test("an open-ended run ignores the marker and ends by time", async () => {
    const moves = [FINISH, "sleep 60"];
    const { status, requests } = await play(moves, { openEnded: true, runSeconds: 1.5 });
    expect(status).toBe("time_limit");
    expect(requests[0].messages[0].content).not.toContain(MARKER);
  });
});

describe("commands", () => {
  test("the directory and variables carry over, even after exit", async () => {
    const { seen } = await play([
      "mkdir 'a b'; cd 'a b'; export X='1\n2'; Y=3; exit 7",
      'echo "$(basename "$PWD")|$X|$Y"',
    ]);
    expect(seen[0]).toMatch(/^\[exit status 7\]/);
    expect(seen[1]).toMatch(/^a b\|1\n2\|3\n/);
  });

  test("several calls all run in order, with both streams in order", async () => {
    const { requests } = await play([["echo 1 > f; echo a; echo b > /dev/stderr; echo c", "cat f; cat"]]);
    expect(requests[1].messages.slice(3).map(({ content }) => String(content).split("\n[")[0])).toEqual([
      "a\nb\nc",
      "1",
    ]);
  });

  test("long output is cut to head and tail, and the whole stays in a file", async () => {
    const { seen } = await play((request, call) => {
      const file = /the whole is in (\S+)\]/.exec(String(request.messages.at(-1)?.content))?.[1];
      return ["seq 20000", `wc -l < ${file}`, FINISH][call];
    });
    expect(seen[0]).toMatch(
      /^1\n2\n[\s\S]{4990,5000}\[98894 characters left out.*\][\s\S]{4990,5000}20000\n\[/,
    );
    expect(seen[1]).toMatch(/^20000\n/);
  });

  test("the output of a command that ends at once is never lost", async () => {
    const count = sized(25, 100);
    const { requests } = await play([Array(count).fill("echo quick")]);
    expect(requests[1].messages.filter(({ content }) => String(content).startsWith("quick\n"))).toHaveLength(
      count,
    );
  });

  test("a command longer than an argument may be still runs", async () => {
    const { seen } = await play([`echo ok #${"=".repeat(200_000)}`]);
    expect(seen[0]).toMatch(/^ok\n/);
  });
});

describe("limits", () => {
  test("the last three steps are announced", async () => {
    const { status, seen } = await play(() => "true", { steps: 5 });
    expect(status).toBe("step_limit");
    expect(seen.map((text) => /(\d) steps? left/.exec(text)?.[1])).toEqual([undefined, "3", "2", "1"]);
  });

  test("silent edits cost no step, but calls are limited too", async () => {
    const silent = await play((_, call) => writeContext(`note ${call}`), { steps: 2 });
    expect(silent).toMatchObject({ status: "call_limit", steps: 0, usage: { calls: 28 } });
    const loud = await play((_, call) => `echo done; ${writeContext(`note ${call}`)}`, { steps: 2 });
    expect(loud).toMatchObject({ status: "step_limit", usage: { calls: 2 } });
  });

  test("a model that twice chooses to call no tool is always made to", async () => {
    const { requests } = await play([say("a"), "true", say("b"), "true", "true"]);
    expect(requests.map(({ toolChoice }) => Number(toolChoice === "required")).join("")).toBe("010111");
  });

  test("a model that calls no tool is made to, and ends as stalled if it cannot", async () => {
    const { status, answer, requests } = await play([say(""), "true", say("a"), say("b"), say("c")]);
    expect({ status, answer }).toEqual({ status: "stalled", answer: "c" });
    expect(requests.map(({ toolChoice }) => toolChoice)).toEqual([
      undefined,
      "required",
      undefined,
      "required",
      "required",
    ]);
    for (const { messages } of requests) expectLegal(messages);
  });
});

test("without an edit each request extends the last, with replies as generated and no user message", async () => {
  const reply = {
    ...say(" Spaced \n", toolCall("x", '{ "command" :"echo hi" }')),
    reasoning_content: "Why.\n",
  };
  const { requests } = await play([reply, "seq 3000", "true", "true"], { budget: 12_000, steps: 6 });
  expect(requests[1].messages[2]).toEqual(reply);
  expect(requests[0]).toMatchObject({ temperature: 0.7, topP: 0.95, maxTokens: 2048 });
  for (const [index, { messages }] of requests.slice(1).entries()) {
    expect(messages.slice(0, -2)).toEqual(requests[index].messages);
    expect(messages.at(-1)).toMatchObject({
      role: "tool",
      content: expect.stringMatching(/\[context: ~\d+\/9952 tokens\]$/),
    });
  }
});

test("a call that was left unparsed in the text is named as the fault", async () => {
  const { seen } = await play([say('<tool_call>{"name": "bash", "arguments": {"command": "echo "x"}}')]);
  expect(seen[0]).toContain("has a malformed tool call");
});

test("malformed calls are answered and can be sent back", async () => {
  const calls = [
    toolCall("", '{"command": "ls'),
    toolCall("", "[]"),
    toolCall("a", '{"cmd":1}'),
    toolCall("a", "{}", "no such"),
  ];
  const { requests, status } = await play([say("", ...calls)]);
  expect(status).toBe("completed");
  expectLegal(requests[1].messages);
  expect(requests[1].messages.slice(3).map(({ content }) => content)).toEqual(
    ["not one whole JSON", "not one whole JSON", 'property "command"', "no tool named no_such"].map((words) =>
      expect.stringContaining(words),
    ),
  );
});

describe("the caller's tools", () => {
  const parameters = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
  const double: AgentTool = {
    name: "double",
    description: "Doubles.",
    parameters,
    run({ n }) {
      if (n === 0) throw new Error("not zero");
      return n === 1 ? new Promise(() => {}) : { twice: 2 * Number(n) };
    },
  };

  test("are offered, checked, run, timed out, and their errors shown", async () => {
    const moves = ["21", '"x"', "0", "1"].map((n) => say("", toolCall("t", `{"n":${n}}`, "double")));
    const { seen, requests } = await play(moves, { tools: [double], commandSeconds: 0.5, steps: 5 });
    expect(requests[0].tools?.map((tool) => tool.function.name)).toEqual(["bash", "double"]);
    expect(seen).toEqual(
      ['{"twice":42}', "was not run: n: ", "not zero", "timed out"].map((words) =>
        expect.stringContaining(words),
      ),
    );
  });

  test("cannot take the name of another", async () => {
    await expect(play([], { tools: [{ ...double, name: "bash" }] })).rejects.toThrow(
      "Two tools are named bash",
    );
  });
});

describe("skills", () => {
  const systemFor = async (skill?: string) => String((await play([], { skill })).messages[0].content);

  test("the default gives way to a sentence, or to nothing", async () => {
    expect(await systemFor()).toContain(DEFAULT_SKILL);
    expect(await systemFor("Compact at 4K tokens and/or $& often.")).toMatch(
      /\n\nCompact at 4K tokens and\/or \$& often\.$/,
    );
    expect(await systemFor("")).not.toContain("# Managing");
  });

  test("a file or folder reads the same with a byte-order mark and CRLF, without its front matter", async () => {
    const folder = tempFolder();
    fs.writeFileSync(path.join(folder, "SKILL.md"), "\uFEFF---\r\nname: x\r\n---\r\n# Mine\r\nBe brief.\r\n");
    for (const skill of [folder, path.join(folder, "SKILL.md")]) {
      expect(await systemFor(skill)).toMatch(/answer\.\n\n# Mine\nBe brief\.$/);
    }
  });
});

describe("options", () => {
  test("a preset gives way to settings beside it", async () => {
    const { events } = await play([], { preset: "browsecomp-plus", steps: 7, budget: undefined });
    expect(only(events, "run")[0].settings).toMatchObject({
      budget: 23_560,
      steps: 7,
      overflowRetries: 6,
      gate: "shrink",
    });
  });

  test.each<[object, string]>([
    [{ task: " " }, "task"],
    [{ model: {} }, "model"],
    [{ budget: -1 }, "budget"],
    [{ budjet: 1 }, "budjet"],
    [{ budget: 4000, reserve: 4000 }, "leaves nothing"],
    [{ preset: "constructor" }, "preset"],
    [{ preset: "edge-bench" }, "runSeconds"],
    [{ sandbox: "docker" }, "sandbox"],
    [{ skill: "missing/SKILL.md" }, "Cannot read the skill"],
    [{ workspace: "/no/such/folder" }, "not a folder"],
    [{ workspace: "/" }, "cannot be the workspace"],
    [{ workspace: os.homedir() }, "cannot be the workspace"],
  ])("%j is refused", async (options, words) => {
    await expect(play([], options as AgentOptions)).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
      message: expect.stringContaining(words),
    });
  });
});

test("an abort stops a model that ignores its signal", async () => {
  const controller = new AbortController();
  const model = scripted(() => new Promise(() => controller.abort()));
  const { signal } = controller;
  expect(
    (await runAgent({ model, task: "t", workspace: tempFolder(), sandbox: "none", signal })).status,
  ).toBe("aborted");
});

test.each([
  ["llama", undefined, "suffix"],
  ["qwen3_5", undefined, "exact"],
  [undefined, undefined, "exact"],
  ["llama", "exact", "exact"],
] as const)("on family %s, reuse %s means %s", (family, reuse, expected) => {
  expect(resolveSettings({ reuse }, { family }).reuse).toBe(expected);
});
