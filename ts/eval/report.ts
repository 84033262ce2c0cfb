// An evaluation as JSON and as a page, with a page for each run.

import fs from "node:fs";
import path from "node:path";
import { readRecord } from "../agent/index.js";
import { hasRecord, LOG } from "../agent/toolkit.js";
import { type Html, html } from "../report/html.js";
import { renderReport } from "../report/index.js";
import { page } from "../report/page.js";
import { table } from "../report/views.js";
import { costChart, pressureChart } from "./charts.js";
import { writeFile } from "./files.js";
import { overview } from "./overview.js";
import { readResults, type TrialResult } from "./store.js";
import { formatScore, rowsOf, type Summary, summarise, type TaskSummary, titleOf } from "./summary.js";
import { RECORD } from "./trial.js";

const PAGE = "report.html";

function linkTo({ folder, status }: TrialResult, text: string): Html {
  const address = [...folder.split("/"), RECORD, PAGE].map(encodeURIComponent).join("/");
  return status ? html`<a href="${address}">${text}</a>` : html`${text}`;
}

function runRow(run: TrialResult): (string | Html)[] {
  const score = formatScore({ score: run.score, standardError: null });
  const counts = [run.inputs, run.steps, run.edits].map((count) => String(count ?? "-"));
  return [
    run.level,
    run.strategy,
    linkTo(run, `seed ${run.seed}`),
    score,
    ...counts,
    run.reason ?? run.status ?? "",
  ];
}

function taskView(task: TaskSummary, index: number, { runs, costUnit }: Summary): Html {
  const [byPressure, byCost] = [pressureChart(task), costChart(task, costUnit)];
  const own = task.cells.flatMap(({ level, strategy }) =>
    runs.filter(
      (run) =>
        run.source === task.source &&
        run.task === task.task &&
        run.level === level &&
        run.strategy === strategy,
    ),
  );
  const frontier = task.points.filter(({ onFrontier }) => onFrontier).map(({ strategy }) => strategy);
  return html`<section id="task-${index}"><h2>${titleOf(task)}</h2>
${byPressure && html`<h3>Accuracy against pressure</h3>${byPressure}`}
${byCost && html`<h3>Score against ${costUnit}</h3>${byCost}<p class="quiet">Over the ${task.points[0].problems} problems that every strategy has a score for. ${frontier.length > 1 ? "The dashed line is the Pareto frontier" : "Alone on the Pareto frontier"}: ${frontier.join(", ")}. Markers that would hide each other are set a little apart.</p>`}
<h3>Levels</h3>${table(rowsOf(task, costUnit))}
<details><summary>Runs (${own.length})</summary>${table([["level", "strategy", "run", "score", "inputs", "steps", "edits", "ending"], ...own.map(runRow)])}</details></section>`;
}

/** The page for `summary`. Its links are relative to the evaluation's folder. */
export async function renderEvaluation(summary: Summary): Promise<string> {
  const { model, graded, missing, tasks } = summary;
  const sections = tasks.map((task, index) => taskView(task, index, summary));
  return page(
    `Evaluation: ${model}`,
    html`<h1>Evaluation of ${model}</h1>
<p>${graded} runs graded, ${missing} missing. A missing run counts towards no mean. Bars and ± are one standard error over the seeds.</p>
${overview(summary)}${sections}`,
  );
}

async function writeRunPage(folder: string): Promise<void> {
  const changed = (name: string) =>
    fs.statSync(path.join(folder, name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (hasRecord(folder) && changed(PAGE) <= changed(LOG))
    writeFile(path.join(folder, PAGE), await renderReport(readRecord(folder)));
}

/** Writes results.json and report.html for the evaluation in `out`, and each run's own page. */
export async function writeReport(out: string): Promise<Summary> {
  const summary = summarise(readResults(out));
  writeFile(path.join(out, "results.json"), JSON.stringify(summary, null, 2));
  writeFile(path.join(out, PAGE), await renderEvaluation(summary));
  for (const { folder } of summary.runs) await writeRunPage(path.join(out, folder, RECORD));
  return summary;
}
