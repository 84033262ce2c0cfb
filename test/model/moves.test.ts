// The cache on quantised weights and on experts.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { expectCold, GREEDY } from "../engine/support.js";
import { ggufFile } from "../support/gguf-file.js";
import { expectMovesCold, testSplicing } from "../support/oracles.js";
import { tinyGguf, writeQuantized } from "../support/quantized-checkpoints.js";
import { randomIds } from "../support/random.js";
import { some } from "../support/size.js";
import { scratchEngine, scratchFolder } from "./scratch.js";

const open = async (name) => scratchEngine(await writeQuantized(name, await scratchFolder()));

describe("in one layer, moves equal cold runs", () => {
  test.each(some(2, [undefined, "int8", "int4"]))("with experts, and weights: %s", async (weights) => {
    const engine = await scratchEngine(await tinyCheckpoint("one-layer-experts"), { weights });
    await expectMovesCold(engine, { experts: true });
  });

  test.each(some(1, ["fp8-one-layer-experts", "int4-one-layer-experts"]))("in %s", async (name) => {
    await expectMovesCold(await open(name), { experts: true });
  });

  test("in GGUF, with keys that were stored in pairs", async () => {
    await expectMovesCold(await open("one-layer.gguf"));
  });

  test("in GGUF, with experts", async () => {
    const { metadata, tensors } = await tinyGguf("qwen3-experts");
    const file = join(await scratchFolder(), "model.gguf");
    const firstLayer = tensors.filter(({ name }) => !name.startsWith("blk.1."));
    await writeFile(
      file,
      ggufFile({ metadata: { ...metadata, "qwen3moe.block_count": 1 }, tensors: firstLayer }),
    );
    await expectMovesCold(await scratchEngine(file), { experts: true });
  });
});

describe.each(["fp8-experts", "int4-asymmetric"])("%s equals PyTorch splicing by the same plan", (name) =>
  testSplicing(name, async () => writeQuantized(name, await scratchFolder()), 0.15),
);

test.each(
  some(2, ["hybrid-3.gguf", "fp8", "int4-asymmetric", "hybrid-experts.gguf", "int4-asymmetric-experts"]),
)("%s reuses a prefix exactly", async (name) => {
  const engine = await open(name);
  const context = engine.createContext();
  const first = { prompt: randomIds(315, 2), maxTokens: 2, ...GREEDY };
  await context.complete(first);
  const request = { ...first, prompt: [...first.prompt, ...randomIds(20, 3)] };
  const result = await context.complete(request);
  expect(result.usage.computedTokens).toBeLessThan(100);
  await expectCold(engine, request, result);
});
