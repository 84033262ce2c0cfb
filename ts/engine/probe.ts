// Direct use of a device, for timing its kernels. It runs on the caller's thread.
import type { ModelConfig } from "../checkpoint/types.js";
import {
  type Addon,
  type Capacity,
  type Ceilings,
  fromNative,
  loadAddon,
  native,
  type Operation,
  type Sizes,
} from "./addon.js";
import { chooseDevice } from "./device.js";
import type { Step } from "./step.js";

const LEAST_RUNS = 5;
const LEAST_MS = 300;

export class DeviceProbe {
  readonly name: string;
  readonly isGpu: boolean;
  readonly #addon: Addon;
  readonly #options: { device: number; threads: number };

  constructor(device: string, threads: number) {
    const { backend, index } = chooseDevice(device);
    this.isGpu = backend === "cuda";
    this.#addon = loadAddon(backend);
    this.#options = { device: index, threads };
    this.name = native(() => this.#addon.describe(index)).name;
  }

  ceilings(): Ceilings {
    return native(() => this.#addon.ceilings(this.#options));
  }

  sizes(config: ModelConfig, capacity: Capacity): Sizes {
    return native(() => this.#addon.measure(config, capacity));
  }

  /** Runs `setup` once, then gives the milliseconds of each run of `step`, in which layers do `only` one thing. */
  async time(
    config: ModelConfig,
    capacity: Capacity,
    only: Operation,
    setup: Step,
    step: Step,
  ): Promise<number[]> {
    let settle: (error: Error | null) => void = () => {};
    const device = native(
      () => new this.#addon.Device(config, capacity, { ...this.#options, only }, (error) => settle(error)),
    );
    const run = (next: Step): Promise<number> =>
      new Promise((resolve, reject) => {
        const start = performance.now();
        settle = (error) => (error ? reject(fromNative(error)) : resolve(performance.now() - start));
        native(() => device.submit(next));
      });
    try {
      native(() => device.load(null, () => {}));
      // A decoding step becomes a CUDA graph the second time.
      for (const warm of [setup, step, step]) await run(warm);
      const times: number[] = [];
      for (let spent = 0; times.length < LEAST_RUNS || spent < LEAST_MS; spent += times[times.length - 1]) {
        times.push(await run(step));
      }
      return times;
    } finally {
      device.close();
    }
  }
}
