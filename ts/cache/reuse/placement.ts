import type { Plan, Prompt } from "./planner.js";
import type { ReusePolicy } from "./policy.js";

/** No stretch of computed text goes longer without a saved state. */
export const STATE_INTERVAL = 448;
/** The next edit of a place may start a little before the last one did. */
const EDIT_MARGIN = 32;
/** A state stands in for another that would follow it by at most so many tokens. */
const NEAR = 8;

/** A place for a state. */
interface Mark {
  position: number;
  /** It is passed over if there is a state within so many tokens before it. */
  slack: number;
  /** Where the state then goes instead. */
  otherwise?: number;
}

/**
 * A rewritten message keeps its header, so the best place for its state is after that. But a message can also give
 * way to one of another role, so the state goes there only if the start is covered, as it is by the end of a reply.
 */
function marksOf({ tokens, boundaries, bodies = [] }: Prompt, { edits }: Plan): Mark[] {
  return [
    ...boundaries.map((position, i) => ({ position, slack: bodies[i] ? NEAR : 0, otherwise: bodies[i] })),
    ...edits.map((edit) => ({ position: edit - EDIT_MARGIN, slack: EDIT_MARGIN })),
    // Here the reply's reasoning will be cut out.
    { position: bodies[boundaries.length - 1] ?? 0, slack: 0 },
    // If the prompt comes again, its last token is computed.
    { position: tokens.length - 1, slack: boundaries.length > 0 ? NEAR : 0 },
  ].sort((a, b) => a.position - b.position);
}

/** Drops the positions that lie closest to the one before, until `most` are left. The last two stay. */
function thin(positions: number[], most: number): number[] {
  let kept = positions;
  for (let spacing = 16; kept.length > Math.max(most, 2); spacing *= 1.5) {
    let previous = 0;
    kept = positions.filter((position, i) => {
      if (position - previous < spacing && i < positions.length - 2) return false;
      previous = position;
      return true;
    });
  }
  return kept;
}

/** Where a prompt's gaps save DeltaNet states, ascending: about `most` places at which edits land. */
export function placeStates(prompt: Prompt, plan: Plan, policy: ReusePolicy, most: number): number[] {
  if (!policy.prefix) return [];
  if (policy.checkpoints === "prompt-end") return [prompt.tokens.length];

  const marks = marksOf(prompt, plan);
  const positions: number[] = [];
  let next = 0;
  for (const { start, end } of plan.gaps.filter(({ outOfOrder }) => !outOfOrder)) {
    let last = start;
    const fillTo = (position: number): void => {
      const pieces = Math.ceil((position - last) / STATE_INTERVAL);
      for (let i = 1; i < pieces; i++) positions.push(last + Math.round(((position - last) * i) / pieces));
    };
    for (; next < marks.length && marks[next].position <= end; next++) {
      const mark = marks[next];
      const position = mark.position > last + mark.slack ? mark.position : (mark.otherwise ?? last);
      if (position <= last || position > end) continue;
      fillTo(position);
      positions.push(position);
      last = position;
    }
    fillTo(end);
  }
  return thin(positions, most);
}
