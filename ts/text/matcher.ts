/** A stretch of a stream: ordinary text, or one whole needle. */
export interface Piece {
  text: string;
  isMatch: boolean;
}

/** For each prefix of `needle`, the length of its longest proper suffix that also starts the needle. */
function fallbacks(needle: string): Int32Array {
  const table = new Int32Array(needle.length + 1);
  for (let end = 1; end < needle.length; end++)
    table[end + 1] = advance(needle, table, table[end], needle[end]);
  return table;
}

function advance(needle: string, table: Int32Array, matched: number, character: string): number {
  let length = matched;
  while (length > 0 && needle[length] !== character) length = table[length];
  return needle[length] === character ? length + 1 : 0;
}

/**
 * Finds strings in text that arrives in pieces (Knuth, Morris and Pratt). It holds back only what may be the
 * start of one. The needle that ends first wins, and of those the longest.
 */
export class Matcher {
  readonly #needles: { text: string; table: Int32Array; matched: number }[];
  #held = "";

  constructor(needles: string[]) {
    this.#needles = needles
      .filter((text) => text !== "")
      .sort((a, b) => b.length - a.length)
      .map((text) => ({ text, table: fallbacks(text), matched: 0 }));
  }

  push(input: string): Piece[] {
    const pieces: Piece[] = [];
    const text = this.#held + input;
    let start = 0;
    for (let at = this.#held.length; at < text.length; at++) {
      for (const needle of this.#needles)
        needle.matched = advance(needle.text, needle.table, needle.matched, text[at]);
      const found = this.#needles.find((needle) => needle.matched === needle.text.length);
      if (!found) continue;
      pieces.push({ text: text.slice(start, at + 1 - found.matched), isMatch: false });
      pieces.push({ text: found.text, isMatch: true });
      start = at + 1;
      for (const needle of this.#needles) needle.matched = 0;
    }
    const end = text.length - this.#needles.reduce((most, needle) => Math.max(most, needle.matched), 0);
    pieces.push({ text: text.slice(start, end), isMatch: false });
    this.#held = text.slice(end);
    return pieces;
  }

  /** What is held back: at the end of the stream, it is ordinary text. */
  get held(): string {
    return this.#held;
  }
}
