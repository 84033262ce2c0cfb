import { expect } from "vitest";

/** Has every plan for a hybrid checked as it is taken up, against where the old text had its states. */
export function watchStateOrder(cache, seen = { reorders: 0 }) {
  const admit = cache.admit.bind(cache);
  cache.admit = (context, prompt, offer) => {
    const { previous, spans } = offer.plan;
    if (spans.length === 0 || context.policy.checkpoints !== "edits") return admit(context, prompt, offer);
    const oldPlaces = new Map([...previous.states].map(([at, state]) => [state, at]));
    const sequence = admit(context, prompt, offer);
    const kept = [...sequence.states].filter(([at]) => at > offer.plan.prefix).sort(([a], [b]) => a - b);
    const places = kept.map(([, state]) => oldPlaces.get(state));
    expect(places).toEqual(places.toSorted((a, b) => a - b));
    // The state that the reply goes on from has read all the old text that now comes before it.
    const { start, state } = sequence.gaps.at(-1);
    const before = prompt.candidates.filter(({ to }) => to < start);
    expect(Math.max(...before.map(({ from }) => from), ...places)).toBe(oldPlaces.get(state));
    seen.reorders += Number(spans.some(({ from }, i) => from < spans[i - 1]?.from));
    return sequence;
  };
}
