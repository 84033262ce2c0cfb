// The parts of check:gpu and bench:gpu that decide what counts as passed or met.
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { caseTasks, passedIn } from "../../bench/gpu/check-cases.js";
import { faultsIn } from "../../bench/gpu/check-suites.js";
import { noFigures } from "../../bench/gpu/figures.js";
import { goalsOf } from "../../bench/gpu/goals.js";
import { launch } from "../../bench/gpu/process.js";
import { resultsPath, resumed } from "../../bench/gpu/results.js";
import { GPU } from "../../bench/gpu/sizes.js";
import { kernelCases } from "../../ts/device/kernel-cases.js";
import { openCheckpoint } from "../../ts/model/index.js";

test("a goal that was not measured is not met", () => {
  const goals = goalsOf(noFigures(), "NVIDIA H200");
  expect(goals).toHaveLength(22);
  for (const goal of goals) expect(goal).toMatchObject({ measured: null, met: false });
});

test("the benchmark's cases give every goal its figure", async () => {
  const figures = noFigures();
  const { config } = await openCheckpoint("random:27b");
  const { compared, others } = GPU.shapes["27b"].kernels(kernelCases(config, true));
  for (const { kernel, work } of [...compared, ...others])
    figures.kernels.push({ shape: "27b", kernel, work, microseconds: 300, flopsPerSecond: 7e14 });
  for (const shape of ["27b", "0.8b"]) {
    for (const [batch, length] of GPU.shapes[shape].api) {
      const rates = { prefillTokensPerSecond: 11_000, decodeTokensPerSecond: 50 };
      figures.models.push({ shape, via: "API", batch, length, ...rates });
    }
  }
  for (const concurrency of [8, 16, 32])
    figures.serving.push({ concurrency, requestsPerSecond: 3.65, overallFirstTokenMs: 400 });
  const tally = { computedTokens: 2, newTokens: 1, flops: 1 };
  const totals = { compaction: [1, 9], reasoning: [2, 2] };
  for (const [workload, times] of Object.entries(totals)) {
    for (const [i, policy] of ["suffix", "paper"].entries())
      figures.reuse.push({
        workload,
        policy,
        edited: tally,
        whole: tally,
        firstTokenMs: { total: times[i] },
      });
  }

  const goals = goalsOf(figures, "NVIDIA H100");
  expect(goals.filter(({ measured }) => measured === null)).toEqual([]);
  expect(goals.map(({ met }) => Number(met)).join("")).toBe("110101000" + "1111" + "100001" + "111");
  expect(goals.at(-1).measured).toBeCloseTo(3);
  expect(goals.filter(({ note }) => note?.includes("H200"))).toHaveLength(6);
});

test("a skipped test, or none, is no pass", () => {
  const report = (...statuses) => ({
    testResults: [{ message: "", assertionResults: statuses.map((status) => ({ status, fullName: "t" })) }],
  });
  expect(faultsIn(report("passed"))).toEqual([]);
  expect(faultsIn(report("passed", "skipped"))).toEqual(["skipped: t"]);
  expect(faultsIn(report())).toEqual(["No test ran."]);
});

test("a sanitizer must say that it found nothing", () => {
  const passes = (summary) => passedIn({ ok: true, output: `ok      a\n${summary}` }, "memcheck", "a");
  expect(passes("========= ERROR SUMMARY: 0 errors")).toBe(true);
  expect(passes("========= ERROR SUMMARY: 10 errors")).toBe(false);
  expect(passes("")).toBe(false);
});

test("a case that fails or crashes takes no other with it", async ({ onTestFinished }) => {
  const folder = mkdtempSync(join(tmpdir(), "clm-cases-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const program = join(folder, "compare");
  writeFileSync(
    program,
    `#!/bin/sh
    for name; do
      [ $name = crash ] && kill -KILL $$
      [ $name = fault ] && spoiled=1
      if [ $spoiled ]; then echo "FAILED  $name: bad"; else echo "ok      $name"; fi
    done
    exit $spoiled`,
  );
  chmodSync(program, 0o755);
  const queue = [];
  const names = ["a", "b", "fault", "crash", "c", "d"];
  queue.push(...caseTasks(program, "case", names, 2, 30, (task) => queue.push(task)));
  const outcomes = [];
  for (const task of queue) outcomes.push(...(await task()));
  expect(outcomes).toHaveLength(names.length);
  const failed = outcomes.filter(({ passed }) => !passed).map(({ name }) => name);
  expect(failed).toEqual(["case: fault", "case: crash"]);
});

test("a process that hangs is stopped with its children, and a missing one is a failure", async () => {
  const hung = await launch({ command: ["sh", "-c", "sleep 100 & wait"], timeoutSeconds: 0.2 });
  expect(hung).toMatchObject({ ok: false, timedOut: true });
  expect(hung.seconds).toBeLessThan(50);
  expect(await launch({ command: ["clm-no-such-program"], timeoutSeconds: 30 })).toMatchObject({ ok: false });
});

test("a rehearsal cannot overwrite real results", () => {
  const real = resultsPath("gpu.json", {});
  expect(resultsPath("gpu.json", { rehearse: true })).not.toBe(real);
  expect(() => resultsPath("gpu.json", { rehearse: true, out: real })).toThrow(/rehearsal/);
});

test("a run goes on only from results of the same card, driver and commit", ({ onTestFinished }) => {
  const folder = mkdtempSync(join(tmpdir(), "clm-resume-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const [path, origin] = [join(folder, "gpu.json"), { card: "H100", driver: "580", commit: "abc" }];
  expect(resumed(path, origin, { resume: true })).toEqual({});
  writeFileSync(path, JSON.stringify({ ...origin, sections: [1] }));
  expect(resumed(path, origin, {})).toEqual({});
  expect(resumed(path, origin, { resume: true }).sections).toEqual([1]);
  expect(() => resumed(path, { ...origin, commit: "def" }, { resume: true })).toThrow("commit abc");
});
