// Engines on the CUDA addon as built against the host shim, whose pretend card has faults planted in it.
import { execFile, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { SHIM_ADDON } from "../../bench/gpu/programs.js";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { packagePath } from "../../ts/support/package-root.js";
import { MODEL_ID, MockHub } from "../model/mock-hub.js";
import { buildShim } from "../native/compare.js";
import { randomIds } from "../support/random.js";
import { FULL, sized } from "../support/size.js";

const scratch = mkdtempSync(join(tmpdir(), "clm-self-check-"));
afterAll(() => rmSync(scratch, { recursive: true }));
const newFolder = () => mkdtempSync(join(scratch, "cache-"));
const verdicts = (cache) =>
  existsSync(join(cache, "cards"))
    ? readdirSync(join(cache, "cards"))
        .filter((name) => name.endsWith(".json"))
        .map((name) => join(cache, "cards", name))
    : [];

const node = (args, { faults = "", cache = newFolder(), env = {} } = {}) =>
  promisify(execFile)(process.execPath, args, {
    cwd: packagePath(""),
    env: {
      ...process.env,
      ...{ CLM_CUDA_ADDON: SHIM_ADDON, CLM_SHIM_FAULTS: faults, CLM_CACHE_DIR: cache, CLM_CUDA_TUNE: "0" },
      ...env,
    },
  });

const prompt = randomIds(70, 1);
const [MODEL, OTHER_MODEL] = sized(
  ["random:tiny-dense", "random:tiny"],
  ["random:tiny", "random:tiny-dense"],
);

/** Opens an engine in a new process, and has it reply before and after an edit. */
async function open({ options = {}, before = "", ...settings } = {}) {
  const all = { model: MODEL, device: "cuda", cacheBytes: 2 ** 23, hostCacheBytes: 0, ...options };
  const source = `
    import { createEngine, ClmError } from "clm-engine";
    const phases = [];
    const options = { ...${JSON.stringify(all)}, onProgress: ({ phase }) => phases.push(phase) };
    ${before}
    try {
      const engine = await createEngine(options);
      const context = engine.createContext({ reuse: "suffix" });
      const steps = [];
      for (const prompt of ${JSON.stringify([prompt, [...prompt.toSpliced(3, 2), 5]])}) {
        const reply = await context.complete({ prompt, maxTokens: 4, temperature: 0, logprobs: 5, ignoreEos: true });
        steps.push(...reply.logprobs);
      }
      console.log(JSON.stringify({ report: engine.selfCheck, info: engine.info, steps, phases }));
    } catch (error) {
      const { code, message, report } = error;
      console.log(JSON.stringify({ code, message, report, phases, typed: error instanceof ClmError }));
    }`;
  const { stdout, stderr } = await node(["--input-type=module", "-e", source], settings);
  const result = JSON.parse(stdout);
  return { ...result, stderr, checked: result.phases.includes("check") };
}

/** Tuning takes a model's longest context for its sizes, and the shim is slow. */
async function shortModel() {
  const folder = newFolder();
  cpSync(await tinyCheckpoint("qwen2"), folder, { recursive: true });
  const config = JSON.parse(readFileSync(join(folder, "config.json"), "utf8"));
  writeFileSync(join(folder, "config.json"), JSON.stringify({ ...config, max_position_embeddings: 80 }));
  return folder;
}

function expectRight({ steps }, expected) {
  expect(steps.map(({ token }) => token)).toEqual(expected.steps.map(({ token }) => token));
  for (const [i, { logprob }] of steps.entries())
    expect(Math.abs(logprob - expected.steps[i].logprob)).toBeLessThan(0.1);
}

let onCpu: unknown;
beforeAll(async () => {
  await buildShim("addon");
  onCpu = await open({ options: { device: "cpu" } });
});

test("a sound card passes once, in silence, and again only when card, driver, build or geometry change", async () => {
  expect(onCpu).toMatchObject({ report: null, checked: false });
  const cache = newFolder();
  const first = await open({ cache });
  expect(first).toMatchObject({ checked: true, stderr: "" });
  expect(first.report).toMatchObject({ features: ["graphs", "hopper", "earlyLaunch"], disabled: [] });
  expect(first.report.trials).toHaveLength(1);
  expectRight(first, onCpu);
  expect(await open({ cache })).toMatchObject({ checked: false, report: first.report });

  const rebuilt = join(scratch, "rebuilt.node");
  writeFileSync(rebuilt, Buffer.concat([readFileSync(SHIM_ADDON), Buffer.from("x")]));
  // Being told to stop at the check's start shows that there was no verdict.
  const before = `const stop = new AbortController();
    Object.assign(options, { signal: stop.signal, onProgress: () => stop.abort() });`;
  for (const change of [
    { options: { device: "cuda:1" } },
    { faults: "other driver" },
    { env: { CLM_CUDA_ADDON: rebuilt } },
    { env: { CUDA_FORCE_PTX_JIT: "1" } },
    { options: { model: OTHER_MODEL } },
  ]) {
    expect(await open({ cache, before, ...change })).toMatchObject({ code: "ABORTED" });
  }
});

const FALLBACKS = [
  ["wrong hopper", ["hopper"], "wrong result", "Hopper's kernels"],
  ["wrong graphs", ["graphs"], "wrong result", "CUDA graphs"],
  ["crash earlyLaunch", ["earlyLaunch"], "crash", "early launch"],
  ["hang graphs", ["graphs"], "hang", "CUDA graphs"],
  ["crash hopper,wrong earlyLaunch", ["hopper", "earlyLaunch"], "crash", "Hopper's kernels and early launch"],
] as const;

// Each takes five checks. judging.test.ts has the search itself, on every kind of fault.
test.each(sized(FALLBACKS.slice(-1), FALLBACKS))(
  "with %s, an engine says so, goes without and gives the CPU's tokens",
  async (faults, disabled, kind, words) => {
    const settings = {
      faults,
      cache: newFolder(),
      env: kind === "hang" ? { CLM_SELF_CHECK_SECONDS: "6" } : {},
    };
    for (const checked of [true, false]) {
      const result = await open(settings);
      expect(result).toMatchObject({ checked, report: { disabled } });
      expect(result.report.trials[0].fault.kind).toBe(kind);
      expect(result.stderr).toContain(`only without ${words},`);
      expectRight(result, onCpu);
    }
  },
);

test.each([
  ["wrong kernels", "wrong result"],
  ["crash kernels", "crash"],
  ...sized([], [["hang kernels", "hang"]]),
])("with %s, it is refused with a report, before any weights are fetched", async (faults, kind) => {
  const hub = await MockHub.start(await tinyCheckpoint("qwen2"));
  const cache = newFolder();
  const env = { HF_ENDPOINT: hub.url, HF_HOME: newFolder(), HF_HUB_CACHE: "", HF_HUB_OFFLINE: "" };
  if (kind === "hang") env.CLM_SELF_CHECK_SECONDS = "1";
  const result = await open({ faults, cache, env, options: { model: MODEL_ID } });
  expect(result).toMatchObject({ code: "SELF_CHECK_FAILED", typed: true, report: { settings: null } });
  expect(result.report.trials.map(({ fault }) => fault.kind)).toEqual([kind, kind]);
  expect(result.message).toMatch(new RegExp(`card: Host shim.*CUDA 13\\.0.*check: ${kind} in `, "s"));
  const fetched = hub.downloads.map(({ name }) => name);
  expect(fetched).toContain("config.json");
  expect(fetched.filter((name) => name.includes("safetensors"))).toEqual([]);
  expect(verdicts(cache)).toEqual([]);
});

test("an old driver or a missing card is found before the model is looked for", async () => {
  const options = { model: "random:no-such-shape" };
  const old = await open({ faults: "old driver", options });
  expect(old).toMatchObject({ code: "DEVICE_UNAVAILABLE", message: expect.stringContaining("580") });
  expect(await open({ options: { ...options, device: "cuda:7" } })).toMatchObject({
    code: "DEVICE_UNAVAILABLE",
  });
});

test("a full card is not held against it", async () => {
  const cache = newFolder();
  expect(await open({ faults: "full", cache })).toMatchObject({ code: "OUT_OF_MEMORY" });
  expect(verdicts(cache)).toEqual([]);
});

test.runIf(FULL)(
  "code that was compiled for Ampere runs none of Hopper's features, which would be empty",
  async () => {
    const result = await open({ faults: "crash hopper,crash earlyLaunch", env: { CUDA_FORCE_PTX_JIT: "1" } });
    expect(result).toMatchObject({ stderr: "", report: { features: ["graphs"], disabled: [] } });
    expectRight(result, onCpu);
  },
);

test("a check that hangs can be aborted, and leaves no process and no verdict", async () => {
  const cache = newFolder();
  const before = `const stop = new AbortController();
    options.signal = stop.signal;
    (await import("node:diagnostics_channel")).subscribe("child_process", ({ process: child }) => {
      child.on("message", ({ stage }) => stage === "making weights" && stop.abort());
      child.on("exit", () => phases.push("ended"));
    });`;
  const result = await open({
    faults: "hang kernels",
    cache,
    before,
    env: { CLM_SELF_CHECK_SECONDS: "900" },
  });
  expect(result).toMatchObject({ code: "ABORTED" });
  expect(result.phases.at(-1)).toBe("ended");
  expect(verdicts(cache)).toEqual([]);
});

test("a check that hangs does not outlive its program", async () => {
  const before = `(await import("node:diagnostics_channel")).subscribe("child_process", ({ process: child }) =>
    child.on("message", ({ stage }) => {
      if (stage !== "making weights") return;
      console.log(JSON.stringify({ pid: child.pid, phases }));
      process.exit();
    }));`;
  const { pid } = await open({ faults: "hang kernels", before });
  // It has no state once it has gone, and Z until it is reaped.
  const state = () =>
    spawnSync("ps", ["-o", "state=", "-p", String(pid)], { encoding: "utf8" }).stdout.trim();
  await expect.poll(state, { timeout: 60_000 }).toMatch(/^Z?$/);
});

test.runIf(FULL)(
  "engines that start at once share one check, and a damaged verdict costs another",
  async () => {
    const settings = { cache: newFolder(), options: { model: "random:tiny-dense" } };
    const [one, other] = await Promise.all([open(settings), open(settings)]);
    expect(one.report.trials).toHaveLength(1);
    expect(other.report).toEqual(one.report);
    const [file, ...more] = verdicts(settings.cache);
    expect(more).toEqual([]);
    const text = readFileSync(file, "utf8");
    const damages = [text.slice(0, 99), text.replace('"settings":{', '"settings":{"thinRows":1,')];
    for (const damaged of sized(damages.slice(1), damages)) {
      writeFileSync(file, damaged);
      expect(await open(settings)).toMatchObject({
        checked: true,
        report: { settings: one.report.settings },
      });
      expect(readFileSync(file, "utf8")).not.toBe(damaged);
    }
  },
);

test.runIf(FULL)("a cache that cannot be written costs only time", async () => {
  const cache = join(scratch, "a file");
  writeFileSync(cache, "");
  const result = await open({ cache });
  expect(result).toMatchObject({ checked: true, stderr: "" });
  expectRight(result, onCpu);
});

test.runIf(FULL)(
  "tuning keeps the fastest algorithms that are right, checks them and remembers them",
  async () => {
    const options = { model: await shortModel() };
    const expected = await open({ options: { ...options, device: "cpu" } });
    const settings = { options, env: { CLM_CUDA_TUNE: "" }, cache: newFolder() };
    const tuned = await open(settings);
    expect(tuned.report.trials).toMatchObject(
      ["check", "tune", "check tuned"].map((task) => ({ task, fault: null })),
    );
    // The rank is the last of an algorithm's three words, and the second candidate is the best that can run.
    expect(new Set(tuned.report.settings.products.map(({ algorithm }) => algorithm[16]))).toEqual(
      new Set([1]),
    );
    expectRight(tuned, expected);
    expect(await open(settings)).toMatchObject({ checked: false, report: tuned.report });
  },
);

test.runIf(FULL)("a card on which tuning crashes goes without it", async () => {
  const options = { model: await shortModel() };
  const expected = await open({ options: { ...options, device: "cpu" } });
  const crashed = await open({ options, env: { CLM_CUDA_TUNE: "" }, faults: "crash candidates" });
  expect(crashed.report.settings).toEqual({ without: [] });
  expect(crashed.stderr).toContain("only without tuning");
  expectRight(crashed, expected);
});

test("an algorithm that spoils one row is never chosen, and is refused if it is the library's own", async () => {
  const tune = (rows) => `try {
      const shape = { rows: ${rows}, outputs: 48, inputs: 64, floats: false };
      console.log(require(process.env.CLM_CUDA_ADDON).tuneProduct(shape, { device: 0, threads: 1 }).length);
    } catch ({ code }) { console.log(code) }`;
  const outcome = async (faults, rows) => (await node(["-e", tune(rows)], { faults })).stdout.trim();
  expect(await outcome("", 256)).toBe("24");
  expect(await outcome("wrong candidates", 256)).toBe("0");
  expect(await outcome("wrong 256 rows", 256)).toBe("SELF_CHECK_FAILED");
});

test("clm doctor checks afresh, and engines then go by its verdict", async () => {
  const cache = newFolder();
  const doctor = async (faults) => {
    const args = ["dist/cli/main.js", "doctor", "--device", "cuda", "--model", "random:tiny-dense", "--json"];
    const { stdout, code = 0 } = await node(args, { cache, faults }).catch((failure) => failure);
    return { code, ...JSON.parse(stdout).checks.find(({ name }) => name === "Self-check") };
  };
  expect(await doctor("")).toMatchObject({ code: 0, status: "ok" });
  if (FULL) expect(await doctor("wrong graphs")).toMatchObject({ code: 0, status: "warning" });
  const engine = await open({ cache, options: { model: "random:tiny-dense" } });
  expect(engine).toMatchObject({ checked: false, report: { disabled: sized([], ["graphs"]) } });
  expect(await doctor("crash kernels")).toMatchObject({
    code: 1,
    status: "error",
    report: { settings: null },
  });
  expect(verdicts(cache)).toEqual([]);
});
