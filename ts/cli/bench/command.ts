import { type Command, InvalidArgumentError, Option } from "commander";
import { list, listOf } from "../../bench/lists.js";
import { parseCount } from "../../support/arguments.js";
import { withEngineOptions } from "../options/engine.js";

const actions = (): Promise<typeof import("./action.js")> => import("./action.js");

function parseFraction(text: string): number {
  if (!/^(0?\.\d+|0|1(\.0+)?)$/.test(text)) throw new InvalidArgumentError("Expected a number from 0 to 1.");
  return Number(text);
}

const parseWhole = (text: string): number => (text === "0" ? 0 : parseCount(text));

function parsePage(text: string): string {
  // A slip must not overwrite a file of another kind.
  if (!/\.html$/i.test(text)) throw new InvalidArgumentError("Expected a name that ends in .html.");
  return text;
}

function subcommand(parent: Command, name: string, description: string): Command {
  return withEngineOptions(parent.command(name))
    .description(description)
    .option("--json", "print the results as JSON")
    .option("--html <file>", "also write them as a page with charts", parsePage);
}

export function register(program: Command): void {
  const bench = program.command("bench").description("measure reuse, fidelity, kernels and whole models");
  const POLICIES = "presets or paper-prefix, each with any changes, as in suffix:headTokens=0";

  subcommand(bench, "reuse", "replay workloads under several policies; lists of sizes are swept")
    .argument(
      "[workloads...]",
      "middle-edit, scoreboard, compaction, reasoning, reorder, serving, or a log, a folder of logs or a run's folder",
      ["middle-edit"],
    )
    .addOption(list("--policies <list>", POLICIES, String, "suffix,exact,paper,paper-prefix"))
    .addOption(list("--context <list>", "tokens before the edits begin", parseCount, "4096"))
    .addOption(list("--edit-at <list>", "where the edit lies, from 0 to 1", parseFraction, "0.25"))
    .addOption(list("--edit-size <list>", "tokens of each tool output", parseCount, "256"))
    .addOption(list("--spans <list>", "places edited at once", parseCount, "1"))
    .addOption(list("--concurrency <list>", "contexts that run at once", parseCount, "1"))
    .option("--turns <count>", "edited turns", parseCount, 6)
    .option("--keep <count>", "replay a log with all long outputs but the latest as notes", parseWhole)
    .option("--session-field <path>", "where a log's requests name their session, as in metadata.run")
    .option(
      "--reply <tokens>",
      "draw replies of this length instead of the recorded ones (serving: 64)",
      parseCount,
    )
    .option("--runs <count>", "timed runs, after one warm-up", parseCount, 3)
    .option("--seed <number>", "of the made-up text", parseWhole, 1)
    .option("--details", "also print the tables of tokens, times and FLOPs for each workload")
    .option("--tokenizer <model>", "another model's tokenizer and template, for a random shape")
    .option("--template <file>", "a Jinja file that replaces the chat template")
    .addOption(
      new Option(
        "--dry-run",
        "count in one run without the model: needs only its config and tokenizer",
      ).implies({ runs: 1 }),
    )
    .action(async (workloads: string[], flags) => (await actions()).reuse({ ...flags, workloads }));

  subcommand(bench, "fidelity", "check that answers survive reuse, on a trained model")
    .addOption(list("--policies <list>", `${POLICIES}; exact always runs`, String, "suffix,paper"))
    .addOption(
      new Option("--gate", "run only what decides the agent's default").implies({
        policies: ["suffix"],
        presentations: ["agent"],
      }),
    )
    .option("--kinds <list>", "kinds of probe (default: all)", listOf(String))
    .option("--presentations <list>", "agent, silent or both (default)", listOf(String))
    .option("--cases <count>", "of each kind", parseCount, 100)
    .option("--long-every <count>", "one case in so many has a long context; 0 for none", parseWhole, 10)
    .option("--long-tokens <count>", "of a long context", parseCount, 4096)
    .option("--seed <number>", "of the probes", parseWhole, 1)
    .option("--fresh", "run the cases again that an earlier run finished")
    .action(async (flags) => (await actions()).fidelity(flags));

  subcommand(bench, "kernels", "time each kernel at the model's shape against the device's ceilings")
    .option("--length <tokens>", "of each context (default: 2048, or 8192 on a GPU)", parseCount)
    .option("--batch <count>", "sequences that decode together (default: 8, or 32 on a GPU)", parseCount)
    .action(async (flags) => (await actions()).kernels(flags));

  subcommand(bench, "model", "time prefill and decode")
    .addOption(list("--lengths <list>", "prompt tokens", parseCount, "128,1000,4096"))
    .addOption(list("--batches <list>", "requests at once", parseCount, "1,4"))
    .option("--reply <tokens>", "decoding steps to time", parseCount, 32)
    .option("--runs <count>", "timed runs, after one warm-up", parseCount, 3)
    .action(async (flags) => (await actions()).model(flags));
}
