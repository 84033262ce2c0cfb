// A training run as figures. A rollout without a score enters no mean.

import type { Problem } from "../../eval/problem.js";
import { standardError } from "../../eval/summary.js";
import { mean, sum } from "../../support/statistics.js";

/** A graded run. Its tokens stay on disk: see `segmentsOf`. */
export interface Rollout {
  score: number;
  flops: number;
  hasBadCall: boolean;
  folder: string;
}

/** The rollouts of one problem. */
export interface Group {
  problem: Problem;
  rollouts: Rollout[];
  /** Why each of the others has no score. */
  missing: string[];
}

/** What an export holds. */
export interface ExportCounts {
  /** Those whose rewards differ. The rest are left out. */
  groups: number;
  segments: number;
}

/** How one set of weights did on some problems. */
export interface Score {
  /** The mean over the problems of the verifier's reward, without penalties. */
  reward: number;
  /** Over the problems; null with only one. */
  standardError: number | null;
  /** Of one rollout, by the exact-token rule. */
  flops: number;
  /** Its standard error over the problems. Steps that an earlier release stored have none. */
  flopsError?: number | null;
  graded: number;
  missing: number;
}

/** What the trainer reports. The first four are means over the generated tokens. */
export interface TrainerMetrics {
  loss: number;
  /** From the model that step 1 started with. Absent if its weight is 0. */
  kl?: number;
  /** The share of tokens whose ratio was clipped. */
  clipped: number;
  /** The absolute difference between the trainer's log-probabilities and the engine's. */
  mismatch: number;
  /** The largest of the step's updates, before clipping. */
  gradientNorm: number;
  tokens: number;
}

/** One step. Step 0 imitates any demonstrations, and validates the model that the other steps start from. */
export interface StepResult {
  step: number;
  /** The step that made the weights that this one ends with; 0 for those that training starts from. */
  checkpoint: number;
  /** Of the rollouts, which came before the update. */
  train?: Score & ExportCounts;
  /** At step 0, how the demonstrations themselves scored. */
  demonstrations?: Score;
  /** Absent if no group's rewards differed. */
  trainer?: TrainerMetrics;
  validation?: Score;
}

/** The chosen checkpoint against the base model, on problems that took no part in the choice. */
export interface Comparison {
  base: Score;
  best: Score;
  /** The mean of the problems' differences in reward, and its standard error. */
  gain: number;
  standardError: number | null;
}

/** What `runTraining` gives. */
export interface TrainingResult {
  model: string;
  steps: StepResult[];
  /** The step that validated best, and the folder of its model. */
  best: { step: number; folder: string };
  test: Comparison | null;
  /** The same comparison, but `base` is the model that had only imitated demonstrations. Absent without them. */
  sinceDemonstrations?: Comparison;
}

const isGraded = ({ rollouts }: Group) => rollouts.length > 0;
const meanOf = ({ rollouts }: Group, field: "score" | "flops") => mean(rollouts.map((each) => each[field]));

export function scoreOf(groups: Group[]): Score {
  const graded = groups.filter(isGraded);
  const rewards = graded.map((group) => meanOf(group, "score"));
  const costs = graded.map((group) => meanOf(group, "flops"));
  return {
    reward: mean(rewards),
    standardError: standardError(rewards),
    flops: mean(costs),
    flopsError: standardError(costs),
    graded: sum(groups.map(({ rollouts }) => rollouts.length)),
    missing: sum(groups.map(({ missing }) => missing.length)),
  };
}

/** How many of a step's rollouts have no score. */
export function missingIn({ demonstrations, train, validation }: StepResult): number {
  return sum([demonstrations, train, validation].map((score) => score?.missing ?? 0));
}

/** `base` and `best` hold the same problems, in the same order. */
export function compare(base: Group[], best: Group[]): Comparison {
  const gains = base.flatMap((before, at) =>
    isGraded(before) && isGraded(best[at]) ? meanOf(best[at], "score") - meanOf(before, "score") : [],
  );
  return { base: scoreOf(base), best: scoreOf(best), gain: mean(gains), standardError: standardError(gains) };
}

/** The step with the highest validation reward; among equals the cheapest, then the earliest. */
export function bestOf(steps: StepResult[]): StepResult {
  return steps.reduce((best, step) => {
    const [held, next] = [best.validation, step.validation];
    const lead = held && next ? next.reward - held.reward || held.flops - next.flops : 0;
    return lead > 0 ? step : best;
  });
}
