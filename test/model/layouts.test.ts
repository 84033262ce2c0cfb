// The same weights, saved in the other ways that people save them, give the same replies.
import { execFile } from "node:child_process";
import { rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { type TinyName, tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { createEngine } from "../../ts/index.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { PLACEMENT } from "../support/placement.js";
import { some } from "../support/size.js";
import { failure, patchJson, scratchCheckpoint } from "./scratch.js";
import { editStored, readStored, writeStored } from "./weights.js";

const [EMBEDDING, HEAD] = ["model.embed_tokens.weight", "lm_head.weight"];
const PYTHON = process.env.CLM_TEST_TRAINER_PYTHON;
const REQUEST = { prompt: [5, 80, 31, 200], maxTokens: 3, temperature: 0, logprobs: 5, ignoreEos: true };

const open = (model: string) => createEngine({ model, ...PLACEMENT, cacheBytes: 2 ** 24 });
const answer = async (engine) => (await engine.createContext().complete(REQUEST)).logprobs;

async function answerOf(model: string) {
  const engine = await open(model);
  return answer(engine).finally(() => engine.close());
}

const configure = (fields: object) => (folder: string) =>
  patchJson(join(folder, "config.json"), () => fields);
const edit = (change) => (folder: string) => editStored(folder, change);
const renamed = (from: RegExp, to: string) => async (folder: string) =>
  writeStored(
    folder,
    new Map([...(await readStored(folder))].map(([name, t]) => [name.replace(from, to), t])),
  );
const writeIndex = (folder: string, weight_map: object) =>
  writeFile(join(folder, "model.safetensors.index.json"), JSON.stringify({ metadata: {}, weight_map }));
const filler = (dtype: string, bytes: number) => ({ dtype, shape: [1], data: Buffer.alloc(bytes) });

/** Two shards with one tensor in both, under an index that lists two tensors and misplaces one. */
async function shardCarelessly(folder: string) {
  const tensors = await readStored(folder);
  const [norm, embedding] = [tensors.get("model.norm.weight"), tensors.get(EMBEDDING)];
  tensors.delete(EMBEDDING);
  const stale = { ...norm, data: Buffer.alloc(norm.data.length) };
  await writeStored(
    folder,
    new Map(Object.entries({ [EMBEDDING]: embedding, "model.norm.weight": stale })),
    "a (1).safetensors",
  );
  await writeStored(folder, tensors, "bé.safetensors");
  await rm(join(folder, "model.safetensors"));
  await writeIndex(folder, { [EMBEDDING]: "bé.safetensors", "model.norm.weight": "./a (1).safetensors" });
}

type Layout = [string, TinyName, (folder: string) => Promise<unknown>];

const LAYOUTS: Layout[] = [
  ["a config that says tied over a head that differs", "one-layer", configure({ tie_word_embeddings: true })],
  ["a tied matrix under both names", "qwen3", edit((all) => all.set(HEAD, all.get(EMBEDDING)))],
  ["a tied matrix under the head's name alone", "qwen3", renamed(/.*embed_tokens/, "lm_head")],
  ["no prefix", "qwen3", renamed(/^model\./, "")],
  [
    "the vision tower inside the language model",
    "hybrid-1",
    renamed(/^model\.visual/, "model.language_model.visual"),
  ],
  [
    "a value head and buffers",
    "one-layer",
    edit((all) =>
      all
        .set("v_head.summary.weight", filler("F32", 4))
        .set("model.position_ids", filler("I64", 8))
        .set("model.layers.0.self_attn.k_scale", filler("F32", 4))
        .set("model.layers.0.self_attn.rotary_emb.inv_freq", filler("F64", 8)),
    ),
  ],
  [
    "an index left from an earlier save",
    "qwen3",
    (folder) => writeIndex(folder, { [HEAD]: "gone.safetensors" }),
  ],
  ["careless shards", "qwen3", shardCarelessly],
  [
    "a file that the config names",
    "qwen3",
    async (folder) => {
      await rename(join(folder, "model.safetensors"), join(folder, "final.safetensors"));
      await configure({ transformers_weights: "final.safetensors" })(folder);
    },
  ],
  ["a rotary share that the family ignores", "qwen3", configure({ partial_rotary_factor: 0.5 })],
  [
    "YaRN's original length at the top level",
    "one-layer-yarn",
    configure({ rope_scaling: { rope_type: "yarn", factor: 4 }, original_max_position_embeddings: 8192 }),
  ],
];
/** Some releases of transformers write these, though the one that we compare with cannot read them. */
const REPEATED_PREFIXES: Layout[] = [2, 3].map((count) => [
  `language_model. ${count} times`,
  "hybrid-1",
  renamed(/language_model\./, "language_model.".repeat(count)),
]);

async function make([, name, change]: Layout): Promise<string> {
  const folder = await scratchCheckpoint(name);
  await change(folder);
  return folder;
}

const plainAnswers = new Map();

test.each([...LAYOUTS, ...REPEATED_PREFIXES])("%s", async (...layout) => {
  const [, name] = layout;
  if (!plainAnswers.has(name)) plainAnswers.set(name, await answerOf(await tinyCheckpoint(name)));
  expect(await answerOf(await make(layout))).toEqual(plainAnswers.get(name));
});

test.skipIf(!PYTHON)(
  "transformers agrees (needs CLM_TEST_TRAINER_PYTHON)",
  { timeout: 300_000 },
  async () => {
    const pairs = await Promise.all(
      LAYOUTS.map(async (layout) => [await make(layout), await tinyCheckpoint(layout[1])]),
    );
    const { stdout } = await promisify(execFile)(PYTHON, ["test/reference/same_model.py", ...pairs.flat()]);
    const same = JSON.parse(stdout);
    expect(LAYOUTS.map(([title], i) => [title, same[i]])).toEqual(LAYOUTS.map(([title]) => [title, true]));
  },
);

test("a stored head is held apart only if it differs, be it in its last bit", async () => {
  const folder = await scratchCheckpoint("qwen3");
  const plain = await openCheckpoint(folder);
  await editStored(folder, (all) => all.set(HEAD, all.get(EMBEDDING)));
  const twice = await openCheckpoint(folder);
  expect([twice.config, twice.tensors.length]).toEqual([plain.config, plain.tensors.length]);
  await editStored(folder, (all) => {
    const { data } = all.get(HEAD);
    data[data.length - 2] ^= 1;
  });
  expect((await openCheckpoint(folder)).config.tiedEmbeddings).toBe(false);
});

test.each([
  ["a missing head", edit((all) => all.delete(HEAD)), /no tensor lm_head\.weight/],
  [
    "a bias that the config does not declare",
    edit((all) => all.set("model.layers.0.mlp.up_proj.bias", filler("F32", 4))),
    /no place for tensor layers\.0\.mlp\.up_proj\.bias/,
  ],
])("%s is refused, where transformers would warn and run another model", async (title, change, message) => {
  await expect(open(await make([title, "one-layer", change]))).rejects.toEqual(
    failure("INVALID_CHECKPOINT", message),
  );
});

describe.each(
  some(3, [
    ["one-layer", "layers.0.mlp.down_proj.weight", "c07f", "NaN in bf16"],
    ["one-layer", "layers.0.mlp.up_proj.weight", "80ff", "-infinity in bf16"],
    ["one-layer", "norm.weight", "c07f", "NaN in a vector"],
    ["qwen2", "layers.1.self_attn.v_proj.weight", "007c", "infinity in f16"],
    ["llama", "embed_tokens.weight", "ffff7f7f", "a float too large for bf16"],
    ["hybrid-3", "layers.2.linear_attn.A_log", "0000c07f", "NaN in f32"],
  ] as const),
)("%s, whose %s ends in %s (%s)", (name, tensor, hex, _) => {
  const refusal = failure("INVALID_CHECKPOINT", new RegExp(`${tensor}.*NaN or an infinity`));
  // Every other weight differs too, so that a swap that went part of the way would show.
  const breakOne = edit((all) => {
    for (const { data } of all.values()) for (let i = 3; i < data.length; i += 4) data[i] ^= 0x80;
    const { data } = all.get(`model.${tensor}`);
    data.write(hex, data.length - hex.length / 2, "hex");
  });

  test("does not load", async () => {
    await expect(open(await make(["", name, breakOne]))).rejects.toEqual(refusal);
  });

  test("is not swapped in, and the old weights go on serving", async ({ onTestFinished }) => {
    const engine = await open(await tinyCheckpoint(name));
    onTestFinished(() => engine.close());
    const before = await answer(engine);
    await expect(engine.loadWeights(await make(["", name, breakOne]))).rejects.toEqual(refusal);
    expect(await answer(engine)).toEqual(before);
  });
});

test("Qwen3.5 without generation_config.json draws as its makers advise", async ({ onTestFinished }) => {
  const engine = await open(await tinyCheckpoint("hybrid-1"));
  onTestFinished(() => engine.close());
  const draw = async (settings: object) =>
    (
      await engine
        .createContext()
        .complete({ prompt: [5], maxTokens: 24, seed: 1, ignoreEos: true, ...settings })
    ).tokens;
  expect(await draw({})).toEqual(await draw({ temperature: 1, topP: 0.95, topK: 20 }));
  expect(await draw({})).not.toEqual(await draw({ topP: 1, topK: 0 }));

  const request = { messages: [{ role: "user", content: "hi" }], maxTokens: 24, seed: 1, logprobs: 0 };
  const chat = async (settings: object) =>
    (await engine.createContext().chat({ ...request, ...settings })).tokens;
  expect(await chat({ thinking: true })).toEqual(await chat({ thinking: true, temperature: 1, topP: 0.95 }));
  expect(await chat({ thinking: false })).toEqual(
    await chat({ thinking: false, temperature: 0.7, topP: 0.8 }),
  );
});

test.for([0, 1])(
  "finite weights that overflow fail their request alone, at temperature %i",
  async (temperature, { onTestFinished }) => {
    // Only token 9 has anything in the first dimension, which the first norm multiplies by the largest bf16.
    const overflow = edit((all) => {
      const { data } = all.get(EMBEDDING);
      for (let at = 0; at < data.length; at += 128) data.writeUInt16LE(at === 9 * 128 ? 0x4100 : 0, at);
      all.get("model.layers.0.input_layernorm.weight").data.write("7f7f", "hex");
    });
    const engine = await open(await make(["", "one-layer", overflow]));
    onTestFinished(() => engine.close());
    const before = await answer(engine);
    const broken = engine.createContext().complete({ prompt: [5, 9], maxTokens: 4, temperature });
    const [, beside] = await Promise.all([
      expect(broken).rejects.toEqual(failure("INVALID_CHECKPOINT", /logits are NaN/)),
      answer(engine),
    ]);
    expect([beside, await answer(engine)]).toEqual([before, before]);
  },
);
