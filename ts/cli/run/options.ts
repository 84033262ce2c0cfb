// The flags of `clm run`, and the settings that they spell.

import { type Command, InvalidArgumentError, Option } from "commander";
import type { BubblewrapOptions } from "../../agent/index.js";
import type { SettingsInput } from "../../agent/toolkit.js";
import { parseCount } from "../../support/arguments.js";
import { type CapFlags, withCapOptions } from "../options/cap.js";
import { type EngineFlags, withEngineOptions } from "../options/engine.js";

/** The flags that are settings under their own names. */
type SettingFlags = Omit<SettingsInput, "steps" | "shape">;

/** The flags that say what a run connects to. They are kept in its record, to resume it with. */
export interface Connection extends CapFlags, Pick<EngineFlags, "model" | "revision" | "weights"> {
  endpoint?: string;
  apiKeyEnv?: string;
  extraBody?: Record<string, unknown>;
  sandbox: "bubblewrap" | "none";
  network?: boolean;
  readOnly?: string[];
  expose?: string[];
  limits?: BubblewrapOptions["limits"];
  tools?: string;
}

/** Everything that commander parses. */
export interface RunFlags extends Connection, SettingFlags {
  taskFile?: string;
  workspace?: string;
  out?: string;
  resume?: string;
  interactive?: boolean;
  swarm?: number;
  snapshot?: boolean;
  skill?: string | false;
  steps?: number | "unlimited";
  shape?: string;
  json?: boolean;
  quiet?: boolean;
}

/** The keys of `Connection`. */
export const CONNECTION_FLAGS = [
  "model",
  "revision",
  "weights",
  "endpoint",
  "apiKeyEnv",
  "extraBody",
  "sandbox",
  "network",
  "readOnly",
  "expose",
  "limits",
  "tools",
  "maxDollars",
  "maxTokens",
] as const;

/** Parses a flag that is any number. */
export function number(text: string): number {
  if (text.trim() === "" || !Number.isFinite(Number(text)))
    throw new InvalidArgumentError("Expected a number.");
  return Number(text);
}

function prices(text: string): SettingsInput["prices"] {
  const parts = text.split(",").map(number);
  if (parts.length < 2 || parts.length > 3) throw new InvalidArgumentError("Expected INPUT,OUTPUT[,CACHED].");
  return { input: parts[0], output: parts[1], cachedInput: parts[2] };
}

function json(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new InvalidArgumentError("Expected a JSON object.");
  }
}

