import { readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { FULL } from "./test/support/size.js";
import { usableCores } from "./ts/support/cores.js";

/** These start first, so that no core is left with a long file at the end. */
const LONGEST = ["cuda-shim", "server/soak", "learn/trainer", "cuda-static/", "self-check/faults"];

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number =>
      [...LONGEST, ""].findIndex((name) => moduleId.includes(`/test/${name}`));
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

/** Files that replace modules, or weigh their process, always have one of their own. */
const alone = readdirSync(new URL("test", import.meta.url), { recursive: true, encoding: "utf8" })
  .map((name) => `test/${name}`)
  .filter((path) => path.endsWith(".test.ts"))
  .filter((path) =>
    /vi\.(mock|doMock)\(|memoryUsage/.test(readFileSync(new URL(path, import.meta.url), "utf8")),
  );

export default defineConfig({
  test: {
    testTimeout: 120_000,
    hookTimeout: 600_000,
    // The spare worker has the core while another waits for a disk, a child or a time limit.
    maxWorkers: usableCores() + (FULL ? 0 : 1),
    sequence: { sequencer: LongestFirst },
    setupFiles: ["test/support/setup.ts"],
    // Saved workspaces and remembered checks go here, and not in the developer's home.
    env: {
      XDG_STATE_HOME: join(tmpdir(), "clm-test-state"),
      CLM_CACHE_DIR: join(tmpdir(), "clm-test-cache"),
    },
    projects: [
      { extends: true, test: { name: "alone", include: alone } },
      {
        extends: true,
        test: { name: "rest", include: ["test/**/*.test.ts"], exclude: alone, isolate: FULL },
      },
    ],
  },
});
