// A device that computes hashes in place of tensors. A token's hash covers everything that it could see, so
// a wrong page, position or state changes every later token.
import assert from "node:assert/strict";
import type { CacheGeometry } from "../../ts/cache/memory/memory.js";
import type { Pass, Samples } from "../../ts/device/step.js";

const mix = (a, b) => {
  const x = Math.imul(a ^ (b + 0x9e3779b9), 0x85ebca6b);
  return Math.imul(x ^ (x >>> 13), 0xc2b2ae35) ^ (x >>> 16);
};
const VOCABULARY = 50;
const choose = (hash, seed, position) => (mix(mix(hash, seed), position) >>> 0) % VOCABULARY;

function records(words: Int32Array, width: number): number[][] {
  const all: number[][] = [];
  for (let i = 0; i < words.length; i++) {
    if (i % width === 0) all.push([]);
    all[all.length - 1].push(words[i]);
  }
  return all;
}

/** What an empty cache replies. */
export function coldReply(prompt: number[], seed: number, count: number, stateful: boolean): number[] {
  const text = [...prompt];
  let [seen, state] = [0, 0];
  for (let i = 0; text.length < prompt.length + count; i++) {
    if (stateful) state = mix(state, text[i]);
    seen = mix(seen, mix(mix(seen, state), text[i]));
    if (i === text.length - 1) text.push(choose(seen, seed, i + 1));
  }
  return text.slice(prompt.length);
}

export class SimulatedDevice {
  /** Steps that have been submitted and not run. */
  readonly queue: { pass: Pass; samples?: Samples }[] = [];
  transfers = 0;
  /** The rows of each step that has run. */
  readonly rows: number[] = [];
  /** By seed: the tokens that its first sample saw through the page table. */
  readonly contexts = new Map<number, number[]>();
  /** A block is keys, origins or one part of a state. Writing one kind destroys the others. */
  readonly #blocks: { kind: string; cells }[] = [];
  readonly #host = [];
  readonly #lanes: number[] = [];
  /** The blocks that this step's transfers may not bring until a state's part is needed. */
  #late = new Map<number, number>();

  constructor(readonly geometry: CacheGeometry) {}

  forward(pass: Pass): void {
    assert(this.queue.every(({ samples }) => samples));
    this.queue.push({ pass });
  }

  draw(samples: Samples): void {
    assert.equal(this.queue.at(-1).samples, undefined);
    this.queue.at(-1).samples = samples;
  }

  /** Runs the oldest step, and gives its draws. */
  runNext(): Int32Array {
    const step = this.queue.shift();
    this.rows.push(step.pass.tokens.length);
    this.#transfer(records(step.pass.transfers, 4));
    this.#move(records(step.pass.moves, 6));
    const { seenAt, withheld } = this.#forward(step.pass);
    const samples = records(step.samples.samples, 14);
    const lanes = samples.map(([, lane]) => lane).filter((lane) => lane >= 0);
    assert.equal(new Set(lanes).size, lanes.length);
    const draws = new Int32Array(samples.length * 42);
    const drawnAt = new Map();
    for (const [i, [row, lane, position, seed, , , , , , , mask]] of samples.entries()) {
      const { hash, length, tokenAt } = seenAt.get(row);
      assert.equal(position, length);
      if (!this.contexts.has(seed)) this.contexts.set(seed, Array.from({ length }, tokenAt));
      let token = choose(hash, seed, position);
      while (mask >= 0 && !((step.samples.masks[mask + (token >> 5)] >> token) & 1))
        token = (token + 1) % VOCABULARY;
      this.#lanes[lane] = draws[i * 42] = token;
      drawnAt.set(row, token);
    }
    for (const { firstRow, rows, blocks } of withheld) {
      let row = firstRow;
      while (row + 1 < firstRow + rows && drawnAt.get(row) === step.pass.tokens[row + 1]) row++;
      this.#writeState(blocks, seenAt.get(row).state);
    }
    return draws;
  }

