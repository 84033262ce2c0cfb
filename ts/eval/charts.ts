// The charts of an evaluation. Only numbers and the strategies' names go in.

import { STRATEGY_NAMES } from "../agent/settings.js";
import { COLORS, draw, FRAME } from "../report/draw.js";
import type { Html } from "../report/html.js";
import type { Cell, Point, TaskSummary } from "./summary.js";

const PALETTE = [
  COLORS.blue,
  COLORS.grey,
  COLORS.orange,
  COLORS.green,
  COLORS.red,
  "#8659b5",
  "#22a5c4",
  "#8a5a2b",
];
const SHAPES = [
  "circle",
  "square",
  "triangle-up",
  "diamond",
  "cross",
  "triangle-down",
  "triangle-left",
  "triangle-right",
];

/** Scores with their error bars, over `x` on a logarithmic axis, on top of `line`. */
function chart(
  task: TaskSummary,
  items: (Cell | Point)[],
  x: "pressure" | "cost",
  title: string,
  line: object,
): Promise<Html> {
  const values = items.map((item) => ({
    ...item,
    level: undefined,
    low: (item.score ?? 0) - (item.standardError ?? 0),
    high: (item.score ?? 0) + (item.standardError ?? 0),
  }));
  const shown = STRATEGY_NAMES.filter((name) => items.some(({ strategy }) => strategy === name));
  const byStrategy = (looks: string[]) =>
    ({
      field: "strategy",
      type: "nominal",
      scale: { domain: shown, range: shown.map((name) => looks[STRATEGY_NAMES.indexOf(name)]) },
    }) as const;
  const isShare = task.source !== "local";
  const y = {
    type: "quantitative",
    title: isShare ? "accuracy" : "reward",
    ...(isShare && { scale: { domain: [0, 1], clamp: true }, axis: { format: "%", tickCount: 5 } }),
  } as const;
  const axis = {
    format: x === "cost" ? ".2~e" : ".3~g",
    tickCount: 8,
    labelOverlap: true,
    labelSeparation: 12,
  };
  return draw({
    ...FRAME,
    height: 240,
    description: `Score against ${title}`,
    data: { values },
    encoding: {
      x: { field: x, type: "quantitative", title, scale: { type: "log", nice: false, padding: 24 }, axis },
      y: { field: "score", ...y },
      color: byStrategy(PALETTE),
    },
    layer: [
      { mark: "line", ...line },
      { mark: "rule", encoding: { y: { field: "low", ...y }, y2: { field: "high" } } },
      {
        mark: { type: "point", filled: true, size: 80, opacity: 0.85 },
        encoding: { shape: byStrategy(SHAPES) },
      },
    ],
  });
}

/** Each strategy's accuracy as the pressure rises; null if there is nothing to draw. */
export async function pressureChart(task: TaskSummary): Promise<Html | null> {
  const cells = task.cells.filter(({ score, pressure }) => score !== null && pressure);
  return cells.length > 0 ? chart(task, cells, "pressure", "pressure", {}) : null;
}

/** Each strategy's score and cost, with the Pareto frontier; null if there is nothing to draw. */
export async function costChart(task: TaskSummary, unit: string): Promise<Html | null> {
  const points = task.points.filter(({ cost }) => cost > 0);
  const frontier = {
    transform: [{ filter: { field: "onFrontier", equal: true } }],
    mark: { type: "line", interpolate: "step-after", strokeDash: [5, 4], strokeWidth: 1.5 },
    encoding: { color: { value: COLORS.grey } },
  };
  return points.length > 0 ? chart(task, points, "cost", `${unit} of a run`, frontier) : null;
}
