// Quantised files against their own tools, and quantising as a model loads.
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { createEngine } from "../../ts/index.js";
import { weightBytes } from "../../ts/model/cost.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { distance, GREEDY } from "../engine/support.js";
import { ggufFile } from "../support/gguf-file.js";
import { quantizedNames, tinyGguf, writeQuantized } from "../support/quantized-checkpoints.js";
import { some } from "../support/size.js";
import { failure, patchJson, scratchCheckpoint, scratchEngine, scratchFolder } from "./scratch.js";
import { editStored } from "./weights.js";

const reference = JSON.parse(
  readFileSync(new URL("../fixtures/logprobs-quantized.json", import.meta.url), "utf8"),
);
const written = async (name) => writeQuantized(name, await scratchFolder());

async function firstStep(engine, prompt = reference.prompt) {
  const request = { prompt, maxTokens: 1, ignoreEos: true, ...GREEDY, logprobs: 20 };
  return (await engine.createContext().complete(request)).logprobs[0];
}

test.each(some(10, quantizedNames))(
  "%s gives the log-probabilities of its format's own tools",
  async (name) => {
    const loads = [];
    const engine = await scratchEngine(await written(name), {
      onProgress: (progress) => loads.push(progress),
    });
    expect(loads.at(-1).doneBytes).toBe(loads.at(-1).totalBytes);
    const errors = [];
    for (const [index, length] of reference.lengths.entries()) {
      const { top } = await firstStep(engine, reference.prompt.slice(0, length));
      for (const [token, logprob] of reference.models[name][index])
        errors.push(top.find((entry) => entry.token === token)?.logprob - logprob);
    }
    // Rounding the activations to 8 bits costs up to 0.05.
    expect(Math.hypot(...errors) / Math.sqrt(errors.length)).toBeLessThan(0.1);
  },
);

test.each([
  [
    "qwen3",
    { temperature: 0.6, topP: 0.95, topK: 20, withoutThinking: { temperature: 0.7, topP: 0.8, topK: 20 } },
  ],
  ["qwen2", { temperature: 0.7, topP: 0.8, topK: 20 }],
])("%s as GGUF samples as its makers publish, unless the file says otherwise", async (name, sampling) => {
  const [file, gguf] = [join(await scratchFolder(), "model.gguf"), await tinyGguf(name)];
  await writeFile(file, ggufFile(gguf));
  expect((await openCheckpoint(file)).sampling).toEqual(sampling);
  await writeFile(file, ggufFile({ ...gguf, metadata: { ...gguf.metadata, "general.sampling.top_k": 5 } }));
  expect((await openCheckpoint(file)).sampling).toEqual({ temperature: 1, topP: 1, topK: 5 });
});

describe("weights", () => {
  test.each([
    ["int8", 0.6, 0.3],
    ["int4", 0.4, 2.5],
  ])("%s shrinks a 16-bit checkpoint and stays near it", async (weights, share, tolerance) => {
    const model = await tinyCheckpoint("qwen3");
    const [small, full] = [await scratchEngine(model, { weights }), await scratchEngine(model)];
    expect([small.info.weights, full.info.weights]).toEqual([weights, undefined]);
    const gap = distance(await firstStep(small), await firstStep(full));
    expect(gap).toBeGreaterThan(0);
    expect(gap).toBeLessThan(tolerance);
    const bytes = async (quantize) => weightBytes((await openCheckpoint("random:27b", { quantize })).config);
    expect((await bytes(weights)) / (await bytes())).toBeLessThan(share);
  });

  test("applies to a random shape, and to a 16-bit GGUF file whose columns are reordered", async () => {
    const file = join(await scratchFolder(), "bf16.gguf");
    await writeFile(file, ggufFile(await tinyGguf("hybrid-3", "BF16")));
    for (const model of ["random:tiny-dense", file]) {
      const gap = distance(
        await firstStep(await scratchEngine(model, { weights: "int8" })),
        await firstStep(await scratchEngine(model)),
      );
      expect(gap).toBeGreaterThan(0);
      expect(gap).toBeLessThan(0.3);
    }
  });

  test("holds for the weights that are swapped in", async () => {
    const other = await scratchCheckpoint("one-layer");
    await editStored(other, (tensors) => tensors.get("lm_head.weight").data.fill(0, 0, 20_000));
    const engine = await scratchEngine(await tinyCheckpoint("one-layer"), { weights: "int4" });
    await engine.loadWeights(other);
    expect(await firstStep(engine)).toEqual(await firstStep(await scratchEngine(other, { weights: "int4" })));
  });

  test.each(["llama.gguf", "fp8", "int4-symmetric"])("is refused for %s", async (name) => {
    await expect(createEngine({ model: await written(name), weights: "int8" })).rejects.toEqual(
      failure("INVALID_ARGUMENT", /already quantised/),
    );
  });
});

test("weights in other formats are not swapped in", async () => {
  const folder = await scratchFolder();
  for (const type of ["Q8_0", "Q4_0", "BF16"])
    await writeFile(join(folder, `${type}.gguf`), ggufFile(await tinyGguf("one-layer", type)));
  const engine = await scratchEngine(join(folder, "Q8_0.gguf"));
  for (const type of ["Q4_0", "BF16"]) {
    await expect(engine.loadWeights(join(folder, `${type}.gguf`))).rejects.toEqual(
      failure("INVALID_CHECKPOINT", /differs .* in formats/),
    );
  }
  await engine.loadWeights(join(folder, "Q8_0.gguf"));
});

