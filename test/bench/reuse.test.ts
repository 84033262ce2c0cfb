import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { DryEngine } from "../../ts/bench/dry-engine.js";
import { parsePolicies } from "../../ts/bench/policies.js";
import { planTrials, runTrials } from "../../ts/bench/sweep.js";
import { readWorkload } from "../../ts/bench/workload-file.js";
import { WORKLOADS } from "../../ts/bench/workloads.js";
import { reusePolicies } from "../../ts/index.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { loadCodec } from "../../ts/text/index.js";
import { FINISH } from "../agent/script.js";
import { play } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { sized } from "../support/size.js";

const SETTINGS = {
  context: [2000],
  editAt: [0.25],
  editSize: [200],
  spans: [1],
  concurrency: [1],
  turns: 4,
  keep: 1,
  seed: 1,
};
const policies = parsePolicies(["suffix", "exact", "none", "paper", "paper-prefix"]);
const checkpoint = await openCheckpoint("random:tiny");
const codec = await loadCodec(checkpoint);
const replay = (settings, engine = new DryEngine(checkpoint.config, codec)) =>
  runTrials(engine, codec, planTrials({ ...SETTINGS, ...settings }), policies, 1, () => {});

const folder = mkdtempSync(join(tmpdir(), "clm-bench-"));
afterAll(() => rmSync(folder, { recursive: true }));
function file(name, text) {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

test.each(Object.keys(WORKLOADS))(
  "%s has edits, its counts add up, and suffix computes least",
  async (name) => {
    const rows = await replay({ workloads: [name] });
    for (const { edited } of rows) {
      expect(edited.turns).toBeGreaterThan(0);
      expect(edited.prefixTokens + edited.movedTokens + edited.computedTokens).toBe(edited.promptTokens);
      expect(edited.newTokens).toBe(rows[0].edited.newTokens);
    }
    const [suffix, exact, none, paper, prefixOnly] = rows.map(({ edited }) => edited);
    expect(suffix.computedTokens).toBeLessThan(Math.min(exact.computedTokens, paper.computedTokens));
    expect(suffix.mostPasses).toBe(1);
    expect(none.computedTokens).toBe(none.promptTokens);
    expect(exact.movedTokens + prefixOnly.movedTokens).toBe(0);
    expect(exact.recomputedSuffix).toBe(none.recomputedSuffix);
  },
);

test("a dry run counts what the engine does, at every point of a sweep", async () => {
  const settings = {
    workloads: ["middle-edit"],
    context: [sized(400, 900)],
    turns: 2,
    spans: sized([2], [1, 2]),
    concurrency: [1, 2],
  };
  const real = await replay(settings, await tinyEngine("qwen3", { model: "random:tiny" }));
  const counts = (rows) =>
    rows.map(({ label, edited, whole }) => [label, edited.computedTokens, edited.movedTokens, whole.flops]);
  expect(counts(await replay(settings))).toEqual(counts(real));
  expect(new Set(real.map(({ label }) => label)).size).toBe(sized(2, 4));
  for (const { policy, peakCacheBytes, firstTokenMs } of real) {
    if (policy !== "none") expect(peakCacheBytes).toBeGreaterThan(0);
    expect(firstTokenMs.median).toBeGreaterThan(0);
  }
});

test("a workload that outgrows the engine is refused before anything runs", async () => {
  const engine = await tinyEngine("qwen3", { model: "random:tiny-dense", cacheBytes: 2 ** 21 });
  const refused = replay({ workloads: ["compaction"], context: [300, 3000], turns: 1 }, engine);
  await expect(refused).rejects.toThrow(/compaction, context 3000 reaches/);
  expect(engine.stats().totals.requests).toBe(0);
});

const user = (content) => ({ role: "user", content });
const lines = [
  [user("One")],
  { messages: [user("One"), { role: "assistant", content: "é" }, user("Two")], model: "x" },
].map((line) => JSON.stringify(line));

const STEPS = ["List the files of the project first.", "Now read the largest of them, line by line."];
const quoting = (name) => {
  const output = "def total(items):\n    return sum(item.price for item in items)\n";
  const said = [...STEPS, `It holds:\n${output}`].map((content) => ({ role: "assistant", content }));
  // After a user's message the template would rewrite the replies before it.
  const result = (content) => ({ role: "tool", tool_call_id: "call", content });
  const messages = [user("Go"), said[0], result("a.py"), said[1], result(output), said[2], result("Done")];
  const prompts = [1, 3, 5, 7].map((end) => JSON.stringify(messages.slice(0, end)));
  return file(name, name.endsWith("l") ? prompts.join("\n") : prompts[3]);
};

test.each(["quoting.json", "quoting.jsonl"])(
  "the replies of %s are generated, stop token and all",
  (name) => {
    const [turns] = planTrials({ ...SETTINGS, workloads: [quoting(name)] })[0].conversations(codec);
    for (const [i, step] of STEPS.entries()) {
      const text = Array.from(codec.encodeText(`${step}<|im_end|>`));
      expect(turns[i].reply.slice(-text.length)).toEqual(text);
    }
  },
);

test.each([
  ["an engine", () => tinyEngine("qwen3", { model: "random:tiny" })],
  ["a dry run", async () => new DryEngine(checkpoint.config, codec)],
])("on %s, recorded replies are cached and not new, and their drafts are counted", async (_, open) => {
  const engine = await open();
  const plan = (settings) => planTrials({ ...SETTINGS, workloads: [quoting("run.json")], ...settings });
  const wholeOf = async (settings) =>
    (await runTrials(engine, codec, plan(settings), parsePolicies(["exact"]), 1, () => {}))[0].whole;
  const [forced, drawn] = [await wholeOf({}), await wholeOf({ reply: 1 })];
  const [[first, second]] = plan({})[0].conversations(codec);
  const replyTokens = first.reply.length + second.reply.length;
  expect(drawn.computedTokens - forced.computedTokens).toBe(replyTokens);
  expect(drawn.newTokens - forced.newTokens).toBe(replyTokens);
  expect(drawn).toMatchObject({ generatedTokens: 3, draftedTokens: 0 });
  expect(forced.acceptedTokens).toBeGreaterThan(10);
  expect(forced.draftedTokens).toBeGreaterThanOrEqual(forced.acceptedTokens);
});

test("replies that never reason are replayed with thinking off, unless their requests say otherwise", () => {
  const thinking = (reply, fields = {}) => {
    const messages = [
      user("One"),
      { role: "assistant", ...reply },
      user("Two"),
      { role: "assistant", content: "." },
    ];
    const workloads = [file("thinking.json", JSON.stringify({ messages, ...fields }))];
    return planTrials({ ...SETTINGS, workloads })[0]
      .conversations(codec)[0]
      .map(({ request }) => request.thinking);
  };
  expect(thinking({ content: "Yes" })).toEqual([false, false]);
  expect(thinking({ content: "Yes" }, { enable_thinking: true })).toEqual([undefined, undefined]);
  expect(thinking({ content: "Yes", reasoning_content: "Hm" })).toEqual([undefined, undefined]);
  for (const content of ["<think>Hm</think>Yes", "\n<think>Hm", "Hm\n</think>\n\nYes"])
    expect(thinking({ content })).toEqual([undefined, undefined]);
});

test("a request that is sent again has no recorded reply", () => {
  const requests = readWorkload(file("again.jsonl", [lines[0], lines[1], lines[1]].join("\n")))
    .conversations[0];
  expect(requests.map(({ reply }) => reply?.content)).toEqual(["é", undefined, undefined]);
});

test("a run's record gives the requests that the agent made", async () => {
  const out = join(folder, "record");
  const { requests } = await play(["echo old", `sed -i 's/^old$/new/' "$LIVE_CTX"`, FINISH], { out });
  expect(readWorkload(out).conversations[0].map(({ messages }) => messages)).toEqual(
    requests.map(({ messages }) => messages),
  );
  expect(readWorkload(out).conversations[0][0].reply.tool_calls[0].function.arguments).toContain("echo old");
});

test("a policy is a preset with changes, and a wrong one is named", () => {
  const changed = "paper:maxSpans=Infinity:onePass=true";
  expect(parsePolicies([changed])[changed]).toEqual({
    ...reusePolicies.paper,
    maxSpans: Number.POSITIVE_INFINITY,
    onePass: true,
  });
  expect(() => parsePolicies(["fast"])).toThrow(/paper-prefix/);
  expect(() => parsePolicies(["suffix:seams=3"])).toThrow(/seams/);
});
