import type { Cache } from "../../cache/cache.js";
import type { CacheContext } from "../../cache/context.js";
import type { Checkpoint } from "../../model/types.js";
import { promptUsage } from "../../scheduler/job.js";
import { abortError, ClmError, toWire } from "../../support/errors.js";
import type { ChatResult, PrefillResult, PromptUsage } from "../../text/chat.js";
import type { EncodeMemo, Vocabulary } from "../../text/types.js";
import type { Call, GenerateArguments, Methods } from "../protocol.js";
import type { StatsBoard } from "../stats.js";
import type { Prepared, PrepareTask } from "../text-pool/worker.js";
import type { EngineInfo } from "../types.js";
import { generate, roomAfter } from "./generate.js";
import { Prefill } from "./prefill.js";
import { Runtime } from "./runtime.js";

type Argument<M extends keyof Methods> = Methods[M][0];

interface Conversation {
  cache: CacheContext;
  /** Its last prompt, so that the next tokenizes only what changed. */
  memo?: EncodeMemo;
}

const ignore = (): void => {};

/**
 * The engine's methods, on the scheduler's thread. The calls on one context run in the order in which they
 * were made, and so does `loadWeights` among all calls. A prefill gives up its turn to whichever comes next.
 */
export class Service {
  #runtime!: Runtime;
  /** Each context, as it will be once its calls so far have ended. These promises never reject. */
  readonly #contexts = new Map<number, Promise<Conversation>>();
  /** The prefill that each context has under way, if any. */
  readonly #prefills = new Map<number, Prefill>();
  /** Settles when the last engine-wide call has ended. */
  #barrier: Promise<unknown> = Promise.resolve();

  constructor(private readonly board: StatsBoard) {}

  async open(settings: Argument<"open">, call: Call<"open">): Promise<EngineInfo> {
    this.#runtime = await Runtime.open(settings, call.send);
    this.#runtime.loop.onChange = () => this.publishStats();
    return this.#runtime.info;
  }

  createContext({ context, policy, namespace }: Argument<"createContext">): undefined {
    this.#contexts.set(context, Promise.resolve({ cache: this.#cache.open(policy, namespace) }));
  }

  fork({ context, child }: Argument<"fork">): undefined {
    this.#contexts.set(
      child,
      this.#inTurn(context, ({ cache, memo }) => ({ cache: this.#cache.fork(cache), memo }), "pause"),
    );
  }

  forget({ context }: Argument<"forget">): Promise<undefined> {
    return this.#inTurn(context, (conversation): undefined => {
      conversation.memo = undefined;
      this.#cache.forget(conversation.cache);
      this.#runtime.grammars.release(conversation.cache, "forget");
    });
  }

  closeContext({ context }: Argument<"closeContext">): Promise<undefined> {
    return this.#inTurn(context, ({ cache }): undefined => {
      this.#cache.close(cache);
      this.#runtime.grammars.release(cache, "close");
      this.#contexts.delete(context);
    });
  }

  plan({ context, input }: Argument<"plan">, { signal }: Call<"plan">): Promise<PromptUsage> {
    return this.#inTurn(
      context,
      async (conversation) => {
        const { prompt } = await this.#prepare(conversation, { input }, signal);
        return promptUsage(this.#cache.plan(conversation.cache, prompt), prompt.tokens.length);
      },
      "pause",
    );
  }

  async prefill(
    { context, input, exact }: Argument<"prefill">,
    call: Call<"prefill">,
  ): Promise<PrefillResult> {
    const runtime = this.#runtime;
    const prefill = new Prefill(exact, call.signal);
    const attempt = (conversation: Conversation): Promise<void> =>
      prefill.attempt(runtime.loop, conversation.cache, async (signal) => {
        const task = { input, maxTokens: runtime.info.maxContextTokens, ahead: true };
        const prepared = await this.#prepare(conversation, task, signal);
        roomAfter(prepared.prompt.tokens.length, runtime);
        return prepared;
      });
    this.#prefills.get(context)?.stop();
    this.#prefills.set(context, prefill);
    try {
      // After a pause, the next attempt takes its turn behind the call that paused it.
      while (!prefill.ended) await this.#inTurn(context, attempt, null);
      return prefill.result;
    } finally {
      if (this.#prefills.get(context) === prefill) this.#prefills.delete(context);
    }
  }

  generate(request: GenerateArguments, call: Call<"generate">): Promise<ChatResult> {
    return this.#inTurn(request.context, async (conversation) => {
      const task = { input: request.input, maxTokens: this.#runtime.info.maxContextTokens };
      const prepared = await this.#prepare(conversation, task, call.signal);
      return generate(this.#runtime, conversation.cache, prepared, request, call);
    });
  }

  vocabulary(): Vocabulary {
    return this.#runtime.vocabulary;
  }

  loadWeights(checkpoint: Checkpoint): Promise<undefined> {
    return this.#alone(() => this.#runtime.loadWeights(checkpoint));
  }

  close(): Promise<undefined> {
    return this.#alone(() => this.#runtime.close());
  }

  publishStats(): void {
    if (!this.#runtime) return;
    const { scheduler, failure } = this.#runtime.loop;
    const { running, waitingCount, totals } = scheduler.roster;
    this.board.write({
      ...this.#cache.memory.stats(),
      running: running.size,
      waiting: waitingCount,
      contexts: this.#contexts.size,
      totals,
      failure: failure ? toWire(failure).code : null,
    });
  }

  get #cache(): Cache {
    return this.#runtime.cache;
  }

  async #prepare(
    conversation: Conversation,
    what: Pick<PrepareTask, "input" | "maxTokens" | "ahead">,
    signal: AbortSignal,
  ): Promise<Prepared> {
    if (signal.aborted) throw abortError(signal);
    const { memo, cache } = conversation;
    const task = { ...what, memo, previous: cache.previous?.tokens };
    const prepared = await this.#runtime.text.prepare(task, cache.tenant, signal);
    conversation.memo = prepared.memo;
    if (prepared.prompt.tokens.length === 0) {
      throw new ClmError("INVALID_ARGUMENT", "The prompt is empty. Give it at least one token.");
    }
    return prepared;
  }

  /** Runs `task` after the context's earlier calls. `toPrefill` is what that does to one that is under way. */
  #inTurn<T>(
    id: number,
    task: (conversation: Conversation) => T | Promise<T>,
    toPrefill: "stop" | "pause" | null = "stop",
  ): Promise<T> {
    if (toPrefill) this.#prefills.get(id)?.[toPrefill]();
    const before = this.#contexts.get(id) as Promise<Conversation>;
    const result = this.#barrier.then(() => before).then(task);
    this.#contexts.set(
      id,
      result.then(ignore, ignore).then(() => before),
    );
    return result;
  }

  async #alone(task: () => Promise<void>): Promise<undefined> {
    for (const prefill of this.#prefills.values()) prefill.stop();
    const result = Promise.all([this.#barrier, ...this.#contexts.values()]).then(task);
    this.#barrier = result.catch(ignore);
    await result;
  }
}
