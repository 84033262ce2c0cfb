// The self-check of a quantised model, on the host shim.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { SHIM_ADDON } from "../../bench/gpu/programs.js";
import { loadAddon } from "../../ts/device/addon.js";
import { selfCheck } from "../../ts/device/self-check/index.js";
import { formatReport } from "../../ts/device/self-check/report.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { quantized } from "../../ts/model/weight-formats.js";
import { buildShim } from "../native/compare.js";
import { sized } from "../support/size.js";

const cache = mkdtempSync(join(tmpdir(), "clm-coded-check-"));
afterAll(() => rmSync(cache, { recursive: true }));

test.each(sized(["tiny-experts"], ["tiny", "tiny-experts"]))(
  "a card that computes rightly passes with %s quantised, and every feature",
  async (shape) => {
    await buildShim("addon");
    vi.stubEnv("CLM_CUDA_ADDON", SHIM_ADDON);
    vi.stubEnv("CLM_CACHE_DIR", cache);
    vi.stubEnv("CLM_CUDA_TUNE", "0");
    const config = quantized((await openCheckpoint(`random:${shape}`)).config, "int4");
    const report = await selfCheck({ index: 0, card: loadAddon("cuda").identify(0), config, threads: 1 });
    expect(report.trials, formatReport(report)).toMatchObject([{ task: "check", fault: null }]);
    expect(report.geometry).toMatch('"q4"');
  },
);
