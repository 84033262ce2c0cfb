// Byte-pair merging over token ids, in time n log n for a word of n bytes.
import { BYTE_CHARACTERS } from "./byte-alphabet.js";

/** A candidate merge is one number, rank × this + position, so the least comes first. */
const POSITIONS = 2 ** 31;
const GONE = -1;

function heapPush(heap: number[], value: number): void {
  let at = heap.length;
  for (let parent = (at - 1) >> 1; at > 0 && heap[parent] > value; parent = (at - 1) >> 1) {
    heap[at] = heap[parent];
    at = parent;
  }
  heap[at] = value;
}

function heapPop(heap: number[]): number {
  const least = heap[0];
  const value = heap.pop() as number;
  if (heap.length === 0) return least;
  let at = 0;
  for (let child = 1; child < heap.length; child = 2 * at + 1) {
    if (child + 1 < heap.length && heap[child + 1] < heap[child]) child++;
    if (heap[child] >= value) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = value;
  return least;
}

/** Splits words into the tokens of one byte-level vocabulary. */
export class Bpe {
  /** Open addressing: each slot is the rank of a merge, or -1. */
  readonly #slots: Int32Array;
  /** For each rank: left id, right id, merged id. */
  readonly #merges: Int32Array;
  readonly #byteIds: number[];
  readonly #wholeWords: Map<string, number> | null;

  /**
   * With `ignoreMerges`, a word that is a token by itself is not built up from merges. Throws a plain error
   * if a merge names a token that the vocabulary lacks.
   */
  constructor(vocab: Map<string, number>, merges: (string | string[])[], ignoreMerges: boolean) {
    this.#byteIds = BYTE_CHARACTERS.map((character) => vocab.get(character) ?? GONE);
    this.#wholeWords = ignoreMerges ? vocab : null;
    this.#slots = new Int32Array(2 ** Math.ceil(Math.log2(3 * merges.length + 1))).fill(-1);
    this.#merges = new Int32Array(3 * merges.length);
    for (const [rank, merge] of merges.entries()) {
      const [left, right] = typeof merge === "string" ? merge.split(" ") : merge;
      const ids = [left, right, left + right].map((token) => vocab.get(token) ?? GONE);
      if (ids.includes(GONE)) throw new Error(`merge ${rank} names a token that is not in the vocabulary`);
      this.#merges.set(ids, 3 * rank);
      this.#slots[this.#slotOf(ids[0], ids[1])] = rank;
    }
  }

  /** The tokens of one word. Bytes that the vocabulary lacks are dropped, as `transformers` drops them. */
  encode(word: string): number[] {
    const bytes = Buffer.from(word);
    const whole = this.#wholeWords?.get(Array.from(bytes, (byte) => BYTE_CHARACTERS[byte]).join(""));
    if (whole !== undefined) return [whole];
    const ids: number[] = [];
    for (const byte of bytes) if (this.#byteIds[byte] !== GONE) ids.push(this.#byteIds[byte]);
    return this.#merge(ids);
  }

  #merge(ids: number[]): number[] {
    const next = ids.map((_, at) => at + 1);
    const previous = ids.map((_, at) => at - 1);
    const candidates: number[] = [];
    const rankAt = (at: number) =>
      at >= 0 && next[at] < ids.length ? this.#slots[this.#slotOf(ids[at], ids[next[at]])] : -1;
    const offer = (at: number) => {
      const rank = rankAt(at);
      if (rank >= 0) heapPush(candidates, rank * POSITIONS + at);
    };
    for (let at = 0; at < ids.length; at++) offer(at);
    while (candidates.length > 0) {
      const candidate = heapPop(candidates);
      const rank = Math.floor(candidate / POSITIONS);
      const at = candidate - rank * POSITIONS;
      if (rankAt(at) !== rank) continue; // An earlier merge took one of its halves.
      ids[at] = this.#merges[3 * rank + 2];
      ids[next[at]] = GONE;
      next[at] = next[next[at]];
      if (next[at] < ids.length) previous[next[at]] = at;
      offer(previous[at]);
      offer(at);
    }
    return ids.filter((id) => id !== GONE);
  }

  /** The slot that holds this pair, or the empty one where it would go. */
  #slotOf(left: number, right: number): number {
    const mask = this.#slots.length - 1;
    const hash = Math.imul(Math.imul(left, 0x9e3779b1) ^ right, 0x85ebca6b);
    for (let slot = (hash ^ (hash >>> 15)) & mask; ; slot = (slot + 1) & mask) {
      const rank = this.#slots[slot];
      if (rank < 0 || (this.#merges[3 * rank] === left && this.#merges[3 * rank + 1] === right)) return slot;
    }
  }
}
