// What an evolution has cost. It is added up from the records, so a kill loses none of it.

import fs from "node:fs";
import path from "node:path";
import { addUsage, NO_USAGE, type RunUsage } from "../../agent/cost.js";
import { listTrials } from "../../eval/store.js";
import { figuresOf, RECORD } from "../../eval/trial.js";
import { count } from "../../report/words.js";
import type { Cap } from "./options.js";
import type { Store } from "./store.js";

/** The cost of the runs, and that of writing the skills. */
export interface Spending {
  agent: RunUsage;
  proposer: RunUsage;
}

function total(usages: (RunUsage | undefined)[]): RunUsage {
  return usages.reduce<RunUsage>((all, usage) => addUsage(all, usage ?? NO_USAGE), NO_USAGE);
}

function spentOn(evaluation: string): RunUsage {
  // A run without a score may have gone on since its result was written.
  return total(
    listTrials(evaluation).map(
      (trial) =>
        (trial.score === null ? figuresOf(path.join(evaluation, trial.folder, RECORD)) : trial).usage,
    ),
  );
}

/** All that the folder has on record. */
export function readSpending(store: Store): Spending {
  const { skills } = store.state;
  const evaluations = skills.flatMap((skill) =>
    fs.readdirSync(store.pathOf(skill)).map((name) => store.pathOf(skill, name)),
  );
  return {
    agent: total(evaluations.map(spentOn)),
    proposer: total(skills.map(({ author }) => author?.usage)),
  };
}

function amountsOf({ agent, proposer }: Spending): { tokens: number; dollars: number | null } {
  const { promptTokens, generatedTokens, dollars } = addUsage(agent, proposer);
  const isPriced = [agent, proposer].every((usage) => usage.calls === 0 || usage.dollars !== null);
  return { tokens: promptTokens + generatedTokens, dollars: isPriced ? dollars : null };
}

/** Whether `spending` has reached `cap`. */
export function isCapped(spending: Spending, cap: Cap): boolean {
  const { tokens } = amountsOf(spending);
  const dollars = addUsage(spending.agent, spending.proposer).dollars ?? 0;
  return (
    tokens >= (cap.tokens ?? Number.POSITIVE_INFINITY) || dollars >= (cap.dollars ?? Number.POSITIVE_INFINITY)
  );
}

/** `spending` in the units of a cap. Dollars are left out unless every call had a price. */
export function describeSpending(spending: Spending): string {
  const { tokens, dollars } = amountsOf(spending);
  return `${count(tokens)} tokens${dollars === null ? "" : `, $${dollars.toFixed(4)}`}`;
}
