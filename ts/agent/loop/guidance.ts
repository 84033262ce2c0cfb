// What a guided run says. A small model does what it last read or last did, so each message ends with the next move.

import { describeCall, ownCallId, type Turn } from "../context/turns.js";
import type { Output } from "../record/events.js";
import { FINISH_MARKER, READY_MARKER } from "./markers.js";
import { heldInputNote } from "./notices.js";
import type { AgentScope } from "./scope.js";

const ASK = `echo ${READY_MARKER}`;
const KEEP = /^ctx keep ["']?([\p{L}\p{N}_:.-]{1,40})/u;
const id = ownCallId("g", 1);

/** The request for the first input, made for the model as an example. Without it, it looks for the inputs in files. */
export const OPENING: Turn[] = [
  {
    id: 1,
    role: "assistant",
    message: {
      role: "assistant",
      content: "",
      tool_calls: [{ id, type: "function", function: { name: "bash", arguments: `{"command": "${ASK}"}` } }],
    },
  },
  { id: 2, role: "tool", message: { role: "tool", tool_call_id: id, content: READY_MARKER } },
];

/** The end of an input, after which `left` more are to come. */
export function afterInput(left: number): string {
  return left > 0
    ? `\n\nDo what this asks for, if anything. Then call bash with: ${ASK}`
    : "\n\nThat was the last operation. Work out the answer from the lines that matter, and write the answer itself in the command.";
}

/**
 * The order to make room. It spells out a `ctx keep` of the model's own where there is one: one that it echoed
 * instead of running, or one that worked, which is then the first call in the context.
 */
function roomOrder({ run, state }: AgentScope, output: Output): string {
  if (!run.settings.ctx) return heldInputNote(run.settings);
  const [call] = state.turns.flatMap(({ message }) => message.tool_calls ?? []);
  const command = KEEP.exec(output.text) ?? (call && KEEP.exec(describeCall(call)));
  return command
    ? `Error: your context is full. Call bash now with: ctx keep ${command[1]}`
    : "Error: your context is full. Call bash now with ctx keep, followed by the word that marks the lines which matter to the task.";
}

/** The end of a result, when `left` inputs are to come. The reply `asks` for the next, which has no room if `isFull`. */
export function afterResult(
  scope: AgentScope,
  output: Output,
  { left, asks, isFull }: { left: number; asks: boolean; isFull: boolean },
): string {
  if (isFull) return `\n\n${roomOrder(scope, output)}`;
  if (asks || output.answer !== undefined) return "";
  return left > 0
    ? `\n\nTo go on, call bash with: ${ASK}`
    : `\n\nThere are no more operations. When the task is done, call bash with echo ${FINISH_MARKER}; echo followed by the answer itself.`;
}
