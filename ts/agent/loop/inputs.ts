// A run's inputs: user messages that the main agent asks for one at a time, and cannot read ahead in.

import { createHash } from "node:crypto";
import { workableSize } from "../context/overflow.js";
import type { Turn } from "../context/turns.js";
import { afterInput } from "./guidance.js";
import type { AgentScope } from "./scope.js";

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

/**
 * Whether the next input has to wait until the model has shrunk `turns`. It needs room to be worked on too, or a
 * rollback would soon take it away. Without rollbacks the limit is a wall, and room that no edit can make is no
 * reason to wait.
 */
export async function mustHoldInput(scope: AgentScope, turns: readonly Turn[]): Promise<boolean> {
  const { run, state } = scope;
  if (run.settings.overflowRetries === null || inputsLeft(scope) === 0) return false;
  const input = state.noticeTurn(run.redact(run.inputs[state.inputs]));
  const sizeAfter = async (kept: readonly Turn[]) => (await scope.measure([...kept, input])).tokens;
  const [size, workable] = [await sizeAfter(turns), workableSize(state.limit)];
  if (size <= workable) return false;
  const least = await sizeAfter(turns.slice(-state.running.length - 1));
  return least <= workable || (least <= state.limit && size > state.limit);
}

/** Hands over the next one. */
export function deliverInput(scope: AgentScope): void {
  const { run, state } = scope;
  const text = run.redact(run.inputs[state.inputs]);
  const shown = run.strategy.receive?.(text, scope) ?? text;
  const footer = isGuided(scope) ? afterInput(inputsLeft(scope) - 1) : "";
  run.emit({ type: "input", agent: state.id, text: shown + footer });
}
