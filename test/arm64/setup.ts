// Fails a file of tests unless it runs on arm64, and the addon chooses the expected kernels by itself.
import { expect } from "vitest";
import { loadAddon } from "../../ts/device/addon.js";

expect(process.arch).toBe("arm64");
expect(process.env.CLM_CPU_ISA).toBeUndefined();
expect(loadAddon("cpu").describe(0).name).toBe(`CPU (${process.env.CLM_TEST_ISA})`);
