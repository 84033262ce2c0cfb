// The loop, and `clm rl` as a process. These tests need the build in dist/.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { createEngine } from "../../ts/index.js";
import { exportRollouts, type RolloutOptions, type Score } from "../../ts/learn/index.js";
import { bestOf } from "../../ts/learn/rl/results.js";
import { TrainingStore } from "../../ts/learn/rl/store.js";
import { packagePath } from "../../ts/support/package-root.js";
import { tempFolder } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { some } from "../support/size.js";
import { lottery, python, readExport, spawned } from "./support.js";

const clm = (...args: string[]) =>
  spawned(process.execPath, [packagePath("dist/cli/main.js"), "rl", ...args]);

/** The example's tasks, whose verifier is replaced by `script` if one is given. */
async function exampleTasks(script?: string): Promise<string> {
  const folder = path.join(tempFolder(), "tasks");
  await spawned(process.execPath, [packagePath("examples/rl-tasks.mjs"), folder]);
  for (const name of fs.readdirSync(folder, { recursive: true, encoding: "utf8" }))
    if (script && name.endsWith("verify.sh")) fs.writeFileSync(path.join(folder, name), script);
  return folder;
}

async function smallRun(script?: string): Promise<string[]> {
  const sizes = "--tasks-per-step 1 --group-size 3 --development 2 --test 2 --samples 1 --sandbox none";
  return [
    "--model",
    await tinyCheckpoint("qwen2"),
    "--local",
    await exampleTasks(script),
    ...sizes.split(" "),
  ];
}

test("the best step has the highest reward, then the lowest cost, then came first", () => {
  const best = (...scores: ([number, number] | null)[]) =>
    bestOf(
      scores.map((pair, step) => ({
        step,
        checkpoint: step,
        validation: pair ? ({ reward: pair[0], flops: pair[1] } as Score) : undefined,
      })),
    ).step;
  expect(best([0.2, 1], [0.5, 9], null, [0.4, 1])).toBe(1);
  expect(best([0.5, 2], [0.5, 1], [0.5, 1])).toBe(1);
  expect(best([0.5, 1], null, [0.1, 1])).toBe(0);
});

test("the best and the latest checkpoint are kept, and one process writes the folder", () => {
  const store = TrainingStore.open(tempFolder(), {});
  const steps = [1, 2, 3, 4];
  for (const step of steps) fs.mkdirSync(store.modelOf(step), { recursive: true });
  store.keep(2, 4);
  expect(steps.filter((step) => fs.existsSync(store.checkpointOf(step)))).toEqual([2, 4]);
  expect(fs.realpathSync(path.join(store.folder, "best"))).toBe(store.modelOf(2));
  expect(() => TrainingStore.open(store.folder, {})).toThrow(expect.objectContaining({ code: "RUN_IN_USE" }));
  store.close();
});

test("rollouts share their prompt, and a folder keeps to one set-up", async () => {
  const engine = await tinyEngine("hybrid-1");
  const recipe = { tasksPerStep: 1, groupSize: 4 };
  const settings = { strategy: "base", steps: 1, reserve: 8 } as const;
  const options: RolloutOptions = {
    engine,
    train: [lottery("it")],
    out: tempFolder(),
    sandbox: "none",
    recipe,
    settings,
  };
  const first = await exportRollouts(options);
  const { totals } = engine.stats();
  expect(totals.computedTokens).toBeLessThan(0.35 * totals.promptTokens);
  expect(totals.steps).toBeLessThan(totals.generatedTokens);
  expect(await exportRollouts(options)).toEqual(first);
  expect(engine.stats().totals.requests).toBe(4);

  const refused = (change: object, message: RegExp) =>
    expect(exportRollouts({ ...options, ...change })).rejects.toThrow(message);
  await refused({ recipe: { ...recipe, kl: 1 } }, /differs in: kl\./);
  await refused({ train: [lottery("another")] }, /differs in: train tasks/);
  await refused({ settings: { temperature: 0.7 } }, /temperature: training chooses/);
  await refused({ out: path.join(engine.info.model, "out") }, /apart from the model/);
  await refused({ signal: AbortSignal.abort() }, /aborted/);
  await using shapeless = await createEngine({ model: "random:tiny", cacheBytes: 2 ** 26 });
  await refused({ engine: shapeless }, /no files to train/);
});

test("a resumed run keeps the learning rate that it began with, whatever the default", async () => {
  const out = tempFolder();
  const args = [...(await smallRun()), "--out", out, "--export-only", "--reserve", "2"];
  await clm(...args, "--learning-rate", "1e-5");
  expect((await clm(...args)).code).toBe(0);
  expect(JSON.parse(fs.readFileSync(path.join(out, "training.json"), "utf8")).learningRate).toBe(1e-5);
  expect((await clm(...args, "--learning-rate", "3e-4")).stderr).toContain("differs in: learningRate");
});

