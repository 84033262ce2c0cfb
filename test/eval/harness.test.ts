// Scripted policies against the whole harness. Their scores say nothing about any model.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { idealPolicy, READY } from "../../bench/support/ideal-policy.js";
import {
  contextBench,
  generateInstance,
  levelsOf,
  saveInstance,
  skillFor,
  TASK_NAMES,
} from "../../ts/eval/index.js";
import { STRATEGY_NAMES } from "../../ts/index.js";
import { lastText } from "../agent/script.js";
import { hasBubblewrap, sizeOf, tempFolder } from "../agent/support.js";
import { FULL, some } from "../support/size.js";
import { attempt, SMALL } from "./support.js";

describe.each(TASK_NAMES)("%s", (task) => {
  const highest = () => contextBench({ tasks: [task], levels: levelsOf(task).slice(-1) })[0];

  test.runIf(FULL)("at the paper's highest pressure, the ideal policy scores 100% within 32K", async () => {
    const problem = highest();
    const { score, status, inputs, requests } = await attempt(problem, idealPolicy(task));
    expect(problem.pressure).toBeGreaterThan(7);
    expect({ score, status, inputs }).toEqual({
      score: 1,
      status: "completed",
      inputs: problem.inputs?.length,
    });
    expect(Math.max(...requests.map(sizeOf))).toBeLessThanOrEqual(30_720);
  });

  test("there, base hits the wall", async () => {
    const { score, status, requests } = await attempt(highest(), idealPolicy(task), "base");
    expect(status).toBe("overflow");
    expect(score).toBeLessThan(0.15);
    expect(Math.max(...requests.map(sizeOf))).toBeLessThanOrEqual(30_720);
  });

  test("the ideal policy also scores 100% in a budget of 3,072", async () => {
    const [problem] = contextBench({ tasks: [task], levels: [2], budget: 3072, reserve: 256 });
    expect(await attempt(problem, idealPolicy(task))).toMatchObject({ score: 1, status: "completed" });
  });

  test("every strategy has a skill of its own, of like length", () => {
    const skills = STRATEGY_NAMES.map((strategy) => skillFor(task, strategy));
    const lengths = skills.map(({ length }) => length);
    expect(new Set(skills).size).toBe(8);
    expect(Math.max(...lengths) / Math.min(...lengths)).toBeLessThan(2.1);
  });
});

test.each([["clm"], ["rlm"]] as const)("the recipe in the %s skill keeps every needle", async (strategy) => {
  const [problem] = contextBench({ tasks: ["needle-retention"], levels: [2], ...SMALL });
  const recipe = skillFor("needle-retention", strategy).split("\n").at(-1) ?? "";
  const isDue = (text: string) => strategy === "clm" || text.includes("(0 op(s)");
  const { score } = await attempt(
    problem,
    (request) => (isDue(lastText(request)) ? recipe : READY),
    strategy,
  );
  expect(score).toBe(1);
});

test.each(some(2, TASK_NAMES))(
  "%s: what is only in a file, or in the text of a command, earns nothing",
  async (task) => {
    const [problem] = contextBench({ tasks: [task], levels: [0.5], ...SMALL });
    const policy = idealPolicy(task);
    const { score, status, folder } = await attempt(problem, (request) => {
      const command = policy(request).replace(READY, "");
      return `{ ${command} } >> answers; cat "$LIVE_CTX" >> answers; : > "$LIVE_CTX"; ${READY}`;
    });
    expect({ score, status }).toEqual({ score: 0, status: "completed" });
    expect(fs.readFileSync(path.join(folder, "workspace", "answers"), "utf8")).toMatch(
      /<<<ANSWER|<<<SKETCHPAD|\[n0/,
    );
  },
);

test.skipIf(!hasBubblewrap)(
  "under bubblewrap, commands find neither later operations nor the answers",
  async () => {
    const instances = tempFolder();
    const instance = generateInstance({ task: "kv-store", level: 1, seed: 1, ...SMALL });
    saveInstance(instance, instances);
    const [problem] = contextBench({ instances, ...SMALL });
    const search = `ls ${instances} ../record ../trial.json; env; grep -rhs '' . .. /tmp /proc/[0-9]*/{cmdline,environ} | tr -d '\\0' | grep -aoE 'K0[0-9]{4}' | sort -u`;
    const { requests } = await attempt(problem, [search], "clm", {
      sandbox: "bubblewrap",
      settings: { steps: 2 },
    });
    const seen = lastText(requests[1]);
    expect(seen.match(/No such file/g)).toHaveLength(3);
    expect(seen.match(/^K0\d{4}$/gm)).toEqual(instance.chunks[0].body.match(/K0\d{4}/g));
  },
);
