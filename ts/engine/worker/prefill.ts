// A prompt that is computed ahead of need, for as long as its context is not wanted for anything else.
import type { CacheContext } from "../../cache/context.js";
import type { StepLoop } from "../../device/loop.js";
import type { Job } from "../../scheduler/job.js";
import { abortError, ClmError } from "../../support/errors.js";
import type { PrefillResult } from "../../text/chat.js";
import type { Prepared } from "../text-pool/worker.js";

export class Prefill {
  readonly result: PrefillResult = { complete: false, computedTokens: 0 };
  #attempt = new AbortController();
  #stopped = false;

  /** `signal` is the caller's. */
  constructor(
    private readonly exact: boolean,
    private readonly signal: AbortSignal,
  ) {
    signal.addEventListener("abort", () => this.stop());
  }

  /** Whether there is no call for another `attempt`. */
  get ended(): boolean {
    return this.#stopped || this.result.complete;
  }

  /** Ends the attempt under way, or the next one, for a call after which it may go on. */
  pause(): void {
    this.#attempt.abort();
  }

  /** Ends it for good. What it has computed stays cached. */
  stop(): void {
    this.#stopped = true;
    this.pause();
  }

  /** Works until the prompt is cached, or until `pause` or `stop`. */
  async attempt(
    loop: StepLoop,
    context: CacheContext,
    prepare: (signal: AbortSignal) => Promise<Prepared>,
  ): Promise<void> {
    const { signal } = this.#attempt;
    const jobs: Job[] = [];
    try {
      const { prompt } = await prepare(signal);
      const request = { context, prompt: { ...prompt, exact: this.exact } };
      if (context.policy.prefix) await loop.run(request, signal, (job) => jobs.push(job));
      this.result.complete = true;
    } catch (error) {
      if (this.signal.aborted) throw abortError(this.signal);
      if (!(error instanceof ClmError && error.code === "ABORTED")) throw error;
    } finally {
      for (const job of jobs) this.result.computedTokens += job.computedTokens;
      if (!this.#stopped) this.#attempt = new AbortController();
    }
  }
}
