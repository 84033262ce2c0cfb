// A run's state is a fold over its events: the loop, resuming and reports all go through `apply`.

import { type Message, type ToolCall, textOf } from "../../text/chat.js";
import type { KnownTurns } from "../context/context-file.js";
import { applyPatch } from "../context/patch.js";
import { type Turn, toMessages } from "../context/turns.js";
import { LATER_SETTINGS, type Settings } from "../settings.js";
import { addUsage, NO_USAGE, type RunUsage } from "./cost.js";
import type {
  AgentEvent,
  AgentStatus,
  Edit,
  EndEvent,
  FollowUpEvent,
  Output,
  Patch,
  ReplyEvent,
  ResultEvent,
  RewriteEvent,
  RollbackEvent,
  RunHeader,
  StartEvent,
  StepEvent,
} from "./events.js";

/** Outputs that count as recent when the room left is judged. */
const RECENT_OUTPUTS = 5;
/**
 * A reply that only edits costs no step, so the step limit alone would let a model edit for ever. Calls are
 * bounded too: one reply and one edit for each step, and some to spare so that a short run can edit freely.
 */
const CALLS_PER_STEP = 2;
const SPARE_CALLS = 24;
/** Both are part of the record's format, since requests are replayed with them. */
const LATEST_LABEL = "[The user's latest message, which came after the above:]";
const MORE_STEPS = "[You have been given more steps. Go on with the task.]";

/** The context just before an edit, a rewrite or a rollback. */
export interface Version {
  turns: readonly Turn[];
  /** Turns from this number on came later. */
  firstLaterId: number;
}

/** One agent's context and counters. */
export class AgentState implements KnownTurns {
  /** What the context file holds. */
  turns: readonly Turn[] = [];
  /** The reply whose calls are running, and their results so far. They join `turns` after the last. */
  running: readonly Turn[] = [];
  /** How far the next call has got: started, or ended with this output. */
  progress: "started" | Output | null = null;
  /** Version n is at index n − 1. */
  readonly versions: Version[] = [];
  readonly callIds = new Set<string>();
  /** Subagents whose end this agent has been told of. */
  readonly reported = new Set<string>();
  nextId = 1;
  limit: number;
  scale: number;
  usage: RunUsage = NO_USAGE;
  /** Model calls, without a strategy's side calls. */
  replies = 0;
  steps = 0;
  /** How many of the run's inputs have arrived, and whether the next is due. */
  inputs = 0;
  isReady = true;
  /** Whether the strategy has rewritten the context since the last reply. */
  isRewritten = false;
  overflows = 0;
  /** The words of the last refusal that lowered `limit`. */
  refusal: string | undefined;
  /** Replies in a row without a tool call. */
  idleReplies: readonly ReplyEvent[] = [];
  /** The count of steps at which it stops; null for no limit. */
  stepLimit: number | null;
  /** What the user has said since the running reply began. */
  waiting: readonly FollowUpEvent[] = [];
  /** The context's size when last counted, and as the last gauge showed it. */
  size = 0;
  gauge = 0;
  lastReply: ReplyEvent | null = null;
  lastRollback: { noticeId: number; commands: string[]; calls: number } | null = null;
  /** The last thing that the model said in words. */
  lastText = "";
  /** Set by the command that finishes the task. */
  answer: string | null = null;
  end: EndEvent | null = null;
  readonly #forms = new Map<number, Turn[]>();
  #onlyEdits = true;
  #recentOutputs: number[] = [];
  /** Like `idleReplies`, among the replies that were free not to call a tool. */
  #idleByChoice = 0;
  /** The counters at the last follow-up. */
  #base = { steps: 0, replies: 0, overflows: 0 };
  /** The user's newest message after the task. */
  #latest: Turn | null = null;

