// The examples run as they are, with a mock endpoint for a model. These tests need the build in dist/.

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { packagePath } from "../../ts/support/package-root.js";
import { FULL } from "../support/size.js";
import { mockServer } from "./mock-server.js";
import { FINISH } from "./script.js";
import { hasBubblewrap, tempFolder } from "./support.js";

async function example(name: string, commands: string[]): Promise<string> {
  const { baseURL } = await mockServer(commands);
  const args = ["--import", "tsx", `examples/${name}.ts`, "--endpoint", baseURL, "--model", "m"];
  const options = { cwd: packagePath("."), env: { ...process.env, TMPDIR: tempFolder() } };
  return (await promisify(execFile)(process.execPath, args, options).catch((failed) => failed)).stdout;
}

describe.skipIf(!hasBubblewrap)("examples, with bubblewrap", () => {
  test.runIf(FULL)("the repository fix is judged by the original tests", async () => {
    const fix = `echo 'export function median(v) { const s = v.toSorted((a, b) => a - b); return (s[(s.length - 1) >> 1] + s[s.length >> 1]) / 2; }' > stats.mjs`;
    expect(await example("fix-repository", [fix])).toContain("The tests pass");
    expect(await example("fix-repository", [": > stats.test.mjs"])).toContain("The tests still fail");
  });

  test("the documents lead to the answer", async () => {
    const boat = `$(grep -h 'tide gauge' * | grep -oP 'boat \\K\\w+')`;
    const person = `$(grep -hoP "^${boat} .* with \\K\\w+" *)`;
    const answer = `${FINISH}; grep -hoP "^${person} .* locker \\K\\d+" *`;
    expect(await example("search-documents", [answer])).toContain("The answer is right");
  });
});
