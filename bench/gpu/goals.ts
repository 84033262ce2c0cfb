// The goals for a GPU, each beside what was measured and the best published figure.
import { reuseSummary } from "../../ts/bench/tables.js";
import type { Figures } from "./figures.js";
import { K, type Shape } from "./sizes.js";

export interface Goal {
  name: string;
  goal: number;
  measured: number | null;
  unit: string;
  met: boolean;
  bound: "at least" | "at most";
  note?: string;
  published?: { figure: number; by: string; source: "quoted" };
}

const MADE_UP = ["compaction", "reasoning"];
const SERVING = [
  { concurrency: 8, rate: 3.6, seconds: 0.25, theirs: [1.8, 0.9] },
  { concurrency: 16, rate: 3.7, seconds: 0.35, theirs: [1.83, 1.35] },
  { concurrency: 32, rate: 3.7, seconds: 0.5, theirs: [1.34, 2.1] },
];

const quoted = (figure: number, by: string): Partial<Goal> => ({
  published: { figure, by, source: "quoted" },
});

/** `value` is NaN where nothing was measured. */
const judge =
  (bound: Goal["bound"]) =>
  (name: string, goal: number, unit: string, value: number, more: Partial<Goal> = {}): Goal => ({
    ...{ name, goal, measured: Number.isFinite(value) ? value : null, unit },
    ...{ met: bound === "at least" ? value >= goal : value <= goal, bound, ...more },
  });
const [atLeast, atMost] = [judge("at least"), judge("at most")];

export function goalsOf({ kernels, models, reuse, serving }: Figures, card: string): Goal[] {
  const kernel = (name: string, work: string) =>
    kernels.find((row) => row.shape === "27b" && row.kernel === name && row.work === work);
  const time = (name: string, work: string): number => kernel(name, work)?.microseconds ?? NaN;
  const stream = (shape: Shape, length: number) =>
    models.find(
      (row) => row.shape === shape && row.via === "API" && row.batch === 1 && row.length === length,
    );
  const prefill = stream("27b", 8 * K)?.prefillTokensPerSecond ?? NaN;
  const decode = (shape: Shape): number => stream(shape, K)?.decodeTokensPerSecond ?? NaN;
  const step = (past: number, drafts: number): number => time("whole step", `${drafts} drafts after ${past}`);
  const guessCost = (time("whole step", `4 MTP guesses after ${K}`) - step(K, 0)) / 4;
  const maskCost = time("head and sampling", "1 row, masked") - time("head and sampling", "1 row");
  const attentionRate =
    (kernel("attention, prefill", `${8 * K} after 0, bare`)?.flopsPerSecond ?? NaN) / 1e12;

  const workloads = [...new Set(reuse.map(({ workload }) => workload))];
  const summary = MADE_UP.every((name) => workloads.includes(name)) ? reuseSummary(reuse) : [];
  const lead = (policy: string): number =>
    summary.find((row) => row.policy === policy)?.relativeFirstToken ?? NaN;
  const scope = {
    note: `Over ${workloads.join(", ")}${workloads.length > MADE_UP.length ? "" : "; no real trajectory"}.`,
  };
  const edit = (name: string, goal: number, policy: string): Goal =>
    atLeast(name, goal, "×", lead(policy), summary.length > 0 ? scope : {});
  const onH200 = /H200/.test(card) ? {} : { note: "The goal is for an H200, which this card is not." };

  return [
    atLeast("Paged prefill attention, 8K", 660, "TFLOP/s", attentionRate, quoted(663, "FlashAttention-3")),
    atMost(
      "Paged decode attention, 32 × 8K",
      360,
      "µs",
      time("attention, decode", `32 x ${8 * K}, bare`),
      quoted(356, "best published"),
    ),
    atMost(
      "Paged decode attention, 1 × 1K",
      7,
      "µs",
      time("attention, decode", `1 x ${K}, bare`),
      quoted(14.7, "best published"),
    ),
    atMost(
      "DeltaNet prefill, 8K, with checkpoints",
      330,
      "µs",
      time("DeltaNet, prefill", `${8 * K} rows, bare`),
      quoted(392, "FlashInfer"),
    ),
    atMost(
      "DeltaNet decode, batch 128",
      274,
      "µs",
      time("DeltaNet, decode", "batch 128"),
      quoted(274, "best published"),
    ),
    atMost("Moving 30K tokens, all layers", 2, "ms", time("move", `${30 * K} tokens`) / 1000),
    atLeast("Prefill, 8K prompt", 13_000, "tokens/s", prefill, quoted(10_600, "SGLang")),
    atLeast("Decode, one stream", 53, "tokens/s", decode("27b")),
    atLeast("Decode, one stream, 0.8B shape", 1100, "tokens/s", decode("0.8b")),
    atMost("A step that verifies 7 drafts, over a plain one, 1K", 1.15, "×", step(K, 7) / step(K, 0)),
    atMost("The same at 32K", 1.15, "×", step(32 * K, 7) / step(32 * K, 0)),
    atMost("One MTP draft, over a plain step", 0.05, "×", guessCost / step(K, 0)),
    atMost("A step with a mask, over a plain one", 1.01, "×", 1 + maskCost / step(K, 0)),
    ...SERVING.flatMap(({ concurrency, rate, seconds, theirs }) => {
      const row = serving.find((each) => each.concurrency === concurrency);
      const [name, more] = [
        `Serving, concurrency ${concurrency}`,
        theirs.map((figure) => ({ ...quoted(figure, "vLLM"), ...onH200 })),
      ];
      return [
        atLeast(`${name}: throughput`, rate, "requests/s", row?.requestsPerSecond ?? NaN, more[0]),
        atMost(
          `${name}: median first token`,
          seconds,
          "s",
          (row?.overallFirstTokenMs ?? NaN) / 1000,
          more[1],
        ),
      ];
    }),
    atLeast("Floor: prefill, 8K prompt", 10_600, "tokens/s", prefill),
    atLeast("Floor: decode, one stream", 48, "tokens/s", decode("27b")),
    edit("Floor: first token after an edit, over paper", 2, "paper"),
  ];
}

/** Random weights cannot be made in FP8, so `int8` stands in: it is as large, and the MLP is timed in both. */
export function quantizedGoalsOf({ models }: Figures): Goal[] {
  const decode = (shape: string): number =>
    models.find((row) => row.shape === shape && row.batch === 1 && row.length === K)?.decodeTokensPerSecond ??
    NaN;
  const fp8 = { ...quoted(77, "vLLM, in FP8"), note: "The goal is for FP8, which takes as many bytes." };
  return [
    atLeast("Decode, one stream, int4", 150, "tokens/s", decode("27b int4")),
    atLeast("Decode, one stream, int8", 92, "tokens/s", decode("27b int8"), fp8),
    atLeast("Decode, one stream, 35B-A3B shape, int8", 300, "tokens/s", decode("35b-a3b int8"), {
      ...quoted(150, "vLLM, in bf16 on an H200"),
      note: fp8.note,
    }),
  ];
}
