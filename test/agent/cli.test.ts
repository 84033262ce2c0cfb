// `clm run` as a process, against a mock endpoint. These tests need the build in dist/.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { stripVTControlCharacters } from "node:util";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { readRecord } from "../../ts/agent/index.js";
import { RunView } from "../../ts/cli/run/view.js";
import { quote } from "../../ts/support/quote.js";
import { FULL, sized, some } from "../support/size.js";
import { mockServer } from "./mock-server.js";
import { FINISH, lastText, toolCall, writeContext } from "./script.js";
import { expectLegal, hasBubblewrap, only, play, tempFolder } from "./support.js";
import { sh } from "./workspace-support.js";

const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const SANDBOX = hasBubblewrap ? "bubblewrap" : "none";
const PATIENCE = { timeout: 60_000, interval: 5 };

function clm(args: string[], cwd: string, env: NodeJS.ProcessEnv = {}) {
  const child = spawn(process.execPath, [MAIN, ...args], { cwd, env: { ...process.env, ...env } });
  onTestFinished(() => void child.kill("SIGKILL"));
  const text = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].on("data", (chunk) => {
      text[name] += chunk;
    });
  }
  return { child, done: once(child, "close").then(([code]) => ({ code, ...text })) };
}

async function setUp(script: Parameters<typeof mockServer>[0]) {
  const [{ baseURL, requests }, workspace, out] = [await mockServer(script), tempFolder(), tempFolder()];
  const flags = ["--endpoint", baseURL, "--model", "m", "--sandbox", SANDBOX];
  return { requests, workspace, out, flags, start: ["run", "The task.", ...flags, "--out", out] };
}

test("the answer goes to stdout and plain progress to stderr; a task file, tools and a key are read", async () => {
  const greet = { role: "assistant" as const, content: "", tool_calls: [toolCall("a", "{}", "greet")] };
  const { flags, workspace, requests } = await setUp([greet, `printf '\\033[2Jx'; ${FINISH}; echo 42$MINE`]);
  const state = tempFolder();
  fs.writeFileSync(path.join(workspace, "task.txt"), "\uFEFFLine one.\r\nLine two.\r\n");
  fs.writeFileSync(
    path.join(state, "tools.mjs"),
    'export default [{ name: "greet", description: "", parameters: {}, run: () => "hi" }];',
  );
  const more = ["--task-file", "task.txt", "--tools", path.join(state, "tools.mjs"), "--api-key-env", "MINE"];
  const env = { XDG_STATE_HOME: state, MINE: "sk-mine-0123" };
  const { code, stdout, stderr } = await clm(["run", ...flags, ...more], workspace, env).done;
  expect([code, stdout]).toEqual([0, "42\n"]);
  expect(stderr).toMatch(/step 1: context [\d,]+\/30,720[\s\S]*completed after 2 steps/);
  expect(stderr).not.toContain("\x1b");
  expect(requests[0].headers.authorization).toBe("Bearer sk-mine-0123");
  expect(requests.map(({ body }) => lastText(body).split("\n[")[0])).toEqual(["Line one.\nLine two.", "hi"]);
  expect(fs.readdirSync(path.join(state, "clm-engine/runs"))).toHaveLength(1);
});

const ECHO = (request) => `${FINISH}; echo ${lastText(request).length}`;

test.each(some(1, [[["-"]], [[]]]))("a task comes from standard input, given %j", async (words) => {
  const { flags, workspace, out, requests } = await setUp([FINISH]);
  const { child, done } = clm(["run", ...words, ...flags, "--out", out], workspace);
  child.stdin.end("\uFEFFOne.\r\nTwo.\r\n");
  expect([(await done).code, lastText(requests[0].body)]).toEqual([0, "One.\nTwo."]);
});

test("a run that has ended takes more steps, and then a message", async () => {
  const { start, workspace, out, requests } = await setUp((request) =>
    requests.length <= 2 ? "echo a" : ECHO(request),
  );
  expect((await clm([...start, "--steps", "1"], workspace).done).code).toBe(2);
  const more = await clm(["run", "--resume", out, "--steps", "1"], workspace).done;
  expect(more.stderr).toContain("step_limit after 2 steps");
  expect(await clm(["run", "--resume", out, "Again"], workspace).done).toMatchObject({
    code: 0,
    stdout: "5\n",
  });
});

test.runIf(FULL)(
  "a run that moves to another host takes no key along, and says how to go on there",
  async () => {
    const { start, workspace, out } = await setUp([FINISH]);
    const env = { FIRST_API_KEY: "sk-first-0123456789abcdef", LOCAL_API_KEY: "lm-studio" };
    fs.writeFileSync(path.join(workspace, "notes"), Object.values(env).join(" "));
    await clm([...start, "--api-key-env", "FIRST_API_KEY"], workspace, env).done;
    const { baseURL, requests } = await mockServer(["cat notes"]);
    const moved = ["--endpoint", baseURL, "--extra-body", '{"a":1}'];
    const { stderr } = await clm(["run", "--resume", out, "More", ...moved], workspace, env).done;
    expect(lastText(requests[1].body)).toContain("[API key] lm-studio");
    expect(JSON.stringify([requests, readRecord(out)])).not.toContain(env.FIRST_API_KEY);
    expect(stderr).toContain(`Go on: clm run --resume ${[out, ...moved].map(quote).join(" ")} "a message"`);
  },
);

