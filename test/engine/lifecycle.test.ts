import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { packagePath } from "../../ts/support/package-root.js";
import { PLACEMENT } from "../support/placement.js";
import { randomIds } from "../support/random.js";
import { sized } from "../support/size.js";
import { distance, tinyEngine } from "./support.js";

const model = await tinyCheckpoint("hybrid-2");
const open = (options) => `const { createEngine } = await import("clm-engine");
  const engine = await createEngine(${JSON.stringify({ model, ...PLACEMENT, ...options })});`;
const OPEN = open({});
const BUSY = `${OPEN}
  const request = { messages: [{ role: "user", content: "x ".repeat(3000) }], maxTokens: 9000, ignoreEos: true };
  await engine.createContext().stream(request).next();
  engine.createContext().chat(request);`;

/** Runs a program that must end by itself, quietly and with status 0. */
async function program(source, env = {}) {
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ["--expose-gc", "--input-type=module", "-e", source],
    {
      cwd: packagePath(""),
      env: { ...process.env, ...env },
      timeout: 60_000,
    },
  );
  expect(stderr).toBe("");
  return stdout.trim();
}

test("an idle engine does not keep Node alive, and a busy one does", async () => {
  expect(await program(`${OPEN} engine.createContext().fork(); console.log("opened")`)).toBe("opened");
  const unawaited = `${OPEN} engine.createContext().complete({ prompt: [1, 2], maxTokens: 200, ignoreEos: true })
    .then(({ tokens }) => console.log(tokens.length))`;
  expect(await program(unawaited)).toBe("200");
});

test("the process can exit with work in flight", async () => {
  expect(await program(`${BUSY} console.log("leaving"); process.exit(0)`)).toBe("leaving");
});

test("a worker thread can be terminated with work in flight", async () => {
  const inner = `(async () => { ${BUSY} require("node:worker_threads").parentPort.postMessage("busy") })()`;
  const outer = `import { Worker } from "node:worker_threads"; import { once } from "node:events";
    for (let i = 0; i < ${sized(1, 3)}; i++) {
      const worker = new Worker(${JSON.stringify(inner)}, { eval: true, execArgv: [] });
      await once(worker, "message");
      await worker.terminate();
    }
    console.log("alive")`;
  expect(await program(outer)).toBe("alive");
});

test("closing lets work in flight finish, and refuses more", async () => {
  const engine = await tinyEngine("hybrid-2");
  const [first, second] = [engine.createContext(), engine.createContext()];
  const request = { prompt: randomIds(500, 1), maxTokens: 50, ignoreEos: true };
  const pending = [first.complete(request), first.complete(request), second.complete(request)];
  const closings = [second.close(), engine.close(), engine.close()];
  await expect(first.complete(request)).rejects.toMatchObject({ code: "CLOSED" });
  expect(() => engine.createContext()).toThrow(expect.objectContaining({ code: "CLOSED" }));
  for (const { tokens } of await Promise.all(pending)) expect(tokens).toHaveLength(50);
  await Promise.all([...closings, first.close()]);
});

test("a load of weights that was called before close finishes, and loads keep their order", async () => {
  const engine = await tinyEngine("hybrid-2");
  const ended = [];
  const calls = {
    first: engine.loadWeights(model),
    missing: engine.loadWeights(`${model}/missing`),
    second: engine.loadWeights(model),
    close: engine.close(),
    late: engine.loadWeights(model),
  };
  await Promise.all(
    Object.entries(calls).map(([name, call]) =>
      call.then(
        () => ended.push(name),
        ({ code }) => (calls[name] = code),
      ),
    ),
  );
  expect(ended).toEqual(["first", "second", "close"]);
  expect(calls).toMatchObject({ missing: "MODEL_NOT_FOUND", late: "CLOSED" });
});

test("a dropped engine is collected, but not while a context or a call lives", async () => {
  const source = `
    const threads = [];
    process.on("worker", (worker) => threads.push(worker));
    const isRunning = () => threads[0].threadId !== -1;
    const collect = async (times) => {
      for (let i = 0; i < times && isRunning(); i++) {
        gc();
        await new Promise((resolve) => setTimeout(resolve, 20));
      }
    };
    const request = { prompt: [1, 2], maxTokens: 300, ignoreEos: true };
    let context = await (async () => { ${OPEN} return engine.createContext().fork(); })();
    await collect(10);
    console.log(isRunning(), (await context.complete(request)).tokens.length);
    const reply = context.complete(request);
    context = null;
    await collect(1000);
    console.log(isRunning(), (await reply).tokens.length);`;
  expect(await program(source)).toBe("true 300\nfalse 300");
});

test("a load reports its progress and can be aborted", async () => {
  const seen = [];
  await tinyEngine("hybrid-2", {
    onProgress: (progress) => progress.phase === "load" && seen.push(progress),
  });
  expect(seen.at(-1)).toEqual({
    phase: "load",
    doneBytes: seen[0].totalBytes,
    totalBytes: seen[0].totalBytes,
  });

  const controller = new AbortController();
  const aborted = tinyEngine("hybrid-2", { signal: controller.signal, onProgress: () => controller.abort() });
  await expect(aborted).rejects.toMatchObject({ code: "ABORTED" });
});

test("every instruction set of this processor gives the same model, on any number of threads", async () => {
  const refusal = await program(
    `try { ${open({ device: "cpu" })} } catch (error) { console.log(error.message) }`,
    {
      CLM_CPU_ISA: "?",
    },
  );
  const names = /choose from: (.*)\./.exec(refusal)[1].split(", ");
  const edit = (threads) => `${open({ device: "cpu", threads })}
    const context = engine.createContext({ reuse: "suffix" });
    const text = ${JSON.stringify(randomIds(700, 1))};
    await context.complete({ prompt: text, maxTokens: 1 });
    const request = { prompt: [...text.toSpliced(9, 3), 1], maxTokens: 2, temperature: 0, logprobs: 10 };
    console.log(JSON.stringify((await context.complete(request)).logprobs));`;
  const best = JSON.parse(await program(edit(2)));
  expect(JSON.parse(await program(edit(5)))).toEqual(best);
  for (const name of sized(names.slice(-1), names)) {
    const steps = JSON.parse(await program(edit(2), { CLM_CPU_ISA: name }));
    for (const [i, step] of steps.entries()) expect(distance(step, best[i])).toBeLessThan(0.08);
  }
});
