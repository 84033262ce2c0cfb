// Runs a model on small tasks that outgrow a budget of 4,096 tokens. docs/agent.md has the method.
//   npx tsx bench/agent-tasks/run.ts --model M --out FOLDER
// The same command resumes, and then prints the table again.

import { createEngine, openAICompatible, STRATEGY_NAMES } from "clm-engine";
import { runEvaluation } from "clm-engine/eval";
import { Command, Option } from "commander";
import { parseCount } from "../../ts/support/arguments.js";
import { KINDS, type KindName } from "./kinds.js";
import { problemOf, SEEDS } from "./problems.js";
import { tableOf } from "./table.js";

const flags = new Command("agent-tasks")
  .requiredOption("--model <model>", "as for createEngine, or the endpoint's name for it")
  .requiredOption("--out <folder>", "for the runs; give it again to resume")
  .option("--endpoint <url>", "an OpenAI-compatible server that needs no key")
  .addOption(new Option("--set <set>", "which seeds").choices(Object.keys(SEEDS)).default("held-out"))
  .addOption(new Option("--seeds <count>", "how many of the set's").choices(["1", "2", "3"]).default("1"))
  .addOption(new Option("--tasks <names...>").choices(Object.keys(KINDS)).default(Object.keys(KINDS), "all"))
  .addOption(
    new Option("--strategies <names...>").choices(STRATEGY_NAMES).default(["clm", "summary", "base"]),
  )
  .option("--skill <file>", "a SKILL.md in place of each strategy's default, to tune one")
  .addOption(new Option("--reuse <policy>", "as for clm run").choices(["none", "exact", "suffix", "paper"]))
  .addOption(new Option("--weights <format>", "as for clm run").choices(["int8", "int4"]))
  .option("--threads <count>", "of the CPU back end", parseCount)
  .option("--concurrency <count>", "runs at once", parseCount, 1)
  .option("--temperature <number>", "0 takes the likeliest token", Number.parseFloat, 0)
  .option("--thinking", "let the model reason, within the 512 tokens of a reply", false)
  .parse()
  .opts();

const seeds = SEEDS[flags.set as keyof typeof SEEDS].slice(0, Number(flags.seeds));
const problems = seeds.flatMap((seed) => flags.tasks.map((kind: KindName) => problemOf(kind, seed)));
const { model, weights, threads } = flags;
const engine = flags.endpoint ? null : await createEngine({ model, weights, threads });
const stopper = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => stopper.abort());

const results = await runEvaluation({
  model: engine ?? openAICompatible({ baseURL: flags.endpoint, model }),
  problems,
  strategies: flags.strategies,
  out: flags.out,
  concurrency: flags.concurrency,
  settings: { guided: true, temperature: flags.temperature, thinking: flags.thinking, reuse: flags.reuse },
  skill: flags.skill,
  signal: stopper.signal,
  onResult: ({ task, seed, strategy, score, status, reason }, done, total) =>
    console.error(`[${done}/${total}] ${task} seed ${seed} ${strategy}: ${score ?? reason} (${status})`),
}).finally(() => engine?.close());
console.log(tableOf(flags.out, results));
process.exitCode = results.some(({ score }) => score === null) ? 2 : 0;
