// Small, seeded models in quantised files. Their codes are random bytes, which uses every bit of each layout.
// test/fixtures/logprobs-quantized.json depends on every byte: make it again with test/reference/quantized.py.
import { createHash } from "node:crypto";
import { cp, mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { encode, initialValues, noise, tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { parseConfig } from "../../ts/model/config.js";
import { elementCount } from "../../ts/model/cost.js";
import { GGUF } from "../../ts/model/formats/gguf/names.js";
import { tensorName } from "../../ts/model/formats/names.js";
import { STORED_TYPES } from "../../ts/model/formats/stored-types.js";
import { listWeights, manifestOf } from "../../ts/model/manifest.js";
import { chatMlTemplate } from "../../ts/text/chatml.js";
import { type Stored, writeStored } from "../model/weights.js";
import { type Gguf, type GgufTensor, ggufFile, type Value } from "./gguf-file.js";

const BODY = {
  ...{ hidden_size: 256, intermediate_size: 256, vocab_size: 400, max_position_embeddings: 4096 },
  ...{ num_hidden_layers: 2, num_attention_heads: 4, num_key_value_heads: 2, head_dim: 64, rope_theta: 1e4 },
};

const hybrid = (keyHeads: number, valueHeads: number, size: number) => ({
  model_type: "qwen3_5_text",
  full_attention_interval: 2,
  ...{ linear_num_key_heads: keyHeads, linear_num_value_heads: valueHeads },
  ...{ linear_key_head_dim: size, linear_value_head_dim: size },
});

const EXPERTS = { num_experts: 6, num_experts_per_tok: 3, moe_intermediate_size: 256 };
const DENSE_EXPERTS = { ...EXPERTS, model_type: "qwen3_moe", norm_topk_prob: true };
const HYBRID_EXPERTS = {
  ...hybrid(2, 6, 128),
  ...EXPERTS,
  model_type: "qwen3_5_moe_text",
  shared_expert_intermediate_size: 128,
};
const isRouter = (role: string): boolean => /router$/i.test(role);

const randomBytes = (seed: string, outputLength: number) =>
  createHash("shake128", { outputLength }).update(seed).digest();

/** Each part of the model, with values from which a matrix takes only their size. */
function partsOf(seed: string, fields: object) {
  const { config } = parseConfig(seed, { ...BODY, ...fields });
  const parts = listWeights(manifestOf(config)).flatMap(({ kind, layer, parts }) =>
    parts.map(({ role, shape, expert }) => {
      const name = tensorName(role, layer, expert);
      const values = initialValues(seed, name, shape, config, elementCount(shape));
      let squares = 0;
      for (let i = 0; i < values.length; i++) squares += values[i] * values[i];
      const spread = Math.sqrt(squares / values.length);
      return { kind, layer, role, expert, shape, name, values, spread };
    }),
  );
  return { config, parts };
}

/**
 * For each type: its number; the byte of a block at which the scale lies; the size of random weights at a scale
 * of 1; and, if an offset follows the scale, the multiple of the scale that centres the weights.
 */
const GGUF_TYPES = {
  Q4_K: [12, 0, 258, 7.5],
  Q6_K: [14, 208, 1369],
  Q8_0: [8, 0, 74],
  IQ4_XS: [23, 0, 1240],
  F16: [1],
  Q5_K: [13, 0, 527, 15.5],
  Q4_0: [2, 0, 4.6],
  Q5_1: [7, 0, 9.2, -15.5],
  BF16: [30],
  IQ4_NL: [20, 0, 67],
  Q4_1: [3, 0, 4.6, -7.5],
  Q5_0: [6, 0, 9.2],
  F32: [0],
};
type GgufType = keyof typeof GGUF_TYPES;

function toHalf(value: number): number {
  const exponent = Math.max(Math.floor(Math.log2(Math.abs(value))), -14);
  return (
    (value < 0 ? 0x8000 : 0) + (exponent + 14) * 1024 + Math.round(Math.abs(value) * 2 ** (10 - exponent))
  );
}

function ggufData(seed: string, type: GgufType, values: Float32Array, spread: number): Buffer {
  if (type === "F32" || type === "F16" || type === "BF16") return encode(values, type);
  const [{ weights, bytes }, [, at, size, centre]] = [STORED_TYPES[type], GGUF_TYPES[type]];
  const data = randomBytes(seed, (values.length / weights) * bytes);
  for (const [block, jitter] of noise(`${seed}/scales`, values.length / weights).entries()) {
    const scale = (spread / size) * (1 + jitter / 4);
    data.writeUInt16LE(toHalf(scale), block * bytes + at);
    if (centre) data.writeUInt16LE(toHalf(scale * centre), block * bytes + at + 2);
  }
  return data;
}

const YARN = {
  "rope.scaling.type": "yarn",
  "rope.scaling.factor": { float: 4 },
  "rope.scaling.original_context_length": 1024,
};

/** The fields of each one's config.json, and more metadata. */
const GGUF_MODELS = {
  llama: [{ model_type: "llama" }],
  "one-layer": [{ model_type: "llama", num_hidden_layers: 1 }],
  smollm3: [{ model_type: "smollm3", num_hidden_layers: 4, tie_word_embeddings: true }],
  qwen2: [{ model_type: "qwen2" }, YARN],
  qwen3: [{ model_type: "qwen3", head_dim: 128 }, { "rope.scaling.factor": { float: 2 } }],
  "hybrid-2": [{ ...hybrid(2, 4, 128), num_hidden_layers: 4, tie_word_embeddings: true }],
  "hybrid-3": [hybrid(2, 6, 128), YARN],
  "narrow-heads": [hybrid(2, 6, 16)],
  "hybrid-experts": [HYBRID_EXPERTS],
  "qwen3-experts": [DENSE_EXPERTS],
} satisfies Record<string, [object, Record<string, Value>?]>;
export type GgufName = keyof typeof GGUF_MODELS;

async function tokenizerMetadata(hybrid: boolean): Promise<Gguf["metadata"]> {
  const json = JSON.parse(await readFile(join(await tinyCheckpoint("one-layer"), "tokenizer.json"), "utf8"));
  const tokens = Array.from({ length: BODY.vocab_size }, (_, id) => `[PAD${id}]`);
  const kinds = tokens.map(() => 5);
  for (const [text, id] of Object.entries<number>(json.model.vocab)) [tokens[id], kinds[id]] = [text, 1];
  for (const { id, content, special } of json.added_tokens)
    [tokens[id], kinds[id]] = [content, special ? 3 : 4];
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "qwen2",
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": kinds,
    "tokenizer.ggml.merges": json.model.merges.map((merge: string[]) => [merge].flat().join(" ")),
    "tokenizer.ggml.eos_token_id": tokens.indexOf("<|im_end|>"),
    "tokenizer.chat_template": chatMlTemplate(hybrid ? "hybrid" : "dense"),
  };
}

/** The matrices take the types in turn, unless all are to be `only`. */
export async function tinyGguf(model: GgufName, only?: GgufType): Promise<Gguf> {
  const [fields, more] = GGUF_MODELS[model] as [object, Record<string, Value>?];
  const { config, parts } = partsOf(model, fields);
  const { attention, deltaNet, experts, family } = config;
  const types = Object.keys(GGUF_TYPES) as GgufType[];
  let turn = 2 * Object.keys(GGUF_MODELS).indexOf(model);
  const stacks = new Map<string, GgufTensor>();
  const tensors = parts.flatMap(({ kind, layer, role, expert, shape, values, spread }): GgufTensor[] => {
    const name = GGUF.nameOf(role, layer, config, expert);
    const stack = stacks.get(name.replace(/\[.*/, ""));
    if (stack) {
      const type = types.find((each) => GGUF_TYPES[each][0] === stack.type);
      stack.data = Buffer.concat([stack.data, ggufData(`${model}/${name}`, type, values, spread)]);
      return [];
    }
    // The MLP's gate and up must share a format of ours. In the first layer they share a type too.
    if (kind === "matrix" && (!role.endsWith("Up") || layer !== 0)) turn++;
    let type = kind === "matrix" ? (only ?? types[turn % types.length]) : "F32";
    if (kind === "matrix" && shape[1] % 256 !== 0) type = only ?? "Q5_0";
    if (isRouter(role)) type = "F32";
    if (role === "decayRate") values = values.map((value) => -Math.exp(value));
    else if (config.zeroCenteredNorms && /Norm$/.test(role) && role !== "deltaNorm")
      values = values.map((value) => value + 1);
    const data = ggufData(`${model}/${name}`, type, values, spread);
    const tensor = {
      name: name.replace(/\[.*/, ""),
      shape: shape.filter((size) => size > 1),
      type: GGUF_TYPES[type][0],
      data,
    };
    if (expert !== undefined)
      stacks.set(tensor.name, Object.assign(tensor, { shape: [experts.count, ...shape] }));
    return [tensor];
  });
  if (family === "llama") {
    const divisors = Float32Array.from({ length: 32 }, (_, pair) => Math.min(8, 1 + pair / 2));
    tensors.push({ name: "rope_freqs.weight", shape: [32], type: 0, data: encode(divisors, "F32") });
  }
  const own: Gguf["metadata"] = {
    block_count: config.layers.length,
    context_length: config.maxPositions,
    embedding_length: config.hiddenSize,
    feed_forward_length: config.mlpSize,
    "attention.head_count": attention.queryHeads,
    "attention.head_count_kv": attention.kvHeads,
    "attention.key_length": attention.headSize,
    "attention.value_length": attention.headSize,
    "attention.layer_norm_rms_epsilon": { float: config.normEpsilon },
    "rope.freq_base": { float: BODY.rope_theta },
    ...(deltaNet && {
      full_attention_interval: 2,
      "rope.dimension_count": attention.headSize / 4,
      "rope.dimension_sections": [3, 3, 2, 0],
      "ssm.conv_kernel": 4,
      "ssm.state_size": deltaNet.keySize,
      "ssm.group_count": deltaNet.keyHeads,
      "ssm.time_step_rank": deltaNet.valueHeads,
      "ssm.inner_size": deltaNet.valueHeads * deltaNet.valueSize,
    }),
    ...(experts && {
      expert_count: experts.count,
      expert_used_count: experts.chosen,
      expert_feed_forward_length: experts.size,
      ...(experts.sharedSize > 0 && { expert_shared_feed_forward_length: experts.sharedSize }),
    }),
    ...more,
  };
  const architecture = family.replace("_", "") + (experts ? "moe" : "");
  const metadata = {
    "general.architecture": architecture,
    ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`${architecture}.${key}`, value])),
    ...(await tokenizerMetadata(deltaNet !== null)),
  };
  return { metadata, tensors };
}

