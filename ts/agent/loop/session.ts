// One process's share of a run, new or resumed: open the sandbox, drive the agents, clean up.

import fs from "node:fs";
import path from "node:path";
import { Stopper } from "../../support/signals.js";
import { writing } from "../../support/writing.js";
import { Exchange } from "../context/exchange.js";
import { borrow, branch, type ChatModel, type Lease, openContext, type ReuseName } from "../models/model.js";
import { Allowance } from "../models/spending.js";
import type { AgentResult, LiveOptions, RunResult } from "../options.js";
import type { AgentEvent, NewEvent } from "../record/events.js";
import { type RecordWriter, SCRATCH } from "../record/record.js";
import type { AgentState, RunState } from "../record/state.js";
import type { Sandbox } from "../sandbox/types.js";
import type { Settings } from "../settings.js";
import { STRATEGIES } from "../strategies/index.js";
import type { Toolbox } from "../tools/toolbox.js";
import { SNAPSHOT } from "../workspace/snapshot.js";
import { saveWorkspace, undoable } from "../workspace/undo.js";
import { Agent } from "./agent.js";
import type { RunScope } from "./scope.js";
import { causeOfStall } from "./stall.js";

/** A run that is ready to be driven. */
export interface Session extends Pick<LiveOptions, "model" | "onEvent" | "signal" | "cap" | "disposable"> {
  state: RunState;
  sandbox: Sandbox;
  tools: Toolbox;
  inputs: readonly string[];
  folder: string;
  /** Null if nothing is kept. */
  writer: RecordWriter | null;
  /** Whether to save the workspace's files before the first command. */
  takesSnapshot: boolean;
  /** How many agents have no parent. */
  peers: number;
  /** Whether an agent is to work without a limit on its steps. */
  hasUnlimitedSteps: boolean;
  /** Gives the events that open this session. `models` has one for each peer. */
  opening(run: RunScope, models: ChatModel[]): Promise<NewEvent[]>;
}

/** Why `agent` ended, where its status does not say it all. */
function reasonOf(agent: AgentState, settings: Settings): Pick<AgentResult, "reason"> {
  if (agent.status === "stalled") return { reason: causeOfStall(agent.idleReplies, settings) };
  const refusal = agent.status === "overflow" && (agent.end?.refusal ?? agent.refusal);
  return refusal ? { reason: `The model refused a prompt that was within the budget. ${refusal}` } : {};
}

/** What `state` amounts to. */
export function resultOf(state: RunState): RunResult {
  const agents = state.roots.map(
    (agent): AgentResult => ({
      status: agent.status,
      answer: agent.end?.answer ?? agent.lastText,
      messages: agent.messages(),
      usage: state.usageOf(agent),
      steps: agent.steps,
      ...reasonOf(agent, state.settings),
    }),
  );
  return { agents, usage: state.usage };
}

/** Removes the credentials of `model`, if it has any, from text. */
export function redactorOf(model: LiveOptions["model"]): (text: string) => string {
  return (text) => ("redact" in model ? (model.redact?.(text) ?? text) : text);
}

function lease({ model, state, peers }: Session): Lease {
  if ("createContext" in model)
    return openContext(model, state.settings.reuse as ReuseName, `run-${state.header.id}`);
  return peers > 1 ? branch(model) : borrow(model);
}

/** Runs the peers side by side. If one fails, all stop where they can resume. */
async function workAll(run: RunScope, models: ChatModel[], signal: AbortSignal | undefined): Promise<void> {
  const { state, settings } = run;
  const usedMs = state.elapsedMs - state.followedUpAtMs;
  const clock = new Stopper(signal, settings.runSeconds && settings.runSeconds * 1000 - usedMs);
  const failures: unknown[] = [];
  await Promise.all(
    state.roots.map(async (agent, index) => {
      try {
        await new Agent(run, agent, models[index], clock.signal).work();
      } catch (error) {
        failures.push(error);
        clock.stop("interrupted");
      }
    }),
  );
  clock.release();
  if (failures.length > 0) throw failures[0];
  if (clock.reason !== "timeout") return;
  for (const agent of state.agents.values()) {
    if (!agent.end) run.emit({ type: "end", agent: agent.id, status: "time_limit", answer: agent.lastText });
  }
}

/** Works on the run until every agent has ended, the signal aborts, or something fails. */
async function work(options: Session): Promise<RunResult> {
  const { state, writer, folder, disposable } = options;
  const [{ workspace }, { settings }] = [state.header, state];
  const [tmp, ofSandbox] = ["tmp", "sandbox"].map((name) => path.join(folder, SCRATCH, name));
  for (const each of [tmp, ofSandbox])
    writing(folder, () => fs.mkdirSync(each, { recursive: true, mode: 0o700 }));
  const session = await options.sandbox.open({ workspace, tmp, state: ofSandbox, disposable });
  const run: RunScope = {
    state,
    settings,
    session,
    tools: options.tools,
    strategy: STRATEGIES[settings.strategy],
    inputs: options.inputs,
    redact: redactorOf(options.model),
    emit(...drafts) {
      const events = drafts.map((draft): AgentEvent => ({ ...draft, at: Date.now() }));
      writer?.append(events);
      for (const event of events) state.apply(event);
      for (const event of events) options.onEvent?.(event);
    },
    exchangeOf(agent) {
      const own = path.join(folder, SCRATCH, agent);
      return new Exchange(own, session.mountOf(own));
    },
  };
  const leases: Lease[] = [];
  try {
    while (leases.length < options.peers) leases.push(lease(options));
    const models = leases.map(({ model }) => model);
    const opening = await options.opening(run, models);
    const draft = path.join(folder, SCRATCH, SNAPSHOT);
    const runAll = async () => {
      run.emit(...opening);
      // Only now, so that a run that fails to start leaves a folder that another can use.
      if (fs.existsSync(draft)) writing(folder, () => fs.renameSync(draft, path.join(folder, SNAPSHOT)));
      await workAll(run, models, options.signal);
      return resultOf(state);
    };
    if (options.takesSnapshot && !writer) return await undoable(workspace, session.hidden, runAll);
    if (options.takesSnapshot) await saveWorkspace(workspace, draft, session.hidden);
    return await runAll();
  } finally {
    await Promise.allSettled([...leases.map(({ release }) => release()), session.close?.()]);
  }
}

/** Works on the run within its spending cap. */
export function drive(options: Session): Promise<RunResult> {
  const { runSeconds, prices } = options.state.settings;
  const isBounded = !options.hasUnlimitedSteps || runSeconds !== null;
  const allowance = new Allowance(options.cap, { isPriced: Boolean(prices), isBounded });
  allowance.add(options.model, options.state.usage);
  return allowance.guard(options, work);
}
