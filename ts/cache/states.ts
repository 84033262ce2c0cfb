import type { Slots } from "./slots.js";

/** A DeltaNet state. Its keepers must expect it to be evicted unless it is held. */
export class State {
  holds = 0;
  keeps = 0;
  /** Tokens that would be recomputed without it. */
  saves = 0;
  /** The pool's clock when it was last used. */
  usedAt = 0;
  /** The next state in its text, which stands for more tokens once this one is gone. */
  next: State | null = null;

  /** -1 once the state is gone. */
  constructor(public id: number) {}

  get alive(): boolean {
    return this.id >= 0;
  }
}

/** States by the number of tokens that they follow. */
export type Checkpoints = Map<number, State>;

/**
 * DeltaNet states, owned as pages are. All states are the same size, so the one that saves
 * the fewest tokens goes first. Each eviction advances a clock by what was lost (GreedyDual), so that
 * unused states go in the end however much they save.
 */
export class StatePool {
  readonly live = new Set<State>();
  #clock = 0;

  constructor(readonly slots: Slots) {}

  /** A state, held once. Another is evicted if need be. */
  allocate(): State {
    if (this.slots.free === 0) this.#evict();
    const state = new State(this.slots.take());
    state.usedAt = this.#clock;
    this.live.add(state);
    this.hold(state);
    return state;
  }

  hold(state: State): void {
    if (state.holds++ === 0) this.slots.pin(state.id);
  }

  release(state: State): void {
    if (--state.holds === 0) this.slots.unpin(state.id);
    this.#freeIfUnowned(state);
  }

  /** Where a held state lies on the device. */
  slotOf(state: State): number {
    return this.slots.slotOf(state.id);
  }

  keep(state: State): void {
    state.keeps++;
  }

  drop(state: State): void {
    state.keeps--;
    this.#freeIfUnowned(state);
  }

  /** Keeps `state` at `position` of `checkpoints`, unless a living state is there already. */
  place(checkpoints: Checkpoints, position: number, state: State): void {
    const present = checkpoints.get(position);
    if (present?.alive || !state.alive) return;
    if (present) this.drop(present);
    this.keep(state);
    checkpoints.set(position, state);
  }

  dropAll(checkpoints: Checkpoints): void {
    for (const state of checkpoints.values()) this.drop(state);
    checkpoints.clear();
  }

  /** Marks the states of one text as just used. The next turn resumes from those at `tail` or later. */
  touch(checkpoints: Checkpoints, tail: number): void {
    let previous: [number, State | null] = [0, null];
    for (const [position, state] of [...checkpoints].sort(([a], [b]) => a - b)) {
      if (!state.alive) continue;
      state.saves = position >= tail ? position : position - previous[0];
      state.usedAt = this.#clock;
      state.next = null;
      if (previous[1]) previous[1].next = state;
      previous = [position, state];
    }
  }

  #evict(): void {
    let victim: State | null = null;
    for (const state of this.live) {
      if (state.holds === 0 && (!victim || state.usedAt + state.saves < victim.usedAt + victim.saves)) {
        victim = state;
      }
    }
    if (!victim) throw new Error("A state was allocated without room for it.");
    this.#clock = Math.max(this.#clock, victim.usedAt + victim.saves);
    let heir = victim.next;
    while (heir && !heir.alive) heir = heir.next;
    if (heir) heir.saves += victim.saves;
    this.#free(victim);
  }

  #freeIfUnowned(state: State): void {
    if (state.alive && state.holds === 0 && state.keeps === 0) this.#free(state);
  }

  #free(state: State): void {
    this.live.delete(state);
    this.slots.giveBack(state.id);
    state.id = -1;
  }
}
