import { commonLength } from "../../support/common-length.js";
import type { State } from "../memory/states.js";
import type { CachedText, Match } from "../memory/text.js";
import type { Span } from "./diff.js";
import { keepStatesInOrder, type MovedSpan } from "./order.js";
import type { ReusePolicy } from "./policy.js";

/**
 * Attention parks spare weight on a text's first tokens, whose keys are unlike all others. So they are
 * neither moved away nor replaced by moved ones.
 */
const SINK_TOKENS = 4;

/** A prompt, ready for planning. */
export interface Prompt {
  tokens: Int32Array;
  /** Where its messages start, ascending. */
  boundaries: number[];
  /** For each of those, where the message's header ends, if that is known. */
  bodies?: number[];
  /** What the diff found in the context's previous text. The planner trusts none of it. */
  candidates: Span[];
  /** Whether to use no moved state, whatever the policy, and to replace the context's once it is computed. */
  exact?: boolean;
}

/** Tokens to compute. */
export interface Gap {
  start: number;
  end: number;
  /** What DeltaNet starts from: a saved state, nothing, or whatever the sequence computed last. */
  state: State | "empty" | "running";
  /** It follows a span that is out of order, so nothing may resume from a state that it computes. */
  outOfOrder?: boolean;
}

export interface Plan {
  /** Its first `prefix` tokens are reused where they are. */
  base: CachedText;
  prefix: number;
  /** The text that `spans` move out of. */
  previous: CachedText | null;
  spans: MovedSpan[];
  /** All else, in order. The last ends the prompt. */
  gaps: Gap[];
  /** Where cached text stopped matching, and so where the next edit is likely. */
  edits: number[];
  /** Where the prompt leaves the shared texts, and how many others part there. */
  fork: { position: number; branches: number };
}

/** The texts that a prompt may draw on. */
export interface Sources {
  /** The prompt's longest prefix in the shared tree. */
  shared: Match;
  /** The context's own previous text, if its policy moves spans. */
  previous: CachedText | null;
  /** Whether work can resume only at a saved state. */
  stateful: boolean;
}

/** Finds the last position, up to a limit, at which work on a text can resume. */
function resumePoints(text: CachedText, stateful: boolean): (limit: number) => number {
  if (!stateful) return (limit) => limit;
  const positions = [0, ...[...text.states].filter(([, state]) => state.alive).map(([at]) => at)];
  positions.sort((a, b) => a - b);
  return (limit) => {
    let [low, high] = [0, positions.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (positions[middle] <= limit) low = middle;
      else high = middle;
    }
    return positions[low];
  };
}

/** The candidates that really match, cut to the part that may move. */
function verifiedSpans(prompt: Prompt, policy: ReusePolicy, previous: CachedText, prefix: number): Span[] {
  const source = policy.moveReplies ? previous.tokens : previous.tokens.subarray(0, previous.promptLength);
  const spans: Span[] = [];
  let floor = Math.max(prefix, SINK_TOKENS);
  for (const candidate of prompt.candidates) {
    const skip = Math.max(0, floor - candidate.to, SINK_TOKENS - candidate.from);
    const [from, to] = [candidate.from + skip, candidate.to + skip];
    const length = commonLength(source, prompt.tokens.subarray(0, candidate.to + candidate.length), from, to);
    if (length === 0 || length < policy.minSpanTokens) continue;
    spans.push({ from, to, length });
    floor = to + length;
  }
  if (spans.length <= policy.maxSpans) return spans;
  const longest = spans.sort((a, b) => b.length - a.length).slice(0, policy.maxSpans);
  return longest.sort((a, b) => a.to - b.to);
}

/** Decides what is reused, moved and computed. It changes nothing. */
export function planReuse(prompt: Prompt, policy: ReusePolicy, sources: Sources): Plan {
  const { shared, previous, stateful } = sources;
  // The last token is always computed, since its logits are wanted.
  const last = prompt.tokens.length - 1;
  let matched = shared.tokens.length;
  let base: CachedText = shared;
  let prefix = resumePoints(shared, stateful)(Math.min(matched, last));
  if (previous) {
    const common = commonLength(previous.tokens, prompt.tokens);
    const own = resumePoints(previous, stateful)(Math.min(common, last));
    if (own > prefix) [base, prefix] = [previous, own];
    matched = Math.max(matched, common);
  }
  const gap: Gap = { start: prefix, end: last + 1, state: base.states.get(prefix) ?? "empty" };
  const fork = { position: shared.tokens.length, branches: shared.branches };
  const plan: Plan = { base, prefix, previous, spans: [], gaps: [gap], edits: [matched], fork };
  if (previous && policy.maxSpans > 0) addSpans(plan, prompt, policy, previous, stateful);
  return plan;
}

function addSpans(
  plan: Plan,
  prompt: Prompt,
  policy: ReusePolicy,
  previous: CachedText,
  stateful: boolean,
): void {
  const followsText = policy.checkpoints === "edits";
  const promptState = previous.states.get(previous.promptLength);
  if (stateful && !followsText && !promptState?.alive) return;
  const resume = resumePoints(previous, stateful && followsText);
  const total = prompt.tokens.length;
  // The opening of the reply is computed too, so that it sees the edit.
  const limit = Math.min(total - 1, prompt.boundaries.at(-1) ?? total);

  const movable: MovedSpan[] = [];
  for (const found of verifiedSpans(prompt, policy, previous, plan.prefix)) {
    const [from, to] = [found.from + policy.headTokens, found.to + policy.headTokens];
    const length = resume(found.from + Math.min(found.length - policy.tailTokens, limit - found.to)) - from;
    plan.edits.push(found.to + found.length);
    if (length > 0) movable.push({ from, to, length, found });
  }

  for (const span of stateful && followsText ? keepStatesInOrder(movable, prompt.candidates) : movable) {
    const { from, to, length, outOfOrder } = span;
    let state: Gap["state"] = "empty";
    if (stateful && followsText) state = previous.states.get(from + length) as State;
    else if (stateful) state = plan.spans.length === 0 ? (promptState as State) : "running";
    const open = plan.gaps.pop() as Gap;
    if (open.start < to) plan.gaps.push({ ...open, end: to });
    else if (state === "running") state = open.state;
    plan.spans.push(span);
    plan.gaps.push({ start: to + length, end: total, state, outOfOrder });
  }
}
