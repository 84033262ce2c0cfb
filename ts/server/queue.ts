import { ApiError, clientGone, shuttingDown } from "./errors.js";

/** What the bodies of all open requests may weigh together. */
const MAX_HELD_BYTES = 2 ** 28;

/** One request's place, from its first header to the last byte of its reply. */
export interface Ticket {
  /** Aborts, with an `ApiError`, when the request must stop. */
  readonly signal: AbortSignal;
  /** Counts more of its body against what the server holds, or refuses it. */
  charge(bytes: number): void;
  /** Gives the place back. With a reason, it also stops the request's work. */
  end(reason?: ApiError): void;
}

const overloaded = (what: string): ApiError =>
  new ApiError(429, "queue_full", `The server holds as ${what} as it can. Try again shortly.`);

/** Bounds the requests that are open. The engine's scheduler decides which of them run. */
export class Queue {
  readonly #tickets = new Set<Ticket>();
  #bytes = 0;
  #drained: Promise<void> | null = null;
  #onEmpty = (): void => {};

  constructor(private readonly maxRequests: number) {}

  get size(): number {
    return this.#tickets.size;
  }

  get draining(): boolean {
    return this.#drained !== null;
  }

  /** Takes a place, which also ends when the client leaves. */
  enter(request: Request): Ticket {
    if (this.draining) throw shuttingDown();
    if (this.size >= this.maxRequests) throw overloaded("many requests");
    if (request.signal.aborted) throw clientGone();
    const controller = new AbortController();
    const leave = (): void => ticket.end(clientGone());
    let charged = 0;
    const ticket: Ticket = {
      signal: controller.signal,
      charge: (bytes) => {
        controller.signal.throwIfAborted();
        if (this.#bytes + bytes > MAX_HELD_BYTES) throw overloaded("much text");
        this.#bytes += bytes;
        charged += bytes;
      },
      end: (reason) => {
        if (!this.#tickets.delete(ticket)) return;
        // This also keeps the request alive: once one is collected, its signal no longer follows the client.
        request.signal.removeEventListener("abort", leave);
        this.#bytes -= charged;
        if (reason) controller.abort(reason);
        if (this.size === 0) this.#onEmpty();
      },
    };
    request.signal.addEventListener("abort", leave);
    this.#tickets.add(ticket);
    return ticket;
  }

  /** Refuses newcomers, and waits for the open requests. When `signal` aborts, it stops them. */
  async drain(signal?: AbortSignal): Promise<void> {
    this.#drained ??= new Promise((resolve) => {
      this.#onEmpty = resolve;
      if (this.size === 0) resolve();
    });
    const stop = (): void => {
      for (const ticket of this.#tickets) ticket.end(shuttingDown());
    };
    if (signal?.aborted) stop();
    signal?.addEventListener("abort", stop);
    await this.#drained;
    signal?.removeEventListener("abort", stop);
  }
}
