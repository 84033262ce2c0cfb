// What both commands share: their flags, and a results file that says where it was made.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { Command } from "commander";
import { parseCount } from "../../ts/support/arguments.js";
import { packagePath } from "../../ts/support/package-root.js";

export interface Origin {
  card: string;
  driver: string;
  commit: string;
}

export interface CommonFlags {
  only?: RegExp;
  skip?: RegExp;
  list?: boolean;
  out?: string;
  timeout?: number;
  resume?: boolean;
  rehearse?: boolean;
}

const RESULTS = packagePath("bench/results");
const REHEARSAL = "REHEARSAL on a CPU with tiny shapes, not a GPU result";

export function commandOf(name: string, parts: string): Command {
  const pattern = (text: string): RegExp => new RegExp(text, "i");
  return new Command(name)
    .option("--only <pattern>", `run the ${parts} whose names match this regular expression`, pattern)
    .option("--skip <pattern>", "leave out those that match", pattern)
    .option("--list", "print their names and stop")
    .option("--out <file>", "where the results go, in place of bench/results")
    .option("--resume", `keep the results in that file, and leave out the ${parts} that it has`)
    .option("--timeout <seconds>", "the limit of each process, in place of its own", parseCount)
    .option("--rehearse", "try the command itself, on the CPU with tiny shapes");
}

export const isChosen = (name: string, { only, skip }: CommonFlags): boolean =>
  (only?.test(name) ?? true) && !skip?.test(name);

const outputOf = (program: string, ...args: string[]): string =>
  execFileSync(program, args, { cwd: packagePath(""), encoding: "utf8" }).trim();

export function originOf({ rehearse }: CommonFlags): Origin {
  const stamp = packagePath("COMMIT");
  const commit = existsSync(stamp)
    ? readFileSync(stamp, "utf8").trim()
    : outputOf("git", "describe", "--always", "--dirty");
  if (rehearse) return { card: REHEARSAL, driver: "none", commit };
  const id = process.env.CUDA_VISIBLE_DEVICES?.split(",")[0];
  const query = ["--query-gpu=name,driver_version", "--format=csv,noheader"];
  try {
    const listed = outputOf("nvidia-smi", ...query, ...(id && id !== "all" ? [`--id=${id}`] : []));
    const [card, driver] = listed.split("\n")[0].split(", ");
    return { card, driver, commit };
  } catch (cause) {
    throw new Error("nvidia-smi finds no GPU. Use --rehearse to try the command without one.", { cause });
  }
}

export const heading = ({ card, driver, commit }: Origin): string =>
  `${card}; driver ${driver}; commit ${commit}`;

/** A rehearsal never writes among the real results. */
export function resultsPath(file: string, { out, rehearse }: CommonFlags): string {
  const path = resolve(out ?? `${rehearse ? packagePath(".cache/rehearsal") : RESULTS}/${file}`);
  if (rehearse && path.startsWith(RESULTS)) throw new Error("A rehearsal cannot write to bench/results.");
  return path;
}

/** What the file holds, if this run is to add to it. */
export function resumed<Results>(path: string, origin: Origin, { resume }: CommonFlags): Partial<Results> {
  if (!resume || !existsSync(path)) return {};
  const results = JSON.parse(readFileSync(path, "utf8"));
  if (heading(results) !== heading(origin))
    throw new Error(`${path} is from ${heading(results)}, and this run from ${heading(origin)}.`);
  return results;
}

/** Replaces the file in one step, so that a run that is cut off leaves a whole one. */
export function writeResults(path: string, results: object): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.part`, `${JSON.stringify(results, null, 1)}\n`);
  renameSync(`${path}.part`, path);
}
