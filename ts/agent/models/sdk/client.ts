// Asks a language model until it answers: waits out failures, and adapts to refusals.

import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { abortError, ClmError } from "../../../support/errors.js";
import { oneLine } from "../../../support/format.js";
import type { ChatRequest, Message } from "../../../text/chat.js";
import type { ModelInfo } from "../model.js";
import { asUnread, UnwantedCallError } from "../withheld.js";
import { type ProviderOptions, toCall } from "./call.js";
import { signatureField } from "./chat-extras.js";
import { backoffMs, classify, type Failure } from "./failure.js";
import { readKept } from "./kept.js";
import { type Lesson, lessonsFrom, type Sent } from "./lessons.js";
import { sourceOf, type Target } from "./prompt.js";
import { type Answer, collectReply } from "./reply.js";

/** The options of every hosted model. */
export interface ClientOptions {
  /** The model's length, so that the default budget fits it. */
  maxContextTokens?: number;
  /** Retries of one request after a 429, a 5xx or a dropped connection. 8. */
  retries?: number;
  /** The first wait, which doubles up to a minute. `Retry-After` overrides it. 1,000. */
  backoffMs?: number;
  /** Called before each wait. */
  onRetry?(retry: { reason: string; delayMs: number }): void;
}

/** The schema of `ClientOptions`, to extend. */
export const clientSchema = z.strictObject({
  maxContextTokens: z.int().positive().optional(),
  retries: z.int().nonnegative().default(8),
  backoffMs: z.number().nonnegative().default(1000),
  onRetry: z.custom<ClientOptions["onRetry"]>((value) => typeof value === "function").optional(),
});

/** The way to the model for one attempt. `fields` are those that it adds to the request and could do without. */
export interface Line extends Omit<Target, "lessons">, Partial<Pick<Sent, "fields" | "mayMove">> {
  providerOptions?: ProviderOptions;
}

/** Opens a line that heeds `lessons`. */
export type Dial = (lessons: ReadonlySet<Lesson>) => Promise<Line> | Line;

/** A host, as messages speak of it. */
export interface Host {
  name: string;
  /** What to check after a failure with this status. */
  advice(status: number | undefined): string;
  /** Its credentials, which are taken out of all text. */
  secrets: readonly (string | undefined)[];
}

/** Shorter keys are placeholders such as "none", which also occur in ordinary text. */
const SHORTEST_SECRET = 8;
/** A server that has never answered is likelier a wrong URL than an outage. */
const RETRIES_BEFORE_CONTACT = 2;

/** The values of the variables from which providers read their keys. */
export function keysInEnvironment(): string[] {
  const names = Object.keys(process.env).filter((name) => /_(API_KEY|AUTH_TOKEN)$/.test(name));
  return names.map((name) => `${process.env[name]}`.trim());
}

/** All that one process knows of one hosted model. Its agents share it. */
export class Client {
  /** The model's `info`, with the length that a refusal has stated. Agents lower their limits by it. */
  readonly learnt: ModelInfo;
  readonly #lessons = new Set<Lesson>();
  #hasAnswered = false;

  constructor(
    info: ModelInfo,
    private readonly host: Host,
    private readonly options: z.output<typeof clientSchema>,
  ) {
    this.learnt = { ...info };
  }

  /** Whether the host has shown itself to be `clm serve`. */
  get isOurs(): boolean {
    return this.#lessons.has("is ours");
  }

  redact(text: string): string {
    return this.host.secrets.reduce<string>(
      (rest, secret) =>
        secret && secret.length >= SHORTEST_SECRET ? rest.replaceAll(secret, "[API key]") : rest,
      text,
    );
  }

  async chat(request: ChatRequest, dial: Dial): Promise<Answer> {
    const { signal } = request;
    const mayCall = Boolean(request.tools?.length) && request.toolChoice !== "none";
    // What a refusal suggests is only a guess, until a request that heeds it succeeds.
    const lessons = new Set(this.#lessons);
    for (let retry = 0; ; ) {
      const { providerOptions, fields = [], mayMove, ...line } = await dial(lessons);
      const source = sourceOf(line.model);
      noteSignatures(request.messages, source, lessons);
      const { options, sent, digest } = toCall(request, { ...line, lessons }, providerOptions);
      let failure: Failure;
      try {
        const { stream } = await line.model.doStream(options);
        this.#hasAnswered = true;
        const answer = await collectReply(stream, { source, after: digest }, mayCall);
        if (answer.isOurs) lessons.add("is ours");
        noteSignatures([answer.message], source, lessons);
        for (const lesson of lessons) this.#lessons.add(lesson);
        return answer;
      } catch (error) {
        if (signal?.aborted) throw abortError(signal);
        // A context of our own engine, behind its AI SDK provider.
        if (error instanceof ClmError) throw error;
        failure = classify(error);
      }
      this.#hasAnswered ||= failure.status !== undefined;
      if (failure.kind === "bad-call" && mayCall) {
        // The same request would often fail again, unless the model is told.
        const content = asUnread("", this.#quote(failure));
        return { message: { role: "assistant", content }, finishReason: "stop", isOurs: false };
      }
      this.learnt.maxContextTokens = failure.maxContextTokens ?? this.learnt.maxContextTokens;
      const taught = lessonsFrom(failure, { ...sent, fields: [...sent.fields, ...fields], mayMove });
      const news =
        ["fatal", "transient"].includes(failure.kind) &&
        taught.find((each) => each.some((lesson) => !lessons.has(lesson)));
      if (news) for (const lesson of news) lessons.add(lesson);
      else await this.#waitOrThrow(failure, retry++, signal);
    }
  }

  #quote({ reason }: Failure): string {
    return oneLine(this.redact(reason), 500);
  }

  async #waitOrThrow(failure: Failure, retry: number, signal: AbortSignal | undefined): Promise<void> {
    const { retries, onRetry } = this.options;
    // Errors get no cause, because a server may echo the key in it.
    const reason = this.#quote(failure);
    const said = `The request to ${this.host.name} failed: ${reason}.`;
    if (failure.kind === "too-long") throw new ClmError("PROMPT_TOO_LONG", said);
    if (failure.kind === "mismatch") throw new ClmError("SCHEMA_MISMATCH", said);
    const allowed = this.#hasAnswered ? retries : Math.min(retries, RETRIES_BEFORE_CONTACT);
    if (failure.kind === "bad-call" && retry >= allowed) throw new UnwantedCallError(said);
    if (failure.kind === "fatal" || retry >= allowed)
      throw new ClmError("ENDPOINT_FAILED", `${said} ${this.host.advice(failure.status)}`);
    const delayMs = backoffMs(failure, retry, this.options.backoffMs);
    onRetry?.({ reason, delayMs });
    await sleep(delayMs, undefined, { signal }).catch(() => {
      if (signal) throw abortError(signal);
    });
  }
}

/** A model that signs its calls as Gemini does will want a signature on every call. */
function noteSignatures(messages: readonly Message[], source: string, lessons: Set<Lesson>): void {
  const kept = readKept(messages.findLast(({ provider }) => provider !== undefined)?.provider);
  const field = kept?.source === source && signatureField(kept);
  if (field) lessons.add(`needs ${field}`);
}
