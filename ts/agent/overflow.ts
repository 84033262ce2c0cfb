import { renderTurns } from "./context-file.js";
import type { RollbackEvent } from "./events.js";
import { gauge, overflowNotice } from "./notices.js";
import type { AgentScope } from "./scope.js";
import { describeCall } from "./turns.js";

/** Room that a rollback frees, for the command that will compact; at most a quarter of the limit. */
const HEADROOM_TOKENS = 2048;

/** Plans to drop the newest turns until there is room under `limit`. Null if not even the notice fits. */
export async function planRollback(
  scope: AgentScope,
  size: number,
  limit: number,
): Promise<RollbackEvent | null> {
  const { run, state, exchange } = scope;
  const { turns, lastRollback } = state;
  const target = limit - Math.min(HEADROOM_TOKENS, Math.floor(limit / 4));
  const name = `overflow-${state.overflows + 1}.txt`;
  const isLastTurn = state.overflows === run.settings.overflowRetries;
  for (let keep = Math.max(0, turns.length - 1); keep >= 0; keep--) {
    // A reply goes with its results, and a new notice takes the place of the last one.
    const splits =
      turns[keep]?.role === "tool" || (lastRollback && turns[keep - 1]?.id === lastRollback.noticeId);
    if (keep > 0 && splits) continue;
    const commands = turns
      .slice(keep)
      .flatMap(({ id, message }) =>
        id === lastRollback?.noticeId ? lastRollback.commands : (message.tool_calls ?? []).map(describeCall),
      );
    const notice = overflowNotice(commands, exchange.pathOf(name), isLastTurn);
    const draft = state.noticeTurn(`${notice}\n${gauge(limit, limit)}`);
    const { tokens } = await scope.measure([...turns.slice(0, keep), draft]);
    if (tokens > (keep > 0 ? target : limit)) continue;
    exchange.write(name, renderTurns(turns.slice(keep)));
    const text = `${notice}\n${gauge(tokens, limit)}`;
    return { type: "rollback", agent: state.id, keep, text, commands, size, limit };
  }
  return null;
}
