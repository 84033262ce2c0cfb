/** Whether tests run at full size, as in CI. `CLM_TEST_FULL=1 npm test` asks for it. */
export const FULL = process.env.CLM_TEST_FULL === "1";

/** What a test that is slow by its nature uses in a quick run, and in a full one. */
export const sized = <T>(quick: T, full: T): T => (FULL ? full : quick);
