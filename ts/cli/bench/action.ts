import { writeFileSync } from "node:fs";
import { z } from "zod";
import { DryEngine } from "../../bench/dry-engine.js";
import { applyGate, measureFidelity } from "../../bench/fidelity.js";
import { CaseJournal, conclude } from "../../bench/fidelity-record.js";
import { measureGate } from "../../bench/gate.js";
import { measureKernels } from "../../bench/kernels.js";
import { describeFindings } from "../../bench/logs/findings.js";
import { type ModelSettings, measureModel } from "../../bench/model.js";
import { benchPage } from "../../bench/page.js";
import { parsePolicies } from "../../bench/policies.js";
import { GATED_KINDS, PRESENTATIONS, PROBE_KINDS } from "../../bench/probes.js";
import { reuseCharts } from "../../bench/reuse-charts.js";
import { savingByTrial, savingSection, savingsOf } from "../../bench/savings.js";
import { planTrials, runTrials, type SweepSettings } from "../../bench/sweep.js";
import {
  fidelitySections,
  formatSection,
  gateSection,
  kernelSections,
  modelSections,
  reuseSections,
  reuseSummary,
  type Section,
  verdictSection,
} from "../../bench/tables.js";
import { DeviceProbe } from "../../device/probe.js";
import type { Engine } from "../../engine/client/engine.js";
import { engineOptions } from "../../engine/client/requests.js";
import { openCheckpoint } from "../../model/index.js";
import { Html } from "../../report/html.js";
import { count } from "../../report/words.js";
import { usableCores } from "../../support/cores.js";
import { ClmError } from "../../support/errors.js";
import { validate } from "../../support/validate.js";
import { loadCodec } from "../../text/index.js";
import { type EngineFlags, openEngine, withoutWeights } from "../options/engine.js";

interface Flags extends EngineFlags {
  json?: boolean;
  html?: string;
  details?: boolean;
}

const MORE = "For more, add --details (tables), --html FILE (charts) or --json.";

const say = (progress: string): void => console.error(progress);

/** In a terminal each line replaces the last, so that the results stand alone. An empty one clears it. */
function status(line: string): void {
  const { stderr } = process;
  if (stderr.isTTY) stderr.write(`\r${line.replace(/\p{Cc}/gu, " ").slice(0, stderr.columns - 1)}\x1b[K`);
  else if (line) say(line);
}

const withThreads = (name: string, threads: number): string =>
  `${name}, ${threads} thread${threads === 1 ? "" : "s"}`;

function deviceOf({ info }: Engine): string {
  return info.device === "cpu" ? withThreads(info.deviceName, info.threads) : info.deviceName;
}

/** Prints the results before it writes the page, so that a bad path loses nothing. */
function present(name: string, flags: Flags, device: string, data: object, parts: (Section | Html)[]): void {
  const { json, html, details, ...settings } = flags;
  const setting = `${flags.model}${flags.weights ? ` in ${flags.weights}` : ""} on ${device}`;
  const sections = parts.filter((part): part is Section => !(part instanceof Html));
  const shown = sections.filter(({ isDetail }) => details || !isDetail);
  const more = shown.length < sections.length ? [MORE] : [];
  console.log(
    json
      ? JSON.stringify({ benchmark: name, device, settings, ...data }, null, 2)
      : [setting, ...shown.map(formatSection), ...more].join("\n\n"),
  );
  if (!html) return;
  const page = benchPage(`clm bench ${name}`, setting, parts);
  try {
    writeFileSync(html, page);
  } catch (cause) {
    throw new ClmError("INVALID_ARGUMENT", `Cannot write ${html}: ${(cause as Error).message}`, { cause });
  }
}

