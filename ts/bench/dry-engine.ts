import { Cache } from "../cache/cache.js";
import { findSpans } from "../cache/reuse/diff.js";
import type { ReusePolicy } from "../cache/reuse/policy.js";
import { StepLoop } from "../device/loop.js";
import type { EngineInfo, EngineStats } from "../engine/types.js";
import { type ModelCost, modelCost } from "../model/cost.js";
import type { ModelConfig } from "../model/types.js";
import { type Batch, drawsOf, GREEDY, STEP_LIMITS } from "../scheduler/batch.js";
import { Drafter } from "../scheduler/drafts/drafter.js";
import { type JobWork, Scheduler } from "../scheduler/scheduler.js";
import type { ChatRequest, TokenLogprob, Usage } from "../text/chat.js";
import type { Codec, EncodeMemo } from "../text/index.js";

/** What a replay needs of an engine. */
export interface Replayer {
  /** These two are absent in a dry run. */
  info?: EngineInfo;
  stats?(): EngineStats;
  createContext(options: { reuse: ReusePolicy }): {
    chat(request: ChatRequest): Promise<{ usage: Usage }>;
    close(): Promise<void>;
  };
}

/** Draws what a device would under forcing, and otherwise token 0. It tells the drafter no times, as it has none. */
class DryScheduler extends Scheduler {
  override commit(batch: Batch<JobWork>, draws: TokenLogprob[]): void {
    let next = 0;
    for (const work of batch.work) {
      // A forced draw has one adjustment, which begins with its token.
      for (const [row, { adjustments }] of (work.sample?.steers ?? []).entries())
        draws[next + row].token = adjustments[0] ?? 0;
      next += drawsOf(work);
    }
    super.commit(batch, draws, 0);
  }
}

/** A loop over a GPU's batch size, ample memory, and a device that only answers. Drafts are chosen as on a CPU. */
export function dryLoop(stateful: boolean, speculate = false): StepLoop {
  const geometry = { pageTokens: 64, originsPerPage: 512, blocks: 2 ** 19, hostBlocks: 0 };
  const cache = new Cache({ ...geometry, stateBlocks: Number(stateful) });
  const draws = new Int32Array(2 ** 16);
  const drafter = speculate ? new Drafter(cache.replies, STEP_LIMITS.cpu) : null;
  const loop = new StepLoop(new DryScheduler(cache, STEP_LIMITS.cuda, drafter), {
    forward: () => {},
    draw: () => queueMicrotask(() => loop.stepDone(draws)),
  });
  return loop;
}

/**
 * The real cache and scheduler with no device. `firstTokenMs` is then the host's share alone: rendering,
 * tokenizing, diffing, planning and building the steps.
 */
export class DryEngine implements Replayer {
  readonly #loop: StepLoop;
  readonly #cost: ModelCost;
  #madeUp = 0;

  constructor(
    config: ModelConfig,
    readonly codec: Codec,
    speculate = true,
  ) {
    this.#loop = dryLoop(Boolean(config.deltaNet), speculate);
    this.#cost = modelCost(config);
  }

  /** Stands for a reply that nobody recorded. Its ids are in no text, so no draft of it is accepted. */
  #unguessable(length: number): number[] {
    return Array.from({ length }, () => this.codec.vocabulary.size + this.#madeUp++);
  }

  createContext({ reuse }: { reuse: ReusePolicy }): ReturnType<Replayer["createContext"]> {
    const { cache } = this.#loop.scheduler;
    const context = cache.open(reuse);
    let memo: EncodeMemo | undefined;
    return {
      chat: async (request) => {
        // Other contexts take their turn first, outside this one's time.
        await new Promise(setImmediate);
        const start = performance.now();
        const { ids: tokens, boundaries, bodies, memo: next } = this.codec.encodeChat(request, memo);
        memo = next;
        const candidates = context.previous ? findSpans(context.previous.tokens, tokens) : [];
        let firstTokenMs = 0;
        const mayEndAt = (token: number): boolean =>
          !request.ignoreEos && this.codec.vocabulary.stopIds.includes(token);
        const onToken = ({ token }: TokenLogprob): boolean => {
          firstTokenMs ||= performance.now() - start;
          return !mayEndAt(token);
        };
        const forced = request.forceTokens ?? this.#unguessable(request.maxTokens ?? 1);
        const reply = { sampling: GREEDY, maxTokens: forced.length, forced, onToken, mayEndAt };
        const job = await this.#loop.run(
          { context, prompt: { tokens, boundaries, bodies, candidates }, reply },
          new AbortController().signal,
        );
        return { usage: job.report(this.#cost, firstTokenMs) };
      },
      close: async () => cache.close(context),
    };
  }
}
