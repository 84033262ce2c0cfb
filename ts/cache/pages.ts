/** How a pool is divided. The three parts add up to `total`. */
export interface PoolStats {
  total: number;
  free: number;
  /** Cached, and given up when something else needs the room. */
  evictable: number;
  /** In use by a running request. */
  held: number;
}

/**
 * Counts the owners of each page. A running request *holds* a page, which nothing can take from it. A
 * cache entry *keeps* one, until the entry is evicted. A page with neither kind of owner is free.
 */
export class PagePool {
  readonly holds: Int32Array;
  readonly keeps: Int32Array;
  /** A stack, so that memory that was touched before is used first. */
  readonly #free: number[];
  #held = 0;

  constructor(readonly total: number) {
    this.holds = new Int32Array(total);
    this.keeps = new Int32Array(total);
    this.#free = Array.from({ length: total }, (_, i) => total - 1 - i);
  }

  get free(): number {
    return this.#free.length;
  }

  /** Pages that are free, or would be after eviction. */
  get available(): number {
    return this.total - this.#held;
  }

  /** A free page, held once. */
  allocate(): number {
    const page = this.#free.pop();
    if (page === undefined) throw new Error("A page was allocated without room for it.");
    this.hold(page);
    return page;
  }

  hold(page: number): void {
    if (this.holds[page]++ === 0) this.#held++;
  }

  release(page: number): void {
    if (--this.holds[page] === 0) this.#held--;
    this.#freeIfUnowned(page);
  }

  keep(page: number): void {
    this.keeps[page]++;
  }

  drop(page: number): void {
    this.keeps[page]--;
    this.#freeIfUnowned(page);
  }

  stats(): PoolStats {
    return { total: this.total, free: this.free, evictable: this.available - this.free, held: this.#held };
  }

  #freeIfUnowned(page: number): void {
    if (this.holds[page] === 0 && this.keeps[page] === 0) this.#free.push(page);
  }
}
