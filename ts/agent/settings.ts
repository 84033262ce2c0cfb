import { z } from "zod";
import type { ModelCost } from "../model/cost.js";
import { ClmError } from "../support/errors.js";
import { validate } from "../support/validate.js";
import { EDITIONS } from "./editions.js";
import type { ModelInfo, ReuseName } from "./models/model.js";

/** Dollars per million tokens. Cached input costs as much as other input unless said. */
export interface Prices {
  input: number;
  output: number;
  cachedInput?: number;
}

/** The ways to manage a context: the context file, then the baselines. */
export const STRATEGY_NAMES = [
  "clm",
  "base",
  "summary",
  "mem1",
  "self-compact",
  "acm",
  "folding",
  "rlm",
] as const;

/** One of `STRATEGY_NAMES`. */
export type StrategyName = (typeof STRATEGY_NAMES)[number];

/** Everything that shapes a run. All of it is stored in the record. */
export interface Settings {
  /** Tokens for the context and the reply together. 32,768, or the model's length if that is less. */
  budget: number;
  /** The part of the budget that is kept for the reply, and its longest length. 2,048, at most a quarter. */
  reserve: number;
  /** Replies that do more than edit the context. 64; null for no limit. Model calls stop at 2 × steps + 24. */
  steps: number | null;
  /** `fit` (default) accepts any edit that fits the limit; `shrink` only one that makes the context smaller. */
  gate: "fit" | "shrink";
  /** Whether results carry reminders as the context fills. True. */
  reminders: boolean;
  /** Whether commands have `ctx`, which edits the context file. True, but not under a preset. */
  ctx: boolean;
  /** Whether tools are marked `strict`, so that an engine draws only calls that fit them. True. */
  strictCalls: boolean;
  /** Whether the workspace's AGENTS.md joins the system prompt. True, but not under a preset. */
  agentsFile: boolean;
  /** The edition of the prompt and the results. 3; stored runs and evaluations keep the one that they began with. */
  wording: 1 | 2 | 3;
  /** Rollbacks before the last turn. 50; null ends the run at the first overflow. */
  overflowRetries: number | null;
  /** Of one command's output, head and tail. 10,000. */
  outputCharacters: number;
  /** For one command or tool. 120. */
  commandSeconds: number;
  /** For the whole run, across resumes. Null (default) for no limit. */
  runSeconds: number | null;
  /** The model cannot finish: it works until `runSeconds` have passed. False. */
  openEnded: boolean;
  /** Subagents in the whole run. 24; 0 turns them off. */
  subagents: number;
  /** Subagents of one parent that run at once; others queue. 5. */
  parallelSubagents: number;
  /** Steps of each subagent. 40. */
  subagentSteps: number;
  /** 0.7. */
  temperature: number;
  /** 0.95. */
  topP: number;
  /** Makes sampling repeatable, on models that honour it. */
  seed?: number;
  /** Whether the model reasons first. By default its chat template decides. */
  thinking?: boolean;
  /** Makes every reply one call, with no reasoning or other text. By default only SmolLM3's, when it does not reason. */
  requireTool?: boolean;
  /** For a run with inputs: every message says what to do next, and only finishing completes the run. */
  guided?: boolean;
  /** The cache policy of an engine's contexts. `suffix` where it has passed the fidelity gate, else `exact`. */
  reuse: ReuseName | "paper";
  /** How the context is managed: `clm`, the context file; the others have no subagents, reminders or rollback. */
  strategy: StrategyName;
  /** Gives FLOPs for a model that reports none. */
  shape?: ModelCost;
  /** Gives cost in dollars. */
  prices?: Prices;
}

/** Settings that came after the first release, with the values that stand for whatever was stored without them. */
export const LATER_SETTINGS = { ctx: false, strictCalls: false, agentsFile: false, wording: 1 } as const;

/** The paper's agent has neither. */
const PAPER = { ctx: false, agentsFile: false } as const;

/** The set-ups of the paper's experiments. Settings given beside a preset win. */
export const PRESETS = {
  "terminal-bench": { ...PAPER, budget: 32_000, reserve: 4096, steps: 64, commandSeconds: 180 },
  "browsecomp-plus": { ...PAPER, budget: 23_560, steps: 100, overflowRetries: 6, gate: "shrink" },
  "edge-bench": { ...PAPER, budget: 32_000, steps: null, openEnded: true },
  "context-bench": {
    ...PAPER,
    steps: null,
    reminders: false,
    overflowRetries: null,
    outputCharacters: 50_000,
  },
} as const satisfies Record<string, Partial<Settings>>;

