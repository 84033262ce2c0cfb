// Training that begins with demonstrations, on a tiny model whose tokens are bytes.

import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { tinyCheckpoint } from "../../bench/support/tiny-checkpoints.js";
import { defaultsOf } from "../../ts/eval/defaults.js";
import type { Problem } from "../../ts/eval/index.js";
import { exportRollouts, runTraining } from "../../ts/learn/index.js";
import { checkPlayed, demonstratedAmong, demonstrating } from "../../ts/learn/rl/demonstrations.js";
import { resolveRecipe } from "../../ts/learn/rl/options.js";
import { conclusionsOf, rowsOf } from "../../ts/learn/rl/report.js";
import { rollOutGroups, segmentsOf } from "../../ts/learn/rl/rollouts.js";
import { openCheckpoint } from "../../ts/model/index.js";
import { mean } from "../../ts/support/statistics.js";
import { loadCodec } from "../../ts/text/index.js";
import { replyTokens } from "../../ts/text/reply-tokens.js";
import { hasBubblewrap, tempFolder } from "../agent/support.js";
import { tinyEngine } from "../engine/support.js";
import { generated, lottery, python, readExport } from "./support.js";

const settings = { wording: 1, steps: 1, reserve: 128, thinking: false } as const;

/** The file of a template that knows no tools, as SmolLM2's. */
function plainTemplate(): string {
  const file = path.join(tempFolder(), "template.jinja");
  const turn = "<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n";
  fs.writeFileSync(
    file,
    `{% for each in messages %}${turn}{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}`,
  );
  return file;
}

/** Plays the demonstration `size` times, one after another, on one engine. */
async function play(demonstration: string[], more: Problem["settings"] = {}, size = 1, template?: string) {
  const engine = await tinyEngine("one-layer", { template });
  const codec = await loadCodec(await openCheckpoint(engine.info.model, { template }));
  const problems = [lottery("it", { demonstration, settings: { ...settings, ...more } })];
  const [group] = await rollOutGroups(
    { problems, size, key: [0], folder: tempFolder() },
    {
      ...{ engine, codec, skill: "", concurrency: 1, defaults: defaultsOf(undefined) },
      sandbox: size > 1 ? "bubblewrap" : "none",
      playerOf: (problem) => demonstrating(engine, codec, problem),
    },
  );
  checkPlayed(group);
  return group.rollouts;
}

// Without a sandbox, each rollout's prompt names a path of its own.
test.skipIf(!hasBubblewrap)("an edit's receipt does not depend on what other rollouts cached", async () => {
  const [first, second] = (await play(['ctx note "A note."', "true"], {}, 2)).map(segmentsOf);
  expect(first).toHaveLength(2);
  expect(second.map(({ tokens }) => tokens)).toEqual(first.map(({ tokens }) => tokens));
});

test.each([false, true])("a demonstration's edit takes effect, with requireTool %s", async (requireTool) => {
  const [rollout] = await play(['ctx note "A note."', "true"], { requireTool });
  const replies = segmentsOf(rollout).map((segment) => segment.replies.map(({ onlyEdits }) => onlyEdits));
  expect([replies, rollout.hasBadCall]).toEqual([[[true], [false]], false]);
});

test.each([
  [["ctx note x"], /demonstration of it has no more commands/],
  [["true", "true"], /ended after 1 of its 2 commands/],
  [[`echo ${"x".repeat(128)}`], /needs \d+ tokens for command 1/],
])("the demonstration %j is refused", async (commands, message) => {
  await expect(play(commands)).rejects.toThrow(message);
});

test("a forced call is demonstrated in a template that writes no calls", async () => {
  const [rollout] = await play(["true"], { requireTool: true }, 1, plainTemplate());
  expect(rollout.hasBadCall).toBe(false);
});

test("a reply whose first token would begin in the prompt repeats none of it", async () => {
  const codec = await loadCodec(await openCheckpoint(await tinyCheckpoint("one-layer")));
  const spelling = ["<", "a", "b", "ab", "c", ">"];
  const offsets = Uint32Array.from([0, 1, 2, 3, 5, 6, 7]);
  const vocabulary = {
    ...codec.vocabulary,
    size: 6,
    stopIds: [5],
    bytes: Buffer.from(spelling.join("")),
    offsets,
  };
  const encoded = (pieces: string[], boundaries: number[]) => ({
    ...codec.encodeChat({ messages: [{ role: "user", content: "." }] }),
    ids: Int32Array.from(pieces, (piece) => spelling.indexOf(piece)),
    boundaries: Uint32Array.from(boundaries),
  });
  const whole = encoded(["<", "ab", "c", ">", "<"], [0, 4]);
  const reply = { role: "assistant", content: "abc" } as const;
  const drawnAfter = (...opening: string[]) =>
    replyTokens({ messages: [] }, encoded(opening, [0]), reply, {
      ...codec,
      vocabulary,
      encodeChat: () => whole,
    })
      .map((id) => spelling[id])
      .join(" ");
  expect([drawnAfter("<"), drawnAfter("<", "a"), drawnAfter("<", "c")]).toEqual([
    "ab c >",
    "b c >",
    "ab c >",
  ]);
});

