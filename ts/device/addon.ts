// The only place that loads native code.
import { createRequire } from "node:module";
import type { BoundPart } from "../model/binding.js";
import type { ModelConfig } from "../model/types.js";
import { ClmError, type ErrorCode } from "../support/errors.js";
import { type Backend, findAddon } from "./addon-file.js";
import { findCudaLibrary } from "./cuda-library.js";
import type { StepDevice } from "./loop.js";

export { ADDON_PATHS, type Backend } from "./addon-file.js";

/** What a device allocates; native/model/config.h explains each field. */
export interface Capacity {
  blocks: number;
  hostBlocks: number;
  rows: number;
  lanes: number;
  tableEntries: number;
  sampledTokens: number;
}

export interface Sizes {
  pageTokens: number;
  originsPerPage: number;
  blockBytes: number;
  /** The blocks of one DeltaNet state; a page is one. */
  stateBlocks: number;
  workspaceBytes: number;
}

/** It checks each half of a step and queues it. Each `draw` ends in one call of `onStep`, in order. */
export interface NativeDevice extends StepDevice {
  /** Null gives seeded random weights. `onBytes` is first called, with 0, once the tensors have passed. */
  load(tensors: BoundPart[] | null, onBytes: (bytes: number) => void): void;
  /** [rows][hiddenSize], as the last step left it. No step may be running. */
  residual(): Float32Array;
  close(): void;
}

/** `guessMs` is the part of the step's time that the MTP layer's guesses took. */
export type OnStep = (error: Error | null, draws?: Int32Array, guessMs?: number) => void;

/** The one thing that every layer does, when a kernel is timed. native/model/backend.h says what is bare. */
export type Operation = "attention" | "deltanet" | "mlp" | "bare attention" | "bare deltanet";

export interface Ceilings {
  bytesPerSecond: number;
  flopsPerSecond: number;
}

/** What tells one card and its libraries from another. native/model/card.h explains this and the next three. */
export interface Card {
  name: string;
  uuid: string;
  capability: number;
  multiprocessors: number;
  totalBytes: number;
  cacheBytes: number;
  driverVersion: number;
  blasVersion: number;
}

export interface ProductShape {
  rows: number;
  outputs: number;
  inputs: number;
  floats: boolean;
  /** Whether it is the MLP's first product, whose gate a card may fuse. */
  gated?: boolean;
}

export interface ProductChoice extends ProductShape {
  algorithm: number[];
}

/** How a GPU is used. What is left out has its default. */
export interface CardSettings {
  without?: string[];
  thinRows?: number;
  directRows?: number;
  decodeBlocks?: number;
  partPages?: number;
  products?: ProductChoice[];
}

export interface DeviceOptions {
  device: number;
  threads: number;
  settings?: CardSettings;
}

export interface DeviceInfo {
  name: string;
  freeBytes: number;
  totalBytes: number;
  /** True of the CPU and of integrated GPUs. */
  sharesHostMemory: boolean;
  features: string[];
}

export interface Addon {
  /** Loads a shared library for good, so that an addon which needs one of that name finds it. */
  openLibrary(path: string): void;
  /** Unlike the others it does not open the card, which may admit only one process at a time. */
  identify(device: number): Card;
  /** The model's matrix products, at the most rows that a step gives each. */
  products(config: ModelConfig, capacity: Capacity): ProductShape[];
  /** An algorithm that is right and faster than the usual one, or no bytes. */
  tuneProduct(shape: ProductShape, options: DeviceOptions): number[];
  ceilings(options: DeviceOptions): Ceilings;
  describe(device: number): DeviceInfo;
  measure(config: ModelConfig, capacity: Capacity): Sizes;
  Device: new (
    config: ModelConfig,
    capacity: Capacity,
    // With `checked`, random weights are made for the self-check; its `oracle` holds the same ones in bf16.
    options: DeviceOptions & { only?: Operation; checked?: boolean; oracle?: boolean },
    onStep: OnStep,
  ) => NativeDevice;
}

const require = createRequire(import.meta.url);

/** Opens the first copy of cuBLASLt that will load. Node opens only addons, so the CPU's does it. */
function openBlas(name: string): void {
  const { openLibrary } = loadAddon("cpu");
  const failures: string[] = [];
  for (const path of findCudaLibrary(name)) {
    try {
      openLibrary(path);
      return;
    } catch (error) {
      failures.push(` ${(error as Error).message}.`);
    }
  }
  const major = name.split(".").at(-1);
  throw new ClmError(
    "ADDON_MISSING",
    `The CUDA addon needs NVIDIA's ${name}, and none that loads was found.${failures.join("")} Install the CUDA ` +
      `${major} toolkit, or run \`pip install "nvidia-cublas==${major}.*"\` or ` +
      `\`conda install -c conda-forge libcublas=${major}\`. If you have it, add its folder to LD_LIBRARY_PATH. ` +
      'To do without the GPU, ask for device "cpu".',
  );
}

function requireAddon(path: string): Addon {
  try {
    return require(path);
  } catch (error) {
    const blas = /^(libcublasLt\.so\.\d+): /.exec((error as Error).message)?.[1];
    if (!blas) throw error;
    openBlas(blas);
    return require(path);
  }
}

export function loadAddon(backend: Backend): Addon {
  const { path, prebuilt } = findAddon(backend);
  try {
    return requireAddon(path);
  } catch (cause) {
    if (cause instanceof ClmError) throw cause;
    const problem = `The ${backend.toUpperCase()} addon does not load: ${(cause as Error).message}.`;
    const needs = prebuilt ? " It was prebuilt for systems as new as Ubuntu 22.04 and Debian 12." : "";
    const advice = backend === "cpu" ? "`npx clm build`" : '`npx clm build --cuda`, or ask for device "cpu"';
    throw new ClmError("ADDON_MISSING", `${problem}${needs} To compile it here, run ${advice}.`, { cause });
  }
}

/** Gives an error of the addon its class. */
export function fromNative(error: unknown): unknown {
  const { code, message } = error as { code?: ErrorCode; message: string };
  return error instanceof ClmError || !code ? error : new ClmError(code, message);
}

/** Runs calls into the addon. */
export function native<T>(call: () => T): T {
  try {
    return call();
  } catch (error) {
    throw fromNative(error);
  }
}
