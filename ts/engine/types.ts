import type { PoolStats } from "../cache/memory/memory.js";
import type { ReuseName, ReusePolicy } from "../cache/reuse/policy.js";
import type { ModelCost } from "../model/cost.js";
import type { Progress as FileProgress, ModelConfig, Quantization } from "../model/types.js";
import type { EngineTotals } from "../scheduler/roster.js";
import type { ErrorCode } from "../support/errors.js";

/** Bytes done so far in one phase of opening a model. `check`, a GPU's self-check, comes once and has no bytes. */
export interface Progress extends Omit<FileProgress, "phase"> {
  phase: FileProgress["phase"] | "check";
}

export interface EngineOptions {
  /** A folder, a GGUF file, a Hugging Face id (for GGUF, as `owner/name:Q4_K_M`), or `random:<shape>`. */
  model: string;
  /** A commit, branch or tag of a model on the hub. `main` by default. */
  revision?: string;
  /** Quantises a 16-bit checkpoint or a random shape as it loads. */
  weights?: Quantization;
  /** Another model, whose tokenizer and chat template are used: for giving a random shape real text. */
  tokenizer?: string;
  /** A Jinja file that replaces the chat template, also that of `tokenizer`. */
  template?: string;
  /** `auto`, the default, takes the first NVIDIA GPU if the machine has one. */
  device?: "auto" | "cpu" | "cuda" | `cuda:${number}`;
  /** Device memory for keys, values and states. */
  cacheBytes?: number;
  /** Host memory for what a GPU's cache has no room for: by default a quarter of what is free, up to 32 GiB. */
  hostCacheBytes?: number;
  /** Threads of the CPU back end. By default, one for each core that the process's affinity and CPU quota allow. */
  threads?: number;
  /** `false` makes no drafts. They change a reply's speed, and none of its tokens. */
  speculate?: boolean;
  onProgress?: (progress: Progress) => void;
  /** Cancels the self-check, the download and the load. It has no effect once the engine is open. */
  signal?: AbortSignal;
}

export interface ContextOptions {
  /** `exact` by default. */
  reuse?: ReuseName | ReusePolicy;
  /** Contexts that name the same namespace share exact prefixes. Without one, only forks do. */
  namespace?: string;
}

/** What an engine runs, and on what. */
export interface EngineInfo {
  model: string;
  /** These two are there if the options had them. */
  revision?: string;
  weights?: Quantization;
  family: ModelConfig["family"];
  /** The verdict of `clm bench fidelity` on `suffix`, if it has given one on these very weights. */
  fidelity?: "passed" | "failed";
  /** Whether `clm rl` made these weights. */
  trained?: true;
  device: "cpu" | `cuda:${number}`;
  deviceName: string;
  threads: number;
  vocabSize: number;
  /** The most that a prompt and its reply may hold: the model's positions, or the cache if that is less. */
  maxContextTokens: number;
  cacheBytes: number;
  hostCacheBytes: number;
  pageBytes: number;
  /** Of one DeltaNet state; 0 on dense models. */
  stateBytes: number;
  cost: ModelCost;
}

export interface EngineStats {
  pages: PoolStats;
  states: PoolStats;
  /** Requests that have their memory, and those that wait for it. */
  running: number;
  waiting: number;
  contexts: number;
  totals: EngineTotals;
  /** Why the engine takes no more requests, such as `DEVICE_ERROR` or `CLOSED`. Null while it does. */
  failure: ErrorCode | null;
}
