import { abortError, ClmError } from "../../support/errors.js";
import type {
  ChatRequest,
  ChatResult,
  CompletionRequest,
  CompletionResult,
  PrefillRequest,
  PrefillResult,
  PromptUsage,
  StreamEvent,
} from "../../text/chat.js";
import type { EngineInfo } from "../types.js";
import { Backlog } from "./backlog.js";
import type { Channel, Lease } from "./channel.js";
import { onAbort } from "./on-abort.js";
import {
  type CheckedRequest,
  readChatRequest,
  readCompletionRequest,
  readPrefillRequest,
} from "./requests.js";

/** Closes the contexts that were dropped without it. */
const abandoned = new FinalizationRegistry<{ channel: Channel; context: number }>(({ channel, context }) =>
  channel.notify("closeContext", { context }),
);

/** One evolving conversation. Its calls run one after another, in the order in which they were made. */
export class Context implements AsyncDisposable {
  readonly #lease: Lease;
  readonly #id: number;
  #closing: Promise<void> | null = null;

  /** @internal Contexts come from `engine.createContext` and `context.fork`. */
  constructor(
    lease: Lease,
    id: number,
    /** The engine's. */
    readonly info: Readonly<EngineInfo>,
  ) {
    this.#lease = lease;
    this.#id = id;
    abandoned.register(this, { channel: lease.channel, context: id }, this);
  }

  get #channel(): Channel {
    return this.#lease.channel;
  }

  /** Answers `messages`, reusing what the policy allows of the context's earlier text. */
  async chat(request: ChatRequest): Promise<ChatResult> {
    const calledAt = process.hrtime.bigint();
    return this.#generate(readChatRequest(request), calledAt);
  }

  /**
   * The same as `chat`, or as `complete` if given a `prompt`, piece by piece. It starts with the loop, and
   * leaving the loop cancels it. A loop that falls behind gets the text that it missed as one piece.
   */
  async *stream(request: ChatRequest | CompletionRequest): AsyncGenerator<StreamEvent, void> {
    const calledAt = process.hrtime.bigint();
    const { signal, ...checked } = this.#read(request);
    if (signal?.aborted) throw abortError(signal);
    const leaving = new AbortController();
    const leave = (): void => leaving.abort(signal?.reason);
    const stopWatching = onAbort(signal, leave);
    const backlog = new Backlog();
    const result = this.#generate({ ...checked, signal: leaving.signal }, calledAt, backlog.add);
    result.then(backlog.end, backlog.end);
    try {
      while (await backlog.hasMore()) {
        if (signal?.aborted) throw abortError(signal);
        yield* backlog.take();
      }
      yield { type: "finish", ...(await result) };
    } finally {
      stopWatching();
      if (!backlog.ended) leave();
    }
  }

  /** Continues raw text or token ids, with no chat template. */
  async complete(request: CompletionRequest): Promise<CompletionResult> {
    const calledAt = process.hrtime.bigint();
    const { message, ...rest } = await this.#generate(
      readCompletionRequest(request, this.info.vocabSize),
      calledAt,
    );
    return { text: message.content, ...rest } as CompletionResult;
  }

  /** The token counts that a request would have now, without running it. The prompt may be over-long. */
  async plan(request: ChatRequest | CompletionRequest): Promise<PromptUsage> {
    const { input, signal } = this.#read(request);
    return this.#channel.call("plan", { context: this.#open(), input }, { signal });
  }

  /**
   * Computes a prompt before it is needed, in capacity that no request wants. The context's next call does not
   * wait for it: that call ends it, and keeps what it has done. After `plan` and `fork` it goes on.
   */
  async prefill(request: PrefillRequest): Promise<PrefillResult> {
    const { exact, prompt } = readPrefillRequest(request);
    const { input, signal } = this.#read(prompt);
    return this.#channel.call("prefill", { context: this.#open(), input, exact }, { signal });
  }

  /** @internal A reply of one token, which computes a prompt in its fair turn for forks to start from. */
  async prime(request: ChatRequest | CompletionRequest): Promise<ChatResult> {
    const calledAt = process.hrtime.bigint();
    return this.#generate(this.#read({ ...request, maxTokens: 1 }), calledAt);
  }

  /** A branch that starts with this context's cache, as the calls made so far leave it. */
  fork(): Context {
    const child = this.#channel.nextId();
    this.#channel.notify("fork", { context: this.#open(), child });
    return new Context(this.#lease, child, this.info);
  }

  /** Drops the moved state, and all cached text that no other context uses. The next reply is exact. */
  async forget(): Promise<void> {
    await this.#channel.call("forget", { context: this.#open() });
  }

  /** Waits for the calls made so far, then releases the context's cache. */
  close(): Promise<void> {
    abandoned.unregister(this);
    // It can fail only because the engine has gone, and the cache with it.
    this.#closing ??= this.#channel.call("closeContext", { context: this.#id }).catch(() => {});
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** The context's id, for as long as it takes calls. */
  #open(): number {
    if (this.#closing) throw new ClmError("CLOSED", "The context is closed. Create another.");
    this.#channel.requireOpen();
    return this.#id;
  }

  #read(request: unknown): CheckedRequest {
    const raw = (request as CompletionRequest | undefined)?.prompt != null;
    return raw ? readCompletionRequest(request, this.info.vocabSize) : readChatRequest(request);
  }

  async #generate(
    { input, options, signal }: CheckedRequest,
    calledAt: bigint,
    onUpdate?: (events: StreamEvent[]) => void,
  ): Promise<ChatResult> {
    const request = {
      context: this.#open(),
      input,
      options,
      stream: onUpdate !== undefined,
      calledAt,
    };
    return this.#channel.call("generate", request, { signal, onUpdate });
  }
}