export async function reuse(
  flags: Flags & SweepSettings & { policies: string[]; runs: number; dryRun?: boolean },
): Promise<void> {
  const [policies, trials] = [parsePolicies(flags.policies), planTrials(flags)];
  const logs = new Map(trials.map(({ workload, found }) => [workload, found]));
  for (const [path, found] of logs) if (found) say(describeFindings(path, found));
  const checkpoint = await openCheckpoint(flags.model, withoutWeights(flags));
  const codec = await loadCodec(checkpoint);
  await using engine = flags.dryRun ? null : await openEngine(flags);
  const rows = await runTrials(
    engine ?? new DryEngine(checkpoint.config, codec, flags.speculate),
    codec,
    trials,
    policies,
    flags.runs,
    status,
  ).finally(() => status(""));
  const device = engine ? deviceOf(engine) : "no device (a dry run with ample memory)";
  const dry = !engine;
  const savings = savingsOf(rows, dry);
  present("reuse", flags, device, { savings, rows, summary: reuseSummary(rows) }, [
    savingSection(rows, dry),
    ...savingByTrial(rows, dry),
    ...(flags.html ? [reuseCharts(rows, dry)] : []),
    // With no saving to show, the tables are the answer.
    ...reuseSections(rows, dry).map((section) => ({ ...section, isDetail: savings.length > 0 })),
  ]);
}

export async function fidelity(
  flags: Flags & {
    policies: string[];
    kinds?: string[];
    presentations?: string[];
    cases: number;
    seed: number;
    longEvery: number;
    longTokens: number;
    fresh?: boolean;
    gate?: boolean;
  },
): Promise<void> {
  const policies = parsePolicies(flags.policies);
  const kinds = validate(
    z.array(z.enum(PROBE_KINDS)),
    flags.kinds ?? (flags.gate ? GATED_KINDS : PROBE_KINDS),
    "--kinds",
  );
  const presentations = validate(
    z.array(z.enum(PRESENTATIONS)),
    flags.presentations ?? PRESENTATIONS,
    "--presentations",
  );
  await using engine = await openEngine(flags);
  const identity = engine.identity as string;
  const long = { every: flags.longEvery, tokens: flags.longTokens };
  const settings = { policies, kinds, presentations, cases: flags.cases, seed: flags.seed, long };
  const isGate = flags.gate && presentations.every((presentation) => presentation === "agent");
  const total = kinds.length * flags.cases * (isGate ? Object.keys(policies).length : 1);
  let done = 0;
  const onCase = (): void => {
    if (++done % 10 === 0) say(`${done} of ${total} cases`);
  };
  const journal = new CaseJournal(identity, flags.fresh);
  say("Finished cases are kept: if this stops, the same command goes on from there.");
  const result = isGate
    ? { rows: await measureGate(engine, settings, onCase, journal) }
    : await measureFidelity(engine, settings, onCase, journal);
  const { computedTokens } = engine.stats().totals;
  say(`This run computed ${count(computedTokens)} tokens of prompts.`);
  const verdicts = Object.keys(policies).map((policy) => applyGate(result.rows, policy));
  const { remembered, words } = await conclude(identity, result.rows);
  present("fidelity", flags, deviceOf(engine), { ...result, verdicts, remembered, computedTokens }, [
    verdictSection(verdicts, words),
    ...("longRows" in result ? fidelitySections(result) : [gateSection(result.rows)]),
  ]);
}

export async function kernels(flags: Flags & { length?: number; batch?: number }): Promise<void> {
  const { device, threads = usableCores() } = validate(engineOptions.loose(), flags, "options");
  const { config } = await openCheckpoint(flags.model, withoutWeights(flags));
  const probe = new DeviceProbe(device, threads);
  const { length = probe.isGpu ? 8192 : 2048, batch = probe.isGpu ? 32 : 8 } = flags;
  validate(z.int().min(64).max(32_768), length, "--length");
  const { ceilings, rows } = await measureKernels(probe, config, { length, batch }, say);
  const name = probe.isGpu ? probe.name : withThreads(probe.name, threads);
  present("kernels", flags, name, { ceilings, rows }, kernelSections(rows, ceilings));
}

export async function model(flags: Flags & ModelSettings): Promise<void> {
  await using engine = await openEngine(flags);
  const rows = await measureModel(engine, flags, say);
  present("model", flags, deviceOf(engine), { rows }, modelSections(rows));
}
