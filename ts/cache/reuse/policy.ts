/** How a context reuses its cache. Start from one of {@link reusePolicies} and change what you need. */
export interface ReusePolicy {
  /** Whether anything is reused. */
  prefix: boolean;
  /** Most spans moved for one edit, longest first. 0 keeps every reply exact. */
  maxSpans: number;
  /** Shorter spans are recomputed. None under 16 tokens is found. */
  minSpanTokens: number;
  /** Tokens recomputed at the start of each span, so that they see the text now before them. */
  headTokens: number;
  /** Tokens recomputed at the end of each span. */
  tailTokens: number;
  /** Whether the tokens of the last reply may move too. */
  moveReplies: boolean;
  /** Whether all gaps share a forward pass, or each takes its own. */
  onePass: boolean;
  /**
   * Where DeltaNet states are saved. With `edits`, wherever an edit is likely to land, and a span continues
   * from the state at its own end, unless that would go back in the old text. With `prompt-end`, only there: the
   * first span continues from the previous prompt's state, and later spans leave the state as it is.
   */
  checkpoints: "edits" | "prompt-end";
}

/** Raise it when a policy, with the same fields, comes to give a hybrid other states. Its fidelity is then untested. */
export const STATE_RULES_REVISION = 2;

export type ReuseName = "none" | "exact" | "suffix" | "paper";

const suffix: ReusePolicy = {
  prefix: true,
  maxSpans: Number.POSITIVE_INFINITY,
  // docs/reuse.md has the measurements behind these three.
  minSpanTokens: 48,
  headTokens: 8,
  tailTokens: 0,
  moveReplies: true,
  onePass: true,
  checkpoints: "edits",
};

/** The presets that `reuse` can name. */
export const reusePolicies: Readonly<Record<ReuseName, Readonly<ReusePolicy>>> = Object.freeze({
  none: Object.freeze({ ...suffix, prefix: false, maxSpans: 0 }),
  exact: Object.freeze({ ...suffix, maxSpans: 0 }),
  suffix: Object.freeze(suffix),
  paper: Object.freeze({
    prefix: true,
    maxSpans: 6,
    minSpanTokens: 80,
    headTokens: 0,
    tailTokens: 16,
    moveReplies: false,
    onePass: false,
    checkpoints: "prompt-end",
  }),
});
