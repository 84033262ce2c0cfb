import type { EngineStats } from "./types.js";

const BYTES = 4096;
const [VERSION, LENGTH] = [0, 1];

/**
 * The latest figures, in memory that both threads share, so that reading them is not a call. The version is
 * odd during a write, and a reader that meets one tries again.
 */
export class StatsBoard {
  readonly #header: Int32Array;
  readonly #text: Buffer;

  constructor(readonly buffer = new SharedArrayBuffer(BYTES)) {
    this.#header = new Int32Array(buffer, 0, 2);
    this.#text = Buffer.from(buffer, this.#header.byteLength);
  }

  write(stats: EngineStats): void {
    const json = JSON.stringify(stats);
    Atomics.add(this.#header, VERSION, 1);
    this.#header[LENGTH] = this.#text.write(json, "latin1");
    Atomics.add(this.#header, VERSION, 1);
  }

  read(): EngineStats {
    while (true) {
      const version = Atomics.load(this.#header, VERSION);
      const json = this.#text.toString("latin1", 0, this.#header[LENGTH]);
      // On Arm, the reads above could finish after a mere load, but not after an addition.
      if (version % 2 === 0 && version === Atomics.add(this.#header, VERSION, 0)) return JSON.parse(json);
    }
  }
}