const IGNORED = ["lm_head", "re:.*in_proj_[ab]$", "re:.*gate$"];
const compressed = (format: string, weights: object) => ({
  ...{ quant_method: "compressed-tensors", quantization_status: "compressed", format, ignore: IGNORED },
  config_groups: { group_0: { targets: ["Linear"], weights } },
});
const packed = (group_size: number, symmetric: boolean) =>
  compressed("pack-quantized", { type: "int", num_bits: 4, strategy: "group", group_size, symmetric });

const BLOCK_FP8 = {
  ...{ quant_method: "fp8", weight_block_size: [128, 128], activation_scheme: "dynamic" },
  modules_to_not_convert: ["lm_head", "in_proj_a", "in_proj_b", "shared_expert_gate"],
};

const FOLDER_MODELS = {
  fp8: { ...hybrid(2, 4, 128), quantization_config: BLOCK_FP8 },
  "fp8-experts": { ...HYBRID_EXPERTS, quantization_config: BLOCK_FP8 },
  "fp8-rows": {
    ...{ model_type: "llama", intermediate_size: 144 },
    quantization_config: compressed("float-quantized", { type: "float", num_bits: 8, strategy: "channel" }),
  },
  "int4-symmetric": { model_type: "qwen3", quantization_config: packed(128, true) },
  "int4-asymmetric": { ...hybrid(2, 6, 128), quantization_config: packed(32, false) },
  "int4-asymmetric-128": { model_type: "qwen3", quantization_config: packed(128, false) },
  "int4-experts": { ...DENSE_EXPERTS, mlp_only_layers: [0], quantization_config: packed(32, true) },
  "int4-asymmetric-experts": { ...HYBRID_EXPERTS, quantization_config: packed(128, false) },
  "fp8-one-layer-experts": { ...DENSE_EXPERTS, num_hidden_layers: 1, quantization_config: BLOCK_FP8 },
  "int4-one-layer-experts": {
    ...DENSE_EXPERTS,
    num_hidden_layers: 1,
    quantization_config: packed(32, false),
  },
};
export type FolderName = keyof typeof FOLDER_MODELS;

