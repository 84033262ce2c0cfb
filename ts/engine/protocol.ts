// What passes between the handles and the scheduler's thread.
import type { ReusePolicy } from "../cache/reuse/policy.js";
import type { Card, CardSettings } from "../device/addon.js";
import type { Checkpoint, Progress } from "../model/types.js";
import type { WireError } from "../support/errors.js";
import type { ChatResult, GenerationOptions, PrefillResult, PromptUsage, StreamEvent } from "../text/chat.js";
import type { Vocabulary } from "../text/types.js";
import type { PromptInput } from "./text-pool/worker.js";
import type { EngineInfo } from "./types.js";

export interface OpenArguments {
  checkpoint: Checkpoint;
  device: string;
  threads: number;
  speculate: boolean;
  cacheBytes?: number;
  hostCacheBytes?: number;
  /** For a GPU: what passed its self-check. */
  settings?: CardSettings;
}

export interface GenerateArguments {
  context: number;
  input: PromptInput;
  options: Omit<GenerationOptions, "signal">;
  /** Whether to send the reply's events as they come. */
  stream: boolean;
  /** `process.hrtime.bigint()` at the call, which all threads share. */
  calledAt: bigint;
}

/** Each method's arguments, result, and what it may send on the way. */
export interface Methods {
  identify: [number, Card, never];
  open: [OpenArguments, EngineInfo, Progress];
  createContext: [{ context: number; policy: ReusePolicy; namespace?: string }, undefined, never];
  fork: [{ context: number; child: number }, undefined, never];
  forget: [{ context: number }, undefined, never];
  closeContext: [{ context: number }, undefined, never];
  plan: [{ context: number; input: PromptInput }, PromptUsage, never];
  prefill: [{ context: number; input: PromptInput; exact: boolean }, PrefillResult, never];
  generate: [GenerateArguments, ChatResult, StreamEvent[]];
  vocabulary: [undefined, Vocabulary, never];
  loadWeights: [Checkpoint, undefined, never];
  close: [undefined, undefined, never];
}

export type Method = keyof Methods;

/** One call, as its handler sees it. */
export interface Call<M extends Method> {
  signal: AbortSignal;
  send(update: Methods[M][2]): void;
}

export type ToWorker = { id: number; method: Method; argument: unknown } | { id: number; method: "abort" };

export type FromWorker =
  { id: number; update: unknown } | { id: number; result: unknown } | { id: number; error: WireError };
