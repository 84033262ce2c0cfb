// A training run in words, as JSON and as a page.

import path from "node:path";
import { writeFile } from "../../eval/files.js";
import { formatScore } from "../../eval/summary.js";
import { COLORS, draw, FRAME } from "../../report/draw.js";
import { type Html, html } from "../../report/html.js";
import { page } from "../../report/page.js";
import { table } from "../../report/views.js";
import type { Score, StepResult, TrainingResult } from "./results.js";

/** The page's name in a training run's folder. */
export const PAGE = "report.html";

/** A reward and its standard error. */
export function formatReward({ reward, standardError }: Pick<Score, "reward" | "standardError">): string {
  return formatScore({ score: reward, standardError });
}

/** A heading, and a row for each step. */
export function rowsOf(steps: StepResult[]): string[][] {
  const rows = steps.map(({ step, train, trainer, validation }) =>
    [
      step,
      train?.reward.toFixed(3),
      train?.flops.toExponential(2),
      train?.groups,
      trainer?.kl.toFixed(4),
      trainer?.mismatch.toFixed(4),
      validation && formatReward(validation),
      (train?.missing ?? 0) + (validation?.missing ?? 0),
    ].map((cell) => String(cell ?? "-")),
  );
  return [["step", "reward", "FLOPs", "groups", "KL", "mismatch", "validation", "missing"], ...rows];
}

/** Which checkpoint was chosen, and how it did on the test tasks. */
export function conclusionsOf({ best, test }: TrainingResult): string[] {
  const choice =
    best.step === 0
      ? "No step validated better than the base model."
      : `Best: step ${best.step}, in ${best.folder}`;
  if (!test) return [choice];
  const gain = formatReward({ reward: test.gain, standardError: test.standardError });
  const missing = test.base.missing + test.best.missing;
  return [
    choice,
    `Test reward: base ${formatReward(test.base)}, best ${formatReward(test.best)}, gain ${gain}${missing > 0 ? ` (${missing} rollouts missing)` : ""}`,
  ];
}

function chart(steps: StepResult[], field: "reward" | "flops", title: string): Promise<Html> {
  const values = steps.flatMap((result) =>
    (["train", "validation"] as const).flatMap((series) => {
      const score = result[series];
      if (!score) return [];
      const [value, error] = [score[field], field === "reward" ? (score.standardError ?? 0) : 0];
      return { step: result.step, series, value, low: value - error, high: value + error };
    }),
  );
  const y = { type: "quantitative", title, axis: { format: field === "flops" ? ".2~e" : ".3~g" } } as const;
  const scale = { domain: ["train", "validation"], range: [COLORS.pale, COLORS.blue] };
  return draw({
    ...FRAME,
    description: `${title} by step`,
    data: { values },
    encoding: {
      x: { field: "step", type: "quantitative", axis: { tickMinStep: 1, format: "d" } },
      y: { field: "value", ...y },
      color: { field: "series", type: "nominal", scale },
    },
    layer: [
      { mark: { type: "line", point: true } },
      { mark: "rule", encoding: { y: { field: "low", ...y }, y2: { field: "high" } } },
    ],
  });
}

/** Writes results.json and report.html into `out`. */
export async function writeTrainingReport(out: string, result: TrainingResult): Promise<void> {
  const { model, steps } = result;
  const body = html`<h1>Training of ${model}</h1>${conclusionsOf(result).map((line) => html`<p>${line}</p>`)}
<p class="quiet">A step's training rollouts come before its update, and its validation after. Bars and ± are one standard error over the tasks.</p>
<section><h2>Reward</h2>${await chart(steps, "reward", "reward")}</section>
<section><h2>Cost</h2>${await chart(steps, "flops", "FLOPs of a rollout")}</section>
<section><h2>Steps</h2>${table(rowsOf(steps))}</section>`;
  writeFile(path.join(out, "results.json"), JSON.stringify(result, null, 2));
  writeFile(path.join(out, PAGE), page(`Training: ${model}`, body));
}
