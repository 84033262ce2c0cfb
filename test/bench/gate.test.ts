// The quick gate against the full one. A script answers, so this tests the gate and no model.
import fc from "fast-check";
import { expect, test } from "vitest";
import { applyGate, measureFidelity } from "../../ts/bench/fidelity.js";
import { measureGate } from "../../ts/bench/gate.js";
import { GATED_KINDS, makeProbe } from "../../ts/bench/probes.js";
import { reusePolicies } from "../../ts/index.js";
import { tinyEngine } from "../engine/support.js";

const CASES = 36;
const settings = { policies: { suffix: reusePolicies.suffix }, kinds: GATED_KINDS, cases: CASES, seed: 1 };
const places = new Map(
  GATED_KINDS.flatMap((kind, k) =>
    Array.from({ length: CASES }, (_, index) => [JSON.stringify(makeProbe(kind, 1, index)), [k, index]]),
  ),
);
const idle = {
  info: {},
  createContext: () => ({ forget() {}, [Symbol.asyncDispose]() {} }),
};

/** In each kind, so many cases are lost, then won, then missed by both. */
async function gate(kinds) {
  const store = {
    async recallOr([probe, , policy]) {
      const [k, index] = places.get(JSON.stringify(probe));
      const [lost, won, missed] = kinds[k];
      const isMissed = index >= lost + won && index < lost + won + missed;
      const isWrong = policy.maxSpans > 0 ? index < lost : index >= lost && index < lost + won;
      return [[{ right: !isWrong && !isMissed, movedTokens: 1 }]];
    },
  };
  const rows = await measureGate(idle, settings, () => {}, store);
  const whole = rows.map((row, k) => {
    const [lost, won, missed] = kinds[k];
    return { ...row, lost, won, right: CASES - lost - missed };
  });
  return { rows, quick: applyGate(rows, "suffix"), full: applyGate(whole, "suffix") };
}

test("exact is asked only where suffix is wrong, until that would fail it", async () => {
  const clean = GATED_KINDS.map(() => [0, 0, 0]);
  const outcome = async (kinds) => {
    const { rows, quick } = await gate(kinds);
    return [quick.passed, rows.map(({ compared }) => compared).join(" ")];
  };
  expect(await outcome(clean.with(0, [2, 1, 1]))).toEqual([true, "3 0 0 0 0 0"]);
  expect(await outcome(clean.with(0, [3, 2, 0]))).toEqual([true, "36 0 0 0 0 0"]);
  expect(await outcome(clean.with(1, [4, 0, 0]))).toEqual([false, "0 36 0 0 0 0"]);
  expect(await outcome(clean.map(() => [1, 0, 0]))).toEqual([false, "36 36 36 36 36 36"]);
  expect(await outcome(clean.map(() => [1, 1, 0]))).toEqual([true, "36 36 1 1 1 1"]);
});

test("wherever exact gets enough right to count, the verdict is the full gate's", async () => {
  const kind = fc.tuple(fc.constantFrom(0, 0, 0, 1, 1, 2, 3, 5), fc.nat(2), fc.nat(4));
  await fc.assert(
    fc.asyncProperty(fc.array(kind, { minLength: 6, maxLength: 6 }), async (kinds) => {
      const { quick, full } = await gate(kinds);
      expect([quick.passed, quick.failedKinds]).toEqual([full.passed, full.failedKinds]);
    }),
    { seed: 1, numRuns: 12 },
  );
});

test("on an engine it finds what the full run finds, moves as much, and leaves nothing behind", async () => {
  const engine = await tinyEngine("qwen3", { model: "random:tiny-dense" });
  const few = { ...settings, kinds: ["corrected"], cases: 2, long: { every: 2, tokens: 1800 } };
  const asked = [];
  const store = { recallOr: async (_, measure) => asked[asked.push(await measure()) - 1] };
  const [row] = await measureGate(engine, few, () => {}, store);
  expect(engine.stats().pages.evictable).toBe(0);
  const [, full] = (await measureFidelity(engine, { ...few, presentations: ["agent"] }, () => {})).rows;
  expect(row).toMatchObject({ right: full.right, lost: full.lost, movedCases: 2 });
  expect(asked.flat(2).reduce((all, { movedTokens }) => all + movedTokens, 0)).toBe(2 * full.movedTokens);
});
