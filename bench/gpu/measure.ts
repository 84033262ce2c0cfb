// The process of one section of the engine's: `measure.ts KIND SETTINGS [SHAPE]`, started by bench.ts.
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { measureCase, useEngineSettings } from "../../ts/bench/kernels.js";
import { type Completer, measureModel } from "../../ts/bench/model.js";
import { parsePolicies } from "../../ts/bench/policies.js";
import { planTrials, runTrials, type SweepSettings } from "../../ts/bench/sweep.js";
import { loadAddon } from "../../ts/device/addon.js";
import { type KernelCase, kernelCases } from "../../ts/device/kernel-cases.js";
import { DeviceProbe } from "../../ts/device/probe.js";
import { selfCheck } from "../../ts/device/self-check/index.js";
import { createEngine } from "../../ts/index.js";
import { openCheckpoint } from "../../ts/model/index.js";
import type { WeightFormat } from "../../ts/model/types.js";
import { FORMAT_BITS, quantized, withFormats } from "../../ts/model/weight-formats.js";
import { serve } from "../../ts/server/index.js";
import { usableCores } from "../../ts/support/cores.js";
import { loadCodec } from "../../ts/text/index.js";
import { tinyCheckpoint } from "../support/tiny-checkpoints.js";
import { emit, type Rows } from "./figures.js";
import { httpCompleter } from "./http-completer.js";
import { measureLoading } from "./loading.js";
import type { Settings } from "./sections.js";
import { GPU, MIXTURE, type Point, REHEARSAL, type Shape, SWEEP } from "./sizes.js";

const [kind, json, ...shapes] = process.argv.slice(2) as [keyof typeof MEASURES, string, ...Shape[]];
const { rehearse, tokenizer, trajectories, concurrency }: Settings = JSON.parse(json);
const [sizes, device] = rehearse ? [REHEARSAL, "cpu" as const] : [GPU, "cuda" as const];
/** Shown only if the section fails. */
const say = (progress: string): void => console.error(progress);

async function tuning(): Promise<void> {
  if (rehearse) return;
  const card = loadAddon("cuda").identify(0);
  for (const shape of shapes) {
    const { config } = await openCheckpoint(sizes.modelOf(shape));
    const start = performance.now();
    const report = await selfCheck({ index: 0, card, config, threads: usableCores(), fresh: true });
    emit("tuning", { shape, seconds: (performance.now() - start) / 1000, ...report });
  }
}

async function kernels(): Promise<void> {
  const probe = new DeviceProbe(device, usableCores());
  const ceilings = probe.ceilings();
  emit("ceilings", ceilings);
  for (const shape of shapes) {
    const { config } = await openCheckpoint(sizes.modelOf(shape));
    await useEngineSettings(probe, config);
    const { compared, others } = sizes.shapes[shape].kernels(kernelCases(config, probe.isGpu));
    for (const item of [...compared, ...others]) {
      const what = `${shape}, ${item.kernel}, ${item.work}`;
      say(what);
      await measureCase(probe, item, ceilings).then(
        (row) => emit("kernels", { shape, ...row }),
        (error) => emit("omitted", { what, reason: String(error) }),
      );
    }
  }
}

