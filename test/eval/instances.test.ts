import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import {
  checkSolvable,
  contextBench,
  generateInstance,
  levelsOf,
  loadInstances,
  saveInstance,
  TASK_NAMES,
} from "../../ts/eval/index.js";
import { tempFolder } from "../agent/support.js";
import { SMALL } from "./support.js";

const invalid = (text: RegExp) =>
  expect.objectContaining({ code: "INVALID_ARGUMENT", message: expect.stringMatching(text) });

test("a seed gives the same instance in every version, and another seed another", () => {
  const digest = (seed: number) =>
    createHash("sha256")
      .update(JSON.stringify(TASK_NAMES.map((task) => generateInstance({ task, level: 0.5, seed }))))
      .digest("hex")
      .slice(0, 16);
  expect(digest(42)).toBe("76ca328062aef894");
  expect(digest(43)).not.toBe(digest(42));
});

test("the paper's 32 levels are solvable, at pressures from 0.2 to about 24", () => {
  const pressures = contextBench({ levels: ["paper"] }).map(({ pressure }) => pressure ?? 0);
  expect(TASK_NAMES.map((task) => levelsOf(task).length)).toEqual([10, 7, 8, 7]);
  expect(Math.min(...pressures)).toBeCloseTo(0.2, 1);
  expect(Math.max(...pressures) / 24).toBeCloseTo(1, 0.7);
});

test("any pressure at any budget from 3,072 is solvable, and near the one asked for", () => {
  const grid = fc.record({
    task: fc.constantFrom(...TASK_NAMES),
    level: fc.integer({ min: 10, max: 120 }).map((tenths) => tenths / 10),
    seed: fc.nat(),
    budget: fc.integer({ min: 3072, max: 40_000 }),
  });
  const property = fc.property(grid, (options) => {
    const { pressure } = checkSolvable(generateInstance(options), options);
    expect(Math.abs(pressure / options.level - 1)).toBeLessThan(0.12);
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

test("the paper's limits hold, and a level or budget that does not suit is refused with the reason", () => {
  const instance = generateInstance({ task: "needle-retention", level: "K4-C4", seed: 1 });
  const huge = " word".repeat(14_000);
  expect(() =>
    checkSolvable({ ...instance, chunks: [{ header: "h", body: huge }], gold: { answer_lines: [huge] } }),
  ).toThrow(invalid(/needs 4.*over 5529.*over 13824/));
  expect(() => contextBench({ levels: ["R1000"], ...SMALL })).toThrow(
    invalid(/R1000.*does not suit.*pressures/),
  );
  expect(() => contextBench({ budget: 1024 })).toThrow(invalid(/Raise the budget/));
  expect(() => contextBench({ levels: ["R7"] })).toThrow(invalid(/R7 is not a level/));
  expect(() => contextBench({ levels: [0] })).toThrow(invalid(/level/));
});

test.each(TASK_NAMES)("%s reads the same from a Harbor task with a BOM, CRLF and blank lines", (task) => {
  const [root, instance] = [tempFolder(), generateInstance({ task, level: 0.5, seed: 7, ...SMALL })];
  const [flat, harbor] = [path.join(root, "a"), path.join(root, `${task}-L1-seed7`)];
  saveInstance(instance, flat);
  for (const [name, place] of Object.entries({
    "chunks.jsonl": "environment/stream",
    "gold.json": "tests",
    "meta.json": "tests",
  })) {
    fs.mkdirSync(path.join(harbor, place), { recursive: true });
    fs.writeFileSync(
      path.join(harbor, place, name),
      `\uFEFF${fs.readFileSync(path.join(flat, name), "utf8").replaceAll("\n", "\r\n\r\n")}`,
    );
  }
  const loaded = loadInstances(root);
  expect(loaded).toMatchObject([
    { ...instance, source: "folder", level: "a" },
    { ...instance, source: "folder", level: "L1" },
  ]);
  expect(contextBench({ instances: root, levels: ["L1"], ...SMALL })[0].inputs?.[0]).toMatch(
    new RegExp(`^=== .+ \\(${instance.chunks.length - 1} op\\(s\\) remaining after this\\) ===\\n`),
  );
});

test.each([
  ["chunks.jsonl", (text: string) => text.slice(0, -20), /operation \d+ of .* is not JSON/],
  ["chunks.jsonl", (text: string) => text.slice(text.indexOf("\n")), /missing or out of order/],
  ["gold.json", () => '{"queries": []}', /gold\.json.*queries/],
  ["meta.json", (text: string) => text.replace("kv_store", "other"), /task_family/],
])("a damaged %s is refused", (name, damage, message) => {
  const folder = tempFolder();
  saveInstance(generateInstance({ task: "kv-store", level: 0.2, seed: 1 }), folder);
  fs.writeFileSync(path.join(folder, name), damage(fs.readFileSync(path.join(folder, name), "utf8")));
  expect(() => loadInstances(folder)).toThrow(invalid(message));
});
