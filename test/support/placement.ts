import type { EngineOptions } from "../../ts/index.js";
import { FULL } from "./size.js";

/**
 * Where a test's engine runs: on the GPU if there is one, or on `CLM_TEST_DEVICE`, which leaves no fallback.
 * Without `cacheBytes` it would take the whole card from the tests beside it. A tiny model gains nothing from a
 * second thread, so only a full run has them.
 */
export const PLACEMENT = {
  device: (process.env.CLM_TEST_DEVICE ?? "auto") as NonNullable<EngineOptions["device"]>,
  cacheBytes: 2 ** 29,
  ...(!FULL && { threads: 1 }),
};
