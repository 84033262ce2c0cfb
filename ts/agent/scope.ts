import type { NewEvent } from "./events.js";
import type { Exchange } from "./exchange.js";
import type { Measure } from "./meter.js";
import type { SandboxSession } from "./sandbox/types.js";
import type { Settings } from "./settings.js";
import type { AgentState, RunState } from "./state.js";
import type { Toolbox } from "./tools.js";
import type { Turn } from "./turns.js";

/** What the agents of a run share. */
export interface RunScope {
  state: RunState;
  settings: Settings;
  session: SandboxSession;
  tools: Toolbox;
  /** Records the events together, and applies them. Nothing else changes `state`. */
  emit(...events: NewEvent[]): void;
  exchangeOf(agent: string): Exchange;
  redact(text: string): string;
}

/** One agent, as the parts of its loop see it. */
export interface AgentScope {
  run: RunScope;
  state: AgentState;
  exchange: Exchange;
  signal: AbortSignal;
  /** The request that the agent would make with `turns` as its context. */
  measure(turns: readonly Turn[]): Promise<Measure>;
}