test.runIf(FULL)("a stall says why, and what the model last said", async () => {
  const { start, workspace } = await setUp(() => ({
    role: "assistant",
    content: '<tool_call>{"name": "bash"',
  }));
  const { stderr } = await clm([...start, "--quiet"], workspace).done;
  expect(stderr).toMatch(
    /Each reply has a malformed tool call: a closing brace is missing.*\nIts last words: <tool_call>/,
  );
});

test.skipIf(spawnSync("script", ["-qec", "true", "/dev/null"]).status !== 0)(
  "at a terminal it holds a conversation, which Ctrl-C in a command does not end (needs util-linux's script)",
  async () => {
    const { flags, workspace, out, requests } = await setUp((request) =>
      lastText(request) === "Sleep" ? "touch began; sleep 100" : ECHO(request),
    );
    const command = `exec ${[process.execPath, MAIN, "run", ...flags, "--out", out].map(quote).join(" ")}`;
    const child = spawn("script", ["-qec", command, "/dev/null"], { cwd: workspace });
    onTestFinished(() => void child.kill("SIGKILL"));
    let screen = "";
    child.stdout.on("data", (chunk) => {
      screen += chunk;
    });
    const type = async (keys: string) => {
      await vi.waitUntil(() => stripVTControlCharacters(screen).endsWith("> "), PATIENCE);
      screen = "";
      child.stdin.write(keys);
    };
    const long = `Pasted\t${"x".repeat(4200)}`;
    await type(`${long}\n\nand unended`);
    await vi.waitUntil(() => screen.includes("unended"), PATIENCE);
    // Longer than the pause after which whole lines are sent.
    await sleep(100);
    child.stdin.write(" lines\r");
    await type("Sleep\n");
    await vi.waitUntil(() => fs.existsSync(path.join(workspace, "began")), PATIENCE);
    child.stdin.write("\x03");
    await type("Stop\n");
    await type("\x04");
    expect((await once(child, "close"))[0]).toBe(0);
    expect(requests.map(({ body }) => lastText(body))).toEqual([
      `${long}\n\nand unended lines`,
      "Sleep",
      "Stop",
    ]);
  },
);

test.each(some(1, ["SIGTERM", "SIGINT"] as const))("%s ends a conversation from a pipe", async (name) => {
  const { start, workspace, requests } = await setUp([FINISH, "touch began; sleep 100"]);
  const { child, done } = clm([...start, "-i"], workspace);
  child.stdin.write("\r\nSleep\r\nNever sent\r\n");
  await vi.waitUntil(() => fs.existsSync(path.join(workspace, "began")), PATIENCE);
  child.kill(name);
  expect((await done).code).toBe(130);
  expect(requests.map(({ body }) => lastText(body))).toEqual(["The task.", "Sleep"]);
});

test("a swarm that hits a limit exits with 2, and prints JSON on request", async () => {
  const { start, workspace, out } = await setUp(() => "true");
  const { code, stdout } = await clm([...start, "--swarm", "2", "--steps", "1", "--json"], workspace).done;
  expect(code).toBe(2);
  expect(JSON.parse(stdout)).toMatchObject({
    agents: Array(2).fill({ status: "step_limit" }),
    usage: { calls: 2 },
    out,
  });
});

test.each(
  some(3, [
    [["run"], "Give one task"],
    [["run", "t", "--endpoint", "http://127.0.0.1:9/v1"], "needs --model"],
    [["run", "--resume", ".", "--budget", "900"], "cannot be used with"],
    [["run", "--resume", "."], "is not a run's folder"],
  ]),
)("%j says what is wrong", async (args, words) => {
  expect(await clm(args, tempFolder()).done).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining(words),
  });
});

test("Ctrl-C stops the command and leaves a run that resumes; the model is told", async () => {
  const { start, workspace, out, requests } = await setUp(["echo partial; touch started; sleep 300"]);
  const { child, done } = clm(start, workspace);
  await vi.waitUntil(() => fs.existsSync(path.join(workspace, "started")), PATIENCE);
  child.kill("SIGINT");
  expect(await done).toMatchObject({ code: 130, stderr: expect.stringContaining(`clm run --resume ${out}`) });
  expect((await clm(["run", "--resume", out], tempFolder()).done).code).toBe(0);
  expect(lastText(requests[1].body)).toContain("[cut off: the run was interrupted");
});

