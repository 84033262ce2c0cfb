// A training run in words, as JSON and as a page.

import path from "node:path";
import { writeFile } from "../../eval/files.js";
import { formatScore } from "../../eval/summary.js";
import { type Html, html } from "../../report/html.js";
import { page } from "../../report/page.js";
import { type Curve, curveChart } from "../../report/plot/curves.js";
import { COLORS } from "../../report/plot/frame.js";
import { table } from "../../report/views.js";
import { type Comparison, missingIn, type Score, type StepResult, type TrainingResult } from "./results.js";

/** The page's name in a training run's folder. */
export const PAGE = "report.html";

/** A reward and its standard error. */
export function formatReward({ reward, standardError }: Pick<Score, "reward" | "standardError">): string {
  return formatScore({ score: reward, standardError });
}

/** What step 0 did. */
export function describeImitation({ graded, reward }: Score): string {
  return `imitated ${graded} demonstrations of mean reward ${reward.toFixed(3)}`;
}

/** A heading, and a row for each step. */
export function rowsOf(steps: StepResult[]): string[][] {
  const rows = steps.map((result) => {
    const { step, train, trainer, validation } = result;
    return [
      step,
      train?.reward.toFixed(3),
      train?.flops.toExponential(2),
      train?.groups,
      trainer?.kl?.toFixed(4),
      trainer?.mismatch.toFixed(4),
      validation && formatReward(validation),
      missingIn(result),
    ].map((cell) => String(cell ?? "-"));
  });
  return [["step", "reward", "FLOPs", "groups", "KL", "mismatch", "validation", "missing"], ...rows];
}

function formatFlops({ flops, flopsError }: Score): string {
  return flops.toExponential(3) + (flopsError ? ` ± ${flopsError.toExponential(1)}` : "");
}

/** `name` is what the earlier of the two models is called. */
function describe(name: string, { base, best, gain, standardError }: Comparison): string[] {
  const missing = base.missing + best.missing;
  return [
    `Test reward: ${name} ${formatReward(base)}, best ${formatReward(best)}, gain ${formatReward({ reward: gain, standardError })}${missing > 0 ? ` (${missing} rollouts missing)` : ""}`,
    `Test FLOPs: ${name} ${formatFlops(base)}, best ${formatFlops(best)}`,
  ];
}

/** Which checkpoint was chosen, and how it did on the test tasks. */
export function conclusionsOf({ steps, best, test, sinceDemonstrations }: TrainingResult): string[] {
  return [
    best.step === 0 && !steps[0].demonstrations
      ? "No step validated better than the base model."
      : `Best: step ${best.step}, in ${best.folder}`,
    ...(test ? describe("base", test) : []),
    ...(sinceDemonstrations ? describe("after demonstrations", sinceDemonstrations) : []),
  ];
}

function chart(steps: StepResult[], field: "reward" | "flops", title: string): Html | null {
  const curves = (["train", "validation"] as const).map(
    (name): Curve => ({
      name,
      ...(name === "train"
        ? { color: COLORS.pale, shape: "circle" }
        : { color: COLORS.blue, shape: "square" }),
      line: "solid",
      dots: steps.flatMap(({ step, [name]: score }) =>
        score ? { x: step, y: score[field], error: field === "reward" ? score.standardError : null } : [],
      ),
    }),
  );
  if (curves.every(({ dots }) => dots.length === 0)) return null;
  return curveChart(
    { description: `${title} by step`, x: { title: "step", whole: true }, y: { title } },
    curves,
  );
}

/** Writes results.json and report.html into `out`. */
export async function writeTrainingReport(out: string, result: TrainingResult): Promise<void> {
  const { model, steps } = result;
  const [{ demonstrations }] = steps;
  const start = demonstrations
    ? [`Step 0 ${describeImitation(demonstrations)}. Its validation is of the result, not of the base model.`]
    : [];
  const body = html`<h1>Training of ${model}</h1>${[...start, ...conclusionsOf(result)].map((line) => html`<p>${line}</p>`)}
<p class="quiet">A step's training rollouts come before its update, and its validation after. Bars and ± are one standard error over the tasks.</p>
<section><h2>Reward</h2>${chart(steps, "reward", "reward")}</section>
<section><h2>Cost</h2>${chart(steps, "flops", "FLOPs of a rollout")}</section>
<section><h2>Steps</h2>${table(rowsOf(steps))}</section>`;
  writeFile(path.join(out, "results.json"), JSON.stringify(result, null, 2));
  writeFile(path.join(out, PAGE), page(`Training: ${model}`, body));
}
