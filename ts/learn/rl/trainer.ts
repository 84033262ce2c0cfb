// Runs the gradient step, which is a Python script.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import { runProcess } from "../../agent/toolkit.js";
import { discard, filling, readJson } from "../../eval/files.js";
import { abortError, ClmError } from "../../support/errors.js";
import { tailOf } from "../../support/format.js";
import { packagePath } from "../../support/package-root.js";
import { quote } from "../../support/quote.js";
import { syncFolder, syncTree } from "../../support/sync.js";
import { DEFAULT_PYTHON, type Recipe, TRAINER_FIELDS } from "./options.js";
import type { TrainerMetrics } from "./results.js";

export const TRAINER_SCRIPT = packagePath("integrations/trainer/train.py");

/** Each package, and its least major version. */
const PACKAGES = { torch: 2, transformers: 5, peft: 0, accelerate: 1 };
/** Prints versions without importing the packages, which takes seconds. */
const LIST_VERSIONS = `import importlib.metadata as m, sys
for name in sys.argv[1:]:
    for found in list(m.distributions(name=name))[:1]: print(name, found.version)`;
/** How Python and safetensors, and then `torch.save`, tell of a full disk. */
const DISK_FULL =
  /No space left on device|quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs/i;
/** Otherwise glibc hands each large tensor's pages back, and a step on the CPU has to fault them in again. */
const GLIBC_TUNABLES = `glibc.malloc.mmap_threshold=${2 ** 25}:glibc.malloc.trim_threshold=${2 ** 36}`;
/** Of the trainer's output, for an error. */
const KEPT_CHARACTERS = 4000;

const metricsSchema = z.object({
  loss: z.number(),
  kl: z.number().optional(),
  clipped: z.number(),
  mismatch: z.number(),
  gradientNorm: z.number(),
  tokens: z.int(),
});

/** One call of the trainer. */
export interface GradientStep {
  python: string;
  processes: number;
  /** For all the processes together. */
  threads: number;
  recipe: Recipe;
  /** The base model's folder. */
  model: string;
  rollouts: string;
  /** Whether `rollouts` are demonstrations, to be imitated. */
  imitates?: boolean;
  /** The `out` of the step before, if there was one. */
  previous?: string;
  /** It appears whole or not at all. */
  out: string;
  signal?: AbortSignal;
  onProgress?(done: number, total: number): void;
}

/** Runs `argv`, which ends if this process does. Gives its status, and the end of all but its progress lines. */
async function execute(
  argv: string[],
  env: NodeJS.ProcessEnv,
  { signal = new AbortController().signal, onProgress }: Pick<GradientStep, "signal" | "onProgress"> = {},
): Promise<{ status: number; output: string }> {
  let [output, unfinished] = ["", ""];
  const decoder = new TextDecoder();
  const onOutput = (chunk: Uint8Array) => {
    const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      const progress = /^trained (\d+)\/(\d+)$/.exec(line);
      if (progress) onProgress?.(Number(progress[1]), Number(progress[2]));
      else output = tailOf(`${output}${line}\n`, KEPT_CHARACTERS);
    }
  };
  const status = await runProcess(argv, { cwd: process.cwd(), env }, { signal, onOutput });
  if (signal.aborted) throw abortError(signal);
  return { status, output: (output + unfinished).trim() };
}

/** Fails, and says what to install, unless `python` has the trainer's packages. */
export async function checkTrainer(python = DEFAULT_PYTHON): Promise<void> {
  const { status, output } = await execute(
    [python, "-c", LIST_VERSIONS, ...Object.keys(PACKAGES)],
    process.env,
  );
  const lacking = Object.entries(PACKAGES)
    .filter(([name, least]) => !(Number(new RegExp(`^${name} (\\d+)`, "m").exec(output)?.[1]) >= least))
    .map(([name, least]) => (least > 0 ? `${name}>=${least}` : name));
  if (lacking.length === 0) return;
  const fault = status === 0 ? `${python} lacks ${lacking.join(", ")}` : `${python} does not run`;
  throw new ClmError(
    "TRAINER_MISSING",
    `The gradient step needs Python 3.11 or later with PyTorch, and ${fault}. Run: ${status === 0 ? quote(python) : DEFAULT_PYTHON} -m pip install ${lacking.map(quote).join(" ")}. Or name another Python with --python (python).`,
  );
}

function commandOf(step: GradientStep, out: string): string[] {
  const { python, processes, recipe, model, rollouts, previous } = step;
  const values = {
    model,
    rollouts,
    out,
    previous,
    ...Object.fromEntries(TRAINER_FIELDS.map((name) => [name, recipe[name]])),
    ...(step.imitates && { imitate: recipe.demonstrationPasses, learningRate: recipe.demonstrationRate }),
  };
  const flags = Object.entries(values).flatMap(([name, value]) =>
    value === undefined ? [] : `--${name.replace(/[A-Z]/g, "-$&").toLowerCase()}=${value}`,
  );
  // Only --multi_gpu starts several processes without MPI. It does so on CPUs too.
  const launcher = `-m accelerate.commands.launch --multi_gpu --num_machines 1 --num_processes ${processes} --main_process_port 0 --mixed_precision no --dynamo_backend no`;
  return [python, ...(processes > 1 ? launcher.split(" ") : []), TRAINER_SCRIPT, ...flags];
}

/** Runs the trainer, which writes into the folder `draft`. */
async function train(step: GradientStep, draft: string): Promise<void> {
  const threads = String(Math.ceil(step.threads / step.processes));
  const env = { OMP_NUM_THREADS: threads, GLIBC_TUNABLES, ...process.env };
  const { status, output } = await execute(commandOf(step, draft), env, step);
  if (status === 0) return;
  const kept = `The rollouts are kept: repeat the command to try again.\n${output}`;
  if (DISK_FULL.test(output))
    throw new ClmError(
      "RECORD_FAILED",
      `The trainer could not write ${step.out}. Make room on its disk. ${kept}`,
    );
  const hint = status === 137 ? ", as when memory runs out" : "";
  throw new ClmError("TRAINER_FAILED", `The trainer ended with status ${status}${hint}. ${kept}`);
}

/** Takes the step, unless `step.out` shows that it has been taken. */
export async function takeGradientStep(step: GradientStep): Promise<TrainerMetrics> {
  const { out } = step;
  if (!fs.existsSync(out)) {
    const drafts = `${out}.drafts`;
    await discard(drafts);
    await filling(drafts, async () => {
      fs.mkdirSync(drafts, { recursive: true, mode: 0o700 });
      // A name of its own, since a killed run's workers may outlive it for a moment.
      const draft = fs.mkdtempSync(drafts + path.sep);
      await train(step, draft);
      // That `out` exists will be taken to mean that it is whole, and the checkpoint before it will go.
      await syncTree(draft);
      fs.renameSync(draft, out);
      syncFolder(path.dirname(out));
    }).finally(() => discard(drafts));
  }
  return readJson(path.join(out, "metrics.json"), metricsSchema);
}
