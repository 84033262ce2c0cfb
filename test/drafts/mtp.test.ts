// Qwen3.5's MTP layer: what it guesses, where it is found, and what happens when it is of no use.
import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { loadAddon } from "../../ts/device/addon.js";
import { encodePass } from "../../ts/device/step.js";
import { weightBytes } from "../../ts/model/cost.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { MODEL_ID, setUp, WEIGHTS } from "../model/mock-hub.js";
import { failure, scratchEngine, scratchFolder } from "../model/scratch.js";
import { readStored, writeStored } from "../model/weights.js";
import { ggufFile } from "../support/gguf-file.js";
import { tinyGguf, writeQuantized } from "../support/quantized-checkpoints.js";
import { randomIds } from "../support/random.js";
import { some } from "../support/size.js";
import { addMtpLayer, writeGgufWithMtp, writeWithMtp } from "./mtp-checkpoints.js";
import { expectOracle } from "./mtp-oracle.js";

beforeEach(() => void vi.stubEnv("CLM_FLAT_STEP_COSTS", "1"));
const CPU = { device: "cpu" };
const SHARD = "mtp.safetensors";

/** So hot that a reply seldom repeats itself, which leaves look-up little to find. */
const reply = (engine, maxTokens = 60) =>
  engine.createContext().complete({
    ...{ prompt: randomIds(40, 1, 200), maxTokens, ignoreEos: true },
    ...{ temperature: 2, topP: 1, topK: 0, seed: 3, logprobs: 2 },
  });

/** Opens `model` with drafts and without, and checks that they reply alike. */
async function openBoth(model, options = {}) {
  const loaded = [0, 0];
  const [on, off] = await Promise.all(
    [true, false].map((speculate, i) =>
      scratchEngine(model, {
        ...CPU,
        ...options,
        speculate,
        onProgress: ({ doneBytes }) => {
          loaded[i] = doneBytes;
        },
      }),
    ),
  );
  const { logprobs, usage } = await reply(on);
  expect(logprobs).toEqual((await reply(off)).logprobs);
  return { on, off, usage, hasLayer: loaded[0] > loaded[1] };
}

describe("its guesses are as close to float32 as bfloat16's are", () => {
  test.each(["hybrid-1", "hybrid-2", "hybrid-experts"])("on %s", async (name) => {
    await expectOracle(name, await writeWithMtp(name, await scratchFolder()));
  });

  test("in GGUF", async () => {
    await expectOracle("hybrid-1", await writeGgufWithMtp(await scratchFolder()));
  });
});

test.each(some(1, [undefined, "int4"]))(
  "a layer that is mostly right saves most steps, with weights %s",
  async (weights) => {
    const model = await writeWithMtp("hybrid-2", await scratchFolder(), true);
    const { on, off, usage } = await openBoth(model, { weights });
    expect(usage.acceptedTokens).toBeGreaterThan(30);
    expect(on.info.cost).toEqual(off.info.cost);
    const { config, mtp } = await openCheckpoint(model, { quantize: weights });
    expect(weightBytes(mtp.config)).toBeGreaterThan(weightBytes(config));
    expect(mtp.config.formats?.["layers.4.mtp.join"]?.[0].format).toBe(weights && "q4");
  },
);

test.each(
  some(1, [
    ["fp8", "fp8"],
    ["fp8-experts", "fp8"],
    ["int4-asymmetric", "q4-offset"],
  ]),
)("it keeps the format in which %s stores it", async (name, format) => {
  const model = await addMtpLayer(await writeQuantized(name, await scratchFolder()));
  expect((await openCheckpoint(model)).mtp.config.formats["layers.2.mixer.output"][0].format).toBe(format);
  expect((await openBoth(model)).hasLayer).toBe(true);
});

