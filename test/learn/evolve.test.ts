// `evolve` with real runs and records, a scripted agent and a scripted proposer.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test, vi } from "vitest";
import { idealPolicy, READY } from "../../bench/support/ideal-policy.js";
import { loadSkill } from "../../ts/agent/skill.js";
import { readResults } from "../../ts/eval/index.js";
import { contextBenchSets, type EvolveOptions, evolve, formatEvolution } from "../../ts/learn/index.js";
import { ClmError } from "../../ts/support/errors.js";
import type { ChatRequest } from "../../ts/text/chat.js";
import { lastText, scripted } from "../agent/script.js";
import { tempFolder } from "../agent/support.js";
import { SMALL } from "../eval/support.js";
import { FULL } from "../support/size.js";
import { filesIn, problems, says, skill, world } from "./evolve-support.js";

const BEST = skill(100, 100);
const isIn = (set: string) => (request: ChatRequest) =>
  JSON.stringify(request.messages).includes(`${set}-set`);
const stateIn = (out: string) => JSON.parse(fs.readFileSync(path.join(out, "evolution.json"), "utf8"));

test.runIf(FULL)(
  "at the paper's sizes it picks the truly best skill under noise, and shows both scores",
  async () => {
    const best = skill(85, 100);
    const { options } = world([
      skill(55, 100),
      skill(10, 20),
      skill(45, 50),
      skill(20, 300),
      skill(70, 200),
      best,
      skill(60, 60),
    ]);
    const { screens, candidates, patience, repeats, ...rest } = options;
    const sets = {
      train: problems("train", 102),
      development: problems("development", 102),
      test: () => problems("test", 102),
    };
    const evolution = await evolve({ ...rest, ...sets });

    expect(evolution).toMatchObject({ status: "done", frozen: "patience", rounds: 7 });
    expect(evolution.chosen).toMatchObject({
      text: best,
      development: { graded: 102 },
      test: { graded: 306 },
    });
    expect(loadSkill(options.out)).toBe(best);
    // Three standard errors of 306 draws.
    expect(Math.abs(Number(evolution.chosen.test?.score) - 0.85)).toBeLessThan(0.062);
    expect(Math.abs(Number(evolution.start.test?.score) - 0.3)).toBeLessThan(0.079);
    expect(formatEvolution(evolution)).toMatch(
      /development +s0 .*\ndevelopment +s6 .*\ntest +s0 .*\ntest +s6 \(chosen\) +0\.\d+ ± /,
    );
  },
);

describe("the test set", () => {
  test("is first read after the freeze is on disk, and nothing is chosen afterwards", async () => {
    const { options, requests, proposer } = world([skill(60, 100), BEST]);
    const seen: unknown[] = [];
    const counts = { runs: 0, proposals: 0 };
    const open = () => {
      seen.push([stateIn(options.out).frozen, loadSkill(options.out)]);
      Object.assign(counts, { runs: requests.length, proposals: proposer.requests.length });
      return problems("test", 6);
    };
    await evolve({ ...options, test: open });
    expect(seen).toEqual([[{ skill: "s2", reason: "patience" }, BEST]]);
    expect(requests.slice(0, counts.runs).filter(isIn("test"))).toEqual([]);
    expect(requests.slice(counts.runs).map(isIn("test"))).toEqual(Array(2 * 2 * 6).fill(true));
    expect(proposer.requests).toHaveLength(counts.proposals);
    expect(proposer.requests.map((each) => [isIn("train")(each), isIn("development")(each)])).toEqual(
      Array(4).fill([true, false]),
    );
  });

  test("is not opened again, even when more rounds are asked for", async () => {
    const { options, requests, proposer } = world([BEST]);
    const first = await evolve(options);
    fs.appendFileSync(first.chosen.file, "My own note.\n");
    const [calls, open] = [requests.length + proposer.requests.length, vi.fn(options.test)];
    expect(await evolve({ ...options, test: open, patience: 9, cap: { tokens: 1 } })).toEqual(first);
    expect([open.mock.calls.length, requests.length + proposer.requests.length]).toEqual([0, calls]);
    expect(loadSkill(options.out)).toContain("My own note.");
  });

  test("is run once when the starting skill is kept, with other sampling in each repeat", async () => {
    const { options, requests } = world([skill(0, 100)]);
    const evolution = await evolve(options);
    expect(evolution).toMatchObject({ chosen: { id: "s0" }, testGain: null });
    expect(new Set(requests.filter(isIn("test")).map(({ seed }) => seed)).size).toBe(12);
    expect(requests.filter(isIn("test"))).toHaveLength(12);
    expect(formatEvolution(evolution)).toContain("No skill was better");
  });

  test.runIf(FULL)(
    "has its missing runs, and only those, taken up later, and cannot be exchanged",
    async () => {
      let isUp = false;
      const { options, requests } = world([BEST], ({ messages }) => {
        if (!isUp && messages[1].content === "Problem 0 of the test-set.")
          throw new ClmError("ENDPOINT_FAILED", "Down.");
      });
      expect(await evolve(options)).toMatchObject({
        status: "failing",
        fault: "Down.",
        chosen: { test: { score: 1, graded: 10, missing: 2 } },
      });
      isUp = true;
      await expect(evolve({ ...options, test: () => problems("other", 6) })).rejects.toThrow(
        /another test set/,
      );
      expect(await evolve(options)).toMatchObject({ status: "done", chosen: { test: { graded: 12 } } });
      expect(requests.filter(isIn("test"))).toHaveLength(24);
    },
  );

  test("is refused if it shares a problem with another set, and the freeze is kept", async () => {
    const { options } = world([BEST]);
    const copy = { ...options.train[3], task: "renamed" };
    await expect(evolve({ ...options, test: () => [copy] })).rejects.toThrow(
      /renamed .* also in the training set/,
    );
    expect(await evolve(options)).toMatchObject({ status: "done", chosen: { text: BEST } });
  });
});

