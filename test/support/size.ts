/** Whether tests run at full size, as in CI. `CLM_TEST_FULL=1 npm test` asks for it. */
export const FULL = process.env.CLM_TEST_FULL === "1";

/** What a test that is slow by its nature uses in a quick run, and in a full one. */
export const sized = <T>(quick: T, full: T): T => (FULL ? full : quick);

/** Variants of one test, each of them slow. A quick run takes `count`, evenly spread from the last backwards. */
export function some<T>(count: number, variants: readonly T[]): T[] {
  const stride = Math.ceil(variants.length / count);
  return variants.filter((_, index) => FULL || (variants.length - 1 - index) % stride === 0);
}
