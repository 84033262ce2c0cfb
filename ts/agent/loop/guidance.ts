// What a guided run says. A small model does what it last read or last did, so each message ends with the next move.

import { isDeepStrictEqual } from "node:util";
import { textOf } from "../../text/chat.js";
import { describeCall, isNote, ownCallId, type Turn } from "../context/turns.js";
import { UnwantedCallError } from "../models/withheld.js";
import type { Output } from "../record/events.js";
import type { AgentState } from "../record/state.js";
import { READY_MARKER } from "./markers.js";
import { heldInputNote } from "./notices.js";
import { ASK, LAST_INPUT, ORDERS, RECAP_START, withoutOrders } from "./orders.js";
import type { AgentScope } from "./scope.js";

const KEEP = /^ctx keep ["']?([\p{L}\p{N}_:.-]{1,40})/u;
/** How bash exits from a command that it cannot parse. */
const SYNTAX_ERROR = 2;
const WORK_IT_OUT =
  "Work the task out step by step, in a few short sentences. End with the answer, or with the bash command that does the task.";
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

/** The end of an input, after which `left` more are to come. The last may have a `recap`. */
export function afterInput(left: number, recap: string): string {
  return `\n\n${left > 0 ? ORDERS.afterInput : LAST_INPUT + recap + ORDERS.afterLastInput}`;
}

/** The task and the model's notes in `turns` once more. Where they stand, far above, it does not use them. */
function recapOf({ run, state }: AgentScope, turns: readonly Turn[]): string {
  // It would send the model back from the user's new message to the first task.
  if (state.latestMessage !== undefined) return "";
  const notes =
    run.strategy.notes?.(turns) ?? turns.filter(isNote).map(({ message }) => textOf(message).trim());
  return `${RECAP_START}\n${state.task}\n\n${notes.length > 0 ? `What you found:\n${notes.join("\n")}\n\n` : ""}`;
}

/**
 * The recap and what comes `after` it, if the `context` has a place for them and keeps at least half of the room that
 * it has without. Else "".
 */
export async function recapFor(
  scope: AgentScope,
  context: (recap: string) => Turn[],
  after = "",
): Promise<string> {
  const plain = context("");
  const recap = recapOf(scope, plain) + after;
  const full = context(recap);
  if (isDeepStrictEqual(full.at(-1), plain.at(-1))) return "";
  const roomIn = async (turns: Turn[]) => scope.state.limit - (await scope.measure(turns)).tokens;
  return 2 * (await roomIn(full)) >= (await roomIn(plain)) ? recap : "";
}

/** The model's answer to `question`, or "". Asked for a command, it may call a tool, which some hosts refuse. */
async function workingFor(scope: AgentScope, question: string): Promise<string> {
  try {
    return withoutOrders(
      await scope.aside({ purpose: "working", withContext: false, question, wholeLines: true }),
    );
  } catch (error) {
    if (error instanceof UnwantedCallError) return "";
    throw error;
  }
}

/**
 * The recap that follows the last `input`. A model whose reasoning is off answers at once and often wrongly, and where
 * it may write freely in its context, it imitates the harness. So it works the task out in a side call without one.
 */
export async function lastRecapFor(
  scope: AgentScope,
  input: string,
  context: (recap: string) => Turn[],
): Promise<string> {
  const { run, state } = scope;
  const recap = await recapFor(scope, context);
  // A strategy that receives inputs keeps them where a side call could only guess at them.
  if (!recap || run.settings.thinking !== false || run.strategy.receive) return recap;
  const earlier = state.turns
    .filter(({ role }) => role === "user")
    .map(({ message }) => textOf(message).replace(`\n\n${ORDERS.afterInput}`, ""));
  const question = [...earlier, input, LAST_INPUT + recap + WORK_IT_OUT].join("\n\n");
  const working = await workingFor(scope, question);
  return (working && (await recapFor(scope, context, `What you worked out:\n${working}\n\n`))) || recap;
}

/** The word that the first call of `turns` gives to `ctx keep`, if it is such a call. */
function keptWord(turns: readonly Turn[]): string | undefined {
  const [call] = turns.flatMap(({ message }) => message.tool_calls ?? []);
  return call && KEEP.exec(describeCall(call))?.[1];
}

/**
 * The order to make room. It spells out a `ctx keep` of the model's own where there is one: one that it echoed
 * instead of running, one whose quoting bash refused, or one that worked, which is then the first call in the context.
 * It gives the call's arguments whole, since a model that has only run `echo` so far puts that before a bare command.
 */
function roomOrder({ run, state }: AgentScope, output: Output): string {
  if (!run.settings.ctx) return heldInputNote(run.settings);
  const echoed = KEEP.exec(output.text)?.[1];
  const misquoted = output.exitCode === SYNTAX_ERROR ? keptWord(state.running) : undefined;
  const word = echoed ?? misquoted ?? keptWord(state.turns);
  return word
    ? `Error: ${echoed ? "echo does not make room" : "your context is full"}. Call bash now with {"command": "ctx keep ${word}"}`
    : ORDERS.makeRoom;
}

/** Whether `output` ends the first reply to an input or a notice, and shows no sign that it did the task. */
function isDoubtful({ turns, isLastCall, answer }: AgentState, { text, exitCode }: Output): boolean {
  return turns.at(-1)?.role === "user" && isLastCall && answer === null && (text === "" || exitCode !== 0);
}

/**
 * The end of a result, when `left` inputs are to come. The reply `asks` for the next, which has no room if `isFull`.
 * A `recap` has the model check its first try at the task.
 */
export function afterResult(
  scope: AgentScope,
  output: Output,
  { left, asks, isFull }: { left: number; asks: boolean; isFull: boolean },
  recap: string,
): string {
  if (isFull) return `\n\n${roomOrder(scope, output)}`;
  if (asks || output.answer !== undefined) return "";
  if (left > 0) return `\n\n${ORDERS.goOn}`;
  return `\n\n${recap && isDoubtful(scope.state, output) ? recap + ORDERS.check : ORDERS.finish}`;
}
