// The checks that are vitest files.
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { packagePath } from "../../ts/support/package-root.js";
import { tinyNames } from "../support/tiny-checkpoints.js";
import type { Outcome } from "./check-cases.js";
import { launch } from "./process.js";
import { SHIM_ADDON } from "./programs.js";

export interface Suite {
  name: string;
  file: string;
  env?: Record<string, string>;
}

/** The part of vitest's JSON report that is read. */
export interface Report {
  testResults: {
    message: string;
    assertionResults: { fullName: string; status: string; failureMessages: string[] | null }[];
  }[];
}

export const LARGEST: Suite = { name: "27B: load, edit, refuse and free", file: "test/gpu/largest.check.ts" };

/** One for each shape and its weights, so that they run at once. */
export function selfCheckSuites(rehearse: boolean): Suite[] {
  const models = rehearse
    ? ["tiny bf16", "tiny int4", "tiny-experts bf16", "tiny-experts int4"]
    : ["27b bf16", "27b int4", "35b-a3b bf16", "35b-a3b int4", "0.8b bf16"];
  return models.map((model) => ({
    name: `self-check: ${model}`,
    file: "test/gpu/self-check.check.ts",
    env: { CLM_TEST_MODEL: model, CLM_CUDA_TUNE: "1", ...(rehearse && { CLM_CUDA_ADDON: SHIM_ADDON }) },
  }));
}

/** The suites that can share a card, slowest first. */
export function sharedSuites(rehearse: boolean): Suite[] {
  const models = rehearse ? ["hybrid-1", "llama"] : ["0.8b", ...tinyNames];
  const files = readdirSync(packagePath("test/engine")).filter((file) => file.endsWith(".test.ts"));
  return [
    ...models.map((model) => ({
      name: `transformers: ${model}`,
      file: "test/gpu/transformers.check.ts",
      env: { CLM_TEST_MODEL: model, OMP_NUM_THREADS: "2" },
    })),
    ...files.map((file) => ({ name: `engine: ${basename(file, ".test.ts")}`, file: `test/engine/${file}` })),
  ];
}

/** Why a report is no pass. A test that was skipped is a fault, and so is having none. */
export function faultsIn({ testResults }: Report): string[] {
  const tests = testResults.flatMap(({ assertionResults }) => assertionResults);
  const brief = (message: string): string[] =>
    message
      .split("\n")
      .filter((line) => !/^\s+at .*(node_modules|node:|<anonymous>\)$)/.test(line))
      .slice(0, 3);
  return [
    ...(tests.length === 0 ? ["No test ran."] : []),
    ...tests
      .filter(({ status }) => status !== "passed")
      .flatMap(({ status, fullName, failureMessages }) => [
        `${status}: ${fullName}`,
        ...(failureMessages ?? []).flatMap(brief),
      ]),
    ...testResults.flatMap(({ message }) => message || []),
  ];
}

export async function runSuite(
  { name, file, env }: Suite,
  device: string,
  timeoutSeconds: number,
): Promise<Outcome> {
  const scratch = mkdtempSync(join(tmpdir(), "clm-check-"));
  const report = join(scratch, "report.json");
  const { ok, seconds, output } = await launch({
    command: [
      ...[
        process.execPath,
        "node_modules/vitest/vitest.mjs",
        "run",
        file,
        "--config=test/gpu/vitest.config.ts",
      ],
      ...["--reporter=verbose", "--reporter=json", `--outputFile.json=${report}`],
    ],
    // Most suites open many tiny models on a shared card, where timings would be slow to take and of no use.
    env: { CLM_CUDA_TUNE: "0", ...env, CLM_TEST_DEVICE: device },
    timeoutSeconds,
  });
  let faults: string[];
  try {
    faults = faultsIn(JSON.parse(readFileSync(report, "utf8")));
  } catch {
    faults = ["vitest wrote no report."];
  }
  rmSync(scratch, { recursive: true });
  return { name, seconds, passed: ok && faults.length === 0, output: [output, ...faults].join("\n") };
}
