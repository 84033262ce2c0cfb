// What a training run depends on, checked before it starts and compared when it resumes.

import { createHash } from "node:crypto";
import fs from "node:fs";
import type { EngineInfo } from "../../engine/types.js";
import type { Problem } from "../../eval/problem.js";
import { fingerprintOf } from "../../eval/trial-setup.js";
import { openCheckpoint, type TensorEntry } from "../../model/index.js";
import { ClmError } from "../../support/errors.js";
import { isWithin, realPath } from "../../support/paths.js";
import { MAX_ROLLOUTS, type Recipe } from "./options.js";
import { type Sampler, trialOf } from "./rollouts.js";
import type { Setup } from "./store.js";

/** The problems of a run, by their use. */
export type Splits = Partial<Record<"train" | "development" | "test", readonly Problem[]>>;

/** The model that training starts from. */
export interface Base {
  name: string;
  folder: string;
  digest: string;
}

const digestOf = (value: unknown) => createHash("sha256").update(JSON.stringify(value)).digest("hex");

/** The first bytes of a tensor: enough to tell two trainings of one model apart. */
function sampleOf({ path, offset }: TensorEntry): string {
  const [descriptor, bytes] = [fs.openSync(path, "r"), Buffer.alloc(256)];
  try {
    return bytes.toString("hex", 0, fs.readSync(descriptor, bytes, 0, bytes.length, offset));
  } finally {
    fs.closeSync(descriptor);
  }
}

type ModelChoice = Pick<EngineInfo, "model" | "revision" | "weights">;

/** Refuses experts, quantised weights and GGUF. It downloads no weights. */
export async function checkTrainable(
  { model, revision, weights }: ModelChoice,
  signal?: AbortSignal,
): Promise<void> {
  const refusal = (what: string, advice: string) =>
    new ClmError(
      "UNSUPPORTED_MODEL",
      `${what} cannot be trained: training needs safetensors in bf16, f16 or f32. ${advice}`,
    );
  const later = "The result can be quantised afterwards.";
  if (weights) throw refusal(`Weights in ${weights}`, `Leave out --weights (weights). ${later}`);
  const { container, config } = await openCheckpoint(model, { revision, signal, weights: false });
  if (config.experts)
    throw new ClmError(
      "UNSUPPORTED_MODEL",
      `${model}, which is a mixture of experts, cannot be trained. Use a model without experts.`,
    );
  if (container === "gguf" || config.formats)
    throw refusal(
      `${model}, which is ${container === "gguf" ? "GGUF" : "quantised"},`,
      `Use the model that it was made from. ${later}`,
    );
}

/** Finds the files of an engine's model, which must lie apart from `out`. */
export async function findBase(choice: ModelChoice, out: string, signal?: AbortSignal): Promise<Base> {
  const { model: name, revision } = choice;
  await checkTrainable(choice, signal);
  const { folder, tensors } = await openCheckpoint(name, { revision, signal });
  if (!folder || !tensors)
    throw new ClmError(
      "INVALID_ARGUMENT",
      `${name} has no files to train. Give a folder or a Hugging Face id.`,
    );
  if (isWithin(out, realPath(folder)) || isWithin(realPath(folder), out)) {
    throw new ClmError(
      "INVALID_ARGUMENT",
      `${out} must lie apart from the model in ${folder}. Choose another folder with --out (out).`,
    );
  }
  return { name, folder, digest: digestOf(tensors.map(sampleOf)) };
}

/** Refuses splits that share a problem, or that are too large to score. */
export function checkSplits(splits: Splits, { samples }: Recipe): void {
  const uses = new Map<string, string>();
  for (const [use, problems = []] of Object.entries(splits)) {
    if (use !== "train" && problems.length * samples > MAX_ROLLOUTS) {
      throw new ClmError(
        "INVALID_ARGUMENT",
        `${problems.length} ${use} tasks with ${samples} samples each are over the ${MAX_ROLLOUTS} rollouts allowed.`,
      );
    }
    for (const { task, instruction, inputs, version } of problems) {
      const key = digestOf([instruction, inputs, version]);
      const other = uses.get(key) ?? use;
      if (other !== use) {
        throw new ClmError(
          "INVALID_ARGUMENT",
          `The ${use} task ${task} is also a ${other} task. Held-out tasks must differ from all others.`,
        );
      }
      uses.set(key, use);
    }
  }
}

/** It also checks each problem's settings. */
export function setupOf(base: Base, recipe: Recipe, splits: Splits, sampler: Sampler): Setup {
  const identify = (problem: Problem) => {
    const fingerprint = fingerprintOf(problem, ...trialOf(problem, sampler, 0));
    return problem.demonstration ? [fingerprint, problem.demonstration] : fingerprint;
  };
  const digests = Object.entries(splits)
    .filter(([, problems]) => problems.length > 0)
    .map(([use, problems]) => [`${use} tasks, skill or settings`, digestOf(problems.map(identify))]);
  const tools = digestOf(sampler.tools ?? []);
  return {
    model: base.name,
    weights: base.digest,
    ...recipe,
    tools,
    ...Object.fromEntries(digests),
  };
}
