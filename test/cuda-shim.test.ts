import { beforeAll, describe, expect, test } from "vitest";
import { SHIM_PROGRAM } from "../bench/gpu/programs.js";
import { buildShim, caseNames, run } from "./native/compare.js";
import { FULL, sized } from "./support/size.js";

const names = [...caseNames("test/native"), ...caseNames("test/native/shim")];

/** Between them these reach every kernel that only other cards than Hopper run. */
const PORTABLE = /^(attention: head size|DeltaNet: one value head)/;

/** The longest cases. Shorter ones reach each of their kernels. */
const LONG = [
  "attention: decode at position 262,144",
  "attention: decode of one long context among short ones",
  "attention: decode of a few more contexts than the card takes at once",
  "attention: more prefill tasks than the card has multiprocessors",
  "coded: a hybrid of mixed formats, through graphs, with a head of an odd size",
  "DeltaNet: three value heads for each key head",
  "drafts: each number accepted leaves its state and window",
  "model: Qwen3.5",
  "products: more inputs than the norm loads at once",
  "sampling: a vocabulary of 248,320",
];

describe("CUDA kernels on the host shim", () => {
  beforeAll(() => buildShim());

  test("every case of the program is listed here", async () => {
    expect((await run(SHIM_PROGRAM, ["--list"])).trim().split("\n").sort()).toEqual([...names].sort());
  });

  test("a second run, in another order of threads, gives the same bits", async ({ signal }) => {
    const name = sized("model: one row of prefill, and pages in blocks that held a state", "model: Qwen3.5");
    expect(await run(SHIM_PROGRAM, ["--twice", name], signal)).toMatch(/^ok /m);
  });

  for (const name of names) {
    test.runIf(FULL || !LONG.includes(name))(name, async ({ signal }) => {
      const flags = FULL || PORTABLE.test(name) ? [] : ["--own"];
      expect(await run(SHIM_PROGRAM, [...flags, name], signal)).toMatch(/^ok /m);
    });
  }
});
