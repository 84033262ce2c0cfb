// What happens in a run. The record is these events, one a line; all state is replayed from them.

import type { FinishReason, Message, PromptUsage, Tool, ToolChoice } from "../../text/chat.js";
import type { Turn } from "../context/turns.js";
import type { Settings } from "../settings.js";

/** Raised whenever a stored event changes its meaning, or the same events would give another request. */
export const RECORD_VERSION = 1;

/** Why an agent stopped. Any but `aborted` needs a follow-up to go on; `cancelled` and `failed` are for subagents. */
export type AgentStatus =
  | "completed"
  | "step_limit"
  | "call_limit"
  | "time_limit"
  | "overflow"
  | "stalled"
  | "cancelled"
  | "failed"
  | "aborted";

/** The cost of one model call. */
export interface CallUsage extends PromptUsage {
  generatedTokens: number;
  /** The model reported no counts, so these are o200k's, with whole leading messages as the prefix. */
  estimated: boolean;
  /** Null where the model's shape is unknown. */
  flops: number | null;
  /** `computed-tokens`: what the engine did. `leading-messages`: the paper's rule, for other models. */
  flopsRule: "computed-tokens" | "leading-messages" | null;
  /** Null without prices. */
  dollars: number | null;
}

/** A new list of turns in terms of the old: a pair keeps the old ones in `[from, to)`. */
export type Patch = (Turn | [from: number, to: number])[];

/** What became of a change to the context file. `before` and `after` are sizes of the next request, less its new result. */
export type Edit =
  | { outcome: "applied"; before: number; after: number; recomputed: number; version: number; patch: Patch }
  | { outcome: "refused"; before: number; reason: string }
  | { outcome: "unchanged"; before: number };

/** The first event of every record. */
export interface RunHeader {
  type: "run";
  version: number;
  id: string;
  model: string;
  workspace: string;
  sandbox: string;
  settings: Settings;
  skill: string;
  /** The workspace's AGENTS.md, as the run found it. */
  instructions?: string;
  tools: Tool[];
  /** SHA-256 of the JSON of the run's `inputs`, if it has any. */
  inputs?: string;
  /** The caller's own data. */
  metadata?: Record<string, unknown>;
}

/** An agent joins the run. */
export interface StartEvent {
  type: "start";
  agent: string;
  /** Of a subagent: who started it, and the number in its file's name. */
  parent?: { agent: string; slot: string };
  pinned: Message[];
  turns: Turn[];
  /** The largest request, in tokens. */
  limit: number;
  steps: number | null;
  /** The model's tokens per o200k token, as far as known. */
  scale: number;
}

/** A model call. Its input is the agent's context just before this event. */
export interface ReplyEvent {
  type: "reply";
  agent: string;
  turn: Turn;
  finishReason: FinishReason;
  toolChoice?: ToolChoice;
  /** SHA-256 of the JSON of the messages that were sent. */
  digest: string;
  usage: CallUsage;
  scale: number;
  ms: number;
}

/** The next tool call of the reply is about to run. It is never run again. */
export interface CommandEvent {
  type: "command";
  agent: string;
  command: string;
}

/** What a tool call gave. */
export interface Output {
  /** As the model will read it. */
  text: string;
  /** Null if it was cut off or could not be run. */
  exitCode: number | null;
  ms: number;
  /** Why it did not run to its end. */
  cutOff?: "timeout" | "output" | "interrupted";
  /** Present if it finished the task. */
  answer?: string;
  /** Subagents to wait for, by the numbers of their files; empty for all. */
  waitFor?: string[];
  /** Present if it asked for the next input. */
  ready?: true;
}

/** The call has ended. */
export interface OutputEvent extends Output {
  type: "output";
  agent: string;
}

/** The edit, if any, takes effect, and the output and `footer` become the call's result. */
export interface ResultEvent {
  type: "result";
  agent: string;
  footer: string;
  /** The gauge's reading. */
  size: number;
  edit?: Edit;
  /** Subagents whose end the footer tells of. */
  reported?: string[];
  /** The reply asked for the next input, and there was no room for it. */
  isInputHeld?: true;
}

/** The harness speaks as the user, because there is no tool result to speak in. */
export interface NoticeEvent {
  type: "notice";
  agent: string;
  text: string;
}

/** The next of the run's inputs arrives, as a user message. */
export interface InputEvent {
  type: "input";
  agent: string;
  text: string;
}

/** The user goes on with an agent, ended or not. Its limits on steps, calls, rollbacks and time begin again. */
export interface FollowUpEvent {
  type: "follow-up";
  agent: string;
  /** A user message. It arrives once the running reply, if there is one, has its results. */
  text?: string;
  /** From here on; null for no limit. */
  steps: number | null;
}

/** A model call outside the loop, such as a strategy's. It adds to the cost, and not to the context. */
export interface AsideEvent {
  type: "aside";
  agent: string;
  purpose: string;
  /** The user message that was sent. */
  question: string;
  /** Whether the agent's context went before it. */
  withContext: boolean;
  text: string;
  usage: CallUsage;
}

/** A strategy changes the context. `before` and `after` are its sizes. */
export interface RewriteEvent {
  type: "rewrite";
  agent: string;
  patch: Patch;
  before: number;
  after: number;
}

/** An overflow: all but the first `keep` turns give way to the notice `text`. */
export interface RollbackEvent {
  type: "rollback";
  agent: string;
  keep: number;
  text: string;
  /** Those that had run in the removed turns. */
  commands: string[];
  /** The size that did not fit. */
  size: number;
  /** Lower than before if the model refused a request that was within the limit. */
  limit: number;
  /** The words of that refusal. */
  refusal?: string;
}

/** An agent has stopped, until a follow-up. */
export interface EndEvent {
  type: "end";
  agent: string;
  status: AgentStatus;
  answer: string;
  /** The words with which the model refused its last request as too long, if it did. */
  refusal?: string;
}

/** An event that belongs to a running agent. */
export type StepEvent =
  | ReplyEvent
  | CommandEvent
  | OutputEvent
  | ResultEvent
  | NoticeEvent
  | InputEvent
  | FollowUpEvent
  | AsideEvent
  | RewriteEvent
  | RollbackEvent
  | EndEvent;

/** An event before it is stamped. */
export type NewEvent = RunHeader | { type: "resume" } | StartEvent | StepEvent;

/** What `onEvent` receives and the record stores. `at` is milliseconds since 1970. */
export type AgentEvent = NewEvent & { at: number };
