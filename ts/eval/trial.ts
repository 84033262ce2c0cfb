// One problem, one strategy, one run, one grade.

import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import type { RunUsage } from "../agent/cost.js";
import type { AgentStatus } from "../agent/events.js";
import type { LiveOptions } from "../agent/options.js";
import { realPath } from "../agent/paths.js";
import { hasRecord, readRecord, replay } from "../agent/record.js";
import { chooseSandbox, resumeRun, runAgent } from "../agent/run.js";
import { resolveSettings, type Settings, type SettingsInput, type StrategyName } from "../agent/settings.js";
import { loadSkill } from "../agent/skill.js";
import { ClmError } from "../errors.js";
import type { Problem } from "./problem.js";

/** What every trial of an evaluation shares. */
export interface TrialOptions extends LiveOptions {
  /** They win over the problem's own. */
  settings?: Omit<SettingsInput, "strategy">;
  /** A SKILL.md, its folder or its text, in place of the problem's own. */
  skill?: string;
  /** JSON for whatever else the results depend on. A folder never mixes runs that differ in it. */
  conditions?: unknown;
}

/** How a trial went. A score of null is missing, not zero. */
export interface Outcome {
  score: number | null;
  /** Why there is no score. */
  reason?: string;
  /** These are absent if the run never began. `overflow` is ContextBench's wall. */
  status?: AgentStatus;
  usage?: RunUsage;
  steps?: number;
  edits?: number;
  /** How many of the problem's inputs arrived. */
  inputs?: number;
}

/** A trial's record, in its folder. */
export const RECORD = "record";
/** A trial's workspace, in its folder. */
export const WORKSPACE = "workspace";

/** Failures of one run, which say nothing about the next. */
const PASSING_FAULTS = ["ENDPOINT_FAILED", "PROMPT_TOO_LONG", "TEMPLATE_REJECTED", "OUT_OF_MEMORY"];

/** The settings that a trial runs with. */
export function settingsOf(problem: Problem, strategy: StrategyName, options: TrialOptions): Settings {
  const given = Object.entries(options.settings ?? {}).filter(([, value]) => value !== undefined);
  const wanted = { seed: problem.seed, ...problem.settings, ...Object.fromEntries(given), strategy };
  const settings = resolveSettings(wanted, options.model.info);
  const { budget = settings.budget, reserve = settings.reserve } = problem.settings ?? {};
  if (problem.pressure === null || (budget === settings.budget && reserve === settings.reserve))
    return settings;
  throw new ClmError(
    "INVALID_ARGUMENT",
    `The pressure of ${problem.task} ${problem.level} holds for a budget of ${budget} and a reserve of ${reserve}. Give other values where the problem is made.`,
  );
}

function planOf(problem: Problem, strategy: StrategyName, options: TrialOptions) {
  const skill = options.skill ?? problem.skillFor?.(strategy);
  return {
    ...settingsOf(problem, strategy, options),
    task: problem.instruction,
    inputs: problem.inputs,
    // A trailing line break keeps text from being taken for a path.
    skill: skill === undefined ? undefined : `${loadSkill(skill)}\n`,
  };
}

/** A digest of the model's name and all that it is given. It also checks the settings. */
export function fingerprintOf(problem: Problem, strategy: StrategyName, options: TrialOptions): string {
  const { inputs = [], ...plan } = planOf(problem, strategy, options);
  const hash = createHash("sha256").update(
    JSON.stringify([options.model.info?.model, options.conditions, problem.version, plan]),
  );
  for (const input of inputs) hash.update(`\0${input}`);
  return hash.digest("hex");
}

/** What the record in `out` says of its run so far. */
export function figuresOf(out: string): Omit<Outcome, "score"> {
  if (!hasRecord(out)) return {};
  const state = replay(readRecord(out));
  const { status, steps, edits, inputs } = state.agent("main");
  return { status, usage: state.usage, steps, edits, inputs };
}

/**
 * Runs `problem` in `folder`, or takes up the run that is there, and grades it. A model that fails, a
 * verifier that fails and an abort give no score; bad options and a missing sandbox reject.
 */
export async function runTrial(
  problem: Problem,
  strategy: StrategyName,
  folder: string,
  options: TrialOptions,
): Promise<Outcome> {
  const { model, tools, onEvent, signal } = options;
  const live = { model, tools, onEvent, signal, sandbox: chooseSandbox(options.sandbox) };
  const [out, workspace] = [RECORD, WORKSPACE].map((name) => realPath(path.join(folder, name)));
  const fingerprint = fingerprintOf(problem, strategy, options);
  const missing = (reason: string): Outcome => ({ score: null, reason, ...figuresOf(out) });
  try {
    if (hasRecord(out)) {
      if (readRecord(out).header.metadata?.fingerprint !== fingerprint) throw otherRun(folder);
      await resumeRun({ ...live, out, inputs: problem.inputs });
    } else {
      fs.mkdirSync(workspace, { recursive: true, mode: 0o700 });
      await problem.prepare?.(workspace);
      await runAgent({
        ...planOf(problem, strategy, options),
        ...live,
        workspace,
        out,
        metadata: { fingerprint },
      });
    }
  } catch (error) {
    if (error instanceof ClmError && PASSING_FAULTS.includes(error.code)) return missing(error.message);
    throw error;
  }
  const figures = figuresOf(out);
  if (figures.status === "aborted") return missing("The run was interrupted.");
  const grade = await problem.grade({
    record: readRecord(out),
    out,
    workspace,
    sandbox: live.sandbox,
    signal,
  });
  return { ...grade, ...figures };
}

/** The error for a folder whose run is not the one that is asked for. */
export function otherRun(folder: string): ClmError {
  return new ClmError(
    "INVALID_ARGUMENT",
    `${folder} holds a run with another model, instance, skill or settings. Give the same as before, or choose another folder with --out (out).`,
  );
}
