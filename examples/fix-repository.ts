// The agent repairs a small project whose tests fail. The tests, not its word, decide whether it did.

import fs from "node:fs";
import path from "node:path";
import { bubblewrap, runAgent } from "clm-engine";
import { modelFromFlags, onEvent, prepare } from "./support.js";

const SOURCE = `export function median(values) {
  const sorted = [...values].sort();
  return sorted[Math.floor(sorted.length / 2)];
}
`;
const TESTS = `import assert from "node:assert/strict";
import { test } from "node:test";
import { median } from "./stats.mjs";

test("an odd count", () => assert.equal(median([3, 1, 2]), 2));
test("numbers of different lengths", () => assert.equal(median([10, 9, 100]), 10));
test("an even count", () => assert.equal(median([4, 1, 3, 2]), 2.5));
`;

const { workspace, out } = prepare({ "stats.mjs": SOURCE, "stats.test.mjs": TESTS });
const model = await modelFromFlags();
const sandbox = bubblewrap();
const task = "`node --test` fails in this project. Fix stats.mjs so that it passes. Do not change the tests.";
const { status } = await runAgent({ model, task, workspace, sandbox, out, steps: 20, onEvent });
await model.close?.();

// The code is the model's now, so it is checked in the sandbox too, against the original tests.
const tmp = fs.mkdtempSync(path.join(out, "..", "check-"));
fs.writeFileSync(path.join(tmp, "tests"), TESTS);
const session = await sandbox.open({ workspace: fs.realpathSync(workspace), tmp });
const exitCode = await session.exec({
  script: "cp /tmp/tests stats.test.mjs && node --test stats.test.mjs",
  folder: tmp,
  signal: AbortSignal.timeout(60_000),
  onOutput() {},
});

console.log(
  `Status: ${status}. The tests ${exitCode === 0 ? "pass" : "still fail"}. Report: clm report ${out}`,
);
process.exitCode = exitCode === 0 ? 0 : 1;
