// The pinned prompt. Every token here is paid for on every call.

import { EDITIONS } from "../editions.js";
import { FINISH_MARKER, READY_MARKER } from "./markers.js";
import type { RunScope } from "./scope.js";

function finishing({ settings, inputs, strategy }: RunScope): string {
  if (inputs.length > 0 && settings.guided) {
    // A strategy that receives inputs says itself where they are.
    const where = strategy.receive ? "" : " They are in no file: read them with your own eyes.";
    return `Operations arrive one at a time, as user messages.${where} For the next one, run this as a statement of its own:
echo ${READY_MARKER}`;
  }
  if (inputs.length > 0) {
    return `Operations arrive one at a time, as user messages. When you have dealt with one, run this as a statement of its own, and the next arrives; after the last, the run ends:
echo ${READY_MARKER}`;
  }
  if (settings.openEnded)
    return "The task has no finish line: keep improving the result until you are stopped.";
  return `When the task is done, run this, with your final answer printed after the marker:
echo ${FINISH_MARKER}; echo "your answer"`;
}

function limits({ settings, session }: RunScope): string {
  const { reserve, steps, subagents, subagentSteps } = settings;
  const ofSubagent = subagents > 0 ? ` (a subagent has ${subagentSteps})` : "";
  return [
    `A reply may have at most ${reserve} tokens, reasoning included.`,
    steps !== null &&
      `You have ${steps === 1 ? "1 step" : `${steps} steps`}${ofSubagent}; a reply is one step.`,
    session.hasNetwork === false && "There is no network.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** The system prompt. It is the same for every agent of a run whose file has the same path, so they share it. */
export function systemPrompt(run: RunScope, agent: string): string {
  const { settings, strategy, state } = run;
  const { instructions, skill } = state.header;
  return [
    `You work on a task by calling tools; every reply must call one. bash starts in the workspace. The directory and exported variables carry over; background processes do not. A command is stopped after ${settings.commandSeconds} s.${EDITIONS[settings.wording].statesLimits ? ` ${limits(run)}` : ""}
${finishing(run)}`,
    strategy.explain(settings, run.exchangeOf(agent)),
    ...(instructions
      ? [`# The workspace's AGENTS.md\nFollow it unless the user says otherwise.\n\n${instructions}`]
      : []),
    ...(skill ? [skill] : []),
  ].join("\n\n");
}

const SUBAGENT_RULES = `You cannot start subagents. The parent sees only the answer that you print after echo ${FINISH_MARKER}.`;

/** The task of a subagent that starts from a brief. */
export function briefPrompt(brief: string): string {
  return `You are a subagent. ${SUBAGENT_RULES} The parent agent, not the user, wrote this brief:\n\n${brief}`;
}

/** What a fork is told, after the turns that it was given. */
export const FORK_NOTICE = `[You are now a subagent, forked from the agent that wrote the turns above. Do only what the last of them asks. ${SUBAGENT_RULES}]`;

/** The task of one peer of a swarm. */
export function peerPrompt(task: string, index: number, peers: number): string {
  return `${task}\n\nYou are agent ${index + 1} of ${peers} that work in this workspace at the same time. Coordinate through files, and do not undo the others' work.`;
}
