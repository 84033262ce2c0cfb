// An engine falls back where its card fails, which would hide the fault from every other check.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadAddon } from "../../ts/device/addon.js";
import { selfCheck } from "../../ts/device/self-check/index.js";
import { formatReport } from "../../ts/device/self-check/report.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { quantized } from "../../ts/model/weight-formats.js";
import { usableCores } from "../../ts/support/cores.js";
import { buildShim } from "../native/compare.js";
import { PLACEMENT } from "../support/placement.js";

// A rehearsal takes the shim for a card.
const onGpu = PLACEMENT.device !== "cpu";
if (!onGpu) await buildShim("addon");

const [shape, weights] = (process.env.CLM_TEST_MODEL as string).split(" ");

test(`the ${shape} shape in ${weights} passes with every feature, tuned`, async ({ onTestFinished }) => {
  // With a folder of its own it waits for no other check, and no engine gets what it timed on a shared card.
  const folder = mkdtempSync(join(tmpdir(), "clm-self-check-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  process.env.CLM_CACHE_DIR = folder;
  const { config: plain } = await openCheckpoint(`random:${shape}`);
  const config = weights === "bf16" ? plain : quantized(plain, weights);
  if (!onGpu) config.maxPositions = 64;
  const card = loadAddon("cuda").identify(0);
  const report = await selfCheck({ index: 0, card, config, threads: Math.ceil(usableCores() / 5) });
  const outcomes = report.trials.map(({ task, fault }) => (fault ? "failed" : task));
  expect(outcomes, formatReport(report)).toEqual(["check", "tune", "check tuned"]);
  if (card.capability === 90) expect(report.features).toEqual(["graphs", "hopper", "earlyLaunch"]);
});
