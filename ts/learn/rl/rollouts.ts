// Groups of runs of the same problem, side by side on one engine.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import type { ContextSource, StrategyName } from "../../agent/index.js";
import { SCRATCH } from "../../agent/toolkit.js";
import type { Defaults } from "../../eval/defaults.js";
import { discard, readJson, writeFile } from "../../eval/files.js";
import type { Problem } from "../../eval/problem.js";
import { RECORD, runTrial, WORKSPACE } from "../../eval/trial.js";
import type { TrialSetup } from "../../eval/trial-setup.js";
import type { ModelCost } from "../../model/cost.js";
import { abortError, ClmError } from "../../support/errors.js";
import { Random } from "../../support/random.js";
import { Stopper } from "../../support/signals.js";
import { mapConcurrently } from "../../support/statistics.js";
import type { Codec } from "../../text/index.js";
import { FIXED_SETTINGS, type RolloutOptions } from "./options.js";
import type { Group, Rollout } from "./results.js";
import { type Segment, Trajectory } from "./trajectory.js";

const RESULT = "rollout.json";
const SEGMENTS = "segments.json";
/** Written when a batch ends, so that a resumed run does not add to what was learnt from. */
const MISSING = "missing.json";

const resultSchema = z.object({ score: z.number(), flops: z.number(), hasBadCall: z.boolean() });

/** Who rolls out, and where. */
export interface Sampler extends Pick<RolloutOptions, "settings" | "skill" | "sandbox" | "tools" | "signal"> {
  engine: ContextSource & { info: { cost: ModelCost } };
  concurrency: number;
  defaults: Defaults;
  /** The engine's, if it can plan. */
  codec?: Codec;
  /** What stands in for the engine in a rollout of `problem`. */
  playerOf?(problem: Problem): ContextSource;
}

/** What to roll out. */
export interface Batch {
  problems: readonly Problem[];
  /** Rollouts of each. */
  size: number;
  /** The same key gives the same random draws. */
  key: (string | number)[];
  folder: string;
  onProgress?(done: number, total: number): void;
}

/** The strategy and the options with which `runTrial` makes a rollout. */
export function trialOf(problem: Problem, sampler: Sampler, seed: number): [StrategyName, TrialSetup] {
  const { engine, skill, sandbox, tools, signal, defaults } = sampler;
  const { strategy = problem.settings?.strategy ?? "clm", ...given } = sampler.settings ?? {};
  const settings = { ...given, ...FIXED_SETTINGS, seed };
  return [strategy, { model: engine, settings, skill, sandbox, tools, signal, defaults }];
}

/** The rollout in `folder`, made now unless it is there; or why it has no score. */
async function rollOut(problem: Problem, seed: number, folder: string, sampler: Sampler) {
  const file = path.join(folder, RESULT);
  if (fs.existsSync(file)) return { ...readJson(file, resultSchema), folder };
  // A record lacks token ids, so a run that was cut off starts again.
  await discard(folder);
  const { engine, codec, playerOf } = sampler;
  const trajectory = new Trajectory(playerOf?.(problem) ?? engine, engine.info.cost, codec);
  const [strategy, options] = trialOf(problem, sampler, seed);
  const { score, reason = "" } = await runTrial(problem, strategy, folder, {
    ...options,
    model: trajectory.model,
    onEvent: (event) => trajectory.observe(event),
  });
  if (score === null) return reason;
  if (!Number.isFinite(score)) return `Its score is ${score}.`;
  const result = { score, flops: trajectory.flops, hasBadCall: trajectory.hasBadCall };
  writeFile(path.join(folder, SEGMENTS), JSON.stringify(trajectory.segments));
  writeFile(file, JSON.stringify(result));
  await Promise.all([discard(path.join(folder, WORKSPACE)), discard(path.join(folder, RECORD, SCRATCH))]);
  return { ...result, folder };
}

/** The tokens of `rollout`. */
export function segmentsOf(rollout: Rollout): Segment[] {
  return readJson(path.join(rollout.folder, SEGMENTS), z.custom<Segment[]>(Array.isArray));
}

/** Makes the rollouts that `batch.folder` does not hold yet. It fails if none at all could be graded. */
export async function rollOutGroups(batch: Batch, sampler: Sampler): Promise<Group[]> {
  const { problems, size, key } = batch;
  const total = problems.length * size;
  const missingFile = path.join(batch.folder, MISSING);
  const missing = fs.existsSync(missingFile) ? readJson(missingFile, z.record(z.string(), z.string())) : {};
  const stopper = new Stopper(sampler.signal);
  const failures: unknown[] = [];
  let done = 0;
  // In order, so that a group runs together while its prefix is cached.
  const results = await mapConcurrently(total, sampler.concurrency, async (at) => {
    if (stopper.reason) return "";
    const [group, member] = [Math.floor(at / size), at % size];
    const seed = new Random(...key, group, member).below(2 ** 32);
    const name = `${group}-${member}`;
    try {
      const result =
        missing[name] ??
        (await rollOut(problems[group], seed, path.join(batch.folder, name), {
          ...sampler,
          signal: stopper.signal,
        }));
      if (typeof result === "string") missing[name] = result;
      if (!stopper.reason) batch.onProgress?.(++done, total);
      return result;
    } catch (error) {
      failures.push(error);
      stopper.stop("interrupted");
      return "";
    }
  });
  stopper.release();
  if (sampler.signal?.aborted) throw abortError(sampler.signal);
  if (failures.length > 0) throw failures[0];
  if (results.every((result) => typeof result === "string"))
    throw new ClmError(
      "INVALID_ARGUMENT",
      `No rollout in ${batch.folder} could be graded: ${JSON.stringify(results[0])}`,
    );
  writeFile(missingFile, JSON.stringify(missing, null, 2));
  return problems.map((problem, group) => {
    const own = results.slice(group * size, (group + 1) * size);
    return {
      problem,
      rollouts: own.filter((result) => typeof result !== "string"),
      missing: own.filter((result) => typeof result === "string"),
    };
  });
}
