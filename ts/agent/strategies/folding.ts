import { textOf } from "../../text/chat.js";
import type { Turn } from "../context/turns.js";
import type { Strategy } from "../loop/scope.js";
import { LIMIT_RULE, stringArguments, unseen } from "./shared.js";

const OPENED = "[You are now in the branch. Do what its prompt says, then call return.]";
const RETURNING = "[Returning.]";

/** The first call of the tool `name` whose result begins with `text`, and where that result is. */
function find(turns: readonly Turn[], name: string, text: string) {
  for (const call of turns.flatMap(({ message }) => message.tool_calls ?? [])) {
    if (call.function.name !== name) continue;
    const at = turns.findIndex(({ message }) => message.tool_call_id === call.id);
    if (at >= 0 && textOf(turns[at].message).startsWith(text)) return { call, at };
  }
  return null;
}

/** Work is done in a branch, on a copy of the context. Returning drops the branch and keeps one message. */
export const folding: Strategy = {
  explain: () => `# You fold your context
branch opens a branch, which starts with a copy of your context. return drops all that happened in it, messages that arrived there included, and keeps only your summary. Branches do not nest. Files stay as they are. ${LIMIT_RULE}`,
  tools: [
    {
      name: "branch",
      description: "Open a branch: a few words that name it, and a prompt that says what to do there.",
      parameters: stringArguments("description", "prompt"),
      run: (_, { state }) =>
        find([...state.turns, ...state.running], "branch", OPENED)
          ? "[A branch is open. Return from it first.]"
          : OPENED,
    },
    {
      name: "return",
      description: "Close the branch, and keep only this summary of it.",
      parameters: stringArguments("summary"),
      run: (_, { state }) => (find(state.turns, "branch", OPENED) ? RETURNING : "[You are not in a branch.]"),
    },
  ],
  rewrite({ state: { turns } }) {
    const opened = find(turns, "branch", OPENED);
    const closed = find(turns, "return", RETURNING);
    if (!opened || !closed) return null;
    const result = turns[opened.at];
    const content = `[The branch returned:]\n${JSON.parse(closed.call.function.arguments).summary}`;
    const folded = turns.with(opened.at, { ...result, message: { ...result.message, content } });
    // Other calls of the reply that opened the branch keep their results.
    const end = turns.findIndex(({ role }, at) => at > opened.at && role !== "tool");
    return [...folded.slice(0, end), ...unseen(turns)];
  },
};
