import { expect, test } from "vitest";
import { applyGate, divergence, measureFidelity } from "../../ts/bench/fidelity.js";
import {
  editedTranscripts,
  GATED_KINDS,
  judge,
  makeProbe,
  PRESENTATIONS,
  PROBE_KINDS,
} from "../../ts/bench/probes.js";
import { reusePolicies } from "../../ts/index.js";
import { tinyEngine } from "../engine/support.js";

const contents = (messages) => messages.map(({ content }) => content).join("\n");

test.each(PROBE_KINDS)(
  "a %s probe is seeded, and its edits leave the answer and not the stale one",
  (kind) => {
    expect(makeProbe(kind, 1, 2)).toEqual(makeProbe(kind, 1, 2));
    expect(makeProbe(kind, 1, 2)).not.toEqual(makeProbe(kind, 2, 2));
    for (let index = 0; index < 20; index++) {
      const probe = makeProbe(kind, 1, index);
      for (const presentation of PRESENTATIONS) {
        const text = contents(editedTranscripts(probe, presentation).at(-1));
        expect(text).toContain(probe.answer ?? probe.question);
        for (const city of probe.stale) expect(text).not.toContain(city);
        expect(text.includes("[edit 1 applied")).toBe(presentation === "agent");
      }
    }
  },
);

test("probes of one seed share their opening, and nothing after it", () => {
  const [first, ...others] = PROBE_KINDS.map((kind, index) => makeProbe(kind, 1, index, 8));
  expect(first.opening).toBe(6);
  for (const { start, opening } of others) {
    expect(start.slice(0, opening)).toEqual(first.start.slice(0, opening));
    expect(start[opening + 3]).not.toEqual(first.start[opening + 3]);
  }
});

test("a reply is judged by the first city that it names", () => {
  const probe = { answer: "Oslo", stale: ["Rome"] };
  expect(judge(probe, "In Oslo, not Rome.")).toEqual({ right: true, stale: false });
  expect(judge(probe, "Rome, or Oslo.")).toEqual({ right: false, stale: true });
  expect(judge(probe, "I do not know.")).toEqual({ right: false, stale: false });
  expect(judge({ ...probe, answer: null }, "I do not know.").right).toBe(true);
});

test("divergence is KL, with the unlisted tokens as one outcome", () => {
  const step = (...probabilities) => ({
    top: probabilities.map((p, token) => ({ token, logprob: Math.log(p) })),
  });
  expect(divergence(step(0.5, 0.25), step(0.25, 0.25))).toBeCloseTo(0.5 * Math.log(2) + 0.25 * Math.log(0.5));
  expect(divergence(step(0.5, 0.25), step(0.5, 0.25))).toBe(0);
});

test("the gate fails a kind beyond noise, two points overall, and a kind that cannot be measured", () => {
  const gate = (first, others = {}) =>
    applyGate(
      GATED_KINDS.map((kind, i) => ({
        ...{ presentation: "agent", kind, policy: "p", cases: 100, right: 60, lost: 0, won: 0, kl: 0 },
        ...(i === 0 ? first : others),
      })),
      "p",
    );
  expect(gate({ lost: 6, won: 3 })).toMatchObject({ passed: true, points: -0.5 });
  expect(gate({ lost: 7, won: 1 })).toMatchObject({ passed: false, failedKinds: ["corrected"] });
  expect(gate({}, { lost: 8, won: 5 })).toMatchObject({ passed: false, failedKinds: [], points: -2.5 });
  expect(gate({ right: 35, won: 6 })).toMatchObject({ passed: false, uncountedKinds: ["corrected"] });
});

test("each policy does its own work, whatever ran before it, and leaves nothing behind", async () => {
  const engine = await tinyEngine("qwen3");
  const policies = { again: reusePolicies.exact, suffix: reusePolicies.suffix };
  const settings = { policies, kinds: ["inside-span"], presentations: ["silent"], cases: 2, seed: 1 };
  const [exact, again, suffix] = (await measureFidelity(engine, settings, () => {})).rows;
  expect(again.computedTokens).toBe(exact.computedTokens);
  expect(again.kl).toBeLessThan(suffix.kl);
  expect(suffix.movedTokens + suffix.computedTokens).toBe(exact.computedTokens);
  expect(suffix.movedTokens).toBeGreaterThan(100);
  expect(engine.stats().pages.evictable).toBe(0);
});
