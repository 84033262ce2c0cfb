// What quantised weights take in memory, beside their files.
import { execFile } from "node:child_process";
import { stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { weightBytes } from "../../ts/model/cost.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { ggufFile } from "../support/gguf-file.js";
import { tinyGguf, writeQuantized } from "../support/quantized-checkpoints.js";
import { FULL } from "../support/size.js";
import { scratchFolder } from "./scratch.js";
import { readStored } from "./weights.js";

const MIB = 2 ** 20;
const totalBytes = (tensors) => tensors.reduce((total, { data }) => total + data.length, 0);

async function saved(gguf) {
  const file = join(await scratchFolder(), "model.gguf");
  await writeFile(file, ggufFile(gguf));
  return file;
}

test.each([
  "int4-asymmetric",
  "int4-asymmetric-128",
  "int4-symmetric",
  "fp8-experts",
  "int4-asymmetric-experts",
])("the layers of %s take at most 1.15 times what they do in the file", async (name) => {
  const folder = await writeQuantized(name, await scratchFolder());
  const stored = [...(await readStored(folder))].filter(([tensor]) => tensor.includes(".layers."));
  const { config } = await openCheckpoint(folder);
  const bytes = weightBytes(config, (slot) => slot.startsWith("layers."));
  expect(bytes / totalBytes(stored.map(([, tensor]) => tensor))).toBeLessThan(1.15);
});

test.each("Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K IQ4_NL IQ4_XS".split(" "))(
  "weights in %s take at most 1.15 times what they do in the file",
  async (type) => {
    const gguf = await tinyGguf("one-layer", type);
    const { config } = await openCheckpoint(await saved(gguf));
    expect(weightBytes(config) / totalBytes(gguf.tensors)).toBeLessThan(1.15);
  },
);

/** The most that a process holds while it loads `model`. Its `maxRSS` would start at this process's. */
async function peakBytes(model) {
  const script = `import(${JSON.stringify(pathToFileURL(packagePath("dist/index.js")))}).then(async (clm) => {
    await (await clm.createEngine({ model: process.argv[1], device: "cpu", threads: 2 })).close();
    console.log(require("node:fs").readFileSync("/proc/self/status", "utf8").split("VmHWM:")[1]);
  })`;
  return (
    1024 * Number.parseInt((await promisify(execFile)(process.execPath, ["-e", script, model])).stdout, 10)
  );
}

test.runIf(FULL && process.platform === "linux")(
  "loading holds no second copy of the weights, nor their expansion",
  async () => {
    const small = await tinyGguf("qwen3-experts", "Q4_K");
    const count = 1020;
    const tensors = small.tensors.map((tensor) => {
      if (!/_exps|gate_inp/.test(tensor.name)) return tensor;
      const data = Buffer.alloc((tensor.data.length * count) / tensor.shape[0], tensor.data);
      return { ...tensor, shape: tensor.shape.with(0, count), data };
    });
    const file = await saved({ metadata: { ...small.metadata, "qwen3moe.expert_count": count }, tensors });
    const { size } = await stat(file);
    expect(size).toBeGreaterThan(200 * MIB);
    const growth = (await peakBytes(file)) - (await peakBytes(await saved(small)));
    expect(growth).toBeGreaterThan(size / 2);
    expect(growth).toBeLessThan(1.15 * size + 128 * MIB);
  },
);
