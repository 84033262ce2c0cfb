// What the harness tells the model as a run goes on.

import { oneLine } from "../../support/format.js";
import { EDITIONS } from "../editions.js";
import type { Edit, Output, ReplyEvent } from "../record/events.js";
import type { Settings } from "../settings.js";
import { MAX_OUTPUT_BYTES } from "../tools/shell.js";
import { FINISH_MARKER, READY_MARKER } from "./markers.js";
import { faultOf } from "./stall.js";

const ANNOUNCED_STEPS = 3;
const LISTED_COMMANDS = 8;

/** The order to make room. */
function shrinkOrder({ ctx, wording }: Settings, when: string): string {
  if (!ctx) return `Shrink $LIVE_CTX ${when}.`;
  if (!EDITIONS[wording].describesCommands)
    return `Shrink your context ${when}: ctx note 'FACTS TO KEEP' && ctx drop old`;
  return `Shrink your context ${when}. Call bash with ctx note, followed in quotes by the facts so far that the task needs, and then && ctx drop old`;
}

/** The end of every result. */
export function gauge(size: number, limit: number): string {
  return `[context: ~${size}/${limit} tokens]`;
}

/** What became of an edit, in one line. */
export function receipt(edit: Edit): string {
  if (edit.outcome === "applied") {
    return `[edit ${edit.version} applied: ${edit.before} -> ${edit.after} tokens, ${edit.recomputed} to recompute]`;
  }
  const what =
    edit.outcome === "refused" ? `edit refused: ${edit.reason}` : "edit changed nothing: nothing matched";
  return `[${what}; still ${edit.before} tokens, 0 to recompute]`;
}

/** A reminder, if the context is nearly full or has passed a quarter mark since the last gauge. */
export function reminder(
  size: number,
  previous: number,
  limit: number,
  largestOutput: number,
  settings: Settings,
): string | null {
  const room = limit - size;
  if (room < limit / 10 || room < 2 * largestOutput) {
    return `[urgent: only ${Math.max(0, room)} tokens are left. ${shrinkOrder(settings, "before you do anything else")}]`;
  }
  const quarter = (tokens: number) => Math.min(3, Math.floor((4 * tokens) / limit));
  if (quarter(size) <= quarter(previous)) return null;
  const advice = [
    "",
    " Cut what you no longer need at the next good moment.",
    ` ${shrinkOrder(settings, "soon")}`,
  ];
  return `[Your context is over ${25 * quarter(size)}% full.${advice[quarter(size) - 1]}]`;
}

/** Why the next input does not come. */
export function heldInputNote(settings: Settings): string {
  return `[No room for the next operation. ${shrinkOrder(settings, "first")} Then ask again.]`;
}

/** The announcement of the last steps. */
export function countdown(stepsLeft: number): string | null {
  if (stepsLeft > ANNOUNCED_STEPS || stepsLeft < 1) return null;
  return stepsLeft === 1 ? "[1 step left: finish now.]" : `[${stepsLeft} steps left.]`;
}

/** Why a command did not run to its end. */
export function cutOffNote(cause: NonNullable<Output["cutOff"]>, { commandSeconds }: Settings): string {
  return {
    timeout: `[cut off: timed out after ${commandSeconds} s]`,
    output: `[cut off: more than ${MAX_OUTPUT_BYTES / 2 ** 20} MiB of output]`,
    interrupted:
      "[cut off: the run was interrupted during this command. It was not run again; check what it did before you repeat it.]",
  }[cause];
}

/** The answer to a reply without a tool call. */
export function nudge(reply: ReplyEvent | null, settings: Settings, awaitsInput: boolean): string {
  const fault = reply ? faultOf(reply, settings).fault : "called no tool";
  if (awaitsInput)
    return `[Your reply ${fault}. Call bash to go on. For the next operation, run: echo ${READY_MARKER}]`;
  const finish = settings.openEnded
    ? ""
    : ` If the task is done, run: echo ${FINISH_MARKER}; echo "your answer"`;
  return `[Your reply ${fault}. Call bash to go on.${finish}]`;
}

/** What replaces the turns that an overflow removed. `file` holds them. */
export function overflowNotice(
  commands: readonly string[],
  file: string,
  isLastTurn: boolean,
  settings: Settings,
): string {
  const earlier = commands.length - LISTED_COMMANDS;
  return [
    `[Your context overflowed, so its newest turns were moved to ${file}.`,
    ...(commands.length > 0 ? ["These commands had already run, and their effects remain:"] : []),
    ...(earlier > 0 ? [`(${earlier} earlier ones)`] : []),
    ...commands.slice(-LISTED_COMMANDS).map((command) => `$ ${oneLine(command, 80)}`),
    isLastTurn
      ? "This is your last turn: finish now.]"
      : `${shrinkOrder(settings, "now, and print less from here on")}]`,
  ].join("\n");
}
