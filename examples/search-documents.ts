// The agent follows a chain of references through documents that are many times its budget.

import { runAgent } from "clm-engine";
import { modelFromFlags, onEvent, prepare } from "./support.js";

const BUDGET = 8192;
const DOCUMENTS = 60;
const CARGO = ["timber", "salt", "glassware", "rope", "barley", "copper pipe", "wool"];
const BERTHS = ["the north quay", "the old mole", "berth five", "the grain pier", "the inner basin"];

/** Each leads to the next, and only the last holds the answer. */
const CLUES: Record<number, string> = {
  7: "The tide gauge was taken off for repair and signed over to the pilot boat Marigold.",
  23: "Marigold left her instruments with Ottoline Brack before going into dry dock.",
  31: "The spare barometer is kept in locker 118.",
  48: "Ottoline Brack stores whatever she is handed in locker 342.",
};

function harbourLog(day: number): string {
  const entries = Array.from({ length: 80 }, (_, line) => {
    const serial = 80 * day + line;
    return `Barge ${1 + (serial % 97)} unloaded ${5 + (serial % 43)} tons of ${CARGO[serial % 7]} at ${BERTHS[serial % 5]}.`;
  });
  if (CLUES[day]) entries.splice(day, 0, CLUES[day]);
  return `Harbour log, day ${day}\n\n${entries.join("\n")}\n`;
}

const days = Array.from({ length: DOCUMENTS }, (_, index) => index + 1);
const { workspace, out } = prepare(
  Object.fromEntries(days.map((day) => [`day-${day}.txt`, harbourLog(day)])),
);
const model = await modelFromFlags();
const task =
  "The files here are a harbour's logs. In which locker is the tide gauge? Answer with its number.";
const { status, answer } = await runAgent({
  model,
  task,
  workspace,
  out,
  budget: BUDGET,
  steps: 20,
  onEvent,
});
await model.close?.();

const isRight = status === "completed" && /\b342\b/.test(answer) && !/\b118\b/.test(answer);
console.log(`Status: ${status}. The answer is ${isRight ? "right" : "wrong"}. Report: clm report ${out}`);
process.exitCode = isRight ? 0 : 1;
