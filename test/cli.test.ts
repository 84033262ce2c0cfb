import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, expect, test } from "vitest";
import { measureCase } from "../ts/bench/kernels.js";
import { kernelCases } from "../ts/device/kernel-cases.js";
import { DeviceProbe } from "../ts/device/probe.js";
import { openCheckpoint } from "../ts/model/index.js";
import { packagePath } from "../ts/support/package-root.js";
import { realModel } from "./support/hub.js";
import { FULL } from "./support/size.js";

const clm = (...args) => promisify(execFile)(process.execPath, [packagePath("dist/cli/main.js"), ...args]);
const json = async (...args) => JSON.parse((await clm(...args, "--json")).stdout);
const folder = mkdtempSync(join(tmpdir(), "clm-cli-"));
afterAll(() => rmSync(folder, { recursive: true }));

function expectMoved(stages): void {
  const [exact, suffix] = stages[1].replies.map(({ usage }) => usage);
  expect(suffix.computedTokens).toBeLessThan(exact.computedTokens / 10);
  expect(suffix.movedTokens + suffix.computedTokens).toBe(exact.computedTokens);
}

test("in the demo, suffix moves what exact computes", async () => {
  expectMoved((await json("demo", "--model", "random:tiny-dense", "--threads", "1")).stages);
});

test.skipIf(!realModel)(
  "the demo answers before and after each edit (needs a full run and the hub)",
  async () => {
    const { stages } = await json("demo");
    const ports = stages.map(({ replies }) => replies.map(({ answer }) => /\d{4}/.exec(answer)?.[0]).join());
    expect(ports).toEqual(["7421,7421", "7421,7421", "9090,9090"]);
    expectMoved(stages);
  },
);

test("an error is one line with its code, and a failing status", async () => {
  await expect(clm("demo", "--model", "random:huge")).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^clm: There is no random shape.*\[MODEL_NOT_FOUND\]\n$/),
  });
  await expect(clm("bench", "reuse", "--edit-at", "2")).rejects.toMatchObject({
    stderr: expect.stringContaining("from 0 to 1"),
  });
});

test("bench reuse prints tables and writes a page, in which a file's name stays text", async () => {
  const [workload, page] = [join(folder, "<b>.jsonl"), join(folder, "page.html")];
  writeFileSync(workload, JSON.stringify([{ role: "user", content: "Hello" }]));
  const { stdout } = await clm(
    "bench",
    "reuse",
    "compaction",
    workload,
    "--model",
    "random:27B",
    "--dry-run",
    "--details",
    "--html",
    page,
  );
  expect(stdout).toMatch(/^compaction +paper-prefix +6 /m);
  expect(stdout.split("\n\n")[1]).toMatch(/suffix saves \d+% of the computed tokens and \d+% of the FLOPs/);
  const html = readFileSync(page, "utf8");
  expect(html).toMatch(/class="answer">Over a prefix cache.*Turn by turn.*<svg.*Tokens on edited turns/s);
  expect(html).toContain("&lt;b&gt;.jsonl");
  expect(html).not.toContain("<b>");
});

test("bench reuse prints the answer alone, or its tables if there is none", async () => {
  const args = ["bench", "reuse", "--context", "600", "--model", "random:tiny", "--dry-run"];
  const [brief, unanswered] = await Promise.all([clm(...args), clm(...args, "--policies", "paper")]);
  expect(brief.stdout).toMatch(/suffix saves.*--details/s);
  expect(brief.stdout.split("\n").length).toBeLessThan(14);
  expect(unanswered.stdout).toContain("Tokens on edited turns");
});

test("bench model times every point", async () => {
  const { rows } = await json(
    "bench",
    "model",
    "--model",
    "random:tiny",
    "--lengths",
    "30,100",
    "--batches",
    "1,3",
    "--runs",
    "1",
  );
  expect(rows.map(({ batch, length }) => `${batch}x${length}`)).toEqual(["1x30", "3x30", "1x100", "3x100"]);
  expect(rows.every((row) => row.prefillTokensPerSecond > 0 && row.decodeTokensPerSecond > 0)).toBe(true);
});

test("a kernel is timed against the nearer ceiling", async () => {
  const { config } = await openCheckpoint("random:tiny");
  const item = kernelCases(config, false).multiply(8);
  const row = await measureCase(new DeviceProbe("cpu", 1), item, { bytesPerSecond: 1, flopsPerSecond: 1e30 });
  expect(row.microseconds).toBeGreaterThan(0);
  expect(row.shareOfCeiling / row.bytesPerSecond).toBeCloseTo(1);
});

test.runIf(FULL)("bench kernels times every kernel", async () => {
  const kernels = await json(
    "bench",
    "kernels",
    "--model",
    "random:tiny",
    "--length",
    "130",
    "--batch",
    "2",
    "--threads",
    "1",
  );
  expect(new Set(kernels.rows.map(({ kernel }) => kernel)).size).toBe(7);
  expect(kernels.rows.every((row) => row.microseconds > 0 && row.shareOfCeiling > 0)).toBe(true);
});
