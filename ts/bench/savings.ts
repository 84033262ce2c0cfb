// The answer that `clm bench reuse` opens with: what moving saves over a prefix cache.

import { brief } from "../report/plot/frame.js";
import { count } from "../report/words.js";
import { sum } from "../support/statistics.js";
import type { ReuseRow } from "./sweep.js";
import { figure, type Section } from "./tables.js";

/** The policies that stand for a prefix cache. The first saves more, so it is the harder to beat. */
const PREFIX_CACHES = ["exact", "paper-prefix"];
/** Beyond so many trials, the answer has their total alone. */
const MOST_LISTED = 12;

/** What a policy spent on whole runs, with every request counted, edited or not. A dry run has no times. */
export interface Spent {
  computedTokens: number;
  flops: number;
  /** Summed over the requests. */
  firstTokenSeconds: number | null;
  runSeconds: number | null;
}

/** A policy that moves beside a prefix cache, over all trials. */
export interface Saving {
  policy: string;
  against: string;
  own: Spent;
  theirs: Spent;
}

/** The names of the policy to judge and of the prefix caches that ran beside it; null without either. */
export function rivalsOf(rows: ReuseRow[]): { policy: string; caches: string[] } | null {
  const names = rows.map(({ policy }) => policy);
  const policy = names.includes("suffix") ? "suffix" : names.find((name) => name.startsWith("suffix:"));
  const caches = PREFIX_CACHES.filter((name) => names.includes(name));
  return policy && caches.length > 0 ? { policy, caches } : null;
}

function spentBy(policy: string, rows: ReuseRow[], dry: boolean): Spent {
  const total = (value: (row: ReuseRow) => number): number =>
    sum(rows.filter((row) => row.policy === policy).map(value));
  return {
    computedTokens: total(({ whole }) => whole.computedTokens),
    flops: total(({ whole }) => whole.flops),
    firstTokenSeconds: dry ? null : total(({ wholeFirstTokenMs }) => wholeFirstTokenMs / 1000),
    runSeconds: dry ? null : total(({ whole, requestsPerSecond }) => whole.turns / requestsPerSecond),
  };
}

/** One for each prefix cache that ran. */
export function savingsOf(rows: ReuseRow[], dry: boolean): Saving[] {
  const { policy = "", caches = [] } = rivalsOf(rows) ?? {};
  return caches.map((against) => ({
    policy,
    against,
    own: spentBy(policy, rows, dry),
    theirs: spentBy(against, rows, dry),
  }));
}

/** In per cent, and negative for a loss. It is rounded towards 0, so that nothing is overstated. */
function savedOf({ own, theirs }: Saving, measure: keyof Spent): number {
  return Math.trunc(100 - (100 * (own[measure] ?? 0)) / (theirs[measure] || Number.NaN)) || 0;
}

function sentence(saving: Saving, hasEdits: boolean, dry: boolean): string {
  const { policy, against } = saving;
  if (!hasEdits && savedOf(saving, "computedTokens") === 0)
    return `No request edits earlier text, so ${policy} has nothing to move: a prefix cache (${against}) does as well.`;
  const share = (measure: keyof Spent, noun: string): string => {
    const saved = savedOf(saving, measure);
    return saved < 0 ? `none of the ${noun} (it takes ${-saved}% more)` : `${saved}% of the ${noun}`;
  };
  const [tokens, flops] = [share("computedTokens", "computed tokens"), share("flops", "FLOPs")];
  const opening = `Over a prefix cache (${against}), ${policy} saves ${tokens}`;
  return dry
    ? `${opening} and ${flops}. A dry run measures no time.`
    : `${opening}, ${flops} and ${share("firstTokenSeconds", "wait for first tokens")}.`;
}

export function savingSection(rows: ReuseRow[], dry: boolean): Section {
  const savings = savingsOf(rows, dry);
  const title = "What moving saves";
  if (savings.length === 0) {
    const answer = "To see what moving saves over a prefix cache, put both suffix and exact in --policies.";
    return { title, answer, rows: [], textColumns: 0 };
  }
  const seconds = (value: number): string => `${figure(value)} s`;
  const measures: [keyof Spent, string, (value: number) => string][] = [
    ["computedTokens", "computed tokens", count],
    ["flops", "FLOPs", brief],
    ["firstTokenSeconds", "wait for first tokens", seconds],
    ["runSeconds", "whole run", seconds],
  ];
  const shown = measures.slice(0, dry ? 2 : undefined);
  const policies = new Set([savings[0].policy, ...rows.map(({ policy }) => policy)]);
  const totals = Array.from(policies, (policy) => {
    const spent = spentBy(policy, rows, dry);
    return [policy, ...shown.map(([measure, , format]) => format(spent[measure] ?? 0))];
  });
  const hasEdits = rows.some(({ edited }) => edited.turns > 0);
  return {
    title,
    answer: sentence(savings[0], hasEdits, dry),
    note: "Sums over every request of every workload, edited or not.",
    textColumns: 1,
    rows: [["policy", ...shown.map(([, name]) => name)], ...totals],
  };
}

/** The same answer for each trial, where there are a few. */
export function savingByTrial(rows: ReuseRow[], dry: boolean): Section[] {
  const [overall] = savingsOf(rows, dry);
  const labels = [...new Set(rows.map(({ label }) => label))];
  if (!overall || labels.length < 2 || labels.length > MOST_LISTED) return [];
  const measures = (["computedTokens", "flops", "firstTokenSeconds"] as const).slice(0, dry ? 2 : undefined);
  const body = labels.map((label) => {
    const [saving] = savingsOf(
      rows.filter((row) => row.label === label),
      dry,
    );
    return [label, ...measures.map((measure) => `${savedOf(saving, measure)}%`)];
  });
  const head = ["workload", "tokens", "FLOPs", "wait"].slice(0, measures.length + 1);
  return [{ title: `Saved over ${overall.against}, by workload`, textColumns: 1, rows: [head, ...body] }];
}
