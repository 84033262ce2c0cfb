// The loop. Each pass looks at the state, does the one thing that is due, and records it.

import { createHash } from "node:crypto";
import { oneLine } from "../../support/format.js";
import { unlessAborted } from "../../support/signals.js";
import { type ChatPrompt, type ToolCall, textOf } from "../../text/chat.js";
import { renderTurns } from "../context/context-file.js";
import { reviewEdit } from "../context/edits.js";
import { CONTEXT_FILE, type Exchange } from "../context/exchange.js";
import { type Measure, Meter } from "../context/meter.js";
import { planRollback } from "../context/overflow.js";
import { makePatch } from "../context/patch.js";
import { describeCall, type Turn, wellFormed } from "../context/turns.js";
import { branch, type ChatModel, type ChatReply } from "../models/model.js";
import { accountFor } from "../record/cost.js";
import type { AgentStatus, Output } from "../record/events.js";
import type { AgentState } from "../record/state.js";
import { runCall } from "../tools/calls.js";
import { chatStrictly } from "../tools/strict.js";
import { planFooter } from "./footer.js";
import { deliverInput, inputsLeft, inputsOf, shouldAsk } from "./inputs.js";
import { countdown, cutOffNote, nudge } from "./notices.js";
import type { AgentScope, Aside, RunScope } from "./scope.js";
import { Subagents } from "./subagents.js";

/** Replies in a row without a tool call, after which the model is taken to be stuck. */
const MAX_IDLE_REPLIES = 3;
/** A model that refuses a request is taken to hold this share of it, or less if it says so. */
const REFUSED_SHARE = 0.9;
/** The most that a record keeps of what it said. */
const REFUSAL_CHARACTERS = 1000;

/** One agent with one context file. */
export class Agent implements AgentScope {
  readonly exchange: Exchange;
  readonly #meter: Meter;
  readonly #subagents: Subagents;

  constructor(
    readonly run: RunScope,
    readonly state: AgentState,
    private readonly model: ChatModel,
    readonly signal: AbortSignal,
  ) {
    this.exchange = run.exchangeOf(state.id);
    // Runs that are fed inputs compare models, so all must meet the same wall whatever their tokenizers.
    this.#meter = new Meter(model, state.scale, run.inputs.length > 0);
    this.#meter.remember(state.replies > 0 ? state.messages() : []);
    this.#subagents = new Subagents(this, model, (...child) => new Agent(run, ...child).work());
  }

  /** Works until the agent ends or `signal` aborts. */
  async work(): Promise<void> {
    const { state, signal } = this;
    try {
      this.#subagents.resume();
      while (!state.end && !signal.aborted) {
        this.#subagents.throwRunFault();
        const call = state.nextCall;
        const status = this.#verdict();
        if (call) await this.#act(call);
        else if (status) await this.#end(status);
        else if (state.isReady && inputsLeft(this) > 0) await deliverInput(this);
        else if (state.turns.at(-1)?.message.role === "assistant") await this.#nudge();
        else await this.#ask();
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      await this.#subagents.stopAll("interrupted");
    }
  }

  measure(turns: readonly Turn[]): Promise<Measure> {
    return this.#meter.measure(this.#prompt(turns));
  }

  async aside({ wholeLines, ...aside }: Aside, signal = this.signal): Promise<string> {
    const { run, state } = this;
    const question = state.noticeTurn(aside.question);
    // With the same tools, the request extends the cached one.
    const prompt: ChatPrompt = aside.withContext
      ? { ...this.#prompt([...state.turns, question]), toolChoice: "none" }
      : { messages: [question.message], thinking: run.settings.thinking };
    const meter = aside.withContext ? this.#meter : new Meter(this.model, this.#meter.scale);
    const { model, release } = branch(this.model);
    const reply = await this.#chat(model, prompt, signal).finally(release);
    if (typeof reply === "string") return "";
    const size = reply.usage?.promptTokens || (await meter.estimate(prompt));
    const usage = await accountFor(
      { prompt, size, reply: reply.message, reported: reply.usage },
      meter,
      run.settings,
    );
    const text = textOf(reply.message).trim();
    run.emit({ type: "aside", agent: state.id, ...aside, text, usage });
    const isCut = wholeLines && reply.finishReason === "length";
    return isCut ? text.slice(0, text.lastIndexOf("\n") + 1).trim() : text;
  }

  /** The reply, or the words with which the model refused the prompt as too long. */
  async #chat(model: ChatModel, prompt: ChatPrompt, signal: AbortSignal): Promise<ChatReply | string> {
    const { reserve: maxTokens, temperature, topP, seed, strictCalls } = this.run.settings;
    // A rollback can bring back the same prompt, which must not bring back the same reply.
    const sampling = {
      maxTokens,
      temperature,
      topP,
      ...(seed !== undefined && { seed: seed + this.state.usage.calls }),
    };
    try {
      return await unlessAborted(
        chatStrictly(model, { ...prompt, ...sampling, signal }, strictCalls),
        signal,
      );
    } catch (error) {
      const { code, message = "" } = (error ?? {}) as { code?: string; message?: string };
      if (code !== "PROMPT_TOO_LONG") throw error;
      return oneLine(this.run.redact(message), REFUSAL_CHARACTERS);
    }
  }

  #prompt(turns: readonly Turn[]): ChatPrompt {
    const { thinking, requireTool } = this.run.settings;
    // As recorded, so that a resumed run keeps its prompt whatever a release calls the tools.
    const { tools } = this.run.state.header;
    return {
      messages: this.state.messages(turns),
      tools,
      ...(thinking !== undefined && { thinking }),
      ...((requireTool || this.state.mustCallTool) && { toolChoice: "required" }),
    };
  }

