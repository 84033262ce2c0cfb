import type { Memory } from "./memory/memory.js";
import { SavedStates, State, tokensSaved } from "./memory/states.js";
import { type CachedText, HOLE } from "./memory/text.js";
import type { Layout } from "./reuse/layout.js";
import { placeStates, STATE_INTERVAL } from "./reuse/placement.js";
import type { Gap, Plan, Prompt } from "./reuse/planner.js";
import type { ReusePolicy } from "./reuse/policy.js";
import { SequencePages } from "./sequence-pages.js";

/** Consecutive positions to compute in one step. A state is given as the device slots of its blocks. */
export interface Segment {
  start: number;
  end: number;
  /** Whether they are for the kernels that decode: those of the reply are, and so is any lone token. */
  decodes: boolean;
  /** What DeltaNet starts from; null at the start of a text. */
  state: Int32Array | null;
  /** Where to write the state after so many tokens, ascending. */
  saves: { position: number; state: Int32Array }[];
}

/**
 * The cache of one running request, as it will be once every step built so far has run.
 *
 * Steps are queued before the tokens that they compute have been drawn. So the reply first *reserves* positions,
 * and later *commits* the tokens that turned out to be there. Only committed text is shared or given a state;
 * positions that are still reserved at the end are thrown away.
 */
export class Sequence {
  readonly pages: SequencePages;
  readonly states = new SavedStates();
  /** What is left to compute, in order. */
  readonly gaps: Gap[];
  /** The state that moves along with the work. */
  readonly running: State | null;
  /** Where the prompt's last message starts; in a raw prompt, its last token. */
  readonly tail: number;
  readonly #exactLength: number;
  /** Where states are still to be saved, descending. */
  readonly #marks: number[];
  /** The last place for a state before the prompt leaves the shared texts, and what one there saves them all. */
  readonly #fork: { position: number; saves: number };
  /** The first `#committed` are the text. Past the prompt, it is a copy with room to grow. */
  #buffer: Int32Array;
  #committed: number;
  #reserved: number;
  /** The number of tokens that `running` follows, if it holds a state of this text. */
  #runningAt = -1;

