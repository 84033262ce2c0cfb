// Tiny checkpoints as llama.cpp's converter and quantiser, and compressed-tensors, write them. CLM_TEST_LLAMA_CPP
// names llama.cpp's source. llama-quantize must then be on the PATH, and CLM_TEST_TRAINER_PYTHON must also have
// sentencepiece and compressed-tensors.
import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { packagePath } from "../../ts/support/package-root.js";
import { writeWithMtp } from "../drafts/mtp-checkpoints.js";
import { expectOracle } from "../drafts/mtp-oracle.js";
import { distance, GREEDY } from "../engine/support.js";
import { expectMovesCold, testSplicing } from "../support/oracles.js";
import { testParity } from "../support/parity.js";
import { writeQuantized } from "../support/quantized-checkpoints.js";
import { randomIds } from "../support/random.js";
import { scratchEngine } from "./scratch.js";

const { CLM_TEST_LLAMA_CPP: source, CLM_TEST_TRAINER_PYTHON: python } = process.env;
// The tiny SmolLM3 lacks RoPE in every second layer, which GGUF cannot record.
const HYBRIDS = ["hybrid-2", "hybrid-3", "hybrid-experts"] as const;
const NAMES = [...HYBRIDS, "llama", "qwen2", "qwen3", "one-layer-experts"] as const;
/** Only these are wide enough for the K types. The converter expands their FP8. */
const WIDE = ["fp8-experts", "fp8-one-layer-experts"];
const QUANTIZED = WIDE.flatMap((name) => ["Q4_K_M", "Q5_K_M", "IQ4_XS", "Q8_0"].map((type) => [name, type]));
const PACKED = [
  ["symmetric", "hybrid-2", true],
  ["asymmetric", "hybrid-2", false],
  ["symmetric-experts", "hybrid-experts", true],
  ["asymmetric-experts", "one-layer-experts", false],
] as const;
const WITH_MTP = ["hybrid-2", "hybrid-experts"] as const;
const golden = (name) => JSON.parse(readFileSync(packagePath(`test/fixtures/logprobs-${name}.json`), "utf8"));

/** It takes the median of several prompts, since rounding may change a router's choice in one. */
async function expectAlike(...models) {
  const engines = [await scratchEngine(models[0]), await scratchEngine(models[1])];
  const errors = [];
  for (const length of [1, 5, 20, 70, 130]) {
    const request = { prompt: randomIds(length, length), maxTokens: 1, ...GREEDY };
    const [ours, theirs] = await Promise.all(
      engines.map((engine) => engine.createContext().complete(request)),
    );
    errors.push(distance(ours.logprobs[0], theirs.logprobs[0]));
  }
  expect(errors.sort((a, b) => a - b)[2]).toBeLessThan(0.15);
}

describe.skipIf(!source || !python)("files from the formats' own tools (needs CLM_TEST_LLAMA_CPP)", () => {
  let inputs: string;
  let out: string;
  beforeAll(async () => {
    [inputs, out] = [0, 1].map(() => mkdtempSync(join(tmpdir(), "clm-test-")));
    const jobs = {
      converted: await Promise.all([
        ...NAMES.map(tinyCheckpoint),
        ...WITH_MTP.map((name) => writeWithMtp(name, join(inputs, `mtp-${name}`))),
        ...WIDE.map((name) => writeQuantized(name, inputs)),
      ]),
      quantized: QUANTIZED,
      packed: await Promise.all(
        PACKED.map(async ([name, from, symmetric]) => [name, await tinyCheckpoint(from), symmetric]),
      ),
    };
    const script = packagePath("test/reference/convert.py");
    await promisify(execFile)(python, ["-B", script, source, out, JSON.stringify(jobs)]);
  }, 600_000);
  afterAll(() => {
    for (const folder of [inputs, out]) rmSync(folder, { recursive: true });
  });
  const ggufOf = (name) =>
    join(
      out,
      readdirSync(out).find((file) => file.startsWith(name) && file.endsWith(".gguf")),
    );

  describe.each(NAMES)("%s as GGUF", (name) => testParity(name, golden(name), async () => ggufOf(name)));

  describe.each([...HYBRIDS, "fp8-experts"])("%s as GGUF equals PyTorch splicing", (name) =>
    testSplicing(name, async () => ggufOf(name)),
  );

  test.each(WITH_MTP)("the MTP layer of %s as GGUF guesses as its oracle does", (name) =>
    expectOracle(name, ggufOf(`mtp-${name}`)),
  );

  test.each(WIDE)("%s gives what the converter makes of it", (name) =>
    expectAlike(join(inputs, name), ggufOf(name)),
  );

  test.each([...QUANTIZED.map(([name, type]) => `${type}-${name}`), ...PACKED.map(([name]) => name)])(
    "%s gives what its rounded weights do",
    (name) => expectAlike(join(out, name), join(out, `${name}.plain`)),
  );

  test.each(["Q4_K_M-fp8-one-layer-experts", "asymmetric-experts"])(
    "moves in %s equal cold runs",
    async (name) => {
      await expectMovesCold(await scratchEngine(join(out, name)), { experts: true });
    },
  );
});