  constructor(readonly start: StartEvent) {
    this.limit = start.limit;
    this.scale = start.scale;
    this.stepLimit = start.steps;
    this.turns = start.turns.map((turn) => this.#register(turn));
  }

  get id(): string {
    return this.start.agent;
  }

  get task(): string {
    return textOf(this.start.pinned[1]);
  }

  /** The user's newest message after the task, even if it still waits for a reply's calls to end. */
  get latestMessage(): string | undefined {
    const waiting = this.waiting.findLast(({ text }) => text !== undefined);
    return waiting?.text ?? (this.#latest ? textOf(this.#latest.message) : undefined);
  }

  /** An agent that has not ended counts as aborted. */
  get status(): AgentStatus {
    return this.end?.status ?? "aborted";
  }

  /** Edits that were applied, and rewrites. */
  get edits(): number {
    return this.versions.length - this.overflows;
  }

  /** The result that a `result` event has just made. */
  get lastResult(): Message {
    return (this.running.at(-1) ?? this.turns[this.turns.findLastIndex(({ role }) => role === "tool")])
      .message;
  }

  /** The first call of the running reply that has no result yet. */
  get nextCall(): ToolCall | undefined {
    return this.running[0]?.message.tool_calls?.[this.running.length - 1];
  }

  /** Whether `nextCall` is the last of its reply. */
  get isLastCall(): boolean {
    return this.running[0]?.message.tool_calls?.length === this.running.length;
  }

  /** A model that called no tool is made to: once, or for good if it has twice in a row chosen not to. */
  get mustCallTool(): boolean {
    return this.idleReplies.length > 0 || this.#idleByChoice >= 2;
  }

  /** Steps and model calls that are left; infinite without a step limit. */
  get left(): { steps: number; calls: number } {
    const limit = this.stepLimit ?? Number.POSITIVE_INFINITY;
    const calls = CALLS_PER_STEP * (limit - this.#base.steps) + SPARE_CALLS;
    return { steps: limit - this.steps, calls: calls - (this.replies - this.#base.replies) };
  }

  /** Rollbacks that count against `overflowRetries`. */
  get retries(): number {
    return this.overflows - this.#base.overflows;
  }

  /** The request for this context, or for `turns` in its place. */
  messages(turns: readonly Turn[] = [...this.turns, ...this.running]): Message[] {
    const latest = this.#latest;
    const isThere = ({ id, edited }: Turn) => id === latest?.id && !edited;
    if (latest && !turns.some(isThere)) return this.messagesUnder(textOf(latest.message), turns);
    return toMessages(this.start.pinned, turns);
  }

  /** The request with the user's message `text` pinned. A model that lost it would go back to the first task. */
  messagesUnder(text: string, turns: readonly Turn[]): Message[] {
    return toMessages(this.start.pinned, [this.noticeTurn(`${LATEST_LABEL}\n${text}`), ...turns]);
  }

  /** The messages that `lastReply` answered. Valid until the next event. */
  lastInput(): Message[] {
    return this.messages(this.turns.filter((turn) => turn !== this.lastReply?.turn));
  }

  formsOf(id: number): readonly Turn[] {
    // A guessed number must not reach the running reply, which is not in the file yet.
    return this.running.some((turn) => turn.id === id) ? [] : (this.#forms.get(id) ?? []);
  }

  /** Whether the running reply costs a step, should its next call end like this. */
  costsStep(output: Output, edit: Edit | undefined): boolean {
    return !(this.#onlyEdits && edit && output.text === "");
  }

  /** The sizes of the recent outputs, should the next call's result bring the context to `size`. */
  outputsAfter(size: number, edit: Edit | undefined): number[] {
    const change = edit?.outcome === "applied" ? edit.after - edit.before : 0;
    // A model that has just shrunk its context must not be urged on by the output that made it do so.
    const earlier = change < 0 ? [] : this.#recentOutputs;
    return [...earlier, Math.max(0, size - this.size - change)].slice(-RECENT_OUTPUTS);
  }

  /** The turn that the next call's result would be. */
  resultTurn(output: Output, footer: string): Turn {
    const content = output.text === "" ? footer : `${output.text}\n${footer}`;
    const message: Message = { role: "tool", tool_call_id: this.nextCall?.id, content };
    // Results are numbered straight after their reply; see `#reply`.
    return { id: this.running[0].id + this.running.length, role: "tool", message };
  }

  /** The turn that a notice would be. */
  noticeTurn(text: string): Turn {
    return { id: this.nextId, role: "user", message: { role: "user", content: text } };
  }

  apply(event: StepEvent): void {
    if (event.type === "reply") this.#reply(event);
    else if (event.type === "command") this.progress = "started";
    else if (event.type === "output") this.progress = event;
    else if (event.type === "result") this.#result(event);
    else if (event.type === "notice") this.#hear(event.text);
    else if (event.type === "input") this.#input(event.text);
    else if (event.type === "follow-up") this.#followUp(event);
    else if (event.type === "aside") this.usage = addUsage(this.usage, { ...event.usage, calls: 1 });
    else if (event.type === "rewrite") this.#rewrite(event);
    else if (event.type === "rollback") this.#rollback(event);
    else if (event.type === "end") this.end = event;
    else throw new Error(`unknown event ${JSON.stringify((event as { type: unknown }).type)}`);
  }

  #register(turn: Turn): Turn {
    this.#forms.set(turn.id, [turn, ...(this.#forms.get(turn.id) ?? []).filter((form) => form !== turn)]);
    this.nextId = Math.max(this.nextId, turn.id + 1);
    for (const call of turn.message.tool_calls ?? []) this.callIds.add(call.id);
    if (turn.message.tool_call_id) this.callIds.add(turn.message.tool_call_id);
    return turn;
  }

  #hear(text: string): void {
    this.turns = [...this.turns, this.#register(this.noticeTurn(text))];
  }

  #input(text: string): void {
    this.#hear(text);
    this.inputs++;
    this.isReady = false;
  }

  #followUp(event: FollowUpEvent): void {
    const { steps, replies, overflows } = this;
    // Without news, a model that was told to finish at once would do so.
    if (event.text !== undefined || this.end) this.waiting = [...this.waiting, event];
    this.#base = { steps, replies, overflows };
    this.stepLimit = event.steps === null ? null : steps + event.steps;
    this.idleReplies = [];
    this.end = null;
    if (this.running.length === 0) this.#hearWaiting();
  }

  #hearWaiting(): void {
    for (const { text } of this.waiting) {
      this.#hear(text ?? MORE_STEPS);
      if (text === undefined) continue;
      this.#latest = this.turns[this.turns.length - 1];
      [this.answer, this.lastText, this.isReady] = [null, "", false];
    }
    this.waiting = [];
  }

  #patch(patch: Patch, firstLaterId: number): void {
    this.versions.push({ turns: this.turns, firstLaterId });
    this.turns = applyPatch(this.turns, patch);
    for (const part of patch) if (!Array.isArray(part)) this.#register(part);
  }

  #rewrite({ patch, after }: RewriteEvent): void {
    this.#patch(patch, this.nextId);
    this.size = after;
    this.isRewritten = true;
  }

  #reply(event: ReplyEvent): void {
    const turn = this.#register(event.turn);
    const calls = turn.message.tool_calls?.length ?? 0;
    this.nextId += calls;
    this.lastReply = event;
    this.replies++;
    this.isRewritten = false;
    this.lastText = textOf(turn.message).trim() || this.lastText;
    this.usage = addUsage(this.usage, { ...event.usage, calls: 1 });
    this.scale = event.scale;
    this.size = event.usage.promptTokens + event.usage.generatedTokens;
    this.idleReplies = calls === 0 ? [...this.idleReplies, event] : [];
    if (!event.toolChoice) this.#idleByChoice = calls === 0 ? this.#idleByChoice + 1 : 0;
    this.#onlyEdits = true;
    if (calls > 0) {
      this.running = [turn];
    } else {
      this.turns = [...this.turns, turn];
      this.steps++;
    }
  }