  /** Why no further call is due, if none is. */
  #verdict(): AgentStatus | null {
    const { answer, retries, lastRollback, replies, idleReplies, isReady, left } = this.state;
    const hadLastTurn = retries > (this.run.settings.overflowRetries ?? 0) && lastRollback?.calls !== replies;
    if (answer !== null) return "completed";
    if (isReady && inputsOf(this).length > 0 && inputsLeft(this) === 0) return "completed";
    if (hadLastTurn) return "overflow";
    if (idleReplies.length >= MAX_IDLE_REPLIES) return "stalled";
    if (left.steps <= 0) return "step_limit";
    return left.calls <= 0 ? "call_limit" : null;
  }

  /** Gives the strategy its turn, once before each call. */
  async #rewrite(): Promise<void> {
    const { run, state } = this;
    const turns = state.isRewritten ? null : await run.strategy.rewrite?.(this);
    if (!turns) return;
    const [before, after] = [(await this.measure(state.turns)).tokens, (await this.measure(turns)).tokens];
    run.emit({ type: "rewrite", agent: state.id, patch: makePatch(state.turns, turns), before, after });
  }

  async #ask(): Promise<void> {
    const { run, state, signal } = this;
    await this.#rewrite();
    const prompt = this.#prompt(state.turns);
    const size = (await this.#meter.measure(prompt)).tokens;
    if (size > state.limit) return this.#overflow(size, state.limit);

    const digest = createHash("sha256").update(JSON.stringify(prompt.messages)).digest("hex");
    const began = performance.now();
    const reply = await this.#chat(this.model, prompt, signal);
    if (typeof reply === "string") {
      const length = this.model.info?.maxContextTokens ?? Number.POSITIVE_INFINITY;
      const room = Math.max(length - run.settings.reserve, length / 2);
      return this.#overflow(size, Math.floor(Math.min(size * REFUSED_SHARE, room)), reply);
    }
    const ms = Math.round(10 * (performance.now() - began)) / 10;

    const message = wellFormed(reply.message, state.nextId, state.callIds);
    const usage = await accountFor(
      { prompt, size, reply: message, reported: reply.usage },
      this.#meter,
      run.settings,
    );
    run.emit({
      type: "reply",
      agent: state.id,
      turn: { id: state.nextId, role: "assistant", message },
      finishReason: reply.finishReason ?? (message.tool_calls ? "tool_calls" : "stop"),
      toolChoice: prompt.toolChoice,
      digest,
      usage,
      scale: this.#meter.scale,
      ms,
    });
  }

  /** Takes `call` one stage further. One that was started by a process that died is not run again. */
  async #act(call: ToolCall): Promise<void> {
    const { run, state } = this;
    if (state.progress === null) {
      if (run.strategy.hasContextFile) this.exchange.write(CONTEXT_FILE, renderTurns(state.turns));
      run.emit({ type: "command", agent: state.id, command: describeCall(call) });
      run.emit({ type: "output", agent: state.id, ...(await runCall(call, this)) });
    } else if (state.progress === "started") {
      const text = cutOffNote("interrupted", run.settings);
      run.emit({ type: "output", agent: state.id, text, exitCode: null, ms: 0, cutOff: "interrupted" });
    } else {
      await this.#observe(state.progress);
    }
  }

  /** Turns an output into the call's result. */
  async #observe(output: Output): Promise<void> {
    const { run, state } = this;
    const edit = run.strategy.hasContextFile ? await reviewEdit(this, output) : undefined;
    const { lines, reported } = await this.#subagents.update(output);
    const footer = await planFooter(this, output, edit, lines);
    run.emit({ type: "result", agent: state.id, ...footer, edit, reported });
  }

  async #nudge(): Promise<void> {
    const { run, state } = this;
    const text = [nudge(state.lastReply, run.settings, shouldAsk(this)), countdown(state.left.steps)]
      .filter(Boolean)
      .join("\n");
    run.emit({ type: "notice", agent: state.id, text });
  }

  async #overflow(size: number, limit: number, refusal?: string): Promise<void> {
    const retries = this.run.settings.overflowRetries;
    const mayRetry = retries !== null && this.state.retries <= retries;
    const rollback = mayRetry ? await planRollback(this, size, limit) : null;
    if (rollback) this.run.emit({ ...rollback, ...(refusal && { refusal }) });
    else await this.#end("overflow", refusal);
  }

  async #end(status: AgentStatus, refusal?: string): Promise<void> {
    const { run, state } = this;
    await this.#subagents.stopAll("cancelled");
    // Replies that were cut off while reasoning have no other words.
    const last = status === "stalled" && state.lastReply?.turn.message;
    const thought = last && !textOf(last).trim() && last.reasoning_content?.trim();
    const answer = state.answer ?? (thought || state.lastText);
    run.emit({ type: "end", agent: state.id, status, answer, ...(refusal && { refusal }) });
  }
}