/** Settings as a caller gives them. */
export interface SettingsInput extends Partial<Settings> {
  preset?: keyof typeof PRESETS;
}

/** The families on which `suffix` has passed the fidelity gate of docs/reuse.md. */
const GATED_FAMILIES = ["llama"];
/** Without reasoning, these make up results and bury untagged calls in their text, unless a reply is only a call. */
const RAMBLING_FAMILIES = ["smollm3"];
const DEFAULT_BUDGET = 32_768;
const DEFAULT_RESERVE = 2048;
const positive = z.int().positive();
const amount = z.number().nonnegative();
// Timers overflow at 2³¹ ms.
const seconds = z.number().positive().max(2_000_000);

const schema = z.strictObject({
  budget: z.int().min(512).optional(),
  reserve: positive.optional(),
  steps: positive.nullable().default(64),
  gate: z.enum(["fit", "shrink"]).default("fit"),
  reminders: z.boolean().default(true),
  ctx: z.boolean().default(true),
  strictCalls: z.boolean().default(true),
  agentsFile: z.boolean().default(true),
  wording: z.literal([1, 2, 3]).default(3),
  overflowRetries: z.int().nonnegative().nullable().default(50),
  outputCharacters: z.int().min(100).default(10_000),
  commandSeconds: seconds.default(120),
  runSeconds: seconds.nullable().default(null),
  openEnded: z.boolean().default(false),
  subagents: z.int().nonnegative().default(24),
  parallelSubagents: positive.default(5),
  subagentSteps: positive.default(40),
  temperature: amount.default(0.7),
  topP: z.number().gt(0).max(1).default(0.95),
  seed: z.int().nonnegative().optional(),
  thinking: z.boolean().optional(),
  requireTool: z.boolean().optional(),
  guided: z.boolean().optional(),
  reuse: z.enum(["none", "exact", "suffix", "paper"]).optional(),
  strategy: z.enum(STRATEGY_NAMES).default("clm"),
  shape: z.object({ tokenFlops: amount, pairFlops: amount }).optional(),
  prices: z.strictObject({ input: amount, output: amount, cachedInput: amount.optional() }).optional(),
});

/** Checks `input` and fills in the preset and the defaults. */
export function resolveSettings({ preset, ...input }: SettingsInput, info: ModelInfo = {}): Settings {
  validate(z.enum(Object.keys(PRESETS)).optional(), preset, "preset");
  const given = Object.fromEntries(Object.entries(input).filter(([, value]) => value !== undefined));
  const settings = validate(schema, { ...(preset && PRESETS[preset]), ...given }, "agent options");
  const longest = info.maxContextTokens ?? Number.POSITIVE_INFINITY;
  const budget = settings.budget ?? Math.min(DEFAULT_BUDGET, longest);
  const reserve = settings.reserve ?? Math.min(DEFAULT_RESERVE, Math.floor(budget / 4));
  const refuse = (message: string) => new ClmError("INVALID_ARGUMENT", message);
  if (budget > longest)
    throw refuse(`The budget is ${budget} tokens, but the model holds ${longest}. Lower it.`);
  if (reserve >= budget) throw refuse(`A reserve of ${reserve} leaves nothing of a budget of ${budget}.`);
  if (settings.openEnded && settings.runSeconds === null) {
    throw refuse("An open-ended run ends by time: set runSeconds (--run-seconds).");
  }
  if (settings.openEnded && settings.guided)
    throw refuse("A guided run ends by finishing, which an open-ended one cannot do. Set only one of them.");
  // All four work through the context file.
  if (settings.strategy !== "clm")
    Object.assign(settings, { ctx: false, subagents: 0, reminders: false, overflowRetries: null });
  const rambles = RAMBLING_FAMILIES.includes(info.family ?? "") && settings.thinking === false;
  // mem1 keeps its state in the reply's text.
  if (
    rambles &&
    EDITIONS[settings.wording].curbsRambling &&
    settings.strictCalls &&
    settings.strategy !== "mem1"
  )
    settings.requireTool ??= true;
  // Training never shows a model moved state, and one that it made has answered much worse with it.
  const followsFamily = GATED_FAMILIES.includes(info.family ?? "") && !info.trained;
  const hasPassed = info.fidelity ? info.fidelity === "passed" : followsFamily;
  const reuse = settings.reuse ?? (hasPassed ? "suffix" : "exact");
  return { ...settings, budget, reserve, reuse, shape: settings.shape ?? info.cost };
}
