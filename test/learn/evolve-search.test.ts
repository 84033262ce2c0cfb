// The rules of the search, on a lab that draws scores in memory.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { SearchOptions } from "../../ts/learn/evolve/options.js";
import { type Lab, search } from "../../ts/learn/evolve/search.js";
import { choose, figuresOf, frontierOf, passesScreen } from "../../ts/learn/evolve/selection.js";
import { type Mark, newSkill, newState, type State, skillOf } from "../../ts/learn/evolve/state.js";
import { Random } from "../../ts/support/random.js";
import { FULL } from "../support/size.js";
import { draw, skill } from "./evolve-support.js";

const PAPER: SearchOptions = {
  candidates: 4,
  screens: [6, 12],
  patience: 5,
  rounds: 20,
  finish: false,
  seed: 0,
};
const ALL = Array.from({ length: 102 }, (_, at) => at);

/** `texts` are proposed in turn, and after them useless skills. */
function labFor(texts: string[], seed: number, changes: Partial<Lab> = {}) {
  const calls: string[] = [];
  const lab: Lab = {
    trainSize: ALL.length,
    async train({ id, text }, problems) {
      calls.push(`${id} train ${problems.length}`);
      return problems.map((at) => draw(text, seed, "train", at));
    },
    async develop({ id, text }) {
      calls.push(`${id} development`);
      return ALL.map((at) => draw(text, seed, "development", at));
    },
    async propose({ id }) {
      const number = Number(id.slice(1));
      return { text: texts[number - 1] ?? skill(0, 100 + number), author: null, fault: null };
    },
    halt() {
      throw new Error("halted");
    },
    save() {},
    say() {},
    ...changes,
  };
  return { lab, calls };
}

async function searched(start: string, texts: string[], seed = 0, options: Partial<SearchOptions> = {}) {
  const [state, { lab, calls }] = [newState("m", {}, start), labFor(texts, seed)];
  await search(state, { ...PAPER, seed, ...options }, lab);
  return { state, calls, chosen: skillOf(state, state.frozen?.skill ?? "").text };
}

test.runIf(FULL)(
  "under noise, the truly best of 13 skills is frozen in at least 90% of 200 evolutions",
  async () => {
    // The decoys: nearly as good and dearer, and much cheaper but worse.
    const best = skill(85, 100);
    const pool = [
      best,
      skill(70, 150),
      skill(65, 60),
      skill(60, 100),
      ...[10, 20, 30, 40, 45, 50, 55, 35].map((chance, at) => skill(chance, 20 + 30 * at)),
    ];
    let right = 0;
    for (let seed = 0; seed < 200; seed++) {
      const { chosen } = await searched(skill(30, 100), new Random(seed).shuffled(pool), seed);
      right += Number(chosen === best);
    }
    expect(right).toBeGreaterThanOrEqual(180);
  },
);

test("a candidate meets 6 problems, 12 more and the development set, and a poor one stops early", async () => {
  const { calls } = await searched(
    skill(100, 100),
    [skill(0, 10), skill(100, 200), skill(100, 50), skill(100, 50)],
    0,
    { rounds: 1 },
  );
  expect(calls.join(", ")).toBe(
    "s0 development, s0 train 18, s1 train 6, s2 train 6, s2 train 18, s3 train 6, s3 train 18, s3 development",
  );
});

test("five rounds in a row without a gain end it, and a gain starts the count again", async () => {
  const idle = (from: number) => ALL.slice(from, from + 16).map((at) => skill(0, at + 1));
  const { state } = await searched(skill(50, 100), [...idle(0), skill(100, 100)]);
  expect(state.rounds.map(({ choice }) => choice)).toEqual([...Array(4).fill("s0"), ...Array(6).fill("s17")]);
  expect(state.frozen).toEqual({ skill: "s17", reason: "patience" });
  expect(skillOf(state, "s21").parent).toBe("s17");
});

