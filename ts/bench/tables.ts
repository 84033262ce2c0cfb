// Each benchmark's results, laid out once for both the terminal and the page.
import type { Ceilings } from "../device/addon.js";
import type { Bars } from "../report/plot/bars.js";
import { formatBytes, formatTable } from "../support/format.js";
import { geometricMean } from "../support/statistics.js";
import type { Fidelity, FidelityRow, Verdict } from "./fidelity.js";
import type { GateRow } from "./gate.js";
import type { KernelRow } from "./kernels.js";
import type { ModelRow } from "./model.js";
import type { Tally } from "./reuse.js";
import type { ReuseRow } from "./sweep.js";

export interface Section {
  title: string;
  /** The finding in a sentence, above all else. */
  answer?: string;
  note?: string;
  /** The terminal shows it only with `--details`. */
  isDetail?: boolean;
  /** The first row is the header. An answer may need none. */
  rows: (string | number)[][];
  /** Leading columns that hold text rather than numbers. */
  textColumns: number;
  bars?: Bars;
}

export const formatSection = ({ title, answer, note, rows, textColumns }: Section): string =>
  [answer ? `${answer}\n` : title, note, rows.length > 0 && formatTable(rows, textColumns)]
    .filter(Boolean)
    .join("\n")
    .trimEnd();

/** Three significant digits, or all of a whole part that has more. */
export const figure = (value: number): string =>
  Number.isFinite(value)
    ? value.toLocaleString(
        "en-US",
        Math.abs(value) < 100
          ? { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }
          : { maximumFractionDigits: 0 },
      )
    : "-";
const percent = (part: number, whole: number): string => `${((100 * part) / whole).toFixed(0)}%`;
const overNew = ({ computedTokens, newTokens }: Tally): number => computedTokens / newTokens;

function barsOf<Row>(
  axis: string,
  rows: Row[],
  label: (row: Row) => string,
  series: Record<string, (row: Row) => number>,
): Bars {
  const entries = Object.entries(series);
  return {
    axis,
    values: rows.flatMap((row) =>
      entries.map(([name, value]) => ({ label: label(row), series: name, value: value(row) })),
    ),
  };
}

/** Each policy's geometric means over the trials that have edits. Times are relative to the first policy's. */
export function reuseSummary(rows: ReuseRow[]): {
  policy: string;
  editedOverNew: number;
  wholeOverNew: number;
  relativeFirstToken: number;
  relativeFlops: number;
}[] {
  const of = (policy: string): ReuseRow[] =>
    rows.filter((row) => row.policy === policy && row.edited.newTokens > 0);
  const first = of(rows[0].policy);
  return [...new Set(first.length > 0 ? rows.map(({ policy }) => policy) : [])].map((policy) => ({
    policy,
    editedOverNew: geometricMean(of(policy).map(({ edited }) => overNew(edited))),
    wholeOverNew: geometricMean(of(policy).map(({ whole }) => overNew(whole))),
    relativeFirstToken: geometricMean(
      of(policy).map((row, i) => row.firstTokenMs.total / first[i].firstTokenMs.total),
    ),
    relativeFlops: geometricMean(of(policy).map((row, i) => row.whole.flops / first[i].whole.flops)),
  }));
}

export function reuseSections(rows: ReuseRow[], dry: boolean): Section[] {
  const label = (row: ReuseRow): string => `${row.label}: ${row.policy}`;
  const tokens: Section = {
    title: "Tokens on edited turns",
    note: "Computed tokens are new text, unchanged prefix or unchanged suffix. Passes are the most that one turn took.",
    textColumns: 2,
    rows: [
      [
        "workload",
        "policy",
        "turns",
        "prompt",
        "reused",
        "moved",
        "computed",
        "new",
        "prefix",
        "suffix",
        "computed/new",
        "passes",
      ],
      ...rows.map(({ label, policy, edited: t }) => [
        ...[label, policy, t.turns, t.promptTokens, t.prefixTokens, t.movedTokens, t.computedTokens],
        ...[t.newTokens, t.recomputedPrefix, t.recomputedSuffix, figure(overNew(t)), t.mostPasses],
      ]),
    ],
    bars: barsOf("computed tokens", rows, label, {
      "new text": ({ edited }) => edited.newTokens,
      "unchanged prefix": ({ edited }) => edited.recomputedPrefix,
      "unchanged suffix": ({ edited }) => edited.recomputedSuffix,
    }),
  };
  const time: Section = {
    title: dry ? "Host time to plan an edited turn, in ms" : "Time to the first token of edited turns, in ms",
    note: "The total sums the turns of one run. Its spread is the range over runs.",
    textColumns: 2,
    rows: [
      ["workload", "policy", "median", "p95", "total", "spread"],
      ...rows.map(({ label, policy, firstTokenMs: t }) => [
        label,
        policy,
        ...[t.median, t.p95, t.total].map(figure),
        percent(t.spread, t.total),
      ]),
    ],
    bars: barsOf("median, ms", rows, label, { median: ({ firstTokenMs }) => firstTokenMs.median }),
  };
  const whole: Section = {
    title: "Whole run",
    textColumns: 2,
    rows: [
      [
        "workload",
        "policy",
        "requests",
        "computed/new",
        "TFLOP",
        "generated",
        "drafted",
        "accepted",
        ...(dry ? [] : ["requests/s", "peak cache", "loop delay p99, ms"]),
      ],
      ...rows.map((row) => [
        ...[
          row.label,
          row.policy,
          row.whole.turns,
          figure(overNew(row.whole)),
          figure(row.whole.flops / 1e12),
          row.whole.generatedTokens,
          row.whole.draftedTokens,
          row.whole.acceptedTokens,
        ],
        ...(dry
          ? []
          : [
              figure(row.requestsPerSecond),
              formatBytes(row.peakCacheBytes ?? 0),
              row.eventLoopP99Ms.toFixed(1),
            ]),
      ]),
    ],
  };
  const summary: Section = {
    title: "Geometric means over the workloads",
    note: `FLOPs${dry ? " are" : " and times are"} relative to ${rows[0].policy}. Each computed token counts at its own position.`,
    textColumns: 1,
    rows: [
      ["policy", "computed/new, edited", "computed/new, whole", "FLOPs", ...(dry ? [] : ["first token"])],
      ...reuseSummary(rows).map((row) => [
        row.policy,
        ...[
          row.editedOverNew,
          row.wholeOverNew,
          row.relativeFlops,
          ...(dry ? [] : [row.relativeFirstToken]),
        ].map(figure),
      ]),
    ],
  };
  return [tokens, time, whole, summary];
}

