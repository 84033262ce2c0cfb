// --weights and --revision in the commands. These tests need the build in dist/.
import { join } from "node:path";
import { expect, test } from "vitest";
import { readRecord } from "../../ts/agent/index.js";
import { createEngine } from "../../ts/index.js";
import { exportRollouts } from "../../ts/learn/index.js";
import { packagePath } from "../../ts/support/package-root.js";
import { lottery, spawned } from "../learn/support.js";
import { writeQuantized } from "../support/quantized-checkpoints.js";
import { FULL, some } from "../support/size.js";
import { MODEL_ID, setUp } from "./mock-hub.js";
import { failure, scratchFolder } from "./scratch.js";

const clm = (...args) => spawned(process.execPath, [packagePath("dist/cli/main.js"), ...args]);
const SMALL = "--device cpu --threads 1 --sandbox none --reserve 16 --steps 1".split(" ");

test.runIf(FULL)("a run keeps both for when it resumes, unless its model is replaced", async () => {
  const { hub } = await setUp();
  hub.revisions.set("v1", "b".repeat(40));
  const [workspace, out] = [await scratchFolder(), join(await scratchFolder(), "run")];
  const model = ["--model", MODEL_ID, "--revision", "v1", "--weights", "int8"];
  await clm("run", "Say hi.", ...model, ...SMALL, "--workspace", workspace, "--out", out);
  expect(readRecord(out).header).toMatchObject({
    model: `${MODEL_ID} at v1 in int8`,
    metadata: { connection: { revision: "v1", weights: "int8" } },
  });
  const asked = [];
  hub.intercept = ({ url }) => void asked.push(url);
  await clm("run", "--resume", out, "--device", "cpu");
  expect(asked[0]).toContain("/resolve/v1/");
  const { stderr } = await clm("run", "--resume", out, "--device", "cpu", "--model", "random:tiny-dense");
  expect(stderr).toContain("Recording to");
});

test("they are refused with an endpoint", async () => {
  const folders = ["--workspace", await scratchFolder(), "--out", await scratchFolder()];
  const { hub } = await setUp();
  const { code, stderr } = await clm(
    "run",
    "Hi",
    ...folders,
    "--endpoint",
    hub.url,
    "--model",
    "m",
    "--weights",
    "int4",
  );
  expect([code, stderr]).toEqual([1, expect.stringContaining("do not apply to an --endpoint")]);
});

test.each(
  some(2, [
    ["one-layer.gguf", /which is GGUF, cannot be trained/],
    ["fp8", /which is quantised, cannot be trained/],
    ["int4-experts", /which is a mixture of experts, cannot be trained/],
    [null, /Weights in int4 cannot be trained/],
  ]),
)("clm rl says that it cannot train %s", async (name, message) => {
  const { hub } = await setUp();
  const model = name ? [await writeQuantized(name, await scratchFolder())] : [MODEL_ID, "--weights", "int4"];
  const out = ["--out", await scratchFolder()];
  const { code, stderr } = await clm("rl", "--model", ...model, ...out);
  expect([code, stderr, hub.requests]).toEqual([1, expect.stringMatching(message), 0]);
});

test("so does the library", async () => {
  await using engine = await createEngine({ model: "random:tiny", weights: "int8", device: "cpu" });
  await expect(exportRollouts({ engine, train: [lottery("a")], out: await scratchFolder() })).rejects.toEqual(
    failure("UNSUPPORTED_MODEL", /int8 cannot be trained/),
  );
});