test("a search that is cut off after any save ends as one that was not", async () => {
  const texts = [skill(60, 100), skill(10, 50), skill(60, 100), skill(90, 120), skill(90, 60)];
  const options = { ...PAPER, patience: 1 };
  const [whole, saves]: [State, State[]] = [newState("m", {}, skill(30, 100)), []];
  await search(whole, options, labFor(texts, 1, { save: () => void saves.push(structuredClone(whole)) }).lab);
  expect(saves.length).toBeGreaterThan(20);
  for (const saved of saves) {
    await search(saved, options, labFor(texts, 1).lab);
    expect(saved).toEqual(whole);
  }
});

const marks = (scores: (number | null)[], cost = 100): Mark[] =>
  scores.map((score) => (score === null ? null : { score, cost }));
const scored = (text: string, development: Mark[]) => newSkill([], { text, development });
const solving = (count: number, cost: number, from = 0) =>
  marks(
    ALL.map((at) => Number(at >= from && at < from + count)),
    cost,
  );

describe("the choice", () => {
  // 51 of 102 have a standard error of 0.0498, or 5.07 problems.
  test.each([
    [46, "cheap"],
    [45, "accurate"],
  ])("with %i solved against 51 is the %s skill", (count, expected) => {
    const skills = [scored("accurate", solving(51, 100)), scored("cheap", solving(count, 50, 30))];
    expect(choose(skills).text).toBe(expected);
  });

  test("sees a steady loss among rewards of different scales", () => {
    const skills = [
      scored("better", marks([1, 20, 300], 100)),
      scored("cheap", marks([0.5, 19.4, 299.5], 50)),
    ];
    expect(choose(skills).text).toBe("better");
  });

  test("neither rewards nor punishes missing runs", () => {
    const [full, hardOnesMissing] = [marks([1, 1, 0, 0]), marks([1, 1, null, null], 101)];
    expect(choose([scored("missing", hardOnesMissing), scored("full", full)]).text).toBe("full");
    expect(choose([scored("full", full), scored("missing", marks([null, 1, 0, 0], 99))]).text).toBe(
      "missing",
    );
    expect(figuresOf([hardOnesMissing])).toMatchObject({ score: 1, graded: 2, missing: 2 });
  });

  test("is on the frontier, and no skill is both better and cheaper", () => {
    const mark = fc.record({ score: fc.integer({ min: 0, max: 1 }), cost: fc.integer({ min: 1, max: 9 }) });
    const sets = fc.array(fc.array(mark, { minLength: 8, maxLength: 8 }), { minLength: 1, maxLength: 6 });
    const holds = (rows: Mark[][]) => {
      const own = figuresOf([choose(frontierOf(rows.map((row) => scored("", row)))).development ?? []]);
      const beats = ({ score, cost }: typeof own) =>
        Number(score) >= Number(own.score) && Number(cost) < Number(own.cost);
      return !rows.map((row) => figuresOf([row])).some(beats);
    };
    fc.assert(fc.property(sets, holds), { seed: 7, numRuns: 300 });
  });
});

test.each([
  ["one lost problem passes an early screen", [1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 1, 1], 100, false, true],
  ["two do not", [1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 1], 1, false, false],
  ["a tie at the same cost fails the last", [1, 0], [0, 1], 100, true, false],
  ["a cheaper tie passes it", [1, 0], [0, 1], 99, true, true],
  ["failing everything sooner does not", [0, 0], [0, 0], 1, true, false],
  ["missing runs are no losses", [1, null, null], [1, 1, 1], 99, true, true],
])("%s", (_, own, parent, cost, isLast, passes) => {
  expect(passesScreen(marks(own, cost), marks(parent), isLast)).toBe(passes);
});

test("repeats of a problem count once in the standard error", () => {
  const once = marks([1, 0, 1, 0]);
  expect(figuresOf([once, once, once])).toEqual({ ...figuresOf([once]), graded: 12 });
});

test("a candidate with most of its development runs missing stays out of the archive", async () => {
  const state = newState("m", {}, skill(30, 100));
  const develop: Lab["develop"] = async ({ id }) =>
    id === "s0" ? solving(30, 100) : marks(ALL.map((at) => (at < 50 ? 1 : null)));
  await search(state, { ...PAPER, candidates: 1, rounds: 1 }, labFor([skill(100, 1)], 0, { develop }).lab);
  expect([state.skills[1].verdict, state.archive, state.frozen?.skill]).toEqual(["ungraded", ["s0"], "s0"]);
});
