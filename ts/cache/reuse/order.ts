// Which spans a hybrid may move when text has changed places.
//
// The gap after a span starts from the state saved at the span's old end, which has read only what came before that.
// Taken out of the old order, such a state would forget the text that the span has passed:
//
//   old   A B C D E
//   new   A D C E B    D and E are in order, and pass on their states. C moves too, but its state serves only the
//                      seam before E. B is recomputed, since the reply would go on from its state.
import type { Span } from "./diff.js";

/** Spans with fewer tokens between them count as touching: the diff leaves out a header that both could claim. */
const SEAM_TOKENS = 16;

/** A span that moves. */
export interface MovedSpan extends Span {
  /** The whole match, of which the span is the part that may move. */
  found: Span;
  /** Its states are not kept, and no other is saved in the gap after it. */
  outOfOrder?: boolean;
}

/** The last span before which the new text has nothing from further on in the old, or -1. */
function lastToLead(spans: MovedSpan[], surviving: Span[]): number {
  let [last, next, furthest] = [-1, 0, 0];
  for (const [i, { from, to }] of spans.entries()) {
    for (; next < surviving.length && surviving[next].to <= to; next++)
      furthest = Math.max(furthest, surviving[next].from);
    if (furthest <= from) last = i;
  }
  return last;
}

/** The spans with the most tokens that keep their old order and end with the last. */
function heaviestChain(spans: MovedSpan[]): Set<MovedSpan> {
  interface Link {
    span: MovedSpan;
    tokens: number;
    before?: Link;
  }
  const heavier = (a?: Link, b?: Link): Link | undefined => ((a?.tokens ?? 0) > (b?.tokens ?? 0) ? a : b);
  const ranks = new Map(spans.toSorted((a, b) => a.from - b.from).map((span, i) => [span, i + 1]));
  // A Fenwick tree over the ranks, for the heaviest chain so far that ends below a given one.
  const tree = new Array<Link | undefined>(spans.length + 1);
  let link: Link | undefined;
  for (const span of spans) {
    const rank = ranks.get(span) as number;
    let before: Link | undefined;
    for (let i = rank - 1; i > 0; i -= i & -i) before = heavier(before, tree[i]);
    link = { span, tokens: span.length + (before?.tokens ?? 0), before };
    for (let i = rank; i < tree.length; i += i & -i) tree[i] = heavier(tree[i], link);
  }
  const chain = new Set<MovedSpan>();
  for (; link; link = link.before) chain.add(link.span);
  return chain;
}

/**
 * Those of `spans` that can move without a state going backwards. `surviving` is all that the diff found, whether or
 * not it could move. Both are in the order of the new text.
 */
export function keepStatesInOrder(spans: MovedSpan[], surviving: Span[]): MovedSpan[] {
  const leading = spans.slice(0, lastToLead(spans, surviving) + 1);
  const chain = heaviestChain(leading);
  const kept: MovedSpan[] = [];
  for (const span of leading.toReversed()) {
    if (chain.has(span)) kept.push(span);
    else if (kept[kept.length - 1].found.to < span.found.to + span.found.length + SEAM_TOKENS)
      kept.push({ ...span, outOfOrder: true });
  }
  return kept.reverse();
}
