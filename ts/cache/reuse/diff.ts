import { commonLength } from "../../support/common-length.js";

/** Tokens that two texts share: `length` of them, at `from` in the old text and at `to` in the new. */
export interface Span {
  from: number;
  to: number;
  length: number;
}

const GRAM = 16;
const BASE = 0x01000193;
const NONE = -1;

/** A rolling hash of the `GRAM` tokens at each position. */
function gramHashes(tokens: Int32Array): Int32Array {
  const hashes = new Int32Array(Math.max(0, tokens.length - GRAM + 1));
  let oldestWeight = 1;
  for (let i = 0; i < GRAM; i++) oldestWeight = Math.imul(oldestWeight, BASE);
  let hash = 0;
  for (let i = 0; i < tokens.length; i++) {
    hash =
      (Math.imul(hash, BASE) + tokens[i] - (i >= GRAM ? Math.imul(tokens[i - GRAM], oldestWeight) : 0)) | 0;
    if (i >= GRAM - 1) hashes[i - GRAM + 1] = hash;
  }
  return hashes;
}

/** For each hash, the positions that have it, as a list in ascending order. */
class GramIndex {
  readonly #hashes: Int32Array;
  readonly #heads: Int32Array;
  readonly #next: Int32Array;
  readonly #shift: number;

  constructor(tokens: Int32Array) {
    this.#hashes = gramHashes(tokens);
    this.#shift = Math.clz32(2 * this.#hashes.length + 1);
    this.#heads = new Int32Array(2 ** (32 - this.#shift)).fill(NONE);
    this.#next = new Int32Array(this.#hashes.length);
    for (let position = this.#hashes.length - 1; position >= 0; position--) {
      const bucket = this.#bucket(this.#hashes[position]);
      this.#next[position] = this.#heads[bucket];
      this.#heads[bucket] = position;
    }
  }

  #bucket(hash: number): number {
    let bucket = Math.imul(hash ^ (hash >>> 15), 0x9e3779b1) >>> this.#shift;
    while (this.#heads[bucket] !== NONE && this.#hashes[this.#heads[bucket]] !== hash) {
      bucket = (bucket + 1) & (this.#heads.length - 1);
    }
    return bucket;
  }

  only(hash: number): number {
    const position = this.#heads[this.#bucket(hash)];
    return position !== NONE && this.#next[position] === NONE ? position : NONE;
  }

  /** Positions that are taken leave the list for good, which keeps repeated text linear. */
  firstFree(hash: number, taken: Uint8Array): number {
    const bucket = this.#bucket(hash);
    for (let position = this.#heads[bucket]; position !== NONE; position = this.#next[position]) {
      this.#heads[bucket] = position;
      if (!taken[position] && !taken[position + GRAM - 1]) return position;
    }
    return NONE;
  }
}

/** Pairs tokens of two texts, each at most once. */
class Matcher {
  readonly spans: Span[] = [];
  readonly #index: GramIndex;
  readonly #hashes: Int32Array;
  readonly #takenBefore: Uint8Array;
  readonly #takenAfter: Uint8Array;

  constructor(
    readonly before: Int32Array,
    readonly after: Int32Array,
  ) {
    this.#index = new GramIndex(before);
    this.#hashes = gramHashes(after);
    this.#takenBefore = new Uint8Array(before.length);
    this.#takenAfter = new Uint8Array(after.length);
  }

  /** Grows matches around grams that the old text has once. Where two want the same text, the longer wins. */
  matchUnique(): void {
    const matches: Span[] = [];
    for (let to = 0, floor = 0; to < this.#hashes.length; to++) {
      const from = this.#index.only(this.#hashes[to]);
      const ahead = from === NONE ? 0 : commonLength(this.before, this.after, from, to);
      if (ahead < GRAM) continue;
      const back = this.#freeBefore(from, to, to - floor);
      matches.push({ from: from - back, to: to - back, length: back + ahead });
      floor = to + ahead;
      to = floor - 1;
    }
    for (const match of matches.sort((a, b) => b.length - a.length)) {
      // A shorter match may have had its opening.
      const back = this.#freeBefore(match.from, match.to, match.to);
      const [from, to, length] = [match.from - back, match.to - back, match.length + back];
      for (let i = 0; i < length; i++) i += this.#take(from + i, to + i, length - i);
    }
  }

  /** Pairs what is left, which is repeated text, in its order. */
  matchRepeated(): void {
    for (let to = 0; to < this.#hashes.length; to++) {
      if (this.#takenAfter[to]) continue;
      const from = this.#index.firstFree(this.#hashes[to], this.#takenBefore);
      if (from !== NONE) this.#take(from, to, Math.min(this.before.length - from, this.after.length - to));
    }
  }

  #pairs(from: number, to: number): boolean {
    return this.before[from] === this.after[to] && !this.#takenBefore[from] && !this.#takenAfter[to];
  }

  /** Measures the run of equal, free tokens that ends here. */
  #freeBefore(from: number, to: number, most: number): number {
    let length = 0;
    while (length < Math.min(most, from) && this.#pairs(from - length - 1, to - length - 1)) length++;
    return length;
  }

  /** Measures the run of equal, free tokens that starts here, and takes it if it is long enough. */
  #take(from: number, to: number, most: number): number {
    let length = 0;
    while (length < most && this.#pairs(from + length, to + length)) length++;
    if (length >= GRAM) {
      this.#takenBefore.fill(1, from, from + length);
      this.#takenAfter.fill(1, to, to + length);
      this.spans.push({ from, to, length });
    }
    return length;
  }
}

/**
 * The spans that survive an edit, past the common prefix and in the order of the new text. They may have
 * changed places, but none overlaps another on either side. The time is linear in the two lengths.
 */
export function findSpans(before: Int32Array, after: Int32Array): Span[] {
  const prefix = commonLength(before, after);
  if (Math.min(before.length, after.length) - prefix < GRAM) return [];
  const matcher = new Matcher(before.subarray(prefix), after.subarray(prefix));
  matcher.matchUnique();
  matcher.matchRepeated();
  return matcher.spans
    .map(({ from, to, length }) => ({ from: from + prefix, to: to + prefix, length }))
    .sort((a, b) => a.to - b.to);
}
