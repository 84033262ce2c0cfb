// A run's inputs: user messages that the main agent asks for one at a time, and cannot read ahead in.

import { createHash } from "node:crypto";
import { workableSize } from "../context/overflow.js";
import type { Turn } from "../context/turns.js";
import { EDITIONS } from "../editions.js";
import { afterInput, lastRecapFor, OPENING } from "./guidance.js";
import type { AgentScope } from "./scope.js";

/** What a real request for an input takes beyond the bare one of `OPENING`: an edit, its receipt and the gauge. */
const REQUEST_TOKENS = 64;

/** What a record keeps of `inputs`, to know them again. */
export function digestOf(inputs: readonly string[]): string | undefined {
  return inputs.length > 0 ? createHash("sha256").update(JSON.stringify(inputs)).digest("hex") : undefined;
}

/** The inputs that are meant for this agent. */
export function inputsOf({ run, state }: AgentScope): readonly string[] {
  return state.start.parent ? [] : run.inputs;
}

/** Whether this agent has inputs, and is led through them. */
export function isGuided(scope: AgentScope): boolean {
  return Boolean(scope.run.settings.guided) && inputsOf(scope).length > 0;
}

/** How many of them are still to come. */
export function inputsLeft(scope: AgentScope): number {
  return inputsOf(scope).length - scope.state.inputs;
}

/** Whether a model that has lost its way is told to ask for an input. */
export function shouldAsk(scope: AgentScope): boolean {
  const always = EDITIONS[scope.run.settings.wording].asksPastLastInput && !isGuided(scope);
  return (always ? inputsOf(scope).length : inputsLeft(scope)) > 0;
}

/** The message of the next input, of which the model is `shown` this much. */
function messageOf(scope: AgentScope, shown: string, recap = ""): string {
  return isGuided(scope) ? shown + afterInput(inputsLeft(scope) - 1, recap) : shown;
}

/** Whether `turns` are only what the model chose to keep and two replies: the edit that left it, and a request. */
function isCompact(turns: readonly Turn[]): boolean {
  const roles = turns.filter(({ edited }) => !edited).map(({ role }) => role);
  return !roles.includes("user") && roles.filter((role) => role === "assistant").length <= 2;
}

/**
 * Whether the next input has to wait until the model has shrunk `turns`. It has to fit, or a rollback would take it
 * away unread. It may also wait for room to be worked on, while there is anything left to drop.
 * Without rollbacks the limit is a wall, and room that no edit can make is no reason to wait.
 */
export async function mustHoldInput(scope: AgentScope, turns: readonly Turn[]): Promise<boolean> {
  const { run, state } = scope;
  if (run.settings.overflowRetries === null || inputsLeft(scope) === 0) return false;
  const input = state.noticeTurn(messageOf(scope, run.redact(run.inputs[state.inputs])));
  const sizeAfter = async (kept: readonly Turn[]) => (await scope.measure([...kept, input])).tokens;
  const wantsRoom = EDITIONS[run.settings.wording].holdsForRoom && !isCompact(turns);
  const wanted = wantsRoom ? workableSize(state.limit) : state.limit;
  const size = await sizeAfter(turns);
  if (size <= wanted) return false;
  const least = (await sizeAfter(OPENING)) + REQUEST_TOKENS;
  return least <= (size > state.limit ? state.limit : wanted);
}

/** Hands over the next one. */
export async function deliverInput(scope: AgentScope): Promise<void> {
  const { run, state } = scope;
  const whole = run.redact(run.inputs[state.inputs]);
  const shown = run.strategy.receive?.(whole, scope) ?? whole;
  const text = (recap: string) => messageOf(scope, shown, recap);
  const recap = await lastRecapFor(scope, shown, (recap) => [...state.turns, state.noticeTurn(text(recap))]);
  run.emit({ type: "input", agent: state.id, text: text(recap) });
}
