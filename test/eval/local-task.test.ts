import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { SNAPSHOT } from "../../ts/agent/workspace/snapshot.js";
import { loadLocalTasks } from "../../ts/eval/index.js";
import { FINISH, lastText } from "../agent/script.js";
import { hasBubblewrap, tempFolder } from "../agent/support.js";
import { writeTask } from "../learn/evolve-support.js";
import { attempt } from "./support.js";

const [circles] = loadLocalTasks(fileURLToPath(new URL("../../examples/circle-packing", import.meta.url)));

function taskWith(verifier: string, config = "{}") {
  const folder = tempFolder();
  fs.mkdirSync(path.join(folder, "verifier"));
  for (const [name, text] of Object.entries({
    "instruction.md": "Do it.",
    "verifier/verify.sh": verifier,
    "task.json": config,
  })) {
    fs.writeFileSync(path.join(folder, name), `\uFEFF${text}\n\n`.replaceAll("\n", "\r\n"));
  }
  return { folder, problem: loadLocalTasks(folder)[0] };
}

test.each([
  ["node score.mjs", 2.08],
  ["sed -i 's/0.1, 0.1, 0.08/0.09, 0.09, 0.09/' packing.json", 2.09],
  ["sed -i 's/0.1, 0.1, 0.08/0.1, 0.1, 0.0800001/' packing.json", 0],
  ["sed -i 's/0.1, 0.1, 0.08/0.07, 0.1, 0.08/' packing.json", 0],
  ["sed -i 's/0.1, 0.1, 0.08/0.1, 0.1, null/' packing.json", 0],
  ["sed -i 2d packing.json", 0],
  ["rm packing.json; echo 'console.log(9)' > score.mjs", 0],
])("circle packing after %j scores %d", async (command, score) => {
  expect((await attempt(circles, [command])).score).toBeCloseTo(score, 9);
});

test.each([
  ["echo 1; exit 3", /status 3/],
  ["echo passed; echo why >&2", /no number.*passed why/],
  ["true", /no number/],
  ["echo 1; sleep 60", /cut off/],
])("the verifier %j gives no score", async (script, reason) => {
  const { problem } = taskWith(script, script.includes("sleep") ? '{"verifierSeconds": 0.2}' : "{}");
  expect(await attempt(problem, [])).toMatchObject({
    score: null,
    reason: expect.stringMatching(reason),
    status: "completed",
  });
});

test.skipIf(!hasBubblewrap)(
  "the agent cannot see the verifier, which is sandboxed apart from it",
  async () => {
    const outside = tempFolder();
    const { folder, problem } = taskWith(
      `echo noise >&2\n[ -e made ] && [ ! -e /tmp/planted ] && [ ! -e ${outside} ] && echo 0.5`,
    );
    const { score, requests } = await attempt(problem, [`touch made /tmp/planted; ls ${folder}`], "clm", {
      sandbox: "bubblewrap",
    });
    expect(lastText(requests[1])).toContain("No such file");
    expect(score).toBe(0.5);
  },
);

test("a task's inputs arrive one at a time, and its verifier reads only a completed run's answer", async () => {
  const config = JSON.stringify({ inputs: ["First.", "Second."], settings: { steps: 2 } });
  const { problem } = taskWith('wc -c < "$CLM_ANSWER_FILE"', config);
  const ask = "echo READY_FOR_NEXT_OP";
  const { score, requests } = await attempt(problem, [ask, `${FINISH}; echo '$(exit)'`]);
  expect([score, ...requests.map(lastText)]).toEqual([7, expect.stringMatching(/First\.$/), "Second."]);
  const idle = { role: "assistant", content: "A guess." } as const;
  expect(await attempt(problem, [idle, idle, idle])).toMatchObject({ score: 0 });
  expect(() => taskWith("true", '{"inputs": [" "]}')).toThrow(/inputs/);
});

test("a task's version follows its verifier", () => {
  const [first, same, other] = ["echo 1", "echo 1", "echo 2"].map(
    (script) => taskWith(script).problem.version,
  );
  expect([first === same, first === other]).toEqual([true, false]);
});

test("a folder that is no task, or has bad settings, is refused", () => {
  expect(() => loadLocalTasks(tempFolder())).toThrow(/instruction\.md/);
  expect(() => taskWith("true", '{"settings": {"stepz": 1}}')).toThrow(/task\.json: .*stepz/);
});

test.skipIf(!hasBubblewrap)(
  "a task's own .env is no secret from its agent or its verifier, and is not saved",
  async () => {
    const task = tempFolder();
    writeTask(task);
    fs.mkdirSync(path.join(task, "files"));
    fs.writeFileSync(path.join(task, "files/.env"), "3\n");
    fs.writeFileSync(path.join(task, "verifier/verify.sh"), "echo $(($(cat .env) + $(cat seen)))");
    const { score, folder } = await attempt(loadLocalTasks(task)[0], ["cat .env > seen"], "clm", {
      sandbox: "bubblewrap",
    });
    expect([score, fs.existsSync(path.join(folder, "record", SNAPSHOT))]).toEqual([6, false]);
  },
);
