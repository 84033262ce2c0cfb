import fc from "fast-check";
import { expect, test } from "vitest";
import { findSpans } from "../../ts/cache/reuse/diff.js";
import { commonLength } from "../../ts/support/common-length.js";
import { randomIds } from "../support/random.js";

const spansOf = (before, after) => findSpans(Int32Array.from(before), Int32Array.from(after));
const covered = (spans) => spans.reduce((sum, { length }) => sum + length, 0);
const block = (n, length = 40) => Array.from({ length }, (_, i) => 1000 * n + i);
const [A, B, C, D] = [1, 2, 3, 4].map((n) => block(n));

test.each([
  ["a replacement", [A, B, C], [A, block(9, 5), C], [{ from: 80, to: 45, length: 40 }]],
  ["a deletion", [A, B, C], [A, C], [{ from: 80, to: 40, length: 40 }]],
  ["an insertion", [A, C], [A, B, C], [{ from: 40, to: 80, length: 40 }]],
  ["an edit at the very start", [A, B], [[7], B], [{ from: 40, to: 1, length: 40 }]],
  [
    "a span whose opening also matches elsewhere",
    [A, D, B, block(3, 60), [7], B, block(5)],
    [A, [7], B, block(3, 60)],
    [{ from: 80, to: 41, length: 100 }],
  ],
  ["an append that repeats old text", [A, B], [A, B, A], []],
  [
    "reordered blocks",
    [A, B, C, D],
    [A, D, B, C],
    [
      { from: 120, to: 40, length: 40 },
      { from: 40, to: 80, length: 80 },
    ],
  ],
  [
    "a note that quotes a surviving block",
    [A, B, C],
    [A, C.slice(10, 30), [7], C],
    [{ from: 80, to: 61, length: 40 }],
  ],
])("%s", (_, before, after, expected) => {
  expect(spansOf(before.flat(), after.flat())).toEqual(expected);
});

test("spans match token for token, and overlap on neither side", () => {
  const pieces = fc.array(fc.tuple(fc.nat(5), fc.nat(60), fc.constantFrom(1, 2, 50)), { maxLength: 12 });
  const text = pieces.map((list) =>
    Int32Array.from(list.flatMap(([seed, length, below]) => randomIds(length, seed, below))),
  );
  fc.assert(
    fc.property(text, text, (before, after) => {
      const spans = findSpans(before, after);
      for (const { from, to, length } of spans) {
        expect(commonLength(before, after, from, to)).toBeGreaterThanOrEqual(length);
      }
      for (const side of ["from", "to"]) {
        const taken = spans.flatMap((span) => Array.from({ length: span.length }, (_, i) => span[side] + i));
        expect(new Set(taken).size).toBe(taken.length);
      }
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("finds what survives in 256K tokens of one repeated id, and of near-identical lines", () => {
  const same = Array(2 ** 18).fill(5);
  expect(covered(spansOf([1, ...same], [2, 3, ...same]))).toBe(same.length);
  const line = (i) => [...block(1, 28), 10 + (i % 7), 20 + (i % 3), 30 + Math.floor(i / 512), 9];
  const log = Array.from({ length: 2 ** 13 }, (_, i) => line(i));
  const kept = log.filter((_, i) => i % 1000 !== 3).flat();
  expect(covered(spansOf([1, ...log.flat()], [2, ...kept]))).toBeGreaterThan(0.99 * kept.length);
});