test.skipIf(!FULL || !hasBubblewrap)(
  "killed while it destroys the workspace, a run loses nothing; --expose shows a secret",
  async () => {
    const destroy = "rm -rf .git *; touch done; sleep 300";
    const { start, workspace, out, requests } = await setUp(["cat .env .npmrc", destroy]);
    sh(
      workspace,
      "git init -q; git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty",
    );
    sh(workspace, "echo draft > notes; echo shown > .env; echo swordfish > .npmrc");
    const { child, done } = clm([...start, "--workspace", workspace, "--expose", ".env"], tempFolder());
    await vi.waitUntil(() => fs.existsSync(path.join(workspace, "done")), PATIENCE);
    child.kill("SIGKILL");
    await done;
    expect(lastText(requests[1].body)).toMatch(/^shown\n# The sandbox hides/);
    const restored = await clm(["restore", out], tempFolder()).done;
    expect(restored).toMatchObject({ code: 0, stdout: expect.stringContaining("restored notes\n") });
    expect(sh(workspace, "git log --format=%s; cat * .npmrc")).toBe("first\ndraft\nswordfish");
    expect((await clm(["run", "--resume", out], workspace).done).code).toBe(0);
  },
);

test.skipIf(!FULL || !hasBubblewrap)("a commit of a killed run arrives when it resumes", async () => {
  const commit = "git -c user.name=a -c user.email=a@example.com commit -qm made --allow-empty";
  const { start, workspace, out } = await setUp([`${commit}; touch done; sleep 300`]);
  sh(workspace, "git init -q");
  const { child, done } = clm(start, workspace);
  await vi.waitUntil(() => fs.existsSync(path.join(workspace, "done")), PATIENCE);
  child.kill("SIGKILL");
  await done;
  await clm(["run", "--resume", out], workspace).done;
  expect(sh(workspace, "git log --format=%s")).toBe("made");
});

test("killed at random points, a run resumes with nothing lost and no command repeated", async () => {
  let [asked, isLastLife] = [0, false];
  const { start, workspace, out, requests } = await setUp(() => {
    const work = `echo ${++asked} >> log; sleep 0.02; echo did ${asked}`;
    if (isLastLife) return FINISH;
    return asked % 3 === 0 ? [work, 'echo "[[CTX_TURN role=notes]] noted" >> "$LIVE_CTX"'] : work;
  });
  const kills = sized(2, 6);
  let log = "";
  for (const delayMs of fc.sample(fc.noBias(fc.nat(250)), { seed: 11, numRuns: kills })) {
    const { child, done } = clm(
      log ? ["run", "--resume", out] : [...start, "--steps", "unlimited"],
      workspace,
    );
    const before = asked;
    await vi.waitUntil(() => asked > before + 1, PATIENCE);
    await sleep(delayMs);
    child.kill("SIGKILL");
    await done;
    const now = fs.readFileSync(path.join(out, "events.jsonl"), "utf8");
    expect(now.startsWith(log)).toBe(true);
    log = now.slice(0, now.lastIndexOf("\n") + 1);
  }
  isLastLife = true;
  expect((await clm(["run", "--resume", out], workspace).done).code).toBe(0);

  const ran = fs.readFileSync(path.join(workspace, "log"), "utf8").trim().split("\n");
  expect(new Set(ran).size).toBe(ran.length);
  const { messages } = requests[requests.length - 1].body;
  expectLegal(messages);
  const results = new Map(messages.map(({ tool_call_id, content }) => [tool_call_id, String(content)]));
  const calls = messages.flatMap(({ tool_calls }) => tool_calls ?? []);
  for (const number of ran) {
    const call = calls.find(({ function: { arguments: args } }) => args.includes(`echo ${number} >>`));
    expect(results.get(call?.id)).toMatch(new RegExp(`^(did ${number}\\n|\\[cut off)`));
  }
  const { events } = readRecord(out);
  expect([only(events, "resume").length, only(events, "result").length]).toEqual([kills, calls.length + 1]);
});

test("on a terminal a gauge stays under the lines, and is gone at the end", async () => {
  const { events } = await play(["printf '\\033]0;title\\a'; seq 9", writeContext("x".repeat(200))]);
  let screen = "";
  const view = new RunView({
    isTTY: true,
    columns: 90,
    write(text) {
      screen += text;
    },
  });
  for (const event of events) view.show(event);
  view.close();
  const frames = screen.split("\r\x1b[2K");
  expect(frames.at(-1)).toBe("");
  expect(frames.at(-2)).toMatch(/^[█░]{16} [\d,]+\/30,720 · steps 2\/64 · edits 1 · reuse \d+%/);
  expect(frames.join("")).not.toContain("\x1b");
  expect(Math.max(...frames.flatMap((frame) => frame.split("\n")).map((line) => line.length))).toBeLessThan(
    90,
  );
});
