import type { ModelConfig } from "./types.js";

/** What one token costs a model, in FLOPs. */
export interface ModelCost {
  /** For each token: twice the weights of the MLP, attention and DeltaNet projections. */
  tokenFlops: number;
  /** For each pair of a token and an earlier one that it attends to. */
  pairFlops: number;
}

type Shapes = Record<string, number[]>;

function attentionShapes({ attention, hiddenSize }: ModelConfig): Shapes {
  const { queryHeads, kvHeads, headSize } = attention;
  const kv = kvHeads * headSize;
  const shapes: Shapes = { "self_attn.o_proj.weight": [hiddenSize, queryHeads * headSize] };
  const rows = { q: queryHeads * headSize * (attention.outputGate ? 2 : 1), k: kv, v: kv };
  for (const [part, count] of Object.entries(rows)) {
    shapes[`self_attn.${part}_proj.weight`] = [count, hiddenSize];
    if (attention.qkvBias) shapes[`self_attn.${part}_proj.bias`] = [count];
    if (attention.qkNorm && part !== "v") shapes[`self_attn.${part}_norm.weight`] = [headSize];
  }
  return shapes;
}

function deltaNetShapes(deltaNet: NonNullable<ModelConfig["deltaNet"]>, hiddenSize: number): Shapes {
  const values = deltaNet.valueHeads * deltaNet.valueSize;
  const channels = 2 * deltaNet.keyHeads * deltaNet.keySize + values;
  return {
    "linear_attn.in_proj_qkv.weight": [channels, hiddenSize],
    "linear_attn.in_proj_z.weight": [values, hiddenSize],
    "linear_attn.in_proj_a.weight": [deltaNet.valueHeads, hiddenSize],
    "linear_attn.in_proj_b.weight": [deltaNet.valueHeads, hiddenSize],
    "linear_attn.conv1d.weight": [channels, 1, 4],
    "linear_attn.A_log": [deltaNet.valueHeads],
    "linear_attn.dt_bias": [deltaNet.valueHeads],
    "linear_attn.norm.weight": [deltaNet.valueSize],
    "linear_attn.out_proj.weight": [hiddenSize, values],
  };
}

/** The name and shape of every tensor of the language model. */
export function tensorShapes(config: ModelConfig): [name: string, shape: number[]][] {
  const { hiddenSize, mlpSize, vocabSize, deltaNet } = config;
  const shapes: Shapes = { "embed_tokens.weight": [vocabSize, hiddenSize], "norm.weight": [hiddenSize] };
  if (!config.tiedEmbeddings) shapes["lm_head.weight"] = [vocabSize, hiddenSize];
  for (const [index, kind] of config.layers.entries()) {
    const layer: Shapes = {
      "input_layernorm.weight": [hiddenSize],
      ...(kind === "deltanet" && deltaNet ? deltaNetShapes(deltaNet, hiddenSize) : attentionShapes(config)),
      "post_attention_layernorm.weight": [hiddenSize],
      "mlp.gate_proj.weight": [mlpSize, hiddenSize],
      "mlp.up_proj.weight": [mlpSize, hiddenSize],
      "mlp.down_proj.weight": [hiddenSize, mlpSize],
    };
    for (const [name, shape] of Object.entries(layer)) shapes[`layers.${index}.${name}`] = shape;
  }
  return Object.entries(shapes);
}

/** Elements in a tensor of this shape. */
export function elementCount(shape: number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}

function totalElements(tensors: [string, number[]][]): number {
  return tensors.reduce((total, [, shape]) => total + elementCount(shape), 0);
}

/** Parameters of the language model, a tied embedding counted once. */
export function parameterCount(config: ModelConfig): number {
  return totalElements(tensorShapes(config));
}

/** The two constants of {@link turnFlops}. The embedding and the output head are not counted. */
export function modelCost(config: ModelConfig): ModelCost {
  const projections = tensorShapes(config).filter(([name]) => /proj\w*\.weight$/.test(name));
  const attentionLayers = config.layers.filter((kind) => kind === "attention").length;
  return {
    tokenFlops: 2 * totalElements(projections),
    pairFlops: 4 * attentionLayers * config.attention.queryHeads * config.attention.headSize,
  };
}

/** FLOPs of one call whose `prompt` tokens begin with `reused` cached ones and lead to `generated` more. */
export function turnFlops(
  { tokenFlops, pairFlops }: ModelCost,
  { prompt, reused, generated }: { prompt: number; reused: number; generated: number },
): number {
  const end = prompt + generated;
  return tokenFlops * (end - reused) + (pairFlops * (end ** 2 - reused ** 2)) / 2;
}
