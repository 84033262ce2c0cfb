import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { readRecord, resumeRun, toAtif } from "../../ts/agent/index.js";
import { callFault } from "../../ts/agent/tools/malformed.js";
import { renderReport } from "../../ts/report/index.js";
import { ClmError } from "../../ts/support/errors.js";
import { FINISH, lastText, scripted, toolCall } from "./script.js";
import { expectLegal, hasBubblewrap, only, play, printTokens, tempFolder } from "./support.js";
import { sh } from "./workspace-support.js";

async function goOn(out: string, moves, options = {}) {
  const model = scripted(moves);
  const { agents } = await resumeRun({ out, model, sandbox: "none", ...options });
  for (const { messages } of model.requests) expectLegal(messages);
  return { ...agents[0], requests: model.requests };
}

describe("going on", () => {
  test("a message reopens a completed run, with its context and shell; steps alone do not", async () => {
    const out = tempFolder();
    const first = await play([`A=1; ${FINISH}; echo one`], { out, steps: 1 });
    expect(await goOn(out, [], { steps: 5 })).toMatchObject({ answer: "one", requests: [] });
    const second = await goOn(out, [`${FINISH}; echo two$A`], { message: "And now?" });
    expect(second).toMatchObject({ status: "completed", answer: "two1", steps: 2 });
    expect(second.requests[0].messages).toEqual([...first.messages, { role: "user", content: "And now?" }]);
    expect(await goOn(out, [])).toMatchObject({ answer: "two1", requests: [] });
    for (const text of [JSON.stringify(toAtif(readRecord(out))), await renderReport(readRecord(out))])
      expect(text).toContain("And now?");
  });

  test("steps count from now, and the limits on idle replies and time begin again", async () => {
    const out = tempFolder();
    await play(() => "echo a", { out, steps: 2 });
    expect(await goOn(out, () => "echo b", { steps: 3 })).toMatchObject({ status: "step_limit", steps: 5 });
    const idle = { role: "assistant", content: "Hm." };
    expect(await goOn(out, () => idle, { steps: null })).toMatchObject({ status: "stalled", steps: 8 });
    expect(await goOn(out, [idle], { steps: 2 })).toMatchObject({ status: "completed", steps: 10 });

    const timed = tempFolder();
    expect(await play(["sleep 30"], { out: timed, runSeconds: 2 })).toMatchObject({ status: "time_limit" });
    expect(await goOn(timed, [], { steps: 1 })).toMatchObject({ status: "completed" });
  });

  test("a message in the middle of a reply stops the calls that have not begun", async () => {
    const [out, stopper] = [tempFolder(), new AbortController()];
    const onEvent = ({ type }) => void (type === "output" && stopper.abort());
    const { workspace } = await play([[`${FINISH}; echo old`, "touch late"]], {
      out,
      onEvent,
      signal: stopper.signal,
    });
    const { answer, requests } = await goOn(out, [`${FINISH}; echo new`], { message: "Wait.", steps: 1 });
    expect([answer, lastText(requests[0]), fs.readdirSync(workspace)]).toEqual(["new", "Wait.", []]);
    expect(requests[0].messages.at(-2)?.content).toContain("not run: the user has sent a new message");
    expect(JSON.stringify(toAtif(readRecord(out)))).toContain("not run");
  });

  test.each([
    ["an edit", ["ctx drop old"]],
    ["a rewording", ["ctx set 3 'Do nothing.'"]],
    ["a rollback", []],
  ])("the latest message outlasts %s", async (_, moves) => {
    const out = tempFolder();
    const filler = moves.length > 0 ? "true" : printTokens(2000);
    await play([`${filler}; ${FINISH}`], { out, budget: 4096 });
    const message = `Do the second thing.${" Please.".repeat(300)}`;
    const { requests, messages } = await goOn(out, moves, { message });
    expect(requests.at(-1)?.messages[1].content).toContain(message);
    expect((await goOn(out, [])).messages).toEqual(messages);
  });

  test("a bad follow-up is refused, and the record is as it was", async () => {
    const out = tempFolder();
    await play([], { out, budget: 2048 });
    const before = readRecord(out);
    for (const options of [{ message: " " }, { message: 3 }, { steps: 0 }])
      await expect(goOn(out, [], options)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
    await expect(goOn(out, [], { message: "a b ".repeat(900) })).rejects.toMatchObject({
      code: "PROMPT_TOO_LONG",
    });
    expect(readRecord(out)).toEqual(before);
  });

  test("a subagent whose endpoint is down stops the run, and goes on when that is resumed", async () => {
    const out = tempFolder();
    const folder = '$(dirname "$LIVE_CTX")';
    const isChild = ({ messages }) => messages[1].content.startsWith("You are a subagent");
    const down = play(
      (request) => {
        if (isChild(request)) throw new ClmError("ENDPOINT_FAILED", "It is down.");
        return `echo brief > ${folder}/SUBCTX_1.txt; echo WAIT_FOR_SUBAGENTS`;
      },
      { out },
    );
    await expect(down).rejects.toMatchObject({ code: "ENDPOINT_FAILED" });
    expect(only(readRecord(out).events, "end")).toEqual([]);
    const up = (request) =>
      `${FINISH}; ${isChild(request) ? "echo found" : `cat ${folder}/SUBCTX_1.answer.txt`}`;
    expect(await goOn(out, up)).toMatchObject({ answer: "found" });
  });
});

test("an input that has no room waits until the model has made some", async () => {
  const READY = "echo READY_FOR_NEXT_OP";
  const inputs = ["a b ".repeat(700), "c d ".repeat(700)];
  const { seen, events } = await play([READY, `ctx drop old; ${READY}`], { inputs, budget: 4096 });
  expect(seen).toEqual([expect.stringContaining("No room for the next operation"), inputs[1]]);
  expect(only(events, "rollback")).toEqual([]);
});

describe("replies without a call", () => {
  const call = (command: string) =>
    `<tool_call>\n{"name": "bash", "arguments": {"command": "${command}"}}\n</tool_call>`;
  test.each([
    [call(String.raw`sed '/^\[\[CTX/d'`), /a backslash near `.*sed '\/\^\\\[.*write it twice/],
    [call("a\nb"), /raw line break/],
    [call('echo "hi"'), /double quote ends a string too early near `.*echo "hi/],
    [call("ls").replace("}}", "}"), /closing brace is missing/],
    [call("ls").replace("}}", "}}}"), /text follows the end/],
    [call("ls").replace('"}}', ""), /raw line break|string is not closed/],
    ["<tool_call>{'name': 'bash'}</tool_call>", /needs double quotes/],
    ["<tool_call>ls</tool_call>", /one JSON object/],
    ['```json\n{"name": "bash", "arguments": {}}\n```', /between <tool_call> and/],
    ["<tool_call><function=bash><parameter=command>ls</function>", /needs one <\/parameter>/],
    [`<tool_call>{"a": "${'\\"x'.repeat(400_000)}`, /string is not closed/],
  ])("fault %#", (text, words) => expect(callFault(text)).toMatch(words));

  test("the model is told what was wrong, in its text or in a call's arguments", async () => {
    const { seen } = await play([
      { role: "assistant", content: call(String.raw`grep \[`) },
      { role: "assistant", content: "", tool_calls: [toolCall("a", String.raw`{"command": "grep \["}`)] },
    ]);
    expect(seen).toEqual(Array(2).fill(expect.stringContaining("write it twice")));
  });

  test("a stall names its cause, and gives the last words even if they are reasoning", async () => {
    const message = { role: "assistant" as const, content: "", reasoning_content: "Let me see" };
    const model = { chat: async () => ({ message, finishReason: "length" as const }) };
    expect(await play([], { model, reserve: 99 })).toMatchObject({
      status: "stalled",
      answer: "Let me see",
      reason: expect.stringMatching(/^Each reply was cut off at 99 tokens while reasoning\. Raise --reserve/),
    });
  });
});

describe("AGENTS.md", () => {
  async function promptIn(script: string, options = {}) {
    const workspace = path.join(tempFolder(), "work");
    fs.mkdirSync(workspace);
    sh(workspace, script);
    return String((await play([], { workspace, ...options })).requests[0].messages[0].content);
  }

  test("it joins the prompt, however it was saved, unless a preset or an option says no", async () => {
    const saved = String.raw`printf '\357\273\277Use tabs.\r\nBe kind.\r\n' > Agents.md`;
    expect(await promptIn(saved)).toContain("\n\nUse tabs.\nBe kind.\n\n");
    expect(await promptIn("echo Use tabs. > RULES.md; ln -s RULES.md AGENTS.md")).toContain("Use tabs.");
    for (const options of [{ agentsFile: false }, { preset: "terminal-bench" }])
      expect(await promptIn(saved, options)).not.toContain("Use tabs.");
  });

  test("a long one is cut, and one that is not text is refused", async () => {
    expect(await promptIn("yes word | head -9999 > AGENTS.md", { budget: 4096 })).toContain(
      "[The rest is in AGENTS.md.]",
    );
    await expect(promptIn(String.raw`printf 'a\0' > AGENTS.md`)).rejects.toThrow(
      /not UTF-8.*--no-agents-file/,
    );
    const chinese = await promptIn("yes 提交前請執行測試並修正錯誤 | head -999 > AGENTS.md", {
      budget: 4096,
    });
    expect(chinese).toMatch(/\n\n[\p{Script=Han}\n]{900,1200}\[The rest is in/u);
  });

  test
    .skipIf(!hasBubblewrap)
    .each([
      "echo KEY=hunter2 > ../outside; ln -s ../outside AGENTS.md",
      "echo KEY=hunter2 > .env; ln -s .env AGENTS.md",
      "git init -q; git config x.y hunter2; ln -s .git/config AGENTS.md",
      "ln -s nowhere AGENTS.md",
      "mkfifo AGENTS.md",
    ])("it is left out after: %s (needs bubblewrap)", async (script) => {
    expect(await promptIn(script, { sandbox: "bubblewrap" })).not.toMatch(/hunter2|AGENTS\.md/);
  });
});
