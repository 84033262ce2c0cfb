// `npm run bench:gpu`: kernels, models, reuse and serving on a GPU, with peers on the same card.
import { readdirSync } from "node:fs";
import { basename, resolve } from "node:path";
import type { Section as Table } from "../../ts/bench/tables.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { parseCount } from "../../ts/support/arguments.js";
import { formatTable } from "../../ts/support/format.js";
import { collect, type Figures, noFigures } from "./figures.js";
import { type Goal, goalsOf, quantizedGoalsOf } from "./goals.js";
import { launch, tail } from "./process.js";
import {
  type CommonFlags,
  commandOf,
  heading,
  isChosen,
  originOf,
  resultsPath,
  resumed,
  writeResults,
} from "./results.js";
import { type Section, type Settings, sectionsOf } from "./sections.js";
import { TOKENIZER } from "./sizes.js";
import { figureTables, goalTables } from "./tables.js";

interface Ran {
  name: string;
  seconds: number;
  completed: boolean;
  /** Whether its engines were tuned to the card, as they are unless CLM_CUDA_TUNE is 0. */
  tuned: boolean;
}

/** The processes among which each peer's compilation is shared. */
const COMPILERS = 3;

const flags = commandOf("bench:gpu", "sections")
  .option("--trajectories <folder>", "real transcripts to add to the workloads of reuse", (path) =>
    resolve(path),
  )
  .option("--tokenizer <model>", "the tokenizer and template of reuse and serving", TOKENIZER)
  .option("--concurrency <list>", "of serving", (text) => text.split(",").map(parseCount), [8, 16, 32])
  .parse()
  .opts<CommonFlags & Settings>();
const { rehearse = false, trajectories, concurrency } = flags;
const settings: Settings = { rehearse, trajectories, concurrency, tokenizer: flags.tokenizer };
const chosen = sectionsOf(settings).filter(({ name }) => isChosen(name, flags));
if (chosen.length === 0) throw new Error("No section has such a name. See --list.");
if (flags.list) {
  console.log(chosen.map(({ name }) => name).join("\n"));
  process.exit();
}

// Missing inputs are refused now, not minutes into the run.
if (trajectories) readdirSync(trajectories);
if (!rehearse && chosen.some(({ name }) => ["reuse", "serving"].includes(name)))
  settings.tokenizer = (await openCheckpoint(flags.tokenizer, { weights: false })).folder ?? flags.tokenizer;

const [origin, path] = [originOf(flags), resultsPath("gpu.json", flags)];
process.env.CLM_PEER_DEVICE = rehearse ? "cpu" : "cuda";
const earlier = resumed<Figures & { sections: Ran[] }>(path, origin, flags);
const [figures, ran] = [noFigures(), earlier.sections ?? []];
for (const table of Object.keys(figures) as (keyof Figures)[]) Object.assign(figures[table], earlier[table]);
const sections = chosen.filter(({ name }) => !ran.some((section) => section.name === name));

const allGoals = (): Goal[] => [...goalsOf(figures, origin.card), ...quantizedGoalsOf(figures)];

function save(): void {
  const goals = allGoals();
  const inputs = { weights: "random", tokenizer: basename(flags.tokenizer) };
  writeResults(path, {
    ...origin,
    [rehearse ? "rehearsedGoals" : "goals"]: goals,
    ...inputs,
    sections: ran,
    ...figures,
  });
}

function print(tables: Table[]): void {
  for (const { title, rows, textColumns } of tables)
    console.log(`${rehearse ? "REHEARSAL: " : ""}${title}\n${formatTable(rows, textColumns)}`);
}

/** Fills Triton's cache. Whatever this leaves undone, the section itself compiles. */
async function compile({ command, timeoutSeconds }: Section): Promise<void> {
  const base = await command();
  const share = (_: unknown, index: number) =>
    launch({
      command: [...base, "--compile", `${index}`, `${COMPILERS}`],
      timeoutSeconds,
      env: { OMP_NUM_THREADS: "1" },
    });
  const failed = (await Promise.all(Array.from({ length: COMPILERS }, share))).find(({ ok }) => !ok);
  if (failed) console.log(`Compiling ahead failed:\n${tail(failed.output, 4)}`);
}

console.log(heading(origin));
save();
let compiling: Promise<unknown> | undefined;
for (const section of sections) {
  const start = performance.now();
  if (section.besideCompiler || section.needsCompiler)
    compiling ??= Promise.all(sections.filter(({ needsCompiler }) => needsCompiler).map(compile));
  if (!section.besideCompiler) await compiling;

  const own = noFigures();
  const { ok, output } = await launch({
    command: await section.command(),
    timeoutSeconds: flags.timeout ?? section.timeoutSeconds,
    takeLine(line) {
      const taken = collect(line, own, figures);
      if (taken) save();
      return taken;
    },
  });
  const seconds = Math.round(performance.now() - start) / 1000;
  const tuned = process.env.CLM_CUDA_TUNE !== "0";
  ran.push({ name: section.name, seconds, completed: ok && own.omitted.length === 0, tuned });
  save();
  console.log(`\n== ${section.name}: ${seconds.toFixed(1)} s${ok ? "" : `, FAILED\n${tail(output, 14)}`}`);
  print(figureTables(own, figures));
}

console.log();
print(
  goalTables(
    allGoals().filter(({ measured }) => measured !== null),
    true,
  ),
);
const incomplete = ran.filter(({ completed }) => !completed).map(({ name }) => name);
console.log(`${heading(origin)}. Wrote ${path} in ${process.uptime().toFixed(0)} s.`);
if (incomplete.length > 0) console.log(`Incomplete: ${incomplete.join(", ")}.`);
process.exitCode = incomplete.length > 0 ? 1 : 0;
