// The end of a result. All that the harness has to say about a call goes here, and never changes.

import { workableSize } from "../context/overflow.js";
import { applyPatch } from "../context/patch.js";
import { EDITIONS } from "../editions.js";
import type { Edit, Output, ResultEvent } from "../record/events.js";
import { afterResult, recapFor } from "./guidance.js";
import { inputsLeft, isGuided, mustHoldInput } from "./inputs.js";
import { countdown, gauge, heldInputNote, receipt, reminder } from "./notices.js";
import type { AgentScope } from "./scope.js";

/** The reminder that is due, if any, when a result brings the context to `size`. */
function reminderAt(scope: AgentScope, size: number, edit: Edit | undefined): string | null {
  const { run, state } = scope;
  // Where inputs wait for room, a guided model is told when to make it.
  const isLed = isGuided(scope) && run.settings.overflowRetries !== null;
  if (!run.settings.reminders || (isLed && (inputsLeft(scope) > 0 || size <= workableSize(state.limit))))
    return null;
  return reminder(size, state.gauge, state.limit, Math.max(...state.outputsAfter(size, edit)), run.settings);
}

/** The footer of the next call, which gave `output` and made `edit`. `news` are lines about subagents. */
export async function planFooter(
  scope: AgentScope,
  output: Output,
  edit: Edit | undefined,
  news: readonly string[],
): Promise<Pick<ResultEvent, "footer" | "size" | "isInputHeld">> {
  const { run, state } = scope;
  const stepsLeft = Math.min(state.left.steps - Number(state.costsStep(output, edit)), state.left.calls);
  const isNumbered = run.strategy.hasContextFile && EDITIONS[run.settings.wording].numbersTurns;
  const number = isNumbered ? `[turn ${state.resultTurn(output, "").id}] ` : "";
  const linesWith = (advice: string | null, size: number) =>
    [
      edit && receipt(edit),
      ...news,
      advice,
      state.isLastCall && countdown(stepsLeft),
      number + gauge(size, state.limit),
    ]
      .filter(Boolean)
      .join("\n");
  const turns = edit?.outcome === "applied" ? applyPatch(state.turns, edit.patch) : state.turns;
  const contextWith = (footer: string) => [...turns, ...state.running, state.resultTurn(output, footer)];

  const size = (await scope.measure(contextWith(linesWith(null, state.limit)))).tokens;
  const advice = reminderAt(scope, size, edit);
  // An input comes after the reply's last call, so a later call can take the room that an earlier one found.
  const asks = Boolean(output.ready) || state.isReady;
  const footerIf = (isFull: boolean, recap = "", shown = size) =>
    isGuided(scope)
      ? linesWith(advice, shown) +
        afterResult(scope, output, { left: inputsLeft(scope), asks, isFull }, recap)
      : linesWith(isFull ? heldInputNote(run.settings) : advice, size);
  const isFull = (asks || isGuided(scope)) && (await mustHoldInput(scope, contextWith(footerIf(false))));
  const recap = await recapFor(scope, (recap) => contextWith(footerIf(isFull, recap)));
  const whole = recap ? (await scope.measure(contextWith(footerIf(isFull, recap)))).tokens : size;
  return {
    footer: footerIf(isFull, recap, whole),
    size: whole,
    ...(isFull && asks && { isInputHeld: true }),
  };
}
