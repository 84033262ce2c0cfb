import { textOf } from "../../text/chat.js";
import type { Turn } from "../context/turns.js";
import type { Strategy } from "../loop/scope.js";
import { LIMIT_RULE, noteTurn } from "./shared.js";

function stateIn({ message }: Turn): string | undefined {
  return message.role === "assistant" ? /<state>.*<\/state>/s.exec(textOf(message))?.[0] : undefined;
}

/** Every reply rewrites one state. Only it, the last action and its result go on. */
export const mem1: Strategy = {
  explain: () => `# You remember one state
Begin every reply with <state>all that you need to go on</state>, then call a tool. You will next see only the task, that reply, its result and any new message. A reply without a state keeps the old one. Files stay as they are. ${LIMIT_RULE}`,
  notes: (turns) => turns.flatMap((turn) => stateIn(turn) ?? []).slice(-1),
  rewrite({ state: { turns, nextId } }) {
    const last = turns.findLastIndex(({ role }) => role === "assistant");
    if (last <= 0) return null;
    const old = stateIn(turns[last]) ? undefined : turns.map(stateIn).findLast(Boolean);
    return [...(old ? [noteTurn(nextId, "state", old)] : []), ...turns.slice(last)];
  },
};