function probeSections(rows: FidelityRow[], among = ""): Section[] {
  const titles = { agent: "Edits as the agent presents them", silent: "Silent edits" };
  return [...new Set(rows.map(({ presentation }) => presentation))].map((presentation): Section => {
    const own = rows.filter((row) => row.presentation === presentation);
    return {
      title: titles[presentation] + among,
      note: "Lost and won count the cases that only exact, or only this policy, got right. KL is from exact, in nats a token.",
      textColumns: 2,
      rows: [
        ["probe", "policy", "cases", "right", "stale", "lost", "won", "KL", "moved", "computed"],
        ...own.map((row) => [
          ...[
            row.kind,
            row.policy,
            row.cases,
            percent(row.right, row.cases),
            percent(row.stale, row.cases),
            row.lost,
            row.won,
          ],
          ...[row.kl.toFixed(4), Math.round(row.movedTokens), Math.round(row.computedTokens)],
        ]),
      ],
      bars: barsOf("% of cases right", own, (row) => `${row.kind}: ${row.policy}`, {
        right: (row) => (100 * row.right) / row.cases,
      }),
    };
  });
}

/** `answer` says what the run means for the agent. */
export function verdictSection(verdicts: Verdict[], answer: string): Section {
  return {
    title: "Gate",
    answer,
    note: "A kind counts if exact gets 30 of its cases right. A policy passes if all count, none fails, and it loses at most 2 points.",
    textColumns: 4,
    rows: [
      ["policy", "verdict", "failed", "not counted", "points", "KL"],
      ...verdicts.map((verdict) => [
        ...[verdict.policy, verdict.passed ? "passed" : "not passed", verdict.failedKinds.join(" ") || "-"],
        ...[
          verdict.uncountedKinds.join(" ") || "-",
          verdict.points.toFixed(1),
          verdict.kl?.toFixed(4) ?? "-",
        ],
      ]),
    ],
  };
}

export function fidelitySections({ rows, longRows }: Fidelity): Section[] {
  return [...probeSections(rows), ...probeSections(longRows, ", in the long cases alone")];
}

export function gateSection(rows: GateRow[]): Section {
  return {
    title: "Edits as the agent presents them",
    note: "Lost and won count the cases that only exact, or only this policy, got right. Exact is asked only where that could change the verdict.",
    textColumns: 2,
    rows: [
      ["probe", "policy", "cases", "right", "exact asked", "lost", "won"],
      ...rows.map(({ kind, policy, cases, right, compared, lost, won }) => [
        ...[kind, policy, cases, percent(right, cases), compared, lost, compared < cases ? "-" : won],
      ]),
    ],
  };
}

export function kernelSections(rows: KernelRow[], { bytesPerSecond, flopsPerSecond }: Ceilings): Section[] {
  return [
    {
      title: "Kernels",
      note: `Measured ceilings: ${figure(bytesPerSecond / 1e9)} GB/s and ${figure(flopsPerSecond / 1e9)} GFLOP/s. Times are for one layer, except the last two.`,
      textColumns: 2,
      rows: [
        ["kernel", "work", "µs", "GFLOP/s", "GB/s", "of ceiling"],
        ...rows.map((row) => [
          row.kernel,
          row.work,
          ...[row.microseconds, row.flopsPerSecond / 1e9, row.bytesPerSecond / 1e9].map(figure),
          percent(row.shareOfCeiling, 1),
        ]),
      ],
      bars: barsOf("% of the nearer ceiling", rows, (row) => `${row.kernel}: ${row.work}`, {
        share: (row) => 100 * row.shareOfCeiling,
      }),
    },
  ];
}

export function modelSections(rows: ModelRow[]): Section[] {
  const section = (
    title: string,
    rate: (row: ModelRow) => number,
    counts: Record<string, (row: ModelRow) => number> = {},
  ): Section => ({
    title: `${title}, in tokens a second over the whole batch`,
    textColumns: 0,
    rows: [
      ["length", "batch", "tokens/s", ...Object.keys(counts)],
      ...rows.map((row) => [
        row.length,
        row.batch,
        figure(rate(row)),
        ...Object.values(counts).map((count) => count(row)),
      ]),
    ],
    bars: barsOf("tokens a second", rows, (row) => `${row.batch} x ${row.length}`, { rate }),
  });
  return [
    section("Prefill", (row) => row.prefillTokensPerSecond),
    section("Decode", (row) => row.decodeTokensPerSecond, {
      drafted: (row) => row.draftedTokens,
      accepted: (row) => row.acceptedTokens,
    }),
  ];
}
