// Small, seeded Hugging Face folders of every family. The files in test/fixtures depend on every byte
// of them: after a change here, make those again with test/reference/make_fixtures.py.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseConfig } from "../../ts/model/config.js";
import { elementCount } from "../../ts/model/cost.js";
import { tensorShapes } from "../../ts/model/formats/names.js";
import { shapeConfig } from "../../ts/model/shapes.js";
import type { ModelConfig, TensorEntry } from "../../ts/model/types.js";
import { chatMlTemplate, chatMlTokenizer } from "../../ts/text/chatml.js";

type Dtype = TensorEntry["dtype"];

interface Recipe {
  dtype: Dtype;
  config: Record<string, unknown>;
  /** Laid out as Qwen's own files are: a nested config, a longer prefix, vision and MTP tensors. */
  multimodal?: boolean;
  shards?: number;
  /** Each matrix of a layer's experts is one tensor, and gate and up share theirs. */
  fused?: boolean;
  /** Of a real model's size: its matrices repeat their noise, and its tokenizer has a word for every id. */
  fullSize?: boolean;
}

const heads = (queries: number, keys: number, size: number) => ({
  num_attention_heads: queries,
  num_key_value_heads: keys,
  head_dim: size,
});

function hybrid(layers: string, keyHeads: number, valueHeads: number, rope: object = {}) {
  return {
    model_type: "qwen3_5_text",
    num_hidden_layers: layers.length,
    layer_types: [...layers].map((kind) => (kind === "A" ? "full_attention" : "linear_attention")),
    linear_num_key_heads: keyHeads,
    linear_num_value_heads: valueHeads,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    linear_conv_kernel_dim: 4,
    rope_parameters: { rope_type: "default", rope_theta: 1e4, partial_rotary_factor: 0.25, ...rope },
  };
}

const YARN = { rope_type: "yarn", factor: 4, original_max_position_embeddings: 8192 };
const LLAMA3 = {
  rope_type: "llama3",
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 128,
};
const dense = (family: string, layers: number) => ({
  model_type: family,
  num_hidden_layers: layers,
  rope_theta: 1e4,
});

const RECIPES = {
  "hybrid-1": {
    dtype: "BF16",
    multimodal: true,
    config: { ...hybrid("DDDA", 2, 2), ...heads(4, 1, 256), tie_word_embeddings: true },
  },
  "hybrid-2": { dtype: "BF16", shards: 3, config: { ...hybrid("DADA", 2, 4), ...heads(4, 2, 128) } },
  "hybrid-3": {
    dtype: "F32",
    config: { ...hybrid("DADA", 2, 6, YARN), ...heads(6, 1, 64), vocab_size: 397 },
  },
  "hybrid-experts": {
    dtype: "BF16",
    fused: true,
    config: {
      ...hybrid("DADA", 2, 6),
      ...heads(4, 2, 64),
      ...{ model_type: "qwen3_5_moe_text", num_experts: 8, num_experts_per_tok: 3 },
      ...{ moe_intermediate_size: 32, shared_expert_intermediate_size: 96 },
    },
  },
  "qwen3-experts": {
    dtype: "BF16",
    shards: 2,
    config: {
      ...dense("qwen3_moe", 6),
      ...heads(4, 2, 64),
      ...{ hidden_size: 96, num_experts: 6, num_experts_per_tok: 2, moe_intermediate_size: 48 },
      ...{ decoder_sparse_step: 2, mlp_only_layers: [3] },
    },
  },
  "one-layer-experts": {
    dtype: "BF16",
    config: {
      ...dense("qwen3_moe", 1),
      ...heads(4, 2, 64),
      ...{ num_local_experts: 20, num_experts_per_tok: 4, moe_intermediate_size: 64, norm_topk_prob: true },
    },
  },
  qwen3: { dtype: "BF16", config: { ...dense("qwen3", 3), ...heads(4, 2, 128), tie_word_embeddings: true } },
  qwen2: { dtype: "F16", config: { ...dense("qwen2", 2), ...heads(7, 1, 64), hidden_size: 112 } },
  llama: {
    dtype: "F32",
    config: {
      ...dense("llama", 2),
      ...heads(6, 2, 64),
      hidden_size: 96,
      rope_scaling: LLAMA3,
      vocab_size: 401,
    },
  },
  smollm3: {
    dtype: "BF16",
    config: {
      ...dense("smollm3", 4),
      ...heads(4, 2, 64),
      no_rope_layer_interval: 2,
      tie_word_embeddings: true,
      pad_token_id: null,
    },
  },
  "one-layer-unrotated": {
    dtype: "BF16",
    config: {
      ...dense("smollm3", 1),
      ...heads(4, 2, 64),
      no_rope_layers: [0],
      tie_word_embeddings: true,
      pad_token_id: null,
    },
  },
  "one-layer": { dtype: "BF16", config: { ...dense("qwen3", 1), ...heads(4, 2, 64) } },
  "one-layer-yarn": {
    dtype: "BF16",
    config: { ...dense("qwen3", 1), ...heads(2, 1, 128), rope_scaling: YARN },
  },
} satisfies Record<string, Recipe>;

