// Rollouts as JSON Lines, for a trainer.

import path from "node:path";
import { writeFile } from "../../eval/files.js";
import { Random } from "../../support/random.js";
import { type Advantage, advantages, hasSignal, type Reward } from "../advantages.js";
import type { Recipe } from "./options.js";
import type { ExportCounts, Group, Rollout } from "./results.js";
import { segmentsOf } from "./rollouts.js";
import type { Segment } from "./trajectory.js";

/** Raised whenever a field of `ExportedSegment` goes or changes its meaning. Fields may be added. */
export const EXPORT_VERSION = 1;

/** One entry for each token of a segment. All but `tokens` are 0 where the model did not generate. */
interface Columns {
  tokens: number[];
  mask: number[];
  /** 1 in replies whose sole action is an edit. */
  editMask: number[];
  logprobs: number[];
  advantages: number[];
}

/** One line of the export. */
export interface ExportedSegment extends Reward, Advantage, Columns {
  version: number;
  step: number;
  task: string;
  group: number;
  /** The name of its rollout's folder. */
  rollout: string;
  segment: number;
  /** The verifier's, before any penalty. */
  score: number;
}

function rewardOf({ score, flops, hasBadCall }: Rollout, recipe: Recipe): Reward {
  return {
    reward: score - (hasBadCall ? recipe.callPenalty : 0),
    success: score >= recipe.successScore,
    flops,
  };
}

function columnsOf({ tokens, replies }: Segment, { outcome, total }: Advantage): Columns {
  const zeros = () => tokens.map(() => 0);
  const columns = { tokens, mask: zeros(), editMask: zeros(), logprobs: zeros(), advantages: zeros() };
  for (const { start, logprobs, onlyEdits } of replies) {
    for (const [offset, logprob] of logprobs.entries()) {
      columns.mask[start + offset] = 1;
      columns.editMask[start + offset] = Number(onlyEdits);
      columns.logprobs[start + offset] = logprob;
      columns.advantages[start + offset] = onlyEdits ? total : outcome;
    }
  }
  return columns;
}

/** One line for each segment of `rollout`. */
function linesOf(
  rollout: Rollout,
  place: Pick<ExportedSegment, "step" | "task" | "group">,
  reward: Reward,
  advantage: Advantage,
): string[] {
  return segmentsOf(rollout).map((segment, index) => {
    const line: ExportedSegment = {
      version: EXPORT_VERSION,
      ...place,
      rollout: path.basename(rollout.folder),
      segment: index,
      score: rollout.score,
      ...reward,
      ...advantage,
      ...columnsOf(segment, advantage),
    };
    return `${JSON.stringify(line)}\n`;
  });
}

/** Writes the segments of the groups that have something to teach. One rollout is in memory at a time. */
export function writeExport(file: string, groups: Group[], step: number, recipe: Recipe): ExportCounts {
  const counts = { groups: 0, segments: 0 };
  function* lines(): Iterable<string> {
    for (const [group, { problem, rollouts }] of groups.entries()) {
      const rewards = rollouts.map((rollout) => rewardOf(rollout, recipe));
      if (!hasSignal(rewards)) continue;
      counts.groups++;
      const earned = advantages(rewards, { efficiencyWeight: recipe.efficiencyWeight });
      const given = recipe.shuffleAdvantages
        ? new Random(recipe.seed, "shuffle", step, group).shuffled(earned)
        : earned;
      for (const [member, rollout] of rollouts.entries()) {
        const own = linesOf(rollout, { step, task: problem.task, group }, rewards[member], given[member]);
        counts.segments += own.length;
        yield* own;
      }
    }
  }
  writeFile(file, lines());
  return counts;
}

/** Writes the segments of demonstrations. Each has an advantage of 1, whatever it scored. */
export function writeDemonstrations(file: string, groups: Group[], recipe: Recipe): void {
  const advantage = { outcome: 1, efficiency: 0, total: 1 };
  function* lines(): Iterable<string> {
    for (const [group, { problem, rollouts }] of groups.entries()) {
      for (const rollout of rollouts)
        yield* linesOf(rollout, { step: 0, task: problem.task, group }, rewardOf(rollout, recipe), advantage);
    }
  }
  writeFile(file, lines());
}
