// Asks the same questions under each policy, and compares the answers with `exact`'s.
import { type ReusePolicy, reusePolicies } from "../cache/reuse/policy.js";
import type { Engine } from "../engine/client/engine.js";
import { ClmError } from "../support/errors.js";
import { mapConcurrently, mean, sum } from "../support/statistics.js";
import type { ChatResult, Message, TokenLogprob } from "../text/chat.js";
import {
  editedTranscripts,
  GATED_KINDS,
  judge,
  makeProbe,
  type Presentation,
  type Probe,
  type ProbeKind,
} from "./probes.js";

export const ANSWER = { maxTokens: 14, temperature: 0, logprobs: 20, thinking: false };
export const CONCURRENCY = 12;
/** A kind counts only if `exact` gets this many of its cases right. */
export const LEAST_RIGHT = 30;
/** One-sided 5%. */
const NOISE_DEVIATIONS = 1.645;
const MOST_POINTS_LOST = 2;
/** Tokens that the edits, the question and the answer may add to a long context. */
const LONG_MARGIN = 1024;

export interface FidelitySettings {
  /** By name. `exact` always runs beside them. */
  policies: Record<string, ReusePolicy>;
  kinds: ProbeKind[];
  presentations: Presentation[];
  cases: number;
  seed: number;
  /** Every so many cases, one is padded to a context of `tokens`. */
  long?: { every: number; tokens: number };
}

/** How one policy answered one case. */
export interface Outcome {
  right: boolean;
  stale: boolean;
  kl: number;
  movedTokens: number;
  computedTokens: number;
}

/** By presentation, then by policy, with `exact` first. */
export type CaseOutcomes = Outcome[][];

/** Keeps finished cases. */
export interface CaseStore {
  /** `asked` is JSON for all that the outcomes depend on, but for the model. */
  recallOr(asked: unknown, measure: () => Promise<CaseOutcomes>): Promise<CaseOutcomes>;
}

export interface Fidelity {
  rows: FidelityRow[];
  /** The same over the long cases alone. */
  longRows: FidelityRow[];
}

/** What the gate needs to know of one policy on one kind of probe. */
export interface GatedRow {
  presentation: Presentation;
  kind: ProbeKind;
  policy: string;
  cases: number;
  right: number;
  /** Cases that only `exact` got right, and that only this policy did. */
  lost: number;
  won: number;
  /** Cases whose last prompt moved something. */
  movedCases: number;
  /** From `exact`, in nats a token. */
  kl?: number;
}

export interface FidelityRow extends GatedRow {
  stale: number;
  kl: number;
  /** The mean of the last prompt's. */
  movedTokens: number;
  computedTokens: number;
}

export interface Verdict {
  policy: string;
  passed: boolean;
  /** Accuracy less `exact`'s, over the kinds that count. */
  points: number;
  /** Null where it was not measured. */
  kl: number | null;
  failedKinds: ProbeKind[];
  /** Kinds that were not run, or of which `exact` got too few right. */
  uncountedKinds: ProbeKind[];
}

/** KL divergence over the tokens that both steps list, with all others as one more outcome. */
export function divergence(exact: TokenLogprob, other: TokenLogprob): number {
  const theirs = new Map(other.top.map(({ token, logprob }) => [token, Math.exp(logprob)]));
  const pairs = exact.top
    .filter(({ token }) => theirs.has(token))
    .map(({ token, logprob }) => [Math.exp(logprob), theirs.get(token) as number]);
  const rest = [0, 1].map((side) => Math.max(1e-6, 1 - sum(pairs.map((pair) => pair[side]))));
  return Math.max(0, sum([...pairs, rest].map(([p, q]) => p * Math.log(p / q))));
}

/** The mean over the steps that follow the same tokens, up to the one where the replies part. */
function replyDivergence({ logprobs: exact = [] }: ChatResult, { logprobs: other = [] }: ChatResult): number {
  const parting = exact.findIndex(({ token }, i) => token !== other[i].token);
  return mean(
    exact.slice(0, parting < 0 ? undefined : parting + 1).map((step, i) => divergence(step, other[i])),
  );
}

export async function ask(
  engine: Engine,
  namespace: string,
  reuse: ReusePolicy,
  transcripts: Message[][],
): Promise<ChatResult> {
  await using context = engine.createContext({ reuse, namespace });
  // Without moves, earlier requests cannot change the last reply.
  for (const messages of reuse.maxSpans > 0 ? transcripts.slice(0, -1) : []) {
    await context.chat({ messages, maxTokens: 1, thinking: false });
  }
  const result = await context.chat({ messages: transcripts[transcripts.length - 1], ...ANSWER });
  // The next policy must not find this one's work in the namespace.
  await context.forget();
  return result;
}

/** `exact` is that policy's reply to the same case, if there is one. */
export function outcomeOf(probe: Probe, reply: ChatResult, exact = reply): Outcome {
  const { movedTokens, computedTokens } = reply.usage;
  return {
    ...judge(probe, reply.message.content),
    kl: replyDivergence(exact, reply),
    movedTokens,
    computedTokens,
  };
}

type Cases = Pick<FidelitySettings, "cases" | "seed" | "long">;

const isLong = ({ long }: Cases, index: number): boolean =>
  Boolean(long?.every) && (index + 1) % Number(long?.every) === 0;

/** Refuses long cases that the engine has no room for. */
export function checkRoom(engine: Engine, { cases, long }: Cases): void {
  const { every = 0, tokens = 0 } = long ?? {};
  const { maxContextTokens } = engine.info;
  if (every === 0 || every > cases || tokens + LONG_MARGIN <= maxContextTokens) return;
  throw new ClmError(
    "PROMPT_TOO_LONG",
    `The long cases need ${tokens + LONG_MARGIN} tokens, and the engine holds ${maxContextTokens}. Lower --long-tokens or raise --cache-bytes.`,
  );
}