  #writeState(blocks: number[], state: number) {
    for (const [part, block] of blocks.entries())
      this.#blocks[block] = { kind: `part ${part}`, cells: state };
  }

  #perPage(kind) {
    return kind === "keys" ? this.geometry.pageTokens : this.geometry.originsPerPage;
  }

  #cells(kind, index) {
    assert(this.#blocks[index].kind === kind && !this.#late.has(index));
    return this.#blocks[index].cells;
  }

  #read(kind, slot) {
    return this.#cells(kind, Math.floor(slot / this.#perPage(kind)))[slot % this.#perPage(kind)];
  }

  /** The hash of the first `length` keys of a page table. */
  #attend(pages: Int32Array, length: number): number {
    const { pageTokens } = this.geometry;
    let seen = 0;
    for (let first = 0; first < length; first += pageTokens) {
      const cells = this.#cells("keys", pages[first / pageTokens]);
      for (let i = 0; i < pageTokens && first + i < length; i++) {
        if (cells[i].position !== first + i) assert.fail("a key is turned to another position");
        seen = mix(seen, cells[i].hash);
      }
    }
    return seen;
  }

  #write(kind, slot, cell) {
    const index = Math.floor(slot / this.#perPage(kind));
    assert(index >= 0 && index < this.geometry.blocks && !this.#late.has(index));
    if (this.#blocks[index]?.kind !== kind) this.#blocks[index] = { kind, cells: [] };
    this.#blocks[index].cells[slot % this.#perPage(kind)] = cell;
  }

  #stateBlocks(pass: Pass, start: number): number[] {
    const blocks = [...pass.tables.subarray(start, start + this.geometry.stateBlocks)];
    for (const [part, block] of blocks.entries()) {
      assert(block < this.geometry.blocks && (this.#late.get(block) ?? part) === part);
    }
    return blocks;
  }

  #readState(blocks: number[]): number {
    const { cells: state } = this.#blocks[blocks[0]];
    for (const [part, block] of blocks.entries())
      assert(this.#blocks[block].kind === `part ${part}` && this.#blocks[block].cells === state);
    return state;
  }

  #transfer(transfers) {
    this.#late = new Map(
      transfers.filter(([, , , part]) => part >= 0).map(([, slot, , part]) => [slot, part]),
    );
    for (const [toHost, deviceSlot, hostSlot] of transfers) {
      assert(hostSlot < this.geometry.hostBlocks);
      if (toHost) this.#host[hostSlot] = structuredClone(this.#blocks[deviceSlot]);
      else this.#blocks[deviceSlot] = structuredClone(this.#host[hostSlot]);
      this.transfers++;
    }
  }

  #move(moves) {
    const pagesOf = (keys, origins) =>
      moves.flatMap((move) => [
        Math.floor(move[keys] / this.#perPage("keys")),
        ...(move[origins] < 0 ? [] : [Math.floor(move[origins] / this.#perPage("origins"))]),
      ]);
    const written = new Set(pagesOf(1, 4));
    assert(!pagesOf(0, 3).some((page) => written.has(page)), "a move reads a page that another writes");
    for (const [from, to, count, fromOrigin, toOrigin, shift] of moves) {
      for (let i = 0; i < count; i++) {
        const cell = this.#read("keys", from + i);
        const rotary = fromOrigin < 0 ? cell : this.#read("origins", fromOrigin + i);
        assert.equal(rotary.hash, cell.hash, "an origin belongs to another token");
        assert.equal(rotary.position, rotary.computedAt, "a key is rounded twice");
        if (toOrigin >= 0) this.#write("origins", toOrigin + i, rotary);
        this.#write("keys", to + i, { ...cell, position: rotary.position + shift });
      }
    }
  }

  #forward(pass: Pass) {
    const { pageTokens, stateBlocks } = this.geometry;
    const segments = records(pass.segments, 8);
    const saves = records(pass.saves, 2);
    const written = saves.flatMap(([, start]) => this.#stateBlocks(pass, start));
    assert.equal(new Set(written).size, written.length, "two saves share a block");
    const [seenAt, withheld] = [new Map(), []];
    for (const [firstRow, rows, position, table, start, firstSave, saveCount, decodes] of segments) {
      const own = saves.slice(firstSave, firstSave + saveCount);
      assert(!saves.some((save) => save[1] === start && !own.includes(save)), "segments race for a state");
      const slot = (i) => pass.tables[table + Math.floor(i / pageTokens)] * pageTokens + (i % pageTokens);
      assert(stateBlocks === 0 || start >= 0 || position === 0, "a state is skipped");
      let state = start < 0 ? 0 : this.#readState(this.#stateBlocks(pass, start));
      const hasDrafts = decodes && rows > 1;
      assert(!hasDrafts || own.every(([at]) => at === firstRow + rows - 1), "a state is saved among drafts");
      assert(!hasDrafts || own.length <= 1);
      let seen = this.#attend(pass.tables.subarray(table), position);
      const tokenAt = (_, i) => this.#read("keys", slot(i)).token;
      for (let i = position; i < position + rows; i++) {
        const row = firstRow + i - position;
        assert(pass.tokens[row] >= 0 || decodes, "a prompt takes a drawn token");
        const token = pass.tokens[row] < 0 ? this.#lanes[-1 - pass.tokens[row]] : pass.tokens[row];
        if (stateBlocks > 0) state = mix(state, token);
        for (const [at, target] of own) {
          if (at !== row) continue;
          const blocks = this.#stateBlocks(pass, target);
          if (hasDrafts) withheld.push({ firstRow, rows, blocks });
          else this.#writeState(blocks, state);
        }
        const hash = mix(mix(seen, state), token);
        this.#write("keys", slot(i), { token, hash, position: i, computedAt: i });
        seen = mix(seen, hash);
        if (i === position + rows - 1 || hasDrafts)
          seenAt.set(row, { hash: seen, length: i + 1, tokenAt, state });
      }
    }
    return { seenAt, withheld };
  }
}