test("it loads from a quantised GGUF with experts", async () => {
  const { metadata, tensors } = await tinyGguf("hybrid-experts");
  const block = tensors.filter(({ name }) => name.startsWith("blk.1."));
  const norm = tensors.find(({ name }) => name === "output_norm.weight");
  const square = tensors.find(({ name }) => name === "blk.1.attn_output.weight");
  tensors.push(
    ...block.map((tensor) => ({ ...tensor, name: tensor.name.replace("blk.1", "blk.2") })),
    ...["enorm", "hnorm", "shared_head_norm"].map((name) => ({
      ...norm,
      name: `blk.2.nextn.${name}.weight`,
    })),
    {
      ...square,
      name: "blk.2.nextn.eh_proj.weight",
      shape: [256, 512],
      data: Buffer.concat([square.data, square.data]),
    },
  );
  Object.assign(metadata, { "qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 1 });
  const path = join(await scratchFolder(), "model.gguf");
  await writeFile(path, ggufFile({ metadata, tensors }));
  expect((await openBoth(path)).hasLayer).toBe(true);
});

test("its shard comes from the hub with the others", async () => {
  const { hub } = await setUp("hybrid-1");
  const folder = await writeWithMtp("hybrid-1", await scratchFolder());
  hub.files.delete(WEIGHTS);
  for (const name of await readdir(folder)) hub.files.set(name, await readFile(join(folder, name)));
  expect((await openCheckpoint(MODEL_ID)).mtp.tensors).toHaveLength(15);
});

test.each([
  [[0, 8], /too many guesses/],
  [[0, -1], /too many guesses/],
  [[0, 6], /outside the context or the page tables/],
  [[400, 0], /token id/],
  [[0, 0, 0, 0], /one for each segment/],
])("the device refuses the outlook %j", async (words, message) => {
  const { config } = (await openCheckpoint(await writeWithMtp("hybrid-2", await scratchFolder()))).mtp;
  const capacity = { blocks: 1, hostBlocks: 0, rows: 64, lanes: 1, tableEntries: 1, sampledTokens: 256 };
  const device = new (loadAddon("cpu").Device)(config, capacity, { device: 0, threads: 1 }, () => {});
  onTestFinished(() => device.close());
  const segments = [{ start: 0, end: 60, decodes: false, state: null, saves: [] }];
  const work = [{ lane: 0, table: Int32Array.of(0), tokens: new Int32Array(60), segments, sample: null }];
  const pass = { ...encodePass({ transfers: [], moves: [], work }), outlooks: Int32Array.from(words) };
  expect(() => device.forward(pass)).toThrow(failure("INVALID_PLAN", message));
});

const edit = (change) => async (folder) => {
  const tensors = await readStored(folder, SHARD);
  change(tensors);
  await writeStored(folder, tensors, SHARD);
};
const withNaN = edit((tensors) => tensors.get("mtp.fc.weight").data.writeUInt16LE(0x7fc0, 10));

test.each(
  some(2, [
    ["a missing shard", (folder) => rm(join(folder, SHARD))],
    ["a damaged shard", (folder) => writeFile(join(folder, SHARD), "damaged")],
    ["a missing tensor", edit((tensors) => tensors.delete("mtp.norm.weight"))],
    ["a wrong shape", edit((tensors) => tensors.get("mtp.fc.weight").shape.reverse())],
    ["an unknown type", edit((tensors) => Object.assign(tensors.get("mtp.fc.weight"), { dtype: "I16" }))],
  ]),
)("a layer with %s is left out", async (_, spoil) => {
  const model = await writeWithMtp("hybrid-2", await scratchFolder());
  const { mtp, ...rest } = await openCheckpoint(model);
  expect(mtp.tensors).toHaveLength(15);
  await spoil(model);
  expect(await openCheckpoint(model)).toEqual(rest);
});

test("a model whose layer holds NaN runs without it", async () => {
  const model = await writeWithMtp("hybrid-2", await scratchFolder());
  await withNaN(model);
  expect((await openBoth(model)).hasLayer).toBe(false);
});

test("so does one whose cache has no room for it", async () => {
  const model = await writeWithMtp("hybrid-2", await scratchFolder());
  const { stateBytes, pageBytes } = (await scratchEngine(model, { ...CPU, speculate: false })).info;
  const engine = await scratchEngine(model, { ...CPU, cacheBytes: stateBytes + pageBytes });
  expect(engine.info.pageBytes).toBe(pageBytes);
});

test("new weights bring their layer, and the old one stays if theirs is absent or unusable", async () => {
  const good = await writeWithMtp("hybrid-2", await scratchFolder(), true);
  const spoilt = await writeWithMtp("hybrid-2", await scratchFolder(), true);
  await withNaN(spoilt);
  const { on, off } = await openBoth(await writeWithMtp("hybrid-2", await scratchFolder()));
  for (const model of [good, await tinyCheckpoint("hybrid-2"), spoilt]) {
    await Promise.all([on.loadWeights(model), off.loadWeights(model)]);
    const { logprobs, usage } = await reply(on);
    expect(logprobs).toEqual((await reply(off)).logprobs);
    if (model === good || model === spoilt) expect(usage.acceptedTokens).toBeGreaterThan(30);
  }
});