describe("quantised safetensors", () => {
  const DOWN = "model.layers.1.mlp.down_proj.weight";
  const change = (name, fields) => (tensors) => tensors.set(name, { ...tensors.get(name), ...fields });

  test.each(
    some(3, [
      ["fp8", "NaN", (tensors) => tensors.get(DOWN).data.writeUInt8(0xff, 999), /holds NaN/],
      [
        "fp8",
        "an infinite scale",
        (t) => t.get(`${DOWN}_scale_inv`).data.writeFloatLE(Infinity),
        /holds NaN/,
      ],
      ["fp8", "a vast scale", (t) => t.get(`${DOWN}_scale_inv`).data.writeFloatLE(1e6), /scale beyond/],
      ["fp8", "misshapen scales", change(`${DOWN}_scale_inv`, { shape: [4, 1] }), /has \[4,1\] scales/],
      ["int4-asymmetric", "misshapen zeros", change(`${DOWN}_zero_point`, { shape: [8, 32] }), /zero_point/],
      ["int4-asymmetric", "no zeros", (t) => t.delete(`${DOWN}_zero_point`), /no zero points/],
    ]),
  )("%s with %s is not swapped in", async (name, _, damage, message) => {
    const folder = await written(name);
    const engine = await scratchEngine(folder);
    const before = await firstStep(engine);
    await editStored(folder, damage);
    await expect(engine.loadWeights(folder)).rejects.toEqual(failure("INVALID_CHECKPOINT", message));
    expect(await firstStep(engine)).toEqual(before);
  });

  test.each([
    [(tensors) => tensors.set(`${DOWN}_g_idx`, tensors.get(`${DOWN}_shape`)), /weight_g_idx/],
    [(tensors) => tensors.delete(`${DOWN}_scale`), /without scales/],
    [change(`${DOWN}_packed`, { dtype: "U8" }), /U8/],
  ])("what we cannot read is refused by name: %#", async (damage, message) => {
    const folder = await written("int4-symmetric");
    await editStored(folder, damage);
    await expect(openCheckpoint(folder)).rejects.toEqual(failure("UNSUPPORTED_MODEL", message));
  });

  test.each([
    [{ config_groups: { a: { weights: { num_bits: 8, type: "int" } } } }, /int8/],
    [{ config_groups: { a: { weights: { num_bits: 4, type: "float" } } } }, /float4/],
    [{ config_groups: { a: { weights: { num_bits: 4, actorder: "group" } } } }, /weight_g_idx/],
    [{ transform_config: { config_groups: {} } }, /transform_config/],
    [{ quant_method: "awq" }, /awq/],
  ])("the scheme %j is refused on its config", async (fields, message) => {
    const folder = await scratchCheckpoint("one-layer");
    const quantization_config = { quant_method: "compressed-tensors", ...fields };
    await patchJson(join(folder, "config.json"), () => ({ quantization_config }));
    await expect(openCheckpoint(folder, { weights: false })).rejects.toEqual(
      failure("UNSUPPORTED_MODEL", message),
    );
  });

  test("FP8 may have a scale for each group, and matrices may differ in their tiles", async () => {
    const folder = await written("fp8");
    const before = await firstStep(await scratchEngine(folder));
    // The same scales, each repeated over a finer grid.
    const refine = (tensors, name, down, across) => {
      const { dtype, shape, data } = tensors.get(`${name}_scale_inv`);
      const size = data.length / shape[0] / shape[1];
      const [rows, columns] = [shape[0] * down, shape[1] * across];
      const scales = Array.from({ length: rows * columns }, (_, at) => {
        const from = Math.floor(at / columns / down) * shape[1] + Math.floor((at % columns) / across);
        return data.subarray(from * size, (from + 1) * size);
      });
      tensors.set(`${name}_scale_inv`, { dtype, shape: [rows, columns], data: Buffer.concat(scales) });
    };
    await editStored(folder, (tensors) => {
      refine(tensors, "model.layers.0.mlp.up_proj.weight", 128, 4);
      refine(tensors, "model.layers.1.mlp.down_proj.weight", 2, 2);
    });
    const groups = [{ block_structure: [128, 128] }, { group_size: 32 }, { block_structure: [64, 64] }].map(
      (tile, index) => [`group_${index}`, { weights: { type: "float", num_bits: 8, ...tile } }],
    );
    await patchJson(join(folder, "config.json"), () => ({
      quantization_config: { quant_method: "compressed-tensors", config_groups: Object.fromEntries(groups) },
    }));
    expect(await firstStep(await scratchEngine(folder))).toEqual(before);
  });

  test("each matrix's own type decides, whatever the config lists", async () => {
    const folder = await written("int4-symmetric");
    await editStored(folder, (tensors) => {
      const key = "model.layers.0.self_attn.k_proj.weight";
      for (const ending of ["_packed", "_shape"]) tensors.delete(key + ending);
      tensors.set(key, { dtype: "F32", shape: [128, 256], data: Buffer.alloc(128 * 256 * 4) });
    });
    const { config } = await openCheckpoint(folder, { weights: false });
    expect(config.formats["layers.0.mixer.input"].map(({ format }) => format)).toEqual(["q4", "bf16", "q4"]);
    expect((await firstStep(await scratchEngine(folder))).logprob).toBeLessThan(0);
  });
});
