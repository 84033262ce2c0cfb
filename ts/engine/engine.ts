import { availableParallelism } from "node:os";
import { z } from "zod";
import { openCheckpoint } from "../checkpoint/index.js";
import type { Vocabulary } from "../text/types.js";
import { validate } from "../validate.js";
import { loadAddon } from "./addon.js";
import { Channel } from "./channel.js";
import { Context } from "./context.js";
import { chooseDevice } from "./device.js";
import { engineOptions, readContextOptions } from "./requests.js";
import type { ContextOptions, EngineInfo, EngineOptions, EngineStats } from "./types.js";

/** A model on a device. It is a handle: all work happens on other threads. */
export class Engine implements AsyncDisposable {
  readonly #channel: Channel;
  #closing: Promise<void> | null = null;

  /** @internal Engines come from {@link createEngine}. */
  constructor(
    channel: Channel,
    readonly info: Readonly<EngineInfo>,
  ) {
    this.#channel = channel;
  }

  createContext(options: ContextOptions = {}): Context {
    this.#channel.requireOpen();
    const context = this.#channel.nextId();
    this.#channel.notify("createContext", { context, ...readContextOptions(options) });
    return new Context(this.#channel, context, this.info);
  }

  /** Pool, queue and reuse figures. */
  stats(): EngineStats {
    const stats = this.#channel.stats.read();
    return { ...stats, failure: stats.failure ?? this.#channel.refusal?.code ?? null };
  }

  /** @internal The bytes of every token. */
  vocabulary(): Promise<Vocabulary> {
    return this.#channel.call("vocabulary", undefined);
  }

  /**
   * Swaps in the weights of a checkpoint with the same config, and drops every cache. Earlier calls finish
   * on the old weights; calls made once this has resolved get the new.
   */
  async loadWeights(folder: string): Promise<void> {
    await this.#channel.call("loadWeights", await openCheckpoint(validate(z.string(), folder, "folder")));
  }

  /** Lets the calls made so far finish, refuses new ones, and frees the device. */
  close(): Promise<void> {
    this.#closing ??= this.#channel.close();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Opens a model, downloading it if need be. An idle engine does not keep the process alive. */
export async function createEngine(options: EngineOptions): Promise<Engine> {
  const { model, tokenizer, threads, onProgress, signal, ...placement } = validate(
    engineOptions,
    options,
    "engine options",
  );
  // A missing addon is reported before a long download, not after. Held by this thread, the library also
  // stays loaded while the scheduler's thread ends.
  loadAddon(chooseDevice(placement.device).backend);
  const checkpoint = await openCheckpoint(model, { tokenizer, onProgress, signal });
  const channel = new Channel();
  try {
    const settings = { checkpoint, ...placement, threads: threads ?? availableParallelism() };
    return new Engine(
      channel,
      Object.freeze(await channel.call("open", settings, { signal, onUpdate: onProgress })),
    );
  } catch (error) {
    await channel.terminate();
    throw error;
  }
}
