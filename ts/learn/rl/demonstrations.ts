// Plays a problem's demonstration through the agent's loop, so that its tokens are those of a real rollout.

import type { ChatModel, ContextSource } from "../../agent/index.js";
import { describeCall } from "../../agent/toolkit.js";
import type { Problem } from "../../eval/problem.js";
import { ClmError } from "../../support/errors.js";
import type { ChatPrompt, Message } from "../../text/chat.js";
import type { Codec } from "../../text/index.js";
import { replyTokens } from "../../text/reply-tokens.js";
import type { Recipe } from "./options.js";
import type { Group } from "./results.js";
import { segmentsOf } from "./rollouts.js";

/** The problems whose demonstrations a run with `recipe` begins by imitating. A set may repeat one with other seeds. */
export function demonstratedAmong(train: readonly Problem[], recipe: Recipe): Problem[] {
  if (recipe.demonstrationPasses === 0) return [];
  const seen = new Set<string>();
  return train.filter(({ task, instruction, inputs, version, demonstration }) => {
    if (!demonstration) return false;
    const key = JSON.stringify([task, instruction, inputs, version, demonstration]);
    return !seen.has(key) && seen.add(key);
  });
}

function faultOf({ task }: Problem, what: string): ClmError {
  return new ClmError(
    "INVALID_ARGUMENT",
    `The demonstration of ${task} ${what} Then choose another folder with --out (out).`,
  );
}

/** Some templates keep the arguments as they were written, and a forced call's prompt has begun them with a space. */
function replyOf(command: string, { toolChoice }: ChatPrompt): Message {
  const space = toolChoice === "required" ? " " : "";
  const call = { name: "bash", arguments: `{"command":${space}${JSON.stringify(command)}}` };
  return {
    role: "assistant",
    content: "",
    tool_calls: [{ id: "c00000000", type: "function", function: call }],
  };
}

/** `engine`, made to write the commands of `problem`'s demonstration, one in each reply. */
export function demonstrating(engine: ContextSource, codec: Codec, problem: Problem): ContextSource {
  const commands = problem.demonstration ?? [];
  const fault = (what: string) => faultOf(problem, what);
  const createContext: ContextSource["createContext"] = (options): ChatModel => {
    const context = engine.createContext(options);
    let played = 0;
    return {
      info: context.info,
      plan: context.plan?.bind(context),
      close: () => context.close?.(),
      async chat(request) {
        if (!request.tools || request.toolChoice === "none")
          throw fault(
            `cannot answer the side call after command ${played}. Use the strategy clm without guided, or --demonstration-passes 0.`,
          );
        const command = commands[played++];
        if (command === undefined) throw fault("has no more commands, and its run has not ended. Add some.");
        const forceTokens = replyTokens(request, codec.encodeChat(request), replyOf(command, request), codec);
        if (forceTokens.length > (request.maxTokens ?? Number.POSITIVE_INFINITY))
          throw fault(
            `needs ${forceTokens.length} tokens for command ${played}. Shorten it, or raise reserve.`,
          );
        const reply = await context.chat({ ...request, forceTokens });
        const [call] = reply.message.tool_calls ?? [];
        if (!call || describeCall(call).trim() !== command.trim())
          throw fault(`has a command, number ${played}, that this model's calls cannot hold. Reword it.`);
        return reply;
      },
    };
  };
  return { info: engine.info, createContext };
}

/** Refuses a demonstration whose run ended before its last command, as it does when the context overflows. */
export function checkPlayed({ problem, rollouts }: Group): void {
  const commands = problem.demonstration?.length ?? 0;
  for (const rollout of rollouts) {
    const played = segmentsOf(rollout).flatMap(({ replies }) => replies).length;
    if (played < commands)
      throw faultOf(
        problem,
        `ended after ${played} of its ${commands} commands: see the record in ${rollout.folder}. Remove the rest, or make room with a larger budget, more steps or --no-skill.`,
      );
  }
}
