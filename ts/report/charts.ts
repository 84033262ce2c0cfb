// The charts of a run. Only numbers and fixed labels go in.

import { COLORS, draw, FRAME } from "./draw.js";
import type { Html } from "./html.js";
import type { Timeline } from "./timeline.js";

function callAxis(calls: number) {
  return {
    field: "call",
    type: "quantitative",
    title: "model call",
    scale: { domain: [0.5, calls + 0.5] as number[], nice: false, zero: false },
    axis: { format: "d", tickMinStep: 1, tickCount: Math.min(calls, 12), grid: false },
  } as const;
}

function tokenAxis(field: string) {
  return { field, type: "quantitative", title: "tokens", axis: { minExtent: 48, tickCount: 5 } } as const;
}

function colorBy(colors: Record<string, string>) {
  const scale = { domain: Object.keys(colors), range: Object.values(colors) };
  return { field: "series", type: "nominal", scale } as const;
}

/** The context's size at each call, against the limit and the budget, with edits and rollbacks marked. */
export function sizeChart({ calls, changes }: Timeline, budget: number): Promise<Html> {
  const levels = calls.flatMap(({ limit }, index) =>
    [index + 0.5, index + 1.5].flatMap((call) => [
      { call, tokens: limit, series: "limit" },
      { call, tokens: budget, series: "budget" },
    ]),
  );
  const sizes = calls.map(({ usage }, index) => ({
    call: index + 1,
    tokens: usage.promptTokens,
    series: "context",
  }));
  const marks = changes
    .filter(({ call, kind }) => call > 0 && (kind === "applied" || kind === "rollback"))
    .map(({ call, kind }) => ({ ...sizes[call - 1], series: kind === "applied" ? "edit" : "rollback" }));
  const { blue, green, red, orange, grey } = COLORS;
  const color = colorBy({ context: blue, limit: orange, budget: grey, edit: green, rollback: red });
  return draw({
    ...FRAME,
    description: "Context size against the budget",
    encoding: { x: callAxis(calls.length), y: tokenAxis("tokens"), color },
    layer: [
      { data: { values: levels }, mark: { type: "line", strokeDash: [5, 4], strokeWidth: 1.5, aria: false } },
      { data: { values: sizes }, mark: { type: "line", point: calls.length <= 40, aria: false } },
      { data: { values: marks }, mark: { type: "circle", size: 70, opacity: 1, aria: false } },
    ],
  });
}

/** Where each call's prompt tokens came from. */
export function reuseChart({ calls }: Timeline): Promise<Html> {
  const half = calls.length > 150 ? 0.5 : 0.42;
  const values = calls.flatMap(({ usage: { prefixTokens, movedTokens, promptTokens } }, index) => {
    const edges = [0, prefixTokens, prefixTokens + movedTokens, promptTokens];
    const place = { call: index + 1 - half, until: index + 1 + half };
    return ["reused", "moved", "computed"]
      .map((series, at) => ({ ...place, series, from: edges[at], to: edges[at + 1] }))
      .filter(({ from, to }) => to > from);
  });
  return draw({
    ...FRAME,
    description: "Reused, moved and computed tokens of each call",
    data: { values },
    mark: { type: "rect", aria: false },
    encoding: {
      x: callAxis(calls.length),
      x2: { field: "until" },
      y: tokenAxis("from"),
      y2: { field: "to" },
      color: colorBy({ reused: COLORS.pale, moved: COLORS.green, computed: COLORS.orange }),
    },
  });
}
