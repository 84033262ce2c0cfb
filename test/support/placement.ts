import type { EngineOptions } from "../../ts/index.js";

/**
 * Where a test's engine runs: on the GPU if there is one, or on `CLM_TEST_DEVICE`, which leaves no fallback.
 * Without `cacheBytes` it would take the whole card from the tests beside it.
 */
export const PLACEMENT = {
  device: (process.env.CLM_TEST_DEVICE ?? "auto") as NonNullable<EngineOptions["device"]>,
  cacheBytes: 2 ** 29,
};
