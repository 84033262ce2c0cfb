// Replays conversations under one policy, and adds up what that cost.
import { monitorEventLoopDelay } from "node:perf_hooks";
import type { ReusePolicy } from "../cache/reuse/policy.js";
import { median, quantile, sum } from "../support/statistics.js";
import type { GenerationOptions, Usage } from "../text/chat.js";
import type { Replayer } from "./dry-engine.js";
import type { Turn } from "./novelty.js";

/** Sums over turns. `newTokens` and the two recomputed counts add up to `computedTokens`. */
export interface Tally {
  turns: number;
  promptTokens: number;
  prefixTokens: number;
  movedTokens: number;
  computedTokens: number;
  newTokens: number;
  recomputedPrefix: number;
  recomputedSuffix: number;
  mostPasses: number;
  flops: number;
  generatedTokens: number;
  draftedTokens: number;
  acceptedTokens: number;
}

/** Sums over the requests that are the same turn of their conversations. */
export type TurnTally = Pick<Tally, "turns" | "prefixTokens" | "movedTokens" | "computedTokens">;

export interface Replay {
  edited: Tally;
  whole: Tally;
  /** The first entry has each conversation's first request, and so on. */
  byTurn: TurnTally[];
  /** Of edited turns, or of all if none is. `total` is the median over runs of their sum; `spread` is its range. */
  firstTokenMs: { median: number; p95: number; total: number; spread: number };
  /** The median over all requests, edited or not. */
  overallFirstTokenMs: number;
  /** The sum over all requests, edited or not: its median over runs. */
  wholeFirstTokenMs: number;
  requestsPerSecond: number;
  /** The most that the cache held after any request, on the device and the host. Null in a dry run. */
  peakCacheBytes: number | null;
  eventLoopP99Ms: number;
}

/** `place` counts the earlier requests of its conversation. */
type Outcome = Turn & Usage & { place: number };

function tally(outcomes: Outcome[]): Tally {
  const total = (value: (outcome: Outcome) => number): number => sum(outcomes.map(value));
  const prefixOf = ({ commonTokens, prefixTokens }: Outcome): number =>
    Math.max(0, commonTokens - prefixTokens);
  const newOf = (outcome: Outcome): number =>
    Math.min(outcome.newTokens, outcome.computedTokens - prefixOf(outcome));
  return {
    turns: outcomes.length,
    promptTokens: total(({ promptTokens }) => promptTokens),
    prefixTokens: total(({ prefixTokens }) => prefixTokens),
    movedTokens: total(({ movedTokens }) => movedTokens),
    computedTokens: total(({ computedTokens }) => computedTokens),
    newTokens: total(newOf),
    recomputedPrefix: total(prefixOf),
    recomputedSuffix: total((outcome) => outcome.computedTokens - prefixOf(outcome) - newOf(outcome)),
    mostPasses: outcomes.reduce((most, { prefillPasses }) => Math.max(most, prefillPasses), 0),
    flops: total(({ flops }) => flops),
    generatedTokens: total(({ generatedTokens }) => generatedTokens),
    draftedTokens: total(({ draftedTokens }) => draftedTokens),
    acceptedTokens: total(({ acceptedTokens }) => acceptedTokens),
  };
}

function tallyByTurn(outcomes: Outcome[]): TurnTally[] {
  const tallies: TurnTally[] = [];
  for (const outcome of outcomes) {
    tallies[outcome.place] ??= { turns: 0, prefixTokens: 0, movedTokens: 0, computedTokens: 0 };
    tallies[outcome.place].turns++;
    for (const field of ["prefixTokens", "movedTokens", "computedTokens"] as const)
      tallies[outcome.place][field] += outcome[field];
  }
  return tallies;
}

function cacheBytes(engine: Replayer): number | null {
  if (!engine.stats || !engine.info) return null;
  const [{ pages, states }, { pageBytes, stateBytes }] = [engine.stats(), engine.info];
  return (pages.total - pages.free) * pageBytes + (states.total - states.free) * stateBytes;
}

/** A recorded reply ends by its stop token, as it did, and not by its length: only then does a hybrid cache that token. */
function replyOf({ reply, stops }: Turn, maxTokens: number): GenerationOptions {
  if (stops) return { forceTokens: [...reply, reply[0]] };
  return { ...(reply.length > 0 ? { forceTokens: reply } : { maxTokens }), ignoreEos: true };
}

/** One timed playing of all the conversations under one policy. */
export interface Round {
  outcomes: Outcome[];
  seconds: number;
  peakCacheBytes: number | null;
  eventLoopP99Ms: number;
}

/**
 * Plays the conversations, `concurrency` at a time, each in a context of its own. A turn with no recorded reply
 * draws `maxTokens`.
 */
export async function play(
  engine: Replayer,
  conversations: Turn[][],
  reuse: ReusePolicy,
  maxTokens: number,
  concurrency: number,
): Promise<Round> {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  const contexts = Array.from({ length: concurrency }, () => engine.createContext({ reuse }));
  const outcomes: Outcome[] = [];
  let peakCacheBytes = cacheBytes(engine);
  const waiting = conversations.entries();
  const playLane = async (lane: number): Promise<void> => {
    for (const [index, turns] of waiting) {
      if (index >= concurrency) {
        await contexts[lane].close();
        contexts[lane] = engine.createContext({ reuse });
      }
      for (const [place, turn] of turns.entries()) {
        const { usage } = await contexts[lane].chat({
          ...turn.request,
          ...replyOf(turn, maxTokens),
          temperature: 0,
        });
        outcomes.push({ ...turn, ...usage, place });
        if (peakCacheBytes !== null) peakCacheBytes = Math.max(peakCacheBytes, cacheBytes(engine) ?? 0);
      }
    }
  };
  delay.enable();
  const start = performance.now();
  await Promise.all(contexts.map((_, lane) => playLane(lane))).finally(() => delay.disable());
  const seconds = (performance.now() - start) / 1000;
  await Promise.all(contexts.map((context) => context.close()));
  // The monitor's own interval of 1 ms is no delay.
  return { outcomes, seconds, peakCacheBytes, eventLoopP99Ms: Math.max(0, delay.percentile(99) / 1e6 - 1) };
}

/** Counts come from the first round, and times from all. */
export function summarize(rounds: Round[]): Replay {
  const { outcomes, peakCacheBytes } = rounds[0];
  const edited = outcomes.filter((outcome) => outcome.edited);
  const times = rounds.map((round) =>
    round.outcomes
      .filter((outcome) => outcome.edited || edited.length === 0)
      .map(({ firstTokenMs }) => firstTokenMs),
  );
  const totals = times.map(sum);
  return {
    edited: tally(edited),
    whole: tally(outcomes),
    byTurn: tallyByTurn(outcomes),
    firstTokenMs: {
      median: median(times.flat()),
      p95: quantile(times.flat(), 0.95),
      total: median(totals),
      spread: Math.max(...totals) - Math.min(...totals),
    },
    overallFirstTokenMs: median(
      rounds.flatMap((round) => round.outcomes.map(({ firstTokenMs }) => firstTokenMs)),
    ),
    wholeFirstTokenMs: median(
      rounds.map((round) => sum(round.outcomes.map(({ firstTokenMs }) => firstTokenMs))),
    ),
    requestsPerSecond: median(rounds.map((round) => round.outcomes.length / round.seconds)),
    peakCacheBytes,
    eventLoopP99Ms: Math.max(...rounds.map((round) => round.eventLoopP99Ms)),
  };
}
