import { gauge, overflowNotice } from "../loop/notices.js";
import type { AgentScope } from "../loop/scope.js";
import type { RollbackEvent } from "../record/events.js";
import { renderTurns } from "./context-file.js";
import { describeCall } from "./turns.js";

const HEADROOM_TOKENS = 2048;

/** The largest context that leaves room under `limit` for a command that compacts it. */
export function workableSize(limit: number): number {
  return limit - Math.min(HEADROOM_TOKENS, Math.floor(limit / 4));
}

/** Plans to drop the newest turns until there is room under `limit`. Null if not even the notice fits. */
export async function planRollback(
  scope: AgentScope,
  size: number,
  limit: number,
): Promise<RollbackEvent | null> {
  const { run, state, exchange } = scope;
  const { turns, lastRollback } = state;
  // A fork that lost its brief would take up its parent's task.
  const brief = state.start.parent && state.start.turns.at(-1);
  const least = 1 + turns.findIndex(({ id }) => id === brief?.id);
  const name = `overflow-${state.overflows + 1}.txt`;
  const isLastTurn = state.retries === run.settings.overflowRetries;
  for (let keep = Math.max(least, turns.length - 1); keep >= least; keep--) {
    // A reply goes with its results, and a new notice takes the place of the last one.
    const splits =
      turns[keep]?.role === "tool" || (lastRollback && turns[keep - 1]?.id === lastRollback.noticeId);
    if (keep > least && splits) continue;
    const commands = turns
      .slice(keep)
      .flatMap(({ id, message }) =>
        id === lastRollback?.noticeId ? lastRollback.commands : (message.tool_calls ?? []).map(describeCall),
      );
    const notice = overflowNotice(commands, exchange.pathOf(name), isLastTurn, run.settings);
    const draft = state.noticeTurn(`${notice}\n${gauge(limit, limit)}`);
    const { tokens } = await scope.measure([...turns.slice(0, keep), draft]);
    if (tokens > (keep > least ? workableSize(limit) : limit)) continue;
    exchange.write(name, renderTurns(turns.slice(keep)));
    const text = `${notice}\n${gauge(tokens, limit)}`;
    return { type: "rollback", agent: state.id, keep, text, commands, size, limit };
  }
  return null;
}
