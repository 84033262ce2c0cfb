// Decoding with drafts over decoding without, on replies whose tokens are forced.

import { randomUUID } from "node:crypto";
import { figure, type Section } from "../../ts/bench/tables.js";
import { type Context, createEngine, type Engine, type EngineOptions } from "../../ts/index.js";
import { geometricMean, median, sum } from "../../ts/support/statistics.js";
import type { Message } from "../../ts/text/chat.js";
import type { Codec } from "../../ts/text/index.js";
import { replyTokens } from "../../ts/text/reply-tokens.js";
import { type Transcript, TURNS } from "./history.js";
import { CODE, PROSE } from "./samples.js";

export const DRAFT_CASES = ["replies", "copy", "prose", "streams"] as const;
const [STREAMS, STREAM_TOKENS] = [32, 48];
/** A step without drafts takes as long whatever its token, so this many of a recorded reply give its rate. */
const PLAIN_TOKENS = 33;

interface Exchange {
  prompt: Int32Array;
  reply: number[];
}

export interface DraftCase {
  name: string;
  /** For each turn, what each stream is asked and answers. */
  turns: Exchange[][];
  recorded?: boolean;
}

export function draftCases(kinds: readonly string[], transcripts: Transcript[], codec: Codec): DraftCase[] {
  const exchange = (messages: Message[], reply: Message, most?: number): Exchange => {
    const request = { messages, thinking: false };
    const prompt = codec.encodeChat(request);
    return { prompt: prompt.ids, reply: replyTokens(request, prompt, reply, codec).slice(0, most) };
  };
  const asked = (question: string, answer: string, most?: number): Exchange =>
    exchange([{ role: "user", content: question }], { role: "assistant", content: answer }, most);
  const words = PROSE.split(" ");
  const cases: Record<string, () => DraftCase[]> = {
    replies: () =>
      transcripts.map(({ name, history }) => ({
        name,
        recorded: true,
        turns: [...history.keys()]
          .filter((i) => history[i].role === "assistant")
          .slice(0, TURNS)
          .map((i) => [exchange(history.slice(0, i), history[i])]),
      })),
    copy: () => [{ name: "copying a text", turns: [[asked(`Write this out again:\n\n${CODE}`, CODE)]] }],
    prose: () => [{ name: "prose", turns: [[asked("Tell a story.", PROSE)]] }],
    streams: () => {
      const story = (i: number): Exchange => asked("Go on.", words.slice(4 * i).join(" "), STREAM_TOKENS);
      return [
        { name: `${STREAMS} streams of prose`, turns: [Array.from({ length: STREAMS }, (_, i) => story(i))] },
      ];
    },
  };
  return kinds.flatMap((kind) => cases[kind]());
}

/** Sums over replies. */
interface Cost {
  tokens: number;
  seconds: number;
  drafted: number;
  accepted: number;
}

/** One case on one engine. Each stream has a namespace, where contexts that never reply keep its prompts cached. */
class Stage {
  readonly #namespaces: string[];
  readonly #keepers: Context[] = [];
  #players: Context[] = [];

  constructor(
    private readonly engine: Engine,
    private readonly turns: Exchange[][],
    private readonly mostTokens?: number,
  ) {
    this.#namespaces = turns[0].map(() => randomUUID());
  }

  async computePrompts(): Promise<void> {
    for (const turn of this.turns) {
      const keepers = this.#open();
      this.#keepers.push(...keepers);
      await Promise.all(turn.map(({ prompt }, i) => keepers[i].prefill({ prompt })));
    }
  }

