// The measuring tasks of bench/agent-tasks.

import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { factsIn, idealCommand } from "../../bench/agent-tasks/ideal-policy.js";
import { KINDS, type KindName } from "../../bench/agent-tasks/kinds.js";
import { problemOf, SEEDS } from "../../bench/agent-tasks/problems.js";
import { attempt } from "../eval/support.js";
import { FULL, some } from "../support/size.js";
import { mockServer } from "./mock-server.js";
import { FINISH, lastText } from "./script.js";
import { hasBubblewrap, tempFolder } from "./support.js";

const NAMES = Object.keys(KINDS) as KindName[];
const [SEED] = SEEDS.tuning;

test("the tasks are fixed, differ, and take two to four budgets to read", () => {
  const problems = Object.values(SEEDS)
    .flat()
    .flatMap((seed) => NAMES.map((kind) => problemOf(kind, seed)));
  const texts = problems.map(({ instruction, inputs, version }) =>
    JSON.stringify([instruction, inputs, version]),
  );
  expect(new Set(texts).size).toBe(72);
  expect(problems.filter(({ pressure }) => !(pressure >= 2 && pressure <= 4))).toEqual([]);
  // Figures from before a change of the tasks cannot be compared with later ones.
  expect(createHash("sha256").update(texts.join()).digest("hex").slice(0, 16)).toBe("4905305a79e6f412");
});

test.each(some(4, NAMES))("the ideal policy solves %s", async (kind) => {
  const outcome = await attempt(problemOf(kind, SEED), (request) => idealCommand(kind, request, true));
  expect(outcome).toMatchObject({ score: 1, status: "completed" });
});

test.each(some(1, ["crates", "signers", "renames"] as const))("one fact forgotten fails %s", async (kind) => {
  const problem = problemOf(kind, SEED);
  const fact = /^IMPORTANT: (?!.*refused).*/m.exec(problem.inputs.join("\n"))[0];
  const outcome = await attempt(problem, (request) =>
    idealCommand(kind, request, true).replace(fact, "nothing"),
  );
  expect(outcome).toMatchObject({ score: 0, status: "completed" });
});

test.each(["base", "clm"] as const)(
  "under %s, an agent that never shrinks its context cannot finish",
  async (strategy) => {
    const outcome = await attempt(
      problemOf("alarms", SEED),
      (request) => `${FINISH}; echo 3; ${idealCommand("alarms", request, false)}`,
      strategy,
    );
    expect(outcome).toMatchObject({ score: 0, status: "overflow" });
    expect(outcome.inputs).toBeLessThan(8);
  },
);

test.skipIf(!FULL || !hasBubblewrap)(
  "the command compares three strategies, and resumes (needs bubblewrap)",
  async () => {
    const { baseURL, requests } = await mockServer((request) => {
      if (!request.tools) return { role: "assistant", content: "The crates have to be added up." };
      if (lastText(request).includes("Write a summary"))
        return { role: "assistant", content: `Facts:\n${factsIn(request).join("\n")}` };
      if (request.messages.length === 5 && String(request.messages[0].content).includes("only grows"))
        return { role: "assistant", content: '<tool_call>{"name": "bash"' };
      return idealCommand("crates", request, String(request.messages[0].content).includes("$LIVE_CTX"));
    });
    const flags = `--model m --endpoint ${baseURL} --out ${tempFolder()} --set tuning --tasks crates`.split(
      " ",
    );
    const run = () =>
      promisify(execFile)(process.execPath, ["--import", "tsx", "bench/agent-tasks/run.ts", ...flags]);
    const { stdout } = await run();
    expect(stdout).toMatch(/clm\W+1\/1\W+0\W+14\W+0 [\s\S]*summary\W+1\/1[\s\S]*base\W+0\/1\W+0\W+\d+\W+1 /);
    const calls = requests.length;
    expect([(await run()).stdout, requests.length]).toEqual([stdout, calls]);
  },
  120_000,
);