/** The 27B shape's MLP in each format, its head as `int4` keeps it, and the mixture's experts. */
async function formats(): Promise<void> {
  const probe = new DeviceProbe(device, usableCores());
  const ceilings = probe.ceilings();
  const { config } = await openCheckpoint(sizes.modelOf("27b"));
  const int4 = quantized(config, "int4");
  await useEngineSettings(probe, int4);
  const measure = async (
    item: KernelCase,
    format: string,
    shape: Rows["kernels"]["shape"] = "27b",
  ): Promise<void> => {
    const work = `${item.work}, ${format}`;
    say(`${item.kernel}, ${work}`);
    emit("kernels", { shape, ...(await measureCase(probe, { ...item, work }, ceilings)) });
  };
  for (const format of Object.keys(FORMAT_BITS) as WeightFormat[]) {
    const { multiply } = kernelCases(
      withFormats(config, () => format),
      probe.isGpu,
    );
    for (const rows of sizes.formatRows(format)) await measure(multiply(rows), format);
  }
  await measure(kernelCases(int4, probe.isGpu).sample(), "int4");
  const mixture = (await openCheckpoint(sizes.modelOf(MIXTURE))).config;
  for (const format of ["q4", "fp8"] as const) {
    const { multiply } = kernelCases(
      withFormats(mixture, () => format),
      probe.isGpu,
    );
    for (const rows of sizes.formatRows(format)) await measure(multiply(rows), format, MIXTURE);
  }
}

async function measurePoints(
  target: Completer,
  shape: Rows["models"]["shape"],
  via: "API" | "HTTP",
  points: Point[],
): Promise<void> {
  for (const [batch, length, reply, runs] of points) {
    const [row] = await measureModel(target, { lengths: [length], batches: [batch], reply, runs }, say);
    if (row) emit("models", { shape, via, ...row });
    else emit("omitted", { what: `${shape}, ${batch} x ${length}`, reason: "The cache is too small." });
  }
}

async function models(): Promise<void> {
  for (const shape of shapes) {
    const cacheBytes = sizes.cacheBytesOf(shape);
    await using engine = await createEngine({ model: sizes.modelOf(shape), device, cacheBytes });
    await measurePoints(engine, shape, "API", sizes.shapes[shape].api);
    for (const point of sizes.shapes[shape].http) {
      // Closing a server frees its contexts.
      await using server = await serve(engine, { port: 0 });
      await measurePoints(httpCompleter(server.url, engine.info), shape, "HTTP", [point]);
    }
  }
}

async function quantizedModels(): Promise<void> {
  for (const [shape, weights] of [
    ["27b", "int4"],
    ["27b", "int8"],
    [MIXTURE, "int8"],
  ] as const) {
    const cacheBytes = (shape === MIXTURE ? 1 : 2) * sizes.cacheBytesOf("27b");
    await using engine = await createEngine({ model: sizes.modelOf(shape), weights, device, cacheBytes });
    await measurePoints(engine, `${shape} ${weights}`, "API", sizes.quantized);
  }
}

async function replay(
  table: "reuse" | "serving",
  sweep: Partial<SweepSettings> & Pick<SweepSettings, "workloads" | "context">,
  policies: string[],
): Promise<void> {
  const trials = planTrials({ ...SWEEP, ...sweep });
  // The tiny shape has too few rows for a real vocabulary.
  const options = {
    model: sizes.modelOf("27b"),
    tokenizer: rehearse ? await tinyCheckpoint("qwen3") : tokenizer,
  };
  const codec = await loadCodec(await openCheckpoint(options.model, options));
  await using engine = await createEngine({ ...options, device });
  await runTrials(engine, codec, trials, parsePolicies(policies), 1, say, (row) =>
    emit(table, { ...row, workload: basename(row.workload) }),
  );
}

function reuse(): Promise<void> {
  const files = trajectories ? readdirSync(trajectories).filter((file) => /\.jsonl?$/.test(file)) : [];
  const workloads = ["compaction", "reasoning", ...files.map((file) => join(trajectories as string, file))];
  return replay("reuse", { workloads, context: [sizes.reuseContext] }, ["suffix", "paper"]);
}

const MEASURES = {
  tuning,
  kernels,
  formats,
  models,
  quantized: quantizedModels,
  reuse,
  serving: () =>
    replay("serving", { workloads: ["serving"], context: [sizes.servingContext], concurrency }, ["suffix"]),
  loading: async () =>
    measureLoading({ model: await tinyCheckpoint(sizes.checkpoint), device, cacheBytes: 2 ** 29 }),
};

await MEASURES[kind]();