describe("the cap", () => {
  const tokensOf = ({ spent }: Awaited<ReturnType<typeof evolve>>) =>
    [spent.agent, spent.proposer].reduce((all, usage) => all + usage.promptTokens + usage.generatedTokens, 0);

  test.runIf(FULL)("pauses within one call, counts over resumes, and changes no result", async () => {
    const skills = [skill(60, 100), BEST];
    const [whole, paused] = [world(skills), world(skills)];
    const expected = await evolve(whole.options);
    const [options, open] = [{ ...paused.options, concurrency: 1 }, vi.fn(paused.options.test)];

    const first = await evolve({ ...options, test: open, cap: { tokens: 500 } });
    expect(first).toMatchObject({ status: "capped", frozen: null, chosen: { test: null } });
    expect(tokensOf(first)).toSatisfy((tokens: number) => tokens >= 500 && tokens < 500 + 120);
    expect([open.mock.calls.length, fs.existsSync(path.join(options.out, "SKILL.md"))]).toEqual([0, false]);
    expect((await evolve({ ...options, cap: { tokens: 500 } })).spent).toEqual(first.spent);

    let evolution = first;
    for (let tokens = 1000; evolution.status === "capped"; tokens += 700)
      evolution = await evolve({ ...options, cap: { tokens } });
    expect(paused.requests).toHaveLength(whole.requests.length);
    expect(evolution.spent.agent).toEqual(expected.spent.agent);
    expect([evolution.chosen.test, evolution.start.test]).toEqual([
      expected.chosen.test,
      expected.start.test,
    ]);
  });

  test("in dollars counts the proposer, and `finish` then tests the best so far", async () => {
    const { options, proposer } = world([BEST]);
    const priced = {
      ...options,
      settings: { steps: 1, prices: { input: 1, output: 1 } },
      proposerPrices: { input: 1e4, output: 1e4 },
    };
    expect(await evolve({ ...priced, cap: { dollars: 1 } })).toMatchObject({
      status: "capped",
      skills: [{}, { verdict: "pending" }],
    });
    expect(await evolve({ ...priced, finish: true })).toMatchObject({
      status: "done",
      frozen: "finish",
      chosen: { id: "s0" },
    });
    expect(proposer.requests).toHaveLength(1);
  });
});

test.runIf(FULL)("a skill that wins on cost alone is not said to score higher", async () => {
  const evolution = await evolve({ ...world([skill(100, 20)]).options, skill: BEST });
  expect(evolution).toMatchObject({ chosen: { id: "s1" }, testGain: { gain: 0, problems: 6 } });
  expect(formatEvolution(evolution)).toContain("does not show that the chosen skill scores higher");
});

test("an outage pauses it and judges no skill; an abort does the same", async () => {
  let fail: (() => void) | null = () => {
    throw new ClmError("ENDPOINT_FAILED", "Down.");
  };
  const { options } = world([BEST], ({ messages }) => String(messages[0].content).includes(BEST) && fail?.());
  const undecided = {
    frozen: null,
    skills: [{ verdict: "scored" }, { verdict: "pending", screens: [] }, {}],
  };
  expect(await evolve(options)).toMatchObject({ status: "failing", fault: "Down.", ...undecided });
  const controller = new AbortController();
  fail = () => controller.abort();
  expect(await evolve({ ...options, signal: controller.signal })).toMatchObject({
    status: "interrupted",
    ...undecided,
  });
  fail = null;
  expect(await evolve(options)).toMatchObject({ status: "done", chosen: { text: BEST } });
});

