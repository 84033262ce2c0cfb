// Every workload, at every point of the sweep, under every policy.
import { basename } from "node:path";
import type { ReusePolicy } from "../cache/reuse/policy.js";
import { ClmError } from "../support/errors.js";
import { Random } from "../support/random.js";
import type { Codec } from "../text/index.js";
import type { Replayer } from "./dry-engine.js";
import { type Findings, findingsOf } from "./logs/findings.js";
import { analyse, type Turn } from "./novelty.js";
import { type Recorded, withReplies, withThinking } from "./recorded-reply.js";
import { play, type Replay, type Round, summarize } from "./reuse.js";
import { readWorkload, type WorkloadOptions } from "./workload-file.js";
import { makeWorkload, type Shape, WORKLOADS, type WorkloadName } from "./workloads.js";

export interface SweepSettings extends WorkloadOptions {
  /** Names of made-up workloads, or paths. */
  workloads: string[];
  context: number[];
  editAt: number[];
  editSize: number[];
  spans: number[];
  concurrency: number[];
  turns: number;
  /** Replies of this length are drawn instead of the recorded ones. `serving` always draws, by default 64. */
  reply?: number;
  seed: number;
}

/** One workload at one point of the sweep. */
export interface Trial {
  /** The workload, and each setting that the sweep varies. */
  label: string;
  workload: string;
  /** Null for a user's own workload. */
  shape: Shape | null;
  /** What a user's own workload was found to hold. */
  found?: Findings;
  /** Whether recorded replies are generated. */
  forced: boolean;
  /** The length of any other reply. */
  replyTokens: number;
  /** At least `concurrency` of them, which is how many run at once. */
  conversations(codec: Codec): Turn[][];
  concurrency: number;
}

export interface ReuseRow extends Replay, Omit<Trial, "conversations"> {
  policy: string;
}

const SWEPT = {
  context: "context",
  editAt: "at",
  editSize: "size",
  spans: "spans",
  concurrency: "concurrency",
};
type Point = Record<keyof typeof SWEPT, number>;

/** Lists the trials, reading the user's files now so that a fault in one shows before any model loads. */
export function planTrials(settings: SweepSettings): Trial[] {
  const all = Object.keys(SWEPT) as (keyof Point)[];
  return settings.workloads.flatMap((workload) => {
    const own = Object.hasOwn(WORKLOADS, workload) ? null : readWorkload(workload, settings);
    const found = own ? findingsOf(own) : undefined;
    const axes: (keyof Point)[] = own ? ["concurrency"] : all;
    const points = axes.reduce(
      (partial, axis) =>
        partial.flatMap((point) => settings[axis].map((value) => ({ ...point, [axis]: value }))),
      [{} as Point],
    );
    return points.map((point): Trial => {
      const { concurrency, ...sizes } = point;
      const shape = { ...sizes, turns: settings.turns };
      const forced = settings.reply === undefined && workload !== "serving";
      const recorded = (codec: Codec, index: number): Recorded[] =>
        own?.conversations[index % own.conversations.length] ??
        withReplies(
          makeWorkload(
            workload as WorkloadName,
            shape,
            new Random(workload, settings.seed, index),
            (text) => codec.encodeText(text).length,
          ),
        );
      const requests = (codec: Codec, index: number): Recorded[] =>
        withThinking(recorded(codec, index)).map((request) =>
          forced ? request : { ...request, reply: undefined },
        );
      const varied = axes
        .filter((axis) => settings[axis].length > 1)
        .map((axis) => `${SWEPT[axis]} ${point[axis]}`);
      return {
        label: [basename(workload), ...varied].join(", "),
        workload,
        shape: own ? null : shape,
        found,
        concurrency,
        forced,
        replyTokens: settings.reply ?? (workload === "serving" ? 64 : 1),
        conversations: (codec) =>
          Array.from({ length: Math.max(concurrency, own?.conversations.length ?? 0) }, (_, index) =>
            analyse(requests(codec, index), codec),
          ),
      };
    });
  });
}

/** Policies take turns within each run, so that a slow spell of the machine falls on all of them. */
export async function runTrials(
  engine: Replayer,
  codec: Codec,
  trials: Trial[],
  policies: Record<string, ReusePolicy>,
  runs: number,
  say: (progress: string) => void,
  onRow: (row: ReuseRow) => void = () => {},
): Promise<ReuseRow[]> {
  const rows: ReuseRow[] = [];
  const named = Object.entries(policies);
  const ready = trials.map((trial) => ({ ...trial, conversations: trial.conversations(codec) }));
  // A trial that cannot run is refused now, not after the others have taken their time.
  const limit = engine.info?.maxContextTokens ?? Number.POSITIVE_INFINITY;
  for (const { label, conversations } of ready) {
    const tooLong = conversations
      .flat()
      .map(({ promptTokens, reply }) => promptTokens + Math.max(1, reply.length))
      .find((tokens) => tokens > limit);
    if (!tooLong) continue;
    throw new ClmError(
      "PROMPT_TOO_LONG",
      `${label} reaches ${tooLong} tokens, and the engine holds ${limit}. Shorten it, raise --cache-bytes or use --dry-run.`,
    );
  }
  for (const [index, { conversations, ...trial }] of ready.entries()) {
    // The warm-up compiles the host's code and touches the memory that the cache will use.
    if (index === 0) await play(engine, conversations.slice(0, 1), named[0][1], 1, 1);
    const results = named.map((): Round[] => []);
    for (let run = 1; run <= runs; run++) {
      for (const [i, [name, policy]] of named.entries()) {
        say(`${trial.label}: ${name}${runs > 1 ? `, run ${run} of ${runs}` : ""}`);
        results[i].push(await play(engine, conversations, policy, trial.replyTokens, trial.concurrency));
      }
    }
    const done = named.map(([policy], i) => ({ ...trial, policy, ...summarize(results[i]) }));
    for (const row of done) onRow(row);
    rows.push(...done);
  }
  return rows;
}
