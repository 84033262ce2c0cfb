// What the parts of the loop, and the strategies, are given to work with.

import type { Exchange } from "../context/exchange.js";
import type { Measure } from "../context/meter.js";
import type { Turn } from "../context/turns.js";
import type { AsideEvent, NewEvent } from "../record/events.js";
import type { AgentState, RunState } from "../record/state.js";
import type { SandboxSession } from "../sandbox/types.js";
import type { Settings } from "../settings.js";
import type { AgentTool, Toolbox } from "../tools/toolbox.js";

/** What the agents of a run share. */
export interface RunScope {
  state: RunState;
  settings: Settings;
  session: SandboxSession;
  tools: Toolbox;
  strategy: Strategy;
  /** What the main agent is given, one at a time. */
  inputs: readonly string[];
  /** Records the events together, and applies them. Nothing else changes `state`. */
  emit(...events: NewEvent[]): void;
  exchangeOf(agent: string): Exchange;
  redact(text: string): string;
}

/** A question to the model, outside the loop. */
export interface Aside extends Pick<AsideEvent, "purpose" | "question" | "withContext"> {
  /** Leaves out a last line that the reply's cap has cut, such as half of a command. */
  wholeLines?: boolean;
}

/** One agent, as the parts of its loop see it. */
export interface AgentScope {
  run: RunScope;
  state: AgentState;
  exchange: Exchange;
  signal: AbortSignal;
  /** The request that the agent would make with `turns` as its context. */
  measure(turns: readonly Turn[]): Promise<Measure>;
  /** The text of the model's answer; empty if it gave none, or the request was too long for it. */
  aside(aside: Aside, signal?: AbortSignal): Promise<string>;
}

/** What a command printed, and its exit status. */
export interface Ran {
  text: string;
  exitCode: number;
}

/** A tool that a strategy offers beside `bash`. */
export interface StrategyTool extends Omit<AgentTool, "run"> {
  run(args: Record<string, unknown>, scope: AgentScope): string | Promise<string>;
}

/** A way to manage a context. It keeps no state but the agent's own, so that a run resumes anywhere. */
export interface Strategy {
  /** Its part of the system prompt. */
  explain(settings: Settings, exchange: Exchange): string;
  /** Whether the context is written to a file before each command, and read back after. */
  hasContextFile?: boolean;
  /** The skill of a run that names none. */
  skill?: string;
  tools?: StrategyTool[];
  /** Called once before each model call. Gives the turns to go on with, or null for no change. */
  rewrite?(scope: AgentScope): Promise<Turn[] | null> | Turn[] | null;
  /** What the model has written in `turns` to remember it, where that is not in turns of its own. */
  notes?(turns: readonly Turn[]): string[];
  /** What the model is shown of an input. */
  receive?(text: string, scope: AgentScope): string;
  /** Runs a command of the model's through `bash`. */
  shell?(command: string, bash: (command: string) => Promise<Ran>, scope: AgentScope): Promise<Ran>;
}
