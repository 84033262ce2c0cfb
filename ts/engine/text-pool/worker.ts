// A Piscina worker. It keeps nothing between tasks: a context sends along what it had last time.
import { workerData } from "node:worker_threads";
import { findSpans } from "../../cache/reuse/diff.js";
import type { Prompt } from "../../cache/reuse/planner.js";
import type { Checkpoint } from "../../model/types.js";
import { ClmError, toWire, type WireError } from "../../support/errors.js";
import type { AssistantMessage, ChatPrompt } from "../../text/chat.js";
import {
  type Codec,
  type EncodeMemo,
  loadCodec,
  type ReplyFormat,
  type Vocabulary,
} from "../../text/index.js";
import { encodeAhead } from "./ahead.js";

/** A prompt in any of its forms. */
export type PromptInput = ChatPrompt | string | Int32Array;

export interface PrepareTask {
  input: PromptInput;
  memo?: EncodeMemo;
  /** The text to find surviving spans in. */
  previous?: Int32Array;
  /** A prompt that is far longer is refused early. */
  maxTokens?: number;
  /** Whether it is wanted for the call after this one: see ahead.ts. */
  ahead?: boolean;
}

export interface Prepared {
  prompt: Prompt;
  memo?: EncodeMemo;
  /** Null for a raw prompt. */
  reply: ReplyFormat | null;
}

export type Outcome<T> = { value: T } | { error: WireError };

const loading = loadCodec(workerData as Checkpoint);
// A failure is reported by the first task.
loading.catch(() => {});

async function withCodec<T>(task: (codec: Codec) => T | Promise<T>): Promise<Outcome<T>> {
  try {
    return { value: await task(await loading) };
  } catch (error) {
    return { error: toWire(error) };
  }
}

export function vocabulary(): Promise<Outcome<Vocabulary>> {
  return withCodec((codec) => codec.vocabulary);
}

export interface CheckTask {
  /** A grammar's `json`. */
  spec: string;
  message: AssistantMessage;
  whole: boolean;
}

export function check({ spec, message, whole }: CheckTask): Promise<Outcome<void>> {
  return withCodec(async () => {
    const { checkReply } = await import("../../text/grammar/check.js");
    checkReply(JSON.parse(spec), message, whole);
  });
}

/** `aborted` is one shared word, which the pool sets once the request has gone. */
export default function prepare(task: PrepareTask & { aborted: Int32Array }): Promise<Outcome<Prepared>> {
  const { input, memo, previous, maxTokens, ahead, aborted } = task;
  const checkWanted = (): void => {
    if (Atomics.load(aborted, 0)) throw new ClmError("ABORTED", "The operation was aborted.");
  };
  const limits = { maxTokens, checkWanted };
  return withCodec((codec) => {
    checkWanted();
    const encodeChat = (prompt: ChatPrompt) => codec.encodeChat(prompt, memo, limits);
    const raw = typeof input === "string" ? codec.encodeText(input, limits) : input;
    const encoded =
      raw instanceof Int32Array
        ? { ids: raw, boundaries: [], bodies: [], memo, reply: null }
        : ahead
          ? encodeAhead(raw, encodeChat)
          : encodeChat(raw);
    const { ids: tokens, boundaries, bodies, ...rest } = encoded;
    checkWanted();
    return {
      prompt: { tokens, boundaries, bodies, candidates: previous ? findSpans(previous, tokens) : [] },
      ...rest,
    };
  });
}
