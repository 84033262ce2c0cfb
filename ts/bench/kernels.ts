// Each kernel alone, at a model's shape, against what the device can do at best.
import type { ModelConfig } from "../checkpoint/types.js";
import type { Capacity, Ceilings, Operation } from "../engine/addon.js";
import type { DeviceProbe } from "../engine/probe.js";
import { type Step, StepBuilder } from "../engine/step.js";
import { median } from "../statistics.js";

const PAGE = 64;
/** Enough weights that no cache of the processor holds them. */
const COLD_BYTES = 2 ** 29;
const SAMPLING = {
  temperature: 0.7,
  topP: 0.95,
  topK: 20,
  presencePenalty: 0,
  seed: 1,
  bannedToken: -1,
  topLogprobs: -1,
};

export interface KernelRow {
  kernel: string;
  work: string;
  /** For one layer, except for moves and sampling, which happen once a step. */
  microseconds: number;
  flopsPerSecond: number;
  bytesPerSecond: number;
  /** The time that the nearer ceiling allows, over the time taken. */
  shareOfCeiling: number;
}

/** `batch` sequences, each computing `rows` tokens after `past` cached ones. */
interface Case {
  kernel: string;
  work: string;
  only: Operation;
  /** The model, cut down to what the kernel touches. */
  config: ModelConfig;
  batch: number;
  past: number;
  rows: number;
  sample?: boolean;
  /** Moves the past by a few positions, and computes nothing. */
  move?: boolean;
  /** How often the kernel runs in a step, and what it must do each time. */
  calls: number;
  flops: number;
  bytes: number;
}

function casesFor(model: ModelConfig, length: number, batch: number): Case[] {
  const { hiddenSize, mlpSize, vocabSize, deltaNet, attention } = model;
  const layersOf = (kind: string): ModelConfig["layers"] => model.layers.filter((layer) => layer === kind);
  const slim = {
    ...model,
    hiddenSize: 64,
    mlpSize: 64,
    vocabSize: 64,
    tiedEmbeddings: true,
    maxPositions: 2 * length,
    deltaNet: null,
  };
  const oneHead = { ...attention, queryHeads: 1, kvHeads: 1 };
  const kvBytes = 4 * attention.kvHeads * attention.headSize;
  const pairFlops = 4 * attention.queryHeads * attention.headSize;
  const attending = { only: "attention", config: { ...slim, layers: layersOf("attention") } } as const;
  const attend = (size: number, past: number, rows: number): Case => ({
    ...attending,
    kernel: rows > 1 ? "attention, prefill" : "attention, decode",
    work: rows > 1 ? `${rows} after ${past}` : `${size} x ${past}`,
    ...{ batch: size, past, rows, calls: attending.config.layers.length },
    flops: size * pairFlops * rows * (past + rows / 2),
    bytes: size * (past + rows) * kvBytes,
  });
  const mlpWeights = 3 * hiddenSize * mlpSize;
  const mlpLayers = Math.min(128, Math.ceil(COLD_BYTES / (2 * mlpWeights)));
  const multiply = (rows: number): Case => ({
    ...{ kernel: "MLP", work: `${rows} rows`, only: "mlp", batch: 1, past: 0, rows, calls: mlpLayers },
    config: { ...slim, hiddenSize, mlpSize, attention: oneHead, layers: Array(mlpLayers).fill("attention") },
    flops: 2 * mlpWeights * rows,
    bytes: 2 * mlpWeights,
  });
  const stateElements = deltaNet ? deltaNet.valueHeads * deltaNet.keySize * deltaNet.valueSize : 0;
  const recur = (size: number, rows: number): Case => ({
    kernel: rows > 1 ? "DeltaNet, prefill" : "DeltaNet, decode",
    work: rows > 1 ? `${rows} rows` : `batch ${size}`,
    config: { ...slim, deltaNet, attention: oneHead, layers: [...layersOf("deltanet"), "attention"] },
    ...{ only: "deltanet", batch: size, past: 1, rows, calls: layersOf("deltanet").length },
    flops: 7 * stateElements * size * rows,
    bytes: 8 * stateElements * size,
  });
  const rotaryBytes = 4 * attention.kvHeads * model.rope.frequencies.length;
  return [
    attend(1, 0, length),
    attend(1, length, 64),
    attend(1, length, 1),
    attend(batch, length, 1),
    ...(deltaNet ? [recur(1, length), recur(1, 1), recur(batch, 1)] : []),
    ...[1, 8, 64, Math.min(length, 8192) >> 2].map(multiply),
    {
      ...{
        ...attending,
        kernel: "move",
        work: `${length} tokens`,
        batch: 1,
        past: length,
        rows: 0,
        move: true,
        calls: 1,
        flops: 0,
      },
      bytes: attending.config.layers.length * length * (2 * kvBytes + rotaryBytes),
    },
    {
      ...{
        kernel: "head and sampling",
        work: "1 row",
        only: "deltanet",
        batch: 1,
        past: 0,
        rows: 1,
        sample: true,
        calls: 1,
      },
      config: { ...slim, hiddenSize, vocabSize, attention: oneHead, layers: ["attention"] },
      flops: 2 * hiddenSize * vocabSize,
      bytes: 2 * hiddenSize * vocabSize,
    },
  ];
}