test("--export-only needs no Python", async () => {
  const args = [...(await smallRun("echo $RANDOM")), "--out", tempFolder(), "--python", "/no/python"];
  const { code, stdout, stderr } = await clm(...args, "--export-only", "--json");
  expect([code, JSON.parse(stdout)]).toMatchObject([0, { graded: 3, groups: 1, segments: 3 }]);
  expect(stderr).toContain("step 1 rollouts 3/3");
  expect(readExport(JSON.parse(stdout).file).map(({ rollout }) => rollout)).toEqual(["0-0", "0-1", "0-2"]);
});

test.each(
  some(2, [
    [
      "--python /no/python",
      /does not run.*pip install 'torch>=2' 'transformers>=5' peft 'accelerate>=1'.*TRAINER_MISSING/,
    ],
    ["--group-size 1", /groupSize/],
    ["--group-size 999 --tasks-per-step 999", /65536 rollouts/],
    ["--learning-rate 0", /learningRate/],
    ["--temperature 0.5", /unknown option/],
    [`--out ${packagePath("docs")}`, /holds no training run/],
  ]),
)("%s is refused before a model is loaded", async (flags, message) => {
  const { code, stderr } = await clm("--model", "/no/such/model", "--out", tempFolder(), ...flags.split(" "));
  expect([code, stderr]).toEqual([1, expect.stringMatching(message)]);
});

test("a Python that lacks packages is told which", async () => {
  const stand = path.join(tempFolder(), "python");
  fs.writeFileSync(stand, "#!/bin/sh\necho torch 2.9.0; echo transformers 4.57.1; echo accelerate 1.2\n", {
    mode: 0o755,
  });
  const { stderr } = await clm("--out", tempFolder(), "--python", stand);
  expect(stderr).toContain(`Run: ${stand} -m pip install 'transformers>=5' peft.`);
});

describe.skipIf(!python)("training", { timeout: 600_000 }, () => {
  test("learns, and gives the same weights however often it is killed", async () => {
    const model = await tinyCheckpoint("qwen3");
    const original = fs.readFileSync(path.join(model, "model.safetensors"));
    const recipe = {
      tasksPerStep: 2,
      groupSize: 8,
      samples: 16,
      learningRate: 1e-2,
      callPenalty: 0,
      precision: "float32",
    };
    const train = (out: string, more: object = {}) => {
      const options = JSON.stringify({
        model,
        out,
        python,
        recipe,
        trainSteps: 2,
        validateEvery: 1,
        ...more,
      });
      return spawned(process.execPath, [packagePath("test/learn/training-child.mjs"), options]);
    };
    const [calm, rough] = [tempFolder(), tempFolder()];
    const { stdout, stderr } = await train(calm);
    const result = JSON.parse(stdout || stderr);
    expect(result.test.gain).toBeGreaterThan(0.05);
    expect(fs.readFileSync(path.join(model, "model.safetensors")).equals(original)).toBe(true);
    await using best = await createEngine({ model: path.join(calm, "best"), cacheBytes: 2 ** 26 });
    expect(best.info.trained).toBe(true);
    expect((await best.createContext().complete(result.request)).logprobs).toEqual(result.logprobs);
    const page = fs.readFileSync(path.join(calm, "report.html"), "utf8");
    expect([page.match(/<figure>/g)?.length, page.includes("FLOPs of a rollout")]).toEqual([2, true]);

    for (const killAt of ["1 validation 5", "2 rollouts 7", "2 training 3"])
      expect((await train(rough, { killAt })).code).toBe("SIGKILL");
    const resumed = await train(rough);
    // On a GPU, rounding depends on the batch.
    if (best.info.device === "cpu") expect(resumed.stdout.replaceAll(rough, calm)).toBe(stdout);
    expect(JSON.parse(resumed.stdout).steps).toHaveLength(3);
  });

  test("clm rl skips a step with nothing to learn, and adds steps when asked", async () => {
    const args = [...(await smallRun()), "--out", tempFolder(), "--python", python];
    const first = await clm(...args, "--train-steps", "1");
    expect(first.stderr).toMatch(/step 1: reward 0.000, .* no update/);
    expect(first.stdout).toMatch(/Test reward: base 0.000 ± 0.000, best 0.000 ± 0.000/);
    const second = await clm(...args, "--train-steps", "2", "--json");
    expect(second.stderr).not.toContain("step 1");
    expect(JSON.parse(second.stdout).steps.map(({ checkpoint }) => checkpoint)).toEqual([0, 0, 0]);
  });

  test("a held-out task that is also trained on is refused", async () => {
    const args = await smallRun();
    const tasks = args[args.indexOf("--local") + 1];
    fs.cpSync(path.join(tasks, "train/apple"), path.join(tasks, "test/aaa"), { recursive: true });
    const { code, stderr } = await clm(...args, "--out", tempFolder(), "--python", python);
    expect([code, stderr]).toEqual([1, expect.stringContaining("The test task aaa is also a train task")]);
  });
});
