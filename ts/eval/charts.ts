// Charts of scores.

import { STRATEGY_NAMES, type StrategyName } from "../agent/index.js";
import type { Html } from "../report/html.js";
import { type Curve, curveChart, type Dot, lookOf } from "../report/plot/curves.js";
import { type Axis, COLORS } from "../report/plot/frame.js";
import type { Cell, TaskSummary } from "./summary.js";

const HEIGHT = 220;

export const percent = (share: number): string => `${Math.round(100 * share)}%`;

function scoreAxis(isShare: boolean): Axis {
  return isShare ? { title: "accuracy", domain: [0, 1], format: percent } : { title: "reward" };
}

/** A strategy looks the same in every chart. */
const strategyLook = (name: StrategyName) => ({ name, ...lookOf(STRATEGY_NAMES.indexOf(name)) });

/** Something that was scored at a cost. */
export interface Contender {
  score: number;
  standardError: number | null;
  cost: number;
  onFrontier: boolean;
  label?: string;
}

/** Scores against their cost, with the Pareto frontier. `isShare` says that scores lie between 0 and 1. */
export function frontierChart(
  groups: (Omit<Curve, "dots"> & { members: Contender[] })[],
  unit: string,
  isShare: boolean,
): Html {
  const dotOf = ({ cost, score, standardError, label }: Contender): Dot => ({
    x: cost,
    y: score,
    error: standardError,
    label,
  });
  const frontier = groups
    .flatMap(({ members }) => members)
    .filter(({ onFrontier }) => onFrontier)
    .sort((a, b) => a.cost - b.cost);
  const x = { title: `${unit} of a run`, log: true };
  return curveChart(
    { description: `Score against ${unit}`, x, y: scoreAxis(isShare), height: HEIGHT, apart: true },
    [
      { color: COLORS.grey, line: "steps", dots: frontier.map(dotOf) },
      ...groups.map(({ members, ...look }) => ({ ...look, dots: members.map(dotOf) })),
    ],
  );
}

/** Each strategy's score and cost; null if there is nothing to draw. */
export function costChart({ points, source }: TaskSummary, unit: string): Html | null {
  const groups = points
    .filter(({ cost }) => cost > 0)
    .map((point) => ({ ...strategyLook(point.strategy), members: [point] }));
  return groups.length > 0 ? frontierChart(groups, unit, source !== "local") : null;
}

/**
 * Each strategy's accuracy as the pressure rises; null if there is nothing to draw. Levels are evenly spaced, since
 * some have nearly the same pressure, and at each the strategies stand side by side, since many have the same score.
 */
export function pressureChart(task: TaskSummary): Html | null {
  const cells = task.cells.filter((cell): cell is Cell & { score: number; pressure: number } =>
    Boolean(cell.score !== null && cell.pressure),
  );
  if (cells.length === 0) return null;
  const levels = [...new Map(cells.map(({ level, pressure }) => [level, pressure]))];
  const strategies = STRATEGY_NAMES.filter((name) => cells.some(({ strategy }) => strategy === name));
  // A level has a slot for each strategy, and some that stay empty to part it from the next.
  const slots = Math.max(strategies.length + 2, 16 / levels.length);
  const curves = strategies.map(
    (name, slot): Curve => ({
      ...strategyLook(name),
      line: "solid",
      dots: cells
        .filter(({ strategy }) => strategy === name)
        .map(({ level, score, standardError }) => ({
          x: levels.findIndex(([each]) => each === level) + (slot - (strategies.length - 1) / 2) / slots,
          y: score,
          error: standardError,
        })),
    }),
  );
  const x: Axis = {
    title: "pressure of each level (streamed tokens ÷ budget), with the strategies side by side",
    domain: [-0.5, levels.length - 0.5],
    ticks: [...levels.keys()],
    dividers: levels.slice(1).map((_, index) => index + 0.5),
    format: (index) => `${Number(levels[index][1].toPrecision(2))}×`,
  };
  const spacing = 1 / (levels.length * slots);
  const y = scoreAxis(task.source !== "local");
  return curveChart({ description: "Accuracy against pressure", x, y, height: HEIGHT, spacing }, curves);
}