  #result({ footer, size, edit, reported, isInputHeld }: ResultEvent): void {
    const output = this.progress;
    if (output === null || output === "started") throw new Error("a result without an output");
    if (edit?.outcome === "applied") this.#patch(edit.patch, this.running[0].id);
    this.#onlyEdits = !this.costsStep(output, edit);
    this.#recentOutputs = this.outputsAfter(size, edit);
    this.running = [...this.running, this.#register(this.resultTurn(output, footer))];
    this.size = this.gauge = size;
    this.answer ??= output.answer ?? null;
    this.isReady = !isInputHeld && (this.isReady || Boolean(output.ready));
    this.progress = null;
    for (const agent of reported ?? []) this.reported.add(agent);
    if (this.nextCall) return;
    this.turns = [...this.turns, ...this.running];
    this.running = [];
    if (!this.#onlyEdits) this.steps++;
    // This reply began before the follow-up, and must not use up one of its steps.
    if (this.#base.replies === this.replies && !this.#onlyEdits) {
      this.#base.steps++;
      if (this.stepLimit !== null) this.stepLimit++;
    }
    this.#hearWaiting();
  }

  #rollback({ keep, text, commands, limit, refusal }: RollbackEvent): void {
    this.versions.push({ turns: this.turns, firstLaterId: this.nextId });
    const notice = this.#register(this.noticeTurn(text));
    this.turns = [...this.turns.slice(0, keep), notice];
    this.lastRollback = { noticeId: notice.id, commands, calls: this.replies };
    this.limit = limit;
    this.refusal = refusal ?? this.refusal;
    this.overflows++;
  }
}

