// The tests of .ci/check-arm64. Vitest itself runs on the host, and forks its workers under the emulator.
import { defineConfig } from "vitest/config";
import type { Reporter } from "vitest/node";
import usual from "../../vitest.config.js";

const { CLM_TEST_NODE: node, CLM_TEST_ISA: isa } = process.env;
if (!node || !isa) throw new Error("Run these tests with .ci/check-arm64.");
process.execPath = node;

// Emulated arithmetic is slow, so there is one checkpoint of each family, without the long cold prefills. The two
// instruction sets differ only in their products of bytes, so the second repeats little else.
const FAMILIES = "hybrid-1|hybrid-experts|qwen3|qwen3-experts|qwen2|llama|smollm3";
const [parity, quantized] = process.env.CLM_TEST_WHOLE
  ? ["(batch|parity of .*):", "\\S+"]
  : isa === "neon-dot"
    ? [`(batch:|parity of (${FAMILIES}): so is)`, "qwen3.gguf|int4-one-layer-experts"]
    : ["parity of hybrid-experts: so is decoding", "llama.gguf|fp8-one-layer-experts"];

/** How the names of each file's chosen tests begin. */
const CHOSEN = {
  "test/arm64/parity.check.ts": `^${parity}`,
  "test/model/coded-products.test.ts": `^with ${isa} `,
  "test/model/quantized.test.ts": `^(${quantized}) gives the log-probabilities`,
};

const nothingSkipped: Reporter = {
  onTestRunEnd(modules) {
    for (const [file, pattern] of Object.entries(CHOSEN)) {
      const tests = [...(modules.find(({ moduleId }) => moduleId.endsWith(file))?.children.allTests() ?? [])];
      const chosen = tests.filter(({ fullName }) => RegExp(pattern).test(fullName.replaceAll(" > ", " ")));
      if (chosen.length > 0 && chosen.every((test) => test.result().state === "passed")) continue;
      console.error(`${file} must have tests that match "${pattern}", and all of them must pass.`);
      process.exitCode = 1;
    }
  },
};

export default defineConfig({
  test: {
    ...usual.test,
    projects: undefined,
    env: { ...usual.test?.env, CLM_TEST_FULL: "1" },
    include: Object.keys(CHOSEN),
    testNamePattern: Object.values(CHOSEN).join("|"),
    setupFiles: ["test/arm64/setup.ts"],
    reporters: ["default", nothingSkipped],
    maxWorkers: 2,
    testTimeout: 600_000,
  },
});
