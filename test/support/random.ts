/** Seeded token ids, from 0 up to `below`. */
export function randomIds(count: number, seed: number, below = 250): number[] {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return Array.from({ length: count }, () => {
    state = (state + 0x6d2b79f5) | 0;
    const x = Math.imul(state ^ (state >>> 15), 0x2c1b3c6d);
    return (Math.imul(x ^ (x >>> 12), 0x297a2d39) >>> 8) % below;
  });
}
