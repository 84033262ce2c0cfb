// A player that knows every answer loses no point to the way its context is managed.

import { describe, expect, test } from "vitest";
import { READY } from "../../bench/support/ideal-policy.js";
import type { AgentEvent } from "../../ts/agent/index.js";
import { answerBlock } from "../../ts/eval/contextbench/answers.js";
import {
  contextBenchProblem,
  generateInstance,
  type Instance,
  TASK_NAMES,
  type TaskName,
} from "../../ts/eval/index.js";
import { STRATEGY_NAMES, type StrategyName } from "../../ts/index.js";
import type { ChatRequest, Message } from "../../ts/text/chat.js";
import { bashCall, lastText, toolCall } from "../agent/script.js";
import { sized, some } from "../support/size.js";
import { attempt } from "./support.js";

/** What each operation is to be answered with, and the needles that have arrived by then. */
function solutionOf({ task, chunks, gold }: Instance & { gold }) {
  let board = gold.initial_grid_text;
  const needles: string[] = [];
  return chunks.map(({ header, body }) => {
    needles.push(...(body.match(/^\[n.*/gm) ?? []));
    const [, symbol, row, column] = /(\w) in cell r(\d+)c(\d+)/.exec(body) ?? [];
    board = board?.replace(new RegExp(String.raw`\(${row},${column},.\)`), `(${row},${column},${symbol})`);
    const query = gold.queries?.find(({ qid }) => /^(get|query) (\d+)$/.exec(header)?.[2] === String(qid));
    const answer =
      query &&
      (task === "kv-store"
        ? answerBlock("key", query.key, query.value)
        : answerBlock("qid", query.qid, query.answer));
    return { answer: board ?? answer ?? "", needles: needles.join("\n") };
  });
}

/** Prints each answer once, with `padding` words, and gives its strategy every chance to drop it at once. */
async function playPerfectly(instance: Instance, strategy: StrategyName, budget = {}, padding = 0) {
  const solution = solutionOf(instance);
  let [arrived, compactions, isInBranch] = [0, 0, false];
  const onEvent = (event: AgentEvent) => {
    if (event.type === "input") arrived++;
    if (event.type === "rewrite" || (event.type === "result" && event.edit)) compactions++;
  };
  const move = (request: ChatRequest): Message => {
    const { answer, needles } = solution[arrived - 1];
    if (request.toolChoice === "none") {
      const isCheck = lastText(request).includes("closed:");
      const content = isCheck
        ? "closed: yes summarisable: yes progressing: yes unstuck: yes"
        : `So far.\n${needles}`;
      return { role: "assistant", content };
    }
    const edit = strategy === "clm" ? ': > "$LIVE_CTX"; ' : "";
    // Needles count only at the end, where no compaction follows.
    const shown = arrived === solution.length ? `${answer}\n${needles}` : answer;
    // What is printed outside a branch stays for good.
    const words = strategy === "folding" && !isInBranch ? 0 : padding;
    const calls = [bashCall("a", `${edit}cat <<'END'\n${shown}\nEND\nyes x | head -${words}; ${READY}`)];
    if (strategy === "acm") calls.push(toolCall("b", "{}", "manage_context"));
    if (strategy === "folding") {
      const args = isInBranch ? { summary: "Done." } : { description: "Next.", prompt: "Go on." };
      calls.push(toolCall("b", JSON.stringify(args), isInBranch ? "return" : "branch"));
      isInBranch = !isInBranch;
    }
    return { role: "assistant", content: "", tool_calls: calls };
  };
  const { score, status } = await attempt(contextBenchProblem(instance, budget), move, strategy, { onEvent });
  return { score, status, compactions };
}

test.each(some(1, ["summary", "self-compact"] as const))("Sudoku at t30 under %s", async (strategy) => {
  const instance = generateInstance({ task: "sudoku-sketchpad", level: "t30", seed: 42 });
  const { score, compactions } = await playPerfectly(instance, strategy);
  expect([score, compactions > 1]).toEqual([1, true]);
});

// A quick run deals the strategies out among the tasks.
describe.each(TASK_NAMES)("%s", (task: TaskName) => {
  const dealt = STRATEGY_NAMES.filter((_, index) => TASK_NAMES[index % TASK_NAMES.length] === task);
  const budget = { budget: 8192, reserve: 512 };
  const instance = generateInstance({ task, level: 0.2, seed: 1, ...budget });

  test.each(sized(dealt, STRATEGY_NAMES))("under %s", async (strategy) => {
    const onlyGrows = strategy === "base" || strategy === "rlm";
    // Enough to fill the context twice over, in outputs that the strategy has room to deal with.
    const padding = onlyGrows ? 0 : Math.min(700, Math.round(8192 / instance.chunks.length));
    const { score, status, compactions } = await playPerfectly(instance, strategy, budget, padding);
    expect({ score, status, compacted: compactions > 0 }).toEqual({
      score: 1,
      status: "completed",
      compacted: !onlyGrows,
    });
  });
});
