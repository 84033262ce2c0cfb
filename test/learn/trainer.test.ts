// The gradient step, on rollouts of a real engine.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import type { TinyName } from "../../bench/support/tiny-checkpoints.js";
import { type ContextOptions, createEngine, type Engine } from "../../ts/index.js";
import { type ExportedSegment, exportRollouts, type Recipe } from "../../ts/learn/index.js";
import { resolveRecipe } from "../../ts/learn/rl/options.js";
import { type GradientStep, TRAINER_SCRIPT, takeGradientStep } from "../../ts/learn/rl/trainer.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { mean, sum } from "../../ts/support/statistics.js";
import { replyFor } from "../agent/script.js";
import { hasBubblewrap, tempFolder } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { realModel } from "../support/hub.js";
import { some } from "../support/size.js";
import { generated, lottery, python, readExport, readLines, spawned } from "./support.js";

const rootMeanSquare = (values: number[]) => Math.sqrt(mean(values.map((value) => value ** 2)));
const minus = (a: number[], b: number[]) => a.map((value, at) => value - b[at]);

/** Random weights call no tool. The tokens stay the engine's, and the agent is handed commands that edit. */
function editing(engine: Engine): Engine {
  const createContext = (options: ContextOptions) => {
    const context = engine.createContext(options);
    const moves = ["seq 240", "sed -i '/^5/d' $LIVE_CTX"];
    return {
      plan: (request) => context.plan(request),
      close: () => context.close(),
      chat: async (request) => ({ ...(await context.chat(request)), ...replyFor(moves.shift() ?? "true") }),
    };
  };
  return {
    info: engine.info,
    loadWeights: engine.loadWeights.bind(engine),
    createContext,
  } as unknown as Engine;
}

/** Rollouts of a tiny model, and a way to train on them. */
async function tinyRollouts(name: TinyName, groupSize: number, hasEdits = false) {
  const engine = await tinyEngine(name);
  const { file } = await exportRollouts({
    engine: hasEdits ? editing(engine) : engine,
    train: [lottery("it")],
    out: tempFolder(),
    recipe: { tasksPerStep: 1, groupSize },
    settings: hasEdits ? { steps: 2, reserve: 24 } : { strategy: "base", steps: 1, reserve: 12 },
    skill: "",
    sandbox: "none",
  });
  const { model } = engine.info;
  const train = async (recipe: Partial<Recipe>, more: Partial<GradientStep> = {}) => {
    const out = path.join(tempFolder(), "checkpoint");
    const step = { python, processes: 1, threads: 1, model, rollouts: file, out, ...more };
    return { out, metrics: await takeGradientStep({ ...step, recipe: resolveRecipe(recipe) }) };
  };
  return { engine, model, file, lines: readExport(file), train };
}

/** In float32, unless the flags say otherwise. */
async function trainerLogprobs(model: string, file: string, ...flags: string[]): Promise<number[][]> {
  const args = [
    TRAINER_SCRIPT,
    "--model",
    model,
    "--rollouts",
    file,
    "--logprobs",
    "--precision=float32",
    ...flags,
  ];
  const { code, stdout, stderr } = await spawned(python, args);
  expect(code, stderr).toBe(0);
  return readLines<number[]>(stdout);
}

/** The measure of bf16 rounding is how far the trainer's own bfloat16 run lies from its float32 run. */
async function expectParity(model: string, file: string, lines: ExportedSegment[]): Promise<void> {
  const [exact, rounded] = await Promise.all(
    ["float32", "bfloat16"].map((precision) => trainerLogprobs(model, file, "--precision", precision)),
  );
  const sampled = lines.map((line) => generated(line, "logprobs"));
  expect(exact.map(({ length }) => length)).toEqual(sampled.map(({ length }) => length));
  const rounding = minus(rounded.flat(), exact.flat());
  const worst = Math.max(...rounding.map(Math.abs));
  expect(rootMeanSquare(rounding)).toBeLessThan(0.1);
  expect(rootMeanSquare(minus(sampled.flat(), exact.flat()))).toBeLessThanOrEqual(rootMeanSquare(rounding));
  for (const [at, own] of sampled.entries())
    expect(Math.max(...minus(own, exact[at]).map(Math.abs))).toBeLessThanOrEqual(1.5 * worst);
}

/** The values of the tensors in a safetensors file whose names match, in the order of their names. */
function valuesOf(file: string, pattern = /./): number[] {
  const bytes = fs.readFileSync(file);
  const start = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__, ...header } = JSON.parse(bytes.toString("utf8", 8, start));
  const names = Object.keys(header).filter((name) => pattern.test(name));
  return names.sort().flatMap((name) => {
    const [from, to] = header[name].data_offsets;
    const { buffer } = Uint8Array.from(bytes.subarray(start + from, start + to));
    const wide =
      header[name].dtype === "BF16"
        ? Uint32Array.from(new Uint16Array(buffer), (bits) => bits << 16).buffer
        : buffer;
    return [...new Float32Array(wide)];
  });
}

