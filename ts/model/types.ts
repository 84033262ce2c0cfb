/** The geometry of a supported model, the same for every family. The addon reads it as it stands. */
export interface ModelConfig {
  family: "qwen3_5" | "qwen3" | "qwen2" | "llama" | "smollm3";
  /** The mixer of each layer. Attention without RoPE knows nothing of positions, so a move leaves its keys alone. */
  layers: ("attention" | "attention without rope" | "deltanet")[];
  hiddenSize: number;
  mlpSize: number;
  /** Rows of the embedding, padding included. */
  vocabSize: number;
  maxPositions: number;
  /** The head is the embedding. Until the weights have been read, this is only what the config claims. */
  tiedEmbeddings: boolean;
  normEpsilon: number;
  /** Layer, final, query and key norms multiply by 1 + w. */
  zeroCenteredNorms: boolean;
  attention: {
    queryHeads: number;
    kvHeads: number;
    headSize: number;
    qkNorm: boolean;
    qkvBias: boolean;
    /** `q_proj` also emits a sigmoid gate for each head. */
    outputGate: boolean;
  };
  rope: {
    /** Radians a position for each rotated pair, scaling applied; twice as many dimensions rotate. */
    frequencies: number[];
    /** YaRN's factor on cos and sin, else 1. */
    amplitude: number;
  };
  /** Null on dense models. */
  deltaNet: { keyHeads: number; valueHeads: number; keySize: number; valueSize: number } | null;
  /** Only on a mixture of experts. `mlpSize` is then that of its `denseLayers`. */
  experts?: Experts;
  /** Only if the device is to run Qwen3.5's MTP layer, which then guesses among the ids below `guessedTokens`. */
  mtp?: { guessedTokens: number };
  /** How matrices are kept on the device, by their slot in the manifest. One that is not listed is bf16. */
  formats?: Record<string, Band[]>;
}

/** A router picks `chosen` of `count` MLPs, each `size` wide, for each token. */
export interface Experts {
  count: number;
  chosen: number;
  size: number;
  /** Of one more expert, which every token takes, behind a sigmoid gate. 0 if there is none. */
  sharedSize: number;
  /** Whether the weights of the chosen are scaled to a sum of 1. */
  normalized: boolean;
  /** The layers that have a plain MLP instead. */
  denseLayers: number[];
}

/** See weight-formats.ts. */
export type WeightFormat =
  | ("bf16" | "q4" | "q4-offset" | "q4-offset-64" | "q4-table")
  | ("q5" | "q5-offset" | "q6" | "q8" | "wide" | "fp8");

/** Consecutive rows of a matrix that share a format. */
export interface Band {
  rows: number;
  format: WeightFormat;
}

/** See formats/stored-types.ts. */
export type DataType =
  | ("BF16" | "F16" | "F32" | "F8_E4M3" | "INT4")
  | ("Q8_0" | "Q4_0" | "Q4_1" | "Q5_0" | "Q5_1" | "Q4_K" | "Q5_K" | "Q6_K" | "IQ4_NL" | "IQ4_XS");

/** What `createEngine({ weights })` may ask for. */
export type Quantization = "int8" | "int4";

/** Where one tensor of the language model lies. */
export interface TensorEntry {
  /** In safetensors, without any leading `model.` and `language_model.`: `layers.0.mlp.up_proj.weight`. */
  name: string;
  path: string;
  /** Of the first element, from the start of the file. */
  offset: number;
  dtype: DataType;
  /** In weights, however they are packed. */
  shape: number[];
  /** `F8_E4M3` and `INT4` have a scale, and perhaps a code that means 0, for each tile of this size. */
  tiles?: { rows: number; columns: number; scales: TensorEntry; zeroPoints?: TensorEntry };
}

/** A model whose files are on disk and consistent. Plain data, so it crosses threads. */
export interface Checkpoint {
  /** What the caller asked for. */
  name: string;
  config: ModelConfig;
  /** Whether `clm rl` made the weights. */
  trained?: true;
  /** What holds the tensors: safetensors unless it says otherwise. */
  container?: "safetensors" | "gguf";
  /** Where the tokenizer and template lie. Null stands for those in `ggufHeader`, or else the built-in ones. */
  folder: string | null;
  ggufHeader?: Uint8Array;
  /** The text of a chat template that replaces theirs. */
  template?: string;
  /** Null for `random:<shape>`. */
  tensors: TensorEntry[] | null;
  /** If it has a usable MTP layer: the config with that layer, and the further tensors. */
  mtp?: { config: ModelConfig; tensors: TensorEntry[] };
  /** End-of-sequence ids from `config.json` and `generation_config.json`, or from GGUF metadata. */
  stopIds: number[];
  /** For requests that give none of their own. */
  sampling: SamplingDefaults & { withoutThinking?: SamplingDefaults };
}

export interface SamplingDefaults {
  temperature: number;
  topP: number;
  topK: number;
  minP?: number;
}

/** Bytes done so far in one phase of opening a model. */
export interface Progress {
  phase: "download" | "load";
  doneBytes: number;
  totalBytes: number;
}

/** How a model is opened. */
export interface OpenOptions {
  onProgress?: (progress: Progress) => void;
  signal?: AbortSignal;
  /** False reads only the config, the tokenizer and the headers that give `config.formats`. `tensors` is null. */
  weights?: boolean;
  /** Gets the config, with its formats, before weights are downloaded. By throwing it spares the download. */
  admit?: (config: ModelConfig) => void;
  /** Gives 16-bit or random weights smaller formats. */
  quantize?: Quantization;
  /** A commit, branch or tag on the hub. */
  revision?: string;
  /** Another model, whose tokenizer, template and stop tokens replace this one's. */
  tokenizer?: string;
  /** A Jinja file that replaces the chat template. */
  template?: string;
}