export type TinyName = keyof typeof RECIPES;
export const tinyNames = Object.keys(RECIPES) as TinyName[];

const FULL_SIZE = {
  "0.8b": {
    dtype: "BF16",
    fullSize: true,
    config: { ...hybrid("DDDA".repeat(6), 16, 16, { rope_theta: 1e7 }), ...shapeConfig("0.8b") },
  },
} satisfies Record<string, Recipe>;

export type CheckpointName = TinyName | keyof typeof FULL_SIZE;

/** Primes. A matrix whose noise has a period longer than its columns are has no two rows alike. */
const PERIODS = [32_771, 262_147];

// "Ġ" is a space and "Ċ" a line feed. Each word is merged from the left, one letter at a time.
const WORDS = `ĠĠĠĠ ĊĊ Ġthe Ġand Ġof Ġto Ġin Ġis Ġthat Ġfor Ġwith Ġfile Ġline Ġtest Ġ" ": ", user assistant system
  function parameter name ing er on re es ed at or en al it st Ã©`;

function tokenizerJson(leastSize: number) {
  const merges = new Map<string, [string, string]>();
  for (const word of WORDS.split(/\s+/)) {
    for (let end = 1; end < word.length; end++)
      merges.set(word.slice(0, end + 1), [word.slice(0, end), word[end]]);
  }
  const tokenizer = chatMlTokenizer([...merges.values()]);
  if (leastSize > 0) {
    for (let id = 256 + merges.size; id < leastSize; id++)
      tokenizer.model.vocab[tokenizer.added_tokens[id - 256 - merges.size]?.content ?? `Ġ#${id}`] = id;
  }
  const pattern = String.raw`(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
  const split = { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
  const pretokenizers = [split, { ...tokenizer.pre_tokenizer, use_regex: false }];
  return { ...tokenizer, normalizer: { type: "NFC" }, pre_tokenizer: { type: "Sequence", pretokenizers } };
}

/** `count` values of mean 0 and variance 1 that depend only on `seed`, the same on every platform. */
export function noise(seed: string, count: number): Float32Array {
  const bytes = createHash("shake128", { outputLength: 2 * count })
    .update(seed)
    .digest();
  const values = new Float32Array(count);
  for (let i = 0; i < count; i++) values[i] = (bytes.readInt16LE(2 * i) / 32768) * Math.sqrt(3);
  return values;
}

/** Chosen so that attention is sharp, every norm differs from 1, and states last from 1 to 500 tokens. */
export function initialValues(
  seed: string,
  name: string,
  shape: number[],
  config: ModelConfig,
  count: number,
): Float32Array {
  const values = noise(`${seed}/${name}`, count);
  const around = (mean: number, spread: number) => {
    for (let i = 0; i < count; i++) values[i] = mean + spread * values[i];
    return values;
  };
  if (name.endsWith("A_log")) return values.map((value, head) => [-6, 0, -4, -2][head % 4] + 0.2 * value);
  if (name.endsWith("bias")) return around(0, 0.4);
  if (name.endsWith("conv1d.weight")) return around(0, 0.5);
  if (name.endsWith("linear_attn.norm.weight")) return around(1, 0.2);
  if (name.endsWith("norm.weight")) {
    const gain = /[qk]_norm/.test(name) ? 1.4 : 1;
    return around(config.zeroCenteredNorms ? gain - 1 : gain, 0.2);
  }
  if (name.endsWith("embed_tokens.weight"))
    return around(0, config.tiedEmbeddings ? 1.6 / Math.sqrt(shape[1]) : 0.5);
  // A sharp router gives little weight to the last expert that it picks, which rounding may change.
  if (name.endsWith("mlp.gate.weight")) return around(0, 3 / Math.sqrt(shape[1]));
  const gain = name.startsWith("lm_head")
    ? 2
    : /[qk]_proj/.test(name)
      ? 1.4
      : /down_proj/.test(name)
        ? 0.7
        : 1;
  return around(0, gain / Math.sqrt(shape[1]));
}

/** In a deep random model each layer amplifies rounding, which would hide small faults, so later ones add less. */
function damping(name: string): number {
  const layer = /^layers\.(\d+)\..*\.(o|out|down)_proj/.exec(name)?.[1] ?? 0;
  return 1 / (1 + Number(layer)) ** 0.75;
}

/** Narrows by dropping bits, which is as good as rounding for noise. */
export function encode(values: Float32Array, dtype: Dtype): Buffer {
  if (dtype === "F32") return Buffer.from(values.buffer);
  const toHalf = (bits: number) => {
    const exponent = ((bits >>> 23) & 0xff) - 112;
    return exponent <= 0 ? 0 : ((bits >>> 16) & 0x8000) | (exponent << 10) | ((bits >>> 13) & 0x3ff);
  };
  const narrow = dtype === "F16" ? toHalf : (bits: number) => bits >>> 16;
  const words = new Uint32Array(values.buffer);
  const halves = new Uint16Array(words.length);
  for (let i = 0; i < words.length; i++) halves[i] = narrow(words[i]);
  return Buffer.from(halves.buffer);
}

/** A safetensors file made of a header and the data behind it. */
export function safetensorsFile(header: object, data: Uint8Array): Buffer {
  const json = JSON.stringify(header);
  const text = Buffer.from(json.padEnd(Math.ceil(json.length / 8) * 8));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(text.length));
  return Buffer.concat([length, text, data]);
}

interface Tensor {
  name: string;
  dtype: Dtype;
  shape: number[];
  /** The data, in order. */
  pieces: Buffer[];
}

function shardFile(tensors: Tensor[]): Buffer[] {
  const header: Record<string, object> = { __metadata__: { format: "pt" } };
  let offset = 0;
  for (const { name, dtype, shape, pieces } of tensors) {
    const end = pieces.reduce((total, { length }) => total + length, offset);
    header[name] = { dtype, shape, data_offsets: [offset, end] };
    offset = end;
  }
  return [safetensorsFile(header, Buffer.alloc(0)), ...tensors.flatMap(({ pieces }) => pieces)];
}

/** With the experts of each layer in two tensors, as Qwen3.5's are. */
export function fuseExperts<T extends { name: string; shape: number[]; pieces: Buffer[] }>(
  tensors: T[],
  count: number,
): T[] {
  const byName = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  return tensors.flatMap((tensor) => {
    const [, experts, expert, matrix, ending] =
      /^(.*\.experts)\.(\d+)\.(\w+)_proj\.weight(.*)/.exec(tensor.name) ?? [];
    if (!experts) return [tensor];
    if (expert !== "0" || matrix === "up") return [];
    const matrices = matrix === "gate" ? ["gate", "up"] : [matrix];
    const pieces = [...Array(count).keys()].flatMap((index) =>
      matrices.flatMap(
        (each) => byName.get(`${experts}.${index}.${each}_proj.weight${ending}`)?.pieces ?? [],
      ),
    );
    const shape = [count, matrices.length * tensor.shape[0], tensor.shape[1]];
    return [{ ...tensor, name: `${experts}.${matrices.join("_")}_proj${ending}`, shape, pieces }];
  });
}

function weightFiles(seed: string, recipe: Recipe, config: ModelConfig): Record<string, Buffer[] | object> {
  const prefix = recipe.multimodal ? "model.language_model." : "model.";
  const separate = tensorShapes(config).map(([name, shape]): Tensor => {
    const dtype = recipe.multimodal && /A_log|linear_attn\.norm/.test(name) ? "F32" : recipe.dtype;
    const count = elementCount(shape);
    const period = Math.min(count, (recipe.fullSize && PERIODS.find((prime) => prime > shape[0])) || count);
    const gain = recipe.fullSize ? damping(name) : 1;
    const once = encode(
      initialValues(seed, name, shape, config, period).map((value) => gain * value),
      dtype,
    );
    const rest = once.subarray(0, (once.length / period) * (count % period));
    const pieces = [...Array(Math.floor(count / period)).fill(once), rest];
    return { name: name.startsWith("lm_head") ? name : prefix + name, dtype, shape, pieces };
  });
  const tensors = recipe.fused ? fuseExperts(separate, config.experts?.count ?? 0) : separate;
  for (const name of recipe.multimodal ? ["model.visual.merger.norm.weight", "mtp.norm.weight"] : []) {
    tensors.push({ name, dtype: "BF16", shape: [16], pieces: [encode(noise(name, 16), "BF16")] });
  }
  const { shards } = recipe;
  if (!shards) return { "model.safetensors": shardFile(tensors) };
  const fileOf = (index: number) =>
    `model.safetensors-0000${(index % shards) + 1}-of-0000${shards}.safetensors`;
  const weight_map = Object.fromEntries(tensors.map(({ name }, index) => [name, fileOf(index)]));
  const files: Record<string, Buffer[] | object> = {
    "model.safetensors.index.json": { metadata: {}, weight_map },
  };
  for (const file of new Set(Object.values(weight_map))) {
    files[file] = shardFile(tensors.filter(({ name }) => weight_map[name] === file));
  }
  return files;
}

function folderFiles(name: CheckpointName): Record<string, string | Buffer[] | object> {
  const recipe: Recipe = { ...RECIPES, ...FULL_SIZE }[name];
  const tokenizer = tokenizerJson(recipe.fullSize ? Number(recipe.config.vocab_size) : 0);
  const text = {
    hidden_size: 64,
    intermediate_size: 144,
    vocab_size: 400,
    max_position_embeddings: 32_768,
    rms_norm_eps: 1e-6,
    tie_word_embeddings: false,
    bos_token_id: null,
    eos_token_id: tokenizer.added_tokens[0].id,
    ...recipe.config,
  };
  const configJson = recipe.multimodal
    ? { model_type: "qwen3_5", text_config: text, tie_word_embeddings: text.tie_word_embeddings }
    : text;
  const { config } = parseConfig(name, configJson);
  return {
    "config.json": configJson,
    "tokenizer.json": tokenizer,
    "tokenizer_config.json": { tokenizer_class: "PreTrainedTokenizerFast", eos_token: "<|im_end|>" },
    "chat_template.jinja": chatMlTemplate(config.deltaNet ? "hybrid" : "dense"),
    ...weightFiles(name, recipe, config),
  };
}

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const SOURCES = [
  "tiny-checkpoints.ts",
  "../../ts/text/chatml.ts",
  "../../ts/model/manifest.ts",
  "../../ts/model/formats/names.ts",
  "../../ts/model/shapes.ts",
];

/** The folder of a tiny checkpoint, written on first use. Tests must not change it: copy it first. */
export async function tinyCheckpoint(name: CheckpointName): Promise<string> {
  const sources = await Promise.all(SOURCES.map((path) => readFile(here(path))));
  const root = here(
    `../../.cache/tiny/${createHash("sha1").update(Buffer.concat(sources)).digest("hex").slice(0, 12)}`,
  );
  const folder = join(root, name);
  if (existsSync(folder)) return folder;

  await mkdir(root, { recursive: true });
  const draft = await mkdtemp(`${folder}.draft-`);
  for (const [file, content] of Object.entries(folderFiles(name))) {
    const raw = typeof content === "string" || Array.isArray(content);
    await writeFile(join(draft, file), raw ? content : JSON.stringify(content, null, 1));
  }
  await rename(draft, folder).catch(async (error) => {
    if (!existsSync(folder)) throw error;
    await rm(draft, { recursive: true }); // Another test process wrote it first.
  });
  return folder;
}
