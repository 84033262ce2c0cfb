import type { RunRecord, Sandbox, StrategyName } from "../agent/index.js";
import type { SettingsInput } from "../agent/toolkit.js";

/** What tells one problem from another. */
export interface ProblemName {
  /** `generated` here, read from a `folder` of ContextBench instances, or a `local` task. */
  source: "generated" | "folder" | "local";
  task: string;
  level: string;
  /** It also seeds sampling. */
  seed: number;
  /** Streamed tokens ÷ the budget; null without a stream. */
  pressure: number | null;
}

/** A run that has ended. */
export interface Attempt {
  record: RunRecord;
  /** The folder of the record. */
  out: string;
  workspace: string;
  sandbox: Sandbox;
  signal?: AbortSignal;
}

/** A score, or null with the reason that there is none. */
export type Grade = { score: number } | { score: null; reason: string };

/** One thing for an agent to do, and how to score it. */
export interface Problem extends ProblemName {
  instruction: string;
  /** User messages that arrive one at a time. */
  inputs?: string[];
  /** The commands of one run, a reply each, which training imitates before it begins. */
  demonstration?: string[];
  /** Changes when its files or its grading do, so that old scores are not taken for new. */
  version?: string;
  /** The problem's own settings. The caller's win. */
  settings?: SettingsInput;
  /** The skill of a run that names none. Without it, the strategy's own. */
  skillFor?(strategy: StrategyName): string;
  /** Fills a new workspace. */
  prepare?(workspace: string): Promise<void> | void;
  grade(attempt: Attempt): Promise<Grade>;
}
