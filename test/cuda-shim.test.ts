import { beforeAll, describe, expect, test } from "vitest";
import { SHIM_PROGRAM } from "../bench/gpu/programs.js";
import { buildShim, caseNames, run } from "./native/compare.js";
import { FULL, sized } from "./support/size.js";

const names = [...caseNames("test/native"), ...caseNames("test/native/shim")];

/** Between them these reach every kernel that only other cards than Hopper run. */
const PORTABLE = /^(attention: head size|DeltaNet: one value head)/;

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
    test(name, async ({ signal }) => {
      const flags = FULL || PORTABLE.test(name) ? [] : ["--own"];
      expect(await run(SHIM_PROGRAM, [...flags, name], signal)).toMatch(/^ok /m);
    });
  }
});
