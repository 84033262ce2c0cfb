import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { packagePath } from "../../ts/support/package-root.js";
import { collect, connect, ENDLESS, expectError, HELLO, launch, PATIENCE } from "./support.js";

const MODEL = ["--model", await tinyCheckpoint("hybrid-2")];
const scratch = mkdtempSync(join(tmpdir(), "clm-serve-"));
afterAll(() => rmSync(scratch, { recursive: true }));

async function breakable() {
  const folder = mkdtempSync(join(scratch, "faults-"));
  const preload = `--require ${JSON.stringify(packagePath("test/server/faults.cjs"))}`;
  const process = launch(MODEL, { FAULTS: folder, NODE_OPTIONS: preload });
  const cause = (fault: string) => writeFileSync(join(folder, fault), "");
  return { ...process, ...(await process.listening()), cause };
}

test("SIGTERM lets open requests finish, refuses new ones, and exits with 0", async () => {
  const { child, exited, listening } = launch([...MODEL, "--drain", "100"]);
  const { client, post, url, metric } = await listening();
  const context = { "x-context-id": "a" };
  const blocker = await post({ ...ENDLESS, stream: true }, context);
  const queued = client.chat.completions.create({ ...ENDLESS, max_tokens: 50 }, { headers: context });
  const reply = queued.then(({ usage }) => usage.completion_tokens);
  await expect.poll(() => metric("clm_open_requests"), PATIENCE).toBe(2);
  child.kill("SIGTERM");
  await expect.poll(async () => (await fetch(`${url}/health`)).status, PATIENCE).toBe(503);
  await expectError(post(HELLO), 503, { code: "shutting_down" });
  await blocker.body.cancel();
  expect(await reply).toBe(50);
  expect((await exited).status).toBe(0);
});

test("a text worker that crashes is replaced, and costs one request", async () => {
  const { cause, post, url } = await breakable();
  for (let round = 0; round < 2; round++) {
    cause("text-worker");
    await expectError(post(HELLO), 500, { code: "internal_error" });
    expect((await post(HELLO)).status).toBe(200);
  }
  expect((await fetch(`${url}/health`)).status).toBe(200);
});

test.each([
  ["device", "DEVICE_ERROR"],
  ["scheduler", "CLOSED"],
])("a %s fault fails the requests in flight and turns /health red", async (fault, code) => {
  const { cause, client, post, url, metric, child, exited } = await breakable();
  const stream = await client.chat.completions.create({ ...ENDLESS, stream: true });
  const whole = post(ENDLESS);
  await expect.poll(() => metric('clm_requests{state="running"}'), PATIENCE).toBe(2);
  cause(fault);
  await expect(collect(stream)).rejects.toMatchObject({ code: "engine_failed" });
  await expectError(whole, 503, { code: "engine_failed" });
  await expectError(post(HELLO), 503, { code: "engine_failed" });
  const health = await fetch(`${url}/health`);
  expect([health.status, await health.json()]).toEqual([503, { status: "failed", code }]);
  expect(await metric("clm_healthy")).toBe(0);
  child.kill("SIGTERM");
  const { status, log } = await exited;
  expect([status, log.match(/^\s*code: /gm).length]).toEqual([0, 1]);
});

test("keys come from the environment and from a file", async () => {
  const file = join(scratch, "keys");
  writeFileSync(file, "# billing\nfrom-file\r\n\n");
  const { url } = await launch([...MODEL, "--api-keys-file", file], { CLM_API_KEYS: "one, two" }).listening();
  const status = async (key: string) => (await connect(url, key).post(HELLO)).status;
  expect(await Promise.all(["one", "two", "from-file", "#", "three"].map(status))).toEqual([
    200, 200, 200, 401, 401,
  ]);
});

test.each([
  [["--host", "0.0.0.0"], {}, /needs API keys/],
  [[], { CLM_API_KEYS: "" }, /at least one key/],
  [["--reuse", "all"], {}, /reuse/],
])("%j with %j is refused before the model is opened", async (args, env, message) => {
  const { exited } = launch(["--model", "random:absent", ...args], env);
  expect(await exited).toEqual({ status: 1, log: expect.stringMatching(message) });
});

test("clm doctor says what is missing and how to mend it", () => {
  const doctor = (env: object) => {
    const args = [packagePath("scripts/clm.js"), "doctor", "--json"];
    const { status, stdout } = spawnSync(process.execPath, args, { env: { ...process.env, ...env } });
    const checks = JSON.parse(String(stdout)).checks.map((check) => [check.name, check]);
    return { exit: status, ...Object.fromEntries(checks) };
  };
  symlinkSync("/bin/bash", join(scratch, "bash"));
  expect(doctor({ PATH: scratch, CUDA_VISIBLE_DEVICES: "" })).toMatchObject({
    exit: 0,
    "CPU addon": { status: "ok" },
    GPU: { status: "absent" },
    "Build tools": { status: "warning", fix: expect.stringContaining("build-essential") },
    Sandbox: { status: "warning", detail: expect.stringContaining("apt install bubblewrap") },
  });
  const broken = doctor({ CLM_CPU_ISA: "?", CUDA_VISIBLE_DEVICES: "" });
  expect(broken).toMatchObject({ exit: 1, "CPU addon": { status: "error" } });
});

test("the root entry point and the provider load neither the server's libraries, nor the AI SDK, nor o200k", () => {
  const hook = `export function resolve(name, context, next) {
    if (/^(hono|@hono|prom-client|ai$|@ai-sdk|gpt-tokenizer)/.test(name)) throw new Error(name);
    return next(name, context);
  }
  // esbuild heads each inlined file with its path.
  export async function load(url, context, next) {
    const loaded = await next(url, context);
    if (/node_modules.(@ai-sdk|gpt-tokenizer)/.test(loaded.source)) throw new Error(url);
    return loaded;
  }`;
  const loads = (entry: string) => {
    const source = `(await import("node:module")).register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
      await import("${entry}");`;
    return spawnSync(process.execPath, ["--input-type=module", "-e", source], { cwd: packagePath("") })
      .status;
  };
  expect(["clm-engine", "clm-engine/ai-sdk", "clm-engine/server", "clm-engine/eval"].map(loads)).toEqual([
    0, 0, 1, 1,
  ]);
});
