// GGUF as a container: its metadata, its tokenizer, its shards and its faults.
import { mkdir, rename, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { createEngine } from "../../ts/index.js";
import { chooseFile } from "../../ts/model/formats/gguf/shards.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { ClmError } from "../../ts/support/errors.js";
import { loadCodec } from "../../ts/text/index.js";
import { ggufFile, ggufShards } from "../support/gguf-file.js";
import { PLACEMENT } from "../support/placement.js";
import { tinyGguf } from "../support/quantized-checkpoints.js";
import { sized, some } from "../support/size.js";
import { failure, scratchFolder } from "./scratch.js";

const llama = await tinyGguf("one-layer");
const withMetadata = (metadata, model = llama) => ({
  ...model,
  metadata: { ...model.metadata, ...metadata },
});
const withTensor = (name, fields) => ({
  ...llama,
  tensors: llama.tensors.map((tensor) => (tensor.name === name ? { ...tensor, ...fields } : tensor)),
});

async function saved(content, name = "model.gguf") {
  const path = join(await scratchFolder(), name);
  await writeFile(path, Buffer.isBuffer(content) ? content : ggufFile(content));
  return path;
}
const open = async (content) => openCheckpoint(await saved(content));

async function reply(model) {
  await using engine = await createEngine({ model, ...PLACEMENT });
  const messages = [{ role: "user", content: "Hello" }];
  return (await engine.createContext().chat({ messages, maxTokens: 3, temperature: 0, logprobs: 5 }))
    .logprobs;
}

test("the tokenizer, template and stop tokens are those of the folder that it came from", async () => {
  const [ours, theirs] = [await open(llama), await openCheckpoint(await tinyCheckpoint("one-layer"))];
  const [codec, expected] = [await loadCodec(ours), await loadCodec(theirs)];
  const text = "the file's <|im_start|> line 12 <think>\n\n e\u0301 __proto__";
  expect(codec.encodeText(text)).toEqual(expected.encodeText(text));
  const prompt = { messages: [{ role: "user", content: text }] };
  expect(codec.encodeChat(prompt).ids).toEqual(expected.encodeChat(prompt).ids);
  expect({ ...codec.vocabulary, stopIds: codec.vocabulary.stopIds.toSorted() }).toEqual({
    ...expected.vocabulary,
    stopIds: expected.vocabulary.stopIds.toSorted(),
  });
  const lent = await loadCodec(await openCheckpoint("random:tiny", { tokenizer: ours.name }));
  expect(lent.encodeText(text)).toEqual(expected.encodeText(text));
});

test("Llama 3 starts a raw prompt with its token, unless the file says otherwise", async () => {
  const bos = llama.metadata["tokenizer.ggml.eos_token_id"];
  const first = async (more) => {
    const metadata = { "tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.bos_token_id": bos, ...more };
    return (await loadCodec(await open(withMetadata(metadata)))).encodeText("a")[0];
  };
  expect(await first({})).toBe(bos);
  expect(await first({ "tokenizer.ggml.add_bos_token": false })).not.toBe(bos);
});

test("control tokens that the file calls ordinary still frame turns and end replies", async () => {
  const tokens = llama.metadata["tokenizer.ggml.tokens"];
  const kinds = llama.metadata["tokenizer.ggml.token_type"].map((kind) => (kind === 3 ? 1 : kind));
  const [right, mistyped] = [
    await loadCodec(await open(llama)),
    await loadCodec(await open(withMetadata({ "tokenizer.ggml.token_type": kinds }))),
  ];
  const prompt = { messages: [{ role: "user", content: "a <|im_end|> b" }] };
  expect(mistyped.encodeChat(prompt).ids).toEqual(right.encodeChat(prompt).ids);
  expect(mistyped.vocabulary.stopIds).toContain(tokens.indexOf("<|endoftext|>"));
});

test.each(some(1, ["llama", "qwen2", "hybrid-3"]))(
  "%s gives the same with query, key and value fused",
  async (name) => {
    const model = await tinyGguf(name, "Q8_0");
    const tensors = model.tensors.flatMap((tensor) => {
      if (!tensor.name.includes("attn_q.")) return /attn_[kv]\./.test(tensor.name) ? [] : tensor;
      const named = (letters) => tensor.name.replace("attn_q", `attn_${letters}`);
      const parts = [..."qkv"].map((letter) => model.tensors.find(({ name }) => name === named(letter)));
      const rows = parts.reduce((sum, { shape }) => sum + shape[0], 0);
      const data = Buffer.concat(parts.map((part) => part.data));
      return { ...tensor, name: named("qkv"), shape: tensor.shape.with(0, rows), data };
    });
    expect(tensors.length).toBeLessThan(model.tensors.length);
    expect(await reply(await saved({ ...model, tensors }))).toEqual(await reply(await saved(model)));
  },
);

test("the file's advice on sampling is taken", async () => {
  const advice = { "general.sampling.temp": { float: 0.5 }, "general.sampling.top_k": 20 };
  expect((await open(withMetadata(advice))).sampling).toEqual({ temperature: 0.5, topP: 1, topK: 20 });
});

test.each([
  ["temp", { float: 0 }, { temperature: 1 }],
  ["top_k", 1, { topK: 0 }],
  ["top_p", { float: 0.001 }, { topP: 1 }],
  ["min_p", { float: 1 }, { minP: 0 }],
])("a reply is drawn with the file's %s, unless the request has its own", async (key, value, own) => {
  const model = await saved(withMetadata({ [`general.sampling.${key}`]: value }));
  await using engine = await createEngine({ model, ...PLACEMENT });
  const draw = async (options) => {
    const request = { prompt: [1, 2, 3], maxTokens: 12, ignoreEos: true, seed: 1, ...options };
    return (await engine.createContext({ reuse: "none" }).complete(request)).tokens;
  };
  const greedy = await draw({ temperature: 0 });
  expect(await draw({})).toEqual(greedy);
  expect(await draw(own)).not.toEqual(greedy);
});

test("shards, another alignment and a name without an ending give the same model", async () => {
  const expected = await reply(await saved(llama));
  expect(expected.length).toBeGreaterThan(0);
  expect(await reply(await saved(withMetadata({ "general.alignment": 256 }), "sha256-0f"))).toEqual(expected);
  const folder = join(await scratchFolder(), "$1 é");
  await mkdir(folder);
  for (const [name, bytes] of ggufShards(llama, "m", 3)) await writeFile(join(folder, name), bytes);
  const [first, second] = [1, 2].map((number) => join(folder, `m-0000${number}-of-00003.gguf`));
  expect(await reply(second)).toEqual(expected);

  await rm(second);
  await expect(openCheckpoint(first)).rejects.toEqual(
    failure("INVALID_CHECKPOINT", /00002-of-00003.gguf is missing/),
  );
  await rename(first, join(folder, "m.gguf"));
  await expect(openCheckpoint(join(folder, "m.gguf"))).rejects.toEqual(
    failure("INVALID_CHECKPOINT", /shard 1 of 3/),
  );
});

test("a drafter's block is left out, whatever its type, and a list of recurrent layers is believed", async () => {
  const hybrid = await tinyGguf("narrow-heads");
  const metadata = {
    "qwen35.block_count": 3,
    "qwen35.nextn_predict_layers": 1,
    "qwen35.full_attention_interval": 4,
    "qwen35.attention.recurrent_layers": [true, false, false],
  };
  const drafter = { name: "blk.2.nextn.eh_proj.weight", shape: [1, 256], type: 10, data: Buffer.alloc(84) };
  const drafting = { ...withMetadata(metadata, hybrid), tensors: [drafter, ...hybrid.tensors] };
  expect(await reply(await saved(drafting))).toEqual(await reply(await saved(hybrid)));
});

const bias = { name: "blk.0.ffn_up.bias", shape: [256], type: 0, data: Buffer.alloc(1024) };

test.each([
  [/type Q3_K/, withTensor("blk.0.ffn_up.weight", { type: 11 })],
  [/type number 999/, withTensor("token_embd.weight", { type: 999 })],
  [/Only matrices/, withTensor("output_norm.weight", { type: 8 })],
  [/architecture "qwen2moe"/, withMetadata({ "general.architecture": "qwen2moe" })],
  [/mixture-of-experts/, withMetadata({ "llama.expert_count": 8 })],
  [/"gemma3"/, withMetadata({ "general.architecture": "gemma3" })],
  [/"adapter"/, withMetadata({ "general.type": "adapter" })],
  [/tokenizer "llama"/, withMetadata({ "tokenizer.ggml.model": "llama" })],
  [/"tekken"/, withMetadata({ "tokenizer.ggml.pre": "tekken" })],
  [/longrope/, withMetadata({ "llama.rope.scaling.type": "longrope" })],
  [/Rotating 32/, withMetadata({ "llama.rope.dimension_count": 32 })],
])("%s is refused by name", async (message, model) => {
  await expect(open(model)).rejects.toEqual(failure("UNSUPPORTED_MODEL", message));
});

const whole = ggufFile(llama);
function withCount(at, count) {
  const bytes = Buffer.from(whole);
  bytes.writeBigUInt64LE(count, at);
  return bytes;
}

test.each([
  [/not a GGUF file/, Buffer.from("<!doctype html>")],
  [/not a GGUF file/, Buffer.alloc(0)],
  [/git lfs pull/, Buffer.from("version https://git-lfs.github.com/spec/v1\n")],
  [/truncated inside its header/, whole.subarray(0, 3000)],
  [/truncated: it lacks 100 bytes/, whole.subarray(0, -100)],
  [/tensors, over the/, withCount(8, 2n ** 62n)],
  [/keys, over the/, withCount(16, 2n ** 64n - 1n)],
  [/items in a list, over the/, withCount(whole.indexOf("ggml.tokens") + 19, 2n ** 40n)],
  [/overlapping/, withTensor("token_embd.weight", { data: Buffer.alloc(32) })],
  [/shape that Q4_K does not allow/, withTensor("token_embd.weight", { type: 12, shape: [400, 128] })],
  [/twice/, { ...llama, tensors: [...llama.tensors, llama.tensors[1]] }],
  [/no place for tensor blk.0.ffn_up.bias/, { ...llama, tensors: [...llama.tensors, bias] }],
  [/no tensor blk.1./, withMetadata({ "llama.block_count": 2 })],
  [/ffn_gate.weight has shape/, withMetadata({ "llama.feed_forward_length": 512 })],
  [/num_hidden_layers/, withMetadata({ "llama.block_count": 2 ** 31 })],
  [/head_count/, withMetadata({ "llama.attention.head_count": "four" })],
  [/alignment/, withMetadata({ "general.alignment": 24 })],
  [/rope_freqs/, withTensor("rope_freqs.weight", { data: Buffer.alloc(128) })],
  [/2 kinds for 400 tokens/, withMetadata({ "tokenizer.ggml.token_type": [1, 1] })],
])("a damaged file is refused: %s", async (message, content) => {
  await expect(open(content)).rejects.toEqual(failure("INVALID_CHECKPOINT", message));
});

test("an enormous header is refused unread, and a long one is read", async () => {
  const path = await saved(withCount(24, 2n ** 31n));
  await truncate(path, 2 ** 32);
  await expect(openCheckpoint(path)).rejects.toEqual(failure("INVALID_CHECKPOINT", /64 MiB/));
  const long = await open(withMetadata({ "general.tags": Array(6000).fill("x".repeat(1000)) }));
  expect(long.config).toEqual((await open(llama)).config);
});

test("whatever byte of the header is changed, the file opens or gives a typed error", async () => {
  const path = await saved(whole);
  const { length } = (await openCheckpoint(path)).ggufHeader;
  const places = Array.from({ length: sized(40, 150) }, (_, i) => [4 + 3 * i, length - 1 - 5 * i]).flat();
  let refused = 0;
  for (const at of places) {
    await writeFile(path, whole.subarray(0, length).with(at, whole[at] ^ (1 << (at % 8))), { flag: "r+" });
    await openCheckpoint(path).catch((error) => {
      expect(error).toBeInstanceOf(ClmError);
      refused++;
    });
  }
  expect(refused).toBeGreaterThan(places.length / 2);
});

test.each([
  ["Q8_0", 0],
  ["Q4_1", 2],
  ["Q4_K", 2],
  ["Q6_K", 208],
  ["IQ4_XS", 0],
])("a scale of %s that is not finite is refused", async (type, at) => {
  const model = await tinyGguf("one-layer", type);
  model.tensors.find(({ name }) => name === "blk.0.ffn_down.weight").data.writeUInt16LE(0x7c00, at);
  await expect(reply(await saved(model))).rejects.toEqual(
    failure("INVALID_CHECKPOINT", /ffn_down.*infinity/),
  );
});

test("a quantisation's name chooses one file of a repository", () => {
  const files = `README.md m-BF16.gguf m-F16.gguf mmproj-F16.gguf m.Q6_K.gguf m.Q6_K_L.gguf m-UD-Q4_K_M.gguf
    m-Q4_K_M.gguf mtp-m-Q4_K_M.gguf m-UD-Q5_K_XL.gguf Q8_0/m-Q8_0-00002-of-00002.gguf Q8_0/m-Q8_0-00001-of-00002.gguf
    m_q5_0-00001-of-00002.gguf m_q5_0.gguf a-Q4_0.gguf b-Q4_0.gguf`.split(/\s+/);
  const chosen = (quant) => chooseFile("o/m", quant, files);
  expect("F16 q6_k Q4_K_M UD-Q4_K_M Q5_K_XL Q8_0 Q5_0 b-Q4_0.gguf".split(" ").map(chosen)).toEqual([
    ...["m-F16.gguf", "m.Q6_K.gguf", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q5_K_XL.gguf"],
    ...["Q8_0/m-Q8_0-00001-of-00002.gguf", "m_q5_0.gguf", "b-Q4_0.gguf"],
  ]);
  expect(() => chosen("Q4_0")).toThrow(/several GGUF files for Q4_0: a-Q4_0.gguf, b-Q4_0.gguf/);
  expect(() => chosen("Q4_K")).toThrow(/no GGUF file for Q4_K.*m-Q4_K_M.gguf/);
});

test.each([
  ["Q4_K_M", "m-Q4_K_M-imatrix.gguf", "m-imatrix.gguf"],
  ["BF16", "m-bf16.gguf", "m-bf16.imatrix.gguf"],
  ["F16", "m-fp16.gguf", "m-bf16.gguf"],
  ["BF16", "m-BF16.gguf", "m-BF16.IQ4_XS.gguf"],
  ["Q4_K_M", "Q4_K_M/model.gguf", "UD-Q4_K_M/model.gguf"],
  ["Q8_0", "m-Q8_0.gguf", "Q8_0/draft.gguf"],
])("%s is %s and not %s", (quant, right, wrong) => {
  expect(chooseFile("o/m", quant, [wrong, right])).toBe(right);
});

test("the type that a file was made from does not choose it", () => {
  expect(() => chooseFile("o/m", "BF16", ["m-bf16-q4_k_m.gguf"])).toThrow(/no GGUF file for BF16/);
});