/** A long case has enough padding that it starts with about its tokens, by the model's own count. */
export async function probeAt(
  engine: Engine,
  settings: Cases,
  kind: ProbeKind,
  index: number,
): Promise<Probe> {
  const make = (padding: number): Probe => makeProbe(kind, settings.seed, index, padding);
  if (!settings.long || !isLong(settings, index)) return make(0);
  const { tokens } = settings.long;
  const SAMPLE = 8;
  await using context = engine.createContext();
  const sizeWith = async (padding: number): Promise<number> =>
    (await context.plan({ messages: make(padding).start, thinking: false })).promptTokens;
  const [bare, sampled] = [await sizeWith(0), await sizeWith(SAMPLE)];
  return make(Math.max(0, Math.ceil(((tokens - bare) * SAMPLE) / (sampled - bare))));
}

/** `versions` has, for each presentation, the transcript after each edit. */
async function measureCase(
  engine: Engine,
  namespace: string,
  probe: Probe,
  versions: Message[][][],
  policies: ReusePolicy[],
): Promise<CaseOutcomes> {
  // The text before the edit is computed once, and shared.
  await using holder = engine.createContext({ namespace });
  await holder.chat({ messages: probe.start, maxTokens: 1, thinking: false });
  const outcomes: CaseOutcomes = [];
  for (const transcripts of versions) {
    const replies: ChatResult[] = [];
    for (const policy of policies)
      replies.push(await ask(engine, namespace, policy, [probe.start, ...transcripts]));
    outcomes.push(replies.map((reply) => outcomeOf(probe, reply, replies[0])));
  }
  await holder.forget();
  return outcomes;
}

function rowsOf(
  kind: ProbeKind,
  cases: CaseOutcomes[],
  presentations: Presentation[],
  policies: string[],
): FidelityRow[] {
  return (cases.length > 0 ? presentations : []).flatMap((presentation, p) =>
    policies.map((policy, i): FidelityRow => {
      const [exact, own] = [0, i].map((which) => cases.map((outcomes) => outcomes[p][which]));
      return {
        presentation,
        kind,
        policy,
        cases: own.length,
        right: own.filter(({ right }) => right).length,
        stale: own.filter(({ stale }) => stale).length,
        lost: own.filter(({ right }, n) => !right && exact[n].right).length,
        won: own.filter(({ right }, n) => right && !exact[n].right).length,
        kl: mean(own.map(({ kl }) => kl)),
        movedCases: own.filter(({ movedTokens }) => movedTokens > 0).length,
        movedTokens: mean(own.map(({ movedTokens }) => movedTokens)),
        computedTokens: mean(own.map(({ computedTokens }) => computedTokens)),
      };
    }),
  );
}

/** Runs the cases that `store` does not have. `onCase` hears of each, recalled or run. */
export async function measureFidelity(
  engine: Engine,
  settings: FidelitySettings,
  onCase: () => void,
  store: CaseStore = { recallOr: (_, measure) => measure() },
): Promise<Fidelity> {
  const { presentations } = settings;
  checkRoom(engine, settings);
  const named = { exact: reusePolicies.exact, ...settings.policies };
  const [names, policies] = [Object.keys(named), Object.values(named)];
  const result: Fidelity = { rows: [], longRows: [] };
  for (const kind of settings.kinds) {
    const cases = await mapConcurrently(settings.cases, CONCURRENCY, async (index) => {
      const probe = await probeAt(engine, settings, kind, index);
      const versions = presentations.map((presentation) => editedTranscripts(probe, presentation));
      const outcomes = await store.recallOr([probe, versions, policies, ANSWER], () =>
        measureCase(engine, `probe ${kind} ${index}`, probe, versions, policies),
      );
      onCase();
      return outcomes;
    });
    result.rows.push(...rowsOf(kind, cases, presentations, names));
    result.longRows.push(
      ...rowsOf(
        kind,
        cases.filter((_, index) => isLong(settings, index)),
        presentations,
        names,
      ),
    );
  }
  for (const rows of [result.rows, result.longRows])
    rows.sort((a, b) => a.presentation.localeCompare(b.presentation));
  return result;
}

/** The rows of `policy` that the gate looks at. */
export function gatedRows(rows: GatedRow[], policy: string): GatedRow[] {
  return rows.filter(
    (row) => row.policy === policy && row.presentation === "agent" && GATED_KINDS.includes(row.kind),
  );
}

/** The gate, on the probes as the agent presents them. A policy passes only if every kind counts. */
export function applyGate(rows: GatedRow[], policy: string): Verdict {
  const own = gatedRows(rows, policy);
  const counted = own.filter(({ right, lost, won }) => right + lost - won >= LEAST_RIGHT);
  const failedKinds = counted
    .filter(({ lost, won }) => lost - won > NOISE_DEVIATIONS * Math.sqrt(lost + won))
    .map(({ kind }) => kind);
  const uncountedKinds = GATED_KINDS.filter((kind) => !counted.some((row) => row.kind === kind));
  const points =
    (100 * sum(counted.map(({ lost, won }) => won - lost))) /
    Math.max(1, sum(counted.map(({ cases }) => cases)));
  const passed = failedKinds.length + uncountedKinds.length === 0 && points >= -MOST_POINTS_LOST;
  const divergences = own.flatMap(({ kl }) => kl ?? []);
  const kl = divergences.length > 0 ? mean(divergences) : null;
  return { policy, passed, points, kl, failedKinds, uncountedKinds };
}
