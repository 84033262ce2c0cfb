// The fixed lines of a guided run. `ctx keep` knows them, so that it makes no note of them.

import { FINISH_MARKER, READY_MARKER } from "./markers.js";

export const ASK = `echo ${READY_MARKER}`;

/** Comes before the recap that follows an input, on its first line. */
export const LAST_INPUT = "That was the last operation. ";
/** The first line of a recap. One of the `ORDERS` ends it. */
export const RECAP_START = "The task:";

/** The next move. Each is a message's last line. */
export const ORDERS = {
  afterInput: `Do what this asks for, if anything. Then call bash with: ${ASK}`,
  afterLastInput:
    "Before you finish, use what you found to do the task in the workspace now, in one bash command.",
  makeRoom:
    "Error: your context is full. Call bash now with ctx keep, followed by the word that marks the lines which matter to the task.",
  goOn: `To go on, call bash with: ${ASK}`,
  check: `If all of this is done, finish with echo ${FINISH_MARKER}. If any of it is not done yet, do it now, in one bash command.`,
  finish: `There are no more operations. When the task is done, call bash with echo ${FINISH_MARKER}; echo followed by the answer itself.`,
};

/** `text` without the lines at which `ctx keep` would take a recap to end. */
export function withoutOrders(text: string): string {
  const orders = Object.values(ORDERS).flatMap((order) => [order, LAST_INPUT + order]);
  return text
    .split("\n")
    .filter((line) => !orders.includes(line))
    .join("\n");
}
