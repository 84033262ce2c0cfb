// `npm run check:gpu`: every check of the CUDA back end that needs a GPU.
import { appendFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { usableCores } from "../../ts/support/cores.js";
import { formatTable } from "../../ts/support/format.js";
import { caseTasks, listCases, type Outcome, type Task, TOOLS, type Tool } from "./check-cases.js";
import { LARGEST, runSuite, type Suite, selfCheckSuites, sharedSuites } from "./check-suites.js";
import { tail } from "./process.js";
import { GPU_PROGRAM, SHIM_PROGRAM } from "./programs.js";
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

/** More processes than this could run a card out of memory. */
const WIDTH = Math.min(16, usableCores());
const TIMEOUT_SECONDS = 120;
/** The lines that all failures together may print. The log has the rest. */
const TAIL_LINES = 70;

const flags = commandOf("check:gpu", "checks")
  .option("--program <file>", "another build of clm_compare", (path) => resolve(path))
  .parse()
  .opts<CommonFlags & { program?: string }>();
const {
  rehearse = false,
  timeout = TIMEOUT_SECONDS,
  program = rehearse ? SHIM_PROGRAM : GPU_PROGRAM,
} = flags;

const cases = await listCases(program);
const [selfChecks, suites] = [selfCheckSuites(rehearse), sharedSuites(rehearse)];
const everyName = [
  ...[...suites, LARGEST, ...selfChecks].map(({ name }) => name),
  ...Object.keys(TOOLS).flatMap((tool) => cases.map((name) => `${tool}: ${name}`)),
];
const chosen = everyName.filter((name) => isChosen(name, flags));
if (chosen.length === 0) throw new Error("No check has such a name. See --list.");
if (flags.list) {
  console.log(chosen.join("\n"));
  process.exit();
}

const [origin, path] = [originOf(flags), resultsPath("gpu-check.json", flags)];
const log = path.replace(/(\.json)?$/, ".log");
const key = rehearse ? "rehearsedChecks" : "checks";
const earlier = resumed<Record<string, (Outcome & { ran?: false })[]>>(path, origin, flags)[key] ?? [];
const outcomes = new Map<string, Outcome>(
  earlier
    .filter(({ ran }) => ran !== false)
    .map((check) => [check.name, { ...check, seconds: 0, output: "It failed in an earlier run." }]),
);
const due = chosen.filter((name) => !outcomes.has(name));

/** A check that has not run, or was not chosen, has not passed. */
function save(): void {
  const checks = everyName.map((name) => {
    const outcome = outcomes.get(name);
    return outcome ? { name, passed: outcome.passed } : { name, passed: false, ran: false };
  });
  writeResults(path, { ...origin, [key]: checks });
}

const queue: Task[] = [];

/** Runs tasks, and those that they add, `WIDTH` at a time. */
async function runStage(title: string, tasks: Task[]): Promise<void> {
  if (tasks.length === 0) return;
  const start = performance.now();
  const running = new Set<Promise<void>>();
  queue.push(...tasks);
  while (queue.length + running.size > 0) {
    for (const task of queue.splice(0, WIDTH - running.size)) {
      const done: Promise<void> = task().then((results) => {
        for (const outcome of results) {
          outcomes.set(outcome.name, outcome);
          if (outcome.passed) continue;
          console.log(`FAILED  ${outcome.name}`);
          appendFileSync(log, `==== ${outcome.name}\n${outcome.output}\n`);
        }
        save();
        running.delete(done);
      });
      running.add(done);
    }
    await Promise.race(running);
  }
  console.log(`${title}: ${((performance.now() - start) / 1000).toFixed(1)} s`);
}

const ofSuites = (all: Suite[]): Task[] =>
  all
    .filter(({ name }) => due.includes(name))
    .map((suite) => async () => [await runSuite(suite, rehearse ? "cpu" : "cuda", timeout)]);

function ofCases(tool: Tool, shards: number): Task[] {
  const own = cases.filter((name) => due.includes(`${tool}: ${name}`));
  return caseTasks(program, tool, own, Math.ceil(shards), timeout, (task) => queue.push(task));
}

console.log(heading(origin));
save();
if (!flags.resume) writeFileSync(log, "");
// Processes take turns on a card, so the sanitizers' long kernels are kept apart from tests of many short steps.
await runStage("suites and cases", [...ofSuites(suites), ...ofCases("case", WIDTH / 2)]);
await runStage("the card to itself", ofSuites([LARGEST]));
await runStage("the self-check", ofSuites(selfChecks));
await runStage("memcheck", ofCases("memcheck", WIDTH));
await runStage("racecheck", ofCases("racecheck", WIDTH));
save();

const results = chosen.map((name) => outcomes.get(name) as Outcome);
const failures = results.filter(({ passed }) => !passed);
const distinct = failures.filter(
  ({ output }, i) => failures.findIndex((other) => other.output === output) === i,
);
const linesEach = Math.max(4, Math.floor(TAIL_LINES / distinct.length));
for (const { name, output } of distinct.slice(0, TAIL_LINES / linesEach))
  console.log(`\n${name}\n${tail(output, Math.min(20, linesEach))}`);

const rowOf = (name: string): string =>
  Object.keys(TOOLS).find((tool) => name.startsWith(`${tool}:`)) ?? name;
const rows = [...new Set(chosen.map(rowOf))].map((row) => {
  const own = results.filter(({ name }) => rowOf(name) === row);
  const passed = own.filter((outcome) => outcome.passed).length;
  const seconds = Math.max(...own.map((outcome) => outcome.seconds));
  return [row, passed === own.length ? "ok" : "FAILED", `${passed}/${own.length}`, seconds.toFixed(1)];
});
console.log(`\n${formatTable([[rehearse ? "REHEARSAL" : "check", "", "passed", "seconds"], ...rows], 2)}`);
console.log(
  `${results.length - failures.length} of ${everyName.length} checks passed and ${failures.length} failed, ` +
    `in ${process.uptime().toFixed(0)} s. ${heading(origin)}. Wrote ${path}, and the failures to ${log}.`,
);
process.exitCode = failures.length > 0 ? 1 : 0;
