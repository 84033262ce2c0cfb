import { z } from "zod";
import type { LiveOptions, SettingsInput } from "../../agent/toolkit.js";
import type { Engine } from "../../engine/client/engine.js";
import type { Problem } from "../../eval/problem.js";
import { validate } from "../../support/validate.js";
import { EFFICIENCY_WEIGHT } from "../advantages.js";
import type { Sets } from "../sets.js";
import type { StepResult } from "./results.js";

/** The most rollouts in a step, a validation or a test. */
export const MAX_ROLLOUTS = 65_536;

export const DEFAULT_PYTHON = "python3";

const count = z.int().positive().max(MAX_ROLLOUTS);
const amount = z.number().nonnegative();

/** These reach the trainer as flags of the same names. */
const trainerFields = {
  learningRate: z.number().positive().max(1).default(3e-4),
  rank: z.int().positive().max(1024).default(16),
  updates: count.default(1),
  kl: amount.default(0.01),
  clipLow: amount.lt(1).default(0.2),
  clipHigh: amount.default(0.28),
  importanceCap: z.number().min(1).default(2),
  precision: z.enum(["bfloat16", "float32"]).default("bfloat16"),
  seed: z.int().nonnegative().default(0),
};

const recipeSchema = z
  .strictObject({
    tasksPerStep: count.default(8),
    groupSize: count.min(2).default(32),
    samples: count.default(4),
    successScore: z.number().default(1),
    callPenalty: amount.default(0.1),
    efficiencyWeight: amount.default(EFFICIENCY_WEIGHT),
    shuffleAdvantages: z.boolean().default(false),
    demonstrationPasses: z.int().nonnegative().max(1000).default(1),
    demonstrationRate: z.number().positive().max(1).default(1e-3),
    ...trainerFields,
  })
  .refine(
    ({ tasksPerStep, groupSize }) => tasksPerStep * groupSize <= MAX_ROLLOUTS,
    `a step may have ${MAX_ROLLOUTS} rollouts`,
  );

/** How rollouts are drawn, rewarded and learnt from. A folder keeps to one. docs/rl.md explains each field. */
export type Recipe = z.output<typeof recipeSchema>;

export const RECIPE_FIELDS = Object.keys(recipeSchema.shape) as (keyof Recipe)[];
export const TRAINER_FIELDS = Object.keys(trainerFields) as (keyof typeof trainerFields)[];

/** Checks `input` and fills in the defaults. A folder's `stored` learning rate stands in for this release's. */
export function resolveRecipe(input: Partial<Recipe> = {}, stored?: Record<string, unknown> | null): Recipe {
  const recipe = validate(recipeSchema, input, "training options");
  const learningRate = input.learningRate ?? stored?.learningRate;
  return typeof learningRate === "number" ? { ...recipe, learningRate } : recipe;
}

/** Under these, tokens are drawn from the distribution that the trainer computes, by one agent. */
export const FIXED_SETTINGS = {
  reuse: "exact",
  temperature: 1,
  topP: 1,
  strictCalls: false,
  subagents: 0,
} as const;

/** How far one phase of a step has got. */
export interface TrainingProgress {
  step: number;
  phase: "demonstrations" | "rollouts" | "training" | "validation" | "test" | "base-test";
  done: number;
  total: number;
}

/** The options of `exportRollouts`. */
export interface RolloutOptions extends Pick<LiveOptions, "sandbox" | "tools" | "signal"> {
  /** Its weights are swapped as training goes on. The model's own files are only read. */
  engine: Engine;
  train: readonly Problem[];
  /** A new folder, or that of an earlier call with the same options, whose work is kept. */
  out: string;
  recipe?: Partial<Recipe>;
  /** The agent's. They win over a problem's own. */
  settings?: Omit<SettingsInput, keyof typeof FIXED_SETTINGS | "seed">;
  /** A SKILL.md, its folder or its text, in place of a problem's own. */
  skill?: string;
  /** Rollouts at once. 32. */
  concurrency?: number;
  onProgress?(progress: TrainingProgress): void;
}

/** The options of `runTraining`. */
export interface TrainingOptions extends RolloutOptions {
  /** Held-out problems on which checkpoints are validated, and one is chosen. */
  development: readonly Problem[];
  /** Held-out problems on which the base model and the chosen checkpoint are compared at the end. */
  test?: readonly Problem[] | Sets["test"];
  /** Steps in all, those of earlier calls included. 20. */
  trainSteps?: number;
  /** Steps between validations. The last step has one too. 5. */
  validateEvery?: number;
  /** The Python that has the trainer's packages. `python3`. */
  python?: string;
  /** Of the trainer, one for each GPU. 1. */
  processes?: number;
  onStep?(step: StepResult): void;
}

const problems = z.array(
  z.looseObject({
    instruction: z.string(),
    grade: z.function(),
    demonstration: z.array(z.string()).min(1).optional(),
  }),
);

export const rolloutSchema = z.strictObject({
  engine: z.custom((value) => Boolean((value as Engine | null)?.loadWeights), "expected an engine"),
  train: problems.min(1),
  out: z.string().min(1),
  recipe: z.unknown().optional(),
  settings: z
    .looseObject(
      Object.fromEntries(
        [...Object.keys(FIXED_SETTINGS), "seed"].map((name) => [
          name,
          z.undefined("training chooses this itself").optional(),
        ]),
      ),
    )
    .optional(),
  skill: z.string().optional(),
  concurrency: count.default(32),
  sandbox: z.unknown().optional(),
  tools: z.unknown().optional(),
  signal: z.instanceof(AbortSignal).optional(),
  onProgress: z.function().optional(),
});

export const trainingSchema = rolloutSchema.extend({
  development: problems.min(1),
  test: z.union([problems, z.function()]).optional(),
  trainSteps: count.default(20),
  validateEvery: count.default(5),
  python: z.string().min(1).default(DEFAULT_PYTHON),
  processes: z.int().positive().max(64).default(1),
  onStep: z.function().optional(),
});
