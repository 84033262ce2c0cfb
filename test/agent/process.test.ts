import { setImmediate, setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { runProcess } from "../../ts/agent/sandbox/process.js";
import { tempFolder } from "./support.js";

/** Runs `script` in a leftover that outlives its command. */
async function leftover(script: string) {
  let output = "";
  const exitCode = await runProcess(
    ["bash", "-c", `trap '' TERM; (${script}) &`],
    { cwd: tempFolder(), env: process.env },
    { signal: new AbortController().signal, onOutput: (chunk) => (output += chunk) },
  );
  return { exitCode, output };
}

test("output that waits while this process is busy is not lost", async () => {
  const running = leftover("sleep 0.5; echo late");
  await setTimeout(300);
  await setImmediate();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
  expect(await running).toEqual({ exitCode: 0, output: "late\n" });
});

test("a leftover that keeps the output open is cut off", async () => {
  expect(await leftover("echo early; sleep 600; echo late")).toEqual({ exitCode: 0, output: "early\n" });
});