test.runIf(FULL)(
  "a verifier's failures are missing, not zero, and too many pause it before any proposal",
  async () => {
    const { options, proposer } = world([BEST]);
    const broken = (count: number) =>
      options.development.map((problem, at) =>
        at < count ? { ...problem, grade: async () => ({ score: null, reason: "No reward." }) } : problem,
      );
    expect(await evolve({ ...options, development: broken(5) })).toMatchObject({
      status: "failing",
      fault: "No reward.",
    });
    expect(proposer.requests).toEqual([]);
    const { chosen } = await evolve({ ...options, development: broken(2) });
    expect(chosen.development).toMatchObject({ score: 1, graded: 6, missing: 2 });
  },
);

test("the agent's own model evolves a skill on ContextBench, from a digest of its runs", async () => {
  const model = scripted((request) => {
    if (!request.tools)
      return says(`<skill>${lastText(request).includes("READY_FOR_NEXT_OP") ? "Offload." : ""}</skill>`);
    return String(request.messages[0].content).endsWith("Offload.")
      ? idealPolicy("kv-store")(request)
      : READY;
  });
  const [out, sets] = [
    tempFolder(),
    contextBenchSets({ ...SMALL, levels: [0.2], train: 1, development: 1, test: 1 }),
  ];
  const evolution = await evolve({
    ...sets,
    model,
    sandbox: "none",
    out,
    candidates: 1,
    rounds: 1,
    repeats: 1,
  });
  expect(evolution).toMatchObject({
    start: { text: expect.stringContaining("^SET "), development: { score: 0 }, test: { score: 0 } },
    chosen: { text: "Offload.", development: { score: 1 }, test: { score: 1 } },
  });
  expect(readResults(path.join(out, "skills/s1/test-1"))).toMatchObject([{ task: "kv-store", score: 1 }]);
});

describe("refusals lose nothing", () => {
  test.each<[string, Partial<EvolveOptions>, RegExp]>([
    ["test problems as a list", { test: problems("test", 2) as never }, /test: expected a function/],
    ["an empty set", { development: [] }, /development/],
    ["sets that overlap", { development: problems("train", 2) }, /also in the training set/],
    ["a problem twice", { train: [...problems("a", 1), ...problems("a", 1)] }, /twice/],
    ["a dollar cap without prices", { cap: { dollars: 5 } }, /needs --prices/],
    ["a misspelt cap", { cap: { dollar: 5 } as never }, /dollar/],
    ["one seed for all runs", { settings: { seed: 1 } }, /settings.seed: each run has its own/],
    ["a skill that is not there", { skill: "no/SKILL.md" }, /Cannot read the skill/],
  ])("%s", async (_, changes, message) => {
    const { options } = world([BEST]);
    await expect(evolve({ ...options, ...changes })).rejects.toThrow(message);
    expect(fs.readdirSync(options.out)).toEqual([]);
  });

  test("a folder with other files, another setup, another format, damage or a second writer", async () => {
    const { options } = world([BEST]);
    const file = path.join(options.out, "SKILL.md");
    fs.writeFileSync(file, "Mine.");
    await expect(evolve(options)).rejects.toThrow(/holds no evolution/);
    expect(filesIn(options.out)).toEqual({ "SKILL.md": "Mine." });
    fs.rmSync(file);

    const first = evolve(options);
    await expect(evolve(options)).rejects.toMatchObject({ code: "RUN_IN_USE" });
    await first;
    const [files, state] = [filesIn(options.out), stateIn(options.out)];
    await expect(evolve({ ...options, skill: "Other.", train: problems("train", 7) })).rejects.toThrow(
      /differs in: starting skill, training set\./,
    );
    expect(filesIn(options.out)).toEqual(files);

    for (const [changes, message] of [
      [{ version: 2 }, /has format 2, and this clm-engine reads format 1/],
      [{ archive: ["s99"] }, /names a skill/],
    ] as const) {
      fs.writeFileSync(path.join(options.out, "evolution.json"), JSON.stringify({ ...state, ...changes }));
      await expect(evolve(options)).rejects.toMatchObject({
        code: "INVALID_RECORD",
        message: expect.stringMatching(message),
      });
    }
  });
});