  /** Forgets the last run's replies, which drafts would otherwise be looked up in, and what was learnt from them. */
  async restart(): Promise<void> {
    await release(this.#players);
    this.#players = this.#open();
  }

  /** The time is from the first token on, scaled to the whole of any reply that `mostTokens` cuts. */
  async play(turn: number): Promise<Cost> {
    const start = performance.now();
    const results = await Promise.all(
      this.turns[turn].map(({ prompt, reply }, i) =>
        this.#players[i].complete({
          prompt,
          forceTokens: reply.slice(0, this.mostTokens),
          temperature: 0,
          ignoreEos: true,
        }),
      ),
    );
    const usages = results.map(({ usage }) => usage);
    const ms = performance.now() - start - Math.min(...usages.map(({ firstTokenMs }) => firstTokenMs));
    const tokens = sum(this.turns[turn].map(({ reply }) => reply.length - 1));
    const timed = sum(usages.map(({ generatedTokens }) => generatedTokens - 1));
    return {
      tokens,
      seconds: (ms / 1000) * (tokens / Math.max(1, timed)),
      drafted: sum(usages.map(({ draftedTokens }) => draftedTokens)),
      accepted: sum(usages.map(({ acceptedTokens }) => acceptedTokens)),
    };
  }

  close(): Promise<void> {
    return release([...this.#players, ...this.#keepers]);
  }

  #open(): Context[] {
    return this.#namespaces.map((namespace) => this.engine.createContext({ namespace }));
  }
}

async function release(contexts: Context[]): Promise<void> {
  for (const context of contexts) {
    await context.forget();
    await context.close();
  }
}

export interface DraftRun {
  /** Tokens a second. */
  plain: number;
  drafting: number;
  tokens: number;
  drafted: number;
  accepted: number;
}

/** The engines take turns reply by reply. */
export async function playCase(
  plain: Engine,
  drafting: Engine,
  { turns, recorded }: DraftCase,
  runs: number,
): Promise<DraftRun[]> {
  const stages = [new Stage(plain, turns, recorded ? PLAIN_TOKENS : undefined), new Stage(drafting, turns)];
  for (const stage of stages) await stage.computePrompts();
  const results: DraftRun[] = [];
  for (let run = 0; run < runs; run++) {
    const costs = stages.map((): Cost[] => []);
    for (const stage of stages) await stage.restart();
    for (const turn of turns.keys())
      for (const [i, stage] of stages.entries()) costs[i].push(await stage.play(turn));
    const total = (i: number, key: keyof Cost): number => sum(costs[i].map((cost) => cost[key]));
    const tokens = total(1, "tokens");
    results.push({
      tokens,
      plain: tokens / total(0, "seconds"),
      drafting: tokens / total(1, "seconds"),
      drafted: total(1, "drafted"),
      accepted: total(1, "accepted"),
    });
  }
  for (const stage of stages) await stage.close();
  return results;
}

export async function measureDrafts(
  options: EngineOptions,
  cases: DraftCase[],
  runs: number,
): Promise<Section> {
  await using plain = await createEngine({ ...options, speculate: false });
  await using drafting = await createEngine(options);
  const rows: Section["rows"] = [
    ["text", "tokens", "drafted", "accepted", "tokens/s without", "with", "ratio"],
  ];
  const recordedRatios: number[] = [];
  for (const draftCase of cases) {
    console.error(`Drafts: ${draftCase.name}`);
    const results = await playCase(plain, drafting, draftCase, runs);
    const medianOf = (key: keyof DraftRun): number => median(results.map((result) => result[key]));
    const ratio = median(results.map((result) => result.drafting / result.plain));
    if (draftCase.recorded) recordedRatios.push(ratio);
    rows.push([
      ...[draftCase.name, medianOf("tokens"), medianOf("drafted"), medianOf("accepted")],
      ...[medianOf("plain"), medianOf("drafting"), ratio].map(figure),
    ]);
  }
  if (recordedRatios.length > 1)
    rows.push([
      "geometric mean of the transcripts",
      "",
      "",
      "",
      "",
      "",
      figure(geometricMean(recordedRatios)),
    ]);
  return {
    title: `Decode with drafts and without, median of ${runs}`,
    note: `A transcript gives its first ${TURNS} replies, each after its history with long messages cut.`,
    textColumns: 1,
    rows,
  };
}
