// What `clm bench fidelity` keeps for a checkpoint, and what follows from it.

import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { resolveSettings } from "../../ts/agent/toolkit.js";
import { measureFidelity } from "../../ts/bench/fidelity.js";
import { CaseJournal, conclude } from "../../ts/bench/fidelity-record.js";
import { GATED_KINDS } from "../../ts/bench/probes.js";
import { takeFidelityNotice } from "../../ts/cli/fidelity-notice.js";
import { fidelityFolder, recallVerdict } from "../../ts/engine/client/verdicts.js";
import { defaultsOf, storedForm } from "../../ts/eval/defaults.js";
import { createEngine, reusePolicies } from "../../ts/index.js";
import { identityOf } from "../../ts/model/identity.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { tempFolder } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { FULL } from "../support/size.js";

beforeEach(() => void vi.stubEnv("CLM_CACHE_DIR", tempFolder()));
afterEach(() => void vi.unstubAllEnvs());

/** Made-up figures of the gate's kinds, of which the first has `changes`. */
const rowsOf = (changes = {}, cases = 60) =>
  GATED_KINDS.map((kind, index) => ({
    ...{
      presentation: "agent",
      kind,
      policy: "suffix",
      cases,
      right: 50,
      lost: 0,
      won: 0,
      kl: 0,
      movedCases: cases,
    },
    ...(index === 0 && changes),
  }));

test("a run that is too small, moved nothing or measured something else leaves no verdict", async () => {
  for (const [rows, cause] of [
    [rowsOf({ right: 29 }), "too few"],
    [rowsOf().slice(1), "too few"],
    [rowsOf({ movedCases: 0 }), "moved nothing"],
    [rowsOf().map((row) => ({ ...row, presentation: "silent" })), "did not run"],
    [rowsOf().map((row) => ({ ...row, policy: "suffix:headTokens=48" })), "did not run"],
  ]) {
    expect(await conclude("id", rows)).toEqual({ remembered: null, words: expect.stringContaining(cause) });
    expect(await recallVerdict("id")).toBeNull();
  }
});

test("a failure overturns a pass, and only as large a pass overturns that", async () => {
  const after = async (rows) => (await conclude("id", rows)) && (await recallVerdict("id")).verdict;
  expect(await after(rowsOf())).toBe("passed");
  expect(await after(rowsOf({ right: 2 }))).toBe("passed");
  expect(await after(rowsOf({ lost: 9 }, 100).slice(0, 1))).toBe("failed");
  expect(await after(rowsOf())).toBe("failed");
  expect(await after(rowsOf({}, 100))).toBe("passed");

  const file = path.join(fidelityFolder("id"), "verdict.json");
  const text = fs.readFileSync(file, "utf8");
  for (const spoilt of [text.slice(0, 20), text.replace("headTokens", "seam")]) {
    fs.writeFileSync(file, spoilt);
    expect(await recallVerdict("id")).toBeNull();
  }
});

test("a checkpoint is another after a write to its weights, or with another revision, quantisation or template", async () => {
  const root = tempFolder();
  const [own, revision, template] = ["own", "revision", "t.jinja"].map((name) => path.join(root, name));
  fs.cpSync(await tinyCheckpoint("qwen3"), own, { recursive: true });
  // As on the hub, where revisions link to the same files.
  fs.mkdirSync(revision);
  for (const name of fs.readdirSync(own)) fs.symlinkSync(path.join(own, name), path.join(revision, name));
  fs.writeFileSync(template, "{% for message in messages %}{{ message.content }}{% endfor %}");
  const weights = path.join(
    own,
    fs.readdirSync(own).find((name) => name.endsWith(".safetensors")),
  );
  fs.utimesSync(weights, 1000, 1000);
  const identity = async (model, options?) => identityOf(await openCheckpoint(model, options));

  const first = await identity(own);
  expect(await identity(path.relative(".", own))).toBe(first);
  const others = [
    await identity(revision),
    await identity(own, { quantize: "int8" }),
    await identity(own, { template }),
  ];
  const [bytes, before] = [fs.readFileSync(weights), fs.statSync(weights).ctimeMs];
  bytes[bytes.length - 2] ^= 1;
  // A file system's clock may be coarse.
  while (fs.statSync(weights).ctimeMs === before) {
    fs.writeFileSync(weights, bytes);
    fs.utimesSync(weights, 1000, 1000);
  }
  expect(new Set([first, ...others, await identity(own)]).size).toBe(5);
});