  /** Takes the memory of `layout`'s first waves. Its peak must fit. */
  constructor(
    readonly memory: Memory,
    readonly policy: ReusePolicy,
    readonly prompt: Prompt,
    plan: Plan,
    layout: Layout,
  ) {
    const { base } = plan;
    const { length } = prompt.tokens;
    this.#buffer = prompt.tokens;
    this.#committed = this.#reserved = length;
    this.tail = prompt.boundaries.at(-1) ?? length - 1;
    this.#exactLength =
      base.exactLength < plan.prefix ? base.exactLength : (plan.spans[0]?.to ?? Number.POSITIVE_INFINITY);
    this.gaps = plan.gaps.map((gap) => ({ ...gap }));
    const shifts = new Int32Array(this.exact ? 0 : length);
    if (!this.exact) shifts.set(base.shifts.subarray(0, layout.sharedTokens));

    // All that the plan reads is claimed before any eviction, which may take the entries that it comes from.
    this.pages = new SequencePages(memory, layout, shifts);
    for (const state of layout.starts) memory.states.hold(state);

    const { stateBlocks } = memory.geometry;
    this.#marks = stateBlocks ? placeStates(prompt, plan, policy, memory.blocks.total / stateBlocks / 2) : [];
    this.#marks.reverse();
    const position = this.#marks.find((mark) => mark <= plan.fork.position) ?? plan.prefix;
    // One other branch is most often the context's own text from before an edit, which will not come again.
    const isFork = plan.fork.branches > 1 && position <= Math.min(plan.fork.position, this.#exactLength);
    this.#fork = { position, saves: isFork ? position * plan.fork.branches : 0 };
    this.#inheritStates(plan);
    this.running = stateBlocks ? memory.stateIfWorth(Number.POSITIVE_INFINITY) : null;
    this.pages.fundWaves();
  }

  /** Whether no moved state takes part. */
  get exact(): boolean {
    return this.#exactLength === Number.POSITIVE_INFINITY;
  }

  /** The prompt, and the reply as far as it is committed. */
  get tokens(): Int32Array {
    return this.#buffer.subarray(0, this.#committed);
  }

  /** The first position that is still to be computed. */
  get computedUpTo(): number {
    return this.gaps[0]?.start ?? this.#reserved;
  }

  /** How many positions are. */
  get rowsLeft(): number {
    return this.gaps.reduce((sum, { start, end }) => sum + end - start, 0);
  }

  /** About how many blocks it pins. */
  get blocks(): number {
    return this.pages.pages.length + this.pages.origins.size + this.memory.geometry.stateBlocks;
  }

  /** Adds `count` positions to compute after all others. False if there are no pages for them. */
  reserve(count: number): boolean {
    const [start, end] = [this.#reserved, this.#reserved + count];
    if (!this.pages.growTo(end)) return false;
    this.gaps.push({ start, end, state: this.running ? "running" : "empty" });
    this.#reserved = end;
    const mark = end - ((end - this.prompt.tokens.length) % STATE_INTERVAL);
    if (this.#savesReplies && mark > start) this.#marks.unshift(mark);
    return true;
  }

  /**
   * Lengthens the reply's one reserved position by up to `most` for drafts, and says how many. A state is saved
   * only after a token that is sure, so drafts stop short of the next place for one.
   */
  reserveDrafts(most: number): number {
    const untilMark =
      (STATE_INTERVAL - ((this.#reserved - this.prompt.tokens.length) % STATE_INTERVAL)) % STATE_INTERVAL;
    const count = this.#savesReplies ? Math.min(most, untilMark - 1) : most;
    if (count <= 0 || !this.pages.growTo(this.#reserved + count)) return 0;
    this.#reserved = this.gaps[0].end += count;
    return count;
  }

  /** Whether it has got the pages for so many guesses of the MTP layer, of which the last takes no position. */
  reserveGuesses(count: number): boolean {
    return this.pages.growTo(this.#reserved + count - 1);
  }

  /** Gives back the last positions, whose drafts were wrong. The device has left the state before them. */
  reject(count: number): void {
    this.#reserved -= count;
    if (this.running) this.#runningAt = this.#reserved;
  }

  /**
   * A step that was queued ahead may have computed the token at which a reply stopped. What is kept must not depend
   * on that, so a dense text leaves the token out. A state cannot go back, so a hybrid's takes it in: true if it
   * has reserved a position that is still to be computed for that.
   */
  stop(): boolean {
    if (this.#savesReplies) return this.#reserved < this.#committed && this.reserve(1);
    this.#reserved = this.#committed - 1;
    return false;
  }

  /** Adds the reply's next token to the text. */
  commit(token: number): void {
    if (this.#committed === this.#buffer.length) {
      const larger = new Int32Array(2 * this.#committed - this.prompt.tokens.length + 256);
      larger.set(this.#buffer);
      this.#buffer = larger;
    }
    this.#buffer[this.#committed++] = token;
  }

  /** Takes up to `rows` positions off the gaps, for the step being built. The text must have all its pages. */
  advance(rows: number): Segment[] {
    const segments: Segment[] = [];
    for (let left = rows; left > 0 && this.gaps.length > 0; ) {
      const gap = this.gaps[0];
      const resumed = gap.state === "running";
      const segment = this.#take(gap, Math.min(gap.end, gap.start + left));
      segments.push(segment);
      left -= segment.end - segment.start;
      // Segments run side by side, so a later one must not write the state that this one reads.
      if (resumed || !this.policy.onePass || this.gaps[0]?.state === "running") break;
    }
    return segments;
  }

  /** What is committed and in the cache, with holes for the gaps that are left. It borrows from the sequence. */
  text(): CachedText {
    const { pages, origins, shifts, filledUpTo } = this.pages;
    let length = Math.min(this.#committed, this.#reserved, filledUpTo);
    for (const { start, end } of this.gaps.toReversed()) if (start < length && end >= length) length = start;
    const holes = this.gaps.filter(({ start }) => start < length);
    const tokens = holes.length > 0 ? this.#buffer.slice(0, length) : this.#buffer.subarray(0, length);
    for (const { start, end } of holes) tokens.fill(HOLE, start, end);
    const { originsPerPage } = this.memory.geometry;
    return {
      tokens,
      pages: pages.slice(0, this.memory.pagesFor(length)),
      shifts: shifts.subarray(0, length),
      origins: new Map([...origins].filter(([index]) => index * originsPerPage < length)),
      states: new Map([...this.states].filter(([at, state]) => at <= length && state.alive)),
      exactLength: Math.min(length, this.computedUpTo, this.#exactLength),
      promptLength: Math.min(length, this.prompt.tokens.length),
    };
  }

  /** Ends the work, and saves the running state where it stands. Call `release` once the text is kept. */
  finish(): void {
    if (this.running && this.#runningAt > 0 && this.#savesReplies) {
      this.memory.states.keep(this.states, this.#runningAt, this.running);
    }
    this.#touchStates(this.tail);
  }

  release(): void {
    const { states } = this.memory;
    this.pages.release();
    for (const { state } of this.gaps) if (state instanceof State) states.release(state);
    if (this.running) states.release(this.running);
    states.dropAll(this.states);
  }

  get #savesReplies(): boolean {
    return this.memory.stateful && this.policy.prefix && this.policy.checkpoints === "edits";
  }

  /** Keeps the states of the prefix, and those of the spans at their new positions. */
  #inheritStates({ base, prefix, previous, spans }: Plan): void {
    const { states } = this.memory;
    for (const [position, state] of base.states) {
      if (position <= prefix) states.keep(this.states, position, state);
    }
    if (previous && this.policy.checkpoints === "edits") {
      const ahead = spans.filter(({ outOfOrder }) => !outOfOrder).sort((a, b) => b.from - a.from);
      for (const [position, state] of [...previous.states].sort(([a], [b]) => a - b)) {
        while (ahead.length > 1 && ahead[ahead.length - 2].from < position) ahead.pop();
        const span = ahead.at(-1);
        if (span && position > span.from && position <= span.from + span.length) {
          states.keep(this.states, position + span.to - span.from, state);
        }
      }
    }
    this.#touchStates(prefix);
  }

  #touchStates(tail: number): void {
    const atFork = this.states.get(this.#fork.position);
    if (atFork) atFork.savesAsFork = Math.max(atFork.savesAsFork, this.#fork.saves);
    this.memory.touchStates(this.states, tail);
  }

  /** Schedules `gap` up to `end`. */
  #take(gap: Gap, end: number): Segment {
    const { states } = this.memory;
    const { start, state } = gap;
    const from = state === "running" ? this.running : state instanceof State ? state : null;
    this.memory.clock += end - start;
    const segment: Segment = {
      start,
      end,
      decodes: start >= this.prompt.tokens.length || end - start === 1,
      state: from && states.tableOf(from),
      saves: this.#saveStates(end),
    };
    if (state instanceof State) this.memory.afterStep(() => states.release(state));

    if (end === gap.end) this.gaps.shift();
    else Object.assign(gap, { start: end, state: this.running ? "running" : "empty" });
    if (this.running && (this.gaps[0]?.state ?? "running") === "running") {
      segment.saves.push({ position: end, state: states.tableOf(this.running) });
      this.#runningAt = gap.outOfOrder ? -1 : end;
    }
    return segment;
  }

  /** Allocates states for the marks up to `end` that are worth one, the latest first. */
  #saveStates(end: number): Segment["saves"] {
    const { memory } = this;
    const due = this.#marks.splice(this.#marks.findLastIndex((position) => position > end) + 1);
    if (due.length === 0) return [];
    const latest = [...this.states].reduce(
      (most, [at, { alive }]) => (alive && at < due[due.length - 1] ? Math.max(most, at) : most),
      0,
    );
    const saves = due.flatMap((position, i) => {
      const asFork = position === this.#fork.position ? this.#fork.saves : 0;
      const state = memory.stateIfWorth(
        Math.max(asFork, tokensSaved(position, due[i + 1] ?? latest, this.tail)),
      );
      if (!state) return [];
      memory.states.keep(this.states, position, state);
      memory.afterStep(() => memory.states.release(state));
      return [{ position, state: memory.states.tableOf(state) }];
    });
    this.#touchStates(this.tail);
    return saves.reverse();
  }
}