/** Every agent of a run. */
export class RunState {
  readonly agents = new Map<string, AgentState>();
  /** Time spent running, without the pauses before resumes. */
  elapsedMs = 0;
  /** `elapsedMs` at the last follow-up, from which the time limit counts. */
  followedUpAtMs = 0;
  readonly settings: Settings;
  #lastAt: number | null = null;

  constructor(readonly header: RunHeader) {
    this.settings = { ...LATER_SETTINGS, ...header.settings };
  }

  /** The main agent, or a swarm's peers. */
  get roots(): AgentState[] {
    return [...this.agents.values()].filter((agent) => !agent.start.parent);
  }

  /** The cost of the whole run. */
  get usage(): RunUsage {
    return [...this.agents.values()].reduce((sum, agent) => addUsage(sum, agent.usage), NO_USAGE);
  }

  /** The cost of `agent` and its subagents. */
  usageOf(agent: AgentState): RunUsage {
    return this.childrenOf(agent.id).reduce((sum, child) => addUsage(sum, child.usage), agent.usage);
  }

  childrenOf(id: string): AgentState[] {
    return [...this.agents.values()].filter((agent) => agent.start.parent?.agent === id);
  }

  agent(id: string): AgentState {
    const agent = this.agents.get(id);
    if (!agent) throw new Error(`unknown agent ${JSON.stringify(id)}`);
    return agent;
  }

  apply(event: AgentEvent): void {
    if (event.type !== "resume") this.elapsedMs += Math.max(0, event.at - (this.#lastAt ?? event.at));
    this.#lastAt = event.at;
    if (event.type === "run" || event.type === "resume") return;
    if (event.type === "follow-up") this.followedUpAtMs = this.elapsedMs;
    if (event.type !== "start") this.agent(event.agent).apply(event);
    // The name becomes a folder's.
    else if (/^[\w-]+$/.test(event.agent)) this.agents.set(event.agent, new AgentState(event));
    else throw new Error(`bad agent name ${JSON.stringify(event.agent)}`);
  }
}
