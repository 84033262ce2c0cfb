// Runs every problem with every strategy.

import { createHash } from "node:crypto";
import path from "node:path";
import { z } from "zod";
import { checkOptions } from "../agent/options.js";
import { STRATEGY_NAMES, type StrategyName } from "../agent/settings.js";
import { Stopper } from "../agent/signals.js";
import { loadSkill } from "../agent/skill.js";
import { ClmError } from "../errors.js";
import { mapConcurrently } from "../statistics.js";
import { validate } from "../validate.js";
import { isInUse } from "./files.js";
import type { Problem } from "./problem.js";
import {
  folderOf,
  hasEvaluation,
  listTrials,
  readTrial,
  saveOutcome,
  savePlan,
  type TrialPlan,
  type TrialResult,
} from "./store.js";
import { fingerprintOf, otherRun, runTrial, type TrialOptions } from "./trial.js";

/** The options of `runEvaluation`. */
export interface EvaluationOptions extends TrialOptions {
  problems: readonly Problem[];
  /** `["clm"]` by default. */
  strategies?: readonly StrategyName[];
  /** A new folder, or that of an earlier call with the same model and settings, whose work is kept. */
  out: string;
  /** Runs at once. An engine batches them. 4. */
  concurrency?: number;
  /** Run only the `index`th of every `count` trials, from 1. */
  shard?: { index: number; count: number };
  /** Called as each trial ends, with how many of this shard's are done. */
  onResult?(result: TrialResult, done: number, total: number): void;
}

const schema = z.object({
  problems: z.array(z.looseObject({ instruction: z.string(), grade: z.function() })).min(1),
  strategies: z.array(z.enum(STRATEGY_NAMES)).min(1).default(["clm"]),
  out: z.string().min(1),
  concurrency: z.int().positive().default(4),
  shard: z
    .object({ index: z.int().positive(), count: z.int().positive() })
    .refine(({ index, count }) => index <= count, "expected i/n with i from 1 to n")
    .default({ index: 1, count: 1 }),
});

function planOf(problem: Problem, strategy: StrategyName, options: TrialOptions): TrialPlan {
  const { source, task, level, seed, pressure } = problem;
  const model = options.model.info?.model ?? "unknown";
  const given = Object.entries(options.settings ?? {}).filter(([, value]) => value !== undefined);
  const skill = options.skill && loadSkill(options.skill);
  const setup = createHash("sha256")
    .update(JSON.stringify([model, given.sort(), skill, options.conditions]))
    .digest("hex");
  return {
    source,
    task,
    level,
    seed,
    pressure,
    strategy,
    model,
    setup,
    fingerprint: fingerprintOf(problem, strategy, options),
  };
}

/** Refuses a folder whose results would be mixed up with these trials'. Then notes them all. */
function claim(out: string, plans: TrialPlan[]): void {
  const refuse = (message: string) => new ClmError("INVALID_ARGUMENT", message);
  if (isInUse(out) && !hasEvaluation(out))
    throw refuse(`${out} is not empty, and holds no evaluation. Choose another folder.`);
  const wanted = new Map<string, TrialPlan>();
  for (const plan of plans) {
    if (wanted.has(folderOf(plan)))
      throw refuse(`${plan.task} ${plan.level} with seed ${plan.seed} and ${plan.strategy} is given twice.`);
    wanted.set(folderOf(plan), plan);
  }
  for (const earlier of listTrials(out)) {
    const plan = wanted.get(earlier.folder);
    const isOther = plan ? plan.fingerprint !== earlier.fingerprint : earlier.setup !== plans[0].setup;
    if (isOther) throw otherRun(path.join(out, earlier.folder));
    wanted.delete(earlier.folder);
  }
  for (const plan of wanted.values()) savePlan(out, plan);
}

/**
 * Runs the trials that have no score yet, and gives the results of all that were asked for, other shards'
 * included. Calling it again resumes interrupted runs and retries failed ones.
 */
export async function runEvaluation(options: EvaluationOptions): Promise<TrialResult[]> {
  checkOptions(options);
  const { strategies, out, concurrency, shard } = validate(schema, options, "evaluation options");
  const trials = options.problems.flatMap((problem) =>
    strategies.map((strategy) => ({ problem, plan: planOf(problem, strategy, options) })),
  );
  claim(
    out,
    trials.map(({ plan }) => plan),
  );
  const resultOf = (plan: TrialPlan) => readTrial(out, folderOf(plan)) as TrialResult;
  // By name, so that shards agree whatever order each was given the problems in.
  const names = trials.map(({ plan }) => folderOf(plan)).sort();
  const ownNames = new Set(names.filter((_, at) => at % shard.count === shard.index - 1));
  const own = trials.filter(({ plan }) => ownNames.has(folderOf(plan)));
  const due = own.filter(({ plan }) => resultOf(plan).score === null);

  const stopper = new Stopper(options.signal);
  const failures: unknown[] = [];
  let done = own.length - due.length;
  await mapConcurrently(due.length, concurrency, async (at) => {
    const { problem, plan } = due[at];
    if (stopper.reason) return;
    try {
      const folder = path.join(out, folderOf(plan));
      saveOutcome(
        out,
        plan,
        await runTrial(problem, plan.strategy, folder, { ...options, signal: stopper.signal }),
      );
      options.onResult?.(resultOf(plan), ++done, own.length);
    } catch (error) {
      failures.push(error);
      stopper.stop("interrupted");
    }
  });
  stopper.release();
  if (failures.length > 0) throw failures[0];
  return trials.map(({ plan }) => resultOf(plan));
}