function repeated(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** Names the model whose shape an endpoint has. */
export const SHAPE_OPTION = new Option(
  "--shape <model>",
  "a model folder or id whose config gives an endpoint's FLOPs",
);

/** The flags that are settings. */
export const SETTING_OPTIONS = [
  new Option("--strategy <name>", "clm (default), base, summary, mem1, self-compact, acm, folding or rlm"),
  new Option("--preset <name>", "terminal-bench, browsecomp-plus, edge-bench or context-bench"),
  new Option(
    "--budget <tokens>",
    "context and reply together (default: 32768, or the model's length)",
  ).argParser(number),
  new Option("--reserve <tokens>", "kept for the reply, and its longest length (default: 2048)").argParser(
    number,
  ),
  new Option("--steps <count>", 'replies that do more than edit, or "unlimited" (default: 64)').argParser(
    (text) => (text === "unlimited" ? text : number(text)),
  ),
  new Option("--gate <gate>", "which edits are accepted (default: fit)").choices(["fit", "shrink"]),
  new Option(
    "--reuse <policy>",
    "the embedded engine's cache policy (default: suffix where clm bench fidelity has passed, else exact)",
  )
    .choices(["none", "exact", "suffix", "paper"])
    .conflicts("endpoint"),
  new Option("--ctx", "give commands ctx, which edits the context file (default: unless there is a preset)"),
  new Option("--no-ctx", "edit the context file with plain bash alone"),
  new Option("--agents-file", "follow the workspace's AGENTS.md (default: unless there is a preset)"),
  new Option("--no-agents-file", "ignore it"),
  new Option("--strict-calls", "have the engine draw only tool calls that fit their schemas (default)"),
  new Option("--no-strict-calls", "leave tool calls to the model"),
  new Option("--command-seconds <seconds>", "time for one command (default: 120)").argParser(number),
  new Option("--run-seconds <seconds>", "time for the whole run").argParser(number),
  new Option("--open-ended", "work until --run-seconds have passed"),
  new Option("--output-characters <count>", "shown of one command's output (default: 10000)").argParser(
    number,
  ),
  new Option("--subagents <count>", "subagents in the whole run; 0 for none (default: 24)").argParser(number),
  new Option("--temperature <value>", "(default: 0.7)").argParser(number),
  new Option("--top-p <value>", "(default: 0.95)").argParser(number),
  new Option("--seed <number>", "make sampling repeatable").argParser(number),
  new Option("--thinking", "let the model reason first (default: as its template says)"),
  new Option("--no-thinking", "answer without reasoning"),
  new Option("--prices <dollars>", "INPUT,OUTPUT[,CACHED] per million tokens").argParser(prices),
];

/** Adds the flags that make a `Connection`, and the engine's. */
export function withConnectionOptions(command: Command): Command {
  return withEngineOptions(command)
    .option(
      "--endpoint <url>",
      "a Chat Completions server, or a URL that ends in /responses or /messages; --model is its name for the model",
    )
    .option("--api-key-env <name>", "the variable with the endpoint's key (OpenAI itself: OPENAI_API_KEY)")
    .option("--extra-body <json>", "more fields for every request to the endpoint", json)
    .addOption(
      new Option("--sandbox <kind>", "where commands run")
        .choices(["bubblewrap", "none"])
        .default("bubblewrap"),
    )
    .option("--network", "let commands use the network")
    .option("--read-only <folder>", "let commands read this folder too (repeatable)", repeated)
    .option(
      "--expose <path>",
      "let commands read this secret, or folder of them, in the workspace (repeatable)",
      repeated,
    )
    .option(
      "--limits <json>",
      "for one command: memoryBytes, processes, diskBytes (default: 8 GiB, 1024, 8 GiB)",
      json,
    )
    .option(
      "--tools <module>",
      "a JavaScript module whose default export is a list of tools or an AI SDK tool set",
    );
}

/** Adds every flag of `clm run`. */
export function withRunOptions(command: Command): Command {
  const fixedAtStart = [
    new Option("--task-file <file>", "read the task from a file"),
    new Option("--workspace <folder>", "where commands work (default: the current folder)"),
    new Option("--out <folder>", "for the record (default: a new one in ~/.local/state/clm-engine/runs)"),
    new Option("--no-snapshot", "do not save the workspace's files for clm restore"),
    new Option("--swarm <agents>", "give the task to this many peers").argParser(parseCount),
    new Option("--skill <skill>", "a SKILL.md, its folder or a sentence, in place of the default skill"),
    new Option("--no-skill", "no advice on managing the context"),
    SHAPE_OPTION,
    ...SETTING_OPTIONS,
  ];
  withCapOptions(withConnectionOptions(command));
  for (const option of fixedAtStart) command.addOption(option);
  const resume = new Option(
    "--resume <run>",
    "go on with the run in this folder; a message and --steps may be added",
  );
  const fixed = fixedAtStart.map((option) => option.attributeName()).filter((name) => name !== "steps");
  return command
    .addOption(resume.conflicts(fixed))
    .addOption(
      new Option("-i, --interactive", "ask for a message each time the agent stops").conflicts("json"),
    )
    .option("--json", "print the result as JSON")
    .option("--quiet", "print no progress");
}

/** The entries of `flags` under `names`, without the unset ones. */
export function pick(flags: object, names: readonly string[]): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(flags).filter(([name, value]) => names.includes(name) && value !== undefined),
  );
}

/** The words of a command line that give `flags`. */
export function wordsFor(flags: Record<string, unknown>): string[] {
  return Object.entries(flags).flatMap(([name, given]) => {
    const flag = `--${name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}`;
    if (given === true) return [flag];
    return [given]
      .flat()
      .flatMap((value) => [flag, typeof value === "string" ? value : JSON.stringify(value)]);
  });
}

/** The settings among `flags`. */
export function settingsOf(flags: RunFlags): SettingsInput {
  const names = SETTING_OPTIONS.map((option) => option.attributeName());
  return { ...pick(flags, names), steps: flags.steps === "unlimited" ? null : flags.steps };
}
