// What a failed request means, and how long to wait before the next.

import { z } from "zod";
import { BAD_CALL } from "../withheld.js";

const TOO_LONG = new RegExp(
  [
    "context[ _-]?(length|size|window|limit)",
    "(prompt|input|request|messages?) (is |are )?too long",
    "maximum (model|prompt|input|sequence) length",
    "(input|prompt)[ _](length|tokens?|size)[^.]{0,60}(exceed|longer than|should be)",
    "exceed[^.]{0,30}(allowed length|model token limit)",
    "too many (input|prompt) tokens",
    "reduce the length of the messages",
    String.raw`must have less than \d+ tokens|max_new_tokens\W+must be <=`,
  ].join("|"),
  "i",
);
const STATED_LENGTH =
  /(?:context (?:length|size|window)|(?:allowed|model|prompt) length|tokens allowed|token limit)(?: is| of|:)? \(?(\d{3,})|> (\d{3,})|limit (\d{3,}), requested/i;
/** One request is over a limit on tokens a minute, so no wait can help. */
const OVER_RATE = /request too large.*limit \d+, requested/i;
/** The account is at fault, whatever the words say of tokens. */
const OF_ACCOUNT = [401, 402, 403];
/** What `clm serve` says of a call that its grammar could not hold to the schema. */
const MISMATCH = /The reply does not fit tools\[/;
/** The AI SDK's errors that the same request would meet again. */
const LASTING = /^AI_(Load|InvalidArgument|InvalidPrompt|Unsupported|NoSuch|TypeValidation)/;
const MAX_BACKOFF_MS = 60_000;
const MAX_RETRY_AFTER_MS = 600_000;

/** A failure, as far as the client cares. */
export interface Failure {
  /** The server's words, with the chain of causes. */
  reason: string;
  /** Absent if the connection failed, or the stream did and named none. */
  status?: number;
  kind: "too-long" | "mismatch" | "bad-call" | "transient" | "fatal";
  /** The field that the server gave as the fault, apart from its words. */
  param?: string;
  retryAfterMs?: number;
  /** The model's length, where a refusal states it. */
  maxContextTokens?: number;
}

/** What we read of an `APICallError`, or of the plain object that an error inside a stream is. */
interface Thrown {
  name?: string;
  message?: string;
  code?: unknown;
  param?: unknown;
  cause?: unknown;
  statusCode?: number;
  responseHeaders?: Record<string, string>;
  responseBody?: string;
  /** The body, if it had the shape that the protocol gives errors. */
  data?: { error?: { code?: unknown; param?: unknown } };
}

function retryAfterMs(header: string | undefined): number | undefined {
  if (!header) return undefined;
  const ms = Number.isNaN(Number(header)) ? Date.parse(header) - Date.now() : 1000 * Number(header);
  return Number.isNaN(ms) ? undefined : Math.min(MAX_RETRY_AFTER_MS, Math.max(0, ms));
}

/** The longest path among `issues`. Of a union's branches, that is the one which came closest. */
function deepestPath(issues: readonly z.core.$ZodIssue[]): PropertyKey[] {
  return issues
    .map((issue) => [
      ...issue.path,
      ...(issue.code === "invalid_union" ? deepestPath(issue.errors.flat()) : []),
    ])
    .reduce((longest, path) => (path.length > longest.length ? path : longest), []);
}

function wordsOf(error: Thrown): string {
  const { issues } = (error.cause ?? {}) as Partial<z.ZodError>;
  if (error.name === "AI_TypeValidationError" && issues)
    return `The field ${z.core.toDotPath(deepestPath(issues))} has a shape that cannot be read`;
  // OpenRouter's message is a stock phrase, and the words of the provider behind it are in `raw`.
  if (error.responseBody && (!error.data || error.responseBody.includes('"raw"'))) return error.responseBody;
  const messages: string[] = [];
  for (let link: unknown = error; link && messages.length < 4; link = (link as Thrown).cause)
    messages.push((link as Thrown).message ?? JSON.stringify(link));
  return messages.map((message) => String(message).replace(/\.$/, "")).join(": ");
}

/** Reads whatever a language model threw, or put in its stream as an error. */
export function classify(thrown: unknown): Failure {
  const error: Thrown = typeof thrown === "object" && thrown ? thrown : { message: String(thrown) };
  const { code = error.code, param = error.param } = error.data?.error ?? {};
  const ofResponse = (error.statusCode ?? 0) >= 300 ? error.statusCode : undefined;
  // A router that has begun its stream can give a status only as the code of an error in it.
  const status = ofResponse ?? (/^[45]\d\d$/.test(`${code}`) ? Number(code) : undefined);
  const reason = [status, wordsOf(error)].filter(Boolean).join(" ");
  if (OF_ACCOUNT.includes(status ?? 0)) return { reason, status, kind: "fatal" };
  // First, because the error may quote anything that the model wrote.
  if (BAD_CALL.test(`${code} ${reason}`)) return { reason, status, kind: "bad-call" };
  if (status === 413 || OVER_RATE.test(reason) || (status !== 429 && TOO_LONG.test(`${code} ${reason}`))) {
    const stated = STATED_LENGTH.exec(reason)?.slice(1).join("");
    return { reason, status, kind: "too-long", maxContextTokens: stated ? Number(stated) : undefined };
  }
  if (MISMATCH.test(reason)) return { reason, status, kind: "mismatch" };
  const isTransient = ofResponse
    ? ofResponse >= 500 || [408, 409, 429].includes(ofResponse)
    : !LASTING.test(`${error.name}`);
  return {
    reason,
    status,
    kind: isTransient && code !== "insufficient_quota" ? "transient" : "fatal",
    param: typeof param === "string" ? param : undefined,
    retryAfterMs: retryAfterMs(error.responseHeaders?.["retry-after"]),
  };
}

/** The wait before retry number `retry`, from 0: what the server asked for, else doubling with jitter. */
export function backoffMs(failure: Failure, retry: number, firstMs: number): number {
  return failure.retryAfterMs ?? Math.min(MAX_BACKOFF_MS, firstMs * 2 ** retry) * (1 - Math.random() / 4);
}