/** A step that writes every page, so that none is the system's shared page of zeros, and the step to time. */
function stepsFor(item: Case, capacity: Capacity, pagesEach: number, originsPerPage: number): [Step, Step] {
  const [setup, step] = [new StepBuilder(), new StepBuilder()];
  const copy = { count: PAGE, fromOrigin: -1, toOrigin: -1, shift: 0 };
  const last = capacity.pages - 1;
  setup.addMoves(
    Array.from({ length: last }, (_, page) => ({ ...copy, from: last * PAGE, to: page * PAGE })),
  );
  const tokens = Int32Array.from({ length: item.past + item.rows }, (_, i) => i % 64);
  for (let i = 0; i < item.batch && item.rows > 0; i++) {
    const pages = Array.from({ length: pagesEach }, (_, page) => i * pagesEach + page);
    const [end, stateful] = [tokens.length, capacity.states > 0];
    const saves = stateful ? [{ position: end, slot: i }] : [];
    if (stateful)
      setup.addSegments(
        [{ start: 0, end: 1, state: -1, saves: [{ position: 1, slot: i }] }],
        pages,
        tokens,
        i,
      );
    step.addSegments([{ start: item.past, end, state: stateful ? i : -1, saves }], pages, tokens, i);
    if (item.sample) step.addSample(i, end, SAMPLING, null);
  }
  for (let page = 0; item.move && page < Math.floor(item.past / PAGE); page++) {
    const toOrigin = 2 * pagesEach * originsPerPage + page * PAGE;
    step.addMoves([{ ...copy, from: page * PAGE, to: (pagesEach + page) * PAGE, toOrigin, shift: 5 }]);
  }
  return [setup.build(), step.build()];
}

export async function measureKernels(
  probe: DeviceProbe,
  model: ModelConfig,
  { length, batch }: { length: number; batch: number },
  say: (progress: string) => void,
): Promise<{ ceilings: Ceilings; rows: KernelRow[] }> {
  say("ceilings");
  const ceilings = probe.ceilings();
  const rows: KernelRow[] = [];
  for (const item of casesFor(model, length, batch)) {
    const { kernel, work, config, flops, bytes } = item;
    say(`${kernel}: ${work}`);
    const pagesEach = Math.ceil((item.past + item.rows) / PAGE);
    const pages = (item.move ? 3 : item.batch) * pagesEach + 1;
    const capacity = {
      ...{
        pages,
        states: config.deltaNet ? item.batch : 0,
        hostPages: 0,
        hostStates: 0,
        tableEntries: pages,
      },
      ...{ rows: Math.max(1, item.batch * item.rows), lanes: item.batch, sampledTokens: config.vocabSize },
    };
    const steps = stepsFor(item, capacity, pagesEach, probe.sizes(config, capacity).originsPerPage);
    const seconds = median(await probe.time(config, capacity, item.only, ...steps)) / 1000 / item.calls;
    const allowed = Math.max(flops / ceilings.flopsPerSecond, bytes / ceilings.bytesPerSecond);
    const rates = { flopsPerSecond: flops / seconds, bytesPerSecond: bytes / seconds };
    rows.push({ kernel, work, microseconds: seconds * 1e6, ...rates, shareOfCeiling: allowed / seconds });
  }
  return { ceilings, rows };
}