function quantizedTensors(model: FolderName): Stored {
  const stored: Stored = new Map();
  for (const { kind, layer, role, shape, values, spread, name } of partsOf(model, FOLDER_MODELS[model])
    .parts) {
    const put = (ending: string, dtype: string, shape: number[], data: Buffer) =>
      stored.set(`${role === "head" ? "" : "model."}${name}${ending}`, { dtype, shape, data });
    const putScales = (ending: string, dtype: "BF16" | "F32", grid: number[], size: number) => {
      const scales = noise(`${name}/scales`, elementCount(grid)).map((by) => (spread / size) * (1 + by / 3));
      put(ending, dtype, grid, encode(scales, dtype));
    };
    const [rows, columns] = shape;
    if (kind === "vector" || layer === null || role === "deltaA" || role === "deltaB" || isRouter(role)) {
      put("", "BF16", shape, encode(values, "BF16"));
    } else if (model.startsWith("fp8")) {
      const codes = randomBytes(name, rows * columns).map((code) => ((code & 127) === 127 ? 0 : code));
      put("", "F8_E4M3", shape, Buffer.from(codes));
      if (model !== "fp8-rows")
        putScales("_scale_inv", layer ? "F32" : "BF16", [rows / 128, columns / 128], 100);
      else putScales("_scale", "BF16", [rows, 1], 100);
    } else {
      const { group_size, symmetric } =
        FOLDER_MODELS[model].quantization_config.config_groups.group_0.weights;
      const groups = columns / group_size;
      put("_packed", "I32", [rows, columns / 8], randomBytes(name, (rows * columns) / 2));
      put("_shape", "I64", [2], Buffer.from(BigInt64Array.from(shape, BigInt).buffer));
      putScales("_scale", "BF16", [rows, groups], symmetric ? 4.6 : 6.5);
      if (!symmetric)
        put("_zero_point", "I32", [rows / 8, groups], randomBytes(`${name}/zeros`, (rows * groups) / 2));
    }
  }
  return stored;
}

export const quantizedNames = [
  ...Object.keys(GGUF_MODELS).map((name) => `${name}.gguf`),
  ...Object.keys(FOLDER_MODELS),
];

/** Writes one of {@link quantizedNames} into `parent`, and gives its path. */
export async function writeQuantized(name: string, parent: string): Promise<string> {
  const path = join(parent, name);
  if (name.endsWith(".gguf")) {
    await writeFile(path, ggufFile(await tinyGguf(name.replace(".gguf", "") as GgufName)));
    return path;
  }
  await mkdir(path);
  await cp(await tinyCheckpoint("one-layer"), path, { recursive: true });
  const config = { ...BODY, tie_word_embeddings: false, ...FOLDER_MODELS[name as FolderName] };
  await writeFile(join(path, "config.json"), JSON.stringify(config));
  await writeStored(path, quantizedTensors(name as FolderName));
  return path;
}