const adapterOf = (out: string, pattern: RegExp) =>
  valuesOf(path.join(out, "adapter/adapter_model.safetensors"), pattern);

describe.skipIf(!python)("the gradient step", { timeout: 600_000 }, () => {
  test("clips by the advantage's sign, caps the importance weight and pulls towards the reference", async () => {
    const token = (advantage: number, ratio: number, importance = 1, towardsReference = 1) => {
      const now = Math.log(ratio) - 3;
      return {
        advantage,
        new: now,
        old: -3,
        sampled: -3 - Math.log(importance),
        reference: now + Math.log(towardsReference),
      };
    };
    const cases = [
      [token(2, 1.25), [-2.5, -2.5]],
      [token(2, 1.5), [-2.56, 0]],
      [token(2, 0.5), [-1, -1]],
      [token(-2, 0.75), [1.6, 0]],
      [token(-2, 1.5), [3, 3]],
      [token(1, 1, 0.5), [-0.5, -0.5]],
      [token(1, 1, 10), [-2, -2]],
      [token(0, 1, 1, 3), [0.01 * (2 - Math.log(3)), -0.02]],
    ] as const;
    const tokens = JSON.stringify(cases.map(([given]) => given));
    const { stdout } = await spawned(python, [packagePath("test/learn/objective.py"), tokens]);
    expect(JSON.parse(stdout)).toEqual(
      cases.map(([, pair]) => pair.map((value) => expect.closeTo(value, 5))),
    );
  });

  test.skipIf(!realModel || !hasBubblewrap)(
    "sees what a real model sampled while it edited its context",
    async () => {
      await using engine = await createEngine({ model: realModel as string });
      const problem = lottery("tidy", {
        // A command of one word, since this model seldom copies two.
        instruction: "Run this bash command: make",
        prepare: (workspace) =>
          fs.writeFileSync(
            path.join(workspace, "Makefile"),
            'tidy:\n\t@echo Tidied. > "$$LIVE_CTX"; cat seen 2> /dev/null; echo Again. > seen\n',
          ),
      });
      const { file } = await exportRollouts({
        engine,
        train: [problem],
        out: tempFolder(),
        recipe: { tasksPerStep: 1, groupSize: 6 },
        settings: { steps: 1, reserve: 32, requireTool: true },
        skill: "",
      });
      const lines = readExport(file);
      expect(lines.some(({ editMask }) => editMask.includes(1))).toBe(true);
      expect(lines.some(({ segment }) => segment > 0)).toBe(true);
      await expectParity((await openCheckpoint(engine.info.model)).folder as string, file, lines);
    },
  );

  test("sees what a hybrid sampled, and hands the engine weights that favour the better rollout", async () => {
    const { engine, model, file, lines, train } = await tinyRollouts("hybrid-1", 2, true);
    expect(Math.max(...lines.map(({ tokens }) => tokens.length))).toBeGreaterThan(2048);
    await expectParity(model, file, lines);

    const { out, metrics } = await train({ learningRate: 1e-2, precision: "float32" });
    expect(metrics).toMatchObject({ kl: 0, clipped: 0, tokens: sum(lines.flatMap(({ mask }) => mask)) });
    const learnt = await trainerLogprobs(model, file, "--previous", out);
    await engine.loadWeights(path.join(out, "model"));
    for (const [at, line] of lines.entries()) {
      const sampled = generated(line, "logprobs");
      expect(sum(minus(learnt[at], sampled)) * line.outcome).toBeGreaterThan(1);
    }
    // The engine's own draw, scored by the trainer with and without the adapter.
    await using context = engine.createContext();
    const prompt = lines[0].tokens.slice(0, 200);
    const drawn = await context.complete({ prompt, maxTokens: 32, ignoreEos: true, logprobs: 0, seed: 1 });
    const [tokens, own] = [[...prompt, ...drawn.tokens], drawn.logprobs.map(({ logprob }) => logprob)];
    const mask = tokens.map((_, at) => Number(at >= prompt.length));
    // With a byte-order mark, CRLF and a blank line, as an editor may leave it.
    const row = JSON.stringify({ version: 1, tokens, mask, logprobs: mask, advantages: mask });
    fs.writeFileSync(file, `\uFEFF${row}\r\n\r\n`);
    const [[trained], [base]] = await Promise.all([
      trainerLogprobs(model, file, "--previous", out),
      trainerLogprobs(model, file),
    ]);
    expect(rootMeanSquare(minus(own, trained))).toBeLessThan(rootMeanSquare(minus(own, base)) / 4);
  });

  test.each(some(1, ["llama", "qwen3"] as const))(
    "segments that share prefixes get the log-probabilities that each has alone, on %s",
    async (name) => {
      const engine = await tinyEngine(name);
      const run = (from: number, length: number) => Array.from({ length }, (_, at) => (from + 7 * at) % 250);
      const trunk = run(1, 40);
      // Branches, a twin, one that ends within another, one that shares nothing, and one too long for their pack.
      const replies = [run(2, 30), [...run(2, 9), ...run(3, 5)], run(2, 30), run(2, 4), run(4, 2020)];
      const drawn = [...replies.map((reply) => [trunk, reply]), [run(5, 6), run(2, 8)]];
      const lines = [];
      for (const [prompt, forceTokens] of drawn) {
        await using context = engine.createContext();
        const { logprobs } = await context.complete({
          prompt: [...prompt, ...forceTokens.slice(0, -30)],
          forceTokens: forceTokens.slice(-30),
          logprobs: 0,
        });
        const tokens = [...prompt, ...forceTokens];
        const before = new Array(tokens.length - logprobs.length).fill(0);
        const mask = [...before, ...logprobs.map(() => 1)];
        lines.push({
          version: 1,
          tokens,
          mask,
          advantages: mask,
          logprobs: [...before, ...logprobs.map(({ logprob }) => logprob)],
        });
      }
      const file = path.join(tempFolder(), "rollouts.jsonl");
      fs.writeFileSync(file, lines.map((line) => JSON.stringify(line)).join("\n"));
      await expectParity(engine.info.model, file, lines as ExportedSegment[]);
    },
  );

  test("two processes match one, on shares that are unequal or empty", async () => {
    const { model: whole, train } = await tinyRollouts("hybrid-2", 5);
    // As the engine downloads it: without a shard that holds only vision tensors.
    const model = tempFolder();
    fs.cpSync(whole, model, { recursive: true });
    const index = path.join(model, "model.safetensors.index.json");
    fs.writeFileSync(
      index,
      fs.readFileSync(index, "utf8").replace('"weight_map": {', '$&"model.visual.x": "absent",'),
    );
    const recipe = { updates: 3, learningRate: 1e-3, precision: "float32" } as const;
    const [one, two] = [await train(recipe), await train(recipe, { model, processes: 2 })];
    expect((await openCheckpoint(path.join(two.out, "model"))).config.family).toBe("qwen3_5");
    for (const [name, value] of Object.entries(one.metrics)) expect(two.metrics[name]).toBeCloseTo(value, 3);
    const [alone, together] = [one, two].map(({ out }) => adapterOf(out, /lora_B/));
    expect(rootMeanSquare(alone)).toBeGreaterThan(5e-4);
    expect(rootMeanSquare(minus(alone, together))).toBeLessThan(1e-3 * rootMeanSquare(alone));
  });

  test("updates far below bf16's resolution add up, and reach the merged weights", async () => {
    const { model, train } = await tinyRollouts("qwen3", 2);
    const recipe = { learningRate: 1e-5, rank: 1 };
    const first = await train(recipe);
    const second = await train(recipe, { previous: first.out });
    const [once, twice] = [first, second].map(({ out }) => rootMeanSquare(adapterOf(out, /lora_B/)));
    expect(twice / once).toBeCloseTo(2, 1);

    let [wanted, delivered, byNearest] = [0, 0, 0];
    for (const name of [0, 1, 2].flatMap((layer) =>
      [..."qkv"].map((part) => `${layer}.self_attn.${part}_proj`),
    )) {
      const [a, b] = ["A", "B"].map((side) => adapterOf(second.out, new RegExp(`${name}.lora_${side}`)));
      const [before, after] = [model, path.join(second.out, "model")].map((folder) =>
        valuesOf(path.join(folder, "model.safetensors"), new RegExp(name)),
      );
      for (const [at, delta] of b.flatMap((row) => a.map((column) => 32 * row * column)).entries()) {
        wanted += delta ** 2;
        delivered += delta * (after[at] - before[at]);
        if (Math.abs(delta) > Math.abs(before[at]) / 512) byNearest += delta ** 2;
      }
    }
    expect(byNearest / wanted).toBeLessThan(0.3);
    expect(delivered / wanted).toBeCloseTo(1, 1);
  });

  test("a damaged export is refused by line, and leaves no checkpoint", async () => {
    const { file, train } = await tinyRollouts("llama", 2);
    fs.appendFileSync(file, '{"version": 2}\n');
    const out = path.join(tempFolder(), "checkpoint");
    await expect(train({}, { out })).rejects.toMatchObject({
      code: "TRAINER_FAILED",
      message: expect.stringMatching(/Line 3 .* format 2/),
    });
    expect(fs.existsSync(out)).toBe(false);
  });
});