test("a demonstration cannot answer a strategy's side call", async () => {
  const commands = ["llm_query 'A question?'", "true"];
  await expect(play(commands, { strategy: "rlm", steps: 2 })).rejects.toThrow(/side call after command 1/);
});

test("a task that a set repeats is demonstrated once", () => {
  const [first, other] = ["it", "another"].map((task) => lottery(task, { demonstration: ["true"] }));
  const train = [first, other, { ...first, seed: 1 }, lottery("plain")];
  expect(demonstratedAmong(train, resolveRecipe())).toEqual([first, other]);
});

test("demonstrations that could not be graded count as missing", () => {
  const demonstrations = { reward: 1, standardError: null, flops: 1, graded: 1, missing: 2 };
  expect(rowsOf([{ step: 0, checkpoint: 0, demonstrations }])[1].at(-1)).toBe("2");
});

test("rollouts are counted with the engine's own template", async () => {
  const model = path.join(tempFolder(), "model");
  fs.cpSync(await tinyCheckpoint("one-layer"), model, { recursive: true, dereference: true });
  fs.writeFileSync(path.join(model, "chat_template.jinja"), "{{ raise_exception('Not this one.') }}");
  const result = await exportRollouts({
    engine: await tinyEngine("one-layer", { model, template: plainTemplate() }),
    train: [lottery("it")],
    settings: { strategy: "base", steps: 1, reserve: 2 },
    recipe: { tasksPerStep: 1, groupSize: 2 },
    ...{ sandbox: "none", out: tempFolder() },
  });
  expect(result).toMatchObject({ graded: 2, missing: 0 });
});

test("an export cannot pass over demonstrations unasked, and a folder keeps to its own", async () => {
  const options = {
    engine: await tinyEngine("one-layer"),
    train: [lottery("it", { demonstration: ["true"] })],
    settings: { strategy: "base", steps: 1, reserve: 2 },
    sandbox: "none",
    out: tempFolder(),
  } as const;
  await expect(exportRollouts(options)).rejects.toThrow(/--demonstration-passes 0/);
  const recipe = { tasksPerStep: 1, groupSize: 2, demonstrationPasses: 0 };
  expect(await exportRollouts({ ...options, recipe })).toMatchObject({ graded: 2 });
  const train = [lottery("it", { demonstration: ["false"] })];
  await expect(exportRollouts({ ...options, recipe, train })).rejects.toThrow(/differs in: train tasks/);
});

test.skipIf(!python)(
  "training starts from what it imitated, and tests it apart",
  { timeout: 600_000 },
  async () => {
    const [engine, out] = [await tinyEngine("qwen3"), tempFolder()];
    const options = {
      engine,
      train: [lottery("it", { demonstration: ["true"] })],
      development: [lottery("another")],
      test: [lottery("a third")],
      settings: { ...settings, strategy: "base" },
      recipe: { tasksPerStep: 1, groupSize: 2, samples: 1, demonstrationPasses: 16, demonstrationRate: 1e-2 },
      ...{ sandbox: "none", out, python, trainSteps: 1 },
    } as const;
    const result = await runTraining(options);
    expect(result.steps).toMatchObject([{ demonstrations: { graded: 1 } }, { trainer: { kl: 0 } }]);
    expect(conclusionsOf(result).join("\n")).toMatch(/reward: base .*reward: after demonstrations /s);
    expect(fs.readFileSync(path.join(out, "report.html"), "utf8")).toContain("Step 0 imitated 1 ");
    expect(fs.realpathSync(path.join(out, "best"))).toBe(result.best.folder);

    const [line] = readExport(path.join(out, "steps/0/rollouts.jsonl"));
    const request = {
      prompt: line.tokens.slice(0, line.mask.indexOf(1)),
      forceTokens: generated(line, "tokens"),
    };
    await engine.loadWeights(path.join(out, "steps/0/checkpoint/model"));
    const { logprobs } = await engine.createContext().complete({ ...request, logprobs: 0 });
    expect(mean(logprobs.map(({ logprob }) => logprob))).toBeGreaterThan(
      mean(generated(line, "logprobs")) + 1,
    );

    const tokensIn = (phase: string) =>
      fs.readFileSync(path.join(out, "steps/0", phase, "0-0/segments.json"), "utf8");
    expect(tokensIn("base-test")).not.toBe(tokensIn("test"));
    const { requests } = engine.stats().totals;
    expect([await runTraining(options), engine.stats().totals.requests]).toEqual([result, requests]);
  },
);
