// Run by .ci/check-package in a project that has installed the package: on the main thread, then in a worker.
import assert from "node:assert/strict";
import { once } from "node:events";
import { isMainThread, Worker } from "node:worker_threads";
import { createEngine } from "clm-engine";
import { clm } from "clm-engine/ai-sdk";
import { generateInstance } from "clm-engine/eval";
import { advantages } from "clm-engine/learn";
import { serve } from "clm-engine/server";

const engine = await createEngine({ model: "random:tiny", cacheBytes: 2 ** 26 });
const server = await serve(engine, { port: 0 });
const complete = (body) =>
  fetch(`${server.url}/v1/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });

const response = await complete({ prompt: "Hello", max_tokens: 8, ignore_eos: true, stream: true });
assert.match(await response.text(), /"finish_reason":"length".*data: \[DONE\]\n\n$/s);
assert.equal((await complete({ prompt: "x".repeat(2 ** 23) })).status, 413);

const prompt = [{ role: "user", content: [{ type: "text", text: "Hello" }] }];
const { usage } = await clm(engine).doGenerate({ prompt, maxOutputTokens: 1 });
assert.equal(usage.outputTokens.total, 1);

// Grammars have a thread and a library of their own.
const responseFormat = { type: "json_schema", json_schema: { name: "answer", schema: { enum: [1, 2] } } };
const messages = [{ role: "user", content: "Hello" }];
const { message } = await engine.createContext().chat({ messages, responseFormat, thinking: false });
assert.match(message.content, /^\s*[12]\s*$/);

assert.deepEqual([typeof generateInstance, advantages([])], ["function", []]);

await server.close();
await engine.close();
if (isMainThread) assert.deepEqual(await once(new Worker(new URL(import.meta.url)), "exit"), [0]);
