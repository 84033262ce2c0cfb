// Wherever the disk fills, the error is RECORD_FAILED, no draft stays, and the same call then finishes.

import fs from "node:fs";
import path from "node:path";
import { expect, test, vi } from "vitest";
import { runEvaluation } from "../../ts/eval/index.js";
import { evolve, exportRollouts } from "../../ts/learn/index.js";
import { resolveRecipe } from "../../ts/learn/rl/options.js";
import { takeGradientStep } from "../../ts/learn/rl/trainer.js";
import { tempFolder } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { FULL, sized } from "../support/size.js";
import { problems, skill, world } from "./evolve-support.js";
import { lottery } from "./support.js";

const noSpace = () =>
  Object.assign(new Error("ENOSPC: no space left on device"), { code: "ENOSPC", syscall: "write" });

/** Runs `work` on a disk that takes `room` files or appends, and then half of one. Gives what it threw. */
async function onFullDisk(room: number, work: () => Promise<unknown>): Promise<unknown> {
  const write = fs.writeFileSync;
  let left = room;
  const spy = vi.spyOn(fs, "writeFileSync").mockImplementation((file, text: string, options) => {
    if (left-- > 0) return write(file, text, options);
    if (left === -1) write(file, text.slice(0, text.length / 2), options);
    throw noSpace();
  });
  return work()
    .then(
      () => null,
      (error) => error,
    )
    .finally(() => spy.mockRestore());
}

/** Fills the disk at every `stride`th write of `work`, each time in a new folder. */
async function sweep(stride: number, work: (out: string) => Promise<unknown>): Promise<void> {
  const expected = await work(tempFolder());
  for (let room = 0; ; room += sized(4 * stride - 1, stride)) {
    const out = tempFolder();
    const error = await onFullDisk(room, () => work(out));
    if (!error) return expect(room).toBeGreaterThan(10);
    expect(error, `write ${room}`).toMatchObject({ code: "RECORD_FAILED" });
    const names = fs.readdirSync(out, { recursive: true, encoding: "utf8" });
    expect(names.filter((name) => /[\da-f-]{36}$|\.new$|\.lock$/.test(name))).toEqual([]);
    expect(await work(out), `write ${room}`).toEqual(expected);
  }
}

/** A command that the disk stopped is not run again, so these are graded on having been asked for. */
const graded = (set: string, count: number) =>
  problems(set, count).map((problem) => ({ ...problem, grade: async () => ({ score: 1 }) }));

test("an evaluation", () => {
  const { model, sandbox, settings } = world([]).options;
  const prepare = (workspace: string) => fs.writeFileSync(path.join(workspace, "given"), "A starting file.");
  const prepared = graded("set", 2).map((problem) => ({ ...problem, prepare }));
  return sweep(1, async (out) => {
    const results = await runEvaluation({ model, sandbox, settings, problems: prepared, out });
    return results.map(({ score, folder }) => [
      score,
      fs.readFileSync(path.join(out, folder, "workspace/given"), "utf8"),
    ]);
  });
});

test.runIf(FULL)("an evolution", () => {
  const sets = {
    train: graded("train", 1),
    development: graded("development", 1),
    test: () => graded("test", 1),
  };
  return sweep(5, async (out) => {
    const { status, chosen } = await evolve({
      ...world([skill(30, 10)]).options,
      ...sets,
      candidates: 1,
      rounds: 1,
      repeats: 1,
      out,
    });
    return [status, chosen.text];
  });
});

test("a training's rollouts", async () => {
  const engine = await tinyEngine("one-layer", { device: "cpu" });
  const options = {
    engine,
    train: [lottery("it")],
    sandbox: "none",
    recipe: { tasksPerStep: 1, groupSize: 2 },
  } as const;
  return sweep(2, async (out) => {
    const { file } = await exportRollouts({
      ...options,
      settings: { strategy: "base", steps: 1, reserve: 4 },
      out,
    });
    return fs.readFileSync(file, "utf8");
  });
});

test.each([
  ["OSError: [Errno 28] No space left on device", "RECORD_FAILED"],
  ["ValueError", "TRAINER_FAILED"],
])(
  "a trainer that ends with %j leaves no half checkpoint, and is quoted in whole characters",
  async (words, code) => {
    const [python, folder] = [path.join(tempFolder(), "python"), tempFolder()];
    const script = String.raw`for a; do case $a in --out=*) echo half > "$(echo "$a" | cut -c7-)/model";; esac; done
printf '\360\237'; sleep 0.1; printf '\230\200%s\n' '${"😀".repeat(1000)}'; echo '${words}'; exit 1`;
    fs.writeFileSync(python, `#!/bin/sh\necho '${"😀".repeat(2000)}'\n${script}`, { mode: 0o755 });
    const step = { python, processes: 1, threads: 1, recipe: resolveRecipe(), model: "m", rollouts: "r" };
    const error = await takeGradientStep({ ...step, out: path.join(folder, "checkpoint") }).catch(
      (thrown) => thrown,
    );
    expect([error.code, fs.readdirSync(folder)]).toEqual([code, []]);
    expect(error.message).toContain(`😀\n${words}`);
    expect(error.message).not.toMatch(/[\uFFFD\p{Surrogate}]/u);
  },
);