test("a pass makes suffix the default of later engines, but not of other weights or stored evaluations", async () => {
  const untested = await tinyEngine("qwen3");
  const stored = storedForm(defaultsOf(undefined, untested.info), untested.info);
  expect(resolveSettings({}, untested.info).reuse).toBe("exact");
  expect(takeFidelityNotice(untested)).toContain("clm bench fidelity --gate --model ");
  expect(takeFidelityNotice(untested)).toBeNull();

  await conclude(untested.identity, rowsOf());
  const engine = await tinyEngine("qwen3");
  expect(resolveSettings({}, engine.info).reuse).toBe("suffix");
  expect(resolveSettings({ reuse: "exact" }, engine.info).reuse).toBe("exact");
  expect(defaultsOf(stored, engine.info).settings.reuse).toBe("exact");
  expect(takeFidelityNotice(engine)).toContain("passed");
  expect(takeFidelityNotice(engine)).toBeNull();

  await engine.loadWeights(await tinyCheckpoint("qwen3"));
  expect(resolveSettings({}, engine.info).reuse).toBe("exact");
  expect(resolveSettings({}, { family: "llama", fidelity: "failed" }).reuse).toBe("exact");
});

test("trained weights do not get their family's suffix, until they pass themselves", async () => {
  const [base, trained] = [await tinyCheckpoint("llama"), tempFolder()];
  fs.cpSync(base, trained, { recursive: true, dereference: true });
  const config = JSON.parse(fs.readFileSync(`${base}/config.json`, "utf8"));
  fs.writeFileSync(`${trained}/config.json`, JSON.stringify({ ...config, trained_by_clm: true }));
  await using engine = await createEngine({ model: trained, tokenizer: base, cacheBytes: 2 ** 26 });
  const reuse = () => resolveSettings({}, engine.info).reuse;
  expect(reuse()).toBe("exact");
  expect(takeFidelityNotice(engine)).toContain("has not been tested");
  await engine.loadWeights(base);
  expect(reuse()).toBe("suffix");
  await engine.loadWeights(trained);
  expect(reuse()).toBe("exact");
  expect(resolveSettings({}, { ...engine.info, fidelity: "passed" }).reuse).toBe("suffix");
});

test("what was found before the rules for states changed holds for a dense model, and not for a hybrid", async () => {
  for (const [name, fidelity] of [
    ["qwen3", "passed"],
    ["hybrid-1", undefined],
  ]) {
    await conclude(await identityOf(await openCheckpoint(await tinyCheckpoint(name))), rowsOf());
    expect((await tinyEngine(name)).info.fidelity).toBe(fidelity);
  }
});

test("a run goes on from its finished cases, past a line that was cut short, and some cases are long", async () => {
  const engine = await tinyEngine("qwen3", { model: "random:tiny-dense" });
  const measure = async (changes, fresh = false) => {
    const before = engine.stats().totals.requests;
    const settings = {
      policies: { suffix: reusePolicies.suffix },
      kinds: ["corrected"],
      presentations: ["agent"],
      seed: 1,
    };
    const journal = new CaseJournal(engine.identity, fresh);
    const result = await measureFidelity(
      engine,
      { ...settings, long: { every: 2, tokens: 2500 }, ...changes },
      () => {},
      journal,
    );
    return { ...result, ran: (engine.stats().totals.requests - before) / 4 };
  };
  const one = await measure({ cases: 1 });
  fs.appendFileSync(path.join(fidelityFolder(engine.identity), "cases.jsonl"), '\n{"key":"ab');
  const two = await measure({ cases: 2 });
  expect([one.ran, two.ran]).toEqual([1, 1]);
  expect(await measure({ cases: 2 })).toEqual({ ...two, ran: 0 });
  expect(await measure({ cases: 1 }, true)).toEqual(one);
  expect((await measure({ cases: 1, seed: 2 })).ran).toBe(1);

  expect(one.longRows).toEqual([]);
  expect(two.longRows[1]).toMatchObject({ policy: "suffix", cases: 1, movedCases: 1 });
  expect(two.longRows[1].movedTokens).toBeGreaterThan(1500);
  await expect(measure({ cases: 2, long: { every: 2, tokens: 1e6 } })).rejects.toThrow(/--long-tokens/);
});

test.runIf(FULL)("the command that clm run suggests, once, runs the gate's probes", async () => {
  const clm = (...args) =>
    promisify(execFile)(process.execPath, [packagePath("dist/cli/main.js"), ...args]).catch(
      (failure) => failure,
    );
  const model = await tinyCheckpoint("qwen3");
  const run = () =>
    clm(
      "run",
      "Hello",
      ...`--model ${model} --sandbox none --steps 1 --reserve 4 --strategy base`.split(" "),
      "--workspace",
      tempFolder(),
      "--out",
      tempFolder(),
    );
  const [, suggested] = /^ +clm (bench fidelity .*)$/m.exec((await run()).stderr);
  expect((await run()).stderr).toMatch(/^(?!.*bench fidelity).*Recording to/s);
  const { rows, remembered } = JSON.parse(
    (await clm(...suggested.split(" "), "--cases", "1", "--json")).stdout,
  );
  expect(rows.map(({ presentation, kind, policy }) => [presentation, kind, policy])).toEqual(
    GATED_KINDS.map((kind) => ["agent", kind, "suffix"]),
  );
  expect(remembered).toBeNull();
});
