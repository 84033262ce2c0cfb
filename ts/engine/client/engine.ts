import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { loadAddon } from "../../device/addon.js";
import { chooseDevice, refuseOversized } from "../../device/budget.js";
import { geometryOf } from "../../device/self-check/exercises.js";
import { type SelfCheckRequest, selfCheck, warnOfFallback } from "../../device/self-check/index.js";
import type { SelfCheckReport } from "../../device/self-check/report.js";
import { type Checkpoint, type OpenOptions, openCheckpoint } from "../../model/index.js";
import { usableCores } from "../../support/cores.js";
import { validate } from "../../support/validate.js";
import type { Vocabulary } from "../../text/types.js";
import type { ContextOptions, EngineInfo, EngineOptions, EngineStats } from "../types.js";
import { Channel, Lease } from "./channel.js";
import { Context } from "./context.js";
import { engineOptions, readContextOptions } from "./requests.js";
import { fidelityIdentity, recallVerdict } from "./verdicts.js";

/** A model on a device. It is a handle: all work happens on other threads. */
export class Engine implements AsyncDisposable {
  readonly #lease: Lease;
  #info: Readonly<EngineInfo>;
  #identity: string | null;
  #closing: Promise<void> | null = null;

  /** @internal Engines come from {@link createEngine}. */
  constructor(
    channel: Channel,
    info: EngineInfo,
    /** What the GPU's self-check found. Null on the CPU. */
    readonly selfCheck: SelfCheckReport | null,
    identity: string,
    /** @internal What stands in for the model's own tokenizer and chat template. */
    readonly textOptions: Pick<OpenOptions, "tokenizer" | "template">,
  ) {
    this.#info = Object.freeze(info);
    this.#identity = identity;
    this.#lease = new Lease(channel);
  }

  /** What it runs, and on what. */
  get info(): Readonly<EngineInfo> {
    return this.#info;
  }

  /** @internal What the fidelity of the checkpoint, as it was opened, is filed under. Null once other weights have been swapped in. */
  get identity(): string | null {
    return this.#identity;
  }

  get #channel(): Channel {
    return this.#lease.channel;
  }

  createContext(options: ContextOptions = {}): Context {
    this.#channel.requireOpen();
    const context = this.#channel.nextId();
    this.#channel.notify("createContext", { context, ...readContextOptions(options) });
    return new Context(this.#lease, context, this.info);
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
   * Swaps in the weights of a checkpoint with the same config, quantised as the engine's are, and drops every
   * cache. Earlier calls finish on the old weights; calls made once this has resolved get the new.
   */
  async loadWeights(folder: string): Promise<void> {
    let trained: Checkpoint["trained"];
    await this.#channel.callWhenReady("loadWeights", async () => {
      const path = validate(z.string(), folder, "folder");
      const checkpoint = await openCheckpoint(path, { quantize: this.info.weights });
      trained = checkpoint.trained;
      return checkpoint;
    });
    // What was measured on the old weights says nothing of these.
    const { fidelity: _, trained: __, ...info } = this.#info;
    this.#info = Object.freeze({ ...info, ...(trained && { trained }) });
    this.#identity = null;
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

/**
 * Opens a model, downloading it if need be. An idle engine does not keep the process alive, and one that is
 * dropped with all its contexts is closed when it is collected.
 */
export async function createEngine(options: EngineOptions): Promise<Engine> {
  const {
    model,
    revision,
    weights,
    tokenizer,
    template,
    threads = usableCores(),
    onProgress,
    signal,
    ...placement
  } = validate(engineOptions, options, "engine options");
  const { backend, index } = chooseDevice(placement.device);
  // A missing addon is reported before a long download, not after. Held by this thread, the library also
  // stays loaded while the scheduler's thread ends.
  const addon = loadAddon(backend);
  const channel = new Channel();
  try {
    const card = backend === "cuda" ? await channel.call("identify", index, { signal }) : undefined;
    const files: OpenOptions = {
      ...{ revision, quantize: weights, tokenizer, template, onProgress, signal },
      admit: (config) => refuseOversized(addon, config, card),
    };
    const { checkpoint, report } = card
      ? await openForCard(model, files, {
          ...{ index, threads, signal, card },
          onStart: () => options.onProgress?.({ phase: "check", doneBytes: 0, totalBytes: 0 }),
        })
      : { checkpoint: await openCheckpoint(model, files), report: null };
    const identity = await fidelityIdentity(checkpoint);
    const kept = await recallVerdict(identity);
    const settings = { checkpoint, ...placement, threads, settings: report?.settings ?? undefined };
    const info = await channel.call("open", settings, { signal, onUpdate: onProgress });
    const { trained } = checkpoint;
    const chosen = {
      ...(revision && { revision }),
      ...(weights && { weights }),
      ...(trained && { trained }),
    };
    return new Engine(
      channel,
      { ...info, ...chosen, ...(kept && { fidelity: kept.verdict }) },
      report,
      identity,
      { tokenizer, template },
    );
  } catch (error) {
    await channel.terminate();
    throw error;
  }
}

/** Proves the card on the model's config, and only then fetches the weights. */
async function openForCard(
  model: string,
  files: OpenOptions,
  request: Omit<SelfCheckRequest, "config">,
): Promise<{ checkpoint: Checkpoint; report: SelfCheckReport }> {
  const { config } = await openCheckpoint(model, { ...files, weights: false });
  let report = await selfCheck({ ...request, config });
  const checkpoint = await openCheckpoint(model, files);
  // The model may have been replaced in between.
  if (!isDeepStrictEqual(geometryOf(config), geometryOf(checkpoint.config)))
    report = await selfCheck({ ...request, config: checkpoint.config });
  warnOfFallback(report);
  return { checkpoint, report };
}
