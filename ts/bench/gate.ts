// The gate at its least cost. Where a policy answers rightly, `exact` cannot have beaten it, and so is not asked.
import { type ReusePolicy, reusePolicies } from "../cache/reuse/policy.js";
import type { Engine } from "../engine/client/engine.js";
import { mapConcurrently } from "../support/statistics.js";
import {
  ANSWER,
  applyGate,
  ask,
  type CaseStore,
  CONCURRENCY,
  checkRoom,
  type FidelitySettings,
  type GatedRow,
  LEAST_RIGHT,
  type Outcome,
  outcomeOf,
  probeAt,
} from "./fidelity.js";
import { editedTranscripts, type Probe, type ProbeKind } from "./probes.js";

const NAMESPACE = "gate";

/** `won` is at least so many: it is whole only if `exact` was asked every case. */
export interface GateRow extends GatedRow {
  /** The cases that `exact` was asked. */
  compared: number;
}

interface Case {
  probe: Probe;
  own: Outcome;
  exact?: Outcome;
}

function rowOf(kind: ProbeKind, policy: string, cases: Case[]): GateRow {
  const count = (test: (each: Case) => unknown): number => cases.filter(test).length;
  return {
    presentation: "agent",
    kind,
    policy,
    cases: cases.length,
    right: count(({ own }) => own.right),
    lost: count(({ own, exact }) => !own.right && exact?.right),
    won: count(({ own, exact }) => own.right && exact && !exact.right),
    movedCases: count(({ own }) => own.movedTokens > 0),
    compared: count(({ exact }) => exact),
  };
}

/**
 * A kind whose remaining cases `exact` must be asked, or none. Cases won can only help a policy, so it passes with
 * them if it passes without, and they are looked for only before it is failed.
 */
function kindInDoubt(rows: GateRow[]): ProbeKind | undefined {
  const { passed, failedKinds, uncountedKinds } = applyGate(rows, rows[0].policy);
  const lacksPoints = !passed && failedKinds.length + uncountedKinds.length === 0;
  return rows.find(
    ({ kind, cases, compared, right, lost }) =>
      compared < cases &&
      (lacksPoints || failedKinds.includes(kind) || (right < LEAST_RIGHT && right + lost >= LEAST_RIGHT)),
  )?.kind;
}

/** The probes as the agent presents them. `onCase` hears of each case's first answer, recalled or run. */
export async function measureGate(
  engine: Engine,
  settings: Omit<FidelitySettings, "presentations">,
  onCase: () => void,
  store: CaseStore,
): Promise<GateRow[]> {
  checkRoom(engine, settings);
  // It keeps the text that the probes open with, so that this is computed once.
  await using holder = engine.createContext({ namespace: NAMESPACE });
  let held = { length: 0, done: Promise.resolve<unknown>(null) };

  const answer = async (probe: Probe, policy: ReusePolicy): Promise<Outcome> => {
    const transcripts = [probe.start, ...editedTranscripts(probe, "agent")];
    const [[outcome]] = await store.recallOr([probe, transcripts, policy, ANSWER], async () => {
      const messages = probe.start.slice(0, probe.opening);
      if (messages.length > held.length)
        held = { length: messages.length, done: holder.chat({ messages, maxTokens: 1, thinking: false }) };
      await held.done;
      return [[outcomeOf(probe, await ask(engine, NAMESPACE, policy, transcripts))]];
    });
    return outcome;
  };
  const compare = async (each: Case): Promise<void> => {
    each.exact ??= await answer(each.probe, reusePolicies.exact);
  };

  const rows: GateRow[] = [];
  for (const [name, policy] of Object.entries(settings.policies)) {
    const byKind = new Map<ProbeKind, Case[]>();
    for (const kind of settings.kinds) {
      const cases = await mapConcurrently(settings.cases, CONCURRENCY, async (index) => {
        const probe = await probeAt(engine, settings, kind, index);
        const each = { probe, own: await answer(probe, policy) };
        if (!each.own.right) await compare(each);
        onCase();
        return each;
      });
      byKind.set(kind, cases);
    }
    const tally = (): GateRow[] => Array.from(byKind, ([kind, cases]) => rowOf(kind, name, cases));
    for (let kind = kindInDoubt(tally()); kind; kind = kindInDoubt(tally())) {
      const cases = byKind.get(kind) ?? [];
      await mapConcurrently(cases.length, CONCURRENCY, (index) => compare(cases[index]));
    }
    rows.push(...tally());
  }
  await holder.forget();
  return rows;
}
