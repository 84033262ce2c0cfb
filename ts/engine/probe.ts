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

const BURSTS = 5;
/** Long enough that starting the first step and reporting the last are lost in it. */
const BURST_MS = 50;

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

  /**
   * Runs `setup`, then gives the milliseconds of `step`, in which layers do `only` one thing. Each figure is
   * the mean of a burst that is queued at once, so that the device always has its next step.
   */
  async time(
    config: ModelConfig,
    capacity: Capacity,
    only: Operation,
    setup: Step[],
    step: Step,
  ): Promise<number[]> {
    let settle: (error: Error | null) => void = () => {};
    const device = native(
      () => new this.#addon.Device(config, capacity, { ...this.#options, only }, (error) => settle(error)),
    );
    const run = (steps: Step[]): Promise<number> =>
      new Promise((resolve, reject) => {
        const start = performance.now();
        let left = steps.length;
        settle = (error) => {
          if (error) reject(fromNative(error));
          else if (--left === 0) resolve((performance.now() - start) / steps.length);
        };
        for (const next of steps) native(() => device.submit(next));
      });
    try {
      native(() => device.load(null, () => {}));
      // A decoding step becomes a CUDA graph the second time.
      await run([...setup, step, step]);
      const burst: Step[] = Array(Math.ceil(BURST_MS / (await run([step, step])))).fill(step);
      const times: number[] = [];
      while (times.length < BURSTS) times.push(await run(burst));
      return times;
    } finally {
      device.close();
    }
  }
}
